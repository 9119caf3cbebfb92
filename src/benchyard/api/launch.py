"""One `run`: checked and planned when it is made, then carried out under the results folder's lock."""

import contextlib
import logging
import socket
import time
from collections.abc import Mapping
from typing import Any

from benchyard.analysis.data.view import ResultsView
from benchyard.api.campaign import Campaign, Names, PathLike, _count, _names, _tag
from benchyard.api.results import Results
from benchyard.control import resume
from benchyard.control.controller import Controller
from benchyard.control.runs import Run
from benchyard.errors import InputError, ResultsError
from benchyard.model.plan import RESULTS_MARKER, Plan
from benchyard.model.records import Named, Opened, Record, Reset, Resurveyed
from benchyard.reuse import survey, unattended
from benchyard.reuse.review import Review
from benchyard.runtime import secrets
from benchyard.runtime.orders import Orders
from benchyard.runtime.rehearsal import Rehearsal, RehearsalOrders
from benchyard.runtime.session import Session, Watcher, Work
from benchyard.store import access
from benchyard.store.folder import Folder, explained
from benchyard.store.provenance import git_state
from benchyard.store.state import JournalState
from benchyard.text.units import counted
from benchyard.version import VERSION

log = logging.getLogger("benchyard")


class Launch:
    """`command` holds the arguments of `benchyard run` that give this same definition and folder.

    A rehearsal is a campaign of its own, in a folder inside the results folder, so it never touches a result.
    """

    def __init__(
        self,
        campaign: Campaign,
        *,
        output: PathLike | None = None,
        site: Names = None,
        jobs: int | None = None,
        task: Names = None,
        where: str | None = None,
        set: Mapping[str, Any] | None = None,
        repeat: int | None = None,
        retry_failed: bool = False,
        rerun: Names = None,
        fresh: bool = False,
        reuse: bool = False,
        tag: str | None = None,
        rehearse: bool = False,
    ) -> None:
        if fresh and reuse:
            raise InputError("--fresh measures again, and --reuse keeps the results. Give one of them.")
        self._reuse = reuse
        self.path = self._home = campaign._output(output)
        self.command = [] if site or set or repeat or output else campaign._arguments
        self._jobs = _count("-j", jobs)
        self._tag = _tag(tag)
        self.planner = campaign._planner(site, set, repeat)
        selected = self.planner.select(_names(task), where)
        self.plan = self.planner.build()
        self._request = resume.Selection(selected, fresh, retry_failed, _names(rerun))
        self.selection: ResultsView | None = None
        self._rehearsal = None
        if rehearse:
            self._rehearsal = Rehearsal(self.planner, self.plan, resume.with_needs(self.plan, selected)[0])
            self.plan = self._rehearsal.plan
            self.path = self._home / "rehearsal"
            self._request = resume.Selection(range(len(self.plan.points)), fresh=True)

    def preview(self) -> tuple[list[Run], list[Run]]:
        """The wanted runs, and those of them with a result to reuse. Writes nothing."""
        folder = Folder(self.path) if (self.path / RESULTS_MARKER).exists() else None
        journal_state = folder.journal_state()[0] if folder else JournalState()
        runs, _ = resume.choose(self.plan, journal_state, self._request, self.path)
        review = self._review(folder, journal_state, [], ask_hosts=False) if folder else None
        kept = resume.reusable(self.plan, journal_state, runs)
        if review and (doubtful := review.in_doubt(runs, kept)):
            log.warning(f"`run` will stop and ask for --fresh or --reuse. {review.describe(doubtful)}")
        added, most = self._foreseen(journal_state, runs, kept)
        _tell_of_repeats(most)
        return runs + added, kept

    def _review(
        self, folder: Folder, journal_state: JournalState, records: list[Record], ask_hosts: bool
    ) -> Review | None:
        """Reset the results that no longer hold, in `journal_state` and by adding to `records`."""
        if self._rehearsal or self.command[:1] == ["-c"]:
            return None  # these are measured afresh each time
        if journal_state.open and (earlier := self._earlier(folder, journal_state)):
            _reset(unattended.spoiled(folder, earlier, journal_state, self.planner.files.base), journal_state, records)
        review = Review(self.planner, self.plan, journal_state, folder, ask_hosts)
        if self._reuse:
            review.accept()
        _reset(review.to_redo(even_in_doubt=self._request.fresh), journal_state, records)
        return review

    def _foreseen(self, journal_state: JournalState, runs: list[Run], kept: list[Run]) -> tuple[list[Run], int]:
        """--rerun makes only the runs that it names."""
        return (
            ([], 0)
            if self._request.rerun
            else resume.foreseen(ResultsView(self.path, self.plan, journal_state, ()), runs, kept)
        )

    def run(self, watcher: Watcher | None = None) -> tuple[Results, bool]:
        """The results, and whether the user interrupted. Afterwards `selection` views the runs that were asked for."""
        plan = self.plan
        has_secrets = bool(secrets.names(plan))
        if (has_secrets or self._request.rerun) and not (self.path / RESULTS_MARKER).exists():
            # Bad input should leave no folder behind.
            secrets.check(plan, resume.choose(plan, JournalState(), self._request, self.path)[0])
        Folder.create(self._home)
        folder = Folder.create(self.path)
        if has_secrets:
            with explained(self._home):
                folder.journal.touch()
                access.close_to_others(self._home)
        with folder.locked() as journal:
            journal_state, damaged = folder.journal_state()
            runs, records = resume.choose(plan, journal_state, self._request, self.path, folder.cancel_request)
            review = self._review(folder, journal_state, records, ask_hosts=True)
            kept = resume.reusable(plan, journal_state, runs)
            if review:
                review.stop_if_in_doubt(runs, kept)
            added, most = self._foreseen(journal_state, runs, kept)
            if has_secrets:
                to_make = list({*runs, *added} - {*kept})
                secrets.check(plan, to_make)
                secrets.check_needed(plan, journal_state, to_make, self.path)
            work = self._work(journal_state)
            if not self._rehearsal:
                earlier = self._earlier(folder, journal_state) if len(kept) < len(runs) + len(added) else None
                resume.report(plan, earlier, journal_state, runs + added, kept)
                _tell_of_repeats(most)
            opened = self._opened(folder, damaged, review)
            journal_state.apply(opened)
            with explained(self.path):
                journal.append([*records, opened])
            folder.relink_failures(plan, journal_state)
            controller = Controller(plan, journal_state, runs, self._jobs, adapt=not self._request.rerun)
            session = Session(folder, journal, controller, work, watcher or Watcher())
            try:
                session.run()
            finally:
                # The session's own way of writing, which does nothing once a write has failed.
                if stale := resume.outdated(plan, journal_state):
                    session.record(Reset(stale))
                folder.relink_failures(plan, journal_state)
            if review and review.add_built_programs():
                session.record(Resurveyed(survey.save(folder, review.survey)))
            if review and not session.interrupted and len(kept) < len(runs) + len(added):
                review.check_unchanged()
            if self._tag and not session.interrupted:
                with explained(self.path):
                    journal_state.apply(Named(self._tag))
                    journal.append([Named(self._tag)])
                    journal.sync()
        points = [plan.points[index] for index in dict.fromkeys(run.point for run in runs)]
        self.selection = ResultsView(self.path, plan, journal_state, points)
        return Results(folder, ResultsView(self.path, plan, journal_state, plan.points)), session.interrupted

    def _earlier(self, folder: Folder, journal_state: JournalState) -> Plan | None:
        with contextlib.suppress(ResultsError):
            return folder.plan(journal_state)
        return None

    def _work(self, journal_state: JournalState) -> Work:
        planner = self.planner
        rehearsal = self._rehearsal
        orders = RehearsalOrders(rehearsal, journal_state) if rehearsal else Orders(planner, self.plan, journal_state)
        return Work(orders, planner.sites, planner.files, self._jobs, self._home, every_host=bool(rehearsal))

    def _opened(self, folder: Folder, damaged: int, review: Review | None) -> Opened:
        return Opened(
            time.time(),
            folder.save_definition(self.plan, self.planner.sources),
            VERSION,
            socket.gethostname(),
            self.command,
            *git_state(self.planner.files.base),
            review.mentioned() if review else {},
            damaged,
            precision_of="median",
            survey=survey.save(folder, review.survey) if review else None,
        )


def _reset(ids: list[str], journal_state: JournalState, records: list[Record]) -> None:
    if ids:
        records.append(Reset(ids))
        journal_state.apply(records[-1])


def _tell_of_repeats(most: int) -> None:
    if most:
        log.info(f"Points that stay noisy get up to {counted(most, 'more run')} between them.")
