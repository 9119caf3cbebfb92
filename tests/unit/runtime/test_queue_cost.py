"""What a batch lease's jobs cost, and `max_node_hours`, in virtual time. The scheduler tells only what a test sets."""

import functools
from asyncio import sleep

import pytest
from support.batch_lease import BatchLease
from support.virtual_time import VirtualClock, in_virtual_time

from benchyard.providers.base import Allocation
from benchyard.store.charges import Hours

HOUR_S = 3600


@pytest.fixture
def lease_on(bench, monkeypatch):
    return functools.partial(BatchLease, bench, monkeypatch, lost_after=10**6)


async def with_orders(lease, count):
    await lease.connect()
    if lease.site.settings.max_node_hours:
        lease.leave_unsettled(count)
    await lease.order(*map(str, range(count)))
    return lease


def cost(lease, live=True):
    charges = lease.context.campaign.journal_state.charges
    return charges.site_cost(lease.site.label, VirtualClock.time() if live else None)


def seconds(hours):
    return hours.value * HOUR_S


def finish(lease, job_id, elapsed_s, **sizes):
    lease.start(job_id).begin().end().leave()
    lease.scheduler.set(job_id, "ended", verdict="done", allocation=Allocation(elapsed_s, **sizes))


async def close(lease):
    lease.stop()
    await lease.task


@in_virtual_time
async def test_a_job_costs_what_it_was_given_and_not_what_it_asked_for(lease_on):
    lease = await with_orders(lease_on(), 1)
    finish(lease, "1", 1800, nodes=2, cores=64, gpus=8)
    await sleep(10)
    charged = cost(lease)
    assert (charged.jobs, charged.running) == (1, 0)
    assert [charged.node_hours, charged.core_hours, charged.gpu_hours] == [Hours(n, "scheduler") for n in (1, 32, 4)]


@in_virtual_time
async def test_a_running_job_counts_so_far_and_is_only_a_bound_without_a_controller(lease_on):
    lease = await with_orders(lease_on(), 1)
    lease.start("1").begin()
    await sleep(80)
    assert cost(lease).running == 1
    assert seconds(cost(lease).node_hours) == pytest.approx(80, abs=5)
    assert cost(lease, live=False).node_hours.basis == "lower_bound"
    assert 55 < seconds(cost(lease, live=False).node_hours) < 70


@in_virtual_time
async def test_with_no_word_from_the_scheduler_the_log_gives_an_estimate_and_our_absence_does_not_count(lease_on):
    lease = await with_orders(lease_on(max_node_hours=1), 1)
    runner = lease.start("1").begin()
    await sleep(10)
    await lease.disconnect()
    await sleep(90)
    runner.end().leave(time=VirtualClock.time())
    del lease.scheduler.jobs["1"]
    await sleep(48 * HOUR_S)
    await lease.connect()
    await sleep(30)
    assert not lease.errors
    assert seconds(cost(lease).node_hours) == pytest.approx(100, abs=5)
    assert cost(lease).node_hours.basis == cost(lease).core_hours.basis == "estimate"


@in_virtual_time
async def test_a_night_that_we_sleep_through_does_not_spend_the_limit(lease_on, monkeypatch):
    lease = await with_orders(lease_on(max_node_hours=1), 2)
    runner = lease.start("1").begin()
    await sleep(10)
    runner.end().leave()
    lease.scheduler.set("1", "ended", verdict="done", usage={"wall_s": 60})
    awake = VirtualClock.time
    monkeypatch.setattr(VirtualClock, "time", lambda: awake() + 8 * HOUR_S)
    await sleep(10)
    assert (lease.errors, lease.arrays()) == ([], [1, 1])
    assert seconds(cost(lease).node_hours) == 60


@in_virtual_time
async def test_a_job_that_left_no_log_while_we_were_away_is_looked_up_and_counts_once(lease_on):
    lease = await with_orders(lease_on(), 1)
    await lease.disconnect()
    lease.scheduler.set("1", "ended", verdict="failed", hosts=("a", "b"), usage={"wall_s": 90})
    for _ in range(2):
        await lease.connect()
        await sleep(10)
        await lease.disconnect()
        assert (cost(lease).jobs, seconds(cost(lease).node_hours)) == (1, 180)


