"""A small source of points, and a way to give it to every `run`."""

import contextlib
import secrets
from unittest import mock

from benchyard.api import launch
from benchyard.control.controller import Controller
from benchyard.control.sources.base import Additions, RunSource

TASK = "climb"


class Climb(RunSource):
    """Once all of the task's points have results, proposes one whose `x` is the highest `next_x` that any has printed.

    Its `salt` is new each time, so a resume that asked for a point again would get a different one.
    """

    def __init__(self, planner, plan, journal_state, budget):
        self._planner = planner
        self._plan = plan
        self._journal_state = journal_state
        self._budget = budget

    @property
    def may_add(self):
        return len(self._points()) < self._budget

    def settled(self, run):
        ids = [run_id for point in self._points() for run_id in self._journal_state.run_ids(self._plan, point)]
        results = [self._journal_state.result(run_id) for run_id in ids]
        if not self.may_add or not all(results):
            return None
        x = int(max(result.metrics["next_x"] for result in results))
        return Additions(points=[self._planner.point(TASK, {"x": x, "salt": f"s{secrets.token_hex(4)}"})])

    def _points(self):
        return [point for point in self._plan.points if self._plan.tasks[point.task].name == TASK]


@contextlib.contextmanager
def climbing(budget):
    """Within it, every `run` has a `Climb` up to this many points."""
    run = launch.Launch.run

    def run_with_source(self, *arguments):
        def controller(plan, journal_state, *arguments, **options):
            source = Climb(self.planner, plan, journal_state, budget)
            return Controller(plan, journal_state, *arguments, **options, sources=[source])

        with mock.patch.object(launch, "Controller", controller):
            return run(self, *arguments)

    with mock.patch.object(launch.Launch, "run", run_with_source):
        yield
