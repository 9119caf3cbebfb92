"""The container engines: which a host has, whether they work, and how their command lines are written."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from typing import Sequence

from .vendors import VENDORS

ENGINES = ("docker", "podman", "apptainer", "singularity")  # in order of preference
# For `image inspect`: the image's id, and then its digest in each registry.
IMAGE_NAMES_FORMAT = "{{.Id}} {{range .RepoDigests}}{{.}} {{end}}"
QUERY_TIMEOUT_S = 30  # a client waits for ever on a daemon that hangs
_PODMAN_DOCKER_SCRIPT = re.compile(rb"#!.*\nexec \S*podman ", re.DOTALL)
# Lines around an engine's error message that do not say what is wrong.
_UNINFORMATIVE = re.compile(r"\W*$|WARN|INFO|time=|Emulate Docker|Usage:|(See|Run) '.*--help'")


def default_engine(search_path: str | None) -> list[str]:
    """The command of the first engine that is installed. It is empty if there is none."""
    for name in ENGINES:
        if shutil.which(name, path=search_path):
            return [name]
    return []


def real_engine(engine: Sequence[str], search_path: str | None) -> list[str]:
    """Put `podman` for a `docker` that is a link to it, or podman-docker's script. Podman needs its own options."""
    if "docker" in engine and shutil.which("podman", path=search_path):
        docker = shutil.which("docker", path=search_path)
        if docker and _is_podman(docker):
            return ["podman" if word == "docker" else word for word in engine]
    return list(engine)


def _is_podman(program: str) -> bool:
    with contextlib.suppress(OSError), open(program, "rb") as file:
        is_link = "podman" in os.path.basename(os.path.realpath(program))
        return is_link or bool(_PODMAN_DOCKER_SCRIPT.match(file.read(1024)))
    return False


def kind_of(engine: Sequence[str]) -> str:
    """One of docker, podman and apptainer. An engine may be a command of several words, such as `sudo -n docker`."""
    for word in engine:
        for name in ENGINES:
            if name in os.path.basename(word):
                return "apptainer" if name == "singularity" else name
    return "docker"


def problem(engine: Sequence[str]) -> str | None:
    """Why an engine does not work, or None if it does."""
    import subprocess

    query = [*engine, "--version" if kind_of(engine) == "apptainer" else "ps"]
    try:
        reply = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, timeout=QUERY_TIMEOUT_S)
    except FileNotFoundError:
        return "it is not installed"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if reply.returncode == 0:
        return None
    return reply.stderr.decode(errors="replace").strip().partition("\n")[0] or "it failed"


def take_option(words: Sequence[str], *names: str) -> tuple[str | None, list[str]]:
    """The last value that `words` give an option, and the other words."""
    value = None
    others = []
    rest = iter(words)
    for word in rest:
        name, equals, attached = word.partition("=")
        if name in names:
            value = attached if equals else next(rest, "")
        elif word[:2] in names:  # as in -m1g
            value = word[2:]
        else:
            others.append(word)
    return value, others


def option(words: Sequence[str], *names: str) -> str | None:
    """The last value that `words` give an option."""
    return take_option(words, *names)[0]


def without_option(words: Sequence[str], name: str, value: str) -> list[str]:
    """For an option that may be given several times: the words without those that give it this value."""
    others: list[str] = []
    for word in words:
        if word == value and others[-1:] == [name]:
            others.pop()
        elif word != f"{name}={value}":
            others.append(word)
    return others


def mount(source: str, target: str, read_only: bool = False) -> list[str]:
    """The option for a bind mount. Every engine reads its value as a line of CSV."""
    import csv
    import io

    fields = ["type=bind", f"source={source}", f"destination={target}"]
    if read_only:
        fields.append("ro")
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(fields)  # with no terminator, it would not quote a line break
    return ["--mount", line.getvalue()[:-1]]


def device_options(vendor_name: str, devices: Sequence[str]) -> list[str]:
    """The options that give Docker or Podman all of a vendor's cards. `devices` are the names in /dev."""
    vendor = VENDORS[vendor_name]
    words = [f"--device=/dev/{name}" for name in sorted(devices) if re.fullmatch(vendor.devices, name)]
    for path in filter(os.path.exists, vendor.mounts):
        words += mount(path, path, read_only=True)
    return [*words, *vendor.options]


def complaint(output: str) -> str:
    """The line of an engine's output that tells why it failed. It is empty if there is none."""
    lines = [line.strip() for line in output.splitlines() if not _UNINFORMATIVE.match(line)]
    if not lines:
        return ""
    errors = [line for line in lines if re.search("error|fatal", line, re.IGNORECASE)]
    line = errors[0] if errors else lines[0]
    return re.sub(r"^(docker: |Error( response from daemon)?: |FATAL: +)+", "", line)[:400]
