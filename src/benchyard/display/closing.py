"""The messages with which a `run` ends."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from benchyard.analysis.data.view import ResultsView
from benchyard.display import answers
from benchyard.display.failures import failure_lines
from benchyard.display.status import cost_lines, totals
from benchyard.text.terminal_tables import output_settings
from benchyard.text.units import counted

if TYPE_CHECKING:
    from benchyard.runtime.context import HandOver


def answer_lines(view: ResultsView, fit: int | None) -> list[str]:
    """What comes before the table."""
    return answers.text_lines(view.indexed("run-answer", list[str], lambda: _opening(view)), fit)


def _opening(view: ResultsView) -> list[str]:
    from benchyard.analysis.wording.opening import opening

    return opening(view)


def table_text(view: ResultsView, fit: int | None) -> str:
    def work_out() -> str:
        from benchyard.display.summaries import summary_text

        return summary_text(view, fit=fit, brief=True)

    return view.indexed("run-table", str, work_out, variant=f"{fit} {output_settings()} {view.path}")


def _findings(view: ResultsView) -> list[str]:
    from benchyard.analysis import diagnosis

    return list(map(str, diagnosis.diagnose_all(view)))


def closing_lines(view: ResultsView, was_interrupted: bool, quiet: bool) -> list[str]:
    """What follows the table: what disturbed the runs, the failures, the cost, and the totals."""
    lines = []
    if not quiet and (findings := view.indexed("findings", list[str], lambda: _findings(view))):
        lines += ["", *findings]
    has_answer_on_hosts = not quiet and view.may_test_hosts
    lines += failure_lines(view, with_untested_hosts=not has_answer_on_hosts)
    if not quiet:
        lines += cost_lines(view)
    counts = view.counts().values()
    all_passed = all(sum(task.values()) == task["passed"] for task in counts)
    numbers = f"{totals(counts)}. Results are in {view.path}"
    if was_interrupted:
        return [*lines, f"\nInterrupted: {numbers}", "Run the same command again to resume."]
    if not quiet or not all_passed:
        lines.append(f"\n{numbers}")
    if view.measured_nothing and not view.has("failed", "cancelled") and not view.has_untested:
        advice = "Use a larger site, or ask for fewer `resources`."
        lines.append(f"Nothing was measured, so this counts as a failure. {advice}")
    return lines


def submission_lines(view: ResultsView, hand_overs: Sequence["HandOver"], quiet: bool) -> list[str]:
    """What `run --submit` has left with the schedulers."""
    if quiet:
        return []
    lines = [""]
    for hand_over in hand_overs:
        line = f"{hand_over.site}: {counted(hand_over.jobs, 'job')} with the scheduler"
        if hand_over.held_jobs:
            line += f", {hand_over.held_jobs:,} of them to start after others"
        if hand_over.spare_jobs:
            line += f". Spare, for retries and work that is cut short: {hand_over.spare_jobs:,}"
        lines.append(f"{line}.")
    path = shlex.quote(str(view.path))
    lines.append("Nothing is left running here. Later:")
    lines.append(f"  benchyard status --refresh {path}  collects what has finished")
    lines.append(f"  benchyard cancel {path}            stops it")
    return lines


def rehearsal_lines(view: ResultsView, was_interrupted: bool, quiet: bool) -> list[str]:
    lines = failure_lines(view, with_rerun=False)
    if not quiet:
        lines += cost_lines(view)
    skipped = sum(task["skipped"] for task in view.counts().values())
    if was_interrupted:
        outcome = "was interrupted"
    elif view.has("failed"):
        outcome = "failed"
    elif skipped:
        outcome = f"is incomplete: it skipped {counted(skipped, 'run')}, as `run` would"
    elif quiet:
        return lines
    else:
        hosts = {host for row in view.rows() if row["status"] == "passed" for host in row["hosts"]}
        outcome = f"passed on {counted(len(hosts), 'host')}"
    return [*lines, f"\nThe rehearsal {outcome}. Nothing was measured, and no result has changed."]
