"""How far a campaign is."""

import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from benchyard.analysis.data.labels import title
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.costs import cost_line
from benchyard.display.failures import failure_lines
from benchyard.display.host_names import folded
from benchyard.model.records import STATUSES, Status
from benchyard.text.printable import printable
from benchyard.text.terminal_tables import table
from benchyard.text.units import counted, roughly

_MOST_RUNNING = 20
_ORDER_OF_TOTALS: tuple[Status, ...] = ("passed", "failed", "skipped", "cancelled", "running", "pending")


def totals(counts: Collection[Mapping[Status, int]]) -> str:
    """Such as `3 passed, 1 failed`, from each task's counts."""
    numbers = {status: sum(task[status] for task in counts) for status in _ORDER_OF_TOTALS}
    return ", ".join(f"{number:,} {status}" for status, number in numbers.items() if number) or "no runs"


def status_text(view: ResultsView, status: dict[str, Any], fit: int | None, was_refreshed: bool = False) -> str:
    """`status` is what `Results.status` returns. `was_refreshed` says that the schedulers have just been asked."""
    is_current = bool(status["controller"] or (was_refreshed and status["jobs"]))
    rows = [[name, *(f"{number:,}" for number in counts.values())] for name, counts in status["tasks"].items()]
    above = [_headline(view, status, is_current), _last_start(view, status), *_search_lines(view), ""]
    below = [
        *_job_lines(status, is_current),
        *_running_lines(view, status, is_current),
        *cost_lines(view, is_current),
        *failure_lines(view),
    ]
    if status["tags"]:
        below.append(f"\nTags: {', '.join(status['tags'])}")
    return _joined(above) + table(["task", *STATUSES], rows, 1, fit) + _joined(below)


def cost_lines(view: ResultsView, live: bool = False) -> list[str]:
    """After an empty line, one for each site that has had jobs. `live` says whether the news of them is current."""
    costs = view.journal_state.charges.costs(time.time() if live else None)
    return ["", *map(cost_line, costs)] if costs else []


def _joined(lines: list[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


def _headline(view: ResultsView, status: dict[str, Any], is_current: bool) -> str:
    counts = status["tasks"].values()
    numbers = totals(counts)
    last_heard = numbers if is_current else f"When last heard of: {numbers}"
    if controller := status["controller"]:
        state = f"running as process {controller['pid']} on {controller['host']}"
    elif status["submitted"] and status["jobs"]:
        state = "submitted, and goes on by itself. `status --refresh` collects what has finished, and `cancel` stops it"
        numbers = last_heard
    elif status["submitted"]:
        state = "submitted, and no job of it is left; `run` does the rest"
    elif view.journal_state.charges.has_unfinished_jobs():
        state = "its controller has gone, and its jobs go on"
        state += ". `status --refresh` collects what has finished, `run` takes over, and `cancel` stops it"
        numbers = last_heard
    elif view.journal_state.open_count:
        state = "its controller has gone. Agents finish what they hold; `run` collects that, and `cancel` stops it"
        numbers = f"When it went: {numbers}"
    else:
        has_runs_left = any(task["pending"] or task["cancelled"] for task in counts)
        is_unfinished = has_runs_left or view.is_search_unfinished or view.has_untested
        state = "not running; `run` does the rest" if is_unfinished else "finished"
        if hosts := sorted({lease.target.host for lease in view.journal_state.leases.values()}):
            state += f"; `cancel` clears what is left on {', '.join(hosts)}"
    return f"{status['name']}: {state}. {numbers}."


def _last_start(view: ResultsView, status: dict[str, Any]) -> str:
    text = f"Last started {roughly(time.time() - view.journal_state.snapshots[-1].time)} ago"
    if status["git_commit"]:
        text += f" at commit {status['git_commit'][:12]}"
        if status["git_dirty"]:
            text += ", with changes"
    return text + "."


def _search_lines(view: ResultsView) -> Iterator[str]:
    """How much of its budget each unfinished search has spent."""
    for number, task in enumerate(view.plan.tasks):
        searched = view.journal_state.searched(task.name)
        if not task.search or searched.is_over:
            continue
        chosen = sum(point.task == number for point in view.plan.points)
        if task.search.budget_points:
            spent = f"{chosen:,} of up to {counted(task.search.budget_points * task.search.search_count, 'point')}"
        else:
            times = f"{roughly(searched.spent_s)} of its {roughly(task.search.budget_s or 0)}"
            spent = f"{counted(chosen, 'point')} in {times}"
        yield f"The search of {task.name} has chosen {spent}."


def _job_lines(status: dict[str, Any], is_current: bool) -> Iterator[str]:
    if status["jobs"]:
        yield ""
    for group in status["jobs"]:
        line = _jobs_line(group)
        yield line if is_current else f"{line} (when last heard of)"


def _jobs_line(group: dict[str, Any]) -> str:
    if not group["count"]:
        return f"{group['site']}: {group['reason']}"
    ids = ", ".join(group["ids"])
    if group["count"] > len(group["ids"]):
        ids += ", ..."
    reason = f": {group['reason']}" if group["reason"] else ""
    return f"{group['site']}: {counted(group['count'], 'job')} {group['state']} ({ids}){reason}"


def _running_lines(view: ResultsView, status: dict[str, Any], is_current: bool) -> Iterator[str]:
    began = view.journal_state.running()
    if not began:
        return
    running = [(point, repeat, run_id) for point, repeat, run_id in view.runs() if run_id in began]
    is_held_up = any(group["state"] == "held up" for group in status["jobs"])
    if running:
        yield ""
    for point, repeat, run_id in running[:_MOST_RUNNING]:
        age = roughly(time.time() - began[run_id])
        place = f"on {folded(view.row(point, repeat, run_id)['hosts'])}"
        if placed := view.journal_state.placement(run_id):
            place += f" in job {placed.job}"
        # A refresh asks only schedulers, so it brings no news of a run outside their jobs.
        is_watched = is_current and not is_held_up and (status["controller"] or placed)
        news = f"{age} so far {place}" if is_watched else f"began {age} ago {place}, and may have ended"
        yield f"{run_id}  {title(view.plan, point, repeat)}: {news}"
    if len(running) > _MOST_RUNNING:
        yield f"... and {len(running) - _MOST_RUNNING:,} more"
