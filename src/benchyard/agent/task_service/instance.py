"""One instance of a service, from its start until none of its processes is left."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import TYPE_CHECKING, Mapping

from ..exec.steps import Steps, StepSettings, with_last_line
from ..exec.supervisor import Supervisor
from ..exec.tree_copies import TreeCopies
from ..files import masking, secrets
from ..monitors.run_processes import describe_worker
from ..protocol import folders
from ..protocol.services import DIR_VARIABLE, SERVICE_CAUSE
from ..rules import placeholders
from ..rules.failures import Failure, describe_exit
from ..rules.quoting import fill
from ..system import cores
from ..system.oom import OomWatch
from .readiness import Readiness

if TYPE_CHECKING:
    from ..protocol.worker_messages import ServiceEndedEvent, ServiceSetup

_GRACE_S = 10.0  # between TERM and KILL. It is longer than a run's, since a database writes its buffers first
# The pause between two checks grows with the time since the start, which keeps the start-up time within 2%.
_SHORTEST_PAUSE_S = 0.005
_PAUSE_SHARE = 0.02
_LONGEST_PAUSE_S = 1.0


class Instance:
    """Carries out a `serve` order. The worker does nothing else meanwhile, so all its descendants are the service's."""

    def __init__(self, supervisor: Supervisor, order: ServiceSetup) -> None:
        self._supervisor = supervisor
        self._order = order
        self._secrets = secrets.of_order(order)
        self._folder = order["variables"][DIR_VARIABLE]
        self._oom = OomWatch()
        self._pid = 0  # of its command

    def serve(self, base: Mapping[str, str]) -> ServiceEndedEvent:
        """Return once it has failed or the worker is cancelled, and its processes are gone."""
        event: ServiceEndedEvent = {"is": "service_ended"}
        try:
            self._start_and_watch(base)
        except _NotReadyError as error:
            event["failure"] = {"cause": SERVICE_CAUSE, "detail": str(error)}
            event["timed_out"] = True
        except Failure as error:
            event["failure"] = {"cause": error.cause, "detail": str(error)}
        except (OSError, ValueError) as error:
            cause = "full" if getattr(error, "errno", None) in folders.FULL else SERVICE_CAUSE
            event["failure"] = {"cause": cause, "detail": f"the service did not start: {folders.describe_error(error)}"}
        self._clean_up()
        return event

    def _start_and_watch(self, base: Mapping[str, str]) -> None:
        order = self._order
        supervisor = self._supervisor
        steps = self._prepare(base)
        argv = steps.argv(placeholders.fill_command(order["run"], order["names"]))
        supervisor.get_ready(base, 1)
        self._oom.mark()
        began_at = time.monotonic()
        self._pid = steps.start(argv, order["log"], order["log"])

        if "ready" in order:
            self._wait_until_ready(Readiness(supervisor, steps, order, self._pids), began_at)
        if supervisor.cancelled:
            return
        start_s = round(time.monotonic() - began_at, 6)
        supervisor.channel.send({"is": "service_up", "start_s": start_s, "worker": describe_worker([])})
        while not supervisor.cancelled:
            self._raise_if_ended("the service died")
            if supervisor.inbox:
                self._answer_check()
            else:
                # A server that has put itself in the background may end without a signal to us.
                supervisor.pause(_LONGEST_PAUSE_S if self._pid in supervisor.exits else None)

    def _prepare(self, base: Mapping[str, str]) -> Steps:
        order = self._order
        os.mkdir(self._folder)
        if "trees" in order:
            TreeCopies(order).make()
        workdir = os.path.join(order["base"], os.path.expanduser(fill(order.get("workdir", "."), order["names"])))
        if not os.path.isdir(workdir):
            raise Failure(SERVICE_CAUSE, f"the service's workdir {workdir} does not exist")

        extra = {name: fill(text, order["names"]) for name, text in order.get("env", {}).items()}
        extra.update({**order["variables"], **order["devices"], **order["secrets"]})
        extra[placeholders.RUN_DIR_VARIABLE] = self._folder
        pinned = order.get("cores", [])
        settings = StepSettings(
            workdir=os.path.normpath(workdir),
            base=base,
            extra=extra,
            secrets=self._secrets,
            shell=order.get("shell"),
            limits=order.get("limits", ()),
            cores=pinned if cores.allowed().issuperset(pinned) else (),
        )
        return Steps(self._supervisor, settings)

    def _wait_until_ready(self, readiness: Readiness, began_at: float) -> None:
        supervisor = self._supervisor
        while True:
            obstacle = readiness.obstacle()
            supervisor.pause(0)
            if supervisor.cancelled:
                return
            self._raise_if_ended("the service ended before it was ready")
            if not obstacle:
                return
            now = time.monotonic()
            if now >= readiness.deadline:
                timeout_s = self._order["ready"]["timeout"]
                raise _NotReadyError(f"the service was not ready after {timeout_s:g} s: {obstacle}{readiness.hint()}")
            pause_s = min(max(_SHORTEST_PAUSE_S, _PAUSE_SHARE * (now - began_at)), _LONGEST_PAUSE_S)
            supervisor.pause(min(pause_s, readiness.deadline - now))

    def _answer_check(self) -> None:
        """If the service dies meanwhile, the `service_ended` event is the answer."""
        supervisor = self._supervisor
        message = supervisor.inbox.pop(0)
        if message["do"] != "check_service":
            return
        deadline = time.monotonic() + message["wait_s"]
        while True:
            left_s = deadline - time.monotonic()
            supervisor.pause(max(0.0, left_s))
            if supervisor.cancelled:
                return
            self._raise_if_ended("the service died")
            if left_s <= 0:
                break
        supervisor.channel.send({"is": "service_alive"})

    def _pids(self) -> set[int]:
        return self._supervisor.started_processes()

    def _raise_if_ended(self, what_happened: str) -> None:
        """A command that ends with success may have left the server running in the background."""
        done = self._supervisor.exits.get(self._pid)
        if done is None or (not done.code and self._pids()):
            return
        if not done.code:
            how = "all its processes have ended"
        elif done.code in (-signal.SIGKILL, 128 + signal.SIGKILL) and self._oom.killed_since_mark():
            how = "killed by the kernel for lack of memory"
        else:
            how = describe_exit(done.code)
        raise Failure(SERVICE_CAUSE, with_last_line(f"{what_happened} ({how})", [self._order["log"]], self._secrets))

    def _clean_up(self) -> None:
        order = self._order
        self._supervisor.end_all(grace_s=_GRACE_S)
        self._supervisor.exits.clear()
        folders.remove(self._folder)
        with contextlib.suppress(OSError):
            os.unlink(order["log"] + ".ready")
        if "trees" in order:
            TreeCopies(order).remove()
        if self._supervisor.orphaned and self._secrets.values:  # no agent is left to remove the log
            masking.mask_log(order["log"], self._secrets)


class _NotReadyError(Exception):
    """The service still runs, but its `ready.timeout` has passed."""
