"""The points of a campaign before they are expanded."""

import itertools
from collections.abc import Iterable, Iterator

from benchyard.campaign.sweep import Row
from benchyard.model.site import Site


class PointRows:
    """The position of the task, the row and the site of each point. Three lists take less room than a tuple each."""

    def __init__(self) -> None:
        self.tasks: list[int] = []
        self.rows: list[Row] = []
        self.sites: list[Site] = []

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> tuple[int, Row, Site]:
        return self.tasks[position], self.rows[position], self.sites[position]

    def __iter__(self) -> Iterator[tuple[int, Row, Site]]:
        return zip(self.tasks, self.rows, self.sites, strict=True)

    def add(self, task: int, points: Iterable[tuple[Row, Site]]) -> None:
        for row, site in points:
            self.rows.append(row)
            self.sites.append(site)
        self.tasks += [task] * (len(self.rows) - len(self.tasks))

    def forget_from(self, position: int) -> None:
        for column in (self.tasks, self.rows, self.sites):
            del column[position:]

    def by_task(self) -> Iterator[tuple[int, list[Row], list[Site]]]:
        """Each task's position, with the rows and the sites of its points."""
        start = 0
        for task, group in itertools.groupby(self.tasks):
            end = start + len(list(group))
            yield task, self.rows[start:end], self.sites[start:end]
            start = end
