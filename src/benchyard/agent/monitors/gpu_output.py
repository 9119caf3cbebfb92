"""Parsing what the vendors' tools print about their cards. `LAYOUTS` has a parser for each form of output."""

from __future__ import annotations

import csv
import json
import re
from typing import Any, Callable, Collection, Mapping, NamedTuple

from .numerals import number

MIB = 1 << 20


class Card(NamedTuple):
    """One device as a tool sees it, under the tool's own number."""

    id: str
    percent: float | None = None  # of the time in which it was busy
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
    """nvidia-smi's answer to the query in `system.vendors`. Other lines are its warnings."""
    try:
        rows = list(csv.reader(text.splitlines(), quoting=csv.QUOTE_NONE))
    except csv.Error as error:
        raise ValueError(str(error)) from None
    cards = []
    for row in rows:
        if len(row) != 7 or not row[0].strip().isdigit():
            continue
        index, uuid, temperature, power, used, total, percent = map(str.strip, row)
        card = Card(
            id=index,
            percent=number(percent),
            used_mib=number(used),
            total_mib=number(total),
            power_w=number(power),
            temperature_c=number(temperature),
            uuid=uuid,
            # The owner of a slice may not see the whole card's memory.
            sliced="Insufficient Permissions" in total and number(percent) is None,
        )
        cards.append(card)
    return cards


def _search(pattern: str, text: str) -> float | None:
    match = re.search(pattern, text)
    return number(match[1]) if match else None


def _boxes(text: str) -> list[Card]:
    """A drawn table with two rows for each card. Its layout varies by version, so values are known by their units."""
    cards = []
    paired = set()
    for index, upper, lower in re.findall(r"(?m)^\|\s*(\d+)\s(.*)\n\|(.*/.*MiB.*)", text):
        card = Card(
            id=index,
            # Not the fan, which begins the lower row.
            percent=_search(r"\|\s*([\d.]+) ?%", upper.rstrip("| ") + lower),
            used_mib=_search(r"(\d+)(?: ?MiB)? ?/ *\d+ ?MiB", lower),
            total_mib=_search(r"/ *(\d+) ?MiB", lower),
            power_w=_search(r"(?:^|[^/\s])\s*(?<![\d.])([\d.]+) ?W\b", lower),  # not the cap, which follows a slash
            temperature_c=_search(r"([\d.]+)C\b", lower),
        )
        cards.append(card)
        if re.search(r"MLU370-X8|BI-V150", upper):
            paired.add(index)
    return _with_power_per_chip(cards, paired)


def _columns(text: str) -> list[Card]:
    """Kunlunxin's output for machines: a line of words for each card, which ends with its model."""
    cards = []
    paired = set()
    for line in text.splitlines():
        words = line.split()
        if len(words) <= 20 or not words[2].isdigit():
            continue
        card = Card(
            id=words[2],
            percent=number(words[19]),
            used_mib=number(words[17]),
            total_mib=number(words[18]),
            power_w=number(words[8]),
            temperature_c=number(words[4]),
        )
        if "K200" in words[21:]:
            paired.add(card.id)
            if card.power_w:
                card = card._replace(power_w=card.power_w / 1000)  # this model gives milliwatts
        cards.append(card)
    return _with_power_per_chip(cards, paired)


def _with_power_per_chip(cards: list[Card], paired: Collection[str]) -> list[Card]:
    """Where two chips are on one board, one or both show the board's power. Each is charged half."""
    half_w_by_board = {}
    for card in cards:
        if card.id in paired and card.power_w:
            half_w_by_board[int(card.id) // 2] = card.power_w / 2
    return [
        card._replace(power_w=half_w_by_board.get(int(card.id) // 2)) if card.id in paired else card for card in cards
    ]


def _document(text: str) -> Any:
    """The JSON in a tool's output. Warnings may stand around it."""
    start = re.search(r"(?m)^\s*(?=\{|\[\s*\{)", text)
    return json.JSONDecoder().raw_decode(text, start.end())[0] if start else {}


def _pci_address(text: object) -> str:
    match = re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f]", str(text).lower())
    return match[0] if match else ""


def _amd_value(entry: Any, section: str, *names: str) -> float | None:
    """The first of these names that has a number. Some versions give it with its unit."""
    values = entry.get(section)
    if not isinstance(values, dict):
        return None
    for name in names:
        value = values.get(name)
        found = number(value.get("value") if isinstance(value, dict) else value)
        if found is not None:
            return found
    return None


def _amd(text: str) -> list[Card]:
    """Both `amd-smi metric` and `amd-smi list`. Later names of a value are those of ROCm 6.0 and before."""
    document = _document(text)
    entries = document["gpu_data"] if isinstance(document, dict) else document
    return [
        Card(
            id=str(entry["gpu"]),
            percent=_amd_value(entry, "usage", "gfx_activity", "gfx_usage"),
            used_mib=_amd_value(entry, "mem_usage", "used_vram"),
            total_mib=_amd_value(entry, "mem_usage", "total_vram"),
            power_w=_amd_value(entry, "power", "socket_power", "current_power", "average_socket_power"),
            temperature_c=_amd_value(entry, "temperature", "edge", "hotspot"),
            gpu_id=number(entry.get("kfd_id")),
            node=number(entry.get("node_id")),
            address=_pci_address(entry.get("bdf")),
        )
        for entry in entries
    ]


def _rocm_value(entry: Mapping[str, str], *endings: str, divisor: int = 1) -> float | None:
    """The first number under a key with one of these endings. How a key begins varies by version."""
    for ending in endings:
        for key, value in entry.items():
            found = number(value) if key.endswith(ending) else None
            if found is not None:
                return found / divisor
    return None


def _rocm(text: str) -> list[Card]:
    """`rocm-smi --json`."""
    return [
        Card(
            id=name[len("card") :],
            percent=_rocm_value(entry, "GPU use (%)"),
            used_mib=_rocm_value(entry, "VRAM Total Used Memory (B)", divisor=MIB),
            total_mib=_rocm_value(entry, "VRAM Total Memory (B)", divisor=MIB),
            power_w=_rocm_value(entry, "Graphics Package Power (W)"),
            temperature_c=_rocm_value(entry, "(Sensor edge) (C)", "(Sensor junction) (C)"),
            second_die=any("Secondary die" in str(value) for value in entry.values()),
            gpu_id=_rocm_value(entry, "GUID"),
            node=_rocm_value(entry, "Node ID"),
            address=_pci_address(entry.get("PCI Bus")),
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
