"""Planning a campaign without running it."""

import pytest

import benchyard
from benchyard.api.source import CampaignSource


def points(bench, text, **options):
    """The parameters of each point, in order."""
    bench.write(text)
    return [point["params"] for point in benchyard.load("c.yaml").plan(**options)]


def refusal(bench, text, **options):
    with pytest.raises(benchyard.InputError) as caught:
        points(bench, text, **options)
    return str(caught.value)


def outputs(bench, text, **options):
    """What each run printed, in the order of the points."""
    rows = bench.run(text, **options)
    assert [row["message"] for row in rows if row["status"] != "passed"] == []
    return [bench.output(row).removesuffix("\n") for row in rows]


def run_ids(bench, text, name="c.yaml", **options):
    """Task and parameters to run ids."""
    plan = (
        CampaignSource.from_file(bench.write(text, name)).planner(options.get("site"), options.get("set"), None).build()
    )
    return {
        (plan.tasks[point.task].name, *sorted(plan.params(point).items())): plan.run_ids(point) for point in plan.points
    }
