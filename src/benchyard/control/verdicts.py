"""What the end of a batch job means for an attempt that was in it. Pure."""

from dataclasses import replace

from benchyard.control.jobs import Ending, Key
from benchyard.control.outcomes import Report


def in_words(ending: Ending) -> str:
    """The foreman's own reason for leaving says more than that its script has failed."""
    job, left = ending.job, ending.shift and ending.shift.left
    if job.verdict in ("done", "failed", "unknown") and left and left.detail:
        return f"job {job.id} has ended: {left.detail}"
    return str(replace(job, state="ended"))


def judge(ending: Ending, key: Key, *, packed: bool, checkpoint: bool) -> Report:
    """A report that is whole stands, unless the scheduler knows that the run's own job ran out of memory."""
    assert ending.shift
    shift, verdict = ending.shift, ending.job.verdict
    report = shift.held.get(key)
    if report and not report.interrupted and (packed or verdict != "oom"):
        return report
    report = report or Report("ended", *key, kept=True, hosts=shift.hosts, job=shift.job)
    report.cause, report.detail, report.exit_code, report.rank = "lost", in_words(ending), None, None
    if ending.dismissed:
        report.cause = "cancelled" if verdict == "cancelled" else "lost"
    elif verdict == "cancelled":
        report.cause, report.dropped = "cancelled", True
    elif verdict == "oom" and len(shift.open) == 1:
        report.cause, report.detail = "oom", f"{report.detail}. Ask for more `memory`"
    elif verdict == "timeout" and shift.open[key] and not checkpoint:
        report.cause, report.detail = "timeout", f"{report.detail}. Raise `walltime`"
    if not packed and not report.metrics and not checkpoint:
        report.metrics, report.bounds = dict(ending.job.usage), tuple(ending.job.usage)
    return report
