"""One attempt on one host: its folder, setup, the measured command, and teardown."""

from __future__ import annotations

import collections
import os
import signal
import time
from typing import Any, Mapping

from . import folders, processes
from .folders import Folders
from .launcher import Command
from .quoting import fill
from .supervisor import Exit, Supervisor, describe
from .wire import Message

# Setup and teardown are not timed, but under a timeout they must not hang for ever either.
_LEAST_STEP_LIMIT_S = 600.0
_TEARDOWN_AFTER_CANCEL_S = 60.0
_LARGE_BYTES = 1 << 20  # the controller reads more than this in the background


class Failure(Exception):
    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


def late_names(order: Message, root: str, host: str) -> dict[str, Any]:
    """The values of the placeholders that only the host knows."""
    names: dict[str, Any] = {"run.dir": f"{root}/{order['dir']}", "host.name": host, "host.rank": "0"}
    names.update({"run.hosts": [host], "run.master": host})
    if "port" in order:
        names["run.port"] = str(order["port"])
    for task, needed in order.get("needs", {}).items():
        names[f"needs.{task}.dirs"] = paths = [f"{root}/{path}" for path in needed]
        names[f"needs.{task}.dir"] = paths[0]
    return names


def filled(command: str | list[str], names: Mapping[str, Any]) -> str | list[str]:
    if isinstance(command, str):
        return fill(command, names)
    words: list[str] = []
    for word in command:
        value = names.get(word[1:-1]) if word.startswith("\0") and word.endswith("\0") else None
        words += value if isinstance(value, list) else [fill(word, names)]
    return words


class Steps:
    """Runs commands that share a shell, a working folder and an environment."""

    def __init__(
        self, supervisor: Supervisor, order: Message, workdir: str, base: Mapping[str, str], extra: dict[str, str]
    ) -> None:
        self.supervisor = supervisor
        self.order, self.workdir, self.base, self.extra = order, workdir, base, extra

    def start(self, command: str | list[str], stdout: str, stderr: str) -> int:
        if isinstance(command, str):
            environment = collections.ChainMap(self.extra, self.base)  # type: ignore[arg-type]
            command = self.supervisor.argv(command, self.order.get("shell"), self.workdir, environment)
        return self.supervisor.start(Command(command, self.workdir, self.base, self.extra, stdout, stderr))

    def untimed(self, name: str, command: str | list[str], log: str) -> None:
        """Run a step around the measured command, and raise Failure unless it succeeds."""
        supervisor, timeout_s = self.supervisor, self.order.get("timeout")
        limit_s = timeout_s and max(timeout_s, _LEAST_STEP_LIMIT_S)
        pid = self.start(command, log, log)
        stopped = supervisor.wait([pid], limit_s)
        if stopped == "cancelled" and name == "teardown":
            stopped = supervisor.wait([pid], _TEARDOWN_AFTER_CANCEL_S, heed_cancel=False)
        self.check(name, pid, stopped, log)

    def check(self, name: str, pid: int, stopped: str | None, log: str) -> None:
        cause = "teardown" if name == "teardown" else "setup"
        if stopped == "cancelled":
            raise Failure("cancelled", "cancelled")
        if stopped:
            raise Failure(cause, f"{name} did not end in time")
        code = self.supervisor.exits.pop(pid).code
        if code:
            folders.mask(log, self.order["secrets"].values())
            raise Failure(cause, _with_last_words(f"{name}: {describe(code)}", log))


def _with_last_words(detail: str, *logs: str) -> str:
    words = next(filter(None, map(folders.last_line, logs)), "")
    return f"{detail}: {words}" if words else detail


class OomWatch:
    """The kernel does not say which process it killed for memory, only how many it has."""

    def __init__(self) -> None:
        self._count, self._read_at = b"", -1e9

    def mark(self) -> None:
        if time.monotonic() - self._read_at > 1:
            self.fired()

    def fired(self) -> bool:
        before, self._read_at = self._count, time.monotonic()
        self._count = processes.read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0]
        return self._count != before


