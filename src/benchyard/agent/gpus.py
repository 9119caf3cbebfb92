"""The gpu monitor: what the vendors' tools print, as readings for the devices that a run was given."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
from typing import Any, Callable, Collection, Mapping, NamedTuple

from .polling import Readings, Tool, number
from .vendors import VENDORS, Vendor

_MIB = 1 << 20


class Card(NamedTuple):
    id: str
    percent: float | None
    used_mib: float | None
    total_mib: float | None
    power_w: float | None
    temperature_c: float | None
    uuid: str = ""


def _csv(text: str) -> list[Card]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    return [
        Card(row[0], number(row[6]), number(row[4]), number(row[5]), number(row[3]), number(row[2]), row[1])
        for row in rows
        if len(row) == 7 and row[0].isdigit()
    ]


def _found(pattern: str, text: str) -> float | None:
    match = re.search(pattern, text)
    return number(match[1]) if match else None


def _boxes(text: str) -> list[Card]:
    """Two rows for each card. Their layouts vary by version, so values are known by their units."""
    cards, paired = [], set()
    for index, upper, lower in re.findall(r"(?m)^\|\s*(\d+)\s(.*)\n\|(.*/.*MiB.*)", text):
        cards.append(
            Card(
                index,
                _found(r"\|\s*([\d.]+) ?%", upper.rstrip("| ") + lower),  # not the fan, which begins the lower row
                _found(r"(\d+)(?: ?MiB)? ?/ *\d+ ?MiB", lower),
                _found(r"/ *(\d+) ?MiB", lower),
                _found(r"(?:^|[^/\s])\s*(?<![\d.])([\d.]+) ?W\b", lower),  # not the cap, which follows a slash
                _found(r"([\d.]+)C\b", lower),
            )
        )
        paired.update([index] if re.search(r"MLU370-X8|BI-V150", upper) else [])
    return _boards_shared_out(cards, paired)


def _boards_shared_out(cards: list[Card], paired: Collection[str]) -> list[Card]:
    """Where two chips are on one board, one or both show the board's power. Each is charged half."""
    board_w = {int(card.id) // 2: card.power_w for card in cards if card.id in paired and card.power_w}
    halves = {board: watts / 2 for board, watts in board_w.items() if watts}
    return [card._replace(power_w=halves.get(int(card.id) // 2)) if card.id in paired else card for card in cards]


def _columns(text: str) -> list[Card]:
    cards, paired = [], set()
    for row in (row for row in map(str.split, text.splitlines()) if len(row) > 20 and row[2].isdigit()):
        power = number(row[8])
        if "K200" in row[21:]:
            power = power and power / 1000
            paired.add(row[2])
        cards.append(Card(row[2], number(row[19]), number(row[17]), number(row[18]), power, number(row[4])))
    return _boards_shared_out(cards, paired)


def _document(text: str) -> Any:
    """Warnings may stand around it."""
    start = re.search(r"(?m)^\s*(?=\{|\[\s*\{)", text)
    return json.JSONDecoder().raw_decode(text, start.end())[0] if start else {}


def _amd(text: str) -> list[Card]:
    def value(entry: Any, section: str, *names: str) -> float | None:
        part = entry.get(section) if isinstance(entry.get(section), dict) else {}
        found = (number(each.get("value") if isinstance(each, dict) else each) for each in map(part.get, names))
        return next((each for each in found if each is not None), None)

    document = _document(text)
    return [
        Card(
            str(entry["gpu"]),
            value(entry, "usage", "gfx_activity"),
            value(entry, "mem_usage", "used_vram"),
            value(entry, "mem_usage", "total_vram"),
            value(entry, "power", "socket_power"),
            value(entry, "temperature", "edge", "hotspot"),
        )
        for entry in (document["gpu_data"] if isinstance(document, dict) else document)
    ]


def _rocm(text: str) -> list[Card]:
    def value(entry: Mapping[str, str], *endings: str, per: int = 1) -> float | None:
        found = (number(entry[key]) for ending in endings for key in entry if key.endswith(ending))
        return next((each / per for each in found if each is not None), None)

    return [
        Card(
            name[4:],
            value(entry, "GPU use (%)"),
            value(entry, "VRAM Total Used Memory (B)", per=_MIB),
            value(entry, "VRAM Total Memory (B)", per=_MIB),
            value(entry, "Graphics Package Power (W)"),
            value(entry, "(Sensor edge) (C)", "(Sensor junction) (C)"),
        )
        for name, entry in _document(text).items()
        if name.startswith("card")
    ]


LAYOUTS: dict[str, Callable[[str], list[Card]]] = {
    "csv": _csv,
    "boxes": _boxes,
    "columns": _columns,
    "amd": _amd,
    "rocm": _rocm,
}


def readings(layout: str, given: Collection[str] | None, text: str) -> Readings:
    """`given` are indices, or the beginnings of UUIDs; None is all."""
    found: Readings = {}
    for card in LAYOUTS[layout](text):
        if given is None or any(one == card.id or (len(one) > 4 and card.uuid.startswith(one)) for one in given):
            used, total = card.used_mib, card.total_mib
            found["gpu_percent", card.id, "%"] = card.percent
            found["gpu_memory_bytes", card.id, "B"] = None if used is None else round(used * _MIB)
            found["gpu_memory_percent", card.id, "%"] = 100 * used / total if total and used is not None else None
            found["gpu_power_w", card.id, "W"] = card.power_w
            found["gpu_temperature_c", card.id, "°C"] = card.temperature_c
    return found


def _environment(vendor: Vendor, base: Mapping[str, str]) -> dict[str, str]:
    """Without the choice of devices, by which some tools would number them anew."""
    found = {name: value for name, value in base.items() if not name.endswith("_VISIBLE_DEVICES")}
    for name, folder in (("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")) if os.path.isdir(vendor.home) else ():
        found[name] = os.pathsep.join(filter(None, [found.get(name), f"{vendor.home}/{folder}"]))
    return found


def _given(vendor: Vendor, variables: Mapping[str, str]) -> list[str] | None:
    given: list[str] | None = None
    for chosen in (variables[name] for name in (vendor.variable, vendor.narrower) if name in variables):
        words = [word.strip() for word in chosen.split(",")]
        among = dict(zip(map(str, range(len(given))), given)) if given else {}
        given = [among[word] for word in words] if set(words) <= among.keys() else given or words
    return given


def tools(known: str | None, base: Mapping[str, str], variables: Mapping[str, str]) -> list[Tool]:
    """The host's tools, those of the `known` vendor first. `variables` are the run's."""
    found = []
    for name in sorted(VENDORS, key=lambda name: name != known):
        vendor = VENDORS[name]
        environment, given = _environment(vendor, base), _given(vendor, variables)
        for command, layout in vendor.tools if given is None or set(given) - {"", "-1", "NoDevFiles"} else ():
            argv = command.split()
            if shutil.which(argv[0], path=environment.get("PATH")):
                found.append(Tool(argv, functools.partial(readings, layout, given), argv[0], environment))
    return found


def missing() -> str:
    programs = dict.fromkeys(vendor.tools[0][0].split()[0] for vendor in VENDORS.values())
    return f"the run has no GPU, or none of {', '.join(programs)} is on the PATH"
