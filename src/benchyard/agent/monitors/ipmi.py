"""The whole host's power, from what ipmitool prints."""

from __future__ import annotations

import re

from .polling import AttributionError, number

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


def dcmi_watts(text: str) -> float | None:
    """The state is ignored, since OpenBMC gives real watts while it says `deactivated`. Zero is no reading."""
    match = re.search(r"Instantaneous power reading:\s*(\S+) Watts", text)
    if not match:
        return None
    return number(match[1]) or None


def _words(name: str) -> set[str]:
    """`PSU1_PwrIn` has psu, 1, pwr and in."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name.replace("PIn", "PIN"))}


def _is_of_host(words: set[str]) -> bool:
    allowed = _HOST | _POWER | _AVERAGE | _INPUT
    if "total" in words:
        allowed |= _SUPPLY
    return bool(words) and words <= allowed


def _is_of_supply(words: set[str]) -> bool:
    """`Power1` is a supply's too. `PS1 Max Power` and `CPU1 Power` are not."""
    letters = {word for word in words if not word.isdigit()}
    if not letters or not letters <= _SUPPLY | _POWER | _AVERAGE | _INPUT | _OUTPUT:
        return False
    return bool(letters & _SUPPLY) or letters != words


class Sensors:
    """Reads one host's sensor list, call after call."""

    def __init__(self) -> None:
        self._most_supplies = 0

    def watts(self, text: str) -> float | None:
        """A sensor of the whole host, or else the sum over the supplies."""
        sensors = [(name.strip(), float(watts)) for name, watts in _WATTS.findall(text)]
        if not sensors:
            return None
        names = [name for name, _ in sensors]
        # Two sensors that are both called `Power` are of two parts.
        unique = [(_words(name), watts) for name, watts in sensors if names.count(name) == 1]
        of_host = [(words, watts) for words, watts in unique if watts and _is_of_host(words)]
        if of_host:
            current = [watts for words, watts in of_host if not words & _AVERAGE]
            return max(current or [watts for _, watts in of_host])
        supplies = _supplies(sensors)
        if not supplies:
            raise AttributionError(
                f"none of IPMI's sensors in watts is known to cover the whole host ({', '.join(names[:8])}). "
                "Read the right ones with a monitor of your own"
            )
        self._most_supplies = max(self._most_supplies, len(supplies))
        if len(supplies) < self._most_supplies:
            raise AttributionError("one of the host's power supplies gave IPMI no reading")
        return sum(supplies) or None


def _supplies(sensors: list[tuple[str, float]]) -> list[float]:
    """One value for each supply: its input if it has a sensor for that, and a current value before an average."""
    candidates: dict[str, list[tuple[bool, bool, float]]] = {}
    names = [name for name, _ in sensors]
    for row, (name, watts) in enumerate(sensors):
        words = _words(name)
        if _is_of_supply(words):
            # Some makers give all supplies one name, with no number.
            supply = "".join(sorted(filter(str.isdigit, words))) or f"unnumbered {names[:row].count(name)}"
            candidates.setdefault(supply, []).append((bool(words & _OUTPUT), bool(words & _AVERAGE), watts))
    numbered = {supply: found for supply, found in candidates.items() if supply.isdigit()}
    return [min(found)[2] for found in (numbered or candidates).values()]
