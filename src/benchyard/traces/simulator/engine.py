"""Moves a simulation's clock from event to event, and carries out the policy's decisions."""

import itertools
from heapq import heappop, heappush

from benchyard.errors import InputError, Place
from benchyard.traces.logs.writer import ClusterLog
from benchyard.traces.model import SECOND, Trace, micros
from benchyard.traces.simulator.placements import bits
from benchyard.traces.simulator.policies.base import JobTime, Policy
from benchyard.traces.simulator.result import SimulationResult
from benchyard.traces.simulator.state import UNSET, SimulatedJob

_NEVER = 1 << 200
# So many preemptions in a row of jobs that had made no progress, beyond one for each device, mean an endless loop.
_MOST_FRUITLESS_PREEMPTIONS = 20_000


class SimulationEngine:
    """Runs one simulation. At each instant jobs end, jobs arrive, timers fire, and then the policy decides."""

    def __init__(self, trace: Trace, policy: Policy, result: SimulationResult, log: ClusterLog | None) -> None:
        self._trace = trace
        self._policy = policy
        self._result = result
        self._log = log
        self._restore_us = micros(policy.settings.preemption_cost_s)
        self._arrivals_us = [*(micros(job.submit_s) for job in trace.jobs), _NEVER]
        self._next_arrival = 0  # a position in the trace
        self._ends: list[JobTime] = []  # a heap; an entry is stale if its job's `end_us` has changed
        self._sequence = itertools.count()
        self._fruitless_preemptions = 0

    def run(self) -> None:
        policy = self._policy
        timers = policy.timers
        now_us = UNSET
        while True:
            # A timer that was set for the past fires at the next event.
            due_timers = self._pop_timers(now_us) if timers else []
            now_us = self._next_event_us()
            if now_us == _NEVER:
                break
            policy.now_us = now_us
            self._end_due_jobs(now_us)
            while self._arrivals_us[self._next_arrival] == now_us:
                self._admit_next_job(now_us)
            if timers:
                due_timers += self._pop_timers(now_us)
            if due_timers:
                self._fire(due_timers)
            self._schedule(now_us)
        if policy.waiting or policy.running:
            raise AssertionError("the simulation ended with jobs left")

    def _next_event_us(self) -> int:
        next_us = self._arrivals_us[self._next_arrival]
        ends = self._ends
        while ends:
            end_us, _, _, job = ends[0]
            if end_us == job.end_us:
                if end_us < next_us:
                    next_us = end_us
                break
            heappop(ends)
        policy = self._policy
        if policy.timers:
            next_us = min(next_us, policy.timers[0][0])
        if policy.next_decision_us != UNSET and next_us != _NEVER:
            next_us = min(next_us, policy.next_decision_us)
        return next_us

    def _pop_timers(self, now_us: int) -> list[JobTime]:
        """Take out the timers that are due, and drop stale ones, so that the heap's first is valid and lies ahead."""
        timers = self._policy.timers
        popped = []
        while timers:
            timer_us, _, _, job = timers[0]
            if timer_us == job.timer_us and timer_us > now_us:
                break
            timer = heappop(timers)
            if timer_us == job.timer_us:
                popped.append(timer)
        return popped

    def _fire(self, timers: list[JobTime]) -> None:
        if len(timers) > 1:
            timers.sort(key=_order_in_trace)
        for timer_us, _, _, job in timers:
            if job.timer_us == timer_us:
                job.timer_us = UNSET
                self._policy.on_timer(job)

    def _end_due_jobs(self, now_us: int) -> None:
        ends = self._ends
        while ends and ends[0][0] == now_us:
            _, _, _, job = heappop(ends)
            if job.end_us == now_us:
                self._end(job, now_us)

    def _admit_next_job(self, now_us: int) -> None:
        index = self._next_arrival
        trace_job = self._trace.jobs[index]
        policy = self._policy
        policy.arrive(SimulatedJob(trace_job, index, now_us, policy.placement.shape(trace_job)))
        if self._log:
            self._log.arrive(now_us / SECOND, trace_job)
        self._next_arrival = index + 1
        self._fruitless_preemptions = 0

    def _schedule(self, now_us: int) -> None:
        policy = self._policy
        moved = policy.schedule()
        for job in moved:
            if job.held is not None and job.held is not job.granted:
                self._preempt(job, now_us)
        for job in moved:
            if job.held is None and job.granted is not None:
                self._start(job, now_us)
        if policy.placement.shares_devices:
            self._update_slowdowns(now_us)
        policy.after_schedule(moved)

    def _start(self, job: SimulatedJob, now_us: int) -> None:
        job.held = job.granted
        waited_us = now_us - job.since_us
        job.since_us = now_us
        job.working_from_us = now_us + self._restore_us if job.preemptions else now_us
        if job.first_start_us == UNSET:
            job.first_start_us = now_us
        job.timer_us = UNSET
        if job.held:
            job.slowdown = self._slowdown(job)
        self._policy.on_start(job, waited_us)
        self._plan_end(job)
        self._result.started(job, now_us)
        if self._log:
            devices = {node: list(bits(mask)) for node, mask in job.held.items()} if job.held else None
            self._log.start(now_us / SECOND, job.trace_job.id, devices)

    def _slowdown(self, job: SimulatedJob) -> float:
        held = job.held or {}
        slowdown = self._policy.placement.sharing_slowdown(held)
        if len(held) > 1:
            slowdown *= self._policy.settings.span_slowdown
        return slowdown

    def _plan_end(self, job: SimulatedJob) -> None:
        job.end_us = job.time_of_us(job.duration_us)
        heappush(self._ends, (job.end_us, job.index, next(self._sequence), job))
        self._policy.on_new_speed(job)

    def _update_slowdowns(self, now_us: int) -> None:
        for job in self._policy.running:
            slowdown = self._slowdown(job)
            if slowdown != job.slowdown:
                job.done_us = job.progress_us(now_us)
                job.working_from_us = max(now_us, job.working_from_us)
                job.slowdown = slowdown
                self._plan_end(job)

    def _stop(self, job: SimulatedJob, now_us: int) -> None:
        self._result.stopped(job, now_us)
        job.done_us = job.progress_us(now_us)
        job.held_for_us += now_us - job.since_us
        job.since_us = now_us
        job.held = None
        job.end_us = UNSET
        job.timer_us = UNSET

    def _preempt(self, job: SimulatedJob, now_us: int) -> None:
        if job.progress_us(now_us) == job.done_us:
            self._count_fruitless_preemption(now_us)
        else:
            self._fruitless_preemptions = 0
        self._stop(job, now_us)
        job.preemptions += 1
        self._policy.on_preemption(job)
        if self._log:
            self._log.preempt(now_us / SECOND, job.trace_job.id)

    def _count_fruitless_preemption(self, now_us: int) -> None:
        self._fruitless_preemptions += 1
        if self._fruitless_preemptions > _MOST_FRUITLESS_PREEMPTIONS + self._result.cluster.capacity:
            problem = "jobs keep being preempted before they are restored, so none would end"
            advice = "Lower the cost, or let jobs run for longer."
            raise InputError(f"at {now_us / SECOND:,.0f} s, {problem}. {advice}", Place("--preemption-cost"))

    def _end(self, job: SimulatedJob, now_us: int) -> None:
        self._policy.remove(job)
        self._policy.placement.release(job, job.held or {})
        self._stop(job, now_us)
        self._fruitless_preemptions = 0
        self._result.ended(job, now_us)
        if self._log:
            self._log.end(now_us / SECOND, job.trace_job.id)


def _order_in_trace(timer: JobTime) -> tuple[int, int]:
    _, index, sequence, _ = timer
    return index, sequence
