"""The section of failures: the failed runs in groups, each with a log and the command that runs it again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchyard.analysis.data import failures
from benchyard.analysis.data.failures import FailureGroup
from benchyard.analysis.data.view import SOURCE, ResultsView, Row
from benchyard.analysis.report.logs import Excerpt
from benchyard.analysis.wording.rerun import rerun_hint
from benchyard.errors import shorten

MOST_GROUPS = 30
_MOST_RUNS_NAMED = 6
_LOG_LINES = 15


class NamedRun(NamedTuple):
    """A run that the reader can open."""

    name: str
    row: int  # in the table of runs


@dataclass(frozen=True)
class ShownGroup:
    """What the page says of runs that failed in the same way."""

    heading: str
    count: int
    runs: Sequence[NamedRun]  # the first few
    host: str | None  # set where all failed on one of several hosts
    log: Excerpt | None  # of the first run
    reruns: Sequence[str]  # a command for each source
    folder: str | None  # in which to give a lone command that does not change to it
    others: int  # the runs outside --where that those commands make too


def shown_groups(
    view: ResultsView,
    groups: Sequence[FailureGroup],
    logs: Mapping[int, Sequence[Excerpt]],
    row_numbers: Mapping[int, int],
) -> list[ShownGroup]:
    """Both mappings are by the `id()` of a group's rows."""
    whole_groups = groups
    if groups and len(view.points) != len(view.plan.points):
        whole_groups = failures.groups(replace(view, points=view.plan.points))
    sizes = {group.id: len(group.rows) for group in whole_groups}
    shown = []
    for group in groups[:MOST_GROUPS]:
        first_rows = group.rows[:_MOST_RUNS_NAMED]
        runs = [
            NamedRun(shorten(name, 300), row_numbers[id(row)])
            for name, row in zip(group.names, first_rows, strict=False)
        ]
        excerpts = logs.get(id(group.rows[0]))
        reruns = _reruns(view, group)
        has_telling_log = group.rows[0]["cause"] != "expect"
        shown.append(
            ShownGroup(
                heading=shorten(group.heading, 400),
                count=len(group.rows),
                runs=runs,
                host=_only_host(view, group.rows),
                log=_few_lines(excerpts[0]) if excerpts and has_telling_log else None,
                reruns=reruns,
                folder=_folder_of(view, reruns),
                others=sizes[group.id] - len(group.rows),
            )
        )
    return shown


def _only_host(view: ResultsView, rows: Sequence[Row]) -> str | None:
    hosts = {host for row in rows for host in row["hosts"]}
    return hosts.pop() if len(hosts) == 1 and len(view.journal_state.hosts) > 1 else None


def _reruns(view: ResultsView, group: FailureGroup) -> list[str]:
    if not view.has_sources:
        return [rerun_hint(view, group.id)]
    sources = {row[SOURCE] for row in group.rows}
    return [rerun_hint(own, group.id) for source, own in view.sources().items() if source in sources]


def _folder_of(view: ResultsView, reruns: Sequence[str]) -> str | None:
    """The reader of a report may be in another folder than its writer was."""
    if view.has_sources or not reruns[0].startswith("benchyard "):
        return None
    return view.journal_state.snapshots[-1].folder


def _few_lines(excerpt: Excerpt) -> Excerpt:
    """From the line that matters, or else the end."""
    start = max(0, len(excerpt.lines) - _LOG_LINES)
    if excerpt.marked is not None:
        start = min(start, excerpt.marked)
    marked = None if excerpt.marked is None else excerpt.marked - start
    lines = excerpt.lines[start : start + _LOG_LINES]
    if start + _LOG_LINES < len(excerpt.lines) and lines[-1] is not None:
        lines.append(None)
    return Excerpt(excerpt.name, lines, marked, excerpt.line_number)
