"""The notes beneath a table of comparisons."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from benchyard.analysis.comparisons.compare_results import auxiliary_tasks, geometric_mean, is_between_sources
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.movement import ALLOWANCE
from benchyard.analysis.data import bounds
from benchyard.analysis.data.metric_info import direction_word, metric_infos
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.diagnosis import diagnose
from benchyard.analysis.stats.variance_components import FEWEST_SNAPSHOTS
from benchyard.analysis.wording.changed_conditions import changed_conditions, short_list
from benchyard.text.units import counted, factor

_MOST_MEANS = 10


def notes(comparisons: Sequence[Comparison], view: ResultsView, old: ResultsView | None = None) -> list[str]:
    """All the notes, a line each."""
    lines = [*geometric_means(comparisons), *method(comparisons), *caveats(comparisons, view, old)]
    if old:
        lines += [f"Old: {finding}" for finding in _findings(comparisons, old)]
        lines += [f"New: {finding}" for finding in _findings(comparisons, view)]
    else:
        lines += _findings(comparisons, view)
    return lines


def geometric_means(comparisons: Sequence[Comparison]) -> list[str]:
    """The geometric mean of the ratios, for each variant that met the same baseline at several points of one task."""
    by_variant = defaultdict(list)
    for comparison in comparisons:
        if comparison.ratio:
            match = comparison.match
            by_variant[match.group.metric, match.group.task, match.name, match.base_name].append(comparison)
    has_several_tasks = len({comparison.group.task for comparison in comparisons}) > 1
    lines = []
    for (metric, task, name, base_name), of_variant in by_variant.items():
        if len(of_variant) > 1:
            points = counted(len(of_variant), "point")
            if has_several_tasks:
                points += f" of {task}"
            lines.append(f"Geometric mean of {metric} over {points}: {_mean_claim(of_variant, name, base_name)}.")
    if len(lines) > _MOST_MEANS:
        return [*lines[:_MOST_MEANS], f"... and {counted(len(lines) - _MOST_MEANS, 'more geometric mean')}."]
    return lines


def _mean_claim(comparisons: Sequence[Comparison], name: str, base_name: str) -> str:
    ratio = geometric_mean(comparisons) or 1
    if factor(ratio) == "1.00":
        claim = f"{name} is the same as {base_name}" if name else "the same"
    else:
        size = f"{factor(ratio)} times {direction_word(comparisons[0].group.metric, ratio > 1)}"
        claim = f"{name} is {size} than {base_name}" if name else size
    if any(comparison.bound for comparison in comparisons):
        claim += ", from values that are only bounds"
    if not any(comparison.sign or comparison.no_interval == "steady" for comparison in comparisons):
        claim += ", which may be chance"
    sides = {id(side): side for comparison in comparisons for side in comparison.match.sides}
    if failed := sum(len(side.failed) for side in sides.values()):
        claim += f", but {counted(failed, 'run')} failed"
    return claim


def method(comparisons: Sequence[Comparison]) -> list[str]:
    """How the intervals were made."""
    tested = [comparison for comparison in comparisons if comparison.no_interval is None]
    sentences = []
    if len(tested) > 1:
        sentences.append("The intervals are widened so that all of them hold at once, with 95% confidence.")
    if any(comparison.paired for comparison in tested):
        sentences.append("Runs that were made in the same round are compared in pairs.")
    lines = [" ".join(sentences)] if sentences else []
    if trimmed := sum(comparison.estimate.trimmed for comparison in tested if comparison.estimate):
        lines.append(
            f"At {counted(trimmed, 'point')} with outliers, the highest and lowest fifth of the runs are left out."
        )
    return lines


def caveats(comparisons: Sequence[Comparison], view: ResultsView, old: ResultsView | None = None) -> list[str]:
    """What a reader must know to trust the verdicts."""
    without_interval = Counter(comparison.no_interval for comparison in comparisons)
    lines = []
    if reused := without_interval["reused"]:
        which = counted(reused, "comparison")
        lines.append(f"In {which}, old and new are the very same runs. To measure again, use `run --fresh`.")
    if few := without_interval["few"]:
        lines.append(f"{counted(few, 'comparison')} had too few runs for a verdict. Raise `repeat`.")
    if any(comparison.bound for comparison in comparisons):
        lines.append(bounds.NOTE)
    groups = [comparison.group for comparison in comparisons]
    if left_out := sorted(auxiliary_tasks(view, old) - {group.task for group in groups}):
        option = f"""--where 'task == "{left_out[0]}"'"""
        lines.append(f"Tasks that run only once are left out: {short_list(left_out)}. To see one, add {option}.")
    for metric in dict.fromkeys(group.metric for group in groups if not group.info.better):
        lines.append(
            f"{metric} is never called better or worse. For that, give it `better: lower` or `better: higher`."
        )
    lines += _on_movement(comparisons, view)

    unpaired = [comparison for comparison in comparisons if comparison.no_interval is None and not comparison.paired]
    if old and (unpaired or without_interval["steady"]):
        changes = "; ".join(changed_conditions(comparisons, view, old))
        lines.append(f"What else differed: {changes}." if changes else "Nothing else that is recorded differed.")
    elif unpaired and all(is_between_sources(comparison.match, view) for comparison in unpaired):
        lines.append(
            "These results were measured separately, so a machine's changing speed can look like a difference."
        )
    elif unpaired and all(map(_is_between_sites, unpaired)):
        lines.append("Each site ran by itself, so a site's changing speed can look like a difference.")
    elif unpaired:
        which = counted(len(unpaired), "comparison")
        doubt = "so the machine's changing speed can look like a difference"
        lines.append(f"In {which}, the two sides did not run in turns, {doubt}. `run --fresh` measures all together.")
    return lines


def _is_between_sites(comparison: Comparison) -> bool:
    return comparison.base is not None and comparison.base.site != comparison.group.site


def _on_movement(comparisons: Sequence[Comparison], view: ResultsView) -> list[str]:
    estimates = [comparison.estimate for comparison in comparisons if comparison.estimate]
    degrees = [estimate.movement.degrees for estimate in estimates if estimate.movement]
    if not degrees:
        return []
    amounts = []
    if min(degrees) < math.inf:
        amounts.append("as much as earlier calls showed")
    if view.has_sources or max(degrees) == math.inf:
        amounts.append(f"an assumed {ALLOWANCE:.0%}")
    text = f"A machine's speed varies between calls of `run`. The intervals allow for {', or else '.join(amounts)}."
    if not view.has_sources and max(degrees) == math.inf:
        text += f" Once {FEWEST_SNAPSHOTS} calls have measured the same program, the real figure is used."
    return [text]


def _findings(comparisons: Sequence[Comparison], view: ResultsView) -> list[str]:
    """The diagnosis of those of the view's points that were compared."""
    point_ids = {id(side.point) for comparison in comparisons for side in comparison.match.sides}
    compared = dataclasses.replace(view, points=[point for point in view.points if id(point) in point_ids])
    known = metric_infos(view.plan)
    metrics = dict.fromkeys(comparison.group.metric for comparison in comparisons)
    return [str(finding) for metric in metrics if metric in known for finding in diagnose(compared, metric)]
