"""Results as a notebook shows them: small, and with no script."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from benchyard.analysis.charts import quantities
from benchyard.analysis.data import grouping, metric_info, samples
from benchyard.analysis.data.search_shortlist import shortlist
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
    points = shortlist(view).points if view.has_searches else view.points
    first = dataclasses.replace(view, points=points[:_MOST_POINTS])
    metrics = _shown_metrics(first)
    measures = _quantities(first, metrics)
    labels_by_point: dict[int, dict[str, str]] = {}
    cells_by_point: dict[int, dict[str, str]] = {}
    for quantity in measures:
        for point in quantity.points:
            assert point.group
            key = id(point.group.point)
            labels_by_point[key] = {name: shorten(text) for name, text in point.labels.items()}
            cells_by_point.setdefault(key, {})[quantity.name] = "-" if point.middle is None else quantity.text(point)
    keys = [id(point) for point in first.points if id(point) in labels_by_point]
    rows = [labels_by_point[key] | cells_by_point[key] for key in keys]

    labels = list(labels_by_point.values())
    label_names = dict.fromkeys(name for row in labels for name in row)
    header = [*_without_constant_task_or_site(label_names, labels), *(quantity.name for quantity in measures)]
    notes = [quantities.note_on(measures), *findings.warnings(view, metrics)]
    if other_points := len(view.points) - len(first.points):
        notes.append(f"For the other {counted(other_points, 'point')}, call `summary()`.")
    return fill(
        "notebook.html",
        name=view.plan.name,
        answer=findings.lead_sentences(view),
        header=header,
        rows=rows,
        notes=notes,
        **run_counts(view, live),
    )


def listing(rows: Sequence[Row], fields: Sequence[str], notes: Sequence[str]) -> str:
    """The first rows, with these fields or all."""
    if not rows:
        return fill("notebook.html", header=[], rows=[], notes=["No rows."])
    wanted = _without_constant_task_or_site(fields or rows[0], rows)
    first_rows = [{name: _shown(row[name]) for name in wanted} for row in rows[:_MOST_ROWS]]
    columns = formats.columns(first_rows)
    cells = []
    for values in zip(*columns.values(), strict=True):
        cells.append({name: shorten(spell(value), 200) for name, value in zip(columns, values, strict=True)})
    if len(rows) > _MOST_ROWS:
        notes = [*notes, f"These are the first {_MOST_ROWS} of {len(rows):,} rows."]
    return fill("notebook.html", header=list(columns), rows=cells, notes=notes)


def _without_constant_task_or_site(names: Iterable[str], rows: Sequence[Row]) -> list[str]:
    constant = [name for name in ("task", "site") if len({row.get(name) for row in rows}) == 1]
    return [name for name in names if name not in constant]


def _shown(value: Any) -> Any:
    return readable(value) if isinstance(value, float) else value


def _shown_metrics(view: ResultsView) -> list[str]:
    """The first of the default metrics that are not tables."""
    infos = metric_info.metric_infos(view.plan)
    names = dict.fromkeys(name for point in view.points for name in metric_info.headline(view.plan.settings_of(point)))
    return [name for name in names if not infos[name].by][:_MOST_METRICS]


def _quantities(view: ResultsView, metrics: Sequence[str]) -> list[quantities.Quantity]:
    if not metrics:
        return []
    by_metric: dict[str, list[samples.SampleGroup]] = {}
    for group in grouping.groups(view, metrics):
        by_metric.setdefault(group.metric, []).append(group)
    return [quantities.measured(groups) for groups in by_metric.values()]
