"""The section of each task that has the key `scaling`."""

import dataclasses
from collections.abc import Iterator

from benchyard.analysis.charts import drawing
from benchyard.analysis.charts.quantities import Quantity
from benchyard.analysis.charts.scaling import declared_scaling
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.report.section import ReportSubject, Section
from benchyard.analysis.scaling.figures import study_figures
from benchyard.analysis.scaling.request import scaling_metric
from benchyard.analysis.scaling.study import make_study
from benchyard.errors import InputError
from benchyard.model.plan import ScalingSettings


def sections(subject: ReportSubject) -> Iterator[Section]:
    for task, featured in subject.featured.items():
        quantity = scaling_metric(featured)
        declared = declared_scaling(subject.view, quantity) if quantity else None
        if quantity and declared:
            title = "Scaling" if len(subject.featured) == 1 else f"Scaling of {task}"
            yield _section(title, subject.view, quantity, declared)


def _section(title: str, view: ResultsView, quantity: Quantity, declared: ScalingSettings) -> Section:
    with_size = [point for point in quantity.points if declared.over in point.labels]
    try:
        study = make_study(view, dataclasses.replace(quantity, points=with_size), declared)
        figures = study_figures(study)
    except InputError as error:
        return Section(title, warnings=[f"Scaling is not drawn: {error}"])
    captioned = [
        dataclasses.replace(figure, chart=drawing.captioned(figure.chart, failures=quantity.failures))
        for figure in figures
    ]
    return Section(title, figures=captioned, replaces=[quantity])
