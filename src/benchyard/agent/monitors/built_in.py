"""The built-in monitors, by the name that a campaign file gives them.

To add one, write its sampler, list it here, and list its series in `benchyard.model.monitors.BUILT_IN`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

from ..system import processes
from . import counters
from .sampler import MonitorContext, Sampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

    # Makes a monitor's samplers. Where the host lacks what they need, it reports a fault and returns fewer, or none.
    Factory = Callable[[MonitorSettings, MonitorContext], list[Sampler]]


def _single(sampler: type[Sampler]) -> Factory:
    """For a monitor that is one sampler, which needs nothing but its settings."""
    return lambda settings, context: [sampler(settings, context.recording)]


def _process(settings: MonitorSettings, context: MonitorContext) -> list[Sampler]:
    """`Sampling.begin` makes these samplers, since only then are the run's processes known."""
    if not processes.HAS_PROC:
        context.recording.fault(settings["name"], "this host has no /proc")
    return []


# These two are imported late, since they load `subprocess` and much else.


def _gpu(settings: MonitorSettings, context: MonitorContext) -> list[Sampler]:
    from . import gpus

    return gpus.samplers(settings, context)


def _power(settings: MonitorSettings, context: MonitorContext) -> list[Sampler]:
    from . import power

    return power.samplers(settings, context)


FACTORIES: dict[str, Factory] = {
    "cpu": _single(counters.CpuSampler),
    "memory": _single(counters.MemorySampler),
    "swap": _single(counters.SwapSampler),
    "disk": _single(counters.DiskSampler),
    "network": _single(counters.NetworkSampler),
    "process": _process,
    "gpu": _gpu,
    "power": _power,
}
