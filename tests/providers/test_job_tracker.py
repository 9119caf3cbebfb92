"""How many jobs go out, against a seeded model of a scheduler."""

import random
from collections import Counter

import pytest

from benchyard.campaign.sites import Site
from benchyard.model.plan import Resources
from benchyard.model.records import Submitted
from benchyard.providers.base import Job
from benchyard.providers.jobs.old_tracker import JobTracker
from benchyard.providers.jobs.scripts import kind_of
from benchyard.runtime.outcomes import AgentEvent


@pytest.mark.parametrize("seed", range(40))
def test_every_order_gets_one_job_within_the_array_limit_and_max_jobs(seed):
    chance = random.Random(seed)
    site = Site("s", "slurm", max_jobs=chance.choice([None, 1, 3, 10]))
    jobs, limit, throttles = JobTracker(site), chance.choice([1, 4, 1000]), chance.random() < 0.5
    for cpus in range(1, chance.randint(2, 4)):
        kind = kind_of(site, Resources(cpus=cpus))
        jobs.lane(kind.lane).kind = kind
        jobs.lane(kind.lane).waiting = {(str(cpus), n): ("", 0.0) for n in range(chance.randint(1, 30))}
    orders = sum(len(lane.waiting) for lane in jobs.lanes.values())
    queue, records = {}, {}
    while queue or any(lane.waiting for lane in jobs.lanes.values()):
        jobs.now += 1
        for lane, count, throttle in jobs.wanted(limit, throttles, 0):
            assert 0 < count <= limit and (throttles or not throttle)
            record = records[name] = Submitted("", name := f"n{len(records)}", lane.name, count, throttle, [], 0)
            ids = [f"{name}_{index}" for index in range(count)]
            jobs.submitted(record, ids)
            queue |= dict.fromkeys(ids, name)
        left = Counter(queue.values())
        assert (
            0
            < sum(min(count, records[name].throttle or count) for name, count in left.items())
            <= (site.max_jobs or orders)
        )
        job = chance.choice(list(queue))
        name = queue.pop(job)
        shift = jobs.shift(f"{records[name].lane}.{job}")
        key = next(iter(jobs.lane(shift.lane).waiting))
        for event in (AgentEvent("hello", job=job), AgentEvent("began", *key), AgentEvent("left", cause="done")):
            jobs.hear(shift, event)
        jobs.polled([Job(job, name, "ended", verdict="done"), *(Job(*pair, "waiting") for pair in queue.items())])
        assert [ending.job.id for ending in jobs.due()] == [job, job] and not jobs.surplus()
    assert sum(record.count for record in records.values()) == orders


def test_jobs_are_stuck_only_while_none_runs_and_none_has_just_ended():
    jobs = JobTracker(Site("s", "slurm"))
    jobs.submitted(Submitted("lease", "by-1", "lane", 2, 0, [], 0), ["1", "2"])
    stuck = []
    for jobs.now, state in (
        (9, "waiting"),
        (11, "waiting"),
        (12, "running"),
        (99, "running"),
        (100, "ended"),
        (109, "ended"),
        (111, "ended"),
    ):
        jobs.polled([Job("1", "by-1", state), Job("2", "by-1", "waiting")])
        stuck.append((job := jobs.stuck_for(10)) and job.id)
    assert stuck == [None, "1", None, None, None, None, "2"]
