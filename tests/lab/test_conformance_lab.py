"""The providers that need the lab, through the same promises as the others."""

import pytest
from support.conformance import ALL, EVERY_ENDING, share_out
from support.lab.clusters import Cluster

from benchyard.testing import Conformance

SITES = {
    "slurm": ("slurm", ""),
    "slurm-packed": ("slurm", "pack: true, max_jobs: 4"),
    "oar": ("oar", ""),
    "oar-reserved": ("oar", "nodes: 4"),
    "oar-deployed": ("oar", "nodes: 4, deploy: debian12-nfs"),
}


def pytest_generate_tests(metafunc):
    """Packed jobs and reservations keep every promise on the fake LSF. An OAR job costs seconds of CPU."""
    slurm = {"slurm": ALL, "slurm-packed": ["failures", "ctrl_c", "ranks"]}
    oar = {
        "oar": [*EVERY_ENDING, "cancel", "ranks", "submitted"],
        "oar-reserved": ["killed", "checkpoint", "warm_ups", "ranks"],
        "oar-deployed": ["inputs", "ctrl_c"],
    }
    share_out(metafunc, {"ssh": ALL}, slurm, oar, variants={"slurm-packed": EVERY_ENDING, "oar-deployed": EVERY_ENDING})


@pytest.fixture
def site(request, lab, bench, clusters):
    if request.param in SITES:
        cluster = clusters(*SITES[request.param])
        if request.param != "slurm" and not request.config.getoption("variants"):
            cluster.submitted_runs = 4
        return cluster
    hosts = Cluster(lab, bench, "ssh")
    hosts.describe()
    return hosts


@pytest.mark.timeout(300)  # with --variants, a submitted campaign has some 30 OAR jobs
class TestConformance(Conformance):
    pass
