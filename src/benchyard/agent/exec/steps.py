"""Commands that share a shell, a working folder and an environment."""

from __future__ import annotations

from typing import Mapping, Sequence

from ..files import masking, secrets
from ..protocol import folders
from ..protocol.wire import Message
from ..rules.failures import TEARDOWN_LIMIT_S, Failure, describe_exit
from . import job_variables
from .launcher import Command
from .supervisor import Supervisor

# Setup and teardown are not timed, but under a timeout they must not hang for ever either.
_LEAST_STEP_LIMIT_S = 600.0


def with_last_words(detail: str, logs: Sequence[str], hidden: Mapping[str, str]) -> str:
    for log in logs:
        if words := folders.last_words(secrets.Secrets(hidden).tail(log, 4096)):
            return f"{detail}: {words}"
    return detail


def unprepared(error: Exception, log: str, hidden: Mapping[str, str]) -> Message:
    """The reply of a preparation that failed. Each run that needed it shows the log as its own."""
    masking.mask_log(log, secrets.Secrets(hidden))
    cause = error.cause if isinstance(error, Failure) else "setup"
    return {"unprepared": {"cause": cause, "detail": str(error), "log": folders.tail(log, 64 << 10)}}


class Steps:
    def __init__(
        self, supervisor: Supervisor, order: Message, workdir: str, base: Mapping[str, str], extra: dict[str, str]
    ) -> None:
        self.supervisor = supervisor
        extra = {**extra, **job_variables.variables(order, {**base, **extra})}
        self.order = order
        self.workdir = workdir
        self.base = base
        self.extra = extra
        self.environment = {**base, **extra}

    def argv(self, command: str | list[str]) -> list[str]:
        if isinstance(command, list):
            return command
        return self.supervisor.argv(command, self.order.get("shell"), self.workdir, self.environment)

    def start(self, argv: list[str], stdout: str, stderr: str, variables: Mapping[str, str] | None = None) -> int:
        extra = {**self.extra, **variables} if variables else self.extra
        limits = self.order.get("limits", ())
        cores = self.order.get("cores", ())
        return self.supervisor.start(Command(argv, self.workdir, self.base, extra, stdout, stderr, limits, cores))

    def untimed(self, name: str, command: str | list[str], log: str, stdout: str | None = None) -> None:
        """Run a step around the measured command, and raise Failure unless it succeeds."""
        supervisor = self.supervisor
        timeout_s = self.order.get("timeout")
        limit_s = timeout_s and max(timeout_s, _LEAST_STEP_LIMIT_S)
        pid = self.start(self.argv(command), stdout or log, log)
        stopped = supervisor.wait([pid], limit_s)
        if stopped == "cancelled" and name == "teardown":
            stopped = supervisor.wait([pid], TEARDOWN_LIMIT_S, heed_cancel=False)
        self.check(name, pid, stopped, log)

    def check(self, name: str, pid: int, stopped: str | None, log: str) -> None:
        cause = "teardown" if name == "teardown" else "setup"
        if stopped == "cancelled":
            raise Failure("cancelled", "cancelled")
        if stopped:
            raise Failure(cause, f"{name} did not end in time")
        code = self.supervisor.exits.pop(pid).code
        if code:
            hidden = secrets.of_order(self.order).values
            raise Failure(cause, with_last_words(f"{name}: {describe_exit(code)}", [log], hidden))
