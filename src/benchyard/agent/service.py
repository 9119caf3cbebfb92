"""The agent's core: it gives each order a slot and a worker. How orders come and events go is left to a subclass."""

from __future__ import annotations

import abc
import collections
import os
import selectors
import signal
import time
from typing import Any, Callable

from . import custody, folders, processes
from .attempt import late_names
from .capacity import Capacity
from .crew import Crew, Worker, last_words
from .preparations import Preparations
from .supervisor import wake_on_signals
from .wire import Message

_POLL_S = 1.0
_PUTTING_BACK_S = 30.0


class Job:
    """An order that holds a slot. It is `meeting` or `asking` while it waits for other hosts or its steward."""

    def __init__(self, order: Message, share: tuple[int, int, int, int], gpus: list[str]) -> None:
        self.order, self.share, self.gpus = order, share, gpus
        self.worker: Worker | None = None
        self.steward: Worker | None = None
        self.meeting = self.asking = self.crowded = self.cancelled = False


class Agent(abc.ABC):
    """It starts no order before it has been told the `settings`, which hold what must not be in a log."""

    def __init__(self, lease: str) -> None:
        self._lease = lease
        self._unsent: list[Message] = []
        self._settings: Message = {"idle_s": 30}
        self._capacity = Capacity(0, 0, 0, 0)
        self._queue: collections.deque[Message] = collections.deque()
        self._jobs: dict[tuple[str, int], Job] = {}
        self._leaving = False
        self._parting: dict[Worker, float] = {}  # stewards that have settings to put back, and how long runs wait
        self._host_lock = custody.HostLock()
        self._selector = selectors.DefaultSelector()
        self._crew = Crew(lease, self._selector, self._hear_worker)
        self._preparations = Preparations(self._crew, self._hand_over)
        wakeup = wake_on_signals()
        self._watch(wakeup, lambda: os.read(wakeup, 4096))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, self._on_term)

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
                started = [] if self._leaving else self._fill_slots()
                # Sent before the work starts, so that no attempt ever runs unrecorded.
                if self._unsent:
                    self._send(self._unsent)
                    self._unsent.clear()
                for job in started:
                    self._begin(job)
        finally:
            self._crew.dismiss()
            if self._crew.environments:
                custody.recover(self._crew.environments[self._crew.base])

    def _emit(self, event: Message) -> None:
        self._unsent.append(event)

    def _configure(self, settings: Message) -> None:
        crew = self._crew
        if crew.environments and settings.get("collect_only"):
            return
        environment = {**settings["environment"], processes.LEASE_VARIABLE: os.path.basename(self._lease)}
        if not self._jobs:
            custody.recover(environment)
        if not crew.environments or _lasting(environment) != _lasting(crew.environments[crew.base]):
            crew.environments.append(environment)
            crew.base = len(crew.environments) - 1
        self._settings = settings
        self._capacity = Capacity(settings["slots"], settings["cpus"], len(settings["gpus"]), settings["memory_bytes"])
        for job in self._jobs.values():
            job.share = self._share(job.order)
            self._capacity.take(job.share)

    def _obey(self, order: Message) -> None:
        if order["do"] == "run":
            self._queue.append(order)
        elif order["do"] == "recall":
            self._queue.clear()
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
        for order in list(self._queue) if word["do"] == "cancel" else ():
            if (order["id"], order["n"]) == (word["id"], word["n"]):
                self._queue.remove(order)
                self._emit(_cut_short(order, "cancelled", "cancelled"))

    def _share(self, order: Message) -> tuple[int, int, int, int]:
        return self._capacity.share(*order.get("takes", (0, 0, 0, False)))

    def _fill_slots(self) -> list[Job]:
        started: list[Job] = []
        if self._parting and time.monotonic() < max(self._parting.values()):
            return started
        while self._queue:
            share = self._share(self._queue[0])
            if self._jobs and not self._capacity.fits(share):
                break
            order = self._queue.popleft()
            if (order["id"], order["n"]) in self._jobs:
                continue
            taken = {gpu for job in self._jobs.values() for gpu in job.gpus} if share[2] else ()
            gpus = [gpu for gpu in self._settings["gpus"] if gpu not in taken][: share[2]]
            self._capacity.take(share)
            job = self._jobs[order["id"], order["n"]] = Job(order, share, gpus)
            if len(self._jobs) > 1:
                job.crowded = next(iter(self._jobs.values())).crowded = True  # any others were marked when they came
            self._emit({"is": "began", "id": order["id"], "n": order["n"], "time": time.time()})
            started.append(job)
        return started

    def _begin(self, job: Job) -> None:
        order, settings = job.order, self._settings
        order["names"] = late_names(order, settings["root"], settings["host"])
        order["secrets"] = {name: settings["secrets"].get(name, "") for name in order.get("secrets", ())}
        chosen = {settings["gpu_variable"]: ",".join(job.gpus)}
        order["devices"] = {**settings["gpu_settings"], **chosen} if job.gpus else {}
        order["alone"] = job.share[0] >= self._capacity.slots
        if not order.get("tune", {}).keys() - {"settle"} and not self._host_lock.take(alone=False):
            order["warnings"] = ["tuned: another campaign had changed the host's settings"]
        self._hand_over(job)

    def _hand_over(self, job: Job) -> None:
        home = self._preparations.home_for(job, job.order, self._settings)
        if home is not None:
            job.worker = self._crew.take(home)
            job.worker.job = job
            self._crew.send(job.worker, job.order)

    def _cancel(self, job: Job) -> None:
        job.cancelled = True
        if job.worker:
            for each in filter(None, (job.worker, job.steward)):
                each.channel.send({"do": "cancel"})
        else:
            self._preparations.withdraw(job)
            self._end(job, _cut_short(job.order, "cancelled", "cancelled"))

    def _end(self, job: Job, event: Message) -> None:
        del self._jobs[job.order["id"], job.order["n"]]
        if not self._jobs:
            self._host_lock.release()
        self._part(job, signal.SIGTERM)  # it still has a steward if its worker has died
        self._capacity.give_back(job.share)
        self._emit(event)
        if event.get("cause") == "full":
            self._leaving = True

    def _part(self, job: Job, how: signal.Signals) -> None:
        steward, job.steward, job.asking = job.steward, None, False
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

    def _ask(self, job: Job, question: Message) -> None:
        order, settings, what = job.order, self._settings, question["what"]
        if what == "prepare":
            job.steward = self._crew.steward()
            job.steward.job, job.asking = job, True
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
            custody.recover(self._crew.environments[self._crew.base])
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
        cause, detail = "lost", "the container was stopped" if dead.home else "the agent's worker was killed"
        if not dead.settled:
            cause, detail = "setup", f"cannot work inside the container: {last_words(dead)}"
        for job in jobs:
            self._end(job, _cut_short(job.order, cause, detail))


def _lasting(environment: dict[str, str]) -> dict[str, str]:
    """Without what differs from one login to the next, so that a reconnect does not activate everything again."""
    return {name: value for name, value in environment.items() if not name.startswith(("SSH_", "XDG_SESSION"))}


def _cut_short(order: Message, cause: str, detail: str) -> Message:
    kept = "names" in order and os.path.isdir(order["names"]["run.dir"])
    if kept:
        folders.mask_logs(order["names"]["run.dir"], order["secrets"].values())
    return {"is": "ended", "id": order["id"], "n": order["n"], "cause": cause, "detail": detail, "kept": kept}
