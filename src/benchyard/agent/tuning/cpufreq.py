"""The files behind the governor, frequency and turbo: what to write to them, and what they should then say.

A policy is the kernel's folder of settings for the CPUs that share a clock.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Dict, NamedTuple

from ..system import kernel

if TYPE_CHECKING:
    from ..protocol.orders import TuneSettings

# The kernel's files by name, each with a value.
FileValues = Dict[str, str]


class _TurboSwitch(NamedTuple):
    file: str
    off: str
    on: str


_CPU = "/sys/devices/system/cpu"
# Intel's comes first, as it overrules the other.
_TURBO_SWITCHES = (
    _TurboSwitch(f"{_CPU}/intel_pstate/no_turbo", off="1", on="0"),
    _TurboSwitch(f"{_CPU}/cpufreq/boost", off="0", on="1"),
)
_TURBO_FILES = tuple(switch.file for switch in _TURBO_SWITCHES)
_PSTATE_KHZ = 100_000  # between two of intel_pstate's states


def text(name: str) -> str:
    return kernel.read(name).decode(errors="replace").strip()


def _policies() -> list[str]:
    """Those that can be read, which that of an offline CPU cannot."""
    return [path for path in kernel.matching(f"{_CPU}/cpufreq/policy[0-9]*") if text(f"{path}/scaling_governor")]


def _turbo_switch() -> _TurboSwitch | None:
    return next((switch for switch in _TURBO_SWITCHES if text(switch.file)), None)


def turbo_is_off() -> bool:
    switch = _turbo_switch()
    return switch is not None and text(switch.file) == switch.off


def is_mode(name: str) -> bool:
    """Whether the file sets turbo or a governor, rather than a frequency."""
    return name in _TURBO_FILES or name.endswith("_governor")


def is_fixed() -> bool:
    """Whether every CPU is held at one frequency."""
    return all(text(f"{policy}/scaling_min_freq") == text(f"{policy}/scaling_max_freq") for policy in _policies())


def _table_khz(policy: str) -> list[int]:
    """The frequencies that the driver offers, in ascending order. Some drivers have no such table."""
    return sorted(map(int, text(f"{policy}/scaling_available_frequencies").split()))


def _lowest_khz(policy: str) -> int:
    table = _table_khz(policy)
    return table[0] if table else kernel.number(f"{policy}/cpuinfo_min_freq") or 0


def _highest_khz(policy: str) -> int:
    table = _table_khz(policy)
    return table[-1] if table else kernel.number(f"{policy}/cpuinfo_max_freq") or 0


def _in_words(khz: int) -> str:
    return f"{khz / 1e6:.7g}GHz" if khz >= 1e6 else f"{khz / 1e3:.7g}MHz"


def _base_khz(policy: str) -> int | None:
    """The highest frequency without turbo, for a driver that has no table of frequencies."""
    base_khz = kernel.number(f"{policy}/base_frequency")
    if base_khz:
        return base_khz
    states = kernel.number(f"{_CPU}/intel_pstate/num_pstates")
    turbo_percent = kernel.number(f"{_CPU}/intel_pstate/turbo_pct")
    if states and turbo_percent:
        steady_states = math.ceil(states * (100 - turbo_percent) / 100)
        return _lowest_khz(policy) + (steady_states - 1) * _PSTATE_KHZ
    cpu = policy.rpartition("policy")[2]
    nominal_mhz = kernel.number(f"{_CPU}/cpu{cpu}/acpi_cppc/nominal_freq")
    return nominal_mhz * 1000 if nominal_mhz else None


def _highest_steady_khz(policy: str, turbo: bool) -> int | None:
    """The highest frequency at which the CPU stays, or None if no turbo range is known."""
    table = _table_khz(policy)
    if not table:
        return _base_khz(policy)
    if not turbo or len(table) < 2:
        return None
    # The top entry of a table lets the CPU boost. Intel lists it 1 MHz above the base, and AMD as the base itself.
    top_boosts = (
        table[-1] - table[-2] == 1000
        or text(f"{policy}/cpb") == "1"
        or (kernel.number(f"{policy}/cpuinfo_max_freq") or 0) > table[-1]
    )
    return table[-2] if top_boosts else None


def obstacle(wanted: TuneSettings) -> str | None:
    """Why the host cannot be set so, whoever asks."""
    policies = _policies()
    if "turbo" in wanted and not _turbo_switch():
        return "the host has no switch for turbo. Remove `turbo`, or set it in the firmware"
    if (wanted.get("governor") or wanted.get("frequency")) and not policies:
        return "the host has no cpufreq, as is usual in a virtual machine. Remove `governor` and `frequency`"
    for policy in policies:
        problem = _governor_obstacle(policy, wanted) or _frequency_obstacle(policy, wanted)
        if problem:
            return problem
    return None


def _governor_obstacle(policy: str, wanted: TuneSettings) -> str | None:
    governor = wanted.get("governor")
    available = text(f"{policy}/scaling_available_governors").split()
    if not governor or governor in available:
        return None
    driver = text(f"{policy}/scaling_driver")
    return f"the driver {driver} has no governor {governor}. Choose from {', '.join(available)}"


def _frequency_obstacle(policy: str, wanted: TuneSettings) -> str | None:
    frequency = wanted.get("frequency", "min")
    if frequency == "min":
        return None
    turbo = wanted.get("turbo", not turbo_is_off())
    # While turbo is off, the driver may not show the frequencies that switching it on will allow.
    top_is_hidden = turbo and turbo_is_off()
    lowest_khz = _lowest_khz(policy)
    highest_khz = _highest_khz(policy)
    steady_khz = _highest_steady_khz(policy, turbo)
    table = _table_khz(policy)

    if isinstance(frequency, str):  # "max"
        if turbo and steady_khz is not None and (highest_khz > steady_khz or top_is_hidden):
            return _in_turbo_range("max", steady_khz, turbo_off_helps=True)
        return None
    if table and frequency not in table:
        return f"{_in_words(frequency)} is not available. Choose from {', '.join(map(_in_words, table))}"
    if steady_khz is not None and frequency > steady_khz:
        return _in_turbo_range(_in_words(frequency), steady_khz, turbo_off_helps=bool(table))
    if frequency < lowest_khz or (frequency > highest_khz and not top_is_hidden):
        available = f"{_in_words(lowest_khz)} to {_in_words(highest_khz)}"
        return f"{_in_words(frequency)} is not available. Choose from {available}"
    return None


def _in_turbo_range(frequency: str, steady_khz: int, turbo_off_helps: bool) -> str:
    """In the turbo range, the CPU chooses its own frequency whatever the limits say."""
    advice = f"Choose {_in_words(steady_khz)} or less"
    if turbo_off_helps and _turbo_switch():
        advice += ", or set `turbo: false`"
    return f"the frequency {frequency} is in the turbo range, where the CPU cannot be held at one frequency. {advice}"


def files(wanted: TuneSettings) -> list[str]:
    """The files that may be written for these settings."""
    found = []
    switch = _turbo_switch()
    if switch and "turbo" in wanted:
        found.append(switch.file)
    for policy in _policies():
        if "governor" in wanted:
            found.append(f"{policy}/scaling_governor")
        if "frequency" in wanted or "turbo" in wanted:  # turbo moves the limits, so they are put back too
            found += [f"{policy}/scaling_min_freq", f"{policy}/scaling_max_freq"]
    return found


def current_values(wanted: TuneSettings) -> FileValues:
    """What must be written afterwards to undo these settings."""
    values = {name: text(name) for name in files(wanted)}
    if "governor" in wanted or "frequency" in wanted:
        for policy in _policies():
            speed = text(f"{policy}/scaling_setspeed")
            if speed.isdigit():  # only under the governor `userspace`
                values[f"{policy}/scaling_setspeed"] = speed
    return values


def modes(wanted: TuneSettings) -> FileValues:
    """Turbo and the governors. Set them before `speeds` is asked, since they decide what is possible."""
    values = {}
    switch = _turbo_switch()
    if switch and "turbo" in wanted:
        values[switch.file] = switch.on if wanted["turbo"] else switch.off
    if "governor" in wanted:
        for policy in _policies():
            values[f"{policy}/scaling_governor"] = wanted["governor"]
    return values


def speeds(wanted: TuneSettings) -> FileValues:
    """The frequency. Below the turbo range, equal limits fix it under every driver and governor."""
    if "frequency" not in wanted:
        return {}
    values = {}
    for policy in _policies():
        khz = str(_wanted_khz(policy, wanted["frequency"]))
        values[f"{policy}/scaling_min_freq"] = khz
        values[f"{policy}/scaling_max_freq"] = khz
        if text(f"{policy}/scaling_governor") == "userspace":
            values[f"{policy}/scaling_setspeed"] = khz
    return values


def _wanted_khz(policy: str, frequency: int | str) -> int:
    if isinstance(frequency, int):
        return frequency
    return _lowest_khz(policy) if frequency == "min" else _highest_khz(policy)


def highest_limits() -> FileValues:
    """Lifts the upper limits. One that was written while turbo was off would keep it from working."""
    return {f"{policy}/scaling_max_freq": text(f"{policy}/cpuinfo_max_freq") for policy in _policies()}


def steps(values: FileValues) -> list[FileValues]:
    """Split them into an order that the kernel takes: the lower limit is never above the upper one."""

    def ending_in(*endings: str) -> FileValues:
        return {name: value for name, value in values.items() if name.endswith(endings)}

    lower_limits = ending_in("_min_freq")
    lowest_limits = {name: text(name.replace("scaling_min", "cpuinfo_min")) for name in lower_limits}
    in_order = [
        ending_in(*_TURBO_FILES),
        ending_in("_governor"),
        lowest_limits,
        ending_in("_max_freq"),
        lower_limits,
        ending_in("_setspeed"),
    ]
    return [step for step in in_order if step]
