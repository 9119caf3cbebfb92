"""The job client against a scripted scheduler, in virtual time."""

import asyncio
import itertools

import pytest
from support.scripted_scheduler import ScriptedScheduler
from support.sites import site_of
from support.virtual_time import VirtualClock, in_virtual_time

from benchyard.errors import SiteError
from benchyard.providers.base import (
    ArrayLimitError,
    Job,
    JobRequest,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
)
from benchyard.providers.jobs.client import JobClient

now = VirtualClock.monotonic


def client_of(attached=None, **keys):
    site = site_of("slurm", **{"lost_after": 60, "poll": 8, **keys})
    scheduler = ScriptedScheduler(site)
    return JobClient(scheduler, None, site, "by-", attached=attached, clock=now), scheduler


def submission(count=1):
    return Submission("by-1", JobRequest(), "job.sh", "/out", count)


def later(delay_s, action, *arguments):
    asyncio.get_running_loop().call_later(delay_s, action, *arguments)


def pauses(scheduler):
    return [after - before for before, after in itertools.pairwise(scheduler.polled_at)]


@in_virtual_time
async def test_each_pause_between_polls_is_as_long_as_all_before_it_up_to_the_limit():
    client, scheduler = client_of()
    await client.submit(submission())
    later(30, scheduler.set, "1", "running")
    await client.wait(lambda: client.tracker.jobs["1"].job.state == "running")
    assert pauses(scheduler) == [1, 1, 2, 4, 8, 8, 8]


@in_virtual_time
async def test_a_silent_scheduler_is_asked_less_and_less_often_and_no_job_is_given_up():
    client, scheduler = client_of()
    await client.submit(submission())
    scheduler.is_down = True
    later(100, setattr, scheduler, "is_down", False)
    await client.wait(lambda: True)
    assert pauses(scheduler) == [2, 4, 8, 16, 32, 32, 32]
    assert not client.is_silent
    assert client.tracker.jobs["1"].is_live


@in_virtual_time
async def test_a_caller_that_asks_for_it_gives_up_after_lost_after_of_silence():
    client, scheduler = client_of()
    scheduler.is_down = True
    with pytest.raises(SiteError, match="giving up on the scheduler: it is down"):
        await client.wait(lambda: True, give_up=True)
    assert now() == 62


@in_virtual_time
async def test_a_reply_that_cannot_be_read_is_no_answer():
    client, scheduler = client_of()
    scheduler.jobs["1"] = Job("1", "by-1", "no such state")
    with pytest.raises(SchedulerUnreachableError, match="its reply cannot be read"):
        await client.poll()
    assert client.is_silent


@in_virtual_time
async def test_a_job_that_has_left_the_queue_is_looked_up_for_its_verdict():
    client, scheduler = client_of()
    await client.submit(submission())
    scheduler.set("1", "ended", verdict="oom")
    await client.poll()
    assert client.tracker.jobs["1"].job.verdict == "oom"


@in_virtual_time
async def test_an_attached_client_follows_only_that_job():
    client, scheduler = client_of(attached="2")
    scheduler.add("by-1")
    scheduler.add("theirs", "running")
    await client.poll()
    assert list(client.tracker.jobs) == ["2"]


@in_virtual_time
async def test_a_submission_that_went_through_unanswered_is_found_and_not_made_again():
    client, scheduler = client_of()
    scheduler.lost_answers = 1
    assert await client.submit_when_room(submission()) == ["1"]
    assert len(scheduler.submissions) == 1


@in_virtual_time
async def test_a_submission_that_seemed_lost_is_made_again_and_its_late_twin_is_cancelled():
    client, scheduler = client_of()
    scheduler.refusals = [SchedulerUnreachableError("it timed out")]
    assert await client.submit_when_room(submission()) == ["1"]
    assert now() > 10
    late = scheduler.add("by-1")
    await client.poll()
    await client.cancel_duplicates()
    assert scheduler.cancelled == [late]


@in_virtual_time
async def test_submissions_that_never_get_an_answer_are_given_up_although_polls_do():
    client, scheduler = client_of()
    scheduler.refusals = [SchedulerUnreachableError("it timed out")] * 100
    with pytest.raises(SiteError, match="giving up on the scheduler: it timed out"):
        await client.submit_when_room(submission())
    assert 60 < now() < 90


@in_virtual_time
async def test_a_full_queue_is_waited_for_until_start_within():
    client, scheduler = client_of(start_within=100)
    scheduler.refusals = [QueueFullError("too many jobs")] * 3
    assert await client.submit_when_room(submission()) == ["1"]
    scheduler.refusals = [QueueFullError("too many jobs")] * 100
    with pytest.raises(SubmitRejectedError, match=r"within 100 s: none is accepted \(too many jobs\)"):
        await client.submit_when_room(submission())


@in_virtual_time
async def test_arrays_shrink_when_refused_and_grow_again_only_after_a_full_queue():
    client, scheduler = client_of(array_limit=40)
    sizes = []
    for refusal in (ArrayLimitError("too long"), QueueFullError("full"), QueueFullError("full"), None, None, None):
        scheduler.refusals = [refusal] if refusal else []
        sizes.append(await client.array_size())
        await asyncio.gather(client.submit(submission(sizes[-1])), return_exceptions=True)
    assert sizes == [40, 20, 10, 5, 10, 20]
    assert await client.array_size() == 20


@in_virtual_time
async def test_a_single_job_that_is_too_long_an_array_is_rejected():
    client, scheduler = client_of()
    scheduler.refusals = [ArrayLimitError("no arrays")]
    with pytest.raises(SubmitRejectedError, match="no arrays"):
        await client.submit(submission())


@in_virtual_time
async def test_a_submission_that_is_interrupted_is_still_found_and_cancelled():
    client, scheduler = client_of()
    scheduler.submit_s = 5
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.submit(submission()), 1)
    assert await client.cancel_all(15) == []
    assert scheduler.cancelled == ["1"]


@in_virtual_time
async def test_cancel_all_waits_for_a_submission_in_doubt_to_land():
    client, scheduler = client_of()
    scheduler.refusals = [SchedulerUnreachableError("it timed out")]
    with pytest.raises(SchedulerUnreachableError):
        await client.submit(submission())
    later(5, scheduler.add, "by-1")
    await client.cancel_all(15)
    assert scheduler.cancelled == ["1"]


@in_virtual_time
async def test_cancel_all_spares_some_jobs_and_lets_others_end_by_themselves_while_there_is_time():
    client, scheduler = client_of()
    await client.submit(submission(4))
    later(3, scheduler.set, "3", "ended")
    await client.cancel_all(
        15, spare=lambda tracked: tracked.job.id == "2", ends_by_itself=lambda tracked: tracked.job.id in ("3", "4")
    )
    assert scheduler.cancelled == ["1", "4"]
    assert now() > 15


@in_virtual_time
async def test_cancel_all_says_which_jobs_did_not_go():
    client, scheduler = client_of()
    await client.submit(submission())
    scheduler.obeys_cancel = False
    assert [tracked.job.id for tracked in await client.cancel_all(15)] == ["1"]
    scheduler.is_down = True
    with pytest.raises(SchedulerUnreachableError):
        await client.cancel_all(15)
