"""A worker's side of tuning and monitoring, which a monitor process does for it.

The two talk through the agent. A monitor process that hangs or dies never holds the command up for long.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING

from ..rules.failures import Failure
from .supervisor import Supervisor

if TYPE_CHECKING:
    from ..protocol.events import EndedEvent
    from ..protocol.worker_messages import MonitorAnswer, MonitorQuestion, WorkerOrder

_ANSWER_TIMEOUT_S = 10.0
_FINISH_TIMEOUT_S = 60.0  # putting the host back matters more than a quick end
_CPU_SETTINGS = {"governor", "frequency", "turbo"}
_SHARED = "shared: other work could use the host, and the host-wide monitors include it"
_KILLED = "the agent's process for monitors and tuning was killed"


class MonitorClient:
    """Asks for one attempt's tuning and sampling. `finish` makes up for any step that a failure has skipped."""

    def __init__(self, supervisor: Supervisor, order: WorkerOrder) -> None:
        self._supervisor = supervisor
        self._order = order
        self._needs_finish = False
        self._needs_end = False
        self._abandoned = False  # the process did not answer in time, and is asked nothing more
        self._died_during_command = False

    def prepare(self) -> None:
        """Have the host tuned. Raises Failure if it cannot be."""
        self._needs_finish = True
        answer = self._ask({"is": "ask", "what": "prepare"})
        if "cause" in answer:
            raise Failure(answer["cause"], answer["detail"])
        if answer.get("gone") and "tune" in self._order and not self._supervisor.cancelled:
            raise Failure("lost", _KILLED)

    def begin(self, shells: list[int], follows: bool) -> None:
        """Start sampling. `shells` are about to become the command.

        A host that `follows` has no process of ours, and samples until it is told that the run is over.
        """
        self._needs_end = True
        if "monitors" in self._order:
            from ..monitors.run_processes import describe_worker

            answer = self._ask({"is": "ask", "what": "begin", "follows": follows, "worker": describe_worker(shells)})
            if answer.get("gone"):
                self._died_during_command = True

    def end(self) -> None:
        """Stop sampling."""
        if self._needs_end:
            self._needs_end = False
            answer = self._ask({"is": "ask", "what": "end"})
            if answer.get("gone") and not self._abandoned:  # one that we give up only now was there to the end
                self._died_during_command = True

    def finish(self, event: EndedEvent, lease: str, samples_path: str) -> None:
        """Have the host put back as it was, and move the samples, which the run could not touch, into its folder."""
        if not self._needs_finish:
            return
        self.end()
        answer = self._ask({"is": "ask", "what": "finish"})
        if "faults" in answer:
            faults = answer["faults"]
        elif self._abandoned:
            faults = [f"{_KILLED}, as it did not answer."]
        else:
            faults = [f"{_KILLED}."]
        # Its death puts the host's settings back at once, under the command.
        if self._died_during_command and "cause" not in event and self._order.get("tune", {}).keys() & _CPU_SETTINGS:
            event["cause"] = "lost"
            event["detail"] = _KILLED
        if answer.get("samples"):
            faults += _move_samples(os.path.join(lease, answer["samples"]), samples_path)
            if answer["shared"]:
                event.setdefault("warnings", []).append(_SHARED)
        event["faults"] = faults

    def _ask(self, question: MonitorQuestion) -> MonitorAnswer:
        supervisor = self._supervisor
        if not self._abandoned:
            supervisor.channel.send(question)
        # Tuning and putting back may take long, so their timeout starts only once the attempt is cancelled.
        is_quick = question["what"] in ("begin", "end")
        timeout_s = _FINISH_TIMEOUT_S if question["what"] == "finish" else _ANSWER_TIMEOUT_S
        deadline = None
        while not supervisor.orphaned and not self._abandoned:
            answer = self._take_answer()
            if answer:
                return answer
            if deadline is None and (is_quick or supervisor.cancelled):
                deadline = time.monotonic() + timeout_s
            if deadline is None:
                supervisor.pause(None)
            elif time.monotonic() <= deadline:
                supervisor.pause(max(0, deadline - time.monotonic()))
            else:
                self._abandoned = True
                supervisor.channel.send({"is": "ask", "what": "abandon"})
        return {"do": "answer", "gone": True}

    def _take_answer(self) -> MonitorAnswer | None:
        for message in self._supervisor.inbox:
            if message["do"] == "answer":
                self._supervisor.inbox.remove(message)
                return message
        return None


def _move_samples(source: str, target: str) -> list[str]:
    """Returns what went wrong."""
    import shutil  # late, since it slows the start of every agent

    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(source, target)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(source)
        return [f"cannot keep the monitors' samples: {error.strerror}."]
    return []
