"""A worker's side of tuning and monitoring, which a steward does for it."""

from __future__ import annotations

import contextlib
import os
import shutil

from .steps import Failure
from .supervisor import Supervisor
from .wire import Message

_SHARED = "shared: other work could use the host, and the host-wide monitors include it"


class Attendance:
    def __init__(self, supervisor: Supervisor, order: Message) -> None:
        self._supervisor, self._order = supervisor, order
        self._prepared = self._sampling = False

    def _ask(self, what: str, **details: object) -> Message:
        supervisor = self._supervisor
        supervisor.channel.send({"is": "ask", "what": what, **details})
        while not supervisor.orphaned:
            for word in (word for word in supervisor.inbox if word["do"] == "answer"):
                supervisor.inbox.remove(word)
                return word
            supervisor.pause(None)
        return {"gone": True}

    def prepare(self) -> None:
        self._prepared = True
        answer = self._ask("prepare")
        if "cause" in answer:
            raise Failure(answer["cause"], answer["detail"])
        if "gone" in answer and "tune" in self._order:
            raise Failure("lost", "the agent's process for tuning was killed")

    def begin(self, follows: bool) -> None:
        """A host that `follows` has no process of ours, and samples until it is told that the run is over."""
        if "monitors" in self._order:
            self._sampling = True
            self._ask("begin", follows=follows)

    def end(self) -> None:
        if self._sampling:
            self._sampling = False
            self._ask("end")

    def finish(self, event: Message, lease: str, samples: str) -> None:
        """Have the host put back as it was, and move the samples, which the run could not touch, into its folder."""
        if not self._prepared:
            return
        self.end()
        answer = self._ask("finish")
        faults = answer.get("faults", ["the agent's process for monitors and tuning was killed."])
        if answer.get("samples"):
            try:
                os.makedirs(os.path.dirname(samples), exist_ok=True)
                shutil.move(os.path.join(lease, answer["samples"]), samples)
            except OSError as error:
                faults.append(f"cannot keep the monitors' samples: {error.strerror}.")
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(lease, answer["samples"]))
            if answer["shared"] and any(each["name"] != "gpu" for each in self._order["monitors"]):
                event["warnings"] = [*event.get("warnings", ()), _SHARED]
        event["faults"] = faults
