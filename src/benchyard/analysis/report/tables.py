"""The report's tables, as columns of plain data. The page's script sorts, filters and shows them."""

import shlex
import statistics
from collections.abc import Sequence
from typing import Any

from benchyard.analysis.charts.quantities import ChartPoint, Labels, Quantity, labels_of
from benchyard.analysis.comparisons.comparison import Comparison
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
from benchyard.text.units import scaled
from benchyard.text.values import from_json, spell

# A column has a `name`, and either `texts`, or `values` and their `unit`. It may also have:
#   label          it says which point a row is of
#   badge, wraps   how its texts are shown
#   aside          it is shown only when a run is opened
#   lows, highs    the ends of each value's interval; `ranges` says which of them are only ranges
#   before, after  a text to show on that side of each value
Column = dict[str, Any]

_LONGEST_TEXT = 300
_LONGEST_COMMAND = 4000
_COMMAND_CHARACTERS = 6_000_000  # of all runs together, to keep the file small


def points(view: ResultsView, measures: Sequence[Quantity]) -> list[Column]:
    """A row for each point of one task, or for each row of the points' tables."""
    rows: dict[tuple[tuple[str, str], ...], dict[str, ChartPoint]] = {}
    for quantity in measures:
        for point in quantity.points:
            rows.setdefault(tuple(point.labels.items()), {})[quantity.name] = point
    groups = list(filter(None, (next(iter(row.values())).group for row in rows.values())))
    columns = label_columns([dict(labels) for labels in rows])
    columns.append(text_column("passed", [passed_text(view, group) for group in groups]))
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


def comparisons(compared: Sequence[Comparison], heading_names_baseline: bool) -> list[Column]:
    """A row for each comparison. The metric and the baseline have a column only where that adds something."""
    columns = label_columns([labels_of(comparison.group) for comparison in compared])
    metrics = [comparison.group.metric for comparison in compared]
    if len(set(metrics)) > 1:
        columns.append(text_column("metric", metrics))
    baselines = [comparison.match.base_name for comparison in compared]
    if len(set(baselines)) > 1 or not heading_names_baseline:
        columns.append(text_column("baseline", baselines))
    signs = [bounds.marked("", comparison.bound) for comparison in compared]
    return [
        *columns,
        number_column("ratio", None, [comparison.ratio for comparison in compared], before=signs),
        text_column("verdict", [comparison.verdict for comparison in compared], badge=True),
        text_column("against the baseline", [comparison.sentence for comparison in compared], wraps=True),
    ]


def runs(
    view: ResultsView, listed: Sequence[tuple[Point, int, str]], metrics: Sequence[str], featured: Sequence[str]
) -> list[Column]:
    """A row for each run. The metrics that are not `featured` are shown only when a run is opened."""
    rows = [view.row(*run) for run in listed]
    labels_by_point = dict[int, Labels]()
    for point, _, _ in listed:
        if id(point) not in labels_by_point:
            params = {name: spell(from_json(value)) for name, value in view.plan.params(point).items()}
            labels_by_point[id(point)] = {"task": view.plan.tasks[point.task].name, **params, "site": point.site}
    columns = [
        *label_columns([labels_by_point[id(point)] for point, _, _ in listed]),
        number_column("repeat", None, [row["repeat"] for row in rows]),
        text_column("status", [row["status"] for row in rows], badge=True),
    ]
    infos = metric_infos(view.plan)
    for name in metrics:
        values = [single_value(row["metrics"].get(name)) for row in rows]
        if any(value is not None for value in values):
            signs = [bounds.marked("", row["bounds"].get(name)) for row in rows]
            unit = infos[name].unit
            columns.append(number_column(name, unit, values, digits=5, before=signs, aside=name not in featured))
    outcomes = [view.journal_state.outcome(run_id) for _, _, run_id in listed]
    details = _detail_columns(rows, outcomes)
    if view.has_sources:
        details.append(text_column("folder", [row["dir"] for row in rows], longest=1000, aside=True))
    return columns + [column for column in details if any(column["texts"])]


def _detail_columns(rows: Sequence[Row], outcomes: Sequence[Ended | None]) -> list[Column]:
    hosts = [" ".join(row["hosts"]) for row in rows]
    attempts = [str(row["attempts"]) if row["attempts"] > 1 else "" for row in rows]
    commands = [_command_text(run.command) if run else None for run in outcomes]
    longest_command = min(_LONGEST_COMMAND, max(40, _COMMAND_CHARACTERS // len(rows)))
    return [
        text_column("hosts", hosts, aside=len(set(hosts) - {""}) < 2),
        text_column("message", [row["message"] for row in rows], wraps=True),
        text_column("warnings", ["; ".join(row["warnings"]) for row in rows], longest=1000, aside=True),
        text_column("attempts", attempts, aside=True),
        text_column("started", [row["started"] for row in rows], aside=True),
        text_column("id", [row["id"] for row in rows], aside=True),
        text_column("job", [run.job if run else None for run in outcomes], aside=True),
        text_column("image", [run.image if run else None for run in outcomes], aside=True),
        text_column("command", commands, longest=longest_command, aside=True),
    ]


def _command_text(command: str | list[str] | None) -> str:
    return command if isinstance(command, str) else shlex.join(command or ())


def label_columns(rows: Sequence[Labels]) -> list[Column]:
    """A column for each parameter. The task and the site have one only where they differ."""
    names = dict.fromkeys(name for row in rows for name in row)
    texts = {name: [row.get(name) for row in rows] for name in names}
    left_out = set()
    if len(set(texts.get("task", ()))) < 2:
        left_out.add("task")
    if site_is_redundant(texts):
        left_out.add("site")
    return [text_column(name, texts[name], label=True) for name in names if name not in left_out]


def text_column(name: str, texts: Sequence[str | None], longest: int = _LONGEST_TEXT, **extras: Any) -> Column:
    return {"name": name, "texts": [printable(shorten(text, longest)) if text else "" for text in texts], **extras}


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
