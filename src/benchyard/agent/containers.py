"""Containers, with Docker, Podman or Apptainer.

A worker runs inside the container, so commands there are started, timed and ended just as they are outside, and the
engine is never in a measurement. The image need have no Python: this host's own is mounted, with its libraries, and
started through this host's dynamic loader.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from typing import Mapping, Sequence

from . import processes
from .steps import Failure, Steps, unprepared, with_last_words
from .supervisor import Supervisor
from .wire import PROGRAM, Message

ENGINES = ("docker", "podman", "apptainer", "singularity")
_HOST = "/.benchyard"
_LABEL = "benchyard.lease"
_USED = "engines.jsonl"
# The container's first process. It reaps orphans, and ends with its input, so the container cannot outlive the agent.
_HOLD = "exec 3<&0; read line <&3 & echo held; wait $!"
_NVIDIA = {"docker": ["--gpus", "all"], "podman": ["--device", "nvidia.com/gpu=all"]}
# Per vendor: patterns of the device files to pass on, host paths to mount, and more options.
_DEVICES = {
    "AMD": (r"kfd|dri", [], ["--group-add", "video"]),
    "Cambricon": (r"cambricon_(dev\d+|ctl)", ["/usr/bin/cnmon"], []),
    "Iluvatar": (r"iluvatar\d+", ["/lib/modules"], ["--privileged"]),
    "Kunlunxin": (r"xpu(\d+|ctrl)", [], []),
    "MetaX": (r"mxcd|dri", [], ["--group-add", "video"]),
}


def default_engine(path: str | None) -> list[str]:
    return [name for name in ENGINES if shutil.which(name, path=path)][:1]


def kind_of(engine: Sequence[str]) -> str:
    """An engine may be a command of several words, such as `sudo -n docker`."""
    named = next((name for word in engine for name in ENGINES if name in os.path.basename(word)), "docker")
    return "apptainer" if named == "singularity" else named


def remove_all(lease: str) -> None:
    """Remove this lease's containers, and no others."""
    for line in set(processes.read(os.path.join(lease, _USED)).splitlines()):
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            engine, label = json.loads(line), f"label={_LABEL}={os.path.basename(lease)}"
            found = subprocess.run([*engine, "ps", "-aq", "--filter", label], capture_output=True, timeout=60).stdout
            if found.split():
                at_once = ["-t", "0"] if kind_of(engine) == "podman" else []
                subprocess.run([*engine, "rm", "-f", *at_once, *found.split()], capture_output=True, timeout=120)


def accelerator_options(vendor: str | None, kind: str, devices: Sequence[str]) -> list[str]:
    """`devices` are the names in /dev."""
    if kind == "apptainer":
        return {"NVIDIA": ["--nv"], "AMD": ["--rocm"]}.get(vendor or "", [])
    if vendor not in _DEVICES:
        return _NVIDIA[kind] if vendor else []
    pattern, mounts, options = _DEVICES[vendor]
    words = [f"--device=/dev/{name}" for name in sorted(devices) if re.fullmatch(pattern, name)]
    return words + [word for path in mounts if os.path.exists(path) for word in _mount(path, path, True)] + options


def _mount(source: str, target: str, read_only: bool = False) -> list[str]:
    fields = ["type=bind", f"source={source}", f"destination={target}", *["ro"] * read_only]
    return [
        "--mount",
        ",".join('"{}"'.format(field.replace('"', '""')) if re.search('[,"]', field) else field for field in fields),
    ]


