"""Which kind of chart suits a sweep, and which parameter goes where. Points are never averaged into one mark."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.quantities import Axis, Quantity, make_axis, varying_axes
from benchyard.analysis.data.view import SOURCE

# Three values, such as three levels of compression, read better as bars; but not counts of workers, or a table's rows.
FEWEST_FOR_LINES = 4
# Past these, a chart cannot be read.
_MOST_MARKS = 2500
_MOST_PANELS = 12
MOST_BARS = 48
_MOST_SHADES = 24
_MOST_CELLS_A_SIDE = 60


@dataclass(frozen=True)
class Layout:
    """Says what form a chart has, and which axis goes where."""

    form: Literal["bars", "lines", "heat"]
    x: Axis
    color: Axis | None = None  # in a heat map, the axis of the rows
    facet: Axis | None = None

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis in (self.x, self.color, self.facet) if axis]

    @property
    def is_legible(self) -> bool:
        if self.facet and len(self.facet.levels) > _MOST_PANELS:
            return False
        colour_count = len(self.color.levels) if self.color else 1
        if self.form == "heat":
            return max(colour_count, len(self.x.levels)) <= _MOST_CELLS_A_SIDE
        if self.form == "bars" and len(self.x.levels) * colour_count > MOST_BARS:
            return False
        most_colours = _MOST_SHADES if self.color and self.color.numbers else len(COLOURS)
        return colour_count <= most_colours


def suited(quantity: Quantity) -> list[Layout]:
    """The layouts that suit the quantity, the best first; none if there are too many points to show each."""
    if len(quantity.points) > _MOST_MARKS:
        return []
    plain = bars_or_lines(quantity)
    grid = heat_map(quantity)
    if not grid or not grid.color or not grid.is_legible:
        return [plain] if plain.is_legible else []
    if not plain.is_legible:
        return [grid]
    is_surface = _is_continuous(quantity, grid.x) and _is_continuous(quantity, grid.color)
    if is_surface and not quantity.row_key and not plain.x.counts_workers:
        return [grid, plain]
    return [plain]


def bars_or_lines(
    quantity: Quantity, x: str | None = None, color: str | None = None, facet: str | None = None
) -> Layout:
    """A layout with these names in their places. The other axes go to x, to the colours and to the panels."""
    x_axis = _named_axis(quantity, x)
    colours = _named_axis(quantity, color)
    panels = _named_axis(quantity, facet)
    free = varying_axes(quantity, (x, color, facet))

    # Sources are there to be compared, which is easiest side by side.
    sources = next((axis for axis in free if SOURCE in axis.names and len(axis.levels) <= len(COLOURS)), None)
    if sources and not colours and (x_axis or len(free) > 1):
        colours = sources
        free.remove(sources)

    if not x_axis and not color and any("task" in axis.names for axis in free) and _has_unlike_parameters(quantity):
        x_axis = merged(quantity, free)
        free = []
    if not x_axis and free:
        x_axis = _best_for_x(quantity, free)
        free.remove(x_axis)
    x_axis = x_axis or colours or panels or make_axis(quantity, ["task"])

    if not colours and free:
        if panels:
            colours = merged(quantity, free)
            free = []
        else:
            # The axis with the most levels, of those that have a colour for each.
            colours = min(free, key=lambda axis: (len(axis.levels) > len(COLOURS), -len(axis.levels)))
            free.remove(colours)

    has_lines = len(x_axis.numbers or ()) > 1 if x else _is_continuous(quantity, x_axis)
    return Layout("lines" if has_lines else "bars", x_axis, colours, merged(quantity, [panels, *free]))


def heat_map(quantity: Quantity, x: str | None = None, y: str | None = None, facet: str | None = None) -> Layout | None:
    """A layout with these names in their places. None where the points do not vary in two ways."""
    columns = _named_axis(quantity, x)
    rows = _named_axis(quantity, y)
    free = sorted(varying_axes(quantity, (x, y, facet)), key=lambda axis: -len(axis.levels))
    if not columns and free:
        columns = free.pop(0)
    if not rows and free:
        rows = free.pop(0)
    if not columns or not rows:
        return None
    return Layout("heat", columns, rows, merged(quantity, [_named_axis(quantity, facet), *free]))


def merged(quantity: Quantity, axes: Iterable[Axis | None]) -> Axis | None:
    """One axis with the names of all these."""
    names = [name for axis in axes if axis for name in axis.names]
    return make_axis(quantity, names) if names else None


def _named_axis(quantity: Quantity, name: str | None) -> Axis | None:
    return make_axis(quantity, [name]) if name else None


def _best_for_x(quantity: Quantity, axes: Sequence[Axis]) -> Axis:
    """A continuous axis if there is one: a table's rows, or else a count of workers, or else the longest."""
    continuous = [axis for axis in axes if _is_continuous(quantity, axis)]
    if continuous:
        return max(continuous, key=lambda axis: (quantity.row_key in axis.names, axis.counts_workers, len(axis.levels)))
    return max(axes, key=lambda axis: (quantity.row_key in axis.names, len(axis.levels)))


def _is_continuous(quantity: Quantity, axis: Axis) -> bool:
    fewest = 3 if axis.counts_workers or quantity.row_key in axis.names else FEWEST_FOR_LINES
    return axis.has_order and len(axis.levels) >= fewest


def _has_unlike_parameters(quantity: Quantity) -> bool:
    """Whether the points differ in which parameters they have, as those of different tasks may."""
    return len({tuple(point.labels) for point in quantity.points}) > 1
