"""Every provider that needs no root, through the same promises. The others are in the lab."""

import pytest
from support.conformance import ALL, share_out

from benchyard.testing import Conformance

SITES = {
    "local": "here: {provider: local}",
    "lsf": "here: {provider: lsf, poll: 0.1s}",
    "lsf-packed-login": "here: {provider: lsf, poll: 0.1s, pack: true, login: login, root: ROOT}",
    "lsf-reserved": "here: {provider: lsf, poll: 0.1s, nodes: 2}",
    "pool": "here: {provider: pool, sites: [local, farm]}\nfarm: {provider: lsf, poll: 0.1s, root: ROOT}",
}


def pytest_generate_tests(metafunc):
    """A pool only hands runs to its sites, so it takes the promises in which that choice has a part."""
    sites = dict.fromkeys(["local", "lsf", "lsf-packed-login", "lsf-reserved"], ALL)
    sites["pool"] = ["inputs", "failures", "killed", "submitted", "cancel"]
    slow = [name for name in SITES if name != "local"]
    share_out(metafunc, sites, variants={"pool": ALL}, slow=slow)


@pytest.fixture
def site(request, farm):
    farm.sites(SITES[request.param])
    farm.several_hosts = request.param != "local"
    if request.param != "lsf" and not request.config.getoption("variants"):
        farm.submitted_runs = 4
    return farm


class TestConformance(Conformance):
    """On each of SITES."""
