"""Recognising the patterns that are simple but for one wildcard, such as `latency.*?(\\S+) ms`.

The time that such a pattern takes can grow with the cube of a line's length. That is little on most output, and
bounded on a few short lines. So `re`, which cannot be stopped, may search a few lines at a time.
"""

import functools

from benchyard.analysis.reading import simple_patterns
from benchyard.analysis.reading.simple_patterns import SimplePattern
from benchyard.text import regexes

_REPETITIONS = ("*", "*?", "+", "+?")


@functools.lru_cache(maxsize=256)
def recognised(pattern: str) -> SimplePattern | None:
    """None unless it has one wildcard, is simple around that, and cannot match a line's end.

    One that begins with its wildcard is left to the `regex` package, which then tries each line only once.
    """
    tokens = regexes.tokens(pattern)
    wildcards = [at for at in range(len(tokens) - 1) if tokens[at] == "." and tokens[at + 1] in _REPETITIONS]
    if len(wildcards) != 1 or wildcards[0] == 0:
        return None
    before = "".join(tokens[: wildcards[0]])
    after = "".join(tokens[wildcards[0] + 2 :])
    # The first has no repetition just before the wildcard. The second shows what it means if that matches nothing.
    with_one = simple_patterns.recognised(f"{before}.{after}")
    with_none = simple_patterns.recognised(f"{before}(?:){after}")
    if not with_one or not with_none or with_one.may_span_lines:
        return None
    if with_one.begins_with_group != with_none.begins_with_group:
        return None
    return with_one if with_one.ends_with_group == with_none.ends_with_group else None
