"""What a table of summaries shows of a search, and says about it."""

import shlex
from typing import NamedTuple

from benchyard.analysis.data.view import ResultsView


class TablePoints(NamedTuple):
    """The points that a table shows unasked, and a note on those that it leaves out."""

    view: ResultsView
    notes: list[str]


def notes_on_all_points(view: ResultsView) -> list[str]:
    """For a table that looks at every tried point. Its first line need not be the winner."""
    notes = ["A finalist's figures come from its final runs alone. Those of the other points may be lucky."]
    plans = [own.plan for own in view.sources().values()] or [view.plan]
    if any(task.search and task.search.constraints for plan in plans for task in plan.tasks):
        notes.append("The table does not apply `subject_to`. To leave out the points that break it, use --where.")
    return notes


def table_points(view: ResultsView) -> TablePoints:
    """All points, but of a search only the finalists."""
    if not view.has_searches:
        return TablePoints(view, [])
    from benchyard.analysis.data.search_shortlist import shortlist

    shown = shortlist(view)
    if len(shown.points) == len(view.points):
        return TablePoints(shown, [])
    own = next((own for own in view.sources().values() if own.has_searches), view)
    objective = next(task.search.objectives[0] for task in own.plan.tasks if task.search)
    option = f"--sort {objective.metric}:{objective.better}"
    advice = f"add `{option}`" if view.has_sources else f"benchyard summary {shlex.quote(str(view.path))} {option}"
    has_finalists = any(view.plan.settings_of(point).final_runs for point in shown.points)
    what = "the finalists, by their final runs" if has_finalists else "the best points so far"
    return TablePoints(shown, [f"Of a search, this shows only {what}. For every point: {advice}"])
