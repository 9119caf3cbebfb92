"""N trivial tasks on HyperQueue's embedded server and one worker of two cores, with each task's output kept.

Its Python package has no `hq` program, and so no arrays, journal or streamed output.
"""

import sys
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

out = Path("out").absolute()
out.mkdir()
with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client = cluster.client()
    job = Job()
    for n in range(int(sys.argv[1])):
        job.program(["/bin/true", str(n)], stdout=f"{out}/{n}.stdout", stderr=f"{out}/{n}.stderr")
    client.wait_for_jobs([client.submit(job)])  # raises if any task failed
