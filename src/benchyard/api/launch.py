"""One `run`: checked and planned when it is made, then carried out under the results folder's lock."""

import contextlib
import logging
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from benchyard.analysis.data.view import ResultsView
from benchyard.api.results import Results
from benchyard.api.run_options import RunOptions
from benchyard.api.run_outcome import RunOutcome
from benchyard.api.source import CampaignSource, as_list, checked_count, current_folder
from benchyard.campaign import keys
from benchyard.campaign.field_types import checked
from benchyard.control.controller import Controller
from benchyard.control.delegation import reset_for_needs
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.resume.report import ReusedResults, describe_changes, describe_reuse
from benchyard.control.resume.selection import Selection, with_delegated
from benchyard.control.runs import Run
from benchyard.control.sources.adaptive import ForeseenRepeats, foresee_repeats
from benchyard.errors import InputError, Place, ResultsError
from benchyard.model.plan import RESULTS_MARKER, Plan
from benchyard.model.records import HandedOver, Named, Opened, Record, Reset, Resurveyed
from benchyard.reuse import peers, resume, survey, unattended
from benchyard.reuse.review import Review
from benchyard.runtime import secrets
from benchyard.runtime.context import Purpose
from benchyard.runtime.orders import Orders
from benchyard.runtime.session import Session, Work
from benchyard.runtime.watcher import Watcher
from benchyard.store import access, layout
from benchyard.store.folder import Folder, explained
from benchyard.store.index import INDEX_FOLDER, Index
from benchyard.store.journal import Journal
from benchyard.store.provenance import git_state
from benchyard.store.state import JournalState
from benchyard.text.units import counted
from benchyard.text.values import spell
from benchyard.version import VERSION

if TYPE_CHECKING:
    from benchyard.api.searching import Searching
    from benchyard.api.submitting import Submittable

log = logging.getLogger("benchyard")


@dataclass(frozen=True)
class _Start:
    """Where a `run` stands before its first order."""

    journal_state: JournalState
    runs: Sequence[Run]  # the wanted ones, also those with a result
    has_runs_to_make: bool
    review: Review | None
    work: Work
    submittable: "Submittable | None"


