"""The section of the tasks that have a `service`."""

import statistics
from collections.abc import Iterator, Sequence

from benchyard.analysis.data.service_starts import ServiceStarts, service_starts
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.report import tables
from benchyard.analysis.report.section import ReportSubject, Section, SectionTable
from benchyard.model.plan import Plan, Point
from benchyard.text.units import counted, readable
from benchyard.text.values import from_json, spell

_NOTE = (
    "A start-up time is a median, with the range of the starts. It lasts until the service is ready, and is no part of "
    "wall_s. The service's output is in service.log, in the folder of each run."
)


def sections(subject: ReportSubject) -> Iterator[Section]:
    views = subject.view.sources() or {"": subject.view}
    for name, view in views.items():
        has_service = any(task.has_service for task in view.plan.tasks)
        if has_service and (services := service_starts(view)):
            yield _section(f"Services of {name}" if name else "Services", view, services)


def _section(title: str, view: ResultsView, services: Sequence[ServiceStarts]) -> Section:
    times_s = [time_s for service in services for time_s in service.start_times_s]
    runs = counted(sum(service.run_count for service in services), "run")
    sentences = []
    if times_s:
        typical = readable(statistics.median(times_s), "s")
        sentences.append(
            f"The service was started {counted(len(times_s), 'time')} for {runs}. The median start took {typical}."
        )
    failed = sum(service.failed_run_count for service in services)
    warnings = [f"{counted(failed, 'run')} failed because the service did not start, or died."] if failed else []

    medians_s = [statistics.median(service.start_times_s) if service.start_times_s else None for service in services]
    shortest_s = [min(service.start_times_s, default=None) for service in services]
    longest_s = [max(service.start_times_s, default=None) for service in services]
    columns = [
        *tables.label_columns([_shared_labels(view.plan, service.points) for service in services]),
        tables.number_column("starts", None, [len(service.start_times_s) for service in services]),
        tables.number_column("start-up time", "s", medians_s, digits=3, lows=shortest_s, highs=longest_s),
        tables.number_column("runs", None, [service.run_count for service in services]),
        tables.number_column("runs that it failed", None, [service.failed_run_count for service in services]),
        tables.text_column("log in run", [service.logged_in for service in services]),
    ]
    return Section(title, sentences, warnings, tables=[SectionTable("Starts", columns)], notes=[_NOTE])


def _shared_labels(plan: Plan, points: Sequence[Point]) -> dict[str, str]:
    """The task, the site and the parameters on which all of a service's points agree."""
    all_labels = []
    for point in points:
        params = {name: spell(from_json(value)) for name, value in plan.params(point).items()}
        all_labels.append({"task": plan.tasks[point.task].name, "site": point.site, **params})
    return {
        name: text for name, text in all_labels[0].items() if all(labels.get(name) == text for labels in all_labels)
    }
