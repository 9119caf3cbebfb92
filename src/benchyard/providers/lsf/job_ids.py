"""The ids of LSF's jobs: `123`, or `123[4]` in an array."""

import re
from collections.abc import Collection
from typing import NamedTuple


class JobId(NamedTuple):
    """An id in its two parts."""

    number: int
    element: int  # 0 for a job that is no array

    def __str__(self) -> str:
        return f"{self.number}[{self.element}]" if self.element else str(self.number)


def parse(text: str) -> JobId | None:
    """A user may also write 123_4. 0 is no job: to LSF it means all of the user's."""
    found = re.fullmatch(r"([1-9][0-9]*)(?:\[([0-9]+)\]|_([0-9]+))?", text)
    return JobId(int(found[1]), int(found[2] or found[3] or 0)) if found else None


def as_ranges(ids: Collection[str]) -> list[str]:
    """Neighbours are joined, as in `123[1-500]`, to keep the command line short. What is no id is left out."""
    groups: list[list[JobId]] = []
    for job in sorted({job for job in map(parse, ids) if job}):
        if groups and job.element > 1 and groups[-1][-1] == JobId(job.number, job.element - 1):
            groups[-1].append(job)
        else:
            groups.append([job])
    words = []
    for first, *others in groups:
        words.append(f"{first.number}[{first.element}-{others[-1].element}]" if others else str(first))
    return words