class Launch:
    """Plans one `run` when it is made, and carries it out under the results folder's lock.

    A rehearsal is a campaign of its own, in a folder inside the results folder, so it never touches a result.
    A launch that `is_step` of a bisection reports no totals, and never measures again for a moved revision.
    """

    def __init__(self, source: CampaignSource, options: RunOptions, *, is_step: bool = False) -> None:
        if options.fresh and options.reuse:
            raise InputError("--fresh measures again, and --reuse keeps the results. Give one of them.")
        if options.submit and options.tag is not None:
            raise InputError(
                "--tag names the results at the end, which --submit does not wait for. Give it to the next `run`."
            )
        if options.submit and options.rehearse:
            raise InputError("--rehearse waits for its jobs, and --submit does not. Give one of them.")
        self._submit = options.submit
        self._reuse = options.reuse
        self._is_step = is_step
        self._home = source.results_folder(options.output)
        self.path = self._home
        self._command = _command(source, options)
        self._jobs = checked_count("-j", options.jobs)
        self._tag = None if options.tag is None else checked(keys.title, spell(options.tag), Place("--tag"))
        self.planner = source.planner(options.site, options.set, options.repeat, options.output, options.fresh)
        self._tasks = as_list(options.task)
        self._where = options.where
        selected = self.planner.select(self._tasks, self._where)
        self.plan = self.planner.build()
        self._request = Selection(selected, options.fresh, options.retry_failed, as_list(options.rerun))
        self.searching: Searching | None = None
        if self.planner.unlisted:
            self.searching = self._prepare_searches()
        self._rehearsal = None
        if options.rehearse:
            from benchyard.runtime.rehearsal import Rehearsal

            if self.searching:
                selected = [*selected, *self.searching.add_examples()]
                self.searching = None
            self._rehearsal = Rehearsal(self.planner, self.plan, NeedsGraph(self.plan).closure(selected))
            self.plan = self._rehearsal.plan
            self.path = self._home / "rehearsal"
            self._request = Selection(range(len(self.plan.points)), fresh=True)

    def _prepare_searches(self) -> "Searching":
        from benchyard.api.searching import Searching

        request = self.planner.request(self._tasks, self._where)
        searching = Searching(self.planner, self.plan, request, is_rerun=bool(self._request.rerun))
        if self._is_step:
            searching.refuse("which cannot be bisected. Measure its winner in a task of its own.")
        if request.where and not self._request.points and not searching.searches.wanted:
            raise request.no_match_error()
        return searching

    def preview(self) -> tuple[list[Run], list[Run]]:
        """The wanted runs, and those of them with a result to reuse. Writes nothing."""
        folder = Folder(self.path) if (self.path / RESULTS_MARKER).exists() else None
        journal_state = folder.journal_state()[0] if folder else JournalState()
        self._restore_searches(folder, journal_state)
        if folder:
            self._reset_peers(folder, journal_state)
        runs, _ = resume.choose(self.plan, journal_state, self._request, self.path)
        review = self._review(folder, journal_state, [], ask_hosts=False) if folder else None
        kept = NeedsGraph(self.plan).reusable(journal_state, runs)
        if review and (doubtful := review.in_doubt(runs, kept)):
            log.warning(f"`run` will stop and ask for --fresh or --reuse. {review.describe(doubtful)}")
        if self.searching:
            runs = self._without_outdated_points(runs, [])
            kept = NeedsGraph(self.plan).reusable(journal_state, runs)
        added, most = self._foreseen(journal_state, runs, kept)
        _tell_of_repeats(most)
        return [*runs, *added], kept

    def stored(self) -> ResultsView | None:
        """The wanted runs, if all have ended and their results still hold. Writes nothing."""
        if not (self.path / RESULTS_MARKER).exists():
            return None
        folder = Folder(self.path)
        journal_state, _ = folder.journal_state()
        runs, _ = resume.choose(self.plan, journal_state, self._request, self.path)
        review = self._review(folder, journal_state, [], ask_hosts=False)
        kept = NeedsGraph(self.plan).reusable(journal_state, runs)
        # A run that was skipped as infeasible may fit the site by now.
        skipped = [run for run in runs if (last := journal_state.of(run.id).last) and last.cause == "dependency"]
        if len(kept) + len(skipped) < len(runs) or (review and review.in_doubt(runs, kept)):
            return None
        points = [self.plan.points[index] for index in dict.fromkeys(run.point for run in runs)]
        return ResultsView(self.path, self.plan, journal_state, points)

    def _restore_searches(self, folder: Folder | None, journal_state: JournalState) -> None:
        if self.searching:
            self.searching.restore(folder, journal_state)
            self._request = replace(self._request, points=self.planner.select(self._tasks, self._where))

    def _without_outdated_points(self, runs: Sequence[Run], records: list[Record]) -> Sequence[Run]:
        """A search forgets the points whose results no longer hold."""
        if not self.searching:
            return runs
        return self.searching.drop_outdated(list(runs), self._request.restarted_points(), records)

    def _reset_peers(self, folder: Folder, journal_state: JournalState) -> list[Reset]:
        """Reset the results of revisions beside which another has moved. Returns the records, which are applied."""
        request = self._request
        if self._is_step or self._reuse or request.fresh or request.rerun:
            return []
        ids = peers.to_measure_again(self.plan, journal_state, folder, request.points)
        if not ids:
            return []
        log.info(f"A revision has moved, so the others are measured again beside it: {counted(len(ids), 'run')}.")
        journal_state.apply(Reset(ids))
        return [Reset(ids)]

    def _review(
        self, folder: Folder, journal_state: JournalState, records: list[Record], ask_hosts: bool
    ) -> Review | None:
        """Reset the results that no longer hold, in `journal_state` and by adding to `records`."""
        if self._rehearsal or self._command[:1] == ["-c"]:
            return None  # these are measured afresh each time
        is_under_way = journal_state.open_count or journal_state.delegated_ids()
        if is_under_way and (earlier := earlier_plan(folder, journal_state)):
            _reset(unattended.spoiled(folder, earlier, journal_state, self.planner.files.base), journal_state, records)
        review = Review(self.planner, self.plan, journal_state, folder)
        review.find_changes(ask_hosts)
        if self._reuse:
            review.accept()
        _reset(review.to_redo(even_in_doubt=self._request.fresh), journal_state, records)
        return review

    def _foreseen(self, journal_state: JournalState, runs: Sequence[Run], kept: list[Run]) -> ForeseenRepeats:
        """--rerun makes only the runs that it names."""
        if self._request.rerun:
            return ForeseenRepeats([], 0)
        return foresee_repeats(self.plan, journal_state, runs, kept)

    def run_if_finished(self) -> RunOutcome | None:
        """A quick `run` of a large campaign, if the index says that it has finished and its results still hold.

        Otherwise nothing is written. The outcome reads the journal only when it must, so it is to be used at once.
        """
        if not self._is_plain() or not (self.path / INDEX_FOLDER).exists() or not (self.path / RESULTS_MARKER).exists():
            return None
        from benchyard.api import indexing

        folder = self._make_folder()
        with folder.locked() as journal:
            stored = indexing.finished_campaign(folder)
            if not stored or not stored.finished.has_needed_folders(self.path):
                return None
            journal_state = stored.journal_state
            last = journal_state.snapshots[-1]
            if last.definition != layout.definition_name(layout.definition_files(self.plan, self.planner.sources)):
                return None
            review = Review(self.planner, self.plan, journal_state, folder, stored.finished.snapshots_in_use)
            review.find_changes(ask_hosts=True)
            if review.has_changes or review.add_built_programs():
                return None
            opened = self._opened(folder, last.damaged, review)
            view = indexing.record_idle_run(folder, journal, stored, self.plan, opened)
        return RunOutcome(Results(folder, view), view, was_interrupted=False, is_rehearsal=False)

    def _is_plain(self) -> bool:
        """Whether it asks for all that is missing, and for nothing else."""
        request = self._request
        if request.fresh or request.retry_failed or request.rerun or len(request.points) < len(self.plan.points):
            return False
        if self._reuse or self._submit or self._tag or self.searching or self._command[:1] == ["-c"]:
            return False
        return not secrets.names(self.plan)  # stored output may have to be masked again

    def run(self, watcher: Watcher | None = None) -> RunOutcome:
        plan = self.plan
        folder = self._make_folder()
        with folder.locked() as journal:
            journal.watch()
            start = self._begin(folder, journal)
            journal_state = start.journal_state
            session = self._session(folder, journal, start, watcher or Watcher())
            try:
                session.run()
            finally:
                # The session's own way of writing, which does nothing once a write has failed.
                if stale := NeedsGraph(plan).outdated(journal_state):
                    for record in reset_for_needs(journal_state, stale):
                        session.record(record)
                folder.relink_failures(plan, journal_state)
                if not journal_state.leases:  # or jobs that stay with a scheduler may need them
                    folder.remove_trees()
            self._finish(folder, journal, session, start)
            index = None if self.searching else Index.current(folder.journal)
            if index and not journal.is_as_written():
                index = None
        whole = ResultsView.of_whole(self.path, plan, journal_state, index)
        selection = self._selection(whole, start.runs)
        if selection.index and not session.interrupted and not session.hand_overs:
            from benchyard.api import indexing

            indexing.fill(whole)
        results = Results(folder, whole)
        for miss in selection.misses().values():
            folder.link_failure(miss)
        unsubmitted = start.submittable.problems(session.hand_overs) if start.submittable else None
        return RunOutcome(
            results, selection, session.interrupted, bool(self._rehearsal), session.hand_overs, unsubmitted
        )

    def _selection(self, whole: ResultsView, runs: Sequence[Run]) -> ResultsView:
        """The points that were asked for, with those that they need."""
        positions = list(dict.fromkeys(run.point for run in runs))
        if self.searching:
            positions = NeedsGraph(self.plan).closure({*positions, *self.searching.positions_run()})
        if len(positions) == len(whole.points):
            return whole
        return replace(whole, points=[self.plan.points[position] for position in positions])

    def _session(self, folder: Folder, journal: Journal, start: _Start, watcher: Watcher) -> Session:
        if start.submittable:
            # All runs are ordered at once. It is the jobs that keep to -j.
            controller = Controller(self.plan, start.journal_state, start.submittable.runs, adapt=False)
            return Session(folder, journal, controller, start.work, watcher, purpose=Purpose.SUBMIT)
        sources = self.searching.sources(start.journal_state, self._jobs, self.path) if self.searching else []
        adapt = not self._request.rerun
        controller = Controller(self.plan, start.journal_state, start.runs, self._jobs, adapt, sources)
        return Session(folder, journal, controller, start.work, watcher)

    def _submittable(self, runs: Sequence[Run], kept: list[Run]) -> "Submittable | None":
        if not self._submit:
            return None
        from benchyard.api import submitting

        if self.searching:
            self.searching.refuse("and needs `benchyard run` to stay and choose its points. Use --detach for --submit.")
        return submitting.divide(self.plan, self.planner.sites, runs, kept)

    def _make_folder(self) -> Folder:
        has_secrets = bool(secrets.names(self.plan))
        if (has_secrets or self._request.rerun or self._submit) and not (self.path / RESULTS_MARKER).exists():
            # Bad input should leave no folder behind.
            runs, _ = resume.choose(self.plan, JournalState(), self._request, self.path)
            secrets.check(self.plan, runs)
            if self.searching:
                self.searching.check_secrets()
            self._submittable(runs, [])
        Folder.create(self._home)
        folder = Folder.create(self.path)
        if has_secrets:
            with explained(self._home):
                if not folder.journal.exists():
                    folder.journal.touch()
                access.close_to_others(self._home)
        return folder

    def _begin(self, folder: Folder, journal: Journal) -> _Start:
        """Decide what is reused, tell the user, and journal the new snapshot."""
        plan = self.plan
        journal_state, damaged = folder.journal_state()
        self._restore_searches(folder, journal_state)
        of_peers = self._reset_peers(folder, journal_state)
        runs, records = resume.choose(plan, journal_state, self._request, self.path, folder.cancel_request)
        review = self._review(folder, journal_state, records, ask_hosts=True)
        runs = with_delegated(plan, journal_state, runs)
        kept = NeedsGraph(plan).reusable(journal_state, runs)
        if review:
            review.stop_if_in_doubt(runs, kept)
        replanned: list[Record] = []
        is_searching = False
        if self.searching:
            runs = self._without_outdated_points(runs, records)
            kept = NeedsGraph(plan).reusable(journal_state, runs)
            self.searching.check_secrets()
            replanned = self.searching.records()
            is_searching = bool(self.searching.unfinished())
        added, most = self._foreseen(journal_state, runs, kept)
        has_runs_to_make = is_searching or len(kept) < len(runs) + len(added)
        if secrets.names(plan):
            to_make = list({*runs, *added} - {*kept})
            secrets.check(plan, to_make)
            secrets.check_needed(plan, journal_state, to_make, self.path)
        work = self._work(journal_state)
        if submittable := self._submittable(runs, kept):
            work = replace(work, jobs=submittable.share_of(self._jobs))
        if not self._rehearsal and not self._is_step:
            earlier = earlier_plan(folder, journal_state) if has_runs_to_make else None
            _report(plan, earlier, journal_state, len(runs) + len(added), kept, self.searching)
            _tell_of_repeats(0 if submittable else most)
        if submittable:
            for note in submittable.notes:
                log.warning(note)
        opened = self._opened(folder, damaged, review)
        for record in (opened, *replanned):
            journal_state.apply(record)
        with explained(self.path):
            journal.append([*of_peers, *records, opened, *replanned])
        folder.relink_failures(plan, journal_state)
        return _Start(journal_state, runs, has_runs_to_make, review, work, submittable)

    def _finish(self, folder: Folder, journal: Journal, session: Session, start: _Start) -> None:
        review = start.review
        if session.hand_overs:
            session.record(HandedOver(time.time()))
            return
        if review and review.add_built_programs():
            session.record(Resurveyed(survey.save(folder, review.survey)))
        if session.interrupted:
            return
        if review and start.has_runs_to_make:
            review.check_unchanged()
        if self._tag:
            with explained(self.path):
                start.journal_state.apply(Named(self._tag))
                journal.append([Named(self._tag)])
                journal.sync()

    def _work(self, journal_state: JournalState) -> Work:
        planner = self.planner
        rehearsal = self._rehearsal
        if rehearsal:
            from benchyard.runtime.rehearsal import RehearsalOrders

            orders: Orders = RehearsalOrders(rehearsal, journal_state)
        else:
            orders = Orders(planner, self.plan, journal_state)
        every_host = bool(rehearsal)
        return Work(orders, planner.sites, planner.files, self._jobs, self._home, every_host, planner.git.trees)

    def _opened(self, folder: Folder, damaged: int, review: Review | None) -> Opened:
        return Opened(
            time.time(),
            folder.save_definition(self.searching.defined_plan if self.searching else self.plan, self.planner.sources),
            VERSION,
            socket.gethostname(),
            self._command,
            *git_state(self.planner.files.base),
            review.mentioned() if review else {},
            damaged,
            precision_of="median",
            survey=survey.save(folder, review.survey) if review else None,
            folder=current_folder(),
        )


