"""The note on points whose adaptive repeats ended short of their precision."""

import math
from typing import NamedTuple

from benchyard.analysis.data import adaptive
from benchyard.analysis.data.labels import title
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.precision import relative_margin
from benchyard.model.plan import Adaptive, Point
from benchyard.text.units import counted

_MOST_NAMED = 10
# A margin of so many times the median shows a median near zero, which no number of runs would help.
_HOPELESS_MARGIN = 10


class _Shortfall(NamedTuple):
    """One point that lacks its precision."""

    times_too_wide: float
    line: str


def notes(view: ResultsView) -> list[str]:
    """Lines that name the points which get no more runs, though they lack their precision. The worst come first."""
    if not any(run_settings.adaptive for run_settings in view.plan.run_settings):
        return []
    shortfalls = list(filter(None, (_shortfall(view, point) for point in view.points)))
    if not shortfalls:
        return []
    shortfalls.sort(key=lambda shortfall: -shortfall.times_too_wide)
    lines = [f"{counted(len(shortfalls), 'point')} did not reach the `precision` of `repeat`:"]
    lines += [shortfall.line for shortfall in shortfalls[:_MOST_NAMED]]
    if len(shortfalls) > _MOST_NAMED:
        lines.append(f"  ... and {len(shortfalls) - _MOST_NAMED:,} more")
    return lines


def _shortfall(view: ResultsView, point: Point) -> _Shortfall | None:
    goal = view.plan.settings_of(point).adaptive
    if not goal:
        return None
    journal_state = view.journal_state
    run_ids = view.run_ids(point)
    if not adaptive.have_ended(journal_state, run_ids) or journal_state.status(run_ids[0]) == "skipped":
        return None
    groups = adaptive.goal_groups(view.plan, journal_state, point, run_ids, goal)
    if not groups:
        return None
    worst = max(groups, key=lambda group: relative_margin(group.values))
    margin = relative_margin(worst.values)
    if margin <= goal.precision:
        return None
    name = title(view.plan, point, params=worst.params)
    return _Shortfall(margin / goal.precision, f"  {name}: {_explanation(worst, margin, goal)}")


def _explanation(group: SampleGroup, margin: float, goal: Adaptive) -> str:
    made = group.run_count
    if not adaptive.yields_values(group) or len(group.samples) < 2:
        return f"given up, as {made - len(group.samples):,} of {made:,} runs gave no {goal.metric}."
    if margin > _HOPELESS_MARGIN:
        return f"the median of {goal.metric} is too near zero for a precision in percent. Choose another `metric`."
    enough = _rounded_up_to_two_digits(math.ceil(made * (margin / goal.precision) ** 2))
    places = 2 if margin < 0.1 else 0
    reached = f"{goal.metric} is ± {100 * margin:,.{places}f}% after {made:,} runs"
    return f"{reached}. For {100 * goal.precision:g}%, raise `max` to about {enough:,}."


def _rounded_up_to_two_digits(count: int) -> int:
    step: int = 10 ** max(0, len(str(count)) - 2)
    return math.ceil(count / step) * step
