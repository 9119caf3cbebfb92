"""A worker: a process that carries out one order at a time, and is the parent of all that the order starts."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from ..exec.attempt import Attempts
from ..exec.supervisor import Supervisor
from ..protocol.wire import Channel
from ..system import facts


def serve(channel: Channel, lease: str) -> None:
    """Work until the agent closes the channel or dies, and leave no process behind."""
    supervisor = Supervisor(channel)
    attempts = Attempts(supervisor, lease)
    activations: Any = None
    containers: Any = None
    # With no number, an order gets this process's own environment, which in a container is the image's.
    environments: dict[int | None, dict[str, str]] = {None: facts.login_environment()}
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
                from ..exec.activation import Activations

                activations = activations or Activations(supervisor, lease)
                reply = activations.prepare(order, environments[order["environment"]])
                channel.send({"is": "prepared", "key": order["key"], **reply})
            elif order["do"] == "contain":
                from ..containers.lifecycle import Containers

                containers = containers or Containers(supervisor, lease)
                reply = containers.start(order, environments[order["environment"]])
                channel.send({"is": "prepared", "key": order["key"], **reply})
            elif order["do"] == "discard" and containers:
                containers.discard(order["worker"])
    finally:
        if containers:
            containers.close()
        supervisor.end_all()


def _hand_back(root: str, owner: os.stat_result) -> None:
    """As a container's root, give away all that root has made under a campaign's folder."""
    for folder, inner, names in os.walk(root):
        for path in (os.path.join(folder, name) for name in inner + names):
            with contextlib.suppress(OSError):
                if not os.lstat(path).st_uid:
                    os.lchown(path, owner.st_uid, owner.st_gid)


def main(lease: str) -> None:
    """Inside a container, where the engine has joined our standard input and output to the agent."""
    if sys.argv[2] == "hand-back":
        _hand_back(sys.argv[3], os.stat(lease))
        return
    channel = Channel(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    channel.send({"is": "inside"})
    serve(channel, lease)
