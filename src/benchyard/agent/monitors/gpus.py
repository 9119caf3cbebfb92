"""The monitor `gpu`: it asks a vendor's tool, and keeps the readings of the devices that a run was given."""

from __future__ import annotations

import functools
import os
import shutil
from typing import TYPE_CHECKING, Callable, Iterable, Mapping, Sequence

from ..system import kfd, nvidia
from ..system.vendors import VENDORS, Vendor, named
from . import amd
from .gpu_output import LAYOUTS, MIB, Card
from .recording import Readings, SeriesKey
from .sampler import AttributionError, MonitorContext, Sampler
from .tools import Parse, Tool, ToolSampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

_MIG = "the run has a MIG slice, and nvidia-smi has load, memory and power only for the whole card"


def samplers(settings: MonitorSettings, context: MonitorContext) -> list[Sampler]:
    """One, or none if nothing can be measured."""
    fault = functools.partial(context.recording.fault, settings["name"])
    tools = []
    try:
        for vendor_name in _vendors_to_try(context.gpu_vendor, context.run_environment):
            tools += _tools(vendor_name, context, fault)
    except AttributionError as error:
        fault(str(error))
        return []
    if not tools:
        programs = dict.fromkeys(vendor.tools[0].program for vendor in VENDORS.values())
        fault(f"the run has no GPU, or none of {', '.join(programs)} is on the PATH")
        return []
    return [ToolSampler(settings, context.recording, tools)]


def _vendors_to_try(host_vendor: str | None, variables: Mapping[str, str]) -> list[str]:
    """The host's vendor, after any other whose devices the run chooses instead."""

    def is_chosen(name: str) -> bool:
        return any(variable in variables for variable in (VENDORS[name].variable, *VENDORS[name].narrowers))

    if host_vendor is None:
        return list(VENDORS)
    if is_chosen(host_vendor):
        return [host_vendor]
    return [*filter(is_chosen, VENDORS), host_vendor]


def _tools(vendor_name: str, context: MonitorContext, fault: Callable[[str], None]) -> list[Tool]:
    """The vendor's tools that the host has. None, if the run has none of its devices."""
    vendor = VENDORS[vendor_name]
    environment = _tool_environment(vendor, context.environment)
    given = _given_devices(vendor, {**context.site_devices, **context.run_environment})
    if given == []:
        return []
    found: list[Tool] = []
    for tool in vendor.tools:
        path = shutil.which(tool.program, path=environment.get("PATH"))
        if not path:
            continue
        if vendor_name == "NVIDIA" and given:
            _check_nvidia(given, context.run_environment, environment)
        if vendor_name == "AMD":
            parse = _amd_parser(path, tool.layout, given, environment, fault)
        else:
            parse = functools.partial(readings, tool.layout, given)
        found.append(Tool(tool.command.split(), parse, tool.program, environment))
    for index, earlier in enumerate(found[:-1]):
        found[index] = earlier._replace(parse=functools.partial(_only_with_load_and_power, earlier.parse))
    return found


def _tool_environment(vendor: Vendor, host_environment: Mapping[str, str]) -> dict[str, str]:
    """Without the choice of devices, by which some tools would number them anew."""
    environment = {name: value for name, value in host_environment.items() if not name.endswith("_VISIBLE_DEVICES")}
    if os.path.isdir(vendor.home):
        for name, folder in (("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")):
            environment[name] = os.pathsep.join(filter(None, [environment.get(name), f"{vendor.home}/{folder}"]))
    return environment


def _given_devices(vendor: Vendor, variables: Mapping[str, str]) -> list[str] | None:
    """The devices that the variables choose. None if they make no choice."""
    given = _first_choice([vendor.variable], variables)
    narrowed = _first_choice(vendor.narrowers, variables)
    if given is None:
        return narrowed
    if not narrowed:
        return given
    given_by_index = {str(index): name for index, name in enumerate(given)}
    if all(word in given_by_index for word in narrowed):
        return [given_by_index[word] for word in narrowed]
    if not any(map(str.isdigit, narrowed)):
        return narrowed
    return given  # a scheduler has put the host's numbers in both


def _first_choice(names: Sequence[str], variables: Mapping[str, str]) -> list[str] | None:
    for name in names:
        if name in variables:
            return named(variables[name])
    return None


def _check_nvidia(given: Sequence[str], variables: Mapping[str, str], environment: Mapping[str, str]) -> None:
    if any(name.startswith("MIG-") for name in given):
        raise AttributionError(_MIG)
    if VENDORS["NVIDIA"].variable in variables and not nvidia.numbers_agree(given, variables, environment):
        raise AttributionError(nvidia.UNKNOWN_ORDER)


def _amd_parser(
    program: str, layout: str, given: Sequence[str] | None, environment: Mapping[str, str], fault: Callable[[str], None]
) -> Parse:
    topology = kfd.topology()
    if not topology.nodes and not topology.has_hidden:
        return functools.partial(readings, layout, given)  # with no KFD, there is no other order than the tool's
    listed = amd.listing(program, topology, environment) if layout == "amd" else []

    def parse(text: str) -> Readings:
        return _as_readings(amd.cards_of_run(LAYOUTS[layout](text), listed, topology, given, fault))

    return parse


def _only_with_load_and_power(parse: Parse, text: str) -> Readings:
    """Nothing without them, so that the vendor's next tool is tried: an unknown version may have renamed them."""
    found = parse(text)
    names = {column.name for column, value in found.items() if value is not None}
    return found if {"gpu_percent", "gpu_power_w"} <= names else {}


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
    return name == card.id or (len(name) > len("GPU-") and card.uuid.startswith(name))


def _as_readings(cards: Iterable[Card]) -> Readings:
    found: Readings = {}
    for card in cards:
        if card.sliced:
            raise AttributionError(_MIG)
        used_bytes = None
        used_percent = None
        if card.used_mib is not None:
            used_bytes = round(card.used_mib * MIB)
            if card.total_mib:
                used_percent = 100 * card.used_mib / card.total_mib
        found[SeriesKey("gpu_percent", card.id, "%")] = card.percent
        found[SeriesKey("gpu_memory_bytes", card.id, "B")] = used_bytes
        found[SeriesKey("gpu_memory_percent", card.id, "%")] = used_percent
        found[SeriesKey("gpu_power_w", card.id, "W")] = card.power_w
        found[SeriesKey("gpu_temperature_c", card.id, "°C")] = card.temperature_c
    return found
