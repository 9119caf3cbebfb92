"""A lease as one connection sees it: its record in the journal, its joining and pausing, and its faults."""

import contextlib
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from benchyard.agent.files import permissions
from benchyard.agent.files.secrets import Secrets
from benchyard.agent.protocol.version import VERSION
from benchyard.control.events import Draining, HostSize, Joined, Left, Paused
from benchyard.errors import BenchyardError, ResultsError, SiteError
from benchyard.model.plan import digest
from benchyard.model.records import Attempt, Leased, Released
from benchyard.model.site import SiteKind
from benchyard.providers import health, registry
from benchyard.runtime import secrets
from benchyard.runtime.context import Purpose, SessionContext
from benchyard.runtime.file_sync import FileSync
from benchyard.runtime.interfaces import EventSink, HostSink, HostSpec
from benchyard.store.folder import MAKE_ROOM, Folder
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

log = logging.getLogger("benchyard")


@dataclass(frozen=True)
class ConnectedHost:
    """A host that has answered: the connection to it, and what was learnt of it."""

    spec: HostSpec
    relay: Relay
    facts: dict[str, Any]
    size: HostSize


@dataclass
class LeaseState:
    """The state of a lease that is kept from one connection to the next."""

    id: str
    offset: int = 0  # how far the agent's log has been dealt with
    # The run and the number of each attempt that this log names, and that was not open when it was read.
    unexpected_attempts: set[tuple[str, int]] = field(default_factory=set)


def record_new_lease(host: ConnectedHost, context: SessionContext, events: EventSink) -> LeaseState:
    """The record is written before anything is started on the host, so that a later controller can find it."""
    spec = host.spec
    if spec.target.in_place:
        _check_folder_is_private(spec, context)
        root = None
    else:
        results = f"{socket.gethostname()}:{context.home.resolve()}"
        name = context.campaign.plan.name.replace(" ", "_")
        root = f"{host.facts['area']}/{name}-{digest(os.fsencode(results))[:8]}"
    lease_id = os.urandom(6).hex()
    site_name = spec.site.name if spec.site else ""
    events.record(Leased(lease_id, site_name, spec.target, host.facts, context.clock.time(), root, protocol=VERSION))
    return LeaseState(lease_id)


def _check_folder_is_private(spec: HostSpec, context: SessionContext) -> None:
    """Check that other users cannot write to the leases' folder, where they could plant commands.

    Without batch jobs it is only a warning, since folders on a laptop or in CI are often open and have no other users.
    """
    exposure = permissions.exposure(str(context.folder.path / "work" / "leases"))
    if not exposure:
        return
    problem = f"others could plant commands in the results folder: {exposure}. Fix that, or choose another."
    if registry.kind_of(spec.target) is SiteKind.BATCH:
        raise SiteError(f"{spec.target.host}: {problem}")
    log.warning(problem)


def explain_remote_error(spec: HostSpec, context: SessionContext, error: RemoteError) -> BenchyardError:
    """A full disk that holds the results stops the campaign. Any other failure is the host's alone."""
    if spec.target.in_place and error.kind == "full":
        return ResultsError(f"the disk that holds {context.folder.path} is full. {MAKE_ROOM}")
    return health.unusable(spec.target, error)


def note_held_up(folder: Folder, lease_id: str, site_label: str, reason: str) -> None:
    """Have `status` show why nothing happens on a lease."""
    folder.note_jobs(lease_id, [{"site": site_label, "state": "held up", "count": 0, "ids": [], "reason": reason}])


