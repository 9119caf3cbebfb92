"""Hosts that come from a scheduler's jobs, made on demand or deployed, in virtual time."""

import asyncio
import signal

import pytest
from support.scripted_campaign import ScriptedCampaign
from support.virtual_time import in_virtual_time

from benchyard.agent.protocol.version import VERSION
from benchyard.errors import SiteError
from benchyard.model.records import Ended, Submitted, Target
from benchyard.model.site import ON_DEMAND_HOST
from benchyard.providers import registry
from benchyard.providers.base import TooBigError
from benchyard.providers.jobs.scripts import prefix


@pytest.fixture
def on_demand(bench, monkeypatch):
    def make(runs=1, keys=""):
        site = f"{{provider: kubernetes, login: front, image: debian, lost_after: 20s, poll: 2s, {keys}}}"
        return ScriptedCampaign(bench, monkeypatch, f"{{lab: {site}}}", runs)

    return make


@pytest.fixture
def deployed(bench, monkeypatch):
    def make(runs=1, keys=""):
        site = f"{{provider: oar, login: front, nodes: 1, deploy: {{image: debian}}, poll: 2s, {keys}}}"
        return ScriptedCampaign(bench, monkeypatch, f"{{lab: {site}}}", runs)

    return make


async def until_running(campaign, host):
    async with asyncio.timeout(60):
        while not campaign.hosts[host].begun:
            await asyncio.sleep(0.5)
    await asyncio.sleep(1)


def assert_nothing_is_left(campaign):
    assert campaign.scheduler.live() == []
    assert not campaign.state.leases


@in_virtual_time
async def test_each_run_gets_a_host_that_is_labelled_and_then_deleted(on_demand):
    campaign = on_demand(runs=3, keys="max_jobs: 2")
    async with campaign.running():
        await until_running(campaign, "node2")
        assert campaign.scheduler.live() == ["1", "2"]
    assert sorted(campaign.endings()) == [("node1", "passed"), ("node2", "passed"), ("node3", "passed")]
    assert sorted(campaign.scheduler.labels.values()) == sorted(f"{run_id}.1" for run_id in campaign.run_ids)
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_a_packed_host_takes_runs_until_the_next_would_outlast_it(on_demand):
    campaign = on_demand(runs=4, keys="pack: true, max_jobs: 1, walltime: 40s")
    campaign.scheduler.walltime_s = 40
    await campaign.run()
    assert campaign.endings() == [("node1", "passed")] * 3 + [("node2", "passed")]
    assert_nothing_is_left(campaign)


@pytest.mark.parametrize(
    ("verdict", "endings", "message"),
    [
        ("preempted", [("node1", "lost"), ("node2", "passed")], "job 1 was preempted"),
        ("oom", [("node1", "oom")], "job 1 ran out of memory. Ask for more `memory`"),
    ],
)
@in_virtual_time
async def test_the_end_of_a_job_decides_whether_its_run_is_to_blame(on_demand, verdict, endings, message):
    campaign = on_demand()
    async with campaign.running():
        await until_running(campaign, "node1")
        campaign.hosts["node1"].cut_off()
        campaign.scheduler.set("1", "ended", verdict=verdict)
    assert campaign.endings() == endings
    assert campaign.records(Ended)[0].message == message
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_hosts_that_cannot_be_used_are_avoided_and_after_three_the_run_fails(on_demand):
    campaign = on_demand()
    for name in ("node1", "node2", "node3"):
        campaign.hosts[name].failure = SiteError("it has no sh.")
    await campaign.run()
    assert campaign.scheduler.avoided == ["node1", "node2", "node3"]
    assert [(ended.cause, ended.message) for ended in campaign.records(Ended)] == [
        ("setup", 'it has no sh (site "lab")')
    ]
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_a_host_is_not_given_up_while_the_scheduler_is_silent_too(on_demand):
    campaign = on_demand()
    async with campaign.running():
        await until_running(campaign, "node1")
        campaign.hosts["node1"].cut_off()
        campaign.scheduler.is_down = True
        await asyncio.sleep(100)
        campaign.hosts["node1"].failure = None
        campaign.scheduler.is_down = False
    assert campaign.endings() == [("node1", "passed")]


@in_virtual_time
async def test_runs_for_which_no_host_can_be_made_are_skipped(on_demand):
    campaign = on_demand(runs=2)
    campaign.scheduler.refusals = [TooBigError("no node is that large")]
    await campaign.run()
    assert campaign.statuses() == ["skipped", "skipped"]
    assert len(campaign.scheduler.submissions) == 1


