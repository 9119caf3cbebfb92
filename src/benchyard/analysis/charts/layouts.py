"""Which kind of chart suits a sweep, and which parameter goes where. Points are never averaged into one mark."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.quantities import Axis, Quantity, axis, varying

MOST_MARKS = 2500
_MOST_PANELS = 12
_MOST_BARS = 48
_MOST_SHADES = 24
_MOST_CELLS_A_SIDE = 60


@dataclass(frozen=True)
class Layout:
    """In a heat map, `color` is the axis of the rows."""

    form: Literal["bars", "lines", "heat"]
    x: Axis
    color: Axis | None = None
    facet: Axis | None = None

    @property
    def is_legible(self) -> bool:
        colours, panels = (len(each.levels) if each else 1 for each in (self.color, self.facet))
        if panels > _MOST_PANELS:
            return False
        if self.form == "heat":
            return max(colours, len(self.x.levels)) <= _MOST_CELLS_A_SIDE
        if self.form == "bars" and len(self.x.levels) * colours > _MOST_BARS:
            return False
        return colours <= (_MOST_SHADES if self.color and self.color.numbers else len(COLOURS))


def _is_continuous(quantity: Quantity, along: Axis) -> bool:
    """Three values, such as three levels of compression, read better as bars."""
    least = 3 if along.counts_workers or quantity.key in along.names else 4
    return along.has_order and len(along.levels) >= least


def _merged(quantity: Quantity, axes: Iterable[Axis | None]) -> Axis | None:
    names = [name for each in axes if each for name in each.names]
    return axis(quantity, names) if names else None


def _given(quantity: Quantity, *names: str | None) -> tuple[list[Axis | None], list[Axis]]:
    """The axes with these names, and the others."""
    given = [axis(quantity, [name]) if name else None for name in names]
    return given, varying(quantity, names)


def series(quantity: Quantity, x: str | None = None, color: str | None = None, facet: str | None = None) -> Layout:
    """Bars or lines."""
    (along, colours, panels), free = _given(quantity, x, color, facet)
    if not along and not color and any("task" in each.names for each in free) and _is_ragged(quantity):
        along = _merged(quantity, free)
        free = []
    if not along and free:
        continuous = [each for each in free if _is_continuous(quantity, each)]
        along = max(
            continuous or free,
            key=lambda each: (quantity.key in each.names, bool(continuous) and each.counts_workers, len(each.levels)),
        )
        free.remove(along)
    along = along or colours or panels or axis(quantity, ["task"])
    if not colours and free:
        if panels:
            colours = _merged(quantity, free)
            free = []
        else:
            colours = min(free, key=lambda each: (len(each.levels) > len(COLOURS), -len(each.levels)))
            free.remove(colours)
    lines = len(along.numbers or ()) > 1 if x else _is_continuous(quantity, along)
    return Layout("lines" if lines else "bars", along, colours, _merged(quantity, [panels, *free]))


def _is_ragged(quantity: Quantity) -> bool:
    return len({tuple(each.labels) for each in quantity.estimates}) > 1


def heat(quantity: Quantity, x: str | None = None, y: str | None = None, facet: str | None = None) -> Layout | None:
    """None where the points do not vary in two ways."""
    (columns, rows, panels), free = _given(quantity, x, y, facet)
    free.sort(key=lambda each: -len(each.levels))
    columns = columns or (free.pop(0) if free else None)
    rows = rows or (free.pop(0) if free else None)
    return Layout("heat", columns, rows, _merged(quantity, [panels, *free])) if columns and rows else None


def suited(quantity: Quantity) -> list[Layout]:
    """The best first; none if there are too many points to show each."""
    if len(quantity.estimates) > MOST_MARKS:
        return []
    plain = series(quantity)
    grid = heat(quantity)
    found = [plain] if plain.is_legible else []
    if grid and grid.color and grid.is_legible and not found:
        return [grid]
    if grid and grid.color and grid.is_legible and not quantity.key and not plain.x.counts_workers:
        found = [grid] * all(_is_continuous(quantity, each) for each in (grid.x, grid.color)) + found
    return found
