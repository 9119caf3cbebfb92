"""What is best in one metric, in sentences.

A *setting* holds the comparisons of some points with the best of them. There is one for each workload.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from benchyard.analysis.comparisons.comparison import Comparison, failed_more
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.metric_info import direction_word
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.wording.phrases import (
    ITEM,
    best_title,
    difference_text,
    disagrees_with_medians,
    listed,
    point_name,
    size_text,
    value_range,
    value_text,
)
from benchyard.text.units import counted, factor, readable

_MOST_NAMED = 3
_MOST_SETTINGS_SPELLED_OUT = 3
_MANY_REPEATS = 10
_LONG_NAME = 50
_SMALL_RATIO = 1.1
_LARGE_RATIO = 1.5  # too large to be called a tie, however many runs there are
_LEAST_PERCENT = 0.01


class BestLines(NamedTuple):
    """What is said of one task and metric."""

    lines: list[str]
    needs_more_runs: bool = False  # whether a line says `as measured` for lack of runs
    disagrees_with_medians: bool = False  # whether a lead is not what the medians would give


class _Setting:
    """Some points, each compared with the best of them."""

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self.comparisons = sorted(comparisons, key=lambda comparison: comparison.worse_by)
        self.nearest = self.comparisons[0]
        assert self.nearest.base
        self.best = self.nearest.base
        self.groups = [self.best, *(comparison.group for comparison in self.comparisons)]
        self.too_few = [comparison for comparison in self.comparisons if comparison.no_interval == "few"]
        judged = [comparison for comparison in self.comparisons if comparison.no_interval != "few"]
        self.behind = [comparison for comparison in judged if comparison.is_surely_worse]
        self.tied = [comparison for comparison in judged if not comparison.is_surely_worse]

    @property
    def has_clear_winner(self) -> bool:
        return all(comparison.verdict == "worse" for comparison in self.comparisons)

    @property
    def has_only_too_few_runs(self) -> bool:
        return len(self.too_few) == len(self.comparisons)

    @property
    def needs_more_runs(self) -> bool:
        """Whether a point is undecided for lack of runs, and not because it is close to the best."""
        return bool(self.too_few) or any(map(_is_large_but_undecided, self.tied))

    @property
    def is_open_because_of_bounds(self) -> bool:
        return any(comparison.bound for comparison in self.tied)

    @property
    def lead_disagrees_with_medians(self) -> bool:
        if self.needs_more_runs:
            return disagrees_with_medians(self.nearest)
        return bool(self.behind) and disagrees_with_medians(self.behind[0])

    def name(self, group: SampleGroup) -> str:
        return point_name(group, self.nearest.match.axes, self.groups) or "the default"

    def name_beside_best(self, group: SampleGroup) -> str:
        """The point's name; or if that is long, only what it does not share with the best."""
        axes = self.nearest.match.axes
        name = self.name(group)
        differing = [axis for axis in axes if group_name(group, [axis]) != group_name(self.best, [axis])]
        difference = point_name(group, differing, self.groups)
        if len(name) <= _LONG_NAME or not difference or difference == name:
            return name
        return f"which has {difference}"

    def with_value(self, group: SampleGroup) -> str:
        return f"{self.name(group)} ({value_text(group)})"


