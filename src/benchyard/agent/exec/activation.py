"""`host_setup`, `venv` and `activate`: done once, and the resulting environment serves every run."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
from typing import Mapping

from ..files import archives, checksums, masking, secrets
from ..protocol import folders
from ..protocol.wire import Message
from ..rules.failures import Failure
from ..rules.quoting import quote
from ..system import facts
from .steps import Steps, unprepared
from .supervisor import Supervisor

_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "BENCHYARD_RUN_DIR")


class Activations:
    """Lives in a worker of its own, under which what `host_setup` starts in the background stays for the lease."""

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self._supervisor = supervisor
        self._lease = lease
        self._done: dict[str, tuple[Failure | None, str]] = {}

    def prepare(self, order: Message, base: Mapping[str, str]) -> Message:
        folder = os.path.join(self._lease, f"setup-{os.urandom(4).hex()}")
        self._log = os.path.join(folder, "setup.log")
        extra = {**order["env"], **order["secrets"], "BENCHYARD_RUN_DIR": folder}
        steps = Steps(self._supervisor, order, order["base"], base, extra)
        hidden = secrets.of_order(order)
        try:
            os.mkdir(folder)
            if "host_setup" in order:
                self._set_up_host(steps)
            if "activate" in order:
                environment, limits = self._activate(steps, os.path.join(folder, "environment"))
            else:
                environment = {**base, **order["env"]}
                limits = []
            if "venv" in order:
                _enter_venv(environment, order)
        except (Failure, OSError, ValueError) as error:
            return unprepared(error, self._log, hidden.values)
        masking.mask_log(self._log, hidden)
        changed = {name: value for name, value in environment.items() if base.get(name) != value}
        recorded = {**order["env"], **facts.recorded(changed, hidden.values)}
        return {
            "environment": environment,
            "said": folders.tail(self._log, 64 << 10),
            "limits": limits,
            "activated": recorded,
            "exported": sorted(filter(str.isidentifier, changed)),
        }

    def _set_up_host(self, steps: Steps) -> None:
        command = steps.order["host_setup"]
        key = json.dumps([command, {name: value for name, value in steps.order["env"].items() if name in str(command)}])
        if key not in self._done:
            background = self._supervisor.alive()
            self._done[key] = None, self._log
            try:
                steps.untimed("host_setup", command, self._log)
            except Failure as error:
                self._supervisor.end_all(spare=background)
                self._done[key] = error, self._log
                if error.cause == "cancelled":
                    del self._done[key]
                    raise
        failure, log = self._done[key]
        if failure:
            self._log = log
            raise failure

    def _activate(self, steps: Steps, fifo: str) -> tuple[dict[str, str], list[list[int]]]:
        """The environment and the changed limits. They come back through a pipe, since there may be secrets."""
        os.mkfifo(fifo, 0o600)
        reader = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        supervisor = self._supervisor
        data = b""
        try:
            report = "command -p env -0; command -p cat /proc/self/limits 2>/dev/null || :"
            script = f"{steps.order['activate']}\n{{ {report}; }} >{quote(fifo)}"
            pid = steps.start(steps.argv(script), self._log, self._log)
            while True:
                over = pid in supervisor.exits or supervisor.cancelled
                with contextlib.suppress(BlockingIOError):
                    while True:
                        data += os.read(reader, 1 << 16)
                if over:
                    break
                supervisor.pause(None, also=[reader])
        finally:
            os.close(reader)
            os.unlink(fifo)
        steps.check("activate", pid, "cancelled" if supervisor.cancelled else None, self._log)
        if not data:
            raise Failure("setup", "activate left the shell early, so its environment is unknown. Remove its `exit`")
        *entries, limits = data.split(b"\0")
        pairs = (os.fsdecode(entry).partition("=") for entry in entries)
        return {name: value for name, _, value in pairs if name not in _OF_THE_SHELL}, _changed_limits(limits)


def _changed_limits(table: bytes) -> list[list[int]]:
    """What `ulimit` changed, as each resource's number, soft limit and hard limit. Linux lists them in that order."""
    rows = re.findall(rb" (\d+|unlimited) +(\d+|unlimited) ", table)
    limits = [tuple(int(word) if word.isdigit() else resource.RLIM_INFINITY for word in row) for row in rows]
    return [[number, *pair] for number, pair in enumerate(limits) if pair != resource.getrlimit(number)]


def _enter_venv(environment: dict[str, str], order: Message) -> None:
    """Does what bin/activate does. That script itself holds the path where the virtualenv was made."""
    path = os.path.normpath(os.path.join(order["base"], os.path.expanduser(order["venv"])))
    if path.endswith(archives.TARBALL_ENDINGS):
        path = _unpacked(path, os.path.join(order["root"], "work", "venvs"))
    if not os.path.isdir(os.path.join(path, "bin")):
        raise Failure("setup", f"the venv {path} has no bin folder. Make it first, perhaps in host_setup")
    environment.pop("PYTHONHOME", None)
    environment["VIRTUAL_ENV"] = path
    environment["PATH"] = f"{path}/bin:{environment.get('PATH', os.defpath)}"


def _unpacked(tarball: str, cache: str) -> str:
    """Unpacked beside its place and renamed into it, so that a half-unpacked one is never used."""
    target = os.path.join(cache, checksums.checksum(tarball)[:16])
    if not os.path.isdir(target):
        partial = f"{target}.partial-{os.urandom(4).hex()}"
        try:
            with open(tarball, "rb") as file:
                archives.unpack(file, partial, tarball)
            inside = os.listdir(partial)
            top = os.path.join(partial, inside[0]) if len(inside) == 1 and inside != ["bin"] else partial
            if os.path.islink(top) or os.path.islink(os.path.join(top, "bin")):
                raise ValueError(f"{tarball} holds a link in place of a virtualenv")
            _repoint_scripts(os.path.join(top, "bin"), target)
            os.rename(top, target)
        except OSError:
            if not os.path.isdir(target):  # otherwise another host was first
                raise
        finally:
            folders.remove(partial)
    return target


def _repoint_scripts(folder: str, venv: str) -> None:
    """Installed scripts name the interpreter by the path where the virtualenv was made."""
    for entry in os.scandir(folder):
        if entry.is_file(follow_symlinks=False):
            with open(entry.path, "rb") as file:
                first = file.readline(4096)
                if not (first.startswith(b"#!") and b"/bin/python" in first):
                    continue
                rest = file.read()
            python = os.fsencode(os.path.join(venv, "bin", "python"))
            os.chmod(entry.path, entry.stat().st_mode | 0o200)
            with open(entry.path, "wb") as file:
                # A #! line can hold no space and little length; `env` finds the same interpreter on PATH.
                file.write(b"#!%s\n" % (python if len(python) < 120 and b" " not in python else b"/usr/bin/env python"))
                file.write(rest)
