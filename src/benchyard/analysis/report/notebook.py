"""Results as a notebook shows them: small, and with no script."""

import dataclasses

from benchyard.analysis import samples
from benchyard.analysis.charts import quantities
from benchyard.analysis.report import findings
from benchyard.analysis.report.markup import fill, tally
from benchyard.analysis.rows import View
from benchyard.errors import shorten

_MOST_POINTS = 20
_MOST_METRICS = 6


def overview(view: View, live: bool = False) -> str:
    """The counts, the answer, and the first points' means."""
    first = dataclasses.replace(view, points=view.points[:_MOST_POINTS])
    names = _metrics(first)
    by_metric: dict[str, list[samples.Group]] = {}
    for group in samples.groups(first, names) if names else ():
        by_metric.setdefault(group.metric, []).append(group)
    labels: dict[int, dict[str, str]] = {}
    cells: dict[int, dict[str, str]] = {}
    for quantity in map(quantities.measured, by_metric.values()):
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
    table = {"header": [*columns, *by_metric], "rows": rows, "more": len(view.points) - len(first.points)}
    return fill("notebook.html", name=view.plan.name, answer=findings.answer(view), **tally(view, live), **table)


def _metrics(view: View) -> list[str]:
    kinds = samples.kinds(view.plan)
    names = dict.fromkeys(name for point in view.points for name in samples.headline(view.plan.policies[point.policy]))
    return [name for name in names if not kinds[name].by][:_MOST_METRICS]
