"""How far a machine's own speed moves between calls of `run`. Runs from one call cannot show that."""

import contextlib
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchyard.analysis.comparisons.matching import Key, Match, key_of
from benchyard.analysis.data import grouping, metric_info
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.estimates import Movement
from benchyard.errors import BenchyardError
from benchyard.model.records import Opened
from benchyard.store.folder import Folder, explained
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState

# The standard deviation of a call's level, as a share, where earlier calls do not tell it.
ALLOWANCE = 0.02
FEWEST_CALLS = 6
_MOST_CALLS = 30
# A level this far from the others, and also 10 median absolute deviations, is taken for a change in the program.
_FAR = math.log(1.25)


class _Level(NamedTuple):
    """The mean logarithm of a point's values in one call, and the variance that the noise of its runs gives that."""

    value: float
    noise: float


# For each point and metric, its levels in the calls that measured the same program, program by program.
_Levels = dict[Key, dict[Hashable, list[_Level]]]


class Movements:
    """The movement between the two sides of each of some matches. `old` holds the baselines, if `view` does not."""

    def __init__(self, matches: Sequence[Match], view: ResultsView, old: ResultsView | None = None) -> None:
        self._matches = matches
        self._view = view
        self._old = old
        self._levels: _Levels | None = None

    def between(self, group: SampleGroup, base: SampleGroup) -> Movement | None:
        """None where both have the same share of their runs from each call, so that the movement cancels."""
        weight = 2.0
        if not self._old:
            ours, theirs = (_shares(side, self._view.journal_state) for side in (group, base))
            weight = sum((ours.get(call, 0) - theirs.get(call, 0)) ** 2 for call in {*ours, *theirs})
        if not weight:
            return None
        if self._levels is None:
            self._levels = self._earlier_levels()
        estimates = [_estimate(self._levels.get(key_of(side), {})) for side in (group, base)]
        known = [each for each in estimates if each]
        one_call = max(known, key=lambda each: each.deviation, default=Movement(ALLOWANCE))
        return one_call._replace(deviation=one_call.deviation * math.sqrt(weight))

    def _earlier_levels(self) -> _Levels:
        """The last call that is compared is left out, as it may hold the very change that is looked for."""
        last: dict[Path, tuple[int, ResultsView]] = {}
        for match in self._matches:
            for side, view in ((match.group, self._view), (match.base, self._old or self._view)):
                call = max(_shares(side, view.journal_state), default=0) if side else 0
                folder = view.path.absolute()
                if folder not in last or call > last[folder][0]:
                    last[folder] = call, view
        metrics = {match.group.metric for match in self._matches}
        levels: _Levels = defaultdict(lambda: defaultdict(list))
        for folder, (call, view) in last.items():
            for number, earlier in _repeated_calls(view, call):
                program = folder, _program(view.journal_state.snapshots[number])
                for group, level in _levels_in(earlier, number, metrics):
                    levels[key_of(group)][program].append(level)
        return levels


def _shares(group: SampleGroup, journal_state: JournalState) -> dict[int, float]:
    """The share of the group's values that each call gave."""
    calls = Counter(snapshot_of(journal_state, sample.run.id) for sample in group.samples)
    return {call: count / len(group.samples) for call, count in calls.items()}


def _program(opened: Opened) -> Hashable:
    """Equal for calls between which nothing is known to have changed."""
    return opened.definition, opened.git_commit, opened.git_dirty, frozenset(opened.mentioned.items())


def _repeated_calls(view: ResultsView, before: int) -> Iterator[tuple[int, ResultsView]]:
    """The results as they stood after each earlier call whose program another call ran too."""
    programs = [_program(opened) for opened in view.journal_state.snapshots[:before]]
    counts = Counter(programs)
    if len(programs) - len(counts) < FEWEST_CALLS - 1:
        return
    wanted = [number for number, program in enumerate(programs) if counts[program] > 1][-_MOST_CALLS:]
    folder = Folder(view.path)
    journal_state = JournalState()
    with explained(folder.path):
        for record in Journal(folder.journal).read():
            number = len(journal_state.snapshots) - 1
            if isinstance(record, Opened) and number in wanted:
                with contextlib.suppress(BenchyardError):  # a call whose plan is missing tells nothing
                    plan = folder.plan(journal_state)
                    yield number, ResultsView(view.path, plan, journal_state, plan.points)
                if number == wanted[-1]:
                    return
            journal_state.apply(record)


def _levels_in(view: ResultsView, call: int, metrics: set[str]) -> Iterator[tuple[SampleGroup, _Level]]:
    names = [name for name in metric_info.metric_infos(view.plan) if name in metrics]
    if not names:
        return
    for group in grouping.groups(view, names):
        values = [each.value for each in group.samples if snapshot_of(view.journal_state, each.run.id) == call]
        if len(values) > 1 and min(values) > 0 and not group.bound:
            logs = [math.log(value) for value in values]
            yield group, _Level(statistics.fmean(logs), _squares(logs) / (len(logs) - 1) / len(logs))


def _squares(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _estimate(programs: dict[Hashable, list[_Level]]) -> Movement | None:
    """The spread of each program's levels, pooled, less what the noise of the runs explains. None from too few."""
    squares = 0.0
    degrees = 0
    noises = []
    for levels in programs.values():
        middle = statistics.median(level.value for level in levels)
        reach = max(_FAR, 10 * statistics.median(abs(level.value - middle) for level in levels))
        usual = [level for level in levels if abs(level.value - middle) <= reach]
        if len(usual) > 1:
            squares += _squares([level.value for level in usual])
            degrees += len(usual) - 1
            noises += [level.noise for level in usual]
    if degrees < FEWEST_CALLS - 1:
        return None
    return Movement(math.sqrt(max(0.0, squares / degrees - statistics.fmean(noises))), degrees)
