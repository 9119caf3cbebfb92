"""Campaigns on a real Grid Engine: the promises of every site, and what only it does."""

import pytest
from support.conformance import EVERY_ENDING, share_out

from benchyard.testing import Conformance

SITES = {"sge": "", "sge-packed": "pack: true, max_jobs: 4", "sge-reserved": "nodes: 4"}


def pytest_generate_tests(metafunc):
    sites = {
        "sge": [*EVERY_ENDING, "cancel", "ranks", "submitted"],
        "sge-packed": ["killed", "ctrl_c"],
        "sge-reserved": ["checkpoint", "warm_ups"],
    }
    share_out(metafunc, sites)


@pytest.fixture
def site(request, clusters):
    return clusters("sge", SITES[request.param])


class TestConformance(Conformance):
    """On each of SITES."""
