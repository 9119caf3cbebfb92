"""What the vendors' tools print about their cards."""

from __future__ import annotations

import json
import re
from typing import Any, Callable, Collection, Mapping, NamedTuple

from .polling import number

MIB = 1 << 20


class Card(NamedTuple):
    """One device as a tool sees it, under the tool's own number."""

    id: str
    percent: float | None = None
    used_mib: float | None = None
    total_mib: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    uuid: str = ""
    sliced: bool = False  # NVIDIA's MIG has divided it, and the readings are those of all its slices
    second_die: bool = False  # the other die of its AMD board shows the power of both
    # What tells which of the kernel's nodes an AMD device is:
    gpu_id: float | None = None
    node: float | None = None
    address: str = ""


def _csv(text: str) -> list[Card]:
    cards = []
    for line in text.splitlines():
        row = [cell.strip() for cell in line.split(",")]
        if len(row) != 7 or not row[0].isdigit():
            continue
        index, uuid, temperature, power, used, total, percent = row
        # The owner of a slice may not see the whole card's memory.
        sliced = "Insufficient Permissions" in total and number(percent) is None
        cards.append(
            Card(index, number(percent), number(used), number(total), number(power), number(temperature), uuid, sliced)
        )
    return cards


def _found(pattern: str, text: str) -> float | None:
    match = re.search(pattern, text)
    return number(match[1]) if match else None


def _boxes(text: str) -> list[Card]:
    """Two rows for each card. Their layouts vary by version, so values are known by their units."""
    cards = []
    paired = set()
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
    cards = []
    paired = set()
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


def _address(text: object) -> str:
    match = re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f]", str(text).lower())
    return match[0] if match else ""


def _amd(text: str) -> list[Card]:
    """Reads both `amd-smi metric` and `amd-smi list`. Later names of a value are those of ROCm 6.0 and before."""

    def value(entry: Any, section: str, *names: str) -> float | None:
        part = entry.get(section) if isinstance(entry.get(section), dict) else {}
        found = (number(each.get("value") if isinstance(each, dict) else each) for each in map(part.get, names))
        return next((each for each in found if each is not None), None)

    document = _document(text)
    return [
        Card(
            str(entry["gpu"]),
            value(entry, "usage", "gfx_activity", "gfx_usage"),
            value(entry, "mem_usage", "used_vram"),
            value(entry, "mem_usage", "total_vram"),
            value(entry, "power", "socket_power", "current_power", "average_socket_power"),
            value(entry, "temperature", "edge", "hotspot"),
            gpu_id=number(entry.get("kfd_id")),
            node=number(entry.get("node_id")),
            address=_address(entry.get("bdf")),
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
            value(entry, "VRAM Total Used Memory (B)", per=MIB),
            value(entry, "VRAM Total Memory (B)", per=MIB),
            value(entry, "Graphics Package Power (W)"),
            value(entry, "(Sensor edge) (C)", "(Sensor junction) (C)"),
            second_die=any("Secondary die" in str(each) for each in entry.values()),
            gpu_id=value(entry, "GUID"),
            node=value(entry, "Node ID"),
            address=_address(entry.get("PCI Bus")),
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
