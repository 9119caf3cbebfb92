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

_PROCESS = r"^(?:rank ([0-9]+) )?on (\S+): "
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
    for pattern, replacement in _MASKS:
        message = re.sub(pattern, replacement, message)
    return _NUMBER.sub(lambda match: match[1] or "*", message)


@dataclass(frozen=True)
class FailureGroup:
    """`id` is what --rerun takes. `names` has each row's run in a few words."""

    id: str
    message: str
    rows: list[Row]
    names: list[str]

    @property
    def heading(self) -> str:
        """The message, unmasked if the runs agree on it. An exit code that they agree on is shown too."""
        first = self.rows[0]
        if all(row["message"] == first["message"] for row in self.rows):
            return str(first["message"])
        if first["cause"] == "exit" and all(row["exit_code"] == first["exit_code"] for row in self.rows):
            return self.message.replace("exit code *", f"exit code {first['exit_code']}", 1)
        return self.message


def groups(view: ResultsView, status: Status = "failed") -> list[FailureGroup]:
    """The largest first."""
    found: dict[str, FailureGroup] = {}
    for point, repeat, run_id in view.runs() if view.has(status) else ():
        if view.journal_state.status(run_id) == status:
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
    if not folder:
        return None
    with contextlib.suppress(OSError):
        for path in _likely_logs(folder, row["cause"], row["message"] or "", row["hosts"]):
            if any(lines := text_blocks.tail(path, count)):
                return path, lines
    return None


def matched_line(results: Path, row: Row, count: int = 5) -> tuple[Path, int, list[str]] | None:
    """Where a fail pattern matched: the log, the line's number, and the lines from there on."""
    folder = attempt_folder(results, row["dir"])
    if row["cause"] != "pattern" or not folder or not row["message"]:
        return None
    with contextlib.suppress(OSError):
        for path in [
            log for attempt in (*log_files.earlier_attempts(folder), folder) for log in log_files.logs(attempt)
        ]:
            if found := text_blocks.find(path, row["message"], count):
                return path, *found
    return None


def _likely_logs(folder: Path, cause: str, message: str, hosts: list[str]) -> list[Path]:
    """Those of the step that failed come first, and among them those of the process or host that the message names."""
    process = re.match(_PROCESS, message)
    number = process and int(process[1] or (hosts.index(process[2]) if process[2] in hosts else 0))
    rank = f".{number}" if number else ""
    steps = [[f"{cause}.log"]] if cause in ("setup", "teardown") else []
    steps.append(["stdout", "stderr"] if cause in ("pattern", "metric") else ["stderr", "stdout"])
    paths = []
    for streams in steps:
        named = [stream + rank for stream in streams]
        paths += sorted(log_files.logs(folder, streams), key=lambda path: path.name not in named)
    if cause == "pattern":
        paths.sort(key=lambda path: not _ends_with(path, message))
    return paths


def _ends_with(path: Path, line: str) -> bool:
    return any(line[:200] in candidate for candidate in text_blocks.tail(path, 1000))
