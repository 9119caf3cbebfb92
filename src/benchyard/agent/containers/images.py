"""Finding, pulling or building a container's image on this host."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from ..files import checksums
from ..rules.failures import Failure
from ..system import engines
from .engine import ContainerEngine

if TYPE_CHECKING:
    from ..protocol.orders import ContainerSettings

# How a name begins that tells Apptainer where to get the image.
_TRANSPORT = re.compile(r"[a-z-]+://|(docker|oci)-(archive|daemon):|oci:")


class Image(NamedTuple):
    """An image that is on this host."""

    handle: str  # what the engine is told to run. A tag that moves later does not change it
    digest: str  # for the record


def obtain(engine: ContainerEngine, wanted: ContainerSettings, base: str) -> Image:
    """A built image is named for the content of its context, so it is built only when that is new to the host."""
    if engine.kind == "apptainer":
        return _for_apptainer(engine, wanted, base)
    name = wanted.get("image") or f"localhost/benchyard:{wanted['content']}"
    pull_policy = engines.option(wanted.get("options", ()), "--pull")
    must_pull = "image" in wanted and pull_policy in ("always", "newer")
    if not must_pull:
        found = _look_up(engine, name)
        if found:
            return found
    if "build" in wanted:
        context = os.path.normpath(os.path.join(base, wanted["build"]))
        recipe = "Dockerfile" if os.path.exists(f"{context}/Dockerfile") else "Containerfile"
        engine.run("building the image", "build", "--force-rm", "-t", name, "-f", f"{context}/{recipe}", context)
    elif pull_policy == "never":
        raise Failure("setup", f"the image {name} is not on this host, and may not be pulled")
    else:
        engine.run(f"pulling {name}", "pull", name)
    found = _look_up(engine, name)
    if not found:
        raise Failure("setup", f"{engine.kind} did not keep the image {name}")
    return found


def _look_up(engine: ContainerEngine, name: str) -> Image | None:
    try:
        names = engine.ask("image", "inspect", "--format", engines.IMAGE_NAMES_FORMAT, name).split()
    except Failure as error:
        if re.search(r"no such (image|object)|image not known", str(error), re.IGNORECASE):
            return None
        raise
    if not names:
        return None
    image_id, *registry_digests = names
    if registry_digests:
        return Image(image_id, registry_digests[0])
    return Image(image_id, f"sha256:{image_id.rpartition(':')[2]}")  # Podman's id lacks the prefix


def _for_apptainer(engine: ContainerEngine, wanted: ContainerSettings, base: str) -> Image:
    if "build" in wanted:
        raise Failure("setup", "Apptainer cannot build a Dockerfile. Give it an `image`")
    name = wanted["image"]
    path = os.path.normpath(os.path.join(base, os.path.expanduser(name)))
    if not os.path.exists(path):
        if _TRANSPORT.match(name):
            source = name
        elif name.startswith(("/", ".", "~")) or name.endswith(".sif"):
            raise Failure("setup", f"the image {path} is not on this host. List it under `inputs` to have it copied")
        else:
            source = f"docker://{name}"
        path = engine.log + ".sif"
        engine.run(f"pulling {source}", "build", path, source)
    if os.path.isfile(path):
        return Image(path, f"sha256:{checksums.sha256(path)}")
    return Image(path, path)  # an unpacked image has no digest
