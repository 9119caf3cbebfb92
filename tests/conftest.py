import os
import signal

import pytest
from support.bench import SHARED, Bench
from support.fake_lsf import FakeLsf

# A shell's background job ignores Ctrl-C, and so would every command that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--fuzz", type=int, default=1, metavar="N", help="give the parsers N times as many inputs")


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
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("other people's files are not here: there is no ../shared/data beside the checkout")
    return SHARED / "data"


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the names of tests, and packed bytes may hold the time."""
    return argname if isinstance(val, bytes) else None
