"""The replayer against a scripted scheduler, in virtual time."""

import asyncio
import contextlib
from pathlib import Path

import pytest
from support.scripted_scheduler import ScriptedScheduler
from support.sites import site_of
from support.virtual_time import VirtualClock, in_virtual_time

from benchyard.errors import ResultsError, SiteError
from benchyard.model.records import Target
from benchyard.providers.base import QueueFullError, SchedulerUnreachableError, SubmitRejectedError
from benchyard.traces.model import TraceJob
from benchyard.traces.replay.journal import FORMAT, NAME, ReplayBegun, ReplayJournal
from benchyard.traces.replay.replayer import Replayer

STORED = Path(__file__).parents[2] / "stored/replay-1" / NAME
FOLDER = "/shared/replay"
PREFIX = "benchyard-replay-0123456789-"


class Cluster:
    """A scheduler, and a front end that has only the jobs' notes."""

    is_recording = False

    def __init__(self):
        self.scheduler = ScriptedScheduler(site_of("slurm", lost_after=60, poll=4))
        self.files = {}

    async def read(self, paths):
        return {path: self.files[path] for path in paths if path in self.files}

    def write_notes(self, job_id, *lines):
        key = self.scheduler.jobs[job_id].name.removeprefix(PREFIX)
        start = f"start {VirtualClock.time():.3f} {job_id}\nhosts node1 1\n"
        self.files[f"{FOLDER}/{key}.notes"] = start + "".join(f"{line} {VirtualClock.time():.3f}\n" for line in lines)

    def finish(self, job_id):
        self.write_notes(job_id, "done")
        self.scheduler.set(job_id, "ended", verdict="done")

    def finish_all(self):
        for job_id in self.scheduler.live():
            self.finish(job_id)

    def submitted_keys(self):
        return [submission.name.removeprefix(PREFIX) for submission in self.scheduler.submissions]

    def replayer(self, journal):
        return Replayer(journal, self.scheduler, self, VirtualClock.time, VirtualClock.monotonic)

    async def play(self, journal):
        async with contextlib.AsyncExitStack() as stack:
            replayer = self.replayer(journal)
            stack.push_async_callback(replayer.close)
            await replayer.play()


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def journal(tmp_path):
    with contextlib.closing(ReplayJournal(tmp_path)) as opened:
        yield opened


def begin(journal, *arrivals_s):
    jobs = tuple(TraceJob(f"j{number}", submit_s, 5, 1) for number, submit_s in enumerate(arrivals_s))
    journal.begin(ReplayBegun(FORMAT, "0123456789", "t", jobs, 1, "lab", Target("slurm", "f"), FOLDER, "cpu", ()))


def later(delay_s, action, *arguments, **options):
    asyncio.get_running_loop().call_later(delay_s, lambda: action(*arguments, **options))


def endings(journal):
    return [(job.ends[-1].status, job.ends[-1].id) for job in journal.jobs]


@in_virtual_time
async def test_jobs_are_submitted_at_their_arrival_times(cluster, journal):
    begin(journal, 100, 130, 1000)
    later(2000, cluster.finish_all)
    await cluster.play(journal)
    assert [job.arrived_s for job in journal.jobs] == pytest.approx([100, 130, 1000])
    assert endings(journal) == [("done", "1"), ("done", "2"), ("done", "3")]
    assert journal.is_finished


@in_virtual_time
async def test_a_replay_ends_soon_after_its_last_job(cluster, journal):
    cluster.scheduler = ScriptedScheduler(site_of("slurm", poll=30))
    begin(journal, 0)
    later(40, cluster.finish_all)
    await cluster.play(journal)
    assert VirtualClock.monotonic() <= 42


@in_virtual_time
async def test_jobs_keep_their_order_while_the_queue_is_full(cluster, journal):
    begin(journal, 0, 0, 0)
    cluster.scheduler.refusals = [QueueFullError("full")] * 5
    later(100, cluster.finish_all)
    await cluster.play(journal)
    assert cluster.submitted_keys() == ["0-0"] * 6 + ["1-0", "2-0"]


@in_virtual_time
async def test_a_submission_that_went_through_unanswered_is_not_made_again(cluster, journal):
    begin(journal, 0)
    cluster.scheduler.lost_answers = 1
    later(100, cluster.finish_all)
    await cluster.play(journal)
    assert cluster.submitted_keys() == ["0-0"]
    assert endings(journal) == [("done", "1")]


@in_virtual_time
async def test_of_two_copies_of_a_job_the_one_that_wrote_no_notes_is_cancelled(cluster, journal):
    begin(journal, 0)
    cluster.scheduler.refusals = [SchedulerUnreachableError("it timed out")]
    later(40, cluster.scheduler.add, PREFIX + "0-0", "running")
    later(41, cluster.write_notes, "2")
    later(100, cluster.finish, "2")
    await cluster.play(journal)
    assert cluster.submitted_keys() == ["0-0", "0-0"]
    assert cluster.scheduler.cancelled == ["1"]
    assert endings(journal) == [("done", "2")]


