"""PBS Professional and OpenPBS, from version 18, with or without job history. Torque is refused."""

import dataclasses
import math
import re
import shlex
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated

from benchyard.model.host_states import HostState
from benchyard.model.site import SettingError, Site
from benchyard.providers import base
from benchyard.providers.abilities import (
    Arrays,
    Attachable,
    Dependencies,
    Inventory,
    NamedHosts,
    ReadsScripts,
    WalltimeLimits,
)
from benchyard.providers.base import Job, JobRequest, NodeSize, Submission, SubmitRejectedError
from benchyard.providers.commands import CommandScheduler, ErrorPatterns, state_of
from benchyard.providers.front_end import Command, CommandResult, FrontEnd
from benchyard.providers.pbs_directives import PbsSyntax
from benchyard.providers.settings import GPU_RESOURCE, SchedulerSettings
from benchyard.text.quantities import clock_s

# A job's attributes, by names such as Resource_List.walltime.
Attributes = Mapping[str, str]

_ID = re.compile(r"([1-9][0-9]*)(?:\[([0-9]+)\]|_([0-9]+))?(?:\..*)?")
_STATES: dict[str, base.State] = {
    **dict.fromkeys("REM", "running"),
    **dict.fromkeys("SU", "suspended"),
    **dict.fromkeys("FX", "ended"),
}
# The values of Exit_status that PBS sets itself.
_VERDICTS: dict[str, base.Verdict] = {
    "-29": "timeout",
    **dict.fromkeys(("-26", "-27"), "oom"),
    **dict.fromkeys(("-4", "-14", "-20"), "node"),
}
_UNUSABLE = "down|offline|unknown|stale|maintenance|unresolvable"  # in the state of a vnode
_DELETED = "91"  # as a substate
# "Can Never Run" is also said of features that come and go, such as a file system, so only amounts count.
_TOO_BIG = re.compile(r"Can Never Run: .*(\(R: \d|Not enough total nodes)")
_OVER = re.compile(r"Unknown Job Id|Job has finished|Request invalid for (state|finished)|already in progress")
_NO_HISTORY = "not configured to maintain job history"
_REFUSALS: ErrorPatterns = {
    r"(?i)cannot connect|end of file|premature end|communication failure|protocol error|timed? ?out|shutting down": (
        base.SchedulerUnreachableError
    ),
    r"would exceed|Maximum number of jobs": base.QueueFullError,
    r"Array job exceeds": base.ArrayLimitError,
    r"violates queue and/or server resource limits": base.TooBigError,
    r"(?m)^(qsub|usage): ": SubmitRejectedError,
}
# pbsdsh and pbs_tmrsh pass on no input, so we come by ssh, and pbs_attach then makes us a part of the job.
# PBS_NODEFILE is on the first host's own disk. The copy is for runs whose mpirun starts on another.
_ENTER = r"""
quote() { printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"; }
job=$(quote "$PBS_JOBID") nodes=
if [ -f "$PBS_NODEFILE" ] && cp "$PBS_NODEFILE" "$PWD/$PBS_JOBID.$0.hosts"; then
    nodes=PBS_NODEFILE=$(quote "$PWD/$PBS_JOBID.$0.hosts")
fi
attach=$(quote "$(command -v pbs_attach || echo pbs_attach)")
exec ssh -o BatchMode=yes "$0" "$attach" -j "$job" env PBS_JOBID="$job" "$nodes" "$@"
"""


class PbsSettings(SchedulerSettings, frozen=True):
    """The keys of a PBS site."""

    gpu_resource: Annotated[str, GPU_RESOURCE] = "ngpus"

    def check(self, site: Site) -> None:
        super().check(site)
        if self.nodes and self.nodes.least != self.nodes.most:
            raise SettingError("nodes", "a PBS job has a fixed size. Give `nodes` one number.")


