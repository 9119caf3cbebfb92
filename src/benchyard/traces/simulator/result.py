"""What a simulation comes to."""

from array import array
from typing import Any

from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.usage import percentile
from benchyard.traces.model import SECOND, Trace, micros
from benchyard.traces.simulator.state import Active, Spot

MOST_STRETCHES_KEPT = 1500


class SimulationResult:
    """`start_s`, `end_s`, `waited_s` and `preemptions` have an item for each job, in the trace's order."""

    def __init__(self, trace: Trace, cluster: Cluster, policy: str, placement: str) -> None:
        self.trace = trace
        self.cluster = cluster
        self.policy = policy
        self.placement = placement
        self.start_s, self.end_s, self.waited_s = ([0.0] * len(trace.jobs) for _ in range(3))
        self.preemptions = [0] * len(trace.jobs)
        # Each stretch for which a job ran, as start, end and the job's position. Places are kept for the earliest.
        self.stretches = array("d")
        self.places: list[tuple[float, int, Spot]] = []
        self._device_time = 0

    def started(self, job: Active, now: int) -> None:
        if len(self.places) < MOST_STRETCHES_KEPT:
            self.places.append((now / SECOND, job.index, job.held or {}))

    def stopped(self, job: Active, now: int) -> None:
        self.stretches.extend((job.since / SECOND, now / SECOND, job.index))
        self._device_time += (now - job.since) * job.size

    def ended(self, job: Active, now: int) -> None:
        at = job.index
        self.start_s[at], self.end_s[at], self.preemptions[at] = job.first_start / SECOND, now / SECOND, job.preemptions
        self.waited_s[at] = (now - micros(job.job.submit_s) - job.ran) / SECOND

    def completion_s(self) -> list[float]:
        return [end - job.submit_s for job, end in zip(self.trace.jobs, self.end_s, strict=True)]

    def figures(self) -> dict[str, Any]:
        """One row of what `simulate` prints."""
        jobs = self.trace.jobs
        row: dict[str, Any] = {"policy": self.policy, "placement": self.placement}
        row |= {"jobs": len(jobs), "left_out": self.trace.left_out}
        for name, times in (("jct", sorted(self.completion_s())), ("wait", sorted(self.waited_s))):
            row[f"mean_{name}_s"] = round(sum(times) / len(times), 6) if times else None
            row[f"median_{name}_s"] = round(percentile(times, 0.5), 6) if times else None
            row[f"p95_{name}_s"] = round(percentile(times, 0.95), 6) if times else None
        makespan = round(max(self.end_s) - jobs[0].submit_s, 6) if jobs else None
        used = round(self._device_time / SECOND / makespan / self.cluster.capacity, 6) if makespan else None
        return row | {"makespan_s": makespan, "utilization": used, "preemptions": sum(self.preemptions)}
