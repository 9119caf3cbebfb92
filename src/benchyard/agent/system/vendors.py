"""The makers of accelerators: how to find their cards, pass them to a container, and ask for their state."""

from __future__ import annotations

import os
from typing import NamedTuple, Sequence

from . import kernel, kfd


class Vendor(NamedTuple):
    """What is particular to one maker's cards."""

    variable: str  # picks devices for a run
    tools: Sequence[tuple[str, str]]  # each a command, and the name of its layout in `gpus`
    cards: str = ""  # a glob with a match for each card, wherever `sign` exists
    sign: str = "/"
    devices: str = ""  # matches the names in /dev that a container needs, besides `mounts`, `options` and `group`
    mounts: Sequence[str] = ()
    options: Sequence[str] = ()
    group: str = ""
    home: str = ""  # has the tools' `bin` and `lib`, if PATH may not
    narrowers: Sequence[str] = ()  # the first of these variables that is set picks among the devices of `variable`


_NO_DEVICE = ("", "-1", "NoDevFiles")  # what a variable holds for a job with no GPU
_QUERY = "--query-gpu=index,uuid,temperature.gpu,power.draw,memory.used,memory.total,utilization.gpu"
VENDORS = {
    "NVIDIA": Vendor("CUDA_VISIBLE_DEVICES", [(f"nvidia-smi {_QUERY} --format=csv,noheader,nounits", "csv")]),
    "Iluvatar": Vendor(
        "CUDA_VISIBLE_DEVICES",
        [("ixsmi", "boxes")],
        cards="/dev/iluvatar[0-9]*",
        devices=r"iluvatar\d+",
        mounts=["/lib/modules"],
        options=["--privileged"],
        home="/usr/local/corex",
    ),
    "Cambricon": Vendor(
        "MLU_VISIBLE_DEVICES",
        [("cnmon", "boxes")],
        cards="/dev/cambricon_dev[0-9]*",
        devices=r"cambricon_(dev\d+|ctl)",
        mounts=["/usr/bin/cnmon"],
    ),
    "Kunlunxin": Vendor(
        "XPU_VISIBLE_DEVICES",
        [("xpu-smi -m", "columns"), ("xpu_smi -m", "columns")],
        cards="/dev/xpu[0-9]*",
        devices=r"xpu(\d+|ctrl)",
    ),
    "MetaX": Vendor(
        "MACA_VISIBLE_DEVICES",
        [("mx-smi", "boxes")],
        cards="/dev/dri/renderD[0-9]*",
        sign="/dev/mxcd",
        devices=r"mxcd|dri",
        group="video",
    ),
    "AMD": Vendor(
        "ROCR_VISIBLE_DEVICES",
        [
            ("amd-smi metric --json", "amd"),
            ("rocm-smi --showuse --showpower --showtemp --showmeminfo vram --showbus --showid --json", "rocm"),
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
        if vendor.cards and os.path.exists(vendor.sign) and (cards := kernel.matching(vendor.cards)):
            return name, len(cards)
    count = len(kfd.topology().nodes)
    return ("AMD" if count else None), count
