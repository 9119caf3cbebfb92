"""Monitors that ask a program. It may be missing, hang or die; the run never waits for it."""

from __future__ import annotations

import contextlib
import math
import os
import re
import signal
import subprocess
from typing import Callable, Dict, Iterator, Mapping, NamedTuple, Optional, Sequence

from ..files import secrets
from ..protocol import folders
from ..protocol.wire import Message
from .recording import TOO_SHORT, Column, Monitor, Recording

CALL_S = 10.0
_MOST_BYTES = 1 << 20
_SLOW_S = 2.0
_MATCHING_S = 1.0  # for the lines of one read, which are at most 64 kB
_EXIT_S = 0.5  # a process closes its output a moment before it has an exit code
_MOST_LINES_PER_S = 2000
_BURST_LINES = 10_000
_LINE_BYTES = 200
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# Not `1,234`, which may be a thousand.
_DECIMAL_COMMA = re.compile(r"[-+]?(?:0,[0-9]+|[0-9]{4,},[0-9]+|[0-9]+,(?:[0-9]{1,2}|[0-9]{4,}))")
# Digits that a comma or another mark may join into one number. `1.5,2.5` and `1,2,3` are lists.
_JOINED = re.compile(
    r"(?<![\w.,])(?:(?<!-)-)?(?:[0-9]+,[0-9]+|[0-9]{1,3}(?:[.,'\u00a0\u202f][0-9]{3})+(?:[.,][0-9]+)?"
    r"|[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)(?![.,]?[0-9])"
)
Readings = Dict[Column, Optional[float]]


def number(text: object) -> float | None:
    """None for the many ways in which tools say that they have no reading."""
    value = float(str(text)) if _NUMBER.fullmatch(str(text).strip()) else math.inf
    return value if math.isfinite(value) else None


class AttributionError(Exception):
    """A tool has readings, but none that is certainly the run's. The text says why."""


class Tool(NamedTuple):
    """A program that prints readings and ends."""

    argv: Sequence[str]
    parse: Callable[[str], Readings]  # is given all that one call printed
    source: str
    environment: Mapping[str, str]
    timeout_s: float = CALL_S


class _Calling(Monitor):
    """Has one call under way at most."""

    def __init__(self, settings: Message, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._process: subprocess.Popen[bytes] | None = None
        self._output = b""
        self._called_s = 0.0
        self._heard_s = 0.0
        self._longest_s = 0.0
        self._secrets = secrets.Secrets({})
        self._columns: tuple[Column, ...] = ()

    def _call(self, argv: Sequence[str], environment: Mapping[str, str], folder: str | None, now_s: float) -> None:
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
            self._gap(now_s, f"cannot start {argv[0]}: {error.strerror}")
        else:
            assert self._process.stdout
            self.descriptor = self._process.stdout.fileno()
            self.pid = self._process.pid

    def _take(self) -> bool:
        """Returns whether more may come."""
        assert self.descriptor is not None
        data = os.read(self.descriptor, 1 << 16)
        self._output = (self._output + data)[-_MOST_BYTES:]
        return bool(data)

    def _hang_up(self, patience_s: float = 0) -> int | None:
        """The exit code, if it ended by itself. One that is stuck in a driver is not waited for."""
        process = self._process
        self._process = None
        self.descriptor = None
        self.pid = None
        if not process or not process.stdout:
            return None
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience_s)
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()
        return process.returncode

    def _record(self, readings: Readings, now_s: float) -> None:
        self._columns = tuple(dict.fromkeys((*self._columns, *readings)))
        self.recording.samples(self, self._columns, now_s, 0, [readings.get(column) for column in self._columns])

    def _heard_at(self, now_s: float) -> None:
        self._longest_s = max(self._longest_s, now_s - self._heard_s)
        self._heard_s = now_s

    def _text(self, output: bytes) -> str:
        return self._secrets.masked(output).decode(errors="replace")

    def _gap(self, now_s: float, why: str) -> None:
        self.fault(why)
        if self._columns:
            self._record({}, now_s)

    def _failed(self, code: int | None) -> str:
        said = folders.last_words(self._text(self._output))
        what = f"ended with exit code {code}" if code else "gave no reading"
        return f"{self.source} {what}" + f": {said}" * bool(said)

    def end(self, now_s: float) -> None:
        if self._process and not self._columns and now_s - self._called_s > _SLOW_S:
            self.fault(f"{self.source} gave no reading before the run ended. It may hang, or not flush its output")
        elif not self._columns:
            self.fault(TOO_SHORT)
        elif self._process and now_s - self._heard_s > max(_SLOW_S, 3 * self.every_s, 3 * self._longest_s):
            self.fault(f"{self.source} gave no reading in the last {now_s - self._heard_s:.0f} s of a run")
        self._hang_up()


