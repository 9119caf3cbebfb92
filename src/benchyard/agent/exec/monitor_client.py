"""A worker's side of tuning and monitoring, which a steward does for it."""

from __future__ import annotations

import contextlib
import os
import shutil
import time

from ..protocol.wire import Message
from ..rules.failures import Failure
from .supervisor import Supervisor

_SHARED = "shared: other work could use the host, and the host-wide monitors include it"
_OF_THE_CPU = {"governor", "frequency", "turbo"}
_PATIENCE_S = 10.0
_FINISHING_S = 60.0
_KILLED = "the agent's process for monitors and tuning was killed"


class MonitorClient:
    def __init__(self, supervisor: Supervisor, order: Message) -> None:
        self._supervisor = supervisor
        self._order = order
        self._prepared = False
        self._sampling = False
        self._stalled = False
        self._undone = False

    def _ask(self, what: str, **details: object) -> Message:
        """Tuning and putting back may take long, so they are given up only once the attempt is cancelled."""
        supervisor = self._supervisor
        deadline = None
        if not self._stalled:
            supervisor.channel.send({"is": "ask", "what": what, **details})
        while not (supervisor.orphaned or self._stalled):
            for word in (word for word in supervisor.inbox if word["do"] == "answer"):
                supervisor.inbox.remove(word)
                return word
            if deadline is None and (supervisor.cancelled or what in ("begin", "end")):
                deadline = time.monotonic() + (_FINISHING_S if what == "finish" else _PATIENCE_S)
            if deadline is not None and time.monotonic() > deadline:
                self._stalled = True
                supervisor.channel.send({"is": "ask", "what": "abandon"})
            else:
                supervisor.pause(deadline and max(0, deadline - time.monotonic()))
        return {"gone": True}

    def prepare(self) -> None:
        self._prepared = True
        answer = self._ask("prepare")
        if "cause" in answer:
            raise Failure(answer["cause"], answer["detail"])
        if "gone" in answer and "tune" in self._order and not self._supervisor.cancelled:
            raise Failure("lost", _KILLED)

    def begin(self, shells: list[int], follows: bool) -> None:
        """`shells` are about to become the command.

        A host that `follows` has no process of ours, and samples until it is told that the run is over.
        """
        self._sampling = True
        if "monitors" in self._order:
            from ..monitors.process_tree import describe_worker

            self._undone = "gone" in self._ask("begin", follows=follows, worker=describe_worker(shells))

    def end(self) -> None:
        if self._sampling:
            self._sampling = False
            self._undone |= "gone" in self._ask("end") and not self._stalled

    def finish(self, event: Message, lease: str, samples: str) -> None:
        """Have the host put back as it was, and move the samples, which the run could not touch, into its folder."""
        if not self._prepared:
            return
        self.end()
        answer = self._ask("finish")
        why = ", as it did not answer" * self._stalled
        faults = answer.get("faults", [f"{_KILLED}{why}."])
        # Its death puts the host's settings back at once, under the command.
        if self._undone and "cause" not in event and self._order.get("tune", {}).keys() & _OF_THE_CPU:
            event.update(cause="lost", detail=_KILLED)
        if answer.get("samples"):
            try:
                os.makedirs(os.path.dirname(samples), exist_ok=True)
                shutil.move(os.path.join(lease, answer["samples"]), samples)
            except OSError as error:
                faults.append(f"cannot keep the monitors' samples: {error.strerror}.")
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(lease, answer["samples"]))
            if answer["shared"]:
                event["warnings"] = [*event.get("warnings", ()), _SHARED]
        event["faults"] = faults
