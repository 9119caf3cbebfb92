"""The version of the protocol, and what holds across versions.

An agent on disk is never replaced, and jobs may wait for days, so a controller can meet a lease of another release.
A lease's version is in its `leased` record and in its folder. A lease of another version is only collected: it gets no
`run` order and no job. What it has begun is finished, as are the orders that its batch jobs still take. All other work
goes to a new lease.

So `RunOrder`, `JobConfig` and the messages among an agent's own processes may change if VERSION is raised.
These may only gain optional keys:

- the events, and the entries of the registry in which a host's agents list what they hold;
- the other orders, the control log, and `AgentSettings`;
- `do`, `id`, `n`, `dir` and `claim` in a `run` order;
- the names in `layout`, and the content of the pid file.
"""

import os

from ..system import small_files
from . import layout

VERSION = 2
UNVERSIONED = 0  # of leases that were made before there was a version


def write(lease_folder: str) -> None:
    with open(os.path.join(lease_folder, layout.VERSION_FILE), "wb") as file:
        file.write(b"%d\n" % VERSION)


def read(lease_folder: str) -> int:
    text = small_files.read(os.path.join(lease_folder, layout.VERSION_FILE)).strip()
    return int(text) if text.isdigit() else UNVERSIONED


def mismatch(lease_folder: str) -> ValueError:
    """The error with which a relay refuses new work for a lease of another version."""
    return ValueError(f"{lease_folder} was made by another version of benchyard, and takes no new runs")
