"""The short answer: what is best, in a sentence for each metric."""

from collections import Counter
from collections.abc import Sequence

from benchyard.analysis.comparisons import compare_results, rankings
from benchyard.analysis.comparisons.comparison import Comparison, failures
from benchyard.analysis.comparisons.rankings import Ranking
from benchyard.analysis.data import metric_info
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import shorten
from benchyard.text.units import counted, factor

_MOST_SENTENCES = 3
_MOST_NAMED = 2
_MANY_POINTS = 100


def answer(view: ResultsView, metrics: Sequence[str] = (), *, every_metric: bool = False) -> list[str]:
    """What is best: by `metrics`, or by those with a direction. It is empty where there is nothing to compare.

    There are up to three sentences; with `every_metric`, as many more as it takes to give each metric one.
    """
    if len(view.points) < 2:
        return []
    repeats = any(run_settings.most_runs > 1 for run_settings in view.plan.run_settings)
    if len(view.points) > _MANY_POINTS and not repeats:
        return ["Each point ran once, so no difference can be told from chance: raise `repeat`."]
    names = list(metrics) or metric_info.directed(view.plan)
    if not metrics and not every_metric:
        names = list(dict.fromkeys([*names[: _MOST_SENTENCES - 1], "wall_s"]))
    groups = [group for group in compare_results.groups_of(view, names) if group.info.better]
    groups = compare_results.worth_comparing(groups, metrics, compare_results.chores(view))
    # Where all of a variant has failed, the points that are left may still differ in other ways.
    subjects = _subjects(view, groups, names) or _subjects(view, [group for group in groups if group.samples], names)
    chosen: list[tuple[bool, int, str]] = []
    for key in sorted(subjects, key=lambda key: key[:2]):
        if len(chosen) < _MOST_SENTENCES or (every_metric and all(key[1] != other[1] for other in chosen)):
            chosen.append(key)
    settled = iter(compare_results.settled([contest for key in chosen for contest in subjects[key]], view))
    sentences = []
    for key in chosen:
        text = _sentence([next(settled) for _ in subjects[key]])
        sentences.append(f"In {key[2]}: {text}" if key[2] and len(view.plan.tasks) > 1 else text)
    return sentences


def _subjects(
    view: ResultsView, groups: Sequence[SampleGroup], metrics: Sequence[str]
) -> dict[tuple[bool, int, str], list[Ranking]]:
    """The contests of each sentence, by whether their task is needed, their metric's position, and their task."""
    needed = {need.task for need in view.plan.needs}
    subjects: dict[tuple[bool, int, str], list[Ranking]] = {}
    for contest in rankings.rankings(groups, view.plan):
        best, second = contest.groups[:2]
        if second.samples:
            task = "" if "task" in contest.axes else best.task
            subjects.setdefault((best.point.task in needed, metrics.index(best.metric), task), []).append(contest)
    return subjects


def _short(name: str) -> str:
    return shorten(name.removeprefix("command="), 80) or "the default"


def _claim(comparisons: Sequence[Comparison]) -> str:
    """What is said of the best point of these comparisons."""
    group = comparisons[0].group
    end = "highest" if group.info.better == "higher" else "lowest"
    claim = "is fastest" if group.metric == "wall_s" else f"has the {end} {group.metric}"
    if any(each.winner_failed_more for each in comparisons):
        return f"{claim} only if failed runs are left out"
    return claim


def _sentence(contests: Sequence[Sequence[Comparison]]) -> str:
    """Of one task and metric. Each contest's comparisons are with its best point."""
    measured = [sorted((c for c in some if c.difference is not None), key=lambda c: c.worse_by) for some in contests]
    absent = sum(map(len, contests)) - sum(map(len, measured))
    measured = [some for some in measured if some]
    if not measured:
        return f"The values of {contests[0][0].group.metric} cannot be compared."
    text, unsettled = _of_one(measured[0]) if len(measured) == 1 else _of_several(measured)
    text += _failures([each for some in measured for each in some]) + _hint(unsettled)
    if absent:
        text += f". Left out: {counted(absent, 'point')} with no result"
    return f"{text}."


def _failures(comparisons: Sequence[Comparison]) -> str:
    """The figures are of the runs that passed, which may be the best ones. The best points are named first."""
    sides = [*(each.base for each in comparisons), *(each.group for each in comparisons)]
    groups = list({id(side): side for side in sides if side}.values())
    failing = [group for group in groups if group.failed]
    if not failing:
        return ""
    names = varying_names(groups)
    parts = [failures(group, of=_short(group_name(group, names))) for group in failing[:_MOST_NAMED]]
    if others := failing[_MOST_NAMED:]:
        count = sum(len(group.failed) for group in others)
        parts.append(f"{counted(count, 'run')} failed at {counted(len(others), 'other point')}")
    return f", but {', and '.join(parts)}"


