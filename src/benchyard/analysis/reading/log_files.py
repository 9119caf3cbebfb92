"""Reading what runs printed: any bytes, of any size, in bounded memory."""

import bisect
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchyard.store.access import leads_out

if TYPE_CHECKING:
    from benchyard.model.plan import RunSettings

_LOG = re.compile(r"(stdout|stderr|setup\.log|teardown\.log)(?:\.([1-9][0-9]*))?")

_EARLIER = re.compile(r"attempt-([0-9]{1,9})")


def logs(folder: Path, streams: Sequence[str] = ("stdout", "stderr")) -> list[Path]:
    """An attempt's output as rules read it: process by process, and within each in the order of `streams`.

    The first process writes `stdout`, and the others `stdout.1`, `stdout.2` and so on. A link that leads out of the
    folder is no log.
    """
    names = _log_names(folder, streams)
    return [folder / name for name in names if not leads_out(folder, name) and (folder / name).is_file()]


def logs_that_lead_out(folder: Path) -> list[str]:
    return [name for name in _log_names(folder, ("stdout", "stderr")) if leads_out(folder, name)]


def _log_names(folder: Path, streams: Sequence[str]) -> list[str]:
    matches = [match for name in _names(folder) if (match := _LOG.fullmatch(name)) and match[1] in streams]
    matches.sort(key=lambda match: (int(match[2] or 0), streams.index(match[1])))
    return [match[0] for match in matches]


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def earlier_attempts(folder: Path) -> list[Path]:
    """The folders that hold the logs of a checkpoint's earlier attempts, the oldest first. A link is none."""
    numbered = sorted((int(match[1]), match[0]) for name in _names(folder) if (match := _EARLIER.fullmatch(name)))
    return [folder / name for _, name in numbered if not (folder / name).is_symlink()]


def logs_by_host(folder: Path, hosts: int, run_settings: "RunSettings") -> list[list[Path]]:
    """The `logs` that each host wrote, in rank order."""
    from benchyard.agent.rules import ranks

    total = run_settings.resources.ranks if run_settings.per_rank else None
    ends = list(itertools.accumulate(ranks.spread(total, hosts)))
    found: list[list[Path]] = [[] for _ in range(hosts)]
    for log in logs(folder):
        found[min(bisect.bisect(ends, int(log.suffix[1:] or 0)), hosts - 1)].append(log)
    return found


def all_logs(folder: Path) -> list[Path]:
    return [*logs(folder, ["setup.log"]), *logs(folder), *logs(folder, ["teardown.log"])]
