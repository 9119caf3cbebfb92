"""Connects a search's space to the optimiser. All of it runs off the controller's thread, and so does its import."""

from collections.abc import Sequence

from benchyard.analysis.optimiser.chooser import Chooser
from benchyard.analysis.optimiser.problem import Dimension, Levels, Observation, Space
from benchyard.campaign.search.grid import LongRange
from benchyard.campaign.search.space import MAX_LISTED, SearchSpace


class PointChooser:
    """Chooses the points of one search."""

    def __init__(self, space: SearchSpace) -> None:
        self._chooser = Chooser(_for_optimiser(space), space.seed)

    @property
    def is_exhaustive(self) -> bool:
        """Whether no next point means that every point has been tried."""
        return self._chooser.is_exhaustive

    def next_point(self, observations: Sequence[Observation], pending: Sequence[Levels]) -> Levels | None:
        return self._chooser.next_point(observations, pending)


def _for_optimiser(space: SearchSpace) -> Space:
    levels = space.levels
    dimensions = [
        Dimension(parameter.size, isinstance(parameter, LongRange) or parameter.is_ordered)
        for parameter in levels.parameters
    ]
    if space.is_full_grid:
        return Space(dimensions, space.allows)
    if space.grid.size <= MAX_LISTED:
        return Space(dimensions, space.allows, listed=list(dict.fromkeys(map(levels.of, space.grid.points()))))
    return Space(dimensions, space.allows, draw=lambda generator: levels.of(space.grid.draw(generator)))
