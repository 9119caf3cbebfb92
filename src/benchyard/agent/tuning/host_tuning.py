"""`tune`: putting a host into a state for one run, and back."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from typing import TYPE_CHECKING, Callable, Iterator, Mapping

from ..protocol import folders
from ..rules.failures import Failure, cancellation
from ..system import kernel
from ..system.shells import SUDO
from . import cpufreq, saved_settings, tuning_lock
from .kernel_writer import WRITE_TIMEOUT_S, KernelWriter

if TYPE_CHECKING:
    from ..protocol.orders import RunOrder, TuneSettings

_DROP_CACHES_FILE = "/proc/sys/vm/drop_caches"
_LOCK_TIMEOUT_S = 60.0  # another campaign's runs may go on for days, so we wait only for short ones

# Sleeps for some seconds. It returns false, at once, if the attempt is cancelled.
_Pause = Callable[[float], bool]


def obstacle(wanted: TuneSettings, sudo: bool, environment: Mapping[str, str]) -> str | None:
    """Why the host cannot be tuned so, and what to do. Changes nothing."""
    names = cpufreq.files(wanted)
    if "drop_caches" in wanted:
        names.append(_DROP_CACHES_FILE)
    return cpufreq.obstacle(wanted) or KernelWriter(sudo, environment).obstacle(names)


@contextlib.contextmanager
def applied(
    order: RunOrder, environment: Mapping[str, str], pause: _Pause, fault: Callable[[str], None]
) -> Iterator[None]:
    """Raises Failure unless all is as the order wants it. `fault` is told if the host cannot be put back."""
    wanted = order["tune"]
    sudo = order.get("sudo", False)
    rehearse = order.get("rehearse", False)
    writer = KernelWriter(sudo, environment)
    saved_path = tuning_lock.saved_path()

    def restore() -> None:
        problem = saved_settings.restore(saved_path, environment)
        if problem:
            fault(problem)

    with contextlib.closing(tuning_lock.HostLock()) as lock, contextlib.ExitStack() as undo:
        if wanted.keys() - {"settle"}:
            _wait_for(lock, pause)
            problem = saved_settings.restore(saved_path, environment) or obstacle(wanted, sudo, environment)
            if problem:
                raise Failure("setup", f"tune: {problem.rstrip('.')}")
        old_values = cpufreq.current_values(wanted)
        if old_values:
            # Saved before anything changes: if we are killed, the next start can still put it back.
            saved_settings.save(saved_path, old_values, sudo)
            undo.callback(restore)
            _set_cpus(writer, wanted)
        if "drop_caches" in wanted and not rehearse:
            os.sync()
            writer.write({_DROP_CACHES_FILE: "3"})
        if order.get("rank", 0) == 0:
            _drop_caches_on(wanted.get("also_drop_on", []), _drop_command(sudo, rehearse), environment, pause)
        _sleep(0 if rehearse else wanted.get("settle", 0), pause)
        yield


def _sleep(seconds: float, pause: _Pause) -> None:
    if not pause(seconds):
        raise cancellation()


def _wait_for(lock: tuning_lock.HostLock, pause: _Pause) -> None:
    deadline = time.monotonic() + _LOCK_TIMEOUT_S
    while not lock.take(alone=True):
        if time.monotonic() > deadline:
            raise Failure("setup", "tune: another campaign has runs on the host. Let it end, then use --retry-failed")
        _sleep(0.05, pause)


def _set_cpus(writer: KernelWriter, wanted: TuneSettings) -> None:
    turbo_was_off = cpufreq.turbo_is_off()
    writer.apply(cpufreq.modes(wanted))
    if turbo_was_off and wanted.get("turbo") and "frequency" not in wanted:
        writer.write(cpufreq.highest_limits())
    if wanted.get("frequency") == "max" and cpufreq.turbo_is_off():
        # intel_pstate may still name the turbo frequency as its highest, and stop at the one below.
        writer.apply(cpufreq.speeds(wanted), is_good_enough=cpufreq.is_fixed)
    else:
        writer.apply(cpufreq.speeds(wanted))


def _drop_command(sudo: bool, rehearse: bool) -> str:
    """A line that any login shell reads alike. A rehearsal opens the file, and writes nothing."""
    steps = ["s=", f"f=${kernel.ROOT_VARIABLE}{_DROP_CACHES_FILE}"]
    if sudo:
        steps.append(f'[ -w "$f" ] || s="{" ".join(SUDO)}"')
    source = ":" if rehearse else "sync && echo 3"
    steps.append(f'{source} | $s tee "$f" >/dev/null')
    return f"sh -c '{'; '.join(steps)}'"


def _drop_caches_on(hosts: list[str], command: str, environment: Mapping[str, str], pause: _Pause) -> None:
    """Run the command on these other hosts, all at once."""
    ssh = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--"]
    deadline = time.monotonic() + WRITE_TIMEOUT_S
    calls = {}
    try:
        for host in hosts:
            calls[host] = subprocess.Popen(
                [*ssh, host, command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=environment,
            )
    except OSError as error:
        raise Failure("setup", f"tune: cannot start ssh to drop caches on {hosts[0]}: {error.strerror}") from None
    for host, call in calls.items():
        while call.poll() is None and time.monotonic() < deadline:
            _sleep(0.02, pause)
        assert call.stderr
        with call.stderr:
            os.set_blocking(call.stderr.fileno(), False)
            errors = (call.stderr.read() or b"").decode(errors="replace")
        if call.returncode != 0:
            reason = folders.last_words(errors) or "it does not answer"
            advice = "The run's first host must reach it by ssh, as root or with the site's `sudo: true`"
            raise Failure("setup", f"tune: cannot drop caches on {host}: {reason.rstrip('.')}. {advice}")
