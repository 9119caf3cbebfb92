"""The files behind the governor, frequency and turbo: what to write to them, and what they should then say."""

from __future__ import annotations

import math
from typing import Dict

from ..protocol.wire import Message
from ..system import kernel

_CPU = "/sys/devices/system/cpu"
# Each file with its words for turbo off and on. Intel's comes first, as it overrules the other.
_TURBO = {f"{_CPU}/intel_pstate/no_turbo": ("1", "0"), f"{_CPU}/cpufreq/boost": ("0", "1")}
_PSTATE_KHZ = 100_000  # between two of intel_pstate's states
# Files and their new values. Those of one step may be written in any order.
Step = Dict[str, str]


def text(name: str) -> str:
    return kernel.read(name).decode(errors="replace").strip()


def _policies() -> list[str]:
    """That of an offline CPU cannot be read."""
    return [path for path in kernel.matching(f"{_CPU}/cpufreq/policy[0-9]*") if text(f"{path}/scaling_governor")]


def _turbo_file() -> str | None:
    return next((name for name in _TURBO if text(name)), None)


def turbo_is_off() -> bool:
    name = _turbo_file()
    return name is not None and text(name) == _TURBO[name][False]


def is_mode(name: str) -> bool:
    return name in _TURBO or name.endswith("_governor")


def _offered(policy: str) -> list[int]:
    return sorted(map(int, text(f"{policy}/scaling_available_frequencies").split()))


def _range(policy: str) -> tuple[int, int]:
    offered = _offered(policy) or [kernel.number(f"{policy}/cpuinfo_{end}_freq") or 0 for end in ("min", "max")]
    return offered[0], offered[-1]


def in_words(khz: int) -> str:
    return f"{khz / 1e6:.7g}GHz" if khz >= 1e6 else f"{khz / 1e3:.7g}MHz"


def _base_khz(policy: str) -> int | None:
    """The highest frequency without turbo, for a driver that has no table of frequencies."""
    if base := kernel.number(f"{policy}/base_frequency"):
        return base
    states = kernel.number(f"{_CPU}/intel_pstate/num_pstates")
    turbo_percent = kernel.number(f"{_CPU}/intel_pstate/turbo_pct")
    if states and turbo_percent:
        steady_states = math.ceil(states * (100 - turbo_percent) / 100)
        return _range(policy)[0] + (steady_states - 1) * _PSTATE_KHZ
    nominal_mhz = kernel.number(f"{_CPU}/cpu{policy.rpartition('policy')[2]}/acpi_cppc/nominal_freq")
    return nominal_mhz * 1000 if nominal_mhz else None


def _highest_steady_khz(policy: str, turbo: bool) -> int | None:
    """The highest frequency at which the CPU stays, or None if no turbo range is known."""
    offered = _offered(policy)
    if not offered:
        return _base_khz(policy)
    if not turbo or len(offered) < 2:
        return None
    # The top entry of a table lets the CPU boost. Intel lists it 1 MHz above the base, and AMD as the base itself.
    top_boosts = (
        offered[-1] - offered[-2] == 1000
        or text(f"{policy}/cpb") == "1"
        or (kernel.number(f"{policy}/cpuinfo_max_freq") or 0) > offered[-1]
    )
    return offered[-2] if top_boosts else None


def _turbo_obstacle(policy: str, wanted: Message) -> str | None:
    """In the turbo range, the CPU chooses its own frequency whatever the limits say."""
    frequency = wanted.get("frequency", "min")
    if frequency == "min":
        return None
    turbo = wanted.get("turbo", not turbo_is_off())
    steady_khz = _highest_steady_khz(policy, turbo)
    if steady_khz is None:
        return None
    if frequency == "max":
        top_hidden = turbo_is_off()
        if not turbo or (_range(policy)[1] <= steady_khz and not top_hidden):
            return None
    elif frequency <= steady_khz:
        return None
    advice = f"Choose {in_words(steady_khz)} or less"
    if _turbo_file() and (frequency == "max" or _offered(policy)):
        advice += ", or set `turbo: false`"
    name = "max" if frequency == "max" else in_words(frequency)
    return f"the frequency {name} is in the turbo range, where the CPU cannot be held at one frequency. {advice}"


