"""Decides, before anything runs, which stored results no longer hold."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from benchyard.campaign.planner import Planner
from benchyard.control.runs import Run
from benchyard.errors import InputError, shorten
from benchyard.model.plan import Plan
from benchyard.reuse import survey
from benchyard.reuse.here import LocalChanges
from benchyard.reuse.hosts import InstalledChanges, SiteChanges, works_here
from benchyard.reuse.kinds import kind_of
from benchyard.reuse.modules import changed_modules
from benchyard.reuse.stored import Change, StoredRun, StoredRuns
from benchyard.reuse.surroundings import Surroundings
from benchyard.reuse.survey import DependencyState, Observer, Survey
from benchyard.reuse.usage import Dependency, Evidence
from benchyard.reuse.uses import Uses
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState
from benchyard.text.units import counted

log = logging.getLogger("benchyard")

_MOST_LISTED = 10


class Review:
    """Finds what has changed for each stored run, and says which results to keep. It writes nothing.

    Making one takes today's `survey`, from this machine's files. Call `find_changes` next.
    """

    def __init__(
        self,
        planner: Planner,
        plan: Plan,
        journal_state: JournalState,
        folder: Folder,
        snapshots_in_use: set[int] | None = None,
    ) -> None:
        self._planner = planner
        self._plan = plan
        self._journal_state = journal_state
        self._past = StoredRuns(plan, journal_state, snapshots_in_use)
        self._surveys = _surveys(folder, journal_state, self._past) if journal_state.snapshots else {}  # by snapshot
        self._uses = Uses(planner, plan, list(self._surveys.values()))
        self._sites_here = {name for name, site in planner.sites.items() if works_here(site)}
        self._dependencies = self._uses.dependencies(self._tasks_here())
        self._site_changes = SiteChanges(plan, planner.sites, self._surveys)
        self._stale: defaultdict[str, list[Change]] = defaultdict(list)  # by run id
        self._failed: set[str] = set()  # the stale runs that failed, and have no checkpoint to lose
        self.survey = self._take_survey()

    def _tasks_here(self) -> set[int]:
        """Those that have, or may get, points on a site that works on this machine."""
        plan = self._plan
        found = {number for number, task in enumerate(plan.tasks) if self._sites_here & dict(task.foreseen).keys()}
        for point in plan.points:
            if point.task not in found and point.site in self._sites_here:
                found.add(point.task)
                if len(found) == len(plan.tasks):
                    break
        return found

    def _take_survey(self) -> Survey:
        latest = self._surveys[max(self._surveys)] if self._surveys else Survey()
        files = self._planner.files
        return Survey(
            base=str(files.base),
            campaign_files=sorted(map(str, self._planner.definition.sources)),
            states=Observer(self._uses.surroundings, latest).states(self._dependencies.items())
            | self._site_changes.today,
            inputs={name: files.stamp(name) for name in self._plan.inputs},
            built=set(latest.built),
            accepted=set(latest.accepted),
        )

    def find_changes(self, ask_hosts: bool) -> None:
        """With `ask_hosts`, it also connects to the other hosts that stored results were made on."""
        if not self._past.snapshots_in_use:
            return
        self._compare_surveys()
        if ask_hosts and self._has_unsurveyed_programs():
            self._ask_hosts()

    @property
    def has_changes(self) -> bool:
        return bool(self._stale)

    def _compare_surveys(self) -> None:
        local = LocalChanges(self._uses, self._past, list(self._dependencies), self._surveys, self.survey)
        if not local and not self._site_changes:
            return
        for run in self._past.runs:
            self._note(run, self._site_changes.of(run))
            if self._plan.points[run.point].site in self._sites_here:
                self._note(run, local.of(run))

    def _ask_hosts(self) -> None:
        surveyed = [run for run in self._past.runs if self._journal_state.snapshots[run.snapshot].survey]
        undecided = [run for run in surveyed if not self._is_certain(run.id)]
        installed = InstalledChanges(self._planner, self._plan, self._uses, self._past).find(undecided)
        reloaded = changed_modules(self._planner, self._plan, undecided)
        for run in undecided:
            self._note(run, [*installed.get(run.id, ()), *reloaded.get(run.id, ())])

    def _has_unsurveyed_programs(self) -> bool:
        """Whether any run may use programs that surveys do not cover. It is quicker than to look at each run."""
        if any(not works_here(part) for site in self._planner.sites.values() for part in site.parts()):
            return True
        return any(
            task.settings.keys() & {"activate", "modules", "container", "overrides"} for task in self._plan.tasks
        )

    def _note(self, run: StoredRun, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.identity not in self.survey.accepted:
                self._stale[run.id].append(change)
                if run.last and run.last.status == "failed" and not run.is_checkpoint:
                    self._failed.add(run.id)

    def _is_certain(self, run_id: str) -> bool:
        return any(change.is_certain for change in self._stale.get(run_id, ()))

    def mentioned(self) -> dict[str, str]:
        """The digests of the files that commands name."""
        named = [
            dependency
            for dependency, evidence in self._dependencies.items()
            if dependency.kind == "file" and evidence is Evidence.NAMED
        ]
        states = {dependency.name: self.survey.state(dependency) for dependency in named}
        return {name: state.version for name, state in states.items() if state and state.version}

    def accept(self) -> None:
        """Keep every result, and never ask about these changes again."""
        if self._stale:
            log.info(
                f"Keeping {counted(len(self._stale), 'result')} in spite of changes to {self._names(self._stale)}."
            )
        self.survey.accepted.update(change.identity for changes in self._stale.values() for change in changes)
        self._stale.clear()

    def to_redo(self, even_in_doubt: bool) -> list[str]:
        """The runs to measure again without asking.

        A run that failed is redone even if its change is not certain, since no good result is lost by that.
        """
        return [run_id for run_id in self._stale if even_in_doubt or run_id in self._failed or self._is_certain(run_id)]

    def in_doubt(self, runs: Collection[Run], kept: Iterable[Run]) -> list[str]:
        """The stored runs about which the user must be asked: they may be out of date, and nothing else redoes them.

        `runs` are those that are wanted, and `kept` those of them whose results would be reused. All stored runs of
        their tasks count, also outside `--where`, since a summary would show them beside the new ones.
        """
        if not self._stale:
            return []
        journal_state = self._journal_state
        points = self._plan.points
        tasks = {points[run.point].task for run in runs}
        with_result = {run.id for run in runs if journal_state.result(run.id) and not run.redo}
        redone_for_needs = with_result - {run.id for run in kept}
        stale = [run for run in self._past.runs if run.id in self._stale and points[run.point].task in tasks]
        return [run.id for run in stale if self._may_have_run(run.id) and run.id not in redone_for_needs]

    def _may_have_run(self, run_id: str) -> bool:
        return self._journal_state.of(run_id).is_touched or bool(self._journal_state.delegation(run_id))

    def stop_if_in_doubt(self, runs: Collection[Run], kept: Iterable[Run]) -> None:
        """Raise InputError if the user must choose. Otherwise say what is redone."""
        if doubtful := self.in_doubt(runs, kept):
            advice = "Nothing was run. Add --fresh to measure again, or --reuse to keep the results."
            raise InputError(f"{self.describe(doubtful)}\n{advice}")
        if redone := [run_id for run_id in self._stale if not self._may_have_run(run_id)]:
            names = self._names(redone)
            log.info(f"Changed since they were measured: {names}. {counted(len(redone), 'result')} will be redone.")

    def describe(self, doubtful: Collection[str]) -> str:
        """The question for the user. It lists the certain changes too, since `--reuse` accepts them all."""
        texts = _texts(self._stale, self._stale)
        listed = "".join(f"\n  {shorten(text, 200)}" for text in texts[:_MOST_LISTED])
        if len(texts) > _MOST_LISTED:
            listed += f"\n  and {len(texts) - _MOST_LISTED:,} more"
        return (
            f"{counted(len(doubtful), 'stored result')} may be out of date. Changed since they were measured:{listed}"
        )

    def _names(self, run_ids: Iterable[str]) -> str:
        return shorten(", ".join(_texts(self._stale, run_ids)), 300)

    def add_built_programs(self) -> bool:
        """After the runs: add the programs that they have made to the survey. Returns whether there were any."""
        surroundings = self._uses.surroundings
        missing = {name for usage in self._uses.of_task for name in usage.missing} | surroundings.removed
        built = {
            name
            for name in missing
            if (surroundings.base / name).is_file() and kind_of(surroundings.base / name).is_code
        }
        if not built:
            return False
        fresh = Surroundings(surroundings.base, surroundings.campaign_files)
        self.survey.states |= Observer(fresh, Survey()).states(
            (Dependency("file", name), Evidence.NAMED) for name in built
        )
        self.survey.built |= built
        return True

    def check_unchanged(self) -> None:
        """After the runs: raise InputError if a program that they name, or a file that they only read, has changed."""
        self._uses.of_point.cache_clear()  # a search's points may have other positions by now
        surroundings = self._uses.surroundings
        only_read = {name for usage in self._uses.of_task for name in usage.only_read}
        watched = {}
        for dependency, evidence in self._dependencies.items():
            if dependency.kind != "file" or dependency.name in surroundings.removed:
                continue
            if dependency.name in only_read or (
                evidence is Evidence.NAMED and surroundings.kind(dependency.name).is_code
            ):
                watched[dependency] = evidence
        today = Survey(states=Observer(surroundings, self.survey).states(watched.items()), built=self.survey.built)
        this_snapshot = len(self._journal_state.snapshots) - 1
        surveys = self._surveys | {this_snapshot: self.survey}
        past = StoredRuns(self._plan, self._journal_state)
        local = LocalChanges(self._uses, past, list(watched), surveys, today)
        if not local:
            return
        changes = {}
        for run in past.runs:
            if run.snapshot == this_snapshot and self._plan.points[run.point].site in self._sites_here:
                changes[run.id] = [change for change in local.of(run) if change.identity not in self.survey.accepted]
        if texts := _texts(changes, changes):
            raise InputError(
                f"{shorten(', '.join(texts), 300)} changed during the campaign, so results are of an older version. "
                "Run again with --fresh to measure the new one, or with --reuse to keep them."
            )


def _texts(stale: Mapping[str, list[Change]], run_ids: Iterable[str]) -> list[str]:
    return sorted({change.text for run_id in run_ids for change in stale[run_id]})


def _surveys(folder: Folder, journal_state: JournalState, past: StoredRuns) -> dict[int, Survey]:
    """By snapshot: the surveys of the first, of the last, and of each that results come from.

    A snapshot may have no survey, or its file may be gone. It then gets a stand-in: the next snapshot's survey, with
    the digests from its own `opened` record.
    """
    loaded: dict[str | None, Survey | None] = {}
    found: dict[int, Survey] = {}
    for number in {0, len(journal_state.snapshots) - 1, *past.snapshots_in_use}:
        opened = journal_state.snapshots[number]
        name = next((later.survey for later in journal_state.snapshots[number:] if later.survey), None)
        if name not in loaded:
            loaded[name] = survey.load(folder, name)
        stand_in = loaded[name] or Survey()
        if opened.survey and loaded[name]:
            found[number] = stand_in
        else:
            own = {f"file {path}": _recorded(version) for path, version in opened.mentioned.items()}
            found[number] = Survey(stand_in.base, states=stand_in.states | own, accepted=stand_in.accepted)
    return found


def _recorded(version: str) -> DependencyState:
    """The state that an `opened` record gives a file: a digest, or the size and date of a large one."""
    return DependencyState(None, f"{version}:") if ":" in version else DependencyState(version)