def _our_python() -> tuple[list[str], list[str]]:
    """The folders to mount under _HOST, and the words that start Python from them."""
    if not processes.HAS_PROC:
        return [], ["python3"]  # this host's programs cannot run in a Linux container
    from . import activation, worker  # noqa: F401  (so that every library which a worker needs is mapped)

    maps = os.fsdecode(processes.read("/proc/self/maps"))
    libraries = sorted(set(re.findall(r" (/.*\.so[.0-9]*)$", maps, re.MULTILINE)))
    python, standard = os.path.realpath(sys.executable), os.path.dirname(os.path.realpath(os.__file__))
    folders = sorted({os.path.dirname(path) for path in libraries if not path.startswith(standard + "/")})
    loaders = [path for path in libraries if os.path.basename(path).startswith(("ld-", "ld64."))]
    words = [_HOST + loaders[0], "--library-path", ":".join(_HOST + folder for folder in folders)] if loaders else []
    wanted = sorted({*folders, standard, python})
    mounts = [path for path in wanted if not any(path.startswith(other + "/") for other in wanted)]
    return mounts, [*words, _HOST + python]


class Containers:
    """Lives in the host's preparing worker. Each container stays until the lease ends."""

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self._supervisor, self._lease = supervisor, lease
        self._holders: list[subprocess.Popen[bytes]] = []

    def close(self) -> None:
        for holder in self._holders:
            if holder.stdin:
                holder.stdin.close()
        remove_all(self._lease)

    def start(self, order: Message, base: Mapping[str, str]) -> Message:
        """The command that starts a worker inside, and the image's digest."""
        folder = os.path.join(self._lease, f"container-{os.urandom(4).hex()}")
        self._log = os.path.join(folder, "setup.log")
        self._steps = Steps(self._supervisor, {"secrets": {}}, order["base"], base, {"BENCHYARD_RUN_DIR": folder})
        try:
            os.makedirs(os.path.join(folder, "home"))
            return self._start(order, order["container"], folder)
        except (Failure, OSError, ValueError) as error:
            return unprepared(error, self._log, {})

    def _start(self, order: Message, wanted: Message, folder: str) -> Message:
        path = self._steps.base.get("PATH")
        engine = wanted.get("engine") or default_engine(path)
        if not engine or not shutil.which(engine[0], path=path):
            missing = engine[0] if engine else "docker, podman or apptainer"
            raise Failure("setup", f"there is no {missing} on this host. Install it, or name it with `engine`")
        kind, (borrowed, python) = kind_of(engine), _our_python()
        options = [word for path in borrowed for word in _mount(path, _HOST + path, True)]
        options += [word for path in sorted({order["root"], order["base"]}) for word in _mount(path, path)]
        for source, target, read_only in wanted.get("mounts", ()):
            options += _mount(
                os.path.normpath(os.path.join(order["base"], os.path.expanduser(source))), target, read_only
            )
        options += ["--env", f"{processes.LEASE_VARIABLE}={os.path.basename(self._lease)}"]
        options += accelerator_options(order["gpu_vendor"], kind, os.listdir("/dev"))
        worker = [*python, "-I", "-S", "-X", "utf8", os.path.join(self._lease, PROGRAM), self._lease, "inside"]
        if kind == "apptainer":
            image, digest = self._apptainer_image(engine, wanted, order)
            own = ["--cleanenv", "--home", f"{folder}/home", *options, *wanted.get("options", ())]
            return {"worker": [*engine, "exec", *own, image, *worker], "image": digest}
        image, digest = self._image(engine, wanted, order)
        name = f"benchyard-{os.path.basename(self._lease)}-{folder[-8:]}"
        reply: Message = {"worker": [*engine, "exec", "-i", name, *worker], "image": digest}
        if any(re.match(r"--user(=|$)|-u", word) for word in wanted.get("options", ())):
            reply["owner"] = [os.getuid(), os.getgid()] if self._as_caller(engine, kind)[:1] == ["--user"] else [0, 0]
        else:
            options += self._as_caller(engine, kind)
        options += ["--env", f"HOME={folder}/home", "--label", f"{_LABEL}={os.path.basename(self._lease)}"]
        options += ["--label", f"benchyard.campaign={os.path.basename(order['root'])}", "--name", name]
        if not any(re.match(r"--net(work)?(=|$)", word) for word in wanted.get("options", ())):
            options += ["--network", "host"]
        options += ["--shm-size", str(wanted["shm"])] if "shm" in wanted else []
        with open(os.path.join(self._lease, _USED), "a", encoding="utf-8") as used:
            used.write(json.dumps(engine) + "\n")
        self._hold(
            [
                *engine,
                "run",
                "-i",
                "--rm",
                *options,
                *wanted.get("options", ()),
                "--entrypoint",
                "sh",
                image,
                "-c",
                _HOLD,
            ]
        )
        return reply

    def _ask(self, name: str, argv: list[str]) -> str:
        answer = self._log + ".answer"
        with open(answer, "wb"):
            self._steps.untimed(name, argv, self._log, stdout=answer)
        return processes.read(answer).decode(errors="replace").strip()

    def _image(self, engine: list[str], wanted: Message, order: Message) -> tuple[str, str]:
        """A built image is named for the content of its context, so it is built only when that is new to the host."""
        image = wanted.get("image") or f"localhost/benchyard:{wanted['content']}"
        inspect = [*engine, "image", "inspect", "--format", "{{.Id}} {{range .RepoDigests}}{{.}} {{end}}", image]
        try:
            names = self._ask("the container engine", inspect).split()
        except Failure as error:
            if not re.search(r"no such (image|object)|image not known", str(error), re.IGNORECASE):
                raise
            os.unlink(self._log)
            if "build" in wanted:
                context = os.path.join(order["base"], wanted["build"])
                self._steps.untimed("building the image", [*engine, "build", "-t", image, context], self._log)
            elif any(word in ("--pull=never", "never") for word in wanted.get("options", ())):
                raise Failure("setup", f"the image {image} is not on this host, and may not be pulled") from None
            else:
                self._steps.untimed(f"pulling {image}", [*engine, "pull", image], self._log)
            names = self._ask("the container engine", inspect).split()
        return names[0], names[1] if len(names) > 1 else f"sha256:{names[0].rpartition(':')[2]}"

    def _apptainer_image(self, engine: list[str], wanted: Message, order: Message) -> tuple[str, str]:
        from .manifests import checksum

        if "build" in wanted:
            raise Failure("setup", "Apptainer cannot build a Dockerfile. Give it an `image`")
        image = os.path.join(order["base"], os.path.expanduser(wanted["image"]))
        if not os.path.exists(image):
            named = re.match(r"[a-z-]+:(//|/)", wanted["image"]) or wanted["image"].endswith(".sif")
            image, source = self._log + ".sif", wanted["image"] if named else f"docker://{wanted['image']}"
            self._steps.untimed(f"pulling {source}", [*engine, "build", image, source], self._log)
        return image, f"sha256:{checksum(image)}" if os.path.isfile(image) else image

    def _as_caller(self, engine: list[str], kind: str) -> list[str]:
        """Files must belong to the user. In an engine without root, the container's root already is the user."""
        query = "{{.Host.Security.Rootless}}" if kind == "podman" else "{{.SecurityOptions}}"
        if os.getuid() and re.search(
            "^true|rootless", self._ask("the container engine", [*engine, "info", "-f", query])
        ):
            return ["--userns=keep-id"] if kind == "podman" else ["-u", "0:0"]
        return ["--user", f"{os.getuid()}:{os.getgid()}"]

    def _hold(self, argv: list[str]) -> None:
        with open(self._log, "ab") as log:
            pipe = subprocess.PIPE
            holder = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=log, env=dict(self._steps.base))
        self._holders.append(holder)
        assert holder.stdout
        while not self._supervisor.pause(None, also=[holder.stdout.fileno()]):
            if self._supervisor.cancelled:
                raise Failure("cancelled", "cancelled")
        if holder.stdout.readline() != b"held\n":
            lines = [line for line in processes.read(self._log).decode(errors="replace").splitlines() if "rror" in line]
            detail = "the container did not start"
            raise Failure("setup", f"{detail}: {lines[0][:400]}" if lines else with_last_words(detail, [self._log], {}))
