"""What a feature, such as a search or a scaling study, adds to the report. `features/` has a module for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.quantities import Quantity
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.report.tables import Column


@dataclass(frozen=True)
class ReportSubject:
    """The results that a report is about."""

    view: ResultsView  # narrowed by --where; it may combine several sources
    featured: Mapping[str, Sequence[Quantity]]  # by task, the medians of the metrics that get charts
    metrics: Sequence[str] = ()  # those of --metric
    where: str | None = None


@dataclass(frozen=True)
class SectionTable:
    """A table that readers can sort, filter and download. The functions of `tables` make its columns."""

    title: str
    columns: Sequence[Column]
    note: str = ""  # what its figures are


@dataclass(frozen=True)
class Section:
    """A part of the report, with its own heading. Its fields are shown in this order, and all text is escaped.

    The controls at the top of the page hide the rows of other points: in a table by its label columns, and in a chart
    by the `drawing.LABELS` field of its data. The page tells the reader of whatever has no such labels.
    """

    title: str
    sentences: Sequence[str] = ()  # what was found
    warnings: Sequence[str] = ()  # reasons to doubt it
    figures: Sequence[Figure] = ()
    tables: Sequence[SectionTable] = ()
    notes: Sequence[str] = ()  # small print, such as the method
    tables_first: bool = False  # whether the tables go above the figures
    replaces: Sequence[Quantity] = ()  # those of `ReportSubject.featured` that then need no chart under Results
