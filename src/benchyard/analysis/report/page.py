"""Putting the report together."""

import base64
import gzip
import hashlib
import itertools
import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

import msgspec

from benchyard.analysis.charts import choice, dot_charts, drawing, pictures, quantities
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.quantities import ChartPoint, Quantity
from benchyard.analysis.comparisons import compare_results
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import failures, grouping, metric_info, samples
from benchyard.analysis.data.view import SOURCE, ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.report import cost, curves, features, findings, origins, tables, timeline
from benchyard.analysis.report.section import ReportSubject, Section
from benchyard.analysis.report.templates import fill, run_counts
from benchyard.analysis.wording import comparison_notes, run_warnings
from benchyard.errors import InputError, shorten
from benchyard.model.plan import MEASURED

# These keep the page quick to open.
_MOST_CHARTS = 36
_MOST_CHARTS_OF_A_TASK = 12
_MOST_RATIOS = 40
_MOST_FAILURE_GROUPS = 30
_MOST_RUN_FIGURES = 600_000  # in the table of runs
_LOG_LINES = 15


class _ScriptData:
    """Collects the charts and tables that the page's script shows. The page refers to each by its place here."""

    def __init__(self) -> None:
        self.charts: list[dict[str, Any]] = []
        self.tables: list[list[tables.Column]] = []

    def add_chart(self, figure: Figure) -> dict[str, Any]:
        """Returns what the template needs to place the chart."""
        spec = pictures.specification(figure.chart)
        spec.pop("$schema", None)
        self.charts.append(spec)
        wide = "facet" in spec or spec["width"] > 500
        return {"title": figure.title, "note": figure.note, "at": len(self.charts) - 1, "wide": wide}

    def add_table(self, columns: list[tables.Column]) -> int:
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
    asked = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    metric_info.check_metrics(view.plan, asked)
    condition = None if where is None else Where(view.plan, where, sees_metrics=True)
    whole_view = view  # baselines may lie outside --where
    view = grouping.narrowed(view, condition)

    # Featured metrics get charts and tiles. Unless some were asked for, the tables add what is always measured.
    featured_names = asked or choice.charted_metrics(view)
    all_names = list(dict.fromkeys([*featured_names, *MEASURED]))
    measures = _quantities_by_task(view, asked or all_names, condition)
    featured = {task: _named(of_task, featured_names) for task, of_task in measures.items()}

    # The short answer takes whole points, so it cannot follow a --where that picks rows of a table.
    picks_rows = condition is not None and condition.picks_rows
    comparisons: list[Comparison] = []
    if baseline is None and len(view.sources()) > 1:
        baseline, comparisons = _against_first_source(view, asked, where)
    if not comparisons and (baseline is not None or asked or picks_rows):
        comparisons = compare_results.compare(whole_view, asked, baseline, where=where)
    answer = findings.lead_sentences(view, asked) if baseline is None and not picks_rows else []

    sections = features.all_sections(ReportSubject(view, featured, asked, where))
    replaced = {id(quantity) for section in sections for quantity in section.replaces}
    charted = {task: [one for one in of_task if id(one) not in replaced] for task, of_task in featured.items()}

    data = _ScriptData()
    page = {
        "name": view.plan.name,
        "where": where,
        "baseline": baseline,
        "made": origins.moment(time.time()),
        "points": len(view.points),
        **run_counts(view, live),
        "answer": answer or findings.against_baseline(comparisons, baseline or "the best"),
        "tiles": findings.tiles(view, featured),
        "findings": [*view.renamings(), *findings.warnings(view, featured_names)],
        **_comparison_section(comparisons, whole_view, baseline, data),
        "sections": [_feature_section(section, number, data) for number, section in enumerate(sections, 1)],
        "tasks": [_task_section(view, task, measures[task], charted[task], len(measures), data) for task in measures],
        "legend": _legend([quantity for of_task in measures.values() for quantity in of_task]),
        **_failures_section(view),
        **_runs_section(view, all_names, featured_names, live, data),
        "cost": cost.section(view, live),
        "measured": origins.measured_when(view),
        "origins": origins.by_source(view),
    }
    for_script = {"charts": data.charts, "tables": data.tables, "runs": page["runs"], "monitors": page["monitors"]}
    return fill("page.html", **page, **_assets(for_script))


def _against_first_source(
    view: ResultsView, metrics: Sequence[str], where: str | None
) -> tuple[str | None, list[Comparison]]:
    """The baseline that several results have by default, with its comparisons. None if no point meets it."""
    baseline = f"{SOURCE} == {json.dumps(next(iter(view.sources())), ensure_ascii=False)}"
    try:
        return baseline, compare_results.compare(view, metrics, baseline, where=where)
    except InputError:
        return None, []


def _quantities_by_task(view: ResultsView, metrics: Sequence[str], where: Where | None) -> dict[str, list[Quantity]]:
    by_task: dict[int, dict[str, list[samples.SampleGroup]]] = {}
    for group in grouping.groups(view, metrics, where):
        by_task.setdefault(group.point.task, {}).setdefault(group.metric, []).append(group)
    return {
        view.plan.tasks[task].name: [quantities.measured(groups) for groups in by_task[task].values()]
        for task in sorted(by_task)
    }


def _named(measures: Sequence[Quantity], names: Sequence[str]) -> list[Quantity]:
    return [quantity for quantity in measures if quantity.name in names]


