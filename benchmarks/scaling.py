"""Measure how `embed` scales with threads and workers, and project it to a large cluster.

    python benchmarks/scaling.py speedup [--roll ROWS] [--cube ROWS]
    python benchmarks/scaling.py overhead [--roll ROWS] [--cube ROWS] [--workers COUNT]

A size of 0 skips that input. Workers are started, and warmed up on a small input, before the
timing. `overhead` measures CPU time, so it needs no core for each worker.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from harness import format_bytes, make_curved_cube, print_header, print_row, time_embed_command

from scalable_isomap.datasets import swiss_roll

#: Enough rows for the warm-up to load the kernels of the sampled path.
WARM_UP_ROW_COUNT = 260_000
#: Inputs are generated this many rows at a time.
GENERATED_ROW_COUNT = 500_000
PROJECTED_ROW_COUNT = 1_000_000_000
PROJECTED_WORKER_COUNT = 64
#: `overhead` also measures this fraction of the rows, to separate fixed from per-row costs.
SMALL_FRACTION = 0.5


def make_roll(row_count, seed):
    return swiss_roll(row_count, seed=seed)[0]


def make_cube(row_count, seed):
    return make_curved_cube(row_count, batch=seed)


def write_input(path, make_rows, row_count):
    first_row = make_rows(10, 0)
    X = np.lib.format.open_memmap(path, "w+", first_row.dtype, (row_count, first_row.shape[1]))
    for start in range(0, row_count, GENERATED_ROW_COUNT):
        count = min(GENERATED_ROW_COUNT, row_count - start)
        X[start : start + count] = make_rows(count, start)
    X.flush()
    return path


def run_embed(path, flags, suffix=".zarr"):
    """Return the wall time and the CPU time of the command's own process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, process = time_embed_command(path, path.with_suffix(suffix), f"-q {flags}")
    process.check_returncode()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@contextmanager
