"""The verdicts on hosts and links, as text."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from benchyard.analysis.acceptance.verdicts import Verdict
from benchyard.text import hostlist
from benchyard.text.printable import printable
from benchyard.text.units import counted

_VERDICT_WIDTH = len("untested  ")


def as_text(verdicts: Sequence[Verdict], fit: int | None) -> str:
    """A line for each verdict. Hosts with the same reason share one."""
    groups = defaultdict(list)
    for verdict in verdicts:
        groups[verdict.name, verdict.reason, verdict.hosts if verdict.is_link else ()].append(verdict)
    lines = []
    for group in groups.values():
        first = group[0]
        subject = f"link {first.subject}" if first.is_link else hostlist.fold(verdict.subject for verdict in group)
        line = printable(first.name.ljust(_VERDICT_WIDTH) + subject + (f": {first.reason}." if first.reason else ""))
        if fit:
            indent = " " * (_VERDICT_WIDTH + 2)
            line = textwrap.fill(line, fit, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        lines.append(f"{line}\n")
    return "".join(lines)


def left_out_of_range(verdicts: Sequence[Verdict]) -> list[str]:
    """What else is wrong, so that an empty range of bad hosts is not taken for a healthy cluster."""
    links = sum(verdict.is_link for verdict in verdicts)
    others = sum(not verdict.is_link and verdict.name in ("unsure", "untested") for verdict in verdicts)
    parts = []
    if links:
        parts.append(f"{counted(links, 'link')} that did not pass")
    if others:
        parts.append(f"{counted(others, 'host')} in doubt or not tested")
    return [f"Not in the range: {', and '.join(parts)}. Leave out --format to see them."] if parts else []
