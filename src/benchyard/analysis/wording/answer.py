"""The short answer: what is best, in a sentence for each metric."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchyard.analysis.comparisons.compare_results import auxiliary_tasks, compare_rankings, groups_of, worth_comparing
from benchyard.analysis.comparisons.comparison import Comparison, failures_text
from benchyard.analysis.comparisons.rankings import Ranking, rankings
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.metric_info import directed
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import shorten
from benchyard.text.units import counted, factor

_MOST_SENTENCES = 3
_MOST_NAMED = 2
_MOST_WINNERS_NAMED = 3
_MANY_POINTS = 100
_MANY_REPEATS = 10


class _Subject(NamedTuple):
    """What one sentence is about."""

    is_needed: bool  # whether other tasks need this one; such tasks come last
    metric_position: int
    task: str  # empty where tasks are compared with each other


class _Statement(NamedTuple):
    """The main part of a sentence."""

    text: str
    undecided: Sequence[Comparison] = ()  # the comparisons that more repeats might settle


def answer(view: ResultsView, metrics: Sequence[str] = (), *, every_metric: bool = False) -> list[str]:
    """What is best: by `metrics`, or by those with a direction. It is empty where there is nothing to compare.

    There are up to three sentences; with `every_metric`, as many more as it takes to give each metric one.
    """
    if len(view.points) < 2:
        return []
    has_repeats = any(run_settings.most_runs > 1 for run_settings in view.plan.run_settings)
    if len(view.points) > _MANY_POINTS and not has_repeats:
        return ["Each point ran once, so no difference can be told from chance: raise `repeat`."]
    names = list(metrics) or directed(view.plan)
    if not metrics and not every_metric:
        names = list(dict.fromkeys([*names[: _MOST_SENTENCES - 1], "wall_s"]))
    groups = [group for group in groups_of(view, names) if group.info.better]
    groups = worth_comparing(groups, metrics, auxiliary_tasks(view))
    by_subject = _rankings_by_subject(view, groups, names)
    if not by_subject:
        # Where all of a variant has failed, the points that are left may still differ in other ways.
        by_subject = _rankings_by_subject(view, [group for group in groups if group.samples], names)
    subjects = _chosen_subjects(by_subject, every_metric)

    # All are compared in one call, so that they share the risk.
    compared = iter(compare_rankings([ranking for subject in subjects for ranking in by_subject[subject]], view))
    sentences = []
    for subject in subjects:
        sentence = _sentence([next(compared) for _ in by_subject[subject]])
        if subject.task and len(view.plan.tasks) > 1:
            sentence = f"In {subject.task}: {sentence}"
        sentences.append(sentence)
    return sentences


def _rankings_by_subject(
    view: ResultsView, groups: Sequence[SampleGroup], metrics: Sequence[str]
) -> dict[_Subject, list[Ranking]]:
    """The rankings in which two or more points have a result."""
    needed_tasks = {need.task for need in view.plan.needs}
    by_subject: dict[_Subject, list[Ranking]] = {}
    for ranking in rankings(groups, view.plan):
        best, second = ranking.groups[:2]
        if second.samples:
            task = "" if "task" in ranking.axes else best.task
            subject = _Subject(best.point.task in needed_tasks, metrics.index(best.metric), task)
            by_subject.setdefault(subject, []).append(ranking)
    return by_subject


def _chosen_subjects(subjects: Iterable[_Subject], every_metric: bool) -> list[_Subject]:
    chosen: list[_Subject] = []
    for subject in sorted(subjects, key=lambda subject: (subject.is_needed, subject.metric_position)):
        has_new_metric = all(subject.metric_position != other.metric_position for other in chosen)
        if len(chosen) < _MOST_SENTENCES or (every_metric and has_new_metric):
            chosen.append(subject)
    return chosen


def _sentence(settings: Sequence[Sequence[Comparison]]) -> str:
    """The sentence on one task and metric. Each setting of the other parameters has comparisons with its best point."""
    measured = []
    absent = 0
    for comparisons in settings:
        with_figures = [comparison for comparison in comparisons if comparison.difference is not None]
        absent += len(comparisons) - len(with_figures)
        if with_figures:
            measured.append(sorted(with_figures, key=lambda comparison: comparison.worse_by))
    if not measured:
        return f"The values of {settings[0][0].group.metric} cannot be compared."
    statement = _on_one_setting(measured[0]) if len(measured) == 1 else _on_several_settings(measured)
    text = statement.text + _failures_clause([comparison for comparisons in measured for comparison in comparisons])
    if any(map(_is_large_but_undecided, statement.undecided)):
        text += ". More repeats may tell: raise `repeat`"
    if absent:
        text += f". Left out: {counted(absent, 'point')} with no result"
    return f"{text}."


def _on_one_setting(comparisons: Sequence[Comparison]) -> _Statement:
    """What the comparisons of some points with their best show. The nearest to the best comes first."""
    nearest = comparisons[0]
    best = _short(nearest.match.base_name)
    second = _short(nearest.match.name)
    claim = _claim(comparisons)
    metric = nearest.group.metric
    if any(comparison.verdict_of_passed_runs == "better" for comparison in comparisons):
        # A point wins round by round, and was not made the best because more of its runs failed.
        return _Statement(f"No point is clearly best in {metric}")
    undecided = [comparison for comparison in comparisons if not comparison.is_surely_worse]
    if not undecided:
        aside = ", the next best" if len(comparisons) > 1 else ""
        return _Statement(f"{best} {claim}: {_lead_over(nearest, aside)}")
    if all(comparison.no_interval == "few" for comparison in comparisons):
        if not nearest.difference and not nearest.bound:
            return _Statement(f"{best} and {second} have the same {metric} as measured")
        doubt = "the runs are too few to tell that from chance: raise `repeat`"
        return _Statement(f"{best} {claim} as measured, but {doubt}")
    if len(undecided) < len(comparisons):
        worse = next(comparison for comparison in comparisons if comparison.is_surely_worse)
        equals = _short(undecided[0].match.name) if len(undecided) == 1 else f"{len(undecided):,} others"
        text = f"{best} {claim}, though it cannot be told apart from {equals}; it is {_lead_over(worse)}"
        return _Statement(text, undecided)
    return _on_points_not_told_apart(comparisons)


def _on_points_not_told_apart(comparisons: Sequence[Comparison]) -> _Statement:
    nearest = comparisons[0]
    best = _short(nearest.match.base_name)
    metric = nearest.group.metric
    point_count = len(comparisons) + 1
    if all(comparison.no_interval == "steady" for comparison in comparisons):
        return _Statement(f"{metric} is the same at all {point_count:,} points, in every run")
    if point_count > 2:
        text = f"None of the {point_count:,} points can be told apart from the best, {best}, in {metric}"
    else:
        text = f"{_short(nearest.match.name)} and {best} cannot be told apart in {metric}"
    if any(comparison.bound for comparison in comparisons):
        return _Statement(f"{text}: some values are only bounds")
    if point_count == 2 and not nearest.no_interval:
        text += f": the first is {nearest.allowed_range()} (95% interval)"
    return _Statement(text, comparisons)


def _on_several_settings(settings: Sequence[Sequence[Comparison]]) -> _Statement:
    """Which variant is best at which settings. A setting is represented by its runner-up's comparison."""
    axes = settings[0][0].match.axes
    names = [name for name in varying_names([comparisons[0].group for comparisons in settings]) if name not in axes]
    all_settings = f"{len(settings):,} settings of {', '.join(names)}"

    def at(runners_up: Sequence[Comparison]) -> str:
        if len(runners_up) == len(settings):
            return f"at all {all_settings}".replace("all 2 ", "both ")
        if len(runners_up) > _MOST_NAMED:
            return f"at {len(runners_up):,} of the {all_settings}"
        return "at " + " and ".join(_short(group_name(comparison.group, names)) for comparison in runners_up)

    wins_by_variant: dict[str, list[Comparison]] = {}
    unclear = []
    for comparisons in settings:
        runner_up = comparisons[0]
        if all(comparison.verdict == "worse" for comparison in comparisons):
            wins_by_variant.setdefault(runner_up.match.base_name, []).append(runner_up)
        else:
            unclear.append(runner_up)
    if not wins_by_variant:
        return _on_settings_with_no_best(settings, all_settings)

    winners = sorted(wins_by_variant, key=lambda variant: -len(wins_by_variant[variant]))
    most_wins = wins_by_variant[winners[0]]
    text = f"{_short(winners[0])} {_claim(most_wins)} {at(most_wins)}{_factors_clause(most_wins)}"
    for variant in winners[1:_MOST_WINNERS_NAMED]:
        text += f"; {_short(variant)} {at(wins_by_variant[variant])}"
    if unnamed := winners[_MOST_WINNERS_NAMED:]:
        text += f"; others at {sum(len(wins_by_variant[variant]) for variant in unnamed):,} more"
    if unclear:
        text += f"; none is clearly best {at(unclear)}"
    return _Statement(text)


