"""A lease's containers, from their start to their removal.

A worker runs inside the container, so commands there are started, timed and ended just as they are outside, and the
engine is never in a measurement. The image need have no Python: this host's own is mounted, with its libraries, and
started through this host's dynamic loader.
"""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import shutil
import subprocess
import sys
import time
from typing import Mapping, Sequence

from ..exec.steps import Steps, unprepared
from ..exec.supervisor import Supervisor
from ..protocol import wire
from ..protocol.wire import PROGRAM, Message
from ..rules.failures import TEARDOWN_LIMIT_S, Failure
from ..system import engines, processes, small_files
from ..system.engines import mount, option
from ..system.vendors import VENDORS
from . import images, passthrough
from .images import Engine

_HOST = "/.benchyard"
_LABEL = "benchyard.lease"
_USED = "engines.jsonl"
_REMOVAL_S = 30.0
# The container's first process. It reaps orphans, and ends with its input, so the container cannot outlive the agent.
_HOLD = 'test -w "$1" || { echo shut out; exit; }; exec 3<&0; read line <&3 & echo held; wait $!'
_OURS_TO_SET = re.compile(r"-i?[dt][dit]*$|--(detach|tty|name|restart)(=|$)")


def remove_all(lease: str) -> None:
    """Remove this lease's containers, and no others. Then give the user what their root has left."""
    used = os.path.join(lease, _USED)
    records = wire.decode(small_files.read(used))
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        for engine in {tuple(record["engine"]) for record in records}:
            _remove(engine, f"label={_LABEL}={os.path.basename(lease)}")
        for argv in [record["hand_back"] for record in records if "hand_back" in record][-1:]:
            _output(argv)
        os.unlink(used)


def _remove(engine: Sequence[str], which: str) -> None:
    """`rm` returns early for a container that the engine is already removing."""
    at_once = ["-t", "0"] if engines.kind_of(engine) == "podman" else []
    deadline = time.monotonic() + _REMOVAL_S
    while time.monotonic() < deadline:
        found = _output([*engine, "ps", "-aq", "--filter", which]).split()
        if not found:
            return
        _output([*engine, "rm", "-f", "-v", *at_once, *found])
        time.sleep(0.05)


def _output(argv: Sequence[str]) -> str:
    return os.fsdecode(subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=120).stdout)


def _our_python() -> tuple[list[str], list[str]]:
    """The options that mount this Python under _HOST, and the words that start it there."""
    if not processes.HAS_PROC:
        return [], ["python3"]  # this host's programs cannot run in a Linux container
    import hashlib  # noqa: F401  (masking loads it only when it has found a secret)

    from ..exec import activation  # noqa: F401
    from ..service import worker  # noqa: F401  (so that every library which a worker needs is mapped)

    maps = os.fsdecode(small_files.read("/proc/self/maps"))
    libraries = sorted(set(re.findall(r" (/.*\.so[.0-9]*)(?: \(deleted\))?$", maps, re.MULTILINE)))
    python = os.path.realpath(sys.executable)
    standard = os.path.dirname(os.path.realpath(os.__file__))
    folders = sorted({os.path.dirname(path) for path in libraries if not path.startswith(standard + "/")})
    loaders = [path for path in libraries if os.path.basename(path).startswith(("ld-", "ld64."))]
    words = [_HOST + loaders[0], "--library-path", ":".join(_HOST + folder for folder in folders)] if loaders else []
    # Python looks for its library above itself, so a virtualenv's copy is put where the original was installed.
    prefix = os.path.dirname(os.path.dirname(standard))
    place = python if python.startswith(prefix.rstrip("/") + "/bin/") else os.path.join(prefix, "bin", "python")
    sources = {place: python, **{path: path for path in (*folders, standard)}}
    paths = sorted(path for path in sources if not any(path.startswith(other + "/") for other in sources))
    return [word for path in paths for word in mount(sources[path], _HOST + path, True)], [*words, _HOST + place]