def best_lines(
    settings: Sequence[Sequence[Comparison]], workloads: Sequence[str] = (), has_own_speed: bool = False
) -> BestLines:
    """The lines on one task and metric, from the comparisons of each setting.

    `workloads` are the parameters that set the work, and that have several values in the task.
    `has_own_speed` says whether the task is also ranked by a time or a rate of its own.
    """
    measured = []
    for comparisons in settings:
        with_figures = [comparison for comparison in comparisons if comparison.difference is not None]
        if with_figures:
            measured.append(_Setting(with_figures))
    if not measured:
        return BestLines([f"No two points have values of {settings[0][0].group.metric} that can be compared."])

    title = best_title(measured[0].best.metric, measured[0].best.info, has_own_speed)
    disagrees = any(setting.lead_disagrees_with_medians for setting in measured)
    if len(measured) == 1:
        # The other settings have no two results, so the line must say which one it is about.
        firsts = [comparisons[0].group for comparisons in settings]
        fixed_names = {*workloads, *varying_names(firsts)} - set(measured[0].nearest.match.axes)
        if place := point_name(measured[0].best, fixed_names, firsts):
            title += f" at {place}"
        return BestLines([_on_setting(title, measured[0])], measured[0].needs_more_runs, disagrees)
    names = _names_of_settings(measured)
    if len(measured) > _MOST_SETTINGS_SPELLED_OUT:
        if all(setting.has_only_too_few_runs for setting in measured):
            return BestLines([f"{title}, as measured: {_on_most_frequent_leader(measured, names)}"], True)
        return BestLines(_on_many_settings(title, measured, names))
    bests = [setting.best for setting in measured]
    items = [ITEM + _on_setting(f"At {point_name(setting.best, names, bests)}", setting) for setting in measured]
    needs_more_runs = any(setting.needs_more_runs for setting in measured)
    return BestLines([f"{title}, for each {listed(names)}:", *items], needs_more_runs, disagrees)


def _names_of_settings(settings: Sequence[_Setting]) -> list[str]:
    """The coordinates that tell the settings apart. A site that the variant chooses is not among them."""
    varying_within = {*settings[0].nearest.match.axes, *varying_names(settings[0].groups)}
    return [name for name in varying_names([setting.best for setting in settings]) if name not in varying_within]


def _on_setting(title: str, setting: _Setting) -> str:
    is_unsure = setting.needs_more_runs or setting.is_open_because_of_bounds
    if is_unsure:
        title += ", as measured"
    if any(failed_more(setting.best, other) for other in setting.groups):
        title += ", but only if failed runs are left out"
    if any(comparison.verdict_of_passed_runs == "better" for comparison in setting.comparisons):
        # Another point wins round by round, and was not made the best because more of its runs failed.
        return f"{title}: no clear winner. The values are {value_range(setting.groups)}."
    sentences = _as_measured(setting) if is_unsure else _on_leaders(setting)
    return f"{title}: {' '.join(sentences)}"


def _as_measured(setting: _Setting) -> list[str]:
    """The best point and its lead, where the runs leave open whether it is the best."""
    equals = [comparison for comparison in setting.comparisons if _measured_the_same(setting, comparison)]
    behind = [comparison for comparison in setting.comparisons if not _measured_the_same(setting, comparison)]
    sentences = [_on_equals(setting, equals) if equals else f"{setting.with_value(setting.best)}."]
    if behind and (behind[0].sign or not behind[0].bound):
        sentences.append(f"That is {_lead_over(setting, behind[0])}.")
    if setting.is_open_because_of_bounds:
        undecided = [comparison.group for comparison in setting.comparisons if not comparison.is_surely_worse]
        sentences.append(f"Some values are only bounds, so {_names(setting, undecided, 'or')} may be better.")
    elif setting.behind:
        sentences += _on_doubtful_leads(setting, behind)
    return sentences


def _measured_the_same(setting: _Setting, comparison: Comparison) -> bool:
    if comparison.difference or comparison.bound:
        return False
    return value_text(comparison.group) == value_text(setting.best)


def _on_doubtful_leads(setting: _Setting, behind: Sequence[Comparison]) -> list[str]:
    """Which points may yet be the best, where others are ruled out. The first of `behind` has just been named."""
    undecided = [comparison.group for comparison in behind if not comparison.is_surely_worse]
    if not undecided:
        return []
    if len(undecided) > _MOST_NAMED:
        return [f"Any of {len(undecided):,} other points may instead be the best."]
    if behind[0].is_surely_worse:
        return [f"The best may instead be {_names(setting, undecided, 'or')}."]
    if len(undecided) == 1:
        return ["Only that lead is in doubt."]
    return [f"That lead is in doubt, and so is the lead over {_names(setting, undecided[1:], 'and')}."]


