"""What a replay has done so far: its records, and the state that they add up to. Times are the trace's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchyard.errors import ResultsError
from benchyard.model.records import TaggedRecord, Target
from benchyard.store.log import Log
from benchyard.traces.model import TraceJob, Unit

NAME = "replay.jsonl"
FORMAT = 1
# The statuses that are ours. Any other is the scheduler's verdict.
DONE = "done"
REFUSED = "refused"
STOPPED = "stopped"
LOST = "lost"


class ReplayHost(NamedTuple):
    """A node of the cluster. 0 stands for unknown, or for none."""

    name: str | None
    cpus: int
    gpus: int

    def devices(self, unit: Unit) -> int:
        return self.gpus if unit == "gpu" else self.cpus


class ReplayBegun(TaggedRecord, frozen=True, tag="begun"):
    """The first record: what is replayed, and where."""

    format: int
    id: str  # is in the name of each of its jobs
    source: str  # the trace's file
    jobs: tuple[TraceJob, ...]  # the other records know a job by its position here
    speedup: float
    site: str
    target: Target
    folder: str  # on the cluster, for the jobs' script and notes
    unit: Unit  # what jobs ask for
    hosts: tuple[ReplayHost, ...]


class ClockStarted(TaggedRecord, frozen=True, tag="started"):
    """The clock runs: at `epoch` on the front end, the trace was at `time_s`."""

    epoch: float
    time_s: float


class JobSubmitting(TaggedRecord, frozen=True, tag="submitting"):
    """Written before a job is submitted, whether or not that then goes through."""

    job: int
    time_s: float


class JobSubmitted(TaggedRecord, frozen=True, tag="submitted"):
    """The scheduler has the job, under this id. A later record may give it another."""

    job: int
    time_s: float
    id: str


class JobOver(TaggedRecord, frozen=True, tag="over"):
    """A job has left the queue. One that we have stopped is due again, for the rest of its duration."""

    job: int
    status: str
    end_s: float
    start_s: float | None = None
    id: str = ""
    shares: dict[str, int] = msgspec.field(default_factory=dict)  # its processors, by host
    reason: str = ""


class ReplayHalting(TaggedRecord, frozen=True, tag="halting"):
    """Written before the jobs are cancelled. The clock stands still from here."""

    time_s: float


class ReplayHalted(TaggedRecord, frozen=True, tag="halted"):
    """Nothing of ours is in the queue."""


ReplayRecord = ReplayBegun | ClockStarted | JobSubmitting | JobSubmitted | JobOver | ReplayHalting | ReplayHalted
_DECODER: "msgspec.json.Decoder[ReplayRecord]" = msgspec.json.Decoder(ReplayRecord)


@dataclass
class ReplayedJob:
    """What has become of one job of the trace."""

    arrived_s: float | None = None  # when the scheduler first had it
    submitting_s: float = 0.0  # when its latest submission began
    id: str | None = None  # the scheduler's, while it is known to be in the queue
    ends: list[JobOver] = field(default_factory=list)  # one for each time that it has left the queue

    @property
    def is_over(self) -> bool:
        return bool(self.ends) and self.ends[-1].status != STOPPED

    @property
    def ran_s(self) -> float:
        return sum(end.end_s - end.start_s for end in self.ends if end.start_s is not None)


class ReplayJournal:
    """The journal of the replay in a folder. Its attributes change only by `write`. Always call `close`."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self.begun: ReplayBegun | None = None
        self.jobs: list[ReplayedJob] = []  # in the trace's order
        self.in_queue: set[int] = set()  # the positions of the jobs that are in the queue, or may be
        self.clock: ClockStarted | None = None  # None while it stands still
        self.halting: ReplayHalting | None = None
        self.latest_s = 0.0  # where the clock goes on from
        self.any_submitted = False
        self._log = Log(self.path, _DECODER)
        if self.path.exists():
            self._load()

    @property
    def is_finished(self) -> bool:
        return self.begun is not None and not self.clock and all(job.is_over for job in self.jobs)

    def key(self, position: int) -> str:
        """Names a job's present stay in the queue. It ends the job's name, and is the name of its notes."""
        return f"{position}-{len(self.jobs[position].ends)}"

    def begin(self, record: ReplayBegun) -> None:
        self.delete()
        self.write(record)

    def write(self, record: ReplayRecord) -> None:
        try:
            self._log.append([record])
            # Only these must outlast a power cut: without the others, a job would be sent again, and leave at once.
            if isinstance(record, ReplayBegun | ClockStarted):
                self._log.sync()
        except OSError as error:
            raise ResultsError(f"cannot write {self.path}: {error.strerror}. Fix that, and run this again.") from None
        self._apply(record)

    def delete(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        self._log.close()

    def _load(self) -> None:
        try:
            self._log.end_torn_line()
            records = list(self._log.read())
        except OSError as error:
            self.close()
            raise ResultsError(f"cannot open {self.path}: {error.strerror}. Fix that, and run this again.") from None
        for record in records:
            if self.begun or (isinstance(record, ReplayBegun) and record.format == FORMAT):
                self._apply(record)
        # A single line that cannot be read is a first record that was cut short, and so nothing had been submitted.
        if not self.begun and len(records) + len(self._log.damaged) > 1:
            self.close()
            raise ResultsError(f"{self.path} is damaged, or of a later benchyard. Choose another folder with -o.")

    def _apply(self, record: ReplayRecord) -> None:
        match record:
            case ReplayBegun():
                self.begun = record
                self.jobs = [ReplayedJob() for _ in record.jobs]
                self.latest_s = record.jobs[0].submit_s if record.jobs else 0.0
            case ClockStarted():
                self.clock = record
            case JobSubmitting():
                self.in_queue.add(record.job)
                self.jobs[record.job].submitting_s = record.time_s
            case JobSubmitted():
                self.any_submitted = True
                job = self.jobs[record.job]
                job.id = record.id
                if job.arrived_s is None:
                    job.arrived_s = record.time_s
            case JobOver():
                self.in_queue.discard(record.job)
                self.jobs[record.job].id = None
                self.jobs[record.job].ends.append(record)
                self.latest_s = max(self.latest_s, record.end_s)
            case ReplayHalting():
                self.halting = record
                self.latest_s = max(self.latest_s, record.time_s)
            case ReplayHalted():
                self.clock = None
                self.halting = None
