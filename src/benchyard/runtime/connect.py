"""Connections that take requests whether or not the host has Python."""

from collections.abc import Sequence

from benchyard.model.records import Target
from benchyard.providers import health
from benchyard.transport import tunnel
from benchyard.transport.boot import PlainShell
from benchyard.transport.relay import Relay


async def connect(target: Target) -> Relay:
    """Raises ConnectionLostError where trying again may help, LoginError where only the user can, or else SiteError."""
    return await ready_for_requests(await health.connect(target))


async def connect_through(front_end: Relay, enter: Sequence[str], target: Target, may_lack_python: bool) -> Relay:
    """To the host on which the words of `enter`, run on the front end, start a program."""
    return await ready_for_requests(await tunnel.connect(front_end, enter, target.host, target.python, may_lack_python))


async def ready_for_requests(relay: Relay) -> Relay:
    """A connection that has found only `sh` on its host gets a relay that works from our side."""
    if not isinstance(relay, PlainShell):
        return relay
    # Imported late, as few campaigns need it.
    from benchyard.runtime.shell_only.relay import ShellRelay

    return await ShellRelay.open(relay.carrier)
