"""The charts of a study: the metric, the speed-up and the efficiency, each over the size."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace

from benchyard.analysis.charts import drawing, layouts, pictures, sweep_charts
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.drawing import Chart
from benchyard.analysis.charts.layouts import Layout
from benchyard.analysis.charts.quantities import ChartPoint, Quantity, make_axis, varying_axes
from benchyard.analysis.scaling import sentences
from benchyard.analysis.scaling.study import SizeFigures, Study, multiplied
from benchyard.errors import InputError

_MOST_SERIES_IN_WORDS = 4
_SUBTITLE_LETTERS = 85  # in one line


def study_figures(study: Study, with_findings: bool = True) -> list[Figure]:
    """Raises InputError if the series are too many to tell apart."""
    values = replace(study.quantity, points=_points(study, lambda found: found.value))
    speedups = Quantity(sentences.speedup_name(study), _points(study, lambda found: found.speedup), None, "higher")
    efficiencies = Quantity(
        "efficiency", _points(study, lambda found: multiplied(found.efficiency, 100)), "%", "higher"
    )
    layout = _layout(study, values)
    if not layout.is_legible:
        raise InputError(f"{len(study.series):,} series are too many for one chart. Choose some with --where.")

    over = study.scaling.over
    value_legend, *ratio_legend = sentences.legend(study)
    if any(point.predicted for point in values.points):
        value_legend += " Hollow dots are predictions."
    ratio_note = " ".join([*ratio_legend, f"The dashed grey line is perfect {study.scaling.kind} scaling."])
    findings = sentences.named_findings(study) if with_findings and len(study.series) <= _MOST_SERIES_IN_WORDS else []
    return [
        Figure(sentences.heading(study), " ".join([value_legend, *findings]), sweep_charts.draw(values, layout)),
        Figure(
            f"{speedups.name.capitalize()} over {over}", ratio_note, sweep_charts.draw(speedups, layout, ideal=True)
        ),
        Figure(f"Efficiency over {over}", ratio_note, sweep_charts.draw(efficiencies, layout, ideal=True)),
    ]


def chart(studies: Sequence[Study]) -> Chart:
    """All figures in one picture, each under its note."""
    charts = []
    doubts: list[str] = []
    for study in studies:
        task = f"{study.task}: " if len(studies) > 1 else ""
        for figure in study_figures(study):
            title = {"text": task + figure.title, "subtitle": textwrap.wrap(figure.note, _SUBTITLE_LETTERS)}
            charts.append(figure.chart.properties(title=title))
        doubts += [task + doubt for doubt in sentences.doubts(study)]
    has_panels = any(isinstance(part, drawing.Panels) for part in charts)
    whole = drawing.Several(concat=charts, columns=1 if has_panels else 3)
    if len(studies) > 1:
        whole = whole.resolve_scale(color="independent", shape="independent")
    return pictures.themed(drawing.captioned(whole, failures=" ".join(doubts)))


def _points(study: Study, pick: Callable[[SizeFigures], ChartPoint]) -> list[ChartPoint]:
    """Without the names that vary with the size, as a predicted point has no values for those."""
    points = []
    for series in study.series:
        for point in map(pick, series.figures):
            labels = {name: text for name, text in point.labels.items() if name not in study.growing_names}
            points.append(replace(point, labels=labels))
    return points


def _layout(study: Study, values: Quantity) -> Layout:
    """The first way in which series differ gets the colours, and the others the panels."""
    over = study.scaling.over
    first_points = {id(series.measured[0].value.group) for series in study.series}
    one_of_each = [
        replace(point, labels={name: text for name, text in point.labels.items() if name != over})
        for point in values.points
        if id(point.group) in first_points
    ]
    axes = varying_axes(replace(values, points=one_of_each))
    axes.sort(key=lambda axis: (len(axis.levels) > len(pictures.COLOURS), -len(axis.levels)))
    return Layout("lines", make_axis(values, [over]), next(iter(axes), None), layouts.merged(values, axes[1:]))
