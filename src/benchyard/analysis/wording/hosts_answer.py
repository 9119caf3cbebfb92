"""The answer of a campaign that has expectations, or that goes to every host: what missed, and what is at fault."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from benchyard.analysis.acceptance.host_tests import HostTest, ResultState
from benchyard.analysis.acceptance.verdicts import Acceptance, Verdict, short_range
from benchyard.analysis.data.checks import Check, CheckState
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.feature_answer import FeatureAnswer
from benchyard.text.units import counted, readable

_MOST_ITEMS = 10
_MOST_SPREADS = 3
# A result this many tolerances better than its peers suggests that it is they that are slow.
_FAR_AHEAD = 2


def hosts_answer(view: ResultsView) -> FeatureAnswer:
    lines = []
    replaced_tasks: set[str] = set()
    for source, own in (view.sources() or {"": view}).items():
        acceptance = Acceptance(own)
        found = [*verdict_lines(acceptance), *doubts(acceptance), *_spreads(acceptance)]
        if acceptance.verdicts and own.has("pending", "running"):
            found.append("Some runs have not ended, so this may still change.")
        found += _on_other_expectations(own, acceptance)
        lines += [f"{source}: {line}" if source and not line.startswith(" ") else line for line in found]
        replaced_tasks.update(task.name for task in own.plan.tasks if task.host_params)
    return FeatureAnswer(lines, replaced_tasks)


def verdict_lines(acceptance: Acceptance) -> list[str]:
    """A line for each kind of verdict, with its reasons as items."""
    lines = []
    host_count = sum(not verdict.is_link for verdict in acceptance.verdicts)
    if bad := acceptance.hosts("bad"):
        noun = "host" if len(bad) == 1 else "hosts"
        lines += [f"Bad {noun}: {_range_of(bad)} ({len(bad):,} of {host_count:,}).", *_items(bad)]
    if links := acceptance.links("bad"):
        lines += ["Bad link:" if len(links) == 1 else f"{len(links):,} bad links:", *_items(links)]
    if unsure := acceptance.hosts("unsure") + acceptance.links("unsure"):
        lines += ["In doubt:", *_items(unsure)]
    if untested := acceptance.hosts("untested"):
        lines += [f"Not tested: {_range_of(untested)} ({len(untested):,} of {host_count:,}).", *_items(untested)]
    good = acceptance.hosts("good")
    if good and not lines:
        lines.append(f"All {len(good):,} hosts passed." if len(good) > 1 else f"The host {good[0].subject} passed.")
    elif good and len(good) == host_count:
        lines.append("No host is at fault.")
    elif good and links:
        lines.append("No other host is at fault.")
    elif good:
        lines.append(f"The other {len(good):,} hosts passed." if len(good) > 1 else f"{good[0].subject} passed.")
    return lines


def _range_of(verdicts: Sequence[Verdict]) -> str:
    return short_range([verdict.subject for verdict in verdicts])


def _items(verdicts: Sequence[Verdict]) -> list[str]:
    """Hosts with the same reason share a line."""
    by_reason = defaultdict(list)
    for verdict in verdicts:
        by_reason[verdict.reason, verdict.hosts if verdict.is_link else ()].append(verdict)
    groups = list(by_reason.values())
    lines = []
    for group in groups[:_MOST_ITEMS]:
        subject = group[0].subject if len(group) == 1 else _range_of(group)
        lines.append(f"  {subject}: {group[0].reason}.")
    if more := sum(map(len, groups[_MOST_ITEMS:])):
        lines.append(f"  ... and {more:,} more. `benchyard hosts` lists them all.")
    return lines


def doubts(acceptance: Acceptance) -> list[str]:
    """Reasons to think that a reference is wrong or weak."""
    found: dict[str, None] = {}
    for test in acceptance.tests:
        if test.has_expectation and (doubt := _doubt(test)):
            found[doubt] = None
    return list(found)[:_MOST_ITEMS]


def _doubt(test: HostTest) -> str | None:
    noun = "host" if test.size == 1 else "pair"
    if test.size == 1 and len(test.having(ResultState.FAILED)) == len(test.results) > 1:
        return f"Every host misses the expectation of {test.metric}, so check that it is right."
    checks = [result.checks[0] for result in test.results.values() if result.checks]
    if test.size > 2 or all(check.expectation.value != "peers" for check in checks):
        return None
    if len(test.results) == 2:
        return f"Only 2 {noun}s have {test.metric}, so each has one peer. If both are slow, neither is found."
    ahead = [result for result in test.results.values() if result.checks and all(map(_is_far_ahead, result.checks))]
    # With three, the one bad host pulls down the median of the other two's peers.
    if ahead and len(test.results) > 3 and not test.having(ResultState.FAILED):
        verb = "is" if len(ahead) == 1 else "are"
        lead = f"{counted(len(ahead), noun)} {verb} far better than the peers' median in {test.metric}"
        return f"{lead}, so it may be most that are slow. Give `expect` a number too."
    return None


def _is_far_ahead(check: Check) -> bool:
    limit = check.low if check.info.better == "higher" else check.high
    if check.state is not CheckState.MET or check.reading.value is None or check.reference is None or limit is None:
        return False
    lead = (check.reference - check.reading.value) * check.info.worse_sign
    return lead > _FAR_AHEAD * check.expectation.allowance(check.reference) > 0


def _spreads(acceptance: Acceptance) -> Iterator[str]:
    """Where nothing is expected of a metric, its extremes are what there is to say."""
    tests = [test for test in acceptance.tests if test.metric and not test.has_expectation and len(test.results) > 1]
    for test in tests[:_MOST_SPREADS]:
        medians = {" to ".join(hosts): statistics.median(result.values) for hosts, result in test.results.items()}
        lowest, highest = (extreme(medians, key=medians.__getitem__) for extreme in (min, max))
        unit = test.info.unit
        yield (
            f"{acceptance.title(test)} has a median of {readable(statistics.median(medians.values()), unit)}. "
            f"The lowest is {readable(medians[lowest], unit)} ({lowest}), "
            f"and the highest {readable(medians[highest], unit)} ({highest})."
        )


def _on_other_expectations(view: ResultsView, acceptance: Acceptance) -> list[str]:
    """On the runs whose misses say nothing of a host. They are listed with the failures."""
    explained = {run.id for test in acceptance.tests for result in test.results.values() for run in result.runs}
    checked = []
    for point in view.points:
        if view.plan.settings_of(point).expectations:
            checked += [run for run in view.outcomes(point) if run and run.status == "passed"]
    misses = view.misses()
    missed = [misses[run.id] for run in checked if run.id in misses]
    if not missed:
        has_other_runs = any(run.id not in explained for run in checked)
        return [f"All expectations are met, in {counted(len(checked), 'run')}."] if has_other_runs else []
    if acceptance.only_good or any(run.id not in explained for run in missed):
        lead = f"{len(missed):,} of {counted(len(checked), 'run')} missed an expectation"
        first = next((run for run in missed if run.id not in explained), missed[0])
        return [f"{lead}. The values still count.", f"  {first.message}."]
    return []