def _of_one(others: Sequence[Comparison]) -> tuple[str, Sequence[Comparison]]:
    """What one contest shows, and the comparisons that it leaves open."""
    near = others[0]
    best = _short(near.match.base_name)
    second = _short(near.match.name)
    claim = _claim(others)
    metric = near.group.metric
    if any(each.verdict_of_passed_runs == "better" for each in others):
        # A point wins round by round, and was not made the best because more of its runs failed.
        return f"No point is clearly best in {metric}", []
    level = [each for each in others if not each.is_surely_worse]
    if not level:
        return f"{best} {claim}: {_lead(near, ', the next best' if len(others) > 1 else '')}", []
    if all(each.no_interval == "few" for each in others):
        if not near.difference and not near.bound:
            return f"{best} and {second} have the same {metric} as measured", []
        return f"{best} {claim} as measured, but the runs are too few to tell that from chance: raise `repeat`", []
    if len(level) < len(others):
        behind = next(each for each in others if each.is_surely_worse)
        equals = _short(level[0].match.name) if len(level) == 1 else f"{len(level):,} others"
        return f"{best} {claim}, though it cannot be told apart from {equals}; it is {_lead(behind)}", level
    if all(each.no_interval == "steady" for each in others):
        return f"{metric} is the same at all {len(others) + 1:,} points, in every run", []
    if len(others) > 1:
        text = f"None of the {len(others) + 1:,} points can be told apart from the best, {best}, in {metric}"
    else:
        text = f"{second} and {best} cannot be told apart in {metric}"
    if any(each.bound for each in others):
        return f"{text}: some values are only bounds", []
    if len(others) == 1 and not near.no_interval:
        text += f": the first is {near.allowed_range()} (95% interval)"
    return text, level


def _lead(behind: Comparison, aside: str = "") -> str:
    """How far the best is ahead of this point, and how sure that is."""
    text = f"{behind.size(True)} than {_short(behind.match.name)}{aside}"
    if behind.bound:
        return f"at least {text}"
    return f"{text}, in every run" if behind.no_interval else f"{text} (95% interval {behind.interval()})"


def _hint(level: Sequence[Comparison]) -> str:
    """Where a large difference is left open for lack of runs."""
    for each in level:
        if each.ratio and not 0.9 < each.ratio < 1.1 and len(each.group.samples) < 10 and not each.bound:
            return ". More repeats may tell: raise `repeat`"
    return ""


def _has_a_clear_best(others: Sequence[Comparison]) -> bool:
    return all(each.verdict == "worse" for each in others)


def _of_several(contests: Sequence[Sequence[Comparison]]) -> tuple[str, Sequence[Comparison]]:
    """What the contests at several settings show, and the comparisons that they leave open."""
    first = contests[0][0]
    names = [name for name in varying_names([some[0].group for some in contests]) if name not in first.match.axes]
    settings = f"{len(contests):,} settings of {', '.join(names)}"
    clear = [some[0] for some in contests if _has_a_clear_best(some)]
    if not clear:
        text = f"No {' or '.join(first.match.axes)} is clearly best in {first.group.metric} at any of {settings}"
        behind = Counter(each.match.name for some in contests for each in some if each.verdict == "worse")
        for name, count in behind.most_common(1):
            text += f", but {_short(name)} is clearly behind at {count:,} of them"
        if all(each.no_interval == "few" for some in contests for each in some):
            return f"{text}: the runs are too few, so raise `repeat`", []
        return text, [some[0] for some in contests if not some[0].winner_failed_more]
    wins = Counter(each.match.base_name for each in clear).most_common()
    won = [each for each in clear if each.match.base_name == wins[0][0]]

    def at(some: Sequence[Comparison]) -> str:
        if len(some) == len(contests):
            return f"at all {settings}".replace("all 2 ", "both ")
        if len(some) > _MOST_NAMED:
            return f"at {len(some):,} of the {settings}"
        return "at " + " and ".join(_short(group_name(each.group, names)) for each in some)

    text = f"{_short(wins[0][0])} {_claim(won)} {at(won)}"
    if all(each.ratio for each in won):
        ends = (pick(won, key=lambda each: each.worse_by).ratio or 1 for pick in (min, max))
        factors = " to ".join(dict.fromkeys(map(factor, ends)))
        if any(each.bound for each in won):
            factors = f"at least {factors}"
        sure = "in every run" if all(each.no_interval == "steady" for each in won) else "with 95% confidence"
        text += f" ({sure}), by a factor of {factors} over the next best"
    for name, _ in wins[1:3]:
        text += f"; {_short(name)} {at([each for each in clear if each.match.base_name == name])}"
    if len(wins) > 3:
        text += f"; others at {sum(count for _, count in wins[3:]):,} more"
    if unclear := [some[0] for some in contests if not _has_a_clear_best(some)]:
        text += f"; none is clearly best {at(unclear)}"
    return text, []
