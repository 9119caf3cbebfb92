"""The agent on one host of a batch job. Its orders and events pass through a pipe, and it ends when that does."""

from __future__ import annotations

import os
import sys
import time

from ..exec import job_variables
from ..protocol import folders, wire
from ..protocol.wire import Channel, Message
from ..system import cores, facts, processes
from ..system.ports import free_ports
from .agent import Agent

_BEAT_S = 1.0
_PORTS = 64


class PipeAgent(Agent):
    def __init__(self, folder: str, channel: Channel) -> None:
        super().__init__(folder)
        self._channel = channel
        self._folder = folder
        self._spoke_at = 0.0
        self._watch(channel.reader, self._hear)

    def _hear(self) -> None:
        messages = self._channel.receive()
        if messages is None:
            self._selector.unregister(self._channel.reader)
            self._leaving = True
        for message in messages or ():
            if message["do"] == "settle":
                self._settle(message)
            elif message["do"] == "leave":
                self._leaving = True
            else:
                if "share" in message:
                    message["share"]["folder"] = self._folder
                self._obey(message)

    def _settle(self, terms: Message) -> None:
        """What the job was given stands above what the host has, since a scheduler need not confine its jobs."""
        found = facts.gather(terms["secrets"])
        settings = {**found, **{name: value for name, value in terms.items() if value is not None}}
        settings["cpus"] = max(settings["cpus"], found["cpus"] * terms["whole"])
        settings["slots"] = min(settings["slots"] or settings["cpus"], found["most_slots"])
        # A job that is not confined to the CPUs that it was given cannot tell which of them are other jobs'.
        settings["pins"] = len(cores.allowed()) == settings["cpus"]
        self._configure({**settings, "environment": {**terms["variables"], **facts.login_environment()}})
        size = [settings["slots"], settings["cpus"], len(settings["gpus"]), settings["memory_bytes"]]
        ports = free_ports(_PORTS)
        self._emit(
            {"is": "settled", "facts": found, "size": size, "ports": ports, "job_gpus": job_variables.gpus_here()}
        )

    def _turn(self, quiet: bool) -> None:
        if time.monotonic() - self._spoke_at > _BEAT_S:
            self._emit({"is": "beat"})

    def _send(self, events: list[Message]) -> None:
        self._spoke_at = time.monotonic()
        for event in events:
            if event["is"] != "began":
                self._channel.send(event)


def serve(lease: str, channel: Channel) -> None:
    folder = os.path.join(lease, "hosts", f"{os.path.basename(lease)}-{os.urandom(4).hex()}")
    os.makedirs(folder)
    try:
        os.symlink(os.path.join(lease, wire.PROGRAM), os.path.join(folder, wire.PROGRAM))  # for containers
        processes.adopt_orphans()
        hand = PipeAgent(folder, channel)
        channel.send({"is": "listening"})
        hand.serve()
    finally:
        folders.remove(folder)


def main(lease: str) -> None:
    """On another host than the foreman's, with its pipe as our standard input and output."""
    channel = Channel(os.dup(0), os.dup(1))
    print(flush=True)  # ends any line that a start-up file began
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    serve(lease, channel)
