"""Running commands that share a shell, a working folder and an environment, and saying why one failed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping, NamedTuple, Sequence

from ..files import masking
from ..files.secrets import Secrets
from ..protocol import folders
from ..rules.failures import TEARDOWN_LIMIT_S, Failure, cancellation, describe_exit
from .launcher import Invocation
from .supervisor import Interruption, Supervisor

if TYPE_CHECKING:
    from ..protocol.orders import ScriptOrArgv
    from ..protocol.worker_messages import Unprepared

# Setup and teardown are not timed, but under a timeout they must not hang for ever either.
_LEAST_STEP_LIMIT_S = 600.0
PREPARATION_LOG_BYTES = 64 << 10  # how much of a preparation's output its runs get


class StepSettings(NamedTuple):
    """What the steps of one attempt, or of one preparation, have in common."""

    workdir: str
    base: Mapping[str, str]  # a whole environment. See `Invocation`
    extra: Mapping[str, str]  # is added to it
    secrets: Secrets  # are masked where a log is quoted
    shell: Sequence[str] | None = None
    timeout_s: float | None = None  # of the measured command
    limits: Sequence[Sequence[int]] = ()
    cores: Sequence[int] = ()


class Steps:
    """Starts commands with the same settings."""

    def __init__(self, supervisor: Supervisor, settings: StepSettings) -> None:
        self._supervisor = supervisor
        self.settings = settings
        self.environment = {**settings.base, **settings.extra}

    def argv(self, command: ScriptOrArgv) -> list[str]:
        if isinstance(command, list):
            return command
        return self._supervisor.script_argv.of(command, self.settings.shell, self.settings.workdir, self.environment)

    def start(self, argv: list[str], stdout: str, stderr: str, variables: Mapping[str, str] | None = None) -> int:
        """Start a process, which has `variables` in addition, and return its id."""
        settings = self.settings
        extra = {**settings.extra, **variables} if variables else settings.extra
        return self._supervisor.start(
            Invocation(argv, settings.workdir, settings.base, extra, stdout, stderr, settings.limits, settings.cores)
        )

    def run_untimed(self, name: str, command: ScriptOrArgv, log: str, stdout: str | None = None) -> None:
        """Run a step around the measured command, and raise Failure unless it succeeds."""
        timeout_s = self.settings.timeout_s
        limit_s = max(timeout_s, _LEAST_STEP_LIMIT_S) if timeout_s else None
        pid = self.start(self.argv(command), stdout or log, log)
        interruption = self._supervisor.wait([pid], limit_s)
        if interruption == "cancelled" and name == "teardown":
            interruption = self._supervisor.wait([pid], TEARDOWN_LIMIT_S, cancellable=False)
        self.check(name, pid, interruption, log)

    def check(self, name: str, pid: int, interruption: Interruption | None, log: str) -> None:
        """Raise Failure unless the step, for which the caller has waited, succeeded."""
        cause = "teardown" if name == "teardown" else "setup"
        if interruption == "cancelled":
            raise cancellation()
        if interruption == "timeout":
            raise Failure(cause, f"{name} did not end in time")
        code = self._supervisor.exits.pop(pid).code
        if code:
            raise Failure(cause, with_last_line(f"{name}: {describe_exit(code)}", [log], self.settings.secrets))


def with_last_line(detail: str, logs: Sequence[str], secrets: Secrets) -> str:
    """Add the last line of the first of these logs that has any."""
    for log in logs:
        line = folders.last_words(secrets.tail(log, 4096))
        if line:
            return f"{detail}: {line}"
    return detail


def unprepared(error: Exception, log: str, secrets: Secrets) -> Unprepared:
    """The reply of a preparation that failed. Each run that needed it shows the log as its own."""
    masking.mask_log(log, secrets)
    cause = error.cause if isinstance(error, Failure) else "setup"
    return {"unprepared": {"cause": cause, "detail": str(error), "log": folders.tail(log, PREPARATION_LOG_BYTES)}}
