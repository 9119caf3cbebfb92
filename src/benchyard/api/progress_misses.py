"""Counts the runs that miss an expectation while a campaign runs. To the controller they have passed."""

from collections import Counter, defaultdict

from benchyard.analysis.data.checks import CheckState
from benchyard.analysis.data.expectations import Checker
from benchyard.control.controller import Controller
from benchyard.control.runs import Run


class MissCounter:
    """A limit or a reference is applied as soon as a run has settled, and `peers` once all its task's runs have."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._misses: Counter[int] = Counter()  # by task
        self._awaiting_peers: defaultdict[int, list[Run]] = defaultdict(list)  # by task

    def update(self, passed: list[Run]) -> Counter[int]:
        """`passed` has the runs with expectations that have passed since the last call. Returns each task's misses."""
        controller = self._controller
        plan = controller.plan
        checker = Checker(plan, controller.journal_state)
        for run in passed:
            point = plan.points[run.point]
            if self._is_miss(checker, run, with_peers=False):
                self._misses[point.task] += 1
            elif any(expectation.value == "peers" for expectation in plan.settings_of(point).expectations):
                self._awaiting_peers[point.task].append(run)
        for task in list(self._awaiting_peers):
            counts = controller.counts[task]
            if not counts["pending"] and not counts["running"] and not controller.may_add_runs:
                runs = self._awaiting_peers.pop(task)
                self._misses[task] += sum(self._is_miss(checker, run, with_peers=True) for run in runs)
        return self._misses

    def _is_miss(self, checker: Checker, run: Run, *, with_peers: bool) -> bool:
        """A check that still waits for peers counts too, since no more will come."""
        result = self._controller.journal_state.result(run.id)
        if not result:
            return False
        checks = checker.checks(self._controller.plan.points[run.point], result, with_peers=with_peers)
        return any(check.state is not CheckState.MET for check in checks)
