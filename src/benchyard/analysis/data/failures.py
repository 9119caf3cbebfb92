"""Failed runs, grouped by their message with the numbers masked."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from benchyard.analysis.data.labels import title
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.reading import log_files, text_blocks
from benchyard.model.plan import digest
from benchyard.model.records import Status
from benchyard.store.access import attempt_folder

# How a message names the process that failed.
_PROCESS = r"^(?:rank (?P<rank>[0-9]+) )?on (?P<host>\S+): "
# What differs between runs that failed in the same way, each with what replaces it.
_MASKS = [
    (r"^(rank [0-9]+ )?on \S+: ", r"\1on *: "),
    (r"^(needs \S+) .+(, which (?:failed|was skipped))$", r"\1 *\2"),
    (r"\S*runs/[^/\s]+/\S*r[0-9]+_[0-9a-f]{16}\.[0-9]+", "*"),  # an attempt's folder
    (r" ?@ ?[0-9.]+ ?[fpnum]?s\b:?", ""),  # a simulator's time
    (r"\[(?:\w+\.){2,}([A-Za-z_]\w*)\]", r"[\1]"),  # a path through a design's hierarchy
    (r"\b0[xX][0-9a-fA-F]+\b|\b[0-9]*'[hH][0-9a-fA-FxXzZ_]+", "*"),
    (r"(?<==)[0-9a-fA-F]{4,}\b|\b(?=[a-f]*[0-9])[0-9a-f]{8,}\b", "*"),
]
# A line number after a file's name is kept: it tells one check from another.
_NUMBER = re.compile(r"(\w\.[A-Za-z]\w*[:(][0-9]+)|(?<![A-Za-z0-9])[0-9]+(?:\.[0-9]+)*(?:[eE][-+]?[0-9]+)?")


def masked_message(message: str) -> str:
    """The message without what differs from run to run, such as numbers, hosts and folders."""
    for pattern, replacement in _MASKS:
        message = re.sub(pattern, replacement, message)
    return _NUMBER.sub(lambda match: match[1] or "*", message)


@dataclass(frozen=True)
class FailureGroup:
    """Runs that failed in the same way."""

    id: str  # what --rerun takes
    message: str  # masked
    rows: list[Row]
    names: list[str]  # each row's run in a few words

    @property
    def heading(self) -> str:
        """The message, unmasked if the runs agree on it. An exit code that they agree on is shown too."""
        first = self.rows[0]
        if all(row["message"] == first["message"] for row in self.rows):
            return str(first["message"])
        if first["cause"] == "expect":
            return f"`expect` is not met. In the first of them, {first['message']}"
        if first["cause"] == "exit" and all(row["exit_code"] == first["exit_code"] for row in self.rows):
            return self.message.replace("exit code *", f"exit code {first['exit_code']}", 1)
        return self.message


def groups(view: ResultsView, status: Status = "failed") -> list[FailureGroup]:
    """The runs with this status, in groups, the largest first."""
    if not view.has(status):
        return []
    found: dict[str, FailureGroup] = {}
    misses = view.misses()
    for point, repeat, run_id in view.runs():
        own_status = "failed" if run_id in misses else view.journal_state.status(run_id)
        if own_status == status:
            row = view.row(point, repeat, run_id)
            message = masked_message(row["message"] or "")
            key = "g" + digest(f"{row['cause']}:{message}".encode())[:6]
            group = found.setdefault(key, FailureGroup(key, message, [], []))
            group.rows.append(row)
            group.names.append(title(view.plan, point, repeat))
    return sorted(found.values(), key=lambda group: -len(group.rows))


def log_tail(results: Path, row: Row, count: int = 10) -> tuple[Path, list[str]] | None:
    """The log most likely to explain a failure, and its last lines."""
    folder = attempt_folder(results, row["dir"])
    if not folder or row["cause"] == "expect":  # the command of such a run has worked
        return None
    with contextlib.suppress(OSError):
        for path in likely_logs(folder, row["cause"], row["message"] or "", row["hosts"]):
            lines = text_blocks.tail(path, count)
            if any(lines):
                return path, lines
    return None


def matched_line(results: Path, row: Row, count: int = 5) -> tuple[Path, int, list[str]] | None:
    """Where a fail pattern matched: the log, the line's number, and the lines from there on."""
    folder = attempt_folder(results, row["dir"])
    if row["cause"] != "pattern" or not folder or not row["message"]:
        return None
    with contextlib.suppress(OSError):
        for attempt in (*log_files.earlier_attempts(folder), folder):
            for path in log_files.logs(attempt):
                if found := text_blocks.find(path, row["message"], count):
                    return path, *found
    return None


def likely_logs(folder: Path, cause: str, message: str, hosts: list[str]) -> list[Path]:
    """Those of the step that failed come first, and among them those of the process or host that the message names."""
    number = _process_number(message, hosts)
    suffix = f".{number}" if number else ""
    steps = [[f"{cause}.log"]] if cause in ("setup", "teardown", "service") else []
    steps.append(["stdout", "stderr"] if cause in ("pattern", "metric") else ["stderr", "stdout"])
    paths = []
    for streams in steps:
        named = [stream + suffix for stream in streams]
        paths += sorted(log_files.logs(folder, streams), key=lambda path: path.name not in named)
    if cause == "pattern":
        paths.sort(key=lambda path: not _has_near_its_end(path, message))
    return paths


def _process_number(message: str, hosts: list[str]) -> int:
    """The number of the process that the message names, or else 0."""
    process = re.match(_PROCESS, message)
    if not process:
        return 0
    if process["rank"]:
        return int(process["rank"])
    return hosts.index(process["host"]) if process["host"] in hosts else 0


def _has_near_its_end(path: Path, line: str) -> bool:
    return any(line[:200] in candidate for candidate in text_blocks.tail(path, 1000))
