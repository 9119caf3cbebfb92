"""What comes back from a host stays in the results folder, and another user on a host plants nothing."""

import asyncio
import json
import os
import shutil
import socket
import stat
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

import pytest

import benchyard
from benchyard.agent.files import archives, checksums
from benchyard.agent.files.file_copy import Entry
from benchyard.agent.protocol import requests
from benchyard.agent.relay.connection import ControllerConnection
from benchyard.agent.relay.host_lease import HostLease
from benchyard.agent.relay.queue_folders import QueueFolders
from benchyard.agent.system import facts, processes
from benchyard.model.records import Attempt, Target
from benchyard.providers import health, local
from benchyard.runtime.connect import ready_for_requests
from benchyard.runtime.file_assembly import assemble
from benchyard.runtime.file_sync import FileSync
from benchyard.transport import transfer

OTHER_USER = 54321
PYTHONS = pytest.mark.parametrize("python", [sys.executable, "none"], ids=["python", "sh"])


def state(folder):
    return {str(path): path.lstat()[:7] for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def outside(bench):
    """A folder that must end as it began."""
    folder = bench.write("kept", "outside/stdout").parent
    before = state(folder)
    yield folder
    assert state(folder) == before and (folder / "stdout").read_text() == "kept"


@pytest.fixture
def public(bench):
    """Like /tmp. Nobody else can reach pytest's own folders, so nothing in them is exposed."""
    folder = Path(tempfile.mkdtemp(dir="/tmp")).resolve()
    folder.chmod(0o1777)
    yield folder
    shutil.rmtree(folder)


def made(path, mode, owner=None):
    path.mkdir(parents=True)
    path.chmod(mode)
    return given(path, owner) if owner else path


def given(path, owner):
    if os.getuid():
        pytest.skip("only root can make another user's files")
    os.lchown(path, owner, owner)
    return path


# Each is a listing that no honest host gives. OUT is the folder outside.
FORGED = {
    "dots": [("../outside/new", "file")],
    "dots further in": [("a", "folder"), ("a/../../outside/stdout", "file")],
    "an absolute name": [("OUT/stdout", "file")],
    "a folder outside": [("../outside/new", "folder")],
    "a link outside": [("OUT/new", "link", "x")],
    "a name that begins like the top": [("../place2/new", "file")],
    "through a link": [("a", "link", "OUT"), ("a/stdout", "file")],
    "through two links": [("a", "link", "."), ("b", "link", "a/.."), ("b/outside/new", "folder")],
}


def fetch(rows, outside):
    digest = checksums.checksum(str(outside / "stdout"))
    entries = [
        Entry(
            name.replace("OUT", str(outside)), kind, 4, 0o4777, 1.0, (*target, digest)[0].replace("OUT", str(outside))
        )
        for name, kind, *target in rows
    ]

    class Host:
        async def ask(self, request, top, pieces):
            return b"kept" * len(pieces)

    asyncio.run(transfer.copy(Host(), "top", entries, transfer.HERE, "place", None))


@pytest.mark.parametrize("kind", FORGED)
def test_a_forged_listing_is_refused(bench, outside, kind):
    with pytest.raises(ValueError, match="would lie outside"):
        fetch(FORGED[kind], outside)
    assert set(os.listdir()) <= {"outside", "place"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_that_is_both_a_link_and_a_file_is_not_written_through(bench, outside, order):
    fetch([("a", "link", "OUT/stdout"), ("a", "file")][::order], outside)
    assert os.lstat("place/a").st_mode & ~0o777 == stat.S_IFREG


@PYTHONS
@pytest.mark.slow
def test_links_come_back_as_links_and_a_later_attempt_is_not_written_through_them(bench, outside, python):
    bench.write("data", "linked")
    (row,) = bench.run(f"""
        sites: {{local: {{root: area, python: {python}}}}}
        checkpoint: true
        retries: 1
        workdir: ${{{{ run.dir }}}}
        run: |
          echo said
          if [ ${{{{ run.attempt }}}} = 1 ]; then
            for name in folder stays attempt-1; do ln -s {outside} $name; done; ln -s {outside}/stdout file; exit 1
          fi
          rm folder file; mkdir folder; echo new >folder/stdout; echo new >file; ln {bench.folder}/linked hard
        """)
    folder = bench.results / row["dir"]
    assert row["status"] == "passed" and (folder / "stays").readlink() == outside
    assert [bench.output(row, name) for name in ("folder/stdout", "file", "hard")] == ["new\n", "new\n", "data"]
    assert (folder / "hard").stat().st_nlink == 1 and bench.output(row, "attempt-1/stdout") == "said\n"


@pytest.mark.parametrize("checkpoint", [False, True])
def test_one_hosts_links_lead_no_other_hosts_files_outside(bench, outside, checkpoint):
    first = made(bench.folder / "run.part-0", 0o755)
    for name in ("a", "host-1"):
        (first / name).symlink_to(outside)
    bench.write("new", "run.part-1/a/stdout")
    assemble(bench.folder, "run", 2, checkpoint)
    assert bench.lines("run/host-1/a/stdout") == ["new"]


def test_a_link_in_a_checkpoint_takes_none_of_our_files_to_a_host(bench, outside):
    async def main():
        relay = await local.connect(Target("local", "here"))
        file_sync = FileSync(relay, "here", str(bench.folder / "host"), bench.folder, None)
        await file_sync.restore(Attempt("id", 2, "run", ("a", "b")), 1, "attempt-1")
        await relay.close()

    (made(bench.folder / "run", 0o755) / "host-1").symlink_to(outside)
    asyncio.run(main())
    assert os.listdir("host/run") == [".benchyard-host-1.2"]


@pytest.mark.parametrize(
    "members",
    [
        [("OUT/stdout", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, "OUT/stdout"), ("a", tarfile.REGTYPE, "")],
        [("a", tarfile.LNKTYPE, "OUT/stdout")],
        [("a", tarfile.LNKTYPE, "../outside/stdout")],
        [("a", tarfile.SYMTYPE, "OUT"), ("b", tarfile.LNKTYPE, "a/stdout")],
    ],
)
def test_a_tarball_reaches_nothing_outside_by_a_whole_path_or_a_link(bench, outside, members):
    with tarfile.open(fileobj=(packed := BytesIO()), mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name.replace("OUT", str(outside)))
            member.type, member.linkname = kind, target.replace("OUT", str(outside))
            archive.addfile(member)
    with pytest.raises(ValueError, match="outside its folder"):
        archives.unpack(BytesIO(packed.getvalue()), "place", "env.tar")


def area(python, root, provider="local"):
    async def main():
        target, host_check = Target(provider, "here", python, str(root)), health.HostCheck("here")
        relay = await ready_for_requests(await local.connect(target))
        try:
            await health.examine(relay, target, host_check, [], {})
        finally:
            await relay.close()
        return Path(host_check.facts["area"])

    return asyncio.run(main())


def linked(path, target):
    path.symlink_to(target)
    return path


OWN = f"benchyard-{os.getuid()}"
# What was there beforehand, for the root `a/b`; and the complaint.
PLANTED = {
    "open to the group": (lambda top: made(top / "a/b" / OWN, 0o770), "only you can write to"),
    "a link": (lambda top: linked(made(top / "a/b", 0o755) / OWN, made(top / "c", 0o700)), "only you can write to"),
    "another user's": (lambda top: made(top / "a/b" / OWN, 0o755, OTHER_USER), "only you can write to"),
    "an open root": (lambda top: made(top / "a/b", 0o777), "a/b, as it is open to all"),
    "open further up": (lambda top: made(top / "a", 0o777), "a, as it is open to all"),
    "open behind a link": (lambda top: linked(top / "a", made(made(top / "c", 0o777) / "d", 0o700)), "c, as it is"),
    "in another user's": (lambda top: made(top / "a", 0o1777, OTHER_USER), "a belongs to another user"),
    "another user's link": (
        lambda top: given(linked(made(top / "a", 0o1777) / "b", made(top / "c", 0o700)), OTHER_USER),
        "b belongs to another user|Permission denied|File exists",  # the kernel may refuse to follow it
    ),
}


@PYTHONS
@pytest.mark.parametrize("kind", PLANTED)
def test_a_root_that_another_user_has_prepared_or_could_change_is_refused(public, python, kind):
    plant, complaint = PLANTED[kind]
    plant(public)
    with pytest.raises(benchyard.SiteError, match=f"({complaint}).* another `root`"):
        area(python, public / "a/b")


@PYTHONS
def test_a_root_is_made_safe_under_any_umask_and_a_groups_or_a_pods_will_do(public, python):
    before = os.umask(0)
    try:
        assert stat.S_IMODE(area(python, public / "a b/c\nd").stat().st_mode) == 0o700
    finally:
        os.umask(before)
    assert area(python, made(public / "project", 0o2775)) == public / "project" / OWN
    assert area(python, made(made(public / "closed", 0o750) / "open", 0o777)).is_dir()
    assert area(python, made(public / "volume", 0o777), "pod").is_dir()


def test_results_that_anyone_can_change_get_a_warning_here_and_no_batch_job(bench, public, caplog):
    output = made(public / "results", 0o777)
    bench.write("run: 'true'\nsites: {farm: {provider: lsf}}")
    assert benchyard.load("c.yaml").run(output=output).ok and "others could plant commands" in caplog.text
    with pytest.raises(benchyard.SiteError, match=f"others could plant commands .* {output}"):
        benchyard.load("c.yaml").run(output=output, site="farm")


@pytest.mark.parametrize(("mode", "owner"), [(0o777, None), (0o755, OTHER_USER)])
def test_a_batch_lease_takes_over_no_folder_that_was_made_for_it(bench, mode, owner):
    folder = made(bench.folder / "work/leases/id", mode, owner)
    with pytest.raises(ValueError, match="only you can write to"):
        QueueFolders(ControllerConnection()).open("id", str(bench.folder), b"code")
    assert os.listdir(folder) == []


def test_a_lease_is_not_resumed_from_another_users_folder(bench):
    async def main():
        relay = await local.connect(Target("local", "here"))
        try:
            await relay.ask(requests.attach, lease="id", root=str(bench.folder), new=False, offset=0, settings={})
        finally:
            await relay.close()

    made(bench.folder / "work/leases/id", 0o755, OTHER_USER)
    with pytest.raises(benchyard.SiteError, match="belongs to another user"):
        asyncio.run(main())


@pytest.mark.timeout(30)
def test_secrets_are_not_told_to_a_socket_that_was_put_in_the_place_of_the_agents(bench, public, monkeypatch):
    lease, signals = HostLease(str(bench.folder), "id"), []
    monkeypatch.setattr(lease, "signal", signals.append)
    card = {"pid": os.getpid(), "birth": processes.birth(os.getpid()), "machine": facts.machine()}
    bench.write(json.dumps(card | {"lease": lease.folder, "bell": str(public)}), "work/leases/id/agent.json")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{public}/bell")
        listener.listen()
        lease.connect({"secrets": {"TOKEN": "hush"}})
    assert lease.link is None and signals


def test_a_secret_that_holds_another_is_masked_whole(bench, monkeypatch):
    monkeypatch.setenv("A_SHORT", "hunter2")
    monkeypatch.setenv("B_LONG", "hunter2-and-more")
    (row,) = bench.run("secrets: [A_SHORT, B_LONG]\nrun: echo $B_LONG $A_SHORT")
    assert bench.output(row) == f"{'*' * 16} {'*' * 7}\n"
