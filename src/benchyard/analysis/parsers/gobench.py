"""Go's benchmarks, as `go test -bench` prints them, also with -json."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from benchyard.analysis.parsers import harness, measurements
from benchyard.analysis.parsers.harness import Benchmark, HarnessOutput
from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "Run `go test -bench .`, which prints lines that end like `123 ns/op`"
MORE_SAMPLES = "Run both sides with a higher count, such as -count 20."

_SETTINGS = ("pkg", "goos", "goarch", "cpu")
_SETTING = re.compile(rf"({'|'.join(_SETTINGS)}): +(.*)")
_NAME = re.compile(r"Benchmark(?![a-z])\S*")
# The iterations, and then pairs of a number and its unit.
_FIGURES = re.compile(r"\s*+[0-9]++((?:\s++(?:[-+]?[0-9][0-9.eE+-]*+|NaN|[-+]Inf)\s++[^\s0-9]\S*+)++)\s*+")
_NOT_MEASURED = re.compile(r"--- (FAIL|SKIP): (Benchmark\S*)")
_PROCESSORS = re.compile(r"-[0-9]+$")
_AMOUNTS = {"B/op": "gobench_alloc_bytes", "allocs/op": "gobench_allocs"}


def read(paths: Sequence[Readable]) -> Values:
    return harness.read_tables(paths, benchmarks, "gobench_counter")


def benchmarks(output: HarnessOutput) -> Iterable[Benchmark]:
    """The lines of one name in one package are its samples."""
    found = _GoBenchmarks()
    waiting_name = None  # what a benchmark prints comes between its name and its figures
    for line in _printed_lines(output):
        if setting := _SETTING.match(line):
            found.settings[setting[1]] = setting[2].strip()
        elif verdict := _NOT_MEASURED.search(line):
            found.mark(verdict[2], "failed" if verdict[1] == "FAIL" else "skipped")
            waiting_name = None
        elif name := _NAME.match(line):
            rest = line[name.end() :]
            if figures := _FIGURES.fullmatch(rest):
                found.add_line(name[0], figures[1])
                waiting_name = None
            elif "\t" in rest:
                waiting_name = name[0]
        elif waiting_name and "\t" in line and (figures := _FIGURES.fullmatch(line)):
            found.add_line(waiting_name, figures[1])
            waiting_name = None
    return found.all()


class _GoBenchmarks:
    """Collects the benchmarks of one output."""

    def __init__(self) -> None:
        self.settings: dict[str, str] = {}  # a line such as `pkg: NAME` holds until the next of its kind
        self._found: dict[tuple[str, tuple[str, ...]], Benchmark] = {}
        self._problems: dict[tuple[str, tuple[str, ...]], str] = {}

    def add_line(self, name: str, figures: str) -> None:
        key = name, self._labels()
        if key not in self._found:
            conditions = {setting: self.settings.get(setting) for setting in ("goos", "goarch", "cpu")}
            self._found[key] = Benchmark(*key, conditions=conditions)
        benchmark = self._found[key]
        words = figures.split()
        for text, unit in zip(words[::2], words[1::2], strict=True):
            value = harness.finite(measurements.number(text))
            if unit in ("ns/op", "sec/op"):
                benchmark.add_sample("gobench_time_s", harness.seconds(value, "ns" if unit == "ns/op" else "s"))
            elif unit == "MB/s":
                benchmark.add_sample("gobench_bytes_s", harness.positive(value and value * 1e6))
            elif unit in _AMOUNTS:
                benchmark.add_sample(_AMOUNTS[unit], harness.amount(value))
            else:
                benchmark.add_counter(unit, value)

    def mark(self, name: str, problem: str) -> None:
        self._problems[name, self._labels()] = problem

    def all(self) -> list[Benchmark]:
        """A benchmark that fails in its first trial is named without the count of processors, as in `-8`."""
        unmatched = dict(self._problems)
        for (name, labels), benchmark in self._found.items():
            for key in ((name, labels), (_PROCESSORS.sub("", name), labels)):
                if key in self._problems:
                    benchmark.problem = self._problems[key]
                    unmatched.pop(key, None)
        return [*self._found.values(), *(Benchmark(*key, problem=problem) for key, problem in unmatched.items())]

    def _labels(self) -> tuple[str, ...]:
        return tuple(self.settings.get(name, "") for name in _SETTINGS)


def _printed_lines(output: HarnessOutput) -> Iterator[str]:
    """With -json, the text is in events. Those of packages may be mixed, and a line may be spread over several."""
    pieces_by_package = defaultdict(list)
    for line in measurements.lines_in(output.blocks()):
        if not (line.startswith("{") and '"Action":' in line):
            yield line
            continue
        try:
            event = json.loads(line)
        except ValueError:
            continue  # it is too long to be a result
        pieces_by_package[event.get("Package")].append(event.get("Output", ""))
    yield from measurements.lines_in("".join(pieces) for pieces in pieces_by_package.values())
