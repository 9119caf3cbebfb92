"""Reading a site's nodes and their reservations from Grid'5000's API, and how its queues divide the nodes."""

import json
from collections.abc import Mapping
from typing import Any

from benchyard.errors import shorten
from benchyard.providers.base import SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.front_end import FrontEnd

# The names for the queue of its production nodes.
PRODUCTION_QUEUES = ("production", "abaca", "p1", "p2", "p3", "p4")
_PAGE_ITEMS = 500
# The status of a large site is slow to come.
_TIMEOUT_S = 120


def queue_has_host(queue: str, properties: Mapping[str, Any], walltime_s: float) -> bool:
    """Grid'5000 divides its nodes among three queues. Elsewhere, and in any other queue, every host counts."""
    production = properties.get("production")
    if production is None:
        return True
    if queue == "testing":
        return properties.get("maintenance") != "NO"
    if queue in PRODUCTION_QUEUES:
        longest_s = int(properties.get("max_walltime") or 0)
        return production == "YES" and (longest_s <= 0 or walltime_s <= longest_s)
    return queue != "default" or production != "YES"


def _queue_has_cluster(queue: str, cluster: Mapping[str, Any]) -> bool:
    """The same division, from a cluster's description in the API."""
    queues = cluster.get("queues", ["default"])
    if queue in PRODUCTION_QUEUES:
        return any(name in PRODUCTION_QUEUES for name in queues)
    if queue in ("default", "testing"):
        return queue in queues
    return "testing" not in queues


async def cluster_status(front: FrontEnd, url: str, cluster: str) -> dict[str, Any]:
    """The status of each node of one cluster, by name."""
    return dict((await _get(front, f"{url}/clusters/{cluster}/status"))["nodes"])


async def site_status(front: FrontEnd, url: str, queue: str, with_exotic: bool) -> dict[str, Any]:
    """The status of each node that a job in this queue may get, by name."""
    barred = set()
    for cluster in await _items(front, f"{url}/clusters"):
        if (cluster.get("exotic") and not with_exotic) or not _queue_has_cluster(queue, cluster):
            barred.add(cluster["uid"])
    nodes = (await _get(front, f"{url}/status"))["nodes"]
    return {name: status for name, status in nodes.items() if _cluster_of(name) not in barred}


def _cluster_of(node: str) -> str:
    """From a name such as gros-12.nancy.grid5000.fr."""
    return node.split(".")[0].rpartition("-")[0]


async def _items(front: FrontEnd, url: str) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    while True:
        page = await _get(front, f"{url}?limit={_PAGE_ITEMS}&offset={len(items)}")
        items += page["items"]
        if not page["items"] or len(items) >= page["total"]:
            return items


async def _get(front: FrontEnd, url: str) -> Any:
    status, body = await front.fetch(url, timeout_s=_TIMEOUT_S)
    if status == 200:
        return json.loads(body)
    problem = shorten(" ".join(body.split()), 300)
    message = f"{url}: HTTP {status}: {problem}" if status else f"{url}: {problem}"
    if status == 401:
        advice = "The API needs no password from a front end: name one as the site's `login`."
        raise SubmitRejectedError(f"{message}. {advice}")
    if 400 <= status < 500 and status not in (408, 429):  # those two ask for another try
        raise SubmitRejectedError(f"{message}. Check the site's `api` and `cluster`.")
    raise SchedulerUnreachableError(message)
