"""`compare`."""

import re
from typing import TYPE_CHECKING

import click

from benchyard.cli.arguments import deliver, format_by_name, format_option, or_only_results, output_option, where_option
from benchyard.cli.terminal import emit, say, width
from benchyard.errors import InputError, Place, shorten

if TYPE_CHECKING:
    from benchyard.analysis.data.view import ResultsView

_FORMATS = ("table", "json", "jsonl", "csv", "markdown")


def _share(text: str) -> float:
    if not (found := re.fullmatch(r"\s*(?:(\d{1,9}(?:\.\d*)?|\.\d+)\s*%|0)\s*", text)):
        raise InputError(f'"{shorten(text)}" is no percentage. Write it as in 5% or 0.5%.', Place("--fail-if-worse"))
    return float(found[1] or 0) / 100


def _view(given: str | None) -> "ResultsView":
    from benchyard.api.results import open_results

    return open_results(or_only_results(given))._view


@click.command()
@click.argument("first", metavar="[RESULTS | OLD NEW]", required=False, type=click.Path())
@click.argument("second", metavar="", required=False, type=click.Path())
@click.option("--baseline", metavar="EXPRESSION", help="What to compare with, such as 'tool == \"gzip\"'.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Default: all with a direction, and wall_s. May be given several times.",
)
@where_option
@click.option("--fail-if-worse", metavar="PERCENT", help="Exit 1 if a point is worse by more, or the runs cannot tell.")
@format_option(*_FORMATS, default=None, shown="by the name after -o, or else table")
@output_option
def compare(
    first: str | None,
    second: str | None,
    baseline: str | None,
    metrics: tuple[str, ...],
    where: str | None,
    fail_if_worse: str | None,
    form: str | None,
    output: str | None,
) -> int:
    """Say what is better, by how much, and how sure that is.

    Each argument is a campaign file or a results folder, with @TAG for a tagged state.

    \b
      benchyard compare RESULTS                        variants against the best of them
      benchyard compare RESULTS --baseline 'n == 1'    each point against its baseline
      benchyard compare OLD NEW --fail-if-worse 5%     point by point, as a gate
    """
    from benchyard.analysis.comparisons import compare_results, gate
    from benchyard.analysis.export.formats import FORMATS
    from benchyard.analysis.wording import comparison_notes
    from benchyard.cli import comparisons as layout

    limit = None if fail_if_worse is None else _share(fail_if_worse)
    form = form or format_by_name(output, _FORMATS)
    against_best = second is None and baseline is None
    if limit is not None and against_best:
        raise InputError("worse than what? Give OLD and NEW, or a --baseline.", Place("--fail-if-worse"))
    old, view = (None, _view(first)) if second is None else (_view(first), _view(second))
    found = compare_results.compare(view, metrics, baseline, old=old, where=where)
    if not found:
        raise InputError("there are no two points to compare here. To compare with other results, give OLD and NEW.")
    sets_baseline = old is not None and gate.is_new_baseline(old, view)
    ruled = None if limit is None else gate.check(found, limit, sets_baseline)
    gate_lines = ruled.lines() if ruled else []
    lines = comparison_notes.notes(found, view, old)

    if form in FORMATS:
        deliver(FORMATS[form]([each.row() for each in found]), output)
        for line in lines:
            say(line)
    elif form == "markdown":
        deliver(layout.as_markdown(found, gate_lines, lines).encode(), output)
    elif output in (None, "-"):
        emit(layout.as_text(found, lines, width()))
    else:
        deliver(layout.as_text(found, lines, None).encode(), output)
    for line in gate_lines:
        say(line)
    return 1 if ruled and not ruled.passes else 0
