"""Power from IPMI: what the host's management controller says of the whole host, through ipmitool."""

from __future__ import annotations

import os
import re
import shutil
from typing import TYPE_CHECKING, Callable, NamedTuple

from ..system import kernel
from ..system.shells import SUDO
from .numerals import number
from .recording import Readings, SeriesKey
from .sampler import AttributionError, MonitorContext, Sampler, UnavailableError
from .tools import Tool, ToolSampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

_TIMEOUT_S = 120.0  # some controllers take most of a minute to list their sensors
# A row of `sdr list`. The status `ns` means that the sensor has no value.
_WATTS = re.compile(r"(?m)^([^|\n]*)\|\s*([0-9]+(?:\.[0-9]+)?) Watts\s*\|\s*(?!ns)\w")
# Sensors' names vary by maker, so they are told apart by their words.
_POWER = {"power", "pwr", "watts", "consumption", "consumed", "usage", "draw", "meter", "level", "reading"}
_AVERAGE = {"avg", "average"}
_INPUT = {"in", "input", "pin", "ac"}
_OUTPUT = {"out", "output", "pout", "dc"}
_SUPPLY = {"ps", "psu", "pws", "supply"}
# `hsc` is the hot-swap controller, through which all of a board's power passes.
_HOST = {"total", "system", "sys", "node", "server", "host", "platform", "mb", "hsc"}


class _IpmiSampler(ToolSampler):
    default_every_s = 2.0


def sampler(settings: MonitorSettings, context: MonitorContext, columns: list[SeriesKey]) -> Sampler:
    """It asks for the standard power reading, and where the host has none, reads the list of sensors."""
    if not shutil.which("ipmitool", path=context.environment.get("PATH")):
        raise UnavailableError("there is no ipmitool")
    devices = [f"/dev/{os.path.basename(name)}" for name in kernel.matching("/sys/class/ipmi/ipmi*")]
    if devices and not context.sudo and not any(os.access(name, os.R_OK | os.W_OK) for name in devices):
        raise UnavailableError(f"only root may ask IPMI: give the site `sudo: true`, or get access to {devices[0]}")
    program = [*SUDO, "ipmitool"] if context.sudo and os.geteuid() != 0 else ["ipmitool"]

    def tool(arguments: list[str], watts: Callable[[str], float | None]) -> Tool:
        def parse(text: str) -> Readings:
            return dict.fromkeys(columns, watts(text))

        return Tool([*program, *arguments], parse, "ipmitool", context.environment, _TIMEOUT_S)

    tools = [tool(["dcmi", "power", "reading"], dcmi_watts), tool(["sdr", "list"], SensorList().watts)]
    return _IpmiSampler(settings, context.recording, tools)


def dcmi_watts(text: str) -> float | None:
    """The state is ignored, since OpenBMC gives real watts while it says `deactivated`. Zero is no reading."""
    match = re.search(r"Instantaneous power reading:\s*(\S+) Watts", text)
    if not match:
        return None
    return number(match[1]) or None


class _Sensor(NamedTuple):
    name: str
    words: set[str]  # of its name
    watts: float

    @property
    def is_average(self) -> bool:
        return bool(self.words & _AVERAGE)

    @property
    def is_output(self) -> bool:
        return bool(self.words & _OUTPUT)

    @property
    def is_of_host(self) -> bool:
        allowed = _HOST | _POWER | _AVERAGE | _INPUT
        if "total" in self.words:
            allowed |= _SUPPLY
        return bool(self.words) and self.words <= allowed

    @property
    def is_of_supply(self) -> bool:
        """`Power1` is a supply's too. `PS1 Max Power` and `CPU1 Power` are not."""
        letters = {word for word in self.words if not word.isdigit()}
        if not letters or not letters <= _SUPPLY | _POWER | _AVERAGE | _INPUT | _OUTPUT:
            return False
        return bool(letters & _SUPPLY) or letters != self.words


def _words(name: str) -> set[str]:
    """`PSU1_PwrIn` has psu, 1, pwr and in."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name.replace("PIn", "PIN"))}


class SensorList:
    """Reads one host's list of sensors, call after call."""

    def __init__(self) -> None:
        self._most_supplies = 0

    def watts(self, text: str) -> float | None:
        """A sensor of the whole host, or else the sum over the supplies."""
        sensors = [_Sensor(name.strip(), _words(name), float(watts)) for name, watts in _WATTS.findall(text)]
        if not sensors:
            return None
        names = [sensor.name for sensor in sensors]
        # Two sensors that are both called `Power` are of two parts.
        of_host = [sensor for sensor in sensors if sensor.watts and sensor.is_of_host and names.count(sensor.name) == 1]
        if of_host:
            current = [sensor for sensor in of_host if not sensor.is_average]
            return max(sensor.watts for sensor in current or of_host)
        supplies_w = _supplies_w(sensors)
        if not supplies_w:
            raise AttributionError(
                f"none of IPMI's sensors in watts is known to cover the whole host ({', '.join(names[:8])}). "
                "Read the right ones with a monitor of your own"
            )
        self._most_supplies = max(self._most_supplies, len(supplies_w))
        if len(supplies_w) < self._most_supplies:
            raise AttributionError("one of the host's power supplies gave IPMI no reading")
        return sum(supplies_w) or None


def _supplies_w(sensors: list[_Sensor]) -> list[float]:
    """One value for each supply: its input if it has a sensor for that, and a current value before an average."""
    numbered: dict[str, list[_Sensor]] = {}
    # Some makers give all supplies one name, with no number. The second sensor of a name is then the second supply's.
    unnumbered: dict[int, list[_Sensor]] = {}
    earlier_names: list[str] = []
    for sensor in sensors:
        if not sensor.is_of_supply:
            continue
        supply = "".join(sorted(filter(str.isdigit, sensor.words)))
        if supply:
            numbered.setdefault(supply, []).append(sensor)
        else:
            unnumbered.setdefault(earlier_names.count(sensor.name), []).append(sensor)
            earlier_names.append(sensor.name)
    supplies = list(numbered.values()) or list(unnumbered.values())
    return [min(candidates, key=_preference).watts for candidates in supplies]


def _preference(sensor: _Sensor) -> tuple[bool, bool, float]:
    return sensor.is_output, sensor.is_average, sensor.watts
