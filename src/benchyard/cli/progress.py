"""What `run` shows while it works: live counts on a terminal, plain lines in a pipe."""

import contextlib
import os
import shlex
import sys
import time
from pathlib import Path
from typing import Any, Self

from benchyard.analysis.data.failures import masked_message
from benchyard.analysis.data.labels import title
from benchyard.campaign.sites import Site
from benchyard.cli.checkups import brief_table, where
from benchyard.cli.terminal import say, width
from benchyard.control.controller import Controller
from benchyard.model.records import STATUSES, Ended
from benchyard.runtime.session import Watcher
from benchyard.text.printable import printable
from benchyard.text.units import readable, roughly
from benchyard.transport.health import HostCheck

_EVERY_RUN_UP_TO = 200
_LINE_EVERY_S = 5.0
_MOST_FAILURES_SHOWN = 20
_COLOURS = {"running": "cyan", "passed": "green", "failed": "red", "skipped": "yellow", "cancelled": "yellow"}


class Lines(Watcher):
    """A line per run for a small campaign; for a large one, a line now and then, and a failure of each kind."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._began = self._said_at = time.monotonic()
        self._total = 0
        self._ended = 0
        self._kinds: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def tick(self, controller: Controller) -> None:
        self._count(controller)
        if not self._quiet and self._total > _EVERY_RUN_UP_TO and time.monotonic() - self._said_at > _LINE_EVERY_S:
            self._said_at = time.monotonic()
            say(self._progress(controller))

    def _count(self, controller: Controller) -> None:
        self._total = sum(sum(counts.values()) for counts in controller.counts)

    def ended(self, controller: Controller, record: Ended) -> None:
        self._ended += bool(record.n) and not record.again
        run = controller.run(record.id)
        if run and (self._shows_every_run() or self._is_new_failure(record)):
            point = controller.plan.points[run.point]
            name = title(controller.plan, point, run.repeat)
            name += where(point.site, record.hosts) if record.status == "failed" else ""
            wall_s = record.metrics.get("wall_s") if record.status == "passed" else None
            took = readable(wall_s, "s") if wall_s else None
            message = record.message if record.message != record.status else None
            again = ", to be tried again" if record.again and record.status == "failed" else ""
            status = "lost" if again and record.cause == "lost" else record.status
            self._tell(": ".join(filter(None, [status + again, name, took, message])))

    def checked(self, site: Site, checkups: list[HostCheck]) -> None:
        if site.label != "local" and not self._quiet:
            self._show(brief_table(site, checkups, width()).rstrip())

    def _show(self, text: str) -> None:
        say(text)

    def _is_new_failure(self, record: Ended) -> bool:
        known = len(self._kinds)
        if record.status == "failed" and known < _MOST_FAILURES_SHOWN:
            self._kinds.add(masked_message(record.message or ""))
        return len(self._kinds) > known

    def _tell(self, line: str) -> None:
        say(line)

    def stopping(self) -> None:
        say("Stopping the runs under way. Press Ctrl-C again to kill them at once.")

    def _shows_every_run(self) -> bool:
        return self._total <= _EVERY_RUN_UP_TO and not self._quiet

    def _progress(self, controller: Controller) -> str:
        text = f"{self._total - controller.unsettled:,} of {self._total:,}{' or more' * bool(controller.repeats)} done"
        if self._ended and controller.unsettled:
            left_s = (time.monotonic() - self._began) / self._ended * controller.unsettled
            text += f", {'at least' if controller.repeats else 'about'} {roughly(max(1, left_s))} left"
        return text


class Live(Lines):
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

    def _show(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._live.console.out(text, highlight=False)

    def _tell(self, line: str) -> None:
        """One line each, since the whole message follows at the end."""
        from rich.text import Text

        text = Text(printable(line).replace("\n", " "), no_wrap=True, overflow="ellipsis")
        text.stylize(_COLOURS["failed"], 0, len(line.partition(":")[0].partition(",")[0]))
        with contextlib.suppress(OSError):
            self._live.console.print(text, no_wrap=True, overflow="ellipsis")

    def tick(self, controller: Controller) -> None:
        self._count(controller)
        state = repr(controller.counts), int(time.monotonic() - self._began)
        if state != self._drawn:
            self._drawn = state
            with contextlib.suppress(OSError):
                self._live.start()
                self._live.update(self._picture(controller), refresh=True)

    def _picture(self, controller: Controller) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        console = self._live.console
        name = Column("task", no_wrap=True, max_width=max(8, console.width - 56))
        counts = Table(name, *(Column(state, justify="right") for state in STATUSES), box=None, pad_edge=False)
        tasks = [pair for pair in zip(controller.plan.tasks, controller.counts, strict=True) if any(pair[1].values())]
        room = max(1, console.height - 4)
        if len(tasks) > room:
            tasks.sort(key=lambda pair: (not pair[1]["running"], not pair[1]["failed"], not pair[1]["pending"]))
        for task, states in tasks[:room]:
            cells = (Text(f"{n:,}", _COLOURS.get(state, "") if n else "dim") for state, n in states.items())
            counts.add_row(Text(task.name), *cells)
        if len(tasks) > room:
            counts.add_row(Text(f"{len(tasks) - room:,} more", "dim"))
        bar = Table.grid(padding=(0, 2))
        done = ProgressBar(self._total, self._total - controller.unsettled, width=30)
        bar.add_row(done, Text(self._progress(controller)))
        return Group(counts, bar)


def for_terminal(quiet: bool) -> Lines:
    return Live() if not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else Lines(quiet)


class _Detached(Lines):
    """Keeps the terminal until the campaign has begun, so that the user still sees any early error."""

    def __init__(self, log: Path, parent: int, quiet: bool) -> None:
        super().__init__(quiet)
        self._log = log
        self._parent: int | None = parent

    def tick(self, controller: Controller) -> None:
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
        super().tick(controller)


def detached(results: Path, quiet: bool) -> Lines:
    """Returns in a new background process. This one exits once that has begun, or with its status if it fails."""
    reader, writer = os.pipe()
    sys.stderr.flush()
    child = os.fork()
    if not child:
        os.close(reader)
        os.setsid()
        return _Detached(results / "controller.log", writer, quiet)
    os.close(writer)
    os._exit(0 if os.read(reader, 1) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
