"""Embed a .npy file on SLURM jobs, by dask-jobqueue (`pip install dask-jobqueue`).

    python slurm.py /shared/INPUT.npy /shared/RUN.zarr

Both paths must be on a file system that every node mounts. Run this inside a job of its own,
since the client loads the graph. Take both memory sizes from

    scalable-isomap plan INPUT.npy --workers 32 --worker-memory 24GB

If the jobs reach their time limit, run it again: it resumes from the last finished block.
"""

import sys

import numpy as np
from dask_jobqueue import SLURMCluster
from distributed import Client

from scalable_isomap import Isomap

WORKER_COUNT = 32

if __name__ == "__main__":
    # Add your site's `queue` and `account`. A worker's threads share one copy of the graph.
    cluster = SLURMCluster(cores=4, processes=1, memory="24GB", walltime="02:00:00")
    with cluster, Client(cluster) as client:
        cluster.scale(WORKER_COUNT)
        client.wait_for_workers(1)
        model = Isomap(client=client, store=sys.argv[2], verbose=True)
        model.fit(np.load(sys.argv[1], mmap_mode="r"))