@in_virtual_time
async def test_hosts_outlive_the_connection_to_the_front_end(on_demand):
    campaign = on_demand()
    async with campaign.running():
        await until_running(campaign, "node1")
        campaign.hosts["front"].cut_off()
        await asyncio.sleep(0.1)
        campaign.hosts["node1"].relay.end()
        await asyncio.sleep(100)
        campaign.hosts["front"].failure = None
    assert campaign.endings() == [("node1", "passed")]
    assert len(campaign.records(Submitted)) == 1
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_an_interruption_stops_the_runs_and_deletes_all_jobs(on_demand):
    campaign = on_demand(runs=2)
    campaign.scheduler.starts_after_s = None
    async with campaign.running():
        await asyncio.sleep(5)
        campaign.scheduler.start("1")
        await until_running(campaign, "node1")
        campaign.session.on_signal(signal.SIGINT)
    assert campaign.endings() == [("node1", "cancelled")]
    assert campaign.hosts["front"].control == [{"do": "stop"}]
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_a_second_interruption_does_not_wait_for_a_silent_scheduler(on_demand):
    campaign = on_demand()
    async with campaign.running():
        await until_running(campaign, "node1")
        campaign.scheduler.is_down = True
        campaign.session.on_signal(signal.SIGINT)
        campaign.session.on_signal(signal.SIGINT)
        interrupted_at = asyncio.get_running_loop().time()
    assert asyncio.get_running_loop().time() - interrupted_at < 4
    assert len(campaign.state.leases) == 1


@in_virtual_time
async def test_the_hosts_of_another_protocol_version_finish_their_runs_and_get_no_more(on_demand):
    campaign = on_demand(runs=2)
    campaign.scheduler.start(campaign.scheduler.add(prefix("old") + "abc"))
    campaign.leave_lease("old", registry.targets(campaign.site)[0], VERSION - 1)
    campaign.state.apply(Submitted("old", prefix("old") + "abc", "group", 1, 0, [], 0))
    target = Target(ON_DEMAND_HOST, "node1", root="/work", login="node1", job="1", within="old")
    campaign.leave_lease("inner", target, VERSION - 1, running=campaign.run_ids[0])
    await campaign.run()
    assert sorted(campaign.endings()) == [("node1", "passed"), ("node2", "passed")]
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_one_reservation_is_deployed_once_and_takes_all_runs(deployed):
    campaign = deployed(runs=3)
    await campaign.run()
    assert campaign.endings() == [("node1", "passed")] * 3
    assert campaign.scheduler.prepared == ["1"]
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_a_reservation_that_reaches_its_wall_time_is_replaced(deployed):
    campaign = deployed()
    async with campaign.running():
        await until_running(campaign, "node1")
        campaign.hosts["node1"].cut_off()
        campaign.scheduler.set("1", "ended", verdict="timeout")
    assert campaign.endings() == [("node1", "lost"), ("node2", "passed")]
    assert_nothing_is_left(campaign)


@in_virtual_time
async def test_a_reservation_that_someone_has_cancelled_is_not_replaced(deployed):
    campaign = deployed()
    with pytest.raises(SiteError, match="lab: job 1 was cancelled, and no other is left"):
        async with campaign.running():
            await until_running(campaign, "node1")
            campaign.hosts["node1"].cut_off()
            campaign.scheduler.set("1", "ended", verdict="cancelled")
    assert len(campaign.scheduler.submissions) == 1


@in_virtual_time
async def test_reservations_that_end_before_they_run_are_not_made_for_ever(deployed):
    campaign = deployed()
    scheduler = campaign.scheduler
    scheduler.start = lambda job_id: scheduler.set(job_id, "ended", verdict="failed")
    with pytest.raises(SiteError, match="jobs end without doing any work"):
        await campaign.run()
    assert len(scheduler.submissions) == 3


@in_virtual_time
async def test_a_kept_reservation_outlives_the_campaign(deployed):
    campaign = deployed(keys="keep: true")
    await campaign.run()
    assert campaign.scheduler.live() == ["1"]
    assert not campaign.state.leases


@in_virtual_time
async def test_sigterm_leaves_a_reservation_and_its_run_for_the_next_controller(deployed):
    campaign = deployed()
    async with campaign.running():
        await until_running(campaign, "node1")
        campaign.session.on_signal(signal.SIGTERM)
    assert campaign.hosts["node1"].agent.running
    await campaign.run()
    assert campaign.endings() == [("node1", "passed")]
    assert_nothing_is_left(campaign)
