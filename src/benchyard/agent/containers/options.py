"""The options that give a container its mounts, its user and its groups. `given` are the user's own options."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from typing import TYPE_CHECKING, NamedTuple, Sequence

from ..rules.failures import Failure
from ..system.engines import mount, option

if TYPE_CHECKING:
    from ..protocol.orders import ContainerSettings

_OURS_TO_SET = re.compile(r"-i?[dt][dit]*$|--(detach|tty|name|restart)(=|$)")


class _MountSource(NamedTuple):
    path: str
    read_only: bool


def check(wanted: ContainerSettings) -> None:
    """Raise Failure for options of Docker or Podman that cannot work with ours."""
    given = wanted.get("options", ())
    for word in given:
        if _OURS_TO_SET.match(word):
            raise Failure("setup", f"benchyard names and holds the container itself. Remove {word} from its `options`")
    if "shm" in wanted and option(given, "--ipc") == "host":
        raise Failure("setup", "`shm` has no effect with --ipc=host, which shares the host's /dev/shm. Remove one")


def mounts(wanted: ContainerSettings, base: str, root: str) -> list[str]:
    """The campaign's folder, its inputs, the user's mounts, and our `root`.

    An engine refuses two mounts for one target, so each of these wins over those before it.
    """
    by_target = {}
    for name in wanted.get("beside", ()):
        path = os.path.normpath(os.path.join(base, name))
        if not path.startswith(root + "/"):
            by_target[path] = _MountSource(path, read_only=True)
    by_target[base] = _MountSource(base, read_only=False)
    for source, target, read_only in wanted.get("mounts", ()):
        path = os.path.normpath(os.path.join(base, os.path.expanduser(source)))
        _check_exists(path)
        by_target[os.path.normpath(target)] = _MountSource(path, read_only)
    by_target[root] = _MountSource(root, read_only=False)
    words = []
    for target, chosen in sorted(by_target.items()):
        words += mount(chosen.path, target, chosen.read_only)
    return words


def _check_exists(path: str) -> None:
    try:
        os.stat(path)
    except FileNotFoundError:
        raise Failure("setup", f"cannot mount {path}: it is not on this host") from None
    except PermissionError:
        pass  # the engine may see more than we do


def names_user(given: Sequence[str]) -> bool:
    return option(given, "--user", "-u") is not None


def as_caller(kind: str, rootless: bool) -> list[str]:
    """Work as the user, to whom the files must belong."""
    if rootless and kind != "podman":
        return ["--user", "0:0"]  # in Docker without root, the container's root already is the user
    words = ["--user", f"{os.getuid()}:{os.getgid()}"]
    if rootless:
        words.append("--userns=keep-id")
    # The image does not know the user's number, so programs that want a name look here.
    with contextlib.suppress(KeyError):
        words += ["--env", f"USER={pwd.getpwuid(os.getuid()).pw_name}"]
    return words


def groups(kind: str, rootless: bool, given: Sequence[str], device_group: str) -> list[str]:
    """The further groups of the container's user. `device_group` may be needed to open the GPUs."""
    if any(word.endswith("keep-groups") for word in given):
        return []  # Podman allows no other group beside it
    if rootless and kind == "podman":
        # A group inside is not the host's group of that name or number, so only this opens the host's devices.
        if device_group and option(given, "--group-add") is None:
            return ["--group-add", "keep-groups"]
        return []
    words = []
    if device_group:
        words += ["--group-add", device_group]
    if not rootless and not names_user(given):
        words += [f"--group-add={group}" for group in sorted(set(os.getgroups()) - {os.getgid()})]
    return words
