"""The work of `benchyard compare`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from benchyard.analysis.comparisons import compare_results, gate
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import grouping
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.export.formats import FORMATS
from benchyard.analysis.wording import comparison_notes
from benchyard.analysis.wording.answer import on_metrics_without_direction
from benchyard.analysis.wording.baseline_answer import OLD_RESULTS, baseline_answer
from benchyard.analysis.wording.opening import opening_of_comparisons
from benchyard.api.opening import locate, open_folder
from benchyard.api.printout import Printout
from benchyard.display import answers
from benchyard.display import comparisons as layout
from benchyard.errors import InputError, Place
from benchyard.model.plan import RESULTS_MARKER

if TYPE_CHECKING:
    from benchyard.analysis.comparisons.harness_results import HarnessFile


class Findings(NamedTuple):
    """All that the command has to say."""

    comparisons: Sequence[Comparison]
    answer: Sequence[str]
    notes: Sequence[str]
    outcome: gate.RegressionGate | None
    view: ResultsView | None = None  # the new results, unless the files of a harness were compared
    old: ResultsView | None = None


def find(
    old_path: str | None,
    new_path: str,
    baseline: str | None,
    metrics: Sequence[str],
    where: str | None,
    limit: float | None,
) -> Findings:
    """With a `limit`, it is a gate: it fails if a point is worse by more than that share, or the runs cannot tell."""
    files = _harness_files(old_path, new_path)
    if files:
        return _of_harness_files(files, baseline, metrics, where, limit)
    old = None if old_path is None else open_folder(old_path)[1]
    return of_results(old, open_folder(new_path)[1], baseline, metrics, where, limit)


def printout(findings: Findings, form: str, fit: int | None) -> Printout:
    """In any form but HTML, which `reporting` makes."""
    comparisons, answer, notes, outcome, *_ = findings
    gate_lines = outcome.lines() if outcome else []
    has_failed = outcome is not None and not outcome.passes

    if form in FORMATS:
        data = FORMATS[form]([comparison.row() for comparison in comparisons])
        return Printout(data, [*notes, *gate_lines], has_failed)
    if form == "markdown":
        return Printout(layout.as_markdown(comparisons, answer, gate_lines, notes).encode(), gate_lines, has_failed)
    return Printout(answers.as_text(answer, fit) + layout.as_text(comparisons, notes, fit), gate_lines, has_failed)


def of_results(
    old: ResultsView | None,
    view: ResultsView,
    baseline: str | None,
    metrics: Sequence[str],
    where: str | None,
    limit: float | None,
) -> Findings:
    comparisons = compare_results.compare(view, metrics, baseline, old=old, where=where)
    if not comparisons:
        raise InputError("there are no two points to compare here. To compare with other results, give OLD and NEW.")
    outcome = None
    if limit is not None:
        outcome = gate.check(comparisons, limit, old is not None and gate.is_new_baseline(old, view))
    if old is None and baseline is None:
        answer = opening_of_comparisons(_chosen_points(view, where), metrics, comparisons)
    else:
        answer = baseline_answer(comparisons, baseline or OLD_RESULTS)
    if not metrics:
        answer += on_metrics_without_direction(view)
    return Findings(comparisons, answer, comparison_notes.notes(comparisons, view, old), outcome, view, old)


def _chosen_points(view: ResultsView, where: str | None) -> ResultsView:
    return view if where is None else grouping.narrowed(view, Where(view.plan, where, sees_metrics=True))


def _of_harness_files(
    files: Sequence["HarnessFile"], baseline: str | None, metrics: Sequence[str], where: str | None, limit: float | None
) -> Findings:
    from benchyard.api import harness_files

    if baseline is not None:
        raise InputError("give either two results or a baseline, not both.", Place("--baseline"))
    old, new = files
    compared = harness_files.compare(old, new, metrics, where)
    answer = baseline_answer(compared.comparisons, OLD_RESULTS)
    if limit is None:
        return Findings(compared.comparisons, answer, compared.notes, None)
    for comparison in compared.comparisons:
        if not comparison.group.info.better:
            problem = f"the metric {comparison.group.metric} has no direction."
            raise InputError(f"{problem} Choose another with --metric.", Place("--fail-if-worse"))
    outcome = gate.check(compared.comparisons, limit, advice_on_noise=compared.more_samples)
    return Findings(compared.comparisons, answer, compared.notes, outcome)


def _harness_files(old_path: str | None, new_path: str) -> list["HarnessFile"]:
    """Both files, if they are a harness's; none if both paths stand for results."""
    paths = [new_path] if old_path is None else [old_path, new_path]
    if not any(map(_may_be_from_a_harness, paths)):
        return []
    from benchyard.api import harness_files

    files = []
    others = []
    for path in paths:
        file = harness_files.read_file(path) if _may_be_from_a_harness(path) else None
        if file:
            files.append(file)
        else:
            others.append(path)
    for path in others:
        _check_stands_for_results(path)
    if len(files) == 1:
        problem = f"{files[0].name} is from {files[0].parser}, and can only be compared with another such file."
        raise InputError(f"{problem} Give two, as in: benchyard compare old.json new.json")
    return files


def _may_be_from_a_harness(path: str) -> bool:
    """Whether it is a file or a pipe, and not one of ours."""
    is_ours = path.lower().endswith((".yaml", ".yml")) or os.path.basename(path) in (RESULTS_MARKER, "journal.jsonl")
    return not is_ours and os.path.exists(path) and not os.path.isdir(path)


def _check_stands_for_results(path: str) -> None:
    """A campaign file may have any name. But a file that cannot be read as one was more likely meant as a harness's."""
    from benchyard.api import harness_files

    try:
        locate(path)
    except InputError:
        if _may_be_from_a_harness(path):
            raise harness_files.unrecognised_error(path) from None
        raise
