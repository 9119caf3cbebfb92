"""The host's power counts each part once, or not at all. The tools and the sysfs tree are fakes."""

import os

import pytest
from support.fake_host import FakeHost
from support.samples import Samples, read_answer

from benchyard.agent.monitors import ipmi, power
from benchyard.agent.monitors.sampler import AttributionError, MonitorContext


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path / "host").install(monkeypatch).enter(monkeypatch)


@pytest.mark.parametrize(
    ("before_j", "after_j", "watts"),
    [
        ([900, 900, 50, 50], [968, 968.01, 100, 100], 118),
        ([900, 4000, 50, 7000], [968, 4068, 100, 7050], 236),
        ([0, 0, 0, 0], [60, 40, 30, 20], 150),
    ],
    ids=["AMD", "Intel", "Intel from zero"],
)
def test_dies_that_repeat_one_counter_count_once_and_others_add_up(host, before_j, after_j, watts):
    def count(joules):
        for at, value in enumerate(joules):
            host.zone(f"intel-rapl:{at}", f"package-{at // 2}-die-{at % 2}", round(value * 1e6))

    count(before_j)
    samples = Samples()
    (sampler,) = power.samplers({"name": "power"}, MonitorContext(samples, os.environ))
    sampler.begin()
    count(after_j)
    sampler.end(1.0)
    assert samples.of("power_w") == {None: watts}


def sensor_list(text):
    rows = (each.split("=") for each in text.split(", "))
    return "".join(f"{name:16} | {f'{watts} Watts | ok' if watts else 'no reading | ns'}\n" for name, watts in rows)


@pytest.mark.parametrize(
    ("sensors", "watts"),
    [
        ("PS1 Power In=132, PS2 Power In=160", 292),
        ("PS1 Input Power=113, PS2 Input Power=0, PS3 Input Power=", 113),
        ("PSU1_PIN=140, PSU1_POUT=132, PSU2_PIN=150, PSU2_POUT=141, CPU1_Power=200", 290),
        ("PSU1 PIn=140, PSU1 POut=132, PSU2_PwrIn=150, PSU2_PwrOut=141", 290),
        ("Power Supply 1=100, PS 1 Output=90, Power Supply 2=110, PS 2 Output=95", 210),
        ("PS Input=100, PS Input=110", 210),
        ("Power=168, Power1=90, Power2=78", 168),
        ("Power1=90, Power2=78, PS1 Max Power=750", 168),
        ("Pwr Consumption=98, Power Cap=800", 98),
        ("MB_HSC_PIN=164, MB_HSC_PIN_AVG=170, MB_HSC_PEAK_PIN=440", 164),
        ("PSU Total Power=300, PSU1 Power=140", 300),
        ("System Level=105", 105),
        ("Avg Power=210, CPU Power=80", 210),
    ],
)
def test_the_host_s_power_is_its_own_sensor_or_the_sum_of_its_supplies(sensors, watts):
    assert ipmi.SensorList().watts(sensor_list(sensors)) == watts


def test_sensors_that_may_not_cover_the_host_give_no_power():
    sensors = ipmi.SensorList()
    with pytest.raises(AttributionError, match=r"cover the whole host \(CPU1 Power, GPU Power\)"):
        sensors.watts(sensor_list("CPU1 Power=80, GPU Power=300"))
    with pytest.raises(AttributionError):
        sensors.watts(sensor_list("Power=80, Power=90"))
    sensors.watts(sensor_list("PS1 Input=100, PS2 Input=110"))
    with pytest.raises(AttributionError, match="one of the host's power supplies"):
        sensors.watts(sensor_list("PS1 Input=100, PS2 Input="))


def test_a_slow_bmc_is_waited_for_and_asked_again_at_once(host):
    host.tool("ipmitool", "[ $1 = sdr ] && echo 'Pwr Consumption | 98 Watts | ok'")
    samples = Samples()
    (sampler,) = power.samplers({"name": "power", "sources": ["ipmi"]}, MonitorContext(samples, os.environ))
    sampler.tick(0.0)
    sampler.tick(50.0)
    read_answer(sampler, 50.0)
    assert samples.of("power_w") == {None: 98} and not samples.fault_text
    sampler.tick(52.0)
    first = sampler.pid
    while sampler.pid == first:
        sampler.on_readable(100.0)
    assert sampler.pid is not None
    sampler.end(100.0)
