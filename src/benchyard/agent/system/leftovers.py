"""Naming the processes that were still running when a command ended."""

from __future__ import annotations

import collections
import os
from typing import Collection, Iterable

from . import processes

# A process that ends this soon after the command, as `tee` does when its input closes, was not left behind.
LINGER_S = 0.05
# Python starts these for `multiprocessing`. They end by themselves, but only after the program has.
_PYTHON_HELPERS = (
    "from multiprocessing.forkserver import main",
    "from multiprocessing.resource_tracker import main",
)
# The warning has to fit in a row of a table.
_MOST_NAMED = 5
_LONGEST_NAME = 60


def names(pids: Collection[int], secrets: Collection[str], helpers: Collection[str] = ()) -> list[str]:
    """Each process's program, and the first file among its arguments. Other arguments may be passwords.

    One whose command line has any of `helpers` is left out.
    """
    found = []
    for pid, argv in sorted(processes.arguments(pids).items()):
        if not argv or any(helper in " ".join(argv) for helper in (*_PYTHON_HELPERS, *helpers)):
            continue
        program = argv[0].split(" ")[0]  # a server may have replaced its arguments with a title
        files = [word for word in argv[1:] if os.path.isfile(os.path.join(f"/proc/{pid}/cwd", word))]
        safe_words = [word for word in [program, *files[:1]] if not _may_be_secret(word, secrets)]
        name = " ".join(os.path.basename(word)[:_LONGEST_NAME] for word in safe_words)
        found.append(name or "a process")
    return found


def _may_be_secret(word: str, secrets: Collection[str]) -> bool:
    return any(secret in word or word in secret.split() for secret in secrets if secret)


def warning(running: Iterable[str]) -> str:
    """The warning for a run that left processes with these names."""
    counts = collections.Counter(running)
    listed = [name if count == 1 else f"{name} ({count})" for name, count in counts.items()]
    if len(listed) > _MOST_NAMED:
        listed[_MOST_NAMED:] = [f"and {len(listed) - _MOST_NAMED} more"]
    return f"background: stopped what was still running when the command ended: {', '.join(listed)}"
