"""A test's handle on the fake LSF. See fakes/lsf/README.md."""

import json
import marshal
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

FAKE = Path(__file__).resolve().parents[1] / "fakes" / "lsf"


class FakeLsf:
    program = FAKE / "server.py"  # with bin/ beside it

    def __init__(self, folder, **settings):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True)
        self.environment = {"FAKE_LSF": str(self.folder), "PATH": f"{self._commands()}:{os.environ['PATH']}"}
        self._server = subprocess.Popen(
            [sys.executable, "-S", self.program],
            env=os.environ | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._server.stdout.readline() == b"ready\n"
        self.configure(**settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """End all that runs on its hosts."""
        if self._server.returncode is None:
            self._server.communicate(timeout=20)
        assert self._server.returncode == 0

    def install(self, monkeypatch):
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        return self

    def run(self, *argv, env=None, **options):
        """One of its commands, as a user would type it."""
        env = os.environ | self.environment | (env or {})
        return subprocess.run(argv, env=env, capture_output=True, text=True, **options)

    def configure(self, **settings):
        self._control("configure", settings)

    def jobs(self, *states):
        """All that were ever submitted, even the forgotten, or only those in these states."""
        return [SimpleNamespace(**job) for job in self._control("jobs") if not states or job["stat"] in states]

    def unfinished(self):
        return [job for job in self.jobs() if job.stat not in ("DONE", "EXIT")]

    def calls(self, *commands):
        log = self.folder / "calls"
        calls = map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else [])
        return [call for call in calls if not commands or call[0] in commands]

    def spoil_submissions(self, *faults):
        self._control("spoil_submissions", faults)

    def kill(self, job, term="TERM_ADMIN", requeue=False):
        self._control("kill", job, term, requeue)

    def preempt(self, job, requeue=False):
        self.kill(job, "TERM_PREEMPT", requeue)

    def exceed_memory(self, job, requeue=False):
        self.kill(job, "TERM_MEMLIMIT", requeue)

    def requeue(self, job):
        self.kill(job, "TERM_REQUEUE_ADMIN", requeue=True)

    def suspend(self, job):
        self._control("suspend", job, True)

    def resume(self, job):
        self._control("suspend", job, False)

    def crash(self, host):
        self._control("crash", host)

    def revive(self, host):
        self._control("revive", host)

    def forget(self, history=False):
        self._control("forget", history)

    def write_reports(self):
        self._control("write_reports")

    def _commands(self):
        """bin/, bound to this Python: the one on PATH may be pyenv's shim, which takes several times as long."""
        client, folder = self.folder / "client", self.folder / "bin"
        client.write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{(FAKE / 'client.py').read_text()}")
        client.chmod(0o755)
        folder.mkdir()
        for command in (self.program.parent / "bin").iterdir():
            (folder / command.name).symlink_to(client)
        return folder

    def _control(self, name, *arguments):
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(f"/proc/self/fd/{folder}/socket")  # A socket's path may have only 107 bytes.
                line.sendall(marshal.dumps({"control": name, "arguments": arguments}))
                line.shutdown(socket.SHUT_WR)
                reply = marshal.loads(b"".join(iter(lambda: line.recv(1 << 16), b"")))
        finally:
            os.close(folder)
        assert "value" in reply, reply["stderr"]
        return reply["value"]
