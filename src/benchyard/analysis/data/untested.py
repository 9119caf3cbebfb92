"""The hosts on which pinned runs could not be made."""

from collections import Counter
from typing import NamedTuple

from benchyard.analysis.data.view import ResultsView
from benchyard.text.hostlist import natural


class UntestedHost(NamedTuple):
    """A host that was down, drained or too small when its runs were due."""

    site: str
    host: str
    reason: str
    run_count: int  # that were skipped for it


def untested_hosts(view: ResultsView) -> list[UntestedHost]:
    """By site, and then in the order of their names. A host with several reasons is listed for each."""
    if not view.has("skipped"):
        return []
    counts: Counter[tuple[str, str, str]] = Counter()
    for point in view.points:
        for outcome in view.outcomes(point):
            if outcome:
                counts.update((point.site, host, reason) for host, reason in outcome.untested.items())
    found = [UntestedHost(site, host, reason, count) for (site, host, reason), count in counts.items()]
    return sorted(found, key=lambda untested: (untested.site, natural(untested.host)))
