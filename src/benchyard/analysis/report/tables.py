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
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording import run_warnings
from benchyard.errors import shorten
from benchyard.model.plan import Point
from benchyard.text.printable import printable
from benchyard.text.units import scaled
from benchyard.text.values import from_json, spell

Column = dict[str, Any]
_LONGEST = 300
_LONGEST_COMMAND = 4000
_COMMAND_CHARACTERS = 6_000_000


def _texts(name: str, values: Sequence[str | None], longest: int = _LONGEST, **marks: Any) -> Column:
    return {"name": name, "texts": [printable(shorten(text, longest)) if text else "" for text in values], **marks}


def _figures(name: str, unit: str | None, values: Sequence[float | None], digits: int = 6, **marks: Any) -> Column:
    """All in one unit, which the heading names. Whole numbers that need no other unit keep every digit."""
    sizes = [abs(value) for value in values if value]
    divisor, unit = scaled(unit, statistics.median_high(sizes or [0]))

    def rounded(value: float | None) -> float | None:
        return value if not value or (divisor == 1 and value % 1 == 0) else float(f"{value / divisor:.{digits}g}")

    marks = {key: each for key, each in marks.items() if not isinstance(each, list) or _says_something(each)}
    lists = {key: list(map(rounded, each)) for key, each in marks.items() if key in ("lows", "highs")}
    return {"name": name, "unit": printable(unit), "values": list(map(rounded, values)), **marks, **lists}


def _says_something(marks: Sequence[Any]) -> bool:
    """Zero is a figure like any other."""
    return any(mark is not None and mark is not False and mark != "" for mark in marks)


def _labels(rows: Sequence[Labels]) -> list[Column]:
    """The task and the site are shown only where they differ."""
    columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
    return [
        _texts(name, texts, label=True)
        for name, texts in columns.items()
        if not (name == "task" and len(set(texts)) < 2) and not (name == "site" and site_is_redundant(columns))
    ]


def points(view: ResultsView, measures: Sequence[Quantity]) -> list[Column]:
    """A row for each point of one task, or for each row of the points' tables."""
    lines: dict[tuple[tuple[str, str], ...], dict[str, ChartPoint]] = {}
    for quantity in measures:
        for each in quantity.estimates:
            lines.setdefault(tuple(each.labels.items()), {})[quantity.name] = each
    groups = [group for line in lines.values() if (group := next(iter(line.values())).group)]
    passed = [[run for run in view.outcomes(group.point) if run and run.status == "passed"] for group in groups]
    columns = _labels([dict(key) for key in lines])
    columns.append(_texts("passed", [passed_text(view, group) for group in groups]))
    for quantity in (each for each in measures if each.middles):
        cells = [line.get(quantity.name) or ChartPoint({}, None) for line in lines.values()]
        found = [cell.group.samples if cell.group else [] for cell in cells]
        marks = {
            "lows": [None if cell.low == cell.high else cell.low for cell in cells],
            "highs": [None if cell.low == cell.high else cell.high for cell in cells],
            "ranges": [cell.is_range and cell.low != cell.high for cell in cells],
            "before": [bounds.marked("", cell.bound) for cell in cells],
            "after": [f" (n={len(s)})" * (0 < len(s) < len(runs)) for s, runs in zip(found, passed, strict=True)],
        }
        columns.append(_figures(quantity.name, quantity.unit, [cell.middle for cell in cells], 7, **marks))
    warnings = list(map(run_warnings.in_brief, passed))
    return columns + [_texts("warnings", warnings)] * any(warnings)


def comparisons(found: Sequence[Comparison], named: bool) -> list[Column]:
    """The baseline has a column unless it is the same throughout, and `named` in the heading."""
    metrics = [each.group.metric for each in found]
    bases = [each.match.base_name for each in found]
    return [
        *_labels([labels_of(each.group) for each in found]),
        *[_texts("metric", metrics)] * (len(set(metrics)) > 1),
        *[_texts("baseline", bases)] * (len(set(bases)) > 1 or not named),
        _figures(
            "ratio", None, [each.ratio for each in found], before=[bounds.marked("", each.bound) for each in found]
        ),
        _texts("verdict", [each.verdict for each in found], badge=True),
        _texts("against the baseline", [each.sentence for each in found], wraps=True),
    ]


def runs(
    view: ResultsView, listed: Sequence[tuple[Point, int, str]], metrics: Sequence[str], featured: Sequence[str]
) -> list[Column]:
    """A row for each run. A column that is `aside` is shown only when a run is opened."""
    rows = [view.row(*run) for run in listed]
    labels = dict[int, Labels]()
    for (point, _, _), row in zip(listed, rows, strict=True):
        if id(point) not in labels:
            params = {name: spell(from_json(value)) for name, value in row["params"].items()}
            labels[id(point)] = {"task": row["task"], **params, "site": row["site"]}
    outcomes = [view.journal_state.outcome(run_id) for _, _, run_id in listed]
    columns = [
        *_labels([labels[id(point)] for point, _, _ in listed]),
        _figures("repeat", None, [row["repeat"] for row in rows]),
        _texts("status", [row["status"] for row in rows], badge=True),
    ]
    known = metric_infos(view.plan)
    for name in metrics:
        values = [single_value(row["metrics"].get(name)) for row in rows]
        if any(value is not None for value in values):
            before = [bounds.marked("", row["bounds"].get(name)) for row in rows]
            columns.append(_figures(name, known[name].unit, values, 5, before=before, aside=name not in featured))
    commands = [_script(run.command) if run else None for run in outcomes]
    others = [
        _texts("hosts", hosts := [" ".join(row["hosts"]) for row in rows], aside=len(set(hosts) - {""}) < 2),
        _texts("message", [row["message"] for row in rows], wraps=True),
        _texts("warnings", ["; ".join(row["warnings"]) for row in rows], 1000, aside=True),
        _texts("attempts", [str(row["attempts"]) * (row["attempts"] > 1) for row in rows], aside=True),
        _texts("started", [row["started"] for row in rows], aside=True),
        _texts("id", [row["id"] for row in rows], aside=True),
        _texts("job", [run.job if run else None for run in outcomes], aside=True),
        _texts("image", [run.image if run else None for run in outcomes], aside=True),
        _texts("command", commands, min(_LONGEST_COMMAND, max(40, _COMMAND_CHARACTERS // len(rows))), aside=True),
    ]
    return columns + [column for column in others if any(column["texts"])]


def _script(command: str | list[str] | None) -> str:
    return command if isinstance(command, str) else shlex.join(command or ())
