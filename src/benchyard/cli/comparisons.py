"""Comparisons, laid out for a terminal or a pull request."""

from collections.abc import Sequence

from benchyard.analysis import matching, remarks
from benchyard.analysis.contrast import Comparison
from benchyard.analysis.markup import markdown, markdown_text
from benchyard.analysis.output import printable
from benchyard.analysis.samples import Group, mean
from benchyard.analysis.units import counted, readable
from benchyard.cli.summaries import label_columns
from benchyard.cli.terminal import table

_MOST_FAILURES = 10


def _grid(found: Sequence[Comparison]) -> tuple[str, list[str], list[list[str]], int]:
    """A heading, the header, the rows, and how many columns are labels."""
    columns = label_columns([{**matching.place(each.group), "metric": each.group.metric} for each in found])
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
    heading = f"{', '.join(metrics)}: " + ("new against old" if old else f"against {against or 'the baseline'}")
    header = [*columns, *(("old", "new") if old else ("baseline", "mean")), "change", "95% interval", "verdict"]
    rows = [[*labels, *_cells(each)] for *labels, each in zip(*columns.values(), found, strict=True)]
    return heading, header, rows, len(columns)


def _level(group: Group | None) -> str:
    if not group or not group.of:
        return "-"
    text = readable(mean(group.values), group.kind.unit) if group.samples else "-"
    return text + f" ({len(group.samples)} of {group.of})" * (len(group.samples) < group.of)


def _cells(each: Comparison) -> list[str]:
    change, interval = each.sentence, "-"
    if each.difference is not None:
        change = ("at least " * (each.gap == "bounds" and bool(each.sign))) + each.size()
        why = {"few": "too few runs", "steady": "no spread", "bounds": "only bounds"}
        interval = why[each.gap] if each.gap else each.interval() if each.sign else each.reach(brief=True)
    verdict = "-" if each.gap and not each.sign else each.verdict
    return [_level(each.base), _level(each.group), change, interval, verdict]


def as_text(found: Sequence[Comparison], notes: Sequence[str], fit: int | None) -> str:
    heading, header, rows, labels = _grid(found)
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    if fit and sum(widths) - 2 > fit:  # the two means make way first, as `summary` has them too
        header, *rows = ([*row[:labels], *row[labels + 2 :]] for row in (header, *rows))
    lines = "".join(f"{printable(note)}\n" for note in notes)
    return f"{printable(heading)}\n{table(header, rows, labels, fit)}" + f"\n{lines}" * bool(lines)


def as_markdown(found: Sequence[Comparison], gate: Sequence[str], notes: Sequence[str]) -> str:
    """What is worse comes first, since a reviewer may read no further."""
    heading, header, rows, labels = _grid(sorted(found, key=lambda each: not (each.is_behind or each.gap == "lost")))
    lead = " ".join([f"**{markdown_text(heading)}**: {remarks.tally(found)}.", *map(markdown_text, gate[:1])])
    items = "".join(f"- {markdown_text(note)}\n" for note in notes)
    return f"{lead}\n\n{markdown(header, rows, labels)}" + f"\n{items}" * bool(items)


def gate(found: Sequence[Comparison], failed: Sequence[Comparison], limit: float) -> list[str]:
    percent = f"{limit * 100:g}%"
    if not failed:
        blind = sum(each.gap not in (None, "steady") for each in found)
        rest = f", but {blind:,} of {counted(len(found), 'point')} could not be judged" * bool(blind)
        return [f"The gate passes: nothing is surely worse by more than {percent}{rest}."]
    names = matching.varying([each.group for each in found])
    lines = [f"The gate fails: at {counted(len(failed), 'point')}, a result is lost or worse by more than {percent}."]
    for each in failed[:_MOST_FAILURES]:
        subject = " ".join(filter(None, [matching.named(each.group, {*names, *each.match.axes}), each.group.metric]))
        lines.append(f"  {subject}: {each.sentence}")
    return lines + [f"  ... and {len(failed) - _MOST_FAILURES:,} more"] * (len(failed) > _MOST_FAILURES)
