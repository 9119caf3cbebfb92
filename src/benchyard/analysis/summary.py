"""Statistics per point, over the runs that passed."""

import math
import statistics
from collections.abc import Collection, Iterator, Sequence

from benchyard.analysis import samples
from benchyard.analysis.estimates import RISK, t_quantile
from benchyard.analysis.rows import Row, View


def summarise(
    view: View, metrics: Collection[str] = (), where: str | None = None, by: Sequence[str] = ()
) -> Iterator[Row]:
    for group in samples.chosen(view, metrics, where, by)[1]:
        head = {"task": group.task, "site": group.site, "params": group.params, "metric": group.metric}
        yield {**head, "n": len(group.samples), "of": group.of, **describe(group.values)}


def describe(values: Sequence[float]) -> dict[str, float | None]:
    """The interval is Student's, for the mean, at 95%. One value has no spread, and none has no figures at all."""
    figures: dict[str, float | None] = dict.fromkeys(("mean", "median", "stdev", "min", "max", "ci_low", "ci_high"))
    if values:
        mean = samples.mean(values)
        figures.update(mean=mean, median=statistics.median(values), min=min(values), max=max(values))
    if len(values) > 1:
        stdev = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
        margin = stdev and t_quantile(len(values) - 1, RISK) * stdev / math.sqrt(len(values))
        figures.update(stdev=stdev, ci_low=mean - margin, ci_high=mean + margin)
    return {name: value if value is None or math.isfinite(value) else None for name, value in figures.items()}
