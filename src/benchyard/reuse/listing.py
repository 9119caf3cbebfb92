"""Lists the files around a campaign. Names are relative to its folder, unless a command gives an absolute path."""

import os
import subprocess
import tempfile
from collections import deque
from pathlib import Path

from benchyard.agent.system import kernel
from benchyard.model.plan import RESULTS_MARKER

MOST_FILES = 20_000
_GIT_TIMEOUT_S = 20
_CACHES = frozenset(["__pycache__", "node_modules"])
_NOT_ENTERED_IF_IT_HOLDS = frozenset([RESULTS_MARKER, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"])
_KERNEL_FILES = ("/proc/", "/sys/", "/dev/", kernel.path("/sys/"))
SYSTEM_FOLDERS = (
    *_KERNEL_FILES,
    *("/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/", "/run/"),
    *(f"/usr/{name}/" for name in ("bin", "sbin", "lib", "lib64", "share", "include", "local/bin", "local/lib")),
)


def is_file(path: str) -> bool:
    """Whether it is a regular file, and not one of the kernel's, whose content changes all the time."""
    return os.path.isfile(path) and not os.path.realpath(path).startswith(_KERNEL_FILES)


def is_shared_folder(path: Path) -> bool:
    """Whether a folder holds many files that are unrelated to the campaign, as `/tmp` and a home folder do."""
    real = Path(os.path.realpath(path))
    is_common = real in (Path.home(), Path(tempfile.gettempdir()), Path("/var/tmp"))
    return is_common or len(real.parts) <= 2 or is_system_folder(real)


def is_system_folder(path: Path) -> bool:
    real = os.path.realpath(path)
    return real == "/" or f"{real}/".startswith(SYSTEM_FOLDERS)


def files_under(base: Path, folder: str) -> list[str]:
    """The files in and below a folder, the nearest first.

    Hidden files, caches, virtualenvs and results folders are left out.
    """
    found: list[str] = []
    pending = deque([folder])
    entered = 0
    while pending and len(found) + entered < MOST_FILES:
        current = pending.popleft()
        entered += 1
        try:
            entries = sorted(os.scandir(base / current), key=lambda entry: entry.name)
        except OSError:
            continue
        if current != "." and any(entry.name in _NOT_ENTERED_IF_IT_HOLDS for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _CACHES or not entry.name.isprintable():
                continue
            name = os.path.normpath(os.path.join(current, entry.name))
            if entry.is_dir(follow_symlinks=False):
                pending.append(name)
            elif os.path.isfile(entry):
                found.append(name)
    return found[:MOST_FILES]


def tracked_elsewhere(base: Path) -> list[str]:
    """The files of the git repository that holds the campaign's folder, outside that folder."""
    names = git(base, "ls-files", "-z", ":/").split("\0")
    outside = [name for name in names if name.startswith("../") and name.isprintable()]
    visible = [name for name in outside if not any(part != ".." and part.startswith(".") for part in name.split("/"))]
    return sorted(visible, key=lambda name: name.count("/"))[:MOST_FILES]


def git(folder: Path, *arguments: str, stdin: str = "") -> str:
    """What git prints; nothing if it fails, as it does outside a repository."""
    try:
        reply = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            input=os.fsencode(stdin),
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(reply.stdout)
