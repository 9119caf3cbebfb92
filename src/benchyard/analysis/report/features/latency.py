"""The section of each task that measures a latency and a throughput under several loads."""

from collections.abc import Iterator

from benchyard.analysis.charts import load_curves
from benchyard.analysis.report.section import ReportSubject, Section

_TITLE = "Latency against throughput"


def sections(subject: ReportSubject) -> Iterator[Section]:
    for task, featured in subject.featured.items():
        curves = load_curves.find_curves(featured)
        if not curves:
            continue
        title = _TITLE if len(subject.featured) == 1 else f"{_TITLE} of {task}"
        if figure := load_curves.figure(curves):
            yield Section(title, figures=[figure])
        else:
            yield Section(title, notes=["There are too many curves for one chart. Choose some with --where."])
