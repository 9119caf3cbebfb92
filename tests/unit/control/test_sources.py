"""What the controller does with the points that a source adds."""

import msgspec

from benchyard.control.controller import Controller
from benchyard.control.events import Finished, HostSize, HostsListed, Joined, Send, Write
from benchyard.control.runs import Run
from benchyard.control.sources.base import Additions, RunSource
from benchyard.model.plan import Adaptive, Need, NewPoint, Plan, Point, RunSettings, Task
from benchyard.model.records import Ended, Opened, Ordered, Proposed
from benchyard.store.state import JournalState

BUILD, FIRST, NEW = range(3)
NEW_POINT = NewPoint(1, "s", (), "new", RunSettings(repeat=2))
NEEDING_POINT = msgspec.structs.replace(NEW_POINT, needs=(Need(0, (BUILD,)),))


class AfterFirst(RunSource):
    """Answers with these points when the point FIRST has settled."""

    def __init__(self, points):
        self._points = points

    def settled(self, run):
        return Additions(points=self._points, positions=[NEW]) if run.point == FIRST else None


class Campaign:
    """Runs to its end on one slot as it is made."""

    def __init__(self, new_points, selected=(BUILD, FIRST), earlier=()):
        points = [Point(0, "s", (), "build", 0), Point(1, "s", (), "first", 0)]
        self.plan = Plan("p", 0, [Task("build"), Task("time")], [RunSettings()], [], points)
        self.state = JournalState()
        for record in (*earlier, Opened(0, "definition", "", "")):
            self.state.apply(record)
        runs = [Run(points[index].run_id(1), index, 1) for index in selected]
        controller = Controller(self.plan, self.state, runs, sources=[AfterFirst(new_points)])
        controller.handle(HostsListed("s", (HostSize(1),)))
        controller.handle(Joined("lease", "s", "host", HostSize(1)))
        self.records = []
        self.points_run = []
        while actions := controller.actions():
            self.records += [action.record for action in actions if isinstance(action, Write)]
            for send in [action for action in actions if isinstance(action, Send)]:
                self.points_run.append(send.point)
                metrics = {"wall_s": 1 + send.repeat % 2}
                controller.handle(Finished(Ended(send.attempt.id, send.attempt.n, "passed", metrics=metrics)))
        assert controller.done

    def statuses(self, index):
        return [self.state.status(run_id) for run_id in self.state.run_ids(self.plan, self.plan.points[index])]


def test_a_new_point_is_journalled_before_its_runs_are_ordered():
    campaign = Campaign([NEW_POINT], selected=[FIRST])
    assert [type(record) for record in campaign.records] == [Ordered, Ended, Proposed, *[Ordered, Ended] * 2]
    assert campaign.statuses(NEW) == ["passed", "passed"]


def test_a_point_that_is_proposed_again_gets_the_runs_of_its_new_settings():
    campaign = Campaign([NEW_POINT, msgspec.structs.replace(NEW_POINT, settings=RunSettings(repeat=5, final_runs=3))])
    assert len(campaign.plan.points) == NEW + 1
    assert campaign.points_run.count(NEW) == 5


def test_what_a_new_point_needs_is_run_first_though_it_was_not_selected():
    assert Campaign([NEEDING_POINT], selected=[FIRST]).points_run == [FIRST, BUILD, NEW, NEW]


def test_a_new_point_is_skipped_if_what_it_needs_has_failed_already():
    failed_build = Ended(Point(0, "s", (), "build", 0).run_id(1), 1, "failed", "exit")
    campaign = Campaign([NEEDING_POINT], earlier=[failed_build])
    assert campaign.points_run == [FIRST]
    assert campaign.statuses(NEW) == ["skipped", "skipped"]


def test_a_new_point_gets_adaptive_repeats():
    noisy = msgspec.structs.replace(NEW_POINT, settings=RunSettings(3, adaptive=Adaptive(12, 0.01)))
    assert Campaign([noisy]).statuses(NEW) == ["passed"] * 12
