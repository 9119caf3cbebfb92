"""What has changed on this machine since runs that worked in the campaign's own folder were measured.

Runs write files too, and their own output must not count as a change. Nothing watches a run, so that is judged from
what the commands are seen to write, and from whether a file changed while runs were under way.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from benchyard.reuse import kinds
from benchyard.reuse.kinds import FileKind
from benchyard.reuse.stored import Change, StoredRun, StoredRuns
from benchyard.reuse.survey import ABSENT, DependencyState, Survey
from benchyard.reuse.usage import Dependency, Evidence, Usage
from benchyard.reuse.uses import Uses

_LABELS = {"program": "the program {}", "package": "the package {}", "variable": "the variable {}", "file": "{}"}
_AFTER_ALL_RUNS = math.inf  # the time of a change that a file's own times do not show


class _Difference(NamedTuple):
    """A dependency whose state today is not as in an earlier survey."""

    dependency: Dependency
    then: DependencyState
    now: DependencyState


class LocalChanges:
    """Compares the surveys that results were measured under, by snapshot, with today's."""

    def __init__(
        self, uses: Uses, past: StoredRuns, dependencies: list[Dependency], surveys: Mapping[int, Survey], today: Survey
    ) -> None:
        self._uses = uses
        self._past = past
        self._dependencies = dependencies
        self._surveys = surveys
        self._today = today
        self._differing = {
            snapshot: list(self._differences(survey, past.began(snapshot))) for snapshot, survey in surveys.items()
        }
        self._is_output = cache(self._is_written_by_runs)

    def __bool__(self) -> bool:
        """Whether anything differs for a snapshot that results come from. If not, no run needs to be looked at."""
        return any(self._differing.get(snapshot) for snapshot in self._past.snapshots_in_use)

    def _differences(self, survey: Survey, began: float) -> Iterator[_Difference]:
        """Between an earlier survey and today's. A file that has been added counts only if a wildcard takes it in."""
        is_complete = bool(survey.base)  # the stand-in for a missing survey has no `base`
        for dependency in self._dependencies:
            then = survey.state(dependency)
            now = self._today.state(dependency)
            if not then and is_complete and (dependency.kind == "variable" or self._uses.is_matched(dependency)):
                then = ABSENT
            if not then and now and now.changed > began and self._uses.is_unforeseen(dependency):
                # A point that was chosen after the survey has named it. Only its size is taken to be the same.
                then = DependencyState(None, f"{now.stamp.partition(':')[0]}:0:0")
            if then and now and not then.is_same(now):
                yield _Difference(dependency, then, now)

    def of(self, run: StoredRun) -> Iterator[Change]:
        """The changes that may have made this run's result out of date."""
        for difference in self._differing.get(run.snapshot, ()):
            dependency, then, now = difference
            usage = self._uses.of_point(run.point)
            evidence = self._uses.evidence(run.point, usage, dependency)
            if evidence is None:
                continue
            is_certain = evidence is Evidence.NAMED and then.surely_differs(now)
            if dependency.kind == "file":
                if not self._file_matters(run, usage, difference, evidence):
                    continue
                # If the runs write the file themselves, each `run` would find it changed and measure again.
                is_certain = (
                    is_certain and ABSENT not in (then, now) and not self._may_be_output(usage, dependency, now)
                )
            yield Change(_label(dependency, now), is_certain, (dependency.key, then.version, now.version))

    def _file_matters(self, run: StoredRun, usage: Usage, difference: _Difference, evidence: Evidence) -> bool:
        """Whether a file's change can have made this run's result out of date."""
        file, then, now = difference
        if file.name in usage.written:
            return False
        if now == ABSENT:
            return self._removal_matters(usage, file)
        if then == ABSENT:
            return self._addition_matters(usage, file, now)
        changed_at = self._changed_at(file, now, run.snapshot)
        if not run.started_before(changed_at):
            return False  # the run had today's content already
        is_surely_input = file.name in usage.only_read and not self._uses.is_written(file)
        return is_surely_input or not self._is_output(file, evidence, run.snapshot, changed_at)

    def _removal_matters(self, usage: Usage, file: Dependency) -> bool:
        """Source code is always missed. Another file is missed if the runs read it, and did not make it."""
        if self._uses.surroundings.kind(file.name) in (FileKind.SCRIPT, FileKind.SOURCE):
            return True
        is_read = file.name in usage.only_read or file.name in usage.matched
        return is_read and not self._was_output(file)

    def _addition_matters(self, usage: Usage, file: Dependency, now: DependencyState) -> bool:
        """A new file matters if a wildcard takes it in, and the runs cannot have made it."""
        return file.name in usage.matched and not self._past.was_busy(now.changed)

    def _changed_at(self, file: Dependency, now: DependencyState, snapshot: int) -> float:
        """When a file got today's content, which it did not have when that snapshot began."""
        changed_at = now.changed
        if not self._uses.surroundings.kind(file.name).is_code and self._past.was_surely_busy(now.modified):
            changed_at = now.modified  # an output may have been copied since, with the campaign's folder
        if changed_at < self._past.began(snapshot):
            return _AFTER_ALL_RUNS  # a file that was moved into place with its folder keeps its old times
        return changed_at

    def _may_be_output(self, usage: Usage, file: Dependency, now: DependencyState) -> bool:
        """Whether runs may have written a file, so that its change is not certain to matter."""
        if self._uses.surroundings.kind(file.name).is_code:
            return self._past.was_surely_busy(now.changed)
        return self._past.was_busy(now.changed) or (file.name not in usage.only_read and self._was_output(file))

    def _was_output(self, file: Dependency) -> bool:
        """Whether any earlier survey shows that a file was last written while runs were under way."""
        earlier = filter(None, (survey.state(file) for survey in self._surveys.values()))
        return any(self._past.was_surely_busy(state.changed) for state in earlier)

    def _is_written_by_runs(self, file: Dependency, evidence: Evidence, snapshot: int, changed_at: float) -> bool:
        """Whether a file that changed then is the campaign's own output, as far as the times show."""
        kind = self._uses.surroundings.kind(file.name)
        if changed_at == _AFTER_ALL_RUNS or not self._past.was_busy(changed_at):
            # No run made this change. It is harmless only in an old output that no command names.
            return self._was_output(file) and not kind.is_code and evidence is not Evidence.NAMED
        if self._uses.is_written(file):
            return True
        if kind.is_code:
            return self._is_built_by_runs(file, changed_at)
        if self._was_output(file):
            return True
        if not self._past.was_surely_busy(changed_at):
            return evidence is Evidence.NEARBY and kind is FileKind.DATA
        return evidence is Evidence.NEARBY or not self._is_used_later(file, snapshot, changed_at)

    def _is_built_by_runs(self, file: Dependency, changed_at: float) -> bool:
        """Whether code that changed during the runs is their work, and not an edit of the user's."""
        first_survey = self._surveys[min(self._surveys)]
        is_new = file.name in self._today.built or not first_survey.state(file)
        if is_new and self._was_output(file):
            return True
        campaign_builds = any(not kinds.CODE_WRITERS.isdisjoint(usage.names) for usage in self._uses.of_task)
        return campaign_builds and self._past.was_surely_busy(changed_at)

    def _is_used_later(self, file: Dependency, snapshot: int, changed_at: float) -> bool:
        """Whether a run that began after the change used the file and left it alone, which makes it an input.

        One such run is not enough if it has a `setup`, as that may have written the file before the run began.
        """
        later = [run for run in self._past.runs if run.snapshot == snapshot and not run.started_before(changed_at)]
        users = [run for run in later if file in self._uses.of_point(run.point).dependencies]
        return len(users) > 1 or any(not self._uses.has_setup(run.point) for run in users)


def _label(dependency: Dependency, now: DependencyState) -> str:
    """Its name in messages."""
    if dependency.kind == "revision":
        repository, _, revision = dependency.name.partition("\n")
        return f"the git revision {revision}" if repository == "." else f"the git revision {revision} of {repository}"
    if dependency.kind == "file" and now == ABSENT:
        return f"{dependency.name} (removed)"
    return _LABELS[dependency.kind].format(dependency.name)
