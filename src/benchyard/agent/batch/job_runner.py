"""What a batch job runs: it starts an agent on each of the job's hosts, and feeds them orders from its lane.

It needs no controller. Its log ends with `left`, which says why, unless it was killed outright.
"""

from __future__ import annotations

import collections
import contextlib
import json
import os
import pathlib
import select
import signal
import socket
import sys
import tempfile
import time

from ..protocol import folders, layout, order_queue, wire
from ..protocol.wire import Message
from ..rules.capacity import Capacity
from ..rules.failures import TEARDOWN_LIMIT_S
from ..rules.pacing import Pacing
from ..system.processes import wake_on_signals
from . import job_hosts
from .job_hosts import JobHost, Work

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2, signal.SIGXCPU)
# A scheduler signals a job's processes one by one. So an end is reported only when no signal has followed it.
_DOUBT_S = {True: 0.2, False: 1.0}
_WRITE_EVERY_S = 0.1
_LONGEST_PAUSE_S = 1.0
_HEED_EVERY_S = 5.0  # at most, so that a thousand long jobs do not weigh on the file server
_FRESH_S = 5.0


class JobRunner:
    """`terms` are the lane's, as the controller wrote them. `_why` is set once nothing more will be started."""

    def __init__(self, terms_file: str, job: str) -> None:
        lane = os.path.dirname(terms_file)
        self._lease = os.path.dirname(os.path.dirname(lane))
        self._job = job
        self._terms = terms = json.loads(pathlib.Path(terms_file).read_bytes())
        self._name = f"{os.path.basename(lane)}.{os.urandom(6).hex()}"
        self._log = os.path.join(self._lease, layout.LOGS, self._name)
        self._reader = order_queue.QueueReader(lane, self._name)
        self._words = wire.Tail(os.path.join(self._lease, layout.CONTROL_LOG), shared=True)
        self._pacing = Pacing(terms["walltime_s"])
        self._hosts: list[str] = []
        self._members: list[JobHost] = []
        self._works: dict[tuple[str, int], Work] = {}
        self._warm: set[tuple[str, ...]] = set()
        self._doubtful: collections.deque[tuple[float, Message]] = collections.deque()
        self._unwritten: list[Message] = []
        self._secrets = {name: os.environ[name] for name in terms["secrets"] if name in os.environ}
        self._why: str | None = None
        self._detail: str | None = None
        self._signal = 0
        self._taken = 0
        self._finished = 0
        self._cut_off = False
        self._stopped = False
        self._continued = False
        self._wrote_at = 0.0
        self._heeded_at = 0.0
        self._marked_at = 0.0
        self._settled_at = 0.0
        self._busy_at = self._born_at = self._turned_at = time.monotonic()

    def serve(self, hosts: list[str], cpus: int | None) -> int:
        self._cpus = cpus
        self._hosts = hosts
        self._emit({"is": "hello", "job": self._job, "hosts": hosts})
        self._write()
        try:
            self._hire(hosts)
            self._wakeup = wake_on_signals()
            for number in _SIGNALS:
                signal.signal(number, self._on_signal)
            signal.signal(signal.SIGCONT, self._on_continue)
            self._heed()
            self._await_secrets()
            while self._works or not self._why:
                self._turn()
        except OSError as error:
            self._quit("fault", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        self._wind_up()
        return 128 + self._signal if self._signal else int(self._why == "fault")

    def _hire(self, hosts: list[str]) -> None:
        """A job that was submitted runs us on one of its hosts. One that was entered has `launchers` for each."""
        terms = self._terms
        here = socket.gethostname().partition(".")[0]
        self._local = next((host for host in hosts if host.partition(".")[0] == here), hosts[0])
        launchers = terms.get("launchers") or {
            host: [] if host == self._local else [word.replace("{host}", host) for word in terms["launcher"]]
            for host in hosts
        }
        # Forked before there are any pipes for it to inherit.
        members = {host: job_hosts.start_here(host, self._lease) for host in hosts if not launchers[host]}
        for host in filter(launchers.get, hosts):
            members[host] = job_hosts.start_there(host, launchers[host], terms["first_line"])
        self._members = [members[host] for host in hosts]

    def _on_signal(self, number: int, *_: object) -> None:
        self._signal = number
        self._cut_off = True

    def _await_secrets(self) -> None:
        """Where a scheduler passes no environment on, the controller brings them to a pipe on this host."""
        if self._secrets.keys() >= set(self._terms["secrets"]) or self._why:
            return
        with tempfile.TemporaryDirectory(prefix="benchyard-") as private:
            os.mkfifo(f"{private}/secrets", 0o600)
            channel = wire.Channel(os.open(f"{private}/secrets", os.O_RDWR))
            self._emit({"is": "locked", "detail": f"{private}/secrets", "hosts": [self._local]})
            deadline = time.monotonic() + self._terms["lost_after_s"]
            while not self._why:
                self._write()
                if select.select([channel.reader], [], [], 0.5)[0] and (messages := channel.receive()):
                    self._secrets = messages[0]
                    break
                self._heed()
                if self._signal or time.monotonic() > deadline:
                    self._quit("signal" if self._signal else "fault", "the secrets did not reach the job")
            channel.close()

    def _turn(self) -> None:
        now = time.monotonic()
        hurried = self._unwritten or self._doubtful or not (self._why or self._reader.peek())
        pause_s = min(_LONGEST_PAUSE_S, 0.02 + (now - self._busy_at) / 10) if hurried else _LONGEST_PAUSE_S
        poller = select.poll()
        for source in (self._wakeup, *(each.channel.reader for each in self._members)):
            poller.register(source, select.POLLIN)
        ready = {source for source, _ in poller.poll(1000 * pause_s)}
        self._mind_the_gap()
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
        for each in [each for each in self._members if each.channel.reader in ready]:
            self._listen(each)
        if self._signal:
            self._stop("signal", f"the job got {signal.Signals(self._signal).name}")
        if time.monotonic() - self._heeded_at > min(_HEED_EVERY_S, 0.1 + (now - self._born_at) / 60):
            self._heed()
            self._mind_the_silence()
        if not self._why and all(each.capacity for each in self._members):
            self._take_orders()
        self._report()

    def _on_continue(self, *_: object) -> None:
        self._continued = True

    def _mind_the_gap(self) -> None:
        """While we were suspended, or waited for the file server, we could not have heard the hosts."""
        gap_s = time.monotonic() - self._turned_at
        self._turned_at = time.monotonic()
        for each in self._members if gap_s > 2 * _LONGEST_PAUSE_S or self._continued else ():
            each.heard_at = self._turned_at
        for run_id, n in self._works if self._continued and gap_s > 2 * _LONGEST_PAUSE_S else ():
            self._emit({"is": "paused", "id": run_id, "n": n, "time": gap_s})
        self._continued = False

    def _listen(self, source: JobHost) -> None:
        events = source.channel.receive()
        source.heard_at = time.monotonic()
        for event in events or ():
            if event.get("is") == "listening":
                terms = {
                    name: self._terms[name] for name in ("root", "slots", "gpus", "memory_bytes", "whole", "variables")
                }
                terms.update(host=source.name, secrets=self._secrets, cpus=self._terms["cpus"] or self._cpus)
                source.channel.send({"do": "settle", **terms})
            elif event.get("is") == "settled":
                self._settle(source, event)
            elif (event.get("id"), event.get("n")) in self._works:
                self._hear(source, event)
        if events is None:
            self._lose(source, "was lost" if source.capacity else "did not start")

    def _settle(self, member: JobHost, event: Message) -> None:
        slots, cpus, gpus, memory_bytes = event["size"]
        member.capacity = Capacity(slots, cpus, max(gpus, self._terms["gpu_count"]), memory_bytes)
        member.facts = event["facts"]
        member.ports = event["ports"]
        member.job_gpus = event.get("job_gpus", 0)
        self._emit({"is": "host", "hosts": [member.name], "facts": member.facts})
        self._busy_at = self._settled_at = time.monotonic()

    def _mind_the_silence(self) -> None:
        for each in list(self._members):
            if time.monotonic() - each.heard_at > self._terms["lost_after_s"]:
                self._lose(each, "has stopped answering")

    def _lose(self, member: JobHost, what: str) -> None:
        """A reservation goes on with its other hosts."""
        self._members.remove(member)
        detail = f"the agent on {member.name} {what}"
        if not self._terms["reserved"] or not self._members:
            self._cut_off = True
            self._quit("fault", detail)
        for (run_id, n), work in list(self._works.items()):
            if member in work.members:
                self._hear(member, {"is": "ended", "id": run_id, "n": n, "cause": "lost", "detail": detail})
        self._emit({"is": "missing", "detail": detail})
        member.dismiss(0)

    def _hear(self, source: JobHost, event: Message) -> None:
        key = event["id"], event["n"]
        work = self._works[key]
        work.hear(source, event)
        if not work.result:
            return
        del self._works[key]
        parts = work.result.get("parts", [work.result])
        now = time.monotonic()
        causes = {part["cause"] for part in parts if "cause" in part}
        if work.cold:
            self._emit({"is": "cold", "id": key[0], "n": key[1], "detail": work.cold})
        if "ended" in parts[0] and causes.isdisjoint(("lost", "cancelled")):
            for kind in work.order["kinds"]:
                self._pacing.learn(kind, (now - work.began_at) / work.order["steps"])
        if "full" in causes:
            self._quit("fault", "the disk is full")
        self._doubtful.append((now + _DOUBT_S[not causes], work.result))
        self._finished = self._finished + 1
        self._busy_at = now

    def _take_orders(self) -> None:
        reader = self._reader
        terms = self._terms
        while not self._why and (order := reader.peek()):
            order["nodes"] = order["nodes"] or len(self._hosts)
            if reason := job_hosts.lack(self._members, order):
                self._refuse(order, reason)
                continue
            members = job_hosts.place(self._members, order)
            if not members:
                return
            spot = (order["kinds"][0], *(each.name for each in members))
            warmups = [] if spot in self._warm else [order.get("warmup", {})] * order.get("warmups", 0)
            # No later job would have more time than this one has at its start.
            fresh = not self._finished and "launchers" not in terms and time.monotonic() - self._settled_at < _FRESH_S
            fresh |= not terms["packed"]
            if not fresh and not self._pacing.allows(order, len(warmups)):
                reader.skip()
            elif reader.take():
                self._begin(order, members, warmups, fresh)
                self._warm.update([spot] * bool(warmups))
        if not self._works and not self._why:
            if reader.has_skipped:
                self._quit("time")
            elif time.monotonic() - self._busy_at > terms["idle_s"]:
                self._quit("idle")

    def _refuse(self, order: Message, reason: str) -> None:
        if len(self._members) < len(self._hosts) and "launchers" not in self._terms:
            if self._reader.is_unclaimed():
                self._quit("fault", "it has lost hosts that the next run needs")
        elif self._reader.take():
            self._emit({"is": "unfit", "id": order["id"], "n": order["n"], "detail": reason})

    def _begin(self, order: Message, members: list[JobHost], warmups: list[Message], fresh: bool) -> None:
        order.pop("warmup", None)
        order["steps"] = 1 + len(warmups)
        share = {
            "job_hosts": self._hosts,
            "hosts": [each.name for each in members],
            "gpus": [each.job_gpus for each in members],
            "alone": self._terms["slots"] == 1,
        }
        for step in (*warmups, order):
            step["share"] = share
        self._works[order["id"], order["n"]] = Work(order, members, warmups, self._terms["root"])
        began = {"is": "began", "id": order["id"], "n": order["n"], "time": time.time(), "fresh": fresh}
        self._emit({**began, "hosts": [each.name for each in members]})
        self._taken = self._taken + 1
        self._busy_at = time.monotonic()
        if not self._terms["packed"]:
            self._quit("done")

    def _heed(self) -> None:
        self._heeded_at = time.monotonic()
        if not os.path.isdir(self._lease):
            self._stop("stop")
        for data in iter(self._words.read, b""):
            for word in wire.decode(data):
                if word["do"] == "stop":
                    self._stop("stop")
                elif word["do"] == "cancel" and (word["id"], word["n"]) in self._works:
                    self._works[word["id"], word["n"]].cancel()
                elif word["do"] == "leave" and self._job in word["jobs"]:
                    self._quit("idle")
                elif word["do"] == "pace":
                    self._pacing.learn(word["kind"], word["took_s"])
                elif word["do"] == "deadline" and word["job"] == self._job:
                    self._pacing.deadline = word["time"]

    def _quit(self, why: str, detail: str | None = None) -> None:
        if self._why in (None, "done"):
            self._why = why
            self._detail = detail

    def _stop(self, why: str, detail: str | None = None) -> None:
        self._quit(why, detail)
        for work in () if self._stopped else self._works.values():
            work.cancel()
        self._stopped = True

    def _emit(self, event: Message) -> None:
        self._unwritten.append(event)

    def _report(self) -> None:
        now = time.monotonic()
        while self._doubtful and (self._cut_off or self._doubtful[0][0] <= now):
            event = self._doubtful.popleft()[1]
            self._emit({**event, "interrupted": True} if self._cut_off else event)
        if now - self._wrote_at > (_WRITE_EVERY_S if self._unwritten else self._terms["lost_after_s"] / 4):
            self._write()
        if self._taken and now - self._marked_at > 10 * _LONGEST_PAUSE_S:
            self._marked_at = now
            self._reader.move_bookmark()

    def _write(self) -> None:
        """With nothing to say, an empty line shows that we live."""
        wire.append(self._log, b"".join(map(wire.encode, self._unwritten)) or b"\n")
        self._unwritten.clear()
        self._wrote_at = time.monotonic()

    def _wind_up(self) -> None:
        for each in self._members:
            each.channel.send({"do": "leave"})
        with contextlib.suppress(OSError):
            while self._doubtful:
                self._report()
                time.sleep(0.02)
            self._write()
        for each in self._members:
            each.dismiss(TEARDOWN_LIMIT_S)
        with contextlib.suppress(OSError):
            self._emit({"is": "left", "cause": self._why, "detail": self._detail})
            self._write()
        if self._terms["keep"] and self._why in ("idle", "stop") and not self._signal:
            os.chdir("/")
            os.execvp("sleep", ["sleep", "2147483647"])


def main(terms_file: str) -> None:
    job, hosts, cpus = sys.argv[3:]
    names = list(dict.fromkeys(hosts.split())) or [socket.gethostname()]
    try:
        foreman = JobRunner(terms_file, job)
        sys.exit(foreman.serve(names, int(cpus) if cpus.isdigit() else None))
    except (OSError, ValueError) as error:
        full = getattr(error, "errno", None) in folders.FULL
        sys.exit(
            f"benchyard: {'the disk is full' if full else 'cannot work in'} {os.path.dirname(terms_file)}: {error}"
        )
