"""How a lease on a scheduler ends when things go wrong. The queue executor and the job allocator both follow this."""

import asyncio

from benchyard.analysis.wording.costs import limit_reached
from benchyard.errors import SiteError
from benchyard.model.site import Site
from benchyard.providers.base import SubmitRejectedError
from benchyard.providers.settings import SchedulerSite
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import EventSink, HostSink
from benchyard.runtime.lease import Lease
from benchyard.runtime.stall import remaining_runs
from benchyard.store.charges import SiteCost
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


def report_limit(
    cost: SiteCost, site: SchedulerSite, context: SessionContext, host: HostSink, events: EventSink
) -> None:
    """A site has spent its `max_node_hours`, and its last run has ended. Any other sites go on."""
    campaign = context.campaign
    if not campaign.unsettled or context.shutdown.closing:
        return
    message = limit_reached(cost, site.settings.max_node_hours or 0)
    if site.member or any(point.site != site.name for point in campaign.plan.points):
        host.retire(message)
    else:
        events.fail(SiteError(f"{message} {remaining_runs(campaign.unsettled)}."))


async def give_up_when_forced(context: SessionContext, site: Site) -> None:
    """After a second Ctrl-C, neither a silent scheduler nor a long copy is waited for. The lease stays."""
    await context.shutdown.forced.wait()
    await asyncio.sleep(context.timeouts.forced_stop_s)
    raise SiteError(f"{site.label}: its jobs have been told to stop, but were not seen to go.")
