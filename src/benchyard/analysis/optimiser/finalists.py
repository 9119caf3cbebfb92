"""Ranks the tried points, and picks those that are worth measuring again."""

import math
from collections.abc import Sequence

from benchyard.analysis.optimiser.problem import Observation

FINALISTS = 5
FINALISTS_OF_A_FRONT = 12


def best_first(observations: Sequence[Observation]) -> list[int]:
    """The positions of the feasible points, by their first objective, then the next. Of equals, the earlier leads."""
    feasible = [position for position, observation in enumerate(observations) if observation.is_feasible]
    return sorted(feasible, key=lambda position: observations[position].objectives or ())


def pareto_front(observations: Sequence[Observation]) -> list[int]:
    """The positions of the feasible points that no other equals or beats in every objective, in `best_first` order.

    Of points with the same objectives, it has the first.
    """
    front: dict[int, tuple[float, ...]] = {}
    for position in best_first(observations):
        objectives = observations[position].objectives or ()
        # With two objectives, the latest member is the one that can beat this point.
        if not any(is_no_worse(member, objectives) for member in reversed(front.values())):
            front[position] = objectives
    return list(front)


def choose_finalists(observations: Sequence[Observation], most: int | None = None) -> list[int]:
    """The positions of the best points, or with several objectives those of points spread along the front."""
    ranked = best_first(observations)
    if not ranked:
        return []
    if len(observations[ranked[0]].objectives or ()) == 1:
        return ranked[: most or FINALISTS]
    front = pareto_front(observations)
    kept = _spread([observations[position].objectives or () for position in front], most or FINALISTS_OF_A_FRONT)
    return [front[index] for index in sorted(kept)]


def is_no_worse(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    return all(one <= other for one, other in zip(first, second, strict=True))


def _spread(front: Sequence[tuple[float, ...]], most: int) -> list[int]:
    """The best in each objective, and then again and again the member that is farthest from those taken."""
    if len(front) <= most:
        return list(range(len(front)))
    columns = [_scaled(column) for column in zip(*front, strict=True)]
    places = list(zip(*columns, strict=True))
    taken = list(dict.fromkeys(column.index(min(column)) for column in columns))[:most]
    while len(taken) < most:
        distances = {
            index: min(math.dist(place, places[other]) for other in taken)
            for index, place in enumerate(places)
            if index not in taken
        }
        taken.append(max(distances, key=distances.__getitem__))
    return taken


def _scaled(values: Sequence[float]) -> list[float]:
    """From 0 to 1, and by ratios where all have one sign."""
    if min(values) > 0:
        values = [math.log(value) for value in values]
    elif max(values) < 0:
        values = [-math.log(-value) for value in values]
    lowest = min(values)
    width = max(values) - lowest
    return [(value - lowest) / (width or 1) for value in values]
