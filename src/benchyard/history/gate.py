"""`history --fail-if-worse`, which fails while a series is worse than it once was, and `--accept`, which ends that."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from benchyard.analysis.changes.findings import Level
from benchyard.analysis.changes.noise import FEWEST_VALUES
from benchyard.errors import InputError, Place
from benchyard.history.notes import listed
from benchyard.history.series import History, MetricSeries
from benchyard.store.accepted import Accepted
from benchyard.text.units import readable
from benchyard.text.values import spell

# Two levels differ only if they are this many standard errors apart. The gate is asked night after night about the
# same accepted level, which may rest on few values, so that takes more.
_STANDARD_ERRORS = 2.0
_STANDARD_ERRORS_IF_ACCEPTED = 3.0
# So that 105 is 5% above 100, whatever the rounding.
_ROUNDING = 1e-9
_MOST_NAMED = 10


@dataclass(frozen=True)
class Regression:
    """How much worse a series' latest level is than the best one that still counts."""

    series: MetricSeries
    best: Level
    latest: Level

    @property
    def share(self) -> float:
        return abs(self.latest.value - self.best.value) / abs(self.best.value) if self.best.value else math.inf

    def __str__(self) -> str:
        series = self.series
        amount = "worse" if math.isinf(self.share) else f"{self.share:.1%} worse"
        now = f"{readable(self.latest.value, series.info.unit)} since {series.entries[self.latest.first].label}"
        then = f"{readable(self.best.value, series.info.unit)} until {series.entries[self.best.last].label}"
        return f"{series.name} is {amount}: {now}, against {then}"


class HistoryGate:
    """Compares each series' latest level with its earlier ones, back to the last that the user accepted."""

    def __init__(self, history: History, accepted: Iterable[Accepted]) -> None:
        self._history = history
        self._series = [series for series in history.series if series.info.better]
        if not self._series:
            problem = "none of these metrics says which way is worse. Give it `better: lower` or `better: higher`."
            raise InputError(problem, Place("--metric"))
        self._accepted = defaultdict[str, list[Accepted]](list)
        for record in accepted:
            if record.over == history.over:
                self._accepted[_key(record)].append(record)

    def losses(self, limit: float) -> list[Regression]:
        """Those of at least the share `limit`, with the largest first."""
        found = filter(None, map(self._loss, self._series))
        return sorted((loss for loss in found if loss.share >= limit - _ROUNDING), key=lambda loss: -loss.share)

    def accept(self, losses: Sequence[Regression]) -> list[Accepted]:
        """Makes these latest levels the ones to compare with. The caller stores the records."""
        records = []
        for loss in losses:
            series = loss.series
            first = series.entries[loss.latest.first].key
            last = series.entries[loss.latest.last].key
            record = Accepted(
                series.task, series.site, series.params, series.metric, self._history.over, first, last, time.time()
            )
            self._accepted[_key(record)].append(record)
            records.append(record)
        return records

    def lines(self, limit: float) -> list[str]:
        """The outcome, the series that caused it, and those of which the gate cannot tell."""
        percent = f"{limit * 100:g}%"
        too_short = [series for series in self._series if not series.findings.levels]
        too_noisy = [series for series in self._series if limit and _is_too_noisy(series, limit)]
        losses = self.losses(limit)
        if losses:
            lines = [f"The gate fails: {len(losses):,} of {len(self._series):,} series lost {percent} or more."]
            lines += loss_lines(losses)
            lines.append("If that is intended, run the same command once with --accept.")
        elif len(too_short) + len(too_noisy) == len(self._series):
            lines = [f"The gate cannot tell yet whether anything lost {percent}, and so does not fail."]
        else:
            lines = [f"The gate passes: no series was found to have lost {percent} or more."]
        if too_short:
            most = max(len(series.measured) for series in too_short)
            lines.append(f"Too few values to tell, {most} where {FEWEST_VALUES} are needed: {listed(too_short)}.")
        if too_noisy:
            lines.append(f"Too noisy to show a loss of {percent} with so few values: {listed(too_noisy)}.")
        if undirected := [series for series in self._history.series if not series.info.better]:
            lines.append(f"Not checked, for want of `better`: {listed(undirected)}.")
        return lines

    def _loss(self, series: MetricSeries) -> Regression | None:
        current = next((index for index, entry in enumerate(series.entries) if entry.is_current), len(series.entries))
        levels = [level for level in series.findings.levels if level.first <= current]
        if not levels:
            return None
        latest = levels[-1]
        sign = series.info.worse_sign
        better = []
        for level, standard_errors in self._references(series, levels):
            margin = standard_errors * math.hypot(level.standard_error, latest.standard_error)
            if sign * (latest.value - level.value) > margin:
                better.append(level)
        return Regression(series, min(better, key=lambda level: sign * level.value), latest) if better else None

    def _references(self, series: MetricSeries, levels: Sequence[Level]) -> Iterator[tuple[Level, float]]:
        """The levels to compare the last with, and by how many standard errors it must differ from each.

        An accepted level is the values that it had then. So it does not matter where later values move its change.
        """
        accepted = self._accepted_level(series, levels[-1].noise)
        if accepted:
            yield accepted, _STANDARD_ERRORS_IF_ACCEPTED
        for level in levels[:-1]:
            if not accepted or (level.first + level.last) / 2 > accepted.last:
                yield level, _STANDARD_ERRORS

    def _accepted_level(self, series: MetricSeries, noise: float) -> Level | None:
        """The latest one. A range of commits moves on, so it may have lost some of a level's entries, or all."""
        indexes = {entry.key: index for index, entry in enumerate(series.entries)}
        levels = []
        for record in self._accepted.get(_key(series), ()):
            if record.first not in indexes and record.last not in indexes:
                continue
            first = indexes.get(record.first, 0)
            last = indexes.get(record.last, first)
            values = [series.value_at(index) for index in series.measured if first <= index <= last]
            if values:
                levels.append(Level(first, last, statistics.median(values), noise, noise / math.sqrt(len(values))))
        return max(levels, key=lambda level: (level.last, level.first), default=None)


def loss_lines(losses: Sequence[Regression]) -> list[str]:
    lines = [f"  {loss}" for loss in losses[:_MOST_NAMED]]
    if len(losses) > _MOST_NAMED:
        lines.append(f"  ... and {len(losses) - _MOST_NAMED:,} more")
    return lines


def _key(series: MetricSeries | Accepted) -> str:
    params = sorted((name, spell(value)) for name, value in series.params.items())
    return repr([series.task, series.site, params, series.metric])


def _is_too_noisy(series: MetricSeries, limit: float) -> bool:
    findings = series.findings
    return bool(findings.levels) and findings.resolution > limit * abs(findings.levels[-1].value)
