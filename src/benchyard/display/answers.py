"""The opening sentences, laid out for a terminal or in Markdown."""

import textwrap
from collections.abc import Sequence

from benchyard.analysis.export.markup import markdown_text
from benchyard.analysis.wording.phrases import ITEM
from benchyard.text.printable import printable

_NARROWEST = 40


def text_lines(lines: Sequence[str], fit: int | None) -> list[str]:
    """The lines and an empty one, or nothing. On a terminal, a long line is broken between words and indented."""
    if not lines:
        return []
    shown = []
    for line in map(printable, lines):
        if not fit or len(line) <= fit:
            shown.append(line)
            continue
        indent = 2 * ITEM if line.startswith(ITEM) else ITEM
        width = max(fit, _NARROWEST)
        shown += textwrap.wrap(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return [*shown, ""]


def as_text(lines: Sequence[str], fit: int | None) -> str:
    return "".join(f"{line}\n" for line in text_lines(lines, fit))


def as_markdown(lines: Sequence[str]) -> str:
    """Each line is a paragraph, or an item of a list. An empty line follows the last."""
    text = ""
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if not line.startswith(ITEM):
            text += f"{markdown_text(line)}\n\n"
        elif following.startswith(ITEM):
            text += f"- {markdown_text(line)}\n"
        else:
            text += f"- {markdown_text(line)}\n\n"
    return text
