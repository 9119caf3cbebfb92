"""Reading OAR 2 and OAR 3: their JSON, their clock, and what a job's record means."""

import datetime
import json
import re
import time
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchyard.providers.base import Allocation, Job, SchedulerUnreachableError, State, Verdict
from benchyard.providers.commands import state_of
from benchyard.providers.front_end import FrontEnd
from benchyard.text import quantities

Record = dict[str, Any]

# OAR's dates are in the machine's zone, whichever the user has chosen.
SYSTEM_TIME = {"TZ": None}
UNREACHABLE = re.compile(r"(?i)(cannot|could not|can't) connect|DB connection error|DBD::|OperationalError")
_STATES: dict[str, State] = {
    **dict.fromkeys(("Running", "Finishing"), "running"),
    **dict.fromkeys(("Suspended", "Resuming"), "suspended"),
    **dict.fromkeys(("Terminated", "Error", "toError"), "ended"),
}
# The first that a job has decides. OAR itself deletes the jobs that it ends, so a deletion comes late in the list.
_EVENTS: tuple[tuple[str, Verdict], ...] = (
    ("BESTEFFORT_KILL", "preempted"),
    ("WALLTIME", "timeout"),
    ("WORKING_DIRECTORY|OUTPUT_FILES|USER_SHELL", "failed"),
    (
        "PING_CHECKER_NODE_SUSPECTED|CPUSET_ERROR|PROLOGUE_ERROR|EXIT_VALUE_OAREXEC|LAUNCHING_OAREXEC_TIMEOUT"
        "|SSH_TRANSFER_TIMEOUT|BAD_HASHTABLE_DUMP|CANNOT_(WRITE|CREATE)_.*|RESERVATION_NO_NODE|EXTERMINATE_JOB",
        "node",
    ),
    ("FRAG_JOB_REQUEST", "cancelled"),
)


@dataclass(frozen=True)
class ClusterClock:
    """The front end's time, in which OAR reads and writes dates."""

    zone: datetime.tzinfo
    ahead_s: float = 0.0  # of this machine's clock

    @classmethod
    async def read(cls, front: FrontEnd) -> "ClusterClock":
        result = await front.run(["sh", "-c", "date '+%s %z'; readlink /etc/localtime"], env=SYSTEM_TIME)
        found = re.search(r"^(\d+) ([+-]\d{4})$(?:\n.*zoneinfo/(.+))?", result.stdout, re.M)
        if not found:
            raise SchedulerUnreachableError(f"{front.host}: cannot read the time: {result.words}")
        now = int(found[1])
        zone = datetime.datetime.strptime(found[2], "%z").tzinfo or datetime.UTC
        try:
            # Only a named zone knows the offset of a date beyond the next change to or from summer time.
            named = zoneinfo.ZoneInfo(found[3] or "UTC")
            if datetime.datetime.fromtimestamp(now, named).utcoffset() == zone.utcoffset(None):
                zone = named
        except (KeyError, ValueError, OSError):
            pass
        # `date` rounds down to the second.
        return cls(zone, now + 0.5 - time.time())

    def now(self) -> int:
        return int(time.time() + self.ahead_s)

    def spell(self, moment: int) -> str:
        return f"{datetime.datetime.fromtimestamp(moment, self.zone):%Y-%m-%d %H:%M:%S}"

    def parse(self, date: str) -> int:
        return int(datetime.datetime.fromisoformat(date).replace(tzinfo=self.zone).timestamp())


async def query(front: FrontEnd, argv: Sequence[str]) -> Any:
    """What a command prints as JSON. With nothing to list, OAR 2 prints nothing."""
    # While its database is down, OAR waits for it rather than fail.
    result = await front.run(argv, env=SYSTEM_TIME, timeout_s=120)
    if result.code == 0 and not UNREACHABLE.search(result.stderr):
        if not result.stdout.strip():
            return {}
        if start := re.search(r"^(\{|\[\s*[]{])", result.stdout, re.M):
            try:
                return json.JSONDecoder().raw_decode(result.stdout, start.start())[0]
            except ValueError:
                pass
    raise SchedulerUnreachableError(f"{argv[0]}: {result.words}")


async def resources(front: FrontEnd, where: str) -> list[Record]:
    """Those that meet an SQL condition. A resource is mostly one core."""
    listed = await query(front, ["oarnodes", "-J", "--sql", where])
    return list(listed.values() if isinstance(listed, dict) else listed)


