"""Hosts that stand out from the others, where each host has values of its own. This needs no expectation."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from benchyard.analysis.acceptance.host_tests import HostTest, host_tests_of_metric
from benchyard.analysis.data.peers import Peers
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.outliers import median_absolute_deviation, stands_out

# Between logarithms: the least gap that is told of, and one that is told of on less evidence. A few hosts with one
# run each say so little of the noise that no gap would pass the stricter test.
_NOTABLE = math.log(1.05)
_LARGE = math.log(1.15)
_RISK = 0.005
_RISK_OF_LARGE = 0.05
# Hosts so many median absolute deviations out are kept from the estimate of the noise, or they would hide each other.
_FAR_DEVIATIONS = 6
_FEWEST_FOR_SEVERAL = 6


class OutlyingHost(NamedTuple):
    """A host whose values are worse than those of the others; or, if the metric has no direction, unlike them."""

    host: str
    log_ratio: float  # of its values over the median of the others
    runs: tuple[str, ...]


def outlying_hosts(view: ResultsView, metric: str) -> list[OutlyingHost]:
    """Each site is judged by itself, since two sites may have hosts of the same name."""
    tests_by_site = defaultdict(list)
    for test in host_tests_of_metric(view, metric):
        if _is_usable(test, metric):
            tests_by_site[test.site].append(test)
    return [host for tests in tests_by_site.values() for host in _outlying_hosts_of_site(tests)]


def _outlying_hosts_of_site(tests: Sequence[HostTest]) -> list[OutlyingHost]:
    centred = defaultdict[str, list[float]](list)
    ratios = defaultdict(list)
    run_ids = defaultdict[str, dict[str, None]](dict)
    for test in tests:
        logs = {hosts: list(map(math.log, result.values)) for hosts, result in test.results.items()}
        peers = Peers(logs)
        centre = median(peers.medians.values())
        for hosts, own in logs.items():
            centred[hosts[0]] += [log - centre for log in own]
            ratios[hosts[0]].append(peers.medians[hosts] - (peers.median_without(hosts) or 0.0))
            run_ids[hosts[0]] |= dict.fromkeys(run.id for run in test.results[hosts].runs)
    log_ratios = {host: median(own) for host, own in ratios.items()}
    info = tests[0].info
    found = []
    signs = [info.worse_sign] if info.better else [-1, 1]
    for sign in signs:
        for host in _standing_out(centred, log_ratios, sign):
            found.append(OutlyingHost(host, log_ratios[host], tuple(run_ids[host])))
    return found


def _is_usable(test: HostTest, metric: str) -> bool:
    """With no direction, it takes three hosts to tell which is the odd one. Values that are bounds prove nothing."""
    if test.size != 1 or len(test.results) < (2 if test.info.better else 3):
        return False
    for result in test.results.values():
        if min(result.values) <= 0 or any(metric in run.bounds for run in result.runs):
            return False
    return True


def _standing_out(centred: Mapping[str, Sequence[float]], log_ratios: Mapping[str, float], sign: int) -> Iterator[str]:
    """The hosts on one side whose median is outside the prediction interval of the others' values, furthest first."""
    medians = {host: median(logs) for host, logs in centred.items()}
    far = set()
    if len(medians) >= _FEWEST_FOR_SEVERAL:
        radius = max(_NOTABLE, _FAR_DEVIATIONS * median_absolute_deviation(list(medians.values())))
        far = {host for host, middle in medians.items() if abs(middle) > radius}
    for host in sorted(medians, key=lambda host: -sign * log_ratios[host]):
        gap = sign * log_ratios[host]
        if gap <= _NOTABLE:
            return
        others = [log for other, logs in centred.items() if other != host and other not in far for log in logs]
        is_small_sample = len(others) < _FEWEST_FOR_SEVERAL
        risk = _RISK_OF_LARGE if gap > _LARGE and is_small_sample else _RISK
        if len(others) < 2 or not stands_out(medians[host], others, risk / len(medians)):
            return
        yield host
