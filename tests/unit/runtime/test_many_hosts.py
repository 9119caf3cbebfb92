"""The work for each event does not grow with the number of hosts."""

import asyncio
import shutil

import pytest
from support.many_hosts import CASES, ManyHosts
from support.scripted_campaign import ScriptedCampaign
from support.virtual_time import run_virtually
from support.work_count import lines_run

from benchyard.store.journal import Journal

pytestmark = pytest.mark.slow

# Both are above the 32 hosts up to which the placer simply looks at all.
FEW = 34
MANY = 102


@pytest.fixture(autouse=True)
def no_waits_for_the_disk(monkeypatch):
    """There would be two for each host."""
    monkeypatch.setattr(Journal, "sync", lambda journal: None)


def lines_per_event(bench, monkeypatch, case, host_count, runs_per_host):
    shutil.rmtree(bench.results, ignore_errors=True)
    campaign = ManyHosts(bench, monkeypatch, CASES[case], host_count, runs_per_host)
    return lines_run(campaign.run) / campaign.event_count()


@pytest.mark.parametrize("case", CASES)
def test_an_event_takes_no_more_work_on_more_hosts(bench, monkeypatch, case):
    few = lines_per_event(bench, monkeypatch, case, FEW, runs_per_host=3)
    many = lines_per_event(bench, monkeypatch, case, MANY, runs_per_host=3)
    assert many < 1.03 * few


def cut_off(campaign):
    for host in campaign.hosts.values():
        host.cut_off()


def lines_per_host_while(bench, monkeypatch, trouble, host_count):
    """Each host has one run, which lasts through ten seconds of the trouble."""
    shutil.rmtree(bench.results, ignore_errors=True)
    sites = f"{{lab: {{provider: ssh, hosts: ['h[1-{host_count}]'], lost_after: 2s}}}}"
    campaign = ScriptedCampaign(bench, monkeypatch, sites, runs=host_count)

    async def run():
        async with campaign.running():
            await asyncio.sleep(0.5)
            trouble(campaign)
            await asyncio.sleep(9)
            campaign.session.fail(TimeoutError())

    def run_until_stopped():
        with pytest.raises(TimeoutError):
            run_virtually(run())

    return lines_run(run_until_stopped) / host_count


def test_hosts_that_are_all_away_take_no_more_work_each_if_they_are_more(bench, monkeypatch):
    few, many = (lines_per_host_while(bench, monkeypatch, cut_off, count) for count in (FEW, MANY))
    assert many < 1.03 * few
