"""What the end of a batch job means for an attempt that was in it. Pure."""

from dataclasses import replace

from benchyard.providers.base import Verdict
from benchyard.providers.jobs.old_tracker import JobEnd, Key
from benchyard.runtime.outcomes import AgentEvent


def in_words(ending: JobEnd) -> str:
    """The foreman's own reason for leaving says more than that its script has failed."""
    job = ending.job
    left = ending.shift and ending.shift.left
    if job.verdict in ("done", "failed", "unknown") and left and left.detail:
        return f"job {job.id} has ended: {left.detail}"
    return str(replace(job, state="ended"))


def blame(verdict: Verdict, *, alone: bool, had_its_time: bool, checkpoint: bool) -> tuple[str, str]:
    """The cause with which an attempt ends when its job does, and what to add to the message. `lost` blames no run.

    It `had_its_time` if it would get no more in another job.
    """
    if verdict == "oom" and alone:
        return "oom", ". Ask for more `memory`"
    if verdict == "disk" and alone:
        return "disk", ". Raise that limit, or write large files to a claim"
    if verdict == "timeout" and had_its_time and not checkpoint:
        return "timeout", ". Raise `walltime`"
    return "lost", ""


def judge(ending: JobEnd, key: Key, *, packed: bool, checkpoint: bool) -> AgentEvent:
    """A report that is whole stands, unless the scheduler knows that the run's own job ran out of memory."""
    assert ending.shift
    shift = ending.shift
    verdict = ending.job.verdict
    report = shift.held.get(key)
    if report and not report.interrupted and (packed or verdict != "oom"):
        return report
    report = report or AgentEvent("ended", *key, kept=True, hosts=shift.hosts, job=shift.job)
    report.cause = "lost"
    report.detail = in_words(ending)
    report.exit_code = None
    report.rank = None
    if ending.dismissed:
        report.cause = "cancelled" if verdict == "cancelled" else "lost"
    elif verdict == "cancelled":
        report.cause = "cancelled"
        report.dropped = True
    else:
        cause, advice = blame(verdict, alone=len(shift.open) == 1, had_its_time=shift.open[key], checkpoint=checkpoint)
        report.cause = cause
        report.detail = report.detail + advice
    if not packed and not report.metrics and not checkpoint:
        report.metrics = dict(ending.job.usage)
        report.bounds = tuple(ending.job.usage)
    return report