def _on_settings_with_no_best(settings: Sequence[Sequence[Comparison]], all_settings: str) -> _Statement:
    everything = [comparison for comparisons in settings for comparison in comparisons]
    first = everything[0]
    text = f"No {' or '.join(first.match.axes)} is clearly best in {first.group.metric} at any of {all_settings}"
    losses = Counter(comparison.match.name for comparison in everything if comparison.verdict == "worse")
    if losses:
        variant, count = losses.most_common(1)[0]
        text += f", but {_short(variant)} is clearly behind at {count:,} of them"
    if all(comparison.no_interval == "few" for comparison in everything):
        return _Statement(f"{text}: the runs are too few, so raise `repeat`")
    return _Statement(text, [comparisons[0] for comparisons in settings if not comparisons[0].winner_failed_more])


def _short(name: str) -> str:
    return shorten(name.removeprefix("command="), 80) or "the default"


def _claim(comparisons: Sequence[Comparison]) -> str:
    """What is said of the best point of these comparisons, such as `is fastest`."""
    group = comparisons[0].group
    extreme = "highest" if group.info.better == "higher" else "lowest"
    claim = "is fastest" if group.metric == "wall_s" else f"has the {extreme} {group.metric}"
    if any(comparison.winner_failed_more for comparison in comparisons):
        return f"{claim} only if failed runs are left out"
    return claim


