"""Unpacking tar archives that we cannot trust. Early releases of Python 3.8 lack `tarfile`'s own filters."""

from __future__ import annotations

import os
import shutil
from typing import IO

TARBALL_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def unpack(source: IO[bytes], target: str, name: str) -> None:
    """Unpack into a new folder. Nothing is written outside it, through a link or otherwise: that raises ValueError."""
    import tarfile  # late, since the planner imports this module only for its constant
    import zlib

    os.makedirs(target)
    top = os.path.realpath(target)

    def inside(member: str) -> str:
        path = os.path.normpath(os.path.join(top, member))
        if not (path + "/").startswith(top + "/") or os.path.realpath(path) != path:
            raise ValueError(f"{name} would write outside its folder, at {member}")
        return path

    try:
        with tarfile.open(fileobj=source, mode="r|*") as archive:
            for entry in archive:
                path = inside(entry.name)
                os.makedirs(path if entry.isdir() else os.path.dirname(path), exist_ok=True)
                if entry.issym():
                    os.symlink(entry.linkname, path)
                elif entry.islnk():
                    shutil.copy2(inside(entry.linkname), path)
                elif entry.isfile():
                    with open(path, "wb") as file:
                        shutil.copyfileobj(archive.extractfile(entry), file, 1 << 20)  # type: ignore[arg-type]
                    os.chmod(path, (entry.mode & 0o755) | 0o400)  # readable, and with no setuid
                    os.utime(path, (entry.mtime, entry.mtime))
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is not a whole tar archive: {error}") from None
