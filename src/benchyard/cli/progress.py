"""What `run` shows while it works: live counts on a terminal, plain lines in a pipe."""

import contextlib
import os
import shlex
import sys
import time
from pathlib import Path
from typing import Any, Self

from benchyard.api.progress import STATUSES, EndedAttempt, Progress
from benchyard.cli.terminal import say
from benchyard.text.printable import printable
from benchyard.text.units import roughly

_EVERY_RUN_UP_TO = 200
_LINE_EVERY_S = 5.0
_MOST_FAILURES_SHOWN = 20
_COLOURS = {"running": "cyan", "passed": "green", "failed": "red", "skipped": "yellow", "cancelled": "yellow"}


class PlainProgress:
    """A line per run for a small campaign; for a large one, a line now and then, and a failure of each kind."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._began = time.monotonic()
        self._last_line_at = self._began
        self._total = 0
        self._results = 0
        self._failure_kinds: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def tick(self, progress: Progress) -> None:
        self._total = progress.total
        is_due = time.monotonic() - self._last_line_at > _LINE_EVERY_S
        if is_due and not self._quiet and self._total > _EVERY_RUN_UP_TO:
            self._last_line_at = time.monotonic()
            say(self._progress_line(progress))

    def ended(self, attempt: EndedAttempt) -> None:
        if attempt.is_result:
            self._results += 1
        if (self._shows_every_run() or self._is_new_failure(attempt)) and (line := attempt.line()):
            self._show_attempt(line)

    def hosts_checked(self, table: str) -> None:
        if not self._quiet:
            say(table)

    def stopping(self) -> None:
        say("Stopping the runs under way. Press Ctrl-C again to kill them at once.")

    def _shows_every_run(self) -> bool:
        return self._total <= _EVERY_RUN_UP_TO and not self._quiet

    def _is_new_failure(self, attempt: EndedAttempt) -> bool:
        if len(self._failure_kinds) >= _MOST_FAILURES_SHOWN:
            return False
        kind = attempt.failure_kind
        if kind is None or kind in self._failure_kinds:
            return False
        self._failure_kinds.add(kind)
        return True

    def _show_attempt(self, line: str) -> None:
        say(line)

    def _progress_line(self, progress: Progress) -> str:
        total = f"{progress.total:,} or more" if progress.may_grow else f"{progress.total:,}"
        text = f"{progress.total - progress.left:,} of {total} done"
        if self._results and progress.left:
            left_s = (time.monotonic() - self._began) / self._results * progress.left
            text += f", {'at least' if progress.may_grow else 'about'} {roughly(max(1, left_s))} left"
        return text


class LiveProgress(PlainProgress):
    """Counts and a bar that are redrawn in place, under a line for each kind of failure."""

    def __init__(self) -> None:
        import rich.console
        import rich.live

        super().__init__()
        # Drawn only when we say so: a thread of its own would disturb the runs for nothing.
        self._live = rich.live.Live(console=rich.console.Console(stderr=True), auto_refresh=False, transient=True)
        self._drawn: object = None

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def _shows_every_run(self) -> bool:
        return False

    def hosts_checked(self, table: str) -> None:
        with contextlib.suppress(OSError):
            self._live.console.out(table, highlight=False)

    def _show_attempt(self, line: str) -> None:
        """One line each, since the whole message follows at the end."""
        from rich.text import Text

        text = Text(printable(line).replace("\n", " "), no_wrap=True, overflow="ellipsis")
        text.stylize(_COLOURS["failed"], 0, len(line.partition(":")[0].partition(",")[0]))
        with contextlib.suppress(OSError):
            self._live.console.print(text, no_wrap=True, overflow="ellipsis")

    def tick(self, progress: Progress) -> None:
        state = repr(progress.counts), int(time.monotonic() - self._began)
        if state != self._drawn:
            self._drawn = state
            with contextlib.suppress(OSError):
                self._live.start()
                self._live.update(self._picture(progress), refresh=True)

    def _picture(self, progress: Progress) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        console = self._live.console
        name = Column("task", no_wrap=True, max_width=max(8, console.width - 56))
        counts = Table(name, *(Column(state, justify="right") for state in STATUSES), box=None, pad_edge=False)
        tasks = [(task, states) for task, states in progress.counts.items() if any(states.values())]
        room = max(1, console.height - 4)
        if len(tasks) > room:
            tasks.sort(key=lambda pair: (not pair[1]["running"], not pair[1]["failed"], not pair[1]["pending"]))
        for task, states in tasks[:room]:
            cells = (Text(f"{n:,}", _COLOURS.get(state, "") if n else "dim") for state, n in states.items())
            counts.add_row(Text(task), *cells)
        if len(tasks) > room:
            counts.add_row(Text(f"{len(tasks) - room:,} more", "dim"))
        bar = Table.grid(padding=(0, 2))
        done = ProgressBar(progress.total, progress.total - progress.left, width=30)
        bar.add_row(done, Text(self._progress_line(progress)))
        return Group(counts, bar)


def for_terminal(quiet: bool) -> PlainProgress:
    if not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        return LiveProgress()
    return PlainProgress(quiet)


class _Detached(PlainProgress):
    """Keeps the terminal until the campaign has begun, so that the user still sees any early error."""

    def __init__(self, log: Path, parent: int, quiet: bool) -> None:
        super().__init__(quiet)
        self._log = log
        self._parent: int | None = parent

    def tick(self, progress: Progress) -> None:
        if self._parent is not None:
            with open(os.devnull) as nothing, self._log.open("a") as log:
                say(f"Running in the background as process {os.getpid()}, with its messages in {self._log}.")
                folder = shlex.quote(str(self._log.parent))
                say(f"See `benchyard status {folder}`; stop it with `benchyard cancel {folder}`.")
                for source, target in ((nothing, 0), (log, 1), (log, 2)):
                    os.dup2(source.fileno(), target)
            os.write(self._parent, b"!")
            os.close(self._parent)
            self._parent = None
        super().tick(progress)


def detached(results: Path, quiet: bool) -> PlainProgress:
    """Returns in a new background process. This one exits once that has begun, or with its status if it fails."""
    reader, writer = os.pipe()
    sys.stderr.flush()
    child = os.fork()
    if not child:
        os.close(reader)
        os.setsid()
        return _Detached(results / "controller.log", writer, quiet)
    os.close(writer)
    if os.read(reader, 1):
        os._exit(0)
    _, status = os.waitpid(child, 0)
    os._exit(os.waitstatus_to_exitcode(status))