def _on_leaders(setting: _Setting) -> list[str]:
    """The best point, those that tie with it, and its lead over the rest."""
    tied = setting.tied
    best = setting.with_value(setting.best)
    subject = "That"
    if not tied:
        sentences = [f"{best}."]
    elif _are_exactly_equal(tied):
        sentences = [_on_equals(setting, tied)]
    elif len(setting.comparisons) == 1:
        second = setting.with_value(tied[0].group)
        sentences = [f"{best} and {second} tie.", f"The second is {difference_text(tied[0], 'the first')}."]
    else:
        leaders = [setting.with_value(group) for group in (setting.best, tied[0].group)]
        if len(tied) == 2:
            leaders.append(setting.with_value(tied[1].group))
        elif len(tied) > 2:
            leaders.append(counted(len(tied) - 1, "other point"))
        sentences = [f"{listed(leaders)} tie: the runs cannot tell them apart."]
        subject = setting.name(setting.best)
    if setting.behind:
        sentences.append(f"{subject} is {_lead_over(setting, setting.behind[0])}.")
    return sentences


def _names(setting: _Setting, groups: Sequence[SampleGroup], conjunction: str) -> str:
    named = [setting.name(group) for group in groups[:_MOST_NAMED]]
    if len(groups) > len(named):
        named.append(counted(len(groups) - len(named), "other point"))
    return listed(named, conjunction)


def _are_exactly_equal(comparisons: Sequence[Comparison]) -> bool:
    return all(comparison.no_interval == "steady" for comparison in comparisons)


def _on_equals(setting: _Setting, equals: Sequence[Comparison]) -> str:
    value = value_text(setting.best)
    count = len(equals) + 1
    if count == len(setting.groups) and count > 2:
        return f"all {count:,} points tie at {value}."
    groups = [setting.best, *(comparison.group for comparison in equals)]
    return f"{_names(setting, groups, 'and')} tie at {value}."


def _lead_over(setting: _Setting, behind: Comparison) -> str:
    other = setting.name(behind.group)
    if len(setting.comparisons) > 1:
        other = f"the next, {setting.name_beside_best(behind.group)}"
    if not behind.sign:
        return size_text(behind, other, of_baseline=True)
    ratio = behind.ratio
    if behind.no_interval == "steady" and ratio and 1 / _SMALL_RATIO < ratio < _SMALL_RATIO:
        # `0.35% lower` is easier to read than `1.003 times lower`.
        direction = direction_word(behind.group.metric, higher=ratio < 1)
        percent = 100 * abs(1 / ratio - 1)
        size = f"{percent:.2g}%"
        if percent < _LEAST_PERCENT:
            size = readable(abs(behind.difference or 0), behind.group.info.unit)
        return f"{size} {direction} than {other}, in every run"
    return difference_text(behind, other, of_baseline=True)


def _is_large_but_undecided(comparison: Comparison) -> bool:
    """Whether a difference of 10% or more is left open for lack of runs, or one of 50% for their noise."""
    if not comparison.ratio or comparison.bound:
        return False
    limit = _SMALL_RATIO if len(comparison.group.samples) < _MANY_REPEATS else _LARGE_RATIO
    return not 1 / limit < comparison.ratio < limit


def _on_many_settings(title: str, settings: Sequence[_Setting], names: Sequence[str]) -> list[str]:
    """An item for each point that wins somewhere, and one for the settings with no clear winner."""
    wins_by_name = defaultdict(list)
    unclear = []
    for setting in settings:
        if setting.has_clear_winner:
            wins_by_name[setting.nearest.match.base_name].append(setting)
        else:
            unclear.append(setting)
    winners = sorted(wins_by_name.values(), key=len, reverse=True)
    items = [_on_wins(wins, _places(wins, settings, names)) for wins in winners[:_MOST_NAMED]]
    if others := [setting for wins in winners[_MOST_NAMED:] for setting in wins]:
        items.append(f"Other points win at {_places(others, settings, names)}.")
    if unclear:
        places = _places(unclear, settings, names, every="any of the")
        items.append(f"There is no clear winner at {places}. {_on_ties(unclear)}")
    return [f"{title}, for each {listed(names)}:", *(ITEM + item for item in items)]


