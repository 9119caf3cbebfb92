"""The orders that wait on a host, and the attempts that hold its slots."""

from __future__ import annotations

import collections
import time
from typing import TYPE_CHECKING, Callable, MutableSequence, NamedTuple, cast

from ..rules.capacity import Capacity, Share, request_of
from ..rules.placeholders import late_names
from ..rules.services import instance_wanted_here
from ..system.cores import Cores
from .held_attempt import HeldAttempt
from .sharing import Sharing, WaitReason

if TYPE_CHECKING:
    from ..protocol.events import HostLogEvent
    from ..protocol.orders import AboutAttempt, AgentSetup, RunOrder
    from ..protocol.registry_entries import HostClaim
    from ..protocol.worker_messages import WorkerOrder

_NO_SHARE = Share(0, 0, 0, 0)  # fits unless more is held than the host has, as after a resize


class KeptHost(NamedTuple):
    """An instance of a service has the host between two of its runs."""

    instance: str | None  # only an order that wants this one may start. None while it is being stopped
    claim: HostClaim  # that of its last run


class Slots:
    """Gives orders their slots, GPUs and cores, in the order in which they came, and beside the other campaigns."""

    def __init__(self, emit: Callable[[HostLogEvent], None]) -> None:
        self._emit = emit
        self.capacity = Capacity(0, 0, 0, 0)
        self.sharing = Sharing(lambda problem: emit({"is": "unshared", "detail": problem}))
        self.queue: collections.deque[RunOrder] = collections.deque()
        self.held: dict[tuple[str, int], HeldAttempt] = {}  # by the run's id and the attempt's number
        self.kept: KeptHost | None = None
        self._unadmitted: list[RunOrder] = []  # orders on several hosts, until the hosts before this one have begun
        self._obstacle: WaitReason | None = None  # why the next order waits for other campaigns
        self._cores: Cores | None = None  # made when first needed, since that reads many files

    def resize(self, settings: AgentSetup) -> None:
        self.capacity = Capacity(settings["slots"], settings["cpus"], len(settings["gpus"]), settings["memory_bytes"])
        for attempt in self.held.values():
            attempt.share = self.capacity.share(*request_of(attempt.order))
            self.capacity.take(attempt.share)

    def add(self, order: RunOrder) -> None:
        if order.get("await_admission"):
            self._unadmitted.append(order)
        else:
            self.queue.append(order)

    def admit(self, attempt: AboutAttempt) -> None:
        self.queue.extend(_take_out(self._unadmitted, attempt))

    def withdraw(self, attempt: AboutAttempt) -> list[RunOrder]:
        """Drop the attempt's orders that wait, and return them."""
        return _take_out(self.queue, attempt) + _take_out(self._unadmitted, attempt)

    def withdraw_all(self) -> None:
        self.queue.clear()
        self._unadmitted.clear()

    def release(self, attempt: HeldAttempt) -> None:
        del self.held[attempt.order["id"], attempt.order["n"]]
        self.capacity.give_back(attempt.share)

    @property
    def may_pass_on(self) -> bool:
        """Whether a slot may go from one attempt to the next with no new look at the host."""
        return not self.sharing.has_others and self.capacity.fits(_NO_SHARE)

    def successor(self, attempt: HeldAttempt, order: RunOrder, settings: AgentSetup) -> HeldAttempt:
        """An attempt that would take over the slot, GPUs and cores of another. It holds nothing until `hold`."""
        worker_order = _worker_order(order.copy(), attempt.claim, attempt.order["alone"], settings)
        worker_order["environment"] = attempt.order["environment"]
        return HeldAttempt(worker_order, attempt.share, attempt.claim)

    def hold(self, attempt: HeldAttempt) -> None:
        """The attempt begins."""
        order = attempt.order
        attempt.held_at = time.monotonic()
        if self.held:
            attempt.had_company = True
            next(iter(self.held.values())).had_company = True  # any others were marked when they came
        self.capacity.take(attempt.share)
        self.held[order["id"], order["n"]] = attempt
        self._emit({"is": "began", "id": order["id"], "n": order["n"], "time": time.time()})

    def fill(self, settings: AgentSetup, may_start: bool) -> list[HeldAttempt]:
        """Give slots to the orders that there is room for, and tell the host's other campaigns what we hold."""
        started = []
        obstacle = None
        self.sharing.lock()
        while self.queue and may_start:
            order = self.queue[0]
            if (order["id"], order["n"]) in self.held:  # sent again after a reconnect
                self.queue.popleft()
                continue
            share = self.capacity.share(*request_of(order))
            if self.held and not self.capacity.fits(share):
                break
            claim = self.sharing.claim(order, self.capacity.slots)
            if not self.kept:
                obstacle = self.sharing.obstacle(claim, self._claims, self.capacity, settings["gpus"])
            elif not self.kept.instance or self.kept.instance != instance_wanted_here(order):
                break
            if obstacle:
                break
            self.kept = None
            started.append(self._start(self.queue.popleft(), share, claim, settings))
        self.sharing.publish_and_unlock(self._claims(), waiting=obstacle is not None)
        if self.sharing.has_company:
            for attempt in self.held.values():
                attempt.had_company = True
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            self._emit({"is": "waiting", "what": obstacle.what, "who": obstacle.who} if obstacle else {"is": "waiting"})
        return started

    def _claims(self) -> list[HostClaim]:
        if self.kept:
            return [self.kept.claim]
        return [attempt.claim for attempt in self.held.values()]

    def _start(self, order: RunOrder, share: Share, claim: HostClaim, settings: AgentSetup) -> HeldAttempt:
        is_alone = share.slots >= self.capacity.slots
        takes = request_of(order)
        if takes.gpus:
            claim["gpus"] = self._pick_gpus(takes.gpus, claim, settings["gpus"])
        if takes.cpus and not is_alone and settings.get("pins", True):
            claim["cores"] = self._pick_cores(takes.cpus, claim)
        attempt = HeldAttempt(_worker_order(order, claim, is_alone, settings), share, claim)
        self.hold(attempt)
        return attempt

    def _competitors(self, claim: HostClaim) -> list[HostClaim]:
        return self._claims() + self.sharing.competitors(claim)

    def _pick_gpus(self, count: int, claim: HostClaim, gpus: list[str]) -> list[str]:
        taken = {gpu for other in self._competitors(claim) for gpu in other["gpus"]}
        return [gpu for gpu in gpus if gpu not in taken][:count]

    def _pick_cores(self, count: int, claim: HostClaim) -> list[int]:
        if self._cores is None:
            self._cores = Cores()
        taken = {core for other in self._competitors(claim) for core in other["cores"]}
        return self._cores.pick(count, taken)


def _worker_order(order: RunOrder, claim: HostClaim, is_alone: bool, settings: AgentSetup) -> WorkerOrder:
    """The same dict, with the keys that a worker needs."""
    known_secrets = settings["secrets"]
    completed = cast("WorkerOrder", order)
    completed["names"] = late_names(order, settings["root"], settings["host"])
    completed["secrets"] = {name: known_secrets.get(name, "") for name in order.get("secret_names", ())}
    completed["environment"] = None
    completed["devices"] = {}
    completed["alone"] = is_alone
    if known_secrets:
        completed["all_secrets"] = {**completed["secrets"], **known_secrets}
    if claim["gpus"]:
        completed["devices"] = {**settings["gpu_settings"], settings["gpu_variable"]: ",".join(claim["gpus"])}
    if claim["cores"]:
        completed["cores"] = claim["cores"]
    return completed


def _take_out(orders: MutableSequence[RunOrder], attempt: AboutAttempt) -> list[RunOrder]:
    """Remove the orders of an attempt, and return them."""
    found = [order for order in orders if order["id"] == attempt["id"] and order["n"] == attempt["n"]]
    for order in found:
        orders.remove(order)
    return found
