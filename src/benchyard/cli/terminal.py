"""Writing to the terminal. Data goes to stdout, and messages to stderr.

Text from runs is only ever printed as text, never as markup or control codes.
"""

import contextlib
import logging
import os
import shutil
import sys
from collections.abc import Iterable

import click

from benchyard.cli.exit_status import CLOSED_PIPE
from benchyard.errors import abridge
from benchyard.text.printable import printable
from benchyard.text.terminal_tables import encodable


def emit(data: str | bytes) -> None:
    """Write data to stdout. When its reader has left, the command ends quietly, as one killed by SIGPIPE does."""
    try:
        if isinstance(data, str):
            sys.stdout.write(encodable(data))
        else:
            sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush it again, and complain
        raise click.exceptions.Exit(CLOSED_PIPE) from None


def width() -> int | None:
    """That of the terminal, if stdout is one."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def say(text: str) -> None:
    """Write a message to stderr. A terminal that has gone away must not stop a campaign."""
    with contextlib.suppress(OSError):
        print(encodable(printable(text)), file=sys.stderr, flush=True)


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


def say_all(messages: Iterable[str]) -> None:
    for message in messages:
        say(message)


def is_stdout(output: str | None) -> bool:
    return output is None or output == "-"


def deliver(data: str | bytes, output: str | None) -> None:
    """Write data to the file that -o names, or else to stdout."""
    if output is None or is_stdout(output):
        emit(data)
        return
    from benchyard.api.output_files import write_output

    write_output(data.encode() if isinstance(data, str) else data, output)
