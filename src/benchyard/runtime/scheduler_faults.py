"""How a lease on a scheduler ends when things go wrong. The queue executor and the job allocator both follow this."""

import asyncio

from benchyard.errors import SiteError
from benchyard.model.site import Site
from benchyard.providers.base import SubmitRejectedError
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import EventSink, HostSink
from benchyard.runtime.lease import Lease
from benchyard.transport.relay import RemoteError


def report_fault(error: Exception, site: Site, lease: Lease, host: HostSink, events: EventSink) -> None:
    """A fault stops the campaign, unless it is that of a site which is one of a pool, or gets no new work."""
    if isinstance(error, RemoteError):
        error = lease.explain(error)
    elif isinstance(error, SubmitRejectedError):
        error = SiteError(f"{site.label}: {str(error).rstrip('.')}.")
    if isinstance(error, SiteError) and site.member:
        host.retire(f"{error} The pool goes on without it.")
    elif isinstance(error, SiteError) and not lease.spec.site:
        host.retire(str(error))
    else:
        events.fail(error)


async def give_up_when_forced(context: SessionContext, site: Site) -> None:
    """After a second Ctrl-C, neither a silent scheduler nor a long copy is waited for. The lease stays."""
    await context.shutdown.forced.wait()
    await asyncio.sleep(context.timeouts.forced_stop_s)
    raise SiteError(f"{site.label}: its jobs have been told to stop, but were not seen to go.")
