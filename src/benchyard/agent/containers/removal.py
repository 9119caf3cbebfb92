"""Removing a lease's containers. A relay does so if the agent has died, so what that takes is kept in a file."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import time
from typing import Sequence

from ..protocol import layout, wire
from ..system import engines
from ..system.small_files import read

LEASE_LABEL = "benchyard.lease"
REMOVAL_TIMEOUT_S = 30.0
_COMMAND_TIMEOUT_S = 120


def note_container(lease: str, engine: list[str], hand_back: list[str] | None) -> None:
    """Call it before a container starts. `hand_back` is a command that gives the user what its root has made."""
    record = {"engine": engine}
    if hand_back:
        record["hand_back"] = hand_back
    with open(os.path.join(lease, layout.ENGINES_USED), "a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")


def remove_all(lease: str) -> None:
    """Remove this lease's containers, and no others. Then give the user what their root has left."""
    path = os.path.join(lease, layout.ENGINES_USED)
    records = wire.decode(read(path))
    hand_backs = [record["hand_back"] for record in records if "hand_back" in record]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        for engine in {tuple(record["engine"]) for record in records}:
            _remove(engine, f"label={LEASE_LABEL}={os.path.basename(lease)}")
        if hand_backs:
            _output(hand_backs[-1])  # each covers the campaign's whole folder
        os.unlink(path)


def remove_named(engine: Sequence[str], name: str) -> None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        _remove(engine, f"name={name}")


def _remove(engine: Sequence[str], condition: str) -> None:
    """Until none is listed, since `rm` returns early for a container that the engine is already removing."""
    at_once = ["-t", "0"] if engines.kind_of(engine) == "podman" else []
    deadline = time.monotonic() + REMOVAL_TIMEOUT_S
    while time.monotonic() < deadline:
        ids = _output([*engine, "ps", "-aq", "--filter", condition]).split()
        if not ids:
            return
        _output([*engine, "rm", "-f", "-v", *at_once, *ids])
        time.sleep(0.05)


def _output(argv: Sequence[str]) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_TIMEOUT_S)
    return os.fsdecode(done.stdout)
