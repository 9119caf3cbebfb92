"""Adaptive repeats: how many runs a point needs, judged by those that it has. Pure."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from benchyard.analysis.data import samples
from benchyard.analysis.data.rows import View, snapshot_of, title
from benchyard.analysis.stats.summary import describe, median
from benchyard.model.plan import Adaptive, Point
from benchyard.text.units import counted

_FEW = 10  # values, at which an interval must be half as wide as the goal allows
_FEWEST = 6  # values that give a 95% interval of their median
_DRY_RUNS = 5
_MOST_GROWTH = 3
_MOST_NAMED = 10


def reached(values: Sequence[float]) -> float:
    """Half the width of the median's interval, as a share of the median."""
    if len(values) < 2:
        return math.inf
    middle = median(values)
    if middle.low == middle.high:
        return 0.0
    return (middle.high / 2 - middle.low / 2) / abs(middle.value) if middle.value else math.inf


def lacking(values: Sequence[float], goal: Adaptive) -> int:
    """How many more values the goal should take."""
    count = len(values)
    if count < 2:
        return 2
    share = reached(values)
    if not share or (count >= _FEWEST and _is_precise(share, count, goal)):
        return 0
    excess = min(share / goal.precision, goal.max)
    return max(1, _FEWEST - count, math.ceil(count * excess**2) - count)


def _is_precise(share: float, count: int, goal: Adaptive) -> bool:
    """The fewer its values, the further inside the goal a point's interval must be.

    It would otherwise stop just when its spread happens to look small, and its interval would miss the truth too often.
    """
    return share * (1 + (_FEW / count) ** 2) <= goal.precision


def _stopped_by_its_mean(view: View, run_id: str, group: samples.Group, goal: Adaptive) -> bool:
    """Whether the point's last run was made by a call whose goal was for the mean, and reached that goal."""
    snapshots = view.journal_state.snapshots
    if not snapshots or snapshots[snapshot_of(view.journal_state, run_id)].precision_of != "mean":
        return False
    figures = describe(group.values)
    mean = figures["mean"]
    high = figures["ci_high"]
    if not mean or high is None:
        return False
    return _is_precise((high - mean) / abs(mean), len(group.samples), goal)


def batch(made: int, lack: int, goal: Adaptive, slots: int = 0) -> int:
    """How many runs to add at once: enough to be worth a wait in a queue, yet not all that a rough estimate asks for.

    `slots` are those that the point could have to itself.
    """
    most = min(max(made, slots), _MOST_GROWTH * made)
    return lack and min(max(2, made // 4, min(lack, most)), goal.max - made)


def wanted(view: View, point: Point, slots: int = 0) -> int:
    """The number of runs that the point has; or, once those are over and not enough, with its next batch."""
    goal = view.plan.settings_of(point).adaptive
    ids = view.journal_state.run_ids(view.plan, point)
    if not goal or len(ids) >= goal.max or not _are_over(view, ids):
        return len(ids)
    groups = filter(_yields_values, _groups(view, point, ids, goal))
    return len(ids) + batch(len(ids), max((lacking(group.values, goal) for group in groups), default=0), goal, slots)


def _are_over(view: View, ids: Sequence[str]) -> bool:
    return all(view.journal_state.status(run_id) in ("passed", "failed", "skipped") for run_id in ids)


def _groups(view: View, point: Point, ids: Sequence[str], goal: Adaptive) -> list[samples.Group]:
    """The values to judge. They are read through a plan with a fixed count, as a view of the real one would ask us."""
    run_settings = replace(view.plan.settings_of(point), repeat=len(ids), adaptive=None)
    plan = replace(view.plan, run_settings=[run_settings], points=[replace(point, run_settings=0)])
    groups = samples.groups(View(view.path, plan, view.journal_state, plan.points), [goal.metric])
    return [group for group in groups if not _stopped_by_its_mean(view, ids[-1], group, goal)]


def _yields_values(group: samples.Group) -> bool:
    """Whether more runs can be expected to give more values."""
    return 2 * len(group.samples) >= group.of and group.samples[-1].repeat > group.of - _DRY_RUNS


def notes(view: View) -> list[str]:
    """Lines that name the points which get no more runs, though they lack their precision. The worst come first."""
    plan = view.plan
    short = list[tuple[float, str]]()
    for point in view.points if any(run_settings.adaptive for run_settings in plan.run_settings) else ():
        goal = plan.settings_of(point).adaptive
        if (
            not goal
            or not _are_over(view, ids := view.run_ids(point))
            or view.journal_state.status(ids[0]) == "skipped"
        ):
            continue
        if not (groups := _groups(view, point, ids, goal)):
            continue
        share, worst = max(((reached(group.values), group) for group in groups), key=lambda pair: pair[0])
        if share > goal.precision:
            name = title(plan, point, params=worst.params)
            short.append((share / goal.precision, f"  {name}: {_shortfall(worst, share, goal)}"))
    if not short:
        return []
    short.sort(key=lambda pair: -pair[0])
    return [
        f"{counted(len(short), 'point')} did not reach the `precision` of `repeat`:",
        *(line for _, line in short[:_MOST_NAMED]),
        *[f"  ... and {len(short) - _MOST_NAMED:,} more"] * (len(short) > _MOST_NAMED),
    ]


def _shortfall(group: samples.Group, share: float, goal: Adaptive) -> str:
    if not _yields_values(group) or len(group.samples) < 2:
        return f"given up, as {group.of - len(group.samples):,} of {group.of:,} runs gave no {goal.metric}."
    if share > 10:
        return f"the median of {goal.metric} is too near zero for a share of it. Choose another `metric`."
    enough = math.ceil(group.of * (share / goal.precision) ** 2)
    step = 10 ** max(0, len(str(enough)) - 2)
    found = f"{goal.metric} is ± {100 * share:,.{2 if share < 0.1 else 0}f}% after {group.of:,} runs"
    return f"{found}. For {100 * goal.precision:g}%, raise `max` to about {math.ceil(enough / step) * step:,}."
