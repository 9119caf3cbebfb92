"""NVIDIA's cards, as nvidia-smi lists them."""

from __future__ import annotations

import os
import re
from typing import Mapping, NamedTuple, Sequence

from . import kernel

ORDER_VARIABLE = "CUDA_DEVICE_ORDER"
PCI_ORDER = "PCI_BUS_ID"  # in which nvidia-smi and schedulers count. By default CUDA puts the fastest card first.
UNKNOWN_ORDER = (
    "the host has cards of several models, which CUDA and nvidia-smi number differently. "
    f"Set {ORDER_VARIABLE}={PCI_ORDER}, or name the cards by UUID"
)
_TIMEOUT_S = 20


class Listing(NamedTuple):
    """What nvidia-smi answered to a query of one field. It may list some cards and still fail."""

    values: dict[str, str]  # by each card's index
    fault: str | None = None


def parse(text: str, code: int) -> Listing:
    row = re.compile(r"(\d+), (.*)")
    values = {}
    complaints = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if match := row.fullmatch(line):
            values[match[1]] = match[2]
        else:
            complaints.append(line)
    if not code:
        return Listing(values)
    said = f": {complaints[0][:300].rstrip('.')}" if complaints else ""
    return Listing(values, f"nvidia-smi ended with exit code {code}{said}")


def query(field: str, environment: Mapping[str, str]) -> Listing:
    if not any(os.path.exists(os.path.join(folder, "nvidia-smi")) for folder in os.get_exec_path(environment)):
        return Listing({})
    import subprocess

    try:
        reply = subprocess.run(
            ["nvidia-smi", f"--query-gpu=index,{field}", "--format=csv,noheader"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return Listing({}, f"nvidia-smi did not answer in {_TIMEOUT_S} s")
    except OSError as error:
        return Listing({}, f"cannot start nvidia-smi: {error.strerror}")
    return parse(reply.stdout.decode(errors="replace"), reply.returncode)


def uuids(environment: Mapping[str, str]) -> dict[str, str]:
    """By each card's index."""
    values = query("uuid", environment).values
    return {index: match[0] for index, value in values.items() if (match := re.match(r"GPU-[\w-]+", value))}


def order_setting(environment: Mapping[str, str]) -> dict[str, str]:
    """For a run that is given cards by number. A list that comes with an order of its own keeps that order."""
    if "CUDA_VISIBLE_DEVICES" in environment:
        return {ORDER_VARIABLE: environment.get(ORDER_VARIABLE, PCI_ORDER)}
    return {ORDER_VARIABLE: PCI_ORDER}


def are_known(names: Sequence[str], variables: Mapping[str, str], environment: Mapping[str, str]) -> bool:
    """Whether these words of CUDA_VISIBLE_DEVICES mean the same cards to nvidia-smi as to a run with `variables`."""
    if variables.get(ORDER_VARIABLE) == PCI_ORDER or not any(map(str.isdigit, names)):
        return True
    models = query("name", environment).values
    return len(set(models.values())) < 2 or models.keys() <= set(names)


def has_card() -> bool:
    """Whether one is on the PCI bus. Clusters often install nvidia-smi on nodes that have none."""
    for device in kernel.matching("/sys/bus/pci/devices/*"):
        if kernel.read(f"{device}/vendor").strip() == b"0x10de" and kernel.read(f"{device}/class").startswith(b"0x03"):
            return True
    return False
