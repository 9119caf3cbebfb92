"""Plans, summaries, failures and status, laid out for people."""

import collections
import re
import shlex
import sys
import time
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from benchyard.analysis import failures, summary
from benchyard.analysis.output import printable
from benchyard.analysis.rows import Row, View
from benchyard.analysis.units import counted, readable, roughly
from benchyard.cli.terminal import say, table
from benchyard.language.values import label, spell
from benchyard.plan import MEASURED, Plan, Point
from benchyard.store.records import STATUSES

if TYPE_CHECKING:
    from benchyard.api.launch import Launch

_CLOSING_ROWS = 100
_MOST_GROUPS = 10
_RUNS_PER_GROUP = 3


def run_title(row: Row) -> str:
    return " ".join(filter(None, [row["task"], label(row["params"]), f"#{row['repeat']}"]))


def _by_task(points: Sequence[Point]) -> list[list[Point]]:
    tasks: dict[int, list[Point]] = {}
    for point in points:
        tasks.setdefault(point.task, []).append(point)
    return list(tasks.values())


def _point_table(
    plan: Plan, points: Sequence[Point], header: list[str], rows: Sequence[list[str]], for_terminal: bool = True
) -> str:
    """The given columns, after those that tell one task's points apart."""
    task = plan.tasks[points[0].task]
    sited = len({point.site for point in points}) > 1
    names = [*task.names, *["site"] * sited]
    cells = [[*map(spell, point.values), *[point.site] * sited, *row] for point, row in zip(points, rows, strict=True)]
    right = range(len(names), len(names) + len(header))
    title = f"{task.name}\n" if len(plan.tasks) > 1 else ""
    return title + table([*names, *header], cells, right, for_terminal=for_terminal)


def summary_text(view: View, metrics: Collection[str] = (), *, for_terminal: bool, most: int | None = None) -> str:
    plan, parts, notes = view.plan, [], dict[str, None]()
    summary.check_metrics(plan, metrics)
    for every in _by_task(view.points):
        points = every[:most]
        own = {metric.name: metric.unit for point in points for metric in plan.policies[point.policy].rules.metrics}
        units = {"wall_s": "s", **own, **({} if most else MEASURED)}
        names = [name for name in metrics or units if name in units]
        figures = [summary.of_point(view, point, names) for point in points]
        results = [[view.outcome(run_id) for run_id in plan.run_ids(point)] for point in points]
        passed = [[result for result in found if result and result.status == "passed"] for found in results]
        rows = [[f"{len(some)} of {len(found)}"] for some, found in zip(passed, results, strict=True)]
        for name in names:
            means = sorted(abs(found[name]["mean"]) for found in figures if found.get(name, {}).get("mean"))
            # One unit for the column, unless its values are too far apart for that.
            like = means[0] if means and means[-1] < 1000 * means[0] else None
            for row, found, some in zip(rows, figures, passed, strict=True):
                cell = _cell(found.get(name), units[name], like, len(some))
                if any(name in result.bounds for result in some):
                    cell = f"{'≥' if name.endswith('_s') else '≤'} {cell}"
                    notes["≥ and ≤ mark values that are only bounds."] = None
                if "±" in cell:
                    notes["Each value is a mean ± half its 95% confidence interval."] = None
                row.append(cell)
        if names:
            parts.append(_point_table(plan, points, ["n", *names], rows, for_terminal))
        if len(points) < len(every):
            parts[-1] += f"... and {len(every) - len(points):,} more points: benchyard summary {_quoted(view)}\n"
    return "\n".join(parts) + "".join(f"{note}\n" for note in notes)


def _cell(figures: Row | None, unit: str | None, like: float | None, passed: int) -> str:
    if not figures or figures["mean"] is None:
        return "-"
    margin = None if figures["ci_high"] is None else figures["ci_high"] - figures["mean"]
    return readable(figures["mean"], unit, margin, like) + (f" (n={figures['n']})" if figures["n"] < passed else "")


def _quoted(view: View) -> str:
    return shlex.quote(str(view.path))


def _totals(counts: Collection[dict[Any, int]]) -> str:
    totals = {state: sum(task[state] for task in counts) for state in (*STATUSES[2:], *STATUSES[1::-1])}
    return ", ".join(f"{number:,} {state}" for state, number in totals.items() if number) or "no runs"


def show_closing(view: View, interrupted: bool) -> None:
    say("")
    sys.stdout.write(summary_text(view, for_terminal=True, most=_CLOSING_ROWS))
    sys.stdout.flush()
    counts = view.counts().values()
    if any(task["failed"] or task["skipped"] for task in counts):
        _show_trouble(view, say)
    say(f"\n{'Interrupted: ' * interrupted}{_totals(counts)}. Results are in {view.path}")
    if interrupted:
        say("Run the same command again to resume.")


