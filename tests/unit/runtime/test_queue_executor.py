"""The queue executor, by lists of what the scheduler and the jobs' logs say, in virtual time."""

import dataclasses
import functools
from asyncio import sleep

import pytest
from support.batch_lease import BatchLease, Runner
from support.virtual_time import in_virtual_time

from benchyard.control.events import Started
from benchyard.errors import SiteError
from benchyard.providers.base import QueueFullError, SubmitRejectedError, TooBigError


@pytest.fixture
def lease_on(bench, monkeypatch):
    return functools.partial(BatchLease, bench, monkeypatch)


async def with_orders(lease, *run_ids):
    await lease.connect()
    await lease.order(*run_ids)
    return lease


def only_error(lease):
    (error,) = lease.errors
    return str(error)


# A job's ordinary life


@in_virtual_time
async def test_orders_go_out_as_one_array_for_each_shape_and_their_results_come_back(lease_on):
    lease = await with_orders(lease_on(), "a", "b", "big")
    assert lease.arrays() == [1, 2]
    lease.start("1").begin().end().leave()
    lease.start("2").begin().end(cause="exit", exit_code=3).leave()
    lease.start("3").begin()
    await sleep(1)
    assert not lease.ended  # the scheduler's verdict may yet overrule them
    lease.scheduler.set("1", "ended", verdict="done")
    lease.scheduler.set("2", "ended", verdict="done")
    await sleep(5)
    assert lease.causes() == {"big": None, "a": "exit"}
    assert Started("b", 1.0, ("node",), "3") in lease.events
    assert lease.arrays() == [1, 2]
    assert len(lease.disk.logs) == 1


@in_virtual_time
async def test_a_packed_job_gives_each_result_at_once_and_is_told_its_deadline(lease_on):
    lease = await with_orders(lease_on(pack=True, max_jobs=1), "a", "b", "c")
    lease.start("1").begin().end().begin().end().begin()
    lease.scheduler.set("1", "running", left_s=600)
    await sleep(5)
    assert lease.causes() == {"a": None, "b": None}
    assert lease.arrays() == [1]
    assert [control["do"] for control in lease.disk.control] == ["deadline"]


@in_virtual_time
async def test_a_result_waits_for_its_files_and_is_lost_if_they_never_show(lease_on):
    lease = await with_orders(lease_on(pack=True, max_jobs=1), "a", "b")
    lease.disk.lagging = {"runs/a", "runs/b"}
    lease.start("1").begin().end().begin().end().leave("idle")
    await sleep(30)
    assert not lease.ended
    lease.disk.lagging.remove("runs/a")
    await sleep(40)
    assert lease.causes() == {"a": None, "b": "lost"}


@in_virtual_time
async def test_an_order_that_is_cancelled_while_it_waits_is_revoked_and_its_job_taken_back(lease_on):
    lease = await with_orders(lease_on(), "a", "b")
    lease.executor.send({"do": "cancel", "id": "a", "n": 1})
    await sleep(10)
    assert lease.causes() == {"a": "cancelled"}
    assert lease.scheduler.cancelled == ["2"]
    assert {"do": "leave", "jobs": ["2"]} in lease.disk.control


@in_virtual_time
async def test_the_users_own_job_is_entered_and_never_cancelled(lease_on):
    lease = lease_on(job="1")
    lease.scheduler.add("theirs", "running", hosts=("node1",))
    await with_orders(lease, "a")
    assert lease.disk.runners_started == 1
    Runner(lease.disk, next(iter(lease.disk.orders)), "1").begin().end().leave("idle")
    await sleep(1)
    await lease.order("b")
    assert lease.disk.runners_started == 2
    lease.stop()
    await lease.task
    assert lease.causes() == {"a": None}
    assert (lease.arrays(), lease.scheduler.cancelled) == ([], [])


@in_virtual_time
async def test_no_job_sees_an_order_whose_record_is_not_on_our_disk(lease_on):
    lease = lease_on()
    lease.can_sync = False
    await with_orders(lease, "a")
    assert not lease.disk.orders


# The log and the scheduler lag each other


@in_virtual_time
async def test_an_answer_from_before_a_job_started_does_not_mean_that_it_was_requeued(lease_on):
    lease = lease_on()
    lease.scheduler.poll_s = 10
    await with_orders(lease, "a")
    await sleep(3)
    lease.start("1").begin()
    await sleep(30)
    assert not lease.ended


