"""The power monitor's sources: RAPL, IPMI, and Grid'5000's Kwollect."""

from __future__ import annotations

import calendar
import json
import math
import os
import re
import shutil
import socket
import subprocess
import time
from typing import Any, Callable, Mapping, NamedTuple

from ..protocol.wire import Message
from ..system import kernel
from . import ipmi
from .polling import Polling, Readings, Tool, number
from .recording import Column, Counting, Monitor, Recording

_RAPL_EVERY_S = 30.0  # at most, so that a counter cannot go round unseen
_SAME_COUNT_UJ = 500_000  # two dies whose counters are this close show one counter
_IPMI_EVERY_S = 2.0
_IPMI_TIMEOUT_S = 120.0  # some BMCs take most of a minute to list their sensors
_KWOLLECT_WAIT_S = 15.0
_KWOLLECT_WINDOW_S = 600
_WATTMETER = "wattmetre_power_watt"
_BMC = "bmc_node_power_watt"
_TIME = re.compile(r"(\d+)-(\d+)-(\d+)T(\d+):(\d+):(\d+)(\.\d+)?(?:Z|([-+])(\d\d):?(\d\d))")


def _named(source: str, leads: bool) -> list[Column]:
    """The source that `leads` gives the run's `power_w` too."""
    return [(name, None, "W") for name in (f"{source}_power_w", *["power_w"] * leads)]


class _Zone(NamedTuple):
    """One RAPL counter."""

    file: str
    kind: str  # package, dram or psys
    range_uj: int | None
    first_die: int | None  # for a further die of a package, the place of its first die among the zones


def _zones() -> list[_Zone]:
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


class Rapl(Counting):
    """The energy counters of the CPU packages, their memory and the platform.

    Each die of an Intel package has a counter of its own. Each die of an AMD package repeats the package's.
    """

    source = "RAPL"

    def __init__(self, settings: Message, recording: Recording, leads: bool, sudo: list[str]) -> None:
        super().__init__(settings, recording)
        self.every_s = min(self.every_s, _RAPL_EVERY_S)
        self.due_s = self.every_s / 2
        self._zones = _zones()
        self._leads = leads
        self._before: list[int | None] = []
        self._used_uj = [0] * len(self._zones)
        # Each further die that has so far agreed with its package's first die, and that first die.
        self._repeats = {at: zone.first_die for at, zone in enumerate(self._zones) if zone.first_die is not None}
        self._files = [zone.file for zone in self._zones]
        if self._repeats:
            self._files *= 2  # a counter moves on between two reads, so it is read before and after its repeats
        self._sudo = sudo if None in map(kernel.number, self._files) else []

    def problem(self) -> str | None:
        if not self._zones:
            return "the host has no RAPL"
        if None in self._counts():
            return "only root may read RAPL: give the site `sudo: true`, or make its energy_uj files readable"
        return None

    def _counts(self) -> list[int | None]:
        if not self._sudo:
            return [kernel.number(name) for name in self._files]
        try:
            command = [*self._sudo, "cat", *map(kernel.path, self._files)]
            words = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=3).stdout.split()
        except (OSError, subprocess.TimeoutExpired):
            words = []
        whole = len(words) == len(self._files) and all(map(bytes.isdigit, words))
        return [int(word) for word in words] if whole else [None for _ in self._files]

    def _find_own_counters(self, counts: list[int | None]) -> None:
        """A die has its own counter if its count is not between the two counts of the first die."""
        for die, first_die in list(self._repeats.items()):
            earlier = counts[first_die]
            own = counts[die]
            later = counts[len(self._zones) + first_die]
            if earlier is None or own is None or later is None or later < earlier:
                continue
            margin_uj = _SAME_COUNT_UJ + self._used_uj[first_die] / 10
            if not earlier - margin_uj <= own <= later + margin_uj:
                del self._repeats[die]

    def rates(self, span_s: float) -> dict[Column, float | None]:
        before = self._before
        self._before = self._counts()
        grown_uj = [_growth_uj(*each) for each in zip(self._zones, before, self._before)]
        for at, growth_uj in enumerate(grown_uj):
            self._used_uj[at] += growth_uj or 0
        self._find_own_counters(self._before)
        watts: dict[str, float] = {}
        for at, (zone, growth_uj) in enumerate(zip(self._zones, grown_uj)):
            if at in self._repeats:
                continue
            if growth_uj is None:
                self.fault("a RAPL counter could not be read, or went round and its range is unknown")
                watts[zone.kind] = math.nan
            else:
                watts[zone.kind] = watts.get(zone.kind, 0) + growth_uj / 1e6 / span_s
        found: dict[Column, float | None] = {}
        for kind, value in watts.items():
            columns = _named("rapl", self._leads) if kind == "package" else _named(f"rapl_{kind}", False)
            # A counter that stands still is not there, as in many virtual machines; or the span was a moment.
            if value or span_s > 0.05:
                found.update(dict.fromkeys(columns, round(value, 6) if value > 0 else None))
            if not value and span_s > 0.05 and kind == "package":
                self.fault("the RAPL counters stand still")
        return found


def _ipmi_problem(sudo: list[str], base: Mapping[str, str]) -> str | None:
    if not shutil.which("ipmitool", path=base.get("PATH")):
        return "there is no ipmitool"
    devices = [f"/dev/{os.path.basename(name)}" for name in kernel.matching("/sys/class/ipmi/ipmi*")]
    if devices and not sudo and not any(os.access(name, os.R_OK | os.W_OK) for name in devices):
        return f"only root may ask IPMI: give the site `sudo: true`, or get access to {devices[0]}"
    return None


