"""An attempt's folder on a host: its logs and markers, and how it is made, measured and removed."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
from typing import BinaryIO, Collection

SAMPLES = "monitors.jsonl"
SERVICE_LOG = "service.log"
INCOMPLETE = ".benchyard-incomplete"  # says why part of an attempt's output may be missing
_LOGS_OF_A_PROCESS = ("stdout", "stderr")
_LOGS_OF_A_HOST = ("setup.log", "teardown.log", SERVICE_LOG, SAMPLES, INCOMPLETE)
LOGS = (*_LOGS_OF_A_PROCESS, *_LOGS_OF_A_HOST)
MASK_NOTE = ".benchyard-masks-"  # begins the name of each note of where secrets stood
LOGS_REMOVED = "its logs could not be masked and were removed"
MIN_FREE_BYTES = 256 << 10  # a disk with less counts as full
FULL = (errno.ENOSPC, errno.EDQUOT)
_MOST_SIZES = 200  # keeps an `ended` event short
_LAST_LINE_WITHIN_BYTES = 4096
_LONGEST_LAST_LINE = 300
_MARKER = r"\.benchyard-host-(?P<rank>[0-9]+)\.(?P<n>[0-9]+)"


class Folders:
    """Makes and tidies one worker's attempt folders.

    Making and removing files costs more than a trivial run, so a folder that stayed empty is used again.
    """

    def __init__(self, spare: str) -> None:
        self._spare = spare  # where that folder waits
        self._has_spare = False

    def make(self, path: str, logs: Collection[str], earlier_logs: str | None, shared: bool) -> None:
        """A folder with empty logs. With `earlier_logs` an old one is kept, and its logs move under that name.

        A `shared` folder may be on a disk that the attempt's other hosts have too, so only our own `logs` are touched.
        """
        if os.path.lexists(path):
            if earlier_logs is not None:
                put_away(path, logs, earlier_logs)
            elif not shared:
                # Left by an attempt whose record was lost. Its files must not pass for this attempt's.
                os.rename(path, f"{path}.old-{os.urandom(3).hex()}")
        has_one_process = len(logs) == len(LOGS)
        if self._has_spare and has_one_process and earlier_logs is None and not shared:
            with contextlib.suppress(OSError):
                os.rename(self._spare, path)
                self._has_spare = False
                return
        os.makedirs(path, exist_ok=True)
        for name in logs:
            if name.startswith(_LOGS_OF_A_PROCESS):
                os.close(os.open(os.path.join(path, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666))

    def tidy(self, path: str, logs: Collection[str], keep: bool) -> bool:
        """Remove empty logs, and an empty folder unless `keep`. Returns whether the folder remains."""
        try:
            names = os.listdir(path)
            empty = []
            for name in names:
                if name in logs and not name.startswith(INCOMPLETE) and not os.lstat(f"{path}/{name}").st_size:
                    empty.append(name)
            is_as_new = len(names) == 2 and "stdout" in empty and "stderr" in empty
            if is_as_new and not keep and not self._has_spare:
                os.rename(path, self._spare)
                self._has_spare = True
                return False
            for name in empty:
                os.unlink(f"{path}/{name}")
            if keep or len(empty) < len(names):
                return True
            os.rmdir(path)
        except OSError:
            return os.path.isdir(path)
        return False


# Logs


def log_name(name: str, number: int) -> str:
    """The name of a log of the process or host with this number."""
    return f"{name}.{number}" if number else name


@functools.lru_cache(maxsize=16)
def logs_of(host: int, ranks: tuple[int, ...]) -> tuple[str, ...]:
    """The logs that the host of this rank writes, when it runs these processes."""
    of_processes = [log_name(name, rank) for rank in ranks for name in _LOGS_OF_A_PROCESS]
    of_host = [log_name(name, host) for name in _LOGS_OF_A_HOST]
    return (*of_processes, *of_host)


def is_log(name: str) -> bool:
    stem, _, number = name.rpartition(".")
    return stem in LOGS if number.isdigit() else name in LOGS


def put_away(path: str, logs: Collection[str], under: str) -> None:
    """Move a folder's logs into its subfolder `under`."""
    subfolder = os.path.join(path, under)
    if os.path.islink(subfolder):
        os.unlink(subfolder)  # the run made it, and it may lead anywhere
    for name in set(logs).intersection(os.listdir(path)):
        os.makedirs(subfolder, exist_ok=True)
        os.rename(os.path.join(path, name), os.path.join(subfolder, name))


def note_incomplete(folder: str, rank: int, reason: str) -> None:
    """Record that part of an attempt's output may be missing. Raises OSError if not even an empty file fits."""
    path = os.path.join(folder, log_name(INCOMPLETE, rank))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)
    with contextlib.suppress(OSError):
        os.write(descriptor, f"{reason}\n".encode())
    os.close(descriptor)


def open_without_following(path: str) -> BinaryIO:
    """Open a file that a run may have replaced by a link, which may lead anywhere, or by a pipe, which would block."""
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def last_bytes(path: str, length: int) -> bytes:
    """The end of a file. Nothing for a link, or a file that cannot be read."""
    try:
        with open_without_following(path) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - length))
            return file.read(length)
    except OSError:
        return b""


