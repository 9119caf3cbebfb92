"""Reading the output of known programs, with one module for each.

A parser NAME is two files:

- `NAME.py`, here, has `read(paths)`, which gives the values by the metrics' names, and `NO_VALUE`, the advice for when
  there are none. `measurements.py` has what they share, and `npb.py` is a short example.
- `campaign/parsers/NAME.yaml` has the names, units and directions of its metrics, and its pass and fail patterns.
"""

import importlib
from collections.abc import Sequence

from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable


def read(parser: str, paths: Sequence[Readable], source: str) -> Values:
    """All that a parser finds in the files, which `source` names for the user. To find nothing is an error."""
    module = importlib.import_module(f"{__name__}.{parser}")
    values: Values = module.read(paths)
    if not values:
        raise UnreadableError(f"{source} has no measured value. {module.NO_VALUE}")
    return values
