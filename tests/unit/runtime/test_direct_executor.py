"""The executor of one host, with a scripted agent behind it and sinks that only keep what they are told."""

import asyncio
from types import SimpleNamespace

import pytest
from support.scripted_hosts import ScriptedHost
from support.sites import site_of
from support.virtual_time import VirtualClock, in_virtual_time

from benchyard.control.events import HostSize, Joined, Left, Started
from benchyard.model.plan import Plan
from benchyard.model.records import Attempt, Began, Leased, Ordered, Released, Target, Withdrawn
from benchyard.runtime.context import CampaignView, SessionContext
from benchyard.runtime.executors.direct import DirectExecutor
from benchyard.runtime.interfaces import HostSpec, OnDemandHost
from benchyard.runtime.lease import ConnectedHost, Lease, LeaseState
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState
from benchyard.transport.relay import ConnectionLostError

LEASE = "0123456789ab"
TARGET = Target("ssh", "a", login="a")


class Sinks:
    """All three sinks. Attempts are open in `state` until they end, or a lease joins without them."""

    retired = False

    def __init__(self):
        self.state = JournalState()
        self.state.apply(Leased(LEASE, "lab", TARGET, {}, root="/area"))
        self.events = []
        self.ended = []
        self.withdrawn = []
        self.release_reason = None
        self.has_other_hosts = False

    def tell(self, event):
        self.events.append(event)
        if isinstance(event, Started):
            self.state.apply(Began(event.id, event.time))
        elif isinstance(event, Joined):
            unheld = [attempt.id for attempt in self.state.open_attempts() if (attempt.id, 1) not in event.held]
            self.withdrawn += unheld
            self.state.apply(Withdrawn(unheld))

    def record(self, record):
        self.events.append(record)
        return True

    async def part_ended(self, lease, attempt, ended):
        self.ended.append(ended)
        self.state.apply(Withdrawn([attempt.id]))

    def released(self, reason):
        self.release_reason = reason

    def has_peers(self):
        return self.has_other_hosts

    def joined(self):
        pass

    def run_began(self):
        pass


class OneLease:
    """A lease on one scripted host, which gets a new executor with each connection."""

    def __init__(self, folder, on_demand=None):
        self.host = ScriptedHost("a")
        self.sinks = Sinks()
        state = self.sinks.state
        controller = SimpleNamespace(
            plan=Plan("c", 0, []),
            journal_state=state,
            attempt=lambda run_id, n: state.open_attempt(run_id),
            attempts=state.open_attempts,
            run=lambda run_id: None,
        )
        self.context = SessionContext(CampaignView(controller), Folder.create(folder), folder, clock=VirtualClock)
        self._spec = HostSpec(TARGET, site_of("ssh"), on_demand=on_demand)
        self._state = LeaseState(LEASE)
        self.executor = None
        self.task = None

    async def connect(self):
        relay = await self.host.connect()
        host = ConnectedHost(self._spec, relay, {**relay.on_facts(), "clock_offset_s": 0}, HostSize(1))
        lease = Lease(self._state, host, self.context, self.sinks, self.sinks, is_new=self.executor is None)
        self.executor = DirectExecutor(lease, self.context, self.sinks, self.sinks, self.sinks)
        self.task = asyncio.create_task(self.executor.run())
        await asyncio.sleep(0.1)

    async def disconnect(self):
        self.host.relay.end()
        with pytest.raises(ConnectionLostError):
            await self.task

    async def order(self, *run_ids, **keys):
        for run_id in run_ids:
            self.sinks.state.apply(Ordered([Attempt(run_id, 1, f"runs/{run_id}", (LEASE,))]))
            self.executor.send({"do": "run", "id": run_id, "n": 1, "dir": f"runs/{run_id}", **keys})
        await asyncio.sleep(0.1)

    def causes(self):
        return [(ended.id, ended.cause) for ended in self.sinks.ended]


