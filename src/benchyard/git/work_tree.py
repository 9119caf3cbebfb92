"""The files of the user's work tree as it stands: those that git tracks, and the others that it does not ignore."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from benchyard.agent.files import file_copy
from benchyard.agent.files.file_copy import Entry
from benchyard.errors import InputError
from benchyard.git.commit_files import WITHOUT_SUBMODULES
from benchyard.git.repository import Repository
from benchyard.model.plan import RESULTS_MARKER, digest

_OWNER_MAY_EXECUTE = 0o100


def list_files(repository: Repository, with_submodules: bool) -> list[Entry]:
    """Each file and link with its content's checksum. Results folders are left out."""
    entries = []
    for name in sorted(_names(repository, with_submodules)):
        path = repository.folder / name
        try:
            if path.is_symlink():
                entries.append(Entry(name, "link", content=os.readlink(path)))
            elif path.is_file():  # a tracked file may have been removed
                entries.append(file_copy.file_entry(str(path), name))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Have git ignore it.", repository.place) from None
    return entries


def content_digest(top: Path, entries: Collection[Entry], campaign_files: Collection[Path]) -> str:
    """The campaign's own files do not count, since a run's id has what matters of them."""
    left_out = {os.path.relpath(path.resolve(), top) for path in campaign_files}
    lines = []
    for entry in entries:
        if entry.path not in left_out:
            lines.append(f"{entry.path}\0{entry.kind}\0{entry.mode & _OWNER_MAY_EXECUTE}\0{entry.content}")
    return digest(os.fsencode("\0".join(lines)))


def _names(repository: Repository, with_submodules: bool) -> Iterator[str]:
    listing = repository.output("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = {name.removesuffix("/") for name in os.fsdecode(listing).split("\0")[:-1]}
    results = _results_folders(repository.folder, names)
    for name in names:
        if f"{name}/".startswith(results):
            continue
        path = repository.folder / name
        if path.is_symlink() or not path.is_dir():
            yield name
        elif with_submodules:
            yield from (f"{name}/{inner}" for inner in _names_in_submodule(repository, name))


def _results_folders(top: Path, names: Collection[str]) -> tuple[str, ...]:
    """Each with a slash at its end. Their markers are looked for on the disk, as git may ignore those alone."""
    folders = {folder for parent in {os.path.dirname(name) for name in names} for folder in _folders_down_to(parent)}
    return tuple(f"{folder}/" for folder in folders if os.path.exists(top / folder / RESULTS_MARKER))


def _folders_down_to(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = os.path.dirname(folder)


def _names_in_submodule(parent: Repository, name: str) -> Iterator[str]:
    """Git lists a folder for a submodule, for a repository that only lies there, and where a tracked file was."""
    folder = parent.folder / name
    if (folder / ".git").exists():
        yield from _names(Repository(folder, parent.place), with_submodules=True)
    elif not any(folder.iterdir()) and (parent.folder / ".gitmodules").exists():
        advice = "Get it with `git submodule update --init --recursive`."
        raise InputError(f"the submodule {name} is not checked out. {advice} {WITHOUT_SUBMODULES}", parent.place)
