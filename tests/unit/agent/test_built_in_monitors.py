"""The built-in monitors that the agent has are those that a campaign may name."""

import os

import pytest
from support.samples import Samples

from benchyard.agent.monitors.built_in import FACTORIES
from benchyard.agent.monitors.sampler import MonitorContext
from benchyard.model.monitors import BUILT_IN, PER_CORE

# These need a run or a tool, and have tests of their own.
NOT_FROM_FILES = {"process", "gpu", "power"}


def test_each_monitor_that_a_campaign_may_name_has_samplers():
    assert FACTORIES.keys() == BUILT_IN.keys()


@pytest.mark.parametrize("name", sorted(FACTORIES.keys() - NOT_FROM_FILES))
def test_a_monitor_gives_only_the_series_and_units_that_are_declared(name):
    samples = Samples()
    for sampler in FACTORIES[name]({"name": name}, MonitorContext(samples, os.environ)):
        sampler.begin()
        sampler.tick(1.0)
        sampler.end(2.0)
    given = {column.name: column.unit for column in samples.last if column.name not in PER_CORE}
    assert samples.last or samples.faults
    assert given.items() <= BUILT_IN[name].series.items()
