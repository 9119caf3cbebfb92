"""Plans, summaries, failures and status, laid out for people."""

import collections
import contextlib
import dataclasses
import re
import shlex
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import click

from benchyard.analysis import diagnosis
from benchyard.analysis.data import failures
from benchyard.analysis.data.labels import title
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.answer import answer
from benchyard.cli.checkups import folded, where
from benchyard.cli.summaries import point_table, summary_text
from benchyard.cli.terminal import emit, say, table, width
from benchyard.model.records import STATUSES, Status
from benchyard.text.printable import printable
from benchyard.text.units import counted, roughly
from benchyard.text.values import label

if TYPE_CHECKING:
    from benchyard.api.launch import Launch

_MOST_GROUPS = 10
_RUNS_PER_GROUP = 3
_MOST_RUNNING = 20
_MOST_FINDINGS = 4


def _quoted(view: ResultsView) -> str:
    return shlex.quote(str(view.path))


def _totals(counts: Collection[dict[Any, int]]) -> str:
    totals = {state: sum(task[state] for task in counts) for state in (*STATUSES[2:], *STATUSES[1::-1])}
    return ", ".join(f"{number:,} {state}" for state, number in totals.items() if number) or "no runs"


def show_closing(view: ResultsView, interrupted: bool, quiet: bool) -> None:
    if not quiet:
        say("")
    with contextlib.suppress(click.exceptions.Exit):  # the exit status is for the runs, whoever reads the table
        emit(summary_text(view, fit=width(), brief=True))
    if not quiet and (lines := [*answer(view), *map(str, diagnosis.diagnose(view)[:_MOST_FINDINGS])]):
        say("\n".join(["", *lines]))
    _show_trouble(view, say)
    counts = view.counts().values()
    if not quiet or interrupted or any(sum(states.values()) > states["passed"] for states in counts):
        say(f"\n{'Interrupted: ' * interrupted}{_totals(counts)}. Results are in {view.path}")
    if interrupted:
        say("Run the same command again to resume.")
    elif view.measured_nothing and not view.has("failed", "cancelled"):
        say("Nothing was measured, so this counts as a failure. Use a larger site, or ask for fewer `resources`.")


def show_rehearsal(view: ResultsView, interrupted: bool, quiet: bool) -> None:
    _show_trouble(view, say, rerun=False)
    hosts = {host for row in view.rows() if row["status"] == "passed" for host in row["hosts"]}
    failed, skipped = (sum(states[state] for states in view.counts().values()) for state in ("failed", "skipped"))
    verdict = f"passed on {counted(len(hosts), 'host')}"
    if interrupted or failed:
        verdict = "was interrupted" if interrupted else "failed"
    elif skipped:
        verdict = f"is incomplete: it skipped {counted(skipped, 'run')}, as `run` would"
    elif quiet:
        return
    say(f"\nThe rehearsal {verdict}. Nothing was measured, and no result has changed.")


def _show_trouble(view: ResultsView, write: Callable[[str], None], rerun: bool = True) -> None:
    # A group's id stands for all its runs, also those that --task or --where left out of this view.
    whole = view if len(view.points) == len(view.plan.points) else dataclasses.replace(view, points=view.plan.points)
    troubles: tuple[Status, ...] = ("skipped", "failed")
    for status in troubles:
        groups = failures.groups(view, status)
        sizes = {group.id: len(group.rows) for group in (groups if whole is view else failures.groups(whole, status))}
        for group in groups[:_MOST_GROUPS]:
            write(f"\n{counted(len(group.rows), 'run')} {status}: {group.heading}")
            for name, row in zip(group.names[:_RUNS_PER_GROUP], group.rows, strict=False):
                write(f"  {row['id']}  {name}{where(row['site'], row['hosts'])}")
            if len(group.rows) > _RUNS_PER_GROUP:
                write(f"  ... and {len(group.rows) - _RUNS_PER_GROUP:,} more")
            if status == "failed":
                _show_tail(view, group, write)
            if status == "failed" and rerun:
                _show_rerun(view, group, sizes[group.id] - len(group.rows), write)
        if (more := len(groups) - _MOST_GROUPS) > 0:
            write(f"\n... and {counted(more, 'more kind')} of {status} run: benchyard export {_quoted(view)}")
    if groups and (view.path / "failed").is_dir():
        write(f"\nThe folders of all failed runs are linked in {view.path / 'failed'}")


def _show_tail(view: ResultsView, group: failures.FailureGroup, write: Callable[[str], None]) -> None:
    if matched := failures.matched_line(view.path, group.rows[0]):
        write(f"  At {matched[0]}:{matched[1]}:")
        for line in matched[2]:
            write(f"    | {line}")
    elif found := failures.log_tail(view.path, group.rows[0]):
        write(f"  The end of {found[0]}:")
        for line in found[1]:
            write(f"    | {line}")


def _show_rerun(view: ResultsView, group: failures.FailureGroup, others: int, write: Callable[[str], None]) -> None:
    command = view.journal_state.snapshots[-1].command
    how = shlex.join(["benchyard", "run", *command, "--rerun", group.id])
    which = f"these and {others:,} more like them" if others else "just these"
    write(f"  Rerun {which}: " + (how if command else f'add rerun="{group.id}" to the call of Campaign.run'))