@in_virtual_time
async def test_a_forgotten_job_is_not_free(lease_on):
    lease = await with_orders(lease_on(), 1)
    await lease.disconnect()
    del lease.scheduler.jobs["1"]
    await lease.connect()
    await close(lease)
    assert (cost(lease).unknown, cost(lease).node_hours) == (1, Hours(None, "lower_bound"))


@in_virtual_time
async def test_a_cancelled_job_costs_its_time_and_one_that_never_started_nothing(lease_on):
    lease = await with_orders(lease_on(), 2)
    runner = lease.start("1").begin()
    await sleep(40)
    runner.end(cause="cancelled").leave("stop")
    await close(lease)
    assert (cost(lease).jobs, cost(lease).unknown) == (1, 0)
    assert seconds(cost(lease).node_hours) == pytest.approx(50, abs=12)


@in_virtual_time
async def test_every_start_of_a_requeued_job_counts_but_not_its_wait(lease_on):
    lease = await with_orders(lease_on(), 2)
    lease.scheduler.jobs.pop("2")
    first = lease.start("1").write("hello", job="1", hosts=["node1"], time=VirtualClock.time())
    await sleep(20)
    first.leave("signal", time=VirtualClock.time())
    lease.scheduler.set("1", "waiting")
    await sleep(15)
    second = lease.start("1").write("hello", job="1", hosts=["node1"], time=VirtualClock.time())
    await sleep(10)
    second.leave(time=VirtualClock.time())
    lease.scheduler.set("1", "ended", verdict="done", usage={"wall_s": 11})
    await sleep(10)
    assert seconds(cost(lease).node_hours) == pytest.approx(31, abs=1)


@in_virtual_time
async def test_a_job_of_the_user_s_counts_only_while_we_use_it(lease_on):
    lease = lease_on(job="1")
    lease.scheduler.add("mine", "running", hosts=("a", "b"), allocation=Allocation(5 * HOUR_S, cores=8))
    await lease.connect()
    await sleep(24)
    await close(lease)
    await sleep(HOUR_S)
    assert seconds(cost(lease).node_hours) == pytest.approx(50, abs=3)
    assert seconds(cost(lease).core_hours) == pytest.approx(200, abs=12)


@in_virtual_time
async def test_only_as_many_jobs_go_out_as_their_wall_times_fit_in_the_limit(lease_on):
    lease = await with_orders(lease_on(max_node_hours=10, walltime=2 * HOUR_S), 1000)
    await sleep(20)
    assert lease.arrays() == [5]
    finish(lease, "1", HOUR_S)
    await sleep(20)
    assert lease.arrays() == [5]
    finish(lease, "2", HOUR_S)
    await sleep(20)
    assert lease.arrays() == [5, 1]


@pytest.mark.parametrize("job_hours", [0.3, 4])
@in_virtual_time
async def test_a_thousand_jobs_with_no_wall_time_pass_the_limit_by_less_than_one_job(lease_on, job_hours):
    lease = await with_orders(lease_on(max_node_hours=10), 1000)
    while not lease.errors:
        for job_id in lease.scheduler.live():
            finish(lease, job_id, job_hours * HOUR_S)
        await sleep(6)
    assert lease.arrays()[0] == 1
    assert 10 <= cost(lease).node_hours.value < 10 + job_hours
    assert len(lease.ended) + len(lease.given_back) == 1000
    assert "raise the limit" in str(lease.errors[0])


@in_virtual_time
async def test_a_packed_job_at_the_limit_finishes_its_run_and_gets_no_other(lease_on):
    lease = await with_orders(lease_on(max_node_hours=20 / HOUR_S, pack=True), 50)
    assert lease.arrays() == [1]
    runner = lease.start("1").begin()
    await sleep(25)
    assert (len(lease.given_back), lease.errors, lease.scheduler.cancelled) == (49, [], [])
    assert {"do": "stop"} not in lease.disk.control
    runner.end().leave("idle")
    await lease.task
    assert lease.causes() == {"0": None}
    assert len(lease.errors) == 1
