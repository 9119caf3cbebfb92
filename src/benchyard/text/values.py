"""Values that keep the spelling the user wrote, yet count as numbers or booleans."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

Value: TypeAlias = "bool | int | float | str | tuple[Value, ...] | Lookup | None"

_INTEGER = re.compile(r"[-+]?(?:[0-9]{1,100}|(0[xX][0-9a-fA-F]{1,100}))")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Spelled:
    """A number that Python would print differently, such as 010 or 1.10."""

    text: str

    def __str__(self) -> str:
        return self.text


class SpelledInt(Spelled, int):
    """A whole number with its own spelling."""


class SpelledFloat(Spelled, float):
    """A decimal number with its own spelling."""


class Flag(str):
    """A word such as `no` or `True`: text everywhere, except that it is also true or false."""

    def __bool__(self) -> bool:
        return _TRUTH[self.lower()]


class Lookup(dict[str, Value]):
    """A var that is a mapping. Its keys are spellings, so the number 4 finds the key `4`."""

    def __getitem__(self, name: Value) -> Value:
        return super().__getitem__(spell(name))


def read(text: str) -> Value:
    """The value of unquoted text."""
    spelled: SpelledInt | SpelledFloat
    if match := _INTEGER.fullmatch(text):
        whole = int(text, 16 if match[1] else 10)
        if str(whole) == text:
            return whole
        spelled = SpelledInt(whole)
    elif len(text) <= 100 and _DECIMAL.fullmatch(text) and math.isfinite(real := float(text)):
        if repr(real) == text and "e" not in text:
            return real
        spelled = SpelledFloat(real)
    elif text in ("true", "false"):
        return text == "true"
    else:
        return Flag(text) if text.lower() in _TRUTH else text
    spelled.text = text
    return spelled


def spell(value: Value) -> str:
    """The text that a command gets."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, tuple | list):
        return " ".join(map(spell, value))
    return str(value)


def key(value: Value) -> Any:
    """What tells values apart: 1 and 1.0 differ, 1 and "1" do not."""
    if value is None:
        return None
    return tuple(map(spell, value)) if isinstance(value, tuple) else spell(value)


def equal(left: Any, right: Any) -> bool:
    """Equality in expressions, where a value also equals its own spelling."""
    if isinstance(left, str) and isinstance(right, int | float):
        return equal(right, left)
    if isinstance(left, int | float) and isinstance(right, str):
        return bool(right) == left if isinstance(right, Flag) else spell(left) == right
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(equal, left, right))
    return bool(left == right)


def to_json(value: Value) -> Any:
    """A JSON number or boolean only when that spells the value as the user did."""
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Lookup):
        return {name: to_json(item) for name, item in value.items()}
    return str(value) if isinstance(value, Spelled | Flag) else value


def from_json(stored: Any) -> Value:
    if isinstance(stored, list | tuple):
        return tuple(map(from_json, stored))
    if isinstance(stored, dict):
        return Lookup({name: from_json(item) for name, item in stored.items()})
    if isinstance(stored, str) and isinstance(value := read(stored), Spelled | Flag):
        return value
    return stored  # type: ignore[no-any-return]


def label(params: Mapping[str, Any]) -> str:
    """A point in a few words, such as `tool=xz level=6`."""
    words = []
    for name, value in params.items():
        text = spell(from_json(value))
        plain = text and " " not in text and text.isprintable()
        words.append(f"{name}={text if plain else json.dumps(text, ensure_ascii=False)}")
    return " ".join(words)