@in_virtual_time
async def test_a_job_that_the_scheduler_submits_anew_is_followed(cluster, journal):
    begin(journal, 0)
    later(20, cluster.scheduler.set, "1", "ended", verdict="node")
    later(26, cluster.scheduler.add, PREFIX + "0-0")
    later(100, cluster.finish_all)
    await cluster.play(journal)
    assert endings(journal) == [("done", "2")]


@pytest.mark.parametrize(("notes_after_s", "status"), [(50, "done"), (500, "lost")])
@in_virtual_time
async def test_notes_that_show_late_are_waited_for_but_not_for_ever(cluster, journal, notes_after_s, status):
    begin(journal, 0, 0)
    later(5, cluster.finish, "2")
    later(10, cluster.scheduler.set, "1", "ended", verdict="done")
    later(notes_after_s, cluster.write_notes, "1", "done")
    await cluster.play(journal)
    assert endings(journal)[0] == (status, "1")


@in_virtual_time
async def test_a_job_that_the_scheduler_forgets_is_lost(cluster, journal):
    begin(journal, 0)
    later(10, cluster.scheduler.jobs.clear)
    await cluster.play(journal)
    assert journal.jobs[0].ends[-1].reason == "job 1 has vanished"


@in_virtual_time
async def test_a_job_that_can_never_start_is_refused_and_cancelled(cluster, journal):
    begin(journal, 0)
    later(10, cluster.scheduler.set, "1", "waiting", hopeless="size", reason="too wide")
    await cluster.play(journal)
    assert endings(journal) == [("refused", "1")]
    assert not cluster.scheduler.live()


@in_virtual_time
async def test_a_site_that_rejects_the_first_jobs_is_blamed(cluster, journal):
    begin(journal, 0, 1, 2, 3)
    cluster.scheduler.refusals = [SubmitRejectedError("no such queue")] * 4
    with pytest.raises(SiteError, match="lab has taken no job: no such queue"):
        await cluster.play(journal)


@in_virtual_time
async def test_a_silent_scheduler_is_given_up_although_jobs_keep_arriving(cluster, journal):
    begin(journal, *range(1000))
    cluster.scheduler.is_down = True
    with pytest.raises(SiteError, match="giving up on the scheduler: it is down"):
        await cluster.play(journal)
    assert 60 < VirtualClock.monotonic() < 90


@in_virtual_time
async def test_submissions_that_never_get_an_answer_are_given_up_although_polls_do(cluster, journal):
    begin(journal, 0)
    cluster.scheduler.refusals = [SchedulerUnreachableError("it timed out")] * 100
    with pytest.raises(SiteError, match="giving up on the scheduler: it timed out"):
        await asyncio.wait_for(cluster.play(journal), 1000)
    assert 60 < VirtualClock.monotonic() < 90


@in_virtual_time
async def test_a_halt_empties_the_queue_even_of_a_submission_in_doubt(cluster, journal):
    begin(journal, 0, 10, 1000)
    later(5, setattr, cluster.scheduler, "submit_s", 100)
    replayer = cluster.replayer(journal)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(replayer.play(), 20)
    await replayer.halt()
    assert not cluster.scheduler.live()
    assert [[end.status for end in job.ends] for job in journal.jobs] == [["stopped"], ["stopped"], []]
    assert not journal.clock


@in_virtual_time
async def test_a_journal_of_the_first_format_resumes_without_doubling_a_job(cluster, tmp_path):
    """It ends with job 101 in the queue, a submission in doubt, and a torn line."""
    lines = STORED.read_text().splitlines(keepends=True)
    (tmp_path / NAME).write_text("".join(lines[:7]) + lines[7][:15])
    cluster.files[f"{FOLDER}/0-0.notes"] = "start 1800000000.04 101\nhosts node1 6\ndone 1800000000.34\n"
    cluster.scheduler.add(PREFIX + "2-0")
    later(30, cluster.finish_all)
    with contextlib.closing(ReplayJournal(tmp_path)) as resumed:
        await cluster.play(resumed)
    assert not cluster.submitted_keys()
    with contextlib.closing(ReplayJournal(tmp_path)) as read_again:
        assert endings(read_again) == [("done", "101"), ("refused", ""), ("done", "1")]


def test_a_journal_of_a_later_format_is_refused(tmp_path):
    (tmp_path / NAME).write_text(STORED.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(ResultsError, match="of a later benchyard"):
        ReplayJournal(tmp_path)
