"""Asking `bjobs`, and what its records mean."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence

from benchyard.providers.base import Allocation, Hopeless, Job, SchedulerUnreachableError, State
from benchyard.providers.commands import state_of
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.lsf import reports
from benchyard.providers.lsf.job_ids import JobId
from benchyard.providers.lsf.queues import ONE_TRY

_FIELDS = "jobid jobindex job_name stat exit_code exit_reason pend_reason exec_host run_time runtimelimit max_mem"
_SUCCESSES = ("DONE", "POST_DONE", "PDONE")
_STATES: dict[str, State] = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV"), "waiting"),
    **dict.fromkeys(("RUN", "UNKWN"), "running"),
    **dict.fromkeys(("USUSP", "SSUSP"), "suspended"),
    **dict.fromkeys((*_SUCCESSES, "EXIT", "POST_ERR", "PERR", "ZOMBI"), "ended"),
}
# Most reasons, such as "Not enough hosts to meet the job's spanning requirement", are also given on a busy cluster.
NO_SUITABLE_HOSTS = "There are no suitable hosts for the job"
_HOPELESS: dict[str, Hopeless] = {
    NO_SUITABLE_HOSTS: "size",
    r"Job no longer satisfies \w+ (PROC|TASK)LIMIT configuration": "size",
    r"Dependency condition invalid or never satisfied": "request",
}
_UNREACHABLE = re.compile(
    r"LSF is down|Please wait|still trying|not responding|Cannot connect|Failed in an LSF library call|timed? ?out\b"
    r"|Failed in sending|Internal library error|XDR|daemon internal error|System call failed",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"^(Job <.*> is not found|No (\w+ )?job found)", re.MULTILINE)


def is_unreachable(result: CommandResult) -> bool:
    """Whether any of LSF's commands got no answer. Its last line decides, since an answer may follow complaints."""
    last_line = (result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2]
    # A name before the words, as of a queue called "timeout", does not count.
    return result.code is None or bool(_UNREACHABLE.search(re.sub(r"^\S+: ", "", last_line)))


async def query(front: FrontEnd, selection: Sequence[str]) -> list[Job]:
    """The exit status of bjobs is a site's setting, and tells nothing."""
    result = await front.run(["bjobs", "-a", "-json", "-o", _FIELDS, *selection], env=ONE_TRY)
    start = re.search(r'\{\s*"COMMAND"', result.stdout)
    if not start and _NOT_FOUND.search(f"{result.stdout}\n{result.stderr}") and not is_unreachable(result):
        return []
    try:
        document, _ = json.JSONDecoder(strict=False).raw_decode(result.stdout, start.start() if start else 0)
        records = document["RECORDS"]
        if not records and result.code != 0 and is_unreachable(result):
            raise SchedulerUnreachableError(f"bjobs: {result.words}")
        return [_job(record) for record in records if not _NOT_FOUND.match(record.get("ERROR", ""))]
    except (ValueError, KeyError, TypeError):
        raise SchedulerUnreachableError(f"bjobs: {result.words}") from None


def _job(record: Mapping[str, str]) -> Job:
    fields = dict.fromkeys(_FIELDS.upper().split(), "")
    fields |= {name: value.strip() for name, value in record.items() if value != "-"}
    stat = record["STAT"]
    job_id = JobId(int(fields["JOBID"]), int(fields["JOBINDEX"] or 0))
    name = fields["JOB_NAME"].partition("[")[0]
    job = Job(str(job_id), name, state_of(_STATES, stat), hosts=reports.hosts(fields["EXEC_HOST"]))
    if job.state == "waiting":
        reason = fields["PEND_REASON"].rstrip("; ")
        if not reason and stat != "PEND":
            reason = stat
        return dataclasses.replace(job, reason=reason, hopeless=_hopeless(reason))
    wall_s = reports.seconds(fields["RUN_TIME"])
    job = dataclasses.replace(job, allocation=Allocation(wall_s, cores=reports.slots(fields["EXEC_HOST"])))
    if job.state != "ended":
        left_s = _left_s(fields["RUNTIMELIMIT"], wall_s)
        return dataclasses.replace(job, reason="" if stat == "RUN" else stat, left_s=left_s)
    if stat == "ZOMBI":
        return dataclasses.replace(job, reason=stat, verdict="node")
    # A job that failed with no exit code, or with 0, was ended in some other way.
    exit_code = int(fields["EXIT_CODE"] or 0) or None
    if stat in _SUCCESSES:
        exit_code = 0
    ending = reports.ExitStatus(exit_code, cause=fields["EXIT_REASON"])
    usage = reports.usage(wall_s, reports.size_bytes(fields["MAX_MEM"]))
    return dataclasses.replace(job, reason=ending.reason, verdict=ending.verdict, usage=usage)


def _hopeless(reason: str) -> Hopeless | None:
    for pattern, hopeless in _HOPELESS.items():
        if re.fullmatch(pattern, reason):
            return hopeless
    return None


def _left_s(limit: str, wall_s: float | None) -> float | None:
    """Not from TIME_LEFT, which has whole minutes and may be a mere estimate."""
    minutes = re.fullmatch(r"(\d+(?:\.\d+)?)(?: min)?(?:/.*)?", limit)
    limit_s = float(minutes[1]) * 60 if minutes else reports.seconds(limit)
    if not limit_s or wall_s is None:
        return None
    return max(0.0, limit_s - wall_s)
