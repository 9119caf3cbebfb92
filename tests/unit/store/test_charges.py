"""What the journal's charges add up to, and how that is put into words."""

import pytest

from benchyard.analysis.wording.costs import cost_line, figure
from benchyard.model.records import Charged, JobCharge, Leased, Released, Submitted, Target
from benchyard.store.state import JournalState


def lines(*records, now=None):
    state = JournalState()
    for record in records:
        state.apply(record)
    return [cost_line(cost) for cost in state.charges.costs(now)]


def ended(job, hours, **fields):
    return JobCharge(job, "settled", hours and hours * 3600, **{"cores": 4, "gpus": 0, **fields})


def test_a_job_s_last_charge_stands_and_outlives_its_lease():
    assert lines(
        Charged("a", "here", 0, [ended("1", 1)]),
        Charged("a", "here", 9, [ended("1", 2, gpus=1)]),
        Released("a"),
        Charged("b", "here", 9, [ended("2", 0.5, nodes=2)]),
    ) == ["Cost on here: 3 node-hours, 10 core-hours, 2 GPU-hours, in 2 jobs."]


def test_a_running_job_counts_until_now_or_until_it_was_last_seen():
    records = Charged("a", "here", 0, [JobCharge("1", "running", 1800, cores=2, gpus=0)]), Charged("a", "here", 1800)
    assert lines(*records, now=5400) == ["Cost on here: 2 node-hours, 4 core-hours, in 1 job, with 1 still running."]
    assert lines(*records)[0].startswith(
        "Cost on here: at least 1 node-hours, at least 2 core-hours, in 1 job. Jobs may"
    )


def test_what_is_missing_is_marked_and_never_counts_as_zero():
    (estimated,) = lines(Charged("a", "here", 0, [ended("1", 1, estimated=("cores",))]))
    assert "1 node-hours, about 4 core-hours" in estimated
    (no_size,) = lines(Charged("a", "here", 0, [ended("1", 1, cores=None)]))
    assert "1 node-hours, unknown core-hours" in no_size
    (no_time,) = lines(Charged("a", "here", 0, [ended("1", 1), ended("2", None)]))
    assert "at least 1 node-hours" in no_time
    assert "How long 1 job ran is not known." in no_time


def test_jobs_from_a_version_that_kept_no_cost_make_the_figures_bounds():
    old = Leased("a", "here", Target("slurm", "front"), {}), Submitted("a", "name", "lane", 5, 0, [], 0)
    (line,) = lines(*old, Charged("b", "here", 0, [ended("9", 1)]))
    assert "at least 1 node-hours" in line
    assert "are not counted" in line


def test_a_site_that_has_had_no_job_shows_no_cost():
    assert lines(Leased("a", "local", Target("local", "box"), {}), Charged("b", "here", 0)) == []


@pytest.mark.parametrize(("hours", "text"), [(0.00002777, "0.0000278"), (99.99, "100"), (12345.6, "12,346"), (0, "0")])
def test_a_figure_has_three_digits_and_no_exponent(hours, text):
    assert figure(hours) == text


def test_a_job_seen_in_the_moment_of_its_start_has_cost_nothing_yet():
    assert figure(1.31e-8) == "0"
