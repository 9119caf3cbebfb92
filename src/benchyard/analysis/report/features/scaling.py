"""The section of each task that has the key `scaling`."""

import dataclasses
from collections.abc import Iterator

from benchyard.analysis.charts.quantities import Quantity
from benchyard.analysis.charts.scaling import declared_scaling
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.report.section import ReportSubject, Section
from benchyard.errors import InputError
from benchyard.model.plan import ScalingSettings

_MOST_SERIES_IN_WORDS = 8


def sections(subject: ReportSubject) -> Iterator[Section]:
    if not any(task.scaling for task in subject.view.plan.tasks):
        return
    from benchyard.analysis.scaling.request import scaling_metric  # late, as studies need numpy

    for task, featured in subject.featured.items():
        quantity = scaling_metric(featured)
        declared = declared_scaling(subject.view, quantity) if quantity else None
        if quantity and declared:
            title = "Scaling" if len(subject.featured) == 1 else f"Scaling of {task}"
            yield _section(title, subject.view, quantity, declared)


def _section(title: str, view: ResultsView, quantity: Quantity, declared: ScalingSettings) -> Section:
    from benchyard.analysis.scaling import sentences
    from benchyard.analysis.scaling.figures import study_figures
    from benchyard.analysis.scaling.study import make_study

    with_size = [point for point in quantity.points if declared.over in point.labels]
    try:
        study = make_study(view, dataclasses.replace(quantity, points=with_size), declared)
        figures = study_figures(study, with_findings=False)
    except InputError as error:
        return Section(title, warnings=[f"Scaling is not drawn: {error}"])
    findings = sentences.named_findings(study)
    if len(findings) > _MOST_SERIES_IN_WORDS:
        more = f"`benchyard scaling` has the laws of all {len(findings):,} series."
        findings = [*findings[:_MOST_SERIES_IN_WORDS], more]
    return Section(title, findings, sentences.doubts(study), figures, replaces=[quantity])
