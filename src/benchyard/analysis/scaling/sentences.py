"""A study in words: where efficiency falls under a half, the law, and what to doubt."""

import math
from collections.abc import Sequence

from benchyard.analysis.charts.quantities import note_on, with_bounds_note
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.scaling.study import ScalingSeries, SizeFigures, Study, plain_number
from benchyard.analysis.stats.scaling_laws import FEWEST_SIZES, PREDICTION_RISK, Law, Term
from benchyard.errors import shorten
from benchyard.text.printable import printable
from benchyard.text.units import counted

# How far beyond the largest measured size a law is followed unasked, or with no warning.
_FARTHEST_GROWTH = 8
_STEPS_PER_DOUBLING = 16
_HALF = 0.5 - 1e-9  # so that rounding cannot put exactly a half under it
_POOR_FIT = 0.25


def series_names(study: Study) -> list[str]:
    """What tells each series from the others. That of a lone series is empty."""
    own = {study.scaling.over, *study.growing_names}
    names = [name for name in varying_names([series.group for series in study.series]) if name not in own]
    return [printable(shorten(group_name(series.group, names), 120)) for series in study.series]


def findings(study: Study, series: ScalingSeries) -> list[str]:
    return [_half_efficiency(series), *_about_law(study, series)]


def named_findings(study: Study) -> list[str]:
    """A line for each series."""
    lines = []
    for name, series in zip(series_names(study), study.series, strict=True):
        text = " ".join(findings(study, series))
        lines.append(f"{name}: {text}" if name else text)
    return lines


def heading(study: Study) -> str:
    return f"{study.scaling.kind.capitalize()} scaling of {study.quantity.name} over {study.scaling.over}"


def speedup_name(study: Study) -> str:
    return "scaled speed-up" if study.scaling.kind == "weak" else "speed-up"


def legend(study: Study) -> list[str]:
    """What the figures are."""
    ratios = [figures.efficiency for series in study.series for figures in series.measured]
    text = (
        f"{speedup_name(study).capitalize()} and efficiency are against the fewest {study.scaling.over} with a result"
    )
    text += ", with 95% intervals." if any(ratio.low is not None for ratio in ratios) else "."
    lines = [note_on([study.quantity]), text]
    if not any(point.bound for point in study.quantity.points):
        lines[-1] = with_bounds_note(text, ratios)
    if any(figures.value.predicted for series in study.series for figures in series.figures):
        lines.append(f"Predictions come from the law, with {1 - PREDICTION_RISK:.0%} intervals.")
    return lines


def doubts(study: Study) -> list[str]:
    lines = [study.quantity.failures] if study.quantity.failures else []
    if missing := sum(point.middle is None for point in study.quantity.points):
        lines.append(f"Left out, with no value of {study.quantity.name}: {counted(missing, 'point')}.")
    return [*lines, *study.assumptions]


def _half_efficiency(series: ScalingSeries) -> str:
    known = [figures for figures in series.measured if figures.efficiency.middle is not None]
    if len(known) < 2:
        return "Only one size has a result."
    last_good = max(position for position, figures in enumerate(known) if _is_efficient(figures))
    over = series.scaling.over
    size = _size_text(known[last_good].size)
    dip = "" if all(map(_is_efficient, known[:last_good])) else " It also dips under a half at a smaller size."
    if last_good + 1 < len(known):
        return f"Efficiency falls under a half beyond {over}={size}.{_near_half(known[last_good : last_good + 2])}{dip}"
    text = f"Efficiency is a half or more at {over}={size}, the largest measured.{_near_half(known[-1:])}{dip}"
    if not series.fit:
        return text
    largest = known[-1].size
    for step in range(1, round(math.log2(_FARTHEST_GROWTH)) * _STEPS_PER_DOUBLING + 1):
        further = largest * 2 ** (step / _STEPS_PER_DOUBLING)
        if not _is_efficient(series.predict(further)):
            about = max(largest, float(f"{further:.2g}"))
            return f"{text} It is predicted to fall under a half at about {over}={_size_text(about)}."
    return f"{text} It is predicted to stay so up to {over}={_size_text(largest * _FARTHEST_GROWTH)} at least."


def _is_efficient(figures: SizeFigures) -> bool:
    return (figures.efficiency.middle or 0) >= _HALF


def _near_half(deciding: Sequence[SizeFigures]) -> str:
    for figures in deciding:
        if figures.efficiency.bound:
            return f" But that at {_size_text(figures.size)} is only a bound."
        if (figures.efficiency.low or 1) < _HALF < (figures.efficiency.high or 0):
            return f" But the interval at {_size_text(figures.size)} includes a half."
    return ""


def _about_law(study: Study, series: ScalingSeries) -> list[str]:
    fit = series.fit
    if not fit:
        return [f"No law and no prediction: they take {FEWEST_SIZES} sizes."]
    over = series.scaling.over
    formula = _formula(fit.law, over)
    if series.is_rate:
        formula = f"{over if series.scaling.kind == 'weak' else 1} / ({formula})"
    unit = f", in {printable(study.quantity.unit)}" if study.quantity.unit else ""
    lines = [
        f"Law: {study.quantity.name} = {formula}{unit}. It is off by at most {fit.worst_error:.1%} where measured."
    ]
    if series.scaling.kind == "strong" and fit.worst_error > _POOR_FIT:
        lines.append("That is a poor fit, so do not rely on its predictions.")
    if series.figures[-1].size > _FARTHEST_GROWTH * fit.sizes[-1]:
        lines.append(
            f"A prediction over {_FARTHEST_GROWTH} times the largest measured size is little more than a guess."
        )
    if any(size < series.measured[0].size for size in series.sizes_to_predict):
        lines.append("Sizes under the smallest measured are not predicted.")
    return lines


def _formula(law: Law, over: str) -> str:
    """Such as `96.2 / nodes + 1.5`."""
    return " + ".join(_term_text(term, over, law.smallest) for term in law.terms)


def _term_text(term: Term, over: str, smallest: float) -> str:
    coefficient = f"{float(f'{term.coefficient:.4g}'):.7g}"
    if term.power is None:
        argument = over if smallest == 1 else f"{over} / {plain_number(smallest)}"
        return f"{coefficient} * log2({argument})"
    power = round(abs(term.power), 3)
    if not power:
        return coefficient
    operator = "*" if term.power > 0 else "/"
    return f"{coefficient} {operator} {over}" + ("" if power == 1 else f"^{power:g}")


def _size_text(size: float) -> str:
    return str(plain_number(size))
