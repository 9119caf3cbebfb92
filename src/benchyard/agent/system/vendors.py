"""The makers of accelerators: how to find their cards, pass them to a container, and ask for their state."""

from __future__ import annotations

import os
from typing import NamedTuple, Sequence

from . import kernel, kfd


class VendorTool(NamedTuple):
    """A command that prints the state of a vendor's cards."""

    command: str
    layout: str  # a key of `monitors.gpu_output.LAYOUTS`

    @property
    def program(self) -> str:
        return self.command.split()[0]


class Vendor(NamedTuple):
    """What is particular to one maker's cards."""

    variable: str  # picks devices for a run
    tools: Sequence[VendorTool]  # in the order in which they are tried
    narrowers: Sequence[str] = ()  # the first of these variables that is set picks among the devices of `variable`
    home: str = ""  # has the tools' `bin` and `lib`, if PATH may not
    # To find the cards:
    cards: str = ""  # a glob with a match for each card
    required_path: str = "/"  # without it, what `cards` matches is another vendor's
    # For a container:
    devices: str = ""  # a regex for the names in /dev that it needs
    mounts: Sequence[str] = ()
    options: Sequence[str] = ()
    group: str = ""  # may be needed to open the devices


_NO_DEVICE = ("", "-1", "NoDevFiles")  # what a variable holds for a job with no GPU
_ROCM_OPTIONS = "--showuse --showpower --showtemp --showmeminfo vram --showbus --showid --json"
_NVIDIA_QUERY = "--query-gpu=index,uuid,temperature.gpu,power.draw,memory.used,memory.total,utilization.gpu"
VENDORS = {
    "NVIDIA": Vendor(
        "CUDA_VISIBLE_DEVICES", [VendorTool(f"nvidia-smi {_NVIDIA_QUERY} --format=csv,noheader,nounits", "csv")]
    ),
    "Iluvatar": Vendor(
        "CUDA_VISIBLE_DEVICES",
        [VendorTool("ixsmi", "boxes")],
        cards="/dev/iluvatar[0-9]*",
        devices=r"iluvatar\d+",
        mounts=["/lib/modules"],
        options=["--privileged"],
        home="/usr/local/corex",
    ),
    "Cambricon": Vendor(
        "MLU_VISIBLE_DEVICES",
        [VendorTool("cnmon", "boxes")],
        cards="/dev/cambricon_dev[0-9]*",
        devices=r"cambricon_(dev\d+|ctl)",
        mounts=["/usr/bin/cnmon"],
    ),
    "Kunlunxin": Vendor(
        "XPU_VISIBLE_DEVICES",
        [VendorTool("xpu-smi -m", "columns"), VendorTool("xpu_smi -m", "columns")],
        cards="/dev/xpu[0-9]*",
        devices=r"xpu(\d+|ctrl)",
    ),
    "MetaX": Vendor(
        "MACA_VISIBLE_DEVICES",
        [VendorTool("mx-smi", "boxes")],
        cards="/dev/dri/renderD[0-9]*",
        required_path="/dev/mxcd",
        devices=r"mxcd|dri",
        group="video",
    ),
    "AMD": Vendor(
        "ROCR_VISIBLE_DEVICES",
        [
            VendorTool("amd-smi metric --json", "amd"),
            VendorTool(f"rocm-smi {_ROCM_OPTIONS}", "rocm"),
        ],
        devices=r"kfd|dri",
        group="video",
        home="/opt/rocm",
        narrowers=["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
    ),
}


def named(value: str) -> list[str]:
    """The devices in the value of a vendor's variable."""
    return [word for word in map(str.strip, value.split(",")) if word not in _NO_DEVICE]


def by_cards() -> tuple[str | None, int]:
    """The vendor whose cards the host has, and their number. NVIDIA's are found by asking its tool instead."""
    for name, vendor in VENDORS.items():
        if vendor.cards and os.path.exists(vendor.required_path):
            count = len(kernel.matching(vendor.cards))
            if count:
                return name, count
    count = len(kfd.topology().nodes)
    if count:
        return "AMD", count
    return None, 0
