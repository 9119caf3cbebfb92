"""Fixed hosts and pools through lost links, lost agents and earlier controllers, in virtual time."""

import asyncio
import itertools
import signal

import pytest
from support.scripted_campaign import ScriptedCampaign
from support.virtual_time import in_virtual_time

from benchyard.agent.protocol.version import VERSION
from benchyard.errors import SiteError
from benchyard.model.records import Late, Leased
from benchyard.providers import registry
from benchyard.transport.relay import LoginError

ONE_HOST = "{lab: {provider: ssh, hosts: [a], lost_after: 20s}}"
TWO_HOSTS = "{lab: {provider: ssh, hosts: [a, b], lost_after: 20s}}"
POOL = "{lab: {provider: pool, sites: [x, y]}, x: {provider: ssh, hosts: [a]}, y: {provider: ssh, hosts: [b]}}"


@pytest.fixture
def campaign_on(bench, monkeypatch):
    return lambda sites, runs=1: ScriptedCampaign(bench, monkeypatch, sites, runs)


@in_virtual_time
async def test_all_hosts_get_runs_and_all_leases_are_released(campaign_on):
    campaign = campaign_on(TWO_HOSTS, runs=4)
    await campaign.run()
    assert sorted(campaign.endings()) == [("a", "passed")] * 2 + [("b", "passed")] * 2
    assert [record.protocol for record in campaign.records(Leased)] == [VERSION, VERSION]
    assert not campaign.state.leases


@in_virtual_time
async def test_a_link_that_drops_once_costs_nothing_and_is_not_mentioned(campaign_on, caplog):
    campaign = campaign_on(ONE_HOST)
    async with campaign.running():
        await asyncio.sleep(5)
        campaign.hosts["a"].relay.end()
    assert campaign.endings() == [("a", "passed")]
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


@in_virtual_time
async def test_the_only_host_is_waited_for_with_growing_pauses_and_keeps_its_run(campaign_on, caplog):
    campaign = campaign_on(ONE_HOST)
    host = campaign.hosts["a"]
    async with campaign.running():
        await asyncio.sleep(5)
        host.cut_off()
        await asyncio.sleep(100)
        host.failure = None
    assert campaign.endings() == [("a", "passed")]
    pauses_s = [later - earlier for earlier, later in itertools.pairwise(host.tried_at[1:])]
    assert pauses_s[0] < 1
    assert 2.5 <= min(pauses_s[5:]) <= max(pauses_s) < 7.6
    assert caplog.messages.count("a: no route") == 1


@in_virtual_time
async def test_a_campaign_whose_host_never_returns_stops_and_keeps_the_lease(campaign_on):
    campaign = campaign_on(ONE_HOST, runs=2)
    with pytest.raises(SiteError, match=r"^a: no route\. 2 runs remain\.$"):
        async with campaign.running():
            await asyncio.sleep(5)
            campaign.hosts["a"].cut_off()
    assert asyncio.get_running_loop().time() == pytest.approx(5 + 10 * 20, abs=2)
    assert len(campaign.state.leases) == 1


@in_virtual_time
async def test_the_runs_of_a_host_that_stays_away_move_and_its_late_result_is_kept_apart(campaign_on):
    campaign = campaign_on(TWO_HOSTS, runs=2)
    campaign.hosts["b"].first_runs_s = [10, 60]
    async with campaign.running():
        await asyncio.sleep(5)
        campaign.hosts["a"].cut_off()
        await asyncio.sleep(30)
        campaign.hosts["a"].failure = None
    assert campaign.endings() == [("b", "passed"), ("a", "lost"), ("b", "passed")]
    assert [late.id for late in campaign.records(Late)] == campaign.hosts["a"].begun


@in_virtual_time
async def test_a_lost_agent_is_replaced_under_a_new_lease(campaign_on):
    campaign = campaign_on(ONE_HOST)
    async with campaign.running():
        await asyncio.sleep(5)
        campaign.hosts["a"].agent.kill()
    assert campaign.endings() == [("a", "lost"), ("a", "passed")]
    assert len(campaign.records(Leased)) == 2


@in_virtual_time
async def test_an_agent_that_keeps_ending_is_not_started_for_ever(campaign_on):
    campaign = campaign_on(ONE_HOST)
    campaign.hosts["a"].last_words = "Killed"
    with pytest.raises(SiteError, match="a: the agent keeps ending before it starts a run: Killed"):
        await campaign.run()
    assert len(campaign.records(Leased)) == 6


@in_virtual_time
async def test_a_refused_login_is_not_tried_again(campaign_on):
    campaign = campaign_on(TWO_HOSTS)
    campaign.hosts["a"].failure = LoginError("a: Permission denied.")
    await campaign.run()
    assert campaign.endings() == [("b", "passed")]
    assert len(campaign.hosts["a"].tried_at) == 1


@in_virtual_time
async def test_an_interruption_cancels_the_runs_and_releases_the_hosts(campaign_on):
    campaign = campaign_on(ONE_HOST, runs=2)
    async with campaign.running():
        await asyncio.sleep(5)
        campaign.session.on_signal(signal.SIGINT)
    assert campaign.endings() == [("a", "cancelled")]
    assert campaign.session.interrupted
    assert campaign.hosts["a"].agents == {}


@in_virtual_time
async def test_an_earlier_lease_is_adopted_with_its_run_and_gets_new_work(campaign_on):
    campaign = campaign_on(ONE_HOST, runs=2)
    campaign.leave_lease("earlier", registry.targets(campaign.site)[0], running=campaign.run_ids[0])
    await campaign.run()
    assert campaign.statuses() == ["passed", "passed"]
    assert campaign.hosts["a"].begun == campaign.run_ids
    assert campaign.records(Leased) == []


@in_virtual_time
async def test_a_lease_of_another_protocol_version_only_finishes_its_work(campaign_on):
    campaign = campaign_on(ONE_HOST, runs=3)
    old = campaign.leave_lease("old", registry.targets(campaign.site)[0], VERSION - 1, running=campaign.run_ids[0])
    await campaign.run()
    assert campaign.endings() == [("a", "passed")] * 3
    assert [order["do"] for order in old.orders] == ["run", "recall"]
    assert old.settings["collect_only"]
    assert len(campaign.records(Leased)) == 1
    assert not campaign.state.leases


@in_virtual_time
async def test_a_site_with_no_usable_host_lists_each_ones_problem(campaign_on):
    campaign = campaign_on(TWO_HOSTS)
    for name in "ab":
        campaign.hosts[name].failure = SiteError(f"{name}: no Python.")
    with pytest.raises(SiteError) as caught:
        await campaign.run()
    assert str(caught.value) == 'no host of the site "lab" can be used:\n  a: no Python.\n  b: no Python.'


@in_virtual_time
async def test_a_pool_goes_on_without_a_site_that_cannot_be_used(campaign_on, caplog):
    campaign = campaign_on(POOL, runs=2)
    campaign.hosts["a"].failure = SiteError("a: no Python.")
    await campaign.run()
    assert campaign.endings() == [("b", "passed")] * 2
    assert "a: no Python. The pool goes on without it." in caplog.messages


@in_virtual_time
async def test_a_pool_fails_when_all_its_sites_do(campaign_on):
    campaign = campaign_on(POOL)
    for name in "ab":
        campaign.hosts[name].failure = SiteError(f"{name}: no Python.")
    with pytest.raises(SiteError, match=r"^a: no Python\.\nb: no Python\.$"):
        await campaign.run()
