"""Whether a host is fit to run on, and what to do if it is not."""

import asyncio
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchyard.agent.protocol import requests
from benchyard.agent.rules.backoff import Backoff, jittered
from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.model.site import ON_DEMAND_HOST
from benchyard.providers import registry, ssh
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

# Beyond these, the user is warned.
_LOW_DISK_BYTES = 1 << 30
_MOST_OFFSET_S = 2.0
_BUSY_SHARE = 0.5  # of its CPUs

_MOST_TRIES = 4
_BACKOFF = Backoff(0.5, 2.0)
_TURNED_AWAY = ("kex_exchange_identification", "Connection reset", "Connection closed")


@dataclass
class HostCheck:
    """What was found out about one host."""

    host: str
    facts: dict[str, Any] = field(default_factory=dict)  # those that were learnt before any problem arose
    problem: str | None = None  # why the host is unusable; it begins with its name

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
    for tries in range(1, _MOST_TRIES):
        try:
            return await registry.connect(target)
        except ConnectionLostError as error:
            if not any(words in error.stderr for words in _TURNED_AWAY):
                raise
        await asyncio.sleep(jittered(_BACKOFF.pause_s(tries), random.random()))
    return await registry.connect(target)


async def examine(
    relay: Relay,
    target: Target,
    check: HostCheck,
    engines: Sequence[Sequence[str]],
    secrets: Mapping[str, str],
    *,
    need_room: bool = True,
) -> None:
    """Fill in the facts, and raise SiteError if the host is unusable. An empty engine stands for any."""
    facts = await relay.ask(requests.facts, secrets=secrets, engines=engines)
    check.facts = facts
    asked_at = time.time()
    facts["clock_offset_s"] = await relay.ask(requests.time) - (asked_at + time.time()) / 2
    if not target.in_place:
        try:
            # A pod has no other users, and Kubernetes opens its volumes to all.
            alone = target.provider == ON_DEMAND_HOST
            facts.update(await relay.ask(requests.area, root=target.root, need_room=need_room, alone=alone))
        except RemoteError as error:
            raise unusable(target, error) from None


def unusable(target: Target, error: RemoteError) -> SiteError:
    if error.kind == "internal":
        return SiteError(f"{target.host}: {error}. This is a bug in benchyard.")
    remedy = "Make room there" if error.kind == "full" else "Fix that"
    return SiteError(f"{target.host}: {error}. {remedy}, or give the site another `root`.")


def check_engines(check: HostCheck, engines: Sequence[Sequence[str]]) -> None:
    """Raise SiteError unless each of these container engines works on the host."""
    faults = check.facts.get("engines", {})
    for engine in engines:
        name = " ".join(engine) or check.facts.get("engine")
        if not name:
            raise SiteError(f"{check.host}: there is no container engine. Install Docker, Podman or Apptainer.")
        if faults[name]:
            advice = "Check that it is installed and running, and that you may use it."
            raise SiteError(f"{check.host}: {name} does not work: {faults[name].rstrip('.?')}. {advice}")
