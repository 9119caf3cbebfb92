"""What the user is told of searches before and while they run. The answer at the end is not here."""

from collections.abc import Mapping

from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.model.search import SearchSettings
from benchyard.search.searches import Search
from benchyard.text.units import counted, roughly
from benchyard.text.values import label, to_json

# A larger number is written as a power of ten.
_LARGEST_IN_FULL = 10**15


def name_of(search: Search) -> str:
    """Such as `tune size=1024`."""
    space = search.space
    words = [space.task.name, label({name: to_json(value) for name, value in space.fixed.items()})]
    if search.settings.per_site and space.site:
        words.append(f"on {space.site.name}")
    return " ".join(filter(None, words))


def outline(searches: list[Search], spent_s: float, is_over: bool) -> str:
    """One line on all the wanted searches of a task."""
    settings = searches[0].settings
    task = searches[0].space.task
    kind = "a search" if len(searches) == 1 else f"{len(searches):,} searches"
    size = _point_count(sum(search.space.grid.size for search in searches))
    if "where" in task.plain.tree:
        size = f"up to {size}"
    line = f"{task.name}: {kind} for {_goal(settings)} among {size}."
    tried = sum(len(search.tried) for search in searches)
    if is_over:
        return f"{line} It has ended after {counted(tried, 'point')}."
    line += f" The budget is {_budget(settings, len(searches))}"
    if tried and settings.budget_s:
        line += f", and {counted(tried, 'point')} took {roughly(spent_s)} of it"
    elif tried:
        line += f", and {tried:,} {'has' if tried == 1 else 'have'} been chosen"
    return f"{line}."


def opposed_directions(search: Search, infos: Mapping[str, MetricInfo]) -> list[str]:
    """A line on each objective that goes against its metric's `better`. The user may or may not mean that."""
    lines = []
    for objective in search.settings.objectives:
        better = infos.get(objective.metric, MetricInfo()).better
        if better and better != objective.better:
            key = "minimize" if better == "lower" else "maximize"
            problem = f"{objective.metric} is better when it is {better}, so this search looks for its worst value"
            lines.append(f"{search.space.task.name}: {problem}. For the best, put it under `{key}`.")
    return lines


def _goal(settings: SearchSettings) -> str:
    words = [f"{'lowest' if goal.better == 'lower' else 'highest'} {goal.metric}" for goal in settings.objectives]
    return f"the {' and '.join(words)}"


def _budget(settings: SearchSettings, search_count: int) -> str:
    if settings.budget_points is None:
        return roughly(settings.budget_s or 0)
    points = counted(settings.budget_points, "point")
    return points if search_count == 1 else f"{points} each"


def _point_count(count: int) -> str:
    if count < _LARGEST_IN_FULL:
        return counted(count, "point")
    return f"about 10^{int(count.bit_length() * 0.30103)} points"


def exhausted_line(search: Search, is_certain: bool) -> str:
    if is_certain:
        return f"{name_of(search)}: no point is left to try after {len(search.tried):,}."
    return f"{name_of(search)}: no further point was found that satisfies `where`, after {len(search.tried):,}."


def finalists_line(search: Search, count: int, run_count: int, is_first_round: bool) -> str:
    runs = counted(run_count, "more run")
    if is_first_round:
        return f"{name_of(search)}: measuring {counted(count, 'finalist')} again, with {runs} each."
    return f"{name_of(search)}: no finalist has held, so the next {count:,} get {runs} each."
