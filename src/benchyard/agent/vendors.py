"""The makers of accelerators: how to find their cards, pass them to a container, and ask for their state."""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Sequence

from . import system


class Vendor(NamedTuple):
    """`variable` picks devices for a run, and `narrower` may pick among those.

    `cards` is a glob with a match for each, wherever `sign` exists.
    Each of `tools` is a command, and the name of its layout in `gpus`. `home` has its `bin` and `lib`, if PATH may not.
    `devices` matches the names in /dev that a container needs, besides `mounts` and `options`.
    """

    variable: str
    tools: Sequence[tuple[str, str]]
    cards: str = ""
    sign: str = "/"
    devices: str = ""
    mounts: Sequence[str] = ()
    options: Sequence[str] = ()
    home: str = ""
    narrower: str = ""


_QUERY = "--query-gpu=index,uuid,temperature.gpu,power.draw,memory.used,memory.total,utilization.gpu"
_VIDEO = ("--group-add", "video")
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
        options=_VIDEO,
    ),
    "AMD": Vendor(
        "ROCR_VISIBLE_DEVICES",
        [
            ("amd-smi metric --json", "amd"),
            ("rocm-smi --showuse --showpower --showtemp --showmeminfo vram --json", "rocm"),
        ],
        cards="/sys/class/kfd/kfd/topology/nodes/*/gpu_id",
        devices=r"kfd|dri",
        options=_VIDEO,
        home="/opt/rocm",
        narrower="HIP_VISIBLE_DEVICES",
    ),
}


def by_cards() -> tuple[str | None, int]:
    """The vendor whose cards the host has, and their number. NVIDIA's are found by asking its tool instead."""
    for name, vendor in VENDORS.items():
        found = system.matching(vendor.cards) if vendor.cards and os.path.exists(vendor.sign) else []
        # Among AMD's nodes, a CPU has the id 0.
        cards = [card for card in found if not re.search("gpu_id$", card) or system.number(card)]
        if cards:
            return name, len(cards)
    return None, 0
