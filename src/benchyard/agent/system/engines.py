"""The container engines, and how their command lines say what we want."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from typing import Sequence

from .vendors import VENDORS

ENGINES = ("docker", "podman", "apptainer", "singularity")
_STAND_IN = re.compile(rb"#!.*\nexec \S*podman ", re.DOTALL)
# Lines around an engine's complaint that do not say what is wrong.
_CHATTER = re.compile(r"\W*$|WARN|INFO|time=|Emulate Docker|Usage:|(See|Run) '.*--help'")


def default_engine(path: str | None) -> list[str]:
    return [name for name in ENGINES if shutil.which(name, path=path)][:1]


def unmasked(engine: Sequence[str], path: str | None) -> list[str]:
    """Where `docker` is a link to Podman, or the script of podman-docker, Podman's own options are needed."""
    docker = shutil.which("docker", path=path) if "docker" in engine and shutil.which("podman", path=path) else None
    masked = docker and _is_podman(docker)
    return ["podman" if masked and word == "docker" else word for word in engine]


def _is_podman(program: str) -> bool:
    with contextlib.suppress(OSError), open(program, "rb") as file:
        return "podman" in os.path.basename(os.path.realpath(program)) or bool(_STAND_IN.match(file.read(1024)))
    return False


def kind_of(engine: Sequence[str]) -> str:
    """An engine may be a command of several words, such as `sudo -n docker`."""
    named = next((name for word in engine for name in ENGINES if name in os.path.basename(word)), "docker")
    return "apptainer" if named == "singularity" else named


def take_option(words: Sequence[str], *names: str) -> tuple[str | None, list[str]]:
    """The last value that `words` give an option, and the other words."""
    value = None
    others = []
    rest = iter(words)
    for word in rest:
        name, equals, attached = word.partition("=")
        if name in names:
            value = attached if equals else next(rest, "")
        elif word[:2] in names:
            value = word[2:]
        else:
            others.append(word)
    return value, others


def option(words: Sequence[str], *names: str) -> str | None:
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
    """Every engine reads this option as a line of CSV."""
    fields = ["type=bind", f"source={source}", f"destination={target}", *["ro"] * read_only]
    quoted = ('"{}"'.format(field.replace('"', '""')) if re.search('[,"\n]', field) else field for field in fields)
    return ["--mount", ",".join(quoted)]


def device_options(vendor: str, devices: Sequence[str]) -> list[str]:
    """For all of a vendor's cards, in Docker or Podman. `devices` are the names in /dev."""
    entry = VENDORS[vendor]
    words = [f"--device=/dev/{name}" for name in sorted(devices) if re.fullmatch(entry.devices, name)]
    for path in filter(os.path.exists, entry.mounts):
        words += mount(path, path, True)
    return [*words, *entry.options]


def complaint(said: str) -> str:
    """The line that tells why an engine failed."""
    lines = [line.strip() for line in said.splitlines() if not _CHATTER.match(line)]
    line = next((line for line in lines if re.search("error|fatal", line, re.IGNORECASE)), lines[0] if lines else "")
    return re.sub(r"^(docker: |Error( response from daemon)?: |FATAL: +)+", "", line)[:400]
