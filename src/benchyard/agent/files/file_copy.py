"""Copying a tree between two machines. Both ends use these functions, and neither trusts the other's paths.

The sender lists its tree, the receiver says which files it lacks, and those travel in pieces. A file takes its name
only once its checksum is right.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import stat
from typing import Any, Iterable, List, NamedTuple, Sequence

from .checksums import checksum

# Part of a file, as it travels in JSON: the fields of its entry, an offset into it, and a length.
Piece = List[Any]

# A file on its way is named for the host and the process that write it, so that a dead writer's can be removed.
_HOST = hashlib.sha256(os.fsencode(os.uname().nodename)).hexdigest()[:8]
_PARTIAL = re.compile(rf"\.partial-{_HOST}-([0-9]{{1,9}})-[0-9a-f]+")
_unfinished: set[str] = set()  # the partial files of this process
_LEAST_INDEXED_BYTES = 4096  # a smaller file is sent as cheaply as it is looked up
_SAME_TIME_S = 1e-3  # file systems round times


class Entry(NamedTuple):
    """One item in the listing of a tree."""

    path: str  # relative to the top, and empty for the top itself
    kind: str  # "file", "folder", "link" or "unreadable"
    size: int = 0
    mode: int = 0o644
    mtime: float = 0.0
    content: str = ""  # a file's checksum, or a link's target


class ChangedError(ValueError):
    """A file is not what its entry says."""


def file_entry(path: str, name: str, content: str | None = None) -> Entry:
    """The entry for a file. `content` is its checksum, if that is known."""
    status = os.stat(path)
    return Entry(name, "file", status.st_size, status.st_mode & 0o777, status.st_mtime, content or checksum(path))


def listing(top: str) -> list[Entry]:
    """The entries of a tree, or of a single file. Sockets, devices and files that vanish are left out."""
    if not stat.S_ISDIR(os.stat(top).st_mode):
        return [file_entry(top, "")] if os.path.isfile(top) else []
    entries = [Entry("", "folder")]
    for folder, subfolders, files in os.walk(top):
        for name in sorted(subfolders + files):
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                entry = _entry_of(path, os.path.relpath(path, top))
                if entry:
                    entries.append(entry)
    return entries


def _entry_of(path: str, name: str) -> Entry | None:
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return Entry(name, "link", content=os.readlink(path))
    needed_access = os.R_OK | os.X_OK if stat.S_ISDIR(mode) else os.R_OK
    if not os.access(path, needed_access):
        return Entry(name, "unreadable")
    if stat.S_ISDIR(mode):
        return Entry(name, "folder")
    if stat.S_ISREG(mode):
        return file_entry(path, name)
    return None


def inside(top: str, name: str) -> str:
    """The path of `name`. Raises ValueError if dots or a link on the way lead out of `top`."""
    if not name:
        return top
    real_top = os.path.realpath(top)
    path = os.path.normpath(os.path.join(real_top, name))
    folder = os.path.dirname(path)
    if not path.startswith(real_top.rstrip("/") + "/") or os.path.realpath(folder) != folder:
        raise ValueError(f"{name} would lie outside {top}")
    return path


def _path_of(top: str, entry: Entry) -> str:
    return os.path.join(top, entry.path) if entry.path else top


def _has_content(path: str, entry: Entry, trust_time: bool) -> bool:
    """With `trust_time`, the size and time that we gave a file are proof enough."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size != entry.size:
            return False
        if trust_time and abs(status.st_mtime - entry.mtime) < _SAME_TIME_S:
            return True
        return checksum(path) == entry.content
    except OSError:
        return False


def _set_mode(path: str, entry: Entry) -> None:
    os.chmod(path, (entry.mode & 0o777) | stat.S_IRUSR)


def differing(top: str, entries: Iterable[Sequence[Any]]) -> list[str]:
    """The files that are not there with this content."""
    found = []
    for fields in entries:
        entry = Entry(*fields)
        path = _path_of(top, entry)
        if not _has_content(path, entry, trust_time=False):
            found.append(path)
    return found


