"""A worker: a process that carries out one order at a time, and is the parent of all that the order starts."""

from __future__ import annotations

from .attempt import Attempts
from .supervisor import Supervisor
from .wire import Channel


def serve(channel: Channel, lease: str) -> None:
    """Work until the agent closes the channel or dies, and leave no process behind."""
    supervisor = Supervisor(channel)
    attempts, activations = Attempts(supervisor, lease), None
    environments: dict[int, dict[str, str]] = {}
    try:
        while not supervisor.orphaned:
            if not supervisor.inbox:
                supervisor.pause(None)
                continue
            order = supervisor.inbox.pop(0)
            if order["do"] == "environment":
                environments[order["number"]] = order["variables"]
            elif order["do"] == "run":
                channel.send(attempts.carry_out(order, environments[order["environment"]]))
            elif order["do"] == "prepare":
                from .activation import Activations

                activations = activations or Activations(supervisor, lease)
                channel.send(activations.prepare(order, environments[order["environment"]]))
    finally:
        supervisor.end_all()
