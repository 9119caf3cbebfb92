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
INK, FAINT, GRID = "#1c2430", "#5b6675", "#e6e9ee"
_PIXELS_PER_POINT = 2

_TEXT = {"labelColor": FAINT, "labelFontSize": 12, "titleColor": INK, "titleFontSize": 12, "titleFontWeight": 600}
THEME: dict[str, Any] = {
    "background": "white",
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None, "continuousWidth": 440, "continuousHeight": 260},
    "mark": {"color": COLOURS[0]},
    "range": {"category": list(COLOURS), "heatmap": {"scheme": "viridis"}, "ramp": {"scheme": "viridis"}},
    "axis": {**_TEXT, "gridColor": GRID, "domainColor": "#b9c0ca", "tickColor": "#b9c0ca", "titlePadding": 8},
    "legend": _TEXT,
    "header": {**_TEXT, "labelColor": INK, "labelFontWeight": 600},
    "title": {"color": INK, "subtitleColor": FAINT, "fontSize": 14, "fontWeight": 600, "anchor": "start"},
}


def themed(chart: _Chart) -> _Chart:
    """For the outermost chart only. Altair's own themes are global, and would change the user's other charts."""
    return cast(_Chart, chart.configure(**THEME))


def format_of(file: PurePath | str) -> str:
    """Ask before any long work, so that a wrong name is refused at once."""
    form = PurePath(file).suffix.lower().removeprefix(".")
    if form not in FORMATS:
        raise InputError(f'the name "{file}" does not say what to draw. End it in .png, .svg or .pdf.', Place("-o"))
    return form


def specification(chart: "altair.TopLevelMixin") -> dict[str, Any]:
    """As Vega-Lite, in our theme unless it has a configuration of its own."""
    import altair

    with altair.data_transformers.enable("default", max_rows=None):
        return (themed(chart) if chart["config"] is altair.Undefined else chart).to_dict(validate=False)


def render(chart: "altair.TopLevelMixin", file: PurePath | str) -> bytes:
    """What a file of this name should hold. The file is not written."""
    import vl_convert

    form = format_of(file)
    spec = json.dumps(specification(chart))
    if form == "png":
        return vl_convert.vegalite_to_png(spec, scale=_PIXELS_PER_POINT, allowed_base_urls=[])
    if form == "pdf":
        return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
