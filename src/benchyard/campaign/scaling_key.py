"""The task key `scaling`, which only says how to read the results."""

from collections.abc import Sequence

from benchyard.campaign.task import TaskDefinition
from benchyard.errors import InputError, Place, unknown
from benchyard.model.plan import ScalingSettings


def scaling_of(task: TaskDefinition) -> ScalingSettings | None:
    """None also for a task that inherits the key and lacks its parameter, as a build may."""
    given = task.plain.tree.get("scaling", {})
    return ScalingSettings(**given) if given.get("over") in task.names else None


def check_scaling(tasks: Sequence[TaskDefinition]) -> None:
    """Each `over` must name a parameter of some task that has it."""
    names_by_key: dict[tuple[Place, str], list[str]] = {}
    for task in tasks:
        if "scaling" not in task.plain.tree:
            continue
        place = task.plain.table.entries["scaling"].place
        if "over" not in task.plain.tree["scaling"]:
            raise InputError("`scaling` needs the parameter that counts workers, as in {over: nodes}.", place)
        names_by_key.setdefault((place, task.plain.tree["scaling"]["over"]), []).extend(task.names)
    for (place, over), names in names_by_key.items():
        if over not in names:
            raise InputError(unknown("parameter", over, names), place)
