"""Before the first order: which runs are wanted, which stored results still hold, and what to tell the user."""

import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchyard.analysis import judge
from benchyard.analysis.data import failures
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.reading.attempt_output import LinkError, SecretError
from benchyard.control.runs import Run
from benchyard.control.sources.adaptive import next_runs
from benchyard.errors import InputError, Place
from benchyard.model.plan import Plan, Point
from benchyard.model.records import Ended, Record, Reset
from benchyard.runtime import secrets
from benchyard.store.state import JournalState
from benchyard.text.units import counted, roughly

log = logging.getLogger("benchyard")


@dataclass(frozen=True)
class Selection:
    """`points` are those asked for by name. `rerun` holds ids of runs or failure groups."""

    points: Sequence[int]
    fresh: bool = False
    retry_failed: bool = False
    rerun: Collection[str] = ()


def with_needs(plan: Plan, points: Iterable[int]) -> tuple[list[int], set[int]]:
    """The points and all that they need, in order; and those of them that are needed."""
    if not plan.needs:
        return sorted(points), set()
    pending = list(points)
    seen = set[int]()
    needed = set[int]()
    chosen = set(pending)
    while pending:
        for need in plan.points[pending.pop()].needs:
            if need not in seen:
                seen.add(need)
                needed.update(plan.needs[need].points)
                pending += set(plan.needs[need].points) - chosen
                chosen.update(plan.needs[need].points)
    return sorted(chosen), needed


def choose(
    plan: Plan, journal_state: JournalState, request: Selection, results: Path, cancel_request: Path | None = None
) -> tuple[list[Run], list[Record]]:
    """The runs to bring to an end, and the records to write first. Those are applied to `journal_state` already.

    Reading stored output again can take long. It raises KeyboardInterrupt once the file `cancel_request` exists.
    """
    anew = set(request.points) if request.fresh and not request.rerun else set()
    records = _rejudge(plan, journal_state, results, anew, cancel_request)
    for record in records:
        journal_state.apply(record)
    asked = set(request.points)
    named = set[str]()
    partly = set[int]()
    if request.rerun:
        named, partly = _named(plan, journal_state, request, results)
        dependents = _dependents(plan, partly)
        asked = partly | dependents
        partly = partly - dependents
    points, needed = with_needs(plan, asked)
    runs: list[Run] = []
    reset = []
    for index in points:
        point = plan.points[index]
        ids = journal_state.run_ids(plan, point)
        if index in anew and plan.settings_of(point).adaptive:
            ids = plan.run_ids(point)
            reset += _added_ids(plan, journal_state, point)
        for repeat, run_id in enumerate(ids, 1):
            if index in partly and index not in needed and run_id not in named:
                continue
            runs.append(run := Run(run_id, index, repeat))
            if not (past := journal_state.runs.get(run_id)):
                continue
            result = past.result
            failed = result is not None and result.status == "failed"
            run.redo = failed and (request.retry_failed or run_id in named)
            gone = index in needed and result and not failed and not (result.dir and (results / result.dir).is_dir())
            # A checkpoint is judged on all its attempts, so after a fail pattern only a new start can pass.
            is_checkpoint = plan.settings_of(point).checkpoint
            spoilt = run.redo and is_checkpoint and result and judge.matched_fail_pattern(result)
            if past.n >= past.first and (
                gone or spoilt or (request.fresh and index in asked) or (run_id in named and not failed)
            ):
                reset.append(run_id)
    if reset:
        records.append(Reset(reset))
        journal_state.apply(records[-1])
    return runs, records


def _added_ids(plan: Plan, journal_state: JournalState, point: Point) -> list[str]:
    """The runs that adaptive repeats have added to a point, also under a larger `max`."""
    run_settings = plan.settings_of(point)
    beyond = itertools.takewhile(
        journal_state.runs.__contains__, map(point.run_id, itertools.count(run_settings.most_runs + 1))
    )
    ids = [*plan.possible_ids(point)[run_settings.repeat :], *beyond]
    return [run_id for run_id in ids if journal_state.of(run_id).is_touched]


