"""The allocator of a site that names its machines: this one, SSH hosts, or a scheduler's front end."""

import logging
from collections.abc import Callable

from benchyard.control.events import HostsListed
from benchyard.model.site import Site
from benchyard.providers import registry
from benchyard.providers.health import HostCheck
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.connections import Connections, unusable_hosts_error
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import EventSink, HostSpec

log = logging.getLogger("benchyard")


class FixedAllocator:
    """Connects to each of a site's targets. With `every_host`, it fails unless all can be used."""

    def __init__(
        self,
        site: Site,
        connections: Connections,
        context: SessionContext,
        events: EventSink,
        on_checked: Callable[[Site, list[HostCheck]], None],
        every_host: bool = False,
    ) -> None:
        self._site = site
        self._targets = registry.targets(site)
        self._connections = connections
        self._context = context
        self._events = events
        self._on_checked = on_checked
        self._every_host = every_host

    async def run(self) -> None:
        site = self._site
        adopted = {connection.spec.target for connection in self._connections.of_site(site)}
        for place, target in enumerate(self._targets):
            if target not in adopted:
                self._connections.open(HostSpec(target, site, place))
        hosts = self._connections.of_site(site)
        for host in hosts:
            await host.known.wait()
        if self._context.shutdown.closing:
            return

        if not site.has_scheduler:
            self._on_checked(site, [host.check for host in hosts])
        sizes = [host.size for host in hosts if host.size and not host.check.problem]
        if not sizes:
            raise unusable_hosts_error(f'no host of the site "{site.label}" can be used', hosts)
        if len(sizes) < len(hosts) and self._every_host:
            unusable = [host for host in hosts if host.check.problem]
            raise unusable_hosts_error(f'some hosts of the site "{site.label}" cannot be used', unusable)
        if site.has_scheduler:
            self._events.tell(HostsListed(site.name, None, site.member, on_demand=site.makes_hosts))
            return
        self._warn(hosts, len(sizes))
        # A host that is down now is taken to be like the others, so that no run is skipped for a passing fault.
        self._events.tell(HostsListed(site.name, tuple(host.size or sizes[0] for host in hosts), site.member))

    def _warn(self, hosts: list[HostConnection], usable_count: int) -> None:
        outlook = "Going on without it."
        if usable_count < len(hosts) and self._any_run_needs_more_than(usable_count):
            outlook = "Runs that need it are not made until it is back, or is taken out of the site's hosts."
        for host in hosts:
            if host.check.problem:
                log.warning(f"{host.check.problem} {outlook}")
                continue
            for warning in host.check.warnings():
                log.warning(warning)

    def _any_run_needs_more_than(self, host_count: int) -> bool:
        plan = self._context.campaign.plan
        in_use = {point.run_settings for point in plan.points if point.site == self._site.name}
        asked = {plan.run_settings[position].resources.nodes for position in in_use}
        # 0 stands for all the site's hosts.
        return any(nodes == 0 or nodes > host_count for nodes in asked)
