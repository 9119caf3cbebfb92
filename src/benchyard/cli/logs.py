"""Printing the logs of chosen runs, and following them as they grow."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

from benchyard.analysis.data.labels import title
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.reading import log_files
from benchyard.api.results import Results
from benchyard.cli.terminal import emit, say
from benchyard.errors import InputError, Place, unknown
from benchyard.model.records import Ended, Ordered, Record
from benchyard.store import unmasked
from benchyard.store.access import attempt_folder
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState
from benchyard.text.expressions import Expression
from benchyard.text.values import from_json

_FIELDS = ("id", "task", "site", "repeat", "status", "cause", "exit_code", "attempts")


@dataclass(frozen=True)
class Choice:
    ids: tuple[str, ...]
    tasks: tuple[str, ...]
    where: str | None
    failed: bool
    attempt: int | None


class _Chooser:
    def __init__(self, view: ResultsView, choice: Choice) -> None:
        self._choice = choice
        names = [task.name for task in view.plan.tasks]
        for name in set(choice.tasks) - set(names):
            raise InputError(unknown("task", name, names), Place("--task"))
        self.runs = {run[2]: run for run in view.runs() if run[2].startswith(choice.ids or "")}
        for word in choice.ids:
            if not any(run_id.startswith(word) for run_id in self.runs):
                raise InputError(f'no current run has an id that begins "{word}". `benchyard export` lists them.')
        self._names = {task.name: task.names for task in view.plan.tasks}
        self._test = None if choice.where is None else Expression(choice.where, Place("--where"))
        if self._test:
            self._test.check_names([*(name for own in self._names.values() for name in own), *_FIELDS])

    def wants(self, row: Row) -> bool:
        choice = self._choice
        test = self._test
        if (choice.tasks and row["task"] not in choice.tasks) or (choice.failed and row["status"] != "failed"):
            return False
        scope = {name: from_json(row["params"].get(name)) for name in self._names[row["task"]]}
        scope.update((key, row[key]) for key in _FIELDS)
        return not test or (test.names <= scope.keys() and bool(test.evaluate(scope)))


class _Printer:
    """Prints each byte once, under a heading whenever the source changes."""

    def __init__(self) -> None:
        self._offsets: dict[tuple[Path, int], int] = {}
        self._last: Path | None = None
        self._mid_line = False
        self._links: set[Path] = set()

    @property
    def printed(self) -> bool:
        return self._last is not None or bool(self._links)

    def show(self, name: str, attempt: int, folder: Path) -> None:
        for link in {folder / name for name in log_files.logs_that_lead_out(folder)} - self._links:
            self._links.add(link)
            say(f"{link} is a link that leads out of the run's folder, and is not followed.")
        for path in log_files.all_logs(folder):
            try:
                file = path.open("rb")
            except OSError:
                continue
            with file:
                key = path, attempt
                file.seek(self._offsets.get(key, 0))
                while data := file.read(1 << 20):
                    if self._last != path:
                        say("\n" * self._mid_line + f"==> {name}: {path} <==")
                    self._last = path
                    self._mid_line = not data.endswith(b"\n")
                    emit(data)
                self._offsets[key] = file.tell()


def print_logs(results: Results, choice: Choice, follow: bool) -> None:
    """When following, the logs as they stand come first, and then those of every attempt as it runs."""
    path = results._view.path
    plan = results._view.plan
    chooser = _Chooser(results._view, choice)
    printer = _Printer()
    journal = Journal(results._folder.journal)
    journal_state = JournalState()
    view = ResultsView(path, plan, journal_state, plan.points)
    folders: dict[tuple[str, int], str | None] = {}
    has_secrets = any(run_settings.secrets for run_settings in plan.run_settings)

    def note(record: Record) -> None:
        journal_state.apply(record)
        if isinstance(record, Ordered):
            folders.update(((attempt.id, attempt.n), attempt.dir) for attempt in record.attempts)
        elif isinstance(record, Ended):
            folders[record.id, record.n] = record.dir

    def show(run_id: str) -> None:
        if run_id not in chooser.runs or not chooser.wants(view.row(*chooser.runs[run_id])):
            return
        made, (point, repeat, _) = journal_state.attempts(run_id), chooser.runs[run_id]
        attempt = choice.attempt or made
        folder = folders.get((run_id, journal_state.of(run_id).first + attempt - 1))
        if has_secrets and attempt == made and run_id in journal_state.open:
            return  # its logs are masked only when it ends
        if not folder or not 1 <= attempt <= made or journal_state.status(run_id) == "skipped":
            return
        if has_secrets and unmasked.is_listed(path, folder):
            return  # runs that need it are reading it
        # A checkpoint's attempts share a folder, which keeps the logs of earlier ones in a folder each.
        moved = f"{folder}/attempt-{attempt}"
        source = attempt_folder(path, moved if attempt < made and (path / moved).is_dir() else folder)
        if source:
            printer.show(title(plan, point, repeat), attempt, source)

    first_reading = journal.read()
    for record in itertools.islice(first_reading, results._view.journal_state.position):
        note(record)
    for run_id in chooser.runs:
        show(run_id)
    was_following = follow
    while follow:
        follow = bool(results._folder.controller())
        for record in itertools.chain(first_reading, journal.read()):
            note(record)
            if isinstance(record, Ended):
                show(record.id)
        for run_id in journal_state.began:
            show(run_id)
        time.sleep(0.1 * follow)
    if has_secrets and was_following:
        for run_id in chooser.runs:  # needed runs were left out while they were unmasked
            show(run_id)
    if not printer.printed:
        say("None of these runs has any output.")
