"""Freeing space. Only folders go: the journal, and so every measurement, stays."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from benchyard.agent.protocol.folders import remove
from benchyard.errors import InputError, Place, unknown
from benchyard.model.records import Ended, Opened, Unnamed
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
    with folder.locked() as writer, explained(folder.path):
        journal_state, _ = folder.journal_state()
        for tag in untag:
            if tag not in journal_state.tags:
                raise InputError(unknown("tag", tag, journal_state.tags), Place("--untag"))
        dirs, ends = _attempts_and_snapshots(folder)
        tagged = [position for tag, position in journal_state.tags.items() if tag not in untag]
        positions = {*ends[-(snapshots or 1) :], *tagged, journal_state.position}
        keep = {attempt.dir for attempt in journal_state.open.values()}
        live: set[str] = set()
        for position in positions:
            then = journal_state if position == journal_state.position else folder.journal_state(until=position)[0]
            ids = _current_ids(folder, then)
            live |= ids
            keep |= {last.dir for run_id in ids if (last := then.of(run_id).last) and last.dir}
            keep.add(f"definitions/{then.snapshots[-1].definition}")
        for run_id, paths in dirs.items():
            if snapshots is None or run_id in live:
                keep.update(list(paths.values())[-attempts:])
        candidates = [*folder.path.glob("runs/*/*"), *(folder.path.glob("definitions/*") if snapshots else ())]
        if not journal_state.leases:
            candidates += folder.path.glob("work/*/*")
        # A folder that a link leads to is not ours to remove.
        inside = [path for path in candidates if path.parent.resolve().is_relative_to(folder.path.resolve())]
        doomed = [path for path in inside if path.is_dir() and str(path.relative_to(folder.path)) not in keep]
        freed = Freed(len(doomed), sum(map(_size, doomed)))
        if not dry_run:
            for path in doomed:
                remove(str(path))
            writer.append([Unnamed(tag) for tag in untag])
            writer.sync()
    return freed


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
            ends += [end] if end else []
            end = position if record.definition != definition else None
            definition = record.definition
        elif isinstance(record, Ended) and record.n not in dirs.setdefault(record.id, {}):
            # New verdicts and resets come just before the `opened` record, and belong to the snapshot that it begins.
            end = position if definition else None
            dirs[record.id][record.n] = record.dir or ""
    return dirs, [*ends, end] if end else ends


def _current_ids(folder: Folder, journal_state: JournalState) -> set[str]:
    plan = folder.plan(journal_state)
    return {run_id for point in plan.points for run_id in journal_state.run_ids(plan, point)}


def _size(top: Path) -> int:
    paths = (os.path.join(folder, name) for folder, below, files in os.walk(top) for name in (*below, *files))
    return sum(os.lstat(path).st_blocks * 512 for path in (str(top), *paths))
