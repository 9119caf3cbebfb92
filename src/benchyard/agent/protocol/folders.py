"""The folders of attempts and leases on a host."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import shutil
from typing import Collection

SAMPLES = "monitors.jsonl"
INCOMPLETE = ".benchyard-incomplete"  # says why part of an attempt's output may be missing
LOGS = ("stdout", "stderr", "setup.log", "teardown.log", SAMPLES, INCOMPLETE)
MASK_NOTE = ".benchyard-masks-"  # begins the name of each note of where secrets stood
LOGS_REMOVED = "its logs could not be masked and were removed"
MIN_FREE_BYTES = 256 << 10
FULL = (errno.ENOSPC, errno.EDQUOT)
_MOST_SIZES = 200
_MARKER = re.compile(r"\.benchyard-host-([0-9]+)\.([0-9]+)")


class Folders:
    """Making and removing files costs more than a trivial run, so a folder that stayed empty is used again."""

    def __init__(self, spare: str) -> None:
        self._spare = spare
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
        if self._has_spare and earlier_logs is None and not shared and len(logs) == len(LOGS):
            with contextlib.suppress(OSError):
                os.rename(self._spare, path)
                self._has_spare = False
                return
        os.makedirs(path, exist_ok=True)
        for name in logs:
            if name.startswith("std"):
                os.close(os.open(os.path.join(path, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666))

    def tidy(self, path: str, logs: Collection[str], keep: bool) -> bool:
        """Remove empty logs, and an empty folder unless `keep`. Returns whether the folder remains."""
        try:
            names = os.listdir(path)
            empty = [name for name in names if name in logs and not os.lstat(f"{path}/{name}").st_size]
            empty = [name for name in empty if not name.startswith(INCOMPLETE)]
            if not keep and not self._has_spare and len(names) == 2 and sorted(empty) == ["stderr", "stdout"]:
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


def of_lease(root: str, lease: str) -> str:
    return os.path.join(root, "work", "leases", lease)


def put_away(path: str, logs: Collection[str], under: str) -> None:
    if os.path.islink(os.path.join(path, under)):
        os.unlink(os.path.join(path, under))  # the run made it, and it may lead anywhere
    for name in set(logs).intersection(os.listdir(path)):
        os.makedirs(os.path.join(path, under), exist_ok=True)
        os.rename(os.path.join(path, name), os.path.join(path, under, name))


def write(path: str, content: bytes) -> None:
    """All at once, since another host may write the same file."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.urandom(4).hex()}"
    with open(partial, "wb") as file:
        file.write(content)
    os.rename(partial, path)


def mark(path: str, rank: int, n: int) -> None:
    """Say that the host of this rank works here in attempt `n`. Hosts that see each other's markers share a disk."""
    write(os.path.join(path, f".benchyard-host-{rank}.{n}"), b"")


def is_marker(name: str) -> bool:
    return bool(_MARKER.match(name))


def markers(path: str) -> tuple[int, list[int]]:
    """The latest attempt that has marked the folder, and the ranks of its hosts that have, in order."""
    return latest_markers(os.listdir(path) if os.path.isdir(path) else [])


def latest_markers(names: Collection[str]) -> tuple[int, list[int]]:
    found = [(int(match[2]), int(match[1])) for match in map(_MARKER.fullmatch, names) if match]
    latest = max(found, default=(0, 0))[0]
    return latest, sorted(rank for n, rank in found if n == latest)


def hand_back(path: str, user: int, group: int) -> None:
    """Give the user what a container's root has made."""
    for folder, _, names in os.walk(path):
        for name in ("", *names):
            with contextlib.suppress(OSError):
                os.lchown(os.path.join(folder, name), user, group)


def size(path: str) -> int:
    """The bytes in the files directly in a folder."""
    try:
        return sum(entry.stat(follow_symlinks=False).st_size for entry in os.scandir(path))
    except OSError:
        return 0


def sizes(path: str, only: Collection[str] | None = None) -> dict[str, int]:
    """The sizes of a folder's first files, by which another host can tell that it sees them whole."""
    found: dict[str, int] = {}
    for folder, _, names in os.walk(path):
        for name in (os.path.relpath(os.path.join(folder, name), path) for name in names[: _MOST_SIZES - len(found)]):
            with contextlib.suppress(OSError):
                if (only is None or name in only) and name.isprintable():
                    found[name] = os.lstat(os.path.join(path, name)).st_size
        if len(found) >= _MOST_SIZES or only is not None:
            break
    return found


def log_name(name: str, number: int) -> str:
    return f"{name}.{number}" if number else name


@functools.lru_cache(maxsize=16)
def logs_of(host: int, ranks: tuple[int, ...]) -> tuple[str, ...]:
    """The logs that the host of this rank writes, when it runs these processes."""
    outputs = [log_name(name, rank) for rank in ranks for name in LOGS[:2]]
    return (*outputs, *(log_name(name, host) for name in LOGS[2:]))


def is_log(name: str) -> bool:
    stem, _, number = name.rpartition(".")
    return (stem if number.isdigit() else name) in LOGS


def last_bytes(path: str, length: int) -> bytes:
    """The end of a file. A link gives nothing, since it may lead anywhere."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - length))
            return file.read(length)
    except OSError:
        return b""


def tail(path: str, length: int) -> str:
    return last_bytes(path, length).decode(errors="replace").replace("\0", "")


def note_incomplete(folder: str, rank: int, reason: str) -> None:
    """Record that part of an attempt's output may be missing. Raises OSError if not even an empty file fits."""
    path = os.path.join(folder, log_name(INCOMPLETE, rank))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)
    with contextlib.suppress(OSError):
        os.write(descriptor, f"{reason}\n".encode())
    os.close(descriptor)


def last_line(path: str) -> str:
    """The last line of a log that says something."""
    return last_words(tail(path, 4096))


def last_words(text: str) -> str:
    return next((line.strip()[:300] for line in reversed(text.splitlines()) if any(map(str.isalnum, line))), "")


def is_full(folder: str, suspect: bool) -> bool:
    """Whether there is no room. A quota shows only in a write, which is tried when there is reason to `suspect`."""
    status = os.statvfs(folder)  # if the folder has been moved this ends the worker, and its attempt counts as lost
    if not suspect and status.f_bavail * status.f_frsize >= MIN_FREE_BYTES:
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


def newest_change(path: str) -> float:
    """When a file in the folder, other than a log, a marker or a note, was last written."""
    times = [0.0]
    for folder, _, names in os.walk(path):
        for name in names:
            if not is_log(name) and not is_marker(name) and not name.startswith(MASK_NOTE):
                with contextlib.suppress(OSError):
                    times.append(os.lstat(os.path.join(folder, name)).st_mtime)
    return max(times)


def remove(path: str) -> None:
    """Remove a tree, also where a run has made folders read-only."""
    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):
        with contextlib.suppress(OSError):
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                remove(os.path.join(path, name))
        shutil.rmtree(path, ignore_errors=True)
