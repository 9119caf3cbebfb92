"""Who may read a results folder, and what its readers may reach through it."""

import os
import stat
from pathlib import Path

from benchyard.errors import ResultsError
from benchyard.model.plan import RESULTS_MARKER
from benchyard.store.index import INDEX_FOLDER

_GROUP_AND_OTHERS = 0o077
_OWN_FOLDERS = ("definitions", "surveys", "runs", "work")
_OWN_FILES = (RESULTS_MARKER, "journal.jsonl", "accepted.jsonl", "lock", "cancel", "controller.log")
_OWN_NAMES = {*_OWN_FOLDERS, *_OWN_FILES, "failed", "rehearsal", INDEX_FOLDER}


def leads_out(top: Path, name: str) -> bool:
    """Whether a path, relative to a folder, leaves that folder: by a symbolic link, or by how it is spelt."""
    parts = name.split("/")
    # Resolving is slow, and an ordinary path with no link on it needs none.
    is_ordinary = not name.startswith("/") and name != "" and ".." not in parts
    if is_ordinary and not _passes_a_link(top, parts):
        return False
    return not Path(os.path.realpath(top / name)).is_relative_to(os.path.realpath(top))


def _passes_a_link(top: Path, parts: list[str]) -> bool:
    path = str(top)
    for part in parts:
        path += f"/{part}"
        if os.path.islink(path):
            return True
    return False


def attempt_folder(results: Path, name: str | None) -> Path | None:
    """The folder that a record's `dir` names, unless it has none or that lies outside the results."""
    if not name or leads_out(results, name):
        return None
    return results / name


def refuse_link_out(results: Path, name: str) -> None:
    if leads_out(results, name):
        raise ResultsError(f"{results / name} is a link that leads out of {results}. Put the file itself there.")


def close_to_others(results: Path) -> None:
    """Make the results readable by their owner alone. A folder that also holds other things keeps its own mode."""
    for name in _OWN_FOLDERS:
        (results / name).mkdir(exist_ok=True)
    names = set(os.listdir(results))
    paths = [results / name for name in names & _OWN_NAMES if not (results / name).is_symlink()]
    is_shared = results.stat().st_mode & stat.S_ISVTX or results.stat().st_uid != os.getuid()
    if names <= _OWN_NAMES and not is_shared:
        paths.append(results)
    for path in paths:
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _GROUP_AND_OTHERS:
            path.chmod(mode & ~_GROUP_AND_OTHERS)
        if path.stat().st_mode & _GROUP_AND_OTHERS:
            problem = "the campaign has `secrets`, but its file system cannot keep others from reading"
            raise ResultsError(f"{problem} {results}. Choose another folder with -o.")
