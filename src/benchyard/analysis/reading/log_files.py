"""Finding the logs in an attempt's folder."""

import bisect
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from benchyard.model.plan import RunSettings
from benchyard.store.access import leads_out

_LOG = re.compile(r"(?P<stream>stdout|stderr|setup\.log|teardown\.log|service\.log)(?:\.(?P<process>[1-9][0-9]*))?")
_EARLIER_ATTEMPT = re.compile(r"attempt-([0-9]{1,9})")


def logs(folder: Path, streams: Sequence[str] = ("stdout", "stderr")) -> list[Path]:
    """An attempt's output as rules read it: process by process, and within each in the order of `streams`.

    The first process writes `stdout`, and the others `stdout.1`, `stdout.2` and so on. A link that leads out of the
    folder is no log.
    """
    names = _log_names(folder, streams)
    return [folder / name for name in names if not leads_out(folder, name) and (folder / name).is_file()]


def logs_that_lead_out(folder: Path) -> list[str]:
    """The names that `logs` leaves out for being such links."""
    return [name for name in _log_names(folder, ("stdout", "stderr")) if leads_out(folder, name)]


def _log_names(folder: Path, streams: Sequence[str]) -> list[str]:
    matches = [match for match in _matching_names(folder, _LOG) if match["stream"] in streams]
    matches.sort(key=lambda match: (int(match["process"] or 0), streams.index(match["stream"])))
    return [match[0] for match in matches]


def _matching_names(folder: Path, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return list(filter(None, map(pattern.fullmatch, names)))


def earlier_attempts(folder: Path) -> list[Path]:
    """The folders that hold the logs of a checkpoint's earlier attempts, the oldest first. Links are left out."""
    numbered = sorted((int(match[1]), match[0]) for match in _matching_names(folder, _EARLIER_ATTEMPT))
    return [folder / name for _, name in numbered if not (folder / name).is_symlink()]


def logs_by_host(folder: Path, hosts: int, run_settings: RunSettings) -> list[list[Path]]:
    """The `logs` that each host wrote, in rank order."""
    from benchyard.agent.rules import ranks  # imported late: it loads the agent's protocol, which few commands need

    total = run_settings.resources.ranks if run_settings.per_rank else None
    command_hosts = max(1, hosts - run_settings.resources.service_nodes)
    processes_up_to_host = list(itertools.accumulate(ranks.spread(total, command_hosts)))
    by_host: list[list[Path]] = [[] for _ in range(hosts)]
    for log in logs(folder):
        process = int(log.suffix[1:] or 0)
        host = min(bisect.bisect(processes_up_to_host, process), command_hosts - 1)
        by_host[host].append(log)
    return by_host


def all_logs(folder: Path) -> list[Path]:
    """The logs of the service, of `setup`, of the command and of `teardown`, in that order."""
    return [
        *logs(folder, ["service.log"]),
        *logs(folder, ["setup.log"]),
        *logs(folder),
        *logs(folder, ["teardown.log"]),
    ]
