"""What the lines of squeue and sacct mean. A job's id is `123`, or `123_4` in an array."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from benchyard.providers.base import Hopeless, Job, State, Verdict
from benchyard.providers.commands import state_of
from benchyard.text import hostlist, quantities

_VERDICTS: dict[str, Verdict] = {
    "COMPLETED": "done",
    "FAILED": "failed",
    "SPECIAL_EXIT": "failed",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "oom",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node",
    "BOOT_FAIL": "node",
    "LAUNCH_FAILED": "node",
    "CANCELLED": "cancelled",
    "REVOKED": "unknown",
}
STATES: dict[str, State] = {
    **dict.fromkeys(("RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"), "running"),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), "suspended"),
    **dict.fromkeys(_VERDICTS, "ended"),
}
# COMPLETING covers the true state, for long if a node has died. Only some endings show in the reason meanwhile.
_COMPLETING = {"TimeLimit": "TIMEOUT", "NodeDown": "NODE_FAIL", "OutOfMemory": "OUT_OF_MEMORY", "BeginTime": "PENDING"}
# The reasons of a job that can never start: for its size, and for anything else.
TOO_BIG = r"PartitionConfig|PartitionNodeLimit|BadConstraints|MaxMemPerLimit|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"
BAD_REQUEST = (
    r"PartitionTimeLimit|\w+Max(WallDuration|\w+Minutes)PerJob(Limit)?|QOSMin\w+|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|DependencyNeverSatisfied"
)
_MOST_ELEMENTS = 50_000  # far more than an array of ours has

QUEUE_FORMAT = "--format=%i|%A|%T|%N|%M|%L|%P|%r|%j"
ACCOUNTING_FORMAT = "--format=JobID,JobIDRaw,State,NodeList,Elapsed,MaxRSS,JobName"


class QueueRow(NamedTuple):
    """A line of squeue, in QUEUE_FORMAT."""

    id: str
    number: str  # the job's own, which differs from its id for an array's element
    state: str
    hosts: str
    time_used: str
    time_left: str
    partitions: str
    reason: str
    name: str


class _AccountingRow(NamedTuple):
    """A line of sacct, in ACCOUNTING_FORMAT. A step of a job has a dot in its id."""

    id: str
    number: str
    state: str
    hosts: str
    time_used: str
    max_rss: str
    name: str


class NumberedJob(NamedTuple):
    """A job with its own number, by which a user may also name an array's element."""

    number: str
    job: Job


def rows(text: str, width: int) -> list[list[str]]:
    """Leaves out a site's banners and the CLUSTER: line. The last column may have any character."""
    found = [line.split("|", width - 1) for line in text.split("\n") if line[:1].isdigit()]
    return [row for row in found if len(row) == width]


def queue_rows(text: str) -> list[QueueRow]:
    return [QueueRow(*row) for row in rows(text, len(QueueRow._fields))]


def seconds(text: str) -> float | None:
    """None for words such as UNLIMITED. Below an hour, squeue leaves the hours out."""
    total = quantities.clock_s(f"0:{text}" if text.count(":") == 1 else text)
    return None if total is None else float(total)


def queued_job(row: QueueRow) -> Job:
    if row.state == "REVOKED":
        return Job(row.id, row.name, "running", "on another cluster of the federation", elsewhere=True)
    if row.state == "COMPLETING":
        row = row._replace(state=_COMPLETING.get(row.reason, row.state), time_left="0:00")
    job = _job(row, "" if row.reason == "None" else row.reason)
    if job.state == "running":
        return dataclasses.replace(job, left_s=seconds(row.time_left))
    # The reason may be about only one of several partitions.
    if "," in row.partitions and "Dependency" not in row.reason:
        return dataclasses.replace(job, hopeless=None)
    return job


def accounted_jobs(text: str) -> Iterator[NumberedJob]:
    """From what sacct prints. They all count as ended."""
    found = [_AccountingRow(*row) for row in rows(text, len(_AccountingRow._fields))]
    peak_bytes: dict[str, float] = {}
    for row in found:
        if size := re.fullmatch(r"([0-9.]+)([KMGT]?)", row.max_rss):
            owner = row.id.partition(".")[0]
            size_bytes = float(size[1]) * 1024 ** " KMGT".index(size[2] or " ")
            peak_bytes[owner] = max(peak_bytes.get(owner, 0), size_bytes)
    for row in found:
        if "." in row.id:
            continue
        job = _job(row, "")
        usage = dict(job.usage)
        if peak_bytes.get(row.id):
            usage["max_rss_bytes"] = peak_bytes[row.id]
        # Accounting can say RUNNING or REQUEUED for ever, of a job that has left the queue.
        yield from elements(row.number, dataclasses.replace(job, state="ended", usage=usage))


def elements(number: str, job: Job) -> list[NumberedJob]:
    """The jobs of one line. Elements that never started share a line, with an id such as 9_[2-5,8%2]."""
    array, bracket, indices = job.id.partition("_[")
    if not bracket:
        return [NumberedJob(number, job)]
    ranges = []
    for first, last, step in re.findall(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?", indices.partition("%")[0]):
        ranges.append(range(int(first), int(last or first) + 1, int(step or 1)))
    all_indices = itertools.islice(itertools.chain.from_iterable(ranges), _MOST_ELEMENTS)
    return [NumberedJob(number, dataclasses.replace(job, id=f"{array}_{index}")) for index in all_indices]


def _job(row: QueueRow | _AccountingRow, reason: str) -> Job:
    hosts = () if row.hosts in ("", "None assigned", "(null)") else tuple(hostlist.expand([row.hosts]))
    word = row.state.partition(" ")[0]  # as in "CANCELLED by 1000"
    state = state_of(STATES, word)
    if state == "ended":
        verdict = _VERDICTS[word]
        wall_s = seconds(row.time_used)
        usage = {"wall_s": wall_s} if hosts and wall_s is not None else {}
        reason = f"{row.state}: {reason}" if reason and verdict == "failed" else row.state
        return Job(row.id, row.name, state, reason, verdict, hosts=hosts, usage=usage)
    if state != "waiting":
        return Job(row.id, row.name, state, "" if word == "RUNNING" else row.state, hosts=hosts)
    hopeless = _hopeless(reason)
    if not reason and word != "PENDING":
        reason = row.state
    return Job(row.id, row.name, state, reason, hopeless=hopeless)


def _hopeless(reason: str) -> Hopeless | None:
    if re.fullmatch(BAD_REQUEST, reason):
        return "request"
    if re.fullmatch(TOO_BIG, reason):
        return "size"
    return None
