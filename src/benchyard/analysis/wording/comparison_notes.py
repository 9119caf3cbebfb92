"""What to say beneath a table of comparisons."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchyard.analysis.comparisons.compare_results import chores, geometric_mean
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.movement import ALLOWANCE, FEWEST_CALLS
from benchyard.analysis.data import bounds
from benchyard.analysis.data.labels import coordinates
from benchyard.analysis.data.metric_info import direction_word, metric_infos
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.diagnosis import diagnose
from benchyard.errors import shorten
from benchyard.text.units import counted, factor

_HOST_FACTS = ("cpu", "cpus", "gpu_models", "os", "kernel", "governor")
_MOST_MEANS = 10


def notes(comparisons: Sequence[Comparison], view: ResultsView, old: ResultsView | None = None) -> list[str]:
    lines = [*geometric_means(comparisons), *method(comparisons), *caveats(comparisons, view, old)]
    return [*lines, *_findings(comparisons, view, old)]


def tally(comparisons: Sequence[Comparison]) -> str:
    """Such as `1 worse, 3 not told apart`, with the bad news first."""
    ranked = sorted(comparisons, key=lambda each: (each.no_interval != "lost", not each.is_surely_worse, not each.sign))
    return ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(each.outcome for each in ranked).items())


def geometric_means(comparisons: Sequence[Comparison]) -> list[str]:
    """The geometric mean of the ratios, for each variant that met the same baseline at several points of one task."""
    variants = defaultdict(list)
    for each in comparisons:
        if each.ratio:
            variants[each.group.metric, each.group.task, each.match.name, each.match.base_name].append(each)
    several_tasks = len({each.group.task for each in comparisons}) > 1
    lines = []
    for (metric, task, name, base), some in variants.items():
        if len(some) > 1:
            points = counted(len(some), "point") + (f" of {task}" if several_tasks else "")
            lines.append(f"Geometric mean of {metric} over {points}: {_mean_claim(some, name, base)}.")
    if len(lines) > _MOST_MEANS:
        return [*lines[:_MOST_MEANS], f"... and {counted(len(lines) - _MOST_MEANS, 'more geometric mean')}."]
    return lines


def _mean_claim(some: Sequence[Comparison], name: str, base: str) -> str:
    ratio = geometric_mean(some) or 1
    if factor(ratio) == "1.00":
        claim = f"{name} is the same as {base}" if name else "the same"
    else:
        size = f"{factor(ratio)} times {direction_word(some[0].group.metric, ratio > 1)}"
        claim = f"{name} is {size} than {base}" if name else size
    if any(each.bound for each in some):
        claim += ", from values that are only bounds"
    if not any(each.sign or each.no_interval == "steady" for each in some):
        claim += ", which may be chance"
    sides = {id(side): side for each in some for side in (each.group, each.base) if side}
    if failed := sum(len(side.failed) for side in sides.values()):
        claim += f", but {counted(failed, 'run')} failed"
    return claim


def caveats(comparisons: Sequence[Comparison], view: ResultsView, old: ResultsView | None = None) -> list[str]:
    """What a reader must know to trust the verdicts."""
    gaps = Counter(each.no_interval for each in comparisons)
    apart = [each for each in comparisons if each.no_interval is None and not each.paired]
    lines = []
    if gaps["reused"]:
        which = counted(gaps["reused"], "comparison")
        lines.append(f"In {which} the results were reused, not measured again. Run with --fresh.")
    if gaps["few"]:
        lines.append(f"{counted(gaps['few'], 'comparison')} had too few runs for a verdict. Raise `repeat`.")
    if any(each.bound for each in comparisons):
        lines.append(bounds.NOTE)
    if left_out := sorted(chores(view, old) - {each.group.task for each in comparisons}):
        option = f"""--where 'task == "{left_out[0]}"'"""
        lines.append(f"Left out, for running only once: {_some(left_out)}. To see such a task, add {option}.")
    for metric in dict.fromkeys(each.group.metric for each in comparisons if not each.group.info.better):
        lines.append(f"{metric} has no direction, so no verdicts. Give it `better: lower` or `better: higher`.")
    lines += _movement(comparisons)
    if old and (apart or gaps["steady"]):
        changes = "; ".join(differences(comparisons, view, old))
        lines.append(f"What else differed: {changes}." if changes else "Nothing else that is recorded differed.")
    elif apart and all(each.base and each.base.site != each.group.site for each in apart):
        lines.append("Sites share no rounds, so drift does not cancel.")
    elif apart:
        advice = "Run with --fresh to measure all together."
        lines.append(f"In {counted(len(apart), 'comparison')} too few rounds were shared for drift to cancel. {advice}")
    return lines


def _movement(comparisons: Sequence[Comparison]) -> list[str]:
    degrees = [each.estimate.movement.degrees for each in comparisons if each.estimate and each.estimate.movement]
    if not degrees:
        return []
    sources = []
    if min(degrees) < math.inf:
        sources.append("as earlier calls showed it")
    if max(degrees) == math.inf:
        sources.append(f"an allowance of {ALLOWANCE:.0%} a call, until {FEWEST_CALLS} calls have measured one program")
    return [f"Between calls of `run`, the intervals include the machine's own movement: {', or else '.join(sources)}."]


def method(comparisons: Sequence[Comparison]) -> list[str]:
    tested = [each for each in comparisons if each.no_interval is None]
    sentences = []
    if len(tested) > 1:
        sentences.append("The intervals hold all together with 95% confidence.")
    if any(each.paired for each in tested):
        sentences.append("Runs of the same round are paired.")
    lines = [" ".join(sentences)] if sentences else []
    if trimmed := sum(each.estimate.trimmed for each in tested if each.estimate):
        lines.append(f"For {counted(trimmed, 'point')} with outliers, the highest and lowest fifth were trimmed.")
    return lines


def _findings(comparisons: Sequence[Comparison], view: ResultsView, old: ResultsView | None) -> Iterator[str]:
    """The diagnosis of the points that were compared."""
    shown = {id(side.point) for each in comparisons for side in (each.group, each.base) if side}
    for lead, side in (("Old: ", old), ("New: " * bool(old), view)):
        if side:
            side = dataclasses.replace(side, points=[point for point in side.points if id(point) in shown])
            for metric in dict.fromkeys(each.group.metric for each in comparisons):
                if metric in metric_infos(side.plan):
                    yield from (f"{lead}{finding}" for finding in diagnose(side, metric))


def differences(comparisons: Sequence[Comparison], view: ResultsView, old: ResultsView) -> Iterator[str]:
    """Such as `kernel 6.1 -> 6.8`, between the runs that were compared."""
    both = [(each.group, each.base) for each in comparisons if each.base and each.group.samples and each.base.samples]
    now = _conditions(view, (pair[0] for pair in both))
    before = _conditions(old, (pair[1] for pair in both))
    for name in (name for name in {**before, **now} if before[name] != now[name]):
        yield f"{name} {_some(before[name]) or 'none'} -> {_some(now[name]) or 'none'}"
    tasks = {(group.point.task, base.point.task) for group, base in both}
    settings = [(view.plan.tasks[ours].settings, old.plan.tasks[theirs].settings) for ours, theirs in tasks]
    explained = False
    for what, pairs in (("settings", settings), ("inputs", [(view.plan.inputs, old.plan.inputs)])):
        keys = {key for ours, theirs in pairs for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)}
        if keys:
            explained = True
            yield f"{what} ({_some(keys)})"
    alike = [(ours, theirs) for ours, theirs in both if coordinates(ours) == coordinates(theirs)]
    if not explained and any(ours.point.digest != theirs.point.digest for ours, theirs in alike):
        yield "a var, or a task that is needed"


def _some(values: Iterable[Any]) -> str:
    return shorten(", ".join(sorted(map(str, values))), 120)


def _conditions(view: ResultsView, groups: Iterable[SampleGroup]) -> defaultdict[str, set[Any]]:
    found = defaultdict[str, set[Any]](set)
    journal_state = view.journal_state
    snapshots = set()
    for group in groups:
        found["site"].add(group.site)
        for sample in group.samples:
            found["hosts"].update(sample.run.hosts)
            found["image"].update([shorten(sample.run.image, 40)] if sample.run.image else ())
            snapshots.add(snapshot_of(journal_state, sample.run.id))
    for facts in (journal_state.hosts.get(host, {}) for host in found["hosts"]):
        for name in (name for name in _HOST_FACTS if facts.get(name)):
            found[name].update(facts[name] if isinstance(facts[name], list) else [facts[name]])
    for opened in (journal_state.snapshots[at] for at in snapshots):
        found["benchyard"].add(opened.version)
        if opened.git_commit:
            found["commit"].add(opened.git_commit[:12] + " with changes" * bool(opened.git_dirty))
    return found
