"""Decides where each task's points come from. See `model.search.PointOrigin`."""

from collections.abc import Sequence

from benchyard.campaign.search.key import metric_names
from benchyard.campaign.task import TaskDefinition


def assign_origins(tasks: Sequence[TaskDefinition]) -> None:
    """Each task comes after those that it needs. One that needs a search also gets the names of its winner."""
    by_name = {task.name: task for task in tasks}
    needed_by: dict[str, list[TaskDefinition]] = {task.name: [] for task in tasks}
    for task in tasks:
        needed = [by_name[name] for name in task.needs]
        if "search" in task.plain.tree:
            task.origin = "searched"
        elif any(other.origin != "listed" for other in needed):
            task.origin = "follower"
        for other in needed:
            needed_by[other.name].append(task)
            if other.origin == "searched":
                task.winner_names += [f"needs.{other.name}.params.{name}" for name in other.names]
                task.winner_names += [f"needs.{other.name}.metrics.{name}" for name in metric_names(other)]
    for task in reversed(tasks):
        if task.origin != "searched" and _serves_only_tried_points(task, needed_by[task.name]):
            task.origin = "needed"
        if task.origin == "listed":
            task.sweep.check_size()


def _serves_only_tried_points(task: TaskDefinition, needed_by: Sequence[TaskDefinition]) -> bool:
    if any(other.origin == "listed" for other in needed_by):
        return False
    return any(other.origin != "follower" and not set(task.names).isdisjoint(other.names) for other in needed_by)
