"""The clock. At each instant: jobs end, jobs arrive, alarms ring, and the policy hands out the cluster."""

import itertools
from heapq import heappop, heappush

from benchyard.errors import InputError, Place
from benchyard.traces.logs.writer import ClusterLog
from benchyard.traces.model import SECOND, Trace, micros
from benchyard.traces.simulator.placements import bits
from benchyard.traces.simulator.ranking import Policy
from benchyard.traces.simulator.result import SimulationResult
from benchyard.traces.simulator.state import Active

_NEVER = 1 << 200
_MOST_FRUITLESS_PREEMPTIONS = 20_000


class Engine:
    def __init__(self, trace: Trace, policy: Policy, outcome: SimulationResult, log: ClusterLog | None) -> None:
        self._trace = trace
        self._policy = policy
        self._outcome = outcome
        self._log = log
        self._restore = micros(policy.settings.preemption_cost_s)
        self._ends: list[tuple[int, int, int, Active]] = []
        self._stamps = itertools.count()
        self._fruitless = 0

    def run(self) -> None:
        policy = self._policy
        pool = self._policy.pool
        log = self._log
        jobs = self._trace.jobs
        ends = self._ends
        alarms = policy.alarms
        arrivals = [*(micros(job.submit_s) for job in jobs), _NEVER]
        arrived = 0
        now = -1
        while True:
            while ends and ends[0][0] != ends[0][3].end:
                heappop(ends)
            # An alarm that is set for the past rings at the next event.
            late = []
            while alarms and (alarms[0][0] != alarms[0][3].alarm or alarms[0][0] <= now):
                late.append(heappop(alarms))
            now = min(arrivals[arrived], ends[0][0] if ends else _NEVER, alarms[0][0] if alarms else _NEVER)
            if now == _NEVER:
                break
            now = policy.now = policy.wake if 0 <= policy.wake < now else now

            while ends and ends[0][0] == now:
                if (job := heappop(ends)[3]).end == now:
                    self._end(job, now)
            while arrivals[arrived] == now:
                policy.arrive(Active(jobs[arrived], arrived, now, pool.shape(jobs[arrived])))
                if log:
                    log.arrive(now / SECOND, jobs[arrived])
                arrived = arrived + 1
                self._fruitless = 0
            while alarms and alarms[0][0] == now:
                late.append(heappop(alarms))
            for time, _, _, job in sorted(late, key=lambda alarm: alarm[1:3]) if len(late) > 1 else late:
                if job.alarm == time:
                    job.alarm = -1
                    policy.ring(job)

            moved = policy.hand_out()
            for job in moved:
                if job.held is not None and job.held is not job.spot:
                    self._preempt(job, now)
            for job in moved:
                if job.held is None and job.spot is not None:
                    self._start(job, now)
            if pool.shares:
                self._repace(now)
            policy.settle(moved)
        if policy.waiting or policy.running:
            raise AssertionError("the simulation ended with jobs left")

    def _start(self, job: Active, now: int) -> None:
        spot = job.held = job.spot
        waited = now - job.since
        job.since = now
        job.working_from = now + self._restore if job.preemptions else now
        if job.first_start < 0:
            job.first_start = now
        job.alarm = -1
        if spot:
            job.slowdown = self._slowdown(job)
        self._policy.started(job, waited)
        self._pace(job)
        self._outcome.started(job, now)
        if self._log:
            where = {node: list(bits(mask)) for node, mask in spot.items()} if spot else None
            self._log.start(now / SECOND, job.job.id, where)

    def _slowdown(self, job: Active) -> float:
        spot = job.held or {}
        policy = self._policy
        return (policy.settings.span_slowdown if len(spot) > 1 else 1) * policy.pool.crowding(spot)

    def _pace(self, job: Active) -> None:
        job.end = job.when(job.duration)
        heappush(self._ends, (job.end, job.index, next(self._stamps), job))
        self._policy.paced(job)

    def _repace(self, now: int) -> None:
        for job in self._policy.running:
            if (slowdown := self._slowdown(job)) != job.slowdown:
                job.done = job.progress(now)
                job.working_from = max(now, job.working_from)
                job.slowdown = slowdown
                self._pace(job)

    def _stop(self, job: Active, now: int) -> None:
        self._outcome.stopped(job, now)
        job.done = job.progress(now)
        job.ran = job.ran + now - job.since
        job.since = now
        job.held = None
        job.end = job.alarm = -1

    def _preempt(self, job: Active, now: int) -> None:
        self._fruitless = self._fruitless + 1 if job.progress(now) == job.done else 0
        if self._fruitless > _MOST_FRUITLESS_PREEMPTIONS + self._outcome.cluster.capacity:
            problem = (
                f"at {now / SECOND:,.0f} s, jobs keep being preempted before they are restored, so none would end."
            )
            raise InputError(f"{problem} Lower the cost, or let jobs run for longer.", Place("--preemption-cost"))
        self._stop(job, now)
        job.preemptions += 1
        self._policy.stopped(job)
        if self._log:
            self._log.preempt(now / SECOND, job.job.id)

    def _end(self, job: Active, now: int) -> None:
        self._policy.leave(job)
        self._policy.pool.release(job, job.held or {})
        self._stop(job, now)
        self._fruitless = 0
        self._outcome.ended(job, now)
        if self._log:
            self._log.end(now / SECOND, job.job.id)
