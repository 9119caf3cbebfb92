"""Choosing and ordering points by their medians, as --sort, --top and --pareto do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.analysis.data import grouping
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.metric_info import Goal, goal_of
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.summary import median
from benchyard.errors import InputError, Place, shorten
from benchyard.text.units import counted

_MOST_NAMED = 5


@dataclass(frozen=True)
class Ordering:
    """What --sort, --top and --pareto ask for."""

    sort: str | None = None
    top: int | None = None
    pareto: Sequence[str] = ()

    def __bool__(self) -> bool:
        return self.sort is not None or self.top is not None or bool(self.pareto)


class OrderedGroups(NamedTuple):
    """The groups of a summary in their order, and what a reader must know of that order."""

    view: ResultsView
    groups: list[SampleGroup]
    notes: list[str]


class LineCounts(NamedTuple):
    """How many points, or rows of their tables, there are to order, and how many of those lack a value."""

    total: int
    valueless: int


class _Line(NamedTuple):
    """A point, or a row of its table, with its group of each metric that orders it."""

    key: str
    groups: list[SampleGroup]
    losses: list[float] | None  # the medians, signed so that lower is better; None if one is missing


def select(
    view: ResultsView,
    metrics: Sequence[str],
    where: str | None,
    by: Sequence[str],
    ordering: Ordering,
    line_counts: LineCounts | None = None,
) -> OrderedGroups:
    """As `grouping.select`, and then ordered within each task. The metrics that order the points are always shown.

    `line_counts` are those of the whole results, if the view has only the points that can reach the top.
    """
    if not ordering:
        return OrderedGroups(*grouping.select(view, metrics, where, by), [])
    front_goals = _front_goals(view, ordering)
    sort_goal = front_goals[0] if ordering.sort is None else goal_of(view.plan, ordering.sort, "--sort")
    goals = list(dict.fromkeys([sort_goal, *front_goals]))
    row_keys = {goal.info.by for goal in goals} - {None}
    if len(row_keys) > 1:
        raise InputError("these metrics are tables with different keys, so no row has them all.", Place("--pareto"))
    row_key = next(iter(row_keys), None)

    names = list(dict.fromkeys(goal.metric for goal in goals))
    view, ordered_by = grouping.select(view, names, where, by)
    by_task = _lines_by_task(ordered_by, goals, row_key)
    lines = [line for of_task in by_task for line in of_task]
    if not any(line.losses for line in lines):
        raise InputError(f"no point has a value of {' and '.join(names)}. See `benchyard status`.")
    chosen = []
    for of_task in by_task:
        valued = sorted((line for line in of_task if line.losses), key=lambda line: line.losses or ())
        if front_goals:
            valued = _front(valued, [goals.index(goal) for goal in front_goals])
        chosen += valued[: ordering.top]
    valueless = [line for line in lines if not line.losses]
    counts = line_counts or LineCounts(len(lines), len(valueless))
    notes = [_order_note(sort_goal, front_goals, len(chosen), counts.total), *_doubts(goals, chosen)]
    if counts.valueless:
        if ordering.top is None and not front_goals:
            chosen += valueless
        fate = "Left out" if ordering.top or front_goals else "Listed last"
        notes.append(f"{fate}, with no value of {' or '.join(names)}: {counted(counts.valueless, 'point')}.")

    _, groups = grouping.select(view, [*dict.fromkeys([*metrics, *names])] if metrics else (), where, by)
    return OrderedGroups(view, _in_order(groups, chosen, row_key), notes)


def _front_goals(view: ResultsView, ordering: Ordering) -> list[Goal]:
    """Also checks that the options fit together."""
    if ordering.top is not None:
        if type(ordering.top) is not int or ordering.top < 1:
            raise InputError("expected a whole number, 1 or more.", Place("--top"))
        if ordering.sort is None:
            raise InputError("say which points are best, with --sort METRIC.", Place("--top"))
    texts = [text for listed in ordering.pareto for text in listed.split(",")]
    goals = [goal_of(view.plan, text, "--pareto") for text in texts]
    if goals and len({goal.metric for goal in goals}) < 2:
        raise InputError(
            "name two metrics or more, as in wall_s,max_rss_bytes. For one, use --sort.", Place("--pareto")
        )
    return goals


def _key(group: SampleGroup, row_key: str | None) -> str:
    """Equal for the groups of one point; or, given its key, for those of one row of the point's table."""
    params = {name: value for name, value in group.params.items() if name != group.info.by or name == row_key}
    return repr([group.task, group.site, params])


