"""The points of a campaign before they are expanded."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

from benchyard.campaign.sweep import Row
from benchyard.model.site import Site


class PointRows:
    """The position of the task, the row and the site of each point. Three lists take less room than a tuple each."""

    def __init__(self) -> None:
        self.tasks: list[int] = []
        self.rows: list[Row] = []
        self.sites: list[Site] = []
        # Every site that a point has had.
        self.sites_by_name: dict[str, Site] = {}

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
            self.sites_by_name[site.name] = site
        self.tasks += [task] * (len(self.rows) - len(self.tasks))

    def add_on_site(self, task: int, rows: Sequence[Row], site: Site) -> None:
        """A quicker `add` of points that have the same site."""
        self.rows += rows
        self.sites += itertools.repeat(site, len(rows))
        self.tasks += itertools.repeat(task, len(rows))
        if rows:
            self.sites_by_name[site.name] = site

    def forget_from(self, position: int) -> None:
        for column in (self.tasks, self.rows, self.sites):
            del column[position:]

    def slices_by_task(self) -> Iterator[tuple[int, slice]]:
        """Each task's position, with those of its points. The points must be in the order of the tasks."""
        start = 0
        while start < len(self):
            task = self.tasks[start]
            end = bisect.bisect_right(self.tasks, task, start)
            yield task, slice(start, end)
            start = end
