"""What a report says in words, before any chart."""

from collections.abc import Mapping, Sequence

from benchyard.analysis import diagnosis
from benchyard.analysis.charts.quantities import Quantity, varying_axes
from benchyard.analysis.comparisons import compare_results
from benchyard.analysis.comparisons.comparison import Comparison, failures_text
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.wording import precision_notes, run_warnings
from benchyard.analysis.wording.baseline_answer import baseline_answer
from benchyard.analysis.wording.opening import opening
from benchyard.errors import shorten
from benchyard.text.values import label

_MOST_TILES = 4


def lead_sentences(view: ResultsView, metrics: Sequence[str] = (), where: Where | None = None) -> list[str]:
    """What is best in each metric. `where` picks rows of tables."""
    lines = opening(view, metrics, where)
    return lines if view.has("passed") or view.misses() else [*lines, "No run has passed, so there are no figures."]


def against_baseline(comparisons: Sequence[Comparison], baseline: str) -> list[str]:
    """What got worse, what got better, and counts of the rest."""
    return baseline_answer(comparisons, baseline)


def tiles(view: ResultsView, quantities_by_task: Mapping[str, Sequence[Quantity]]) -> list[dict[str, str]]:
    """The large figures at the top of the page: those of a lone point, or each metric's best median."""
    auxiliary = compare_results.auxiliary_tasks(view)
    # The best median of a search may be a lucky run.
    searched = view.tasks_of_searches
    tasks = [task for task in quantities_by_task if task not in searched]
    found = []
    for task in sorted(tasks, key=lambda task: task in auxiliary):
        for quantity in quantities_by_task[task]:
            if task in auxiliary and quantity.name == "wall_s":
                continue
            if quantity.middles and (quantity.better or len(quantity.points) == 1):
                found.append(_tile(quantity, task if len(quantities_by_task) > 1 else None))
    return found[:_MOST_TILES]


def _tile(quantity: Quantity, task: str | None) -> dict[str, str]:
    pick = max if quantity.better == "higher" else min
    best = pick(quantity.with_values, key=lambda point: point.middle or 0)
    assert best.group and best.median
    names = [name for axis in varying_axes(quantity) for name in axis.names]
    title = quantity.name
    if names and quantity.better:
        extreme = "highest" if quantity.better == "higher" else "lowest"
        title = f"{extreme} median {quantity.name}"

    place = label({name: text for name, text in best.labels.items() if name in names})
    if not place:
        place = f"median of {best.median.runs:,} runs" if best.median.runs > 1 else "1 run"
    place = shorten(place if task is None else f"{task}: {place}", 200)
    if best.group.failed:
        place += f", but {failures_text(best.group, 'its')}"

    text = quantity.text(best)
    interval_start = len(text) if best.low == best.high else text.rfind(" (")
    return {"title": title, "figure": text[:interval_start], "interval": text[interval_start:], "place": place}


def warnings(view: ResultsView, shown: Sequence[str]) -> list[str]:
    """Reasons to doubt the figures of the metrics that are shown."""
    diagnosed = list(shown[:1])
    if "wall_s" in shown and "wall_s" not in diagnosed:
        diagnosed.append("wall_s")
    lines = list(map(str, diagnosis.diagnose_all(view, diagnosed)))
    if imprecise := precision_notes.notes(view):
        heading, *points = imprecise
        lines.append(f"{heading} {'; '.join(map(str.strip, points))}.")
    return lines + run_warnings.notes(view, shown)
