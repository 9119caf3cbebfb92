"""What squeue and sacct say that a job was given. Both have the same figures, as trackable resources (TRES)."""

import re
from typing import NamedTuple

from benchyard.providers.base import Allocation, Job
from benchyard.providers.commands import state_of
from benchyard.providers.slurm import states
from benchyard.providers.slurm.states import NumberedJob

# A size of 0 cuts nothing short.
QUEUE_FORMAT = "--Format=JobArrayID:0|,JobID:0|,State:0|,TimeUsed:0|,tres-alloc:0|,RestartCnt:0"
HISTORY_OPTIONS = (
    *("--noheader", "--parsable2", "--allocations", "--duplicates"),
    "--format=JobID,JobIDRaw,State,Elapsed,AllocTRES",
)


class _Row(NamedTuple):
    """One start of a job."""

    id: str
    number: str
    state: str
    elapsed: str
    tres: str


class QueuedStart(NamedTuple):
    """The last start of a job that squeue still knows."""

    start: NumberedJob
    restarts: int


def queued_starts(text: str) -> list[QueuedStart]:
    found = []
    for *columns, restarts in states.rows(text, len(_Row._fields) + 1):
        found += [QueuedStart(start, int(restarts)) for start in _starts(_Row(*columns))]
    return found


def accounted_starts(text: str) -> list[NumberedJob]:
    """Each job's are in the order in which they happened."""
    found = []
    for columns in states.rows(text, len(_Row._fields)):
        found += _starts(_Row(*columns))
    return found


def _starts(row: _Row) -> list[NumberedJob]:
    word = row.state.partition(" ")[0]
    # The clock has stopped for a job that is COMPLETING, though it may take long to leave its nodes.
    state = "ended" if word in ("COMPLETING", "REQUEUED") else state_of(states.STATES, word)
    counts = {name: int(count) for name, count in re.findall(r"([^,=]+)=([0-9]+)(?=,|$)", row.tres)}
    # A site counts GPUs only if it lists them in AccountingStorageTRES. So where there are none, that may mean either.
    allocation = Allocation(states.seconds(row.elapsed), counts.get("node"), counts.get("cpu"), _gpus(counts))
    return states.elements(row.number, Job(row.id, "", state, allocation=allocation))


def _gpus(counts: dict[str, int]) -> int | None:
    by_model = [count for name, count in counts.items() if name.startswith("gres/gpu:")]
    return counts.get("gres/gpu", sum(by_model) or None)
