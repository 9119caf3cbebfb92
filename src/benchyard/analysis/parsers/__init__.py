"""Reading the output of known programs, with one module for each.

A parser NAME is two files:

- `NAME.py`, here, has `read(paths)`, which gives the values by the metrics' names, and `NO_VALUE`, the advice for when
  there are none. `measurements.py` has what they share, and `npb.py` is a short example.
- `campaign/parsers/NAME.yaml` has the names, units and directions of its metrics, and its pass and fail patterns.

The parsers of benchmark harnesses have more in common, which `harness.py` describes.
"""

import importlib.util
from collections.abc import Sequence
from types import ModuleType

from benchyard.analysis.parsers.measurements import Values, describe_failures, failures_in
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable


def module_of(parser: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{parser.replace('-', '_')}")


def is_harness(parser: str) -> bool:
    """A parser that is only a YAML file has no module."""
    name = parser.replace("-", "_")
    return bool(importlib.util.find_spec(f"{__name__}.{name}")) and hasattr(module_of(parser), "benchmarks")


def file_patterns(parser: str) -> Sequence[str]:
    """The globs of the files in run.dir that this parser looks at by itself."""
    return getattr(module_of(parser), "FILES", ())


def read(parser: str, paths: Sequence[Readable], source: str, left_files: Sequence[Readable] = ()) -> Values:
    """All that a parser finds in the files, which `source` names for the user. To find nothing is an error.

    `left_files` are those that match its `file_patterns`. If they have values, the others are not read, since a harness
    often prints what it also saves. A parser that needs both has `read_with_files`.
    """
    module = module_of(parser)
    needs_both = hasattr(module, "read_with_files")
    values: Values = module.read_with_files(paths, left_files) if needs_both else module.read(left_files or paths)
    failures = failures_in(values)
    if not values and left_files:
        values = module.read(paths)
    if not values and (failures := failures or failures_in(values)):
        raise UnreadableError(f"{source} has no measured value: {describe_failures(failures)}")
    if not values:
        raise UnreadableError(f"{source} has no measured value. {module.NO_VALUE}")
    return values
