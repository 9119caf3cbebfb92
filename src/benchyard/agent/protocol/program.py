"""The agent's program, as the controller ships it and as it lies in a lease's folder.

It is the text of `loader`, a NUL, and all other modules. On disk the two parts are files of their own, because Python
takes far longer to parse a megabyte of literals than to read it.

The modules are three values of `marshal`: the magic number of their bytecode, which is empty if the host is known to
read it; their bytecode by path; and their text by path. One of the last two may be empty.
"""

from __future__ import annotations

import os

from . import folders, layout, version


def install(lease_folder: str, program: bytes) -> None:
    """The loader is written last, so a folder that has it has everything."""
    loader, _, modules = program.partition(b"\0")
    version.write(lease_folder)
    folders.write(os.path.join(lease_folder, layout.MODULES), modules)
    folders.write(os.path.join(lease_folder, layout.PROGRAM), loader)


def is_installed(lease_folder: str) -> bool:
    return os.path.exists(os.path.join(lease_folder, layout.PROGRAM))


def link(lease_folder: str, other_folder: str) -> None:
    """Let the program be started from another folder too."""
    for name in (layout.PROGRAM, layout.MODULES):
        os.symlink(os.path.join(lease_folder, name), os.path.join(other_folder, name))
