"""The verdict on each host, and on each link that is at fault, with its reason."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from benchyard.analysis.acceptance.deduction import Fault, FaultKind, deduce
from benchyard.analysis.acceptance.host_tests import HostResult, HostTest, ResultState, host_tests
from benchyard.analysis.data.checks import Check
from benchyard.analysis.data.readings import Hosts
from benchyard.analysis.data.untested import untested_hosts
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.errors import shorten
from benchyard.model.records import Ended
from benchyard.text import hostlist
from benchyard.text.units import counted
from benchyard.text.values import label

VerdictName = Literal["bad", "unsure", "untested", "good"]
# A host gets the first of these that any test gives it.
VERDICTS: tuple[VerdictName, ...] = ("bad", "unsure", "untested", "good")
_LONGEST_RANGE = 120
_LONGEST_MESSAGE = 200


@dataclass(frozen=True)
class Verdict:
    """What is known of one host, or of the link between two."""

    site: str
    hosts: Hosts
    name: VerdictName
    reason: str = ""  # with no full stop
    test: HostTest | None = None
    check: Check | None = None  # the one that the reason quotes
    is_ambiguous: bool = False  # whether another site has a host of the same name

    @property
    def is_link(self) -> bool:
        return len(self.hosts) == 2

    @property
    def subject(self) -> str:
        """Such as `node1` or `node1 to node2`; or `rack/node1`, if the name alone would not tell which."""
        names = " to ".join(sorted(self.hosts, key=hostlist.natural))
        return f"{self.site}/{names}" if self.is_ambiguous else names

    def row(self) -> Row:
        """As `benchyard hosts --format json` gives it."""
        test = self.test
        value = self.check.reading.value if self.check else None
        reference = None
        if self.check and value is not None:
            limit = self.check.broken_limit(value)
            reference = self.check.reference if limit is None else limit
        return {
            "kind": "link" if self.is_link else "host",
            "hosts": sorted(self.hosts, key=hostlist.natural),
            "verdict": self.name,
            "task": test.task if test else None,
            "site": self.site,
            "params": test.params if test else {},
            "metric": test.metric if test else None,
            "value": value,
            "reference": reference,
            "message": self.reason or None,
        }


class Acceptance:
    """The tests that tell hosts apart in one results folder, and the verdicts that follow from them."""

    def __init__(self, view: ResultsView) -> None:
        self._view = view
        self._has_several_sites = len({point.site for point in view.points}) > 1
        self.tests = host_tests(view)
        found = [verdict for test in self.tests for verdict in self._verdicts_of(test)]
        # One for each host, and for each link that is not good. The worst come first.
        self.verdicts = _merged([*found, *self._untested()])

    def hosts(self, name: VerdictName) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.name == name and not verdict.is_link]

    def links(self, name: VerdictName) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.name == name and verdict.is_link]

    @property
    def only_good(self) -> bool:
        return all(verdict.name == "good" for verdict in self.verdicts)

    def title(self, test: HostTest) -> str:
        """The test's metric, with its task, row and parameters."""
        task = f" in {test.task}" if len(self._view.plan.tasks) > 1 else ""
        params = f" at {shorten(label(test.params), _LONGEST_RANGE)}" if test.params else ""
        site = f" on {test.site}" if self._has_several_sites else ""
        return f"{test.metric}{task}{params}{site}"

    def _place(self, test: HostTest) -> str:
        """Such as `memory size=4`: what tells the test from others of its metric. It may be empty."""
        words = [test.task] if len(self._view.plan.tasks) > 1 else []
        words.append(label({name: value for name, value in test.params.items() if name != test.info.by}))
        if self._has_several_sites:
            words.append(label({"site": test.site}))
        return " ".join(filter(None, words))

    def _verdicts_of(self, test: HostTest) -> Iterator[Verdict]:
        by_state = defaultdict(list)
        for result in test.results.values():
            by_state[result.state].append(result)
        passed = by_state[ResultState.PASSED]
        failed = by_state[ResultState.FAILED]
        for host in {host for result in test.results.values() for host in result.hosts}:
            yield Verdict(test.site, (host,), "good")
        if test.size == 2:
            # A pair that failed only now and then has shown that both of its hosts can work.
            working = [result.hosts for result in (*passed, *by_state[ResultState.UNSTEADY])]
            for fault in deduce(working, [result.hosts for result in failed]):
                yield from self._verdicts_of_fault(test, fault)
        else:
            is_everywhere = len(failed) == len(test.results) > 1
            for result in failed:
                yield from self._verdicts_of_failure(test, result, is_everywhere)
        for result in by_state[ResultState.UNSTEADY]:
            subjects = [result.hosts] if test.size == 2 else [(host,) for host in result.hosts]
            for hosts in subjects:
                yield self._verdict(hosts, "unsure", test, result)
        for result in by_state[ResultState.UNCHECKED]:
            reason = self._with_place(test, result.unchecked[0].sentence())
            yield from (Verdict(test.site, (host,), "untested", reason, test) for host in result.hosts)

    def _verdicts_of_failure(self, test: HostTest, result: HostResult, is_everywhere: bool) -> Iterator[Verdict]:
        if is_everywhere and not test.metric:
            doubt = "It fails on every host, so the command may be at fault"
        elif test.size > 1:
            doubt = f"Any of {short_range(result.hosts)} may be the cause"
        else:
            doubt = ""
        for host in result.hosts:
            yield self._verdict((host,), "unsure" if doubt else "bad", test, result, doubt)

    def _verdicts_of_fault(self, test: HostTest, fault: Fault) -> Iterator[Verdict]:
        results = sorted((test.results[pair] for pair in fault.pairs), key=lambda result: result.median or 0)
        typical = results[len(results) // 2]
        if fault.kind is FaultKind.LINK:
            yield self._verdict(fault.hosts, "bad", test, typical, "Both hosts pass with others")
            return
        name: VerdictName = "bad" if fault.kind is FaultKind.HOST else "unsure"
        explanation = _explanation(test, fault)
        for host in fault.hosts:
            yield self._verdict((host,), name, test, typical, explanation)

    def _verdict(self, hosts: Hosts, name: VerdictName, test: HostTest, result: HostResult, more: str = "") -> Verdict:
        """The reason quotes the middle one of the result's misses, or else its first failure."""
        misses = sorted(result.misses, key=lambda check: check.reading.value or 0)
        check = misses[len(misses) // 2] if misses else None
        if check:
            reason = check.sentence()
        else:
            run = result.failed_runs[0]
            reason = f"the run failed: {shorten(run.message or str(run.cause), _LONGEST_MESSAGE).rstrip('.')}"
        if result.failure_count < len(result.runs):
            reason += f", in {result.failure_count:,} of {len(result.runs):,} runs"
        reason = self._with_place(test, reason)
        return Verdict(test.site, hosts, name, f"{reason}. {more}" if more else reason, test, check)

    def _with_place(self, test: HostTest, reason: str) -> str:
        place = self._place(test)
        return f"in {place}, {reason}" if place else reason

    def _untested(self) -> Iterator[Verdict]:
        """The hosts that were down or drained, and those on which a task that was to go there has made no run."""
        for untested in untested_hosts(self._view):
            yield Verdict(untested.site, (untested.host,), "untested", untested.reason.rstrip("."))
        plan = self._view.plan
        tested = {(test.task, test.site, host) for test in self.tests for hosts in test.results for host in hosts}
        for point in self._view.points:
            task = plan.tasks[point.task]
            for host in plan.param_hosts(point):
                if (task.name, point.site, host) in tested:
                    continue
                tested.add((task.name, point.site, host))
                yield Verdict(point.site, (host,), "untested", _why_not_made(task.name, self._view.outcomes(point)))


def _why_not_made(task: str, outcomes: Sequence[Ended | None]) -> str:
    for run in filter(None, outcomes):
        if run.untested:
            return f"no run of {task} was made there, as {short_range(list(run.untested))} could not take part"
        if run.message:
            return run.message.rstrip(".")
    return f"no run of {task} has ended there"


def short_range(hosts: Sequence[str]) -> str:
    """The hosts as a range, for a sentence."""
    return shorten(hostlist.fold(hosts), _LONGEST_RANGE)


def _explanation(test: HostTest, fault: Fault) -> str:
    """What the pairs show of a fault that is not in one link."""
    host = fault.hosts[0]
    if fault.kind is FaultKind.BETWEEN_GROUPS:
        groups = f"{short_range(fault.hosts)} and {short_range(fault.other_group)}"
        return f"The groups {groups} each pass among themselves, so look at what connects them, such as a switch"
    if fault.kind is FaultKind.NO_GOOD_PARTNER:
        if len(fault.pairs) == len(test.results) > 1:
            return "Every pair fails, so the command or the expectation may be at fault"
        return "No partner is known to be good, so the pairs cannot tell where the fault is"
    partners = [other for pair in fault.pairs for other in pair if other != host]
    if fault.kind is FaultKind.HOST:
        tested = sum(host in pair for pair in test.results)
        share = "all" if len(partners) == tested else f"{len(partners):,} of"
        return f"It fails with {share} its {counted(tested, 'partner')}".replace("all its 2 ", "both its ")
    links = "link" if fault.kind is FaultKind.HOST_OR_LINK else "links"
    return f"The pairs are too few to tell the host from its {links} to {short_range(partners)}"


def _merged(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """The worst verdict on each host and link. A link is left out if the same task shows a host of it to be bad."""
    worst: dict[tuple[str, Hosts], Verdict] = {}
    bad_in_task = set()
    for verdict in verdicts:
        earlier = worst.get((verdict.site, verdict.hosts))
        if not earlier or VERDICTS.index(verdict.name) < VERDICTS.index(earlier.name):
            worst[verdict.site, verdict.hosts] = verdict
        if verdict.name == "bad" and verdict.test and not verdict.is_link:
            bad_in_task.add((verdict.test.task, verdict.site, *verdict.hosts))
    site_counts = Counter(hosts[0] for _, hosts in worst if len(hosts) == 1)
    kept = []
    for verdict in worst.values():
        task = verdict.test.task if verdict.test else None
        if not verdict.is_link or all((task, verdict.site, host) not in bad_in_task for host in verdict.hosts):
            kept.append(replace(verdict, is_ambiguous=any(site_counts[host] > 1 for host in verdict.hosts)))
    return sorted(kept, key=lambda one: (VERDICTS.index(one.name), one.is_link, hostlist.natural(one.subject)))
