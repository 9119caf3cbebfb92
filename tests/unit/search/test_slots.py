"""How many runs a search keeps under way on each kind of site."""

import pytest

from benchyard.campaign.sites import Sites
from benchyard.model.search import SearchSettings
from benchyard.providers import registry
from benchyard.search.slots import Load, slot_count


@pytest.mark.parametrize(
    ("site", "budget", "jobs", "expected"),
    [
        ("provider: ssh, hosts: [a, b]", 100, None, 6),
        ("provider: ssh, hosts: [a, b]", 100, 2, 2),
        ("provider: slurm", 50, None, 8),
        ("provider: slurm", 1000, None, 100),
        ("provider: slurm", 50, 20, 20),
        ("provider: slurm, max_jobs: 3", 50, 20, 3),
        ("provider: slurm, pack: true, slots: 2", 50, None, 8),
        ("provider: slurm, nodes: 6, slots: 2", 50, None, 6),
        ("provider: slurm, nodes: 6, slots: cores", 50, None, 31),
        ("provider: kubernetes, image: a, max_jobs: 5", 50, None, 5),
    ],
)
def test_a_search_keeps_to_the_slots_or_to_the_schedulers_limit(bench, site, budget, jobs, expected):
    (chosen,) = Sites(registry).choose(str(bench.write(f"s: {{{site}}}", "s.yaml")))
    joined = {} if chosen.has_scheduler else {"": 6}
    load = Load(runs=31, begun=30, nodes=2)
    assert slot_count(chosen, SearchSettings((), 0, budget), joined, load, jobs) == expected