def _mounts(order: Message) -> list[str]:
    """One for each target, since an engine refuses two: the user's wins over ours."""
    base = order["base"]
    root = order["root"]
    beside = (os.path.normpath(os.path.join(base, name)) for name in order["container"].get("beside", ()))
    chosen = {path: (path, True) for path in beside if not path.startswith(root + "/")}
    chosen[base] = base, False
    for source, target, read_only in order["container"].get("mounts", ()):
        path = os.path.normpath(os.path.join(base, os.path.expanduser(source)))
        try:
            os.stat(path)
        except FileNotFoundError:
            raise Failure("setup", f"cannot mount {path}: it is not on this host") from None
        except PermissionError:
            pass  # the engine may see more than we do
        chosen[os.path.normpath(target)] = path, read_only
    chosen[root] = root, False
    return [word for target, (source, read_only) in sorted(chosen.items()) for word in mount(source, target, read_only)]


def _check_options(wanted: Message) -> None:
    given = wanted.get("options", ())
    for word in filter(_OURS_TO_SET.match, given):
        raise Failure("setup", f"benchyard names and holds the container itself. Remove {word} from its `options`")
    if "shm" in wanted and option(given, "--ipc") == "host":
        raise Failure("setup", "`shm` has no effect with --ipc=host, which shares the host's /dev/shm. Remove one")


def _is_rootless(engine: Engine) -> bool:
    query = "{{.Host.Security.Rootless}}" if engine.kind == "podman" else "{{.SecurityOptions}}"
    return bool(os.getuid() and re.search("^true|rootless", engine.ask("info", "-f", query)))


def _groups(engine: Engine, rootless: bool, given: Sequence[str], device_group: str) -> list[str]:
    """The further groups of the container's user. `device_group` may be needed to open the GPUs."""
    if any(word.endswith("keep-groups") for word in given):
        return []  # Podman allows no other group beside it
    if rootless and engine.kind == "podman":
        # A group inside is not the host's group of that name or number, so only this opens the host's devices.
        wanted = device_group and option(given, "--group-add") is None
        return ["--group-add", "keep-groups"] if wanted else []
    options = ["--group-add", device_group] if device_group else []
    if not rootless and option(given, "--user", "-u") is None:
        options += [f"--group-add={group}" for group in sorted(set(os.getgroups()) - {os.getgid()})]
    return options


def _as_caller(engine: Engine, rootless: bool) -> list[str]:
    """Files must belong to the user. In Docker without root, the container's root already is the user."""
    if rootless and engine.kind != "podman":
        return ["--user", "0:0"]
    options = ["--user", f"{os.getuid()}:{os.getgid()}"]
    if rootless:
        options.append("--userns=keep-id")
    # The image does not know the user's number, so programs that want a name look here.
    with contextlib.suppress(KeyError):
        options += ["--env", f"USER={pwd.getpwuid(os.getuid()).pw_name}"]
    return options


