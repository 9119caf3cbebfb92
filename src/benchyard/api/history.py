"""The work of `benchyard history` and of `Results.history`."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchyard.analysis.charts import pictures
from benchyard.analysis.export.formats import FORMATS
from benchyard.api.opening import locate
from benchyard.api.printout import Printout
from benchyard.api.table import Table
from benchyard.display import history as layout
from benchyard.history import notes
from benchyard.history.events import events_of
from benchyard.history.gate import HistoryGate, loss_lines
from benchyard.history.series import read_history
from benchyard.history.timeline import Timeline
from benchyard.store.accepted import read_accepted, store_accepted
from benchyard.store.folder import Folder


@dataclass(frozen=True)
class SeriesChoice:
    """Which series to follow, as --metric, --where and --over say."""

    metrics: Sequence[str]
    where: str | None
    over: str | None


class HistoryReport:
    """A results folder's history, in each form that users can ask for."""

    def __init__(self, folder: Folder, until: int | None, choice: SeriesChoice) -> None:
        """It ends after `until` records of the journal, or with the last."""
        timeline = Timeline()
        folder.journal_state(until, into=timeline)
        self._folder = folder
        self._history = read_history(folder, timeline, choice.metrics, choice.where, choice.over)
        self._events = events_of(self._history)

    @classmethod
    def of_path(cls, path: str, choice: SeriesChoice) -> "HistoryReport":
        folder, tag = locate(path)
        return cls(folder, None if tag is None else folder.tagged(tag).position, choice)

    def changes(self) -> Table:
        """Series by series, each with its oldest change first."""
        history = self._history
        rows = [series.row(change) for series in history.series for change in series.findings.changes]
        gap_notes = filter(None, (notes.gap_note(event, history.over) for event in self._events))
        return Table(rows, [*gap_notes, *notes.series_notes(history)])

    def printout(self, form: str, fit: int | None) -> Printout:
        if form not in FORMATS:
            return Printout(layout.as_text(self._history, self._events, fit))
        changes = self.changes()
        return Printout(FORMATS[form](changes), changes.notes)

    def picture(self, file: str) -> bytes:
        from benchyard.history.chart import history_chart

        return pictures.render(history_chart(self._history, self._events), file)

    def gate(self, limit: float | None, accept: bool) -> Printout:
        """With `accept`, the losses of at least the share `limit`, or all, are first accepted."""
        gate = HistoryGate(self._history, read_accepted(self._folder))
        lines = []
        if accept:
            losses = gate.losses(limit or 0)
            store_accepted(self._folder, gate.accept(losses))
            lines.append(
                "Accepted as the level to compare with from now on:" if losses else "There is nothing to accept."
            )
            lines += loss_lines(losses)
        if limit is None:
            return Printout("", lines)
        return Printout("", [*lines, *gate.lines(limit)], has_failed=bool(gate.losses(limit)))
