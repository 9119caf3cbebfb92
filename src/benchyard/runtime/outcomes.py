"""From what an agent reports to the record of an attempt."""

import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from benchyard.analysis.data.failures import masked_message
from benchyard.analysis.judge import judge_attempt, reads_output
from benchyard.control.runs import Run
from benchyard.model.plan import TIMES, Plan
from benchyard.model.records import Attempt, Ended
from benchyard.runtime import secrets
from benchyard.runtime.judging import Judging
from benchyard.store.state import JournalState
from benchyard.transport.events import AttemptEnded

log = logging.getLogger("benchyard")

_MOST_FAULTS = 20


class AgentEvent(msgspec.Struct, gc=False):
    """One event of an agent's log."""

    kind: str = msgspec.field(name="is")
    id: str = ""
    n: int = 0
    time: float = 0.0
    token: str = ""
    held: list[tuple[str, int]] = []
    cause: str | None = None
    detail: str | None = None
    exit_code: int | None = None
    started: float | None = None
    ended: float | None = None
    metrics: dict[str, Any] = {}
    bounds: tuple[str, ...] = ()
    command: str | list[str] | None = None
    env: dict[str, str] = {}
    kept: bool = False
    large: bool = False
    failed: bool = False
    stopped: float | None = None
    rank: int | None = None
    node: int | None = None  # the place, among the attempt's hosts, of the one that failed it
    logs: list[str] | None = None
    image: str | None = None
    progressed: bool = False
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()  # of monitors, or in putting settings back
    what: str = ""  # that the host's next run waits for
    who: tuple[str, ...] = ()  # the other campaigns that have it
    # From a batch job's log. `parts` are the reports of an attempt's hosts; `dropped`: someone cancelled its job.
    job: str | None = None
    hosts: tuple[str, ...] = ()
    parts: list["AgentEvent"] = []
    sizes: dict[str, int] = {}
    facts: dict[str, Any] = {}
    fresh: bool = False
    interrupted: bool = False
    dropped: bool = False


_decode = msgspec.json.Decoder(AgentEvent).decode


def reports(data: bytes) -> list[AgentEvent]:
    """A damaged line is passed over; its attempt then counts as lost."""
    found = []
    for line in data.splitlines():
        try:
            found.append(_decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    return found


class Outcomes:
    def __init__(self, plan: Plan, journal_state: JournalState, results: Path, is_stopping: Callable[[], bool]) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._results = results
        # Of the rules, by position in the plan's run settings. It is filled as needed, since the plan may grow.
        self._versions: dict[int, str] = {}
        self._judging = Judging(is_stopping)
        self._secrets = secrets.values(plan)
        self._said: set[str] = set()

    def _warn_once(self, faults: Iterable[str], hosts: tuple[str, ...]) -> None:
        for fault in faults:
            if (kind := masked_message(fault)) not in self._said and len(self._said) < _MOST_FAULTS:
                self._said.add(kind)
                log.warning(f"{hosts[0]}: {fault}" if len(hosts) == 1 else fault)

    async def conclude(
        self, report: AgentEvent | AttemptEnded, attempt: Attempt, run: Run | None, hosts: tuple[str, ...]
    ) -> Ended:
        """A run of another definition gets no rules applied now, but when that definition is next run."""
        outcome = Ended(
            attempt.id,
            attempt.n,
            "passed" if report.cause is None else "cancelled" if report.cause == "cancelled" else "failed",
            None if report.cause == "cancelled" else report.cause,
            report.detail,
            report.exit_code,
            hosts=hosts,
            dir=attempt.dir if report.kept else None,
            started=report.started,
            ended=report.ended,
            metrics=report.metrics,
            bounds=report.bounds,
            command=report.command,
            env=report.env,
            fault=report.cause,
            detail=report.detail,
            image=report.image,
            job=report.job,
            warnings=report.warnings,
        )
        self._warn_once(report.faults, hosts)
        if not run or run.repeat < 1:
            return outcome
        point = self._plan.points[run.point]
        run_settings = self._plan.settings_of(point)
        if run_settings.checkpoint and (earlier := self._journal_state.of(run.id).last):
            outcome = _added_up(earlier, outcome)
        if point.run_settings not in self._versions:
            self._versions[point.run_settings] = run_settings.rules.version()
        version = self._versions[point.run_settings]
        params = self._plan.params(point)
        judge = functools.partial(judge_attempt, outcome, run_settings, version, params, self._results, self._secrets)
        if not run_settings.monitors and not reads_output(run_settings.rules):
            return judge()
        return await self._judging.verdict(judge, outcome, version, report.large)


def _added_up(earlier: Ended, attempt: Ended) -> Ended:
    metrics = dict(attempt.metrics)
    for name in (*TIMES, "max_rss_bytes"):
        if name in earlier.metrics:
            both = earlier.metrics[name], metrics.get(name, 0)
            metrics[name] = sum(both) if name in TIMES else max(both)
    bounds = tuple(sorted({*earlier.bounds, *attempt.bounds}))
    warnings = tuple(dict.fromkeys(earlier.warnings + attempt.warnings))[-20:]
    return msgspec.structs.replace(attempt, metrics=metrics, bounds=bounds, warnings=warnings)
