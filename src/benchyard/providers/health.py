"""Whether a host is fit to run on, and what to do if it is not."""

import asyncio
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchyard.agent.protocol import requests
from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.model.site import ON_DEMAND_HOST
from benchyard.providers import registry, ssh
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

_LOW_DISK_BYTES = 1 << 30
_MOST_OFFSET_S = 2.0
_BUSY_SHARE = 0.5
_TURNED_AWAY = ("kex_exchange_identification", "Connection reset", "Connection closed")


@dataclass
class HostCheck:
    """`problem` makes the host unusable, and begins with its name. `facts` are those learnt before it arose."""

    host: str
    facts: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None

    @property
    def reachable(self) -> bool:
        return bool(self.facts) or ssh.has_answered(self.problem or "")

    def warnings(self) -> list[str]:
        facts = self.facts
        found = []
        if facts.get("free_bytes", _LOW_DISK_BYTES) < _LOW_DISK_BYTES:
            found.append(f"only {facts['free_bytes'] / 1e6:.0f} MB are free in {facts['area']}. Set another `root`.")
        if abs(facts.get("clock_offset_s", 0)) > _MOST_OFFSET_S:
            found.append(f"its clock is off by {facts['clock_offset_s']:+.0f} s. Durations are right; enable NTP.")
        if facts.get("busy_users") and facts["load"] > _BUSY_SHARE * facts["cpus"]:
            users = ", ".join(facts["busy_users"])
            found.append(f"it is busy with work of {users} (load {facts['load']:.1f}). Wait, or expect noisy timings.")
        # With no vendor, the host has no card: clusters often install nvidia-smi on all their nodes.
        if facts.get("gpu_fault") and facts["gpu_vendor"]:
            found.append(f"{facts['gpu_fault']}. Runs get only the GPUs that it listed. Check the driver.")
        return [f"{self.host}: {text}" for text in (*found, *facts.get("faults", ()))]


async def connect(target: Target) -> Relay:
    """An sshd with too many handshakes at once turns some away at random, so that is tried again."""
    for pause_s in (0.5, 1, 2):
        try:
            return await registry.connect(target)
        except ConnectionLostError as error:
            if not any(words in error.said for words in _TURNED_AWAY):
                raise
        await asyncio.sleep(pause_s * random.uniform(0.5, 1.5))
    return await registry.connect(target)


async def examine(
    relay: Relay,
    target: Target,
    checkup: HostCheck,
    engines: Sequence[Sequence[str]],
    secrets: Mapping[str, str],
    *,
    need_room: bool = True,
) -> None:
    """Fill in the facts, and raise SiteError if the host is unusable. An empty engine stands for any."""
    facts = checkup.facts = await relay.ask(requests.facts, secrets=secrets, engines=engines)
    asked = time.time()
    facts["clock_offset_s"] = await relay.ask(requests.time) - (asked + time.time()) / 2
    if not target.in_place:
        try:
            # A pod has no other users, and Kubernetes opens its volumes to all.
            alone = target.provider == ON_DEMAND_HOST
            facts.update(await relay.ask(requests.area, root=target.root, need_room=need_room, alone=alone))
        except RemoteError as error:
            raise unusable(target, error) from None


def unusable(target: Target, error: RemoteError) -> SiteError:
    remedy = "Make room there" if error.kind == "full" else "Fix that"
    return SiteError(f"{target.host}: {error}. {remedy}, or give the site another `root`.")


def check_engines(checkup: HostCheck, engines: Sequence[Sequence[str]]) -> None:
    """Raise SiteError unless each of these container engines works on the host."""
    faults = checkup.facts.get("engines", {})
    for engine in engines:
        name = " ".join(engine) or checkup.facts.get("engine")
        if not name:
            raise SiteError(f"{checkup.host}: there is no container engine. Install Docker, Podman or Apptainer.")
        if faults[name]:
            advice = "Check that it is installed and running, and that you may use it."
            raise SiteError(f"{checkup.host}: {name} does not work: {faults[name].rstrip('.?')}. {advice}")
