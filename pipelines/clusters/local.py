"""Embed a .npy file on worker processes of this machine.

    python local.py INPUT.npy RUN.zarr [WORKERS]

Threads are faster on one machine. Use this to try a job before sending it to a real cluster.
"""

import sys

import numpy as np
from distributed import Client, LocalCluster

from scalable_isomap import Isomap

if __name__ == "__main__":  # workers import this file when they start
    input_path, store = sys.argv[1:3]
    worker_count = int(sys.argv[3]) if sys.argv[3:] else 2
    cluster = LocalCluster(n_workers=worker_count, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster) as client:
        # A memory map is sent to the workers as its path, so each reads its own blocks.
        Isomap(client=client, store=store, verbose=True).fit(np.load(input_path, mmap_mode="r"))
