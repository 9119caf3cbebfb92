"""How one user's campaigns share a host: by the rules of `capacity`, and first come, first served.

Each agent has an entry in the `registry`:

    campaign    a key for its campaign
    label       what to call that campaign in a message
    enclosing   the keys of the campaigns whose runs started it, directly or not
    claims      what each of its runs holds; see `Sharing.claim`
    turn        its place in the line of waiting agents, or 0
    scope       the scope of the run that waits

A campaign that a run has started lives within that run's share, so it must not wait for it. Its claims get that run as
their scope, and only claims of the same scope count against each other.
"""

from __future__ import annotations

import os
from typing import Callable, Sequence

from ..protocol.wire import Message
from ..rules.capacity import Capacity
from ..system import processes
from .registry import FOLDER_VARIABLE, Registry, default_path

CAMPAIGNS_VARIABLE = "BENCHYARD_CAMPAIGNS"
_TAKES_NOTHING = (0, 0, 0, False)


def lacking(claim: Message, held: Sequence[Message], host: Capacity, gpus: Sequence[str]) -> str | None:
    """What a run has to wait for, beside the claims that are `held`. Every campaign's number of slots is kept to."""
    cpus, gpu_count, memory_bytes, exclusive = claim["takes"]
    if exclusive:
        return "the whole host"
    if any(other["takes"][3] for other in held):
        return "an exclusive run to end"
    if len(held) >= min(each["slots"] for each in (claim, *held)):
        return "a slot"
    if gpu_count > len(set(gpus).difference(*[other["gpus"] for other in held])):
        return "1 GPU" if gpu_count == 1 else f"{gpu_count} GPUs"
    if memory_bytes and memory_bytes + sum(other["takes"][2] for other in held) > host.memory_bytes:
        return f"{memory_bytes / 2**30:.1f} GiB of memory"
    for slots in {each["slots"] for each in (claim, *held)}:
        capacity = Capacity(slots, host.cpus, 0, 0)
        for other in held:
            capacity.take(capacity.share(other["takes"][0], 0, 0, False))
        if not capacity.fits(capacity.share(cpus, 0, 0, False)):
            return f"{cpus} CPUs" if cpus > 1 else "1 CPU"
    return None


class Sharing:
    """One agent's view of the other campaigns. Its methods are for use between `begin` and `finish`.

    Until it has joined, there are no others. That is how it stays in a scheduler's job and in a pod.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._registry: Registry | None = None
        self._campaign: Message = {}
        self._enclosing: list[str] = []
        self._ancestors: set[int] | None = None
        self._others: list[Message] = []
        self._scope = ""
        self._turn = 0

    def join(self, campaign: Message) -> None:
        """`campaign` has its `key`, `label` and `enclosing`; the `run` that started it; and whether we are `local`."""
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
    def others_wait(self) -> bool:
        return any(other["turn"] for other in self._others)

    @property
    def has_company(self) -> bool:
        """Whether another campaign has a run beside ours, and not within one of them."""
        return any(each["scope"] == self._scope for other in self._others for each in other["claims"])

    def begin(self) -> None:
        """Until `finish`, no other agent starts a run."""
        if not self._registry:
            return
        try:
            entries = self._registry.lock()
        except OSError as error:
            self._give_up(error)
            return
        self._others = list(entries.values())
        if entries:
            self._find_enclosing(entries)
        inside = self._campaign["local"] and self._campaign["run"]
        if inside or any(other["claims"] and other["campaign"] in self._enclosing for other in self._others):
            self._scope = self._campaign["run"] or self._campaign["key"]
        else:
            self._scope = ""

    def finish(self, claims: list[Message], waiting: bool) -> None:
        """Tell the others what our runs hold, and whether one waits for them."""
        if not self._registry:
            return
        if not waiting:
            self._turn = 0
        elif not self._turn:
            self._turn = 1 + max(other["turn"] for other in self._others)
        entry = {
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

    def claim(self, order: Message, slots: int) -> Message:
        """What an order would hold, before its `gpus` and `cores` are chosen.

        An attempt on several hosts is named, because two of its hosts may be one machine.
        """
        takes = list(order.get("takes", _TAKES_NOTHING))
        attempt = f"{self._campaign.get('key')} {order['id']} {order['n']}" if "rank" in order else None
        return {"takes": takes, "slots": slots, "gpus": [], "cores": [], "scope": self._scope, "attempt": attempt}

    def held(self, claim: Message) -> list[Message]:
        """The other agents' claims that count against this one."""
        return [each for other in self._others for each in other["claims"] if _competes(claim, each)]

    def obstacle(
        self, claim: Message, ours: Callable[[], list[Message]], host: Capacity, gpus: Sequence[str]
    ) -> Message | None:
        """None if the run may start. Otherwise, `what` it waits for and the labels of `who` has that."""
        if not self._others:
            return None
        holders = [other for other in self._others if any(_competes(claim, each) for each in other["claims"])]
        if holders and (what := lacking(claim, [*ours(), *self.held(claim)], host, gpus)):
            return {"what": what, "who": sorted({other["label"] for other in holders})}
        earlier = [other for other in self._others if self._is_ahead(other)]
        if earlier and not self._has_begun(claim):
            return {"what": "its turn", "who": sorted({other["label"] for other in earlier})}
        self._turn = 0  # our next run goes to the end of the line
        return None

    def _is_ahead(self, other: Message) -> bool:
        if not other["turn"] or other["scope"] != self._scope:
            return False
        return not self._turn or bool(other["turn"] < self._turn)

    def _has_begun(self, claim: Message) -> bool:
        """Whether the attempt holds this machine already, under another name. Those in line then wait for it."""
        attempts = [each["attempt"] for other in self._others for each in other["claims"]]
        return bool(claim["attempt"]) and claim["attempt"] in attempts

    def _find_enclosing(self, entries: dict[str, Message]) -> None:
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


def _competes(claim: Message, other: Message) -> bool:
    if claim["attempt"] and claim["attempt"] == other["attempt"]:
        return False
    return bool(claim["scope"] == other["scope"])


def enclosing_campaigns() -> list[str]:
    """For a controller: the keys of the campaigns whose runs started it."""
    return os.environ.get(CAMPAIGNS_VARIABLE, "").split()
