"""Which processes an attempt starts on each of its hosts, and the variables by which they find each other."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .placeholders import run_hosts

if TYPE_CHECKING:
    from ..protocol.worker_messages import WorkerOrder


class Rank(NamedTuple):
    """One process that the agent starts for an attempt."""

    number: int  # its place among the processes of all hosts
    variables: dict[str, str]  # what only this process has in its environment


def spread(total: int | None, host_count: int) -> list[int]:
    """Ranks per host: in blocks, with the first hosts taking any remainder. Without a total, each host has one."""
    per_host, remainder = divmod(total or host_count, host_count)
    return [per_host + 1 if host < remainder else per_host for host in range(host_count)]


def counts(order: WorkerOrder) -> list[int]:
    """How many ranks each of the order's hosts has."""
    return spread(order.get("ranks"), len(run_hosts(order)))


def rendezvous(order: WorkerOrder) -> dict[str, str]:
    """The variables that tell an attempt's processes where to connect, under the names that PyTorch reads."""
    hosts = run_hosts(order)
    if "launch" not in order and len(hosts) == 1:
        return {}
    return {
        "MASTER_ADDR": hosts[0],
        "MASTER_PORT": str(order["names"]["run.port"]),
        "NNODES": str(len(hosts)),
        "NODE_RANK": str(order["names"]["host.rank"]),
    }


def here(order: WorkerOrder) -> list[Rank]:
    """The processes to start on this host. Under MPI, or with no `launch`, only the first host starts one."""
    host = order.get("rank", 0)
    launch = order.get("launch")
    if launch == "per-node":
        return [Rank(host, {})]
    if launch != "per-rank":
        return [Rank(0, {})] if host == 0 else []
    per_host = counts(order)
    first = sum(per_host[:host])
    sizes = {"WORLD_SIZE": str(sum(per_host)), "LOCAL_WORLD_SIZE": str(per_host[host])}
    return [
        Rank(first + local, {"RANK": str(first + local), "LOCAL_RANK": str(local), **sizes})
        for local in range(per_host[host])
    ]
