"""Which of an OAR site's hosts a job may use, and when they are busy: from OAR, or from Grid'5000's API."""

import json
from collections.abc import Iterator
from typing import Any

from benchyard.campaign.sites import Site
from benchyard.errors import shorten
from benchyard.providers.base import JobRequest, SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.oar import oarstat, oarsub
from benchyard.providers.oar.oarstat import Clock, Record
from benchyard.providers.oar.planning import Period, Planning

# OAR keeps a pause between two jobs on a host, of a minute by default.
_GAP_S = 120
_FOR_EVER = (0, 2**62)
_PAGE = 500
# Grid'5000's names for the queue of its production nodes.
_PRODUCTION_QUEUES = ("production", "abaca", "p1", "p2", "p3", "p4")

# A host, and the start, the end and the queue of a job on it.
Use = tuple[str, int, int, str]


async def read(shell: FrontEnd, site: Site, request: JobRequest, clock: Clock, until: int) -> Planning:
    """A host that is down is busy for ever."""
    try:
        if site.api:
            hosts, uses = await _from_api(shell, site, request)
            if _depends_on_properties(site, request):
                hosts = {host: hosts[host] for host in await _hosts(shell, site, request, clock) if host in hosts}
        else:
            hosts = await _hosts(shell, site, request, clock)
            uses = await _uses(shell, clock, until)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise SchedulerUnreachableError(f"{site.api or 'OAR'} gave a planning that cannot be read: {error!r}") from None
    planning: dict[str, list[Period]] = {host: [] if up else [_FOR_EVER] for host, up in hosts.items()}
    now = clock.now()
    yielding = oarsub.is_besteffort(site, request)
    for host, start, end, queue in uses:
        if host in planning and (yielding or queue != "besteffort"):
            # A job that is past its time holds its hosts until OAR has ended it.
            planning[host].append((start - _GAP_S, max(end, now) + _GAP_S))
    return planning


def _depends_on_properties(site: Site, request: JobRequest) -> bool:
    """Whether the choice of hosts needs properties that OAR has, and the API's status does not."""
    conditions = oarsub.selection(site, request)
    if site.cluster:
        conditions = conditions[1:]
    limits_walltime = request.walltime_s and oarsub.queue(site, request) in _PRODUCTION_QUEUES
    return bool(conditions or oarsub.wishes(site, request) or limits_walltime)


async def _hosts(shell: FrontEnd, site: Site, request: JobRequest, clock: Clock) -> dict[str, bool]:
    """Whether each is up."""
    where = oarsub.all_of(["type='default'", *oarsub.selection(site, request)])
    listed = await oarstat.query(shell, ["oarnodes", "-J", "--sql", where])
    testing = oarsub.queue(site, request) == "testing"
    hosts: dict[str, bool] = {}
    for each in listed.values() if isinstance(listed, dict) else listed:
        if is_allowed(each, site, request):
            # A host that is switched off to save power is woken for a job.
            standby = each["state"] == "Absent" and int(each.get("available_upto") or 0) > clock.now()
            # Grid'5000 marks the nodes of its testing queue as in maintenance.
            withdrawn = each.get("drain") == "YES" or (each.get("maintenance") == "YES" and not testing)
            up = (each["state"] == "Alive" or standby) and not withdrawn
            hosts[each["network_address"]] = up and hosts.get(each["network_address"], True)
    return hosts


def is_allowed(resource: Record, site: Site, request: JobRequest) -> bool:
    """The conditions that admission rules and we ourselves add, as far as the site has their properties."""
    types = oarsub.types(site, request)
    return not (
        any(resource.get(kind) == "NO" for kind in ("deploy", "besteffort") if kind in types)
        or (resource.get("exotic") == "YES" and "exotic" not in types)
        or not _queue_has_host(oarsub.queue(site, request), resource, request.walltime_s or 0)
        or any(int(resource.get(name, least) or 0) < least for name, least in oarsub.wishes(site, request).items())
    )