def open_cluster(worker_count):
    """Yield a client of one-thread workers. The scheduler runs in this process."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def get_cluster_flags(client):
    return f"--scheduler {client.scheduler.address}"


def measure_speedup(name, path, warm_up_path):
    run_embed(warm_up_path, "")
    threads = [run_embed(path, f"--n-jobs {count}")[0] for count in (1, 2)]
    # Two independent commands show what this machine's second core can add at all.
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(partial(run_embed, path, "--n-jobs 1"), [".zarr", ".other.zarr"])
        ceiling = 2 * threads[0] / np.mean([seconds for seconds, _ in runs])
    workers = []
    for count in (1, 2):
        with open_cluster(count) as client:
            flags = f"{get_cluster_flags(client)} --n-jobs {count}"
            run_embed(warm_up_path, flags)
            workers.append(run_embed(path, flags)[0])
    ratios = threads[0] / threads[1], workers[0] / workers[1], workers[1] / threads[1], ceiling
    print_row(
        name,
        *(f"{seconds:.1f} s" for seconds in threads + workers),
        *(f"{ratio:.2f}" for ratio in ratios),
    )


class TrafficCounter:
    """Counts the bytes that this process's Dask connections, so the scheduler's, read and write."""

    def __init__(self):
        from distributed.comm import tcp

        self.byte_count = 0
        serialize = tcp.to_frames
        deserialize = tcp.from_frames

        async def count_sent_frames(*args, **kwargs):
            frames = await serialize(*args, **kwargs)
            self.add_frames(frames)
            return frames

        async def count_received_frames(frames, *args, **kwargs):
            self.add_frames(frames)
            return await deserialize(frames, *args, **kwargs)

        tcp.to_frames = count_sent_frames
        tcp.from_frames = count_received_frames

    def add_frames(self, frames):
        self.byte_count += sum(memoryview(frame).nbytes for frame in frames)


def read_counters(client, traffic):
    """Return the CPU seconds of the scheduler and of all workers, the tasks and the traffic."""
    worker_seconds = sum(client.run(time.process_time).values())
    task_count = client.cluster.scheduler.n_tasks
    return np.array([time.process_time(), worker_seconds, task_count, traffic.byte_count])


def measure_costs(client, traffic, name, path):
    """Return the CPU seconds of client, scheduler and workers, the tasks and the traffic."""
    before = read_counters(client, traffic)
    _, client_seconds = run_embed(path, get_cluster_flags(client))
    costs = np.r_[client_seconds, read_counters(client, traffic) - before]
    print_costs(name, costs)
    return costs


def print_costs(name, costs):
    print_row(
        name,
        *(f"{seconds:,.1f} s" for seconds in costs[:3]),
        f"{costs[:2].sum() / costs[:3].sum():.1%}",
        f"{costs[3]:,.0f}",
        format_bytes(costs[4]),
    )


def measure_overhead(client, traffic, name, make_rows, row_count, directory):
    """Measure two sizes, and extend each cost along the line through them."""
    row_counts = [int(SMALL_FRACTION * row_count), row_count]
    costs = []
    for count in row_counts:
        path = write_input(directory / "input.npy", make_rows, count)
        costs.append(measure_costs(client, traffic, f"{name}, {count:,} rows", path))
    per_row = np.maximum(costs[1] - costs[0], 0) / (row_counts[1] - row_counts[0])
    projected = costs[1] + per_row * (PROJECTED_ROW_COUNT - row_count)
    seconds = projected[:2].sum() + projected[2] / PROJECTED_WORKER_COUNT
    print_costs(
        f"Projected: {name}, {PROJECTED_ROW_COUNT:,} rows, "
        f"{seconds:,.0f} s on {PROJECTED_WORKER_COUNT} workers",
        projected,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["speedup", "overhead"])
    parser.add_argument("--roll", type=int, default=20_000_000, help="rows of the Swiss roll")
    parser.add_argument("--cube", type=int, default=4_000_000, help="rows of the curved cube")
    parser.add_argument("--workers", type=int, default=8, help="workers for `overhead`")
    parser.add_argument("--tmp-dir", help="the directory for the inputs and the stores")
    arguments = parser.parse_args()
    inputs = [("roll", make_roll, arguments.roll), ("cube", make_cube, arguments.cube)]
    inputs = [entry for entry in inputs if entry[2]]
    # Otherwise a step that runs alone would use every core, whatever --n-jobs is.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory(dir=arguments.tmp_dir) as name:
        directory = Path(name)
        if arguments.table == "speedup":
            print_speedup_table(inputs, directory)
        else:
            print_overhead_table(inputs, directory, arguments.workers)


def write_warm_up_input(directory, make_rows, row_count):
    return write_input(directory / "warm-up.npy", make_rows, min(WARM_UP_ROW_COUNT, row_count))


def print_speedup_table(inputs, directory):
    print_header(
        *("Input", "1 thread", "2 threads", "1 worker", "2 workers"),
        *("Threads' speed-up", "Workers' speed-up", "2 workers / 2 threads", "Ceiling"),
    )
    for name, make_rows, row_count in inputs:
        path = write_input(directory / "input.npy", make_rows, row_count)
        warm_up_path = write_warm_up_input(directory, make_rows, row_count)
        measure_speedup(f"{name}, {row_count:,} rows", path, warm_up_path)


def print_overhead_table(inputs, directory, worker_count):
    print_header(
        *("Input", "Client CPU", "Scheduler CPU", "Workers' CPU"),
        *("Serial share", "Tasks", "Scheduler traffic"),
    )
    traffic = TrafficCounter()
    with open_cluster(worker_count) as client:
        for name, make_rows, row_count in inputs:
            warm_up_path = write_warm_up_input(directory, make_rows, row_count)
            run_embed(warm_up_path, get_cluster_flags(client))
            measure_overhead(client, traffic, name, make_rows, row_count, directory)


if __name__ == "__main__":
    main()