def tail(path: str, length: int) -> str:
    """The end of a file, as text."""
    return last_bytes(path, length).decode(errors="replace").replace("\0", "")


def last_line(path: str) -> str:
    """The last line of a log that has a letter or a digit."""
    return last_words(tail(path, _LAST_LINE_WITHIN_BYTES))


def last_words(text: str) -> str:
    """The last line of a text that has a letter or a digit."""
    for line in reversed(text.splitlines()):
        if any(map(str.isalnum, line)):
            return line.strip()[:_LONGEST_LAST_LINE]
    return ""


# Markers. Hosts of one attempt that see each other's share a disk.


def mark(path: str, rank: int, n: int) -> None:
    """Say that the host of this rank works here in attempt `n`."""
    write(os.path.join(path, f".benchyard-host-{rank}.{n}"), b"")


def is_marker(name: str) -> bool:
    return bool(re.match(_MARKER, name))


def markers(path: str) -> tuple[int, list[int]]:
    """The latest attempt that has marked the folder, and the ranks of its hosts that have, in order."""
    return latest_markers(os.listdir(path) if os.path.isdir(path) else [])


def latest_markers(names: Collection[str]) -> tuple[int, list[int]]:
    """The same, from the names in a folder."""
    matches = [match for match in map(re.compile(_MARKER).fullmatch, names) if match]
    latest = max((int(match["n"]) for match in matches), default=0)
    return latest, sorted(int(match["rank"]) for match in matches if int(match["n"]) == latest)


# Sizes and times


def size(path: str) -> int:
    """The bytes in the files directly in a folder."""
    try:
        return sum(entry.stat(follow_symlinks=False).st_size for entry in os.scandir(path))
    except OSError:
        return 0


def sizes(path: str, only: Collection[str] | None = None) -> dict[str, int]:
    """The sizes of a folder's first files, by which another host can tell that it sees them whole.

    With `only`, just those of its own files are looked at, and no subfolder.
    """
    found: dict[str, int] = {}
    for folder, _, names in os.walk(path):
        for name in names[: _MOST_SIZES - len(found)]:
            relative = os.path.relpath(os.path.join(folder, name), path)
            if relative.isprintable() and (only is None or relative in only):
                with contextlib.suppress(OSError):
                    found[relative] = os.lstat(os.path.join(path, relative)).st_size
        if len(found) >= _MOST_SIZES or only is not None:
            break
    return found


def newest_change(path: str) -> float:
    """When a file in the folder, other than a log, a marker or a note, was last written."""
    newest = 0.0
    for folder, _, names in os.walk(path):
        for name in names:
            if not is_log(name) and not is_marker(name) and not name.startswith(MASK_NOTE):
                with contextlib.suppress(OSError):
                    newest = max(newest, os.lstat(os.path.join(folder, name)).st_mtime)
    return newest


def is_full(folder: str, try_writing: bool) -> bool:
    """Whether there is no room. A quota shows only in a write, which costs too much to try after every run."""
    status = os.statvfs(folder)  # if the folder has been moved this ends the worker, and its attempt counts as lost
    if not try_writing and status.f_bavail * status.f_frsize >= MIN_FREE_BYTES:
        return False
    probe = os.path.join(folder, f"probe-{os.getpid()}")
    try:
        with open(probe, "wb") as file:
            file.write(bytes(MIN_FREE_BYTES))
    except OSError as error:
        return error.errno in FULL
    finally:
        with contextlib.suppress(OSError):
            os.unlink(probe)
    return False


def full_disk_error(path: str) -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)


def describe_error(error: Exception) -> str:
    """For an error about a file: its path and the reason, without the error's number."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


# Whole files and trees


def expanded(path: str) -> str:
    """An absolute path from one that may have `~` and variables."""
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def write(path: str, content: bytes) -> None:
    """Write a file all at once, since another host may write the same one."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.urandom(4).hex()}"
    with open(partial, "wb") as file:
        file.write(content)
    os.rename(partial, path)


def hand_back(path: str, user: int, group: int) -> None:
    """Give the user what a container's root has made."""
    for folder, _, names in os.walk(path):
        for name in ("", *names):
            with contextlib.suppress(OSError):
                os.lchown(os.path.join(folder, name), user, group)


def remove(path: str) -> None:
    """Remove a tree, also where a run has made folders read-only. No link is followed."""
    if not _is_real_folder(path):
        return
    _remove_what_is_allowed(path)
    if _is_real_folder(path):
        with contextlib.suppress(OSError):
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                remove(os.path.join(path, name))
        _remove_what_is_allowed(path)


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove_what_is_allowed(path: str) -> None:
    """As `shutil.rmtree` does. That module loads three compression libraries, which every job would pay for."""
    with contextlib.suppress(OSError):
        for _, subfolders, files, descriptor in os.fwalk(path, topdown=False):
            for name in subfolders + files:
                _remove_entry(name, descriptor)
    with contextlib.suppress(OSError):
        os.rmdir(path)


def _remove_entry(name: str, folder_descriptor: int) -> None:
    """Remove a file, a link or an empty folder."""
    try:
        os.unlink(name, dir_fd=folder_descriptor)
    except OSError:
        with contextlib.suppress(OSError):
            os.rmdir(name, dir_fd=folder_descriptor)
