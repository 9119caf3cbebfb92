"""When the programs and files that commands name were last changed on this host, and which images it has."""

from __future__ import annotations

import os
import shutil
import subprocess
from typing import Any

from . import engines, facts

_ENGINE_TIMEOUT_S = 30


def look_up(names: list[str], search_paths: list[str], images: list[list[Any]]) -> dict[str, Any]:
    """Each of `search_paths` is a value of PATH, and an empty one stands for a login's.

    Each of `images` is an engine's command, empty for the default, and an image's name.
    """
    login_path = facts.login_environment().get("PATH", os.defpath)
    return {
        "files": {path: _files(names, path or login_path) for path in search_paths},
        "images": [_digests(engine or engines.default_engine(login_path), name) for engine, name in images],
    }


def _files(names: list[str], search_path: str) -> dict[str, tuple[str, float]]:
    """The file that each name stands for, and when it changed. A package manager sets the other times at will."""
    paths = {name: os.path.expanduser(name.replace("$HOME/", "~/")) for name in names}
    folders = [path for path in paths.values() if os.path.isabs(path) and os.path.isdir(path)]
    found = {}
    for name, path in paths.items():
        candidates = [os.path.join(folder, path) for folder in folders]
        if os.path.isabs(path):
            candidates = [path]
        elif "/" not in path:
            candidates.insert(0, shutil.which(path, path=search_path) or "")
        for candidate in filter(os.path.isfile, candidates):
            real = os.path.realpath(candidate)
            if not real.startswith(("/proc/", "/sys/", "/dev/")):
                found[name] = real, max(os.stat(real).st_ctime, os.lstat(candidate).st_ctime)
            break
    return found


def _digests(engine: list[str], name: str) -> list[str]:
    """All that an image is known by. None if the host lacks it, or its engine keeps no images by name."""
    if not engine or engines.kind_of(engine) == "apptainer":
        return []
    query = [*engine, "image", "inspect", "--format", "{{.Id}} {{range .RepoDigests}}{{.}} {{end}}", name]
    try:
        reply = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ENGINE_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return []
    return [word.rpartition(":")[2] for word in reply.stdout.decode(errors="replace").split()]
