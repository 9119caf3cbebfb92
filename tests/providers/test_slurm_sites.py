"""Slurm as some sites set it up: with no accounting, with a database out of reach, or in a federation."""

import asyncio
import math

import pytest
from support.front_ends import ScriptedFrontEnd
from support.sites import site_of
from support.slurm_replies import FORGOTTEN, POLICY, SLURM, ask

from benchyard.providers.base import JobRequest, SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.front_end import CommandResult
from benchyard.providers.jobs.phases import PhaseEvent
from benchyard.providers.jobs.refusals import Refusals
from benchyard.providers.jobs.tracker import JobTracker
from benchyard.providers.slurm.scheduler import Slurm

REVOKED = "7|7|REVOKED||0:01|59:00|main|None|by-1\n"


@pytest.mark.parametrize("reason", ["InvalidAccount", "InvalidQOS"])
@pytest.mark.parametrize(("enforced", "hopeless"), [("none", None), ("associations,limits", "request")])
def test_an_invalid_account_is_final_only_where_accounts_are_enforced(reason, enforced, hopeless):
    line = f"1|1|PENDING||0:00|1:00:00|main|{reason}|by-1\n"
    (job,) = ask("poll", "by-", squeue=line, scontrol=f"AccountingStorageEnforce = {enforced}\n")
    assert (job.reason, job.hopeless) == (reason, hopeless)


def refuse(limit, queues, start_within=math.inf):
    """A job is refused once for each of these answers of squeue."""
    front = ScriptedFrontEnd(squeue=list(queues))
    refusals = Refusals(Slurm(site_of("slurm", start_within=start_within)), front)
    for _ in queues:
        asyncio.run(refusals.add(f"{limit}; {POLICY.strip()}", JobRequest()))
    return refusals


def test_a_submit_limit_that_allows_no_job_at_all_names_the_account():
    with pytest.raises(SubmitRejectedError, match=r"you have no other.*set the site's `account`"):
        refuse("AssocMaxSubmitJobLimit", ["", "3|3|COMPLETED|n1|0:01|1:00|main|None|old\n"])


def test_a_submit_limit_that_may_pass_is_waited_for_until_start_within():
    busy = "3|3|RUNNING|n1|0:01|1:00|main|None|mine\n"
    refuse("AssocMaxSubmitJobLimit", [busy, "", busy, ""]).check_deadline()
    refuse("AssocGrpSubmitJobsLimit", ["", "", ""]).check_deadline()
    with pytest.raises(SubmitRejectedError, match=r"none is accepted \(AssocGrpSubmitJobsLimit.*`start_within`"):
        refuse("AssocGrpSubmitJobsLimit", [""], start_within=-1).check_deadline()


def test_accounting_that_goes_on_failing_is_done_without(caplog):
    now = 0
    scheduler = Slurm(site_of("slurm"), clock=lambda: now)
    failure = CommandResult(1, "", "sacct: error: Problem talking to the database\n")
    front = ScriptedFrontEnd(squeue=FORGOTTEN, sacct=failure)
    with pytest.raises(SchedulerUnreachableError):
        asyncio.run(scheduler.poll(front, None, ["1"]))
    now = 10
    assert asyncio.run(scheduler.poll(front, None, ["1"])) == []
    assert "judged by their own logs" in caplog.text


def test_a_job_that_a_sibling_has_started_is_looked_for_there():
    front = ScriptedFrontEnd(
        {"--federation": REVOKED + "7|7|RUNNING|far1|0:01|59:00|main|None|by-1\n"}, otherwise=REVOKED
    )
    (job,) = asyncio.run(SLURM.poll(front, "by-"))
    assert (job.state, job.hosts) == ("running", ("far1",))


def test_a_job_whose_sibling_says_nothing_runs_until_its_own_log_ends():
    found = ask("poll", "by-", squeue=REVOKED)
    tracker = JobTracker(lost_after_s=60)
    tracked = tracker.track("7")
    tracker.polled(tracker.begin_poll(), found)
    assert tracked.is_live

    tracker.advance(tracked, PhaseEvent.FINISHED)
    tracker.polled(tracker.begin_poll(), found)
    assert (tracked.job.state, tracked.job.verdict) == ("ended", "unknown")
    tracker.remove("7")
    tracker.polled(tracker.begin_poll(), found)
    assert not tracker.jobs