class Polling(_Calling):
    """Calls a tool at every interval. Of several tools, the first that gives a reading is kept."""

    def __init__(self, settings: Message, recording: Recording, tools: list[Tool]) -> None:
        super().__init__(settings, recording)
        self._tools = tools
        self._left_out = ""  # why the readings of an earlier tool could not be used
        self.source = tools[0].source
        self.due_s = min(self.due_s, 0.5)

    def tick(self, now_s: float) -> None:
        timeout_s = self._tools[0].timeout_s
        if self._process and now_s - self._called_s > timeout_s:
            self._hang_up()
            self._give_up(now_s, f"{self.source} did not answer in {timeout_s:.0f} s")
        if not self._process:
            self._call(self._tools[0].argv, self._tools[0].environment, None, now_s)

    def hear(self, now_s: float) -> None:
        if self._take():
            if len(self._output) == _MOST_BYTES:
                self._hang_up()
                self._gap(now_s, f"{self.source} printed over a megabyte")
            return
        readings = self._parse()
        if all(value is None for value in readings.values()):
            self._give_up(now_s, self._failed(self._hang_up(_EXIT_S)))
            return
        self._hang_up(0.05)
        self._left_out = ""
        self._heard_at(now_s)
        self._record(readings, now_s)
        for column in self._columns:
            if readings.get(column) is None:
                name, device, _ = column
                of_device = f" for device {device}" if device else ""
                self.fault(f"{self.source} has no reading of {name}{of_device}")
        if now_s - self._called_s > max(_SLOW_S, self.every_s):
            self.tick(now_s)  # a slow tool has few enough samples without waiting for the next interval

    def _parse(self) -> Readings:
        try:
            return self._tools[0].parse(self._output.decode(errors="replace"))
        except AttributionError as error:
            self._left_out = self._left_out or str(error)
        except (ValueError, LookupError, TypeError, AttributeError):
            pass  # the caller quotes what the tool printed
        return {}

    def _give_up(self, now_s: float, why: str) -> None:
        """A call gave nothing. Try the next tool, unless this one has worked before."""
        if len(self._tools) > 1 and not self._columns:
            del self._tools[0]
            self.source = self._tools[0].source
            self.tick(now_s)
        else:
            self._gap(now_s, self._left_out or why)


def _with_any_decimal_mark(text: str) -> float | None:
    return number(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)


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


def _longer_number(match: re.Match[str], group: int) -> str | None:
    """The number inside which a pattern begins or ends with this group, if there is one."""
    start, end = match.span(group)
    for whole in _JOINED.finditer(match.string):
        begins_inside = start == match.start() and whole.start() < start < whole.end()
        ends_inside = end == match.end() and whole.start() < end < whole.end()
        if begins_inside or ends_inside:
            return whole[0]
    return None


class Own(_Calling):
    """The user's command. Each line that matches is a sample, and the command is started again when it has ended."""

    def __init__(self, settings: Message, recording: Recording, environment: Mapping[str, str], order: Message) -> None:
        super().__init__(settings, recording)
        run = settings["run"]
        self._argv = ["/bin/sh", "-c", run] if isinstance(run, str) else run
        self._environment = environment
        self._folder = order["base"]
        self._unit = settings.get("unit")
        self._secrets = secrets.of_order(order)
        self._lines = 0.0
        self._pattern = re.compile(settings.get("regex") or rf"(?<![\w.]){_NUMBER.pattern}")
        self._line = b""
        self._heard = False
        self.source = "its command"
        self.due_s = 0.0

    def tick(self, now_s: float) -> None:
        if not self._process:
            self._line = b""
            self._heard = False
            self._call(self._argv, self._environment, self._folder, now_s)

    def hear(self, now_s: float) -> None:
        self._output = self._output[-4096:]
        known = len(self._output)
        more = self._take()
        *lines, line = re.split(rb"[\r\n]", self._line + self._output[known:] + b"\n" * (not more))
        self._line = line[-4096:]
        self._lines += max(len(lines), (len(self._output) - known) / _LINE_BYTES)
        if self._lines > _BURST_LINES + _MOST_LINES_PER_S * now_s:
            self._stop(now_s, f"its command printed over {_MOST_LINES_PER_S:,} lines a second, and was stopped")
            return
        try:
            with _cpu_time_limit(_MATCHING_S):
                matches = [self._pattern.search(each.decode(errors="replace")) for each in lines]
        except TimeoutError:
            problem = f"the pattern '{self._pattern.pattern[:60]}' took longer than the limit of {_MATCHING_S:g} s"
            self._stop(now_s, f"{problem}, so its command was stopped")
            return
        for match in filter(None, matches):
            self._sample(match, now_s)
        if not more and ((code := self._hang_up(0.05 if self._heard else _EXIT_S)) or not self._heard):
            self._gap(now_s, self._failed(code))

    def _stop(self, now_s: float, why: str) -> None:
        self._hang_up()
        self._gap(now_s, why)
        self.due_s = math.inf

    def _sample(self, match: re.Match[str], now_s: float) -> None:
        named = self._pattern.groupindex
        others = [group for group in range(1, self._pattern.groups + 1) if group != named.get("device")]
        group = named.get("value") or next((group for group in others if match[group] is not None), 0)
        text = match[group] or ""
        longer = _longer_number(match, group)
        # A longer number with a comma gives no value, since `45,60` may also be two cells.
        value = number(longer) if longer else _with_any_decimal_mark(text)
        device = match["device"] if "device" in named else None
        column = self.name, device and self._secrets.masked_text(device), self._unit
        if column in self._columns or len(self._columns) < 1000:
            self._columns = tuple(dict.fromkeys((*self._columns, column)))
            self._heard = True
            self._heard_at(now_s)
            self.recording.samples(self, (column,), now_s, 0, [value])
        if value is None and longer:
            shown = self._secrets.masked_fragments(longer[:40])
            self.fault(f'the pattern takes only part of "{shown}". Give a `regex` that takes it all, or has the comma')
        elif value is None:
            self.fault(f'"{self._secrets.masked_fragments(text[:40])}" is not a number')
