"""IBM Spectrum LSF 10.1, from fix pack 9. A job's id is `123`, or `123[4]` in an array."""

import dataclasses
import itertools
import json
import math
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from benchyard.errors import SiteError
from benchyard.providers.base import (
    DEFAULT_ARRAY_LIMIT,
    ArrayLimitError,
    Job,
    JobEnvironment,
    JobRequest,
    QueueFullError,
    Scheduler,
    SchedulerUnreachableError,
    State,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.lsf import queues
from benchyard.providers.lsf import reports as lsf_reports
from benchyard.providers.lsf.queues import ONE_TRY

# Less than the minute for which bsub sleeps at the cap on pending jobs.
_SUBMIT_TIMEOUT_S = 50
_REPORT_BYTES = 1 << 16
# All of a busy site's event logs take many minutes to read.
_EVENT_LOGS = 5
# These hide bsub's reply, make it wait for the job, or drop the job's report.
_PREFERENCES = ("BSUB_QUIET", "BSUB_QUIET2", "BSUB_STDERR", "BSUB_BLOCK", "LSB_JOB_REPORT_MAIL")
# Not all of LSB_*, which also has the user's default queue and project.
_OF_A_JOB = re.compile(
    r"LSB_(JOB[A-Z]\w*|BATCH_JID|(MCPU_)?HOSTS|DJOB_\w+|QUEUE|(OUTPUT|ERROR)FILE|(AFFINITY|RANK)_HOSTFILE|BIND_\w+"
    r"|MAX_NUM_PROCESSORS|INTERACTIVE)|LS_(JOBPID|SUBCWD)"
)

_FIELDS = "jobid jobindex job_name stat exit_code exit_reason pend_reason exec_host run_time runtimelimit max_mem"
_SUCCESSES = ("DONE", "POST_DONE", "PDONE")
_STATES: dict[str, State] = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV"), "waiting"),
    **dict.fromkeys(("RUN", "UNKWN"), "running"),
    **dict.fromkeys(("USUSP", "SSUSP"), "suspended"),
    **dict.fromkeys((*_SUCCESSES, "EXIT", "POST_ERR", "PERR", "ZOMBI"), "ended"),
}
# Most reasons, such as "Not enough hosts to meet the job's spanning requirement", are also given on a busy cluster.
_NO_SUITABLE_HOSTS = "There are no suitable hosts for the job"
_HOPELESS: dict[str, Literal["size", "request"]] = {
    _NO_SUITABLE_HOSTS: "size",
    r"Job no longer satisfies \w+ (PROC|TASK)LIMIT configuration": "size",
    r"Dependency condition invalid or never satisfied": "request",
}

_OUT_OF_TOUCH = re.compile(
    r"LSF is down|Please wait|still trying|not responding|Cannot connect|Failed in an LSF library call|timed? ?out\b"
    r"|Failed in sending|Internal library error|XDR|daemon internal error|System call failed",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"^(Job <.*> is not found|No (\w+ )?job found)", re.MULTILINE)
_KILLED = re.compile(r"is being \w+|already finished|No matching job found|is not found|in progress")
_REFUSALS: dict[str, type[SiteError]] = {
    r"Pending job threshold reached": QueueFullError,
    r"Job array index too large": ArrayLimitError,
    r"Too many (processors|tasks) requested|(MEM|PROC|TASK)LIMIT: Cannot exceed": TooBigError,
}


