"""The agent's core: it gives each order a slot and a worker. How orders come and events go is left to a subclass."""

from __future__ import annotations

import abc
import collections
import os
import selectors
import signal
import time
from typing import Any, Callable, MutableSequence

from ..files import masking, secrets
from ..protocol.wire import Message
from ..rules.capacity import Capacity, Share
from ..rules.placeholders import late_names
from ..system import processes
from ..system.cores import Cores
from ..system.processes import wake_on_signals
from ..tuning import tuning_lock
from .preparations import Preparations
from .registry import WAKE_SIGNAL
from .sharing import CAMPAIGNS_VARIABLE, Sharing
from .worker_pool import Worker, WorkerPool, last_words

_POLL_S = 1.0
_PUTTING_BACK_S = 30.0


class HeldAttempt:
    """An order that holds a slot. It is `meeting` or `asking` while it waits for other hosts or its steward."""

    def __init__(self, order: Message, share: Share, claim: Message) -> None:
        self.order = order
        self.share = share
        self.claim = claim  # what it holds, as other campaigns see it
        self.gpus: list[str] = claim["gpus"]
        self.worker: Worker | None = None
        self.steward: Worker | None = None
        self.meeting = False
        self.asking = False
        self.crowded = False
        self.cancelled = False


class Agent(abc.ABC):
    """It starts no order before it has been told the `settings`, which hold what must not be in a log."""

    def __init__(self, lease: str) -> None:
        self._lease = lease
        self._unsent: list[Message] = []
        self._settings: Message = {"idle_s": 30}
        self._capacity = Capacity(0, 0, 0, 0)
        self._queue: collections.deque[Message] = collections.deque()
        self._jobs: dict[tuple[str, int], HeldAttempt] = {}
        self._unadmitted: list[Message] = []  # orders on several hosts, until the hosts before this one have begun
        self._sharing = Sharing(lambda text: self._emit({"is": "unshared", "detail": text}))
        self._obstacle: Message | None = None  # why the next order waits for other campaigns
        self._cores: Cores | None = None
        self._leaving = False
        self._parting: dict[Worker, float] = {}  # stewards that have settings to put back, and how long runs wait
        self._host_lock = tuning_lock.HostLock()
        self._selector = selectors.DefaultSelector()
        self._crew = WorkerPool(lease, self._selector, self._hear_worker)
        self._preparations = Preparations(self._crew, self._hand_over)
        wakeup = wake_on_signals()
        self._watch(wakeup, lambda: os.read(wakeup, 4096))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, self._on_term)
        signal.signal(WAKE_SIGNAL, lambda *_: None)

    @abc.abstractmethod
    def _turn(self, quiet: bool) -> None:
        """Called after each wait, which was `quiet` if nothing ended it."""

    @abc.abstractmethod
    def _send(self, events: list[Message]) -> None: ...

    def _on_term(self, *_: object) -> None:
        self._leaving = True

    def _watch(self, source: Any, action: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, action)

    def serve(self) -> None:
        stopped = False
        try:
            while self._jobs or not stopped:
                ready = self._selector.select(_POLL_S)
                for key, _ in ready:
                    key.data()
                self._turn(quiet=not ready)
                if self._leaving and not stopped:
                    stopped = True
                    for job in list(self._jobs.values()):
                        self._cancel(job)
                started = self._fill_slots()
                # Sent before the work starts, so that no attempt ever runs unrecorded.
                if self._unsent:
                    self._send(self._unsent)
                    self._unsent.clear()
                for job in started:
                    self._begin(job)
        finally:
            self._crew.dismiss()
            if self._crew.environments:
                tuning_lock.recover(self._crew.environments[self._crew.base])
            self._sharing.leave()

    def _emit(self, event: Message) -> None:
        self._unsent.append(event)

    def _configure(self, settings: Message) -> None:
        crew = self._crew
        if crew.environments and settings.get("collect_only"):
            return
        environment = {**settings["environment"], processes.LEASE_VARIABLE: os.path.basename(self._lease)}
        if campaign := settings.get("campaign"):
            self._sharing.join(campaign)
            environment[CAMPAIGNS_VARIABLE] = " ".join([*campaign["enclosing"], campaign["key"]])
        if not self._jobs:
            tuning_lock.recover(environment)
        if not crew.environments or _lasting(environment) != _lasting(crew.environments[crew.base]):
            crew.environments.append(environment)
            crew.base = len(crew.environments) - 1
        self._settings = settings
        self._capacity = Capacity(settings["slots"], settings["cpus"], len(settings["gpus"]), settings["memory_bytes"])
        for job in self._jobs.values():
            job.share = self._share(job.order)
            self._capacity.take(job.share)

    def _obey(self, order: Message) -> None:
        if order["do"] == "run" and order.get("await_admission"):
            self._unadmitted.append(order)
        elif order["do"] == "run":
            self._queue.append(order)
        elif order["do"] == "admit":
            self._queue.extend(_take_out(self._unadmitted, order))
        elif order["do"] == "recall":
            self._queue.clear()
            self._unadmitted.clear()
            self._emit({"is": "recalled", "token": order["token"], "held": list(self._jobs)})
        else:
            self._pass_on(order)

    def _pass_on(self, word: Message) -> None:
        """`cancel`, `go` and `finish` are about one attempt."""
        job = self._jobs.get((word["id"], word["n"]))
        if job and word["do"] == "cancel":
            self._cancel(job)
        elif job and job.worker:
            job.meeting = False
            job.worker.channel.send(word)
        if word["do"] == "cancel":
            for order in [*_take_out(self._queue, word), *_take_out(self._unadmitted, word)]:
                self._emit(_cut_short(order, "cancelled", "cancelled"))

    def _share(self, order: Message) -> Share:
        return self._capacity.share(*order.get("takes", (0, 0, 0, False)))

    def _fill_slots(self) -> list[HeldAttempt]:
        """Start the orders that there is room for, and tell the host's other campaigns what we hold."""
        started: list[HeldAttempt] = []
        obstacle = None
        putting_back = self._parting and time.monotonic() < max(self._parting.values())
        self._sharing.begin()
        while self._queue and not self._leaving and not putting_back:
            order = self._queue[0]
            if (order["id"], order["n"]) in self._jobs:
                self._queue.popleft()
                continue
            if self._jobs and not self._capacity.fits(self._share(order)):
                break
            claim = self._sharing.claim(order, self._capacity.slots)
            obstacle = self._sharing.obstacle(claim, self._claims, self._capacity, self._settings["gpus"])
            if obstacle:
                break
            started.append(self._admit(self._queue.popleft(), claim))
        self._sharing.finish(self._claims(), waiting=obstacle is not None)
        if self._sharing.has_company:
            for job in self._jobs.values():
                job.crowded = True
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            self._emit({"is": "waiting", **(obstacle or {})})
        return started

    def _claims(self) -> list[Message]:
        return [job.claim for job in self._jobs.values()]

    def _admit(self, order: Message, claim: Message) -> HeldAttempt:
        share = self._share(order)
        cpus, gpus = claim["takes"][:2]
        foreign = self._sharing.held(claim)
        if gpus:
            taken = {gpu for other in (*self._claims(), *foreign) for gpu in other["gpus"]}
            claim["gpus"] = [gpu for gpu in self._settings["gpus"] if gpu not in taken][:gpus]
        if cpus and share[0] < self._capacity.slots and self._settings.get("pins", True):
            self._cores = self._cores or Cores()
            taken = {cpu for other in (*self._claims(), *foreign) for cpu in other["cores"]}
            claim["cores"] = self._cores.pick(cpus, taken)
        self._capacity.take(share)
        job = HeldAttempt(order, share, claim)
        self._jobs[order["id"], order["n"]] = job
        if len(self._jobs) > 1:
            job.crowded = True
            next(iter(self._jobs.values())).crowded = True  # any others were marked when they came
        self._emit({"is": "began", "id": order["id"], "n": order["n"], "time": time.time()})
        return job

    def _begin(self, job: HeldAttempt) -> None:
        order = job.order
        settings = self._settings
        order["names"] = late_names(order, settings["root"], settings["host"])
        order["secrets"] = {name: settings["secrets"].get(name, "") for name in order.get("secrets", ())}
        if settings["secrets"]:
            order["all_secrets"] = {**order["secrets"], **settings["secrets"]}
        chosen = {settings["gpu_variable"]: ",".join(job.gpus)}
        order["devices"] = {**settings["gpu_settings"], **chosen} if job.gpus else {}
        if job.claim["cores"]:
            order["cores"] = job.claim["cores"]
        order["alone"] = job.share[0] >= self._capacity.slots
        if not order.get("tune", {}).keys() - {"settle"} and not self._host_lock.take(alone=False):
            order["warnings"] = ["tuned: another campaign had changed the host's settings"]
        self._hand_over(job)

    def _hand_over(self, job: HeldAttempt) -> None:
        home = self._preparations.home_for(job, job.order, self._settings)
        if home is not None:
            job.worker = self._crew.take(home)
            job.worker.job = job
            self._crew.send(job.worker, job.order)

    def _cancel(self, job: HeldAttempt) -> None:
        job.cancelled = True
        if job.worker:
            for each in filter(None, (job.worker, job.steward)):
                each.channel.send({"do": "cancel"})
        else:
            self._preparations.withdraw(job)
            self._end(job, _cut_short(job.order, "cancelled", "cancelled"))

    def _end(self, job: HeldAttempt, event: Message) -> None:
        del self._jobs[job.order["id"], job.order["n"]]
        if not self._jobs:
            self._host_lock.release()
        self._part(job, signal.SIGTERM)  # it still has a steward if its worker has died
        self._capacity.give_back(job.share)
        self._emit(event)
        if event.get("cause") == "full":
            self._leaving = True

    def _part(self, job: HeldAttempt, how: signal.Signals) -> None:
        steward = job.steward
        job.steward = None
        job.asking = False
        if steward:
            steward.job = None
            os.kill(steward.pid, how)
            if "tune" in job.order:
                self._parting[steward] = time.monotonic() + _PUTTING_BACK_S

    def _hear_worker(self, source: Worker, event: Message | None) -> None:
        job = source.job
        if source.is_steward:
            self._answer(source, event)
        elif event is None:
            self._mourn(source)
        elif job and event["is"] == "ask":
            self._ask(job, event)
        elif event["is"] == "prepared":
            self._preparations.finished(event)
        elif job and event["is"] == "ended":
            self._crew.rest(source)
            self._end(job, event)
        elif job and event["is"] in ("ready", "ran"):
            job.meeting = True
            self._emit(event)

    def _ask(self, job: HeldAttempt, question: Message) -> None:
        order = job.order
        settings = self._settings
        what = question["what"]
        if what == "prepare":
            job.steward = self._crew.steward()
            job.steward.job = job
            job.asking = True
            given = {settings["gpu_variable"]: ",".join(settings["gpus"])} if settings["gpus"] else {}
            host = {"gpu_vendor": settings["gpu_vendor"], "site_devices": given, "base_environment": self._crew.base}
            if job.worker and job.worker.home:  # the run's environment is the container's
                host["environment"] = self._crew.base
            prepared = {**order.get("prepare", {}).get("env", {}), **order.get("activated", {})}
            chosen = {name: value for name, value in prepared.items() if name.endswith("_VISIBLE_DEVICES")}
            self._crew.send(job.steward, {**order, **host, "prepared_env": chosen, "do": what})
            if job.cancelled:
                job.steward.channel.send({"do": "cancel"})
        elif what == "abandon":
            self._part(job, signal.SIGKILL)
        elif job.steward:
            job.asking = True
            company = {"crowded": job.crowded, "has_part": self._has_part(order)}
            job.steward.channel.send({**question, "do": what, **company})
        elif job.worker:
            job.worker.channel.send({"do": "answer", "gone": True})

    def _has_part(self, order: Message) -> bool:
        """Whether a scheduler may have given the rest of the host to others."""
        if "KUBERNETES_SERVICE_HOST" in os.environ and "whole" not in self._settings:
            return not order.get("takes", [False])[-1]
        return self._settings.get("whole") is False and self._settings["cpus"] < (os.cpu_count() or 0)

    def _answer(self, steward: Worker, answer: Message | None) -> None:
        job = steward.job
        if answer is None:
            self._parting.pop(steward, None)
            tuning_lock.recover(self._crew.environments[self._crew.base])
        if job and job.asking:
            job.asking = False
            job.worker.channel.send({**(answer or {"gone": True}), "do": "answer"})
        if job and (answer is None or "faults" in answer):
            job.steward = None
            if answer:
                self._crew.rest(steward)

    def _mourn(self, dead: Worker) -> None:
        jobs = [dead.job] if dead.job else []
        if dead.home or self._crew.is_preparer(dead):
            jobs += self._preparations.forget(dead)
        cause = "lost"
        detail = "the container was stopped" if dead.home else "the agent's worker was killed"
        if not dead.settled:
            cause = "setup"
            detail = f"cannot work inside the container: {last_words(dead)}"
        for job in jobs:
            self._end(job, _cut_short(job.order, cause, detail))


def _take_out(orders: MutableSequence[Message], word: Message) -> list[Message]:
    """Remove the orders of the attempt that `word` is about, and return them."""
    found = [order for order in orders if (order["id"], order["n"]) == (word["id"], word["n"])]
    for order in found:
        orders.remove(order)
    return found


def _lasting(environment: dict[str, str]) -> dict[str, str]:
    """Without what differs from one login to the next, so that a reconnect does not activate everything again."""
    return {name: value for name, value in environment.items() if not name.startswith(("SSH_", "XDG_SESSION"))}


def _cut_short(order: Message, cause: str, detail: str) -> Message:
    kept = "names" in order and os.path.isdir(order["names"]["run.dir"])
    if kept:
        masking.mask_abandoned(order["names"]["run.dir"], secrets.of_order(order))
    return {"is": "ended", "id": order["id"], "n": order["n"], "cause": cause, "detail": detail, "kept": kept}
