"""Signs that the conditions, and not the program, shaped the figures. Only what is both sure and large is reported."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from benchyard.analysis.data import grouping
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.metric_info import MetricInfo, directed, direction_word, metric_infos
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.outliers import FAR, stands_out, usual_range
from benchyard.analysis.stats.ranks import high_labels, trend
from benchyard.errors import shorten
from benchyard.model.records import Ended
from benchyard.text import hostlist
from benchyard.text.units import counted, factor

# The chance that one test gives a false alarm in a whole campaign, before its finding must also be large.
_RISK = 0.005
_NOTABLE = math.log(1.05)
_LARGEST_COST = 700  # `math.exp` overflows a little above this
_MOST_HOSTS_NAMED = 5
# The fewest runs of a point that each test takes.
_FEWEST_FOR_FIRST_RUN = 4
_FEWEST_FOR_OUTLIERS = 5
_FEWEST_FOR_SITE_DRIFT = 3
_FEWEST_FOR_POINT_DRIFT = 12


@dataclass(frozen=True)
class Finding:
    """One sign that the figures are not to be relied on."""

    kind: Literal["host", "first", "outliers", "drift"]
    sentence: str  # what was seen
    advice: str  # what to try
    runs: tuple[str, ...]  # the ids of the runs concerned
    hosts: tuple[str, ...] = ()  # those that it calls slow

    def __str__(self) -> str:
        return f"{self.sentence} {self.advice}"


class _RunCost(NamedTuple):
    """One run's value, in the form that the tests take."""

    cost: float  # the logarithm of the value, with the sign that makes higher worse
    ended: Ended

    @property
    def host(self) -> str:
        return self.ended.hosts[0]