def _show_trouble(view: View, write: Callable[[str], None]) -> None:
    for status in ("skipped", "failed"):
        groups = failures.groups(view, status)
        for group in groups[:_MOST_GROUPS]:
            alike = len({row["message"] for row in group.rows}) == 1
            write(
                f"\n{counted(len(group.rows), 'run')} {status}: {group.rows[0]['message'] if alike else group.message}"
            )
            for row in group.rows[:_RUNS_PER_GROUP]:
                write(f"  {run_title(row)}  ({row['id']})")
            if len(group.rows) > _RUNS_PER_GROUP:
                write(f"  ... and {len(group.rows) - _RUNS_PER_GROUP:,} more")
            if status == "failed":
                _show_failure(view, group, write)
        if len(groups) > _MOST_GROUPS:
            write(
                f"\n... and {len(groups) - _MOST_GROUPS:,} more kinds of {status} run: benchyard export {_quoted(view)}"
            )
    if groups and (view.path / "failed").is_dir():
        write(f"\nThe folders of all failed runs are linked in {view.path / 'failed'}")


def _show_failure(view: View, group: failures.Group, write: Callable[[str], None]) -> None:
    if found := failures.log_tail(view.path, group.rows[0]):
        write(f"  The end of {found[0]}:")
        for line in found[1]:
            write(f"    | {line}")
    if command := view.history.snapshots[-1].command:
        write(f"  Rerun just these: {shlex.join(['benchyard', 'run', *command, '--rerun', group.id])}")


def show_status(view: View, status: dict[str, Any]) -> None:
    def write(text: str) -> None:
        print(printable(text))

    counts, controller = status["tasks"], status["controller"]
    if controller:
        state = f"running as process {controller['pid']} on {controller['host']}"
    elif view.history.leases:
        state = "its controller has died. Agents finish what they hold; `run` collects that, and `cancel` stops it"
    else:
        unfinished = any(task["pending"] or task["cancelled"] for task in counts.values())
        state = "not running; `run` does the rest" if unfinished else "finished"
    write(f"{status['name']}: {state}. {_totals(counts.values())}.\n")
    rows = [[name, *(f"{number:,}" for number in states.values())] for name, states in counts.items()]
    sys.stdout.write(table(["task", *STATUSES], rows, range(1, 7), for_terminal=True))
    running = [view.row(*run) for run in view.runs() if run[2] in view.history.began] if view.history.began else []
    for number, row in enumerate(running[:20]):
        age = roughly(time.time() - view.history.began[row["id"]])
        write("\n" * (not number) + f"running for {age} on {', '.join(row['hosts'])}: {run_title(row)}  ({row['id']})")
    if any(task["failed"] or task["skipped"] for task in counts.values()):
        _show_trouble(view, write)
    if status["tags"]:
        write(f"\nTags: {', '.join(status['tags'])}")


def show_plan(launch: "Launch") -> None:
    plan, (runs, kept) = launch.plan, launch.preview()
    wanted, reused = (collections.Counter(plan.points[run.point].digest for run in some) for some in (runs, kept))
    parts = []
    for points in _by_task([point for point in plan.points if point.digest in wanted]):
        rows = [[str(wanted[point.digest] - reused[point.digest]), str(reused[point.digest])] for point in points]
        parts.append(_point_table(plan, points, ["to run", "reused"], rows))
    sys.stdout.write("\n".join(parts))
    sys.stdout.flush()
    totals = f"{counted(len(wanted), 'point')}, {counted(len(runs), 'run')}"
    say(f"\n{totals}: {len(runs) - len(kept):,} to run, {len(kept):,} reused from {launch.path}")


def show_scripts(launch: "Launch") -> None:
    """Each point's first run. Names that only the host knows stand as placeholders, and secrets as their names."""
    plan = launch.plan
    for index, run in sorted({run.point: run for run in reversed(launch.preview()[0])}.items()):
        order = launch.planner.order(index, run.id, run.repeat, 1)
        lines = [f"# {plan.tasks[plan.points[index].task].name} {label(plan.params(plan.points[index]))}".rstrip()]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in order.get("env", {}).items()]
        lines += [f"export {name}  # a secret" for name in order.get("secrets", ())]
        for key in ("host_setup", "activate", "setup", "run", "teardown"):
            if command := order.get(key):
                lines += [f"## {key}", command.rstrip() if isinstance(command, str) else shlex.join(command)]
        print(printable(re.sub("\0([^\0:]*)[^\0]*\0", r"${{ \1 }}", "\n".join(lines))), end="\n\n")
