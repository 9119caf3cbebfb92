"""Comparisons, laid out for a terminal or a pull request."""

from collections.abc import Sequence

from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import bounds
from benchyard.analysis.data.labels import coordinates
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.export.markup import markdown, markdown_text
from benchyard.analysis.stats.summary import median
from benchyard.analysis.wording import comparison_notes
from benchyard.cli.summaries import label_columns
from benchyard.cli.terminal import table
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable

_MOST_NAMED = 4


def _grid(found: Sequence[Comparison]) -> tuple[str, list[str], list[list[str]], int]:
    """A heading, the header, the rows, and how many columns are labels."""
    columns = label_columns([{**coordinates(each.group), "metric": each.group.metric} for each in found])
    if len(set(columns["task"])) == 1:
        del columns["task"]
    metrics = dict.fromkeys(each.group.metric for each in found)
    if len(metrics) == 1:
        del columns["metric"]
    bases = dict.fromkeys(each.match.base_name for each in found if each.base)
    if len(bases) > 1:
        columns["against"] = [each.match.base_name for each in found]
    against = next(iter(bases), "") if len(bases) < 2 else "each point's baseline"
    old = not any(each.match.axes for each in found)
    subject = ", ".join(metrics) if len(metrics) <= _MOST_NAMED else counted(len(metrics), "metric")
    heading = f"{subject}: " + ("new against old" if old else f"against {against or 'the baseline'}")
    header = [*columns, *(("old", "new") if old else ("baseline", "median")), "change", "95% interval", "verdict"]
    rows = [[*labels, *_cells(each)] for *labels, each in zip(*columns.values(), found, strict=True)]
    return heading, header, rows, len(columns)


def _level(group: SampleGroup | None) -> str:
    if not group or not group.run_count:
        return "-"
    text = "-"
    if group.samples:
        text = bounds.marked(readable(median(group.values).value, group.info.unit), group.bound)
    return f"{text} ({len(group.samples)} of {group.run_count})" if len(group.samples) < group.run_count else text


def _cells(each: Comparison) -> list[str]:
    verdict = "-" if each.no_interval and not each.sign else each.verdict
    if each.difference is None:
        return [_level(each.base), _level(each.group), each.sentence, "-", verdict]
    change = each.size()
    if each.bound:
        change = f"at least {change}" if each.sign else bounds.marked(change, "unknown")
    if failed := sum(len(side.failed) for side in (each.group, each.base) if side):
        change += f", but {counted(failed, 'run')} failed"
    if each.no_interval:
        interval = {"few": "too few runs", "steady": "no spread", "bounds": "only bounds"}[each.no_interval]
    else:
        interval = each.interval() if each.sign else each.allowed_range(brief=True)
    return [_level(each.base), _level(each.group), change, interval, verdict]


def as_text(found: Sequence[Comparison], notes: Sequence[str], fit: int | None) -> str:
    heading, header, rows, labels = _grid(found)
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    if fit and sum(widths) - 2 > fit:  # the two medians make way first, as `summary` has them too
        header, *rows = ([*row[:labels], *row[labels + 2 :]] for row in (header, *rows))
    lines = "".join(f"{printable(note)}\n" for note in notes)
    return f"{printable(heading)}\n{table(header, rows, labels, fit)}" + f"\n{lines}" * bool(lines)


def as_markdown(found: Sequence[Comparison], gate: Sequence[str], notes: Sequence[str]) -> str:
    """What is worse comes first, since a reviewer may read no further."""
    heading, header, rows, labels = _grid(
        sorted(found, key=lambda each: not (each.is_surely_worse or each.no_interval == "lost"))
    )
    lead = " ".join([f"**{markdown_text(heading)}**: {comparison_notes.tally(found)}.", *map(markdown_text, gate[:1])])
    items = "".join(f"- {markdown_text(note)}\n" for note in (*gate[1:], *notes))
    text = f"{lead}\n\n{markdown(header, rows, labels)}"
    return f"{text}\n{items}" if items else text