@dataclass
class _RunSequence:
    """A point's runs from one snapshot, in the order in which they began."""

    group: SampleGroup
    runs: list[_RunCost]

    @property
    def costs(self) -> list[float]:
        return [run.cost for run in self.runs]

    @property
    def change(self) -> float:
        """The median cost of the last third of the runs, less that of the first third."""
        costs = self.costs
        third = max(1, len(costs) // 3)
        return median(costs[-third:]) - median(costs[:third])


class _SlowHost(NamedTuple):
    """A host whose runs cost more than those of the other hosts."""

    host: str
    excess_cost: float
    run_ids: tuple[str, ...]


class _OddRun(NamedTuple):
    """A run whose cost is far from that of the others at its point."""

    run: _RunCost
    excess_cost: float
    group: SampleGroup


def diagnose(view: ResultsView, metric: str = "wall_s") -> list[Finding]:
    """Slow hosts, slow first runs, outliers and drift. A run that one of them explains is kept from the later ones."""
    return _diagnose(view, metric, named_hosts=())


def diagnose_all(view: ResultsView, metrics: Sequence[str] = ("wall_s",)) -> list[Finding]:
    """The findings on these metrics, and the slow hosts by any other of the campaign's own. Hosts come first.

    What disturbs one metric mostly disturbs the next too, so each host and each other kind of finding is told once.
    The hosts that have missed an expectation are left out, since the answer names them.
    """
    named_hosts = _bad_hosts(view)
    findings: list[Finding] = []
    for metric in dict.fromkeys([*metrics, *_metrics_that_may_show_hosts(view)]):
        if metric in metrics:
            new = _diagnose(view, metric, named_hosts)
        else:
            new = list(_Diagnosis(view, metric, _run_sequences(view, metric)).slow_hosts(named_hosts))
        told = {finding.kind for finding in findings}
        findings += [finding for finding in new if finding.kind == "host" or finding.kind not in told]
        named_hosts.update(host for finding in new for host in finding.hosts)
    return sorted(findings, key=lambda finding: finding.kind != "host")


def _diagnose(view: ResultsView, metric: str, named_hosts: Collection[str]) -> list[Finding]:
    tests = _Diagnosis(view, metric, _run_sequences(view, metric))
    return [*tests.slow_hosts(named_hosts), *tests.slow_first_runs(), *tests.outliers(), *tests.drift()]


def _bad_hosts(view: ResultsView) -> set[str]:
    if not view.misses():
        return set()
    from benchyard.analysis.acceptance.verdicts import Acceptance

    sources = view.sources().values() or [view]
    return {verdict.hosts[0] for own in sources for verdict in Acceptance(own).hosts("bad")}


def _metrics_that_may_show_hosts(view: ResultsView) -> list[str]:
    hosts = {host for _, run in view.journal_state.known_runs() if run.last for host in run.last.hosts}
    if len(hosts) < 2:
        return []
    own = [metric.name for settings in view.plan.run_settings for metric in settings.rules.metrics]
    return [*directed(view.plan), *own]


def _run_sequences(view: ResultsView, metric: str) -> list[_RunSequence]:
    """The sequences of the repeated points whose values are all above zero. Values that are bounds are left out."""
    is_repeated = [settings.repeat > 1 or settings.adaptive for settings in view.plan.run_settings]
    points = [point for point in view.points if is_repeated[point.run_settings]]
    sequences = []
    for group in grouping.groups(dataclasses.replace(view, points=points), [metric]):
        if len(group.samples) < 2 or min(group.values) <= 0:
            continue
        worse_sign = group.info.worse_sign
        by_snapshot = defaultdict(list)
        for sample in sorted(group.samples, key=lambda sample: (sample.run.started or 0, sample.repeat)):
            if not sample.bound:
                snapshot = snapshot_of(view.journal_state, sample.run.id)
                by_snapshot[snapshot].append(_RunCost(worse_sign * math.log(sample.value), sample.run))
        sequences += [_RunSequence(group, runs) for runs in by_snapshot.values()]
    return sequences


def _ids(runs: Sequence[_RunCost]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(run.ended.id for run in runs))


def _against_its_peers(host: str, strata: Sequence[Sequence[_RunCost]]) -> _SlowHost:
    """The host's runs, and their median excess over the other hosts' runs at the same points."""
    own_runs = []
    excesses = []
    for runs in strata:
        own = [run for run in runs if run.host == host]
        if own:
            cost_of_peers = median(run.cost for run in runs if run.host != host)
            excesses += [run.cost - cost_of_peers for run in own]
            own_runs += own
    return _SlowHost(host, median(excesses), _ids(own_runs))


def _drifting_sequence(sequences: Sequence[_RunSequence], risk: float) -> _RunSequence | None:
    """Of the sequences that drift by themselves, the one that changes most."""
    long = [sequence for sequence in sequences if len(sequence.runs) >= _FEWEST_FOR_POINT_DRIFT]
    changing = [sequence for sequence in long if abs(sequence.change) > _NOTABLE]
    for sequence in sorted(changing, key=lambda sequence: -abs(sequence.change)):
        # This is a second look at the same runs, so it gets only a fifth of the risk.
        if trend([sequence.costs], risk / len(long) / 5):
            return sequence
    return None


class _Diagnosis:
    """Runs the tests on one metric, and words their findings. Each removes the runs that it explains."""

    def __init__(self, view: ResultsView, metric: str, sequences: list[_RunSequence]) -> None:
        self._view = view
        self._metric = metric
        self._sequences = sequences
        self._info = sequences[0].group.info if sequences else metric_infos(view.plan).get(metric, MetricInfo())

    def slow_hosts(self, named_hosts: Collection[str]) -> Iterator[Finding]:
        """Those that are not among `named_hosts`. The worst few get a finding each, and the rest share one."""
        ranking_high = self._hosts_that_rank_high()
        ids = {run_id for slow in ranking_high for run_id in slow.run_ids}
        self._remove([run for sequence in self._sequences for run in sequence.runs if run.ended.id in ids])
        by_host = {slow.host: slow for slow in (*self._outlying_hosts(), *ranking_high) if slow.host not in named_hosts}
        slow_hosts = sorted(by_host.values(), key=lambda slow: -abs(slow.excess_cost))
        advice = self._advice_on_slow_host()
        for slow in slow_hosts[:_MOST_HOSTS_NAMED]:
            size = self._size(slow.excess_cost)
            runs = counted(len(slow.run_ids), "run")
            seen = f"Host {slow.host} is {size} than its peers at the same points, over {runs}."
            yield Finding("host", seen, advice, slow.run_ids, (slow.host,))
        if rest := slow_hosts[_MOST_HOSTS_NAMED:]:
            hosts = tuple(slow.host for slow in rest)
            seen = f"These hosts stand out in {self._metric} too: {shorten(hostlist.fold(hosts), 200)}."
            run_ids = tuple(dict.fromkeys(run_id for slow in rest for run_id in slow.run_ids))
            yield Finding("host", seen, "`benchyard summary --by host` has their figures.", run_ids, hosts)

    def _advice_on_slow_host(self) -> str:
        plan = self._view.plan
        if not self._info.by and not any(task.host_params for task in plan.tasks):
            return "Leave it out of the site, then run with --fresh."
        checked = {expectation.metric for settings in plan.run_settings for expectation in settings.expectations}
        if self._metric in checked:
            return "To fail such runs, make the metric's `expect` stricter."
        return "To fail such runs, give the metric `expect: {value: peers, tolerance: 5%}`."

    def _outlying_hosts(self) -> list[_SlowHost]:
        """Where each host has points or rows of its own, so that no point has runs on several."""
        if not self._info.by and not self._view.may_test_hosts:
            return []
        from benchyard.analysis.acceptance.slow_hosts import outlying_hosts

        sources = self._view.sources().values() or [self._view]
        found = [outlying for own in sources for outlying in outlying_hosts(own, self._metric)]
        return [_SlowHost(one.host, one.log_ratio * self._info.worse_sign, one.runs) for one in found]

    def _hosts_that_rank_high(self) -> list[_SlowHost]:
        """Van Elteren's rank test, over the points that ran on several hosts."""
        strata = []
        for sequence in self._sequences:
            runs = [run for run in sequence.runs if len(run.ended.hosts) == 1]
            if len({run.host for run in runs}) > 1:
                strata.append(runs)
        labelled = ([(run.host, run.cost) for run in runs] for runs in strata)
        ranking_high = [_against_its_peers(host, strata) for host in high_labels(labelled, 2 * _RISK)]
        return [slow for slow in ranking_high if slow.excess_cost > _NOTABLE]

    def slow_first_runs(self) -> Iterator[Finding]:
        """A first run that is the worst by far, and outside the prediction interval of the later ones."""
        long = self._with_at_least(_FEWEST_FOR_FIRST_RUN)
        slow = []
        for sequence in long:
            first, *later = sequence.costs
            excess = first - median(later)
            if excess > FAR and first > max(later) and stands_out(first, later, _RISK / len(long)):
                slow.append(_OddRun(sequence.runs[0], excess, sequence.group))
        if not slow:
            return
        worst = max(slow, key=lambda odd: odd.excess_cost)
        seen = f"The first run{self._of_point(worst.group)} was {self._size(worst.excess_cost)} than the rest"
        other_points = len({id(odd.group.point) for odd in slow}) - 1
        if other_points:
            seen += f", and it stood out at {counted(other_points, 'more point')}"
        warmup = self._view.plan.settings_of(worst.group.point).warmup + 1
        option = f"--warmup {warmup}" if self._has_no_campaign_file() else f"`warmup: {warmup}`"
        advice = f"If caches should be warm, try {option}; if cold, `tune: {{drop_caches: true}}`."
        runs = [odd.run for odd in slow]
        yield Finding("first", f"{seen}.", advice, _ids(runs))
        self._remove(runs)

    def outliers(self) -> Iterator[Finding]:
        """Runs that are far from the median, and outside the prediction interval of the usual ones."""
        long = self._with_at_least(_FEWEST_FOR_OUTLIERS)
        run_count = sum(len(sequence.runs) for sequence in long)
        outliers = []
        for sequence in long:
            costs = sequence.costs
            usual = usual_range(costs)
            usual_costs = list(filter(usual.contains, costs))
            if not _FEWEST_FOR_OUTLIERS - 1 <= len(usual_costs) < len(costs):
                continue
            for run in sequence.runs:
                if not usual.contains(run.cost) and stands_out(run.cost, usual_costs, _RISK / run_count):
                    outliers.append(_OddRun(run, run.cost - usual.median, sequence.group))
        if not outliers:
            return
        worst = max(outliers, key=lambda odd: abs(odd.excess_cost))
        runs = [odd.run for odd in outliers]
        ids = _ids(runs)
        size = self._size(worst.excess_cost)
        seen = f"Run {worst.run.ended.id}{self._of_point(worst.group)} was {size} than is usual there"
        if len(ids) > 1:
            seen += f", the furthest of {len(ids):,} outliers"
        advice = "Medians hide outliers. To avoid them, try an idle host or `resources: {exclusive: true}`."
        yield Finding("outliers", f"{seen}.", advice, ids)
        self._remove(runs)

    def drift(self) -> Iterator[Finding]:
        """Spearman's test for a trend: of a whole site's points together, and failing that, of each by itself."""
        by_site = defaultdict(list)
        for sequence in self._with_at_least(_FEWEST_FOR_SITE_DRIFT):
            by_site[sequence.group.site].append(sequence)
        for site, sequences in by_site.items():
            risk = _RISK / len(by_site)
            change = median(sequence.change for sequence in sequences)
            if abs(change) > _NOTABLE and trend([sequence.costs for sequence in sequences], risk) * change > 0:
                place = f" on {site}" if len(by_site) > 1 else ""
                advice = "The ratios allow for this, but the medians do not."
                yield self._drift_finding(sequences, change, place, advice)
            elif drifting := _drifting_sequence(sequences, risk):
                advice = "See whether each run leaves something behind for the next."
                yield self._drift_finding([drifting], drifting.change, self._of_point(drifting.group), advice)

    def _drift_finding(self, sequences: Sequence[_RunSequence], change: float, place: str, advice: str) -> Finding:
        remedy = "Try `tune: {turbo: false, settle: 5s}`." if change > 0 else "Try more `warmup`."
        seen = f"The last runs{place} were {self._size(change)} than the first."
        runs = [run for sequence in sequences for run in sequence.runs]
        return Finding("drift", seen, f"{advice} {remedy}", _ids(runs))

    def _with_at_least(self, run_count: int) -> list[_RunSequence]:
        return [sequence for sequence in self._sequences if len(sequence.runs) >= run_count]

    def _remove(self, runs: Sequence[_RunCost]) -> None:
        removed = set(map(id, runs))
        for sequence in self._sequences:
            sequence.runs = [run for run in sequence.runs if id(run) not in removed]

    def _size(self, excess_cost: float) -> str:
        """Such as `1.31 times slower`."""
        is_higher = excess_cost * self._info.worse_sign > 0
        times = factor(math.exp(min(_LARGEST_COST, abs(excess_cost))))
        text = f"{times} times {direction_word(self._metric, is_higher)}"
        return text if self._metric == "wall_s" else f"{text} in {self._metric}"

    def _of_point(self, group: SampleGroup) -> str:
        """Such as ` of tool=xz`. It is empty if there is only one point."""
        name = group_name(group, varying_names([sequence.group for sequence in self._sequences]))
        return f" of {shorten(name.removeprefix('command='), 80)}" if name else ""

    def _has_no_campaign_file(self) -> bool:
        snapshots = self._view.journal_state.snapshots
        return bool(snapshots) and snapshots[-1].command[:1] == ["-c"]
