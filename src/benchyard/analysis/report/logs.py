"""The parts of failed runs' logs that a report holds: each from the line that matters."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchyard.analysis.data import failures
from benchyard.analysis.data.failures import FailureGroup
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.reading import log_files, text_blocks
from benchyard.store import unmasked
from benchyard.store.access import attempt_folder
from benchyard.text.printable import plain

# These are for all runs together. They keep the page small, and quick to write.
MOST_CHARACTERS = 3_000_000
_MOST_RUNS = 3000
_MOST_SEARCHED_BYTES = 200 << 20

_MOST_LOGS_OF_A_RUN = 4
_MOST_LINES = 120
_FEWEST_LINES = 20
_USUAL_LINE_CHARACTERS = 100
_LAST_LINES = 8  # are shown too, where the line that matters is far from the end
_LEAST_SEARCHED_BYTES = 16 << 10
# How compilers, interpreters and simulators begin to complain. `error: 1e-9` is a solver's residual.
_COMPLAINT = re.compile(
    r"Traceback \(most recent|panic:|panicked at|Segmentation fault|Assertion |ERROR\b|FATAL\b"
    r"|(?:[Ee]rror|[Ff]atal|Exception)(?:\[\w+\])?:(?! *[-+.\d])"
)


class Excerpt(msgspec.Struct):
    """Some lines of one log."""

    name: str
    lines: list[str | None]  # None stands for lines that are left out
    marked: int | None = None  # the position in `lines` of the line that matters
    line_number: int | None = None  # of that line in the file


def of_failed_runs(view: ResultsView, groups: Sequence[FailureGroup]) -> dict[int, list[Excerpt]]:
    """By the `id()` of each run's row. The groups take turns, so that each has logs though not all runs fit."""
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*(group.rows for group in groups)))
    rows = list(itertools.islice(filter(None, in_turns), _MOST_RUNS))
    if not rows:
        return {}
    fair_lines = MOST_CHARACTERS // len(rows) // (2 * _USUAL_LINE_CHARACTERS)
    most_lines = max(_FEWEST_LINES, min(_MOST_LINES, fair_lines))
    searched_bytes = max(_LEAST_SEARCHED_BYTES, _MOST_SEARCHED_BYTES // len(rows) // _MOST_LOGS_OF_A_RUN)
    has_secrets = any(settings.secrets for settings in view.plan.run_settings)

    found = {}
    characters_left = MOST_CHARACTERS
    for row in rows:
        if characters_left <= 0:
            break
        if has_secrets and not _is_masked(view, row):
            continue
        excerpts = []
        for path in _logs(view, row):
            with contextlib.suppress(OSError):
                excerpts.append(_excerpt(path, row, most_lines, searched_bytes))
        found[id(row)] = [excerpt for excerpt in excerpts if any(excerpt.lines)]
        characters_left -= sum(len(line or "") + 1 for excerpt in excerpts for line in excerpt.lines)
    return found


def _is_masked(view: ResultsView, row: Row) -> bool:
    """Whether the secrets in the run's logs are known to be masked."""
    if not row["dir"]:
        return True
    run = view.journal_state.outcome(f"{row['source']}:{row['id']}" if view.has_sources else row["id"])
    if not run or run.cause == "lost" or any("cannot be masked" in fault for fault in run.faults):
        return False
    results = view.results_folder(row["dir"])
    return not unmasked.is_listed(results, row["dir"].removeprefix(f"{results}/") if view.has_sources else row["dir"])


def _logs(view: ResultsView, row: Row) -> list[Path]:
    """The log most likely to explain the failure comes first, and then the other stream of the same process."""
    results = view.results_folder(row["dir"])
    folder = attempt_folder(results, row["dir"])
    if not folder:
        return []
    paths = []
    with contextlib.suppress(OSError):
        paths = failures.likely_logs(folder, row["cause"], row["message"] or "", row["hosts"])
    if matched := failures.matched_line(results, row):
        paths.insert(0, matched[0])
    paths = list(dict.fromkeys([*paths, *log_files.all_logs(folder)]))
    return paths[:_MOST_LOGS_OF_A_RUN]


def _excerpt(path: Path, row: Row, most_lines: int, searched_bytes: int) -> Excerpt:
    ending = text_blocks.tail(path, most_lines + 1)
    is_whole = len(ending) <= most_lines and path.stat().st_size <= text_blocks.TAIL_BYTES
    if not is_whole:
        ending = ending[1:] or ending  # the first line may lack its beginning
    lines: list[str | None] = [*ending] if is_whole else [None, *ending]

    wanted = row["message"] if row["cause"] == "pattern" else _first_complaint(path, searched_bytes)
    found = text_blocks.find(path, wanted, most_lines + 1) if wanted else None
    if not found:
        return Excerpt(path.name, lines, _quoted_line(lines, row["message"] or ""))
    line_number, onwards = found
    if onwards == ending[-len(onwards) :]:
        return Excerpt(path.name, lines, len(lines) - len(onwards), line_number)
    lines = [None] if line_number > 1 else []
    marked = len(lines)
    lines += onwards[: most_lines - _LAST_LINES]
    if len(onwards) > most_lines:
        lines += [None, *ending[-_LAST_LINES:]]
    elif len(onwards) > most_lines - _LAST_LINES or onwards[-1:] != ending[-1:]:
        lines.append(None)
    return Excerpt(path.name, lines, marked, line_number)


def _first_complaint(path: Path, searched_bytes: int) -> str | None:
    """The first line that reads like an error. Of a huge log, only the beginning and the end are searched."""
    with path.open("rb") as file:
        beginning = file.read(min(searched_bytes, path.stat().st_size))
        file.seek(max(file.tell(), path.stat().st_size - _LEAST_SEARCHED_BYTES))
        text = plain(beginning + b"\n" + file.read(_LEAST_SEARCHED_BYTES))
    match = _COMPLAINT.search(text)
    if not match:
        return None
    start = text.rfind("\n", 0, match.start()) + 1
    end = text.find("\n", match.start())
    return text[start : end if end >= 0 else len(text)].strip()


def _quoted_line(lines: Sequence[str | None], message: str) -> int | None:
    """The message of a run that exited with an error ends with the last line of its log."""
    last = (lines[-1] or "").strip()
    return len(lines) - 1 if last and message.endswith(f": {last}") else None
