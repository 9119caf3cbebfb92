"""The hosts of a batch job as the foreman sees them, and the attempts under way on them."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import time
import traceback
from typing import Sequence

from ..protocol import folders, wire
from ..protocol.wire import Channel, Message
from ..rules.barrier import Barrier
from ..rules.capacity import Capacity, Share
from ..service import pipe_agent


class JobHost:
    """One host's agent. It has a `capacity` once it has settled in."""

    def __init__(self, name: str, pid: int, channel: Channel) -> None:
        self.name = name
        self.pid = pid
        self.channel = channel
        self.capacity: Capacity | None = None
        self.facts: Message = {}
        self.ports: list[int] = []
        self.job_gpus = 0
        self.load = 0
        self.heard_at = time.monotonic()

    def share(self, order: Message) -> Share:
        assert self.capacity
        return self.capacity.share(*order.get("takes", (0, 0, 0, False)))

    def dismiss(self, patience_s: float) -> None:
        """A launcher whose host has died may never notice."""
        self.channel.send({"do": "leave"})
        deadline = time.monotonic() + patience_s
        with contextlib.suppress(OSError):
            while not os.waitpid(self.pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline:
                    os.kill(self.pid, signal.SIGKILL)
                    return
                time.sleep(0.005)


def start_here(name: str, lease: str) -> JobHost:
    ours, theirs = (end.detach() for end in socket.socketpair())
    pid = os.fork()
    if not pid:
        try:
            os.setsid()  # a signal to the job's group reaches the foreman alone, who then stops us in order
            os.close(ours)
            pipe_agent.serve(lease, Channel(theirs))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(theirs)
    return JobHost(name, pid, Channel(ours))


def start_there(name: str, launcher: Sequence[str], first_line: str) -> JobHost:
    """As over ssh, the launcher starts only `sh`, so it does not matter how it quotes."""
    (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
    try:
        process = subprocess.Popen([*launcher, "sh"], stdin=their_input, stdout=their_output, start_new_session=True)
    finally:
        os.close(their_input)
        os.close(their_output)
    process.returncode = 0  # it is ours to wait for
    with contextlib.suppress(BrokenPipeError):  # the end of its output says as much
        wire.write_all(our_output, os.fsencode(first_line))
    return JobHost(name, process.pid, Channel(our_input, our_output))


def place(members: Sequence[JobHost], order: Message) -> list[JobHost] | None:
    """The least loaded hosts that have room now, in the job's order."""
    roomy = [each for each in members if each.capacity and (not each.load or each.capacity.fits(each.share(order)))]
    roomy = [each for each in roomy if not lack([each], {**order, "nodes": 1})]
    wanted = order["nodes"]
    chosen = sorted(roomy, key=lambda each: each.load)[:wanted]
    return [each for each in members if each in chosen] if len(chosen) == wanted else None


def lack(members: Sequence[JobHost], order: Message) -> str | None:
    """Why these hosts could not hold the order even when idle."""
    reasons = [each.capacity.shortage(*order.get("takes", (0, 0, 0))[:3]) for each in members if each.capacity]
    wanted = order["nodes"]
    if reasons.count(None) >= wanted:
        return None
    return next(filter(None, reasons), f"needs {wanted} hosts, but the job has {len(members)}")


class Work:
    """An attempt on its hosts, after any warm-ups. `result` is its `ended` event, once every host has ended."""

    def __init__(self, order: Message, members: list[JobHost], warmups: list[Message], root: str) -> None:
        self.order = order
        self.members = members
        self._root = root
        self.began_at = time.monotonic()
        self.result: Message | None = None
        self.cold: str | None = None
        self._steps = [*warmups, order]
        self._cancelled = False
        for each in members:
            assert each.capacity
            each.capacity.take(each.share(order))
            each.load += 1
        self._start_step()

    def _start_step(self) -> None:
        # A warm-up goes under the attempt's name, so that a cancellation finds it.
        self._step = step = {**self._steps.pop(0), "id": self.order["id"], "n": self.order["n"], "shared": True}
        self._meeting = Barrier(self.order["id"], self.order["n"], self.members)
        self._parts: dict[JobHost, Message] = {}
        if "port" in step or self.members[1:]:
            ports = self.members[0].ports
            ports.append(ports.pop(0))
            step["port"] = ports[-1]
        if self.members[1:]:
            step["hosts"] = [each.name for each in self.members]
            step["hostnames"] = [each.facts["hostname"] for each in self.members]
        for rank, each in enumerate(self.members):
            each.channel.send({**step, "rank": rank} if self.members[1:] else step)

    def cancel(self) -> None:
        self._cancelled = True
        self._tell("cancel")

    def _tell(self, word: str | None) -> None:
        for each in self.members:
            if each not in self._parts:
                each.channel.send({"do": word, "id": self.order["id"], "n": self.order["n"]})

    def hear(self, source: JobHost, event: Message) -> None:
        if event["is"] == "ended":
            self._parts.setdefault(source, event)
            word = self._meeting.note_ended(source, event.get("cause"))
        elif event["is"] == "ran":
            word = self._meeting.note_ran(source, event["failed"])
        else:
            word = self._meeting.note_ready(source, event["failed"])
        if word:
            self._tell(word["do"])
        if len(self._parts) == len(self.members):
            self._end_step([self._parts[each] for each in self.members])

    def _end_step(self, parts: list[Message]) -> None:
        folder = os.path.join(self._root, self._step["dir"])
        causes = {part.get("cause") for part in parts}
        if self._steps:
            folders.remove(folder)
            self.cold = self.cold or next((part["detail"] for part in parts if "cause" in part), None)
            if not self._cancelled and causes.isdisjoint(("lost", "cancelled", "full")):
                self._start_step()
                return
            self.cold = None
            parts = [{**part, "cause": part.get("cause", "cancelled"), "kept": False} for part in parts]
            parts = [{name: part[name] for name in part if name not in ("metrics", "sizes")} for part in parts]
        self.result = parts[0]
        if parts[1:]:
            sizes = {name: size for part in parts for name, size in part.pop("sizes", {}).items()}
            self.result = {"is": "ended", "id": self.order["id"], "n": self.order["n"], "parts": parts}
            self.result["sizes"] = {**folders.sizes(folder), **sizes}
        self.result["hosts"] = [each.name for each in self.members]
        for each in self.members:
            assert each.capacity
            each.capacity.give_back(each.share(self.order))
            each.load -= 1
