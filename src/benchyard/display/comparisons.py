"""Comparisons, laid out for a terminal or a pull request."""

from collections.abc import Sequence

from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import bounds
from benchyard.analysis.data.labels import coordinates
from benchyard.analysis.data.revisions import describe, with_commits
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.export.markup import markdown, markdown_text
from benchyard.analysis.stats.summary import median
from benchyard.analysis.wording.baseline_answer import worst_first
from benchyard.display import answers
from benchyard.display.summaries import label_columns
from benchyard.text.printable import printable
from benchyard.text.terminal_tables import table
from benchyard.text.units import counted, readable

_MOST_NAMED = 4


def _grid(comparisons: Sequence[Comparison]) -> tuple[str, list[str], list[list[str]], int]:
    """A heading, the header, the rows, and how many columns are labels."""
    groups = [comparison.group for comparison in comparisons]
    columns = label_columns(
        [{**with_commits(coordinates(group), group.revisions), "metric": group.metric} for group in groups]
    )
    if len(set(columns["task"])) == 1:
        del columns["task"]
    metrics = dict.fromkeys(comparison.group.metric for comparison in comparisons)
    if len(metrics) == 1:
        del columns["metric"]
    bases = dict.fromkeys(comparison.match.base_name for comparison in comparisons if comparison.base)
    if len(bases) > 1:
        columns["against"] = [comparison.match.base_name for comparison in comparisons]
    against = next(iter(bases), "") if len(bases) < 2 else "each point's baseline"
    is_old_against_new = not any(comparison.match.axes for comparison in comparisons)
    subject = ", ".join(metrics) if len(metrics) <= _MOST_NAMED else counted(len(metrics), "metric")
    heading = f"{subject}: " + ("new against old" if is_old_against_new else f"against {against or 'the baseline'}")
    base_groups = filter(None, (comparison.base for comparison in comparisons))
    base_revisions = {revision for group in base_groups for revision in group.revisions.values()}
    if len(base_revisions) == 1:
        heading += f" ({describe(base_revisions.pop())})"
    header = [
        *columns,
        *(("old", "new") if is_old_against_new else ("baseline", "median")),
        "change",
        "95% interval",
        "verdict",
    ]
    rows = [[*labels, *_cells(comparison)] for *labels, comparison in zip(*columns.values(), comparisons, strict=True)]
    return heading, header, rows, len(columns)


def _level(group: SampleGroup | None) -> str:
    if not group or not group.run_count:
        return "-"
    text = "-"
    if group.samples:
        text = bounds.marked(readable(median(group.values).value, group.info.unit), group.bound)
    return f"{text} ({len(group.samples)} of {group.run_count})" if len(group.samples) < group.run_count else text


def _cells(comparison: Comparison) -> list[str]:
    verdict = "-" if comparison.no_interval and not comparison.sign else comparison.verdict
    if comparison.difference is None:
        return [_level(comparison.base), _level(comparison.group), comparison.sentence, "-", verdict]
    change = comparison.size()
    if comparison.bound:
        change = f"at least {change}" if comparison.sign else bounds.marked(change, "unknown")
    if failed := sum(len(side.failed) for side in (comparison.group, comparison.base) if side):
        change += f", but {counted(failed, 'run')} failed"
    if comparison.no_interval:
        interval = {"few": "too few runs", "steady": "exact", "bounds": "only bounds"}[comparison.no_interval]
    else:
        interval = comparison.interval() if comparison.sign else comparison.allowed_range(brief=True)
    return [_level(comparison.base), _level(comparison.group), change, interval, verdict]


def as_text(comparisons: Sequence[Comparison], notes: Sequence[str], fit: int | None) -> str:
    heading, header, rows, labels = _grid(comparisons)
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    if fit and sum(widths) - 2 > fit:  # the two medians make way first, as `summary` has them too
        header, *rows = ([*row[:labels], *row[labels + 2 :]] for row in (header, *rows))
    text = f"{printable(heading)}\n{table(header, rows, labels, fit)}"
    if notes:
        text += "\n" + "".join(f"{printable(note)}\n" for note in notes)
    return text


def as_markdown(
    comparisons: Sequence[Comparison], answer: Sequence[str], gate: Sequence[str], notes: Sequence[str]
) -> str:
    """The answer, the gate's outcome, and the table. What is worse comes first: a reviewer may read no further."""
    heading, header, rows, labels = _grid(worst_first(comparisons))
    text = answers.as_markdown(answer)
    if gate:
        text += f"**{markdown_text(gate[0])}**\n\n{answers.as_markdown(gate[1:])}"
    text += f"**{markdown_text(heading)}**\n\n{markdown(header, rows, labels)}"
    items = "".join(f"- {markdown_text(note)}\n" for note in notes)
    return f"{text}\n{items}" if items else text
