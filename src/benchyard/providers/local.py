"""This machine. Unless the site has a `root`, its agent works in the results folder itself, so nothing is copied.

Every plan loads this provider, so `transport`, and with it asyncio, is imported only where it is used.
"""

import os
import socket
import sys
from typing import TYPE_CHECKING

from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.model.site import Site
from benchyard.providers.provider import Provider

if TYPE_CHECKING:
    from benchyard.transport.relay import Relay


class Local(Provider):
    """Serves this machine, through a pipe."""

    def targets(self, site: Site) -> list[Target]:
        return [target(site)]

    async def connect(self, target: Target) -> "Relay":
        return await connect(target)


def target(site: Site) -> Target:
    from benchyard.transport.relay import BARE

    if site.python == BARE and not site.root:
        raise SiteError(f"the site {site.name} has `python: none`, so it cannot work in place. Give it a `root`.")
    root = site.root
    if root:
        root = os.path.join(site.folder or "", os.path.expanduser(os.path.expandvars(root)))
    return Target(site.provider, socket.gethostname(), site.python, root)


async def connect(target: Target) -> "Relay":
    from benchyard.transport import boot
    from benchyard.transport.agent_program import python_arguments
    from benchyard.transport.carrier import spawn
    from benchyard.transport.relay import BARE

    program = target.python or sys.executable
    if target.python == BARE:
        program = "sh"
    try:
        if target.python == BARE:  # with no setsid, the runs are in the shell's group
            return await boot.without_python(await spawn([program], target.host, spare_group=True))
        return await boot.start_relay(await spawn([program, *python_arguments()], target.host))
    except OSError as error:
        problem = f"cannot start {program}: {error.strerror}"
        raise SiteError(f"{target.host}: {problem}. Check the site's `python`.") from None
