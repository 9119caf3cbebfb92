"""The work of `benchyard hosts` and of `Results.hosts`."""

from typing import Any

from benchyard.analysis.acceptance.verdicts import VERDICTS, Acceptance
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.export.formats import FORMATS
from benchyard.analysis.wording.hosts_answer import doubts
from benchyard.api.opening import narrowed_view
from benchyard.api.printout import Printout
from benchyard.api.table import Table
from benchyard.display import host_verdicts as layout
from benchyard.errors import InputError, Place, unknown
from benchyard.text import hostlist

_SHOWN_FIELDS = ("kind", "hosts", "verdict", "message")


class HostTable(Table):
    """One dict for each host, and for each link that did not pass. The worst come first."""

    def __init__(self, view: ResultsView, verdict: str | None = None, where: str | None = None) -> None:
        if view.has_sources:
            raise InputError("this works on one results folder. Open that by itself, with no name.")
        if verdict is not None and verdict not in VERDICTS:
            raise InputError(unknown("verdict", verdict, VERDICTS), Place("--verdict"))
        view = narrowed_view(view, where)
        self._verdict = verdict
        self._acceptance = Acceptance(view)
        is_unfinished = view.has("pending", "running")
        if not self._acceptance.verdicts and not is_unfinished:
            advice = "Give a task `params: {node: {hosts: each}}`, or put `expect` on a metric that has `by: host`."
            raise InputError(f"these results do not test hosts. {advice}")
        self.verdicts = [found for found in self._acceptance.verdicts if verdict in (None, found.name)]
        notes = doubts(self._acceptance)
        if is_unfinished:
            notes.append("Some runs have not ended, so this may still change.")
        super().__init__((found.row() for found in self.verdicts), notes, _SHOWN_FIELDS)

    def range(self) -> str:
        """The bad hosts, or those with the verdict that was asked for, as in `node[03,17-18]`. It may be empty."""
        name = self._verdict or "bad"
        hosts = [found for found in self.verdicts if found.name == name and not found.is_link]
        for found in hosts:
            if found.is_ambiguous:
                problem = f"several sites have a host named {found.hosts[0]}, and a range cannot tell them apart."
                raise InputError(f"""{problem} Choose one, as in --where 'site == "{found.site}"'.""")
        return hostlist.fold(found.subject for found in hosts)

    def range_notes(self) -> list[str]:
        """What a reader of only the range must know."""
        return self.notes if self._verdict else [*self.notes, *layout.left_out_of_range(self.verdicts)]

    def plot(self) -> Any:
        """The charts of `benchyard hosts -o`, as an Altair object."""
        from benchyard.analysis.charts.host_charts import host_figures, side_by_side

        figures = host_figures(self._acceptance)
        if not figures:
            raise InputError("there is nothing to draw, as no metric has values from two hosts or pairs.")
        return side_by_side(figures)


def printout(table: HostTable, form: str, fit: int | None) -> Printout:
    if form == "range":
        hosts = table.range()
        return Printout(f"{hosts}\n" if hosts else "", table.range_notes())
    if form in FORMATS:
        return Printout(FORMATS[form](table), table.notes)
    return Printout(layout.as_text(table.verdicts, fit), table.notes)


def picture(table: HostTable, file: str) -> bytes:
    from benchyard.analysis.charts import pictures

    return pictures.render(table.plot(), file)
