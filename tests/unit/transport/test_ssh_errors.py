"""What ssh prints besides the host's own output. This `ssh` is a script, which runs its command on this machine."""

import asyncio
import os
import subprocess

import pytest

from benchyard.agent.protocol import requests
from benchyard.model.records import Target
from benchyard.providers import ssh
from benchyard.runtime.connect import ready_for_requests
from benchyard.transport.python_start import start_python
from benchyard.transport.relay import ConnectionLostError

# OpenSSH 10.1 and later say this of every older sshd.
WARNING = "** The server may need to be upgraded. See https://openssh.com/pq.html"


@pytest.mark.parametrize("python", [None, "none"])
def test_a_warning_at_login_is_not_given_as_why_a_connection_ended(bench, monkeypatch, python):
    bench.write(f"#!/bin/sh\necho '{WARNING}' >&2; echo $$ >pid; exec sh\n", "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")

    async def lose_it():
        relay = await ready_for_requests(await ssh.connect(Target("ssh", "far", python)))
        try:
            await relay.ask(requests.time)
            os.kill(int(bench.lines("pid")[0]), 9)
            while True:
                await relay.ask(requests.facts, secrets={}, engines=[])
        finally:
            await relay.close()

    with pytest.raises(ConnectionLostError, match=r"^far: the connection ended$"):
        asyncio.run(lose_it())


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("script", "words"),
    [
        (
            "echo 'cannot open libpython3.so *' >&2; exit 127",
            "Python does not start at {}: cannot open libpython3.so *",
        ),
        ("exit 132", "Python does not start at {}: exit code 132"),
        ("echo a warning >&2; exit 38", "no Python 3.8 or later at {}"),
        (None, "no Python 3.8 or later at {}"),
    ],
)
def test_a_python_that_does_not_start_is_not_called_too_old(bench, shell, script, words):
    python = bench.folder / "my python"
    if script:
        bench.write(f"#!/bin/sh\n{script}\n", python.name).chmod(0o755)
    done = subprocess.run([shell], input=start_python(str(python), "-V"), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (127, words.format(python) + "\n")


@pytest.mark.parametrize(("configured", "tried"), [("45", ["10", "45", "45"]), ("none", ["10", "10"])])
def test_a_longer_connect_timeout_of_the_user_s_own_holds(bench, monkeypatch, configured, tried):
    script = f"""
        #!/bin/sh
        case $* in -G*) echo connecttimeout {configured}; exit;; esac
        echo "$*" | sed 's/.*ConnectTimeout=\\([0-9]*\\).*/\\1/' >>log
        echo Connection timed out during banner exchange >&2
        """
    bench.write(script, "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    for _ in range(2):
        with pytest.raises(ConnectionLostError, match="give ssh a longer ConnectTimeout"):
            asyncio.run(ssh.connect(Target("ssh", f"slow-{configured}")))
    assert bench.lines() == tried
