"""The work of `benchyard compare`."""

from collections.abc import Sequence

from benchyard.analysis.comparisons import compare_results, gate
from benchyard.analysis.export.formats import FORMATS
from benchyard.analysis.wording import comparison_notes
from benchyard.api.opening import open_folder
from benchyard.api.printout import Printout
from benchyard.display import comparisons as layout
from benchyard.errors import InputError


def compare(
    old_path: str | None,
    new_path: str,
    *,
    baseline: str | None,
    metrics: Sequence[str],
    where: str | None,
    limit: float | None,
    form: str,
    fit: int | None,
) -> Printout:
    """With a `limit`, it is a gate: it fails if a point is worse by more than that share, or the runs cannot tell."""
    old = None if old_path is None else open_folder(old_path)[1]
    _, view = open_folder(new_path)
    comparisons = compare_results.compare(view, metrics, baseline, old=old, where=where)
    if not comparisons:
        raise InputError("there are no two points to compare here. To compare with other results, give OLD and NEW.")
    gate_lines = []
    has_failed = False
    if limit is not None:
        outcome = gate.check(comparisons, limit, old is not None and gate.is_new_baseline(old, view))
        gate_lines = outcome.lines()
        has_failed = not outcome.passes
    notes = comparison_notes.notes(comparisons, view, old)

    if form in FORMATS:
        data = FORMATS[form]([comparison.row() for comparison in comparisons])
        return Printout(data, [*notes, *gate_lines], has_failed)
    if form == "markdown":
        return Printout(layout.as_markdown(comparisons, gate_lines, notes).encode(), gate_lines, has_failed)
    return Printout(layout.as_text(comparisons, notes, fit), gate_lines, has_failed)