class Attempts:
    """Carries out the orders of one worker."""

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self._supervisor = supervisor
        self._lease = lease
        self._folders = Folders(os.path.join(lease, f"spare-{os.getpid()}"))
        self._oom = OomWatch()

    def carry_out(self, order: Message, base: Mapping[str, str]) -> Message:
        """The `ended` event. Its `cause` is absent when nothing went wrong."""
        supervisor, names = self._supervisor, order["names"]
        folder = names["run.dir"]
        event: Message = {"is": "ended", "id": order["id"], "n": order["n"], "started": time.time()}
        steps = None
        try:
            self._folders.make(folder, order.get("earlier_logs"))
            steps = self._prepare(order, base, event)
            if "setup" in order:
                steps.untimed("setup", filled(order["setup"], names), f"{folder}/setup.log")
            self._measure(steps, event)
        except (Failure, OSError, ValueError) as error:
            _blame(event, error)
        try:
            if steps and "teardown" in order:
                steps.untimed("teardown", filled(order["teardown"], names), f"{folder}/teardown.log")
        except (Failure, OSError, ValueError) as error:
            _blame(event, error)
        if "setup" in order or "teardown" in order or "cause" in event:
            supervisor.end_all()
        supervisor.exits.clear()
        for name in folders.LOGS if order["secrets"] else ():
            folders.mask(f"{folder}/{name}", order["secrets"].values())
        # A command that met a full disk proves nothing, whether it failed or passed with its output cut short.
        if folders.is_full(self._lease, suspect="cause" in event or time.time() - event["started"] > 1):
            event.update(cause="full", detail="the disk is full")
        if order.get("discard"):
            folders.remove(folder)
        event["kept"] = self._folders.tidy(folder, keep=order.get("keep", False) or "cause" in event)
        if event["kept"] and order.get("keep") and folders.size(folder) > _LARGE_BYTES:
            event["large"] = True
        event["ended"] = time.time()
        return event

    def _prepare(self, order: Message, base: Mapping[str, str], event: Message) -> Steps:
        names = order["names"]
        folder = names["run.dir"]
        event["command"] = filled(order["run"], names)
        if "unprepared" in order:
            with open(f"{folder}/setup.log", "w", encoding="utf-8") as log:
                log.write(order["unprepared"]["log"])
            raise Failure(order["unprepared"]["cause"], order["unprepared"]["detail"])
        for name, text in order.get("templates", {}).items():
            path = os.path.join(folder, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(os.fsencode(fill(text, names)))
        extra = {name: fill(value, names) for name, value in order.get("env", {}).items()}
        extra.update(order["devices"])
        if extra or order["activated"]:
            event["env"] = {**extra, **order["activated"]}
        workdir = os.path.join(order["base"], os.path.expanduser(fill(order.get("workdir", ""), names)))
        if "workdir" in order and not os.path.isdir(workdir):
            raise Failure("setup", f"the workdir {workdir} does not exist")
        return Steps(self._supervisor, order, workdir, base, {**extra, **order["secrets"], "BENCHYARD_RUN_DIR": folder})

    def _measure(self, steps: Steps, event: Message) -> None:
        supervisor, order = self._supervisor, steps.order
        if supervisor.cancelled:
            raise Failure("cancelled", "cancelled")
        stdout, stderr = (f"{order['names']['run.dir']}/{name}" for name in folders.LOGS[:2])
        background = supervisor.alive() if "setup" in order else ()
        self._oom.mark()
        event["started"] = time.time()
        pid = steps.start(event["command"], stdout, stderr)
        stopped = supervisor.wait([pid], order.get("timeout"))
        supervisor.end_all(spare=background)
        done = supervisor.exits.get(pid)
        if done:
            _record(event, done)
        if stopped or not done:
            timed_out = stopped == "timeout"
            raise Failure(stopped or "lost", f"timed out after {order['timeout']:g} s" if timed_out else "cancelled")
        if done.code >= 0:
            event["exit_code"] = done.code
        if done.code in (-signal.SIGKILL, 128 + signal.SIGKILL) and self._oom.fired():
            raise Failure("oom", "killed by the kernel for lack of memory")
        if done.code:
            for log in (stdout, stderr):
                folders.mask(log, order["secrets"].values())
            raise Failure("exit" if done.code > 0 else "signal", _with_last_words(describe(done.code), stderr, stdout))


def _record(event: Message, done: Exit) -> None:
    event["metrics"] = {
        "wall_s": round(done.wall_s, 9),
        "user_s": round(done.user_s, 6),
        "sys_s": round(done.sys_s, 6),
        "max_rss_bytes": done.max_rss_bytes,
    }
    if not done.exact:
        event["bounds"] = ["max_rss_bytes"]


def _blame(event: Message, error: Exception) -> None:
    """The first thing that went wrong is the cause."""
    if "cause" not in event:
        full = isinstance(error, OSError) and error.errno in folders.FULL
        event["cause"] = error.cause if isinstance(error, Failure) else "full" if full else "setup"
        event["detail"] = str(error)
