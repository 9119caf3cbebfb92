"""Finding free TCP ports for `run.port`."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket

PORT_RANGE = range(20000, 30000)  # below the range from which the kernel numbers outgoing connections

# Each process starts at a random port, so that two agents on a host seldom offer the same one.
_first_index = int.from_bytes(os.urandom(2), "big") % len(PORT_RANGE)
_candidates = itertools.cycle(itertools.chain(PORT_RANGE[_first_index:], PORT_RANGE[:_first_index]))


def free_ports(count: int) -> list[int]:
    """Ports that are free now. Each call goes on where the last one stopped."""
    found = []
    for port in itertools.islice(_candidates, len(PORT_RANGE)):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            found.append(port)
        if len(found) == count:
            return found
    raise ValueError("there is no free port")
