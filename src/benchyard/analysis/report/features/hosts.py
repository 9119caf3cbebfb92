"""The section on hosts and pairs, for a campaign that tests them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from benchyard.analysis.report import tables
from benchyard.analysis.report.section import ReportSubject, Section, SectionTable

if TYPE_CHECKING:
    from benchyard.analysis.acceptance.verdicts import Acceptance

_MOST_ROWS = 2000


def sections(subject: ReportSubject) -> Iterator[Section]:
    view = subject.view
    if not view.may_test_hosts:
        return
    from benchyard.analysis.acceptance.verdicts import Acceptance
    from benchyard.analysis.charts.host_charts import charted_tests, host_figures

    for source, own in (view.sources() or {"": view}).items():
        acceptance = Acceptance(own)
        figures = host_figures(acceptance)
        verdicts = _verdict_tables(acceptance)
        if not figures and not verdicts:
            continue
        replaced = []
        for test in charted_tests(acceptance):
            is_only_one = sum((other.task, other.metric) == (test.task, test.metric) for other in acceptance.tests) == 1
            if is_only_one and not source:
                replaced += [one for one in subject.featured.get(test.task, ()) if one.name == test.metric]
        yield Section(f"Hosts of {source}" if source else "Hosts", figures=figures, tables=verdicts, replaces=replaced)


def _verdict_tables(acceptance: "Acceptance") -> list[SectionTable]:
    verdicts = [verdict for verdict in acceptance.verdicts if verdict.name != "good"]
    if not verdicts:
        return []
    title = "Hosts and links that did not pass"
    if len(verdicts) > _MOST_ROWS:
        title += f": the first {_MOST_ROWS:,} of {len(verdicts):,}"
        verdicts = verdicts[:_MOST_ROWS]
    columns = [
        tables.text_column("host or link", [verdict.subject for verdict in verdicts]),
        tables.text_column("verdict", [verdict.name for verdict in verdicts]),
        tables.text_column("reason", [verdict.reason for verdict in verdicts], longest=500, wraps=True),
    ]
    return [SectionTable(title, columns)]
