"""Shortening long labels so that what tells them apart stays."""

import itertools
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

_TOKEN = re.compile(r"[^\W_]+|.", re.DOTALL)
_KEPT_LETTERS = 8  # at each end of a part that all labels share


def shortened(labels: Sequence[str], width: int) -> list[str]:
    """Parts that all labels share go first, and then their middles. They stay wider than `width` rather than alike."""
    if all(len(label) <= width for label in labels):
        return list(labels)
    shared = set.intersection(*(set(_TOKEN.findall(label)) for label in labels))
    reduced = [_without_shared(label, shared) for label in labels]
    if len(labels) == 1 or not _are_distinct(reduced):
        reduced = list(labels)
    while True:
        cut = [_without_middle(label, width) for label in reduced]
        if _are_distinct(cut) or cut == reduced:
            return cut
        width += width // 2


def label_options(levels: Sequence[str], width: int) -> dict[str, Any]:
    """The options with which an axis, a legend or a header shows these levels. Vega would cut off their ends."""
    short = shortened(levels, width)
    if short == list(levels):
        return {"labelLimit": 0}
    return {"labelLimit": 0, "labelExpr": f"{json.dumps(short)}[indexof({json.dumps(list(levels))}, datum.value)]"}


def _without_shared(label: str, shared: Collection[str]) -> str:
    parts = []
    for is_shared, tokens in itertools.groupby(_TOKEN.findall(label), shared.__contains__):
        part = "".join(tokens)
        parts.append(_without_middle(part, 2 * _KEPT_LETTERS + 1) if is_shared else part)
    return "".join(parts)


def _without_middle(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    end_letters = (width - 1) // 2
    return f"{text[: width - 1 - end_letters]}…{text[-end_letters:]}"


def _are_distinct(labels: Sequence[str]) -> bool:
    return len(set(labels)) == len(labels)
