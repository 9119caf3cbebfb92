"""The answer of a search, in sentences: the winner or the front, what ties with it, or why there is none."""

from collections.abc import Sequence

from benchyard.analysis.comparisons.search_outcome import Finalist, SearchOutcome, Standing, search_outcomes
from benchyard.analysis.data import bounds
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.search_shortlist import nearest_first
from benchyard.analysis.data.searches import final_ids, have_ended, medians, search_ids
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.optimiser.finalists import best_first, pareto_front
from benchyard.analysis.stats.summary import median
from benchyard.analysis.wording.feature_answer import FeatureAnswer
from benchyard.analysis.wording.phrases import ITEM, difference_text, listed, value_text
from benchyard.errors import shorten
from benchyard.model.plan import Point
from benchyard.text.units import counted, readable, with_interval
from benchyard.text.values import from_json, label, spell

_MOST_SEARCHES = 10
_MOST_TIED_NAMED = 4
_LONGEST_VALUE = 60


def search_answer(view: ResultsView) -> FeatureAnswer:
    by_task: dict[tuple[str | None, str], list[SearchOutcome]] = {}
    for outcome in search_outcomes(view):
        by_task.setdefault((outcome.source, outcome.task), []).append(outcome)
    lines = []
    for (source, task), outcomes in by_task.items():
        first, *rest = _on_task(outcomes)
        tags = [source] if source else []
        if len(outcomes[0].view.plan.tasks) > 1:
            tags.append(task)
        lines += [f"[{' '.join(tags)}] {first}" if tags else first, *rest]
    if _leaves_out_a_winner(view, [outcome for outcomes in by_task.values() for outcome in outcomes]):
        lines.append("That is the answer of the whole search, and not only of the points that were asked for.")
    return FeatureAnswer(lines, view.tasks_of_searches)


def point_text(outcome: SearchOutcome, point: Point) -> str:
    """Such as `block=64 tile=2`, without the parameters that the search keeps fixed."""
    params = outcome.view.plan.params(point)
    free = {name: value for name, value in params.items() if name not in outcome.search.fixed}
    return label({name: shorten(spell(from_json(value)), _LONGEST_VALUE) for name, value in (free or params).items()})


def search_name(outcome: SearchOutcome) -> str:
    """What tells it from the other searches of its task, such as `size=512`. It is empty if there are none."""
    site = outcome.search.site
    return " ".join(filter(None, [label(outcome.search.fixed), site and f"on {site}"]))


def _leaves_out_a_winner(view: ResultsView, outcomes: Sequence[SearchOutcome]) -> bool:
    shown = {point.digest.rpartition(":")[2] for point in view.points}
    winners = [winner for outcome in outcomes for winner in outcome.with_standing(Standing.WINNER)]
    return any(winner.point.digest not in shown for winner in winners)


def _on_task(outcomes: Sequence[SearchOutcome]) -> list[str]:
    first = outcomes[0]
    if search_name(first):
        names = [*first.search.fixed, *(["site"] if first.search.site else [])]
        lines = [f"{_title(first)}, for each {listed(names)}:"]
        lines += [f"{ITEM}{search_name(outcome)}: {_in_brief(outcome)}" for outcome in outcomes[:_MOST_SEARCHES]]
        if len(outcomes) > _MOST_SEARCHES:
            lines.append(f"{ITEM}The table has the finalists of {len(outcomes) - _MOST_SEARCHES:,} more.")
    elif not first.with_standing(Standing.WINNER):
        lines = [f"{_title(first)}: {_without_winner(first)}"]
    elif len(first.objectives) == 1:
        lines = _on_winner(first)
    else:
        lines = _on_front(first)
    lines += _on_missed_expectations(outcomes)
    return [*lines, " ".join([*_on_figures(outcomes), *_on_effort(outcomes)])]