class Lsf(Scheduler):
    inside = JobEnvironment(
        id="$LSB_JOBID$([ ${LSB_JOBINDEX:-0} = 0 ] || printf '[%s]' $LSB_JOBINDEX)",
        hosts="$(printf '%s %.0s' $LSB_MCPU_HOSTS)",
        cpus="$(set -- $LSB_MCPU_HOSTS; echo ${2-})",
        launcher=("blaunch", "{host}"),
        variables={
            "I_MPI_HYDRA_BOOTSTRAP": "lsf",
            "HYDRA_LAUNCHER": "lsf",
            # An Open MPI that was built for LSF ignores these. Any other would use ssh, and escape the job.
            "OMPI_MCA_plm_rsh_agent": "blaunch",
            "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
            "PRTE_MCA_plm_ssh_agent": "blaunch",
            "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        },
        shares="$LSB_MCPU_HOSTS",
    )
    patience = 4

    def command(self, submission: Submission) -> list[str]:
        self._refuse(submission.request, r"-J|-K|-I[a-zA-Z]*")
        name = submission.name
        folder = submission.folder
        request = submission.request
        if submission.count > 1:
            name += f"[1-{submission.count}]" + f"%{submission.throttle}" * (0 < submission.throttle < submission.count)
        # LSF has no escape for %, and hands the path to sites' shell scripts. A bare name is in bsub's own folder.
        output = f"{folder}/" * bool(re.fullmatch(r"[\w/.+-]+", folder)) + "%J.%I.out"
        # A site can give jobs another folder to start in, and a host that lacks this one falls back on /tmp.
        script = f"cd {shlex.quote(folder)} && {shlex.join([submission.script, *submission.arguments])}"
        return ["bsub", "-J", name, "-o", output, "-rn", *_options(request), *request.options, script]

    async def submit(self, shell: FrontEnd, submission: Submission, secrets: Mapping[str, str]) -> list[str]:
        unset = dict.fromkeys([*_PREFERENCES, *filter(_OF_A_JOB.fullmatch, shell.environment)])
        env = {**unset, **secrets, **ONE_TRY}
        done = await shell.run(self.command(submission), env=env, folder=submission.folder, timeout_s=_SUBMIT_TIMEOUT_S)
        numbers = re.findall(r"Job <(\d+)> is submitted to", f"{done.stderr}\n{done.stdout}")
        if not numbers:
            raise _refusal(done)(f"bsub: {done.words}")
        if submission.count == 1:
            return [numbers[-1]]
        return [f"{numbers[-1]}[{index}]" for index in range(1, submission.count + 1)]

    async def poll(self, shell: FrontEnd, prefix: str) -> list[Job]:
        jobs = await _bjobs(shell, ["-J", f"{prefix}*"] if prefix else [])
        return await _excuse_dead_queues(shell, [job for job in jobs if job.name.startswith(prefix)])

    async def look_up(self, shell: FrontEnd, ids: Collection[str]) -> list[Job]:
        wanted = {_id(*parts): job for job in ids if (parts := _parts(job))}
        if not wanted:
            return []
        found = {job.id: job for job in await _bjobs(shell, _ranges(wanted))}
        if forgotten := wanted.keys() - found.keys():
            done = await shell.run(["bhist", "-l", "-n", str(_EVENT_LOGS), *_ranges(forgotten)], env=ONE_TRY)
            ended = lsf_reports.history(done.stdout)
            # Other failures are lasting: some sites keep the event log from their users.
            if done.code is None or (not ended and _is_out_of_touch(done)):
                raise SchedulerUnreachableError(f"bhist: {done.words}")
            found = {job.id: job for job in ended} | found
        return [dataclasses.replace(found[own], id=given) for own, given in wanted.items() if own in found]

    async def cancel(self, shell: FrontEnd, ids: Collection[str]) -> None:
        if not (words := _ranges(ids)):
            return
        done = await shell.run(["bkill", *words], env=ONE_TRY)
        if done.code == 0:
            return
        # One job that is over makes the exit status that of a failure, so only the words can tell.
        lines = done.stderr.strip().splitlines()
        about_jobs = [line for line in lines if line.startswith("Job <")]
        if done.code is None or not about_jobs or _is_out_of_touch(done) or not all(map(_KILLED.search, about_jobs)):
            raise SchedulerUnreachableError(f"bkill: {done.words}")

    def output(self, folder: str, job: str) -> str:
        number, index = _parts(job) or (0, 0)
        return f"{folder}/{number}.{index}.out"

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        if (current := self.current(environment)) and _parts(current) == _parts(job.id):
            return ["blaunch", host]
        return ["ssh", "-o", "BatchMode=yes", host]

    def current(self, environment: Mapping[str, str]) -> str | None:
        parts = _parts(f"{environment.get('LSB_JOBID')}[{environment.get('LSB_JOBINDEX') or 0}]")
        return _id(*parts) if parts else None

    async def array_limit(self, shell: FrontEnd) -> int:
        done = await shell.run(["bparams", "-a"], env=ONE_TRY)
        if found := re.search(r"^\s*MAX_JOB_ARRAY_SIZE *= *([1-9]\d*)", done.stdout, re.MULTILINE):
            return int(found[1])
        if done.code != 0 and _is_out_of_touch(done):
            raise SchedulerUnreachableError(f"bparams: {done.words}")
        return DEFAULT_ARRAY_LIMIT

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        return "-W" in options

    async def walltime_limits_s(self, shell: FrontEnd, refusal: str) -> list[float]:
        return await queues.run_limits_s(shell)

    async def peek(self, shell: FrontEnd, folder: str, jobs: Collection[Job]) -> list[Job]:
        paths = {self.output(folder, job.id): job for job in jobs}
        ended = []
        for path, text in (await shell.read(paths, _REPORT_BYTES)).items():
            job = paths[path]
            reports = lsf_reports.reports(text, paths[path].id)
            if reports and (last := reports[-1]).final:
                usage = _usage(last.wall_s, last.max_rss_bytes)
                ending = last.ending
                hosts = last.hosts or job.hosts
                ended.append(Job(job.id, job.name, "ended", ending.reason, ending.verdict, hosts=hosts, usage=usage))
        return ended


def _options(request: JobRequest) -> list[str]:
    each = max(request.cpus, request.ranks, 1)
    most = max(request.nodes, request.most_nodes)
    words = ["-n", f"{(request.nodes or 1) * each}" + f",{most * each}" * (most > request.nodes)]
    sections = []
    # LSF refuses a second span.
    if most * each > 1 and not any("span[" in option for option in request.options):
        sections.append("span[hosts=1]" if most == 1 else f"span[ptile={each}]")
    reserved = [f"{name}={count}" for name, count in request.licences]
    if megabytes := math.ceil(request.memory_bytes / (1 << 20)):
        # Sites differ on the unit of a bare number, and on whether memory is reserved for each slot.
        reserved.insert(0, f"mem={megabytes}MB" + "/host" * (each > 1))
        # Some sites hold the sum over all hosts against the limit.
        words += ["-M", f"{megabytes * most}MB"]
    if reserved:
        sections.append(f"rusage[{':'.join(reserved)}]")
    optional = {
        "-R": " ".join(sections),
        "-gpu": request.gpus and f"num={request.gpus if request.nodes else '1/task'}:j_exclusive=yes",
        "-q": request.queue,
        "-P": request.account,
        "-W": request.walltime_s and math.ceil(request.walltime_s / 60),
    }
    words += [word for option, value in optional.items() if value for word in (option, str(value))]
    return words + ["-x"] * request.exclusive


def _refusal(done: CommandResult) -> type[SiteError]:
    said = f"{done.stdout}\n{done.stderr}".strip()
    last = said.rpartition("\n")[2]
    if done.code is None:
        asleep = re.search(r"Pending job threshold reached\. Retrying in (\d+) seconds", last)
        return QueueFullError if asleep and int(asleep[1]) > _SUBMIT_TIMEOUT_S else SchedulerUnreachableError
    # bsub also says "Job not submitted" when it is only LSF's answer that was lost.
    if done.code <= 0 or _is_out_of_touch(done):
        return SchedulerUnreachableError
    for pattern, error in _REFUSALS.items():
        if re.search(pattern, said):
            return error
    refused = re.search(r"Job not submitted|^Usage:|(illegal|invalid) option", said, re.IGNORECASE | re.MULTILINE)
    return SubmitRejectedError if refused else SchedulerUnreachableError


def _is_out_of_touch(done: CommandResult) -> bool:
    """By its last words, since an answer may follow complaints. A name before them, as of a queue, does not count."""
    last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
    return done.code is None or bool(_OUT_OF_TOUCH.search(re.sub(r"^\S+: ", "", last)))


async def _bjobs(shell: FrontEnd, selection: Sequence[str]) -> list[Job]:
    """Its exit status is a site's setting, and tells nothing."""
    done = await shell.run(["bjobs", "-a", "-json", "-o", _FIELDS, *selection], env=ONE_TRY)
    start = re.search(r'\{\s*"COMMAND"', done.stdout)
    if not start and _NOT_FOUND.search(f"{done.stdout}\n{done.stderr}") and not _is_out_of_touch(done):
        return []
    try:
        records = json.JSONDecoder(strict=False).raw_decode(done.stdout, start.start() if start else 0)[0]["RECORDS"]
        if not records and done.code != 0 and _is_out_of_touch(done):
            raise SchedulerUnreachableError(f"bjobs: {done.words}")
        return [_job(record) for record in records if not _NOT_FOUND.match(record.get("ERROR", ""))]
    except (ValueError, KeyError, TypeError):
        raise SchedulerUnreachableError(f"bjobs: {done.words}") from None


async def _excuse_dead_queues(shell: FrontEnd, jobs: list[Job]) -> list[Job]:
    """A job that finds no suitable host is not hopeless while none of its queue's hosts is in use."""
    unsuited = {job.name: job.id for job in jobs if job.reason == _NO_SUITABLE_HOSTS}  # one of each submission
    excused = set()
    for name, job_id in unsuited.items():
        queue = (await shell.output(["bjobs", "-noheader", "-o", "queue", job_id], env=ONE_TRY)).split()
        if len(queue) == 1 and await queues.is_out_of_use(shell, queue[0]):
            excused.add(name)
    return [dataclasses.replace(job, hopeless=None) if job.name in excused else job for job in jobs]


def _job(record: Mapping[str, str]) -> Job:
    fields = dict.fromkeys(_FIELDS.upper().split(), "") | {k: v.strip() for k, v in record.items() if v != "-"}
    stat = record["STAT"]
    job = Job(
        _id(int(fields["JOBID"]), int(fields["JOBINDEX"] or 0)),
        fields["JOB_NAME"].partition("[")[0],
        _STATES.get(stat, "waiting"),
        hosts=lsf_reports.hosts(fields["EXEC_HOST"]),
    )
    if job.state == "waiting":
        reason = fields["PEND_REASON"].rstrip("; ")
        hopeless = next((kind for pattern, kind in _HOPELESS.items() if re.fullmatch(pattern, reason)), None)
        return dataclasses.replace(job, reason=reason or stat * (stat != "PEND"), hopeless=hopeless)
    wall_s = lsf_reports.seconds(fields["RUN_TIME"])
    if job.state != "ended":
        # Not TIME_LEFT, which has whole minutes and may be a mere estimate.
        minutes = re.fullmatch(r"(\d+(?:\.\d+)?)(?: min)?(?:/.*)?", fields["RUNTIMELIMIT"])
        limit_s = float(minutes[1]) * 60 if minutes else lsf_reports.seconds(fields["RUNTIMELIMIT"])
        left_s = max(0.0, limit_s - wall_s) if limit_s and wall_s is not None else None
        return dataclasses.replace(job, reason=stat * (stat != "RUN"), left_s=left_s)
    if stat == "ZOMBI":
        return dataclasses.replace(job, reason=stat, verdict="node")
    code = 0 if stat in _SUCCESSES else int(fields["EXIT_CODE"] or 0) or None
    ending = lsf_reports.Ending(code, cause=fields["EXIT_REASON"])
    usage = _usage(wall_s, lsf_reports.size_bytes(fields["MAX_MEM"]))
    return dataclasses.replace(job, reason=ending.reason, verdict=ending.verdict, usage=usage)


def _usage(wall_s: float | None, max_rss_bytes: float | None) -> dict[str, float]:
    return {name: value for name, value in (("wall_s", wall_s), ("max_rss_bytes", max_rss_bytes)) if value is not None}


def _parts(job: str) -> tuple[int, int] | None:
    """The number and the index. 0 is no job: to LSF it means all of the user's."""
    found = re.fullmatch(r"([1-9][0-9]*)(?:\[([0-9]+)\]|_([0-9]+))?", job)
    return (int(found[1]), int(found[2] or found[3] or 0)) if found else None


def _id(number: int, index: int) -> str:
    return f"{number}[{index}]" if index else str(number)


def _ranges(ids: Collection[str]) -> list[str]:
    """Neighbours are joined, as in `123[1-500]`, to keep the command line short."""
    words = []
    jobs = sorted({parts for job in ids if (parts := _parts(job))})
    for _, group in itertools.groupby(enumerate(jobs), lambda at: (at[1][0], at[1][1] > 0, at[1][1] - at[0])):
        (number, first), *rest = (parts for _, parts in group)
        words.append(f"{number}[{first}-{rest[-1][1]}]" if rest else _id(number, first))
    return words
