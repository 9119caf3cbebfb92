"""Every provider that needs no root, through the same promises. The others are in the lab."""

import pytest

from benchyard.testing import Conformance

SITES = {
    "local": "here: {provider: local}",
    "lsf": "here: {provider: lsf, poll: 0.1s}",
    "lsf-packed-login": "here: {provider: lsf, poll: 0.1s, pack: true, login: login, root: ROOT}",
    "lsf-reserved": "here: {provider: lsf, poll: 0.1s, nodes: 2}",
    "pool": "here: {provider: pool, sites: [local, farm]}\nfarm: {provider: lsf, poll: 0.1s, root: ROOT}",
}


@pytest.fixture(params=["local", *(pytest.param(name, marks=pytest.mark.slow) for name in list(SITES)[1:])])
def site(request, farm):
    farm.sites(SITES[request.param])
    farm.several_hosts = request.param != "local"
    return farm


class TestConformance(Conformance):
    """On each of SITES."""
