"""An attempt that holds a slot, as its agent sees it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ..rules.capacity import Share
from .worker_pool import Worker

if TYPE_CHECKING:
    from ..protocol.registry_entries import HostClaim
    from ..protocol.worker_messages import WorkerOrder


class HeldAttempt:
    """An order, from when it gets a slot until it has ended."""

    def __init__(self, order: WorkerOrder, share: Share, claim: HostClaim) -> None:
        self.order = order
        self.share = share  # what it takes of the agent's capacity
        self.claim = claim  # the same, as other campaigns see it
        self.held_at = time.monotonic()
        self.worker: Worker | None = None  # None while it waits for its container or preparation
        self.is_at_barrier = False  # whether it waits for its other hosts
        self.is_cancelled = False
        self.had_company = False  # whether another run has been on the host at the same time
