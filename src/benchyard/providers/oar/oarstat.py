"""Reading OAR 2 and OAR 3: their JSON, their clock, and what a job's record means."""

import datetime
import json
import re
import time
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchyard.providers.base import Job, SchedulerUnreachableError, State, Verdict
from benchyard.providers.front_end import FrontEnd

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
class Clock:
    """The front end's time. `ahead_s` is how far it is ahead of this machine's."""

    zone: datetime.tzinfo
    ahead_s: float = 0.0

    @classmethod
    async def read(cls, shell: FrontEnd) -> "Clock":
        done = await shell.run(["sh", "-c", "date '+%s %z'; readlink /etc/localtime"], env=SYSTEM_TIME)
        found = re.search(r"^(\d+) ([+-]\d{4})$(?:\n.*zoneinfo/(.+))?", done.stdout, re.M)
        if not found:
            raise SchedulerUnreachableError(f"{shell.host}: cannot read the time: {done.words}")
        now = int(found[1])
        zone = datetime.datetime.strptime(found[2], "%z").tzinfo or datetime.UTC
        try:
            # Only a named zone knows the offset of a date beyond the next change to or from summer time.
            named = zoneinfo.ZoneInfo(found[3] or "UTC")
            if datetime.datetime.fromtimestamp(now, named).utcoffset() == zone.utcoffset(None):
                zone = named
        except (KeyError, ValueError, OSError):
            pass
        return cls(zone, now + 0.5 - time.time())

    def now(self) -> int:
        return int(time.time() + self.ahead_s)

    def spell(self, moment: int) -> str:
        return f"{datetime.datetime.fromtimestamp(moment, self.zone):%Y-%m-%d %H:%M:%S}"

    def parse(self, date: str) -> int:
        return int(datetime.datetime.fromisoformat(date).replace(tzinfo=self.zone).timestamp())


async def query(shell: FrontEnd, argv: Sequence[str]) -> Any:
    """What a command prints as JSON. With nothing to list, OAR 2 prints nothing."""
    # While its database is down, OAR waits for it rather than fail.
    done = await shell.run(argv, env=SYSTEM_TIME, timeout_s=120)
    if done.code == 0 and not UNREACHABLE.search(done.stderr):
        if not done.stdout.strip():
            return {}
        if start := re.search(r"^(\{|\[\s*[]{])", done.stdout, re.M):
            try:
                return json.JSONDecoder().raw_decode(done.stdout, start.start())[0]
            except ValueError:
                pass
    raise SchedulerUnreachableError(f"{argv[0]}: {done.words}")


async def records(shell: FrontEnd, *selection: str, prefix: str = "") -> dict[str, Record]:
    """By id, with the hosts of running jobs and the events of ended ones, for which OAR 3 must be asked apart."""
    listed = await query(shell, ["oarstat", "-f", "-J", *selection])
    if not isinstance(listed, dict) or not all(isinstance(each, dict) and "state" in each for each in listed.values()):
        raise SchedulerUnreachableError(f"oarstat: this is not a list of jobs: {json.dumps(listed)[:200]}")
    found = {id: record for id, record in listed.items() if _name(record).startswith(prefix)}

    async def ask(option: str, state: State, key: str) -> dict[str, list[Record]]:
        ids = [id for id, record in found.items() if _STATES.get(record["state"]) == state and key not in record]
        return dict(await query(shell, ["oarstat", "-J", option, *by_id(ids)])) if ids else {}

    for id, resources in (await ask("-p", "running", "assigned_network_address")).items():
        found[id]["assigned_network_address"] = [resource.get("network_address") for resource in resources]
    for id, events in (await ask("-e", "ended", "events")).items():
        found[id]["events"] = events
    return found


def by_id(ids: Sequence[str]) -> list[str]:
    return [word for id in ids for word in ("-j", id)]


def _name(record: Record) -> str:
    return str(record.get("name") or record.get("job_name") or "")


def _moment(record: Record, *keys: str) -> int:
    return next((int(record[key]) for key in keys if int(record.get(key) or 0)), 0)


def started(record: Record) -> int:
    return _moment(record, "startTime", "start_time")


def scheduled(record: Record) -> int:
    """When a job that waits is to start, or 0. An advance reservation has that as its start time."""
    return _moment(record, "scheduledStart", "scheduled_start") or started(record)


def walltime_s(record: Record) -> int:
    """0 if unknown. The message does not follow `oarwalltime`, but OAR 3 may give nothing else."""
    found = re.search(r"\bW=(\d+):(\d+):(\d+)", record.get("message") or "")
    return _moment(record, "walltime") or (int(found[1]) * 3600 + int(found[2]) * 60 + int(found[3]) if found else 0)


def hosts(record: Record) -> tuple[str, ...]:
    # A licence is a resource with no address.
    return tuple(dict.fromkeys(filter(None, record.get("assigned_network_address") or ())))


def job(id: str, record: Record, clock: Clock) -> Job:
    name = _name(record)
    state = _STATES.get(record["state"], "waiting")
    start = started(record)
    if state == "waiting":
        when = f", scheduled to start at {clock.spell(scheduled(record))}" if scheduled(record) else ""
        words = record["state"] + when * (record["state"] == "Waiting")
        return Job(id, name, state, ": ".join(filter(None, [words, _remark(record)])))
    if state == "ended":
        verdict, reason = _ending(record)
        stop = _moment(record, "stopTime", "stop_time")
        usage = {"wall_s": float(stop - start)} if hosts(record) and 0 < start <= stop else {}
        return Job(id, name, state, reason, verdict, hosts=hosts(record), usage=usage)
    left_s = max(0.0, start + walltime_s(record) - clock.now()) if start and walltime_s(record) else None
    reason = record["state"] * (record["state"] != "Running")
    return Job(id, name, state, reason, hosts=hosts(record), left_s=0.0 if reason == "Finishing" else left_s)


def _remark(record: Record) -> str:
    """The job's message, unless that only sums up its request."""
    message = record.get("message") or ""
    return "" if message.startswith("R=") else message.strip()


def _ending(record: Record) -> tuple[Verdict, str]:
    status = record.get("exit_code")
    if record["state"] == "Terminated" and status is not None:
        signal = int(status) & 127
        code = int(status) >> 8
        return "failed" if signal or code else "done", f"signal {signal}" if signal else f"exit code {code}"
    # A change of the wall time is an event of the same type as reaching it.
    events: list[Mapping[str, str]] = [
        event for event in record.get("events") or () if "walltime change" not in event["description"].lower()
    ]
    for pattern, verdict in _EVENTS:
        for event in events:
            if re.fullmatch(pattern, event["type"]):
                return verdict, event["type"] + ": " + re.sub(r"^\[.*?\] ", "", event["description"])
    return "unknown", ": ".join(filter(None, [record["state"], _remark(record)]))
