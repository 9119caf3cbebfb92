"""What /proc and `uname` say about a host, and what its clock's readings mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from benchyard.agent.system import facts, nvidia, vendors
from benchyard.runtime.shell_only.channel import Channel

_CARDS = "nvidia-smi --query-gpu=index,name --format=csv,noheader"
_QUESTIONS = {
    "hostname": "uname -n",
    "system": "uname -s",
    "kernel": "uname -r",
    "architecture": "uname -m",
    "boot": "cat /proc/sys/kernel/random/boot_id",
    "os": "grep ^PRETTY_NAME= /etc/os-release",
    "cpu": "grep '^model name' /proc/cpuinfo | head -n 1",
    "cpus": "grep ^Cpus_allowed_list: /proc/self/status || echo 1-$(getconf _NPROCESSORS_ONLN || nproc || echo 1)",
    "governor": "cat /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
    "memory": "grep ^MemTotal: /proc/meminfo",
    "load": "cat /proc/loadavg",
    "gpus": f"command -v nvidia-smi >/dev/null && {{ {_CARDS} 2>&1; echo $?; }}",
    "gpu_uuids": "nvidia-smi --query-gpu=index,uuid --format=csv,noheader",
    "environment": "env",
}
_MOST_SLOTS = 1000


@dataclass(frozen=True)
class Clock:
    booted: float

    @staticmethod
    def read(text: str) -> Decimal:
        """What the scripts' `clock` gave, in seconds."""
        return Decimal(text.rstrip("nu").replace(",", ".")).scaleb(-9 * text.endswith("n"))

    def seconds(self, text: str) -> float:
        """Since the epoch."""
        return float(self.read(text)) + self.booted * text.endswith("u")


async def gather(channel: Channel, secrets: Mapping[str, str]) -> dict[str, Any]:
    """As `facts.gather` has them."""
    script = "\n".join(f"{{ {question}; }} 2>/dev/null; printf '\\0'" for question in _QUESTIONS.values())
    answers = (await channel.run(script)).decode(errors="replace").split("\0")
    said = dict(zip(_QUESTIONS, map(str.strip, answers), strict=False))
    environment = dict(re.findall(r"^(\w+)=(.*)", said["environment"], re.MULTILINE))
    spans = re.findall(r"(\d+)(?:-(\d+))?", said["cpus"])
    listed, _, code = said["gpus"].rpartition("\n")
    cards, fault = nvidia.parse(listed, int(code) if code.isdigit() else 0)
    chosen = environment.get("CUDA_VISIBLE_DEVICES")
    gpus = list(cards) if chosen is None else vendors.named(chosen)
    if fault and chosen is None:
        uuids = dict(re.findall(r"^(\d+), (GPU-\S+)$", said["gpu_uuids"], re.MULTILINE))
        gpus = [uuids.get(index, index) for index in gpus]
    return {
        **{name: said[name] for name in ("hostname", "kernel", "architecture")},
        "machine": f"{said['hostname']}/{said['boot']}",
        "os": said["os"].partition("=")[2].strip('"') or said["system"],
        "cpu": said["cpu"].partition(":")[2].strip() or None,
        "cpus": sum(int(last or first) - int(first) + 1 for first, last in spans) or 1,
        "governor": said["governor"] or None,
        "memory_bytes": 1024 * int(re.sub(r"\D", "", said["memory"]) or 0),
        "most_slots": _MOST_SLOTS,
        "load": float(said["load"].partition(" ")[0] or 0),
        "busy_users": [],
        "address": [*environment.get("SSH_CONNECTION", "").split(), "", "", ""][2],
        "python": "none",
        "environment": facts.recorded(environment, secrets),
        "gpus": gpus,
        "gpu_vendor": "NVIDIA" if cards else None,
        "gpu_models": sorted(set(cards.values())),
        "gpu_variable": "CUDA_VISIBLE_DEVICES",
        "gpu_settings": nvidia.order_setting(environment) if cards else {},
        **({"gpu_fault": fault} if fault else {}),
    }
