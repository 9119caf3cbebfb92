"""The hosts of a batch job, as its job runner sees them: starting an agent on each, and finding room for an order."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import time
from typing import TYPE_CHECKING, Mapping, Sequence

from ..protocol import wire
from ..protocol.wire import Channel
from ..rules.capacity import Capacity, ResourceRequest
from ..service import pipe_agent

if TYPE_CHECKING:
    from ..protocol.job_config import ConfiguredEvent, JobConfig, PipeEvent, PipeOrder


class JobHost:
    """The agent on one of a job's hosts."""

    def __init__(self, name: str, pid: int, channel: Channel[PipeOrder, PipeEvent]) -> None:
        self.name = name  # the scheduler's
        self.channel = channel
        self._pid = pid  # of the agent, or of the launcher that leads to it
        self.heard_at = time.monotonic()
        self.attempt_count = 0
        self.service_instance: str | None = None  # that of its last attempt
        # The rest is known once the agent is configured.
        self.is_configured = False
        self.capacity = Capacity(0, 0, 0, 0)
        self.hostname = ""  # its own
        self.job_gpus = 0
        self._ports: list[int] = []

    def on_configured(self, event: ConfiguredEvent, gpus_asked_for: int) -> None:
        gpus = max(event["gpu_count"], gpus_asked_for)
        self.is_configured = True
        self.capacity = Capacity(event["slots"], event["cpus"], gpus, event["memory_bytes"])
        self.hostname = event["facts"]["hostname"]
        self.job_gpus = event["job_gpus"]
        self._ports = event["ports"]

    def next_port(self) -> int:
        """The one that was used longest ago."""
        port = self._ports.pop(0)
        self._ports.append(port)
        return port

    def shortage(self, takes: ResourceRequest) -> str | None:
        """Why a run would not fit even if the host were idle."""
        return self.capacity.shortage(takes.cpus, takes.gpus, takes.memory_bytes)

    def has_room(self, takes: ResourceRequest) -> bool:
        if self.attempt_count and not self.capacity.fits(self.capacity.share(*takes)):
            return False
        return not self.shortage(takes)

    def take(self, takes: ResourceRequest) -> None:
        self.capacity.take(self.capacity.share(*takes))
        self.attempt_count += 1

    def give_back(self, takes: ResourceRequest) -> None:
        self.capacity.give_back(self.capacity.share(*takes))
        self.attempt_count -= 1

    def stop(self, limit_s: float) -> None:
        """Have the agent leave. It is killed after `limit_s`, since a launcher whose host has died may never notice."""
        self.channel.send({"do": "leave"})
        deadline = time.monotonic() + limit_s
        with contextlib.suppress(OSError):
            while not os.waitpid(self._pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline:
                    os.kill(self._pid, signal.SIGKILL)
                    return
                time.sleep(0.005)


def own_host(names: Sequence[str]) -> str:
    """Which of a job's hosts we are on. A scheduler starts the script on the first, unless the names say otherwise."""
    short_name = socket.gethostname().partition(".")[0]
    for name in names:
        if name.partition(".")[0] == short_name:
            return name
    return names[0]


def start_agents(names: Sequence[str], config: JobConfig, lease: str) -> list[JobHost]:
    launchers = config.get("launchers") or _launchers_within_job(names, config["launcher"])
    # Ours is forked before there are any pipes for it to inherit.
    hosts = {name: _fork_agent(name, lease) for name in names if not launchers[name]}
    for name in names:
        if launchers[name]:
            hosts[name] = _launch_agent(name, launchers[name], config["first_line"])
    return [hosts[name] for name in names]


def _launchers_within_job(names: Sequence[str], launcher: Sequence[str]) -> Mapping[str, list[str]]:
    launchers = {name: [word.replace("{host}", name) for word in launcher] for name in names}
    launchers[own_host(names)] = []
    return launchers


def _fork_agent(name: str, lease: str) -> JobHost:
    our_socket, their_socket = socket.socketpair()
    ours = our_socket.detach()
    theirs = their_socket.detach()
    pid = os.fork()
    if not pid:
        try:
            os.setsid()  # a signal to the job's group reaches the job runner alone, which then stops us in order
            os.close(ours)
            pipe_agent.serve(lease, Channel(theirs))
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(0)
    os.close(theirs)
    return JobHost(name, pid, Channel(ours))


def _launch_agent(name: str, launcher: Sequence[str], first_line: str) -> JobHost:
    """As over ssh, the launcher starts only `sh`, so it does not matter how it quotes."""
    import subprocess  # late, since a job on one host starts sooner without it

    their_input, our_output = os.pipe()
    our_input, their_output = os.pipe()
    try:
        process = subprocess.Popen([*launcher, "sh"], stdin=their_input, stdout=their_output, start_new_session=True)
    finally:
        os.close(their_input)
        os.close(their_output)
    process.returncode = 0  # so that `subprocess` leaves the waiting to us
    with contextlib.suppress(BrokenPipeError):  # the end of its output says as much
        wire.write_all(our_output, os.fsencode(first_line))
    return JobHost(name, process.pid, Channel(our_input, our_output))


def named(hosts: Sequence[JobHost], name: str) -> JobHost | None:
    """A job's own list may add the domain to the name by which its scheduler knows a host."""
    for host in hosts:
        if host.name == name:
            return host
    return next((host for host in hosts if host.name.startswith(name + ".")), None)


def place_pinned(hosts: Sequence[JobHost], takes: ResourceRequest, names: Sequence[str]) -> list[JobHost] | None:
    """The hosts of these names, in the same order, if all have room now."""
    chosen = []
    for name in names:
        host = named(hosts, name)
        if not host or not host.has_room(takes):
            return None
        chosen.append(host)
    return chosen


def pinned_shortage(hosts: Sequence[JobHost], takes: ResourceRequest, names: Sequence[str]) -> str | None:
    """Why the hosts of these names could not hold a run even when idle."""
    for name in names:
        host = named(hosts, name)
        if not host:
            return f"the job does not have {name}"
        if reason := host.shortage(takes):
            return f"on {name}, the run {reason}"
    return None


def place(hosts: Sequence[JobHost], takes: ResourceRequest, count: int, instance: str | None) -> list[JobHost] | None:
    """The `count` least loaded hosts that have room now, in the job's order. Those with this `instance` come first."""
    with_room = [host for host in hosts if host.has_room(takes)]
    if len(with_room) < count:
        return None
    chosen = sorted(with_room, key=lambda host: (host.attempt_count, host.service_instance != instance))[:count]
    return [host for host in hosts if host in chosen]


def shortage(hosts: Sequence[JobHost], takes: ResourceRequest, count: int) -> str | None:
    """Why `count` of these hosts could not hold a run even when idle."""
    reasons = [host.shortage(takes) for host in hosts]
    if reasons.count(None) >= count:
        return None
    for reason in reasons:
        if reason:
            return reason
    return f"needs {count} hosts, but the job has {len(hosts)}"
