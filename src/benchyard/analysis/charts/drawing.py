"""What all our Altair charts share. Fields have names of our own, so that no user's name is read as Vega's syntax."""

import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import altair as alt
from altair.utils import schemapi

from benchyard.analysis.charts import pictures
from benchyard.analysis.charts.quantities import Axis, Quantity
from benchyard.analysis.charts.scales import ValueScale
from benchyard.analysis.charts.short_labels import label_options
from benchyard.analysis.data import bounds
from benchyard.errors import shorten
from benchyard.text.printable import printable
from benchyard.text.units import counted
from benchyard.text.values import label

# The data of one mark.
Datum = dict[str, Any]
# The field of a datum that has the `Labels` of its point. By it, a report's controls hide the marks of other points.
LABELS = "labels"

WIDTH = 440
HEIGHT = 260
PANEL_WIDTH = 300
MOST_DOTS = 30  # that a chart has room to draw large, or to label
GOOD_COLOUR = pictures.COLOURS[0]
BAD_COLOUR = pictures.COLOURS[5]
NEUTRAL_COLOUR = "#9aa3af"
TOOLTIP = alt.Tooltip("tip:N")

# In one line of a caption.
_CAPTION_LETTERS = 95
_BOLD_CAPTION_LETTERS = 75
_LABEL_LETTERS = 38
_LONG_LABEL_LETTERS = 80  # of a commit, or of several parameters
_PANEL_LABEL_LETTERS = 48


class _ShownAsPicture:
    """Makes a notebook show a chart as a PNG.

    Altair's default display fetches scripts, so it stays blank offline and in a notebook that is only viewed.
    """

    def _repr_mimebundle_(self: Any, *args: Any, **options: Any) -> Any:
        if alt.renderers.active != "default":
            return alt.TopLevelMixin._repr_mimebundle_(self, *args, **options)
        picture = pictures.render(self, "chart.png")
        width_px = int.from_bytes(picture[16:20])  # in the PNG's header
        return {"image/png": picture}, {"image/png": {"width": width_px // pictures.PIXELS_PER_POINT}}


class Layers(_ShownAsPicture, alt.LayerChart):
    """A chart of one panel."""


class Panels(_ShownAsPicture, alt.FacetChart):
    """A chart with a panel for each value of a parameter."""


class Several(_ShownAsPicture, alt.ConcatChart):
    """Separate charts side by side."""


Chart = Layers | Panels | Several


def unchecked() -> AbstractContextManager[None]:
    """Within this, Altair does not check each new object against its schema, which takes longer than all else."""
    return schemapi.debug_mode(False)


def inline(rows: list[Datum]) -> alt.InlineData:
    data = alt.InlineData(values=[])
    data.values = rows  # set late, or Altair checks every row against its schema
    return data


def data_rows(
    quantity: Quantity, scale: ValueScale, position: Axis, color: Axis | None = None, panel: Axis | None = None
) -> list[Datum]:
    """A row for each point, with its figures, its tooltip and its level along each axis."""
    axes = {field: axis for field, axis in (("level", position), ("color", color), ("panel", panel)) if axis}
    names = [name for axis in axes.values() for name in axis.names]
    rows = []
    for point in quantity.points:
        name = label({name: text for name, text in point.labels.items() if name in names})
        runs = f", from {counted(len(point.group.samples), 'run')}" if point.group else ""
        row: Datum = {field: axis.level(point.labels) for field, axis in axes.items()}
        row |= scale.figures(point)
        row[LABELS] = point.labels
        row["tip"] = printable(f"{shorten(name, 300)}\n{quantity.name}: {quantity.text(point)}{runs}".strip())
        if point.bound:
            row["sign"] = bounds.SIGNS[point.bound]
        rows.append(row)
    return rows


def bound_signs(marks: alt.Chart, rows: Sequence[Datum]) -> list[alt.Chart]:
    """A layer that sets ≥, ≤ or ≈ before each mark that is only a bound, if any is. `marks` has their positions."""
    if not any("sign" in row for row in rows):
        return []
    signs = marks.mark_text(align="right", dx=-3, dy=-11, fontSize=14, fontWeight="bold").encode(text="sign:N")
    return [signs.transform_filter("isValid(datum.sign)")]


def categories(axis: Axis, **options: Any) -> dict[str, Any]:
    """The channel of an axis whose levels are not numbers."""
    letters = _LONG_LABEL_LETTERS if axis.has_commits or len(axis.names) > 1 else _LABEL_LETTERS
    ticks = alt.Axis(
        ticks=False,
        labelPadding=6,
        maxExtent=2000,  # or the title would lie on long labels
        labelColor=pictures.INK,
        **label_options(axis.levels, letters),
        **options,
    )
    return {"type": "nominal", "scale": alt.Scale(domain=axis.levels), "axis": ticks}


def assembled(layers: Sequence[alt.Chart], rows: list[Datum], facet: Axis | None, height: float = HEIGHT) -> Chart:
    """The layers over their data, in panels if there is a `facet`."""
    chart = _in_panels(layers, rows, facet, height) if facet else Layers(layer=layers, width=WIDTH, height=height)
    chart.data = inline(rows)
    return chart


def _in_panels(layers: Sequence[alt.Chart], rows: list[Datum], facet: Axis, height: float) -> Panels:
    order = {level: position for position, level in enumerate(facet.levels)}
    for row in rows:
        row["order"] = order[row["panel"]]
        names_its_parameter = len(facet.names) > 1 or "=" in row["panel"]
        if not names_its_parameter:
            row["panel"] = f"{facet.title} = {row['panel']}"
    panel_names = list(dict.fromkeys(row["panel"] for row in rows))
    header = alt.Header(labelPadding=6, **label_options(panel_names, _PANEL_LABEL_LETTERS))
    by = alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("order", op="min"), header=header)
    spec = alt.LayerChart(layer=layers, width=PANEL_WIDTH, height=height)
    columns = 2 if len(order) == 4 else min(3, len(order))
    # With a shared axis, a last row that is not full would leave the panels above it with none.
    panels: Panels = Panels(spec=spec, facet=by, columns=columns).resolve_axis(x="independent")
    return panels


def captioned(chart: Chart, note: str = "", failures: str = "") -> Chart:
    """The chart with text below it: `failures` in bold, and then `note` in small print."""
    if not note and not failures:
        return chart
    lines = _wrapped(note, _CAPTION_LETTERS)
    style: dict[str, Any] = {"fontSize": 10, "fontWeight": "normal", "color": pictures.FAINT}
    if failures:
        style = {"fontSize": 11, "fontWeight": "bold", "color": BAD_COLOUR}
        if note:
            style |= {"subtitle": lines, "subtitleFontSize": 10, "subtitleColor": pictures.FAINT}
        lines = _wrapped(failures, _BOLD_CAPTION_LETTERS)
    return chart.properties(title=alt.Title(lines, orient="bottom", anchor="start", offset=8, **style))


def _wrapped(text: str, letters: int) -> list[str]:
    """Only between words, so that a report can join the lines again."""
    return textwrap.wrap(text, letters, break_long_words=False, break_on_hyphens=False)


def several(charts: Sequence[Chart]) -> Chart:
    """The charts in two columns. Each keeps its own title, so the whole can be given a caption."""
    return Several(concat=charts, columns=2)
