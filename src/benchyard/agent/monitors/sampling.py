"""The monitors of one attempt on one host, from the run's start to its end."""

from __future__ import annotations

import contextlib
import math
import os
import re
import select
import time
from typing import Any, Callable, Mapping

from ..protocol.wire import Message
from ..rules.quoting import fill
from ..system import processes
from . import counters, process_tree
from .recording import Monitor, Recording

_FROM_PROC = {
    "cpu": counters.Cpu,
    "memory": counters.Memory,
    "swap": counters.Swap,
    "disk": counters.Disk,
    "network": counters.Network,
}


def foreseen(monitors: list[Message], sudo: bool, base: Mapping[str, str]) -> list[str]:
    """What can be told to be wrong with these monitors before any run."""
    order = {"monitors": monitors, "sudo": sudo, "gpu_vendor": None, "devices": {}, "site_devices": {}}
    return Sampling({**order, "prepared_env": {}}, base, os.devnull).finish(lambda _: False)


class Sampling:
    def __init__(self, order: Message, base: Mapping[str, str], path: str) -> None:
        self._order = order
        self._recording = Recording(path)
        self._process: Message | None = None  # the settings of that monitor, which is made only as the run begins
        self._tree: process_tree.Tree | None = None
        self._monitors = [each for settings in order["monitors"] for each in self._make(settings, base)]
        self._start = 0.0
        self._began = 0.0
        self._window_s = 0.0
        self._reaped_s = 0.0
        self._job_names_gpus = any(name.endswith("_VISIBLE_DEVICES") for name in base)
        self.shared = False

    def _make(self, settings: Message, base: Mapping[str, str]) -> list[Monitor]:
        order = self._order
        name = settings["name"]
        recording = self._recording
        if name in _FROM_PROC:
            return [_FROM_PROC[name](settings, recording)]
        if name == "process":
            if processes.HAS_PROC:
                self._process = settings
            else:
                recording.fault(name, "this host has no /proc")
            return []
        from . import gpus, polling, power

        own = {name: fill(text, order["names"]) for name, text in order.get("env", {}).items()}
        devices = order.get("host_devices") or order["devices"]
        variables = {**base, **order["prepared_env"], **own, **devices}
        if settings.get("run"):
            variables["BENCHYARD_RUN_DIR"] = order["names"]["run.dir"]
            try:
                return [polling.Own(settings, recording, {**variables, **order["secrets"]}, order)]
            except re.error as error:
                recording.fault(name, f"the host's Python is too old for its regex: {error}")
                return []
        if name == "power":
            return power.monitors(settings, recording, order["sudo"], base)
        return gpus.monitors(settings, recording, order, base, variables)

    def _watch_processes(self, settings: Message, worker: Message, follows: bool) -> None:
        if follows:
            self._recording.fault(
                "process", "it covers only the first host, as benchyard starts no process on the others"
            )
            return
        try:
            self._tree = process_tree.Tree(worker)
        except ValueError as error:
            self._recording.fault("process", str(error))
        else:
            self._monitors += process_tree.monitors(settings, self._recording, self._tree)

    def begin(self, follows: bool, worker: Message | None = None) -> None:
        if self._process and worker:
            self._watch_processes(self._process, worker, follows)
        for monitor in list(self._monitors):
            self._safely(monitor, monitor.begin)
        self._start = time.time()
        self._began = time.monotonic()
        self._recording.note({"host": self._order["names"]["host.name"], "start": self._start, "follows": follows})

    def until_readable(self, descriptor: int) -> None:
        while True:
            heard = {each.descriptor: each for each in self._monitors if each.descriptor is not None}
            due_s = min([each.due_s for each in self._monitors], default=math.inf)
            wait_s = min(max(0, self._began + due_s - time.monotonic()), 3600)
            readable = select.select([descriptor, *heard], [], [], wait_s)[0]
            if descriptor in readable:
                return
            now_s = time.monotonic() - self._began
            for source in readable:
                self._safely(heard[source], heard[source].hear, now_s)
            for monitor in [each for each in self._monitors if each.due_s <= now_s]:
                monitor.due_s += monitor.every_s * (1 + (now_s - monitor.due_s) // monitor.every_s)
                self._safely(monitor, monitor.tick, now_s)
            if readable and now_s - self._reaped_s > 0.25:
                self._reaped_s = now_s
                self._reap()

    def _reap(self) -> None:
        """What a command left behind becomes our child, and over a long run would use up the host's process ids."""
        for pid in (processes.children(os.getpid()) or set()) - {each.pid for each in self._monitors}:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def end(self) -> None:
        self._window_s = time.monotonic() - self._began
        for monitor in sorted(self._monitors, key=lambda each: each.descriptor is not None):
            for _ in range(2):  # what it has printed by now, and that there is no more
                if monitor.descriptor is not None and select.select([monitor.descriptor], [], [], 0)[0]:
                    self._safely(monitor, monitor.hear, self._window_s)
            self._safely(monitor, monitor.end, self._window_s)

    def finish(self, pause: Callable[[float], bool], crowded: bool = False, has_part: bool = False) -> list[str]:
        """Returns what went wrong. A host is `crowded` by our other runs; a scheduler may have given us only a part."""
        order = self._order
        names = {settings["name"] for settings in order["monitors"]}
        chose = order["devices"] or any(name.endswith("_VISIBLE_DEVICES") for name in order.get("env", ()))
        host_shared = crowded or has_part
        gpus_shared = (crowded or (has_part and not self._job_names_gpus)) and not chose and "gpu" in names
        self.shared = gpus_shared or (host_shared and bool(names - {"gpu", "process"}))
        if self._tree:
            self._tree.groups.remove()
        for monitor in list(self._monitors) if self._start else ():
            if fetch := getattr(monitor, "fetch", None):
                self._safely(monitor, fetch, self._start, self._window_s, pause)
        self._recording.note({"window_s": round(self._window_s, 6), "shared": host_shared, "shared_gpus": gpus_shared})
        self._recording.close()
        return [
            f"the monitor {name} misses readings: {text.rstrip('.')}." for name, text in self._recording.faults.items()
        ]

    def _safely(self, monitor: Monitor, action: Callable[..., None], *arguments: Any) -> None:
        """A file of another form than we know ends that monitor, and nothing else."""
        try:
            action(*arguments)
        except (OSError, ValueError, LookupError, ArithmeticError) as error:
            monitor.fault(f"cannot read {monitor.source}: {error}")
            self._monitors = [each for each in self._monitors if each is not monitor]