def _queue_has_host(queue: str, resource: Record, walltime_s: float) -> bool:
    """Grid'5000 divides its nodes among three queues. Elsewhere, and in any other queue, every host counts."""
    production = resource.get("production")
    if production is None:
        return True
    if queue == "testing":
        return resource.get("maintenance") != "NO"
    if queue in _PRODUCTION_QUEUES:
        longest_s = int(resource.get("max_walltime") or 0)
        return production == "YES" and (longest_s <= 0 or walltime_s <= longest_s)
    return queue != "default" or production != "YES"


def _queue_has_cluster(queue: str, cluster: Record) -> bool:
    """The same division, from a cluster's description in the API."""
    queues = cluster.get("queues", ["default"])
    if queue in _PRODUCTION_QUEUES:
        return any(each in _PRODUCTION_QUEUES for each in queues)
    if queue in ("default", "testing"):
        return queue in queues
    return "testing" not in queues


async def _uses(shell: FrontEnd, clock: Clock, until: int) -> list[Use]:
    # Only the chart tells where jobs that wait are going to run.
    now = clock.now()
    chart = await oarstat.query(shell, ["oarstat", "-J", "--gantt", f"{clock.spell(now)},{clock.spell(until)}"])
    if "resources" in chart:
        return [
            (host, int(job["start_time"]), int(job["start_time"]) + int(job["walltime"]), job["queue_name"])
            for job in (chart.get("jobs") or {}).values()
            if job["state"] not in ("Terminated", "Error")
            for host in set(job["network_address"])
        ]
    # OAR 3 has no chart.
    return [
        (host, oarstat.started(job), oarstat.started(job) + oarstat.walltime_s(job), job.get("queue_name", ""))
        for job in (await oarstat.records(shell)).values()
        for host in oarstat.hosts(job)
    ]


async def _from_api(shell: FrontEnd, site: Site, request: JobRequest) -> tuple[dict[str, bool], list[Use]]:
    if site.cluster:
        nodes = (await _get(shell, f"{site.api}/clusters/{site.cluster}/status"))["nodes"]
    else:
        exotic = "exotic" in oarsub.types(site, request)
        queue = oarsub.queue(site, request)
        barred = {
            cluster["uid"]
            for cluster in await _items(shell, f"{site.api}/clusters")
            if (cluster.get("exotic") and not exotic) or not _queue_has_cluster(queue, cluster)
        }
        nodes = (await _get(shell, f"{site.api}/status"))["nodes"]
        nodes = {name: node for name, node in nodes.items() if name.split(".")[0].rpartition("-")[0] not in barred}
    hosts = {name: node["hard"] in ("alive", "standby") for name, node in nodes.items()}
    return hosts, [use for name, node in nodes.items() for use in _reservations(name, node)]


def _reservations(host: str, node: Record) -> Iterator[Use]:
    for job in node.get("reservations", ()):
        if start := int(job.get("started_at") or job.get("scheduled_at") or 0):
            yield host, start, start + int(job["walltime"]), job.get("queue", "")


async def _items(shell: FrontEnd, url: str) -> list[Record]:
    items: list[Record] = []
    while True:
        page = await _get(shell, f"{url}?limit={_PAGE}&offset={len(items)}")
        items += page["items"]
        if not page["items"] or len(items) >= page["total"]:
            return items


async def _get(shell: FrontEnd, url: str) -> Any:
    status, body = await shell.fetch(url, timeout_s=120)
    if status == 200:
        return json.loads(body)
    message = f"{url}: {f'HTTP {status}: ' if status else ''}{shorten(' '.join(body.split()), 300)}"
    if status == 401:
        raise SubmitRejectedError(
            f"{message}. The API needs no password from a front end: name one as the site's `login`."
        )
    if 400 <= status < 500 and status not in (408, 429):
        raise SubmitRejectedError(f"{message}. Check the site's `api` and `cluster`.")
    raise SchedulerUnreachableError(message)
