"""Scaling studies as text: a table for each series, with what it shows."""

from collections.abc import Sequence

from benchyard.analysis.charts.quantities import ChartPoint
from benchyard.analysis.data import bounds
from benchyard.analysis.scaling import sentences
from benchyard.analysis.scaling.study import ScalingSeries, Study
from benchyard.text.printable import printable
from benchyard.text.terminal_tables import encodable, table
from benchyard.text.units import readable, typical, with_interval


def as_text(studies: Sequence[Study], fit: int | None) -> str:
    parts = []
    for study in studies:
        task = f"{study.task}: " if len(studies) > 1 else ""
        for name, series in zip(sentences.series_names(study), study.series, strict=True):
            heading = task + sentences.heading(study) + (f", at {name}" if name else "")
            parts.append(_lines([heading]) + _table(study, series, fit) + _lines(sentences.findings(study, series)))
    notes = [note for study in studies for note in sentences.legend(study)]
    notes += [note for study in studies for note in sentences.doubts(study)]
    return "\n".join([*parts, _lines(list(dict.fromkeys(notes)))])


def _lines(texts: Sequence[str]) -> str:
    return "".join(f"{encodable(printable(text))}\n" for text in texts)


def _table(study: Study, series: ScalingSeries, fit: int | None) -> str:
    names = [study.scaling.over, *study.growing_names]
    unit = study.quantity.unit
    like = typical([figures.value.middle for figures in series.figures], unit)
    rows = []
    for figures in series.figures:
        point = figures.value
        labels = [point.labels.get(name, "-") for name in names]
        if point.predicted:
            labels = [f"{labels[0]} (predicted)", *["-"] * len(study.growing_names)]
        assert point.middle
        value = readable(point.middle, unit, like)
        if point.low is not None and point.high is not None:
            value = with_interval(point.middle, point.low, point.high, unit, like, is_range=point.is_range)
        ratios = [_ratio_text(figures.speedup, ".2f"), _ratio_text(figures.efficiency, ".0%")]
        rows.append([*labels, bounds.marked(value, point.bound), *ratios])
    return table([*names, study.quantity.name, sentences.speedup_name(study), "efficiency"], rows, len(names), fit)


def _ratio_text(point: ChartPoint, form: str) -> str:
    if point.middle is None:
        return "-"
    text = format(point.middle, form)
    if point.low is not None and point.high is not None:
        text += f" ({point.low:{form}} to {point.high:{form}})"
    return bounds.marked(text, point.bound)
