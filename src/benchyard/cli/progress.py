"""What `run` shows while it works: live counts on a terminal, plain lines in a pipe."""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any, Self

from benchyard.analysis.units import readable, roughly
from benchyard.cli.terminal import say
from benchyard.control.controller import Controller
from benchyard.control.session import Watcher
from benchyard.language.values import label
from benchyard.store.records import STATUSES, Ended

_EVERY_RUN_UP_TO = 200
_LINE_EVERY_S = 5.0
_MOST_FAILURES_SHOWN = 20
_COLOURS = {"running": "cyan", "passed": "green", "failed": "red", "skipped": "yellow", "cancelled": "yellow"}


class Lines(Watcher):
    """A line per run for a small campaign; for a large one, a line now and then, and the first failures."""

    def __init__(self) -> None:
        self._began = self._said_at = time.monotonic()
        self._total = self._ended = self._failures = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def tick(self, controller: Controller) -> None:
        self._total = self._total or sum(sum(counts.values()) for counts in controller.counts)
        if self._total > _EVERY_RUN_UP_TO and time.monotonic() - self._said_at > _LINE_EVERY_S:
            self._said_at = time.monotonic()
            say(self._progress(controller))

    def ended(self, controller: Controller, record: Ended) -> None:
        self._ended += bool(record.n) and not record.again
        self._failures += record.status == "failed"
        run = controller.run(record.id)
        if run and (self._shows_every_run() or (record.status == "failed" and self._failures <= _MOST_FAILURES_SHOWN)):
            plan = controller.plan
            point = plan.points[run.point]
            title = " ".join(filter(None, [plan.tasks[point.task].name, label(plan.params(point)), f"#{run.repeat}"]))
            detail = readable(record.metrics["wall_s"], "s") if record.status == "passed" else record.message
            again = ", to be tried again" if record.again and record.status == "failed" else ""
            say(f"{record.status}{again}: {title}" + f": {detail}" * (detail != record.status))

    def stopping(self) -> None:
        say("Stopping the runs under way. Press Ctrl-C again to kill them at once.")

    def _shows_every_run(self) -> bool:
        return self._total <= _EVERY_RUN_UP_TO

    def _progress(self, controller: Controller) -> str:
        text = f"{self._total - controller.unsettled:,} of {self._total:,} done"
        if self._ended and controller.unsettled:
            text += f", about {roughly((time.monotonic() - self._began) / self._ended * controller.unsettled)} left"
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

    def tick(self, controller: Controller) -> None:
        self._total = self._total or sum(sum(counts.values()) for counts in controller.counts)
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

        counts = Table("task", *(Column(state, justify="right") for state in STATUSES), box=None, pad_edge=False)
        for task, states in zip(controller.plan.tasks, controller.counts, strict=True):
            if any(states.values()):
                cells = (Text(f"{n:,}", _COLOURS.get(state, "") if n else "dim") for state, n in states.items())
                counts.add_row(Text(task.name), *cells)
        bar = Table.grid(padding=(0, 2))
        done = ProgressBar(self._total, self._total - controller.unsettled, width=30)
        bar.add_row(done, Text(self._progress(controller)))
        return Group(counts, bar)


def for_terminal() -> Lines:
    return Live() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else Lines()


class _Detached(Lines):
    """Keeps the terminal until the campaign has begun, so that the user still sees any early error."""

    def __init__(self, log: Path, parent: int) -> None:
        super().__init__()
        self._log = log
        self._parent: int | None = parent

    def tick(self, controller: Controller) -> None:
        if self._parent is not None:
            with open(os.devnull) as nothing, self._log.open("a") as log:
                say(f"Running in the background as process {os.getpid()}, with its messages in {self._log}.")
                say(f"See `benchyard status {self._log.parent}`; stop it with `benchyard cancel {self._log.parent}`.")
                for source, target in ((nothing, 0), (log, 1), (log, 2)):
                    os.dup2(source.fileno(), target)
            os.write(self._parent, b"!")
            os.close(self._parent)
            self._parent = None
        super().tick(controller)


def detached(results: Path) -> Lines:
    """Returns in a new background process. This one exits once that has begun, or with its status if it fails."""
    reader, writer = os.pipe()
    sys.stderr.flush()
    child = os.fork()
    if not child:
        os.close(reader)
        os.setsid()
        return _Detached(results / "controller.log", writer)
    os.close(writer)
    os._exit(0 if os.read(reader, 1) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