class Containers:
    """Lives in the host's preparing worker. Each container stays until the lease ends, or it loses a worker."""

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self._supervisor = supervisor
        self._lease = lease
        self._lease_name = os.path.basename(lease)
        self._holders: dict[str, tuple[list[str], subprocess.Popen[bytes]]] = {}

    def start(self, order: Message, base: Mapping[str, str]) -> Message:
        """The command that starts a worker inside, and the image's digest, and the names of the GPUs inside."""
        folder = os.path.join(self._lease, f"container-{os.urandom(4).hex()}")
        log = os.path.join(folder, "setup.log")
        steps = Steps(self._supervisor, {"secrets": {}}, order["base"], base, {"BENCHYARD_RUN_DIR": folder})
        try:
            os.makedirs(os.path.join(folder, "home"))
            words = order["container"].get("engine") or engines.default_engine(base.get("PATH"))
            if not words or not shutil.which(words[0], path=base.get("PATH")):
                missing = words[0] if words else "docker, podman or apptainer"
                raise Failure("setup", f"there is no {missing} on this host. Install it, or name it with `engine`")
            return self._start(Engine(engines.unmasked(words, base.get("PATH")), steps, log), order, folder, base)
        except (Failure, OSError, ValueError) as error:
            return unprepared(error, log, {})

    def discard(self, worker: Sequence[str]) -> None:
        """Remove the container in which this command started a worker, and with it all that the worker left."""
        for name in set(self._holders).intersection(worker):
            engine, holder = self._holders.pop(name)
            _let_go([holder])
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                _remove(engine, f"name={name}")

    def close(self) -> None:
        """When the agent has died, the workers inside are still busy with `teardown`."""
        deadline = time.monotonic() + TEARDOWN_LIMIT_S
        while time.monotonic() < deadline and processes.mentioning(f" {self._lease} inside", processes.table()):
            time.sleep(0.05)
        _let_go([holder for _, holder in self._holders.values()])
        remove_all(self._lease)

    def _start(self, engine: Engine, order: Message, folder: str, base: Mapping[str, str]) -> Message:
        wanted = order["container"]
        borrowed, python = _our_python()
        options = [*borrowed, *_mounts(order), "--env", f"{processes.LEASE_VARIABLE}={self._lease_name}"]
        gpus = passthrough.gpus(order, engine.kind, wanted.get("options", ()), base)
        options += gpus.ours
        program = [*python, "-I", "-S", "-X", "utf8", os.path.join(self._lease, PROGRAM), self._lease]
        if engine.kind == "apptainer":
            image = images.obtain(engine, wanted, order["base"])
            options += ["--cleanenv", "--home", f"{folder}/home", *wanted.get("options", ())]
            worker = [*engine.words, "exec", *options, image.handle, *program, "inside"]
            return {"worker": worker, "image": image.digest}
        _check_options(wanted)
        image = images.obtain(engine, wanted, order["base"])
        name = f"benchyard-{self._lease_name}-{folder[-8:]}"
        reply: Message = {"worker": [*engine.words, "exec", "-i", name, *program, "inside"], "image": image.digest}
        reply["gpu_names"] = gpus.names
        run = [*engine.words, "run", "--rm", "--no-healthcheck", "--label", f"{_LABEL}={self._lease_name}"]
        run += ["--label", f"benchyard.campaign={os.path.basename(order['root'])}"]
        record: Message = {"engine": engine.words}
        given = engines.take_option(gpus.theirs, "--pull")[1]
        rootless = _is_rootless(engine)
        options += _groups(engine, rootless, given, VENDORS[order["gpu_vendor"]].group if gpus.ours else "")
        # Without root, an engine is seldom allowed to set these.
        if passthrough.in_job(base) and not rootless:
            options += passthrough.job_limits(given)
        if option(given, "--user", "-u") is None:
            options += _as_caller(engine, rootless)
        elif os.getuid() and not rootless:
            reply["owner"] = [os.getuid(), os.getgid()]
            record["hand_back"] = [
                *(*run, "--user", "0:0", "--network", "none", *borrowed, *mount(order["root"], order["root"])),
                *("--entrypoint", program[0], image.handle, *program[1:], "hand-back", order["root"]),
            ]
        options += ["--env", f"HOME={folder}/home", "--name", name]
        options += ["--network", "host"] if option(given, "--network", "--net") is None else []
        options += ["--shm-size", str(wanted["shm"])] if "shm" in wanted else []
        with open(os.path.join(self._lease, _USED), "ab") as used:
            used.write(wire.encode(record))
        hold = ["--entrypoint", "/bin/sh", image.handle, "-c", _HOLD, "benchyard", self._lease]
        self._hold(engine, name, [*run, "-i", *options, *given, *hold])
        return reply

    def _hold(self, engine: Engine, name: str, argv: list[str]) -> None:
        with open(engine.log, "ab") as log:
            earlier = log.tell()
            pipe = subprocess.PIPE
            steps = engine.steps
            holder = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=log, cwd=steps.workdir, env=steps.base)
        self._holders[name] = engine.words, holder
        assert holder.stdout
        while not self._supervisor.pause(None, also=[holder.stdout.fileno()]):
            if self._supervisor.cancelled:
                raise Failure("cancelled", "cancelled")
        answer = holder.stdout.readline()
        if answer == b"held\n":
            return
        self.discard([name])
        if answer == b"shut out\n":
            advice = "Only you or root can be its --user, and SELinux needs --security-opt=label=disable"
            raise Failure("setup", f"the container may not write to benchyard's folder. {advice}")
        said = engines.complaint(small_files.read(engine.log)[earlier:].decode(errors="replace"))
        raise Failure("setup", f"the container did not start: {said or 'the engine gave no reason'}")


def _let_go(holders: Sequence[subprocess.Popen[bytes]]) -> None:
    """Waits for the clients, since one that is still starting its container would make it after we have looked."""
    for holder in holders:
        assert holder.stdin and holder.stdout
        holder.stdin.close()
        holder.stdout.close()
    deadline = time.monotonic() + _REMOVAL_S
    for holder in holders:
        with contextlib.suppress(subprocess.TimeoutExpired):
            holder.wait(max(0.0, deadline - time.monotonic()))
