"""Signs that the conditions, and not the program, shaped the figures. Each must be both sure and large to be told."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median
from typing import Literal, NamedTuple

from benchyard.analysis.data import grouping
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.metric_info import direction_word
from benchyard.analysis.data.samples import Sample, SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats import estimates
from benchyard.errors import shorten
from benchyard.text.units import counted, factor

# The chance that a test cries wolf in a whole campaign, before its finding must also be large.
_RISK = 0.005
_FAR = math.log(1.25)
_NOTABLE = math.log(1.05)
_MOST_HOSTS = 5


@dataclass(frozen=True)
class Finding:
    """`sentence` says what was seen, and `advice` what to try. `runs` are the ids of the runs concerned."""

    kind: Literal["host", "first", "outliers", "drift"]
    sentence: str
    advice: str
    runs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.sentence} {self.advice}"


class _Run(NamedTuple):
    """`cost` is the logarithm of the value, turned so that higher is worse."""

    cost: float
    sample: Sample


@dataclass
class _Series:
    """A point's runs from one call of `run`, in the order in which they began."""

    group: SampleGroup
    runs: list[_Run]


def diagnose(view: ResultsView, metric: str = "wall_s") -> list[Finding]:
    """Slow hosts, slow first runs, outliers and drift. A run that one of them explains is kept from the later ones."""
    repeated = [run_settings.repeat > 1 or run_settings.adaptive for run_settings in view.plan.run_settings]
    series = []
    points = [point for point in view.points if repeated[point.run_settings]]
    for group in grouping.groups(dataclasses.replace(view, points=points), [metric]):
        if len(group.samples) > 1 and min(group.values) > 0:
            by_snapshot = defaultdict(list)
            turn = -1 if group.info.better == "higher" else 1
            for sample in sorted(group.samples, key=lambda sample: (sample.run.started or 0, sample.repeat)):
                if not sample.bound:
                    run = _Run(turn * math.log(sample.value), sample)
                    by_snapshot[snapshot_of(view.journal_state, sample.run.id)].append(run)
            series += [_Series(group, runs) for runs in by_snapshot.values()]
    doctor = _Doctor(view, metric, series)
    return [*doctor.hosts(), *doctor.first_runs(), *doctor.outliers(), *doctor.drift()]


def _ids(runs: Sequence[_Run]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(run.sample.run.id for run in runs))


def _stands_out(cost: float, others: Sequence[float], risk: float) -> bool:
    """Whether it lies outside the interval that the others predict for one more value."""
    middle = fmean(others)
    count = len(others)
    spread = math.hypot(*(other - middle for other in others)) * math.sqrt((1 + 1 / count) / (count - 1))
    return abs(cost - middle) > spread * estimates.t_quantile(count - 1, risk)


