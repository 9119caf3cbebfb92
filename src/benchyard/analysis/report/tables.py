"""The report's tables, as columns of plain data. The page's script sorts, filters and shows them."""

import shlex
import statistics
import sys
from collections.abc import Sequence
from typing import Any

from benchyard.analysis.charts.quantities import ChartPoint, Labels, Quantity, point_labels
from benchyard.analysis.data import bounds
from benchyard.analysis.data.grouping import passed_text
from benchyard.analysis.data.labels import site_is_redundant
from benchyard.analysis.data.metric_info import metric_infos
from benchyard.analysis.data.samples import single_value
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.wording import run_warnings
from benchyard.errors import shorten
from benchyard.model.plan import Point
from benchyard.model.records import Ended
from benchyard.text.printable import printable
from benchyard.text.units import readable, scaled

# A column has a `name`, and either `texts`, or `values` and their `unit`. It may also have:
#   label          it says which point a row is of; `keys` has its texts as the controls have them, if those differ
#   heads_row      like a label, it stays in view on a narrow screen
#   minor          it goes last on a narrow screen
#   badge, wraps   how its texts are shown
#   aside          it is shown only when a run is opened, and in a download
#   hidden         it is never shown, and only serves the controls
#   role           which fact of a run it has. A parameter may have the same name as such a column
#   lows, highs    the ends of each value's interval; `ranges` says which of them are only ranges
#   before, after  a text to show on that side of each value
#   raw, units     beside `texts` that are figures in various units, the unrounded numbers and the unit of each
Column = dict[str, Any]

_LONGEST_TEXT = 300
_LONGEST_COMMAND = 4000
_LONGEST_PATH = 4096
_COMMAND_CHARACTERS = 6_000_000  # of all runs together, to keep the file small


def points(view: ResultsView, measures: Sequence[Quantity]) -> list[Column]:
    """A row for each point of one task, or for each row of the points' tables."""
    rows: dict[tuple[tuple[str, str], ...], dict[str, ChartPoint]] = {}
    for quantity in measures:
        for point in quantity.points:
            rows.setdefault(tuple(point.labels.items()), {})[quantity.name] = point
    groups = list(filter(None, (next(iter(row.values())).group for row in rows.values())))
    columns = label_columns([dict(labels) for labels in rows])
    columns.append(text_column("passed", [passed_text(view, group) for group in groups], minor=True))
    for quantity in measures:
        if quantity.middles:
            cells = [row.get(quantity.name) or ChartPoint({}, None) for row in rows.values()]
            columns.append(_median_column(quantity, cells))
    warnings = [run_warnings.in_brief(group.passed) for group in groups]
    if any(warnings):
        columns.append(text_column("warnings", warnings))
    return columns


def _median_column(quantity: Quantity, cells: Sequence[ChartPoint]) -> Column:
    return number_column(
        quantity.name,
        quantity.unit,
        [cell.middle for cell in cells],
        digits=7,
        lows=[None if cell.low == cell.high else cell.low for cell in cells],
        highs=[None if cell.low == cell.high else cell.high for cell in cells],
        ranges=[cell.is_range and cell.low != cell.high for cell in cells],
        before=[bounds.marked("", cell.bound) for cell in cells],
        after=[_value_count(cell) for cell in cells],
    )


def _value_count(cell: ChartPoint) -> str:
    """Such as ` (n=3)`, where only some of the passed runs gave a value."""
    if cell.group and 0 < len(cell.group.samples) < len(cell.group.passed):
        return f" (n={len(cell.group.samples)})"
    return ""


def runs(
    view: ResultsView,
    listed: Sequence[tuple[Point, int, str]],
    rows: Sequence[Row],
    metrics: Sequence[str],
    featured: Sequence[str],
    folder_prefix: str = "",
) -> list[Column]:
    """A row for each run. The metrics that are not `featured` are shown only when a run is opened."""
    labels_by_point = {id(point): point_labels(view.plan, point) for point in view.points}
    columns = [
        *label_columns([labels_by_point[id(point)] for point, _, _ in listed]),
        number_column("repeat", None, [row["repeat"] for row in rows], role="repeat", heads_row=True),
        text_column("status", [row["status"] for row in rows], role="status", badge=True),
    ]
    infos = metric_infos(view.plan)
    for name in metrics:
        values = [single_value(row["metrics"].get(name)) for row in rows]
        if any(value is not None for value in values):
            signs = [bounds.marked("", row["bounds"].get(name)) for row in rows]
            unit = infos[name].unit
            columns.append(number_column(name, unit, values, digits=5, before=signs, aside=name not in featured))
    outcomes = [view.journal_state.outcome(run_id) for _, _, run_id in listed]
    folders = [row["dir"] and folder_prefix + row["dir"] for row in rows]
    details = [
        *_detail_columns(rows, outcomes),
        text_column("folder", folders, _LONGEST_PATH, role="folder", aside=True),
    ]
    return columns + [column for column in details if any(column["texts"])]