def obstacle(wanted: Message) -> str | None:
    """Why the host cannot be set so, whoever asks."""
    policies = _policies()
    governor = wanted.get("governor")
    khz = wanted.get("frequency")
    if "turbo" in wanted and not _turbo_file():
        return "the host has no switch for turbo. Remove `turbo`, or set it in the firmware"
    if (governor or khz) and not policies:
        return "the host has no cpufreq, as is usual in a virtual machine. Remove `governor` and `frequency`"
    for policy in policies:
        governors = text(f"{policy}/scaling_available_governors").split()
        if governor and governor not in governors:
            driver = text(f"{policy}/scaling_driver")
            return f"the driver {driver} has no governor {governor}. Choose from {', '.join(governors)}"
        offered, (low, high) = _offered(policy), _range(policy)
        if isinstance(khz, int) and offered and khz not in offered:
            return f"{in_words(khz)} is not available. Choose from {', '.join(map(in_words, offered))}"
        if problem := _turbo_obstacle(policy, wanted):
            return problem
        top_hidden = wanted.get("turbo") and turbo_is_off()
        if isinstance(khz, int) and (khz < low or (khz > high and not top_hidden)):
            return f"{in_words(khz)} is not available. Choose from {in_words(low)} to {in_words(high)}"
    return None


def files(wanted: Message) -> list[str]:
    """Those that may be written. Turbo moves the limits, so they are put back too."""
    names = ["scaling_governor"] * ("governor" in wanted)
    names += ["scaling_min_freq", "scaling_max_freq"] * bool(wanted.keys() & {"frequency", "turbo"})
    turbo = [_turbo_file() or ""] * ("turbo" in wanted)
    return turbo + [f"{policy}/{name}" for policy in _policies() for name in names]


def saved(wanted: Message) -> Step:
    speeds = [f"{policy}/scaling_setspeed" for policy in _policies() if wanted.keys() & {"governor", "frequency"}]
    return {name: text(name) for name in files(wanted) + [name for name in speeds if text(name).isdigit()]}


def modes(wanted: Message) -> Step:
    """To be set before `speeds` is asked, since they decide what is possible."""
    found = {f"{policy}/scaling_governor": wanted["governor"] for policy in _policies() if "governor" in wanted}
    turbo = _turbo_file()
    return {turbo: _TURBO[turbo][wanted["turbo"]], **found} if turbo and "turbo" in wanted else found


def speeds(wanted: Message) -> Step:
    """Below the turbo range, equal limits fix the frequency under every driver and governor."""
    found = {}
    for policy in _policies() if "frequency" in wanted else ():
        khz = str(dict(zip(("min", "max"), _range(policy))).get(wanted["frequency"], wanted["frequency"]))
        names = ["min_freq", "max_freq", *["setspeed"] * (text(f"{policy}/scaling_governor") == "userspace")]
        found.update({f"{policy}/scaling_{name}": khz for name in names})
    return found


def ceilings() -> Step:
    """An upper limit that was written while turbo was off would keep it from working."""
    return {f"{policy}/scaling_max_freq": text(f"{policy}/cpuinfo_max_freq") for policy in _policies()}


def is_fixed() -> bool:
    return all(text(f"{policy}/scaling_min_freq") == text(f"{policy}/scaling_max_freq") for policy in _policies())


def steps(values: Step) -> list[Step]:
    """In an order that the kernel takes: the lower limit is never above the upper one."""

    def ending(*endings: str) -> Step:
        return {name: value for name, value in values.items() if name.endswith(endings)}

    floors = {name: text(name.replace("scaling_min", "cpuinfo_min")) for name in ending("_min_freq")}
    order = [
        ending(*_TURBO),
        ending("_governor"),
        floors,
        ending("_max_freq"),
        ending("_min_freq"),
        ending("_setspeed"),
    ]
    return [step for step in order if step]
