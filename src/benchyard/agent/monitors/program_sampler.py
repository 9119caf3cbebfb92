"""The base of the samplers that start a program. It may be missing, hang or die; the run never waits for it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from typing import TYPE_CHECKING, Iterable, Mapping, Sequence

from ..files.secrets import Secrets
from ..protocol import folders
from .recording import Readings, Recording, SeriesKey
from .sampler import TOO_SHORT, Sampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

MOST_OUTPUT_BYTES = 1 << 20
SLOW_S = 2.0  # a program that takes less is never suspected of hanging
# A process closes its output a moment before it has an exit code.
EXIT_WAIT_S = 0.5


class ProgramSampler(Sampler):
    """Has at most one call of its program under way. A subclass starts the calls, and reads their output."""

    def __init__(self, settings: MonitorSettings, recording: Recording, secrets: Secrets) -> None:
        super().__init__(settings, recording)
        self._secrets = secrets  # masked wherever the output is quoted
        self._process: subprocess.Popen[bytes] | None = None
        self._output = b""  # the end of what the latest call has printed
        self._called_s = 0.0
        self._last_reading_s = 0.0
        self._longest_silence_s = 0.0
        self._columns: tuple[SeriesKey, ...] = ()  # all that the program has ever given

    def end(self, now_s: float) -> None:
        silence_s = now_s - self._last_reading_s
        if self._process and not self._columns and now_s - self._called_s > SLOW_S:
            self.fault(f"{self.source} gave no reading before the run ended. It may hang, or not flush its output")
        elif not self._columns:
            self.fault(TOO_SHORT)
        elif self._process and silence_s > max(SLOW_S, 3 * self.every_s, 3 * self._longest_silence_s):
            self.fault(f"{self.source} gave no reading in the last {silence_s:.0f} s of a run")
        self._end_call()

    def _start_call(
        self, argv: Sequence[str], environment: Mapping[str, str], folder: str | None, now_s: float
    ) -> None:
        self._output = b""
        self._called_s = now_s
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                cwd=folder,
                start_new_session=True,
            )
        except OSError as error:
            self._record_gap(now_s, f"cannot start {argv[0]}: {error.strerror}")
        else:
            assert self._process.stdout
            self.descriptor = self._process.stdout.fileno()
            self.pid = self._process.pid

    def _read_output(self) -> bytes:
        """What the call has printed since the last read. It is empty at the end."""
        assert self.descriptor is not None
        data = os.read(self.descriptor, 1 << 16)
        self._output = (self._output + data)[-MOST_OUTPUT_BYTES:]
        return data

    def _end_call(self, wait_s: float = 0) -> int | None:
        """Kill the call, unless it ends in `wait_s` and so has an exit code. One stuck in a driver is not awaited."""
        process = self._process
        self._process = None
        self.descriptor = None
        self.pid = None
        if not process or not process.stdout:
            return None
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(wait_s)
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()
        return process.returncode

    def _note_reading(self, columns: Iterable[SeriesKey], now_s: float) -> None:
        self._columns = tuple(dict.fromkeys((*self._columns, *columns)))
        self._longest_silence_s = max(self._longest_silence_s, now_s - self._last_reading_s)
        self._last_reading_s = now_s

    def _record_all_columns(self, readings: Readings, now_s: float) -> None:
        """With a gap for each series that the program has given before, and that `readings` lack."""
        self.record({column: readings.get(column) for column in self._columns}, now_s)

    def _record_gap(self, now_s: float, reason: str) -> None:
        self.fault(reason)
        self._record_all_columns({}, now_s)

    def _describe_failure(self, exit_code: int | None) -> str:
        what = f"ended with exit code {exit_code}" if exit_code else "gave no reading"
        last_line = folders.last_words(self._secrets.masked(self._output).decode(errors="replace"))
        if last_line:
            return f"{self.source} {what}: {last_line}"
        return f"{self.source} {what}"
