"""Messages go to stderr. Text from runs is only ever printed as text, never as markup or control codes."""

import contextlib
import io
import logging
import shutil
import sys
from collections.abc import Collection, Sequence

from benchyard.analysis.output import printable


def say(text: str) -> None:
    """A terminal that has gone away must not stop a campaign."""
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


def show_log() -> None:
    log = logging.getLogger("benchyard")
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[int], *, for_terminal: bool) -> str:
    """Columns in `right` are aligned to the right. On a terminal the table is styled, and folded to fit."""
    cells = [[printable(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in (header, *rows)]
    if for_terminal and sys.stdout.isatty() and len(rows) <= 500:
        return _styled(cells, right)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    pads = [str.rjust if column in right else str.ljust for column in range(len(widths))]
    lines = ("  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in cells)
    return "".join(line.rstrip() + "\n" for line in lines)


def _styled(cells: list[list[str]], right: Collection[int]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(cells[0]):
        grid.add_column(Text(title), justify="right" if column in right else "left", overflow="fold")
    for row in cells[1:]:
        grid.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, force_terminal=True, width=shutil.get_terminal_size().columns).print(grid)
    return text.getvalue()