@in_virtual_time
async def test_the_time_in_which_no_log_could_be_read_is_not_held_against_a_job(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.start("1").begin()
    await sleep(1)
    lease.disk.hangs = True
    await sleep(100)
    lease.disk.hangs = False
    await sleep(10)
    assert not lease.ended


@in_virtual_time
async def test_a_log_that_shows_long_after_its_job_has_ended_still_counts(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.scheduler.set("1", "ended", verdict="done")
    await sleep(50)
    lease.start("1").begin().end().leave()
    lease.scheduler.set("1", "ended", verdict="done")
    await sleep(5)
    assert lease.causes() == {"a": None}
    assert lease.arrays() == [1]


@in_virtual_time
async def test_a_result_stands_when_the_scheduler_has_forgotten_its_job(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.start("1").begin().end().leave()
    del lease.scheduler.jobs["1"]
    await sleep(5)
    assert lease.causes() == {"a": None}


@in_virtual_time
async def test_a_result_waits_for_its_verdict_for_as_long_as_the_scheduler_is_silent(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.start("1").begin().end().leave()
    lease.scheduler.is_down = True
    await sleep(200)
    assert not lease.ended
    lease.scheduler.set("1", "ended", verdict="oom")
    lease.scheduler.is_down = False
    await sleep(20)
    assert lease.causes() == {"a": "oom"}


@in_virtual_time
async def test_an_order_that_a_job_claimed_in_its_last_moment_is_lost_with_it(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.start("1").claim()
    lease.scheduler.set("1", "ended", verdict="node")
    await sleep(10)
    assert lease.causes() == {"a": "lost"}


@in_virtual_time
async def test_an_order_that_a_runner_took_after_its_job_was_given_up_is_lost_with_it(lease_on):
    lease = await with_orders(lease_on(pack=True), "a")
    runner = lease.start("1")
    lease.disk.logs.clear()  # the log has been removed, so its next lines do not name the job
    runner.claim().end(exit_code=0, interrupted=True).leave("signal")
    await sleep(10)
    assert lease.causes() == {"a": "lost"}


# The ways in which a job ends


@pytest.mark.parametrize(
    ("verdict", "cause", "words"),
    [
        ("timeout", "timeout", "job 1 has reached its wall time. Raise `walltime`"),
        ("oom", "oom", "job 1 ran out of memory. Ask for more `memory`"),
        ("preempted", "lost", "job 1 was preempted"),
        ("node", "lost", "job 1 lost a node"),
        ("cancelled", "cancelled", "job 1 was cancelled"),
    ],
)
@in_virtual_time
async def test_the_schedulers_verdict_explains_an_attempt_that_a_signal_cut_short(lease_on, verdict, cause, words):
    lease = await with_orders(lease_on(), "a")
    lease.start("1").begin().end(exit_code=0, interrupted=True).leave("signal")
    lease.scheduler.set("1", "ended", verdict=verdict)
    await sleep(5)
    ended = lease.ended["a"]
    assert (ended.cause, ended.detail, ended.exit_code) == (cause, words, None)
    assert ended.dropped == (verdict == "cancelled")


@in_virtual_time
async def test_a_job_whose_log_stays_silent_is_lost_and_cancelled(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.start("1").begin()
    await sleep(55)
    assert not lease.ended
    await sleep(15)
    assert lease.ended["a"].detail == "job 1 lost a node (it has written nothing for 60 s)"
    assert lease.scheduler.cancelled == ["1"]


@in_virtual_time
async def test_a_suspended_job_may_be_silent(lease_on):
    lease = await with_orders(lease_on(), "a")
    runner = lease.start("1").begin()
    lease.scheduler.set("1", "suspended")
    await sleep(200)
    lease.scheduler.set("1", "running")
    await sleep(30)
    runner.end().leave()
    lease.scheduler.set("1", "ended", verdict="done")
    await sleep(5)
    assert lease.causes() == {"a": None}


@in_virtual_time
async def test_a_job_whose_script_runs_while_it_is_listed_as_starting_keeps_its_attempt(lease_on):
    lease = await with_orders(lease_on(), "a")
    runner = lease.start("1")
    runner.begin()
    lease.scheduler.set("1", "waiting", is_starting=True)
    await sleep(20)
    lease.scheduler.set("1", "running", is_starting=False)
    runner.end().leave()
    lease.scheduler.set("1", "ended", verdict="done")
    await sleep(5)
    assert lease.causes() == {"a": None}


@in_virtual_time
async def test_a_requeued_job_loses_its_attempt_and_takes_the_next_order(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.start("1").begin()
    await sleep(5)
    lease.scheduler.set("1", "waiting")
    await sleep(4)
    assert lease.ended["a"].detail == "job 1 was preempted (it was put back in the queue)"
    await lease.order("b")
    await sleep(10)
    assert (lease.arrays(), lease.scheduler.live()) == ([1], ["1"])


@in_virtual_time
async def test_a_waiting_job_that_someone_cancels_takes_one_order_with_it(lease_on):
    lease = await with_orders(lease_on(), "a", "b")
    lease.scheduler.set("1", "ended", verdict="cancelled")
    await sleep(20)
    assert lease.causes() == {"b": "cancelled"}
    assert lease.arrays() == [2]


@in_virtual_time
async def test_the_last_packed_job_that_someone_cancels_is_not_replaced(lease_on):
    lease = await with_orders(lease_on(pack=True, max_jobs=1), "a")
    lease.scheduler.set("1", "ended", verdict="cancelled")
    await lease.task
    assert "job 1 was cancelled, and no other is left" in only_error(lease)
    assert lease.arrays() == [1]


@in_virtual_time
async def test_three_jobs_that_do_nothing_stop_the_site(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.disk.printed = "sh: python3: not found\n"
    while not lease.task.done():
        for job_id in lease.scheduler.live():
            lease.scheduler.set(job_id, "ended", verdict="failed", hosts=("bad",))
        await sleep(1)
    assert "The last, on bad: job 3 has failed. It printed: sh: python3: not found. Check" in only_error(lease)
    assert not lease.ended


# Submissions that go wrong


@in_virtual_time
async def test_a_submission_in_doubt_is_not_repeated(lease_on):
    lease = lease_on()
    lease.scheduler.lost_answers = 1
    await with_orders(lease, "a", "b")
    await sleep(60)
    assert (lease.arrays(), lease.scheduler.live()) == ([2], ["1", "2"])


@in_virtual_time
async def test_a_full_queue_takes_the_jobs_as_there_is_room(lease_on):
    lease = lease_on()
    lease.scheduler.refusals = [QueueFullError("too many")] * 4
    await with_orders(lease, "a", "b", "c", "d")
    await sleep(20)
    assert lease.arrays() == [4, 2, 1, 1, 1, 2, 1]
    assert not lease.errors


@in_virtual_time
async def test_runs_that_are_too_big_are_refused_and_the_others_go_on(lease_on):
    lease = lease_on()
    lease.scheduler.refusals = [TooBigError("no such node")]
    await with_orders(lease, "big", "a", "b")
    assert lease.given_back == ["big"]
    assert (lease.scheduler.live(), lease.errors) == (["1", "2"], [])


@in_virtual_time
async def test_a_job_that_can_never_start_is_cancelled_and_its_run_refused(lease_on):
    lease = await with_orders(lease_on(), "big")
    lease.scheduler.set("1", "waiting", hopeless="size", reason="no such node")
    await sleep(10)
    assert (lease.given_back, lease.scheduler.cancelled) == (["big"], ["1"])


@in_virtual_time
async def test_a_rejection_stops_the_site_and_takes_its_other_jobs_back(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.scheduler.refusals = [SubmitRejectedError("no such queue")]
    await lease.order("big")
    await lease.task
    assert only_error(lease).endswith(": no such queue.")
    assert not lease.scheduler.live()


@in_virtual_time
async def test_jobs_that_do_not_start_within_the_limit_are_taken_back(lease_on):
    lease = await with_orders(lease_on(start_within=30), "a")
    await lease.task
    assert "no job has started within 30 s" in only_error(lease)
    assert lease.scheduler.cancelled == ["1"]


@in_virtual_time
async def test_in_a_pool_waiting_orders_go_to_a_site_that_has_room(lease_on):
    lease = lease_on()
    lease.site = dataclasses.replace(lease.site, member="cluster")
    await with_orders(lease, "a", "b")
    lease.start("1").begin()
    lease.peers_have_room = True
    await sleep(7)
    assert lease.given_back == ["b"]


# Stopping, and coming back


async def check_that_only_the_waiting_job_is_cancelled(lease, runner):
    """Job 2 waits. Job 1 has `runner`, and is left to end its run by itself."""
    assert lease.scheduler.cancelled == ["2"]
    runner.end(cause="cancelled").leave("stop")
    await sleep(1)
    lease.scheduler.set("1", "ended", verdict="done")
    await lease.task
    assert (lease.causes(), lease.scheduler.cancelled) == ({"a": "cancelled"}, ["2"])


@in_virtual_time
async def test_a_stop_cancels_waiting_jobs_at_once_and_lets_running_ones_tear_down(lease_on):
    lease = await with_orders(lease_on(), "a", "b")
    runner = lease.start("1").begin()
    await sleep(1)
    lease.stop()
    await sleep(10)
    assert {"do": "stop"} in lease.disk.control
    await check_that_only_the_waiting_job_is_cancelled(lease, runner)
    assert (lease.is_released, lease.disk.is_removed) == (True, True)


@in_virtual_time
async def test_a_stop_lets_a_job_tear_down_that_has_started_since_the_last_poll_and_whose_log_is_late(lease_on):
    lease = await with_orders(lease_on(), "a", "b")
    lease.scheduler.set("1", "running")
    lease.stop()
    await sleep(2)
    runner = lease.start("1").begin()
    await sleep(10)
    await check_that_only_the_waiting_job_is_cancelled(lease, runner)


@in_virtual_time
async def test_a_stop_lets_a_job_tear_down_that_the_scheduler_still_calls_starting(lease_on):
    lease = await with_orders(lease_on(), "a", "b")
    runner = lease.start("1").begin()
    lease.scheduler.set("1", "waiting", is_starting=True)
    await sleep(1)
    lease.stop()
    await sleep(10)
    await check_that_only_the_waiting_job_is_cancelled(lease, runner)


@in_virtual_time
async def test_jobs_that_cannot_be_cancelled_keep_their_lease(lease_on):
    lease = await with_orders(lease_on(), "a")
    lease.scheduler.is_down = True
    lease.stop()
    with pytest.raises(SiteError, match="told to stop, but could not be cancelled"):
        await lease.task
    assert not lease.is_released


@in_virtual_time
async def test_a_new_connection_takes_up_the_jobs_and_what_they_did_meanwhile(lease_on):
    lease = await with_orders(lease_on(), "a", "b", "c")
    await lease.disconnect()
    lease.start("1").begin().end().leave()
    del lease.scheduler.jobs["1"]
    lease.start("2").begin()
    await sleep(86400)
    await lease.connect()
    await sleep(20)
    assert lease.causes() == {"a": None}
    assert (lease.arrays(), lease.given_back, lease.scheduler.cancelled) == ([3], [], [])


@in_virtual_time
async def test_a_lease_whose_site_has_changed_gives_back_what_waits_and_finishes_what_runs(lease_on):
    lease = await with_orders(lease_on(), "a", "b")
    runner = lease.start("1").begin()
    await lease.disconnect()
    await lease.connect(has_site=False)
    assert lease.given_back == ["b"]
    runner.end().leave()
    lease.scheduler.set("1", "ended", verdict="done")
    await lease.task
    assert (lease.causes(), lease.scheduler.cancelled) == ({"a": None}, ["2"])


@in_virtual_time
async def test_the_jobs_of_another_version_keep_their_places_and_only_what_they_leave_is_given_back(lease_on):
    lease = await with_orders(lease_on(), "a", "b")
    await lease.disconnect()
    await lease.connect(has_site=False, outdated=True)
    await sleep(100)
    assert (lease.given_back, lease.scheduler.live()) == ([], ["1", "2"])
    lease.start("1").begin().end().leave()
    lease.scheduler.set("1", "ended", verdict="done")
    lease.scheduler.set("2", "ended", verdict="node")
    await lease.task
    assert (lease.causes(), lease.given_back, lease.arrays()) == ({"a": None}, ["b"], [2])
    assert lease.is_released
