"""What else differed between old and new results: hosts, images, commits, settings and inputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data.labels import coordinates
from benchyard.analysis.data.revisions import describe
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import shorten

HOST_FACTS = ("cpu", "cpus", "gpu_models", "os", "kernel", "governor")
_COMMIT_DIGITS = 12


def changed_conditions(comparisons: Sequence[Comparison], view: ResultsView, old: ResultsView) -> Iterator[str]:
    """Such as `kernel 6.1 -> 6.8`, between the runs that were compared."""
    pairs = []
    for comparison in comparisons:
        if comparison.group.samples and comparison.base and comparison.base.samples:
            pairs.append((comparison.group, comparison.base))

    now = _conditions(view, [group for group, _ in pairs])
    before = _conditions(old, [base for _, base in pairs])
    for name in {**before, **now}:
        if before[name] != now[name]:
            yield f"{name} {short_list(before[name]) or 'none'} -> {short_list(now[name]) or 'none'}"

    yield from dict.fromkeys(move for group, base in pairs for move in _moved_revisions(group, base))

    settings = set()
    for new_task, old_task in {(group.point.task, base.point.task) for group, base in pairs}:
        settings |= differing_keys(view.plan.tasks[new_task].settings, old.plan.tasks[old_task].settings)
    if settings:
        yield f"settings ({short_list(settings)})"
    inputs = differing_keys(view.plan.inputs, old.plan.inputs)
    if inputs:
        yield f"inputs ({short_list(inputs)})"
    if not settings and not inputs and any(_is_defined_differently(group, base) for group, base in pairs):
        yield "a var, or a task that is needed"


def short_list(values: Iterable[Any]) -> str:
    return shorten(", ".join(sorted(map(str, values))), 120)


def differing_keys(new: Mapping[str, Any], old: Mapping[str, Any]) -> set[str]:
    return {key for key in {*new, *old} if new.get(key) != old.get(key)}


def _moved_revisions(group: SampleGroup, base: SampleGroup) -> Iterator[str]:
    """Such as `rev=main 7ba34e0efcfb (2026-01-01 Count primes) -> 180bc0fcb6ac (2026-01-30 Cache the table)`."""
    for name, new in group.revisions.items():
        old = base.revisions.get(name)
        if old and old.commit != new.commit:
            ends = [f"{revision.commit[:_COMMIT_DIGITS]} ({describe(revision)})" for revision in (old, new)]
            yield f"{name}={group.params[name]} {' -> '.join(ends)}"


def _is_defined_differently(group: SampleGroup, base: SampleGroup) -> bool:
    """Whether the point has another identity, and no revision explains that."""
    if any(_moved_revisions(group, base)):
        return False
    return coordinates(group) == coordinates(base) and group.point.digest != base.point.digest


def _conditions(view: ResultsView, groups: Iterable[SampleGroup]) -> defaultdict[str, set[Any]]:
    """The values that each condition had in the runs of these groups. The names are in the order of the message."""
    conditions = defaultdict[str, set[Any]](set)
    journal_state = view.journal_state
    snapshots = set()
    for group in groups:
        conditions["site"].add(group.site)
        for sample in group.samples:
            conditions["hosts"].update(sample.run.hosts)
            images = conditions["image"]
            if sample.run.image:
                images.add(shorten(sample.run.image, 40))
            snapshots.add(snapshot_of(journal_state, sample.run.id))
    for host in conditions["hosts"]:
        facts = journal_state.hosts.get(host, {})
        for name in HOST_FACTS:
            if fact := facts.get(name):
                conditions[name].update(fact if isinstance(fact, list) else [fact])
    for snapshot in snapshots:
        opened = journal_state.snapshots[snapshot]
        conditions["benchyard"].add(opened.version)
        if opened.git_commit:
            commit = opened.git_commit[:_COMMIT_DIGITS]
            conditions["commit"].add(f"{commit} with changes" if opened.git_dirty else commit)
    return conditions
