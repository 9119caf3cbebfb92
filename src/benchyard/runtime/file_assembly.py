"""Makes an attempt's folder from the parts that were fetched from its hosts."""

import os
import re
from pathlib import Path

from benchyard.agent.files import file_copy
from benchyard.agent.files.file_copy import Entry
from benchyard.agent.protocol import folders


def incoming(folder: str, rank: int) -> str:
    """Where one host's part of an attempt lands."""
    return f"{folder}.part-{rank}"


def host_folder(rank: int) -> str:
    """The subfolder of an attempt for files of a later host that cannot lie beside the first host's."""
    return f"host-{rank}"


def assemble(results: Path, folder: str, hosts: int, checkpoint: bool = False) -> None:
    """Make the attempt's folder from its parts, replacing any earlier copy of it.

    A later host's file goes under `host-RANK/` if its name is taken. Of a `checkpoint`, all but the logs do, and a
    host from which nothing came keeps its earlier copy.
    """
    parts = {}
    for rank in range(hosts):
        place = f"{results}/{incoming(folder, rank)}"  # not yet a Path, which is slow, as a quick run often has no part
        if os.path.isdir(place):
            parts[rank] = Path(place)
    if not parts:
        return
    earlier = results / folder
    keeps_earlier = checkpoint and 0 not in parts
    whole = earlier if keeps_earlier else parts.pop(min(parts))
    whole.mkdir(exist_ok=True)
    for rank in range(1, hosts):
        own = host_folder(rank)
        if rank in parts:
            if keeps_earlier:
                folders.remove(str(whole / own))
            _merge(parts[rank], whole, own, checkpoint)
        elif checkpoint and (earlier / own).is_dir() and not os.path.lexists(whole / own):
            (earlier / own).rename(whole / own)
    if not keeps_earlier:
        folders.remove(str(earlier))
        whole.rename(earlier)


def _merge(part: Path, whole: Path, own: str, checkpoint: bool) -> None:
    """Move a later host's part into the whole. `own` is its subfolder there."""
    if (whole / own).is_symlink() or (whole / own).is_file():
        os.replace(whole / own, whole / f"{own}.0")  # the first host's, under a name that this part needs
    for entry in file_copy.listing(str(part))[1:]:  # the first is the part itself
        may_keep_name = not checkpoint or _is_log(entry)
        # A checkpoint's log replaces the copy that was fetched after an earlier attempt.
        if not (may_keep_name and _move(entry, part, whole, entry.path, may_replace=checkpoint)):
            _move(entry, part, whole, f"{own}/{entry.path}", may_replace=True)
    folders.remove(str(part))


def _is_log(entry: Entry) -> bool:
    """Whether it is a log of this attempt or of an earlier one."""
    return entry.kind == "file" and folders.is_log(re.sub(r"^attempt-[0-9]+/", "", entry.path))


def _move(entry: Entry, part: Path, whole: Path, name: str, may_replace: bool) -> bool:
    """Give an entry of the part this name in the whole. Returns whether that could be done."""
    try:
        target = file_copy.inside(str(whole), name)
        if entry.kind == "folder":
            os.makedirs(target, exist_ok=True)
            return True
        if os.path.lexists(target) and not may_replace:
            return False
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(part / entry.path, target)
    except (ValueError, FileExistsError, NotADirectoryError, IsADirectoryError):
        return False  # the name leads through a link or a file of another host
    return True
