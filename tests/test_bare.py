"""Hosts with no Python: only `sh` and its utilities."""

import shutil
import subprocess

import pytest
from conformance import Place, Promises

SITE = "sites: {here: {provider: local, python: none, root: area, slots: 2}}\n"
POSIX = (
    "cat chmod cksum cp date dd df env grep head id ln ls mkdir mkfifo mv readlink rm rmdir sleep tail touch uname wc"
)


@pytest.fixture(params=["busybox", "dash"])
def tools(request, tmp_path, monkeypatch):
    """PATH has only busybox's applets, or only dash and a few of coreutils, with neither sha256sum nor setsid."""
    program, folder = shutil.which(request.param), tmp_path / "tools"
    if not program:
        pytest.skip(f"{request.param} is not installed")
    folder.mkdir()
    if request.param == "busybox":
        links = dict.fromkeys(subprocess.check_output([program, "--list"], text=True).split(), program)
    else:
        links = {"sh": program, **{name: shutil.which(name) for name in POSIX.split()}}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    monkeypatch.setenv("PATH", str(folder))
    return folder


class Here(Place):
    several_hosts = False

    def sh(self, command):
        return subprocess.check_output(["sh", "-c", command], text=True)

    def running(self):
        return list(self.bench.processes().values())

    def write(self, text):
        super().write(text)
        self.bench.write(SITE + (self.bench.folder / "c.yaml").read_text())


@pytest.fixture
def place(bench, tools):
    return Here(bench, bench.folder)


@pytest.mark.slow
class TestPromises(Promises):
    pass
