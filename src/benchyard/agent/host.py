"""The agent: reads the log of orders, gives each a slot and a worker, and writes the log of events."""

from __future__ import annotations

import collections
import json
import os
import selectors
import signal
import socket
import sys
import time
import traceback
from typing import Any, Callable

from . import facts, folders, processes, wire, worker
from .attempt import filled, late_names
from .capacity import Capacity
from .quoting import fill
from .supervisor import wake_on_signals
from .wire import Channel, Message

_POLL_S = 1.0


class Worker:
    def __init__(self, pid: int, channel: Channel) -> None:
        self.pid, self.channel = pid, channel
        self.environments: set[int] = set()
        self.job: Job | None = None


class Job:
    """An order that holds a slot."""

    def __init__(self, order: Message, share: tuple[int, int, int, int], gpus: list[str]) -> None:
        self.order, self.share, self.gpus = order, share, gpus
        self.worker: Worker | None = None


class Agent:
    """It starts no order before a relay has told it the `settings`, which hold what must not be in a log."""

    def __init__(self, lease: str, listener: socket.socket) -> None:
        self._lease = lease
        self._orders = wire.Tail(os.path.join(lease, wire.ORDERS))
        self._events = os.open(os.path.join(lease, wire.EVENTS), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._unwritten: list[bytes] = []
        self._link: Channel | None = None
        self._settings: Message = {"idle_s": 30}
        self._capacity = Capacity(0, 0, 0, 0)
        self._queue: collections.deque[Message] = collections.deque()
        self._jobs: dict[tuple[str, int], Job] = {}
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._preparer: Worker | None = None
        self._prepared: dict[str, Message] = {}
        self._waiting: dict[str, list[Job]] = {}
        self._environments: list[dict[str, str]] = []
        self._base = -1
        self._leaving = self._rung = False
        self._selector = selectors.DefaultSelector()
        self._watch(listener, lambda: self._accept(listener))
        wakeup = wake_on_signals()
        self._watch(wakeup, lambda: os.read(wakeup, 4096))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, self._on_term)

    def _on_term(self, *_: object) -> None:
        self._leaving = True

    def _watch(self, source: Any, action: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, action)

    def serve(self) -> None:
        busy_at, stopped = time.monotonic(), False
        try:
            while self._jobs or not stopped:
                ready = self._selector.select(_POLL_S)
                for key, _ in ready:
                    key.data()
                if self._environments and (self._rung or not ready):
                    self._read_orders()
                if self._link or self._jobs or self._queue:
                    busy_at = time.monotonic()
                if not stopped and (self._leaving or time.monotonic() - busy_at > self._settings["idle_s"]):
                    stopped = self._leaving = True
                    for job in list(self._jobs.values()):
                        self._cancel(job)
                started = [] if self._leaving else self._fill_slots()
                # Written before the work starts, so that no attempt ever runs unrecorded.
                self._flush()
                for job in started:
                    self._begin(job)
        except OSError as error:
            if self._link:
                self._link.send({"fault": error.strerror or str(error), "full": error.errno in folders.FULL})
            raise
        finally:
            for each in self._workers:
                each.channel.socket.close()
            for each in self._workers:
                os.waitpid(each.pid, 0)

    def _emit(self, event: Message) -> None:
        self._unwritten.append(wire.encode(event))

    def _flush(self) -> None:
        if self._unwritten:
            wire.write_all(self._events, b"".join(self._unwritten))
            self._unwritten.clear()
            if self._link:
                self._link.ring()

    def _accept(self, listener: socket.socket) -> None:
        self._drop_link()
        link = self._link = Channel(listener.accept()[0])
        self._watch(link.socket, lambda: self._hear(link))

    def _drop_link(self) -> None:
        if self._link:
            self._selector.unregister(self._link.socket)
            self._link.socket.close()
            self._link = None

    def _hear(self, link: Channel) -> None:
        if link is not self._link:
            return
        messages = link.receive()
        self._rung = True
        if messages is None:
            self._drop_link()
        for settings in messages or ():
            self._configure(settings)
            link.send({"configured": True})

    def _configure(self, settings: Message) -> None:
        if self._environments and settings.get("collect_only"):
            return
        environment = {**settings["environment"], processes.LEASE_VARIABLE: os.path.basename(self._lease)}
        if not self._environments or environment != self._environments[self._base]:
            self._environments.append(environment)
            self._base = len(self._environments) - 1
        self._settings = settings
        self._capacity = Capacity(settings["slots"], settings["cpus"], len(settings["gpus"]), settings["memory_bytes"])
        for job in self._jobs.values():
            job.share = self._share(job.order)
            self._capacity.take(job.share)

    def _read_orders(self) -> None:
        self._rung = False
        for data in iter(self._orders.read, b""):
            for order in wire.decode(data):
                if order["do"] == "run":
                    self._queue.append(order)
                elif order["do"] == "recall":
                    self._queue.clear()
                    self._emit({"is": "recalled", "token": order["token"], "held": list(self._jobs)})
                elif order["do"] == "cancel" and (order["id"], order["n"]) in self._jobs:
                    self._cancel(self._jobs[order["id"], order["n"]])

    def _share(self, order: Message) -> tuple[int, int, int, int]:
        return self._capacity.share(*order.get("takes", (0, 0, 0, False)))

    def _fill_slots(self) -> list[Job]:
        started = []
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
            self._emit({"is": "began", "id": order["id"], "n": order["n"], "time": time.time()})
            started.append(job)
        return started

    def _begin(self, job: Job) -> None:
        order, settings = job.order, self._settings
        order["names"] = late_names(order, settings["root"], settings["host"])
        order["secrets"] = {name: settings["secrets"].get(name, "") for name in order.get("secrets", ())}
        order["devices"] = (
            {**settings["gpu_settings"], settings["gpu_variable"]: ",".join(job.gpus)} if job.gpus else {}
        )
        if "prepare" not in order:
            self._hand_over(job, {"environment": self._base, "activated": {}})
            return
        try:
            steps = {name: filled(value, order["names"]) for name, value in order["prepare"].items() if name != "env"}
            steps["env"] = {name: fill(value, order["names"]) for name, value in order["prepare"]["env"].items()}  # type: ignore[assignment]
        except ValueError as error:
            self._hand_over(job, _unprepared(self._base, {"cause": "setup", "detail": str(error), "log": ""}))
            return
        key = json.dumps([steps, order.get("shell"), sorted(order["secrets"]), self._base], sort_keys=True)
        if key in self._prepared:
            self._hand_over(job, self._prepared[key])
        elif key in self._waiting:
            self._waiting[key].append(job)
        else:
            self._waiting[key] = [job]
            self._preparer = self._preparer or self._fork()
            shared: Message = {name: order[name] for name in ("shell", "secrets", "base", "timeout") if name in order}
            request = {"do": "prepare", "key": key, "root": settings["root"], "environment": self._base}
            self._send(self._preparer, {**request, **shared, **steps})

    def _hand_over(self, job: Job, preparation: Message) -> None:
        job.worker = self._idle.pop() if self._idle else self._fork()
        job.worker.job = job
        job.order.update(preparation)
        self._send(job.worker, job.order)

    def _send(self, to: Worker, order: Message) -> None:
        number = order["environment"]
        if number not in to.environments:
            to.environments.add(number)
            to.channel.send({"do": "environment", "number": number, "variables": self._environments[number]})
        to.channel.send(order)

    def _cancel(self, job: Job) -> None:
        if job.worker:
            job.worker.channel.send({"do": "cancel"})
            return
        for jobs in self._waiting.values():
            if job in jobs:
                jobs.remove(job)
        self._end(job, _cut_short(job, "cancelled", "cancelled"))

    def _end(self, job: Job, event: Message) -> None:
        del self._jobs[job.order["id"], job.order["n"]]
        self._capacity.give_back(job.share)
        self._emit(event)
        if event.get("cause") == "full":
            self._leaving = True

    def _fork(self) -> Worker:
        ours, theirs = socket.socketpair()
        pid = os.fork()
        if not pid:
            try:
                signal.set_wakeup_fd(-1)
                os.closerange(3, theirs.fileno())
                os.closerange(theirs.fileno() + 1, max([ours.fileno(), *self._selector.get_map(), self._events]) + 8)  # type: ignore[type-var, operator]
                # Moved down, since select() cannot watch a high descriptor.
                worker.serve(Channel(socket.socket(fileno=os.dup(theirs.fileno()))), self._lease)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        theirs.close()
        new = Worker(pid, Channel(ours))
        self._workers.append(new)
        self._watch(ours, lambda: self._hear_worker(new))
        return new

    def _hear_worker(self, source: Worker) -> None:
        events = source.channel.receive()
        if events is None:
            self._bury(source)
        for event in events or ():
            if event["is"] == "prepared":
                self._on_prepared(event)
            elif source.job:
                job, source.job = source.job, None
                self._idle.append(source)
                self._end(job, event)

    def _on_prepared(self, event: Message) -> None:
        jobs = self._waiting.pop(event["key"])
        if "failure" in event:
            preparation = _unprepared(self._base, event["failure"])
        else:
            secrets, base = self._settings["secrets"], self._environments[self._base]
            variables = facts.recorded(event["environment"], secrets)
            changed = {name: value for name, value in variables.items() if base.get(name) != value}
            given = json.loads(event["key"])[0]["env"]
            preparation = {"environment": len(self._environments), "activated": {**given, **changed}}
            self._environments.append(event["environment"])
        if event.get("failure", {}).get("cause") != "cancelled":
            self._prepared[event["key"]] = preparation
        for job in jobs:
            self._hand_over(job, preparation)

    def _bury(self, dead: Worker) -> None:
        """A worker was killed. What it had started is now ours, and is ended before the slot is used again."""
        self._selector.unregister(dead.channel.socket)
        dead.channel.socket.close()
        os.waitpid(dead.pid, 0)
        self._workers.remove(dead)
        if dead in self._idle:
            self._idle.remove(dead)
        keep = {each.pid for each in self._workers}

        def orphans() -> set[int]:
            table = processes.table()
            tops = {pid for pid, process in table.items() if process.parent == os.getpid()}
            return processes.family(table, tops - keep)

        processes.end(orphans, 0.2)
        for pid in (processes.children(os.getpid()) or keep) - keep:
            os.waitpid(pid, os.WNOHANG)
        lost = [dead.job] if dead.job else []
        if dead is self._preparer:
            lost = [job for jobs in self._waiting.values() for job in jobs]
            self._preparer, self._prepared, self._waiting = None, {}, {}
        for job in lost:
            self._end(job, _cut_short(job, "lost", "the agent's worker was killed"))


