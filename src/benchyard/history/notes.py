"""What a reader of a history must be told besides its changes."""

from collections.abc import Iterator, Sequence

from benchyard.analysis.changes.noise import FEWEST_VALUES
from benchyard.analysis.data.revisions import describe
from benchyard.history.entries import HistoryEntry
from benchyard.history.events import Event
from benchyard.history.series import History, MetricSeries
from benchyard.text.units import counted, readable

_MOST_NAMED = 4


def listed(series: Sequence[MetricSeries]) -> str:
    return some_of([one.name for one in series])


def some_of(texts: Sequence[str], most: int = _MOST_NAMED) -> str:
    """The first few, and how many more there are."""
    shown = "; ".join(texts[:most])
    return f"{shown}; and {len(texts) - most:,} more" if len(texts) > most else shown


def entry_name(entry: HistoryEntry, over: str | None) -> str:
    """Such as `night-18`, or `rev=3f2a91c (2026-03-01 Cache the table)`."""
    if over is None:
        return entry.label
    name = f"{over}={entry.label}"
    return f"{name} ({describe(entry.revision)})" if entry.revision else name


def gap_note(event: Event, over: str | None) -> str | None:
    gaps = event.gaps()
    if not gaps or event.is_gradual:
        return None
    names = some_of([entry_name(entry, over) for entry in gaps])
    return f"The change may lie at {names}, which {'has' if len(gaps) == 1 else 'have'} no result."


def series_notes(history: History) -> Iterator[str]:
    """Of series that are too short, whose last value is odd or missing, or whose values are inexact."""
    if too_short := [series for series in history.series if not series.findings.levels]:
        advice = "Each `run` that measures again adds one, as `run --fresh` does."
        if history.over is not None:
            advice = "`benchyard compare` can judge so few."
        elif name := _range_parameter(too_short[0]):
            advice = f"To go along the commits, add --over {name}."
        yield f"Too few values to look for changes, which takes {FEWEST_VALUES}: {listed(too_short)}. {advice}"

    if odd := [_odd_last_value(series) for series in history.series if series.findings.last_stands_out]:
        yield f"The last value stands out, but may be an outlier: {some_of(odd)}. The next values will tell."
    if missing := [series for series in history.series if not series.medians[-1]]:
        yield f"The last {history.entry_noun} has no result: {listed(missing)}."
    if bounds := [series for series in history.series if series.has_bounds]:
        yield f"Some values are only bounds, so a change may be one in what could be measured: {listed(bounds)}."
    if history.lost_plans:
        lost = counted(history.lost_plans, "earlier plan")
        yield f"{lost} under definitions/ cannot be read. Runs whose settings or inputs differed then are left out."


def _range_parameter(series: MetricSeries) -> str | None:
    revisions = series.entries[-1].definition.revisions
    return next((name for name, revision in revisions.items() if revision.in_range), None)


def _odd_last_value(series: MetricSeries) -> str:
    value = readable(series.value_at(series.measured[-1]), series.info.unit)
    return f"{series.name} is {value} against {readable(series.findings.levels[-1].value, series.info.unit)}"


def change_text(series: MetricSeries, before: float, after: float) -> str:
    """Such as `+4.1%`; or the difference, such as `+3 B`, where a share would say nothing."""
    if before > 0 and after >= 0:
        return percent(after / before)
    return f"{'+' if after > before else '-'}{readable(abs(after - before), series.info.unit)}"


def percent(ratio: float) -> str:
    """A ratio as a change. A small one keeps two digits, and a large one is a factor."""
    if ratio >= 10:
        return f"x{readable(float(f'{ratio:.3g}'))}"
    share = (ratio - 1) * 100
    return f"{share:+.2g}%" if abs(share) < 1 else f"{share:+.1f}%"
