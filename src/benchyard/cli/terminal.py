"""Messages go to stderr. Text from runs is only ever printed as text, never as markup or control codes."""

import contextlib
import io
import logging
import os
import shutil
import sys
from collections.abc import Sequence

import click

from benchyard.errors import abridge
from benchyard.text.printable import printable

CLOSED_PIPE = 141
_GAP = 2
_MOST_STYLED_ROWS = 500
_ASCII = str.maketrans({"±": "+/-", "µ": "u", "≥": ">=", "≤": "<=", "≈": "~"})


def emit(data: str | bytes) -> None:
    """Write data to stdout. When its reader has left, the command ends quietly, as one killed by SIGPIPE does."""
    try:
        if isinstance(data, str):
            sys.stdout.write(_encodable(data))
        else:
            sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush it again, and complain
        raise click.exceptions.Exit(CLOSED_PIPE) from None


def _encodable(text: str) -> str:
    return text if "utf" in (sys.stdout.encoding or "utf").lower() else text.translate(_ASCII)


def width() -> int | None:
    """That of the terminal, if stdout is one."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def say(text: str) -> None:
    """A terminal that has gone away must not stop a campaign."""
    with contextlib.suppress(OSError):
        print(_encodable(printable(text)), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"Warning: {abridge(record.getMessage())}")
        else:
            say(record.getMessage())


def show_log() -> None:
    log = logging.getLogger("benchyard")
    log.handlers = [_Handler()]
    log.propagate = False
    log.setLevel(logging.INFO)


def show_only_warnings() -> None:
    logging.getLogger("benchyard").setLevel(logging.WARNING)


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], labels: int, fit: int | None, *, styled: bool = True
) -> str:
    """The first `labels` columns tell the rows apart, and the others hold figures.

    With a width to `fit`, the table is `styled`, and figures that do not fit go to further tables with the same labels.
    """
    cells = [[_one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if fit and len(rows) <= _MOST_STYLED_ROWS:
        parts = [[*range(labels), *figures] for figures in _split(widths, labels, fit)]
        tables = ([[row[at] for at in part] for row in cells] for part in parts)
        return "\n".join(
            _styled(each, labels, fit) if styled else table(each[0], each[1:], labels, None) for each in tables
        )
    cells.insert(1, ["-" * size for size in widths])
    pads = [str.ljust if column < labels else str.rjust for column in range(len(widths))]
    padded = ([pad(cell, size) for pad, cell, size in zip(pads, row, widths, strict=True)] for row in cells)
    return "".join((" " * _GAP).join(row).rstrip() + "\n" for row in padded)


def _one_line(cell: str) -> str:
    return _encodable(printable(cell)).replace("\n", "\\n").replace("\t", "\\t")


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

    rule = box.SIMPLE_HEAD if _encodable("±") == "±" else None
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
