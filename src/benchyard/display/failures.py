"""The runs that failed or were skipped, in groups with a like message."""

import dataclasses
import shlex
from collections.abc import Iterator

from benchyard.analysis.data import failures
from benchyard.analysis.data.failures import FailureGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.rerun import rerun_hint
from benchyard.display.host_names import hosts_in_brackets
from benchyard.model.records import Status
from benchyard.text.units import counted

_MOST_GROUPS = 10
_RUNS_PER_GROUP = 3


def failure_lines(view: ResultsView, with_rerun: bool = True) -> list[str]:
    """Untested hosts, skipped runs, and then failed ones, each group with the end of a log and how to rerun it."""
    lines = []
    if view.has_untested:
        from benchyard.display.untested import untested_lines

        lines += untested_lines(view)
    lines += _groups(view, "skipped", with_rerun=False)
    failed = list(_groups(view, "failed", with_rerun))
    lines += failed
    if failed and (view.path / "failed").is_dir():
        lines.append(f"\nThe folders of all failed runs are linked in {view.path / 'failed'}")
    return lines


def _groups(view: ResultsView, status: Status, with_rerun: bool) -> Iterator[str]:
    groups = failures.groups(view, status)
    if status == "skipped":
        groups = [group for group in groups if not _names_untested_hosts(view, group)]
    # A group's id stands for all its runs, also those that --task or --where left out of this view.
    whole_groups = groups
    if groups and len(view.points) != len(view.plan.points):
        whole_groups = failures.groups(dataclasses.replace(view, points=view.plan.points), status)
    sizes = {group.id: len(group.rows) for group in whole_groups}
    for group in groups[:_MOST_GROUPS]:
        yield f"\n{counted(len(group.rows), 'run')} {status}: {group.heading}"
        for name, row in zip(group.names[:_RUNS_PER_GROUP], group.rows, strict=False):
            yield f"  {row['id']}  {name}{hosts_in_brackets(row['site'], row['hosts'])}"
        if len(group.rows) > _RUNS_PER_GROUP:
            yield f"  ... and {len(group.rows) - _RUNS_PER_GROUP:,} more"
        if status == "failed":
            yield from _log_lines(view, group)
        if with_rerun:
            yield _rerun_line(view, group, others=sizes[group.id] - len(group.rows))
    if len(groups) > _MOST_GROUPS:
        more = counted(len(groups) - _MOST_GROUPS, "more kind")
        yield f"\n... and {more} of {status} run: benchyard export {shlex.quote(str(view.path))}"


def _names_untested_hosts(view: ResultsView, group: FailureGroup) -> bool:
    """Such runs are listed by their hosts instead."""
    outcome = view.journal_state.outcome(group.rows[0]["id"])
    return bool(outcome and outcome.untested)


def _log_lines(view: ResultsView, group: FailureGroup) -> list[str]:
    if matched := failures.matched_line(view.path, group.rows[0]):
        path, number, lines = matched
        heading = f"  At {path}:{number}:"
    elif tail := failures.log_tail(view.path, group.rows[0]):
        path, lines = tail
        heading = f"  The end of {path}:"
    else:
        return []
    return [heading, *(f"    | {line}" for line in lines)]


def _rerun_line(view: ResultsView, group: FailureGroup, others: int) -> str:
    which = f"these and {others:,} more like them" if others else "just these"
    return f"  Rerun {which}: {rerun_hint(view, group.id)}"
