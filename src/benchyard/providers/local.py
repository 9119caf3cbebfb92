"""This machine. Unless the site has a `root`, its agent works in the results folder itself, so nothing is copied."""

import os
import socket
import sys

from benchyard.campaign.sites import Site
from benchyard.errors import SiteError
from benchyard.providers.relay import Relay, python_arguments
from benchyard.store.records import Target


def targets(site: Site) -> list[Target]:
    root = site.root and os.path.join(site.folder or "", os.path.expanduser(os.path.expandvars(site.root)))
    return [Target("local", socket.gethostname(), site.python, root)]


async def connect(target: Target) -> Relay:
    python = target.python or sys.executable
    try:
        return await Relay.start([python, *python_arguments()], target.host)
    except OSError as error:
        raise SiteError(f"{target.host}: cannot start {python}: {error.strerror}. Check the site's `python`.") from None


async def wait_for_login(target: Target) -> bool:
    return False
