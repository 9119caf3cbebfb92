"""Putting the report together."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchyard.analysis.charts import choice, drawing, quantities
from benchyard.analysis.charts.quantities import Quantity
from benchyard.analysis.comparisons import compare_results
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import grouping, metric_info, samples
from benchyard.analysis.data.view import SOURCE, ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.report import assets, compared, cost, features, findings, origins, results, runs
from benchyard.analysis.report.compared import Compared
from benchyard.analysis.report.controls import Controls
from benchyard.analysis.report.script_data import ScriptData
from benchyard.analysis.report.section import ReportSubject, Section
from benchyard.analysis.report.templates import fill, run_counts
from benchyard.analysis.wording import comparison_notes
from benchyard.errors import InputError
from benchyard.model.plan import MEASURED


def report(
    view: ResultsView,
    *,
    baseline: str | None = None,
    metric: str | Sequence[str] = (),
    where: str | None = None,
    live: bool = False,
    comparison: Compared | None = None,
    old: ResultsView | None = None,
    more_sections: Callable[[ReportSubject], Sequence[Section]] = lambda _: (),
    links_from: Path = Path(),
) -> str:
    """The whole page.

    `live` says whether a controller is at work on these results. A `comparison` that the caller has made, perhaps with
    `old` results, is shown in place of one with the `baseline`. `more_sections` makes those of higher layers. Links to
    runs' files work from the folder `links_from`.
    """
    asked = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    if old:
        known = metric_info.metric_infos(view.plan)
        asked = [name for name in asked if name in known]  # the comparison has those that only the old results have
    metric_info.check_metrics(view.plan, asked)
    condition = None if where is None else Where(view.plan, where, sees_metrics=True)
    comparison = comparison or _comparison(view, baseline, asked, where)  # baselines may lie outside --where
    view = grouping.narrowed(view, condition)

    # Featured metrics get charts and tiles. Unless some were asked for, the tables add what is always measured.
    featured_names = asked or choice.charted_metrics(view)
    all_names = list(dict.fromkeys([*featured_names, *MEASURED]))
    measures = _quantities_by_task(view, asked or all_names, condition)
    featured = {task: [one for one in of_task if one.name in featured_names] for task, of_task in measures.items()}
    has_figures = any(quantity.middles for of_task in measures.values() for quantity in of_task)

    data = ScriptData(_controls(view, measures, comparison))
    with drawing.unchecked():
        placed_comparison = data.add_section(compared.section(comparison), "comparison") if comparison else None
        subject = ReportSubject(view, featured, asked, where)
        sections = [*features.all_sections(subject), *more_sections(subject)]
        placed = [data.add_section(section, f"section-{number}") for number, section in enumerate(sections, 1)]
        replaced = {id(quantity) for section in sections for quantity in section.replaces}
        charted = {task: [one for one in of_task if id(one) not in replaced] for task, of_task in featured.items()}
        of_tasks = results.sections(view, measures, charted, data) if has_figures or view.has("passed") else []
        of_runs = runs.sections(view, all_names, featured_names, live, links_from, data)

    sources = origins.by_source(view)
    if old:
        sources = {"New": sources[""], "Old": origins.by_source(old)[""]}
    return fill(
        "page.html",
        **_frame(view.plan.name, comparison, data.as_data() | of_runs.for_script),
        **run_counts(view, live),
        has_misses=bool(view.misses()),
        where=where,
        points=len(view.points),
        measured=origins.measured_when(view),
        answer=comparison.answer
        if comparison and comparison.answer
        else findings.lead_sentences(view, asked, condition),
        tiles=[] if old else findings.tiles(view, featured),
        findings=[*view.renamings(), *findings.warnings(view, featured_names)],
        comparison=placed_comparison,
        sections=placed,
        results=of_tasks,
        runs=of_runs,
        cost=cost.section(view, live),
        origins=sources,
    )


def comparison_report(name: str, comparison: Compared) -> str:
    """The page of a comparison that has no campaign behind it, such as that of two files of a harness."""
    controls = Controls()
    controls.add_groups(found.group for found in comparison.comparisons)
    data = ScriptData(controls)
    with drawing.unchecked():
        section = data.add_section(compared.section(comparison), "comparison")
    return fill("frame.html", **_frame(name, comparison, data.as_data()), answer=comparison.answer, comparison=section)


def _frame(name: str, comparison: Compared | None, for_script: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "compared": comparison, "made": origins.moment(time.time()), **assets.embedded(for_script)}


def _comparison(view: ResultsView, baseline: str | None, metrics: Sequence[str], where: str | None) -> Compared | None:
    """With the baseline; or else with the first of several sources; or else, if metrics are named, with the best."""
    comparisons: list[Comparison] = []
    if baseline is None and len(view.sources()) > 1:
        baseline, comparisons = _against_first_source(view, metrics, where)
    if not comparisons and (baseline is not None or metrics):
        comparisons = compare_results.compare(view, metrics, baseline, where=where)
    if not comparisons:
        return None
    answer = [] if baseline is None else findings.against_baseline(comparisons, baseline)
    notes = [
        *comparison_notes.geometric_means(comparisons),
        *comparison_notes.method(comparisons),
        *comparison_notes.caveats(comparisons, view),
    ]
    return Compared(comparisons, answer, notes, baseline)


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


def _controls(view: ResultsView, measures: dict[str, list[Quantity]], comparison: Compared | None) -> Controls:
    controls = Controls()
    controls.add_points(quantities.point_labels(view.plan, point) for point in view.points)
    for of_task in measures.values():
        for quantity in of_task:
            if quantity.row_key or quantity.git_names:
                controls.add_groups(point.group for point in quantity.points if point.group)
    if comparison:
        controls.add_groups(found.group for found in comparison.comparisons)
    return controls
