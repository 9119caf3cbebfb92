"""A monitor of the user's own: a command, and a pattern that finds a number in each line of its output."""

from __future__ import annotations

import contextlib
import math
import re
import signal
from typing import TYPE_CHECKING, Iterator

from ..files import secrets
from ..rules import placeholders
from . import numerals
from .program_sampler import EXIT_WAIT_S, ProgramSampler
from .recording import SeriesKey
from .sampler import MonitorContext, Sampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings
    from ..protocol.worker_messages import WorkerOrder

# These keep a command that prints without end, or a pattern that backtracks, from taking a CPU or filling the disk.
_MATCHING_LIMIT_S = 1.0  # for the lines of one read, which are at most 64 kB
_MOST_LINES_PER_S = 2000
_BURST_LINES = 10_000
_BYTES_PER_LINE = 200  # output with few line breaks counts as lines of this length
_LONGEST_LINE_BYTES = 4096
_MOST_DEVICES = 1000


def samplers(settings: MonitorSettings, context: MonitorContext, order: WorkerOrder) -> list[Sampler]:
    try:
        return [UserCommandSampler(settings, context, order)]
    except re.error as error:
        context.recording.fault(settings["name"], f"the host's Python is too old for its regex: {error}")
        return []


class UserCommandSampler(ProgramSampler):
    """Each line that matches is a sample. The command is started again when it has ended."""

    source = "its command"

    def __init__(self, settings: MonitorSettings, context: MonitorContext, order: WorkerOrder) -> None:
        super().__init__(settings, context.recording, secrets.of_order(order))
        run = settings["run"]
        self._argv = ["/bin/sh", "-c", run] if isinstance(run, str) else run
        self._environment = {
            **context.run_environment,
            placeholders.RUN_DIR_VARIABLE: placeholders.run_dir(order),
            **order["secrets"],
        }
        self._folder = order["base"]
        self._unit = settings.get("unit")
        self._pattern = re.compile(settings.get("regex") or rf"(?<![\w.]){numerals.NUMBER.pattern}")
        self._line_count = 0.0
        self._unfinished_line = b""
        self._call_gave_sample = False
        self.due_s = 0.0

    def tick(self, now_s: float) -> None:
        if not self._process:
            self._unfinished_line = b""
            self._call_gave_sample = False
            self._start_call(self._argv, self._environment, self._folder, now_s)

    def on_readable(self, now_s: float) -> None:
        self._output = self._output[-_LONGEST_LINE_BYTES:]  # only its last line may be quoted
        data = self._read_output()
        lines = self._complete_lines(data or b"\n")
        self._line_count += max(len(lines), len(data) / _BYTES_PER_LINE)
        if self._line_count > _BURST_LINES + _MOST_LINES_PER_S * now_s:
            self._stop(now_s, f"its command printed over {_MOST_LINES_PER_S:,} lines a second, and was stopped")
            return
        try:
            with _cpu_time_limit(_MATCHING_LIMIT_S):
                matches = [self._pattern.search(line.decode(errors="replace")) for line in lines]
        except TimeoutError:
            pattern = self._pattern.pattern[:60]
            problem = f"the pattern '{pattern}' took longer than the limit of {_MATCHING_LIMIT_S:g} s"
            self._stop(now_s, f"{problem}, so its command was stopped")
            return
        for match in matches:
            if match:
                self._sample(match, now_s)
        if not data:
            exit_code = self._end_call(EXIT_WAIT_S)
            if exit_code or not self._call_gave_sample:
                self._record_gap(now_s, self._describe_failure(exit_code))

    def _complete_lines(self, data: bytes) -> list[bytes]:
        *lines, rest = re.split(rb"[\r\n]", self._unfinished_line + data)
        self._unfinished_line = rest[-_LONGEST_LINE_BYTES:]
        return lines

    def _stop(self, now_s: float, reason: str) -> None:
        """End the command for the rest of the run."""
        self._end_call()
        self._record_gap(now_s, reason)
        self.due_s = math.inf

    def _sample(self, match: re.Match[str], now_s: float) -> None:
        group = self._value_group(match)
        text = match[group] or ""
        longer = numerals.longer_number(match, group)
        # A longer number with a comma gives no value, since `45,60` may also be two cells.
        value = numerals.number(longer) if longer else numerals.number_with_any_decimal_mark(text)
        device = match.groupdict().get("device")
        if device:
            device = self._secrets.masked_text(device)
        column = SeriesKey(self.name, device, self._unit)
        if column in self._columns or len(self._columns) < _MOST_DEVICES:
            self._call_gave_sample = True
            self._note_reading([column], now_s)
            self.record({column: value}, now_s)
        if value is None and longer:
            shown = self._secrets.masked_fragments(longer[:40])
            self.fault(f'the pattern takes only part of "{shown}". Give a `regex` that takes it all, or has the comma')
        elif value is None:
            self.fault(f'"{self._secrets.masked_fragments(text[:40])}" is not a number')

    def _value_group(self, match: re.Match[str]) -> int:
        """The group named `value`, or else the first that matched and is not `device`, or else the whole match."""
        named = self._pattern.groupindex
        if "value" in named:
            return named["value"]
        for group in range(1, self._pattern.groups + 1):
            if group != named.get("device") and match[group] is not None:
                return group
        return 0


@contextlib.contextmanager
def _cpu_time_limit(limit_s: float) -> Iterator[None]:
    """Raises TimeoutError. `re` has no limit of its own, but lets a signal through."""

    def expire(*_: object) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, limit_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
