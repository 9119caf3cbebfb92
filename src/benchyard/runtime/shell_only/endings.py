"""From an attempt's last line in the lease's log to its `ended` event. Pure."""

import re
from decimal import Decimal
from typing import NamedTuple

from benchyard.agent.protocol.events import EndedEvent
from benchyard.agent.rules.failures import describe_exit
from benchyard.runtime.shell_only.attempt import ShellAttempt
from benchyard.runtime.shell_only.machine import HostClock

_UNKNOWN_TIME = "-"
# By the reason for the halt, or else by the step.
_DETAILS = {
    "workdir": "the workdir {} does not exist. List it under `inputs`, or make it in `host_setup`",
    "venv": "the venv {} has no bin folder. Make it first, perhaps in host_setup",
    "early": "activate left the shell early, so its environment is unknown. Remove its `exit`",
    "lost": "the script that ran it was killed",
    "full": "the disk is full",
    "cancelled": "cancelled",
}
# The words of a `took` line: two readings of the clock, and the four figures of `times`, whose last two are its own.
_BEGAN_COLUMN = 0
_ENDED_COLUMN = 1
_USER_COLUMN = 4
_SYSTEM_COLUMN = 5


class Fault(NamedTuple):
    """The first thing that went wrong in an attempt."""

    step: str
    halt: str  # why the step stopped, such as `exit` or `timeout`
    exit_code: str
    rank: str


class EndLine(NamedTuple):
    """The words of an `ended` line. The times are readings of the host's clock."""

    started: str
    stopped: str
    ended: str
    kept: bool
    fault: Fault | None

    @classmethod
    def parse(cls, words: list[str]) -> "EndLine":
        """Raises ValueError or TypeError for a line that is torn."""
        started, stopped, ended, kept, *fault = words
        return cls(started, stopped, ended, kept == "1", Fault(*fault) if fault else None)


def ended_event(attempt: ShellAttempt, line: EndLine, clock: HostClock, last_words: str) -> EndedEvent:
    """`last_words` are the end of what the step that failed had printed."""
    event = attempt.known.copy()
    # An earlier release's record lacks these three.
    event["is"] = "ended"
    event["id"] = attempt.id
    event["n"] = attempt.n
    if line.started != _UNKNOWN_TIME:
        event["started"] = clock.seconds(line.started)
    event["stopped"] = clock.seconds(line.stopped)
    event["ended"] = clock.seconds(line.ended)
    event["kept"] = line.kept
    event["metrics"] = _metrics(attempt.took)
    fault = line.fault
    if attempt.took and (not fault or fault.step == "teardown"):
        event["exit_code"] = 0
    if not fault:
        return event
    event["cause"] = _cause(fault)
    event["detail"] = _detail(attempt, fault, last_words)
    if event["cause"] == "exit":
        event["exit_code"] = int(fault.exit_code)
        event["rank"] = int(fault.rank) if attempt.ranked else None
    return event


def _cause(fault: Fault) -> str:
    if fault.step == "teardown":
        return "teardown"
    if fault.step == "run" or fault.halt in ("cancelled", "lost", "full"):
        return fault.halt
    return "setup"


def _detail(attempt: ShellAttempt, fault: Fault, last_words: str) -> str:
    if fault.halt in _DETAILS:
        return _DETAILS[fault.halt]
    if attempt.refusal:
        return attempt.refusal
    if fault.step in _DETAILS:
        return _DETAILS[fault.step].format(last_words)
    if fault.halt == "timeout":
        return f"timed out after {attempt.timeout:g} s" if fault.step == "run" else f"{fault.step} did not end in time"
    if fault.step in ("folder", "templates", "trees"):
        return last_words
    parts = [describe_exit(int(fault.exit_code))]
    if fault.step != "run":
        parts.insert(0, fault.step)
    if last_words:
        parts.append(last_words)
    return ": ".join(parts)


def _metrics(took: list[list[str]]) -> dict[str, float]:
    if not took:
        return {}
    began = min(HostClock.read(words[_BEGAN_COLUMN]) for words in took)
    ended = max(HostClock.read(words[_ENDED_COLUMN]) for words in took)
    metrics = {"wall_s": float(ended - began)}
    for name, column in (("user_s", _USER_COLUMN), ("sys_s", _SYSTEM_COLUMN)):
        total_s = _total_cpu_s(took, column)
        if total_s is not None:
            metrics[name] = total_s
    return metrics


def _total_cpu_s(took: list[list[str]], column: int) -> float | None:
    """None unless every process has a figure such as 1m2.5s there."""
    total_s = Decimal(0)
    for words in took:
        text = words[column] if column < len(words) else ""
        figure = re.fullmatch(r"(?P<minutes>\d+)m(?P<seconds>[\d.]+)s", text.replace(",", "."))
        if not figure:
            return None
        total_s += 60 * int(figure["minutes"]) + Decimal(figure["seconds"])
    return float(total_s)
