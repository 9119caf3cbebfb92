"""These tests need root. A lab that fails to start is an error, never a skip."""

import contextlib
import os
from pathlib import Path

import pytest
from support.bench import kill, wait_for
from support.lab.clusters import Cluster
from support.lab.kube import Kube
from support.lab.labs import Hosts, script

# Each of pytest's workers has a lab of its own.
os.environ["LAB_DIR"] = os.environ.get("LAB_DIR", "/var/tmp/benchyard-lab").removesuffix("/")
os.environ.setdefault("LAB_TOOLS", f"{os.environ['LAB_DIR']}/tools")
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ["LAB_DIR"] += f"/{worker}"

LONGEST_FIRST = [
    *("test_pods", "test_conformance_lab", "test_schedulers", "test_scheduler_faults", "test_ssh"),
    *("test_sge", "test_examples_oar", "test_examples_hosts", "test_multi_node", "test_kubernetes_commands"),
]

# For the last processes and jobs of a test to end. The commands that must not be left all last longer.
LEFTOVERS_S = 20


def pytest_configure(config):
    config.addinivalue_line("markers", "lab: needs root, and is in tests/lab")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module stays on one worker, which starts its labs once. No long one is left for the end."""
    ours = {item for item in items if Path(__file__).parent in item.path.parents}
    for item in ours:
        item.add_marker("lab")
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
        if not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(300))  # starting a lab counts towards its first test
    places = {name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: (item not in ours, places.get(item.path.stem, len(places))))


def end_controllers(bench):
    """Kill and return those that a failed test has left, which would give the lab new work while it is cleared."""
    left = {pid: command for pid, command in bench.processes().items() if " -m benchyard " in command}
    kill(left)
    return left


@pytest.fixture(scope="module")
def hosts_lab():
    """Made anew for each module, so that none sees the disks or the crashes of another."""
    hosts = Hosts()
    yield hosts
    hosts.do("down")


@pytest.fixture
def lab(hosts_lab, bench):
    """Four healthy hosts, with the site `rack` in the user's own list. Any process left on them is a failure."""
    bench.write(f"rack: {hosts_lab.site()}", "../config/benchyard/sites.yaml")
    yield hosts_lab
    controllers = end_controllers(bench)
    hosts_lab.do("up")
    left = clear_hosts(hosts_lab)
    assert not controllers
    assert not left


def clear_hosts(hosts):
    """Reboot the nodes whose processes do not end by themselves, and return those by node."""
    with contextlib.suppress(AssertionError):
        wait_for(hosts.are_idle, LEFTOVERS_S)
        return {}
    left = {node: found for node in hosts.nodes if (found := hosts.processes(node))}
    for node in left:
        hosts.do("crash", node)
        hosts.do("boot", node)
    return left


@pytest.fixture(scope="module")
def slurm_lab(request, hosts_lab):
    hosts_lab.do("mpi")
    script("slurm.sh", "up", *["--acct"] * getattr(request.module, "ACCOUNTING", True))
    yield hosts_lab
    script("slurm.sh", "down")


@pytest.fixture(scope="module")
def oar_lab(hosts_lab):
    hosts_lab.do("mpi")
    script("oar.sh", "up")
    yield hosts_lab
    script("oar.sh", "down")


@pytest.fixture(scope="module")
def sge_lab(hosts_lab):
    hosts_lab.do("mpi")
    script("sge.sh", "up")
    yield hosts_lab
    script("sge.sh", "down")


@pytest.fixture
def clusters(request, lab, bench):
    """Makes a site on Slurm, OAR or Grid Engine. Any job left in its queue is a failure."""
    made = []

    def make(provider, more="", name="here"):
        request.getfixturevalue(f"{provider}_lab")
        made.append(Cluster(lab, bench, provider, name))
        made[-1].describe(more)
        return made[-1]

    yield make
    controllers = end_controllers(bench)
    left = [cluster.clear() for cluster in made]
    if any(left):  # the next test expects an empty queue
        wait_for(lambda: not any(cluster.queue() for cluster in made), 90)
    assert not controllers
    assert not any(left)


@pytest.fixture(scope="module")
def kube_lab():
    try:
        yield Kube()
    finally:
        script("k8s.sh", "down")
