"""The cluster logs. Simulations, replays and campaigns all write them here, from the same events."""

import bisect
import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self, TextIO

from benchyard.errors import InputError, Place
from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.usage import Reading, Usage, Where
from benchyard.traces.model import SECOND, TraceJob, micros
from benchyard.traces.tables import decimal, text_cell

FILES = ("cluster.csv", "job.csv", "cpu.csv", "gpu.csv", "memory.csv", "network.csv")
CLUSTER_HEADER = (
    "delta,num_idle_nodes,num_busy_nodes,num_busy_gpus,num_idle_gpus,avg_gpu_utilization,avg_gpu_memory_allocated,"
    "avg_pending_time,median_pending_time,max_pending_time,num_running_jobs,num_queuing_jobs,num_finish_jobs"
)
JOB_HEADER = "job_id,num_gpu,submit_time,start_time,end_time,original_duration,actual_duration,jct,preempt"
MAX_TICKS = 10_000_000


def _seconds(time: int) -> str:
    return f"{time / SECOND:.6f}".rstrip("0") if time % SECOND else str(time // SECOND)


class _Stay:
    """A job that has arrived and not yet ended."""

    __slots__ = ("arrived", "first_start", "held", "job", "preemptions", "running", "since", "where")

    def __init__(self, job: TraceJob, now: int) -> None:
        self.job = job
        self.arrived = now
        self.since = now
        self.first_start: int | None = None
        self.where: Where = {}
        self.held = 0
        self.preemptions = 0
        self.running = False


class ClusterLog:
    """Writes the logs of one run into `folder`. Tell it what happened, in order of time:

        with ClusterLog(folder, cluster, extra=["lag"]) as log:
            log.arrive(0.2, job)
            log.start(1.5, job.id, {0: [0, 1]})
            log.reading(2.0, 0, Reading(cores=1.9))
            log.end(9.5, job.id, [0.2])

    There is a row for each time at which something happened, showing the state after all of it, or else a row every
    `tick_s`. Unless `placed`, jobs have no `where`, and only cluster.csv and job.csv are written. `extra` names further
    columns of job.csv. The files replace earlier ones when the block ends, and not at all if it raises.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        cluster: Cluster,
        *,
        placed: bool = True,
        tick_s: float | None = None,
        extra: Sequence[str] = (),
        cores_of: Callable[[TraceJob], int | None] = lambda job: job.cpus,
    ) -> None:
        self._folder = Path(folder)
        self._cluster = cluster
        self._extra = extra
        self._usage = Usage(cluster, cores_of) if placed else None
        self._tick = max(1, micros(tick_s)) if tick_s else 0
        self._ticks_left = MAX_TICKS
        self._files: dict[str, TextIO] = {}
        self._time_s: float | None = None
        self._now = 0
        self._stays: dict[str, _Stay] = {}
        self._queued: list[int] = []  # since when each waiting job has waited, in order
        self._queued_sum = 0
        self._busy = 0
        self._ended = 0
        self._filled = [0, *itertools.accumulate(cluster.devices)]
        self._gpus = sum(node.gpus for node in cluster.nodes)
        sized = all(node.gpu_memory_gb for node in cluster.nodes if node.gpus)
        self._gpu_memory_gb = sum(node.gpus * (node.gpu_memory_gb or 0) for node in cluster.nodes) if sized else 0
        self._loads = _Sum()
        self._memories = _Sum()

    def __enter__(self) -> Self:
        headers = {"cluster": CLUSTER_HEADER, "job": ",".join([JOB_HEADER, *self._extra])}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for name, header in {**headers, **(self._usage.headers() if self._usage else {})}.items():
                self._files[name] = self._draft(name).open("w", encoding="utf-8", errors="replace", newline="")
                self._files[name].write(header + "\n")
        except OSError as error:
            self._discard()
            raise InputError(f"cannot write in {self._folder}: {error.strerror}. Choose another folder.") from None
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            if kind is None:
                if self._time_s is not None:
                    self._write_until(self._now + max(1, self._tick))
                for file in self._files.values():
                    file.close()
                for name in FILES:
                    if name[:-4] in self._files:
                        self._draft(name[:-4]).replace(self._folder / name)
                    else:
                        (self._folder / name).unlink(missing_ok=True)
        finally:
            self._discard()

    def arrive(self, time_s: float, job: TraceJob) -> None:
        """The job joins the queue. This time, and not the trace's, is its `submit_time`."""
        self._advance(time_s)
        self._stays[job.id] = _Stay(job, self._now)
        self._queued.append(self._now)
        self._queued_sum += self._now

    def start(self, time_s: float, job_id: str, where: Where | None = None) -> None:
        """The job starts, or starts again. Jobs may share a device."""
        self._advance(time_s)
        stay = self._stays[job_id]
        self._leave_queue(stay)
        stay.since = self._now
        stay.where = where or {}
        stay.running = True
        if stay.first_start is None:
            stay.first_start = self._now
        self._count(stay.job, stay.job.size)
        if self._usage:
            self._usage.take(stay.job, stay.where)

    def preempt(self, time_s: float, job_id: str) -> None:
        """A running job goes back to the queue."""
        self._advance(time_s)
        stay = self._stays[job_id]
        self._stop(stay)
        stay.preemptions += 1
        self._queued.append(self._now)
        self._queued_sum += self._now

    def end(self, time_s: float, job_id: str, extra: Sequence[float | str | None] = ()) -> None:
        """The job is over, with a value for each extra column. It may have been cancelled before it ever started."""
        self._advance(time_s)
        stay = self._stays.pop(job_id)
        now = self._now
        if stay.running:
            self._stop(stay)
        else:
            self._leave_queue(stay)
        self._ended += 1
        job = stay.job
        start = "" if stay.first_start is None else _seconds(stay.first_start)
        more = ""
        for _, value in itertools.zip_longest(self._extra, extra) if self._extra else ():
            more += "," + (
                text_cell(value) if isinstance(value, str) and value else decimal(value if value != "" else None)
            )
        self._files["job"].write(
            f"{text_cell(job.id)},{job.size},{_seconds(stay.arrived)},{start},{_seconds(now)},"
            f"{_seconds(micros(job.duration_s))},{_seconds(stay.held)},{_seconds(now - stay.arrived)},"
            f"{stay.preemptions}{more}\n"
        )

    def reading(self, time_s: float, node: int, reading: Reading | None) -> None:
        """What monitors saw on a node. It holds until the next, and None says that they have stopped."""
        self._advance(time_s)
        if self._usage:
            self._usage.read(node, reading)

    def _draft(self, name: str) -> Path:
        return self._folder / f".{name}.{os.getpid()}.part"

    def _discard(self) -> None:
        for name, file in self._files.items():
            with contextlib.suppress(OSError):
                file.close()
            self._draft(name).unlink(missing_ok=True)

    def _leave_queue(self, stay: _Stay) -> None:
        del self._queued[bisect.bisect_right(self._queued, stay.since) - 1]
        self._queued_sum -= stay.since

    def _stop(self, stay: _Stay) -> None:
        stay.held += self._now - stay.since
        stay.since = self._now
        stay.running = False
        self._count(stay.job, -stay.job.size)
        if self._usage:
            self._usage.release(stay.job, stay.where)

    def _count(self, job: TraceJob, devices: int) -> None:
        self._busy += devices
        self._loads.add(job.gpu_utilization, devices)
        self._memories.add(job.gpu_memory_gb, devices)

    def _advance(self, time_s: float) -> None:
        if time_s == self._time_s:
            return
        now = micros(time_s)
        if self._time_s is not None and now != self._now:
            if now < self._now:
                raise ValueError(f"an event at {time_s} comes after one at {self._time_s}")
            self._write_until(now)
        self._time_s = time_s
        self._now = now

    def _write_until(self, end: int) -> None:
        """The rows from now to just before `end`, while nothing changes."""
        times: Sequence[int] = (self._now,)
        if self._tick:
            times = range(-(-self._now // self._tick) * self._tick, end, self._tick)
            if not times:
                return
            self._ticks_left -= len(times)
            if self._ticks_left < 0:
                raise InputError(f"the logs would have over {MAX_TICKS:,} rows. Give a longer tick.", Place("--tick"))
        usage = self._usage
        queued = self._queued
        cluster = self._cluster
        rows = usage.rows() if usage else {}
        busy = usage.busy_devices if usage else self._busy
        nodes = usage.busy_nodes if usage else min(bisect.bisect_left(self._filled, busy), len(cluster.nodes))
        count = len(queued)
        state = f"{len(cluster.nodes) - nodes},{nodes},{busy},{max(0, cluster.capacity - busy)},{self._gpu_cells()}"
        jobs = f"{len(self._stays) - count},{count},{self._ended}"
        for time in times:
            waits = "0,0,0"
            clock = _seconds(time)
            if count:
                mean = self._queued_sum // count
                median = (queued[(count - 1) // 2] + queued[count // 2]) // 2
                waits = f"{_seconds(time - mean)},{_seconds(time - median)},{_seconds(time - queued[0])}"
            self._files["cluster"].write(f"{clock},{state},{waits},{jobs}\n")
            for name, row in rows.items():
                if row:
                    self._files[name].write(f"{clock}{row}\n")

    def _gpu_cells(self) -> str:
        """Empty until some job or monitor has given a figure, and while any running job lacks one."""
        usage = self._usage
        measured = bool(self._usage and self._usage.measured)
        if not self._gpus or not (measured or self._loads.seen or self._memories.seen):
            return ","
        load, memory = usage.gpu_totals() if usage else (self._loads.total(), self._memories.total())
        load = load / self._gpus if load is not None and (measured or self._loads.seen) else None
        known = self._gpu_memory_gb and (measured or self._memories.seen)
        return f"{decimal(load)},{decimal(memory / self._gpu_memory_gb if memory is not None and known else None)}"


class _Sum:
    """A running total over devices, of a figure that some jobs may lack."""

    def __init__(self) -> None:
        self.seen = False
        self._millionths = 0
        self._lacking = 0

    def add(self, each: float | None, devices: int) -> None:
        if each is None:
            self._lacking += devices
        else:
            self.seen = True
            self._millionths += round(each * 1e6) * devices

    def total(self) -> float | None:
        return None if self._lacking else self._millionths / 1e6
