"""The runs that failed or were skipped, in groups with a like message."""

import dataclasses
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from benchyard.analysis.data import failures
from benchyard.analysis.data.failures import FailureGroup
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.wording.rerun import rerun_command, rerun_hint
from benchyard.display.host_names import hosts_in_brackets
from benchyard.model.records import Status
from benchyard.text.units import counted

_MOST_GROUPS = 10
_RUNS_PER_GROUP = 3


class _GroupBrief(NamedTuple):
    """What is shown of a group of runs."""

    id: str
    heading: str
    run_count: int
    # A group's id stands for all its runs, also those that --task or --where left out of the view.
    runs_outside_view: int
    # These two are for its first few runs.
    rows: list[Row]
    names: list[str]


class _LargestGroups(NamedTuple):
    """The groups of the runs with one status."""

    shown: list[_GroupBrief]
    more: int


class FailureReport(NamedTuple):
    """All that the journal says of the runs that did not pass, as far as it is shown."""

    untested: list[str]
    skipped: _LargestGroups
    failed: _LargestGroups


def failure_report(view: ResultsView) -> FailureReport:
    def work_out() -> FailureReport:
        return FailureReport(_untested(view), _largest_groups(view, "skipped"), _largest_groups(view, "failed"))

    return view.indexed("failures", FailureReport, work_out)


def failure_lines(view: ResultsView, with_rerun: bool = True, with_untested_hosts: bool = True) -> list[str]:
    """Untested hosts, skipped runs, and then failed ones, each group with the end of a log and how to rerun it."""
    report = failure_report(view)
    lines = list(report.untested)
    if lines and not with_untested_hosts:
        lines = ["\nThe same `benchyard run` tries again to make the runs whose hosts were not available."]
    lines += _group_lines(view, report.skipped, "skipped", with_rerun=False)
    lines += _group_lines(view, report.failed, "failed", with_rerun)
    if with_rerun and len(report.failed.shown) > 1:
        lines += _on_retrying_all(view)
    if report.failed.shown and (view.path / "failed").is_dir():
        lines.append(f"\nThe folders of all failed runs are linked in {view.path / 'failed'}")
    return lines


def _on_retrying_all(view: ResultsView) -> list[str]:
    command = rerun_command(view, "--retry-failed")
    # Commands that are given with -c would all be measured afresh.
    if not command or view.journal_state.snapshots[-1].command[:1] == ["-c"]:
        return []
    return [f"\nRerun all failed runs: {command}"]


def _untested(view: ResultsView) -> list[str]:
    if not view.has_untested:
        return []
    from benchyard.display.untested import untested_lines

    return untested_lines(view)


def _largest_groups(view: ResultsView, status: Status) -> _LargestGroups:
    groups = failures.groups(view, status)
    if status == "skipped":
        groups = [group for group in groups if not _names_untested_hosts(view, group)]
    whole_groups = groups
    if groups and len(view.points) != len(view.plan.points):
        whole_groups = failures.groups(dataclasses.replace(view, points=view.plan.points), status)
    sizes = {group.id: len(group.rows) for group in whole_groups}
    shown = []
    for group in groups[:_MOST_GROUPS]:
        count = len(group.rows)
        rows = group.rows[:_RUNS_PER_GROUP]
        names = group.names[:_RUNS_PER_GROUP]
        shown.append(_GroupBrief(group.id, group.heading, count, sizes[group.id] - count, rows, names))
    return _LargestGroups(shown, len(groups) - len(shown))


def _names_untested_hosts(view: ResultsView, group: FailureGroup) -> bool:
    """Such runs are listed by their hosts instead."""
    outcome = view.journal_state.outcome(group.rows[0]["id"])
    return bool(outcome and outcome.untested)


def _group_lines(view: ResultsView, groups: _LargestGroups, status: Status, with_rerun: bool) -> Iterator[str]:
    for group in groups.shown:
        yield f"\n{counted(group.run_count, 'run')} {status}: {group.heading}"
        for name, row in zip(group.names, group.rows, strict=True):
            yield f"  {row['id']}  {name}{hosts_in_brackets(row['site'], row['hosts'])}"
        if group.run_count > len(group.rows):
            yield f"  ... and {group.run_count - len(group.rows):,} more"
        if status == "failed":
            yield from _log_lines(view, group.rows[0])
        if with_rerun:
            yield _rerun_line(view, group)
    if groups.more:
        more = counted(groups.more, "more kind")
        yield f"\n... and {more} of {status} run: benchyard export {shlex.quote(str(view.path))}"


def _log_lines(view: ResultsView, row: Row) -> list[str]:
    if matched := failures.matched_line(view.path, row):
        path, number, lines = matched
        heading = f"  At {path}:{number}:"
    elif tail := failures.log_tail(view.path, row):
        path, lines = tail
        heading = f"  The end of {path}:"
    else:
        return []
    return [heading, *(f"    | {line}" for line in lines)]


def _rerun_line(view: ResultsView, group: _GroupBrief) -> str:
    others = group.runs_outside_view
    which = f"these and {others:,} more like them" if others else "just these"
    return f"  Rerun {which}: {rerun_hint(view, group.id)}"
