"""What `plan` says that the rest will cost, from a journal that the tests write."""

import pytest

from benchyard.api.source import CampaignSource
from benchyard.display.forecasts import cost_estimate_line
from benchyard.errors import InputError
from benchyard.model.records import Charged, Ended, JobCharge
from benchyard.store.state import JournalState
from benchyard.traces.forecast.cost import estimate_costs

CAMPAIGN = """
sites: {here: {provider: slurm, SITE}}
site: here
repeat: 11
tasks:
  a: {run: 'true', resources: {gpus: 1}}
  b: {run: 'false'}
"""


def estimate(bench, site, job, runs_left):
    """The first run of `a` took half an hour, in this job."""
    planner = CampaignSource.from_file(bench.write(CAMPAIGN.replace("SITE", site))).planner(None, None, None)
    plan = planner.build()
    state = JournalState()
    state.apply(Charged("lease", "here", 0, [job]))
    run_id = plan.points[0].run_id(1)
    state.apply(Ended(run_id, 1, "passed", started=100, ended=1900, metrics={"wall_s": 1800}, job=job.job))
    (found,) = estimate_costs(plan, state, None, planner.sites, runs_left)
    return cost_estimate_line(found)


def test_an_unpacked_run_costs_a_job_like_the_last_with_its_overhead(bench):
    line = estimate(bench, "max_node_hours: 6", JobCharge("1", "settled", 2160, cores=16, gpus=1), {0: 10})
    assert "10 runs to make on here should cost about 6 node-hours, 96 core-hours, 6 GPU-hours." in line
    assert "leaves 5.4, so `run` would stop early" in line


def test_a_packed_run_costs_its_share_of_the_slots(bench):
    line = estimate(bench, "pack: true, slots: 4", JobCharge("1", "settled", 3000, cores=8, gpus=4), {0: 10})
    assert "about 1.25 node-hours, 10 core-hours, 5 GPU-hours. Idle time" in line


def test_a_run_in_a_reservation_costs_its_own_nodes(bench):
    line = estimate(bench, "nodes: 4", JobCharge("1", "settled", 3000, nodes=4, cores=128, gpus=8), {0: 10})
    assert "about 5 node-hours, 160 core-hours, 10 GPU-hours." in line


def test_a_task_that_has_never_finished_is_named_and_not_taken_to_be_free(bench):
    job = JobCharge("1", "settled", 1800, cores=1, gpus=1)
    line = estimate(bench, "", job, {0: 10, 1: 11})
    assert "at least 5 node-hours" in line
    assert 'leaves out 11 runs of "b"' in line
    assert estimate(bench, "", job, {1: 11}).startswith("No estimate")


@pytest.mark.parametrize("limit", ["5h", "-1", ".nan", "true"])
def test_a_limit_must_be_a_plain_number(bench, limit):
    with pytest.raises(InputError, match="is not a number of node-hours"):
        estimate(bench, f"max_node_hours: {limit}", JobCharge("1"), {})
