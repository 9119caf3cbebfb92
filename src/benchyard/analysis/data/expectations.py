"""Holds results against their expectations.

This is done whenever results are read, and never journalled. To the controller a run that misses has passed, so it is
not retried or moved, the tasks that need it go on, and its values count. Only its status for users is `failed`.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from benchyard.agent.protocol.services import START_METRIC
from benchyard.analysis.data import bounds
from benchyard.analysis.data.checks import Check, CheckState, check_reading
from benchyard.analysis.data.metric_info import MetricInfo, metric_infos_of
from benchyard.analysis.data.peers import PeerKey, Peers, peers_of_task
from benchyard.analysis.data.readings import Hosts, Reading, hosts_of, readings, setting_of
from benchyard.model.plan import Expectation, Plan, Point
from benchyard.model.records import Ended
from benchyard.store.state import JournalState
from benchyard.text.units import counted


class Checker:
    """Checks the runs of one plan. It caches, so it serves only for one position of the journal."""

    def __init__(self, plan: Plan, journal_state: JournalState) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._position = journal_state.position
        self._infos: dict[int, dict[str, MetricInfo]] = {}  # by the position of the run settings
        self._peers: dict[tuple[int, str], dict[PeerKey, Peers]] = {}  # by task and metric
        self._misses: dict[str, Ended] | None = None

    def serves(self, plan: Plan, journal_state: JournalState) -> bool:
        is_same = plan is self._plan and journal_state is self._journal_state
        return is_same and journal_state.position == self._position

    def misses(self) -> dict[str, Ended]:
        """The runs that fail by an expectation, by their ids, each as users see it."""
        if self._misses is None:
            self._misses = {}
            for point in self._plan.points:
                if not self._plan.settings_of(point).expectations:
                    continue
                for run in map(self._journal_state.outcome, self._journal_state.run_ids(self._plan, point)):
                    if run and run.status == "passed" and (judged := self.judged(point, run)).status == "failed":
                        self._misses[run.id] = judged
        return self._misses

    def judged(self, point: Point, run: Ended) -> Ended:
        """The run as users see it."""
        return _with_checks(run, self.checks(point, run))

    def judged_by_itself(self, point: Point, run: Ended) -> Ended:
        """The same for a run that has just ended, which cannot be held against its peers yet."""
        return _with_checks(run, self.checks(point, run, with_peers=False))

    def checks(self, point: Point, run: Ended, *, with_peers: bool = True) -> list[Check]:
        """There are none for a run that has failed for another reason."""
        if run.status != "passed":
            return []
        plan = self._plan
        settings = plan.settings_of(point)
        if point.run_settings not in self._infos:
            self._infos[point.run_settings] = metric_infos_of(settings)
        hosts = hosts_of(plan, point, run)
        inexact = bounds.of_run(plan, point, run)
        found = []
        for expectation in settings.expectations:
            if settings.service and expectation.metric == START_METRIC and START_METRIC not in run.metrics:
                continue  # the run shared an instance, whose start is checked with its first run
            info = self._infos[point.run_settings].get(expectation.metric, MetricInfo())
            bound = inexact.get(expectation.metric)
            for reading in _wanted_readings(run, hosts, expectation, info):
                uses_peers = with_peers and expectation.value == "peers" and reading.value is not None
                reference = None if expectation.value == "peers" else expectation.value
                if uses_peers:
                    key = PeerKey(setting_of(plan, point), expectation.metric, reading.row)
                    reference = self._peers_at(key).median_without(reading.hosts)
                check = check_reading(expectation, info, reading, bound, reference)
                if uses_peers and reference is None and check.state is CheckState.MET:
                    state = CheckState.WAITING if self._journal_state.open_count else CheckState.NO_PEERS
                    check = dataclasses.replace(check, state=state)
                found.append(check)
        return found

    def _peers_at(self, key: PeerKey) -> Peers:
        of_task = key.setting.task, key.metric
        if of_task not in self._peers:
            self._peers[of_task] = peers_of_task(self._plan, self._journal_state, *of_task)
        return self._peers[of_task].get(key) or Peers({})


def _wanted_readings(run: Ended, hosts: Hosts, expectation: Expectation, info: MetricInfo) -> Iterator[Reading]:
    """A row that is asked for and absent has a reading with no value."""
    found = readings(run, hosts, expectation.metric, info)
    if not expectation.rows:
        yield from found
        return
    by_key = {reading.key: reading for reading in found}
    for key in expectation.rows:
        yield by_key.get(key) or Reading(hosts, key, None)


def _with_checks(run: Ended, checks: Sequence[Check]) -> Ended:
    failing = [check for check in checks if check.fails]
    if not failing:
        waiting = [check for check in checks if check.state is CheckState.WAITING]
        return replace(run, message=waiting[0].sentence()) if waiting else run
    first = min(failing, key=lambda check: check.state is not CheckState.MISSED)
    message = first.sentence()
    if first.reading.is_host_row:
        message = f"on {first.reading.key}: {message}"
    if len(failing) > 1:
        message += f"; {counted(len(failing) - 1, 'other value')} did not pass either"
    return replace(run, status="failed", cause="expect", message=message)
