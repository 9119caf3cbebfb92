"""This machine. Its agent works in the results folder itself, so nothing is copied."""

import socket
import sys

from benchyard.campaign.sites import Site
from benchyard.errors import SiteError
from benchyard.providers.relay import Relay, python_arguments
from benchyard.store.records import Target


def targets(site: Site) -> list[Target]:
    return [Target("local", socket.gethostname(), site.python)]


async def connect(target: Target) -> Relay:
    python = target.python or sys.executable
    try:
        return await Relay.start([python, *python_arguments()], target.host)
    except OSError as error:
        raise SiteError(f"cannot start {python}: {error.strerror}. Check the site's `python`.") from None
