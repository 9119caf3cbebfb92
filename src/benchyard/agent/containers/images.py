"""Finding, pulling or building a container's image on this host."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ..exec.steps import Steps
from ..files import checksums
from ..protocol.wire import Message
from ..rules.failures import Failure
from ..system import engines, small_files

_TRANSPORT = re.compile(r"[a-z-]+://|(docker|oci)-(archive|daemon):|oci:")


class Image(NamedTuple):
    """`handle` is what the engine is told to run, which a tag that moves later does not change."""

    handle: str
    digest: str


class Engine:
    """An engine's command, run so that it can be cancelled and what it says goes to `log`."""

    def __init__(self, words: list[str], steps: Steps, log: str) -> None:
        self.words = words
        self.kind = engines.kind_of(words)
        self.steps = steps
        self.log = log

    def do(self, name: str, *arguments: str) -> None:
        self.steps.untimed(name, [*self.words, *arguments], self.log)

    def ask(self, *arguments: str) -> str:
        answer = self.log + ".answer"
        errors = self.log + ".errors"
        with open(answer, "wb"), open(errors, "wb"):
            try:
                self.steps.untimed(self.kind, [*self.words, *arguments], errors, stdout=answer)
            except Failure as error:
                said = engines.complaint(small_files.read(errors).decode(errors="replace"))
                raise Failure(error.cause, f"{self.kind}: {said}" if said else str(error)) from None
        return small_files.read(answer).decode(errors="replace").strip()


def obtain(engine: Engine, wanted: Message, base: str) -> Image:
    """A built image is named for the content of its context, so it is built only when that is new to the host."""
    if engine.kind == "apptainer":
        return _for_apptainer(engine, wanted, base)
    name = wanted.get("image") or f"localhost/benchyard:{wanted['content']}"
    policy = engines.option(wanted.get("options", ()), "--pull")
    found = None if policy in ("always", "newer") and "image" in wanted else _look_up(engine, name)
    if found:
        return found
    if "build" in wanted:
        context = os.path.normpath(os.path.join(base, wanted["build"]))
        recipe = "Dockerfile" if os.path.exists(f"{context}/Dockerfile") else "Containerfile"
        engine.do("building the image", "build", "--force-rm", "-t", name, "-f", f"{context}/{recipe}", context)
    elif policy == "never":
        raise Failure("setup", f"the image {name} is not on this host, and may not be pulled")
    else:
        engine.do(f"pulling {name}", "pull", name)
    found = _look_up(engine, name)
    if not found:
        raise Failure("setup", f"{engine.kind} did not keep the image {name}")
    return found


def _look_up(engine: Engine, name: str) -> Image | None:
    try:
        names = engine.ask("image", "inspect", "--format", "{{.Id}} {{range .RepoDigests}}{{.}} {{end}}", name).split()
    except Failure as error:
        if re.search(r"no such (image|object)|image not known", str(error), re.IGNORECASE):
            return None
        raise
    if not names:
        return None
    return Image(names[0], names[1] if len(names) > 1 else f"sha256:{names[0].rpartition(':')[2]}")


def _for_apptainer(engine: Engine, wanted: Message, base: str) -> Image:
    if "build" in wanted:
        raise Failure("setup", "Apptainer cannot build a Dockerfile. Give it an `image`")
    name = wanted["image"]
    path = os.path.normpath(os.path.join(base, os.path.expanduser(name)))
    if not os.path.exists(path):
        if not _TRANSPORT.match(name) and (name.startswith(("/", ".", "~")) or name.endswith(".sif")):
            raise Failure("setup", f"the image {path} is not on this host. List it under `inputs` to have it copied")
        path = engine.log + ".sif"
        source = name if _TRANSPORT.match(name) else f"docker://{name}"
        engine.do(f"pulling {source}", "build", path, source)
    return Image(path, f"sha256:{checksums.sha256(path)}" if os.path.isfile(path) else path)
