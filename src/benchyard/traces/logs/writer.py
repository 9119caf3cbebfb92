"""Writes the cluster logs from events. Times that end in `_us` are whole microseconds."""

import bisect
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

from benchyard.errors import InputError, Place
from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.files import DraftFiles
from benchyard.traces.logs.usage import ClusterUsage, DevicesByNode, NodeReading
from benchyard.traces.model import SECOND, TraceJob, micros
from benchyard.traces.tables.writing import RowWriter, number_cell, row_writer, text_cell

FILES = ("cluster.csv", "job.csv", "cpu.csv", "gpu.csv", "memory.csv", "network.csv")
CLUSTER_COLUMNS = (
    *("delta", "num_idle_nodes", "num_busy_nodes", "num_busy_gpus", "num_idle_gpus"),
    *("avg_gpu_utilization", "avg_gpu_memory_allocated", "avg_pending_time", "median_pending_time", "max_pending_time"),
    *("num_running_jobs", "num_queuing_jobs", "num_finish_jobs"),
)
JOB_COLUMNS = (
    *("job_id", "num_gpu", "submit_time", "start_time", "end_time"),
    *("original_duration", "actual_duration", "jct", "preempt"),
)
# Keeps a mistaken --tick from filling the disk.
MAX_TICKS = 10_000_000

# The value of a further column of job.csv.
ExtraCell = float | str | None


