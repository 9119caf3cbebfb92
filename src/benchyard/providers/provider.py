"""What a provider is: it turns a site into targets, and a target into a connection to a relay there."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING

from benchyard.campaign.site_keys import Key, TaskOnSite, keys_of
from benchyard.model.records import Target
from benchyard.model.site import Site, SiteSettings
from benchyard.providers import host_choices
from benchyard.providers.settings import HOST_KEYS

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
