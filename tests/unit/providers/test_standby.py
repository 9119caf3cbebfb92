"""Which jobs are queued ahead."""

import pytest
from support.sites import site_of

from benchyard.model.plan import Resources
from benchyard.providers.jobs.shapes import most_jobs, shape_of, within_runs
from benchyard.providers.jobs.standby import Limits, Stage, standby_steps


def steps(stages, unattended=False, array_size=1000, throttles=True, **keys):
    """Each step as its arrays' sizes, with `s` for spare ones and `%` for a throttle."""
    site = site_of("slurm", **keys)
    stages = [Stage(shape_of(site, Resources()), depth, **counts) for depth, counts in enumerate(stages)]
    found = standby_steps(site, stages, Limits(array_size, throttles), unattended)
    return ["+".join(map(describe, step)) for step in found]


def describe(array):
    return f"{array.size}{'s' if array.spare else ''}{f'%{array.throttle}' if array.throttle else ''}"


BUILD = {"runs": 1}
TESTS = {"runs": 20, "without_job": 20, "with_retries": 20, "most_retries": 2}
MERGE = {"runs": 1, "without_job": 1}


def test_each_stage_follows_the_spare_jobs_of_the_one_before():
    assert steps([BUILD, TESTS, MERGE]) == ["20", "4s", "4s", "1"]
    assert steps([BUILD, TESTS, MERGE], unattended=True) == ["1s", "20", "4s", "4s", "1", "1s"]


def test_a_plain_campaign_with_a_controller_gets_none():
    assert steps([{"runs": 50}]) == steps([{"runs": 50, "has_unknown_length": True}], pack=True) == []


@pytest.mark.parametrize(("rounds", "found"), [(None, ["3s"] * 5), (0, []), (7, ["3s"] * 7)])
def test_each_checkpoint_gets_a_job_in_every_round(rounds, found):
    assert steps([{"runs": 3, "with_checkpoint": 3}], spare_rounds=rounds) == found


def test_no_step_runs_more_than_max_jobs_at_once():
    stage = {"runs": 7, "without_job": 7}
    assert steps([stage], array_size=3) == ["3+3+1"]
    assert steps([stage], max_jobs=3, array_size=5) == ["5%3", "2"]
    assert steps([stage], max_jobs=3, array_size=2, throttles=False) == ["2+1", "2+1", "1"]


def test_packed_jobs_make_their_own_retries_and_get_rounds_for_the_time_that_the_runs_take():
    assert steps([TESTS], pack=True) == ["4"]
    assert steps([TESTS | {"expected_s": 10 * 3600}], pack=True) == ["4", "4s", "4s"]


@pytest.mark.parametrize(
    ("keys", "jobs", "runs_per_job"),
    [({}, 5, 1), ({"max_jobs": 2}, 2, 2), ({"pack": True, "slots": 2}, 2, 2), ({"pack": True, "slots": 8}, 1, 5)],
)
def test_jobs_keep_to_j_between_them(keys, jobs, runs_per_job):
    site, per_job = within_runs(site_of("slurm", **keys), 5)
    assert (most_jobs(site), per_job) == (jobs, runs_per_job)