def _ipmi(settings: Message, recording: Recording, leads: bool, sudo: list[str], base: Mapping[str, str]) -> Monitor:
    sudo = sudo if os.geteuid() else []

    def tool(words: str, watts: Callable[[str], float | None]) -> Tool:
        def parse(text: str) -> Readings:
            return dict.fromkeys(_named("ipmi", leads), watts(text))

        return Tool([*sudo, "ipmitool", *words.split()], parse, "ipmitool", base, _IPMI_TIMEOUT_S)

    tools = [tool("dcmi power reading", ipmi.dcmi_watts), tool("sdr list", ipmi.Sensors().watts)]
    return Polling({"every_s": _IPMI_EVERY_S, **settings}, recording, tools)


def _grid5000_api() -> str | None:
    match = re.fullmatch(r"[\w-]+\.(\w+)\.grid5000\.fr", socket.gethostname())
    return match and f"https://api.grid5000.fr/stable/sites/{match[1]}"


class Kwollect(Monitor):
    """The site records by itself, so there is nothing to do until the run is over."""

    source = "Kwollect"

    def __init__(self, settings: Message, recording: Recording, leads: bool, api: str) -> None:
        super().__init__(settings, recording)
        self._api = api
        self._metric = settings.get("metric") or _WATTMETER
        self._columns = tuple(_named("kwollect", leads))
        self.every_s = 5.0 if self._metric.startswith("bmc") else 1.0
        self.due_s = math.inf

    def fetch(self, start: float, window_s: float, pause: Callable[[float], bool]) -> None:
        """The last samples appear late. `pause` returns false when we should wait no longer."""
        outlets: dict[float, dict[str, float | None]] = {}
        # From a little earlier, or a short run could not tell a node with no meter from one that is yet to report.
        asked = start - self.every_s
        end = start + window_s
        deadline = time.monotonic() + _KWOLLECT_WAIT_S
        try:
            while True:
                for row in self._ask(asked, min(asked + _KWOLLECT_WINDOW_S, end + 2 * self.every_s)):
                    outlet = json.dumps(row.get("labels"), sort_keys=True)
                    outlets.setdefault(_seconds(row["timestamp"]), {})[outlet] = number(row["value"])
                if asked + _KWOLLECT_WINDOW_S < end:
                    asked += _KWOLLECT_WINDOW_S
                elif max(outlets, default=0) > end - self.every_s or time.monotonic() > deadline or not pause(1.0):
                    break
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            self.fault(f"cannot read {self._api}/metrics: {error}")
        most = max(map(len, outlets.values()), default=0)
        moments = sorted(moment for moment in outlets if start <= moment <= end)
        for moment in moments:
            parts = list(outlets[moment].values())
            total = sum(filter(None, parts)) if len(parts) == most and None not in parts else None
            self.recording.samples(self, self._columns, moment - start, 0, [total or None] * len(self._columns))
            if not total:
                self.fault("Kwollect has samples with no value")
        if not outlets:
            self.fault(f"Kwollect has no {self._metric} for this node. {self._advice()}")
        elif not moments:
            self.fault(f"a run fell between two of Kwollect's samples, which are {self.every_s:g} s apart")
        elif max(b - a for a, b in zip([start, *moments], [*moments, end])) > 3 * self.every_s:
            self.fault("Kwollect has no samples for a part of a run")

    def _advice(self) -> str:
        """Some clusters record a metric only for jobs that ask for it."""
        if self._metric == _WATTMETER:
            return f"Try `metric: {_BMC}`, and give the site `options: [-t, monitor={_BMC}]`"
        return f"Some clusters record it only on request: give the site `options: [-t, monitor={self._metric}]`"

    def _ask(self, start: float, end: float) -> Any:
        import http.client
        import urllib.parse
        import urllib.request

        node = socket.gethostname().partition(".")[0]
        query = {"nodes": node, "metrics": self._metric, "start_time": f"{start:.3f}", "end_time": f"{end:.3f}"}
        try:
            with urllib.request.urlopen(f"{self._api}/metrics?{urllib.parse.urlencode(query)}", timeout=10) as reply:
                return [row for row in json.load(reply) if row["metric_id"] == self._metric]
        except http.client.HTTPException as error:
            raise ValueError(repr(error)) from None


def _seconds(text: str) -> float:
    match = _TIME.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]} is not a time")
    offset = int(f"{match[8]}1") * (int(match[9]) * 3600 + int(match[10]) * 60) if match[8] else 0
    return calendar.timegm(tuple(map(int, match.groups()[:6]))) + float(match[7] or 0) - offset


def monitors(settings: Message, recording: Recording, may_sudo: bool, base: Mapping[str, str]) -> list[Monitor]:
    """Those of the sources that were asked for; or else of the first that the host has."""
    sudo = ["sudo", "-n"] * may_sudo
    asked = settings.get("sources")
    api = settings.get("api") or _grid5000_api()
    found: list[Monitor] = []
    problems = []
    for source in asked or (["kwollect"] if settings.keys() & {"api", "metric"} else ["rapl", "ipmi", "kwollect"]):
        leads = not asked or source == asked[0]
        problem = None
        if source == "rapl" and not (problem := (rapl := Rapl(settings, recording, leads, sudo)).problem()):
            found.append(rapl)
        elif source == "ipmi" and not (problem := _ipmi_problem(sudo, base)):
            found.append(_ipmi(settings, recording, leads, sudo, base))
        elif source == "kwollect" and api:
            found.append(Kwollect(settings, recording, leads, api))
        elif asked or source != "kwollect":
            problems.append(problem or "Kwollect needs an `api`")
        if found and not asked:
            return found
    if problems:
        recording.fault("power", "; ".join(problems))
    return found