def _seconds(time_us: int) -> str:
    if time_us % SECOND:
        return f"{time_us / SECOND:.6f}".rstrip("0")
    return str(time_us // SECOND)


class _LiveJob:
    """A job that has arrived and not yet ended."""

    __slots__ = ("arrived_us", "devices", "first_start_us", "held_for_us", "job", "preemptions", "running", "since_us")

    def __init__(self, job: TraceJob, now_us: int) -> None:
        self.job = job
        self.arrived_us = now_us
        self.since_us = now_us  # when it last arrived, started or stopped
        self.first_start_us: int | None = None
        self.devices: DevicesByNode = {}
        self.held_for_us = 0  # how long it has held devices, up to its last stop
        self.preemptions = 0
        self.running = False


class _DeviceTotal:
    """A running total over the devices in use, of a figure that some jobs may lack."""

    def __init__(self) -> None:
        self.was_ever_given = False
        self._millionths = 0  # whole numbers, so that what is added is taken off exactly
        self._devices_without = 0

    def add(self, per_device: float | None, devices: int) -> None:
        """`devices` is negative for a job that stops."""
        if per_device is None:
            self._devices_without += devices
        else:
            self.was_ever_given = True
            self._millionths += round(per_device * 1e6) * devices

    def total(self) -> float | None:
        return None if self._devices_without else self._millionths / 1e6


class ClusterLog:
    """Writes the logs of one run into `folder`. Tell it what happened, in order of time:

        with ClusterLog(folder, cluster, extra=["lag"]) as log:
            log.arrive(0.2, job)
            log.start(1.5, job.id, {0: [0, 1]})
            log.reading(2.0, 0, NodeReading(cores=1.9))
            log.end(9.5, job.id, [0.2])

    There is a row for each time at which something happened, showing the state after all of it, or else a row every
    `tick_s`. Unless `placed`, jobs have no `devices`, and only cluster.csv and job.csv are written. `extra` names
    further columns of job.csv. The files replace earlier ones when the block ends, and not at all if it raises.
    """

    _write_job_row: RowWriter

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
        self._files = DraftFiles(Path(folder))
        self._cluster = cluster
        self._extra_columns = extra
        self._usage = ClusterUsage(cluster, cores_of) if placed else None
        self._tick_us = max(1, micros(tick_s)) if tick_s else 0
        self._ticks_left = MAX_TICKS
        self._last_event_s: float | None = None
        self._now_us = 0
        self._live: dict[str, _LiveJob] = {}
        self._queued_since_us: list[int] = []  # for each waiting job, in order
        self._queued_since_sum_us = 0
        self._busy_devices = 0
        self._ended_jobs = 0
        self._devices_before_node = [0, *itertools.accumulate(cluster.devices)]
        self._gpus = sum(node.gpus for node in cluster.nodes)
        self._all_gpu_memory_gb = _all_gpu_memory_gb(cluster)
        self._declared_utilization = _DeviceTotal()
        self._declared_gpu_memory_gb = _DeviceTotal()

    def __enter__(self) -> Self:
        headers: dict[str, Sequence[str]] = {
            "cluster.csv": CLUSTER_COLUMNS,
            "job.csv": [*JOB_COLUMNS, *self._extra_columns],
        }
        if self._usage:
            headers.update(self._usage.headers())
        self._files.create(headers)
        self._write_job_row = row_writer(self._files.by_name["job.csv"])
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            if kind is None:
                if self._last_event_s is not None:
                    self._write_rows_until(self._now_us + max(1, self._tick_us))
                self._files.publish(FILES)
        finally:
            self._files.discard()

    def arrive(self, time_s: float, job: TraceJob) -> None:
        """The job joins the queue. This time, and not the trace's, is its `submit_time`."""
        self._advance(time_s)
        self._live[job.id] = _LiveJob(job, self._now_us)
        self._join_queue()

    def start(self, time_s: float, job_id: str, devices: DevicesByNode | None = None) -> None:
        """The job starts, or starts again. Jobs may share a device."""
        self._advance(time_s)
        live = self._live[job_id]
        self._leave_queue(live)
        live.since_us = self._now_us
        live.devices = devices or {}
        live.running = True
        if live.first_start_us is None:
            live.first_start_us = self._now_us
        self._count_devices(live.job, live.job.size)
        if self._usage:
            self._usage.take(live.job, live.devices)

    def preempt(self, time_s: float, job_id: str) -> None:
        """A running job goes back to the queue."""
        self._advance(time_s)
        live = self._live[job_id]
        self._stop(live)
        live.preemptions += 1
        self._join_queue()

    def end(self, time_s: float, job_id: str, extra: Sequence[ExtraCell] = ()) -> None:
        """The job is over, with a value for each extra column. It may have been cancelled before it ever started."""
        self._advance(time_s)
        live = self._live.pop(job_id)
        if live.running:
            self._stop(live)
        else:
            self._leave_queue(live)
        self._ended_jobs += 1
        job = live.job
        row = [
            text_cell(job.id),
            job.size,
            _seconds(live.arrived_us),
            "" if live.first_start_us is None else _seconds(live.first_start_us),
            _seconds(self._now_us),
            _seconds(micros(job.duration_s)),
            _seconds(live.held_for_us),
            _seconds(self._now_us - live.arrived_us),
            live.preemptions,
        ]
        if self._extra_columns:
            for _, value in itertools.zip_longest(self._extra_columns, extra):
                row.append(text_cell(value) if isinstance(value, str) else number_cell(value))
        self._write_job_row(row)

    def reading(self, time_s: float, node: int, reading: NodeReading | None) -> None:
        """What monitors saw on a node. It holds until the next, and None says that they have stopped."""
        self._advance(time_s)
        if self._usage:
            self._usage.set_reading(node, reading)

    def _join_queue(self) -> None:
        self._queued_since_us.append(self._now_us)
        self._queued_since_sum_us += self._now_us

    def _leave_queue(self, live: _LiveJob) -> None:
        del self._queued_since_us[bisect.bisect_right(self._queued_since_us, live.since_us) - 1]
        self._queued_since_sum_us -= live.since_us

    def _stop(self, live: _LiveJob) -> None:
        live.held_for_us += self._now_us - live.since_us
        live.since_us = self._now_us
        live.running = False
        self._count_devices(live.job, -live.job.size)
        if self._usage:
            self._usage.release(live.job, live.devices)

    def _count_devices(self, job: TraceJob, change: int) -> None:
        self._busy_devices += change
        self._declared_utilization.add(job.gpu_utilization, change)
        self._declared_gpu_memory_gb.add(job.gpu_memory_gb, change)

    def _advance(self, time_s: float) -> None:
        """Move the clock to an event's time, after writing the rows that come before it."""
        if time_s == self._last_event_s:
            return
        time_us = micros(time_s)
        if self._last_event_s is not None and time_us != self._now_us:
            if time_us < self._now_us:
                raise ValueError(f"an event at {time_s} comes after one at {self._last_event_s}")
            self._write_rows_until(time_us)
        self._last_event_s = time_s
        self._now_us = time_us

    def _write_rows_until(self, end_us: int) -> None:
        """The rows from now to just before `end_us`, while nothing changes.

        They hold only numbers, and are most of a simulation's work, so their constant parts are formatted once.
        """
        times_us = self._ticks_until(end_us) if self._tick_us else (self._now_us,)
        if not times_us:
            return
        nodes = len(self._cluster.nodes)
        if self._usage:
            usage_rows = self._usage.rows()
            busy_devices = self._usage.busy_devices
            busy_nodes = self._usage.busy_nodes
        else:
            usage_rows = {}
            busy_devices = self._busy_devices
            # As if jobs filled the nodes in order.
            busy_nodes = min(bisect.bisect_left(self._devices_before_node, busy_devices), nodes)
        idle_devices = max(0, self._cluster.capacity - busy_devices)
        queued = len(self._queued_since_us)
        device_cells = f"{nodes - busy_nodes},{busy_nodes},{busy_devices},{idle_devices},{self._gpu_cells()}"
        job_cells = f"{len(self._live) - queued},{queued},{self._ended_jobs}"
        files = self._files.by_name
        for time_us in times_us:
            time_cell = _seconds(time_us)
            wait_cells = self._wait_cells(time_us) if queued else "0,0,0"
            files["cluster.csv"].write(f"{time_cell},{device_cells},{wait_cells},{job_cells}\n")
            for name, row in usage_rows.items():
                if row:
                    files[name].write(f"{time_cell}{row}\n")

    def _ticks_until(self, end_us: int) -> range:
        first_tick = (self._now_us + self._tick_us - 1) // self._tick_us
        times_us = range(first_tick * self._tick_us, end_us, self._tick_us)
        self._ticks_left -= len(times_us)
        if self._ticks_left < 0:
            raise InputError(f"the logs would have over {MAX_TICKS:,} rows. Give a longer tick.", Place("--tick"))
        return times_us

    def _wait_cells(self, time_us: int) -> str:
        """The mean, median and longest wait so far of the jobs in the queue."""
        since_us = self._queued_since_us
        count = len(since_us)
        mean_us = time_us - self._queued_since_sum_us // count
        median_us = time_us - (since_us[(count - 1) // 2] + since_us[count // 2]) // 2
        return f"{_seconds(mean_us)},{_seconds(median_us)},{_seconds(time_us - since_us[0])}"

    def _gpu_cells(self) -> str:
        """Mean utilisation and memory. Empty until a job or monitor gives one, and while a running job lacks it."""
        measured = self._usage is not None and self._usage.gpus_are_measured
        has_utilization = measured or self._declared_utilization.was_ever_given
        has_memory = measured or self._declared_gpu_memory_gb.was_ever_given
        if not self._gpus or not (has_utilization or has_memory):
            return ","
        if self._usage:
            utilization, memory_gb = self._usage.gpu_totals()
        else:
            utilization = self._declared_utilization.total()
            memory_gb = self._declared_gpu_memory_gb.total()
        mean_utilization = None
        if has_utilization and utilization is not None:
            mean_utilization = utilization / self._gpus
        memory_share = None
        if has_memory and memory_gb is not None and self._all_gpu_memory_gb:
            memory_share = memory_gb / self._all_gpu_memory_gb
        return f"{number_cell(mean_utilization)},{number_cell(memory_share)}"


def _all_gpu_memory_gb(cluster: Cluster) -> float | None:
    """None unless it is known for every GPU."""
    total_gb = 0.0
    for node in cluster.nodes:
        if node.gpu_memory_gb:
            total_gb += node.gpus * node.gpu_memory_gb
        elif node.gpus:
            return None
    return total_gb
