import gc
import logging
import os
import signal
import sys

import pytest
from support.bench import CHECKOUT, SHARED, Bench
from support.fake_lsf import FakeLsf

# A shell's background job ignores Ctrl-C, and so would every command that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Likewise under nohup, for the tests that close a terminal.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
# OpenBLAS's threads spin in every process that imports NumPy, on the CPUs that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# By default, searching for cycles takes a third of the time that collecting the tests does.
gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--fuzz", type=int, default=1, metavar="N", help="give the parsers N times as many inputs")
    parser.addoption("--variants", action="store_true", help="also run the tests that are marked `variant`")


def pytest_configure(config):
    config.addinivalue_line("markers", "variant: repeats what another test proves, and is left to --variants")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests' bytecode is kept even where Python is told to write none, or each worker would compile them all."""
    was_forbidden = sys.dont_write_bytecode
    sys.dont_write_bytecode = False
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = was_forbidden
        gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("variants"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("variant")])
        items[:] = [item for item in items if not item.get_closest_marker("variant")]
    if config.getoption("loadgroup", False):
        # Tests that share a fixture go to one worker, which makes it once. Single tests fill the gaps at the end.
        for item in filter(_shares_a_fixture_of_its_module, items):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))


def _shares_a_fixture_of_its_module(item):
    fixtures = [definitions[-1] for definitions in item._fixtureinfo.name2fixturedefs.values()]
    return any(fixture.scope != "function" and fixture.func.__module__ == item.module.__name__ for fixture in fixtures)


@pytest.fixture(scope="session", autouse=True)
def sharing_top(tmp_path_factory):
    """Campaigns that fixtures run do not wait for the user's own, or for those of pytest's other workers."""
    top = tmp_path_factory.mktemp("sharing")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCHYARD_SHARING_DIR", str(top))
        yield top


@pytest.fixture(autouse=True)
def sharing_dir(sharing_top, monkeypatch):
    """Each test's campaigns share the machine only with each other. An agent makes the folder."""
    folder = sharing_top / os.urandom(6).hex()
    monkeypatch.setenv("BENCHYARD_SHARING_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def restored_log():
    """A command that runs in this process sends the log to stderr, where later tests do not expect it."""
    log = logging.getLogger("benchyard")
    handlers = list(log.handlers)
    level = log.level
    propagates = log.propagate
    yield
    log.handlers = handlers
    log.setLevel(level)
    log.propagate = propagates


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """An empty current folder. Whatever a test leaves running in it is a failure, and is ended."""
    bench = Bench(tmp_path / "bench")
    bench.enter(monkeypatch)
    yield bench
    assert not bench.end_leftovers()


@pytest.fixture
def farm(bench, tmp_path, monkeypatch):
    from support.farms import Farm

    with FakeLsf(tmp_path / "lsf") as fake:
        yield Farm(bench, fake.install(monkeypatch))


@pytest.fixture
def shorten_waits(monkeypatch):
    """Give it seconds, and later commands are started through support/short_waits.py."""

    def shorten(wait_s):
        argv = [sys.executable, "-P", str(CHECKOUT / "tests/support/short_waits.py"), str(wait_s)]
        monkeypatch.setattr("benchyard.testing.workspace.BENCHYARD", argv)

    return shorten


@pytest.fixture
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("other people's files are not here: there is no ../shared/data beside the checkout")
    return SHARED / "data"


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the names of tests, and packed bytes may hold the time."""
    return argname if isinstance(val, bytes) else None