def _unprepared(environment: int, failure: Message) -> Message:
    return {"environment": environment, "activated": {}, "unprepared": failure}


def _cut_short(job: Job, cause: str, detail: str) -> Message:
    order = job.order
    kept = os.path.isdir(order["names"]["run.dir"])
    return {"is": "ended", "id": order["id"], "n": order["n"], "cause": cause, "detail": detail, "kept": kept}


def main(lease: str) -> None:
    """Serve a lease. The relay waits for our standard output to close, and then finds the card."""
    os.setsid()
    processes.adopt_orphans()
    # Not in the lease's folder, whose path may be too long for a socket, or on a file system that has none.
    private = f"{'/tmp' if os.access('/tmp', os.W_OK) else lease}/benchyard-{os.urandom(6).hex()}"
    os.mkdir(private, 0o700)
    try:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"{private}/bell")
        listener.listen(4)
        agent = Agent(lease, listener)
        pid = os.getpid()
        card = {"pid": pid, "birth": processes.birth(pid), "machine": facts.machine(), "lease": lease, "bell": private}
        with open(os.path.join(lease, "card.partial"), "wb") as file:
            file.write(wire.encode(card))
        os.rename(file.name, os.path.join(lease, wire.CARD))
        os.dup2(sys.stderr.fileno(), 1)
        agent.serve()
    finally:
        folders.remove(private)