def _title(outcome: SearchOutcome) -> str:
    settings = outcome.search.settings
    first, *others = settings.objectives
    if others:
        aims = [
            f"{'low' if objective.better == 'lower' else 'high'} {objective.metric}"
            for objective in settings.objectives
        ]
        title = f"Best trade-offs found between {listed(aims)}"
    elif first.metric == "wall_s" and first.better == "lower":
        title = "Fastest found"
    else:
        title = f"{'Lowest' if first.better == 'lower' else 'Highest'} {first.metric} found"
    return f"{title} with {_constraints(outcome)}" if settings.constraints else title


def _constraints(outcome: SearchOutcome) -> str:
    return listed([f"`{shorten(source, 100)}`" for source in outcome.search.settings.constraints])


def _on_winner(outcome: SearchOutcome) -> list[str]:
    (metric,) = outcome.objectives
    (winner,) = outcome.with_standing(Standing.WINNER)
    lines = [f"{_title(outcome)}: {_with_figures(outcome, winner)}."]
    tied = outcome.with_standing(Standing.TIED)
    if tied:
        named = [f"{point_text(outcome, other.point)} ({value_text(other.groups[metric])})" for other in tied]
        if len(named) > _MOST_TIED_NAMED:
            named[_MOST_TIED_NAMED:] = [counted(len(tied) - _MOST_TIED_NAMED, "other finalist")]
        lines.append(f"{ITEM}The runs cannot tell it from {listed(named, 'or')}.")
    if behind := outcome.with_standing(Standing.BEHIND):
        other = f"the next, {point_text(outcome, behind[0].point)}"
        lines.append(f"{ITEM}It is {difference_text(behind[0].comparisons[0], other, of_baseline=True)}.")
    return lines


def _on_front(outcome: SearchOutcome) -> list[str]:
    lines = [f"{_title(outcome)}:"]
    for winner in outcome.with_standing(Standing.WINNER):
        lines.append(f"{ITEM}{_named_figures(winner)}: {point_text(outcome, winner.point)}")
    if tied := outcome.with_standing(Standing.TIED):
        named = "; ".join(point_text(outcome, other.point) for other in tied[:_MOST_TIED_NAMED])
        more = f"; and {len(tied) - _MOST_TIED_NAMED:,} more" if len(tied) > _MOST_TIED_NAMED else ""
        lines.append(f"The runs cannot tell these from a point of that front: {named}{more}.")
    front_size = len(pareto_front(outcome.observations))
    if front_size > len(outcome.finalists):
        lines.append(f"The search's front had {front_size:,} points. To measure more of them again, raise `finalists`.")
    return lines


def _in_brief(outcome: SearchOutcome) -> str:
    """One of a task's several searches."""
    winners = outcome.with_standing(Standing.WINNER)
    if not winners:
        return _without_winner(outcome)
    if len(winners) > 1:
        ends = [_with_figures(outcome, winner) for winner in (winners[0], winners[-1])]
        return f"a front of {len(winners):,} points. It runs from {ends[0]}, to {ends[1]}."
    text = f"{_with_figures(outcome, winners[0])}."
    tied = outcome.with_standing(Standing.TIED)
    if len(tied) == 1:
        return f"{text} The runs cannot tell it from {point_text(outcome, tied[0].point)}."
    if tied:
        return f"{text} The runs cannot tell it from {len(tied):,} other finalists."
    return text


def _with_figures(outcome: SearchOutcome, finalist: Finalist) -> str:
    """Such as `block=64, at 12.3 ms (11.9 to 13.1)`."""
    name = point_text(outcome, finalist.point)
    groups = [group for group in finalist.groups.values() if group.samples]
    if len(groups) == 1:
        return f"{name}, at {_figure(groups[0])}"
    return f"{name}, with {_named_figures(finalist)}"


def _named_figures(finalist: Finalist) -> str:
    return listed([f"{metric} {_figure(group)}" for metric, group in finalist.groups.items() if group.samples])


def _figure(group: SampleGroup) -> str:
    middle = median(group.values)
    text = with_interval(middle.value, middle.low, middle.high, group.info.unit, is_range=middle.is_range)
    return bounds.marked(text, group.bound)


