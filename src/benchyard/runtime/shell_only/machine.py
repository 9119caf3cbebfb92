"""What /proc and `uname` say about a host, and what its clock's readings mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from benchyard.agent.protocol.orders import Facts
from benchyard.agent.system import facts, nvidia, vendors
from benchyard.runtime.shell_only.channel import ShellChannel

_LIST_CARDS = "nvidia-smi --query-gpu=index,name --format=csv,noheader"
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
    "gpus": f"command -v nvidia-smi >/dev/null && {{ {_LIST_CARDS} 2>&1; echo $?; }}",
    "gpu_uuids": "nvidia-smi --query-gpu=index,uuid --format=csv,noheader",
    "environment": "env",
}
_MOST_SLOTS = 1000  # no process here holds a descriptor for each slot, so `ulimit -n` sets no limit


@dataclass(frozen=True)
class HostClock:
    """Reads what the scripts' `clock` gave: seconds, or nanoseconds and "n", or uptime and "u"."""

    booted: float  # in seconds since 1970

    @staticmethod
    def read(reading: str) -> Decimal:
        """In seconds, from whatever start the clock has."""
        number = Decimal(reading.rstrip("nu").replace(",", "."))
        return number.scaleb(-9) if reading.endswith("n") else number

    def seconds(self, reading: str) -> float:
        """Since 1970."""
        seconds = float(self.read(reading))
        return seconds + self.booted if reading.endswith("u") else seconds


async def gather(channel: ShellChannel, secrets: Mapping[str, str]) -> Facts:
    """The host's facts, as `facts.gather` has them."""
    script = "\n".join(f"{{ {question}; }} 2>/dev/null; printf '\\0'" for question in _QUESTIONS.values())
    printed = (await channel.run(script)).decode(errors="replace").split("\0")
    answers = dict(zip(_QUESTIONS, map(str.strip, printed), strict=False))
    environment = dict(re.findall(r"^(\w+)=(.*)", answers["environment"], re.MULTILINE))
    return {
        "hostname": answers["hostname"],
        "kernel": answers["kernel"],
        "architecture": answers["architecture"],
        "machine": f"{answers['hostname']}/{answers['boot']}",
        "os": answers["os"].partition("=")[2].strip('"') or answers["system"],
        "cpu": answers["cpu"].partition(":")[2].strip() or None,
        "cpus": _cpu_count(answers["cpus"]),
        "governor": answers["governor"] or None,
        "memory_bytes": 1024 * int(re.sub(r"\D", "", answers["memory"]) or 0),
        "most_slots": _MOST_SLOTS,
        "load": float(answers["load"].partition(" ")[0] or 0),
        "busy_users": [],
        "address": _own_address(environment),
        "python": "none",
        "environment": facts.recorded(environment, secrets),
        **_gpu_facts(answers, environment),
    }


def _cpu_count(cpu_list: str) -> int:
    """Of a list such as 0-3,8."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", cpu_list)
    return sum(int(last or first) - int(first) + 1 for first, last in spans) or 1


def _own_address(environment: Mapping[str, str]) -> str:
    """SSH_CONNECTION has the client's address and port, and then the server's."""
    words = environment.get("SSH_CONNECTION", "").split()
    return words[2] if len(words) > 2 else ""


def _gpu_facts(answers: Mapping[str, str], environment: dict[str, str]) -> Facts:
    listed, _, exit_code = answers["gpus"].rpartition("\n")
    cards, fault = nvidia.parse(listed, int(exit_code) if exit_code.isdigit() else 0)
    if "CUDA_VISIBLE_DEVICES" in environment:
        gpus = vendors.named(environment["CUDA_VISIBLE_DEVICES"])
    elif fault:
        # With a card missing, CUDA's numbers may not be those of nvidia-smi.
        uuids = dict(re.findall(r"^(\d+), (GPU-\S+)$", answers["gpu_uuids"], re.MULTILINE))
        gpus = [uuids.get(index, index) for index in cards]
    else:
        gpus = list(cards)
    found: Facts = {
        "gpus": gpus,
        "gpu_vendor": "NVIDIA" if cards else None,
        "gpu_models": sorted(set(cards.values())),
        "gpu_variable": "CUDA_VISIBLE_DEVICES",
        "gpu_settings": nvidia.order_setting(environment) if cards else {},
    }
    if fault:
        found["gpu_fault"] = fault
    return found
