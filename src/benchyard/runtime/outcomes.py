"""From what an agent reports to the record of an attempt."""

import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from benchyard.analysis.data.failures import masked_message
from benchyard.analysis.judge import judge_attempt, reads_output
from benchyard.control.runs import Run
from benchyard.model.plan import TIMES, Plan
from benchyard.model.records import Attempt, Ended, Status
from benchyard.runtime import module_messages, secrets
from benchyard.runtime.judging import Judging
from benchyard.store.state import JournalState
from benchyard.transport.events import AttemptEnded

log = logging.getLogger("benchyard")

_MOST_FAULTS = 20  # kinds that are logged, so that a broken monitor does not fill the screen
_MOST_WARNINGS = 20  # that a checkpoint's record keeps, however many attempts it has had


class Outcomes:
    """Makes the `ended` record of each attempt, with its task's rules applied to its output."""

    def __init__(self, plan: Plan, journal_state: JournalState, results: Path, is_stopping: Callable[[], bool]) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._results = results
        # By position in the plan's run settings. It is filled as needed, since the plan may grow.
        self._rules_versions: dict[int, str] = {}
        self._judging = Judging(is_stopping)
        self._secrets = secrets.values(plan)
        self._logged_faults: set[str] = set()
        self._missed_modules = module_messages.MissedModules(results)

    async def conclude(self, end: AttemptEnded, attempt: Attempt, run: Run | None, hosts: tuple[str, ...]) -> Ended:
        """The record of an attempt, with its task's rules applied.

        `run` is None if it is not in today's plan. Its output is then judged by the next `benchyard run` whose plan has
        it.
        """
        outcome = _unjudged(end, attempt, hosts)
        self._log_once(end.faults, hosts)
        if not run or run.repeat < 1:
            return outcome
        point = self._plan.points[run.point]
        run_settings = self._plan.settings_of(point)
        if run_settings.checkpoint and (earlier := self._journal_state.of(run.id).last):
            outcome = _added_up(earlier, outcome)
        if point.run_settings not in self._rules_versions:
            self._rules_versions[point.run_settings] = run_settings.rules.version()
        version = self._rules_versions[point.run_settings]
        params = self._plan.params(point)
        judge = functools.partial(judge_attempt, outcome, run_settings, version, params, self._results, self._secrets)
        if not run_settings.monitors and not reads_output(run_settings.rules):
            judged = judge()
        else:
            judged = await self._judging.verdict(judge, outcome, version, end.large)
        if judged.status == "failed":
            return module_messages.reworded(judged, self._results)
        if judged.status == "passed":
            return self._missed_modules.marked(judged, point.run_settings)
        return judged

    def _log_once(self, faults: Iterable[str], hosts: tuple[str, ...]) -> None:
        for fault in faults:
            kind = masked_message(fault)
            if kind not in self._logged_faults and len(self._logged_faults) < _MOST_FAULTS:
                self._logged_faults.add(kind)
                log.warning(f"{hosts[0]}: {fault}" if len(hosts) == 1 else fault)


def _unjudged(end: AttemptEnded, attempt: Attempt, hosts: tuple[str, ...]) -> Ended:
    """The record of what the agent saw."""
    status: Status = "passed"
    cause = None
    if end.cause == "cancelled":
        status = "cancelled"
    elif end.cause is not None:
        status = "failed"
        cause = end.cause
    return Ended(
        attempt.id,
        attempt.n,
        status,
        cause,
        message=end.detail,
        exit_code=end.exit_code,
        hosts=hosts,
        dir=attempt.dir if end.kept else None,
        started=end.started,
        ended=end.ended,
        metrics=end.metrics,
        bounds=end.bounds,
        command=end.command,
        env=end.env,
        fault=end.cause,
        detail=end.detail,
        image=end.image,
        service_image=end.service_image,
        job=end.job,
        warnings=end.warnings,
        faults=end.faults,
    )


def _added_up(earlier: Ended, latest: Ended) -> Ended:
    """A checkpoint's figures are those of all its attempts together."""
    metrics = dict(latest.metrics)
    for name in TIMES:
        if name in earlier.metrics:
            metrics[name] = earlier.metrics[name] + metrics.get(name, 0)
    if "max_rss_bytes" in earlier.metrics:
        metrics["max_rss_bytes"] = max(earlier.metrics["max_rss_bytes"], metrics.get("max_rss_bytes", 0))
    bounds = tuple(sorted({*earlier.bounds, *latest.bounds}))
    warnings = tuple(dict.fromkeys(earlier.warnings + latest.warnings))[-_MOST_WARNINGS:]
    return msgspec.structs.replace(latest, metrics=metrics, bounds=bounds, warnings=warnings)