def _lead_over(worse: Comparison, aside: str = "") -> str:
    """How far the best is ahead of this point, and how sure that is."""
    text = f"{worse.size(of_baseline=True)} than {_short(worse.match.name)}{aside}"
    if worse.bound:
        return f"at least {text}"
    if worse.no_interval:
        return f"{text}, in every run"
    return f"{text} (95% interval {worse.interval()})"


def _factors_clause(wins: Sequence[Comparison]) -> str:
    """The smallest and the largest lead over the next best. It is empty unless all have a ratio."""
    if not all(win.ratio for win in wins):
        return ""
    smallest = factor(min(wins, key=lambda win: win.worse_by).ratio or 1)
    largest = factor(max(wins, key=lambda win: win.worse_by).ratio or 1)
    factors = smallest if smallest == largest else f"{smallest} to {largest}"
    if any(win.bound for win in wins):
        factors = f"at least {factors}"
    certainty = "in every run" if all(win.no_interval == "steady" for win in wins) else "with 95% confidence"
    return f" ({certainty}), by a factor of {factors} over the next best"


def _failures_clause(comparisons: Sequence[Comparison]) -> str:
    """Which points had failed runs, the best points first. The figures are of the rest, which may be the best runs."""
    sides = [comparison.base for comparison in comparisons] + [comparison.group for comparison in comparisons]
    groups = list({id(side): side for side in sides if side}.values())
    failing = [group for group in groups if group.failed]
    if not failing:
        return ""
    names = varying_names(groups)
    parts = [failures_text(group, name=_short(group_name(group, names))) for group in failing[:_MOST_NAMED]]
    if unnamed := failing[_MOST_NAMED:]:
        count = sum(len(group.failed) for group in unnamed)
        parts.append(f"{counted(count, 'run')} failed at {counted(len(unnamed), 'other point')}")
    return f", but {', and '.join(parts)}"


def _is_large_but_undecided(comparison: Comparison) -> bool:
    """Whether a difference of 10% or more is left open for lack of runs."""
    if not comparison.ratio or comparison.bound:
        return False
    return not 0.9 < comparison.ratio < 1.1 and len(comparison.group.samples) < _MANY_REPEATS
