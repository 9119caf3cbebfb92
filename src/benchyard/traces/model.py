"""A workload trace, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from benchyard.errors import InputError, Place, shorten

Unit = Literal["gpu", "cpu"]
NOUNS: dict[Unit, str] = {"gpu": "GPU", "cpu": "processor"}
# Clocks count whole microseconds, so that sums are exact and events that coincide are seen to.
SECOND = 1_000_000


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


class TraceJob(NamedTuple):
    """None stands for what the trace does not say."""

    id: str
    submit_s: float
    duration_s: float
    size: int  # GPUs, or processors where the trace's unit is "cpu"
    walltime_s: float | None = None  # the time asked for
    cpus: int | None = None  # in all, beside its GPUs
    memory_gb: float | None = None  # in all
    gpu_utilization: float | None = None  # percent, of each of its GPUs
    gpu_memory_gb: float | None = None  # on each of its GPUs
    traffic_mb_s: float | None = None  # what each of its GPUs sends, in equal parts to all of them
    line: int = 0


@dataclass(frozen=True)
class Trace:
    """Jobs have distinct ids and are in order of arrival: `gather` sees to both."""

    jobs: tuple[TraceJob, ...]
    unit: Unit
    source: str = "trace"
    capacity: int | None = None  # the size of the cluster that it was taken on, if it says
    nodes: int | None = None
    left_out: int = 0  # records that cannot be run, such as jobs cancelled in the queue
    warnings: tuple[str, ...] = ()  # for the user to see

    def check_sizes(self, largest: int, unit: Unit, room: str, advice: str) -> None:
        """Refuse the first job that is larger. `room` says what has only so many, as in "the cluster has"."""
        if large := [job for job in self.jobs if job.size > largest]:
            job, most = min(large, key=lambda job: job.line), max(job.size for job in large)
            problem = f"job {shorten(job.id)} needs {job.size:,} {NOUNS[unit]}s, but {room} {largest:,}."
            others = f" {len(large) - 1:,} more jobs are too large, the largest with {most:,}." * (len(large) > 1)
            raise InputError(f"{problem}{others} {advice}", Place(self.source, job.line))


def gather(
    jobs: Iterable[TraceJob],
    unit: Unit,
    source: str,
    *,
    capacity: int | None = None,
    nodes: int | None = None,
    left_out: dict[str, list[int]] | None = None,
    warnings: Iterable[str] = (),
) -> Trace:
    """A trace from jobs in any order. `left_out` has the lines of other records, by the reason why they cannot run."""
    seen: dict[str, TraceJob] = {}
    for job in jobs:
        if (first := seen.setdefault(job.id, job)) is not job:
            problem = f'the id "{shorten(job.id)}" is a duplicate of that on line {first.line}.'
            raise InputError(f"{problem} Give each job its own.", Place(source, job.line))
    omissions = [(Place(source, lines[0]), len(lines), why) for why, lines in (left_out or {}).items() if lines]
    if omissions and not seen:
        raise InputError(f"no job here can be run: the first {omissions[0][2]}.", omissions[0][0])
    notes = [
        f"{place}: this job is left out, as it {why}." + f" So are {count - 1:,} more." * (count > 1)
        for place, count, why in omissions
    ]
    ordered = tuple(sorted(seen.values(), key=lambda job: job.submit_s))
    return Trace(ordered, unit, source, capacity, nodes, sum(count for _, count, _ in omissions), (*warnings, *notes))