def lacking(top: str, entries: Iterable[Sequence[Any]], index: str | None) -> list[int]:
    """Make the folders and links, and return the positions of the files that must be sent.

    `index` is a folder of links, named by checksum, to files received before. They are copied rather than sent.
    """
    wanted = []
    cleaned_folders = set()
    for position, fields in enumerate(entries):
        entry = Entry(*fields)
        path = inside(top, entry.path)
        folder = os.path.dirname(path) or "."
        os.makedirs(folder, exist_ok=True)
        if entry.kind == "file" and folder not in cleaned_folders:
            cleaned_folders.add(folder)
            _remove_abandoned(folder)
        if not _make_without_transfer(path, entry, index):
            wanted.append(position)
    return wanted


def _make_without_transfer(path: str, entry: Entry, index: str | None) -> bool:
    """Returns false for a file whose content must be sent."""
    if entry.path and os.path.islink(path) and (entry.kind != "link" or os.readlink(path) != entry.content):
        os.unlink(path)
    if entry.kind == "folder":
        os.makedirs(path, exist_ok=True)
        return True
    if entry.kind == "link" and entry.path:
        with contextlib.suppress(FileExistsError):
            os.symlink(entry.content, path)
        return True
    if _has_content(path, entry, trust_time=index is not None):
        if os.stat(path).st_mode & stat.S_IXUSR != entry.mode & stat.S_IXUSR:
            _set_mode(path, entry)
        return True
    if index:
        return _copy_from_index(path, entry, index)
    return False


def _copy_from_index(path: str, entry: Entry, index: str) -> bool:
    source = os.path.join(index, entry.content)
    if not entry.content.isalnum() or not os.path.isfile(source):
        return False
    partial = _new_partial(path, os.urandom(4).hex())
    shutil.copyfile(source, partial)
    try:
        _complete(partial, path, entry, index)
    except ChangedError:
        return False
    return True


def read(top: str, pieces: Iterable[Piece]) -> bytes:
    """The bytes of these pieces, one after the other."""
    blocks = []
    for fields, offset, length in pieces:
        path = _path_of(top, Entry(*fields))
        try:
            with open(path, "rb") as file:
                file.seek(offset)
                blocks.append(file.read(length).ljust(length))  # a file that has shrunk fails its checksum
        except FileNotFoundError:
            blocks.append(bytes(length))
    return b"".join(blocks)


def write(top: str, pieces: Iterable[Piece], data: bytes, token: str, index: str | None) -> None:
    """Store the pieces, whose bytes are `data`. `token` keeps apart hosts that share a disk and get the same file."""
    position = 0
    for fields, offset, length in pieces:
        entry = Entry(*fields)
        path = inside(top, entry.path)
        partial = _new_partial(path, token)
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | (os.O_APPEND if offset else os.O_TRUNC)
        try:
            with open(os.open(partial, flags, 0o600), "wb") as file:
                file.write(data[position : position + length])
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            raise OSError(error.errno, error.strerror, path) from None
        position += length
        if offset + length == entry.size:
            _complete(partial, path, entry, index)


def _new_partial(path: str, token: str) -> str:
    partial = os.path.join(os.path.dirname(path), f".partial-{_HOST}-{os.getpid()}-{token}")
    _unfinished.add(partial)
    return partial


def abandon(token: str = "") -> None:
    """Remove what this process has half received: of one copy, or of all."""
    for partial in list(_unfinished):
        if partial.endswith(token):
            _unfinished.discard(partial)
            with contextlib.suppress(OSError):
                os.unlink(partial)


def _remove_abandoned(folder: str) -> None:
    """Remove what processes of this host had half received when they were killed."""
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            match = _PARTIAL.fullmatch(name)
            if match and not _is_alive(int(match[1])):
                os.unlink(os.path.join(folder, name))


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _complete(partial: str, path: str, entry: Entry, index: str | None) -> None:
    """Check a partial file, give it its name, and add it to the index."""
    if checksum(partial) != entry.content:
        os.unlink(partial)
        raise ChangedError(f"{entry.path or os.path.basename(path)} changed while it was being copied")
    _set_mode(partial, entry)
    os.utime(partial, (entry.mtime, entry.mtime))
    os.rename(partial, path)
    _unfinished.discard(partial)
    if index and entry.size > _LEAST_INDEXED_BYTES:
        os.makedirs(index, exist_ok=True)
        with contextlib.suppress(OSError):
            os.symlink(path, partial)
            os.rename(partial, os.path.join(index, entry.content))