def _without_winner(outcome: SearchOutcome) -> str:
    leaders = best_first(outcome.observations)
    has_ended = outcome.is_over and not outcome.with_standing(Standing.PENDING)
    if leaders and not has_ended:
        return f"no winner yet. {_on_leaders_so_far(outcome, leaders[0])}"
    verdict = "no winner" if has_ended else "no winner yet"
    if leaders:
        return f"{verdict}. No finalist held up when it was measured again."
    if nearest := nearest_first(outcome.observations):
        return f"{verdict}. No point has met the constraints. The nearest is {_as_tried(outcome, nearest[0])}."
    return f"{verdict}. No point has passed with a value of {listed(list(outcome.metrics))}."


def _on_leaders_so_far(outcome: SearchOutcome, leader: int) -> str:
    if len(outcome.objectives) > 1:
        return f"So far the front has {counted(len(pareto_front(outcome.observations)), 'point')}."
    return f"The best so far is {_as_tried(outcome, leader)}, which may have been luck."


def _as_tried(outcome: SearchOutcome, position: int) -> str:
    """A point with its figures from the search itself."""
    point = outcome.search.tried[position]
    figures = medians(outcome.view.journal_state, search_ids(outcome.view.plan, point)) or {}
    texts = [
        f"{name} {readable(figures[name], info.unit)}" for name, info in outcome.metrics.items() if name in figures
    ]
    return f"{point_text(outcome, point)} ({', '.join(texts)})"


def _on_missed_expectations(outcomes: Sequence[SearchOutcome]) -> list[str]:
    """The first winner that has missed one. To the search itself, such a run has passed."""
    for outcome in outcomes:
        misses = outcome.view.misses()
        for winner in outcome.with_standing(Standing.WINNER):
            missed = [misses[run_id] for run_id in final_ids(outcome.view.plan, winner.point) if run_id in misses]
            if missed:
                problem = f"But {point_text(outcome, winner.point)} misses an expectation: {missed[0].message}."
                return [f"{problem} To keep a search within a limit, put that in `subject_to`."]
    return []


def _on_figures(outcomes: Sequence[SearchOutcome]) -> list[str]:
    """What the winners' figures are, and which finalists were ruled out."""
    winners = [winner for outcome in outcomes for winner in outcome.with_standing(Standing.WINNER)]
    sentences = []
    if winners:
        middle = median(winners[0].groups[outcomes[0].objectives[0]].values)
        if middle.runs == 1:
            sentences.append("A figure is from 1 new run after the search. For an interval, raise `final_repeat`.")
        else:
            sentences.append(
                f"A figure is the median of {middle.runs:,} new runs after the search, with {middle.span}."
            )
    if failed := sum(len(outcome.with_standing(Standing.FAILED)) for outcome in outcomes):
        sentences.append(f"{counted(failed, 'finalist')} failed in the new runs.")
    if infeasible := sum(len(outcome.with_standing(Standing.INFEASIBLE)) for outcome in outcomes):
        sentences.append(f"{counted(infeasible, 'finalist')} broke a constraint in the new runs.")
    return sentences


def _on_effort(outcomes: Sequence[SearchOutcome]) -> list[str]:
    """How many points were tried, and whether more are to come."""
    view = outcomes[0].view
    ended = [
        observation
        for outcome in outcomes
        for point, observation in zip(outcome.search.tried, outcome.observations, strict=True)
        if have_ended(view.journal_state, search_ids(view.plan, point))
    ]
    without_figures = sum(observation.objectives is None for observation in ended)
    infeasible = sum(not observation.is_feasible for observation in ended) - without_figures
    losses = []
    if without_figures:
        losses.append(f"{without_figures:,} gave no result")
    if infeasible:
        losses.append(f"{infeasible:,} broke a constraint")
    subject = "The search" if len(outcomes) == 1 else f"The {len(outcomes):,} searches"
    tried = f"{subject} tried {counted(len(ended), 'point')}"
    sentences = [f"{tried}, of which {listed(losses)}." if losses else f"{tried}."]
    if not outcomes[0].is_over:
        pronoun = "It has" if len(outcomes) == 1 else "They have"
        sentences.append(f"{pronoun} not finished. `benchyard run` goes on from here.")
    return sentences
