"""Power from RAPL: the energy counters of the CPU packages, their memory and the platform."""

from __future__ import annotations

import math
import subprocess
from typing import TYPE_CHECKING, NamedTuple

from ..system import kernel
from ..system.shells import SUDO
from .recording import Readings, SeriesKey
from .sampler import FileSampler, MonitorContext, Sampler, UnavailableError

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

_LONGEST_EVERY_S = 30.0  # so that a counter cannot wrap around unseen
_SAME_COUNT_UJ = 500_000  # two dies whose counters are this close show one counter
_SUDO_TIMEOUT_S = 3
_SURE_TO_MOVE_S = 0.05  # in a shorter span, a counter that works may stand still


class _Zone(NamedTuple):
    """One RAPL counter."""

    file: str
    kind: str  # package, dram or psys
    range_uj: int | None  # at which it wraps around
    first_die: int | None  # for a further die of a package, the index of its first die among the zones


def sampler(settings: MonitorSettings, context: MonitorContext, columns: list[SeriesKey]) -> Sampler:
    zones = _find_zones()
    if not zones:
        raise UnavailableError("the host has no RAPL")
    found = RaplSampler(settings, context, columns, zones)
    if None in found.read_counts():
        raise UnavailableError(
            "only root may read RAPL: give the site `sudo: true`, or make its energy_uj files readable"
        )
    return found


def _find_zones() -> list[_Zone]:
    """Those that count. `core` and `uncore` are inside a package, and mmio zones repeat one."""
    zones: list[_Zone] = []
    first_dies: dict[str, int] = {}
    for folder in kernel.matching("/sys/class/powercap/intel-rapl:*"):
        name = kernel.read(f"{folder}/name").decode().strip()
        kind = name.partition("-")[0]
        if kind not in ("package", "dram", "psys"):
            continue
        package, is_die, _ = name.partition("-die-")
        first_die = first_dies.get(package)
        if is_die:
            first_dies.setdefault(package, len(zones))
        zones.append(_Zone(f"{folder}/energy_uj", kind, kernel.number(f"{folder}/max_energy_range_uj"), first_die))
    return zones


def _growth_uj(zone: _Zone, old: int | None, new: int | None) -> int | None:
    if old is None or new is None:
        return None
    if new >= old:
        return new - old
    return new - old + zone.range_uj if zone.range_uj else None


class RaplSampler(FileSampler):
    """Adds up the zones of each kind.

    Each die of an Intel package has a counter of its own. Each die of an AMD package repeats the package's.
    """

    source = "RAPL"

    def __init__(
        self, settings: MonitorSettings, context: MonitorContext, package_columns: list[SeriesKey], zones: list[_Zone]
    ) -> None:
        super().__init__(settings, context.recording)
        self.every_s = min(self.every_s, _LONGEST_EVERY_S)
        self.due_s = self.every_s / 2
        self._zones = zones
        self._package_columns = package_columns
        self._counts: list[int | None] = []
        self._used_uj = [0] * len(zones)
        # Each further die that has so far agreed with its package's first die, and that first die.
        self._repeats = {index: zone.first_die for index, zone in enumerate(zones) if zone.first_die is not None}
        self._files = [zone.file for zone in zones]
        if self._repeats:
            self._files *= 2  # a counter moves on between two reads, so it is read before and after its repeats
        self._uses_sudo = context.sudo and None in map(kernel.number, self._files)

    def read_counts(self) -> list[int | None]:
        if not self._uses_sudo:
            return [kernel.number(name) for name in self._files]
        command = [*SUDO, "cat", *map(kernel.path, self._files)]
        try:
            reply = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SUDO_TIMEOUT_S)
            words = reply.stdout.split()
        except (OSError, subprocess.TimeoutExpired):
            words = []
        if len(words) == len(self._files) and all(map(bytes.isdigit, words)):
            return [int(word) for word in words]
        return [None] * len(self._files)

    def rates(self, span_s: float) -> Readings:
        readings: Readings = {}
        for kind, watts in self._watts_by_kind(span_s).items():
            if watts == 0 and span_s <= _SURE_TO_MOVE_S:
                continue
            # A counter that stands still is not there, as in many virtual machines.
            if watts == 0 and kind == "package":
                self.fault("the RAPL counters stand still")
            columns = self._package_columns if kind == "package" else [SeriesKey(f"rapl_{kind}_power_w", None, "W")]
            for column in columns:
                readings[column] = round(watts, 6) if watts > 0 else None
        return readings

    def _watts_by_kind(self, span_s: float) -> dict[str, float]:
        """Since the last call. It is NaN for a kind of which any zone's growth is unknown."""
        before = self._counts
        self._counts = self.read_counts()
        growths_uj = [_growth_uj(zone, old, new) for zone, old, new in zip(self._zones, before, self._counts)]
        for index, growth_uj in enumerate(growths_uj):
            self._used_uj[index] += growth_uj or 0
        self._find_dies_with_own_counters()
        watts: dict[str, float] = {}
        for index, (zone, growth_uj) in enumerate(zip(self._zones, growths_uj)):
            if index in self._repeats:
                continue
            if growth_uj is None:
                self.fault("a RAPL counter could not be read, or went round and its range is unknown")
                watts[zone.kind] = math.nan
            else:
                watts[zone.kind] = watts.get(zone.kind, 0) + growth_uj / 1e6 / span_s
        return watts

    def _find_dies_with_own_counters(self) -> None:
        """A die has its own counter if its count is not between the two counts of the first die."""
        for die, first_die in list(self._repeats.items()):
            earlier = self._counts[first_die]
            own = self._counts[die]
            later = self._counts[len(self._zones) + first_die]
            if earlier is None or own is None or later is None or later < earlier:
                continue
            margin_uj = _SAME_COUNT_UJ + self._used_uj[first_die] / 10
            if not earlier - margin_uj <= own <= later + margin_uj:
                del self._repeats[die]
