"""The general answer: which metrics and tasks get a sentence, and what is said of the rest."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from benchyard.analysis.comparisons.choices import rankings_of_choices, workload_names
from benchyard.analysis.comparisons.compare_results import auxiliary_tasks, compare_rankings, groups_of
from benchyard.analysis.comparisons.comparison import Comparison, failures_text
from benchyard.analysis.comparisons.rankings import Ranking, rankings
from benchyard.analysis.data.labels import varying_names
from benchyard.analysis.data.metric_info import directed, headline, metric_infos
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.wording.best import best_lines
from benchyard.analysis.wording.large_sweep import is_large_sweep, large_sweep_lines
from benchyard.analysis.wording.phrases import (
    MEDIANS_NOTE,
    is_time_or_rate,
    listed,
    median_of,
    point_name,
    value_range,
    value_text,
)
from benchyard.model.plan import RunSettings
from benchyard.text.units import counted

# More than this would be no short answer. What is past these limits is named in one line.
_MOST_METRICS = 8
_MOST_TASKS = 6
_MOST_FAILING_POINTS_NAMED = 2
_MOST_TASKS_NAMED = 10
# Without this part, the names of a parser's statistics of one latency are the same.
_STATISTIC = re.compile(r"_(p\d+|max|stddev|latency)(?=_(ms|us)$)")


class _Subject(NamedTuple):
    """What one line is about."""

    task: str  # empty where tasks are compared with each other
    metric: str


def answer(
    view: ResultsView, metrics: Sequence[str] = (), where: Where | None = None, also_shown: Sequence[str] = ()
) -> list[str]:
    """What is best in each of `metrics`, or else in each of the campaign's own and in `wall_s`.

    `where` picks rows of tables. The metrics `also_shown` are named, though they are not ranked.
    """
    if is_large_sweep(view):
        return large_sweep_lines(view, metrics or list(dict.fromkeys([*directed(view.plan), *_own_metrics(view)])))
    passed = [run for run in view.ended_runs() if run.status == "passed"]
    if not passed:
        return []
    measured = {name for run in passed for name in run.metrics}
    names = list(metrics) or _default_metrics(view, measured)
    ranked_names = names if metrics else _first_metrics(_leading_metrics(view, names))
    groups = groups_of(view, list(dict.fromkeys([*ranked_names, "wall_s"])))
    times = [group for group in groups if group.metric == "wall_s"]
    if where and where.picks_rows:
        groups = list(filter(where.holds_for, groups))

    by_subject = _groups_by_subject(view, groups, ranked_names)
    tasks = list(dict.fromkeys(subject.task for subject in by_subject))
    by_subject = {subject: found for subject, found in by_subject.items() if subject.task in tasks[:_MOST_TASKS]}
    workloads = {task: workload_names([group for group in times if group.task == task]) for task in tasks[:_MOST_TASKS]}
    ranked = _rankings_by_subject(view, by_subject, workloads)

    lines = _ranking_lines(view, ranked, workloads)
    lines += _value_lines(view, _unranked(by_subject, ranked), times)
    lines += _on_unequal_work({subject: found[0].axes for subject, found in ranked.items()}, workloads)
    with_values = {group.metric for group in groups if group.samples}
    if empty := [name for name in ranked_names if name not in with_values]:
        lines.append(f"No run gave a value of {listed(empty, 'or')}.")
    in_tables = [name for settings in _settings_in_use(view) for name in headline(settings)]
    shown = dict.fromkeys([*names, *([] if metrics else in_tables), *(also_shown if ranked else [])])
    lines += _on_other_metrics([name for name in shown if name in measured and name not in ranked_names])
    lines += _on_other_tasks(tasks[_MOST_TASKS:])
    return lines + _on_missing_runs(view, times)


def answer_of_comparisons(view: ResultsView, comparisons: Sequence[Comparison]) -> list[str]:
    """The same from the comparisons of `compare` with no baseline, so that the lines agree with its table."""
    settings: dict[_Subject, dict[int, list[Comparison]]] = defaultdict(lambda: defaultdict(list))
    for comparison in comparisons:
        group = comparison.group
        task = "" if "task" in comparison.match.axes else group.task
        settings[_Subject(task, group.metric)][id(comparison.base)].append(comparison)
    with_direction = {}
    without_direction = {}
    for subject, by_best in settings.items():
        groups = [side for found in by_best.values() for comparison in found for side in comparison.match.sides]
        if groups[0].info.better:
            with_direction[subject] = list(by_best.values())
        else:
            without_direction[subject] = [group for group in groups if group.samples]
    times = groups_of(view, ["wall_s"])
    tasks = {subject.task for subject in with_direction if subject.task}
    workloads = {task: workload_names([group for group in times if group.task == task]) for task in tasks}
    axes = {subject: found[0][0].match.axes for subject, found in with_direction.items()}
    lines = _best_lines(view, with_direction, {})
    lines += _value_lines(view, {subject: groups for subject, groups in without_direction.items() if groups}, times)
    lines += _on_unequal_work(axes, workloads)
    return lines + _on_missing_runs(view, times)


def on_metrics_without_direction(view: ResultsView) -> list[str]:
    """Names the campaign's own metrics that `compare` leaves out by default."""
    infos = metric_infos(view.plan)
    names = [name for name in _own_metrics(view) if not infos[name].better]
    if not names:
        return []
    return [f"Not compared, for lack of `better: lower` or `better: higher`: {listed(names)}."]


