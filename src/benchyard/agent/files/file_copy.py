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

# An entry, an offset into its file, and a length.
Piece = List[Any]

# A file on its way is named for the host and the process that write it, so that a dead writer's can be told.
_HOST = hashlib.sha256(os.fsencode(os.uname().nodename)).hexdigest()[:8]
_PARTIAL = re.compile(rf"\.partial-{_HOST}-([0-9]{{1,9}})-[0-9a-f]+")
_unfinished: set[str] = set()


class Entry(NamedTuple):
    """`path` is empty for the top itself. `content` is a file's checksum or a link's target."""

    path: str
    kind: str  # "file", "folder", "link" or "unreadable"
    size: int = 0
    mode: int = 0o644
    mtime: float = 0.0
    content: str = ""


class ChangedError(ValueError):
    """A file is not what its entry says."""


def file_entry(path: str, name: str, content: str | None = None) -> Entry:
    status = os.stat(path)
    return Entry(name, "file", status.st_size, status.st_mode & 0o777, status.st_mtime, content or checksum(path))


def listing(top: str) -> list[Entry]:
    """Sockets, devices and files that vanish are left out."""
    if not stat.S_ISDIR(os.stat(top).st_mode):
        return [file_entry(top, "")] if os.path.isfile(top) else []
    entries = [Entry("", "folder")]
    for folder, below, files in os.walk(top):
        for name in sorted(below + files):
            path = os.path.join(folder, name)
            relative = os.path.relpath(path, top)
            with contextlib.suppress(OSError):
                mode = os.lstat(path).st_mode
                if stat.S_ISLNK(mode):
                    entries.append(Entry(relative, "link", content=os.readlink(path)))
                elif not os.access(path, os.R_OK | os.X_OK * stat.S_ISDIR(mode)):
                    entries.append(Entry(relative, "unreadable"))
                elif stat.S_ISDIR(mode):
                    entries.append(Entry(relative, "folder"))
                elif stat.S_ISREG(mode):
                    entries.append(file_entry(path, relative))
    return entries


def inside(top: str, name: str) -> str:
    """The path of `name`, if neither dots nor a link on the way lead out of `top`."""
    if not name:
        return top
    real = os.path.realpath(top)
    path = os.path.normpath(os.path.join(real, name))
    if not path.startswith(real.rstrip("/") + "/") or os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
        raise ValueError(f"{name} would lie outside {top}")
    return path


def has(path: str, entry: Entry, hasty: bool) -> bool:
    """With `hasty`, the size and time that we gave a file are proof enough."""
    try:
        status = os.stat(path)
        alike = stat.S_ISREG(status.st_mode) and status.st_size == entry.size
        return alike and ((hasty and abs(status.st_mtime - entry.mtime) < 1e-3) or checksum(path) == entry.content)
    except OSError:
        return False


def differing(top: str, entries: Iterable[Sequence[Any]]) -> list[str]:
    """The files that are not there with this content."""
    paths = ((os.path.join(top, fields[0]) if fields[0] else top, Entry(*fields)) for fields in entries)
    return [path for path, entry in paths if not has(path, entry, hasty=False)]


def lacking(top: str, entries: Iterable[Sequence[Any]], index: str | None) -> list[int]:
    """Make the folders and links, and return the positions of the files that must be sent.

    `index` is a folder of links, named by checksum, to files received before. They are copied rather than sent.
    """
    wanted = []
    swept = set()
    for position, fields in enumerate(entries):
        entry = Entry(*fields)
        path = inside(top, entry.path)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if entry.kind == "file" and os.path.dirname(path) not in swept:
            swept.add(os.path.dirname(path))
            _sweep(os.path.dirname(path) or ".")
        if entry.path and os.path.islink(path) and (entry.kind != "link" or os.readlink(path) != entry.content):
            os.unlink(path)
        if entry.kind == "folder":
            os.makedirs(path, exist_ok=True)
        elif entry.kind == "link" and entry.path:
            with contextlib.suppress(FileExistsError):
                os.symlink(entry.content, path)
        elif has(path, entry, hasty=index is not None):
            if (os.stat(path).st_mode ^ entry.mode) & 0o100:
                os.chmod(path, entry.mode & 0o777 | 0o400)
        elif not (index and _copy_known(path, entry, index)):
            wanted.append(position)
    return wanted


def _copy_known(path: str, entry: Entry, index: str) -> bool:
    source = os.path.join(index, entry.content)
    if not entry.content.isalnum() or not os.path.isfile(source):
        return False
    partial = _partial(path, os.urandom(4).hex())
    shutil.copyfile(source, partial)
    try:
        _complete(partial, path, entry, index)
    except ChangedError:
        return False
    return True


def read(top: str, pieces: Iterable[Piece]) -> bytes:
    blocks = []
    for fields, offset, length in pieces:
        path = os.path.join(top, fields[0]) if fields[0] else top
        try:
            with open(path, "rb") as file:
                file.seek(offset)
                blocks.append(file.read(length).ljust(length))  # a file that has shrunk fails its checksum
        except FileNotFoundError:
            blocks.append(bytes(length))
    return b"".join(blocks)


def write(top: str, pieces: Iterable[Piece], data: bytes, token: str, index: str | None) -> None:
    """`token` keeps apart hosts that share a disk and receive the same file at once."""
    position = 0
    for fields, offset, length in pieces:
        entry = Entry(*fields)
        path = inside(top, entry.path)
        partial = _partial(path, token)
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | (os.O_APPEND if offset else os.O_TRUNC)
            with open(os.open(partial, flags, 0o600), "wb") as file:
                file.write(data[position : position + length])
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            raise OSError(error.errno, error.strerror, path) from None
        position += length
        if offset + length == entry.size:
            _complete(partial, path, entry, index)


def _partial(path: str, token: str) -> str:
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


def _sweep(folder: str) -> None:
    """Remove what processes of this host had half received when they were killed."""
    with contextlib.suppress(OSError):
        for match in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):
            if not _is_alive(int(match[1])):
                os.unlink(os.path.join(folder, match[0]))


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _complete(partial: str, path: str, entry: Entry, index: str | None) -> None:
    if checksum(partial) != entry.content:
        os.unlink(partial)
        raise ChangedError(f"{entry.path or os.path.basename(path)} changed while it was being copied")
    os.chmod(partial, entry.mode & 0o777 | 0o400)
    os.utime(partial, (entry.mtime, entry.mtime))
    os.rename(partial, path)
    _unfinished.discard(partial)
    if index and entry.size > 4096:
        os.makedirs(index, exist_ok=True)
        with contextlib.suppress(OSError):
            os.symlink(path, partial)
            os.rename(partial, os.path.join(index, entry.content))