def _detail_columns(rows: Sequence[Row], outcomes: Sequence[Ended | None]) -> list[Column]:
    hosts = [" ".join(row["hosts"]) for row in rows]
    attempts = [str(row["attempts"]) if row["attempts"] > 1 else "" for row in rows]
    commands = [_command_text(run.command) if run else None for run in outcomes]
    longest_command = min(_LONGEST_COMMAND, max(40, _COMMAND_CHARACTERS // max(1, len(rows))))
    return [
        text_column("hosts", hosts, aside=len(set(hosts) - {""}) < 2),
        text_column("message", [row["message"] for row in rows], role="message", wraps=True),
        text_column("warnings", ["; ".join(row["warnings"]) for row in rows], longest=1000, aside=True),
        text_column("faults", [" ".join(run.faults) if run else None for run in outcomes], longest=1000, aside=True),
        text_column("attempts", attempts, aside=True),
        text_column("started", [row["started"] for row in rows], aside=True),
        text_column("id", [row["id"] for row in rows], role="id", aside=True),
        text_column("job", [run.job if run else None for run in outcomes], aside=True),
        text_column("image", [run.image if run else None for run in outcomes], aside=True),
        text_column("command", commands, longest=longest_command, role="command", aside=True),
    ]


def _command_text(command: str | list[str] | None) -> str:
    return command if isinstance(command, str) else shlex.join(command or ())


def label_columns(rows: Sequence[Labels]) -> list[Column]:
    """A column for each parameter. Those of the task and the site are shown only where they differ."""
    names = dict.fromkeys(name for row in rows for name in row)
    texts = {name: [row.get(name) for row in rows] for name in names}
    left_out = set()
    if len(set(texts.get("task", ()))) < 2:
        left_out.add("task")
    if site_is_redundant(texts):
        left_out.add("site")
    # Labels are whole, as what tells them apart may be at their end.
    shown = [text_column(name, texts[name], sys.maxsize, label=True) for name in names if name not in left_out]
    hidden = [text_column(name, texts[name], label=True, hidden=True) for name in names if name in left_out]
    return shown + hidden


def text_column(name: str, texts: Sequence[str | None], longest: int = _LONGEST_TEXT, **extras: Any) -> Column:
    shown = {text: printable(shorten(text, longest)) if text else "" for text in set(texts)}
    return {"name": name, "texts": [shown[text] for text in texts], **extras}


def mixed_unit_column(name: str, values: Sequence[float | None], units: Sequence[str | None], **extras: Any) -> Column:
    """Figures of various metrics. Each cell names its own unit."""
    texts = [None if value is None else readable(value, unit) for value, unit in zip(values, units, strict=True)]
    return text_column(name, texts, raw=list(values), units=[printable(unit or "") for unit in units], **extras)


def number_column(
    name: str, unit: str | None, values: Sequence[float | None], digits: int = 6, **extras: Any
) -> Column:
    """All values are in one unit, which the heading names. Whole numbers that need no other unit keep every digit."""
    sizes = [abs(value) for value in values if value]
    divisor, unit = scaled(unit, statistics.median_high(sizes or [0]))

    def rounded(value: float | None) -> float | None:
        if not value or (divisor == 1 and value % 1 == 0):
            return value
        return float(f"{value / divisor:.{digits}g}")

    column = {"name": name, "unit": printable(unit), "values": list(map(rounded, values))}
    for key, extra in extras.items():
        if isinstance(extra, list) and _is_blank(extra):
            continue
        column[key] = list(map(rounded, extra)) if key in ("lows", "highs") else extra
    return column


def _is_blank(cells: Sequence[Any]) -> bool:
    """Zero is a figure like any other, so it is not blank."""
    return all(cell is None or cell is False or cell == "" for cell in cells)
