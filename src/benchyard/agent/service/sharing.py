"""How one user's campaigns share a host: by the rules of `capacity`, and first come, first served.

Each agent has an entry in the `registry`, with the claims of its runs. A campaign that a run has started lives within
that run's share, so it must not wait for it. Its claims get that run as their scope, and only claims of the same scope
count against each other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Iterable, Iterator, NamedTuple, Sequence

from ..rules.capacity import Capacity, ResourceRequest, request_of
from ..system import processes
from .registry import FOLDER_VARIABLE, Registry, default_path

if TYPE_CHECKING:
    from ..protocol.orders import CampaignIdentity, RunOrder
    from ..protocol.registry_entries import HostClaim, RegistryEntry


class WaitReason(NamedTuple):
    """Why a run waits for other campaigns. The fields are those of a `waiting` event."""

    what: str
    who: list[str]


def lacking(claim: HostClaim, held: Sequence[HostClaim], host: Capacity, gpus: Sequence[str]) -> str | None:
    """What a run has to wait for, beside the claims that are `held`. Every campaign's number of slots is kept to."""
    wanted = ResourceRequest(*claim["takes"])
    taken = [ResourceRequest(*other["takes"]) for other in held]
    slot_counts = {claim["slots"], *[other["slots"] for other in held]}
    if wanted.exclusive:
        return "the whole host"
    if any(other.exclusive for other in taken):
        return "an exclusive run to end"
    if len(held) >= min(slot_counts):
        return "a slot"
    free_gpus = set(gpus).difference(*[other["gpus"] for other in held])
    if wanted.gpus > len(free_gpus):
        return "1 GPU" if wanted.gpus == 1 else f"{wanted.gpus} GPUs"
    free_bytes = host.memory_bytes - sum(other.memory_bytes for other in taken)
    if wanted.memory_bytes and wanted.memory_bytes > free_bytes:
        return f"{wanted.memory_bytes / 2**30:.1f} GiB of memory"
    # Only CPUs are left to check. What a run that names none counts for depends on the number of slots.
    for slots in slot_counts:
        capacity = Capacity(slots, host.cpus, gpus=0, memory_bytes=0)
        for other in taken:
            capacity.take(capacity.share(cpus=other.cpus))
        if not capacity.fits(capacity.share(cpus=wanted.cpus)):
            return f"{wanted.cpus} CPUs" if wanted.cpus > 1 else "1 CPU"
    return None