class Pbs(
    CommandScheduler[PbsSettings], Arrays, Attachable, Dependencies, Inventory, NamedHosts, ReadsScripts, WalltimeLimits
):
    """Drives qsub, qselect, qstat and qdel. Its ids lack the server's name: 12, or 12[3] in an array."""

    settings_type = PbsSettings
    script_syntax = PbsSyntax()
    job_environment = base.JobEnvironment(
        id="${PBS_JOBID%%.*}",
        hosts='$(cat "$PBS_NODEFILE")',
        cpus="$NCPUS",
        launcher=("sh", "-c", _ENTER, "{host}"),
        shares="""$(awk '{n[$1]++} END {for (host in n) printf "%s %d ", host, n[host]}' "$PBS_NODEFILE")""",
        is_inherited=False,  # `qstat -f` shows a job's environment, and the server stores it
        part_variables=(base.PartVariable("PBS_NODEFILE", "{part.host_file}"),),
    )
    refusals = _REFUSALS

    def __init__(self, site: Site[PbsSettings]) -> None:
        super().__init__(site)
        self._is_known_to_be_pbs = False
        self._has_history = True
        self._servers: dict[str, str] = {}  # by job number: the end of its whole id, such as .server

    async def _check_kind(self, front: FrontEnd) -> None:
        """Torque and Grid Engine have commands of the same names."""
        if self._is_known_to_be_pbs or front.is_recording:
            return
        result = await front.run(["qstat", "--version"])
        if result.code is None or result.code < 0:
            raise base.SchedulerUnreachableError(self.quote("qstat", result))
        if "pbs_version" not in result.stdout + result.stderr:
            advice = "Torque is not supported. For Grid Engine, use `provider: sge`"
            raise SubmitRejectedError(f"qstat is not that of PBS Professional or OpenPBS ({result.words}). {advice}")
        self._is_known_to_be_pbs = True

    async def submit(self, front: FrontEnd, submission: Submission) -> list[str]:
        await self._check_kind(front)
        if submission.after and not front.is_recording:
            # PBS accepts a job that waits for one which it has forgotten, and then deletes it.
            live = [job.id for job in await self.look_up(front, submission.after) if job.state != "ended"]
            submission = dataclasses.replace(submission, after=tuple(live))
        # Secrets stay out of qsub's environment, even if the user's options pass that on.
        result = await front.execute(self.submit_command(front, submission).with_env(dict.fromkeys(submission.secrets)))
        if ids := self.submitted_ids(submission, result):
            return ids
        error = self.refusal(result)
        walltime_s = submission.request.walltime_s or 0
        if error is base.TooBigError:
            if walltime_s > (await self.longest_walltime_s(front, submission.request) or math.inf):
                raise SubmitRejectedError(f"{result.words}: the wall time is longer than the queue allows")
        elif "all possible destinations" in result.words and walltime_s:
            raise SubmitRejectedError(f"{result.words}: no queue takes a job of this size and wall time")
        raise error(result.words)

    def submit_command(self, front: FrontEnd, submission: Submission) -> Command:
        request = submission.request
        base.refuse_options(request, r"-[NJIz].*|(-W)?block=.*")
        base.refuse_own_hosts(request, r"(-l|.*,)?(select|nodes)=.*")
        # Without -f, qsub leaves a process behind. An array must be allowed to run again.
        argv = ["qsub", "-f", "-N", submission.name, "-S", "/bin/sh", "-m", "n", "-j", "oe", "-o", "/dev/null"]
        argv += ["-r", "y", "-J", f"1-{submission.count}"] if submission.count > 1 else ["-r", "n"]
        for name, value in self._resources(request).items():
            if not any(re.search(rf"(^|^-l|,){name}=", option) for option in request.options):
                argv += ["-l", f"{name}={value}"]
        if request.queue:
            argv += ["-q", request.queue]
        if request.account:
            argv += ["-A", request.account]
        if submission.after:
            base.refuse_own_dependency(request, r"(-W|.*,)?depend=.*")
            argv += ["-W", ":".join(["depend=afterany", *map(self._with_server, _whole_jobs(submission.after))])]
        # PBS starts a job in the home folder, and would deliver its output only some time after its end.
        words = shlex.join([submission.script, *submission.arguments])
        script = f'cd {shlex.quote(submission.folder)} && exec {words} >>"{self.job_environment.id}.out" 2>&1\n'
        return Command([*argv, *request.options], stdin=script, folder=submission.folder)

    def _resources(self, request: JobRequest) -> dict[str, str]:
        if request.nodes:
            ranks = max(request.ranks, 1)
            select = f"{request.nodes}:ncpus={max(request.cpus, ranks)}:mpiprocs={ranks}"
        else:
            select = f"{request.cpus}:ncpus=1:mpiprocs=1"
        if request.memory_bytes:
            select += f":mem={math.ceil(request.memory_bytes / (1 << 20))}mb"
        if request.gpus:
            select += f":{self.settings.gpu_resource}={request.gpus if request.nodes else 1}"
        if request.hosts:
            chunk = select.partition(":")[2]
            select = "+".join(f"1:{chunk}:host={host}" for host in request.hosts)
        resources = {"select": select, "place": "scatter" if request.nodes else "free"}
        if request.exclusive:
            resources["place"] += ":exclhost"
        if request.walltime_s:
            minutes, seconds = divmod(math.ceil(request.walltime_s), 60)
            resources["walltime"] = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        return resources | {name: str(count) for name, count in request.licences}

    def submitted_ids(self, submission: Submission, result: CommandResult) -> list[str]:
        numbers = re.findall(r"^([0-9]+)(?:\[\])?\.\S+$", result.stdout, re.MULTILINE)
        if not numbers or submission.count == 1:
            return numbers[-1:]
        return [f"{numbers[-1]}[{index}]" for index in range(1, submission.count + 1)]

    async def list_jobs(self, front: FrontEnd, prefix: str) -> list[Job]:
        """With -u, qstat would print a table and not JSON."""
        await self._check_kind(front)
        ids = re.findall(r"^[0-9]\S*$", await self.query(front, ["qselect", "-u", front.user]), re.MULTILINE)
        return self._jobs(await self._qstat(front, ids)) if ids else []

    async def look_up(self, front: FrontEnd, ids: Collection[str]) -> list[Job]:
        await self._check_kind(front)
        whole = list(map(self._with_server, _whole_jobs(ids)))
        if not whole:
            return []
        if self._has_history:
            result = await self._qstat(front, ["-x", *whole])
            self._has_history = _NO_HISTORY not in result.stderr  # it exits with 0 all the same
        if not self._has_history:
            result = await self._qstat(front, whole)
        found = {job.id: job for job in self._jobs(result)}
        return [dataclasses.replace(job, id=given) for given in ids if (job := found.get(_own_id(given) or ""))]

    async def _qstat(self, front: FrontEnd, words: Sequence[str]) -> CommandResult:
        result = await front.run(["qstat", "-f", "-F", "json", "-t", *words], env={"TZ": "UTC"})  # for its times
        if not _has_worked(result) or '"pbs_version"' not in result.stdout:
            raise base.SchedulerUnreachableError(result.words)
        return result

    def _jobs(self, result: CommandResult) -> list[Job]:
        records = _records(result.stdout)
        jobs = []
        for whole_id, attributes in records.items():
            self._servers[_number(whole_id)] = whole_id[whole_id.index(".") :]
            if job_id := _own_id(whole_id):  # an array's own record has none, but says why its subjobs wait
                array = records.get(re.sub(r"\[\d+\]", "[]", whole_id), {})
                jobs.append(_job(job_id, attributes, array.get("comment", ""), self.settings.gpu_resource))
        return jobs

    def _with_server(self, job_id: str) -> str:
        return job_id + self._servers.get(_number(job_id), "")

    def cancel_command(self, front: FrontEnd, ids: Collection[str]) -> Command | None:
        own_ids = [self._with_server(own) for own in map(_own_id, ids) if own]
        return Command(["qdel", *own_ids]) if own_ids else None

    def has_cancelled(self, result: CommandResult) -> bool:
        return _has_worked(result)

    def quote(self, program: str, result: CommandResult) -> str:
        return f"{program}: {result.words.replace(f'{program}: ', '')}"

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        whole_id = self._with_server(_own_id(job.id) or job.id)
        return ["env", f"PBS_JOBID={whole_id}", "PBS_NODEFILE=", "sh", "-c", _ENTER, host]

    def current_job(self, environment: Mapping[str, str]) -> str | None:
        return _own_id(environment.get("PBS_JOBID", ""))

    def can_throttle(self) -> bool:
        """Only the latest versions have max_run_subjobs."""
        return False

    async def sizes(self, front: FrontEnd, request: JobRequest) -> dict[str, NodeSize]:
        """A host may be made of several vnodes."""
        sizes: dict[str, NodeSize] = {}
        for text in (await self.query(front, ["pbsnodes", "-a", "-v"])).split("\n\n"):
            vnode = _assignments(text)
            is_usable = not re.search(_UNUSABLE, vnode.get("state", "down"))
            if is_usable and (not request.queue or vnode.get("queue", request.queue) == request.queue):
                host = vnode["resources_available.host"]
                cpus, gpus = sizes.get(host, (0, 0))
                cpus += int(vnode.get("resources_available.ncpus", 0))
                gpus += int(vnode.get(f"resources_available.{self.settings.gpu_resource}", 0))
                sizes[host] = NodeSize(cpus, gpus)
        return sizes

    async def host_states(self, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
        """A queue that has vnodes of its own uses only those, and no other queue does. A host may have several."""
        texts = (await self.query(front, ["pbsnodes", "-a", "-v"])).split("\n\n")
        vnodes = [vnode for vnode in map(_assignments, texts) if "resources_available.host" in vnode]
        queue = request.queue
        if not queue and any("queue" in vnode for vnode in vnodes):
            queue = _assignments(await front.output(["qstat", "-B", "-f"])).get("default_queue")
        own = [vnode for vnode in vnodes if "queue" in vnode and vnode["queue"] == queue]
        states: dict[str, HostState] = {}
        for vnode in own or [vnode for vnode in vnodes if "queue" not in vnode]:
            host = vnode["resources_available.host"]
            so_far = states.get(host, HostState())
            states[host] = HostState(so_far.problem or _problem(vnode), so_far.is_busy or bool(vnode.get("jobs")))
        return states

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        return any("walltime=" in option for option in options)

    async def longest_walltime_s(self, front: FrontEnd, request: JobRequest) -> float | None:
        server = _assignments(await front.output(["qstat", "-B", "-f"]))
        name = request.queue or server.get("default_queue")
        queue = _assignments(await front.output(["qstat", "-Q", "-f", name])) if name else {}
        return clock_s((server | queue).get("resources_max.walltime", ""))

    async def walltime_limits_s(self, front: FrontEnd, refusal: str) -> list[float]:
        limits = re.findall(r"resources_max\.walltime = (\S+)", await front.output(["qstat", "-Q", "-f"]))
        return [limit_s for limit_s in map(clock_s, limits) if limit_s]


def _records(text: str) -> dict[str, dict[str, str]]:
    """The jobs in qstat's JSON, by their whole ids.

    It is read line by line. Many versions print what is not JSON, such as a name of 007 with no quotes, or a stray
    backslash, and any one of the user's jobs would then hide all the others.
    """
    records: dict[str, dict[str, str]] = {}
    attributes: dict[str, str] = {}
    group = ""
    for line in text.split("\n"):
        found = re.fullmatch(r'\s*"([^"]+)":\s*(.*?),?', line)
        if not found:
            if re.fullmatch(r"\s+\},?", line):
                group = ""
        elif found[2] != "{":
            attributes[group + found[1]] = found[2].strip('"')
        elif re.match(r"[0-9]+(\[[0-9]*\])?\.", found[1]):
            attributes = records.setdefault(found[1], {})
            group = ""
        else:
            group = f"{found[1]}."
    return records


def _job(job_id: str, attributes: Attributes, array_comment: str, gpu_resource: str) -> Job:
    letter = attributes["job_state"]
    job = Job(job_id, attributes["Job_Name"], state_of(_STATES, letter), elsewhere=letter == "M")
    comment = attributes.get("comment", "")
    if job.state == "waiting":
        reason = comment or array_comment
        if "too many failed attempts" in reason:
            return dataclasses.replace(job, reason=reason, hopeless="request")
        return dataclasses.replace(job, reason=reason, hopeless="size" if _TOO_BIG.match(reason) else None)
    hosts = tuple(dict.fromkeys(re.findall(r"([^+/]+)/[^+]*", attributes.get("exec_host", ""))))  # as in a/0*4+b/0*4
    limit_s = clock_s(attributes.get("Resource_List.walltime", ""))
    wall_s = clock_s(attributes.get("resources_used.walltime", ""))
    if job.state == "running" and "stime" in attributes:  # resources_used may be minutes behind
        started = datetime.strptime(attributes["stime"], "%a %b %d %H:%M:%S %Y").replace(tzinfo=UTC)
        wall_s = max(0.0, time.time() - started.timestamp())
    if wall_s is not None:
        cores = int(attributes.get("Resource_List.ncpus", 0)) or None
        gpus = int(attributes.get(f"Resource_List.{gpu_resource}", 0))
        job = dataclasses.replace(job, allocation=base.Allocation(wall_s, len(hosts) or None, cores, gpus))
    left_s = max(0.0, limit_s - wall_s) if limit_s and wall_s is not None else None
    if job.state != "ended":
        return dataclasses.replace(job, hosts=hosts, left_s=left_s)
    status = attributes.get("Exit_status")
    return dataclasses.replace(
        job,
        hosts=hosts,
        reason=f"exit status {status}" if status not in (None, "0") else "",
        verdict=_verdict(attributes, is_out_of_time=left_s == 0),
        usage={"wall_s": wall_s} if wall_s else {},
    )


def _verdict(attributes: Attributes, is_out_of_time: bool) -> base.Verdict:
    status = attributes.get("Exit_status")
    if status in _VERDICTS:
        return _VERDICTS[status]
    if is_out_of_time and status != "0":  # older versions report only the signal
        return "timeout"
    if attributes.get("substate") == _DELETED:
        return "preempted" if "preempted" in attributes.get("comment", "").lower() else "cancelled"
    if status is None:
        return "unknown"
    return "done" if status == "0" else "failed"


def _problem(vnode: Attributes) -> str | None:
    state = vnode.get("state", "unknown")
    if not re.search(_UNUSABLE, state):
        return None
    return f"{state} ({vnode['comment']})" if vnode.get("comment") else state


def _has_worked(result: CommandResult) -> bool:
    """One job that is over makes the exit status of qstat or qdel that of a failure, so only the words can tell."""
    lines = result.stderr.strip().splitlines()
    return result.code == 0 or (result.has_failed and bool(lines) and all(map(_OVER.search, lines)))


def _own_id(text: str) -> str | None:
    """A user may also write 12_3."""
    found = _ID.fullmatch(text)
    if not found:
        return None
    index = found[2] or found[3]
    return f"{found[1]}[{index}]" if index else found[1]


def _number(job_id: str) -> str:
    return re.split(r"\D", job_id)[0]


def _whole_jobs(ids: Collection[str]) -> list[str]:
    """With 12[] for all of an array's subjobs."""
    return list(dict.fromkeys(re.sub(r"\[\d+\]", "[]", own) for own in map(_own_id, ids) if own))


def _assignments(text: str) -> dict[str, str]:
    return dict(re.findall(r"^\s+(\S+) = (.*)$", text, re.MULTILINE))
