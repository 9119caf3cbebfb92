"""The layout of a results folder, and its format version."""

import contextlib
import errno
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from benchyard.agent.protocol import folders
from benchyard.errors import InputError, ResultsError, unknown
from benchyard.model.plan import RESULTS_MARKER, Plan, Point, digest
from benchyard.model.records import Ended
from benchyard.store import access, lock
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState
from benchyard.text.values import spell

FORMAT = 1
_OURS = ("journal.jsonl", "definitions", "surveys", "runs", "failed", "work")
_UNSAFE = re.compile(r"[^A-Za-z0-9.+-]+")
log = logging.getLogger("benchyard")


def attempt_dir(plan: Plan, point: Point, repeat: int, run_id: str, n: int) -> str:
    """Readable at a glance, but only the id and the number make it unique."""
    words = [f"{name}-{_UNSAFE.sub('-', spell(value))[:30]}" for name, value in plan.params(point).items()]
    label = "_".join([*words, ""])[:100]
    return f"runs/{plan.tasks[point.task].name.replace(' ', '_')}/{label}r{repeat}_{run_id}.{n}"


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


MAKE_ROOM = "Make room (`benchyard clean` may help), then run the same command again: finished runs are kept."


class Folder:
    def __init__(self, path: Path) -> None:
        """Open a results folder that exists."""
        self.path = path
        self.journal = path / "journal.jsonl"
        self.lock_file = path / "lock"
        self.cancel_request = path / "cancel"
        self._noted: dict[str, bytes] = {}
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
                if taken := [name for name in _OURS if os.path.lexists(path / name)]:
                    raise ResultsError(f"{path} is no results folder, yet holds `{taken[0]}`. Choose another with -o.")
                _write(path / RESULTS_MARKER, msgspec.json.encode(_Marker(FORMAT)) + b"\n")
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
        return lock.holder(self.lock_file)

    def journal_state(self, until: int | None = None) -> tuple[JournalState, int]:
        """The journal's first `until` records, or all; and how many lines are damaged."""
        journal_state = JournalState()
        reader = Journal(self.journal)
        with explained(self.path):
            for record in reader.read():
                journal_state.apply(record)
                if journal_state.position == until:
                    break
        reported = journal_state.snapshots[-1].damaged if journal_state.snapshots else 0
        if until is None and (new := reader.damaged[reported:]):
            lines = ", ".join(str(line.number) for line in new[:5]) + (", ..." if len(new) > 5 else "")
            log.warning(f"{self.journal} is damaged at line {lines}. Any run recorded there counts as not yet made.")
        return journal_state, len(reader.damaged)

    def tagged(self, tag: str) -> JournalState:
        tags = self.journal_state()[0].tags
        if tag not in tags:
            raise InputError(f"{self.path}: {unknown('tag', tag, tags)}")
        return self.journal_state(until=tags[tag])[0]

    def save_definition(self, plan: Plan, sources: Mapping[Path, bytes]) -> str:
        """Keep a plan and the files that it was made from, under a name for their content."""
        files = {"plan.json": msgspec.json.encode(plan)}
        for path, content in sources.items():
            files[path.name if path.name not in files else f"{len(files)}-{path.name}"] = content
        name = digest(b"\0".join(files.values()))
        for file, content in files.items():
            self.save(f"definitions/{name}/{file}", content)
        return name

    def save(self, name: str, content: bytes) -> None:
        """Write a file to the disk itself, unless it is there already and whole."""
        path = self.path / name
        with explained(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() or path.read_bytes() != content:
                _write(path, content)

    def plan(self, journal_state: JournalState) -> Plan:
        if not journal_state.snapshots:
            raise ResultsError(f"{self.path} holds no campaign yet. Run one into it.")
        name = f"definitions/{journal_state.snapshots[-1].definition}/plan.json"
        access.refuse_link_out(self.path, name)
        path = self.path / name
        try:
            return msgspec.json.decode(path.read_bytes(), type=Plan)
        except (OSError, msgspec.DecodeError):
            raise ResultsError(f"{path} is missing or damaged. Running the campaign again restores it.") from None

    def note_jobs(self, lease: str, jobs: list[dict[str, Any]] | None) -> None:
        """What a scheduler last said of a lease's jobs, for `status`. It is only a convenience, so errors pass."""
        path = self.path / "work" / f"jobs-{lease}.json"
        with contextlib.suppress(OSError):
            if jobs is None:
                path.unlink()
            elif (content := msgspec.json.encode(jobs)) != self._noted.get(lease):
                self._noted[lease] = content
                folders.write(str(path), content)

    def jobs(self, leases: Iterable[str]) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for lease in leases:
            name = f"work/jobs-{lease}.json"
            with contextlib.suppress(OSError, msgspec.DecodeError):
                if not access.leads_out(self.path, name):
                    found += msgspec.json.decode((self.path / name).read_bytes())
        return found

    def link_failure(self, result: Ended) -> None:
        """`failed/` has a link to the folder of each failed run. It is only a convenience, so errors pass."""
        if result.dir:
            link = self.path / "failed" / result.dir.removeprefix("runs/").replace("/", "_")
            with contextlib.suppress(OSError):
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(f"../{result.dir}")

    def relink_failures(self, plan: Plan, journal_state: JournalState) -> None:
        with contextlib.suppress(OSError):
            for link in (self.path / "failed").iterdir():
                link.unlink()
            (self.path / "failed").rmdir()
        failed = {
            key: run.result for key, run in journal_state.runs.items() if run.last and run.last.status == "failed"
        }
        for point in plan.points if failed else ():
            for run_id in journal_state.run_ids(plan, point):
                if result := failed.get(run_id):
                    self.link_failure(result)


class _Marker(msgspec.Struct):
    format: int


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