def _places(chosen: Sequence[_Setting], settings: Sequence[_Setting], names: Sequence[str], every: str = "all") -> str:
    """Such as `n=1 and n=2`, or `7 of the 10 values of n`."""
    kind = f"values of {names[0]}" if len(names) == 1 else f"combinations of {listed(names)}"
    if len(chosen) == len(settings):
        return f"{every} {len(settings):,} {kind}"
    if len(chosen) > _MOST_NAMED:
        return f"{len(chosen):,} of the {len(settings):,} {kind}"
    bests = [setting.best for setting in settings]
    return listed([point_name(setting.best, names, bests) for setting in chosen])


def _on_most_frequent_leader(settings: Sequence[_Setting], names: Sequence[str]) -> str:
    leads_by_name = defaultdict(list)
    for setting in settings:
        if setting.nearest.difference:
            leads_by_name[setting.nearest.match.base_name].append(setting)
    if not leads_by_name:
        return f"there is a tie at {_places(settings, settings, names)}."
    leads = max(leads_by_name.values(), key=len)
    values = value_range([setting.best for setting in leads])
    return f"{leads[0].name(leads[0].best)} leads at {_places(leads, settings, names)} ({values})."


def _on_wins(wins: Sequence[_Setting], places: str) -> str:
    first = wins[0]
    text = f"{first.name(first.best)} wins at {places} ({value_range([setting.best for setting in wins])})."
    if len(wins) == 1:
        return f"{text} That is {_lead_over(first, first.nearest)}."
    runners_up = sorted((setting.nearest for setting in wins), key=lambda comparison: comparison.worse_by)
    certainty = "in every run" if _are_exactly_equal(runners_up) else "with 95% confidence"
    return f"{text} It is {_range_of_leads(runners_up)} than the next, and each lead holds {certainty}."


def _range_of_leads(runners_up: Sequence[Comparison]) -> str:
    """Such as `1.20 to 2.31 times faster`. The nearest runner-up comes first."""
    smallest = runners_up[0]
    largest = runners_up[-1]
    has_ratios = all(runner_up.ratio and runner_up.margin is None for runner_up in runners_up)
    if not has_ratios:
        smallest = min(runners_up, key=lambda runner_up: abs(runner_up.difference or 0))
    if not has_ratios or any(runner_up.bound for runner_up in runners_up):
        return f"at least {smallest.size(of_baseline=True)}"
    if factor(smallest.ratio or 1) == factor(largest.ratio or 1):
        return smallest.size(of_baseline=True)
    direction = direction_word(smallest.group.metric, higher=smallest.group.info.better == "higher")
    return f"{factor(smallest.ratio or 1)} to {factor(largest.ratio or 1)} times {direction}"


def _on_ties(unclear: Sequence[_Setting]) -> str:
    """Which points are most often in the lead together, at settings with no clear winner."""
    values = value_range([setting.best for setting in unclear])
    leaders = Counter[str]()
    short_names = {}
    for setting in unclear:
        if not setting.tied:
            continue
        for group in (setting.best, *(comparison.group for comparison in setting.tied)):
            full_name = group_name(group, setting.nearest.match.axes)
            leaders[full_name] += 1
            if full_name not in short_names:
                short_names[full_name] = setting.name(group)
    if not leaders and not any(setting.too_few for setting in unclear):
        return f"The point that leads there has a larger share of failed runs. It measured {values}."
    if not leaders:
        return f"Too few runs have passed there. The best measured {values}."
    named = [short_names[name] for name, _ in leaders.most_common(_MOST_NAMED)]
    if len(leaders) > len(named):
        named.append(counted(len(leaders) - len(named), "other point"))
    if any(setting.needs_more_runs for setting in unclear):
        return f"The runs are too few or too noisy to choose between {listed(named)} ({values}): raise `repeat`."
    if any(setting.is_open_because_of_bounds for setting in unclear):
        return f"Some values are only bounds, so the runs cannot choose between {listed(named)} ({values})."
    return f"The ties are between {listed(named)} ({values})."
