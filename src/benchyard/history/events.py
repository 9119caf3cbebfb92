"""Groups the changes that happened together, since one cause mostly moves many points."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.analysis.changes.findings import LevelChange
from benchyard.history.conditions import changed_with
from benchyard.history.entries import HistoryEntry
from benchyard.history.series import History, MetricSeries


class SeriesChange(NamedTuple):
    """A change, and the series that it is in."""

    series: MetricSeries
    change: LevelChange

    @property
    def verdict(self) -> str:
        return self.series.verdict(self.change)

    @property
    def entry(self) -> HistoryEntry:
        return self.series.entries[self.change.index]

    @property
    def possible_entries(self) -> list[HistoryEntry]:
        return self.series.entries[self.change.earliest : self.change.latest + 1]

    @property
    def size(self) -> float:
        """The same for a doubling and a halving. A change from or to zero is the largest."""
        ratio = self.change.ratio
        return abs(math.log(ratio.value)) if ratio and ratio.value else math.inf


@dataclass(frozen=True)
class Event:
    """The changes at one entry, with the worst first. Either all are gradual, or none is."""

    entry: HistoryEntry
    changes: list[SeriesChange]

    @property
    def is_gradual(self) -> bool:
        return self.changes[0].change.is_gradual

    @property
    def is_worse(self) -> bool:
        return self.changes[0].verdict == "worse"

    def possible_entries(self) -> list[HistoryEntry]:
        """Where the cause may lie: the entries that all the changes allow. For drift, those that any of them covers."""
        counts = Counter(entry.place for found in self.changes for entry in found.possible_entries)
        entries = {entry.place: entry for found in self.changes for entry in found.possible_entries}
        needed = 1 if self.is_gradual else len(self.changes)
        return sorted(
            (entries[place] for place, count in counts.items() if count >= needed), key=lambda entry: entry.order
        )

    def gaps(self) -> list[HistoryEntry]:
        """The possible entries at which none of the series has a value."""
        measured = set()
        for series, change in self.changes:
            for index in range(change.earliest, change.latest + 1):
                if series.medians[index]:
                    measured.add(series.entries[index].place)
        return [entry for entry in self.possible_entries() if entry.place not in measured]

    def conditions(self, over: str | None) -> list[str]:
        """What else changed, with what most of the changes share first."""
        counts = Counter[str]()
        for series, change in self.changes:
            # A change that joined the event from a neighbouring entry would name that entry's commit.
            if self.is_gradual or series.entries[change.index].place == self.entry.place:
                counts.update(changed_with(series, change, over))
        return [text for text, _ in counts.most_common()]


def events_of(history: History) -> list[Event]:
    """Those in which something got worse come first, and among them the largest.

    Noise moves a change by a place or two. So of the places where it may lie, it joins the one with the most changes.
    """
    changes = [SeriesChange(series, change) for series in history.series for change in series.findings.changes]
    votes = Counter((found.entry.place, found.change.is_gradual) for found in changes)
    by_place = defaultdict[tuple[str, bool], list[SeriesChange]](list)
    entries = {}
    for found in changes:
        is_gradual = found.change.is_gradual
        entry = max([found.entry, *found.possible_entries], key=lambda entry: votes[entry.place, is_gradual])
        by_place[entry.place, is_gradual].append(found)
        entries[entry.place] = entry

    events = []
    for (place, _), members in by_place.items():
        members.sort(key=lambda found: (found.verdict != "worse", -found.size))
        events.append(Event(entries[place], members))
    return sorted(events, key=lambda event: (not event.is_worse, -event.changes[0].size))
