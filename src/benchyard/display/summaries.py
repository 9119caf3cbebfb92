"""Each point's figures, as tables for people."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchyard.analysis.data import bounds, grouping, metric_info
from benchyard.analysis.data.labels import site_is_redundant
from benchyard.analysis.data.revisions import with_commits
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.export import markup
from benchyard.analysis.stats.summary import legend, median
from benchyard.analysis.wording import precision_notes, run_warnings
from benchyard.display.searches import table_points
from benchyard.model import monitors
from benchyard.model.plan import MEASURED
from benchyard.text.printable import printable
from benchyard.text.terminal_tables import table
from benchyard.text.units import counted, readable, typical, with_interval
from benchyard.text.values import label, spell

_CLOSING_ROWS = 100
_FEWER_VALUES = "(n=3) means that only 3 of the runs that passed gave a value."


@dataclass(frozen=True)
class Sheet:
    """The figures of one task; or of those of its metrics that are tables with the same key."""

    heading: str
    labels: list[dict[str, Any]]
    header: list[str]
    rows: list[list[str]]
    groups: Sequence[SampleGroup]


class ResultNotes(NamedTuple):
    """The notes under a table that are about all the results, and not only about its rows."""

    precision: list[str]
    runs: run_warnings.RunNotes


def result_notes(view: ResultsView) -> ResultNotes:
    def work_out() -> ResultNotes:
        return ResultNotes(precision_notes.notes(view), run_warnings.run_notes(view))

    return view.indexed("result-notes", ResultNotes, work_out)


def label_columns(labels: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """The text of each parameter in each row. The site is among them only where it says something."""
    names = dict.fromkeys(name for row in labels for name in row)
    columns = {name: [spell(row.get(name)) for row in labels] for name in names}
    return {name: texts for name, texts in columns.items() if name != "site" or not site_is_redundant(columns)}


def point_table(
    heading: str, labels: Sequence[Mapping[str, Any]], header: list[str], rows: Sequence[list[str]], fit: int | None
) -> str:
    """The given columns, after those that tell the rows apart. On a terminal, what all share goes into the heading."""
    columns = label_columns(labels)
    shared = [name for name, texts in columns.items() if fit and len(rows) > 1 and len(set(texts)) == 1]
    heading += " " + label({name: columns.pop(name)[0] for name in shared})
    cells = [[*own, *row] for *own, row in zip(*columns.values(), rows, strict=True)]
    return _headed(heading, table([*columns, *header], cells, len(columns), fit))


def _headed(heading: str, text: str) -> str:
    return f"{printable(heading.strip())}\n{text}" if heading.strip() else text


def default_metrics(view: ResultsView, brief: bool = False) -> list[str]:
    """The metrics to show unasked. A `brief` table has only `wall_s` of what is always measured."""
    in_use = (view.plan.run_settings[index] for index in dict.fromkeys(point.run_settings for point in view.points))
    names = [name for run_settings in in_use for name in metric_info.headline(run_settings)]
    names += [objective.metric for objective in metric_info.objectives(view.plan)]
    return list(dict.fromkeys([*names, *(() if brief else MEASURED)]))


def _blocks(view: ResultsView, groups: Sequence[SampleGroup], asked: Collection[str]) -> list[list[SampleGroup]]:
    """The groups of each sheet. A monitor or an optional metric that gave nothing in a task gets no column there."""
    may_be_absent: set[str] = set()
    for run_settings in view.plan.run_settings:
        may_be_absent.update(monitors.headline(run_settings.monitors))
        may_be_absent.update(metric.name for metric in run_settings.rules.metrics if metric.optional)
    may_be_absent -= set(asked)
    measured = {(group.task, group.metric) for group in groups if group.samples}
    blocks: dict[tuple[int, str], list[SampleGroup]] = {}
    for group in groups:
        if group.metric not in may_be_absent or (group.task, group.metric) in measured:
            blocks.setdefault((group.point.task, group.info.by or ""), []).append(group)
    return [blocks[key] for key in sorted(blocks)]


def _sheet(view: ResultsView, groups: Sequence[SampleGroup]) -> Sheet:
    task = view.plan.tasks[groups[0].point.task]
    lines: dict[str, dict[str, SampleGroup]] = {}
    with_rows = {id(group.point) for group in groups if group.samples and group.info.by}
    for group in groups:
        if group.samples or id(group.point) not in with_rows:  # a table that is absent adds no row beside others
            lines.setdefault(repr([group.site, group.params]), {})[group.metric] = group
    units = {group.metric: group.info.unit for group in groups}
    medians = {name: [median(g.values).value for g in groups if g.metric == name and g.samples] for name in units}
    typical_values = {name: typical(medians[name], unit) for name, unit in units.items()}
    used = {name for group in groups for name in group.params}
    labels = []
    rows = []
    for line in lines.values():
        first = next(iter(line.values()))
        own = {**{name: None for name in task.names if name in used}, **first.params, "site": first.site}
        labels.append(with_commits(own, grouping.own_revisions(view, first)))
        cells = [_cell(line.get(name), typical_values[name]) for name in units]
        rows.append([grouping.passed_text(view, first), *cells, run_warnings.in_brief(first.passed)])
    header = ["passed", *units]
    if any(row[-1] for row in rows):
        header.append("warnings")
    heading = task.name if len(view.plan.tasks) > 1 else ""
    shown_groups = [group for line in lines.values() for group in line.values()]
    return Sheet(heading, labels, header, [row[: len(header)] for row in rows], shown_groups)


def _cell(group: SampleGroup | None, typical_value: float | None) -> str:
    if not group:
        return "-"
    text = "-"
    if group.samples:
        middle = median(group.values)
        text = with_interval(
            middle.value, middle.low, middle.high, group.info.unit, typical_value, is_range=middle.is_range
        )
    text = bounds.marked(text, group.bound)
    return f"{text} (n={len(group.samples)})" if len(group.samples) < len(group.passed) else text


def _notes(sheets: Sequence[Sheet], of_results: ResultNotes) -> list[str]:
    groups = [group for sheet in sheets for group in sheet.groups]
    found = []
    if words := legend(median(group.values) for group in groups if len(set(group.values)) > 1):
        found.append(words)
    if any(group.bound for group in groups):
        found.append(bounds.NOTE)
    if any(len(group.samples) < len(group.passed) for group in groups):
        found.append(_FEWER_VALUES)
    columns = {name for sheet in sheets for name in sheet.header}
    return found + of_results.precision + of_results.runs.lines(columns)


def summary_text(view: ResultsView, *, fit: int | None = None, brief: bool = False) -> str:
    shown, search_notes = table_points(view)
    groups = list(grouping.groups(shown, default_metrics(view, brief)))
    return text(view, groups, fit=fit, brief=brief, order_notes=search_notes)


def text(
    view: ResultsView,
    groups: Sequence[SampleGroup],
    *,
    fit: int | None = None,
    asked: Collection[str] = (),
    brief: bool = False,
    order_notes: Sequence[str] = (),
    of_results: ResultNotes | None = None,
) -> str:
    """A table per sheet. A `brief` one sums up a large sweep. `of_results` is by default that of the view."""
    parts = []
    sheets = []
    for block in _blocks(view, groups, asked):
        if brief and len(block) > _CLOSING_ROWS * len({group.metric for group in block}):
            parts.append(_overview(view, block, fit))
        else:
            sheet = _sheet(view, block)
            sheets.append(sheet)
            parts.append(point_table(sheet.heading, sheet.labels, sheet.header, sheet.rows, fit))
    notes = [*order_notes, *_notes(sheets, of_results or result_notes(view))]
    return "\n".join(parts) + "".join(f"{printable(note)}\n" for note in notes)


def marked_up(
    view: ResultsView,
    groups: Sequence[SampleGroup],
    form: str,
    asked: Collection[str],
    order_notes: Sequence[str] = (),
    of_results: ResultNotes | None = None,
) -> str:
    """In LaTeX, headings and notes are comments, since a paper has its own captions."""
    parts = []
    sheets = [_sheet(view, block) for block in _blocks(view, groups, asked)]
    write = markup.latex if form == "latex" else markup.markdown

    def aside(line: str) -> str:
        return f"% {markup.latex_text(line)}\n" if form == "latex" else f"{markup.markdown_text(line)}\n"

    for sheet in sheets:
        columns = label_columns(sheet.labels)
        cells = [[*own, *row] for *own, row in zip(*columns.values(), sheet.rows, strict=True)]
        if sheet.heading:
            parts.append(aside(sheet.heading))
        parts.append(write([*columns, *sheet.header], cells, len(columns)))
    notes = [*order_notes, *_notes(sheets, of_results or result_notes(view))]
    return "\n".join([*parts, *map(aside, notes)])


def _overview(view: ResultsView, groups: Sequence[SampleGroup], fit: int | None) -> str:
    """Where each metric lies over all of a task's points, and which points are the extremes."""
    rows = []
    for name, unit in {group.metric: group.info.unit for group in groups}.items():
        points = [(median(group.values).value, group) for group in groups if group.metric == name and group.samples]
        if not points:
            continue
        low, lowest = min(points, key=lambda pair: pair[0])
        high, highest = max(points, key=lambda pair: pair[0])
        middle = median([value for value, _ in points]).value
        bound = bounds.combined(group.bound for _, group in points)
        rows += [
            [name, "lowest", label(lowest.params), bounds.marked(readable(low, unit), lowest.bound)],
            ["", "median", f"of {len(points):,}", bounds.marked(readable(middle, unit), bound)],
            ["", "highest", label(highest.params), bounds.marked(readable(high, unit), highest.bound)],
        ]
    heading = f"{groups[0].task}: {counted(len({id(group.point) for group in groups}), 'point')}"
    text = table(["metric", "", "point", "median"], rows, 3, fit) if rows else ""
    return _headed(heading, f"{text}For every point: benchyard summary {shlex.quote(str(view.path))}\n")
