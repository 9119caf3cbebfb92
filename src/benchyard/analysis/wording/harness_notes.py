"""The notes beneath a comparison of two files of a benchmark harness."""

from collections.abc import Iterator, Sequence

from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.harness_results import HarnessFile
from benchyard.analysis.comparisons.movement import ALLOWANCE
from benchyard.analysis.wording import comparison_notes
from benchyard.analysis.wording.changed_conditions import short_list
from benchyard.errors import shorten
from benchyard.text.units import counted

_MOST_NAMED = 10


def notes(comparisons: Sequence[Comparison], old: HarnessFile, new: HarnessFile, more_samples: str) -> list[str]:
    """All the notes, a line each. `more_samples` says how to get more from this harness."""
    lines = [*comparison_notes.geometric_means(comparisons), *comparison_notes.method(comparisons)]
    if any(comparison.estimate for comparison in comparisons):
        lines.append("The change compares means. The old and new values are medians, if the file has the samples.")
        lines.append(f"A machine's speed varies between two files. The intervals allow for an assumed {ALLOWANCE:.0%}.")
    if few := sum(comparison.no_interval == "few" for comparison in comparisons):
        lines.append(f"{counted(few, 'comparison')} had too few samples for a verdict. {more_samples}")
    for metric in dict.fromkeys(found.group.metric for found in comparisons if not found.group.info.better):
        lines.append(f"{metric} is never called better or worse, as its direction is not known.")
    lines += _on_one_side(comparisons, old, new)
    for file in (old, new):
        problems = [f"{benchmark.name} ({benchmark.problem})" for benchmark in file.benchmarks if benchmark.problem]
        if problems:
            lines.append(f"Not measured in {file.name}: {_named(problems)}.")
    if old.benchmarks == new.benchmarks:
        lines.append("Both files hold the very same measurements.")
    elif changes := "; ".join(_changed_conditions(old, new)):
        lines.append(f"What else differed: {changes}.")
    return lines


def _on_one_side(comparisons: Sequence[Comparison], old: HarnessFile, new: HarnessFile) -> Iterator[str]:
    in_old = dict.fromkeys(_key(comparison) for comparison in comparisons if comparison.base)
    in_new = dict.fromkeys(_key(comparison) for comparison in comparisons if comparison.group.samples)
    for file, own, others in ((old, in_old, in_new), (new, in_new, in_old)):
        if only_here := [key for key in own if key not in others]:
            yield f"Measured only in {file.name}: {_named(only_here)}."


def _key(comparison: Comparison) -> str:
    (key,) = comparison.group.params.values()
    return str(key)


def _named(names: Sequence[str]) -> str:
    text = ", ".join(shorten(name, 120) for name in names[:_MOST_NAMED])
    return f"{text}, and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else text


def _changed_conditions(old: HarnessFile, new: HarnessFile) -> Iterator[str]:
    """Such as `python 3.11.2 -> 3.12.1`, for what both files record."""
    before = _conditions(old)
    for name, values in _conditions(new).items():
        if name in before and before[name] != values:
            yield f"{name} {short_list(before[name])} -> {short_list(values)}"


def _conditions(file: HarnessFile) -> dict[str, set[str]]:
    conditions: dict[str, set[str]] = {}
    for benchmark in file.benchmarks:
        for name, value in benchmark.conditions.items():
            if value:
                conditions.setdefault(name, set()).add(str(value))
    return conditions
