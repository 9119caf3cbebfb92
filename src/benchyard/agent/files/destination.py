"""Where a copy goes, by the rules of `cp`."""

from __future__ import annotations

import os


def place(dest: str, name: str, may_rename: bool) -> str:
    """Where a copy of `name` goes: into `dest`, or with `may_rename` at `dest` itself unless that is a folder."""
    if may_rename and not dest.endswith("/") and not os.path.isdir(dest):
        return dest
    path = os.path.join(dest, name)
    top = os.path.realpath(dest)
    if os.path.commonpath([top, os.path.realpath(path)]) != top:
        raise ValueError(
            f"{path} is a link that leads outside {dest}. Remove it, or name its folder as the destination"
        )
    return path
