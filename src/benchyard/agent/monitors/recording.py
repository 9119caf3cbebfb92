"""The file of one host's samples, and what every monitor has in common."""

from __future__ import annotations

import json
from typing import Optional, Sequence, Tuple

from ..protocol.wire import Message

# A series: its name, its device if it has one, and its unit.
Column = Tuple[str, Optional[str], Optional[str]]
TOO_SHORT = "a run ended before its first reading. Give it a shorter `every`"
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Recording:
    """`faults` has the first thing that went wrong with each monitor. Times are seconds since the run began."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "w", encoding="utf-8")  # noqa: SIM115
        self._groups: dict[tuple[str, tuple[Column, ...]], int] = {}
        self.faults: dict[str, str] = {}

    def note(self, line: object) -> None:
        self._write(_encode(line) + "\n")

    def _write(self, line: str) -> None:
        try:
            self._file.write(line)
        except OSError as error:
            self.fault("monitors", f"cannot write samples: {error.strerror}")

    def samples(
        self,
        monitor: Monitor,
        columns: tuple[Column, ...],
        time_s: float,
        span_s: float,
        values: Sequence[float | None],
    ) -> None:
        """A value of None is a gap. With a span, the values are means over that time."""
        group = self._groups.get((monitor.source, columns))
        if group is None:
            group = self._groups[monitor.source, columns] = len(self._groups)
            self.note({"group": group, "source": monitor.source, "every_s": monitor.every_s, "columns": columns})
        self._write(f"[{group},{time_s:.6f},{span_s:.6f},{list(values)}]\n".replace("None", "null").replace(" ", ""))

    def fault(self, monitor: str, text: str) -> None:
        self.faults.setdefault(monitor, text)

    def close(self) -> None:
        try:
            self._file.close()
        except OSError as error:
            self.fault("monitors", f"cannot write samples: {error.strerror}")


class Monitor:
    """`due_s` is when `tick` is wanted next. While there is a `descriptor`, `hear` is called when it can be read.

    `pid` is a child whose exit code the monitor still wants.
    """

    source = ""

    def __init__(self, settings: Message, recording: Recording) -> None:
        self.name: str = settings["name"]
        self.every_s: float = settings.get("every_s") or 1.0
        self.recording = recording
        # Half way into the first interval, so that a level is read in the middle of the time that it stands for.
        self.due_s = self.every_s / 2
        self.descriptor: int | None = None
        self.pid: int | None = None

    def begin(self) -> None:
        """The run is about to start."""

    def tick(self, now_s: float) -> None: ...

    def hear(self, now_s: float) -> None: ...

    def end(self, now_s: float) -> None:
        """The run has just ended."""

    def fault(self, text: str) -> None:
        self.recording.fault(self.name, text)


class Counting(Monitor):
    """Reads counters, which tell of the whole time between two readings, and levels, which tell of a moment."""

    def __init__(self, settings: Message, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._counted_s = 0.0

    def rates(self, span_s: float) -> dict[Column, float | None]:
        """Since the last call. The first is made as the run begins, and its answer is not used."""
        return {}

    def levels(self, now_s: float) -> dict[Column, float | None]:
        return {}

    def begin(self) -> None:
        self.rates(1.0)

    def tick(self, now_s: float) -> None:
        self.end(now_s)
        if found := self.levels(now_s):
            self.recording.samples(self, tuple(found), now_s, 0, list(found.values()))

    def end(self, now_s: float) -> None:
        span_s = max(now_s - self._counted_s, 1e-6)
        self._counted_s = now_s
        if found := self.rates(span_s):
            self.recording.samples(self, tuple(found), now_s, span_s, list(found.values()))
