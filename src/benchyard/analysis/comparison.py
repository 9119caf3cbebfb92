"""What is better, by how much, and how sure that is. The intervals of one call all hold together, 95 times in 100."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from benchyard.analysis import matching, samples
from benchyard.analysis.contrast import Comparison, contrast, factor, testable
from benchyard.analysis.estimates import RISK
from benchyard.analysis.matching import Contest, Match
from benchyard.analysis.rows import View
from benchyard.analysis.samples import Group, Where
from benchyard.analysis.units import counted
from benchyard.errors import InputError, Place, shorten, unknown

_MOST_SENTENCES = 3
_MOST_NAMED = 2
_MANY_POINTS = 100


def compare(
    view: View,
    metric: str | Sequence[str] = "wall_s",
    baseline: str | None = None,
    *,
    old: View | None = None,
    where: str | None = None,
) -> list[Comparison]:
    """Each point against the one that the expression `baseline` picks, or against the same point of `old`.

    With neither, variants are compared with the best of them, and the list is empty if there are none.
    """
    metrics = list(dict.fromkeys([metric] if isinstance(metric, str) else metric)) or ["wall_s"]
    if old and baseline is not None:
        raise InputError("give either two results or a baseline, not both.", Place("--baseline"))
    known = samples.kinds(view.plan) | (samples.kinds(old.plan) if old else {})
    for name in (name for name in metrics if name not in known):
        raise InputError(unknown("metric", name, known), Place("--metric"))
    chosen = None if where is None else Where(view.plan, where)
    groups = _groups(view, metrics)
    if chosen and not old and not any(chosen(group.task, group.site, group.params) for group in groups):
        raise chosen.unmet()
    if baseline is not None:
        return _judged(matching.to_baseline(groups, Where(view.plan, baseline, "--baseline"), chosen), view)
    if old:
        matches = matching.to_old(groups, _groups(old, metrics), (view.plan, old.plan), chosen)
        if chosen and not matches:
            raise chosen.unmet()
        return _judged(matches, None)
    groups = [group for group in groups if not chosen or chosen(group.task, group.site, group.params)]
    return [each for results in _settled(matching.contests(groups, view.plan), view) for each in results]


def geometric_mean(comparisons: Iterable[Comparison]) -> float | None:
    """Of the ratios that are above zero."""
    logs = [math.log(each.ratio) for each in comparisons if each.ratio]
    return math.exp(samples.mean(logs)) if logs else None


def _groups(view: View, metrics: Sequence[str]) -> list[Group]:
    known = samples.kinds(view.plan)
    return list(samples.groups(view, names)) if (names := [name for name in metrics if name in known]) else []


def _judged(matches: Sequence[Match], view: View | None) -> list[Comparison]:
    risk = RISK / max(1, sum(map(testable, matches)))
    return [contrast(match, view.history if view else None, risk) for match in matches]


def _settled(contests: Sequence[Contest], view: View) -> list[list[Comparison]]:
    """The best was picked by the data, so any pair could have been shown, and each takes a share of the risk."""
    sizes = (sum(len(g.samples) > 1 for g in each.groups) for each in contests if any(map(testable, each.matches())))
    risk = RISK / max(1, sum(math.comb(size, 2) for size in sizes))
    settled = []
    for contest in contests:
        results = [contrast(match, view.history, risk) for match in contest.matches()]
        # Outliers, or rounds that only one was in, can put a point first that loses round by round.
        if winners := [each for each in results if each.verdict == "better"]:
            best = min(winners, key=lambda each: each.worse_by).group
            again = Contest(contest.axes, [best, *(group for group in contest.groups if group is not best)])
            results = [contrast(match, view.history, risk) for match in again.matches()]
        settled.append(results)
    return settled


def answer(view: View, metrics: Sequence[str] = ()) -> list[str]:
    """Up to three sentences on what is best: by `metrics`, or those with a direction that the campaign asks for.

    There are none where there is nothing to compare.
    """
    own = [metric.name for policy in view.plan.policies for metric in policy.rules.metrics if metric.better]
    own += ["energy_j"] * ("energy_j" in samples.kinds(view.plan))
    asked, metrics = bool(metrics), list(metrics) or [*list(dict.fromkeys(own))[: _MOST_SENTENCES - 1], "wall_s"]
    if len(view.points) < 2:
        return []
    if len(view.points) > _MANY_POINTS and not any(
        policy.repeat > 1 or policy.adaptive for policy in view.plan.policies
    ):
        return ["Each point ran once, so no difference can be told from chance: raise `repeat`."]
    needed, subjects = {need.task for need in view.plan.needs}, dict[tuple[bool, int, str], list[Contest]]()
    idle = set() if asked else chores(view)
    groups = [g for g in _groups(view, metrics) if g.kind.better and g.task not in idle]
    # Where all of a variant has failed, the points that are left may still differ in other ways.
    for some in (groups, [group for group in groups if group.samples]):
        for contest in () if subjects else matching.contests(some, view.plan):
            best, second = contest.groups[:2]
            if second.samples:
                task = "" if "task" in contest.axes else best.task
                key = (best.point.task in needed, metrics.index(best.metric), task)
                subjects.setdefault(key, []).append(contest)
    chosen = sorted(subjects, key=lambda key: key[:2])[:_MOST_SENTENCES]
    settled = iter(_settled([contest for key in chosen for contest in subjects[key]], view))
    sentences = []
    for key in chosen:
        text = _sentence([next(settled) for _ in subjects[key]])
        sentences.append(f"In {key[2]}: {text}" if key[2] and len(view.plan.tasks) > 1 else text)
    return sentences


def chores(view: View) -> set[str]:
    """Tasks that run once beside others that are repeated, as builds and merges do. They can give no verdict."""
    plan = view.plan
    repeated = {point.task for point in view.points if plan.policies[point.policy].most_runs > 1}
    return {task.name for number, task in enumerate(plan.tasks) if repeated and number not in repeated}


def _short(name: str) -> str:
    return shorten(name.removeprefix("command="), 80) or "the default"


def _claim(group: Group) -> str:
    end = "highest" if group.kind.better == "higher" else "lowest"
    return "is fastest" if group.metric == "wall_s" else f"has the {end} {group.metric}"


def _sentence(contests: Sequence[Sequence[Comparison]]) -> str:
    """Of one task and metric. Each contest's comparisons are with its best point."""
    measured = [sorted((c for c in some if c.difference is not None), key=lambda c: c.worse_by) for some in contests]
    absent = sum(map(len, contests)) - sum(map(len, measured))
    rest = f". Left out: {counted(absent, 'point')} with no result" if absent else ""
    measured = [some for some in measured if some]
    if not measured:
        return f"The values of {contests[0][0].group.metric} cannot be compared."
    return (_of_one(measured[0]) if len(measured) == 1 else _of_several(measured)) + rest + "."