async def records(front: FrontEnd, *selection: str, prefix: str = "") -> dict[str, Record]:
    """By id, with the hosts of running jobs and the events of ended ones, for which OAR 3 must be asked apart."""
    listed = await query(front, ["oarstat", "-f", "-J", *selection])
    if not isinstance(listed, dict) or not all(isinstance(job, dict) and "state" in job for job in listed.values()):
        raise SchedulerUnreachableError(f"oarstat: this is not a list of jobs: {json.dumps(listed)[:200]}")
    found = {job_id: record for job_id, record in listed.items() if _name(record).startswith(prefix)}
    without_hosts = _lacking(found, "running", "assigned_network_address")
    for job_id, assigned in (await _details(front, "-p", without_hosts)).items():
        found[job_id]["assigned_network_address"] = [resource.get("network_address") for resource in assigned]
    without_events = _lacking(found, "ended", "events")
    for job_id, events in (await _details(front, "-e", without_events)).items():
        found[job_id]["events"] = events
    return found


def _lacking(found: Mapping[str, Record], state: State, key: str) -> list[str]:
    """The jobs in this state whose records do not have this key."""
    return [job_id for job_id, record in found.items() if _state(record) == state and key not in record]


async def _details(front: FrontEnd, option: str, ids: Sequence[str]) -> dict[str, list[Record]]:
    if not ids:
        return {}
    return dict(await query(front, ["oarstat", "-J", option, *by_id(ids)]))


def by_id(ids: Sequence[str]) -> list[str]:
    """The options that select these jobs."""
    options = []
    for job_id in ids:
        options += ["-j", job_id]
    return options


def _state(record: Record) -> State:
    return state_of(_STATES, record["state"])


def _name(record: Record) -> str:
    return str(record.get("name") or record.get("job_name") or "")


def _number(record: Record, *keys: str) -> int:
    """The first of these that is set, or 0. OAR 2 and OAR 3 name their fields differently."""
    for key in keys:
        if number := int(record.get(key) or 0):
            return number
    return 0


def started(record: Record) -> int:
    return _number(record, "startTime", "start_time")


def scheduled(record: Record) -> int:
    """When a job that waits is to start, or 0. An advance reservation has that as its start time."""
    return _number(record, "scheduledStart", "scheduled_start") or started(record)


def walltime_s(record: Record) -> int:
    """0 if unknown. The message does not follow `oarwalltime`, but OAR 3 may give nothing else."""
    if given_s := _number(record, "walltime"):
        return given_s
    found = re.search(r"\bW=(\d+):(\d+):(\d+)", record.get("message") or "")
    if not found:
        return 0
    return int(quantities.clock_s("{}:{:0>2}:{:0>2}".format(*found.groups())) or 0)


def hosts(record: Record) -> tuple[str, ...]:
    # A licence is a resource with no address.
    return tuple(dict.fromkeys(filter(None, record.get("assigned_network_address") or ())))


def job(job_id: str, record: Record, clock: ClusterClock) -> Job:
    name = _name(record)
    state = _state(record)
    start = started(record)
    if state == "waiting":
        reason = record["state"]
        if reason == "Waiting" and scheduled(record):
            reason += f", scheduled to start at {clock.spell(scheduled(record))}"
        return Job(job_id, name, state, _with_message(reason, record), is_starting=reason == "Launching")
    if state == "ended":
        verdict, reason = _ending(record)
        stop = _number(record, "stopTime", "stop_time")
        usage = {"wall_s": float(stop - start)} if hosts(record) and 0 < start <= stop else {}
        return Job(
            job_id,
            name,
            state,
            reason,
            verdict,
            hosts=hosts(record),
            usage=usage,
            allocation=Allocation(cores=_cores(record)),
        )
    left_s = None
    if record["state"] == "Finishing":
        left_s = 0.0
    elif start and walltime_s(record):
        left_s = max(0.0, start + walltime_s(record) - clock.now())
    reason = "" if record["state"] == "Running" else record["state"]
    allocation = Allocation(max(0, clock.now() - start) if start else None, cores=_cores(record))
    return Job(job_id, name, state, reason, hosts=hosts(record), left_s=left_s, allocation=allocation)


def _cores(record: Record) -> int | None:
    """A resource is mostly one core. OAR 3 may not list them."""
    return len(record.get("assigned_resources") or ()) or None


def _with_message(reason: str, record: Record) -> str:
    """Adds the job's message, unless that only sums up its request."""
    message = record.get("message") or ""
    if message.startswith("R="):
        return reason
    return ": ".join(filter(None, [reason, message.strip()]))


def _ending(record: Record) -> tuple[Verdict, str]:
    """The verdict, and the reason."""
    wait_status = record.get("exit_code")
    if record["state"] == "Terminated" and wait_status is not None:
        if signal := int(wait_status) & 127:
            return "failed", f"signal {signal}"
        code = int(wait_status) >> 8
        return ("failed" if code else "done"), f"exit code {code}"
    # A change of the wall time is an event of the same type as reaching it.
    events: list[Mapping[str, str]] = [
        event for event in record.get("events") or () if "walltime change" not in event["description"].lower()
    ]
    for pattern, verdict in _EVENTS:
        for event in events:
            if re.fullmatch(pattern, event["type"]):
                return verdict, event["type"] + ": " + re.sub(r"^\[.*?\] ", "", event["description"])
    return "unknown", _with_message(record["state"], record)
