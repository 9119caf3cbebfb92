"""What ssh prints besides the host's own output. This `ssh` is a script, which runs its command on this machine."""

import asyncio
import os

import pytest

from benchyard.providers import ssh
from benchyard.providers.relay import DroppedError
from benchyard.store.records import Target

# OpenSSH 10.1 and later say this of every older sshd.
WARNING = "** The server may need to be upgraded. See https://openssh.com/pq.html"


@pytest.mark.parametrize("python", [None, "none"])
def test_a_warning_at_login_is_not_given_as_why_a_connection_ended(bench, monkeypatch, python):
    bench.write(f"#!/bin/sh\necho '{WARNING}' >&2; echo $$ >pid; exec sh\n", "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")

    async def lose_it():
        relay = await ssh.connect(Target("ssh", "far", python))
        try:
            await relay.ask("time")
            os.kill(int(bench.lines("pid")[0]), 9)
            while True:
                await relay.ask("facts", secrets={}, engines=[])
        finally:
            await relay.close()

    with pytest.raises(DroppedError, match=r"^far: the connection ended$"):
        asyncio.run(lose_it())