def _change(costs: Sequence[float]) -> float:
    third = max(1, len(costs) // 3)
    return median(costs[-third:]) - median(costs[:third])


class _Doctor:
    def __init__(self, view: ResultsView, metric: str, series: list[_Series]) -> None:
        self._view = view
        self._metric = metric
        self._series = series

    def _size(self, cost: float) -> str:
        higher = (cost > 0) != (self._series[0].group.info.better == "higher")
        return f"{factor(math.exp(min(700, abs(cost))))} times {direction_word(self._metric, higher)}" + (
            f" in {self._metric}" * (self._metric != "wall_s")
        )

    def _at(self, group: SampleGroup) -> str:
        name = group_name(group, varying_names([each.group for each in self._series]))
        return f" of {shorten(name.removeprefix('command='), 80)}" * bool(name)

    def _remove(self, runs: Sequence[_Run]) -> None:
        gone = {id(run) for run in runs}
        for each in self._series:
            each.runs = [run for run in each.runs if id(run) not in gone]

    def hosts(self) -> Iterator[Finding]:
        """Ranks within each point, summed by host: van Elteren's test."""
        sums = defaultdict[str, float](float)
        variances = defaultdict[str, float](float)
        shared = defaultdict[str, list[list[_Run]]](list)
        for each in self._series:
            runs = [run for run in each.runs if len(run.sample.run.hosts) == 1]
            if len({run.sample.run.hosts for run in runs}) < 2:
                continue
            ranks = estimates.ranks([run.cost for run in runs])
            by_host = defaultdict(list)
            spread = sum(rank * rank for rank in ranks) / (len(runs) * (len(runs) - 1))
            for run, rank in zip(runs, ranks, strict=True):
                by_host[run.sample.run.hosts[0]].append(rank)
            for host, own in by_host.items():
                sums[host] += sum(own)
                variances[host] += spread * len(own) * (len(runs) - len(own))
                shared[host].append(runs)
        limit = NormalDist().inv_cdf(1 - 2 * _RISK / max(1, len(sums)))
        slow = []
        for host in (host for host in sums if sums[host] > limit * math.sqrt(variances[host])):
            lags = []
            own_runs = []
            for runs in shared[host]:
                peers = median(run.cost for run in runs if run.sample.run.hosts[0] != host)
                own_runs += (mine := [run for run in runs if run.sample.run.hosts[0] == host])
                lags += [run.cost - peers for run in mine]
            if median(lags) > _NOTABLE:
                slow.append((median(lags), host, own_runs))
        for lag, host, runs in sorted(slow, key=lambda each: -each[0])[:_MOST_HOSTS]:
            seen = f"Host {host} is {self._size(lag)} than its peers at the same points, over {len(_ids(runs)):,} runs."
            yield Finding("host", seen, "Leave it out of the site, then run with --fresh.", _ids(runs))
        self._remove([run for _, _, runs in slow for run in runs])

    def first_runs(self) -> Iterator[Finding]:
        long = [each for each in self._series if len(each.runs) > 3]
        found = []
        for each in long:
            first, *later = (run.cost for run in each.runs)
            if first - median(later) > _FAR and first > max(later) and _stands_out(first, later, _RISK / len(long)):
                found.append((first - median(later), each))
        if found:
            lag, worst = max(found, key=lambda pair: pair[0])
            runs = [each.runs[0] for _, each in found]
            points = len({id(each.group.point) for _, each in found})
            seen = f"The first run{self._at(worst.group)} was {self._size(lag)} than the rest"
            seen += f", and it stood out at {counted(points - 1, 'more point')}" * (points > 1)
            warmup = self._view.plan.run_settings[worst.group.point.run_settings].warmup + 1
            option = f"--warmup {warmup}" if self._has_no_file() else f"`warmup: {warmup}`"
            advice = f"If caches should be warm, try {option}; if cold, `tune: {{drop_caches: true}}`."
            yield Finding("first", f"{seen}.", advice, _ids(runs))
            self._remove(runs)

    def _has_no_file(self) -> bool:
        return any(snapshot.command[:1] == ["-c"] for snapshot in self._view.journal_state.snapshots[-1:])

    def outliers(self) -> Iterator[Finding]:
        long = [each for each in self._series if len(each.runs) > 4]
        total = sum(len(each.runs) for each in long)
        found = []
        for each in long:
            middle = median(run.cost for run in each.runs)
            reach = max(_FAR, 10 * median(abs(run.cost - middle) for run in each.runs))
            usual = [run.cost for run in each.runs if abs(run.cost - middle) <= reach]
            for run in each.runs if 3 < len(usual) < len(each.runs) else ():
                if abs(run.cost - middle) > reach and _stands_out(run.cost, usual, _RISK / total):
                    found.append((run.cost - middle, run, each.group))
        if found:
            lag, worst, group = max(found, key=lambda each: abs(each[0]))
            ids = _ids(runs := [run for _, run, _ in found])
            seen = f"Run {worst.sample.run.id}{self._at(group)} was {self._size(lag)} than is usual there"
            seen += f", the furthest of {len(ids):,} outliers." if len(ids) > 1 else "."
            advice = "Medians hide outliers. To avoid them, try an idle host or `resources: {exclusive: true}`."
            yield Finding("outliers", seen, advice, ids)
            self._remove(runs)

    def drift(self) -> Iterator[Finding]:
        """A whole site's points together; failing that, each by itself."""
        sites = defaultdict(list)
        for each in (each for each in self._series if len(each.runs) > 2):
            sites[each.group.site].append(each)
        for site, some in sites.items():
            costs = [[run.cost for run in each.runs] for each in some]
            risk = _RISK / len(sites)
            changes = [_change(each) for each in costs]
            if abs(change := median(changes)) > _NOTABLE and estimates.trend(costs, risk) * change > 0:
                at = f" on {site}" * (len(sites) > 1)
                advice = "Pairing by round cancels this in `compare`, but not in medians. "
            else:
                long = [at for at, each in enumerate(costs) if len(each) >= 12]
                large = sorted((at for at in long if abs(changes[at]) > _NOTABLE), key=lambda at: -abs(changes[at]))
                alone = next((at for at in large if estimates.trend([costs[at]], risk / len(long) / 5)), None)
                if alone is None:
                    continue
                some, change, at = [some[alone]], changes[alone], self._at(some[alone].group)
                advice = "See whether each run leaves something behind for the next. "
            advice += "Try `tune: {turbo: false, settle: 5s}`." if change > 0 else "Try more `warmup`."
            seen = f"The last runs{at} were {self._size(change)} than the first."
            yield Finding("drift", seen, advice, _ids([run for each in some for run in each.runs]))
