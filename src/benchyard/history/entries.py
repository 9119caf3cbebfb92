"""Puts a point's results in order: by the snapshots that measured it, or by the values of a parameter."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from benchyard.analysis.data.labels import timestamp
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import ResultsError
from benchyard.history.timeline import PastResult, Timeline
from benchyard.model.plan import Plan, Point, Revision
from benchyard.model.records import Ended, Opened
from benchyard.store.folder import Folder
from benchyard.text.values import spell


@dataclass(frozen=True)
class PlannedConditions:
    """What a plan says of the conditions of a point's runs."""

    settings: Mapping[str, str]
    inputs: Mapping[str, str]
    revisions: Mapping[str, Revision]
    """The commit of each of the point's git parameters."""


@dataclass
class HistoryEntry:
    """One place in a series: a snapshot, or a value of a parameter."""

    key: str
    """Names the entry for good, whereas a tag may move."""
    order: int
    """The place's rank among those of all series."""
    at: Any
    """What users get in JSON: a tag, a time or a value."""
    label: str
    """For tables and charts."""
    opened: Opened | None
    """The call of `run` that made the runs, if there are any."""
    definition: PlannedConditions
    results: dict[int, PastResult] = field(default_factory=dict)
    """By repeat."""
    revision: Revision | None = None
    """The commit that the place stands for."""
    is_current: bool = False
    """Whether the point's current results are these. After a revert they are reused, and so are not the last."""

    @property
    def place(self) -> str:
        """Equal for the entries of different series that users know by the same tag, time or value."""
        return spell(self.at)

    def outcomes(self) -> list[Ended | None]:
        """In the order of repeats."""
        last = max(self.results, default=0)
        found = map(self.results.get, range(1, last + 1))
        return [result.run if result else None for result in found]


def point_key(plan: Plan, point: Point, without: str | None = None) -> str:
    """Equal for a point in all definitions, whatever its commands and inputs were."""
    params = sorted((name, spell(value)) for name, value in plan.params(point).items() if name != without)
    return repr([plan.tasks[point.task].name, point.site, params])


def _definition(plan: Plan, point: Point) -> PlannedConditions:
    return PlannedConditions(plan.tasks[point.task].settings, plan.inputs, plan.revisions_of(point))


class ParameterEntries:
    """Makes the entries along a parameter, from the current results."""

    def __init__(self, view: ResultsView, timeline: Timeline, name: str) -> None:
        self._view = view
        self._timeline = timeline
        self._name = name
        self._orders: dict[str, int] = {}

    def entry(self, point: Point, value: Any) -> HistoryEntry:
        """`value` is the point's own, or the key of a row in its table."""
        timeline = self._timeline
        results = {}
        for repeat, run_id in enumerate(self._view.run_ids(point), 1):
            result = timeline.current(run_id)
            if result and timeline.outcome(run_id):
                results[repeat] = result
        calls = [result.call for result in results.values()]
        opened = timeline.snapshots[min(calls)] if calls else None
        definition = _definition(self._view.plan, point)
        revision = definition.revisions.get(self._name)
        label = spell(value)
        order = self._orders.setdefault(label, len(self._orders))
        key = revision.commit if revision else label
        return HistoryEntry(key, order, value, label, opened, definition, results, revision)


class SnapshotEntries:
    """Finds the entries of the view's points over all snapshots. A result is an entry only where it was made."""

    def __init__(self, folder: Folder, view: ResultsView, timeline: Timeline) -> None:
        self._folder = folder
        self._view = view
        self._timeline = timeline
        # How many definitions have lost their plan. Only their runs that the current plan has too can be placed.
        self.lost_plans = 0
        self._entries: dict[str, list[HistoryEntry]] = {point_key(view.plan, point): [] for point in view.points}
        # By a point's digest, its results by call and then by repeat.
        self._made: dict[str, dict[int, dict[int, PastResult]]] = {}
        # By a point's key and digest.
        self._latest: dict[tuple[str, str], HistoryEntry] = {}

        tags = self._first_tags()
        for call, plan, points in self._plans():
            for key, point in points:
                if made := self._results_of(plan, point).get(call):
                    self._add(key, point, call, made, _definition(plan, point))
                if call in tags:
                    self._tag(key, point, tags[call])

    def of(self, point: Point) -> list[HistoryEntry]:
        key = point_key(self._view.plan, point)
        if current := self._latest.get((key, point.digest)):
            current.is_current = True
        return self._entries[key]

    def _first_tags(self) -> dict[int, str]:
        """By call."""
        tags: dict[int, str] = {}
        for tag, position in sorted(self._timeline.tags.items(), key=lambda item: item[1]):
            tags.setdefault(bisect.bisect(self._timeline.opened_at, position) - 1, tag)
        return tags

    def _plans(self) -> Iterator[tuple[int, Plan, list[tuple[str, Point]]]]:
        """Each call with its plan, and the points there that are wanted, with their keys."""
        definition = None
        for call, opened in enumerate(self._timeline.snapshots):
            if opened.definition != definition:
                definition = opened.definition
                try:
                    plan = self._folder.plan(self._timeline, definition)
                except ResultsError:
                    plan = self._view.plan
                    self.lost_plans += 1
                keyed = [(point_key(plan, point), point) for point in plan.points]
                points = [(key, point) for key, point in keyed if key in self._entries]
            yield call, plan, points

    def _results_of(self, plan: Plan, point: Point) -> dict[int, dict[int, PastResult]]:
        """All that the point with this digest ever gave. Another definition may have had more repeats of it."""
        if point.digest not in self._made:
            by_call = defaultdict[int, dict[int, PastResult]](dict)
            planned = plan.settings_of(point).repeat
            repeat = 1
            while repeat <= planned or self._timeline.knows(point.run_id(repeat)):
                for result in self._timeline.results.get(point.run_id(repeat), ()):
                    by_call[result.call][repeat] = result
                repeat += 1
            self._made[point.digest] = by_call
        return self._made[point.digest]

    def _add(
        self, key: str, point: Point, call: int, made: dict[int, PastResult], definition: PlannedConditions
    ) -> None:
        earlier = self._latest.get((key, point.digest))
        if earlier and _is_continued(earlier, made):
            earlier.results.update(made)
            return
        opened = self._timeline.snapshots[call]
        time = timestamp(opened.time)
        label = time[: len("2027-01-05T10:00:00")].replace("T", " ")
        entry = HistoryEntry(time, call, time, label, opened, definition, dict(made))
        if len(definition.revisions) == 1:
            (entry.revision,) = definition.revisions.values()
        self._entries[key].append(entry)
        self._latest[key, point.digest] = entry

    def _tag(self, key: str, point: Point, tag: str) -> None:
        """An entry is named by the first tag that was set while its results were the current ones."""
        entry = self._latest.get((key, point.digest))
        if entry and entry.at == entry.key:
            entry.at = tag
            entry.label = tag


def _is_continued(entry: HistoryEntry, made: Mapping[int, PastResult]) -> bool:
    """Whether some of the entry's runs still counted beside those that were `made` later, as after a resume."""
    ended_at = max(result.ended_at for result in made.values())
    for repeat, result in entry.results.items():
        if repeat not in made and (result.reset_at is None or result.reset_at > ended_at):
            return True
    return False
