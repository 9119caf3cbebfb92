"""How often each service was started, how long that took, and which runs it failed."""

from dataclasses import dataclass, field

from benchyard.agent.protocol.services import SERVICE_CAUSE, START_METRIC
from benchyard.analysis.data.view import ResultsView
from benchyard.model.plan import Point
from benchyard.model.services import group_of


@dataclass
class ServiceStarts:
    """What the current runs tell of one service. An attempt that was made again is not among them."""

    points: list[Point] = field(default_factory=list)
    run_count: int = 0  # of those that have ended
    start_times_s: list[float] = field(default_factory=list)  # of the starts after which it was ready
    failed_run_count: int = 0
    # The id of a run whose folder has its log: one that it failed, or else one for which it was started.
    logged_in: str | None = None


def service_starts(view: ResultsView) -> list[ServiceStarts]:
    """One for each distinct service that a run has had, in the order of the points."""
    found: dict[str, ServiceStarts] = {}
    for point in view.points:
        group = group_of(view.plan, point, 1)
        if not group:
            continue
        starts = found.setdefault(group.service, ServiceStarts())
        starts.points.append(point)
        for run in view.outcomes(point):
            if not run or not run.n:
                continue
            starts.run_count += 1
            if START_METRIC in run.metrics:
                starts.start_times_s.append(run.metrics[START_METRIC])
                starts.logged_in = starts.logged_in or run.id
            if run.cause == SERVICE_CAUSE:
                starts.failed_run_count += 1
                starts.logged_in = run.id
    return [starts for starts in found.values() if starts.run_count]
