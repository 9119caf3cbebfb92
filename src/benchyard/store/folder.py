"""A results folder on disk: its format version, its lock, and the files beside the journal."""

import contextlib
import errno
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from benchyard.agent.protocol import folders
from benchyard.agent.protocol.layout import TREE_COPIES, TREES
from benchyard.errors import InputError, ResultsError, unknown
from benchyard.model.plan import RESULTS_MARKER, Plan
from benchyard.model.records import Ended
from benchyard.store import access, layout, lock
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState

FORMAT = 1
# A folder that has one of these, but no marker, is someone else's, and must not be written to.
_RESERVED_NAMES = ("journal.jsonl", "definitions", "surveys", "runs", "failed", "work")
MAKE_ROOM = "Make room (`benchyard clean` may help), then run the same command again: finished runs are kept."
_MOST_LINES_NAMED = 5
log = logging.getLogger("benchyard")


@contextlib.contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turns the system's errors into advice."""
    try:
        yield
    except OSError as error:
        raise unusable(folder, error) from None


def unusable(folder: Path, error: OSError) -> ResultsError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ResultsError(f"the disk that holds {folder} is full: {error.strerror}. {MAKE_ROOM}")
    return ResultsError(f"cannot use {error.filename or folder}: {error.strerror}. Fix that, or choose another folder.")


