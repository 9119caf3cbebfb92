"""Freeing space. Only output goes: every measurement stays in the journal, and the plans that say what it is of."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from benchyard.agent.protocol.folders import remove
from benchyard.errors import InputError, Place, unknown
from benchyard.model.records import Ended, Opened, Proposed, Replanned, Unnamed
from benchyard.store.folder import Folder, explained
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState


@dataclass(frozen=True)
class Freed:
    """What `clean` removed, or would remove."""

    folders: int
    bytes: int


def clean(folder: Folder, attempts: int, snapshots: int | None, untag: Collection[str], dry_run: bool) -> Freed:
    """Keep each run's last `attempts` attempts; with `snapshots`, only of the runs in that many latest snapshots.

    The results of those snapshots, of the latest and of tagged ones always keep their folders.
    """
    with folder.locked() as journal, explained(folder.path):
        journal_state, _ = folder.journal_state()
        for tag in untag:
            if tag not in journal_state.tags:
                raise InputError(unknown("tag", tag, journal_state.tags), Place("--untag"))
        kept = _folders_to_keep(folder, journal_state, attempts, snapshots, untag)
        candidates = list(folder.path.glob("runs/*/*"))
        if not journal_state.leases:
            candidates += folder.path.glob("work/*/*")
        # A folder that a link leads to is not ours to remove.
        inside = [path for path in candidates if path.parent.resolve().is_relative_to(folder.path.resolve())]
        to_remove = [path for path in inside if path.is_dir() and str(path.relative_to(folder.path)) not in kept]
        freed = Freed(len(to_remove), sum(map(_size_bytes, to_remove)))
        if not dry_run:
            for path in to_remove:
                remove(str(path))
            journal.append([Unnamed(tag) for tag in untag])
            journal.sync()
    return freed


def _folders_to_keep(
    folder: Folder, journal_state: JournalState, attempts: int, snapshots: int | None, untag: Collection[str]
) -> set[str]:
    attempt_dirs, snapshot_ends = _attempts_and_snapshots(folder)
    positions = {journal_state.position}
    positions.update(snapshot_ends[-(snapshots or 1) :])
    positions.update(position for tag, position in journal_state.tags.items() if tag not in untag)
    kept = {attempt.dir for attempt in journal_state.open_attempts()}
    kept_runs: set[str] = set()
    for position in positions:
        state = journal_state
        if position != journal_state.position:
            state, _ = folder.journal_state(until=position)
        for run_id in _current_ids(folder, state):
            kept_runs.add(run_id)
            last = state.of(run_id).last
            if last and last.dir:
                kept.add(last.dir)
    for run_id, dirs in attempt_dirs.items():
        if snapshots is None or run_id in kept_runs:
            kept.update(list(dirs.values())[-attempts:])
    return kept


def _attempts_and_snapshots(folder: Folder) -> tuple[dict[str, dict[int, str]], list[int]]:
    """Each run's folders by attempt, and where in the journal each snapshot ends.

    A `run` that changed neither the definition nor any result makes no snapshot of its own.
    """
    dirs: dict[str, dict[int, str]] = {}
    ends: list[int] = []
    definition = None
    end = None
    for position, record in enumerate(Journal(folder.journal).read(), 1):
        if isinstance(record, Opened):
            if end:
                ends.append(end)
            end = position if record.definition != definition else None
            definition = record.definition
        elif isinstance(record, Ended) and record.n not in dirs.setdefault(record.id, {}):
            # New verdicts and resets come just before the `opened` record, and belong to the snapshot that it begins.
            end = position if definition else None
            dirs[record.id][record.n] = record.dir or ""
        elif isinstance(record, Proposed | Replanned) and definition:
            end = position
    if end:
        ends.append(end)
    return dirs, ends


def _current_ids(folder: Folder, journal_state: JournalState) -> set[str]:
    plan = folder.plan(journal_state)
    return {run_id for point in plan.points for run_id in journal_state.run_ids(plan, point)}


def _size_bytes(top: Path) -> int:
    """The space that a folder takes on the disk."""
    blocks = os.lstat(top).st_blocks
    for parent, folders, files in os.walk(top):
        for name in folders + files:
            blocks += os.lstat(os.path.join(parent, name)).st_blocks
    return blocks * 512
