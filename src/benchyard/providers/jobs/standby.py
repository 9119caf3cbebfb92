"""Which jobs to queue ahead, so that a campaign goes on with no controller. Pure.

Standby jobs come in *steps*, and each step waits until all jobs before it have ended. So none sits idle on its nodes,
and none is left waiting after a failure: a job that finds nothing to do leaves at once. A *spare* job is for work that
may never come, such as a retry. No job submits another, since many clusters do not allow that.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.providers.jobs.scaling import CORES_GUESS
from benchyard.providers.jobs.shapes import JobShape, most_jobs
from benchyard.providers.settings import SchedulerSite

# The depth of jobs for orders that wait in a queue already. They come first, and start no run by themselves.
QUEUED = -1
_RUNS_PER_SPARE = 5  # that may be retried. A spare job makes one attempt after another
_MOST_RETRY_ROUNDS = 5
_CHECKPOINT_ROUNDS = 5
_PACKED_ROUNDS = 2  # where it is not known how long the runs take
_MOST_PACKED_ROUNDS = 20


@dataclass
class Stage:
    """The unsettled runs that need one shape of job, and have equally long chains of needs before them."""

    shape: JobShape
    depth: int
    runs: int = 0
    without_job: int = 0  # those that have not begun, and for which no job is coming
    with_retries: int = 0
    most_retries: int = 0  # that any has left
    with_checkpoint: int = 0
    expected_s: float = 0.0  # how long they take, one after another, as far as that is known
    has_unknown_length: bool = False


class StandbyArray(NamedTuple):
    """Standby jobs to submit together."""

    shape: JobShape
    depth: int
    spare: bool
    size: int
    throttle: int = 0


class Limits(NamedTuple):
    """What the scheduler allows."""

    array_size: int
    throttles: bool  # whether it can hold back part of an array


def standby_steps(
    site: SchedulerSite, stages: Iterable[Stage], limits: Limits, unattended: bool
) -> list[list[StandbyArray]]:
    """With `unattended`, no controller stays to add jobs, so every stage gets some spare ones."""
    by_depth: dict[int, list[Stage]] = defaultdict(list)
    for stage in stages:
        by_depth[stage.depth].append(stage)
    steps = []
    for depth in sorted(by_depth):
        first = [
            StandbyArray(stage.shape, depth, False, _jobs_for(site, stage, stage.without_job))
            for stage in by_depth[depth]
            if stage.without_job
        ]
        steps += _within_limits(site, first, limits)
        rounds: dict[int, list[StandbyArray]] = defaultdict(list)
        for stage in by_depth[depth]:
            for number, size in enumerate(_spare_rounds(site, stage, unattended)):
                rounds[number].append(StandbyArray(stage.shape, depth, True, size))
        for spares in rounds.values():
            steps += _within_limits(site, spares, limits)
    return steps


def _jobs_for(site: SchedulerSite, stage: Stage, runs: int) -> int:
    if not site.packed:
        return runs
    return min(math.ceil(runs / (stage.shape.slots or CORES_GUESS)), most_jobs(site) or runs)


def _spare_rounds(site: SchedulerSite, stage: Stage, unattended: bool) -> list[int]:
    """How many jobs each round has."""
    if not stage.runs:
        return []
    asked_for = site.settings.spare_rounds
    if site.packed:  # such a job makes its own retries
        rounds = max(_rounds_for_length(site, stage, unattended), _CHECKPOINT_ROUNDS if stage.with_checkpoint else 0)
        if unattended:
            rounds = max(rounds, 1)  # for attempts that are lost
        sizes = [_jobs_for(site, stage, stage.runs)] * rounds
    else:
        sizes = _unpacked_rounds(stage, unattended)
    if asked_for is None or not sizes:
        return sizes
    return (sizes + sizes[-1:] * asked_for)[:asked_for]


def _unpacked_rounds(stage: Stage, unattended: bool) -> list[int]:
    retry_rounds = min(stage.most_retries, _MOST_RETRY_ROUNDS)
    checkpoint_rounds = _CHECKPOINT_ROUNDS if stage.with_checkpoint else 0
    sizes = []
    for number in range(max(retry_rounds, checkpoint_rounds)):
        for_retries = math.ceil(stage.with_retries / _RUNS_PER_SPARE) if number < retry_rounds else 0
        sizes.append(min(for_retries + stage.with_checkpoint, stage.runs))
    if unattended and not sizes:
        return [1]  # for attempts that are lost
    return sizes


def _rounds_for_length(site: SchedulerSite, stage: Stage, unattended: bool) -> int:
    """How many more times packed jobs are needed, once the first have reached their wall time."""
    walltime_s = stage.shape.request.walltime_s
    rounds = _PACKED_ROUNDS if unattended and stage.has_unknown_length else 0
    if not walltime_s:
        return rounds
    at_once = _jobs_for(site, stage, stage.runs) * (stage.shape.slots or CORES_GUESS)
    if site.reserves:
        at_once *= stage.shape.request.nodes
    needed = math.ceil(stage.expected_s / min(at_once, stage.runs) / walltime_s) - 1
    return max(rounds, min(needed, _MOST_PACKED_ROUNDS))


def _within_limits(site: SchedulerSite, arrays: Sequence[StandbyArray], limits: Limits) -> list[list[StandbyArray]]:
    """The steps for jobs that could all run at once, if the site had no `max_jobs` and arrays no limit."""
    limit = most_jobs(site)
    total = sum(array.size for array in arrays)
    if not total:
        return []
    if not limit or total <= limit:
        return [_split(arrays, limits.array_size)]
    if limits.throttles and not site.packed:
        pieces = _split(arrays, limits.array_size)
        return [[piece._replace(throttle=limit if piece.size > limit else 0)] for piece in pieces]
    steps: list[list[StandbyArray]] = []
    room = 0
    for array in arrays:
        left = array.size
        while left:
            if not room:
                steps.append([])
                room = limit
            size = min(left, room, limits.array_size)
            steps[-1].append(array._replace(size=size))
            room -= size
            left -= size
    return steps


def _split(arrays: Sequence[StandbyArray], array_size: int) -> list[StandbyArray]:
    pieces = []
    for array in arrays:
        for start in range(0, array.size, array_size):
            pieces.append(array._replace(size=min(array_size, array.size - start)))
    return pieces
