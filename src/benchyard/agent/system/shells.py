"""Choosing the shell for a user's script, and for the small scripts of our own."""

from __future__ import annotations

import os
from typing import Mapping, Sequence

SUDO = ("sudo", "-n")  # fails rather than ask for a password


def which(name: str, search_path: str | None = None) -> str | None:
    """The program of this bare name. It is `shutil.which` without that module, which is slow to import."""
    if search_path is None:
        search_path = os.environ.get("PATH", os.defpath)
    if not search_path:
        return None
    for folder in search_path.split(os.pathsep):
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    return None


def default_shell(search_path: str | None = None) -> list[str]:
    """The shell for a script that names none. It stops at the first command that fails."""
    bash = which("bash", search_path) or which("bash")
    if bash:
        return [bash, "-eo", "pipefail"]
    return ["/bin/sh", "-e"]


def script_argv(shell: Sequence[str], script: str) -> list[str]:
    """The command that runs a script in a shell. The shell's own messages will begin with "benchyard"."""
    if shell[-1] == "-c":
        return [*shell, script, "benchyard"]
    return [*shell, "-c", script, "benchyard"]


def smallest_shell(environment: Mapping[str, str]) -> str:
    """The smallest shell that passes on all of this environment.

    dash drops variables whose names are not identifiers, and that is how bash exports functions such as `module`.
    """
    if all(name.isidentifier() and name.isascii() for name in environment):
        return "/bin/sh"
    return which("bash") or "/bin/sh"