def _own_metrics(view: ResultsView) -> list[str]:
    return list(dict.fromkeys(metric.name for settings in _settings_in_use(view) for metric in settings.rules.metrics))


def _settings_in_use(view: ResultsView) -> list[RunSettings]:
    return [view.plan.run_settings[index] for index in dict.fromkeys(point.run_settings for point in view.points)]


def _default_metrics(view: ResultsView, measured: Collection[str]) -> list[str]:
    """The campaign's own, its energy and `wall_s`, of those that some run has. The ones with a direction come first."""
    names = dict.fromkeys([*directed(view.plan), *_own_metrics(view)])
    return [name for name in names if name in measured]


def _leading_metrics(view: ResultsView, names: Sequence[str]) -> list[str]:
    """Without those that would say little more: a parser's further statistics of a latency, and a load's `wall_s`."""
    in_use = _settings_in_use(view)
    parsed = {metric.name for settings in in_use for metric in settings.rules.metrics if metric.parser}
    first_by_quantity: dict[str, str] = {}
    for name in names:
        first_by_quantity.setdefault(_STATISTIC.sub("", name) if name in parsed else name, name)
    leading = list(first_by_quantity.values())
    # A load mostly lasts as long as it was told to.
    has_other_ranking = any(name in leading for name in directed(view.plan) if name != "wall_s")
    if has_other_ranking and all(settings.service for settings in in_use):
        return [name for name in leading if name != "wall_s"]
    return leading


def _first_metrics(names: Sequence[str]) -> list[str]:
    """As many as get a sentence. `wall_s` is always among them."""
    if "wall_s" in names[_MOST_METRICS:]:
        return [*names[: _MOST_METRICS - 1], "wall_s"]
    return list(names[:_MOST_METRICS])


def _groups_by_subject(
    view: ResultsView, groups: Sequence[SampleGroup], metrics: Sequence[str]
) -> dict[_Subject, list[SampleGroup]]:
    """The groups that have values, in the order of the lines. Tasks that only prepare for others come last."""
    auxiliary = auxiliary_tasks(view)
    needed = {view.plan.tasks[need.task].name for need in view.plan.needs}
    found = defaultdict(list)
    for group in groups:
        if group.samples and group.metric in metrics:
            found[_Subject(group.task, group.metric)].append(group)
    subjects = list(found)
    if any(subject.task not in auxiliary for subject in subjects):
        # How long a build or a merge took is seldom the question.
        preparing = auxiliary | {task for task in needed if len(found.get(_Subject(task, "wall_s"), ())) == 1}
        kept = [subject for subject in subjects if subject.task not in preparing or subject.metric != "wall_s"]
        subjects = kept or subjects
    task_positions = {task.name: position for position, task in enumerate(view.plan.tasks)}

    def order(subject: _Subject) -> tuple[bool, bool, int, int]:
        task = subject.task
        return task in auxiliary, task in needed, task_positions[task], metrics.index(subject.metric)

    return {subject: found[subject] for subject in sorted(subjects, key=order)}


