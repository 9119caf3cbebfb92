"""Measures work by the lines of Python that it runs, which unlike its time does not depend on the machine."""

import sys
from pathlib import Path

import benchyard

_PACKAGE = str(Path(benchyard.__file__).parent)


def lines_run(work):
    """How many lines of benchyard a call of `work` runs. Each turn of a loop or a comprehension counts."""
    count = 0

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        return on_line

    def on_call(frame, event, argument):
        return on_line if frame.f_code.co_filename.startswith(_PACKAGE) else None

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count
