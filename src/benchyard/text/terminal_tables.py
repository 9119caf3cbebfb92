"""Tables for a terminal, or for a pipe."""

import io
import os
import sys
from collections.abc import Sequence

from benchyard.text.printable import printable

_GAP = 2
_MOST_STYLED_ROWS = 500  # styling a longer table is slow
_ASCII = str.maketrans({"±": "+/-", "µ": "u", "≥": ">=", "≤": "<=", "≈": "~"})


def output_settings() -> str:
    """All that a table's text depends on beside its arguments, for the key of a cache. Rich reads the variables."""
    return repr([_can_show_symbols(), *map(os.environ.get, ("TERM", "COLORTERM", "NO_COLOR"))])


def _can_show_symbols() -> bool:
    return "utf" in (sys.stdout.encoding or "utf").lower()


def encodable(text: str) -> str:
    """The text with our own symbols spelt out, if stdout cannot show them."""
    return text if _can_show_symbols() else text.translate(_ASCII)


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], labels: int, fit: int | None, *, styled: bool = True
) -> str:
    """The first `labels` columns tell the rows apart, and the others hold figures.

    With a width to `fit`, the table is `styled`, and figures that do not fit go to further tables with the same labels.
    """
    cells = [[_one_line(cell) for cell in row] for row in (header, *rows)]
    if not fit or len(rows) > _MOST_STYLED_ROWS:
        return _plain(cells, labels)
    parts = []
    for figures in _split(_widths(cells), labels, fit):
        columns = [*range(labels), *figures]
        part = [[row[column] for column in columns] for row in cells]
        parts.append(_styled(part, labels, fit) if styled else _plain(part, labels))
    return "\n".join(parts)


def _widths(cells: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*cells, strict=True)]


def _plain(cells: list[list[str]], labels: int) -> str:
    widths = _widths(cells)
    header, *rows = cells
    rule = ["-" * width for width in widths]
    aligners = [str.ljust if column < labels else str.rjust for column in range(len(widths))]
    lines = []
    for row in (header, rule, *rows):
        padded = [align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)]
        lines.append((" " * _GAP).join(padded).rstrip() + "\n")
    return "".join(lines)


def _one_line(cell: str) -> str:
    return encodable(printable(cell)).replace("\n", "\\n").replace("\t", "\\t")


def _split(widths: Sequence[int], labels: int, fit: int) -> list[list[int]]:
    """Long labels are folded, so figures always get half of the width."""
    room = fit + _GAP - min(sum(size + _GAP for size in widths[:labels]), fit // 2)
    parts: list[list[int]] = [[]]
    for column in range(labels, len(widths)):
        if parts[-1] and sum(widths[at] + _GAP for at in (*parts[-1], column)) > room:
            parts.append([])
        parts[-1].append(column)
    return parts


def _styled(cells: list[list[str]], labels: int, fit: int) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rule = box.SIMPLE_HEAD if _can_show_symbols() else None
    grid = Table(box=rule, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(cells[0]):
        grid.add_column(
            Text(title), justify="left" if column < labels else "right", overflow="fold", no_wrap=column >= labels
        )
    for row in cells[1:]:
        grid.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, force_terminal=True, width=fit).print(grid)
    return text.getvalue()
