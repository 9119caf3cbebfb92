"""The logs of chosen runs, which can be followed as they grow."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchyard.analysis.data.labels import title
from benchyard.analysis.data.metric_info import metric_infos
from benchyard.analysis.data.samples import single_value
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.reading import log_files
from benchyard.api.opening import open_folder
from benchyard.errors import InputError, Place, unknown
from benchyard.model.records import Ended, Ordered, Record
from benchyard.store import unmasked
from benchyard.store.access import attempt_folder
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState
from benchyard.text.expressions import Expression
from benchyard.text.values import Value, from_json

_FIELDS = ("id", "task", "site", "repeat", "status", "cause", "exit_code", "attempts")
_PIECE_BYTES = 1 << 20
_POLL_S = 0.1


@dataclass(frozen=True)
class LogChoice:
    """Which runs' logs are wanted."""

    ids: tuple[str, ...] = ()  # their beginnings are enough
    tasks: tuple[str, ...] = ()
    where: str | None = None
    only_failed: bool = False
    attempt: int | None = None  # None for each run's last


class LogPiece(NamedTuple):
    """Bytes of a log that have not been given before."""

    run: str
    path: Path
    data: bytes


class RefusedLink(NamedTuple):
    """A log that is a link out of its run's folder, and is not read."""

    path: Path


def read_logs(path: str, choice: LogChoice, follow: bool) -> Iterator[LogPiece | RefusedLink]:
    """The logs as they stand, and then, to `follow`, those of every attempt as it runs."""
    folder, view = open_folder(path)
    reader = _LogReader(view, choice)
    journal = Journal(folder.journal)
    first_reading = journal.read()
    for record in itertools.islice(first_reading, view.journal_state.position):
        reader.apply(record)
    yield from reader.of_all()
    if not follow:
        return
    while True:
        is_running = folder.controller()
        for record in itertools.chain(first_reading, journal.read()):
            reader.apply(record)
            if isinstance(record, Ended):
                yield from reader.of_run(record.id)
        yield from reader.of_running()
        if not is_running:
            break
        time.sleep(_POLL_S)
    if reader.has_secrets:
        yield from reader.of_all()  # needed runs were left out while they were unmasked


class _RunFilter:
    """Tells which runs a choice takes in."""

    def __init__(self, view: ResultsView, choice: LogChoice) -> None:
        self._choice = choice
        self._parameters = {task.name: task.names for task in view.plan.tasks}
        for name in choice.tasks:
            if name not in self._parameters:
                raise InputError(unknown("task", name, self._parameters), Place("--task"))
        beginnings = choice.ids or ("",)
        self.runs = {run_id: (point, repeat) for point, repeat, run_id in view.runs() if run_id.startswith(beginnings)}
        for word in choice.ids:
            if not any(run_id.startswith(word) for run_id in self.runs):
                raise InputError(f'no current run has an id that begins "{word}". `benchyard export` lists them.')
        self._condition = None if choice.where is None else Expression(choice.where, Place("--where"))
        if self._condition:
            single_metrics = [name for name, info in metric_infos(view.plan).items() if not info.by]
            self._condition.check_names([*itertools.chain(*self._parameters.values()), *_FIELDS, *single_metrics])

    def wants(self, row: Row) -> bool:
        if self._choice.tasks and row["task"] not in self._choice.tasks:
            return False
        if self._choice.only_failed and row["status"] != "failed":
            return False
        if not self._condition:
            return True
        values = {name: single_value(stored) for name, stored in row["metrics"].items()}
        scope: dict[str, Value] = {name: value for name, value in values.items() if value is not None}
        scope |= {name: from_json(row["params"].get(name)) for name in self._parameters[row["task"]]}
        scope.update((key, row[key]) for key in _FIELDS)
        return self._condition.names <= scope.keys() and bool(self._condition.evaluate(scope))


class _LogReader:
    """Follows the journal to learn each attempt's folder, and gives each byte of the logs there once."""

    def __init__(self, view: ResultsView, choice: LogChoice) -> None:
        self._filter = _RunFilter(view, choice)
        self._chosen_attempt = choice.attempt
        self._journal_state = JournalState()
        self._view = ResultsView(view.path, view.plan, self._journal_state, view.plan.points)
        self._folders: dict[tuple[str, int], str | None] = {}
        self._offsets: dict[tuple[Path, int], int] = {}
        self._refused: set[Path] = set()
        self.has_secrets = any(run_settings.secrets for run_settings in view.plan.run_settings)

    def apply(self, record: Record) -> None:
        self._journal_state.apply(record)
        if isinstance(record, Ordered):
            for attempt in record.attempts:
                self._folders[attempt.id, attempt.n] = attempt.dir
        elif isinstance(record, Ended):
            self._folders[record.id, record.n] = record.dir

    def of_all(self) -> Iterator[LogPiece | RefusedLink]:
        for run_id in self._filter.runs:
            yield from self.of_run(run_id)

    def of_running(self) -> Iterator[LogPiece | RefusedLink]:
        for run_id in self._journal_state.running():
            yield from self.of_run(run_id)

    def of_run(self, run_id: str) -> Iterator[LogPiece | RefusedLink]:
        if run_id not in self._filter.runs:
            return
        point, repeat = self._filter.runs[run_id]
        if not self._filter.wants(self._view.row(point, repeat, run_id)):
            return
        attempt = self._chosen_attempt or self._journal_state.attempts(run_id)
        folder = self._readable_folder(run_id, attempt)
        if not folder:
            return
        for name in log_files.logs_that_lead_out(folder):
            if folder / name not in self._refused:
                self._refused.add(folder / name)
                yield RefusedLink(folder / name)
        run = title(self._view.plan, point, repeat)
        for path in log_files.all_logs(folder):
            for data in self._new_bytes(path, attempt):
                yield LogPiece(run, path, data)

    def _readable_folder(self, run_id: str, attempt: int) -> Path | None:
        journal_state = self._journal_state
        results = self._view.path
        made = journal_state.attempts(run_id)
        folder = self._folders.get((run_id, journal_state.of(run_id).first + attempt - 1))
        if self.has_secrets and attempt == made and journal_state.is_open(run_id):
            return None  # its logs are masked only when it ends
        if not folder or not 1 <= attempt <= made or journal_state.status(run_id) == "skipped":
            return None
        if self.has_secrets and unmasked.is_listed(results, folder):
            return None  # runs that need it are reading it
        # A checkpoint's attempts share a folder, which keeps the logs of earlier ones in a folder each.
        moved = f"{folder}/attempt-{attempt}"
        return attempt_folder(results, moved if attempt < made and (results / moved).is_dir() else folder)

    def _new_bytes(self, path: Path, attempt: int) -> Iterator[bytes]:
        try:
            file = path.open("rb")
        except OSError:
            return
        with file:
            file.seek(self._offsets.get((path, attempt), 0))
            while data := file.read(_PIECE_BYTES):
                yield data
            self._offsets[path, attempt] = file.tell()
