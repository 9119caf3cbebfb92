"""Keeping text as text: tables in Markdown and LaTeX, and cells of a spreadsheet."""

import re
from collections.abc import Sequence

from benchyard.text.printable import printable

# What a spreadsheet would run as a formula. Flags such as -O2 and negative numbers are left as they are.
FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[-+].*[(|!])", re.DOTALL)
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]<>|~$&#!]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore, unless it is inside a word
    r"|^[-+=](?=.)|(?<=^\d)\.(?= )"  # what would begin a list, or underline a heading
)
_LINK_START = re.compile(r"(@|\\#|:(?=//)|\bwww)(?=\S)")
_LATEX = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≈": r"$\approx$",
    "µ": r"$\mu$",
    "°": r"$^\circ$",
    "\ufffd": "?",
}


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is, and that a code host takes neither for a link nor for a mention."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _one_line(text))
    return _LINK_START.sub(r"\1&#8203;", escaped)  # a space of no width


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    """A table. The first `labels` columns are aligned left, and the rest right."""
    rule = [":--" if column < labels else "--:" for column in range(len(header))]
    lines = [[markdown_text(cell) for cell in row] for row in (header, *rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], rule, *lines[1:]))


def latex_text(text: str) -> str:
    """Text that LaTeX shows as it is."""
    escaped = "".join(_LATEX.get(sign, sign) for sign in _one_line(text))
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def latex(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    """A tabular that needs no package."""
    lines = [" & ".join(map(latex_text, row)) + r" \\" for row in (header, *rows)]
    columns = "l" * labels + "r" * (len(header) - labels)
    body = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}"]
    return "\n".join(body) + "\n"