def _rankings_by_subject(
    view: ResultsView, by_subject: dict[_Subject, list[SampleGroup]], workloads: dict[str, list[str]]
) -> dict[_Subject, list[Ranking]]:
    with_direction = {subject: groups for subject, groups in by_subject.items() if groups[0].info.better}
    ranked = {}
    for subject, groups in with_direction.items():
        if view.has_sources:
            found = rankings(groups, view.plan)  # each point meets the same point of the other results
        else:
            found = rankings_of_choices(groups, workloads[subject.task])
        if found:
            ranked[subject] = found
    if ranked:
        return ranked
    # No task has two points, so the tasks themselves may be the variants.
    for ranking in rankings([group for groups in with_direction.values() for group in groups], view.plan):
        ranked.setdefault(_Subject("", ranking.groups[0].metric), []).append(ranking)
    return ranked


def _unranked(
    by_subject: dict[_Subject, list[SampleGroup]], ranked: dict[_Subject, list[Ranking]]
) -> dict[_Subject, list[SampleGroup]]:
    in_rankings = set(ranked)
    for subject, found in ranked.items():
        if not subject.task:
            in_rankings.update(_Subject(group.task, group.metric) for ranking in found for group in ranking.groups)
    return {subject: groups for subject, groups in by_subject.items() if subject not in in_rankings}


def _ranking_lines(
    view: ResultsView, ranked: dict[_Subject, list[Ranking]], workloads: dict[str, list[str]]
) -> list[str]:
    # All are compared in one call, so that they share the risk.
    compared = iter(compare_rankings([_leading_part(ranking) for found in ranked.values() for ranking in found], view))
    return _best_lines(view, {subject: [next(compared) for _ in found] for subject, found in ranked.items()}, workloads)


def _best_lines(
    view: ResultsView, settings_by_subject: dict[_Subject, list[list[Comparison]]], workloads: dict[str, list[str]]
) -> list[str]:
    lines = []
    needs_more_runs = False
    disagrees_with_medians = False
    tasks_with_own_speed = {
        subject.task
        for subject, settings in settings_by_subject.items()
        if subject.metric != "wall_s" and is_time_or_rate(settings[0][0].group.info)
    }
    for subject, settings in settings_by_subject.items():
        best = best_lines(settings, workloads.get(subject.task, ()), subject.task in tasks_with_own_speed)
        lines += _with_task(view, subject.task, best.lines)
        needs_more_runs = needs_more_runs or best.needs_more_runs
        disagrees_with_medians = disagrees_with_medians or best.disagrees_with_medians
    if needs_more_runs:
        lines.append(
            '"As measured" may be chance, since the runs are too few or too noisy. To be sure, raise `repeat`.'
        )
    if disagrees_with_medians:
        lines.append(MEDIANS_NOTE)
    return lines


def _leading_part(ranking: Ranking) -> Ranking:
    """Where each point ran once, only the best, its equals and the next are named. This keeps large sweeps quick."""
    groups = ranking.groups
    if any(len(group.samples) > 1 or group.unpassed for group in groups):
        return ranking
    best_values = groups[0].values
    equals = sum(group.values == best_values for group in groups)
    return Ranking(ranking.axes, groups[: equals + 2])


def _with_task(view: ResultsView, task: str, lines: Sequence[str]) -> list[str]:
    first, *items = lines
    if task and len(view.plan.tasks) > 1:
        first = f"[{task}] {first}"
    return [first, *items]


def _value_lines(
    view: ResultsView, by_subject: dict[_Subject, list[SampleGroup]], times: Sequence[SampleGroup]
) -> list[str]:
    """A line for each task, with the values of its metrics in which no point can be the best."""
    own_metrics = _own_metrics(view)
    by_task = defaultdict(list)
    for subject, groups in by_subject.items():
        by_task[subject.task].append(groups)
    lines = []
    for task, of_task in by_task.items():
        all_points = [group for group in times if group.task == task]
        sentences = [_on_values(groups, all_points) for groups in of_task]
        with_rivals = [groups[0] for groups in of_task if _has_rivals(groups)]
        undirected = [group.metric for group in with_rivals if not group.info.better and group.metric in own_metrics]
        if undirected:
            advice = "give it `better: lower` or `better: higher`"
            sentences.append(f"To see which point is best in {listed(undirected, 'or')}, {advice}.")
        lines += _with_task(view, task, [" ".join(sentences)])
    return lines


