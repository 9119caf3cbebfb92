"""What the relay does on a cluster's front end: the scheduler's commands, and the files and pages around them."""

from __future__ import annotations

import contextlib
import functools
import os
import pwd
import shutil
import signal
import subprocess
from typing import Any, Mapping, Sequence

from ..protocol import folders
from ..system import facts

# Slurm takes every other SLURM_ variable for an option, and those that we inherit may describe another job.
SLURM_SETTINGS = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS", "SLURM_MPI_TYPE", "SLURM_SACK_SOCKET")
_under_way: set[int] = set()


def login() -> dict[str, Any]:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = os.environ.get("USER", str(os.getuid()))
    environment = {facts.printable(name): facts.printable(value) for name, value in facts.login_environment().items()}
    return {"user": user, "environment": environment}


@functools.lru_cache(maxsize=None)
def _profile() -> dict[str, str]:
    """Many sites put their scheduler on PATH in /etc/profile, which a command over ssh does not read."""
    argv = [shutil.which("bash") or "sh", "-l", "-c", "printf '\\0'; env -0"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
        pairs = (os.fsdecode(entry).partition("=") for entry in said.split(b"\0")[1:])
        return {name: value for name, equals, value in pairs if name and equals}
    return {}


def environment_for(program: str, changes: Mapping[str, str | None]) -> dict[str, str]:
    found = facts.login_environment()
    # Once one command has needed it, all do: those that enter a job hide behind `env` and `sh`.
    lacking = "SSH_CONNECTION" in found and not shutil.which(program, path=found.get("PATH"))
    if lacking or _profile.cache_info().currsize:
        found.update(_profile())
    if not shutil.which(program, path=found.get("PATH")):
        raise ValueError(f"there is no {program} on PATH")
    return {name: value for name, value in {**found, **changes}.items() if value is not None}


def execute(
    argv: Sequence[str], stdin: str, env: Mapping[str, str | None], folder: str | None, limit_s: float
) -> tuple[int | None, str, str]:
    environment = environment_for(argv[0], {**env, "PWD": folder} if folder else env)
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environment, start_new_session=True
    )
    _under_way.add(process.pid)
    try:
        stdout, stderr = process.communicate(os.fsencode(stdin), limit_s)
        code: int | None = process.returncode
    except subprocess.TimeoutExpired as late:
        _kill(process.pid)
        code = None
        stdout = late.stdout or b""
        stderr = late.stderr or b""
        with contextlib.suppress(subprocess.TimeoutExpired):  # OAR's commands become another user's, beyond our reach
            process.communicate(timeout=1)
    finally:
        _under_way.discard(process.pid)
    return code, stdout.decode(errors="replace"), stderr.decode(errors="replace")


def _kill(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def farewell() -> None:
    """A submission that is blocked must not go through long after its controller has gone."""
    for group in list(_under_way):
        _kill(group)


def read(paths: Sequence[str], most_bytes: int) -> dict[str, str]:
    return {path: folders.tail(path, most_bytes) for path in paths if os.path.isfile(path)}


def fetch(url: str, limit_s: float) -> tuple[int, str]:
    import http.client
    import urllib.error
    import urllib.request

    try:
        request = urllib.request.Request(url, headers={"Accept": "application/json"})
        with urllib.request.urlopen(request, timeout=limit_s) as reply:
            return reply.status, reply.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(getattr(error, "reason", error))
