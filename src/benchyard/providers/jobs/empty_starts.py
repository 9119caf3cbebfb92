"""Counts jobs, pods or agents that end without doing any work, so that a broken site is not tried without end."""


class EmptyStarts:
    """The empty starts in a row, and whether they are too many.

    Once anything has worked, the site is known to be sound, and `limit_after_work` may allow more.
    """

    def __init__(self, limit: int, limit_after_work: int | None = None) -> None:
        self.count = 0
        self._limit = limit
        self._limit_after_work = limit_after_work or limit

    @property
    def too_many(self) -> bool:
        return self.count >= self._limit

    def add(self) -> bool:
        """Count one more. Returns whether there are now too many."""
        self.count += 1
        return self.too_many

    def worked(self) -> None:
        self.count = 0
        self._limit = self._limit_after_work
