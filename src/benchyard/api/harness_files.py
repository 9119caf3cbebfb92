"""Reading and comparing the files that benchmark harnesses write."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchyard.analysis import parsers
from benchyard.analysis.comparisons import harness_results
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.harness_results import HarnessFile
from benchyard.analysis.parsers import harness
from benchyard.analysis.parsers.harness import Benchmark, HarnessOutput
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.wording import harness_notes
from benchyard.api.table import COMPARISON_FIELDS, Table
from benchyard.campaign import document
from benchyard.campaign import parsers as parser_rules
from benchyard.errors import InputError, Place
from benchyard.text.encoding import read_text
from benchyard.text.printable import without_colours

_GZIP_MAGIC = b"\x1f\x8b"


class FileComparison(NamedTuple):
    """The comparisons of two files, with what is said about them."""

    comparisons: list[Comparison]
    notes: list[str]
    more_samples: str  # the advice for a comparison that has too few


def compare_files(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    metric: str | Sequence[str] = (),
    where: str | None = None,
) -> Table:
    """Compare two files of a benchmark harness, as `benchyard compare OLD NEW --format json` does."""
    files = []
    for path in (os.fspath(old), os.fspath(new)):
        file = read_file(path)
        if not file:
            raise unrecognised_error(path)
        files.append(file)
    compared = compare(files[0], files[1], [metric] if isinstance(metric, str) else metric, where)
    return Table((comparison.row() for comparison in compared.comparisons), compared.notes, COMPARISON_FIELDS)


def compare(old: HarnessFile, new: HarnessFile, metrics: Sequence[str], where: str | None) -> FileComparison:
    comparisons = harness_results.compare_files(old, new, metrics, where)
    more_samples = parsers.module_of(new.parser).MORE_SAMPLES
    return FileComparison(comparisons, harness_notes.notes(comparisons, old, new, more_samples), more_samples)


def read_file(path: str) -> HarnessFile | None:
    """None if it has no benchmark of a known harness. It is read once, so it may be a pipe."""
    data = document.read_bytes(Path(path), harness.MAX_REPORT_BYTES)
    try:
        if data.startswith(_GZIP_MAGIC):
            data = harness.decompressed(data, path)
        text = without_colours(read_text(data, path))
        found = _benchmarks_by_parser(HarnessOutput(path, lambda: [text]))
    except UnreadableError as error:
        raise InputError(f"{error}. Save the harness's output again.") from None
    if not found:
        return None
    if len(found) > 1:
        raise InputError(f"it holds the output of {' and '.join(found)}. Save each in a file of its own.", Place(path))
    ((parser, benchmarks),) = found.items()
    if not any(benchmark.metrics or benchmark.counters for benchmark in benchmarks):
        reason = next((f" ({benchmark.name} {benchmark.problem})" for benchmark in benchmarks if benchmark.problem), "")
        raise InputError(f"no benchmark in it has a measured value{reason}. Run {parser} again.", Place(path))
    return HarnessFile(path, parser, benchmarks, parser_rules.metrics_of(parser))


def unrecognised_error(path: str) -> InputError:
    problem = f"it has no results of a known harness: {', '.join(_harnesses())}."
    advice = "Give the JSON that the harness exports, or the text of `go test -bench` or `cargo bench`."
    return InputError(f"{problem} {advice}", Place(path))


def _harnesses() -> list[str]:
    return [name for name in sorted(parser_rules.known()) if parsers.is_harness(name)]


def _benchmarks_by_parser(output: HarnessOutput) -> dict[str, list[Benchmark]]:
    found = {name: harness.benchmarks_in(output, parsers.module_of(name).benchmarks) for name in _harnesses()}
    return {name: benchmarks for name, benchmarks in found.items() if benchmarks}
