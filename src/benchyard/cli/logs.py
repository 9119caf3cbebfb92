"""Printing the logs of chosen runs, and following them as they grow."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchyard.analysis import output
from benchyard.analysis.rows import Row, View
from benchyard.api.results import Results
from benchyard.cli.tables import run_title
from benchyard.cli.terminal import say
from benchyard.errors import InputError, Place, unknown
from benchyard.language.expressions import Expression
from benchyard.language.values import from_json
from benchyard.store import journal
from benchyard.store.history import History
from benchyard.store.records import Began, Ended

_FIELDS = ("id", "task", "site", "repeat", "status", "cause", "exit_code", "attempts")


@dataclass(frozen=True)
class Choice:
    ids: tuple[str, ...]
    tasks: tuple[str, ...]
    where: str | None
    failed: bool
    attempt: int | None


class _Chooser:
    def __init__(self, view: View, choice: Choice) -> None:
        self._choice = choice
        names = [task.name for task in view.plan.tasks]
        for name in set(choice.tasks) - set(names):
            raise InputError(unknown("task", name, names), Place("--task"))
        self.runs = {run[2]: run for run in view.runs() if run[2].startswith(choice.ids or "")}
        for word in choice.ids:
            if not any(run_id.startswith(word) for run_id in self.runs):
                raise InputError(f'no current run has an id that begins "{word}". `benchyard export` lists them.')
        self._names = [name for task in view.plan.tasks for name in task.names]
        self._test = None if choice.where is None else Expression(choice.where, Place("--where"))
        if self._test:
            self._test.check_names([*self._names, *_FIELDS])

    def wants(self, row: Row) -> bool:
        choice, test = self._choice, self._test
        if (choice.tasks and row["task"] not in choice.tasks) or (choice.failed and row["status"] != "failed"):
            return False
        scope = {name: from_json(value) for name, value in row["params"].items()} | {key: row[key] for key in _FIELDS}
        return not test or (test.names <= scope.keys() and bool(test.evaluate(scope)))


class _Printer:
    """Prints each byte once, under a heading whenever the source changes."""

    def __init__(self) -> None:
        self._offsets: dict[tuple[Path, int], int] = {}
        self._last: Path | None = None
        self._mid_line = False

    @property
    def printed(self) -> bool:
        return self._last is not None

    def show(self, row: Row, folder: Path) -> None:
        for path in output.all_logs(folder):
            try:
                file = path.open("rb")
            except OSError:
                continue
            with file:
                key = path, row["attempts"]
                file.seek(self._offsets.get(key, 0))
                while data := file.read(1 << 20):
                    if self._last != path:
                        say("\n" * self._mid_line + f"==> {run_title(row)}: {path} <==")
                    self._last, self._mid_line = path, not data.endswith(b"\n")
                    sys.stdout.buffer.write(data)
                    sys.stdout.buffer.flush()
                self._offsets[key] = file.tell()


def print_logs(results: Results, choice: Choice, follow: bool) -> None:
    view, folder = results._view, results._folder
    chooser, printer = _Chooser(view, choice), _Printer()
    earlier = _attempt_folders(results, choice.attempt) if choice.attempt else None

    def show(view: View, ids: list[str]) -> None:
        for row in (view.row(*chooser.runs[run_id]) for run_id in ids if run_id in chooser.runs):
            last = view.history.of(row["id"]).last
            path = (row["dir"] or (last and last.dir)) if earlier is None else earlier.get(row["id"])
            if path and chooser.wants(row):
                printer.show(row, view.path / path)

    if not follow:
        show(view, list(chooser.runs))
    history, reader = History(), journal.Reader(folder.journal)
    live = View(view.path, view.plan, history, view.points)
    while follow:
        follow = bool(folder.controller())
        changed: dict[str, None] = {}
        for record in reader:
            history.apply(record)
            if isinstance(record, Began | Ended):
                changed[record.id] = None
        show(live, [*changed, *history.began])
        time.sleep(0.1 * follow)
    if not printer.printed:
        say("None of these runs has any output.")


def _attempt_folders(results: Results, attempt: int) -> dict[str, str]:
    """Where the logs of each run's given attempt are. A checkpoint's folder keeps earlier ones in a folder each."""
    history, found = results._view.history, {}
    for record in journal.Reader(results._folder.journal):
        if isinstance(record, Ended) and record.dir and record.n == history.of(record.id).first + attempt - 1:
            moved = f"{record.dir}/attempt-{attempt}"
            shared = record.n < history.of(record.id).n and (results.path / moved).is_dir()
            found[record.id] = moved if shared else record.dir
    return found
