"""What every monitor has in common, and what it is told of the host and the run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Mapping, NamedTuple

from .recording import Readings, Recording

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

TOO_SHORT = "a run ended before its first reading. Give it a shorter `every`"

# Sleeps for some seconds. It returns false, at once, if the attempt is cancelled.
Pause = Callable[[float], bool]


class MonitorContext(NamedTuple):
    """What a monitor may need besides its own settings. For `check`, there is no run and no GPU is known."""

    recording: Recording
    environment: Mapping[str, str]  # the host's, in which to start a tool
    sudo: bool = False  # whether the site allows it
    gpu_vendor: str | None = None
    site_devices: Mapping[str, str] = {}  # the variable that names all GPUs which runs may be given
    run_environment: Mapping[str, str] = {}  # the run's, which names GPUs as the host does


class UnavailableError(Exception):
    """The host lacks a source of readings, or does not let us read it. The text says which, and what to do."""


class AttributionError(Exception):
    """A tool has readings, but none that is certainly the run's. The text says why."""


class Sampler:
    """Takes the samples of one source. A monitor that the user names consists of one or more of these.

    All samplers of a run share one thread, so no method but `finish` may wait. Times are seconds since the run began.
    An OSError, ValueError, LookupError or ArithmeticError ends the sampler, and is reported as a fault.
    """

    source = ""  # what it reads, for messages and exports
    default_every_s = 1.0

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        self.name = settings["name"]
        self.every_s = settings.get("every_s") or self.default_every_s
        self._recording = recording
        # When `tick` is wanted next. It starts half way into the first interval, so that a level is read in the middle
        # of the time that it stands for.
        self.due_s = self.every_s / 2
        self.descriptor: int | None = None  # while it is set, `on_readable` is called when it can be read
        self.pid: int | None = None  # a child whose exit code the sampler still wants

    def begin(self) -> None:
        """The run is about to start."""

    def tick(self, now_s: float) -> None:
        """A sample is due."""

    def on_readable(self, now_s: float) -> None:
        """`descriptor` has data, or has reached its end."""

    def end(self, now_s: float) -> None:
        """The run has just ended."""

    def finish(self, start: float, window_s: float, pause: Pause) -> None:
        """Nothing is timed any more. The run began at `start`, in seconds since 1970, and took `window_s`."""

    def record(self, readings: Readings, now_s: float, span_s: float = 0) -> None:
        """Store one sample. With a span, its values are means over the time before `now_s`."""
        if readings:
            self._recording.sample(self.source, self.every_s, tuple(readings), now_s, span_s, list(readings.values()))

    def fault(self, text: str) -> None:
        """Say why readings are missing. The user sees only each monitor's first fault."""
        self._recording.fault(self.name, text)


class FileSampler(Sampler):
    """A sampler of the kernel's files. A subclass gives `rates`, `levels`, or both."""

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._counted_s = 0.0

    def rates(self, span_s: float) -> Readings:
        """From counters: the means since the last call. The first call is made as the run begins, and is not stored."""
        return {}

    def levels(self, now_s: float) -> Readings:
        """The values at this moment."""
        return {}

    def begin(self) -> None:
        self.rates(1.0)

    def tick(self, now_s: float) -> None:
        self._record_rates(now_s)
        self.record(self.levels(now_s), now_s)

    def end(self, now_s: float) -> None:
        self._record_rates(now_s)

    def _record_rates(self, now_s: float) -> None:
        span_s = max(now_s - self._counted_s, 1e-6)
        self._counted_s = now_s
        self.record(self.rates(span_s), now_s, span_s)
