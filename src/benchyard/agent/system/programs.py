"""When the programs and files that commands name were last changed on this host, and which images it has."""

from __future__ import annotations

import os
import shutil
import subprocess
from typing import Any

from . import engines, facts

_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")  # their files are always new


def look_up(names: list[str], search_paths: list[str], images: list[list[Any]]) -> dict[str, Any]:
    """The `files` that `names` mean on each search path, and the digests of `images`.

    Each of `search_paths` is a value of PATH, and an empty one stands for a login's.
    Each of `images` is an engine's command, empty for the default, and an image's name.
    """
    login_path = facts.login_environment().get("PATH", os.defpath)
    return {
        "files": {path: _files(names, path or login_path) for path in search_paths},
        "images": [_digests(engine or engines.default_engine(login_path), name) for engine, name in images],
    }


def _files(names: list[str], search_path: str) -> dict[str, tuple[str, float]]:
    """The file that each name stands for, and when it changed."""
    paths = {name: os.path.expanduser(name.replace("$HOME/", "~/")) for name in names}
    named_folders = [path for path in paths.values() if os.path.isabs(path) and os.path.isdir(path)]
    found = {}
    for name, path in paths.items():
        file = _find(path, search_path, named_folders)
        if file is None:
            continue
        real = os.path.realpath(file)
        if not real.startswith(_KERNEL_FOLDERS):
            # By ctime, since a package manager sets the other times at will. A link may have been pointed elsewhere.
            found[name] = real, max(os.stat(real).st_ctime, os.lstat(file).st_ctime)
    return found


def _find(path: str, search_path: str, folders: list[str]) -> str | None:
    """A relative path may be a program on the search path, or lie in a folder that the command names."""
    candidates = []
    if os.path.isabs(path):
        candidates.append(path)
    else:
        if "/" not in path:
            candidates.append(shutil.which(path, path=search_path) or "")
        candidates += [os.path.join(folder, path) for folder in folders]
    return next(filter(os.path.isfile, candidates), None)


def _digests(engine: list[str], name: str) -> list[str]:
    """All that an image is known by. Nothing if the host lacks it, or its engine keeps no images by name."""
    if not engine or engines.kind_of(engine) == "apptainer":
        return []
    query = [*engine, "image", "inspect", "--format", engines.IMAGE_NAMES_FORMAT, name]
    try:
        reply = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, timeout=engines.QUERY_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return []
    return [word.rpartition(":")[2] for word in reply.stdout.decode(errors="replace").split()]
