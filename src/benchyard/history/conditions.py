"""What else changed when a series did: the commit, the host and its kernel, the image, inputs and settings."""

from collections import defaultdict
from collections.abc import Iterator

from benchyard.analysis.changes.findings import LevelChange
from benchyard.analysis.data.labels import timestamp
from benchyard.analysis.data.revisions import describe
from benchyard.analysis.wording.changed_conditions import HOST_FACTS, differing_keys, short_list
from benchyard.errors import shorten
from benchyard.history.entries import HistoryEntry
from benchyard.history.series import MetricSeries

# A condition that one of this many earlier entries had too explains nothing, as when a pool's hosts take turns.
_ENTRIES_BACK = 10
_COMMIT_DIGITS = 12


def changed_with(series: MetricSeries, change: LevelChange, over: str | None) -> Iterator[str]:
    """Such as `kernel 6.1 -> 6.8`. Where the change may lie at several entries, the likeliest is looked at first."""
    measured = series.measured
    spans = [(change.earliest, change.latest)]
    if not change.is_gradual:
        spans.insert(0, (change.index, change.index))
    named = set()
    for first, last in spans:
        earlier = [series.entries[index] for index in measured if change.before.first <= index < first]
        if not earlier:
            continue
        for name, text in _differences(earlier[-_ENTRIES_BACK:], series.entries[last], over):
            if name not in named:
                named.add(name)
                yield f"{name} {text}"


def _differences(earlier: list[HistoryEntry], entry: HistoryEntry, over: str | None) -> Iterator[tuple[str, str]]:
    """The name of each condition that is new at `entry`, and how it changed."""
    before = [_conditions(earlier_entry, over) for earlier_entry in earlier]
    after = _conditions(entry, over)
    for name in {**before[-1], **after}:
        if all(conditions[name] != after[name] for conditions in before):
            yield name, f"{short_list(before[-1][name]) or 'none'} -> {short_list(after[name]) or 'none'}"

    old = earlier[-1].definition
    new = entry.definition
    if settings := differing_keys(new.settings, old.settings):
        yield "settings", f"({short_list(settings)})"
    if inputs := differing_keys(new.inputs, old.inputs):
        yield "inputs", f"({short_list(inputs)})"


def _conditions(entry: HistoryEntry, over: str | None) -> defaultdict[str, set[str]]:
    """The values that each condition had in the entry's passed runs. The names are in the order of the message."""
    conditions = defaultdict[str, set[str]](set)
    for name, revision in entry.definition.revisions.items():
        if name != over:
            conditions[name].add(f"{revision.commit[:_COMMIT_DIGITS]} ({describe(revision)})")
    opened = entry.opened
    assert opened
    if opened.git_commit:
        commit = opened.git_commit[:_COMMIT_DIGITS]
        conditions["commit"].add(f"{commit} with changes" if opened.git_dirty else commit)
    for result in entry.results.values():
        if result.run.status != "passed":
            continue
        conditions["host"].update(result.run.hosts)
        if result.run.image:
            conditions["image"].add(shorten(result.run.image, 40))
        for facts in result.facts:
            for name in HOST_FACTS:
                if fact := facts.get(name):
                    conditions[name].update(map(str, fact if isinstance(fact, list) else [fact]))
    conditions["benchyard"].add(opened.version)
    if over is not None:
        # Values that different calls of `run` measured were not interleaved, so the machine may have moved.
        conditions["time of measuring"].add(timestamp(opened.time))
    return conditions
