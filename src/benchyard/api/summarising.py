"""The work of `benchyard summary`. What rests on all the runs of large results is kept in their index."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from benchyard.analysis.data.leaders import LeaderFinder, Leaders, LeadersView, leaders_per_task
from benchyard.analysis.data.metric_info import Goal, goal_of
from benchyard.analysis.data.ordering import OrderedGroups, Ordering, select
from benchyard.analysis.data.view import ResultsView
from benchyard.api.opening import open_lazily
from benchyard.api.printout import Printout
from benchyard.api.results import Results
from benchyard.api.sources import open_arguments
from benchyard.display import answers, searches, summaries
from benchyard.errors import InputError
from benchyard.model.plan import digest

# Each costs a pass over all points at the end of a `run`. The leaders of others are found when they are asked for.
_MOST_GOALS_INDEXED = 12


class SummaryChoice(NamedTuple):
    """The options of `summary` that say what to show, and in which order."""

    metrics: Sequence[str] = ()
    where: str | None = None
    by: Sequence[str] = ()
    sort: str | None = None
    top: int | None = None
    pareto: Sequence[str] = ()

    @property
    def ordering(self) -> Ordering:
        return Ordering(self.sort, self.top, self.pareto)


def summary_data(paths: Sequence[str], choice: SummaryChoice, form: str) -> Printout:
    from benchyard.analysis.data.grouping import summary_rows
    from benchyard.analysis.export.formats import FORMATS

    folder, whole = open_arguments(paths, open_lazily)
    if top := _top_points(whole, choice, choice.metrics):
        return Printout(FORMATS[form](list(summary_rows(top.view, top.groups))), top.notes)
    rows = Results(folder, whole).summary(
        choice.metrics, where=choice.where, by=choice.by, sort=choice.sort, top=choice.top, pareto=choice.pareto
    )
    return Printout(FORMATS[form](rows), rows.notes)


def summary_text(paths: Sequence[str], choice: SummaryChoice, form: str, fit: int | None) -> str:
    """As a table, or in Markdown or LaTeX. The answer comes first, except in LaTeX."""
    _, whole = open_arguments(paths, open_lazily)
    metrics = choice.metrics or _default_metrics(whole)
    if top := _top_points(whole, choice, metrics):
        view, groups, notes = top
        about = whole
    else:
        view, groups, notes = _chosen_points(whole, choice, metrics)
        about = view
    of_results = summaries.result_notes(about)
    if form == "table":
        table = summaries.text(view, groups, fit=fit, asked=choice.metrics, order_notes=notes, of_results=of_results)
        return answers.as_text(_answer(about, choice, metrics), fit) + table
    table = summaries.marked_up(view, groups, form, asked=choice.metrics, order_notes=notes, of_results=of_results)
    return table if form == "latex" else answers.as_markdown(_answer(about, choice, metrics)) + table


def fill_index(view: ResultsView) -> None:
    """Work out what `--sort METRIC --top N` needs, for the metrics that are shown by default."""
    metrics = _default_metrics(view)
    summaries.result_notes(view)
    _answer(view, SummaryChoice(), metrics)
    goals = []
    for metric in metrics:
        with contextlib.suppress(InputError):  # the tasks may differ on its direction
            goal = goal_of(view.plan, metric, "--sort")
            goals.append(goal)
            if goal.assumption:
                goals.append(goal_of(view.plan, f"{metric}:higher", "--sort"))
    finder = LeaderFinder(view)
    for goal in goals[:_MOST_GOALS_INDEXED]:
        if leaders_per_task(view.plan, goal.metric):
            _leaders(view, goal, finder)


def _default_metrics(view: ResultsView) -> list[str]:
    return view.indexed("default-metrics", list[str], lambda: summaries.default_metrics(view))


def _chosen_points(whole: ResultsView, choice: SummaryChoice, metrics: Sequence[str]) -> OrderedGroups:
    if choice.ordering or choice.by or choice.where is not None:
        chosen = select(whole, metrics, choice.where, choice.by, choice.ordering)
        if chosen.view.has_searches:
            chosen.notes.extend(searches.notes_on_all_points(chosen.view))
        return chosen
    shown, notes = searches.table_points(whole)
    return OrderedGroups(whole, select(shown, metrics, None, (), choice.ordering).groups, notes)


def _top_points(whole: ResultsView, choice: SummaryChoice, metrics: Sequence[str]) -> OrderedGroups | None:
    """The same as `_chosen_points`, but from the leaders alone. None unless the choice is one that they can answer."""
    if not whole.index or choice.where is not None or choice.by or choice.pareto:
        return None
    if choice.sort is None or choice.top is None:
        return None
    goal = goal_of(whole.plan, choice.sort, "--sort")
    if choice.top > leaders_per_task(whole.plan, goal.metric):
        return None
    leaders = _leaders(whole, goal, LeaderFinder(whole))
    view = LeadersView.of(whole.path, whole.plan, leaders)
    return select(view, metrics, None, (), choice.ordering, leaders.line_counts)


def _leaders(view: ResultsView, goal: Goal, finder: LeaderFinder) -> Leaders:
    name = f"leaders-{digest(goal.metric.encode())}-{goal.info.better}"
    return view.indexed(name, Leaders, lambda: finder.find(goal))


def _answer(view: ResultsView, choice: SummaryChoice, shown: Sequence[str]) -> list[str]:
    if choice.by:
        return []  # the answer is about points, and this table pools them

    def work_out() -> list[str]:
        from benchyard.analysis.data.where import Where
        from benchyard.analysis.wording.opening import opening

        where = None if choice.where is None else Where(view.plan, choice.where, sees_metrics=True)
        return opening(view, list(dict.fromkeys(choice.metrics)), where, shown)

    if choice.where is not None:
        return work_out()
    if choice.metrics:
        return view.indexed("metrics-answer", list[str], work_out, variant=repr(choice.metrics))
    return view.indexed("summary-answer", list[str], work_out)
