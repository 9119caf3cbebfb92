"""What a provider is: it turns a site into targets, and a target into a connection to a relay there."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from benchyard.campaign.site_keys import Key, TaskOnSite, keys_of
from benchyard.model.plan import Resources
from benchyard.model.records import Target
from benchyard.model.site import Site, SiteSettings
from benchyard.providers import host_choices
from benchyard.providers.settings import HOST_KEYS
from benchyard.text import hostlist

if TYPE_CHECKING:
    from benchyard.transport.relay import Relay

if TYPE_CHECKING:
    from benchyard.providers.directives.syntax import ScriptSyntax


class Provider(abc.ABC):
    """Serves the sites that name it. A scheduler needs none of its own: `batch.SchedulerProvider` serves them all."""

    settings_type: type[SiteSettings] = SiteSettings

    def site_keys(self) -> Mapping[str, Key]:
        """All that a site may have, besides `provider` and `vars`."""
        described = HOST_KEYS | keys_of(self.settings_type)
        return {name: key for name, key in described.items() if name not in self.settings_type.refused_keys}

    def check_task(self, site: Site, task: TaskOnSite) -> None:
        """Raise InputError for a task that the site cannot run as it is written."""
        host_choices.refuse_ignored(site, task)

    def list_hosts(self, site: Site, resources: Resources, earlier: Sequence[str]) -> list[str]:
        """The values of a host parameter, for a task with these `resources`. The last `run` had the `earlier` ones."""
        return list(dict.fromkeys(target.host for target in self.targets(site)))

    def check_pinned(self, site: Site, hosts: Collection[str], total: int) -> None:
        """Raise ValueError if runs cannot be pinned to these hosts, which are some of `total` on the site."""
        hostlist.check_known(hosts, self.list_hosts(site, Resources(), ()), site.name)

    def script_syntax(self) -> "ScriptSyntax | None":
        """How to read the batch scripts that were written for it, if there are such."""
        return None

    @abc.abstractmethod
    def targets(self, site: Site) -> list[Target]:
        """The site's hosts, in order."""

    @abc.abstractmethod
    async def connect(self, target: Target) -> "Relay":
        """Raise ConnectionLostError where trying again may help, LoginError where only the user can, else SiteError."""

    async def wait_for_login(self, target: Target) -> bool:
        """After a LoginError, wait until the user has logged in, without trying to. False if that cannot be seen."""
        return False