def earlier_plan(folder: Folder, journal_state: JournalState) -> Plan | None:
    """That of the last `run`, if there was one."""
    with contextlib.suppress(ResultsError):
        return folder.plan(journal_state)
    return None


def _command(source: CampaignSource, options: RunOptions) -> list[str]:
    """The arguments of `benchyard run` that give this same definition and folder. Empty if they are not known."""
    if options.command is not None:
        return list(options.command)
    if options.site or options.set or options.repeat or options.output:
        return []
    return list(source.arguments)


def _reset(ids: list[str], journal_state: JournalState, records: list[Record]) -> None:
    if ids:
        records.append(Reset(ids))
        journal_state.apply(records[-1])


def _report(
    plan: Plan,
    earlier: Plan | None,
    journal_state: JournalState,
    run_count: int,
    kept: list[Run],
    searching: "Searching | None",
) -> None:
    changes = describe_changes(plan, earlier, journal_state) if earlier else None
    if changes:
        log.info(changes)
    lines = describe_reuse(plan, journal_state, run_count, ReusedResults.of(journal_state, kept), time.time())
    if searching:
        has_only_search_left = searching.unfinished() and len(kept) == run_count
        lines = searching.outline() if has_only_search_left else [*searching.outline(), *lines]
    for line in lines:
        log.info(line)


def _tell_of_repeats(most: int) -> None:
    if most:
        log.info(f"Points that stay noisy get up to {counted(most, 'more run')} between them.")