def _lines_by_task(groups: Sequence[SampleGroup], goals: Sequence[Goal], row_key: str | None) -> list[list[_Line]]:
    by_key: dict[str, dict[str, SampleGroup]] = {}
    for group in groups:
        by_key.setdefault(_key(group, row_key), {})[group.metric] = group
    by_task: dict[str, list[_Line]] = {}
    for key, own in by_key.items():
        first = next(iter(own.values()))
        if row_key and not any(group.info.by for group in own.values()):
            continue  # the point's single values, which each of its rows takes over
        by_metric = by_key.get(_key(first, None), {}) | own
        found = [by_metric[goal.metric] for goal in goals if goal.metric in by_metric]
        losses = None
        if len(found) == len(goals) and all(group.samples for group in found):
            pairs = zip(goals, found, strict=True)
            losses = [goal.info.worse_sign * median(group.values).value for goal, group in pairs]
        by_task.setdefault(first.task, []).append(_Line(key, [first, *found], losses))
    return list(by_task.values())


def _front(lines: Sequence[_Line], positions: Sequence[int]) -> list[_Line]:
    """The lines that no other matches in every one of these losses and beats in one, in their given order."""

    def losses_of(line: _Line) -> tuple[float, ...]:
        assert line.losses
        return tuple(line.losses[position] for position in positions)

    # In ascending order, only an earlier one can beat a later one. Of two losses, the latest on the front decides.
    front: list[tuple[float, ...]] = []
    for losses in sorted(set(map(losses_of, lines))):
        rivals = front[-1:] if len(positions) == 2 else reversed(front)
        if not any(all(theirs <= ours for theirs, ours in zip(rival, losses, strict=True)) for rival in rivals):
            front.append(losses)
    unbeaten = set(front)
    return [line for line in lines if losses_of(line) in unbeaten]


def _in_order(groups: Sequence[SampleGroup], lines: Sequence[_Line], row_key: str | None) -> list[SampleGroup]:
    places = {line.key: place for place, line in enumerate(lines)}
    kept = [group for group in groups if _key(group, row_key) in places]
    return sorted(kept, key=lambda group: places[_key(group, row_key)])


def _order_note(sort_goal: Goal, front_goals: Sequence[Goal], shown: int, total: int) -> str:
    first = "highest" if sort_goal.info.better == "higher" else "lowest"
    text = f"Sorted by median {sort_goal.metric}, {first} first."
    if front_goals:
        aims = " and ".join(f"{goal.info.better} {goal.metric}" for goal in front_goals)
        text = f"The Pareto front of {aims}. {text}"
    if shown < total:
        text += f" Ranked: {shown:,} of {counted(total, 'point')}."
    return f"{text} Close medians may differ by chance."


def _doubts(goals: Sequence[Goal], chosen: Sequence[_Line]) -> list[str]:
    """Why a line may not deserve its place."""
    notes = [goal.assumption for goal in goals if goal.assumption]
    names = varying_names([line.groups[0] for line in chosen])
    partial = []
    for line in chosen:
        fewest = min(line.groups, key=lambda group: len(group.samples))
        if len(fewest.samples) < fewest.run_count:
            name = shorten(group_name(line.groups[0], names or line.groups[0].params), 80) or fewest.task
            partial.append(f"{name} ({len(fewest.samples)} of {fewest.run_count})")
    if partial:
        more = f"; and {len(partial) - _MOST_NAMED:,} more" if len(partial) > _MOST_NAMED else ""
        listed = "; ".join(partial[:_MOST_NAMED]) + more
        notes.append(f"Ranked by only some of their runs, as the others failed or have no value: {listed}.")
    if any(group.bound for line in chosen for group in line.groups):
        notes.append("Some values are only bounds, and are ranked as if they were exact.")
    return notes
