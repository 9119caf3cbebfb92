"""Campaigns on a real Grid Engine: the promises of every site, and what only it does."""

import pytest
from support import pinning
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
    cluster = clusters("sge", SITES[request.param])
    if not request.config.getoption("variants"):
        cluster.submitted_runs = 4
    return cluster


class TestConformance(Conformance):
    """On each of SITES."""


def test_pinned_runs_go_to_their_hosts_unless_those_are_disabled(clusters, bench, lab):
    def qmod(option):
        return lambda: lab.do("exec", "qmod", option, "main@node3")

    clusters("sge")
    pinning.check_a_drained_host_is_not_tested(bench, "disabled", qmod("-d"), qmod("-e"))
