"""The providers that need the lab, through the same promises as the others."""

import pytest
from clusters import Cluster
from conformance import Promises

SITES = {
    "slurm": ("slurm", ""),
    "slurm-packed": ("slurm", "pack: true, max_jobs: 4"),
    "oar": ("oar", ""),
    "oar-reserved": ("oar", "nodes: 4"),
    "oar-deployed": ("oar", "nodes: 4, deploy: debian12-nfs"),
}


@pytest.fixture(params=["ssh", *SITES])
def place(request, lab, bench, clusters):
    if request.param in SITES:
        return clusters(*SITES[request.param])
    hosts = Cluster(lab, bench, "ssh")
    hosts.describe()
    return hosts


class TestPromises(Promises):
    pass
