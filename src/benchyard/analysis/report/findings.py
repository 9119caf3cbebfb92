"""What a report says in words, before any chart."""

from collections.abc import Mapping, Sequence

from benchyard.analysis import diagnosis
from benchyard.analysis.charts.quantities import Quantity, varying
from benchyard.analysis.comparisons import compare_results
from benchyard.analysis.comparisons.comparison import Comparison, failures_text
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording import comparison_notes, precision_notes, run_warnings
from benchyard.analysis.wording.answer import answer
from benchyard.errors import shorten
from benchyard.text.units import counted
from benchyard.text.values import label

_MOST_TILES = 4
_MOST_SPELLED_OUT = 3


def lead_sentences(view: ResultsView, metrics: Sequence[str] = ()) -> list[str]:
    if not any(run and run.status == "passed" for point in view.points for run in view.outcomes(point)):
        return ["No run has passed, so there are no figures."]
    return answer(view, metrics, every_metric=True)


def against(found: Sequence[Comparison], baseline: str) -> list[str]:
    """A sentence for each comparison while they are few, or else one for each metric."""
    if len(found) <= _MOST_SPELLED_OUT:
        return [f"{_subject(each)}, against {each.match.base_name or baseline}: {each.sentence}." for each in found]
    sentences = []
    for metric in dict.fromkeys(each.group.metric for each in found):
        some = [each for each in found if each.group.metric == metric]
        bases = {each.match.base_name for each in some} - {""}
        base = shorten(bases.pop()) if len(bases) == 1 else baseline
        sentences.append(f"In {metric}, {counted(len(some), 'point')} against {base}: {comparison_notes.tally(some)}.")
        sentences += comparison_notes.geometric_means(some)[:_MOST_SPELLED_OUT]
    return sentences


def _subject(each: Comparison) -> str:
    return f"{each.group.metric} of {shorten(label(each.group.params), 120) or each.match.name or each.group.task}"


def tiles(view: ResultsView, measures: Mapping[str, Sequence[Quantity]]) -> list[dict[str, str]]:
    """The figures of a lone point, or each metric's best median."""
    found = []
    chores = compare_results.auxiliary_tasks(view)
    for task, some in sorted(measures.items(), key=lambda item: item[0] in chores):
        some = [each for each in some if not (task in chores and each.name == "wall_s")]
        for quantity in (each for each in some if each.middles and (each.better or len(each.estimates) == 1)):
            pick = max if quantity.better == "higher" else min
            best = pick((each for each in quantity.estimates if each.middle is not None), key=lambda e: e.middle or 0)
            names = [name for along in varying(quantity) for name in along.names]
            assert best.group and best.median
            title = f"{quantity.better[:-2]}est median {quantity.name}" if names and quantity.better else quantity.name
            place = label({name: text for name, text in best.labels.items() if name in names})
            if not place:
                place = f"median of {best.median.runs:,} runs" if best.median.runs > 1 else "1 run"
            place = shorten(f"{task}: {place}" if len(measures) > 1 else place, 90)
            if best.group.failed:
                place += f", but {failures_text(best.group, 'its')}"
            figure, bracket, interval = quantity.text(best).rpartition(" (")
            if best.low == best.high:
                figure = quantity.text(best)
                bracket = ""
                interval = ""
            found.append({"title": title, "figure": figure, "interval": bracket + interval, "place": place})
    return found[:_MOST_TILES]


def warnings(view: ResultsView, shown: Sequence[str]) -> list[str]:
    """What disturbs one metric tends to disturb the next, so each kind of finding is told of one only."""
    found: list[diagnosis.Finding] = []
    for metric in dict.fromkeys([*shown[:1], *["wall_s"] * ("wall_s" in shown)]):
        told = {each.kind for each in found}
        found += [each for each in diagnosis.diagnose(view, metric) if each.kind not in told]
    heading, *short = precision_notes.notes(view) or [""]
    imprecise = [f"{heading} {'; '.join(map(str.strip, short))}."] if short else []
    return [*map(str, found), *imprecise, *run_warnings.notes(view, shown)]
