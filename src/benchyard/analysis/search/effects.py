"""How much each parameter of a search matters to an objective."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from benchyard.analysis.comparisons.search_outcome import SearchOutcome
from benchyard.analysis.optimiser.importance import FEWEST_RESULTS, LEAST_PREDICTED, importance
from benchyard.analysis.optimiser.problem import ABSENT, Dimension
from benchyard.analysis.wording.phrases import listed
from benchyard.text.values import from_json, spell

# A parameter with at least this share is named as one that matters, and one with less than that as one that does not.
_LARGE_SHARE = 0.1
_SMALL_SHARE = 0.01
_MOST_NAMED = 5


class Effects(NamedTuple):
    """What the tried points tell of the parameters' effects on one metric."""

    metric: str
    # Of the variance, by parameter, the largest first. It is empty if the results do not tell.
    shares: dict[str, float]
    # What was found, or why nothing was.
    sentence: str
    # The share of the results' variance that the model predicts.
    predicted: float = 0.0


class _Column(NamedTuple):
    """A parameter's levels, which are the values that were tried, and the level of each point."""

    dimension: Dimension
    levels: list[int]


def effects(outcome: SearchOutcome, metric: str) -> Effects | None:
    """None unless the search has varied several parameters. Every point with a result counts, feasible or not."""
    objective = outcome.objectives.index(metric)
    params = []
    values = []
    for point, observation in zip(outcome.search.tried, outcome.observations, strict=True):
        if observation.objectives is not None:
            params.append(outcome.view.plan.params(point))
            values.append(observation.objectives[objective])
    names = outcome.view.plan.tasks[outcome.search.task].names
    columns = {name: _column([row.get(name) for row in params]) for name in names}
    columns = {name: column for name, column in columns.items() if len(set(column.levels)) > 1}
    if len(columns) < 2:
        return None
    if len(values) < FEWEST_RESULTS:
        return Effects(metric, {}, f"It takes {FEWEST_RESULTS} results to tell which parameters matter to {metric}.")
    points = list(zip(*(column.levels for column in columns.values()), strict=True))
    found = importance([column.dimension for column in columns.values()], points, values)
    if found is None:
        return Effects(metric, {}, f"No parameter has changed {metric}.")
    if found.predicted < LEAST_PREDICTED:
        return Effects(metric, {}, f"The results are too noisy or too few to tell which parameters matter to {metric}.")
    shares = dict(sorted(zip(columns, found.shares, strict=True), key=lambda item: -item[1]))
    return Effects(metric, shares, _sentence(metric, shares), found.predicted)


def _column(stored: Sequence[Any]) -> _Column:
    present = {spell(value): value for value in map(from_json, stored) if value is not None}
    numbers = {text: value for text, value in present.items() if isinstance(value, int | float)}
    is_ordered = len(numbers) == len(present)
    texts = sorted(numbers, key=numbers.__getitem__) if is_ordered else list(present)
    positions = {text: position for position, text in enumerate(texts)}
    levels = [ABSENT if value is None else positions[spell(from_json(value))] for value in stored]
    return _Column(Dimension(len(texts), is_ordered), levels)


def _sentence(metric: str, shares: dict[str, float]) -> str:
    large = [name for name, share in shares.items() if share >= _LARGE_SHARE] or list(shares)
    small = [name for name, share in shares.items() if share < _SMALL_SHARE]
    text = f"{metric} depends most on {listed(large[:_MOST_NAMED])}."
    if len(small) > _MOST_NAMED:
        return f"{text} It hardly depends on {len(small):,} of the others."
    if small:
        return f"{text} It hardly depends on {listed(small, 'or')}."
    return text
