"""`host_setup`, `activate` and `venv`: done once, and the resulting environment serves every run."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
from typing import TYPE_CHECKING, Mapping, NamedTuple

from ..files import masking, secrets
from ..protocol import folders
from ..rules.failures import Failure
from ..rules.placeholders import RUN_DIR_VARIABLE
from ..rules.quoting import quote
from ..system import facts
from . import venvs
from .steps import PREPARATION_LOG_BYTES, Steps, StepSettings, unprepared
from .supervisor import Supervisor

if TYPE_CHECKING:
    from ..protocol.worker_messages import Prepared, PrepareOrder, Unprepared

# They describe the shell in which `activate` ran, and are no part of its result.
_SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", RUN_DIR_VARIABLE)
# Prints the environment, with a NUL after each variable, and then the limits.
_REPORT = "command -p env -0; command -p cat /proc/self/limits 2>/dev/null || :"


class _SetupFailure(NamedTuple):
    error: Failure
    log: str  # of the preparation in which it happened


class Activations:
    """Carries out `prepare` orders.

    It lives in a worker of its own, under which what `host_setup` starts in the background stays for the lease.
    """

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self._supervisor = supervisor
        self._lease = lease
        # How each `host_setup` went. Preparations that differ in other ways share one.
        self._host_setups: dict[str, _SetupFailure | None] = {}

    def prepare(self, order: PrepareOrder, base: Mapping[str, str]) -> Prepared | Unprepared:
        folder = os.path.join(self._lease, f"setup-{os.urandom(4).hex()}")
        log = os.path.join(folder, "setup.log")
        hidden = secrets.of_order(order)
        extra = {**order["env"], **order["secrets"], RUN_DIR_VARIABLE: folder}
        settings = StepSettings(order["base"], base, extra, hidden, order.get("shell"), order.get("timeout"))
        steps = Steps(self._supervisor, settings)
        environment = {**base, **order["env"]}
        limits: list[list[int]] = []
        try:
            os.mkdir(folder)
            failure = self._set_up_host(order, steps, log) if "host_setup" in order else None
            if failure:
                return unprepared(failure.error, failure.log, hidden)
            if "activate" in order:
                report = self._activate(order["activate"], steps, log, fifo=os.path.join(folder, "environment"))
                environment = _reported_environment(report)
                limits = _changed_limits(report)
            if "venv" in order:
                path = os.path.normpath(os.path.join(order["base"], os.path.expanduser(order["venv"])))
                venvs.enter(environment, path, cache=os.path.join(order["root"], "work", "venvs"))
        except (Failure, OSError, ValueError) as error:
            return unprepared(error, log, hidden)
        masking.mask_log(log, hidden)
        changed = {name: value for name, value in environment.items() if base.get(name) != value}
        return {
            "environment": environment,
            "preparation_log": folders.tail(log, PREPARATION_LOG_BYTES),
            "limits": limits,
            "activated": {**order["env"], **facts.recorded(changed, hidden.values)},
            "exported": sorted(filter(str.isidentifier, changed)),
        }

    def _set_up_host(self, order: PrepareOrder, steps: Steps, log: str) -> _SetupFailure | None:
        """Run `host_setup`, unless it has been run with the same values of the variables that it names."""
        command = order["host_setup"]
        named = {name: value for name, value in order["env"].items() if name in str(command)}
        key = json.dumps([command, named])
        if key not in self._host_setups:
            background = self._supervisor.background()
            self._host_setups[key] = None
            try:
                steps.run_untimed("host_setup", command, log)
            except Failure as error:
                self._supervisor.end_all(spare=background)
                if error.cause == "cancelled":
                    del self._host_setups[key]
                    raise
                self._host_setups[key] = _SetupFailure(error, log)
        return self._host_setups[key]

    def _activate(self, script: str, steps: Steps, log: str, fifo: str) -> bytes:
        """Run the script, and return the report after it. That comes through a pipe, since it may hold secrets."""
        os.mkfifo(fifo, 0o600)
        reader = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        try:
            pid = steps.start(steps.argv(f"{script}\n{{ {_REPORT}; }} >{quote(fifo)}"), log, log)
            report = b""
            while pid not in self._supervisor.exits and not self._supervisor.cancelled:
                self._supervisor.pause(None, also=[reader])
                report += _read_available(reader)
        finally:
            os.close(reader)
            os.unlink(fifo)
        steps.check("activate", pid, "cancelled" if self._supervisor.cancelled else None, log)
        if not report:
            raise Failure("setup", "activate left the shell early, so its environment is unknown. Remove its `exit`")
        return report


def _read_available(descriptor: int) -> bytes:
    data = b""
    with contextlib.suppress(BlockingIOError):
        while True:
            data += os.read(descriptor, 1 << 16)
    return data


def _reported_environment(report: bytes) -> dict[str, str]:
    environment = {}
    for entry in report.split(b"\0")[:-1]:
        name, _, value = os.fsdecode(entry).partition("=")
        if name not in _SHELL_VARIABLES:
            environment[name] = value
    return environment


def _changed_limits(report: bytes) -> list[list[int]]:
    """What `ulimit` changed, as each resource's number, soft limit and hard limit. Linux lists them by number."""
    table = report.rpartition(b"\0")[2]
    changed = []
    for number, row in enumerate(re.findall(rb" (\d+|unlimited) +(\d+|unlimited) ", table)):
        soft, hard = (int(word) if word.isdigit() else resource.RLIM_INFINITY for word in row)
        if (soft, hard) != resource.getrlimit(number):
            changed.append([number, soft, hard])
    return changed
