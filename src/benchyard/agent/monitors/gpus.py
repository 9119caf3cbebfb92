"""The gpu monitor: it asks a vendor's tool, and keeps the readings of the devices that a run was given."""

from __future__ import annotations

import functools
import os
import shutil
from typing import Callable, Iterable, Mapping, Sequence

from ..protocol.wire import Message
from ..system import kfd, nvidia
from ..system.vendors import VENDORS, Vendor, named
from . import amd
from .gpu_output import LAYOUTS, MIB, Card
from .polling import AttributionError, Polling, Readings, Tool
from .recording import Monitor, Recording

_MIG = "the run has a MIG slice, and nvidia-smi has load, memory and power only for the whole card"
Parse = Callable[[str], Readings]


def readings(layout: str, given: Sequence[str] | None, text: str) -> Readings:
    """For a tool that numbers devices as the run does. `given` are indices, or the starts of UUIDs; None is all."""
    cards = LAYOUTS[layout](text)
    if given is None or not cards:
        return _as_readings(cards)
    chosen = [card for card in cards if any(_is_named(card, name) for name in given)]
    unlisted = [name for name in given if not any(_is_named(card, name) for card in cards)]
    if not chosen:
        raise AttributionError(f"the run has the device {unlisted[0]}, which the vendor's tool does not list")
    if layout == "csv":
        # A gap, so that no total leaves it out. Other vendors' devices are counted in /dev, which may have too many.
        chosen += map(Card, unlisted)
    return _as_readings(chosen)


def _is_named(card: Card, name: str) -> bool:
    return name == card.id or (len(name) > 4 and card.uuid.startswith(name))


def _as_readings(cards: Iterable[Card]) -> Readings:
    found: Readings = {}
    for card in cards:
        if card.sliced:
            raise AttributionError(_MIG)
        used = card.used_mib
        total = card.total_mib
        found["gpu_percent", card.id, "%"] = card.percent
        found["gpu_memory_bytes", card.id, "B"] = None if used is None else round(used * MIB)
        found["gpu_memory_percent", card.id, "%"] = 100 * used / total if total and used is not None else None
        found["gpu_power_w", card.id, "W"] = card.power_w
        found["gpu_temperature_c", card.id, "°C"] = card.temperature_c
    return found


def _environment(vendor: Vendor, base: Mapping[str, str]) -> dict[str, str]:
    """Without the choice of devices, by which some tools would number them anew."""
    found = {name: value for name, value in base.items() if not name.endswith("_VISIBLE_DEVICES")}
    if os.path.isdir(vendor.home):
        for name, folder in (("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")):
            found[name] = os.pathsep.join(filter(None, [found.get(name), f"{vendor.home}/{folder}"]))
    return found


def _given(vendor: Vendor, variables: Mapping[str, str]) -> list[str] | None:
    """None if the variables make no choice."""
    given = named(variables[vendor.variable]) if vendor.variable in variables else None
    narrower = next((named(variables[name]) for name in vendor.narrowers if name in variables), None)
    if given is None:
        return narrower
    if not narrower:
        return given
    among = {str(index): name for index, name in enumerate(given)}
    if all(word in among for word in narrower):
        return [among[word] for word in narrower]
    if not any(map(str.isdigit, narrower)):
        return narrower
    return given  # a scheduler has put the host's numbers in both


def _vendors(known: str | None, variables: Mapping[str, str]) -> list[str]:
    """The host's vendor, after any other whose devices the run chooses instead."""

    def is_chosen(name: str) -> bool:
        return any(variable in variables for variable in (VENDORS[name].variable, *VENDORS[name].narrowers))

    if known is None:
        return list(VENDORS)
    if is_chosen(known):
        return [known]
    return [*filter(is_chosen, VENDORS), known]


def _check_nvidia(given: Sequence[str], variables: Mapping[str, str], environment: Mapping[str, str]) -> None:
    if any(name.startswith("MIG-") for name in given):
        raise AttributionError(_MIG)
    if VENDORS["NVIDIA"].variable in variables and not nvidia.are_known(given, variables, environment):
        raise AttributionError(nvidia.UNKNOWN_ORDER)


def _amd_parser(
    program: str, layout: str, given: Sequence[str] | None, environment: Mapping[str, str], fault: Callable[[str], None]
) -> Parse:
    topology = kfd.topology()
    if not topology.nodes and not topology.has_hidden:
        return functools.partial(readings, layout, given)  # with no KFD, there is no other order than the tool's
    listed = amd.listing(program, topology, environment) if layout == "amd" else []
    return lambda text: _as_readings(amd.charged(LAYOUTS[layout](text), listed, topology, given, fault))


def _with_load_and_power(parse: Parse, text: str) -> Readings:
    """Or nothing, so that the vendor's other tool is tried: a version that we do not know may have renamed them."""
    found = parse(text)
    names = {name for (name, _, _), value in found.items() if value is not None}
    return found if {"gpu_percent", "gpu_power_w"} <= names else {}


def _tools(
    name: str, base: Mapping[str, str], site: Mapping[str, str], own: Mapping[str, str], fault: Callable[[str], None]
) -> list[Tool]:
    vendor = VENDORS[name]
    environment = _environment(vendor, base)
    given = _given(vendor, {**site, **own})
    if given == []:
        return []
    found: list[Tool] = []
    for command, layout in vendor.tools:
        argv = command.split()
        program = shutil.which(argv[0], path=environment.get("PATH"))
        if not program:
            continue
        if name == "NVIDIA" and given:
            _check_nvidia(given, own, environment)
        if name == "AMD":
            parse = _amd_parser(program, layout, given, environment, fault)
        else:
            parse = functools.partial(readings, layout, given)
        if found:
            found[-1] = found[-1]._replace(parse=functools.partial(_with_load_and_power, found[-1].parse))
        found.append(Tool(argv, parse, argv[0], environment))
    return found


def monitors(
    settings: Message, recording: Recording, order: Message, base: Mapping[str, str], variables: Mapping[str, str]
) -> list[Monitor]:
    """One, or none if nothing can be measured. `variables` are the run's."""
    fault = functools.partial(recording.fault, settings["name"])
    tools = []
    try:
        for name in _vendors(order["gpu_vendor"], variables):
            tools += _tools(name, base, order["site_devices"], variables, fault)
    except AttributionError as error:
        fault(str(error))
        return []
    if not tools:
        programs = dict.fromkeys(vendor.tools[0][0].split()[0] for vendor in VENDORS.values())
        fault(f"the run has no GPU, or none of {', '.join(programs)} is on the PATH")
        return []
    return [Polling(settings, recording, tools)]
