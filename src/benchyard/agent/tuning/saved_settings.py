"""Keeping a host's old settings in a file, from which any later agent can put them back. Hold the host's lock."""

from __future__ import annotations

import json
import os
from typing import Mapping

from ..protocol import folders
from ..rules.failures import Failure
from ..system import facts
from .cpufreq import FileValues
from .kernel_writer import KernelWriter


def save(path: str, values: FileValues, sudo: bool) -> None:
    saved = {"machine": facts.machine(), "sudo": sudo, "values": values}
    try:
        folders.write(path, json.dumps(saved).encode())
    except OSError as error:
        advice = "Set XDG_STATE_HOME to a folder that you can write to"
        raise Failure("setup", f"tune: cannot keep the old settings in {error.filename}. {advice}") from None


def restore(path: str, environment: Mapping[str, str]) -> str | None:
    """Put back what is saved, if anything is. Returns what went wrong, and then keeps the file for another try."""
    try:
        with open(path, encoding="utf-8") as file:
            saved = json.load(file)
        if saved["machine"] == facts.machine():  # or else a reboot has put them back already
            KernelWriter(saved["sudo"], environment).apply(saved["values"])
        os.unlink(path)
    except FileNotFoundError:
        pass
    except (Failure, OSError, ValueError, LookupError) as error:
        return f"the host's settings could not be put back: {error}. The old ones are in {path}; remove it when done."
    return None