def foreseen(view: ResultsView, runs: Sequence[Run], kept: Sequence[Run]) -> tuple[list[Run], int]:
    """The runs that adaptive repeats will add at once, and the most that they can add after those."""
    plan = view.plan
    if not any(run_settings.adaptive for run_settings in plan.run_settings):
        return [], 0
    added = list[Run]()
    most = 0
    reused = Counter(run.point for run in kept)
    for index, made in Counter(run.point for run in runs).items():
        if goal := plan.run_settings[plan.points[index].run_settings].adaptive:
            batch = next_runs(view, index, made) if reused[index] == made else None
            added += batch or ()
            most += 0 if batch == [] else goal.max - made - len(batch or ())
    return added, most


def reusable(plan: Plan, journal_state: JournalState, runs: Sequence[Run]) -> list[Run]:
    """The runs whose stored results will stand, as far as is known before anything runs."""
    if not plan.needs:
        pasts = journal_state.runs
        return [run for run in runs if (past := pasts.get(run.id)) and past.result and not run.redo]
    kept: list[Run] = []
    newest: dict[int, float] = {}
    newest_of_need: dict[int, float] = {}
    for run in runs:
        past = journal_state.of(run.id)
        needs = plan.points[run.point].needs
        for need in needs:
            if need not in newest_of_need:
                newest_of_need[need] = max(newest[index] for index in plan.needs[need].points)
        fresh = all(newest_of_need[need] <= (past.ordered_at if past.result else past.ended_at) for need in needs)
        stands = fresh and past.last and not past.last.again and not run.redo
        newest[run.point] = max(newest.get(run.point, 0), past.ended_at if stands else float("inf"))
        if stands and past.result:
            kept.append(run)
    return kept


def outdated(plan: Plan, journal_state: JournalState) -> list[str]:
    """Runs, such as those outside a selection, whose outcomes rest on needed runs that have since been redone."""
    found: dict[str, None] = {}
    newest: dict[int, float] = {}
    for point in plan.points if plan.needs else ():
        for need in point.needs:
            if need not in newest:
                pasts = ((run_id, journal_state.of(run_id)) for run_id in plan.needed_ids(plan.needs[need]))
                newest[need] = max(past.ended_at if past.last and key not in found else math.inf for key, past in pasts)
        for run_id in journal_state.run_ids(plan, point) if point.needs else ():
            past = journal_state.of(run_id)
            if past.last and max(map(newest.__getitem__, point.needs)) > (
                past.ordered_at if past.last.n else past.ended_at
            ):
                found[run_id] = None
    return list(found)


def _rejudge(
    plan: Plan, journal_state: JournalState, results: Path, anew: Collection[int], cancel_request: Path | None
) -> list[Record]:
    """Apply changed rules to stored output, the points `anew` apart. Where it is gone, the run is made again."""
    records: list[Record] = []
    lost = []
    versions = [run_settings.rules.version() for run_settings in plan.run_settings]
    in_use = {run.last.rules for run in journal_state.runs.values() if run.last and run.last.n}
    for index, point in enumerate(plan.points if in_use and len({*in_use, *versions}) > 1 else ()):
        rules = plan.settings_of(point).rules
        version = versions[point.run_settings]
        for run_id in () if index in anew else plan.possible_ids(point):
            result = journal_state.of(run_id).result
            if not result or result.rules == version:
                continue
            if cancel_request and cancel_request.exists():
                raise KeyboardInterrupt
            if result.dir and judge.reads_output(rules) and not (results / result.dir).is_dir():
                lost.append(run_id)
            elif judged := _judged_again(plan, point, result, version, results):
                records.append(judged)
            else:
                lost.append(run_id)
    if records:
        log.info(f"Patterns or metrics changed: applied to the stored output of {counted(len(records), 'run')}.")
    if lost:
        log.warning(f"patterns or metrics changed, but some output is gone: {counted(len(lost), 'run')} to redo.")
        records.append(Reset(lost))
    return records


