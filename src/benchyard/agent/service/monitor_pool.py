"""The agent's monitor processes, and the questions and answers that it passes between them and workers."""

from __future__ import annotations

import os
import signal
import time
from typing import TYPE_CHECKING

from ..protocol.wire import Channel
from ..rules.capacity import request_of
from ..tuning import tuning_lock
from .children import CHANNEL_DESCRIPTOR, Child, Children
from .environments import Environments
from .held_attempt import HeldAttempt

if TYPE_CHECKING:
    from ..protocol.orders import AgentSettings
    from ..protocol.worker_messages import MonitorAnswer, MonitoredOrder, MonitorQuestion, ToMonitorProcess

# How long new runs wait for a process that was told to end to put the host's settings back.
_RESTORE_LIMIT_S = 30.0


class _LentProcess:
    """A monitor process, and the attempt that it works for."""

    def __init__(self, process: Child[ToMonitorProcess, MonitorAnswer]) -> None:
        self.process = process
        self.send = process.channel.send
        self.attempt: HeldAttempt | None = None
        self.owes_answer = False


class MonitorPool:
    """Lends an attempt a monitor process when its worker asks for one, and keeps idle ones for the next."""

    def __init__(self, lease: str, children: Children, environments: Environments) -> None:
        self._lease = lease
        self._children = children
        self._environments = environments
        self._idle: list[_LentProcess] = []
        self._lent: dict[HeldAttempt, _LentProcess] = {}
        self._restore_deadlines: dict[_LentProcess, float] = {}

    def is_restoring(self) -> bool:
        """Whether a process that was told to end may still be putting the host's settings back."""
        return bool(self._restore_deadlines) and time.monotonic() < max(self._restore_deadlines.values())

    def ask(self, attempt: HeldAttempt, question: MonitorQuestion, settings: AgentSettings) -> None:
        what = question["what"]
        if what == "prepare":
            self._lend(attempt, settings)
            return
        if what == "abandon":
            self.end_process(attempt, signal.SIGKILL)
            return
        monitor = self._lent.get(attempt)
        if not monitor:
            _answer(attempt, {"do": "answer", "gone": True})
            return
        monitor.owes_answer = True
        if what == "begin":
            monitor.send({"do": "begin", "follows": question["follows"], "worker": question["worker"]})
        elif what == "end":
            monitor.send({"do": "end"})
        else:
            monitor.send({"do": "finish", "crowded": attempt.had_company, "has_part": _has_part(attempt, settings)})

    def cancel(self, attempt: HeldAttempt) -> None:
        if attempt in self._lent:
            self._lent[attempt].send({"do": "cancel"})

    def end_process(self, attempt: HeldAttempt, how: signal.Signals) -> None:
        """End the attempt's monitor process, if it still has one."""
        monitor = self._lent.pop(attempt, None)
        if not monitor:
            return
        monitor.attempt = None
        os.kill(monitor.process.pid, how)
        if "tune" in attempt.order:
            self._restore_deadlines[monitor] = time.monotonic() + _RESTORE_LIMIT_S

    def _lend(self, attempt: HeldAttempt, settings: AgentSettings) -> None:
        monitor = self._idle.pop() if self._idle else self._start()
        monitor.attempt = attempt
        monitor.owes_answer = True
        self._lent[attempt] = monitor
        order = self._monitored_order(attempt, settings)
        for number in (order["environment"], order["base_environment"]):
            if environment := monitor.process.missing_environment(number, self._environments):
                monitor.send(environment)
        monitor.send({"do": "prepare", "order": order})
        if attempt.is_cancelled:
            monitor.send({"do": "cancel"})

    def _monitored_order(self, attempt: HeldAttempt, settings: AgentSettings) -> MonitoredOrder:
        order = attempt.order
        prepared = dict(order["prepare"]["env"]) if "prepare" in order else {}
        prepared.update(order.get("activated", {}))
        monitored: MonitoredOrder = {
            **order,
            "gpu_vendor": settings["gpu_vendor"],
            "site_devices": {settings["gpu_variable"]: ",".join(settings["gpus"])} if settings["gpus"] else {},
            "prepared_env": {name: value for name, value in prepared.items() if name.endswith("_VISIBLE_DEVICES")},
            "base_environment": self._environments.base_number,
        }
        if attempt.worker and attempt.worker.container:  # the run's environment is the container's
            monitored["environment"] = self._environments.base_number
        return monitored

    def _start(self) -> _LentProcess:
        def work() -> None:
            from . import monitor_process

            monitor_process.serve(Channel(CHANNEL_DESCRIPTOR), self._lease)

        monitor: _LentProcess = _LentProcess(self._children.fork(work, lambda: self._read(monitor)))
        return monitor

    def _read(self, monitor: _LentProcess) -> None:
        answers = monitor.process.channel.receive()
        if answers is None:
            self._on_death(monitor)
            return
        for answer in answers:
            self._pass_on(monitor, answer)
            if answer.get("finished") and monitor.attempt:
                del self._lent[monitor.attempt]
                monitor.attempt = None
                self._idle.append(monitor)

    def _on_death(self, monitor: _LentProcess) -> None:
        self._children.reap(monitor.process)
        if monitor in self._idle:
            self._idle.remove(monitor)
        self._restore_deadlines.pop(monitor, None)
        tuning_lock.recover(self._environments.base)
        self._pass_on(monitor, {"do": "answer", "gone": True})
        if monitor.attempt:
            del self._lent[monitor.attempt]

    def _pass_on(self, monitor: _LentProcess, answer: MonitorAnswer) -> None:
        if monitor.attempt and monitor.owes_answer:
            monitor.owes_answer = False
            _answer(monitor.attempt, answer)


def _answer(attempt: HeldAttempt, answer: MonitorAnswer) -> None:
    if attempt.worker:
        attempt.worker.send(answer)


def _has_part(attempt: HeldAttempt, settings: AgentSettings) -> bool:
    """Whether a scheduler may have given the rest of the host to others."""
    if "whole" in settings:  # in a batch job
        return not settings["whole"] and settings["cpus"] < (os.cpu_count() or 0)
    # Also a campaign that was simply started in a pod has only part of the node, so the controller cannot tell us.
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    return is_in_pod and not request_of(attempt.order).exclusive
