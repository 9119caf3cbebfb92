"""Which of an attempt's hosts run its service, and which run its command. Pure."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..protocol.orders import RunOrder


def command_host_count(order: RunOrder) -> int:
    """The command has the attempt's first hosts. Any that the service has to itself come after them."""
    own_hosts = order["service"]["nodes"] if "service" in order else 0
    return max(1, len(order.get("hosts", ())) - own_hosts)


def service_ranks(order: RunOrder) -> range:
    """The places of the service's hosts among the attempt's. With no hosts of its own, it is on the first."""
    own_hosts = order["service"]["nodes"]
    if not own_hosts:
        return range(1)
    first = command_host_count(order)
    return range(first, first + own_hosts)


def serves_here(order: RunOrder) -> bool:
    return "service" in order and order.get("rank", 0) in service_ranks(order)


def service_addresses(order: RunOrder) -> list[str]:
    """Where the command reaches the service's hosts. On one host that is the loopback, which no firewall closes."""
    hosts = order.get("hosts", [])
    if len(hosts) <= 1:
        return ["127.0.0.1"]
    return [hosts[rank] for rank in service_ranks(order)]


def instance_wanted_here(order: RunOrder) -> str | None:
    """Equal for the orders that one instance on this host can serve. None if the order needs none here."""
    if not serves_here(order):
        return None
    return " ".join([order["service"]["instance"], *service_addresses(order)])