def _of_one(others: Sequence[Comparison]) -> str:
    near = others[0]
    best, second, claim = _short(near.match.base_name), _short(near.match.name), _claim(near.group)
    level = [each for each in others if not each.is_behind]
    if not level:
        lead = f"{best} {claim}: {near.size(True)} than {second}" + ", the next best" * (len(others) > 1)
        if near.gap:
            return lead + (", in every run" if near.gap == "steady" else ", or more")
        return f"{lead} (95% interval {near.interval()})"
    if all(each.gap == "few" for each in others):
        if not near.difference:
            return f"{best} and {second} have the same {near.group.metric} as measured"
        return f"{best} {claim} as measured, but the runs are too few to tell that from chance: raise `repeat`"
    metric, tied = near.group.metric, _short(level[0].match.name)
    if len(level) == len(others):
        if all(each.gap == "steady" for each in others):
            return f"{metric} is the same at all {len(others) + 1:,} points, in every run"
        if len(others) > 1:
            text = f"None of the {len(others) + 1:,} points can be told apart from the best, {best}, in {metric}"
            return text + _hint(level)
        reach = "" if near.gap else f": the first is {near.reach()} (95% interval)"
        return f"{second} and {best} cannot be told apart in {metric}{reach}{_hint(level)}"
    behind = next(each for each in others if each.is_behind)
    equals = tied if len(level) == 1 else f"{len(level):,} others"
    sure = "" if behind.gap else f" (95% interval {behind.interval()})"
    lead = f"{behind.size(True)} than {_short(behind.match.name)}{sure}"
    return f"{best} {claim}, though it cannot be told apart from {equals}; it is {lead}{_hint(level)}"


def _hint(level: Sequence[Comparison]) -> str:
    """Where a large difference is left open for lack of runs."""
    open_wide = any(each.ratio and not 0.9 < each.ratio < 1.1 and len(each.group.samples) < 10 for each in level)
    return ". More repeats may tell: raise `repeat`" * open_wide


def _of_several(contests: Sequence[Sequence[Comparison]]) -> str:
    first = contests[0][0]
    names = [name for name in matching.varying([some[0].group for some in contests]) if name not in first.match.axes]
    settings = f"{len(contests):,} settings of {', '.join(names)}"
    clear = [some[0] for some in contests if all(each.is_behind for each in some)]
    if not clear:
        few = all(each.gap == "few" for some in contests for each in some)
        why = ": the runs are too few, so raise `repeat`" if few else _hint([some[0] for some in contests])
        text = f"No {' or '.join(first.match.axes)} is clearly best in {first.group.metric} at any of {settings}"
        behind = Counter(each.match.name for some in contests for each in some if each.is_behind)
        for name, count in behind.most_common(1):
            text += f", but {_short(name)} is clearly behind at {count:,} of them"
        return text + why
    wins = Counter(each.match.base_name for each in clear).most_common()
    won = [each for each in clear if each.match.base_name == wins[0][0]]

    def at(some: Sequence[Comparison]) -> str:
        if len(some) == len(contests):
            return f"at all {settings}".replace("all 2 ", "both ")
        if len(some) > _MOST_NAMED:
            return f"at {len(some):,} of the {settings}"
        return "at " + " and ".join(_short(matching.named(each.group, names)) for each in some)

    text = f"{_short(wins[0][0])} {_claim(first.group)} {at(won)}"
    if all(each.ratio for each in won):
        ends = (pick(won, key=lambda each: each.worse_by).ratio or 1 for pick in (min, max))
        sure = "in every run" if all(each.gap == "steady" for each in won) else "with 95% confidence"
        text += f" ({sure}), by a factor of {' to '.join(dict.fromkeys(map(factor, ends)))} over the next best"
    for name, _ in wins[1:3]:
        text += f"; {_short(name)} {at([each for each in clear if each.match.base_name == name])}"
    text += f"; others at {sum(count for _, count in wins[3:]):,} more" * (len(wins) > 3)
    unclear = [some[0] for some in contests if not all(each.is_behind for each in some)]
    return text + (f"; none is clearly best {at(unclear)}" if unclear else "")
