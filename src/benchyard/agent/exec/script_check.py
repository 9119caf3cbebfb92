"""Fails a run that starts a batch script whose directives were not read, as it may have too few resources."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Mapping

from ..rules import unread_scripts
from ..rules.failures import Failure
from ..rules.quoting import fill

if TYPE_CHECKING:
    from ..protocol.worker_messages import WorkerOrder


def check_scripts(order: WorkerOrder, workdir: str, environment: Mapping[str, str]) -> bool:
    """Raise Failure if one of the order's `unread_scripts` has directives. Returns whether all of them were there."""
    unread = order["unread_scripts"]
    are_all_there = True
    for route in unread["routes"]:
        words = [fill(_expanded(word, environment), order["names"]) for word in route]
        head = _head(os.path.join(workdir, *words))
        if head is None:
            are_all_there = False
            continue
        problem = unread_scripts.problem(fill(route[-1], order["names"]), head, unread["prefixes"])
        if problem:
            raise Failure("setup", problem)
    return are_all_there


def _expanded(word: str, environment: Mapping[str, str]) -> str:
    """A variable that is not set stays as it is, and so leads to no file."""

    def value(variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        return "." if name == "PWD" else environment.get(name, variable[0])

    if word == "~" or word.startswith("~/"):
        word = "${HOME}" + word[1:]
    return re.sub(unread_scripts.VARIABLE, value, word) if "$" in word else word


def _head(path: str) -> bytes | None:
    if not os.path.isfile(path):  # opening a named pipe would block
        return None
    try:
        with open(path, "rb") as file:
            start = file.read(unread_scripts.BINARY_PROBE_BYTES)
            return start if b"\0" in start else start + file.read(unread_scripts.HEAD_BYTES - len(start))
    except OSError:
        return None
