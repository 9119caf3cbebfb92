"""The keys about a host's state during a run: `monitors` and `tune`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode, items_of
from benchyard.campaign.field_types import (
    Arguments,
    Either,
    Fixed,
    ListOf,
    Pattern,
    Record,
    Schema,
    Script,
    Text,
    Word,
    checked,
    one_of,
)
from benchyard.errors import InputError, shorten, unknown
from benchyard.model.monitors import BUILT_IN, POWER_SOURCES, units
from benchyard.model.plan import Monitor
from benchyard.text import hostlist, quantities
from benchyard.text.values import Value, spell

_SHORTEST_INTERVAL_S = 0.01
_KILOHERTZ = {"khz": 1, "mhz": 1e3, "ghz": 1e6}


def url(value: Value) -> str:
    if not re.fullmatch(r"https?://[!-~]+", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is not an address that begins with https://.')
    return spell(value).rstrip("/")


def _interval(value: Value) -> float:
    if (seconds := quantities.duration(value)) < _SHORTEST_INTERVAL_S:
        raise ValueError("the shortest interval is 10ms.")
    return seconds


def _own_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,79}", name):
        raise ValueError(f'"{shorten(name)}" cannot be the name of a monitor. Use letters, digits and _.')
    if units([Monitor(name, run="-")]).keys() & units(map(Monitor, BUILT_IN)).keys():
        raise ValueError(f'the name "{name}" is taken by benchyard. Choose another, such as "my_{name}".')


_EVERY = {"every": (Text(_interval), "The time between samples. Default: 1s.")}
_SETTINGS = {
    **dict.fromkeys(BUILT_IN, Record(_EVERY)),
    "power": Record(
        {
            **_EVERY,
            "source": (ListOf(one_of(*POWER_SOURCES)), "Where to read it; the first gives energy_j. Default: any one."),
            "api": (Text(url), "For kwollect: the site's address in the Grid'5000 API. Default: by the host's name."),
            "metric": (Text(), "For kwollect: its name for the reading. Default: wattmetre_power_watt."),
        }
    ),
}
_OWN = Record(
    {
        "run": (Either(Script(), Arguments(Word())), "A command that prints readings, and ends or goes on."),
        "regex": (Pattern(), "Finds a reading in a line. A group named `device` tells devices apart."),
        "unit": (Text(), "The unit to show. With W, the run also gets an energy."),
        **_EVERY,
    }
)


class Monitors:
    """A list of names, and of names with settings. It is read as one mapping from name to settings."""

    def read(self, node: Node, key: str) -> Any:
        found: dict[str, Any] = {}
        for item in items_of(node):
            if isinstance(item, ListNode):
                raise InputError("write `monitors` like [cpu, memory, {gpu: {every: 200ms}}].", item.place)
            entries = item.entries if isinstance(item, MapNode) else {Fixed().read(item, key): None}
            for written, settings in entries.items():
                place = item.keys[written] if isinstance(item, MapNode) else item.place
                name = written.lower() if written.lower() in BUILT_IN else written
                bare = settings is None or (isinstance(settings, ScalarNode) and settings.is_null)
                if name in found:
                    raise InputError(f'the monitor "{name}" is listed twice. Keep one.', place)
                if name in BUILT_IN:
                    found[name] = {} if settings is None or bare else _SETTINGS[name].read(settings, name)
                elif isinstance(settings, MapNode) and "run" in settings.entries:
                    checked(_own_name, name, place)
                    found[name] = _OWN.read(settings, name)
                elif name in _OWN.fields:
                    raise InputError(
                        f"`{name}` belongs under a monitor's name, as in {{gpu: {{every: 200ms}}}}.", place
                    )
                else:
                    raise InputError(f"{unknown('monitor', name, BUILT_IN)} One of your own needs a `run`.", place)
        return found

    def schema(self) -> Schema:
        settings = {name: {"anyOf": [field_type.schema(), {"type": "null"}]} for name, field_type in _SETTINGS.items()}
        named = {"type": "object", "properties": settings, "additionalProperties": _OWN.schema()}
        item = {"anyOf": [{"enum": list(BUILT_IN)}, named]}
        return {"anyOf": [{"type": "array", "items": item}, item]}


def monitors(expanded: Mapping[str, Mapping[str, Any]], has_service: bool = False) -> tuple[Monitor, ...]:
    return tuple(
        Monitor(
            name,
            settings.get("every"),
            tuple(run) if isinstance(run := settings.get("run"), list) else run,
            regex=settings.get("regex"),
            unit=settings.get("unit"),
            sources=tuple(dict.fromkeys(settings.get("source", ()))),
            api=settings.get("api"),
            metric=settings.get("metric"),
            with_service=has_service and name == "process",
        )
        for name, settings in expanded.items()
    )


def _or_unchanged(convert: Any) -> Text:
    """So that a sweep can have points that leave a setting alone."""
    return Text(lambda value: None if spell(value).lower() in ("", "unchanged") else convert(value))


def _frequency(value: Value) -> int | str:
    """In kHz, as the kernel has it."""
    text = spell(value).strip().lower()
    if text in ("min", "max"):
        return text
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([kmg]hz)", text)
    if not match or not float(match[1]):
        raise ValueError(
            f'"{shorten(spell(value))}" is not a frequency. Write it like 2.4GHz or 800MHz, or min or max.'
        )
    return round(float(match[1]) * _KILOHERTZ[match[2]])


def _governor(value: Value) -> str:
    if not re.fullmatch(r"\w{1,15}", spell(value), re.ASCII):
        raise ValueError(f'"{shorten(spell(value))}" is not the name of a governor, such as performance.')
    return spell(value).lower()


def _pause(value: Value) -> float:
    return 0.0 if re.fullmatch(r"0+ ?(ms|s)?", spell(value)) else quantities.duration(value)


def _where_to_drop(value: Value) -> bool | list[str]:
    return _hosts(value) if isinstance(value, tuple) else quantities.boolean(value)


def _hosts(names: Sequence[Value]) -> list[str]:
    return hostlist.expand(list(map(spell, names))) if names else []


TUNE = Record(
    {
        "governor": (_or_unchanged(_governor), "The cpufreq governor, such as performance."),
        "frequency": (_or_unchanged(_frequency), "A fixed frequency for every CPU, such as 2.4GHz; or min, or max."),
        "turbo": (_or_unchanged(quantities.boolean), "Whether CPUs may boost."),
        "drop_caches": (
            Either(_or_unchanged(_where_to_drop), ListOf(Word(lambda value: _hosts([value])))),
            "Drop the page cache on the run's hosts; with a list, on those hosts too.",
        ),
        "settle": (_or_unchanged(_pause), "How long to wait between tuning and the run."),
    }
)


def tune(expanded: Mapping[str, Any]) -> dict[str, Any]:
    """Only what is to be done. `also_drop_on` has the other hosts whose caches are dropped."""
    wanted = {name: value for name, value in expanded.items() if value or (name == "turbo" and value is not None)}
    if isinstance(listed := wanted.get("drop_caches"), list):
        hosts = []
        for item in listed:
            hosts += item if isinstance(item, list) else [item]
        wanted.update(drop_caches=True, also_drop_on=list(dict.fromkeys(hosts)))
    return wanted
