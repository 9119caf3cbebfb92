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
from typing import Any, Callable, Mapping

from . import system
from .polling import Polling, Readings, Tool, number
from .recording import Column, Counting, Monitor, Recording
from .wire import Message

_RAPL_EVERY_S = 30.0  # at most, so that a counter cannot go round unseen
_IPMI_EVERY_S = 2.0
_KWOLLECT_WAIT_S = 15.0
_KWOLLECT_WINDOW_S = 600
_TIME = re.compile(r"(\d+)-(\d+)-(\d+)T(\d+):(\d+):(\d+)(\.\d+)?(?:Z|([-+])(\d\d):?(\d\d))")


def _named(source: str, leads: bool) -> list[Column]:
    """The source that `leads` gives the run's `power_w` too."""
    return [(name, None, "W") for name in (f"{source}_power_w", *["power_w"] * leads)]


def _zones() -> dict[str, str]:
    """Each zone that counts, with its series. `core` and `uncore` are inside a package, and mmio zones repeat one."""
    names = {
        zone: system.read(f"{zone}/name").decode().strip()
        for zone in system.matching("/sys/class/powercap/intel-rapl:*")
    }
    kinds = {zone: name.partition("-")[0] for zone, name in names.items()}
    return {zone: kind for zone, kind in kinds.items() if kind in ("package", "dram", "psys")}


class Rapl(Counting):
    source = "RAPL"

    def __init__(self, settings: Message, recording: Recording, leads: bool, sudo: list[str]) -> None:
        super().__init__(settings, recording)
        self.every_s = min(self.every_s, _RAPL_EVERY_S)
        self.due_s = self.every_s / 2
        self._zones, self._leads = _zones(), leads
        self._before: list[int | None] = []
        self._files = [f"{zone}/energy_uj" for zone in self._zones]
        self._sudo = sudo if None in map(system.number, self._files) else []
        self._ranges = [system.number(f"{zone}/max_energy_range_uj") for zone in self._zones]

    def problem(self) -> str | None:
        if not self._zones:
            return "the host has no RAPL"
        if None in self._counts():
            return "only root may read RAPL: give the site `sudo: true`, or make its energy_uj files readable"
        return None

    def _counts(self) -> list[int | None]:
        if not self._sudo:
            return [system.number(name) for name in self._files]
        try:
            command = [*self._sudo, "cat", *map(system.path, self._files)]
            words = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=3).stdout.split()
        except (OSError, subprocess.TimeoutExpired):
            words = []
        whole = len(words) == len(self._files) and all(map(bytes.isdigit, words))
        return [int(word) for word in words] if whole else [None for _ in self._files]

    def rates(self, span_s: float) -> dict[Column, float | None]:
        before, self._before = self._before, self._counts()
        watts: dict[str, float] = {}
        for kind, old, new, size in zip(self._zones.values(), before, self._before, self._ranges):
            if old is None or new is None or (new < old and not size):
                self.fault("a RAPL counter could not be read, or went round and its range is unknown")
                watts[kind] = math.nan
            else:
                watts[kind] = watts.get(kind, 0) + (new - old + (size or 0) * (new < old)) / 1e6 / span_s
        found: dict[Column, float | None] = {}
        for kind, value in watts.items():
            columns = _named("rapl", self._leads) if kind == "package" else _named(f"rapl_{kind}", False)
            # A counter that stands still is not there, as in many virtual machines; or the span was a moment.
            if value or span_s > 0.05:
                found.update(dict.fromkeys(columns, round(value, 6) if value > 0 else None))
            if not value and span_s > 0.05 and kind == "package":
                self.fault("the RAPL counters stand still")
        return found


def _dcmi(text: str) -> float | None:
    match = re.search(r"Instantaneous power reading:\s*(\S+) Watts", text)
    return number(match[1]) if match and "deactivated" not in text else None


def _sensors(text: str) -> float | None:
    """Their names vary by maker, and the largest is the whole host's."""
    return max(map(float, re.findall(r"\|\s*([0-9]+(?:\.[0-9]+)?) Watts\s*\|\s*(?!ns)\w", text)), default=None)


def _ipmi_problem(sudo: list[str], base: Mapping[str, str]) -> str | None:
    if not shutil.which("ipmitool", path=base.get("PATH")):
        return "there is no ipmitool"
    devices = [f"/dev/{os.path.basename(name)}" for name in system.matching("/sys/class/ipmi/ipmi*")]
    if devices and not sudo and not any(os.access(name, os.R_OK | os.W_OK) for name in devices):
        return f"only root may ask IPMI: give the site `sudo: true`, or get access to {devices[0]}"
    return None


def _ipmi(settings: Message, recording: Recording, leads: bool, sudo: list[str], base: Mapping[str, str]) -> Monitor:
    sudo = sudo if os.geteuid() else []

    def tool(words: str, watts: Callable[[str], float | None]) -> Tool:
        def parse(text: str) -> Readings:
            return dict.fromkeys(_named("ipmi", leads), watts(text) or None)

        return Tool([*sudo, "ipmitool", *words.split()], parse, "ipmitool", base)

    tools = [tool("dcmi power reading", _dcmi), tool("sdr list", _sensors)]
    return Polling({"every_s": _IPMI_EVERY_S, **settings}, recording, tools)


def _grid5000_api() -> str | None:
    match = re.fullmatch(r"[\w-]+\.(\w+)\.grid5000\.fr", socket.gethostname())
    return match and f"https://api.grid5000.fr/stable/sites/{match[1]}"


class Kwollect(Monitor):
    """The site records by itself, so there is nothing to do until the run is over."""

    source = "Kwollect"

    def __init__(self, settings: Message, recording: Recording, leads: bool, api: str) -> None:
        super().__init__(settings, recording)
        self._api, self._metric = api, settings.get("metric") or "wattmetre_power_watt"
        self._columns = tuple(_named("kwollect", leads))
        self.every_s, self.due_s = 5.0 if self._metric.startswith("bmc") else 1.0, math.inf

    def fetch(self, start: float, window_s: float, pause: Callable[[float], bool]) -> None:
        """The last samples appear late. `pause` returns false when we should wait no longer."""
        outlets: dict[float, dict[str, float | None]] = {}
        # From a little earlier, or a short run could not tell a node with no meter from one that is yet to report.
        asked, end, deadline = start - self.every_s, start + window_s, time.monotonic() + _KWOLLECT_WAIT_S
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
            advice = ". Try `metric: bmc_node_power_watt`" * (not self._metric.startswith("bmc"))
            self.fault(f"Kwollect has no {self._metric} for this node{advice}")
        elif not moments:
            self.fault(f"a run fell between two of Kwollect's samples, which are {self.every_s:g} s apart")
        elif max(b - a for a, b in zip([start, *moments], [*moments, end])) > 3 * self.every_s:
            self.fault("Kwollect has no samples for a part of a run")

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
    sudo, asked = ["sudo", "-n"] * may_sudo, settings.get("sources")
    api = settings.get("api") or _grid5000_api()
    found: list[Monitor] = []
    problems = []
    for source in asked or (["kwollect"] if settings.keys() & {"api", "metric"} else ["rapl", "ipmi", "kwollect"]):
        leads, problem = not asked or source == asked[0], None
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
