"""What has changed on this machine since runs that worked in the campaign's own folder were measured."""

import math
from collections.abc import Iterator, Mapping
from functools import cache

from benchyard.reuse import kinds
from benchyard.reuse.kinds import FileKind
from benchyard.reuse.stored import Change, StoredRun, StoredRuns
from benchyard.reuse.survey import ABSENT, Survey, ThingState
from benchyard.reuse.usage import Link, Thing, Usage
from benchyard.reuse.uses import Uses

_LABELS = {"program": "the program {}", "package": "the package {}", "variable": "the variable {}", "file": "{}"}


class LocalChanges:
    """Compares the surveys that results were measured under, by snapshot, with today's."""

    def __init__(
        self, uses: Uses, past: StoredRuns, things: list[Thing], surveys: Mapping[int, Survey], today: Survey
    ) -> None:
        self._uses = uses
        self._past = past
        self._things = things
        self._surveys = surveys
        self._today = today
        self._differing = {snapshot: list(self._differences(survey)) for snapshot, survey in surveys.items()}
        self._is_output = cache(self._is_written_by_runs)

    def __bool__(self) -> bool:
        return any(self._differing.values())

    def _differences(self, survey: Survey) -> Iterator[tuple[Thing, ThingState, ThingState]]:
        """A file that has been added is no difference, unless a wildcard takes it in."""
        for thing in self._things:
            then = survey.state(thing)
            now = self._today.state(thing)
            if not then and survey.base and (thing.kind == "variable" or self._uses.is_matched(thing)):
                then = ABSENT
            if then and now and not then.is_same(now):
                yield thing, then, now

    def of(self, run: StoredRun) -> Iterator[Change]:
        for thing, then, now in self._differing.get(run.snapshot, ()):
            usage = self._uses.of_point(run.point)
            link = self._uses.link(run.point, usage, thing)
            if link is None:
                continue
            is_certain = link is Link.NAMED and then.surely_differs(now)
            if thing.kind == "file":
                if not self._matters(run, usage, thing, link, then, now):
                    continue
                # A run may have written it, and to redo the runs for that would never end.
                is_certain = is_certain and ABSENT not in (then, now) and not self._may_be_output(usage, thing, now)
            yield Change(_label(thing, now), is_certain, (thing.key, then.version, now.version))

    def _matters(
        self, run: StoredRun, usage: Usage, thing: Thing, link: Link, then: ThingState, now: ThingState
    ) -> bool:
        """Whether a file's change can have made this run's result out of date."""
        if thing.name in usage.written:
            return False
        is_source = self._uses.around.kind(thing.name) in (FileKind.SCRIPT, FileKind.SOURCE)
        if now == ABSENT:
            is_missed = is_source or thing.name in usage.only_read | usage.matched
            return is_missed and (is_source or not self._was_output(thing))
        if then == ABSENT:
            return thing.name in usage.matched and not self._past.was_busy(now.changed)
        moment = now.changed
        if not self._uses.around.kind(thing.name).is_code and self._past.was_surely_busy(now.modified):
            moment = now.modified  # an output may have been copied since, with the campaign's folder
        if moment < self._past.began(run.snapshot):
            moment = math.inf  # a file that was moved into place with its folder keeps its old times
        if not run.started_before(moment):
            return False
        if thing.name in usage.only_read and not self._uses.is_written(thing):
            return True
        return not self._is_output(thing, link, run.snapshot, moment)

    def _may_be_output(self, usage: Usage, thing: Thing, now: ThingState) -> bool:
        if self._uses.around.kind(thing.name).is_code:
            return self._past.was_surely_busy(now.changed)
        return self._past.was_busy(now.changed) or (thing.name not in usage.only_read and self._was_output(thing))

    def _was_output(self, thing: Thing) -> bool:
        """Whether an earlier survey found a file as runs had left it."""
        earlier = filter(None, (survey.state(thing) for survey in self._surveys.values()))
        return any(self._past.was_surely_busy(state.changed) for state in earlier)

    def _is_written_by_runs(self, thing: Thing, link: Link, snapshot: int, moment: float) -> bool:
        """Whether a file that changed at that moment is the campaign's own output, as far as the times show."""
        past = self._past
        kind = self._uses.around.kind(thing.name)
        was_output = self._was_output(thing)
        if moment == math.inf or not past.was_busy(moment):
            return was_output and not kind.is_code and link is not Link.NAMED
        if self._uses.is_written(thing):
            return True
        if kind.is_code:
            is_built = any(not kinds.CODE_WRITERS.isdisjoint(usage.names) for usage in self._uses.of_task)
            is_new = thing.name in self._today.built or not self._surveys[min(self._surveys)].state(thing)
            return (was_output and is_new) or (is_built and past.was_surely_busy(moment))
        if was_output:
            return True
        if not past.was_surely_busy(moment):
            return link is Link.NEARBY and kind is FileKind.DATA
        return link is Link.NEARBY or not self._is_used_later(thing, snapshot, moment)

    def _is_used_later(self, thing: Thing, snapshot: int, moment: float) -> bool:
        """Whether a run used a file, and left it as it was. The run whose `setup` wrote it does not show that."""
        later = [run for run in self._past.runs if run.snapshot == snapshot and not run.started_before(moment)]
        users = [run for run in later if thing in self._uses.of_point(run.point).links]
        return len(users) > 1 or any(not self._uses.has_setup(run.point) for run in users)


def _label(thing: Thing, now: ThingState) -> str:
    if thing.kind == "revision":
        repository, _, revision = thing.name.partition("\n")
        return f"the git revision {revision}" if repository == "." else f"the git revision {revision} of {repository}"
    if thing.kind == "file" and now == ABSENT:
        return f"{thing.name} (removed)"
    return _LABELS[thing.kind].format(thing.name)
