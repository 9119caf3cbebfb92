"""`tune` refuses a frequency in the turbo range, under each kind of driver. The sysfs tree is a fake."""

import functools

import pytest
from support.fake_host import CPU, FakeHost

from benchyard.agent.tuning import cpufreq


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path / "host").install(monkeypatch).enter(monkeypatch)


def on_policies(host, **files):
    for number in (0, 1):
        host.put(f"{CPU}/cpufreq/policy{number}", **files)


def with_nominal(host):
    for number in (0, 1):
        host.put(f"{CPU}/cpu{number}/acpi_cppc", nominal_freq=2000)


# Each host runs from 800 MHz to 2 GHz, and with turbo above that. The last value is one in its turbo range.
TURBO_HOSTS = {
    "intel_pstate": (True, functools.partial(on_policies, base_frequency=2000000), 2500000),
    "no HWP": (True, lambda host: host.put(f"{CPU}/intel_pstate", num_pstates=23, turbo_pct=44), 2100000),
    "CPPC": (True, with_nominal, 3000000),
    "Intel table": (False, functools.partial(on_policies, scaling_available_frequencies="2001000 2000000"), 2001000),
    "AMD table": (False, functools.partial(on_policies, cpb=1), 3000000),
    "AMD table, new kernel": (False, functools.partial(on_policies, cpuinfo_max_freq=3700000), 3000000),
}


@pytest.mark.parametrize(("pstate", "describe", "turbo_khz"), TURBO_HOSTS.values(), ids=TURBO_HOSTS)
def test_a_frequency_that_the_cpu_cannot_be_held_at_is_refused(host, pstate, describe, turbo_khz):
    describe(host.cpufreq(intel=pstate))
    for frequency in (turbo_khz, "max"):
        for turbo in ({}, {"turbo": True}):
            problem = cpufreq.obstacle({"frequency": frequency} | turbo)
            assert "is in the turbo range" in problem and "Choose 2GHz or less" in problem
    for wanted in ({"frequency": 2000000}, {"frequency": "min"}, {"frequency": "max", "turbo": False}, {"turbo": True}):
        assert cpufreq.obstacle(wanted) is None
    assert bool(cpufreq.obstacle({"frequency": turbo_khz, "turbo": False})) == pstate
