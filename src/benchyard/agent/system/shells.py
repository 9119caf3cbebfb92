"""Choosing the shell for a user's script, and for the small scripts of our own."""

from __future__ import annotations

import re
import shutil
from typing import Mapping, Sequence

SUDO = ("sudo", "-n")  # fails rather than ask for a password


def default_shell(search_path: str | None = None) -> list[str]:
    """The shell for a script that names none. It stops at the first command that fails."""
    bash = shutil.which("bash", path=search_path) or shutil.which("bash")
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
    names = "".join([name + "\0" for name in environment])
    if re.fullmatch(r"(?:[A-Za-z_]\w*\0)*", names, re.ASCII):
        return "/bin/sh"
    return shutil.which("bash") or "/bin/sh"
