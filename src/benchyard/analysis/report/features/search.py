"""The section of each search: its progress, its front, and which parameters matter."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from benchyard.analysis.charts.quantities import Quantity, measured
from benchyard.analysis.report import tables
from benchyard.analysis.report.section import ReportSubject, Section, SectionTable

if TYPE_CHECKING:
    from benchyard.analysis.comparisons.search_outcome import SearchOutcome

# More would make a long page, which is slow to draw.
_MOST_SEARCHES = 6
_MOST_OBJECTIVES = 3


def sections(subject: ReportSubject) -> Iterator[Section]:
    if not subject.view.has_searches:
        return
    from benchyard.analysis.comparisons.search_outcome import search_outcomes

    outcomes = list(search_outcomes(subject.view))
    # The usual charts are made for full sweeps. Metrics that the reader has asked for keep them.
    replaced_tasks = set() if subject.metrics else subject.view.tasks_of_searches
    replaced = [quantity for task in replaced_tasks for quantity in subject.featured.get(task, ())]
    for outcome in outcomes[:_MOST_SEARCHES]:
        yield _section(outcome, replaced)
    if others := outcomes[_MOST_SEARCHES:]:
        note = "For the charts of one of these, make a report with `--where`."
        yield Section("Other searches", tables=_finalist_tables(others), notes=[note])


def _section(outcome: "SearchOutcome", replaced: list[Quantity]) -> Section:
    from benchyard.analysis.search.effects import effects
    from benchyard.analysis.search.figures import effects_figure, front_figure, progress_figure

    if all(observation.objectives is None for observation in outcome.observations):
        return Section(_title(outcome), sentences=["No point has a result."], replaces=replaced)
    objectives = outcome.objectives[:_MOST_OBJECTIVES]
    figures = [front_figure(outcome, across, up) for across, up in itertools.combinations(objectives, 2)]
    figures += [progress_figure(outcome, metric) for metric in objectives]
    sentences = []
    for metric in objectives:
        if found := effects(outcome, metric):
            sentences.append(found.sentence)
            if found.shares:
                figures.append(effects_figure(found))
    return Section(_title(outcome), sentences, figures=figures, tables=_finalist_tables([outcome]), replaces=replaced)


def _title(outcome: "SearchOutcome") -> str:
    from benchyard.analysis.wording.search_answer import search_name

    words = ["Search"]
    if len(outcome.view.plan.tasks) > 1:
        words.append(f"of {outcome.task}")
    if name := search_name(outcome):
        words.append(f"for {name}")
    if outcome.source:
        words.append(f"in {outcome.source}")
    return " ".join(words)


def _finalist_tables(outcomes: list["SearchOutcome"]) -> list[SectionTable]:
    """A table for each task that has finalists."""
    found = []
    for _, of_task in itertools.groupby(outcomes, key=lambda outcome: (outcome.source, outcome.task)):
        finalists = [finalist for outcome in of_task for finalist in outcome.finalists]
        if not finalists:
            continue
        quantities = [measured([finalist.groups[metric] for finalist in finalists]) for metric in finalists[0].groups]
        columns = tables.label_columns([point.labels for point in quantities[0].points])
        columns.append(tables.text_column("standing", [finalist.standing.value for finalist in finalists]))
        for quantity in quantities:
            values = [point.middle for point in quantity.points]
            lows = [None if point.low == point.high else point.low for point in quantity.points]
            highs = [None if point.low == point.high else point.high for point in quantity.points]
            columns.append(tables.number_column(quantity.name, quantity.unit, values, lows=lows, highs=highs))
        found.append(SectionTable("Finalists, by their final runs", columns))
    return found
