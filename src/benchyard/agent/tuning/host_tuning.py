"""`tune`: putting a host into a state for one run, and back."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import time
from typing import Callable, Iterator, Mapping, Sequence

from ..protocol import folders
from ..protocol.wire import Message
from ..rules.failures import Failure
from ..system import facts, kernel
from . import cpufreq, tuning_lock
from .cpufreq import Step

_CACHES = "/proc/sys/vm/drop_caches"
_OTHERS_S = 60.0
_READ_BACK_S = 2.0
_APPLIED_S = 0.25
_DROP_S = 600.0
_SUDO = ("sudo", "-n")
Pause = Callable[[float], bool]


class _Hands:
    """Writes the kernel's files, through sudo where it must and may."""

    def __init__(self, sudo: bool, environment: Mapping[str, str]) -> None:
        self._sudo = sudo
        self._environment = environment

    def _call(self, argv: Sequence[str], text: str, limit_s: float) -> str | None:
        """What went wrong, if anything."""
        try:
            done = subprocess.run(
                argv, input=text.encode(), capture_output=True, env=self._environment, timeout=limit_s
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return "there is no sudo" if isinstance(error, FileNotFoundError) else str(error)
        said = folders.last_words(done.stderr.decode(errors="replace"))
        return said or "sudo does not allow it" if done.returncode else None

    def obstacle(self, names: Sequence[str]) -> str | None:
        for path in [path for path in map(kernel.path, names) if not os.access(path, os.W_OK)][:1]:
            if not os.path.exists(path):
                return f"the host has no {path}. Remove that setting"
            if os.statvfs(path).f_flag & os.ST_RDONLY:
                return f"{path} is read-only, as in a container. On Kubernetes, give the site `sudo: true`"
            if not self._sudo:
                return f"only root may write {path}. Give the site `sudo: true`, or work as root"
            if said := self._call([*_SUDO, "-l", "tee", path], "", 30):
                return f"cannot write {path}: {said}. Have sudo allow you `tee` with no password"
        return None

    def write(self, step: Step) -> None:
        """One file that refuses does not keep the others from being written."""
        barred: dict[str, list[str]] = {}
        refusals = []
        for path, value in ((kernel.path(name), value) for name, value in step.items()):
            if self._sudo and not os.access(path, os.W_OK):
                barred.setdefault(value, []).append(path)
                continue
            try:
                with open(path, "w") as file:
                    file.write(value + "\n")
            except OSError as error:
                refusals.append(f"{value} to {path}: {error.strerror}")
        for value, paths in barred.items():
            if said := self._call([*_SUDO, "tee", *paths], value + "\n", _DROP_S):
                refusals.append(f"{value} to {paths[0]}: {said}")
        if refusals:
            raise Failure("setup", f"tune: cannot write {refusals[0]}")

    def set(self, values: Step, will_do: Callable[[], bool] = lambda: False) -> None:
        """A kernel may accept any number, and apply what it can a moment later, which perhaps `will_do`.

        What is right already is not written: a switch that the firmware holds refuses even its own value, and a limit
        that only follows turbo would stop following it.
        """
        failures = []
        modes = {name: value for name, value in values.items() if cpufreq.is_mode(name) and _differing({name: value})}
        for part in (modes, {name: value for name, value in values.items() if not cpufreq.is_mode(name)}):
            for step in cpufreq.steps(part) if _differing(part) else ():
                try:
                    self.write(step)
                except Failure as failure:
                    failures.append(failure)
        if failures:
            raise failures[0]
        written = time.monotonic()
        while name := _differing(values):
            if time.monotonic() > written + _APPLIED_S and will_do():
                return
            if time.monotonic() > written + _READ_BACK_S:
                raise Failure("setup", f"tune: {name} reads {cpufreq.text(name)} after it was set to {values[name]}")
            time.sleep(0.01)


def _differing(values: Step) -> str | None:
    return next((name for name, value in values.items() if cpufreq.text(name) != value), None)


def obstacle(wanted: Message, sudo: bool, environment: Mapping[str, str]) -> str | None:
    """Why the host cannot be tuned so, and what to do. Changes nothing."""
    names = [_CACHES] * ("drop_caches" in wanted)
    return cpufreq.obstacle(wanted) or _Hands(sudo, environment).obstacle(cpufreq.files(wanted) + names)


def restore(environment: Mapping[str, str]) -> list[str]:
    """With the host's lock held. Returns what went wrong, and then keeps the old values for another try."""
    path = tuning_lock.saved_path()
    try:
        with open(path, encoding="utf-8") as file:
            saved = json.load(file)
        if saved["machine"] == facts.machine():  # a reboot has put them back already
            _Hands(saved["sudo"], environment).set(saved["values"])
        os.unlink(path)
    except FileNotFoundError:
        pass
    except (Failure, OSError, ValueError, LookupError) as error:
        return [f"the host's settings could not be put back: {error}. The old ones are in {path}; remove it when done."]
    return []


def _save(values: Step, sudo: bool) -> None:
    try:
        saved = {"machine": facts.machine(), "sudo": sudo, "values": values}
        folders.write(tuning_lock.saved_path(), json.dumps(saved).encode())
    except OSError as error:
        advice = "Set XDG_STATE_HOME to a folder that you can write to"
        raise Failure("setup", f"tune: cannot keep the old settings in {error.filename}. {advice}") from None


@contextlib.contextmanager
def applied(
    order: Message, environment: Mapping[str, str], pause: Pause, fault: Callable[[str], None]
) -> Iterator[None]:
    """Raises Failure unless all is as the order wants it. `pause` returns false once the attempt is cancelled."""
    wanted = order["tune"]
    hands = _Hands(order["sudo"], environment)
    with contextlib.closing(tuning_lock.HostLock()) as lock, contextlib.ExitStack() as undo:
        if wanted.keys() - {"settle"}:
            _wait_for(lock, pause)
            if problem := next(iter(restore(environment)), None) or obstacle(wanted, order["sudo"], environment):
                raise Failure("setup", f"tune: {problem.rstrip('.')}")
        if old := cpufreq.saved(wanted):
            # Saved before anything changes: if we are killed, the next start can still put it back.
            _save(old, order["sudo"])
            undo.callback(lambda: list(map(fault, restore(environment))))
            _set_cpus(hands, wanted)
        if "drop_caches" in wanted and not order.get("rehearse"):
            os.sync()
            hands.write({_CACHES: "3"})
        if not order.get("rank"):
            _drop_elsewhere(order, environment, pause)
        if not pause(0 if order.get("rehearse") else wanted.get("settle", 0)):
            raise Failure("cancelled", "cancelled")
        yield


def _set_cpus(hands: _Hands, wanted: Message) -> None:
    was_off = cpufreq.turbo_is_off()
    hands.set(cpufreq.modes(wanted))
    if was_off and wanted.get("turbo") and "frequency" not in wanted:
        hands.write(cpufreq.ceilings())
    # With turbo off, intel_pstate may still name the turbo frequency as its highest, and stop at the one below.
    lowered = wanted.get("frequency") == "max" and cpufreq.turbo_is_off()
    hands.set(cpufreq.speeds(wanted), lambda: lowered and cpufreq.is_fixed())


def _wait_for(lock: tuning_lock.HostLock, pause: Pause) -> None:
    deadline = time.monotonic() + _OTHERS_S
    while not lock.take(alone=True):
        if time.monotonic() > deadline:
            raise Failure("setup", "tune: another campaign has runs on the host. Let it end, then use --retry-failed")
        if not pause(0.05):
            raise Failure("cancelled", "cancelled")


def _drop_elsewhere(order: Message, environment: Mapping[str, str], pause: Pause) -> None:
    """All at once. The line is one that any login shell reads alike. A rehearsal opens the file, and writes nothing."""
    hosts: Sequence[str] = order["tune"].get("also_drop_on", ())
    text = ":" if order.get("rehearse") else "sync && echo 3"
    write = f'[ -w "$f" ] || s="{" ".join(_SUDO)}"; ' * order["sudo"] + f'{text} | $s tee "$f" >/dev/null'
    command = f"sh -c 's=; f=${kernel.ROOT_VARIABLE}{_CACHES}; {write}'"
    ssh = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--"]
    quiet = subprocess.DEVNULL
    deadline = time.monotonic() + _DROP_S
    try:
        calls = {
            host: subprocess.Popen(
                [*ssh, host, command], stdin=quiet, stdout=quiet, stderr=subprocess.PIPE, env=environment
            )
            for host in hosts
        }
    except OSError as error:
        raise Failure("setup", f"tune: cannot start ssh to drop caches on {hosts[0]}: {error.strerror}") from None
    for host, call in calls.items():
        while call.poll() is None and time.monotonic() < deadline:
            if not pause(0.02):
                raise Failure("cancelled", "cancelled")
        assert call.stderr
        with call.stderr:
            os.set_blocking(call.stderr.fileno(), False)
            said = folders.last_words((call.stderr.read() or b"").decode(errors="replace")) or "it does not answer"
        if call.returncode != 0:
            advice = "The run's first host must reach it by ssh, as root or with the site's `sudo: true`"
            raise Failure("setup", f"tune: cannot drop caches on {host}: {said.rstrip('.')}. {advice}")
