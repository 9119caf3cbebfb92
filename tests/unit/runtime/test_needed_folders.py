"""What the orders of runs with `needs` carry, and what it costs to make and deliver them."""

import asyncio

from support.scripted_hosts import ScriptedHost, ScriptedRelay
from support.work_count import lines_run

from benchyard.api.source import CampaignSource
from benchyard.control.events import Send
from benchyard.model.records import Attempt, Ended
from benchyard.runtime.file_sync import FileSync
from benchyard.runtime.orders import Orders
from benchyard.store.state import JournalState


def order_maker(bench, needed_count, keys):
    """For the last point of a campaign, which needs all the others. They have passed."""
    text = f"tasks: {{a: {{run: 'true', params: {{n: {{from: 1, to: {needed_count}}}}}}}, b: {{needs: a, {keys}}}}}"
    planner = CampaignSource.from_file(bench.write(text)).planner(None, None, None)
    plan = planner.build()
    state = JournalState()
    for number, point in enumerate(plan.points[:-1]):
        state.apply(Ended(point.run_id(1), 1, "passed", dir=f"runs/{number}"))
    orders = Orders(planner, plan, state)
    return lambda: orders.make(Send(Attempt("id", 1, "runs/b", ("lease",)), needed_count, 1, 1))


class CountingFileSync(FileSync):
    def __init__(self, results):
        super().__init__(ScriptedRelay(ScriptedHost("h")), "h", "/root", results, None)
        self.delivered = []

    async def deliver_needed(self, folder):
        self.delivered.append(folder)
        self.discard(folder, needed=True)  # as if the host had made it, so that nothing is copied
        await super().deliver_needed(folder)


def test_only_the_first_order_takes_more_work_for_more_needed_runs(bench):
    costs = []
    for needed_count in (2, 200):
        make_order = order_maker(bench, needed_count, "run: 'true'")
        make_order()
        costs.append(lines_run(make_order))
    assert costs[0] == costs[1]


def test_the_agent_is_told_only_of_folders_that_are_named_also_through_a_var(bench):
    unnamed = order_maker(bench, 2, "run: 'true'")()
    named = order_maker(bench, 2, "vars: {all: '${{ needs.a.dirs }}'}, run: 'ls ${{ all }}'")()
    assert "needs" not in unnamed
    assert named["needs"] == {"a": ["runs/0", "runs/1"]}
    assert unnamed["needed_folders"] == named["needed_folders"] == {0: ["runs/0", "runs/1"]}


def test_a_need_is_delivered_once_unless_one_of_its_folders_was_discarded(bench):
    file_sync = CountingFileSync(bench.folder)

    def deliver():
        asyncio.run(file_sync.deliver({}, (), {0: ["runs/0", "runs/1"]}))

    deliver()
    deliver()
    assert file_sync.delivered == ["runs/0", "runs/1"]
    file_sync.discard("runs/1", needed=False)
    deliver()
    assert file_sync.delivered == ["runs/0", "runs/1"] * 2
