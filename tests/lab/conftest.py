"""These tests need root. A lab that fails to start is an error, never a skip."""

import contextlib

import pytest
from bench import wait_for
from labs import Hosts


@pytest.fixture(scope="session")
def hosts_lab():
    hosts = Hosts()
    yield hosts
    hosts.do("down")


@pytest.fixture
def lab(hosts_lab, bench):
    """Four healthy hosts, with the site `rack` in the user's own list. Any process left on them is a failure."""
    bench.write(f"rack: {hosts_lab.site()}", "../config/benchyard/sites.yaml")
    yield hosts_lab
    hosts_lab.do("up")
    with contextlib.suppress(AssertionError):
        wait_for(lambda: not any(map(hosts_lab.processes, hosts_lab.nodes)), 3)
    left = {node: found for node in hosts_lab.nodes if (found := hosts_lab.processes(node))}
    for node in left:
        hosts_lab.do("crash", node)
        hosts_lab.do("boot", node)
    assert not left
