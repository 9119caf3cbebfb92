"""Driving the monitors of one attempt on one host, from the run's start to its end."""

from __future__ import annotations

import contextlib
import math
import os
import select
import time
from typing import TYPE_CHECKING, Any, Callable, Mapping

from ..rules import services
from ..rules.quoting import fill
from ..system import processes
from . import process_usage
from .built_in import FACTORIES
from .recording import Recording
from .run_processes import RunProcesses
from .sampler import MonitorContext, Pause, Sampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings
    from ..protocol.worker_messages import MonitoredOrder, WorkerIdentity

_LONGEST_WAIT_S = 3600  # `select` takes no infinity
_REAP_EVERY_S = 0.25
# These measure what is the run's own. All other monitors include whatever else is on the host.
_NOT_HOST_WIDE = {"gpu", "process"}


def foreseen(monitors: list[MonitorSettings], sudo: bool, environment: Mapping[str, str]) -> list[str]:
    """What can be told to be wrong with these built-in monitors before any run."""
    with contextlib.closing(Recording(os.devnull)) as recording:
        context = MonitorContext(recording, environment, sudo, run_environment=environment)
        for settings in monitors:
            FACTORIES[settings["name"]](settings, context)
    return recording.fault_messages()


class Sampling:
    """One attempt's samplers. Call `begin`, `until_readable` while the command runs, `end` and `finish`."""

    def __init__(self, order: MonitoredOrder, environment: Mapping[str, str], path: str) -> None:
        self._order = order
        self._recording = Recording(path)
        self._context = MonitorContext(
            recording=self._recording,
            environment=environment,
            sudo=order.get("sudo", False),
            gpu_vendor=order["gpu_vendor"],
            site_devices=order["site_devices"],
            run_environment=_run_environment(order, environment),
        )
        self._samplers: list[Sampler] = []
        for settings in order["monitors"]:
            self._samplers += self._make_samplers(settings)
        self._run_processes: RunProcesses | None = None
        self._start: float | None = None  # in seconds since 1970
        self._began = 0.0  # the same moment, by the monotonic clock
        self._window_s = 0.0
        self._reaped_s = 0.0
        self.shared = False  # whether the samples may include other work. It is set by `finish`

    def _make_samplers(self, settings: MonitorSettings) -> list[Sampler]:
        if not settings.get("run"):
            return FACTORIES[settings["name"]](settings, self._context)
        from . import user_command  # late, since it loads `subprocess`

        return user_command.samplers(settings, self._context, self._order)

    def begin(self, follows: bool, worker: WorkerIdentity | None = None) -> None:
        """A host that `follows` runs none of the command, and samples until it is told that the run is over."""
        for settings in self._order["monitors"]:
            if settings["name"] == "process" and worker and processes.HAS_PROC:
                self._add_process_samplers(settings, worker, follows)
        for sampler in self._samplers:
            self._safely(sampler, sampler.begin)
        self._start = time.time()
        self._began = time.monotonic()
        self._recording.note({"host": self._order["names"]["host.name"], "start": self._start, "follows": follows})

    def _add_process_samplers(self, settings: MonitorSettings, worker: WorkerIdentity, follows: bool) -> None:
        self._add_service_samplers(settings)
        if self._order.get("rank", 0) >= services.command_host_count(self._order):
            return  # the host runs only the service
        if follows:
            reason = "it covers only the first host, as benchyard starts no process on the others"
            self._recording.fault("process", reason)
            return
        try:
            self._run_processes = RunProcesses(worker)
        except ValueError as error:
            self._recording.fault("process", str(error))
        else:
            self._samplers += process_usage.samplers(settings, self._recording, self._run_processes)

    def _add_service_samplers(self, settings: MonitorSettings) -> None:
        service = self._order.get("service_here")
        if not service or "worker" not in service:
            return
        try:
            of_service = RunProcesses(service["worker"], has_started=True)
        except ValueError as error:
            self._recording.fault("process", str(error))
        else:
            self._samplers += process_usage.service_samplers(settings, self._recording, of_service)

    def until_readable(self, descriptor: int) -> None:
        """Take samples until this descriptor can be read."""
        while True:
            readers = {sampler.descriptor: sampler for sampler in self._samplers if sampler.descriptor is not None}
            due_s = min([sampler.due_s for sampler in self._samplers], default=math.inf)
            wait_s = min(max(0, self._began + due_s - time.monotonic()), _LONGEST_WAIT_S)
            readable = select.select([descriptor, *readers], [], [], wait_s)[0]
            if descriptor in readable:
                return
            now_s = time.monotonic() - self._began
            for source in readable:
                self._safely(readers[source], readers[source].on_readable, now_s)
            self._tick_those_due(now_s)
            if readable and now_s - self._reaped_s > _REAP_EVERY_S:
                self._reaped_s = now_s
                self._reap()

    def _tick_those_due(self, now_s: float) -> None:
        for sampler in self._samplers:
            if sampler.due_s <= now_s:
                missed = (now_s - sampler.due_s) // sampler.every_s
                sampler.due_s += sampler.every_s * (1 + missed)
                self._safely(sampler, sampler.tick, now_s)

    def _reap(self) -> None:
        """What a command left behind becomes our child, and over a long run would use up the host's process ids."""
        children = processes.children(os.getpid()) or set()
        for pid in children - {sampler.pid for sampler in self._samplers}:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def end(self) -> None:
        """The command has ended. Counters are read first, since stopping a tool takes time that they would count."""
        self._window_s = time.monotonic() - self._began
        for sampler in sorted(self._samplers, key=lambda sampler: sampler.descriptor is not None):
            for _ in range(2):  # what it has printed by now, and that there is no more
                if sampler.descriptor is not None and select.select([sampler.descriptor], [], [], 0)[0]:
                    self._safely(sampler, sampler.on_readable, self._window_s)
            self._safely(sampler, sampler.end, self._window_s)

    def finish(self, pause: Pause, crowded: bool = False, has_part: bool = False) -> list[str]:
        """Close the file, and return what went wrong.

        The host is `crowded` if our other runs were on it, and we have a part if a scheduler may have given the rest
        to others.
        """
        names = {settings["name"] for settings in self._order["monitors"]}
        host_shared = crowded or has_part
        gpus_shared = "gpu" in names and self._may_share_gpus(crowded, has_part)
        self.shared = gpus_shared or (host_shared and bool(names - _NOT_HOST_WIDE))
        if self._run_processes:
            self._run_processes.groups.remove()
        if self._start is not None:
            for sampler in self._samplers:
                self._safely(sampler, sampler.finish, self._start, self._window_s, pause)
        self._recording.note({"window_s": round(self._window_s, 6), "shared": host_shared, "shared_gpus": gpus_shared})
        self._recording.close()
        return self._recording.fault_messages()

    def _may_share_gpus(self, crowded: bool, has_part: bool) -> bool:
        if self._order["devices"] or _chooses_gpus(self._order.get("env", {})):
            return False
        return crowded or (has_part and not _chooses_gpus(self._context.environment))

    def _safely(self, sampler: Sampler, action: Callable[..., None], *arguments: Any) -> None:
        """A file of another form than we know ends that sampler, and nothing else."""
        try:
            action(*arguments)
        except (OSError, ValueError, LookupError, ArithmeticError) as error:
            sampler.fault(f"cannot read {sampler.source}: {error}")
            # A new list, since the caller may be going through the old one.
            self._samplers = [other for other in self._samplers if other is not sampler]


def _chooses_gpus(variables: Mapping[str, str]) -> bool:
    return any(name.endswith("_VISIBLE_DEVICES") for name in variables)


def _run_environment(order: MonitoredOrder, environment: Mapping[str, str]) -> dict[str, str]:
    own = {name: fill(text, order["names"]) for name, text in order.get("env", {}).items()}
    devices = order.get("monitored_devices") or order.get("host_devices") or order["devices"]
    return {**environment, **order["prepared_env"], **own, **devices}
