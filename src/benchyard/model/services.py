"""Which runs share an instance of a task's service."""

from typing import NamedTuple

import msgspec

from benchyard.model.plan import Plan, Point, digest


class ServiceGroup(NamedTuple):
    """Equal for the runs that one instance may serve."""

    service: str  # a digest of all that makes the service what it is
    round: int  # 1 for all the runs of a service that is never restarted


def group_of(plan: Plan, point: Point, repeat: int) -> ServiceGroup | None:
    """None for a run that has no service."""
    service = plan.settings_of(point).service
    if not service:
        return None
    # Folders that only the host can name leave the service's text the same, so what they hold counts here.
    needs = [plan.needs[position] for position in point.needs]
    needed = [need.points for need in needs if plan.tasks[need.task].name in service.needs]
    revisions = [revision.tree for name, revision in plan.revisions_of(point).items() if name in service.revisions]
    only_for = point.digest if service.restart == "run" else None
    text = msgspec.json.encode([service.digest, point.site, needed, revisions, plan.pinned_hosts(point), only_for])
    return ServiceGroup(digest(text), 1 if service.restart == "never" else repeat)
