"""FlagPerf's result lines, from its operator benchmarks, its base benchmarks and its vendors' scripts."""

import math
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import MissingError, Notation, UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have a line such as [FlagPerf Result]computation-FP16=100TFLOPS"

_MARK = "[FlagPerf Result]"
_OPERATION = re.compile(r"Operation (\S+) in (\S+) at ([^\s:]+)")
_TIMING = re.compile(r"(cpu|kernel)time=(\S+) us(?:, throughput=(\S+) op/s)?(?:, equals to (\S+) TFLOPS)?")
_UTILIZATION = re.compile(r"FLOPS utilization: cputime=([^%\s]+)%, kerneltime=([^%\s]+)%")
_FIRST_TIME = re.compile(r"First time latency: no warmup=(\S+) us, warmup=(\S+) us")
_BASE = re.compile(
    r"(?:Rank \d+(?:'s)? )?(?P<name>[^=\[]+)(?:\[\d+\])? *= *(?P<number>[-+0-9.,eE]+) *(?P<unit>[A-Za-z/]+)"
)
_WHOLE_CARD = re.compile(r"has \d+ chips and overall")  # repeats a rank's figure, multiplied

# By the unit in lower case: the metric, and what one of that unit is in the metric's.
_UNITS = {
    "tflops": ("flagperf_tflops", 1),
    "gflops": ("flagperf_tflops", 1e-3),
    "tops": ("flagperf_tops", 1),
    "gb/s": ("flagperf_gb_s", 1),
    "gib/s": ("flagperf_gb_s", 2**30 / 1e9),
    "mb/s": ("flagperf_gb_s", 1e-3),
    "tb/s": ("flagperf_gb_s", 1e3),
    "gb": ("flagperf_capacity_gb", 1),
    "gib": ("flagperf_capacity_gb", 2**30 / 1e9),
    "mb": ("flagperf_capacity_gb", 1e-3),
    "mib": ("flagperf_capacity_gb", 2**20 / 1e9),
    "ns": ("flagperf_latency_ns", 1),
    "us": ("flagperf_latency_ns", 1e3),
}


class _BaseResult(NamedTuple):
    """One result line of a base benchmark."""

    metric: str
    name: str  # what was measured
    unit_factor: float  # what one of the line's unit is in the metric's
    value: float


def read(paths: Sequence[Readable]) -> Values:
    # By metric, then by what was measured, then by the factor from its unit: the value of each rank.
    found: dict[str, dict[str, dict[float, list[float]]]] = {}

    def add(metric: str, name: str, unit_factor: float, value: float) -> None:
        by_name = found.setdefault(metric, {})
        by_name.setdefault(name, {}).setdefault(unit_factor, []).append(value)

    operation = ""
    for line in measurements.lines(paths):
        # Ranks print at the same time, so one line may hold several results.
        for result in map(str.strip, line.split(_MARK)[1:]):
            if title := _OPERATION.match(result):
                operation = " ".join(title.groups())
            elif values := _of_operator(result):
                for metric, value in values.items():
                    add(metric, operation, 1, value)
            elif base := _of_base_benchmark(result):
                add(base.metric, base.name, base.unit_factor, base.value)
    means: Values = {}
    for metric, by_name in found.items():
        tests: list[Measurement] = []
        for name, by_factor in by_name.items():
            # A figure is often printed twice, as in GB/s and in GiB/s.
            factor = 1 if 1 in by_factor else next(iter(by_factor))
            measurements.add(tests, Measurement(name, (), {metric: factor * statistics.mean(by_factor[factor])}))
        means |= tests[0].values if len(tests) == 1 else measurements.each_test(tests)
    return means


def _of_operator(result: str) -> dict[str, float]:
    values: dict[str, float | None] = {}
    timing = _TIMING.match(result)
    if timing and measurements.rate(timing[2]):
        clock, time_us, ops, tflops = timing.groups("")
        prefix = f"flagperf_{clock}"
        values[f"{prefix}_time_us"] = measurements.rate(time_us)
        values[f"{prefix}_ops"] = measurements.rate(ops)
        values[f"{prefix}_tflops"] = measurements.rate(tflops)
    elif utilization := _UTILIZATION.match(result):
        values["flagperf_cpu_percent"] = measurements.rate(utilization[1])
        values["flagperf_kernel_percent"] = measurements.rate(utilization[2])
    elif first_time := _FIRST_TIME.match(result):
        values["flagperf_cold_us"] = measurements.rate(first_time[1])
        values["flagperf_warm_us"] = measurements.rate(first_time[2])
    return measurements.without_missing(values)


def _of_base_benchmark(result: str) -> _BaseResult | None:
    line = _BASE.match(result)
    if not line or _TIMING.match(result):
        return None
    name = line["name"].strip()
    unit = line["unit"].lower()
    if unit not in _UNITS or _WHOLE_CARD.search(name):
        return None
    metric, factor = _UNITS[unit]
    if metric == "flagperf_gb_s" and "algbw" in name:
        metric = "flagperf_algbw_gb_s"
    try:
        value = Notation().read(line["number"])
    except UnreadableError:
        # A vendor's script passes on whatever its tool printed.
        raise UnreadableError(f"the number in {measurements.quoted(result)} can be read in two ways") from None
    except MissingError:
        return None
    # Those scripts print 0 when their tool gave nothing.
    return _BaseResult(metric, name, factor, value) if 0 < value < math.inf else None
