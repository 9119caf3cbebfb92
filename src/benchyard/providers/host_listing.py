"""Asks a scheduler which hosts a site has, and chooses those for a reservation."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from benchyard.errors import SiteError
from benchyard.model.host_states import HostState
from benchyard.model.plan import Resources
from benchyard.model.records import Target
from benchyard.providers.abilities import NamedHosts, require
from benchyard.providers.base import JobRequest, Scheduler, SubmitRejectedError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.queries import checked, named_job
from benchyard.providers.settings import SchedulerSettings
from benchyard.text.hostlist import natural
from benchyard.transport.loop_thread import LoopThread
from benchyard.transport.relay import Relay


def request_for_queue(settings: SchedulerSettings, resources: Resources) -> JobRequest:
    """As much of a request as says which hosts its job may get, whatever its size."""
    if settings.reserves:
        resources = Resources()
    options = (*settings.options, *resources.options)
    return JobRequest(queue=resources.queue or settings.queue, walltime_s=settings.walltime, options=options)


async def host_states(scheduler: Scheduler, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
    """Raises SubmitRejectedError if the scheduler lists none."""
    states = await checked(require(scheduler, NamedHosts).host_states(front, request), dict[str, HostState])
    if not states:
        raise SubmitRejectedError("the scheduler lists no host for it. Check its `queue` and `options`")
    return states


def to_reserve(states: Mapping[str, HostState], wanted: Collection[str], least: int, most: int) -> list[str]:
    """The hosts for a reservation: the `wanted` ones, then idle ones up to `most`, then busy ones up to `least`."""
    hosts = list(wanted)
    working = sorted((host for host, state in states.items() if not state.problem and host not in wanted), key=natural)
    idle = [host for host in working if not states[host].is_busy]
    busy = [host for host in working if states[host].is_busy]
    hosts += idle[: max(0, most - len(hosts))]
    return hosts + busy[: max(0, least - len(hosts))]


def list_hosts(
    scheduler: Scheduler,
    connect: Callable[[Target], Awaitable[Relay]],
    front_end: Target,
    resources: Resources,
    earlier: Sequence[str],
) -> list[str]:
    """Those of the queue, of the site's `job`, or for its reservation to ask for. Hosts that are down count too.

    A reservation keeps the `earlier` hosts, which the last `run` chose, so that a resume tests no others.
    """

    async def ask() -> list[str]:
        relay = await connect(front_end)
        try:
            return await _list_hosts(scheduler, await FrontEnd.open(relay, front_end.host), resources, earlier)
        finally:
            await relay.close()

    loop_thread = LoopThread()  # the caller's thread may have an event loop already
    try:
        return loop_thread.call(ask())
    finally:
        loop_thread.close()


async def _list_hosts(scheduler: Scheduler, front: FrontEnd, resources: Resources, earlier: Sequence[str]) -> list[str]:
    settings = scheduler.settings
    if settings.job:
        job = await named_job(scheduler, front)
        if not job.hosts:
            raise SiteError(f"{job}, so it has no hosts yet. Wait until it runs")
        return sorted(job.hosts, key=natural)
    states = await host_states(scheduler, front, request_for_queue(settings, resources))
    if not settings.nodes:
        return sorted(states, key=natural)
    least, most = settings.nodes
    if len(states) < least:
        raise SubmitRejectedError(f"it reserves {least:,} nodes, and the queue has {len(states):,}. Lower its `nodes`")
    kept = [host for host in earlier if host in states][:most]
    hosts = to_reserve(states, kept, least, least if kept else most)
    # If too few hosts work, others make up the number, and are then reported as not tested.
    others = sorted(states.keys() - hosts, key=natural)
    return sorted(hosts + others[: max(0, least - len(hosts))], key=natural)
