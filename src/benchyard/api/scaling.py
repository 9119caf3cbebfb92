"""The work of `benchyard scaling` and of `Results.scaling`."""

from typing import Any

from benchyard.analysis.charts import pictures
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.export.formats import FORMATS
from benchyard.analysis.scaling import figures, sentences
from benchyard.analysis.scaling.request import ScalingRequest, studies
from benchyard.api.printout import Printout
from benchyard.api.table import Table
from benchyard.display import scaling as layout

__all__ = ["ScalingRequest", "ScalingTable", "picture", "printout"]


class ScalingTable(Table):
    """One dict for each size of each series. Its `notes` have each law, and where efficiency falls under a half."""

    def __init__(self, view: ResultsView, request: ScalingRequest) -> None:
        self.studies = studies(view, request)
        notes = []
        for study in self.studies:
            task = f"{study.task}: " if len(self.studies) > 1 else ""
            notes += [task + note for note in (*sentences.named_findings(study), *sentences.doubts(study))]
        super().__init__((view.published(row) for study in self.studies for row in study.rows()), notes)

    def plot(self) -> Any:
        """The chart of `benchyard scaling -o`, as an Altair object."""
        return figures.chart(self.studies)


def printout(table: ScalingTable, form: str, fit: int | None) -> Printout:
    if form in FORMATS:
        return Printout(FORMATS[form](table), table.notes)
    return Printout(layout.as_text(table.studies, fit))


def picture(table: ScalingTable, file: str) -> bytes:
    return pictures.render(table.plot(), file)
