"""How far the machine's own speed moves between the snapshots that made two groups.

Runs from one snapshot cannot show that, so it is estimated from the earlier snapshots in the results folder.
"""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchyard.analysis.comparisons.matching import Key, Match, key_of
from benchyard.analysis.data import grouping
from benchyard.analysis.data.metric_info import metric_infos
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.variance_components import (
    FEWEST_SNAPSHOTS,
    Movement,
    SnapshotLevel,
    estimate_movement,
    snapshot_level,
)
from benchyard.errors import BenchyardError
from benchyard.model.records import Opened
from benchyard.store.folder import Folder, explained
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState

# The standard deviation of a snapshot's level, as a share, where earlier snapshots do not tell it.
ALLOWANCE = 0.02
_MOST_SNAPSHOTS = 30  # the latest ones; each costs a pass over all points

# For each point and metric, its levels in the snapshots that measured the same program, program by program.
_Levels = dict[Key, dict[Hashable, list[SnapshotLevel]]]


class _LastSnapshot(NamedTuple):
    """The last snapshot that gave a compared value in one results folder."""

    number: int
    view: ResultsView


class MovementEstimator:
    """Estimates the movement between the two sides of some matches. It reads earlier snapshots once, when needed."""

    def __init__(self, matches: Sequence[Match], view: ResultsView, old: ResultsView | None = None) -> None:
        self._matches = matches
        self._view = view
        self._old = old  # holds the baselines, if `view` does not
        self._levels: _Levels | None = None

    def between(self, group: SampleGroup, base: SampleGroup) -> Movement | None:
        """The movement that their difference has. None where it cancels."""
        variance_factor = self._variance_factor(group, base)
        if not variance_factor:
            return None
        if self._levels is None:
            self._levels = self._earlier_levels()
        estimates = [estimate_movement(self._levels.get(key_of(side), {}).values()) for side in (group, base)]
        of_one_snapshot = max(
            filter(None, estimates), key=lambda movement: movement.deviation, default=Movement(ALLOWANCE)
        )
        return of_one_snapshot._replace(deviation=of_one_snapshot.deviation * math.sqrt(variance_factor))

    def _variance_factor(self, group: SampleGroup, base: SampleGroup) -> float:
        """The variance of the difference, in that of one snapshot's level.

        It is 2 between separate snapshots, and 0 where both have the same share of their runs from each snapshot.
        """
        if self._old:
            return 2.0
        shares = _shares_by_snapshot(group, self._view.journal_state)
        base_shares = _shares_by_snapshot(base, self._view.journal_state)
        return sum(
            (shares.get(snapshot, 0) - base_shares.get(snapshot, 0)) ** 2 for snapshot in {*shares, *base_shares}
        )

    def _earlier_levels(self) -> _Levels:
        """The last snapshot that is compared is left out, as it may hold the very change that is looked for."""
        metrics = {match.group.metric for match in self._matches}
        levels: _Levels = defaultdict(lambda: defaultdict(list))
        if self._view.has_sources:
            return levels  # one source's earlier snapshots say nothing of another's machine
        for folder, last in self._last_snapshots().items():
            for snapshot, earlier in _repeated_snapshots(last.view, last.number):
                program = folder, _program(last.view.journal_state.snapshots[snapshot])
                for group, level in _levels_in(earlier, snapshot, metrics):
                    levels[key_of(group)][program].append(level)
        return levels

    def _last_snapshots(self) -> dict[Path, _LastSnapshot]:
        last_snapshots: dict[Path, _LastSnapshot] = {}
        for match in self._matches:
            for side, view in ((match.group, self._view), (match.base, self._old or self._view)):
                snapshot = max(_shares_by_snapshot(side, view.journal_state), default=0) if side else 0
                folder = view.path.absolute()
                if folder not in last_snapshots or snapshot > last_snapshots[folder].number:
                    last_snapshots[folder] = _LastSnapshot(snapshot, view)
        return last_snapshots


def _shares_by_snapshot(group: SampleGroup, journal_state: JournalState) -> dict[int, float]:
    """The share of the group's values that each snapshot gave."""
    counts = Counter(snapshot_of(journal_state, sample.run.id) for sample in group.samples)
    return {snapshot: count / len(group.samples) for snapshot, count in counts.items()}


def _program(opened: Opened) -> Hashable:
    """A value that is equal for snapshots between which nothing is known to have changed."""
    return opened.definition, opened.git_commit, opened.git_dirty, frozenset(opened.mentioned.items())


def _repeated_snapshots(view: ResultsView, before: int) -> Iterator[tuple[int, ResultsView]]:
    """The results as they stood after each earlier snapshot whose program another snapshot ran too.

    The journal is read on between the views, so each is good only until the next is asked for.
    """
    programs = [_program(opened) for opened in view.journal_state.snapshots[:before]]
    counts = Counter(programs)
    degrees = len(programs) - len(counts)
    if degrees < FEWEST_SNAPSHOTS - 1:
        return
    wanted = [number for number, program in enumerate(programs) if counts[program] > 1][-_MOST_SNAPSHOTS:]
    folder = Folder(view.path)
    journal_state = JournalState()
    with explained(folder.path):
        for record in Journal(folder.journal).read():
            number = len(journal_state.snapshots) - 1
            if isinstance(record, Opened) and number in wanted:
                with contextlib.suppress(BenchyardError):  # a snapshot whose plan is missing tells nothing
                    plan = folder.plan(journal_state)
                    yield number, ResultsView(view.path, plan, journal_state, plan.points)
                if number == wanted[-1]:
                    return
            journal_state.apply(record)


def _levels_in(view: ResultsView, snapshot: int, metrics: set[str]) -> Iterator[tuple[SampleGroup, SnapshotLevel]]:
    """The level of each group that has two or more exact values from this snapshot, all above zero."""
    names = [name for name in metric_infos(view.plan) if name in metrics]
    if not names:
        return
    for group in grouping.groups(view, names):
        values = [
            sample.value for sample in group.samples if snapshot_of(view.journal_state, sample.run.id) == snapshot
        ]
        if len(values) > 1 and min(values) > 0 and not group.bound:
            yield group, snapshot_level(values)
