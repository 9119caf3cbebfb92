"""`venv`: entering a virtualenv, which may first have to be unpacked from a tarball."""

from __future__ import annotations

import os

from ..files import archives, checksums
from ..protocol import folders
from ..rules.failures import Failure

_LONGEST_INTERPRETER_PATH = 119  # older kernels cut a #! line at 127 bytes


def enter(environment: dict[str, str], path: str, cache: str) -> None:
    """Change the environment as bin/activate does. That script itself holds the path where the virtualenv was made."""
    if path.endswith(archives.TARBALL_ENDINGS):
        path = _unpacked(path, cache)
    if not os.path.isdir(os.path.join(path, "bin")):
        raise Failure("setup", f"the venv {path} has no bin folder. Make it first, perhaps in host_setup")
    environment.pop("PYTHONHOME", None)
    environment["VIRTUAL_ENV"] = path
    environment["PATH"] = f"{path}/bin:{environment.get('PATH', os.defpath)}"


def _unpacked(tarball: str, cache: str) -> str:
    """Its folder in the cache. It is unpacked beside that and renamed, so that a half-unpacked one is never used."""
    target = os.path.join(cache, checksums.checksum(tarball)[:16])
    if os.path.isdir(target):
        return target
    partial = f"{target}.partial-{os.urandom(4).hex()}"
    try:
        with open(tarball, "rb") as file:
            archives.unpack(file, partial, tarball)
        top = _top_folder(partial)
        if os.path.islink(top) or os.path.islink(os.path.join(top, "bin")):
            raise ValueError(f"{tarball} holds a link in place of a virtualenv")
        _repoint_scripts(os.path.join(top, "bin"), target)
        os.rename(top, target)
    except OSError:
        if not os.path.isdir(target):  # otherwise another host was first
            raise
    finally:
        folders.remove(partial)
    return target


def _top_folder(unpacked: str) -> str:
    """A tarball may hold the virtualenv's folder, or what is in that folder."""
    names = os.listdir(unpacked)
    if len(names) == 1 and names != ["bin"]:
        return os.path.join(unpacked, names[0])
    return unpacked


def _repoint_scripts(folder: str, venv: str) -> None:
    """Installed scripts name the interpreter by the path where the virtualenv was made."""
    interpreter = os.fsencode(os.path.join(venv, "bin", "python"))
    if len(interpreter) > _LONGEST_INTERPRETER_PATH or b" " in interpreter:
        interpreter = b"/usr/bin/env python"  # which finds the same one on PATH
    for entry in os.scandir(folder):
        if not entry.is_file(follow_symlinks=False):
            continue
        with open(entry.path, "rb") as file:
            first_line = file.readline(4096)
            if not first_line.startswith(b"#!") or b"/bin/python" not in first_line:
                continue
            rest = file.read()
        os.chmod(entry.path, entry.stat().st_mode | 0o200)
        with open(entry.path, "wb") as file:
            file.write(b"#!%s\n" % interpreter)
            file.write(rest)
