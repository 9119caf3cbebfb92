"""Sampling by calling a tool, such as nvidia-smi or ipmitool, at every interval."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Mapping, NamedTuple, Sequence

from ..files.secrets import Secrets
from .program_sampler import EXIT_WAIT_S, MOST_OUTPUT_BYTES, SLOW_S, ProgramSampler
from .recording import Readings, Recording
from .sampler import AttributionError

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

_UNREAD_EXIT_WAIT_S = 0.05  # after a good reading, the exit code is not needed

CALL_TIMEOUT_S = 10.0
_LATEST_FIRST_CALL_S = 0.5  # a tool takes time to answer, and a short run should have a sample too

# Is given all that one call printed. It may raise AttributionError.
Parse = Callable[[str], Readings]


class Tool(NamedTuple):
    """A program that prints readings and ends."""

    argv: Sequence[str]
    parse: Parse
    source: str  # its name in messages
    environment: Mapping[str, str]
    timeout_s: float = CALL_TIMEOUT_S


class ToolSampler(ProgramSampler):
    """Calls a tool at every interval. Of several tools, the first that gives a reading is kept."""

    def __init__(self, settings: MonitorSettings, recording: Recording, tools: list[Tool]) -> None:
        super().__init__(settings, recording, Secrets({}))
        self._tool = tools[0]
        self._fallbacks = tools[1:]
        self._unattributed = ""  # why the readings of this tool or an earlier one could not be used
        self.source = self._tool.source
        self.due_s = min(self.due_s, _LATEST_FIRST_CALL_S)

    def tick(self, now_s: float) -> None:
        timeout_s = self._tool.timeout_s
        if self._process and now_s - self._called_s > timeout_s:
            self._end_call()
            self._on_no_reading(now_s, f"{self.source} did not answer in {timeout_s:.0f} s")
        if not self._process:
            self._start_call(self._tool.argv, self._tool.environment, None, now_s)

    def on_readable(self, now_s: float) -> None:
        if not self._read_output():
            self._on_whole_output(now_s)
        elif len(self._output) == MOST_OUTPUT_BYTES:
            self._end_call()
            self._record_gap(now_s, f"{self.source} printed over a megabyte")

    def _on_whole_output(self, now_s: float) -> None:
        readings = self._parse()
        if all(value is None for value in readings.values()):
            exit_code = self._end_call(EXIT_WAIT_S)
            self._on_no_reading(now_s, self._describe_failure(exit_code))
            return
        self._end_call(_UNREAD_EXIT_WAIT_S)
        self._unattributed = ""
        self._note_reading(readings, now_s)
        self._record_all_columns(readings, now_s)
        for column in self._columns:
            if readings.get(column) is None:
                of_device = f" for device {column.device}" if column.device else ""
                self.fault(f"{self.source} has no reading of {column.name}{of_device}")
        if now_s - self._called_s > max(SLOW_S, self.every_s):
            self.tick(now_s)  # a slow tool has few enough samples without waiting for the next interval

    def _parse(self) -> Readings:
        try:
            return self._tool.parse(self._output.decode(errors="replace"))
        except AttributionError as error:
            self._unattributed = self._unattributed or str(error)
        except (ValueError, LookupError, TypeError, AttributeError):
            pass  # the caller quotes what the tool printed
        return {}

    def _on_no_reading(self, now_s: float, reason: str) -> None:
        """Try the next tool, unless this one has worked before."""
        if self._fallbacks and not self._columns:
            self._tool = self._fallbacks.pop(0)
            self.source = self._tool.source
            self.tick(now_s)
        else:
            self._record_gap(now_s, self._unattributed or reason)
