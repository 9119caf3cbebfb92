"""Reaching hosts. A provider turns a site into targets, and a target into a connection to a relay there."""

from typing import Protocol

from benchyard.campaign.sites import SCHEDULERS, Site
from benchyard.model.records import Target
from benchyard.providers import batch, local, ssh
from benchyard.transport.relay import Relay


class Provider(Protocol):
    def targets(self, site: Site) -> list[Target]:
        """The site's hosts, in order."""

    async def connect(self, target: Target) -> Relay:
        """Raise DroppedError where trying again may help, LoginError where only the user can, or else SiteError."""

    async def wait_for_login(self, target: Target) -> bool:
        """After a LoginError, wait until the user has logged in, without trying to. False if that cannot be seen."""


_PROVIDERS: dict[str, Provider] = {"local": local, "ssh": ssh, **dict.fromkeys(SCHEDULERS, batch)}


def of(subject: Site | Target) -> Provider:
    return _PROVIDERS[subject.provider]