class Sharing:
    """One agent's view of the other campaigns. Its methods are for use between `lock` and `publish_and_unlock`.

    Until it has joined, there are no others. That is how it stays in a scheduler's job and in a pod.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._registry: Registry | None = None
        self._campaign: CampaignIdentity | None = None
        self._enclosing: list[str] = []
        self._ancestors: set[int] | None = None  # of this process, once they are needed
        self._others: list[RegistryEntry] = []
        self._scope = ""
        self._turn = 0

    def join(self, campaign: CampaignIdentity) -> None:
        if not self._campaign:
            self._registry = Registry(default_path())
        self._campaign = campaign
        self._enclosing = list(campaign["enclosing"])

    def leave(self) -> None:
        if self._registry:
            self._registry.close()
        self._registry = None
        self._others = []

    @property
    def has_others(self) -> bool:
        return bool(self._others)

    @property
    def others_wait(self) -> bool:
        return any(other["turn"] for other in self._others)

    @property
    def has_company(self) -> bool:
        """Whether another campaign has a run beside ours, and not within one of them."""
        return bool(self._others) and any(claim["scope"] == self._scope for claim in self._other_claims())

    def lock(self) -> None:
        """Read the other agents' entries. Until `publish_and_unlock`, no other agent starts a run."""
        campaign = self._campaign
        if not self._registry or not campaign:
            return
        try:
            entries = self._registry.lock()
        except OSError as error:
            self._give_up(error)
            return
        self._others = list(entries.values())
        if entries:
            self._find_enclosing(entries)
        was_started_by_a_run_here = campaign["local"] and campaign["run"]
        if was_started_by_a_run_here or self._enclosing_campaign_runs_here():
            self._scope = campaign["run"] or campaign["key"]
        else:
            self._scope = ""

    def publish_and_unlock(self, claims: list[HostClaim], waiting: bool) -> None:
        """Tell the others what our runs hold, and whether one waits for them."""
        if not self._registry or not self._campaign:
            return
        if not waiting:
            self._turn = 0
        elif not self._turn:
            self._turn = 1 + max(other["turn"] for other in self._others)
        entry: RegistryEntry = {
            "campaign": self._campaign["key"],
            "label": self._campaign["label"],
            "enclosing": list(self._enclosing),
            "claims": claims,
            "turn": self._turn,
            "scope": self._scope,
        }
        try:
            self._registry.unlock(entry)
        except OSError as error:
            self._give_up(error)

    def claim(self, order: RunOrder, slots: int) -> HostClaim:
        """What an order would hold, before its `gpus` and `cores` are chosen."""
        attempt = None
        if self._campaign and len(order.get("hosts", ())) > 1:
            attempt = f"{self._campaign['key']} {order['id']} {order['n']}"
        takes = list(request_of(order))
        return {"takes": takes, "slots": slots, "gpus": [], "cores": [], "scope": self._scope, "attempt": attempt}

    def competitors(self, claim: HostClaim) -> list[HostClaim]:
        """The other agents' claims that count against this one."""
        return [other for other in self._other_claims() if _competes(claim, other)]

    def obstacle(
        self, claim: HostClaim, our_claims: Callable[[], list[HostClaim]], host: Capacity, gpus: Sequence[str]
    ) -> WaitReason | None:
        """None if the run may start."""
        if not self._others:
            return None
        holders = [entry for entry in self._others if any(_competes(claim, other) for other in entry["claims"])]
        if holders:
            what = lacking(claim, our_claims() + self.competitors(claim), host, gpus)
            if what:
                return WaitReason(what, _labels(holders))
        ahead = [entry for entry in self._others if self._is_ahead(entry)]
        if ahead and not self._has_begun(claim):
            return WaitReason("its turn", _labels(ahead))
        self._turn = 0  # our next run goes to the end of the line
        return None

    def _other_claims(self) -> Iterator[HostClaim]:
        for entry in self._others:
            yield from entry["claims"]

    def _enclosing_campaign_runs_here(self) -> bool:
        if not self._enclosing:
            return False
        return any(entry["claims"] and entry["campaign"] in self._enclosing for entry in self._others)

    def _is_ahead(self, entry: RegistryEntry) -> bool:
        if not entry["turn"] or entry["scope"] != self._scope:
            return False
        return not self._turn or entry["turn"] < self._turn

    def _has_begun(self, claim: HostClaim) -> bool:
        """Whether the attempt holds this machine already, under another name. Those in line then wait for it."""
        return bool(claim["attempt"]) and any(other["attempt"] == claim["attempt"] for other in self._other_claims())

    def _find_enclosing(self, entries: dict[str, RegistryEntry]) -> None:
        """A run may have cleared the environment that names its campaign, but its agent is still our ancestor."""
        if self._ancestors is None:
            self._ancestors = processes.ancestors()
        for pid, entry in entries.items():
            if int(pid) in self._ancestors and entry["campaign"] not in self._enclosing:
                self._enclosing += [*entry["enclosing"], entry["campaign"]]

    def _give_up(self, error: OSError) -> None:
        assert self._registry
        self._warn(
            f"cannot use {self._registry.path}: {error.strerror}. So this campaign does not wait for your others on "
            f"the host. Set {FOLDER_VARIABLE} there to a local folder of yours."
        )
        self.leave()


def _competes(claim: HostClaim, other: HostClaim) -> bool:
    is_same_attempt = claim["attempt"] and claim["attempt"] == other["attempt"]
    return not is_same_attempt and claim["scope"] == other["scope"]


def _labels(entries: Iterable[RegistryEntry]) -> list[str]:
    return sorted({entry["label"] for entry in entries})
