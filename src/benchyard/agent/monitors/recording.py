"""The file of one host's samples, which `analysis` reads.

It is JSON Lines. An object is a note: on the run's start, on its end, or on a group of series that are sampled
together. A list is one sample of a group: its number, the time since the run began, a span, and the values.
"""

from __future__ import annotations

import json
from typing import Dict, NamedTuple, Optional, Sequence

_encode = json.JSONEncoder(separators=(",", ":")).encode


class SeriesKey(NamedTuple):
    """Names one series, which is a column of the samples in the file."""

    name: str
    device: str | None  # for a series that each CPU or GPU has
    unit: str | None


# The values at one time. None is a gap.
Readings = Dict[SeriesKey, Optional[float]]


class Recording:
    """Writes the samples of all of one host's monitors, and collects what went wrong with them."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "w", encoding="utf-8")  # noqa: SIM115
        self._groups: dict[tuple[str, tuple[SeriesKey, ...]], int] = {}
        self.faults: dict[str, str] = {}  # the first of each monitor, by its name

    def note(self, line: object) -> None:
        self._write(_encode(line) + "\n")

    def sample(
        self,
        source: str,
        every_s: float,
        columns: tuple[SeriesKey, ...],
        time_s: float,
        span_s: float,
        values: Sequence[float | None],
    ) -> None:
        """With a span, the values are means over that time."""
        group = self._groups.get((source, columns))
        if group is None:
            group = len(self._groups)
            self._groups[source, columns] = group
            self.note({"group": group, "source": source, "every_s": every_s, "columns": columns})
        # Formatted by hand, which takes less of the CPU that the run is using.
        self._write(f"[{group},{time_s:.6f},{span_s:.6f},{list(values)}]\n".replace("None", "null").replace(" ", ""))

    def fault(self, monitor: str, text: str) -> None:
        self.faults.setdefault(monitor, text)

    def fault_messages(self) -> list[str]:
        return [f"the monitor {name} misses readings: {text.rstrip('.')}." for name, text in self.faults.items()]

    def close(self) -> None:
        try:
            self._file.close()
        except OSError as error:
            self._cannot_write(error)

    def _write(self, line: str) -> None:
        try:
            self._file.write(line)
        except OSError as error:
            self._cannot_write(error)

    def _cannot_write(self, error: OSError) -> None:
        self.fault("monitors", f"cannot write samples: {error.strerror}")
