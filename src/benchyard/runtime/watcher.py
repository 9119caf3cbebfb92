"""How a session shows its progress."""

from benchyard.control.controller import Controller
from benchyard.model.records import Ended
from benchyard.model.site import Site
from benchyard.providers.health import HostCheck


class Watcher:
    """Sees a campaign's progress. This one shows nothing, and a subclass overrides what it shows."""

    def tick(self, controller: Controller) -> None:
        """Called a few times a second, first when the campaign has safely begun."""

    def ended(self, controller: Controller, record: Ended) -> None:
        """An attempt's outcome is in the journal."""

    def checked(self, site: Site, checks: list[HostCheck]) -> None:
        """Each of a site's hosts has answered, or failed to."""

    def stopping(self) -> None:
        """The user has interrupted, and work is being stopped."""
