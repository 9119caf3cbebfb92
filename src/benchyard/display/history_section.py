"""A history, laid out as a section of the report."""

from collections.abc import Sequence

from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.quantities import Labels
from benchyard.analysis.data.where import Where
from benchyard.analysis.report import tables
from benchyard.analysis.report.section import ReportSubject, Section, SectionTable
from benchyard.display import history as layout
from benchyard.errors import InputError
from benchyard.history import chart, notes
from benchyard.history.events import Event, events_of
from benchyard.history.series import History, MetricSeries, read_history
from benchyard.history.timeline import Timeline
from benchyard.store.folder import Folder
from benchyard.text.values import from_json, spell

_MOST_POINTS = 300  # looking for changes in more would slow the report
_MOST_EVENTS_IN_WORDS = 5


def history_section(folder: Folder, subject: ReportSubject, over: str | None, fewest_values: int) -> Section | None:
    """None if no series has so many values."""
    view = subject.view
    # Along a parameter, many points make one series, so none can be left out.
    points = view.points if over else view.points[:_MOST_POINTS]
    where = subject.where
    if where is not None and Where(view.plan, where, sees_metrics=True).metrics:
        where = None  # it has chosen the points already, and a history takes no metrics in it
    timeline = Timeline()
    folder.journal_state(view.journal_state.position, into=timeline)
    try:
        history = read_history(folder, timeline, subject.metrics, where, over, points)
    except InputError:
        return None  # no run has passed
    if not any(len(series.measured) >= fewest_values for series in history.series):
        return None

    events = events_of(history)
    drawn = chart.drawn_series(history, events)
    small_print = [*chart.legend(history, drawn), *notes.series_notes(history)]
    if len(points) < len(view.points):
        small_print.append(f"This is of the first {len(points)} points. `benchyard history` looks at them all.")
    return Section(
        "History",
        sentences=_sentences(history, events),
        figures=[_figure(history, series) for series in drawn],
        tables=[SectionTable("Changes", _change_columns(history, events))] if events else [],
        notes=small_print,
        tables_first=True,
    )


def _sentences(history: History, events: Sequence[Event]) -> list[str]:
    lines = [layout.tally(history, events)]
    for event in events[:_MOST_EVENTS_IN_WORDS]:
        largest = event.changes[0]
        _, before, after, size, *_ = layout.change_cells(largest)
        heading = layout.event_heading(event, history.over)
        lines.append(f"{heading}. {_name(largest.series)} went from {before} to {after} ({size}).")
        lines += [f"  {remark}" for remark in layout.remarks(event, history.over)]
    return lines


def _name(series: MetricSeries) -> str:
    """Such as `wall_s of size=10`."""
    point = series.name.removesuffix(series.metric).strip()
    return f"{series.metric} of {point}" if point else series.metric


def _labels(series: MetricSeries) -> Labels:
    params = {name: spell(from_json(value)) for name, value in series.params.items()}
    return {"task": series.task, **params, "site": series.site}


def _figure(history: History, series: MetricSeries) -> Figure:
    along = "over snapshots" if history.over is None else f"along {history.over}"
    note = f"{series.info.better.capitalize()} is better." if series.info.better else ""
    return Figure(f"{_name(series)}, {along}", note, chart.panel(series), labels=_labels(series))


def _change_columns(history: History, events: Sequence[Event]) -> list[tables.Column]:
    changes = [found for event in events for found in event.changes]
    places = [notes.entry_name(event.entry, history.over) for event in events for _ in event.changes]
    cells = [dict(zip(layout.CHANGE_HEADER, layout.change_cells(found), strict=True)) for found in changes]
    units = [found.series.info.unit for found in changes]
    return [
        *tables.label_columns([_labels(found.series) for found in changes]),
        tables.text_column("metric", [found.series.metric for found in changes], heads_row=True),
        tables.text_column("at", places),
        tables.mixed_unit_column("before", [found.change.before.value for found in changes], units),
        tables.mixed_unit_column("after", [found.change.after.value for found in changes], units),
        tables.text_column("change", [row["change"] for row in cells]),
        tables.text_column("95% interval", [row["95% interval"] for row in cells]),
        tables.text_column("verdict", [found.verdict for found in changes], badge=True),
    ]
