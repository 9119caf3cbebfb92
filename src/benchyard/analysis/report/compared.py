"""The section that compares points with a baseline, or new results with old ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchyard.analysis.charts import dot_charts, drawing, quantities
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.quantities import ChartPoint, Quantity
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import bounds
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.report import tables
from benchyard.analysis.report.section import Section, SectionTable
from benchyard.analysis.stats.summary import median
from benchyard.analysis.wording.baseline_answer import worst_first

_MOST_RATIOS_DRAWN = 30
_MOST_RATIOS_KEPT = 2000  # for the controls to choose from
_MOST_CHARTS = 12


@dataclass(frozen=True)
class Compared:
    """Comparisons, with all that is said about them."""

    comparisons: Sequence[Comparison]
    answer: Sequence[str]
    notes: Sequence[str]
    baseline: str | None = None  # the expression
    old_name: str | None = None  # as the user wrote it, where new results are compared with old ones
    gate_lines: Sequence[str] = ()  # the verdict of --fail-if-worse
    has_gate_failed: bool = False


def section(compared: Compared) -> Section:
    ordered = worst_first(compared.comparisons)
    title = "New against old" if compared.old_name else f"Against {compared.baseline or 'the best'}"
    note = "The worst come first. The two values are medians. The ratio is worked out from the runs themselves."
    figures = list(ratio_figures(ordered, "the old results" if compared.old_name else "the baseline"))
    notes = list(compared.notes)
    if len(figures) > _MOST_CHARTS:
        notes.append(f"Only {_MOST_CHARTS} of the {len(figures)} metrics have a chart. Choose others with `--metric`.")
    table = SectionTable("", _columns(ordered, compared), note)
    return Section(title, figures=figures[:_MOST_CHARTS], tables=[table], notes=notes, tables_first=True)


def _columns(comparisons: Sequence[Comparison], compared: Compared) -> list[tables.Column]:
    """The metric and the baseline have a column only where that adds something."""
    columns = tables.label_columns([quantities.labels_of(comparison.group) for comparison in comparisons])
    metrics = [comparison.group.metric for comparison in comparisons]
    columns.append(tables.text_column("metric", metrics, heads_row=True))
    baselines = [comparison.match.base_name for comparison in comparisons]
    if len(set(baselines) - {""}) > 1 or not (compared.baseline or compared.old_name):
        columns.append(tables.text_column("against", baselines, minor=True))
    base_name, own_name = ("old", "new") if compared.old_name else ("baseline", "median")
    ratios = tables.number_column(
        "ratio",
        None,
        [comparison.ratio for comparison in comparisons],
        lows=[comparison.ratio_low for comparison in comparisons],
        highs=[comparison.ratio_high for comparison in comparisons],
        before=[bounds.marked("", comparison.bound) for comparison in comparisons],
    )
    return [
        *columns,
        _median_column(base_name, [comparison.base for comparison in comparisons]),
        _median_column(own_name, [comparison.group for comparison in comparisons]),
        ratios,
        tables.text_column("verdict", [comparison.verdict for comparison in comparisons], badge=True),
        tables.text_column("change", [comparison.sentence for comparison in comparisons], wraps=True),
    ]


def _median_column(name: str, groups: Sequence[SampleGroup | None]) -> tables.Column:
    return tables.mixed_unit_column(
        name,
        [median(group.values).value if group and group.samples else None for group in groups],
        [group.info.unit if group else None for group in groups],
        before=[bounds.marked("", group.bound) if group else "" for group in groups],
    )


def ratio_figures(comparisons: Sequence[Comparison], against: str = "the baseline") -> Iterator[Figure]:
    """A figure for each metric that has ratios."""
    by_metric: dict[str, list[Comparison]] = {}
    for comparison in comparisons:
        if comparison.ratio:
            by_metric.setdefault(comparison.group.metric, []).append(comparison)
    for metric, with_ratio in by_metric.items():
        yield _ratio_figure(metric, with_ratio, against)


def _ratio_figure(metric: str, comparisons: Sequence[Comparison], against: str) -> Figure:
    by_size = sorted(comparisons, key=lambda comparison: -dot_charts.change_size(comparison.ratio))
    largest = set(map(id, by_size[:_MOST_RATIOS_KEPT]))
    kept = [comparison for comparison in comparisons if id(comparison) in largest]
    points = list(map(_ratio_point, kept))
    note = "The intervals all hold together, 95 times in 100."
    if len(kept) > _MOST_RATIOS_DRAWN:
        note += f" At most {_MOST_RATIOS_DRAWN} points are drawn: those that changed most."
    if len(kept) < len(comparisons):
        note += f" The controls choose only among the {len(kept):,} largest changes."
    if any(point.low is None for point in points):
        note += " A dot alone has no interval."
    git_names = quantities.git_names(comparison.group for comparison in kept)
    verdicts = [comparison.verdict for comparison in kept]
    chart = dot_charts.ratios(Quantity(metric, points, git_names=git_names), verdicts)
    sides = [side for comparison in kept for side in comparison.match.sides]
    chart = drawing.captioned(chart, failures=quantities.failures_note(sides))
    note = quantities.with_bounds_note(note, points)
    return Figure(f"{metric} against {against}", note, chart, most_rows=_MOST_RATIOS_DRAWN)


def _ratio_point(comparison: Comparison) -> ChartPoint:
    labels = quantities.labels_of(comparison.group)
    return ChartPoint(labels, comparison.ratio, comparison.ratio_low, comparison.ratio_high, bound=comparison.bound)
