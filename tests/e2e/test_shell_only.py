"""Hosts with no Python: only `sh` and its utilities."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest
from support.bench import finish, most_at_once, wait_for

from benchyard.agent.protocol import requests
from benchyard.model.records import Target
from benchyard.providers import local
from benchyard.runtime.connect import ready_for_requests
from benchyard.runtime.shell_only.channel import ShellChannel
from benchyard.testing import Conformance, SiteUnderTest
from benchyard.transport import boot, transfer, tunnel
from benchyard.transport.carrier import spawn
from benchyard.transport.relay import ConnectionLostError, RemoteError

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


class Here(SiteUnderTest):
    several_hosts = False

    def write(self, text):
        super().write(text)
        self.workspace.write(SITE + (self.workspace.folder / "c.yaml").read_text())


@pytest.fixture
def site(bench, tools):
    return Here(bench, bench.folder)


@pytest.mark.slow
class TestConformance(Conformance):
    pass


def copy(*ways, words=("sh",)):
    """Each way is a folder, and whether it goes to the host or comes from there, and the place for it."""

    async def go():
        relay = await ready_for_requests(await boot.without_python(await spawn(words, "host")))
        try:
            for top, direction, place in ways:
                source, target = (transfer.HERE, transfer.there(relay))[:: 1 if direction == "to" else -1]
                await transfer.copy(source, top, await transfer.listing(source, top), target, place, None)
        finally:
            await relay.close()

    asyncio.run(go())


def contents(top):
    return {
        path.relative_to(top): os.readlink(path)
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mode, int(path.stat().st_mtime))
        for path in top.rglob("*")
    }


def test_any_bytes_under_any_name_travel_both_ways(bench, tools):
    top, there, back = (bench.folder / name for name in ("top", "th ere", "back"))
    (top / "-a/..empty").mkdir(parents=True)
    (top / "large").write_bytes(os.urandom(2_500_001))
    (top / "large").chmod(0o755)
    for size, name in enumerate(["-a/-n", "new\nline\n", "'\"$(x) *\\", os.fsdecode(b".\xff\x81\x01")]):
        (top / name).write_bytes(b"\0" * size)
    (top / "link").symlink_to("-no where")
    copy((str(top), "to", str(there)), (str(there), "from", str(back)))
    assert contents(top) == contents(there) == contents(back)


@pytest.mark.parametrize("direction", ["to", "from"])
def test_a_cut_stream_is_an_error_and_leaves_no_file(bench, direction):
    (bench.folder / "top").mkdir()
    (bench.folder / "top/file").write_bytes(b"echo run >ran\n" * 20_000)
    cut = "dd bs=1 count=20000 2>/dev/null"
    # The outer shell must let go of the pipes, or their ends would not be noticed.
    words = ["sh", "-c", f"exec 9<&0; {f'{cut} <&9 | sh' if direction == 'to' else f'sh <&9 | {cut}'} &"]
    with pytest.raises((ConnectionLostError, RemoteError)):
        copy((str(bench.folder / "top"), direction, str(bench.folder / "copy")), words=words)
    assert not os.listdir("copy") and not os.path.exists("ran")


def test_ranks_on_one_host_have_their_own_variables_and_logs(site, bench):
    site.write(
        """
        params: {bad: [9, 1]}
        resources: {ranks: 2}
        launch: per-rank
        run: echo $RANK/$WORLD_SIZE; [ ${{ bad }} = 9 ] || { [ $RANK = 0 ] || exit 5; sleep 304; }
        """
    )
    good, bad = bench.run(site="here")
    assert [bench.output(good, name) for name in ("stdout", "stdout.1")] == ["0/2\n", "1/2\n"]
    assert set(good["metrics"]) == {"wall_s", "user_s", "sys_s"}
    assert bad["message"] == f"rank 1 on {bad['hosts'][0]}: exit code 5: 1/2" and site.is_clear()


def test_a_tunnel_falls_back_to_the_shell(bench):
    async def python():
        front = await local.connect(Target("local", "front"))
        shell = await tunnel.connect(front, ["env"], "pod", str(bench.folder / "no-python"), or_bare=True)
        relay = await ready_for_requests(shell)
        try:
            return (await relay.ask(requests.facts, secrets={}, engines=[]))["python"]
        finally:
            await relay.close()
            await front.close()

    assert asyncio.run(python()) == "none"


def test_this_machine_needs_a_root(bench):
    bench.write("sites: {here: {provider: local, python: none}}\nrun: 'true'")
    assert "Give it a `root`" in bench.cli("run", "c.yaml", "--site", "here", status=3).stderr


@pytest.mark.slow
def test_a_host_is_prepared_once_and_its_slots_are_kept(site, bench):
    site.write(
        r"""
        params: {n: [1, 2, 3, 4]}
        host_setup: echo once >>SHARED/setups; mkdir -p v/bin sub; sleep 305 &
        activate: export ACTIVE="$FIXED
          'b"
        venv: v
        workdir: sub
        env: {FIXED: $a, OWN: "${{ n }}`"}
        setup: sleep 306 & echo $! >"$BENCHYARD_RUN_DIR/pid"
        run: |
          echo + >>SHARED/log; until [ $(grep -c + SHARED/log) -ge 2 ]; do sleep 0.05; done
          sleep 0.2; kill -0 $(cat ${{ run.dir }}/pid); echo - >>SHARED/log
          echo "$ACTIVE $OWN ${PWD##*/} ${VIRTUAL_ENV##*/}"
        """
    )
    rows, _ = site.run()
    assert [bench.output(row) for row in rows] == [f"$a 'b {n}` sub v\n" for n in range(1, 5)]
    assert site.lines("setups") == ["once"] and most_at_once(site.lines()) == 2 and site.is_clear()


@pytest.mark.slow
def test_what_goes_wrong_around_a_run_is_named(site, bench):
    site.write(
        """
        run: 'true'
        tasks:
          host: {host_setup: echo no disk; exit 2, repeat: 2}
          activate: {activate: exit 0}
          venv: {venv: /no/venv}
          workdir: {workdir: /no/folder}
          setup: {setup: exit 3, teardown: echo torn >>SHARED/log}
          teardown: {teardown: exit 4}
          mpi: {launch: mpi}
          container: {container: {image: some}}
          argv: {run: [no-such-program]}
          deaf: {run: "trap '' TERM; env -i $(command -v sleep) 307", timeout: 0.2s}
        """
    )
    rows, _ = site.run(status=1)
    expected = {
        "host": "setup host_setup: exit code 2: no disk",
        "activate": "setup activate left the shell early",
        "venv": "setup the venv /no/venv has no bin folder",
        "workdir": "setup the workdir /no/folder does not exist",
        "setup": "setup setup: exit code 3",
        "teardown": "teardown teardown: exit code 4",
        "mpi": "setup `launch: mpi` needs Python",
        "container": "setup `container` needs Python",
        "argv": "exit exit code 127",
        "deaf": "timeout timed out after 0.2 s",
    }
    assert {row["task"]: f"{row['cause']} {row['message']}"[: len(expected[row["task"]])] for row in rows} == expected
    assert site.lines() == ["torn"] and site.is_clear()


@pytest.mark.slow
def test_a_placeholder_that_cannot_be_filled_in_fails_only_its_own_run(bench):
    unquotable = "echo $(( ${{ run.dir }} ))"
    tasks = "".join(f"  bad-{key}: {{run: 'true', {key}: '{unquotable}'}}\n" for key in ("setup", "teardown"))
    bench.write(f"{SITE}tasks:\n  good: {{run: 'true'}}\n  bad-run: {{run: '{unquotable}'}}\n{tasks}")
    controller = bench.start("run", "c.yaml", "--site", "here")
    try:
        _, messages = controller.communicate(timeout=60)
    finally:
        controller.kill()
    assert controller.returncode == 1, messages
    ended = bench.journal("ended")
    assert sorted(record.get("cause") or "" for record in ended) == ["", "setup", "setup", "setup"]
    assert all("shell arithmetic takes" in record["message"] for record in ended if record.get("cause"))


@pytest.mark.slow
def test_logs_are_not_fetched_by_a_controller_that_cannot_mask_them(site, bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    site.write("secrets: [TOKEN]\nrun: echo $TOKEN; echo began >SHARED/log; sleep 308")
    controller = site.start()
    wait_for(site.lines)
    controller.kill()
    controller.communicate()
    holders = [path.name for path in bench.folder.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    assert holders == ["stdout"]
    monkeypatch.delenv("TOKEN")
    bench.cli("cancel", "results/c")
    assert not [path for path in bench.folder.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["AttemptScript", "ended_event"])
def test_an_unexpected_error_stops_the_campaign_and_is_told(bench, broken):
    bench.write("run: echo\nsite: here\n" + SITE)
    program = (
        "from benchyard.runtime.shell_only import agent\n"
        "def fail(*arguments): raise KeyError('unforeseen')\n"
        f"agent.{broken} = fail\n"
        "import runpy; runpy.run_module('benchyard', run_name='__main__')"
    )
    command = [sys.executable, "-c", program, "run", "c.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode and "KeyError('unforeseen'). This is a bug" in done.stderr


@pytest.mark.slow
def test_a_failed_run_s_secret_leaves_the_host_before_the_campaign_ends(bench, monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush-1234")
    bench.write(
        SITE + "site: here\nsecrets: [KEY]\ntasks:\n  fails: {run: 'echo bad $KEY >&2; exit 3'}\n"
        f"  waits: {{run: 'until [ -e {bench.folder}/go ]; do sleep 0.05; done'}}"
    )
    controller = bench.start("run")
    try:
        wait_for(lambda: (bench.results / "journal.jsonl").exists() and bench.journal("ended"))
        search = ["grep", "-rlsD", "skip", "hush-hush-1234", "area"]
        wait_for(lambda: not subprocess.run(search, capture_output=True).stdout)
    finally:
        bench.write("", "go")
        finish(controller, 1)
    assert bench.rows()[0]["message"] == "exit code 3: bad " + "*" * 14


def test_an_idle_shell_sends_something_so_that_sshd_notices_a_dead_connection(bench, tools):
    async def open_and_close():
        carrier = await spawn(["sh", "-c", "exec sh 2>log"], "here")
        await ShellChannel(carrier).open("")
        await asyncio.to_thread(wait_for, bench.lines)
        await carrier.close()
        return carrier.returncode

    assert asyncio.run(open_and_close()) == 0
    assert set(bench.lines()) == {""}
