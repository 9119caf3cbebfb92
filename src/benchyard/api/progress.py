"""A campaign's progress as plain data, for whatever shows it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from benchyard.analysis.data.failures import masked_message
from benchyard.analysis.data.labels import title
from benchyard.control.controller import Controller
from benchyard.display.host_checks import brief_table
from benchyard.display.host_names import hosts_in_brackets
from benchyard.model.plan import Point
from benchyard.model.records import STATUSES as STATUSES
from benchyard.model.records import Ended, Status
from benchyard.model.site import Site
from benchyard.providers.health import HostCheck
from benchyard.runtime.watcher import Watcher
from benchyard.text.units import readable

if TYPE_CHECKING:
    from benchyard.api.progress_misses import MissCounter


@dataclass(frozen=True)
class Progress:
    """How far a campaign is."""

    counts: dict[str, dict[Status, int]]  # for each task
    total: int
    left: int
    may_grow: bool  # more runs may be added, as by adaptive repeats


class EndedAttempt:
    """An attempt that has just ended. Its texts are made only on request, since most are never shown."""

    def __init__(self, controller: Controller, record: Ended) -> None:
        self._controller = controller
        self._record = record
        self._awaits_peers = False
        run = controller.run(record.id)
        if run and record.status == "passed":
            self._apply_expectations(controller.plan.points[run.point])

    def _apply_expectations(self, point: Point) -> None:
        plan = self._controller.plan
        if expectations := plan.settings_of(point).expectations:
            from benchyard.analysis.data.expectations import Checker

            self._record = Checker(plan, self._controller.journal_state).judged_by_itself(point, self._record)
            self._awaits_peers = any(expectation.value == "peers" for expectation in expectations)

    @property
    def is_result(self) -> bool:
        """Whether its run was made, and will not be tried again."""
        return bool(self._record.n) and not self._record.again

    @property
    def failure_kind(self) -> str | None:
        """For a failure, its message without the numbers."""
        return masked_message(self._record.message or "") if self._record.status == "failed" else None

    def line(self) -> str | None:
        """Such as `passed: level=6 #1: 19 ms`. None for a run of an earlier definition."""
        record = self._record
        plan = self._controller.plan
        run = self._controller.run(record.id)
        if not run:
            return None
        point = plan.points[run.point]
        name = title(plan, point, run.repeat)
        status: str = record.status
        if record.status == "failed":
            name += hosts_in_brackets(point.site, record.hosts)
            if record.again:
                status = "lost, to be tried again" if record.cause == "lost" else "failed, to be tried again"
        elif self._awaits_peers:
            status = "measured"
        parts = [status, name]
        if record.status == "passed" and (wall_s := record.metrics.get("wall_s")):
            parts.append(", ".join([readable(wall_s, "s"), *self._objective_texts(point)]))
        if record.message != record.status:
            parts.append(record.message or "")
        return ": ".join(filter(None, parts))

    def _objective_texts(self, point: Point) -> list[str]:
        """Such as `rate 32.7`, for what a search is about. The line has `wall_s` already."""
        plan = self._controller.plan
        search = plan.tasks[point.task].search
        if not search:
            return []
        from benchyard.analysis.data.metric_info import metric_infos_of
        from benchyard.analysis.data.samples import single_value

        infos = metric_infos_of(plan.settings_of(point))
        texts = []
        for objective in search.objectives:
            value = single_value(self._record.metrics.get(objective.metric))
            if value is not None and objective.metric != "wall_s":
                texts.append(f"{objective.metric} {readable(value, infos[objective.metric].unit)}")
        return texts


class ProgressListener(Protocol):
    """Shows a campaign's progress."""

    def tick(self, progress: Progress) -> None:
        """Called a few times a second, first when the campaign has safely begun."""

    def ended(self, attempt: EndedAttempt) -> None: ...

    def hosts_checked(self, table: str) -> None: ...

    def stopping(self) -> None: ...


class _ShownCounts:
    """One controller's counts as users see them: a run that misses an expectation has failed."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self._seen_count = 0  # of the runs that have settled
        self._misses: MissCounter | None = None

    def by_task(self) -> dict[str, dict[Status, int]]:
        plan = self.controller.plan
        counts = [dict(own) for own in self.controller.counts]
        settled = self.controller.settled_since(self._seen_count)
        self._seen_count += len(settled)
        passed = [run for run in settled if run.status == "passed"]
        to_check = [run for run in passed if plan.settings_of(plan.points[run.point]).expectations]
        if to_check and not self._misses:
            from benchyard.api import progress_misses

            self._misses = progress_misses.MissCounter(self.controller)
        if self._misses:
            for task, miss_count in self._misses.update(to_check).items():
                counts[task]["passed"] -= miss_count
                counts[task]["failed"] += miss_count
        return {task.name: own for task, own in zip(plan.tasks, counts, strict=True)}


class ProgressWatcher(Watcher):
    """Tells a listener what a session sees. Tables are made to `fit` a width."""

    def __init__(self, listener: ProgressListener, fit: int | None) -> None:
        self._listener = listener
        self._fit = fit
        self._counts: _ShownCounts | None = None

    def tick(self, controller: Controller) -> None:
        if not self._counts or self._counts.controller is not controller:  # each step of a bisection has its own
            self._counts = _ShownCounts(controller)
        counts = self._counts.by_task()
        total = sum(sum(own.values()) for own in counts.values())
        expected = controller.expected_runs
        self._listener.tick(
            Progress(counts, total + expected, controller.unsettled + expected, controller.may_add_runs)
        )

    def ended(self, controller: Controller, record: Ended) -> None:
        self._listener.ended(EndedAttempt(controller, record))

    def checked(self, site: Site, checks: list[HostCheck]) -> None:
        if site.label != "local":
            self._listener.hosts_checked(brief_table(site, checks, self._fit).rstrip())

    def stopping(self) -> None:
        self._listener.stopping()
