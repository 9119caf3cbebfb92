"""A history, laid out for a terminal: what got worse, the other changes, and then the values."""

from collections import Counter
from collections.abc import Iterator, Sequence

from benchyard.analysis.data.revisions import date_of, subject_of
from benchyard.history import notes
from benchyard.history.entries import HistoryEntry
from benchyard.history.events import Event, SeriesChange
from benchyard.history.series import History, MetricSeries
from benchyard.text.printable import printable
from benchyard.text.terminal_tables import table
from benchyard.text.units import counted, readable, typical

CHANGE_HEADER = ("series", "before", "after", "change", "95% interval", "verdict")
_MOST_EVENTS = 20
_MOST_CHANGES_OF_EVENT = 10
_MOST_CONDITIONS = 8
# Up to this many series get a column each, with their latest values. More get a row each.
_MOST_COLUMNS = 4
_MOST_ENTRIES = 40
_MOST_SERIES = 40


def as_text(history: History, events: Sequence[Event], fit: int | None) -> str:
    parts = [_line(tally(history, events))]
    parts += [_event_text(event, history.over, fit) for event in events[:_MOST_EVENTS]]
    if len(events) > _MOST_EVENTS:
        left_out = sum(len(event.changes) for event in events[_MOST_EVENTS:])
        parts.append(_line(f"... and {counted(left_out, 'more change')}. --format json lists them all."))
    if len(history.series) <= _MOST_COLUMNS:
        parts.append(_values_text(history, fit))
    else:
        parts.append(_overview_text(history, events, fit))
    if below := "".join(map(_line, notes.series_notes(history))):
        parts.append(below)
    return "\n".join(parts)


def _line(text: str) -> str:
    return printable(text).replace("\n", "\\n") + "\n"


def tally(history: History, events: Sequence[Event]) -> str:
    length = counted(max(len(series.entries) for series in history.series), history.entry_noun)
    subject = f"{len(history.series):,} series over {length}"
    if history.over is not None:
        subject += f" of {history.over}"
    if not any(series.findings.levels for series in history.series):
        return f"{subject}: too few values to look for changes."
    verdicts = Counter(found.verdict for event in events for found in event.changes)
    wording = {"worse": "for the worse", "better": "for the better", "changed": "in a metric with no direction"}
    counts = [f"{counted(verdicts[name], 'change')} {words}" for name, words in wording.items() if verdicts[name]]
    return f"{subject}: {', '.join(counts) or 'no change found'}."


def _event_text(event: Event, over: str | None, fit: int | None) -> str:
    rows = [change_cells(found) for found in event.changes[:_MOST_CHANGES_OF_EVENT]]
    text = _line(event_heading(event, over)) + table(CHANGE_HEADER, rows, 1, fit)
    return text + "".join(map(_line, remarks(event, over)))


def event_heading(event: Event, over: str | None) -> str:
    verdicts = dict.fromkeys(found.verdict for found in event.changes)
    what = " and ".join(verdicts).capitalize()
    if event.is_gradual:
        first, *_, last = event.possible_entries()
        heading = f"{what} gradually, from {notes.entry_name(first, over)} to {notes.entry_name(last, over)}"
    else:
        heading = f"{what} at {notes.entry_name(event.entry, over)}"
    return f"{heading}: {len(event.changes):,} series together" if len(event.changes) > 1 else heading


def change_cells(found: SeriesChange) -> list[str]:
    series, change = found
    before = change.before.value
    after = change.after.value
    ratio = change.ratio
    if not change.before.noise:
        interval = "no noise"
    elif ratio and ratio.low is not None and ratio.high is not None and before > 0:
        interval = f"{notes.percent(ratio.low)} to {notes.percent(ratio.high)}"
    else:
        interval = "-"
    unit = series.info.unit
    size = notes.change_text(series, before, after)
    return [series.name, readable(before, unit), readable(after, unit), size, interval, found.verdict]


def remarks(event: Event, over: str | None) -> Iterator[str]:
    if len(event.changes) > _MOST_CHANGES_OF_EVENT:
        yield f"... and {len(event.changes) - _MOST_CHANGES_OF_EVENT:,} more."
    possible = event.possible_entries()
    if not event.is_gradual and len(possible) - len(event.gaps()) > 1:
        first = notes.entry_name(possible[0], over)
        yield f"The noise leaves its place open, from {first} to {notes.entry_name(possible[-1], over)}."
    if gap_note := notes.gap_note(event, over):
        yield gap_note
    if conditions := event.conditions(over):
        yield f"Also changed then: {notes.some_of(conditions, _MOST_CONDITIONS)}."


def _values_text(history: History, fit: int | None) -> str:
    """A row for each entry, and a column for each series."""
    every_entry = {entry.key: entry for series in history.series for entry in series.entries}
    entries = sorted(every_entry.values(), key=lambda entry: entry.order)
    shown = entries[-_MOST_ENTRIES:]
    # Over snapshots, each series may follow a branch of its own.
    commits = {(entry.key, entry.revision) for series in history.series for entry in series.entries}
    has_commits = len(commits) == len(entries) and any(entry.revision for entry in shown)

    header = [history.over or "snapshot"]
    if has_commits:
        header += ["date", "subject"]
    columns = [_value_cells(series) for series in history.series]
    rows = [[*_entry_cells(entry, has_commits), *(cells.get(entry.key, "") for cells in columns)] for entry in shown]
    text = table([*header, *(series.name for series in history.series)], rows, len(header), fit)
    if len(shown) < len(entries):
        text += _line(f"These are the last {len(shown)} of {len(entries):,}. `-o trend.png` draws them all.")
    return text


def _entry_cells(entry: HistoryEntry, has_commits: bool) -> list[str]:
    if not has_commits:
        return [entry.label]
    return (
        [entry.label, date_of(entry.revision), subject_of(entry.revision)] if entry.revision else [entry.label, "", ""]
    )


def _value_cells(series: MetricSeries) -> dict[str, str]:
    """By the entry's key. The first value after a step up or down is marked."""
    unit = series.info.unit
    like = typical(map(series.value_at, series.measured), unit)
    cells = [readable(middle.value, unit, like) if middle else "no result" for middle in series.medians]
    for change in series.findings.changes:
        if not change.is_gradual:
            size = notes.change_text(series, change.before.value, change.after.value)
            cells[change.index] = f"({size}) {cells[change.index]}"
    return {entry.key: cell for entry, cell in zip(series.entries, cells, strict=True)}


def _overview_text(history: History, events: Sequence[Event], fit: int | None) -> str:
    """A row for each series, with those that changed first."""
    changed = [found.series for event in events for found in event.changes]
    shown = list(dict.fromkeys([*changed, *history.series]))[:_MOST_SERIES]
    rows = []
    for series in shown:
        unit = series.info.unit
        levels = series.findings.levels
        row = [series.name, f"{len(series.measured):,}"]
        if levels:
            row += [readable(levels[0].value, unit), readable(levels[-1].value, unit), str(len(levels) - 1)]
        else:
            row += ["-", "-", "-"]
        rows.append([*row, readable(series.value_at(series.measured[-1]), unit)])
    text = table(["series", "values", "first level", "latest level", "changes", "last value"], rows, 1, fit)
    if len(shown) < len(history.series):
        text += _line(f"... and {len(history.series) - len(shown):,} more.")
    return text + _line(f"To see the values themselves, choose up to {_MOST_COLUMNS} series with --where and --metric.")
