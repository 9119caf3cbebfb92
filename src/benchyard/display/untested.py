"""The hosts on which pinned runs could not be made."""

from collections import Counter

from benchyard.analysis.data.untested import untested_hosts
from benchyard.analysis.data.view import ResultsView
from benchyard.display.host_names import folded
from benchyard.text.units import counted

_MOST_REASONS = 20


def untested_lines(view: ResultsView) -> list[str]:
    """After an empty line, one for each reason, with its hosts as a range."""
    hosts_by_reason: dict[tuple[str, str], list[str]] = {}
    for untested in untested_hosts(view):
        hosts_by_reason.setdefault((untested.site, untested.reason), []).append(untested.host)
    if not hosts_by_reason:
        return []
    # A pair of two such hosts is one run.
    run_counts: Counter[tuple[str, str]] = Counter()
    for point in view.points:
        for outcome in filter(None, view.outcomes(point)):
            run_counts.update({(point.site, reason) for reason in outcome.untested.values()})
    has_several_sites = len({point.site for point in view.points}) > 1
    lines = [""]
    for (site, reason), hosts in list(hosts_by_reason.items())[:_MOST_REASONS]:
        where = f" on {site}" if has_several_sites else ""
        lines.append(f"Not tested: {folded(hosts)}{where} ({counted(run_counts[site, reason], 'run')}): {reason}")
    others = [host for hosts in list(hosts_by_reason.values())[_MOST_REASONS:] for host in hosts]
    if others:
        lines.append(f"Not tested, for other reasons: {folded(others)}")
    return [*lines, "  The same `benchyard run` tries again."]