def show_status(view: ResultsView, status: dict[str, Any]) -> None:
    def write(text: str) -> None:
        emit(printable(text) + "\n")

    counts = status["tasks"]
    controller = status["controller"]
    if controller:
        state = f"running as process {controller['pid']} on {controller['host']}"
    elif view.journal_state.open:
        state = "its controller has gone. Agents finish what they hold; `run` collects that, and `cancel` stops it"
    else:
        unfinished = any(task["pending"] or task["cancelled"] for task in counts.values())
        state = "not running; `run` does the rest" if unfinished else "finished"
        if hosts := sorted({lease.target.host for lease in view.journal_state.leases.values()}):
            state += f"; `cancel` clears what is left on {', '.join(hosts)}"
    totals = _totals(counts.values())
    if view.journal_state.open and not controller:
        totals = f"When it went: {totals}"
    write(f"{status['name']}: {state}. {totals}.")
    commit = status["git_commit"] and f" at commit {status['git_commit'][:12]}{', with changes' * status['git_dirty']}"
    write(f"Last started {roughly(time.time() - view.journal_state.snapshots[-1].time)} ago{commit or ''}.\n")
    rows = [[name, *(f"{number:,}" for number in states.values())] for name, states in counts.items()]
    emit(table(["task", *STATUSES], rows, 1, width()))
    for number, group in enumerate(status["jobs"]):
        write("\n" * (not number) + _jobs_line(group) + " (when the controller went)" * (not controller))
    running = [run for run in view.runs() if run[2] in view.journal_state.began] if view.journal_state.began else []
    is_watched = controller and not any(group["state"] == "held up" for group in status["jobs"])
    for number, (point, repeat, run_id) in enumerate(running[:_MOST_RUNNING]):
        age = roughly(time.time() - view.journal_state.began[run_id])
        hosts = view.row(point, repeat, run_id)["hosts"]
        job = f" in job {placed.job}" if (placed := view.journal_state.placed.get(run_id)) else ""
        place = f"on {folded(hosts)}{job}"
        news = f"{age} so far {place}" if is_watched else f"began {age} ago {place}, and may have ended"
        if number == 0:
            write("")
        write(f"{run_id}  {title(view.plan, point, repeat)}: {news}")
    if len(running) > _MOST_RUNNING:
        write(f"... and {len(running) - _MOST_RUNNING:,} more")
    _show_trouble(view, write)
    if status["tags"]:
        write(f"\nTags: {', '.join(status['tags'])}")


def _jobs_line(group: dict[str, Any]) -> str:
    if not group["count"]:
        return f"{group['site']}: {group['reason']}"
    ids = ", ".join(group["ids"]) + ", ..." * (group["count"] > len(group["ids"]))
    reason = f": {group['reason']}" if group["reason"] else ""
    return f"{group['site']}: {counted(group['count'], 'job')} {group['state']} ({ids}){reason}"


def show_plan(launch: "Launch") -> None:
    plan, (runs, kept) = launch.plan, launch.preview()
    wanted, reused = (collections.Counter(plan.points[run.point].digest for run in some) for some in (runs, kept))
    parts = []
    for number, task in enumerate(plan.tasks):
        if not (points := [point for point in plan.points if point.task == number and point.digest in wanted]):
            continue
        rows = [[str(wanted[point.digest] - reused[point.digest]), str(reused[point.digest])] for point in points]
        labels = [{**dict(zip(task.names, point.values, strict=True)), "site": point.site} for point in points]
        parts.append(point_table(task.name * (len(plan.tasks) > 1), labels, ["to run", "reused"], rows, width()))
    emit("\n".join(parts))
    totals = f"{counted(len(wanted), 'point')}, {counted(len(runs), 'run')}"
    say(f"\n{totals}: {len(runs) - len(kept):,} to run" + f", {len(kept):,} reused from {launch.path}" * bool(kept))


def show_scripts(launch: "Launch") -> None:
    """Each point's first run, then the jobs. Names that only the host knows stand as placeholders, and secrets too."""
    from benchyard.api import submissions

    plan, (runs, kept) = launch.plan, launch.preview()
    for index, run in sorted({run.point: run for run in reversed(runs)}.items()):
        order = launch.planner.order(index, run.id, run.repeat, 1)
        lines = [f"# {plan.tasks[plan.points[index].task].name} {label(plan.params(plan.points[index]))}".rstrip()]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in order.get("env", {}).items()]
        lines += [f"export {name}  # a secret" for name in order.get("secrets", ())]
        for key in ("host_setup", "activate", "setup", "run", "teardown"):
            if command := order.get(key):
                lines += [f"## {key}", command.rstrip() if isinstance(command, str) else shlex.join(command)]
        emit(printable(re.sub("\0([^\0:]*)[^\0]*\0", r"${{ \1 }}", "\n".join(lines))) + "\n\n")
    for site, command, script in submissions.foreseen(launch, {*runs} - {*kept}):
        emit(
            printable(
                f"# submitted on {site}\n{shlex.join(command)}\n" + f"## what it submits\n{script}" * bool(script)
            )
            + "\n"
        )
