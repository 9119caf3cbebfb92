"""A workload trace, whatever its format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from benchyard.errors import InputError, Place, shorten

# What a job's size counts.
Unit = Literal["gpu", "cpu"]
NOUNS: dict[Unit, str] = {"gpu": "GPU", "cpu": "processor"}
# Clocks count whole microseconds, so that sums are exact and events that coincide have equal times.
SECOND = 1_000_000


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


class TraceJob(NamedTuple):
    """One job of a trace. None stands for what the trace does not say."""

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
    line: int = 0  # where it is in the trace's file


@dataclass(frozen=True)
class Trace:
    """A workload. Make one with `gather`, which checks that ids are distinct and puts the jobs in order of arrival."""

    jobs: tuple[TraceJob, ...]
    unit: Unit
    source: str = "trace"
    capacity: int | None = None  # the size of the cluster that it was taken on, if it says
    nodes: int | None = None
    left_out: int = 0  # records that cannot be run, such as jobs cancelled in the queue
    warnings: tuple[str, ...] = ()  # for the user to see

    def check_sizes(self, largest: int, unit: Unit, limited_by: str, advice: str) -> None:
        """Refuse the first job that is larger. `limited_by` says what has only so many, as in "the cluster has"."""
        too_large = [job for job in self.jobs if job.size > largest]
        if not too_large:
            return
        first = min(too_large, key=lambda job: job.line)
        problem = f"job {shorten(first.id)} needs {first.size:,} {NOUNS[unit]}s, but {limited_by} {largest:,}."
        if len(too_large) > 1:
            most = max(job.size for job in too_large)
            problem += f" {len(too_large) - 1:,} more jobs are too large, the largest with {most:,}."
        raise InputError(f"{problem} {advice}", Place(self.source, first.line))


def gather(
    jobs: Iterable[TraceJob],
    unit: Unit,
    source: str,
    *,
    capacity: int | None = None,
    nodes: int | None = None,
    left_out: Mapping[str, Sequence[int]] | None = None,
    warnings: Iterable[str] = (),
) -> Trace:
    """A trace from jobs in any order. `left_out` has the lines of other records, by the reason why they cannot run."""
    by_id: dict[str, TraceJob] = {}
    for job in jobs:
        first = by_id.setdefault(job.id, job)
        if first is not job:
            problem = f'the id "{shorten(job.id)}" is a duplicate of that on line {first.line}.'
            raise InputError(f"{problem} Give each job its own.", Place(source, job.line))

    all_warnings = list(warnings)
    left_out_count = 0
    for reason, lines in (left_out or {}).items():
        if not lines:
            continue
        place = Place(source, lines[0])
        if not by_id:
            raise InputError(f"no job here can be run: the first {reason}.", place)
        warning = f"{place}: this job is left out, as it {reason}."
        if len(lines) > 1:
            warning += f" So are {len(lines) - 1:,} more."
        all_warnings.append(warning)
        left_out_count += len(lines)

    ordered = tuple(sorted(by_id.values(), key=lambda job: job.submit_s))
    return Trace(ordered, unit, source, capacity, nodes, left_out_count, tuple(all_warnings))