def _legend(measures: Sequence[Quantity]) -> str:
    """What the figures in the tables of results are."""
    text = quantities.note_on(measures)
    if any(quantity.name == "max_rss_bytes" and quantity.middles for quantity in measures):
        return f"{text} {run_warnings.PEAK_MEMORY_NOTE}"
    return text


def _task_section(
    view: ResultsView, name: str, measures: list[Quantity], featured: list[Quantity], task_count: int, data: _ScriptData
) -> dict[str, Any]:
    fair_share = max(1, _MOST_CHARTS // task_count)
    room = max(0, min(fair_share, _MOST_CHARTS_OF_A_TASK, _MOST_CHARTS - len(data.charts)))
    figures = list(itertools.islice(choice.figures(view, featured), room + 1))
    charts = [data.add_chart(figure) for figure in figures[:room]]
    # Metrics that are tables with the same key share a table. That of the other metrics comes last.
    row_keys = {quantity.row_key for quantity in measures if quantity.middles}
    table_numbers = []
    for row_key in sorted(row_keys, key=lambda row_key: row_key or "~"):
        of_table = [quantity for quantity in measures if quantity.row_key == row_key]
        table_numbers.append(data.add_table(tables.points(view, of_table)))
    return {"name": name, "charts": charts, "cut": len(figures) > room, "tables": table_numbers}


def _feature_section(section: Section, number: int, data: _ScriptData) -> dict[str, Any]:
    return {
        "anchor": f"section-{number}",
        "text": section,
        "charts": [data.add_chart(figure) for figure in section.figures],
        "tables": [{"title": table.title, "at": data.add_table(list(table.columns))} for table in section.tables],
    }


def _comparison_section(
    comparisons: Sequence[Comparison], view: ResultsView, baseline: str | None, data: _ScriptData
) -> dict[str, Any]:
    return {
        "method": [
            *comparison_notes.geometric_means(comparisons),
            *comparison_notes.method(comparisons),
            *comparison_notes.caveats(comparisons, view),
        ],
        "ratios": [data.add_chart(figure) for figure in _ratios(comparisons)],
        "comparisons": data.add_table(tables.comparisons(comparisons, baseline is not None)) if comparisons else None,
    }


def _ratios(comparisons: Sequence[Comparison]) -> Iterable[Figure]:
    """A figure for each metric that has ratios."""
    for metric in dict.fromkeys(comparison.group.metric for comparison in comparisons):
        with_ratio = [
            comparison for comparison in comparisons if comparison.group.metric == metric and comparison.ratio
        ]
        if with_ratio:
            yield _ratio_figure(metric, with_ratio)


def _ratio_figure(metric: str, comparisons: Sequence[Comparison]) -> Figure:
    by_size = sorted(comparisons, key=lambda comparison: -abs(comparison.worse_by))
    largest = set(map(id, by_size[:_MOST_RATIOS]))
    drawn = [comparison for comparison in comparisons if id(comparison) in largest]
    points = list(map(_ratio_point, drawn))
    note = "The intervals all hold together, 95 times in 100."
    if len(drawn) < len(comparisons):
        note += f" These are the {len(drawn)} largest changes of {len(comparisons):,}."
    if any(point.low is None for point in points):
        note += " A dot alone has no interval."
    git_names = quantities.git_names(comparison.group for comparison in drawn)
    chart = dot_charts.ratios(
        Quantity(metric, points, git_names=git_names), [comparison.verdict for comparison in drawn]
    )
    sides = [side for comparison in drawn for side in comparison.match.sides]
    chart = drawing.captioned(chart, failures=quantities.failures_note(sides))
    return Figure(f"{metric} against the baseline", quantities.with_bounds_note(note, points), chart)


def _ratio_point(comparison: Comparison) -> ChartPoint:
    labels = quantities.labels_of(comparison.group)
    return ChartPoint(labels, comparison.ratio, comparison.ratio_low, comparison.ratio_high, bound=comparison.bound)


def _runs_section(
    view: ResultsView, metrics: Sequence[str], featured: Sequence[str], live: bool, data: _ScriptData
) -> dict[str, Any]:
    listed = list(view.runs())
    most_metrics = max(2, _MOST_RUN_FIGURES // max(1, len(listed)))
    runs_on_hosts = timeline.figure(view, listed, live)
    return {
        "monitors": curves.gather(view, listed),
        "timeline": data.add_chart(runs_on_hosts) if runs_on_hosts else None,
        "runs": data.add_table(tables.runs(view, listed, metrics[:most_metrics], featured)),
    }


def _failures_section(view: ResultsView) -> dict[str, Any]:
    groups = failures.groups(view)
    return {
        "failures": [_failure(view, group) for group in groups[:_MOST_FAILURE_GROUPS]],
        "more_failures": len(groups[_MOST_FAILURE_GROUPS:]),
    }


def _failure(view: ResultsView, group: failures.FailureGroup) -> dict[str, Any]:
    first = group.rows[0]
    path, lines = failures.log_tail(view.results_folder(first["dir"]), first, _LOG_LINES) or (None, [])
    hosts = Counter(host for row in group.rows for host in row["hosts"])
    return {
        "id": group.id,
        "heading": shorten(group.heading, 400),
        "count": len(group.rows),
        "names": [shorten(name, 200) for name in group.names[:6]],
        "host": next(iter(hosts)) if len(hosts) == 1 and len(view.journal_state.hosts) > 1 else None,
        "log": path.name if path else None,
        "lines": lines,
    }


def _assets(data: dict[str, Any]) -> dict[str, Any]:
    """The page's data, style and scripts. The data is compressed, which also hides its text from the HTML parser."""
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