def _judged_again(plan: Plan, point: Point, result: Ended, version: str, results: Path) -> Ended | None:
    """None if the run must be made again. A result that has a verdict is not given up for want of a secret."""
    run_settings = plan.settings_of(point)
    try:
        return judge.judge_readable(result, run_settings, version, plan.params(point), results, secrets.values(plan))
    except LinkError:
        return None
    except SecretError as error:
        if result.rules is None:
            return None
        raise InputError(
            f"patterns or metrics changed, but cannot be applied to {results / str(result.dir)}: {error}. "
            "Export the secrets as they were when it ran, or measure again with --fresh."
        ) from None


def _named(plan: Plan, journal_state: JournalState, request: Selection, results: Path) -> tuple[set[str], set[int]]:
    view = ResultsView(results, plan, journal_state, [plan.points[index] for index in request.points])
    groups = {group.id: [row["id"] for row in group.rows] for group in failures.groups(view)}
    point_of = {run_id: index for index in request.points for run_id in journal_state.run_ids(plan, plan.points[index])}
    named: set[str] = set()
    for word in request.rerun:
        found = groups.get(word) or [run_id for run_id in point_of if word and run_id.startswith(word)]
        if word not in groups and len(found) != 1:
            problem = "begins several run ids" if found else "is the id of no current run or failure group"
            raise InputError(f'"{word}" {problem}. `benchyard status` lists the failures.', Place("--rerun"))
        named.update(found)
    return named, {point_of[run_id] for run_id in named}


def _dependents(plan: Plan, points: set[int]) -> set[int]:
    """The points that need any of these, however indirectly."""
    found = set[int]()
    reached = set(points)
    touched: dict[int, bool] = {}
    for index, point in enumerate(plan.points):
        for need in point.needs:
            if need not in touched:
                touched[need] = not reached.isdisjoint(plan.needs[need].points)
            if touched[need]:
                found.add(index)
                reached.add(index)
    return found


def report(
    plan: Plan, earlier: Plan | None, journal_state: JournalState, runs: Sequence[Run], kept: Sequence[Run]
) -> None:
    """Say what is reused, and what no longer applies."""
    if earlier and _drops_results(plan, earlier, journal_state):
        _report_changes(plan, earlier)
    text = f"{plan.name}: {counted(len(runs), 'run')}"
    if not kept:
        log.info(f"{text} to make.")
        return
    results = [result for run in kept if (result := journal_state.runs[run.id].last)]
    now = time.time()
    ends = [result.ended or now for result in results]
    ages = [roughly(now - max(ends)), roughly(now - min(ends))]
    age = ages[0] if ages[0] == ages[1] else " to ".join(ages)
    left = len(runs) - len(kept)
    log.info(f"{text}; reused {counted(len(kept), 'result')}, {age} old; {f'{left:,}' if left else 'nothing'} to run.")
    if failed := sum(result.status == "failed" for result in results):
        log.info(f"Of those, {failed:,} failed; --retry-failed tries them again.")


def _drops_results(plan: Plan, earlier: Plan, journal_state: JournalState) -> bool:
    """Whether results that could have been reused no longer apply. Those of `run -c` never could."""
    if journal_state.snapshots[-1].command[:1] == ["-c"]:
        return False
    current = {point.digest for point in plan.points}
    dropped = (point for point in earlier.points if point.digest not in current)
    return any(journal_state.of(run_id).result for point in dropped for run_id in earlier.run_ids(point))


def _report_changes(plan: Plan, earlier: Plan) -> None:
    changes = [f"the input `{name}`" for name, now in plan.inputs.items() if earlier.inputs.get(name, now) != now]
    before = {task.name: task.settings for task in earlier.tasks}
    for task in plan.tasks:
        old = before.get(task.name, task.settings)
        keys = [key for key in task.settings | old if task.settings.get(key) != old.get(key)]
        changes += [f"`{key}`" + f" of {task.name}" * (len(plan.tasks) > 1) for key in keys]
    if changes:
        listed = ", ".join(changes[:8]) + ", and more" * (len(changes) > 8)
        log.info(f"Changed since the last run: {listed}. Runs that depend on that are made again.")
