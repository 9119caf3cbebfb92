"""What the user is told as a `run` begins: what is reused, and what no longer applies."""

from collections.abc import Sequence
from typing import NamedTuple

from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState
from benchyard.text.units import counted, roughly

_MOST_CHANGES_NAMED = 8


class ReusedResults(NamedTuple):
    """The results that stand, in a few figures."""

    run_count: int
    failed: int
    # The earliest and the latest of their ends. None stands for a result that has no time, which counts as new.
    ends: list[float | None]

    @classmethod
    def of(cls, journal_state: JournalState, kept: Sequence[Run]) -> "ReusedResults":
        results = [last for run in kept if (last := journal_state.of(run.id).last)]
        times = [result.ended for result in results if result.ended]
        ends: list[float | None] = [min(times), max(times)] if times else []
        if len(times) < len(results):
            ends.append(None)
        return cls(len(kept), sum(result.status == "failed" for result in results), ends)


def describe_reuse(
    plan: Plan, journal_state: JournalState, run_count: int, reused: ReusedResults, now: float
) -> list[str]:
    """Lines about the selected runs, and those of them whose results stand."""
    heading = f"{plan.name}: {counted(run_count, 'run')}"
    on_jobs = []
    if run_count > reused.run_count and journal_state.charges.has_unfinished_jobs():
        on_jobs.append("Jobs were submitted earlier, and this count is from before their results are collected.")
    if not reused.run_count:
        return [f"{heading} to make.", *on_jobs]
    ends = [end or now for end in reused.ends]
    youngest = roughly(now - max(ends))
    oldest = roughly(now - min(ends))
    age = youngest if youngest == oldest else f"{youngest} to {oldest}"
    left = f"{run_count - reused.run_count:,}" if run_count > reused.run_count else "nothing"
    lines = [f"{heading}; reused {counted(reused.run_count, 'result')}, {age} old; {left} to run."]
    if reused.failed:
        lines.append(f"Of those, {reused.failed:,} failed; --retry-failed tries them again.")
    return lines + on_jobs


def describe_changes(plan: Plan, earlier: Plan, journal_state: JournalState) -> str | None:
    """What has changed since the plan that was last run, if that costs any result."""
    if not _drops_results(plan, earlier, journal_state):
        return None
    changes = []
    for name, content in plan.inputs.items():
        if name in earlier.inputs and earlier.inputs[name] != content:
            changes.append(f"the input `{name}`")
    earlier_revisions = earlier.revisions()
    for name, by_value in plan.revisions().items():
        for value, revision in by_value.items():
            if earlier_revisions.get(name, {}).get(value, revision).tree != revision.tree:
                changes.append(f"the revision {value}")
    earlier_settings = {task.name: task.settings for task in earlier.tasks}
    for task in plan.tasks:
        before = earlier_settings.get(task.name, task.settings)
        for key in task.settings | before:
            if task.settings.get(key) != before.get(key):
                changes.append(f"`{key}` of {task.name}" if len(plan.tasks) > 1 else f"`{key}`")
    if not changes:
        return None
    listed = ", ".join(changes[:_MOST_CHANGES_NAMED])
    if len(changes) > _MOST_CHANGES_NAMED:
        listed += ", and more"
    return f"Changed since the last run: {listed}. Runs that depend on that are made again."


def _drops_results(plan: Plan, earlier: Plan, journal_state: JournalState) -> bool:
    """Whether results that could have been reused no longer apply. Those of `run -c` never could."""
    if journal_state.snapshots[-1].command[:1] == ["-c"]:
        return False
    current = {point.digest for point in plan.points}
    for point in earlier.points:
        if point.digest not in current and any(map(journal_state.result, earlier.run_ids(point))):
            return True
    return False
