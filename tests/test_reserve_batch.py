"""`reserve`, `exec`, `put`, `get` and `check` on sites with a scheduler, and on pools. The scheduler is a fake LSF."""

import asyncio
import os

import pytest
from bench import wait_for

from benchyard.errors import SiteError
from benchyard.providers import local, transfer, tunnel
from benchyard.providers.relay import DroppedError
from benchyard.store.records import Target


def on_front(work):
    async def main():
        front = await local.connect(Target("local", "front"))
        try:
            await work(front)
        finally:
            await front.close()

    asyncio.run(main())


def test_a_tunnel_carries_a_large_copy_and_hides_the_job_that_we_run_in(bench, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SLURM_CONF", "/etc/other.conf")
    (bench.folder / "big").write_bytes(data := os.urandom(5 << 20))

    async def work(front):
        node = await tunnel.connect(front, ["env", "-u", "HOME", "WHERE=node"], "node", None)
        seen = (await node.ask("front", function="login", arguments={}))["environment"]
        assert seen["WHERE"] == "node" and "SLURM_CONF" in seen and "SLURM_NTASKS" not in seen
        here, there = transfer.here, transfer.there(node)
        for source, top, target, place in ((here, "big", there, "sent"), (there, "sent", here, "back")):
            await transfer.copy(source, top, await transfer.listing(source, top), target, place, None)
        await node.close()
        assert len(bench.processes()) == 1

    on_front(work)
    assert (bench.folder / "back").read_bytes() == data


def test_a_tunnel_finds_a_launcher_that_only_a_login_shell_has_on_its_path(bench, monkeypatch):
    bench.write('#!/bin/sh\nLAUNCHED=yes exec "$@"\n', "bin/blaunch").chmod(0o755)
    bench.write(f"PATH={bench.folder}/bin:$PATH", ".profile")
    monkeypatch.setenv("HOME", str(bench.folder))

    async def work(front):
        node = await tunnel.connect(front, ["env", "-uA", "sh", "-c", 'exec blaunch "$@"', "sh"], "node", None)
        assert (await node.ask("front", function="login", arguments={}))["environment"]["LAUNCHED"] == "yes"
        await node.close()

    on_front(work)


def test_a_tunnel_drops_when_either_end_goes(bench):
    async def work(front):
        first, second = [await tunnel.connect(front, [], name, None) for name in ("node1", "node2")]
        with pytest.raises(DroppedError, match="node1: the connection ended"):
            await first.ask(
                "commands", method="start", arguments={"number": 0, "command": "kill $PPID", "timeout_s": 9}
            )
            assert await first.inbox.get() is None
            await first.ask("time")
        assert await second.ask("time")
        await front.close()
        assert await second.inbox.get() is None and "node2: the front end is lost" in str(second.dropped())
        await asyncio.gather(first.close(), second.close())

    on_front(work)
    wait_for(lambda: not bench.processes())


def test_a_tunnel_that_cannot_start_says_why_and_leaves_nothing(bench):
    async def work(front):
        with pytest.raises(SiteError, match="there is no nosuchrun on PATH"):
            await tunnel.connect(front, ["nosuchrun"], "node", None)
        with pytest.raises(SiteError, match=r"node: no Python 3\.8 or later at /nowhere\. Install"):
            await tunnel.connect(front, [], "node", "/nowhere")
        with pytest.raises(DroppedError, match="node: job has expired"):
            await tunnel.connect(front, ["sh", "-c", "echo job has expired >&2"], "node", None)
        deaf = asyncio.create_task(tunnel.connect(front, ["sh", "-c", "touch begun; sleep 301"], "node", None))
        await asyncio.to_thread(wait_for, (bench.folder / "begun").exists)
        await front.close()
        with pytest.raises(DroppedError):
            await deaf

    on_front(work)
    wait_for(lambda: not bench.processes())
