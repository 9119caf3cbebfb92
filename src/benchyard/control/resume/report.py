"""What the user is told as a `run` begins: what is reused, and what no longer applies."""

from collections.abc import Sequence

from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState
from benchyard.text.units import counted, roughly

_MOST_CHANGES_NAMED = 8


def describe_reuse(
    plan: Plan, journal_state: JournalState, runs: Sequence[Run], kept: Sequence[Run], now: float
) -> list[str]:
    """Lines about the selected `runs`, of which `kept` have results that stand."""
    heading = f"{plan.name}: {counted(len(runs), 'run')}"
    on_jobs = []
    if len(runs) > len(kept) and journal_state.charges.has_unfinished_jobs():
        on_jobs.append("Jobs were submitted earlier, and this count is from before their results are collected.")
    if not kept:
        return [f"{heading} to make.", *on_jobs]
    ends = []
    failed = 0
    for run in kept:
        last = journal_state.of(run.id).last
        if last:
            ends.append(last.ended or now)
            if last.status == "failed":
                failed += 1
    youngest = roughly(now - max(ends))
    oldest = roughly(now - min(ends))
    age = youngest if youngest == oldest else f"{youngest} to {oldest}"
    left = f"{len(runs) - len(kept):,}" if len(runs) > len(kept) else "nothing"
    lines = [f"{heading}; reused {counted(len(kept), 'result')}, {age} old; {left} to run."]
    if failed:
        lines.append(f"Of those, {failed:,} failed; --retry-failed tries them again.")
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
