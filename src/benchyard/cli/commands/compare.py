"""`benchyard compare`."""

import click

from benchyard.cli import exit_status
from benchyard.cli.arguments import (
    compared_metrics_option,
    format_by_name,
    format_option,
    output_option,
    share_of,
    where_option,
)
from benchyard.cli.terminal import deliver, is_stdout, say_all, width
from benchyard.errors import InputError, Place

_FORMATS = ("table", "json", "jsonl", "csv", "markdown", "html")


@click.command()
@click.argument("first", metavar="[RESULTS | OLD NEW]", required=False, type=click.Path())
@click.argument("second", metavar="", required=False, type=click.Path())
@click.option("--baseline", metavar="EXPRESSION", help="What to compare with, such as 'tool == \"gzip\"'.")
@compared_metrics_option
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

    Each argument is a campaign file or a results folder, with @TAG for a tagged state. OLD and NEW may also be
    two files of Google Benchmark, pytest-benchmark, go test, pyperf, hyperfine, JMH or cargo bench.
    """
    from benchyard.api import comparing
    from benchyard.api.defaults import or_only_results

    limit = None if fail_if_worse is None else share_of(fail_if_worse)
    form = form or format_by_name(output, _FORMATS)
    if limit is not None and second is None and baseline is None:
        raise InputError("worse than what? Give OLD and NEW, or a --baseline.", Place("--fail-if-worse"))
    old = None if second is None else or_only_results(first)
    new = or_only_results(first if second is None else second)
    findings = comparing.find(old, new, baseline, metrics, where, limit)
    if form == "html":
        from benchyard.api import reporting

        options = reporting.ReportOptions(baseline, metrics, where, reporting.folder_of_output(output))
        printout = reporting.comparison_printout(findings, old, new, options)
    else:
        printout = comparing.printout(findings, form, width() if is_stdout(output) else None)
    deliver(printout.data, output)
    say_all(printout.messages)
    return exit_status.FAILED if printout.has_failed else exit_status.OK
