"""The agent on one host of a batch job. Its orders and events pass through a pipe, and it ends when that does."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from ..exec import job_variables
from ..protocol import folders, program, wire
from ..protocol.wire import Channel
from ..system import cores, facts, processes
from ..system.ports import free_ports
from .agent import Agent

if TYPE_CHECKING:
    from ..protocol.events import HostLogEvent
    from ..protocol.job_config import ConfigureOrder, PipeEvent, PipeOrder
    from ..protocol.orders import AgentSetup, Facts

_HEARTBEAT_S = 1.0
_PORTS = 64  # that the job runner gets, to hand out in turn


class PipeAgent(Agent):
    """An agent that takes its orders from a job runner."""

    def __init__(self, folder: str, channel: Channel[PipeEvent, PipeOrder]) -> None:
        super().__init__(folder)
        self._channel = channel
        self._sent_at = 0.0
        self._watch(channel.reader, self._read_orders)

    def _read_orders(self) -> None:
        orders = self._channel.receive()
        if orders is None:
            self._selector.unregister(self._channel.reader)
            self._is_leaving = True
            return
        for order in orders:
            if order["do"] == "configure":
                self._on_configure(order)
            elif order["do"] == "leave":
                self._is_leaving = True
            else:
                if order["do"] == "run":
                    order["job_part"]["folder"] = self._lease
                self._on_order(order)

    def _on_configure(self, order: ConfigureOrder) -> None:
        host_facts = facts.gather(order["secrets"])
        settings = _settings_for(order, host_facts)
        self._configure(settings)
        self._send_one(
            {
                "is": "configured",
                "facts": host_facts,
                "slots": settings["slots"],
                "cpus": settings["cpus"],
                "gpu_count": len(settings["gpus"]),
                "memory_bytes": settings["memory_bytes"],
                "ports": free_ports(_PORTS),
                "job_gpus": job_variables.gpus_here(order["gpu_count_variable"]),
            }
        )

    def _after_wait(self, timed_out: bool) -> None:
        if time.monotonic() - self._sent_at > _HEARTBEAT_S:
            self._send_one({"is": "heartbeat"})

    def _send(self, events: list[HostLogEvent]) -> None:
        for event in events:
            if event["is"] != "began":  # the job runner writes its own
                self._send_one(event)

    def _send_one(self, event: PipeEvent) -> None:
        self._sent_at = time.monotonic()
        self._channel.send(event)


def _settings_for(order: ConfigureOrder, host: Facts) -> AgentSetup:
    """What the job was given stands above what the host has, since a scheduler need not confine its jobs."""
    cpus = host["cpus"] if order["cpus"] is None else order["cpus"]
    if order["whole"]:
        cpus = max(cpus, host["cpus"])
    return {
        "host": order["host"],
        "root": order["root"],
        "slots": min(order["slots"] or cpus, host["most_slots"]),
        "cpus": cpus,
        "memory_bytes": host["memory_bytes"] if order["memory_bytes"] is None else order["memory_bytes"],
        "gpus": host["gpus"] if order["gpus"] is None else order["gpus"],
        "gpu_vendor": host["gpu_vendor"],
        "gpu_variable": host["gpu_variable"],
        "gpu_settings": host["gpu_settings"],
        "secrets": order["secrets"],
        "whole": order["whole"],
        # A job that is not confined to the CPUs that it was given cannot tell which of them are other jobs'.
        "pins": len(cores.allowed()) == cpus,
        "environment": {**order["variables"], **facts.login_environment()},
    }


def serve(lease: str, channel: Channel[PipeEvent, PipeOrder]) -> None:
    """Work in a folder of our own, since all of a lease's hosts share its folder."""
    folder = os.path.join(lease, "hosts", f"{os.path.basename(lease)}-{os.urandom(4).hex()}")
    os.makedirs(folder)
    try:
        program.link(lease, folder)  # for containers
        processes.adopt_orphans()
        agent = PipeAgent(folder, channel)
        channel.send({"is": "listening"})
        agent.serve()
    finally:
        folders.remove(folder)


def main(lease: str) -> None:
    """On another host than the job runner's, with its pipe as our standard input and output."""
    print(flush=True)  # ends any line that a start-up file began
    serve(lease, wire.take_standard_streams())
