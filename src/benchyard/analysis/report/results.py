"""The section of each task's results: its charts, and its tables of medians."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from benchyard.analysis.charts import choice, layouts, quantities, scales
from benchyard.analysis.charts.quantities import Axis, Quantity
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.report import tables
from benchyard.analysis.report.script_data import LONGEST_HALF_LABEL, PlacedChart, PlacedSection, ScriptData
from benchyard.analysis.report.section import Section, SectionTable
from benchyard.analysis.wording import run_warnings
from benchyard.text.values import label

# These keep the page quick to open.
_MOST_CHARTS = 36
_MOST_CHARTS_OF_A_TASK = 12
_MORE_CHARTS = "There are more charts than fit here. Choose among them with `--metric` and `--where`."


class _Overview(NamedTuple):
    """A chart of a sweep that has too many points to draw each. The script works it out from the table of medians."""

    quantity: Quantity
    axis: Axis | None  # None for the best and the worst points


def sections(
    view: ResultsView,
    measures: Mapping[str, Sequence[Quantity]],
    charted: Mapping[str, Sequence[Quantity]],
    data: ScriptData,
) -> list[PlacedSection]:
    """Both mappings are by task. The tables have all the `measures`."""
    placed = []
    charts_left = _MOST_CHARTS
    fair_share = max(1, _MOST_CHARTS // max(1, len(measures)))
    for number, task in enumerate(measures, 1):
        room = min(fair_share, _MOST_CHARTS_OF_A_TASK, charts_left)
        title = "Results" if len(view.counts()) == 1 else f"Results of {task}"
        section = _task_section(view, title, f"results-{number}", measures[task], charted[task], room, data)
        charts_left -= len(section.charts)
        placed.append(section)
    return placed


def legend(measures: Sequence[Quantity], has_misses: bool = False) -> str:
    """What the figures in a table of results are."""
    counted = "Only the runs that passed count."
    if has_misses:
        counted = "Runs that only missed an expectation count too. Other failed runs do not."
    text = f"{quantities.note_on(measures)} {counted}"
    if any(quantity.name == "max_rss_bytes" and quantity.middles for quantity in measures):
        return f"{text} {run_warnings.PEAK_MEMORY_NOTE}"
    return text


def _task_section(
    view: ResultsView,
    title: str,
    anchor: str,
    measures: Sequence[Quantity],
    charted: Sequence[Quantity],
    room: int,
    data: ScriptData,
) -> PlacedSection:
    small = []
    overviews: list[_Overview] = []
    for quantity in charted:
        if any(quantity.middles) and choice.is_too_large(quantity):
            overviews += _overviews(quantity)
        else:
            small.append(quantity)
    figures = list(itertools.islice(choice.figures(view, small), room + 1))
    notes = [_MORE_CHARTS] if len(figures) + len(overviews) > room else []

    # Metrics that are tables with the same key share a table. That of the other metrics comes last.
    row_keys = sorted({quantity.row_key for quantity in measures if quantity.middles}, key=lambda key: key or "~")
    own_tables = []
    for row_key in row_keys:
        of_table = [quantity for quantity in measures if quantity.row_key == row_key]
        note = legend(of_table, has_misses=bool(view.misses()))
        own_tables.append(SectionTable("", tables.points(view, of_table), note))
    if not own_tables:
        notes.append("No run has given a figure.")

    section = data.add_section(Section(title, figures=figures[:room], tables=own_tables, notes=notes), anchor)
    for overview in overviews[: room - len(section.charts)]:
        table = section.tables[row_keys.index(overview.quantity.row_key)]
        section.charts.append(_place_overview(overview, table.at, data))
    return section


def _overviews(quantity: Quantity) -> Iterator[_Overview]:
    """The effect of each parameter by itself, and then the best and the worst points."""
    for axis in quantities.varying_axes(quantity)[: choice.MOST_PARAMETERS_CHARTED]:
        if axis.numbers or len(axis.levels) <= layouts.MOST_BARS:
            yield _Overview(quantity, axis)
    yield _Overview(quantity, None)


def _place_overview(overview: _Overview, table: int, data: ScriptData) -> PlacedChart:
    quantity, axis = overview
    request: dict[str, Any] = {"table": table, "metric": quantity.name, "better": quantity.better}
    if axis:
        title = f"{quantity.name} by {axis.title}"
        note = quantities.with_bounds_note(
            "The median and the middle 80% of the points at each value.", quantity.points
        )
        request["names"] = axis.names
        if axis.numbers and len(axis.levels) >= layouts.FEWEST_FOR_LINES:
            channel = scales.numeric(axis)
            request["x"] = channel | {key: channel[key].to_dict(validate=False) for key in ("scale", "axis")}
    else:
        title = f"{quantity.name}: the extremes"
        note = f"The {choice.POINTS_AT_EACH_EXTREME} points at each end. {quantities.note_on([quantity])}"
        request["extremes"] = choice.POINTS_AT_EACH_EXTREME
    if quantity.better:
        note += f" {quantity.better.capitalize()} is better."
    point_name = label({name: text for name, text in quantity.points[0].labels.items() if name not in ("task", "site")})
    is_wide = not axis and len(point_name) > LONGEST_HALF_LABEL
    caption = "Failed runs are left out." if quantity.failures else ""
    return PlacedChart(data.add_chart({"overview": request}), title, note, caption, is_wide)
