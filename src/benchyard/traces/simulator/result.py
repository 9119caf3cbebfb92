"""What happened in a simulation, and the figures that sum it up."""

from array import array
from typing import Any, NamedTuple

from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.usage import percentile
from benchyard.traces.model import SECOND, Trace, micros
from benchyard.traces.simulator.state import DeviceMasks, SimulatedJob

# Only the Gantt chart needs to know where jobs ran, and it could not show more.
MOST_STARTS_KEPT = 1500


class JobStart(NamedTuple):
    """When and where a job started, or started again."""

    time_s: float
    position: int  # the job's, in the trace
    devices: DeviceMasks


class SimulationResult:
    """Collects the times of a simulation's jobs while it runs."""

    def __init__(self, trace: Trace, cluster: Cluster, policy: str, placement: str) -> None:
        self.trace = trace
        self.cluster = cluster
        self.policy = policy
        self.placement = placement
        # These four have an item for each job, in the trace's order.
        self.start_s = [0.0] * len(trace.jobs)
        self.end_s = [0.0] * len(trace.jobs)
        self.waited_s = [0.0] * len(trace.jobs)
        self.preemptions = [0] * len(trace.jobs)
        # Three numbers for each period in which a job ran: start, end and the job's position. There may be millions.
        self.periods = array("d")
        self.earliest_starts: list[JobStart] = []
        self._device_time_us = 0

    def started(self, job: SimulatedJob, now_us: int) -> None:
        if len(self.earliest_starts) < MOST_STARTS_KEPT:
            self.earliest_starts.append(JobStart(now_us / SECOND, job.index, job.held or {}))

    def stopped(self, job: SimulatedJob, now_us: int) -> None:
        self.periods.extend((job.since_us / SECOND, now_us / SECOND, job.index))
        self._device_time_us += (now_us - job.since_us) * job.size

    def ended(self, job: SimulatedJob, now_us: int) -> None:
        self.start_s[job.index] = job.first_start_us / SECOND
        self.end_s[job.index] = now_us / SECOND
        self.preemptions[job.index] = job.preemptions
        self.waited_s[job.index] = (now_us - micros(job.trace_job.submit_s) - job.held_for_us) / SECOND

    def completion_s(self) -> list[float]:
        """From each job's arrival to its end."""
        return [end_s - job.submit_s for job, end_s in zip(self.trace.jobs, self.end_s, strict=True)]

    def figures(self) -> dict[str, Any]:
        """One row of what `simulate` prints."""
        jobs = self.trace.jobs
        makespan_s = round(max(self.end_s) - jobs[0].submit_s, 6) if jobs else None
        utilization = None
        if makespan_s:
            utilization = round(self._device_time_us / SECOND / makespan_s / self.cluster.capacity, 6)
        return {
            "policy": self.policy,
            "placement": self.placement,
            "jobs": len(jobs),
            "left_out": self.trace.left_out,
            **_statistics("jct", self.completion_s()),
            **_statistics("wait", self.waited_s),
            "makespan_s": makespan_s,
            "utilization": utilization,
            "preemptions": sum(self.preemptions),
        }


def _statistics(name: str, times_s: list[float]) -> dict[str, float | None]:
    ordered = sorted(times_s)
    return {
        f"mean_{name}_s": round(sum(ordered) / len(ordered), 6) if ordered else None,
        f"median_{name}_s": round(percentile(ordered, 0.5), 6) if ordered else None,
        f"p95_{name}_s": round(percentile(ordered, 0.95), 6) if ordered else None,
    }
