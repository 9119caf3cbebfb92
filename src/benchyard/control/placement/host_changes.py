"""Which hosts have changed lately, so that nobody has to look at all of them after each event."""

from collections import OrderedDict


class HostChanges:
    """The leases, in the order of their latest changes. Each reader keeps the `position` at which it last read."""

    def __init__(self) -> None:
        self.position = 0  # how many changes there have been
        self._changed_at: OrderedDict[str, int] = OrderedDict()

    def note(self, lease: str) -> None:
        self.position += 1
        self._changed_at[lease] = self.position
        self._changed_at.move_to_end(lease)

    def since(self, position: int) -> list[str]:
        """Each lease that has changed after this position, once, with the latest last."""
        leases = []
        for lease in reversed(self._changed_at):
            if self._changed_at[lease] <= position:
                break
            leases.append(lease)
        leases.reverse()
        return leases
