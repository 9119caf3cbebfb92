"""Ranges of numbers as parameters, such as `{from: 1, to: 64, times: 2}`. They are worked out in decimals."""

import decimal
import itertools
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import NamedTuple

from benchyard.campaign.document import MapNode, ScalarNode
from benchyard.campaign.field_types import Fixed, check_keys, checked, one_of
from benchyard.errors import InputError, shorten
from benchyard.text import quantities, values
from benchyard.text.values import Value

# Gives the number at a position in the range.
Term = Callable[[int], Decimal]

_DIGITS = 80  # enough for the largest number over the smallest
_KEYS = ("from", "to", "step", "times", "count", "scale", "integer")
_KEYS_OF_OTHER_ENTRIES = ("cases", "glob", "git")  # so that a slip for one of these is named


class Range(NamedTuple):
    """The values of a range."""

    size: int  # before those that rounding repeats are dropped
    listed: Callable[[], Iterable[Value]]
    number_at: Callable[[int], Value]


def read_range(node: MapNode) -> Range:
    given = node.entries
    check_keys(node, dict.fromkeys((*_KEYS, *_KEYS_OF_OTHER_ENTRIES)))
    if not ("from" in given and "to" in given):
        raise InputError("a range needs both `from` and `to`.", node.place)
    if sum(key in given for key in ("step", "times", "count")) > 1:
        raise InputError("a range takes only one of `step`, `times` and `count`.", node.place)
    if "scale" in given and "count" not in given:
        raise InputError("`scale` goes with `count`.", node.keys["scale"])
    numbers = {key: Fixed(_decimal).read(given[key], key) for key in ("from", "to", "step", "times") if key in given}
    first = numbers["from"]
    last = numbers["to"]
    step = numbers.get("step", Decimal(1))
    with decimal.localcontext(prec=_DIGITS):
        if "count" in given:
            size = Fixed(quantities.count(1)).read(given["count"], "count")
            scale_node = given.get("scale", ScalarNode(node.place, "linear"))
            scale = Fixed(one_of("linear", "log").convert).read(scale_node, "scale")
            term = checked(lambda scale: _spaced(first, last, size, scale), scale, node.place)
        elif "times" in given:
            size, term = checked(lambda times: _geometric(first, last, times), numbers["times"], node.place)
        else:
            size, term = checked(lambda step: _stepped(first, last, step), step, node.place)
    is_rounded = "integer" in given and Fixed(quantities.boolean).read(given["integer"], "integer")
    start = Fixed().read(given["from"], "from")
    width = len(start) if start.isdigit() and start.startswith("0") else 0  # `from: 01` pads every value

    has_steps = "count" not in given and "times" not in given
    is_of_integers = has_steps and not is_rounded and first == int(first) and step == int(step)

    def number_at(index: int) -> Value:
        if is_of_integers:
            whole = int(first) + index * int(step)
            return values.read(str(whole).zfill(width)) if width > 1 else whole
        with decimal.localcontext(prec=_DIGITS):
            number = term(index).to_integral_value() if is_rounded else term(index)
            return values.read(f"{(number + 0).normalize():f}")  # adding 0 turns -0 into 0

    def listed() -> Iterable[Value]:
        if not is_of_integers:
            return {values.spell(number): number for number in map(number_at, range(size))}.values()
        if width > 1:
            return map(number_at, range(size))
        return itertools.islice(itertools.count(int(first), int(step)), size)

    return Range(size, listed, number_at)


def _decimal(value: Value) -> Decimal:
    number = values.read(values.spell(value))
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f'expected a number, not "{shorten(values.spell(value))}".')
    exact = Decimal(values.spell(number) if isinstance(number, float) and number else int(number))
    if exact and not -25 <= exact.adjusted() <= 25:
        raise ValueError("a range's numbers must lie between 1e-25 and 1e25 in size. List such values instead.")
    return exact


def _stepped(first: Decimal, last: Decimal, step: Decimal) -> tuple[int, Term]:
    if not step or (last - first) / step < 0:
        raise ValueError(f"steps of {step} never lead from {first} to {last}. Check the sign of `step`.")
    return int((last - first) / step) + 1, lambda index: first + index * step


def _geometric(first: Decimal, last: Decimal, times: Decimal) -> tuple[int, Term]:
    if times <= 0 or times == 1 or first * last <= 0 or (steps := (last / first).ln() / times.ln()) < 0:
        raise ValueError(f"multiplying by {times} never leads from {first} to {last}.")
    return int(steps + Decimal("1e-60")) + 1, lambda index: _rounded(first * times**index)


def _spaced(first: Decimal, last: Decimal, size: int, scale: str) -> Term:
    if scale == "log" and first * last <= 0:
        raise ValueError("a log scale cannot reach or cross zero.")
    ratio = (last / first).ln() if scale == "log" else None

    def term(index: int) -> Decimal:
        if index == 0:
            return first
        if index == size - 1:
            return last
        part = Decimal(index) / (size - 1)
        return _rounded(first + (last - first) * part if ratio is None else first * (ratio * part).exp())

    return term


def _rounded(exact: Decimal) -> Decimal:
    """To 15 significant digits, but never coarser than a whole number."""
    return decimal.Context(prec=max(15, exact.adjusted() + 1)).plus(exact)
