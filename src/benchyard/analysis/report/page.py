"""Putting the report together."""

import base64
import gzip
import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

import msgspec

from benchyard.analysis.charts import choice, drawing, pictures, quantities
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.quantities import ChartPoint, Quantity
from benchyard.analysis.comparisons import compare_results
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import failures, grouping, metric_info, samples
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.report import curves, findings, origins, tables, timeline
from benchyard.analysis.report.templates import fill, run_counts
from benchyard.analysis.wording import comparison_notes, run_warnings
from benchyard.errors import shorten
from benchyard.model.plan import MEASURED

_MOST_CHARTS = 36
_MOST_RATIOS = 40
_MOST_FAILURE_GROUPS = 30
_MOST_RUN_FIGURES = 600_000
_LOG_LINES = 15


class _Parts:
    """The charts and tables that the page's script shows. The page refers to each by its place here."""

    def __init__(self) -> None:
        self.charts: list[dict[str, Any]] = []
        self.tables: list[list[tables.Column]] = []

    def chart(self, figure: Figure) -> dict[str, Any]:
        self.charts.append(spec := pictures.specification(figure.chart))
        spec.pop("$schema", None)
        wide = "facet" in spec or spec["width"] > 500
        return {"title": figure.title, "note": figure.note, "at": len(self.charts) - 1, "wide": wide}

    def table(self, columns: list[tables.Column]) -> int:
        self.tables.append(columns)
        return len(self.tables) - 1


