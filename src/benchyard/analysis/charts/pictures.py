"""How our charts look, and a chart as a picture. Nothing here reaches the network."""

import json
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeVar, cast

from benchyard.errors import InputError, Place

if TYPE_CHECKING:
    import altair

_Chart = TypeVar("_Chart", bound="altair.TopLevelMixin")

FORMATS = ("png", "svg", "pdf")
# Okabe and Ito's colours without their yellow, then Tol's: made for readers with colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255", "#777777")
INK = "#1c2430"  # of text
FAINT = "#5b6675"  # of less important text
_GRID = "#e6e9ee"
PIXELS_PER_POINT = 2

_TEXT = {"labelColor": FAINT, "labelFontSize": 12, "titleColor": INK, "titleFontSize": 12, "titleFontWeight": 600}
THEME: dict[str, Any] = {
    "background": "white",
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None, "continuousWidth": 440, "continuousHeight": 260},
    "mark": {"color": COLOURS[0]},
    "range": {"category": list(COLOURS), "heatmap": {"scheme": "viridis"}, "ramp": {"scheme": "viridis"}},
    "axis": {**_TEXT, "gridColor": _GRID, "domainColor": "#b9c0ca", "tickColor": "#b9c0ca", "titlePadding": 8},
    "legend": _TEXT,
    "header": {**_TEXT, "labelColor": INK, "labelFontWeight": 600},
    "title": {"color": INK, "subtitleColor": FAINT, "fontSize": 14, "fontWeight": 600, "anchor": "start"},
}


def themed(chart: _Chart) -> _Chart:
    """The chart, which must be the outermost, in our theme. Altair's own themes would change the user's charts too."""
    return cast(_Chart, chart.configure(**THEME))


def format_of(file: PurePath | str) -> str:
    """The format that a file's name asks for. Call this before any long work, to refuse a wrong name at once."""
    form = PurePath(file).suffix.lower().removeprefix(".")
    if form not in FORMATS:
        raise InputError(f'the name "{file}" does not say what to draw. End it in .png, .svg or .pdf.', Place("-o"))
    return form


def specification(chart: "altair.TopLevelMixin") -> dict[str, Any]:
    """The chart as Vega-Lite, in our theme unless it has a configuration of its own."""
    import altair

    with altair.data_transformers.enable("default", max_rows=None):
        if chart["config"] is altair.Undefined:
            chart = themed(chart)
        return chart.to_dict(validate=False)


def render(chart: "altair.TopLevelMixin", file: PurePath | str) -> bytes:
    """What a file of this name should hold. The file is not written."""
    import vl_convert

    form = format_of(file)
    spec = json.dumps(specification(chart))
    if form == "png":
        return vl_convert.vegalite_to_png(spec, scale=PIXELS_PER_POINT, allowed_base_urls=[])
    if form == "pdf":
        return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