def _has_rivals(groups: Sequence[SampleGroup]) -> bool:
    """Whether several points have values, and these differ."""
    return len({id(group.point) for group in groups}) > 1 and len(set(map(median_of, groups))) > 1


def _on_values(groups: Sequence[SampleGroup], all_points: Sequence[SampleGroup]) -> str:
    """`all_points` has a group for each point of the task, also for those with no value."""
    first = groups[0]
    if len(groups) == 1:
        run_count = len(first.samples)
        source = f"the median of {run_count:,} runs" if run_count > 1 else "from 1 run"
        place = point_name(first, varying_names(all_points), all_points) if len(all_points) > 1 else ""
        subject = f"{first.metric} of {place}" if place else first.metric
        return f"{subject} is {value_text(first)}, {source}."
    lowest = min(groups, key=median_of)
    highest = max(groups, key=median_of)
    if median_of(lowest) == median_of(highest):
        is_constant = len({value for group in groups for value in group.values}) == 1
        return f"{first.metric} {'is' if is_constant else 'has a median of'} {value_text(first)} throughout."
    if _has_rivals(groups):
        return f"{first.metric} ranges from {value_range(groups)}."
    names = varying_names(groups)
    ends = [f"{value_text(group)} at {point_name(group, names, groups)}" for group in (lowest, highest)]
    return f"{first.metric} ranges from {' to '.join(ends)}."


def _on_unequal_work(axes_by_subject: dict[_Subject, tuple[str, ...]], workloads: dict[str, list[str]]) -> list[str]:
    names = []
    for subject, axes in axes_by_subject.items():
        names += [name for name in axes if name in workloads.get(subject.task, ())]
    if not names:
        return []
    return [f"Points that differ in {listed(list(dict.fromkeys(names)), 'or')} may not do the same amount of work."]


def _on_other_metrics(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [f"Not covered here: {listed(names)}. To ask about one, use `benchyard summary --metric NAME`."]


def _on_other_tasks(tasks: Sequence[str]) -> list[str]:
    if not tasks:
        return []
    named = list(tasks[:_MOST_TASKS_NAMED])
    if len(tasks) > len(named):
        named.append(f"{len(tasks) - len(named):,} more")
    command = f"""benchyard summary --where 'task == "{tasks[0]}"'"""
    return [f"Other tasks are not covered here: {listed(named)}. To ask about one, use `{command}`."]


def _on_missing_runs(view: ResultsView, times: Collection[SampleGroup]) -> list[str]:
    """What the answer does not rest on: failed runs, points with no result, and runs still to come."""
    sentences = []
    if failing := [group for group in times if group.failed and group.passed]:
        sentences.append(f"Failed runs are left out: {_failures(failing, list(times))}.")
    if empty := sum(not group.passed for group in times):
        sentences.append(f"{counted(empty, 'point')} of {len(times):,} {'has' if empty == 1 else 'have'} no result.")
    counts = view.counts().values()
    if unfinished := sum(states["pending"] + states["running"] for states in counts):
        total = sum(sum(states.values()) for states in counts)
        sentences.append(f"The answer may change: {total - unfinished:,} of {counted(total, 'run')} have ended.")
    return [" ".join(sentences)] if sentences else []


def _failures(failing: Sequence[SampleGroup], times: Sequence[SampleGroup]) -> str:
    names = varying_names(times)
    failing = sorted(failing, key=lambda group: -len(group.failed))
    parts = [
        failures_text(group, name=point_name(group, names, times)) for group in failing[:_MOST_FAILING_POINTS_NAMED]
    ]
    if unnamed := failing[_MOST_FAILING_POINTS_NAMED:]:
        count = sum(len(group.failed) for group in unnamed)
        parts.append(f"{counted(count, 'run')} failed at {counted(len(unnamed), 'other point')}")
    return listed(parts)
