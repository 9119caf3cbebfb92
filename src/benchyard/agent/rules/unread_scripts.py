"""Whether a file that `run` starts, and that planning could not read, has a scheduler's directives."""

from __future__ import annotations

import re
from typing import Mapping

HEAD_BYTES = 64 << 10  # how much of such a file is searched
BINARY_PROBE_BYTES = 1024  # a file with a NUL among these is a compiled program
VARIABLE = r"\$(?:\{(\w+)\}|(\w+))"  # in a word of a command


def problem(name: str, head: bytes, prefixes: Mapping[str, bool]) -> str | None:
    """Why the run must fail, if it must. `head` is the start of the file, and `prefixes` are as in `UnreadScripts`.

    The directive itself is not quoted, since a step may have written a secret into it.
    """
    if b"\0" in head[:BINARY_PROBE_BYTES]:
        return None
    has_had_command = False
    for number, line in enumerate(head.decode("utf-8-sig", errors="replace").split("\n"), start=1):
        if line.lstrip().startswith("#"):
            counting = [
                prefix for prefix, counts_anywhere in prefixes.items() if counts_anywhere or not has_had_command
            ]
            if any(re.match(prefix, line) for prefix in counting):
                return (
                    f"{name} has a scheduler's directive in line {number}, which could not be read when the campaign "
                    "was planned. Give the task the `resources` that the script needs, or keep the script in the "
                    "campaign's folder"
                )
        elif "<<" in line:
            break  # the directives in a here-document are those of another script
        elif line.strip():
            has_had_command = True
    return None
