"""x"""

import math

from benchyard.analysis.data import samples
from benchyard.analysis.data.adaptive import _are_over, _groups, _yields_values
from benchyard.analysis.data.labels import title
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.precision import relative_margin
from benchyard.model.plan import Adaptive
from benchyard.text.units import counted

_MOST_NAMED = 10


def notes(view: ResultsView) -> list[str]:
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
        share, worst = max(((relative_margin(group.values), group) for group in groups), key=lambda pair: pair[0])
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


def _shortfall(group: samples.SampleGroup, share: float, goal: Adaptive) -> str:
    if not _yields_values(group) or len(group.samples) < 2:
        return (
            f"given up, as {group.run_count - len(group.samples):,} of {group.run_count:,} runs gave no {goal.metric}."
        )
    if share > 10:
        return f"the median of {goal.metric} is too near zero for a share of it. Choose another `metric`."
    enough = math.ceil(group.run_count * (share / goal.precision) ** 2)
    step = 10 ** max(0, len(str(enough)) - 2)
    found = f"{goal.metric} is ± {100 * share:,.{2 if share < 0.1 else 0}f}% after {group.run_count:,} runs"
    return f"{found}. For {100 * goal.precision:g}%, raise `max` to about {math.ceil(enough / step) * step:,}."