@in_virtual_time
async def test_a_stop_cancels_what_runs_and_releases_the_lease_before_clearing_it(tmp_path):
    lease = OneLease(tmp_path)
    await lease.connect()
    await lease.order("x", "y")
    await asyncio.sleep(15)
    lease.executor.stop()
    await lease.task
    assert lease.causes() == [("x", None), ("y", "cancelled")]
    assert lease.sinks.events[-2:] == [Left(LEASE), Released(LEASE)]
    assert lease.host.agents == {}


@in_virtual_time
async def test_a_new_connection_replays_what_was_missed_and_nothing_twice(tmp_path):
    lease = OneLease(tmp_path)
    await lease.connect()
    await lease.order("before", "meanwhile", "held", "waiting")
    await asyncio.sleep(11)
    await lease.disconnect()
    await asyncio.sleep(10)
    await lease.connect()
    assert lease.causes() == [("before", None), ("meanwhile", None)]
    assert lease.sinks.withdrawn == ["waiting"]
    assert [event.id for event in lease.sinks.events if isinstance(event, Started)] == ["before", "meanwhile", "held"]


@in_virtual_time
async def test_the_answer_to_an_earlier_recall_is_not_taken_for_the_new_one(tmp_path):
    lease = OneLease(tmp_path)
    await lease.connect()
    await lease.order("x")
    await lease.disconnect()
    lease.host.agent.write("recalled", token="earlier", held=[])
    await lease.connect()
    assert lease.sinks.withdrawn == []


@in_virtual_time
async def test_an_attempt_that_has_moved_elsewhere_is_cancelled_on_reconnecting(tmp_path):
    lease = OneLease(tmp_path)
    await lease.connect()
    await lease.order("x")
    await lease.disconnect()
    lease.sinks.state.apply(Withdrawn(["x"]))
    await lease.connect()
    assert lease.host.agent.orders[-1] == {"do": "cancel", "id": "x", "n": 1}


@in_virtual_time
async def test_a_lost_agent_loses_only_the_attempts_that_had_begun(tmp_path):
    lease = OneLease(tmp_path)
    await lease.connect()
    await lease.order("begun", "waiting")
    lease.host.agent.kill()
    await lease.task
    assert [(ended.id, ended.cause, ended.detail) for ended in lease.sinks.ended] == [
        ("begun", "lost", "the agent on a was lost")
    ]
    assert lease.sinks.release_reason == "it was killed"


@pytest.mark.parametrize(("has_other_hosts", "withdrawn"), [(True, ["behind"]), (False, [])])
@in_virtual_time
async def test_orders_behind_a_slow_run_are_recalled_only_if_there_are_other_hosts(
    tmp_path, has_other_hosts, withdrawn
):
    lease = OneLease(tmp_path)
    lease.sinks.has_other_hosts = has_other_hosts
    await lease.connect()
    await lease.order("slow", "behind")
    await asyncio.sleep(3)
    assert lease.sinks.withdrawn == withdrawn


@in_virtual_time
async def test_a_host_where_a_run_waited_for_another_campaign_is_avoided_for_a_while(tmp_path, caplog):
    lease = OneLease(tmp_path)
    await lease.connect()
    for _ in range(2):
        lease.host.agent.write("waiting", what="a slot", who=['"other"'])
        lease.host.agent.write("unknown kind of event")
        await asyncio.sleep(0.1)
    lease.host.agent.write("waiting")
    await asyncio.sleep(20)
    assert not lease.executor.has_room(1)
    await asyncio.sleep(20)
    assert lease.executor.has_room(1)
    assert caplog.messages == ['waiting for a slot on a, behind your campaign "other".']


@in_virtual_time
async def test_a_host_made_on_demand_is_the_container_and_is_shared_with_no_other_campaign(tmp_path):
    lease = OneLease(tmp_path, OnDemandHost(HostSize(1), "a.local", "sha256:1", spent=False))
    await lease.connect()
    await lease.order("x", container={"image": "debian"}, takes=(2, 1, 1000, False))
    (order,) = lease.host.agent.orders
    assert "container" not in order
    assert (order["hosts"], order["image"], order["takes"]) == (["a.local"], "sha256:1", [0, 0, 0, False])
    assert "campaign" not in lease.host.agent.settings
