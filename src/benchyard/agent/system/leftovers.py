"""Naming the processes that were still running when a command ended."""

from __future__ import annotations

import collections
import os
from typing import Collection, Iterable

from . import processes

# A process that ends this soon after the command, as `tee` does when its input closes, was not left behind.
LINGER_S = 0.05
# Python starts these for `multiprocessing`. They end by themselves, but only after the program has.
_HELPERS = ("from multiprocessing.forkserver import main", "from multiprocessing.resource_tracker import main")
_MOST_NAMED = 5
_LONGEST_NAME = 60


def names(pids: Collection[int], secrets: Collection[str]) -> list[str]:
    """Each one's program, and the first file among its arguments. Other arguments may be passwords."""
    found = []
    for pid, words in sorted(processes.arguments(pids).items()):
        if not words or any(helper in " ".join(words) for helper in _HELPERS):
            continue
        program = words[0].split(" ")[0]  # a server may have replaced its arguments with a title
        files = [word for word in words[1:] if os.path.isfile(os.path.join(f"/proc/{pid}/cwd", word))]
        shown = []
        for word in [program, *files[:1]]:
            if not any(secret and (secret in word or word in secret.split()) for secret in secrets):
                shown.append(os.path.basename(word)[:_LONGEST_NAME])
        found.append(" ".join(shown) or "a process")
    return found


def warning(running: Iterable[str]) -> str:
    """The words for the row of a run that left processes with these names."""
    counts = collections.Counter(running)
    listed = [name if count == 1 else f"{name} ({count})" for name, count in counts.items()]
    if len(listed) > _MOST_NAMED:
        listed[_MOST_NAMED:] = [f"and {len(listed) - _MOST_NAMED} more"]
    return f"background: stopped what was still running when the command ended: {', '.join(listed)}"
