"""Making this host's Python work inside a container, whose image need have none.

It is mounted with its libraries, and started through this host's dynamic loader.
"""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from ..system import engines, processes
from ..system.small_files import read

_MOUNT_POINT = "/.benchyard"


class HostPython(NamedTuple):
    """How a container gets a Python."""

    mounts: list[str]  # options for the engine
    command: list[str]  # starts it inside


def find() -> HostPython:
    if not processes.HAS_PROC:
        return HostPython([], ["python3"])  # this host's programs cannot run in a Linux container
    libraries = _libraries()
    standard_library = os.path.dirname(os.path.realpath(os.__file__))
    library_folders = sorted({os.path.dirname(path) for path in libraries if not _is_under(path, standard_library)})
    executable = os.path.realpath(sys.executable)
    installed_at = _place_for(executable, standard_library)

    # Each path that the container gets under the mount point, with its source on the host.
    sources = {installed_at: executable}
    for folder in (*library_folders, standard_library):
        sources[folder] = folder
    mounts = []
    for path in sorted(sources):
        if not any(_is_under(path, other) for other in sources):
            mounts += engines.mount(sources[path], _MOUNT_POINT + path, read_only=True)

    command = [_MOUNT_POINT + installed_at]
    loaders = [path for path in libraries if os.path.basename(path).startswith(("ld-", "ld64."))]
    if loaders:  # a static Python has none
        library_path = ":".join(_MOUNT_POINT + folder for folder in library_folders)
        command = [_MOUNT_POINT + loaders[0], "--library-path", library_path, *command]
    return HostPython(mounts, command)


def _libraries() -> list[str]:
    """The shared libraries that a worker may need. This process is a worker too, so they are those that it maps."""
    # What a worker imports only when an order needs it:
    import hashlib  # noqa: F401
    import tarfile  # noqa: F401

    maps = os.fsdecode(read("/proc/self/maps"))
    return sorted(set(re.findall(r" (/.*\.so[.0-9]*)(?: \(deleted\))?$", maps, re.MULTILINE)))


def _place_for(executable: str, standard_library: str) -> str:
    """Python looks for its library above itself, so a virtualenv's copy is put where the original was installed."""
    prefix = os.path.dirname(os.path.dirname(standard_library))
    bin_folder = os.path.join(prefix, "bin")
    return executable if _is_under(executable, bin_folder) else os.path.join(bin_folder, "python")


def _is_under(path: str, folder: str) -> bool:
    return path.startswith(folder + "/")