class Lease:
    """One lease over one connection. Every executor and allocator that has a lease holds one of these."""

    def __init__(
        self,
        state: LeaseState,
        host: ConnectedHost,
        context: SessionContext,
        events: EventSink,
        sink: HostSink,
        is_new: bool,
    ) -> None:
        self.id = state.id
        self.state = state
        self.is_new = is_new  # False if an earlier connection or controller has used it
        self.spec = host.spec
        self.host = host.spec.target.host
        self.relay = host.relay
        self.facts = host.facts
        self.size = host.size
        self.joined = False  # whether the controller may give it orders
        self.record = context.campaign.journal_state.leases[self.id]
        self.root = self.record.root or str(context.folder.path.absolute())
        self.is_on_this_machine = registry.kind_of(host.spec.target) is SiteKind.THIS_MACHINE
        self._context = context
        self._events = events
        self._sink = sink
        self.file_sync = None if host.spec.target.in_place else self._make_file_sync()

    def _make_file_sync(self) -> FileSync:
        context = self._context
        inputs = None if self.is_on_this_machine else context.files
        masked_here = None
        if context.secrets and not self.relay.masks_output:
            masked_here = Secrets(context.secrets)
        return FileSync(self.relay, self.host, self.root, context.folder.path, inputs, masked_here)

    @property
    def machine(self) -> str:
        """What tells hosts apart for the controller. A queue counts as a machine of its own."""
        return f"queue/{self.id}" if self.size.queue else str(self.facts["machine"])

    @property
    def must_stop(self) -> bool:
        return self._context.shutdown.closing or self._sink.retired

    def attempt(self, run_id: str, n: int) -> Attempt | None:
        """The attempt, if the controller is waiting for it on this lease."""
        attempt = self._context.campaign.attempt(run_id, n)
        return attempt if attempt and self.id in attempt.leases else None

    def attempts(self) -> list[Attempt]:
        return self._context.campaign.attempts(self.id)

    def is_busy(self) -> bool:
        """Whether it has attempts, or is about to join."""
        return not self.joined or bool(self.attempts())

    def join(self, held: Collection[tuple[str, int]]) -> None:
        """Tell the controller that the lease takes orders, and which of its attempts it really has."""
        if self.must_stop:
            return
        self.joined = True
        spec = self.spec
        site_name = spec.site.name if spec.site else None
        member = spec.site.member if spec.site else ""
        if spec.on_demand:
            member = str(spec.target.job)  # so that a run's hosts are all of one job
            if spec.on_demand.spent:
                self._events.tell(Draining(self.id))
        self._events.tell(Joined(self.id, site_name, self.machine, self.size, held, spec.place, member, self.host))
        self._sink.joined()

    def pause(self) -> None:
        self.joined = False
        self._events.tell(Paused(self.id))

    async def release(self, clear: Callable[[], Awaitable[object]], reason: str) -> None:
        """End the lease. `clear` removes its folder from the host."""
        self._events.tell(Left(self.id))
        is_recorded = self._events.record(Released(self.id))
        self._sink.released(reason)
        # The lease's logs are the only other copy of its results, so they go only once those are safely ours.
        if is_recorded:
            with contextlib.suppress(BenchyardError):
                await clear()
                if self.file_sync:
                    await self._clear_files(self.file_sync)

    async def _clear_files(self, file_sync: FileSync) -> None:
        """Only at the campaign's end, since other hosts may share the folder."""
        shutdown = self._context.shutdown
        is_listed_host = self.spec.site is not None and not self.spec.via and not self.size.queue
        gets_no_more_leases = self._sink.retired and is_listed_host and self._context.purpose is Purpose.RUN
        if gets_no_more_leases and self._folders_with_secrets():
            await shutdown.begun.wait()
        if shutdown.closing:
            may_be_read = self._context.campaign.journal_state.open_count > 0  # by jobs that we leave in a queue
            await file_sync.finish(set() if may_be_read else self._folders_with_secrets())

    def _folders_with_secrets(self) -> set[str]:
        """Those of needed runs. A host has them unmasked, for the runs that read them."""
        campaign = self._context.campaign
        if not secrets.names(campaign.plan):
            return set()
        run_ids = {run_id for need in campaign.plan.needs for run_id in campaign.plan.needed_ids(need)}
        results = map(campaign.journal_state.result, run_ids)
        return {result.dir for result in results if result and result.status == "passed" and result.dir}

    def explain(self, error: RemoteError) -> BenchyardError:
        return explain_remote_error(self.spec, self._context, error)

    def disk_full_error(self) -> RemoteError:
        return RemoteError(f"the disk of {self.root} is full", "full")

    def report(self, error: Exception) -> None:
        """A fault of the host retires it. Any other stops the campaign."""
        if isinstance(error, RemoteError):
            error = self.explain(error)
        if isinstance(error, SiteError):
            self._sink.retire(str(error))
        else:
            self._events.fail(error)

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """For background work. A lost connection is passed over, since the reader of events raises it too."""
        try:
            yield
        except ConnectionLostError:
            pass
        except Exception as error:
            self.report(error)
