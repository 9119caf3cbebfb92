"""Writing a host's settings to the kernel's files, and checking that they took effect."""

from __future__ import annotations

import os
import subprocess
import time
from typing import Callable, Mapping, Sequence

from ..protocol import folders
from ..rules.failures import Failure
from ..system import kernel
from ..system.shells import SUDO
from . import cpufreq
from .cpufreq import FileValues

WRITE_TIMEOUT_S = 600.0  # dropping the caches of a large host takes minutes
_SUDO_QUERY_TIMEOUT_S = 30.0
# A kernel may accept any number, and apply what it can a moment later.
_APPLY_DELAY_S = 0.25
_READ_BACK_TIMEOUT_S = 2.0


class KernelWriter:
    """Writes the kernel's files, through sudo where it must and may."""

    def __init__(self, sudo: bool, environment: Mapping[str, str]) -> None:
        self._sudo = sudo
        self._environment = environment

    def obstacle(self, names: Sequence[str]) -> str | None:
        """Why these files cannot be written, and what to do. The first that needs root stands for all that do."""
        protected = [path for path in map(kernel.path, names) if not os.access(path, os.W_OK)]
        if not protected:
            return None
        path = protected[0]
        if not os.path.exists(path):
            return f"the host has no {path}. Remove that setting"
        if os.statvfs(path).f_flag & os.ST_RDONLY:
            return f"{path} is read-only, as in a container. On Kubernetes, give the site `sudo: true`"
        if not self._sudo:
            return f"only root may write {path}. Give the site `sudo: true`, or work as root"
        problem = self._run_sudo(["-l", "tee", path], "", _SUDO_QUERY_TIMEOUT_S)
        if problem:
            return f"cannot write {path}: {problem}. Have sudo allow you `tee` with no password"
        return None

    def write(self, values: FileValues) -> None:
        """Write them in any order. Raises Failure, but one file that refuses does not keep the others from it."""
        protected_by_value: dict[str, list[str]] = {}
        refusals = []
        for name, value in values.items():
            path = kernel.path(name)
            if self._sudo and not os.access(path, os.W_OK):
                protected_by_value.setdefault(value, []).append(path)
                continue
            try:
                with open(path, "w") as file:
                    file.write(value + "\n")
            except OSError as error:
                refusals.append(f"{value} to {path}: {error.strerror}")
        for value, paths in protected_by_value.items():
            problem = self._run_sudo(["tee", *paths], value + "\n", WRITE_TIMEOUT_S)
            if problem:
                refusals.append(f"{value} to {paths[0]}: {problem}")
        if refusals:
            raise Failure("setup", f"tune: cannot write {refusals[0]}")

    def apply(self, values: FileValues, is_good_enough: Callable[[], bool] = lambda: False) -> None:
        """Write the CPUs' settings in an order that the kernel takes, and wait until they read so. Raises Failure.

        What is right already is not written: a switch that the firmware holds refuses even its own value, and a limit
        that only follows turbo would stop following it.
        """
        modes = {name: value for name, value in _differing(values).items() if cpufreq.is_mode(name)}
        limits = {name: value for name, value in values.items() if not cpufreq.is_mode(name)}
        failures = []
        for part in (modes, limits):
            if not _differing(part):  # looked at now, since the modes may have moved the limits
                continue
            for step in cpufreq.steps(part):
                try:
                    self.write(step)
                except Failure as failure:
                    failures.append(failure)
        if failures:
            raise failures[0]
        _read_back(values, is_good_enough)

    def _run_sudo(self, arguments: Sequence[str], text: str, timeout_s: float) -> str | None:
        """Returns what went wrong, if anything."""
        try:
            done = subprocess.run(
                [*SUDO, *arguments], input=text.encode(), capture_output=True, env=self._environment, timeout=timeout_s
            )
        except FileNotFoundError:
            return "there is no sudo"
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        if done.returncode == 0:
            return None
        return folders.last_words(done.stderr.decode(errors="replace")) or "sudo does not allow it"


def _differing(values: FileValues) -> FileValues:
    """Those whose files say something else."""
    return {name: value for name, value in values.items() if cpufreq.text(name) != value}


def _read_back(values: FileValues, is_good_enough: Callable[[], bool]) -> None:
    written_at = time.monotonic()
    while differing := _differing(values):
        waited_s = time.monotonic() - written_at
        if waited_s > _APPLY_DELAY_S and is_good_enough():
            return
        if waited_s > _READ_BACK_TIMEOUT_S:
            name = next(iter(differing))
            raise Failure("setup", f"tune: {name} reads {cpufreq.text(name)} after it was set to {values[name]}")
        time.sleep(0.01)
