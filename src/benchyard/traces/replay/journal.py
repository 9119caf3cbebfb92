"""What a replay has done so far, as JSON Lines that are only appended to. Times are the trace's."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from benchyard.errors import ResultsError
from benchyard.model.records import Tagged, Target
from benchyard.traces.model import TraceJob, Unit

NAME = "replay.jsonl"
_FORMAT = 1
# The statuses that are ours. Any other is the scheduler's verdict.
DONE = "done"
REFUSED = "refused"
STOPPED = "stopped"
LOST = "lost"


class Begun(Tagged, frozen=True):
    """`unit` is what jobs ask for. `hosts` has each node's name, where known, with its processors and GPUs."""

    format: int
    id: str
    source: str
    jobs: tuple[TraceJob, ...]
    speedup: float
    site: str
    target: Target
    folder: str
    unit: Unit
    hosts: tuple[tuple[str | None, int, int], ...]


class Started(Tagged, frozen=True):
    """The clock runs: at `epoch` on the front end, the trace was at `time_s`."""

    epoch: float
    time_s: float


class Submitting(Tagged, frozen=True):
    """Written before a job is submitted, whether or not that then goes through. `job` is a position in the trace."""

    job: int
    time_s: float


class Submitted(Tagged, frozen=True):
    job: int
    time_s: float
    id: str


class Over(Tagged, frozen=True):
    """A job has left the queue. One that we have stopped is due again, for the rest of its duration."""

    job: int
    status: str
    end_s: float
    start_s: float | None = None
    id: str = ""
    shares: dict[str, int] = msgspec.field(default_factory=dict)
    reason: str = ""


class Halting(Tagged, frozen=True):
    """Written before the jobs are cancelled. The clock stands still from here."""

    time_s: float


class Halted(Tagged, frozen=True):
    """Nothing of ours is in the queue."""


Entry = Begun | Started | Submitting | Submitted | Over | Halting | Halted
_decode = msgspec.json.Decoder(Entry).decode


@dataclass
class ReplayedJob:
    """One job's. It has a turn for each time that it has left the queue."""

    arrived_s: float | None = None
    submitting_s: float = 0.0
    id: str | None = None
    turns: list[Over] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return bool(self.turns) and self.turns[-1].status != STOPPED

    @property
    def ran_s(self) -> float:
        return sum(turn.end_s - turn.start_s for turn in self.turns if turn.start_s is not None)


class Journal:
    """`out` are the jobs that are in the queue, or may be. `clock` is None while it stands still."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self.begun: Begun | None = None
        self.courses: list[ReplayedJob] = []
        self.out: set[int] = set()
        self.clock: Started | None = None
        self.halting: Halting | None = None
        self.latest_s = 0.0
        self.any_submitted = False
        text = self.path.read_bytes() if self.path.exists() else b""
        self._is_torn = text[-1:] not in b"\n"
        for line in text.splitlines():
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                entry = _decode(line)
                if self.begun or (isinstance(entry, Begun) and entry.format == _FORMAT):
                    self._apply(entry)
        if not self.begun and text.count(b"\n") > 1:
            raise ResultsError(f"{self.path} is damaged, or of a later benchyard. Choose another folder with -o.")

    @property
    def is_finished(self) -> bool:
        return bool(self.begun) and not self.clock and all(course.is_over for course in self.courses)

    def begin(self, **settings: object) -> None:
        self.forget()
        self.write(Begun(_FORMAT, **settings))  # type: ignore[arg-type]

    def write(self, entry: Entry) -> None:
        """Only what names the replay must outlast a power cut: without the rest, a job would be sent again, in vain."""
        try:
            with self.path.open("ab") as file:
                file.write(b"\n" * self._is_torn + msgspec.json.encode(entry) + b"\n")
                if isinstance(entry, Begun | Started):
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            self._is_torn = True
            raise ResultsError(f"cannot write {self.path}: {error.strerror}. Fix that, and run this again.") from None
        self._is_torn = False
        self._apply(entry)

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        self._is_torn = False

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Begun():
                self.begun = entry
                self.courses = [ReplayedJob() for _ in entry.jobs]
                self.latest_s = entry.jobs[0].submit_s if entry.jobs else 0.0
            case Started():
                self.clock = entry
            case Submitting():
                self.out.add(entry.job)
                self.courses[entry.job].submitting_s = entry.time_s
            case Submitted():
                course = self.courses[entry.job]
                self.any_submitted = True
                course.id = entry.id
                course.arrived_s = entry.time_s if course.arrived_s is None else course.arrived_s
            case Over():
                self.out.discard(entry.job)
                self.courses[entry.job].id = None
                self.courses[entry.job].turns.append(entry)
                self.latest_s = max(self.latest_s, entry.end_s)
            case Halting():
                self.halting = entry
                self.latest_s = max(self.latest_s, entry.time_s)
            case Halted():
                self.clock = None
                self.halting = None
