"""Results as a notebook shows them: small, and with no script."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from benchyard.analysis.charts import quantities
from benchyard.analysis.data import grouping, metric_info, samples
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.export import formats
from benchyard.analysis.report import findings
from benchyard.analysis.report.templates import fill, run_counts
from benchyard.errors import shorten
from benchyard.text.units import counted, readable
from benchyard.text.values import spell

_MOST_POINTS = 20
_MOST_METRICS = 6
_MOST_ROWS = 40


def overview(view: ResultsView, live: bool = False) -> str:
    """The counts, the answer, and the first points' medians."""
    first = dataclasses.replace(view, points=view.points[:_MOST_POINTS])
    names = _metrics(first)
    by_metric: dict[str, list[samples.SampleGroup]] = {}
    for group in grouping.groups(first, names) if names else ():
        by_metric.setdefault(group.metric, []).append(group)
    labels: dict[int, dict[str, str]] = {}
    cells: dict[int, dict[str, str]] = {}
    measures = [quantities.measured(groups) for groups in by_metric.values()]
    for quantity in measures:
        for each in quantity.estimates:
            assert each.group
            labels[id(each.group.point)] = {name: shorten(text) for name, text in each.labels.items()}
            text = "-" if each.middle is None else quantity.text(each)
            cells.setdefault(id(each.group.point), {})[quantity.name] = text
    columns = [
        name
        for name in dict.fromkeys(name for row in labels.values() for name in row)
        if name not in ("task", "site") or len({row[name] for row in labels.values()}) > 1
    ]
    rows = [labels[id(point)] | cells[id(point)] for point in first.points if id(point) in labels]
    more = len(view.points) - len(first.points)
    notes = [quantities.note_on(measures), *findings.warnings(view, names)]
    notes += [f"For the other {counted(more, 'point')}, call `summary()`."] * bool(more)
    table = {"header": [*columns, *by_metric], "rows": rows, "notes": notes}
    return fill(
        "notebook.html", name=view.plan.name, answer=findings.lead_sentences(view), **run_counts(view, live), **table
    )


def listing(rows: Sequence[Row], fields: Sequence[str], notes: Sequence[str]) -> str:
    """The first rows, with these fields or all. The task and the site are shown only where they differ."""
    same = [name for name in ("task", "site") if len({row.get(name) for row in rows}) == 1]
    wanted = [name for name in fields or (rows[0] if rows else ()) if name not in same]
    first = [
        {name: row[name] if name == "params" else _figure(row[name]) for name in wanted} for row in rows[:_MOST_ROWS]
    ]
    columns = {name: [shorten(spell(v), 200) for v in values] for name, values in formats.columns(first).items()}
    cells = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    more = [f"These are the first {_MOST_ROWS} of {len(rows):,} rows."] * (len(rows) > _MOST_ROWS)
    return fill("notebook.html", header=list(columns), rows=cells, notes=[*notes, *more] if rows else ["No rows."])


def _figure(value: Any) -> Any:
    return readable(value) if isinstance(value, float) else value


def _metrics(view: ResultsView) -> list[str]:
    kinds = metric_info.metric_infos(view.plan)
    names = dict.fromkeys(name for point in view.points for name in metric_info.headline(view.plan.settings_of(point)))
    return [name for name in names if not kinds[name].by][:_MOST_METRICS]