class Folder:
    """A results folder that exists. Anyone may read it; writing to its journal takes `locked`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / "journal.jsonl"
        self.lock_file = path / "lock"
        self.cancel_request = path / "cancel"
        self._jobs_written: dict[str, bytes] = {}
        marker = path / RESULTS_MARKER
        if not os.path.lexists(marker):
            raise InputError(f"{path} holds no results. Run the campaign first, or name its results folder.")
        for name in (RESULTS_MARKER, self.journal.name):
            access.refuse_link_out(path, name)
        try:
            with explained(path):
                version = msgspec.json.decode(marker.read_bytes(), type=_Marker).format
        except msgspec.DecodeError:
            raise ResultsError(f'{marker} is damaged. Write {{"format": {FORMAT}}} into it.') from None
        if version != FORMAT:
            raise ResultsError(f"{path} has results format {version}, and this benchyard reads {FORMAT}. Upgrade it.")

    @classmethod
    def create(cls, path: Path) -> "Folder":
        with explained(path):
            path.mkdir(parents=True, exist_ok=True)
            if not (path / RESULTS_MARKER).exists():
                taken = [name for name in _RESERVED_NAMES if os.path.lexists(path / name)]
                if taken:
                    raise ResultsError(f"{path} is no results folder, yet holds `{taken[0]}`. Choose another with -o.")
                _write_atomically(path / RESULTS_MARKER, msgspec.json.encode(_Marker(FORMAT)) + b"\n")
        return cls(path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[Journal]:
        with contextlib.ExitStack() as stack:
            with explained(self.path):
                stack.callback(lock.Lock(self.lock_file).release)
                self.cancel_request.unlink(missing_ok=True)
                journal = stack.enter_context(contextlib.closing(Journal(self.journal)))
                journal.end_torn_line()
            yield journal

    def controller(self) -> lock.Holder | None:
        """The live process that holds the folder, if there is one."""
        return lock.holder(self.lock_file)

    def journal_state(self, until: int | None = None, into: JournalState | None = None) -> tuple[JournalState, int]:
        """The journal's first `until` records, or all, applied to a new state; and how many lines are damaged."""
        journal_state = into or JournalState()
        journal = Journal(self.journal)
        with explained(self.path):
            for record in journal.read():
                journal_state.apply(record)
                if journal_state.position == until:
                    break
        if until is None:
            already_reported = journal_state.snapshots[-1].damaged if journal_state.snapshots else 0
            self._warn_of_damage([line.number for line in journal.damaged[already_reported:]])
        return journal_state, len(journal.damaged)

    def _warn_of_damage(self, line_numbers: list[int]) -> None:
        if not line_numbers:
            return
        lines = ", ".join(map(str, line_numbers[:_MOST_LINES_NAMED]))
        if len(line_numbers) > _MOST_LINES_NAMED:
            lines += ", ..."
        log.warning(f"{self.journal} is damaged at line {lines}. Any run recorded there counts as not yet made.")

    def tagged(self, tag: str) -> JournalState:
        tags = self.journal_state()[0].tags
        if tag not in tags:
            raise InputError(f"{self.path}: {unknown('tag', tag, tags)}")
        return self.journal_state(until=tags[tag])[0]

    def save_definition(self, plan: Plan, sources: Mapping[Path, bytes]) -> str:
        """Keep a plan and the files that it was made from, under a name for their content."""
        files = layout.definition_files(plan, sources)
        name = layout.definition_name(files)
        for file, content in files.items():
            self.save(f"definitions/{name}/{file}", content)
        return name

    def save(self, name: str, content: bytes) -> None:
        """Write a file to the disk itself, unless it is there already and whole."""
        path = self.path / name
        with explained(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() or path.read_bytes() != content:
                _write_atomically(path, content)

    def plan(self, journal_state: JournalState, definition: str | None = None) -> Plan:
        """The plan of this definition, or of the one that was last run, with the points that were added to it since."""
        if not journal_state.snapshots:
            raise ResultsError(f"{self.path} holds no campaign yet. Run one into it.")
        definition = definition or journal_state.snapshots[-1].definition
        name = f"definitions/{definition}/plan.json"
        access.refuse_link_out(self.path, name)
        path = self.path / name
        try:
            plan = msgspec.json.decode(path.read_bytes(), type=Plan)
        except (OSError, msgspec.DecodeError):
            raise ResultsError(f"{path} is missing or damaged. Running the campaign again restores it.") from None
        for point in journal_state.proposed_points(definition):
            if plan.can_add(point):
                plan.add_point(point)
        return plan

    def note_jobs(self, lease: str, jobs: list[dict[str, Any]] | None) -> None:
        """What a scheduler last said of a lease's jobs, for `status`. It is only a convenience, so errors pass."""
        path = self.path / "work" / f"jobs-{lease}.json"
        with contextlib.suppress(OSError):
            if jobs is None:
                path.unlink()
                return
            content = msgspec.json.encode(jobs)
            if content != self._jobs_written.get(lease):
                self._jobs_written[lease] = content
                folders.write(str(path), content)

    def jobs(self, leases: Iterable[str]) -> list[dict[str, Any]]:
        """What `note_jobs` last wrote for these leases."""
        found: list[dict[str, Any]] = []
        for lease in leases:
            name = f"work/jobs-{lease}.json"
            with contextlib.suppress(OSError, msgspec.DecodeError):
                if not access.leads_out(self.path, name):
                    found += msgspec.json.decode((self.path / name).read_bytes())
        return found

    def remove_trees(self) -> None:
        """Remove the files of git revisions. They are made again when a run needs them."""
        for name in (TREES, TREE_COPIES):
            if os.path.isdir(self.path / name) and not access.leads_out(self.path, name):
                folders.remove(str(self.path / name))

    def link_failure(self, result: Ended) -> None:
        """`failed/` has a link to the folder of each failed run. It is only a convenience, so errors pass."""
        if result.dir:
            link = self.path / "failed" / result.dir.removeprefix("runs/").replace("/", "_")
            with contextlib.suppress(OSError):
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(f"../{result.dir}")

    def unlink_failures(self) -> None:
        with contextlib.suppress(OSError):
            for link in (self.path / "failed").iterdir():
                link.unlink()
            (self.path / "failed").rmdir()

    def relink_failures(self, plan: Plan, journal_state: JournalState) -> None:
        self.unlink_failures()
        failures = {}
        for run_id, run in journal_state.known_runs():
            if run.last and run.last.status == "failed" and not run.last.again:
                failures[run_id] = run.last
        if not failures:
            return
        for point in plan.points:
            for run_id in journal_state.run_ids(plan, point):
                if run_id in failures:
                    self.link_failure(failures[run_id])


class _Marker(msgspec.Struct):
    format: int


def _write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
