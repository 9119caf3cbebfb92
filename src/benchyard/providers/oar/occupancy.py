"""Which of an OAR site's hosts a job may use, and when they are busy: from OAR, or from Grid'5000's API."""

from typing import NamedTuple

from benchyard.model.host_states import HostState
from benchyard.providers.base import JobRequest, SchedulerUnreachableError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.grid5000 import api
from benchyard.providers.oar import oarstat, oarsub
from benchyard.providers.oar.oarstat import ClusterClock, Record
from benchyard.providers.oar.planning import Period, Planning
from benchyard.providers.oar.settings import OarSettings

# OAR keeps a pause between two jobs on a host, of a minute by default.
_GAP_S = 120
_FOR_EVER = (0, 2**62)


class _HostUse(NamedTuple):
    """The time for which one job has one host."""

    host: str
    start: int
    length_s: int
    queue: str


async def read(
    front: FrontEnd, settings: OarSettings, request: JobRequest, clock: ClusterClock, until: int
) -> Planning:
    """A host that is down is busy for ever."""
    try:
        if settings.api:
            is_up, uses = await _from_api(front, settings.api, settings, request)
            if _depends_on_properties(settings, request):
                allowed = await _hosts_up(front, settings, request, clock)
                is_up = {host: is_up[host] for host in allowed if host in is_up}
        else:
            is_up = await _hosts_up(front, settings, request, clock)
            uses = await _uses(front, clock, until)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        source = settings.api or "OAR"
        raise SchedulerUnreachableError(f"{source} gave a planning that cannot be read: {error!r}") from None
    planning: dict[str, list[Period]] = {host: [] if up else [_FOR_EVER] for host, up in is_up.items()}
    now = clock.now()
    # Best-effort jobs give way, except to each other.
    is_besteffort = oarsub.is_besteffort(settings, request)
    for use in uses:
        if use.host in planning and (is_besteffort or use.queue != "besteffort"):
            # A job that is past its time holds its hosts until OAR has ended it.
            end = max(use.start + use.length_s, now)
            planning[use.host].append((use.start - _GAP_S, end + _GAP_S))
    return planning


def is_allowed(resource: Record, settings: OarSettings, request: JobRequest) -> bool:
    """The conditions that admission rules and we ourselves add, as far as the site has their properties."""
    types = oarsub.types(settings, request)
    for job_type in ("deploy", "besteffort"):
        if job_type in types and resource.get(job_type) == "NO":
            return False
    if resource.get("exotic") == "YES" and "exotic" not in types:
        return False
    if not api.queue_has_host(oarsub.queue(settings, request), resource, request.walltime_s or 0):
        return False
    least_properties = oarsub.least_properties(settings, request)
    return all(int(resource.get(name, least) or 0) >= least for name, least in least_properties.items())


def _depends_on_properties(settings: OarSettings, request: JobRequest) -> bool:
    """Whether the choice of hosts needs properties that OAR has, and the API's status does not."""
    conditions = oarsub.selection(settings, request)
    if settings.cluster:
        conditions = conditions[1:]
    limits_walltime = request.walltime_s and oarsub.queue(settings, request) in api.PRODUCTION_QUEUES
    return bool(conditions or oarsub.least_properties(settings, request) or limits_walltime)


async def _hosts_up(
    front: FrontEnd, settings: OarSettings, request: JobRequest, clock: ClusterClock
) -> dict[str, bool]:
    """The hosts that the job may use, and whether each is up with all its cores."""
    states = await host_states(front, settings, request, clock)
    return {host: not state.problem for host, state in states.items()}


async def host_states(
    front: FrontEnd, settings: OarSettings, request: JobRequest, clock: ClusterClock
) -> dict[str, HostState]:
    """Of the hosts that the job may use. A host has a problem if any of its cores has."""
    where = oarsub.all_of(["type='default'", *oarsub.selection(settings, request)])
    is_testing = oarsub.queue(settings, request) == "testing"
    states: dict[str, HostState] = {}
    for resource in await oarstat.resources(front, where):
        if is_allowed(resource, settings, request):
            host = resource["network_address"]
            so_far = states.get(host, HostState())
            problem = so_far.problem or _problem(resource, clock, is_testing)
            states[host] = HostState(problem, is_busy=so_far.is_busy or bool(resource.get("jobs")))
    return states


def _problem(resource: Record, clock: ClusterClock, is_testing: bool) -> str | None:
    # A host that is switched off to save power is woken for a job.
    standby = resource["state"] == "Absent" and int(resource.get("available_upto") or 0) > clock.now()
    if resource["state"] != "Alive" and not standby:
        return str(resource["state"]).lower()
    if resource.get("drain") == "YES":
        return "drained"
    # Grid'5000 marks the nodes of its testing queue as in maintenance.
    if resource.get("maintenance") == "YES" and not is_testing:
        return "in maintenance"
    return None


async def _uses(front: FrontEnd, clock: ClusterClock, until: int) -> list[_HostUse]:
    # Only the chart tells where jobs that wait are going to run.
    span = f"{clock.spell(clock.now())},{clock.spell(until)}"
    chart = await oarstat.query(front, ["oarstat", "-J", "--gantt", span])
    uses = []
    if "resources" not in chart:  # OAR 3 has no chart
        for job in (await oarstat.records(front)).values():
            for host in oarstat.hosts(job):
                uses.append(_HostUse(host, oarstat.started(job), oarstat.walltime_s(job), job.get("queue_name", "")))
        return uses
    for job in (chart.get("jobs") or {}).values():
        if job["state"] not in ("Terminated", "Error"):
            for host in set(job["network_address"]):
                uses.append(_HostUse(host, int(job["start_time"]), int(job["walltime"]), job["queue_name"]))
    return uses


async def _from_api(
    front: FrontEnd, url: str, settings: OarSettings, request: JobRequest
) -> tuple[dict[str, bool], list[_HostUse]]:
    """Whether each host is up, and their uses."""
    if settings.cluster:
        nodes = await api.cluster_status(front, url, settings.cluster)
    else:
        with_exotic = "exotic" in oarsub.types(settings, request)
        nodes = await api.site_status(front, url, oarsub.queue(settings, request), with_exotic)
    is_up = {}
    uses = []
    for host, status in nodes.items():
        is_up[host] = status["hard"] in ("alive", "standby")
        for job in status.get("reservations", ()):
            if start := int(job.get("started_at") or job.get("scheduled_at") or 0):
                uses.append(_HostUse(host, start, int(job["walltime"]), job.get("queue", "")))
    return is_up, uses
