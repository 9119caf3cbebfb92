"""A lease's containers, from their start to their removal.

A worker runs inside the container, so commands there are started, timed and ended just as they are outside, and the
engine is never in a measurement.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import time
from typing import TYPE_CHECKING, Mapping, NamedTuple, Sequence

from ..exec.steps import Steps, StepSettings, unprepared
from ..exec.supervisor import Supervisor
from ..files.secrets import Secrets
from ..protocol.layout import PROGRAM
from ..rules.failures import TEARDOWN_LIMIT_S, Failure, cancellation
from ..rules.placeholders import RUN_DIR_VARIABLE
from ..system import engines, processes
from ..system.small_files import read
from ..system.vendors import VENDORS
from . import host_python, images, options, passthrough, removal
from .engine import ContainerEngine

if TYPE_CHECKING:
    from ..protocol.worker_messages import Contained, ContainOrder, Unprepared

# The container's first process. It reaps orphans, and ends with its input, so the container cannot outlive the agent.
_HOLD_SCRIPT = 'test -w "$1" || { echo shut out; exit; }; exec 3<&0; read line <&3 & echo held; wait $!'


class _Running(NamedTuple):
    """A container of Docker or Podman."""

    engine: list[str]
    client: subprocess.Popen[bytes]  # the engine's `run`, whose input keeps the container alive


class Containers:
    """Carries out `contain` orders, in the host's preparing worker.

    Each container stays until the lease ends, or a worker in it dies.
    """

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self._supervisor = supervisor
        self._lease = lease
        self._lease_name = os.path.basename(lease)
        self._running: dict[str, _Running] = {}  # by the container's name

    def start(self, order: ContainOrder, base: Mapping[str, str]) -> Contained | Unprepared:
        """`base` is the environment in which the engine runs."""
        folder = os.path.join(self._lease, f"container-{os.urandom(4).hex()}")
        log = os.path.join(folder, "setup.log")
        no_secrets = Secrets({})
        steps = Steps(self._supervisor, StepSettings(order["base"], base, {RUN_DIR_VARIABLE: folder}, no_secrets))
        try:
            os.makedirs(os.path.join(folder, "home"))
            engine = ContainerEngine(_engine_command(order, base.get("PATH")), steps, log)
            if engine.kind == "apptainer":
                return self._prepare_apptainer(engine, order, folder, base)
            return self._start_container(engine, order, folder, base)
        except (Failure, OSError, ValueError) as error:
            return unprepared(error, log, no_secrets)

    def discard(self, worker: Sequence[str]) -> None:
        """Remove the container in which this command started a worker, and with it all that the worker left."""
        for name in set(self._running).intersection(worker):
            container = self._running.pop(name)
            _end_clients([container.client])
            removal.remove_named(container.engine, name)

    def close(self) -> None:
        """Remove them all. If the agent has died, the workers inside may still be busy with `teardown`."""
        deadline = time.monotonic() + TEARDOWN_LIMIT_S
        while time.monotonic() < deadline and processes.mentioning(f" {self._lease} inside", processes.table()):
            time.sleep(0.05)
        _end_clients([container.client for container in self._running.values()])
        removal.remove_all(self._lease)

    def _agent_command(self, python: host_python.HostPython, *arguments: str) -> list[str]:
        """Starts the agent's program inside a container."""
        return [*python.command, "-I", "-S", "-X", "utf8", os.path.join(self._lease, PROGRAM), self._lease, *arguments]

    def _options_for_any_engine(self, order: ContainOrder, python: host_python.HostPython) -> list[str]:
        mounts = options.mounts(order["container"], order["base"], order["root"])
        return [*python.mounts, *mounts, "--env", f"{processes.LEASE_VARIABLE}={self._lease_name}"]

    def _prepare_apptainer(
        self, engine: ContainerEngine, order: ContainOrder, folder: str, base: Mapping[str, str]
    ) -> Contained:
        """Nothing is started: each worker is a container of its own."""
        wanted = order["container"]
        given = wanted.get("options", [])
        python = host_python.find()
        words = self._options_for_any_engine(order, python)
        words += passthrough.gpus(order, engine.kind, given, base).added
        words += ["--cleanenv", "--home", f"{folder}/home", *given]
        image = images.obtain(engine, wanted, order["base"])
        worker = [*engine.command, "exec", *words, image.handle, *self._agent_command(python, "inside")]
        return {"worker": worker, "image": image.digest}

    def _start_container(
        self, engine: ContainerEngine, order: ContainOrder, folder: str, base: Mapping[str, str]
    ) -> Contained:
        """With Docker or Podman. Workers enter it by `exec`."""
        wanted = order["container"]
        name = f"benchyard-{self._lease_name}-{folder[-8:]}"
        python = host_python.find()
        words = self._options_for_any_engine(order, python)
        gpus = passthrough.gpus(order, engine.kind, wanted.get("options", ()), base)
        words += gpus.added
        options.check(wanted)
        image = images.obtain(engine, wanted, order["base"])
        _, given = engines.take_option(gpus.kept, "--pull")  # that has been done
        rootless = engine.is_rootless()

        vendor = order["gpu_vendor"]
        device_group = VENDORS[vendor].group if vendor and gpus.added else ""
        words += options.groups(engine.kind, rootless, given, device_group)
        if passthrough.in_job(base) and not rootless:  # without root, an engine is seldom allowed to set them
            words += passthrough.job_limits(given)
        if not options.names_user(given):
            words += options.as_caller(engine.kind, rootless)
        words += ["--env", f"HOME={folder}/home", "--name", name]
        if engines.option(given, "--network", "--net") is None:
            words += ["--network", "host"]
        if "shm" in wanted:
            words += ["--shm-size", str(wanted["shm"])]

        contained: Contained = {
            "worker": [*engine.command, "exec", "-i", name, *self._agent_command(python, "inside")],
            "image": image.digest,
            "gpu_names": gpus.names,
        }
        hand_back = None
        if options.names_user(given) and os.getuid() != 0 and not rootless:  # its files will be another user's
            contained["owner"] = [os.getuid(), os.getgid()]
            hand_back = self._hand_back_command(engine, order["root"], python, image)
        removal.note_container(self._lease, engine.command, hand_back)
        hold = ["--entrypoint", "/bin/sh", image.handle, "-c", _HOLD_SCRIPT, "benchyard", self._lease]
        self._start_client(engine, name, [*self._run_command(engine, order["root"]), "-i", *words, *given, *hold])
        return contained

    def _run_command(self, engine: ContainerEngine, root: str) -> list[str]:
        """How the command for each of the lease's containers begins."""
        words = [*engine.command, "run", "--rm", "--no-healthcheck"]
        words += ["--label", f"{removal.LEASE_LABEL}={self._lease_name}"]
        words += ["--label", f"benchyard.campaign={os.path.basename(root)}"]
        return words

    def _hand_back_command(
        self, engine: ContainerEngine, root: str, python: host_python.HostPython, image: images.Image
    ) -> list[str]:
        """Runs a container as root, which gives the user all that root has made under `root`."""
        program, *arguments = self._agent_command(python, "hand-back", root)
        words = [*self._run_command(engine, root), "--user", "0:0", "--network", "none"]
        words += [*python.mounts, *engines.mount(root, root)]
        return [*words, "--entrypoint", program, image.handle, *arguments]

    def _start_client(self, engine: ContainerEngine, name: str, argv: list[str]) -> None:
        """Start the container, and wait for the first line of `_HOLD_SCRIPT`."""
        settings = engine.steps.settings
        with open(engine.log, "ab") as log:
            log_start = log.tell()
            client = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, cwd=settings.workdir, env=settings.base
            )
        self._running[name] = _Running(engine.command, client)
        assert client.stdout
        while not self._supervisor.pause(None, also=[client.stdout.fileno()]):
            if self._supervisor.cancelled:
                raise cancellation()
        answer = client.stdout.readline()
        if answer == b"held\n":
            return
        self.discard([name])
        if answer == b"shut out\n":
            advice = "Only you or root can be its --user, and SELinux needs --security-opt=label=disable"
            raise Failure("setup", f"the container may not write to benchyard's folder. {advice}")
        complaint = engines.complaint(read(engine.log)[log_start:].decode(errors="replace"))
        raise Failure("setup", f"the container did not start: {complaint or 'the engine gave no reason'}")


def _engine_command(order: ContainOrder, search_path: str | None) -> list[str]:
    command = order["container"].get("engine") or engines.default_engine(search_path)
    if not command or not shutil.which(command[0], path=search_path):
        missing = command[0] if command else "docker, podman or apptainer"
        raise Failure("setup", f"there is no {missing} on this host. Install it, or name it with `engine`")
    return engines.real_engine(command, search_path)


def _end_clients(clients: Sequence[subprocess.Popen[bytes]]) -> None:
    """It waits for them, since one that is still starting its container would make it after we have looked."""
    for client in clients:
        assert client.stdin and client.stdout
        client.stdin.close()
        client.stdout.close()
    deadline = time.monotonic() + removal.REMOVAL_TIMEOUT_S
    for client in clients:
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(max(0.0, deadline - time.monotonic()))
