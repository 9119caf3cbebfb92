"""Planning one point that the campaign's `params` do not list."""

import msgspec
import pytest

from benchyard.api.source import CampaignSource
from benchyard.errors import InputError

CAMPAIGN = """
    tasks:
      build: {params: {opt: [O2, O3]}, run: 'make ${{ opt }}'}
      time:
        needs: build
        params: {opt: [O2], n: SIZES}
        resources: {cpus: '${{ n }}'}
        run: ./a ${{ n }} ${{ run.seed }}
"""


def planner_of(bench, sizes):
    return CampaignSource.from_file(bench.write(CAMPAIGN.replace("SIZES", sizes))).planner(None, None)


def test_a_new_point_is_the_same_as_if_it_had_been_listed(bench):
    listing = planner_of(bench, "[1, 02]")
    listed = listing.build()
    planner = planner_of(bench, "[1]")
    plan = planner.build()
    index = plan.add_point(planner.point("time", {"opt": "O2", "n": "02"}))
    assert plan.points == listed.points
    assert plan.run_settings == listed.run_settings
    assert planner.order(index, "id", 1, 1) == listing.order(index, "id", 1, 1)


def test_planning_a_point_leaves_the_plan_as_it_is(bench):
    planner = planner_of(bench, "[1]")
    plan = planner.build()
    before = msgspec.json.encode(plan)
    point = planner.point("time", {"opt": "O3", "n": 4})
    assert msgspec.json.encode(plan) == before
    assert point.settings.resources.cpus == 4
    assert [plan.params(plan.points[index]) for index in point.needs[0].points] == [{"opt": "O3"}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("timing", {}), 'task "timing"'),
        (("time", {"m": 1}), 'parameter "m"'),
        (("time", {"opt": "O2", "n": 1}, "elsewhere"), 'site "elsewhere"'),
        (("time", {"opt": "O1", "n": 1}), "has no point with opt=O1"),
    ],
)
def test_a_point_that_cannot_be_is_refused(bench, arguments, message):
    planner = planner_of(bench, "[1]")
    planner.build()
    with pytest.raises(InputError, match=message):
        planner.point(*arguments)
