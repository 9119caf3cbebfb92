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
_TIMEOUT_S = 20  # nvidia-smi may hang on a broken driver
_PCI_VENDOR = b"0x10de"
_PCI_DISPLAY_CLASS = b"0x03"


class QueryReply(NamedTuple):
    """What nvidia-smi answered to a query of one field. It may list some cards and still fail."""

    values: dict[str, str]  # by each card's index
    fault: str | None = None


def parse(text: str, code: int) -> QueryReply:
    """From the output and the exit code of a query."""
    row = re.compile(r"(\d+), (.*)")
    values = {}
    complaints = []
    for line in filter(None, map(str.strip, text.splitlines())):
        match = row.fullmatch(line)
        if match:
            values[match[1]] = match[2]
        else:
            complaints.append(line)
    if not code:
        return QueryReply(values)
    fault = f"nvidia-smi ended with exit code {code}"
    if complaints:
        fault += f": {complaints[0][:300].rstrip('.')}"
    return QueryReply(values, fault)


def query(field: str, environment: Mapping[str, str]) -> QueryReply:
    """Ask for one field of every card. A host with no nvidia-smi has no values, and no fault."""
    if not any(os.path.exists(os.path.join(folder, "nvidia-smi")) for folder in os.get_exec_path(environment)):
        return QueryReply({})
    import subprocess  # late, since it slows the start of every agent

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
        return QueryReply({}, f"nvidia-smi did not answer in {_TIMEOUT_S} s")
    except OSError as error:
        return QueryReply({}, f"cannot start nvidia-smi: {error.strerror}")
    return parse(reply.stdout.decode(errors="replace"), reply.returncode)


def uuids(environment: Mapping[str, str]) -> dict[str, str]:
    """The UUID of each card that has one, by its index."""
    found = {}
    for index, value in query("uuid", environment).values.items():
        match = re.match(r"GPU-[\w-]+", value)
        if match:
            found[index] = match[0]
    return found


def order_setting(environment: Mapping[str, str]) -> dict[str, str]:
    """The variable that a run needs if it is given cards by number. An inherited list keeps any order of its own."""
    if "CUDA_VISIBLE_DEVICES" in environment:
        return {ORDER_VARIABLE: environment.get(ORDER_VARIABLE, PCI_ORDER)}
    return {ORDER_VARIABLE: PCI_ORDER}


def numbers_agree(names: Sequence[str], variables: Mapping[str, str], environment: Mapping[str, str]) -> bool:
    """Whether these words of CUDA_VISIBLE_DEVICES mean the same cards to nvidia-smi as to a run with `variables`."""
    if variables.get(ORDER_VARIABLE) == PCI_ORDER or not any(map(str.isdigit, names)):
        return True
    models = query("name", environment).values
    return len(set(models.values())) < 2 or models.keys() <= set(names)


def has_card() -> bool:
    """Whether one is on the PCI bus. Clusters often install nvidia-smi on nodes that have none."""
    for device in kernel.matching("/sys/bus/pci/devices/*"):
        is_nvidia = kernel.read(f"{device}/vendor").strip() == _PCI_VENDOR
        if is_nvidia and kernel.read(f"{device}/class").startswith(_PCI_DISPLAY_CLASS):
            return True
    return False
