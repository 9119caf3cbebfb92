"""Runs that are pinned to SSH hosts which go down, in virtual time."""

import asyncio

import pytest
from support.scripted_campaign import ScriptedCampaign
from support.virtual_time import in_virtual_time

from benchyard.model.records import Ended

SITES = "{lab: {provider: ssh, hosts: [a, b], lost_after: 20s}}"


@pytest.fixture
def campaign(bench, monkeypatch):
    return ScriptedCampaign(bench, monkeypatch, SITES, runs=2, keys="params: {node: {hosts: each}}")


def untested(campaign):
    return [ended.untested for ended in campaign.records(Ended) if ended.cause == "untested"]


@in_virtual_time
async def test_a_host_that_is_down_from_the_start_is_not_waited_for(campaign):
    campaign.hosts["b"].cut_off()
    await campaign.run()
    assert campaign.statuses() == ["passed", "passed", "skipped", "skipped"]
    assert untested(campaign) == [{"b": "no route"}] * 2
    assert asyncio.get_running_loop().time() < 25


@in_virtual_time
async def test_the_runs_of_a_host_that_goes_down_do_not_move(campaign, caplog):
    async with campaign.running():
        await asyncio.sleep(15)
        campaign.hosts["b"].cut_off()
    assert campaign.statuses() == ["passed", "passed", "passed", "skipped"]
    assert untested(campaign) == [{"b": "no route"}]
    assert len(campaign.hosts["a"].begun) == 2
    assert "move to other hosts" not in caplog.text


@in_virtual_time
async def test_a_host_that_is_back_within_lost_after_is_tested(campaign):
    async with campaign.running():
        await asyncio.sleep(5)
        campaign.hosts["b"].cut_off()
        await asyncio.sleep(12)
        campaign.hosts["b"].failure = None
    assert campaign.statuses() == ["passed"] * 4
