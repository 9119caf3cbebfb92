"""What a `run` would do: its points, their commands, and the jobs that it would submit."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchyard.analysis.data.revisions import with_commits
from benchyard.control.runs import Run
from benchyard.display.summaries import point_table
from benchyard.model.plan import Plan, Point
from benchyard.text.printable import printable
from benchyard.text.units import counted
from benchyard.text.values import label

_COMMAND_KEYS = ("host_setup", "activate", "service", "setup", "run", "teardown")
_LATE_NAME = re.compile("\0([^\0:]*)[^\0]*\0")


def points_table(plan: Plan, runs: Sequence[Run], kept: Sequence[Run], fit: int | None) -> str:
    wanted = _runs_by_point(plan, runs)
    reused = _runs_by_point(plan, kept)
    parts = []
    for number, task in enumerate(plan.tasks):
        points = [point for point in plan.points if point.task == number and point.digest in wanted]
        if not points:
            continue
        rows = [[str(wanted[point.digest] - reused[point.digest]), str(reused[point.digest])] for point in points]
        labels = [{**dict(zip(task.names, point.values, strict=True)), "site": point.site} for point in points]
        if task.revisions:
            labels = [with_commits(own, plan.revisions_of(point)) for own, point in zip(labels, points, strict=True)]
        heading = task.name if len(plan.tasks) > 1 else ""
        parts.append(point_table(heading, labels, ["to run", "reused"], rows, fit))
    return "\n".join(parts)


def totals_line(plan: Plan, runs: Sequence[Run], kept: Sequence[Run], results: Path) -> str:
    points = counted(len(_runs_by_point(plan, runs)), "point")
    line = f"{points}, {counted(len(runs), 'run')}: {len(runs) - len(kept):,} to run"
    if kept:
        line += f", {len(kept):,} reused from {results}"
    return line


def _runs_by_point(plan: Plan, runs: Sequence[Run]) -> Counter[str]:
    return Counter(plan.points[run.point].digest for run in runs)


def commands_text(plan: Plan, point: Point, settings: Mapping[str, Any]) -> str:
    """A run's expanded commands. Names that only the host knows stand as placeholders, and secrets are not shown."""
    lines = [f"# {plan.tasks[point.task].name} {label(plan.params(point))}".rstrip()]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in settings.get("env", {}).items()]
    lines += [f"export {name}  # a secret" for name in settings.get("secrets", ())]
    if "modules" in settings:
        lines.append("module purge")
        lines += [f"module load {name}" for name in settings["modules"]]
    for key in _COMMAND_KEYS:
        command = settings.get(key)
        if isinstance(command, dict):
            command = command["run"]
        if command:
            lines += [f"## {key}", command.rstrip() if isinstance(command, str) else shlex.join(command)]
    return printable(_LATE_NAME.sub(r"${{ \1 }}", "\n".join(lines))) + "\n\n"


def submission_text(site: str, command: Sequence[str], script: str | None) -> str:
    text = f"# submitted on {site}\n{shlex.join(command)}\n"
    if script:
        text += f"## what it submits\n{script}"
    return printable(text) + "\n"