def report(
    view: ResultsView,
    *,
    baseline: str | None = None,
    metric: str | Sequence[str] = (),
    where: str | None = None,
    live: bool = False,
) -> str:
    """The whole page. `live` says whether a controller is at work on these results."""
    metrics = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    metric_info.check_metrics(view.plan, metrics)
    chosen = None if where is None else Where(view.plan, where)
    everything = view
    view = grouping.narrowed(view, chosen)
    parts = _Parts()
    names = metrics or choice.charted(view)
    listed = list(view.runs())
    measures = _measures(view, list(dict.fromkeys([*names, *(() if metrics else MEASURED)])), chosen)
    featured = {task: [each for each in some if each.name in names] for task, some in measures.items()}
    kinds = metric_info.metric_infos(view.plan)
    of_rows = chosen and any(kind.by in chosen.names for kind in kinds.values())
    asked = baseline is not None or metrics or of_rows
    against = compare_results.compare(everything, metrics, baseline, where=where) if asked else []
    columns = list(dict.fromkeys([*names, *MEASURED]))[: max(2, _MOST_RUN_FIGURES // max(1, len(listed)))]
    monitored = curves.gather(view, listed)
    lanes = timeline.figure(view, listed, live)
    failed = failures.groups(view)
    page = {
        "name": view.plan.name,
        "where": where,
        "baseline": baseline,
        "made": origins.moment(time.time()),
        "points": len(view.points),
        "legend": _legend([each for some in measures.values() for each in some]),
        **run_counts(view, live),
        "answer": (baseline is None and not of_rows and findings.lead_sentences(view, metrics))
        or (findings.against(against, baseline or "the best") if asked else []),
        "tiles": findings.tiles(view, featured),
        "findings": findings.warnings(view, names),
        "method": [
            *comparison_notes.geometric_means(against),
            *comparison_notes.method(against),
            *comparison_notes.caveats(against, everything),
        ],
        "ratios": [parts.chart(figure) for figure in _ratios(against)],
        "comparisons": parts.table(tables.comparisons(against, baseline is not None)) if against else None,
        "tasks": [_task(view, name, measures[name], featured[name], len(measures), parts) for name in measures],
        "failures": [_failure(view, group) for group in failed[:_MOST_FAILURE_GROUPS]],
        "more_failures": len(failed[_MOST_FAILURE_GROUPS:]),
        "monitors": monitored,
        "timeline": lanes and parts.chart(lanes),
        "runs": parts.table(tables.runs(view, listed, columns, names)),
        "facts": origins.facts(view),
        "hosts": origins.hosts(view),
        "files": origins.files(view),
    }
    data = {"charts": parts.charts, "tables": parts.tables, "runs": page["runs"], "monitors": monitored}
    return fill("page.html", **page, **_assets(data))


def _measures(view: ResultsView, names: Sequence[str], where: Where | None) -> dict[str, list[Quantity]]:
    """Task by task."""
    found: dict[int, dict[str, list[samples.SampleGroup]]] = {}
    for group in grouping.groups(view, names, where):
        found.setdefault(group.point.task, {}).setdefault(group.metric, []).append(group)
    return {view.plan.tasks[at].name: list(map(quantities.measured, found[at].values())) for at in sorted(found)}


def _legend(measures: Sequence[Quantity]) -> str:
    """What the figures in the tables of results are."""
    text = quantities.note_on(measures)
    if any(each.name == "max_rss_bytes" and each.middles for each in measures):
        return f"{text} {run_warnings.PEAK_MEMORY_NOTE}"
    return text


def _task(
    view: ResultsView, name: str, measures: list[Quantity], featured: list[Quantity], tasks: int, parts: _Parts
) -> dict[str, Any]:
    most = min(max(1, _MOST_CHARTS // tasks), 12, _MOST_CHARTS - len(parts.charts))
    figures = list(itertools.islice(choice.figures(view, featured), max(0, most) + 1))
    keys = sorted({each.key for each in measures if each.middles}, key=lambda key: key or "~")
    return {
        "name": name,
        "charts": [parts.chart(figure) for figure in figures[: max(0, most)]],
        "cut": len(figures) > max(0, most),
        "tables": [parts.table(tables.points(view, [each for each in measures if each.key == key])) for key in keys],
    }


def _ratios(found: Sequence[Comparison]) -> Iterable[Figure]:
    for metric in dict.fromkeys(each.group.metric for each in found):
        known = [each for each in found if each.group.metric == metric and each.ratio]
        largest = {id(each) for each in sorted(known, key=lambda each: -abs(each.worse_by))[:_MOST_RATIOS]}
        if drawn := [each for each in known if id(each) in largest]:
            points = [
                ChartPoint(quantities.labels_of(c.group), c.ratio, c.ratio_low, c.ratio_high, bound=c.bound)
                for c in drawn
            ]
            note = "The intervals all hold together, 95 times in 100."
            note += f" These are the {len(drawn)} largest changes of {len(known):,}." * (len(drawn) < len(known))
            note += " A dot alone has no interval." * any(each.ratio_low is None for each in drawn)
            chart = drawing.ratios(Quantity(metric, points), [each.verdict for each in drawn])
            sides = [side for each in drawn for side in (each.group, each.base) if side]
            chart = drawing.captioned(chart, failures=quantities.failures_note(sides))
            yield Figure(f"{metric} against the baseline", quantities.with_bounds_note(note, points), chart)


def _failure(view: ResultsView, group: failures.FailureGroup) -> dict[str, Any]:
    path, lines = failures.log_tail(view.path, group.rows[0], _LOG_LINES) or (None, [])
    hosts = Counter(host for row in group.rows for host in row["hosts"])
    return {
        "id": group.id,
        "heading": shorten(group.heading, 400),
        "count": len(group.rows),
        "names": [shorten(name, 200) for name in group.names[:6]],
        "host": next(iter(hosts)) if len(hosts) == 1 and len(view.journal_state.hosts) > 1 else None,
        "log": path and path.name,
        "lines": lines,
    }


def _assets(data: dict[str, Any]) -> dict[str, Any]:
    """The data is packed, which also keeps all of its text from the HTML parser."""
    import vl_convert

    own = resources.files(__package__)
    scripts = [vl_convert.javascript_bundle(), (own / "page.js").read_text("utf-8")]  # type: ignore[call-arg]
    digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    return {
        "data": base64.b64encode(gzip.compress(msgspec.json.encode(data), 6, mtime=0)).decode(),
        "style": (own / "page.css").read_text("utf-8"),
        "scripts": scripts,
        "digests": digests,
    }
