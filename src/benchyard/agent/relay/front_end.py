"""Running a scheduler's commands on a cluster's front end."""

from __future__ import annotations

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
from typing import TYPE_CHECKING, Mapping, Sequence

from ..system import facts
from .connection import in_background

if TYPE_CHECKING:
    from ..protocol.replies import FinishedCommand, Login

_PROFILE_LIMIT_S = 60


class FrontEndCommands:
    """Handlers for the requests that run programs on a front end, and the environment in which those run."""

    def __init__(self) -> None:
        self._profile: dict[str, str] | None = None  # a login shell's environment, once it has been needed
        self._running: set[int] = set()  # the process groups of commands under way

    def login(self) -> Login:
        try:
            user = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            user = os.environ.get("USER", str(os.getuid()))
        variables = facts.login_environment().items()
        environment = {facts.printable(name): facts.printable(value) for name, value in variables}
        return {"user": user, "environment": environment}

    def environment_for(self, program: str, changes: Mapping[str, str | None]) -> dict[str, str]:
        """Raises ValueError if there is no such program. In `changes`, None removes a variable."""
        environment = facts.login_environment()
        # Many sites put their scheduler on PATH in /etc/profile, which a command over ssh does not read.
        may_need_profile = self._profile is None and "SSH_CONNECTION" in environment
        if may_need_profile and not shutil.which(program, path=environment.get("PATH")):
            self._profile = _login_shell_environment()
        # Once one command has needed it, all get it: those that enter a job hide behind `env` and `sh`.
        if self._profile:
            environment.update(self._profile)
        if not shutil.which(program, path=environment.get("PATH")):
            raise ValueError(f"there is no {program} on PATH")
        return {name: value for name, value in {**environment, **changes}.items() if value is not None}

    def find_program(self, program: str) -> None:
        self.environment_for(program, {})

    def execute(
        self, argv: Sequence[str], stdin: str, env: Mapping[str, str | None], folder: str | None, limit_s: float
    ) -> FinishedCommand:
        if folder:
            env = {**env, "PWD": folder}
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=self.environment_for(argv[0], env),
            start_new_session=True,
        )
        self._running.add(process.pid)
        try:
            stdout, stderr = process.communicate(os.fsencode(stdin), limit_s)
            code: int | None = process.returncode
        except subprocess.TimeoutExpired as late:
            _kill_group(process.pid)
            code = None
            stdout = late.stdout or b""
            stderr = late.stderr or b""
            with contextlib.suppress(subprocess.TimeoutExpired):  # OAR's commands become another user's
                process.communicate(timeout=1)
        finally:
            self._running.discard(process.pid)
        return {"code": code, "stdout": stdout.decode(errors="replace"), "stderr": stderr.decode(errors="replace")}

    def start_job_runner(self, script: str, output: str, secrets: Mapping[str, str]) -> None:
        with open(output, "wb") as file:
            process = subprocess.Popen(
                ["sh", script],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=self.environment_for("sh", secrets),
                start_new_session=True,
            )
        in_background(process.wait)

    def on_exit(self) -> None:
        """A submission that is blocked must not go through long after its controller has gone."""
        for group in list(self._running):
            _kill_group(group)


def _login_shell_environment() -> dict[str, str]:
    # The first NUL ends whatever the profile prints.
    argv = [shutil.which("bash") or "sh", "-l", "-c", "printf '\\0'; env -0"]
    try:
        printed = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROFILE_LIMIT_S).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    environment = {}
    for entry in printed.split(b"\0")[1:]:
        name, equals, value = os.fsdecode(entry).partition("=")
        if name and equals:
            environment[name] = value
    return environment


def _kill_group(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
