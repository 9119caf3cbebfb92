"""Slurm 22.05 and later, with or without accounting. Before that, the steps of a job could not overlap fully."""

import dataclasses
import itertools
import logging
import math
import operator
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from benchyard.agent.rules.slurm_variables import SLURM_SETTINGS
from benchyard.campaign.sites import Site
from benchyard.errors import SiteError
from benchyard.providers import base
from benchyard.providers.base import Job, JobRequest, Submission
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.slurm import steps
from benchyard.text import hostlist

log = logging.getLogger("benchyard")

# For how long a failure of sacct is taken to be one that will pass.
_ACCOUNTING_PATIENCE_S = 10.0
# A state that is in neither table is taken for a wait: it is safer than to give up a job that still exists.
_LIVE: dict[str, base.State] = {
    **dict.fromkeys(("RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"), "running"),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), "suspended"),
}
_ENDINGS: dict[base.Verdict, str] = {
    "done": "COMPLETED",
    "failed": "FAILED SPECIAL_EXIT",
    "timeout": "TIMEOUT DEADLINE",
    "oom": "OUT_OF_MEMORY",
    "preempted": "PREEMPTED",
    "node": "NODE_FAIL BOOT_FAIL LAUNCH_FAILED",
    "cancelled": "CANCELLED",
    "unknown": "REVOKED",
}
_ENDED = {state: verdict for verdict, states in _ENDINGS.items() for state in states.split()}
# COMPLETING covers the true state, for long if a node has died. Only some endings show in the reason meanwhile.
_COMPLETING = {"TimeLimit": "TIMEOUT", "NodeDown": "NODE_FAIL", "OutOfMemory": "OUT_OF_MEMORY", "BeginTime": "PENDING"}
_SIZE = r"PartitionConfig|PartitionNodeLimit|BadConstraints|MaxMemPerLimit|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"
_REQUEST = (
    r"PartitionTimeLimit|\w+Max(WallDuration|\w+Minutes)PerJob(Limit)?|QOSMin\w+|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|DependencyNeverSatisfied"
)
_SILENT = (
    r"timed out|Unable to contact|Zero Bytes|Connection (refused|reset)|Communication \w+ failure|standby mode"
    r"|Message (send|receive) failure|Unexpected m|persistent connection|Protocol authentication error|Munge"
)
_REFUSALS: tuple[tuple[str, type[SiteError]], ...] = (
    (_SILENT, base.SchedulerUnreachableError),
    (r"(Max|Grp)SubmitJob|temporarily (unable|unavailable|disabled)|MaxJobCount|queue full", base.QueueFullError),
    (r"Required partition not available", base.QueueFullError),
    (r"Invalid job array specification", base.ArrayLimitError),
    (_REQUEST, base.SubmitRejectedError),
    (rf"{_SIZE}|node configuration is not available|More processors requested", base.TooBigError),
    # A QOS with DenyOnLimit refuses a job that would exceed one of these all by itself.
    (r"Max(Cpu|Node|Memory|GRES)Per(User|Account)", base.TooBigError),
    (r"(Node count|CPU count|Memory) specification (invalid|can not be satisfied)", base.TooBigError),
    (r"\S", base.SubmitRejectedError),
)
_MOST_ELEMENTS = 50_000  # far more than an array of ours has
_GPUS = r"(?:^|,)gpu(?::[^:,(]+)*:([0-9]+)(?=[(,]|$)"
# By name too, as those from a login profile are not in the shell's environment.
_DROPPED = (
    *(f"SQUEUE_{name}" for name in ("ACCOUNT", "LICENSES", "NAMES", "PARTITION", "PRIORITY", "QOS", "USERS")),
    *(f"SCANCEL_{name}" for name in ("ACCOUNT", "BATCH", "FULL", "INTERACTIVE", "NAME", "PARTITION", "QOS", "STATE")),
    *("SCANCEL_USER", "SCANCEL_WCKEY", "SQUEUE_FORMAT2", "SLURM_TIME_FORMAT"),
    *("SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_ERROR", "SBATCH_WAIT"),
)
# The counts are in the order of the hosts, and written like 4(x2),1.
_SHARES = (
    """$(scontrol show hostnames "$SLURM_JOB_NODELIST" | awk -v all="$SLURM_TASKS_PER_NODE" """
    """'BEGIN {split(all, runs, ",")} !left {left = split(runs[++at], run, "x") > 1 ? run[2] + 0 : 1} """
    """{printf "%s %d ", $1, run[1]; left--}')"""
)


class Slurm(base.Scheduler):
    inside = base.JobEnvironment(
        id="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}",
        hosts='$SLURMD_NODENAME $(scontrol show hostnames "$SLURM_JOB_NODELIST")',
        cpus="$SLURM_CPUS_ON_NODE",
        launcher=steps.from_inside(),
        shares=_SHARES,
    )

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._accounting_failed_at: float | None = None
        self._warned_of_accounting = False

    def command(self, submission: Submission) -> list[str]:
        self._refuse(submission.request, r"-[JaMW].*|--(job-name|array|clusters?|wrap|wait|test-only)(=.*)?")
        request = submission.request
        is_array = submission.count > 1
        is_range = request.most_nodes > request.nodes
        if "\\" in submission.folder:
            raise base.SubmitRejectedError(
                f"Slurm cannot name files in {submission.folder}. Choose a `root` with no \\."
            )
        values = {
            "job-name": submission.name,
            "array": is_array and f"1-{submission.count}" + f"%{submission.throttle}" * bool(submission.throttle),
            "chdir": submission.folder,
            "output": self.output(submission.folder.replace("%", "%%"), "%A_%a" if is_array else "%j"),
            "export": "ALL",
            "nodes": f"{request.nodes}" + f"-{request.most_nodes}" * is_range,
            # One task per node is the default. Asked for, it holds a range of nodes down to its lower end.
            "ntasks-per-node": (request.ranks > 1 or not is_range) and request.ranks,
            "cpus-per-task": _cpus_per_rank(request),
            "gres": request.gpus and f"gpu:{request.gpus}",
            "mem": request.memory_bytes and f"{math.ceil(request.memory_bytes / 2**20)}M",
            "licenses": ",".join(f"{name}:{count}" for name, count in request.licences if count),
            "partition": request.queue,
            "account": request.account,
            "time": request.walltime_s and _walltime(request.walltime_s),
        }
        if not request.nodes:
            values |= dict.fromkeys(("nodes", "ntasks-per-node", "cpus-per-task", "gres"))
            values |= {"ntasks": request.cpus, "gpus-per-task": min(request.gpus, 1)}
        words = [f"--{name}={value}" for name, value in values.items() if value] + ["--exclusive"] * request.exclusive
        words += [*request.options, submission.script, *submission.arguments]
        return self._argv("sbatch", "--parsable", "--no-requeue", *words)

    async def submit(self, shell: FrontEnd, submission: Submission, secrets: Mapping[str, str]) -> list[str]:
        env = {**_cleaned(shell.environment), **_for_steps(submission.request), **secrets}
        done = await shell.run(self.command(submission), env=env)
        if found := re.findall(r"^([0-9]+)(?:;\S+)?[ \r]*$", done.stdout, re.MULTILINE) if done.code == 0 else []:
            return [f"{found[-1]}_{n}" for n in range(1, submission.count + 1)] if submission.count > 1 else found[-1:]
        # At MaxJobCount, sbatch says so once and then tries again for longer than we wait.
        refused = (done.code or 0) > 0 or "sleeping and retrying" in done.stderr
        errors = (error for pattern, error in _REFUSALS if refused and re.search(pattern, done.stderr or done.words))
        raise next(errors, base.SchedulerUnreachableError)(f"sbatch: {done.words.replace('sbatch: ', '')}")

    async def poll(self, shell: FrontEnd, prefix: str) -> list[Job]:
        return [job for _, job in await self._queue(shell, f"--user={shell.user}") if job.name.startswith(prefix)]

    async def look_up(self, shell: FrontEnd, ids: Collection[str]) -> list[Job]:
        if not ids:
            return []
        jobs = _asked(ids, await self._queue(shell, _selection(ids)))
        rest = [each for each in ids if each not in jobs or jobs[each].state == "ended" or jobs[each].left_s == 0]
        if rest:
            # With --jobs, sacct looks back without end. A start time could only narrow that, or exceed a site's limit.
            columns = "--format=JobID,JobIDRaw,State,NodeList,Elapsed,MaxRSS,JobName"
            done = await self._run(
                shell, "sacct", "--noheader", "--parsable2", "--noconvert", columns, _selection(rest)
            )
            if done.code == 0:
                self._accounting_failed_at = None
            elif not jobs.keys() >= set(ids):
                self._bear_with_accounting(done)
            for each, past in _asked(rest, list(_journal_state(done.stdout))).items():
                known = jobs.get(each)
                if known and known.state == "ended":
                    jobs[each] = dataclasses.replace(known, usage={**past.usage, **known.usage})
                elif not known or past.verdict != "unknown":
                    jobs[each] = past
        return list(jobs.values())

    def _bear_with_accounting(self, failure: CommandResult) -> None:
        """Some front ends can never reach the database. A job that has left the queue is over all the same."""
        try:
            _check("sacct", failure, harmless="accounting storage is disabled")
        except base.SchedulerUnreachableError as error:
            if self._accounting_failed_at is None:
                self._accounting_failed_at = time.monotonic()
            if time.monotonic() - self._accounting_failed_at < _ACCOUNTING_PATIENCE_S:
                raise
            if not self._warned_of_accounting:
                self._warned_of_accounting = True
                outcome = "Jobs that have left the queue are judged by their own logs."
                log.warning(f"{self.site.label}: accounting does not answer ({error}). {outcome}")

    async def cancel(self, shell: FrontEnd, ids: Collection[str]) -> None:
        if ids:
            _check("scancel", await self._run(shell, "scancel", "--quiet", *ids))

    def output(self, folder: str, job: str) -> str:
        return f"{folder}/{job}.out"

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        unset = [f"-u{name}" for name in _cleaned(environment) if name in environment]
        return ["env", *unset, *steps.from_outside(job.id, job.hosts, host, self.site.cluster)]

    def current(self, environment: Mapping[str, str]) -> str | None:
        array = environment.get("SLURM_ARRAY_JOB_ID")
        index = environment.get("SLURM_ARRAY_TASK_ID")
        return f"{array}_{index}" if array and index else environment.get("SLURM_JOB_ID") or None

    async def array_limit(self, shell: FrontEnd) -> int:
        done = await self._run(shell, "scontrol", "show", "config")
        _check("scontrol", done, harmless="permission denied")
        # MaxArraySize is one more than the highest index, and ours start at 1.
        limits = [int(size) - 1 for size in re.findall(r"^MaxArraySize\s*= ([0-9]+)", done.stdout, re.MULTILINE)]
        limits += map(int, re.findall(r"\bmax_array_tasks=([0-9]+)", done.stdout))
        return max(1, min(limits, default=base.DEFAULT_ARRAY_LIMIT))

    async def sizes(self, shell: FrontEnd, request: JobRequest) -> dict[str, base.NodeSize]:
        done = await self._run(shell, "sinfo", "--noheader", "--all", "--Node", "--format=%c|%N|%P|%T|%G")
        _check("sinfo", done, harmless="permission denied")
        return {
            host: base.NodeSize(int(cpus.rstrip("+")), sum(map(int, re.findall(_GPUS, gres))))
            for cpus, host, queue, state, gres in _rows(done.stdout, 5)
            if _is_asked_for(queue, request, shell.environment)
            and not state.startswith(("down", "drain", "fail", "future", "inval"))
        }

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        return "SBATCH_TIMELIMIT" in environment or any(re.fullmatch(r"-t.*|--time(=.*)?", word) for word in options)

    async def longest_walltime_s(self, shell: FrontEnd, request: JobRequest) -> float | None:
        """Of several partitions, the most generous: the job then waits for one that allows it."""
        done = await self._run(shell, "sinfo", "--noheader", "--all", "--format=%P|%l")
        _check("sinfo", done, harmless="permission denied")
        rows = re.findall(r"^(\S+)\|(\S+)$", done.stdout, re.MULTILINE)
        limits = [_seconds(limit) for queue, limit in rows if _is_asked_for(queue, request, shell.environment)]
        return None if None in limits else max(filter(None, limits), default=None)

    async def walltime_limits_s(self, shell: FrontEnd, refusal: str) -> list[float]:
        """Those of every QOS, and of the user's associations. Which of them holds is for Slurm to say."""
        show = ["sacctmgr", "--noheader", "--parsable2", "show"]
        said = await shell.output([*show, "associations", f"users={shell.user}", "format=MaxWall"])
        said += await shell.output([*show, "qos", "format=MaxWall"])
        return [limit for word in said.split() if (limit := _seconds(word))]

    async def allows_no_job(self, shell: FrontEnd, refusal: str) -> bool:
        """Some sites give the default account a limit of 0 jobs, so that users must name a project."""
        if not re.search(r"AssocMaxSubmitJob|MaxSubmitJobPerUser", refusal):
            return False
        return all(job.state == "ended" for job in await self.poll(shell, ""))

    def _argv(self, program: str, *words: str) -> list[str]:
        return [program, *([f"--clusters={self.site.cluster}"] if self.site.cluster else []), *words]

    async def _run(self, shell: FrontEnd, program: str, *words: str) -> CommandResult:
        # Without this, a long list of an array's elements is cut short.
        return await shell.run(
            self._argv(program, *words), env={**_cleaned(shell.environment), "SLURM_BITSTR_LEN": "0"}
        )

    async def _queue(self, shell: FrontEnd, selection: str) -> list[tuple[str, Job]]:
        """Each job with its own number, which differs from its id for an array's element."""
        rows = await self._queue_rows(shell, selection)
        reasons = {row[7] for row in rows}
        # A wall time that is too long also reads PartitionConfig, until the scheduler's next pass.
        longest = await self._longest(shell) if "PartitionConfig" in reasons else {}
        # With no accounting, Slurm 23.11 gives these reasons for jobs that it then starts.
        passing = reasons & {"InvalidAccount", "InvalidQOS"}
        if passing and await self._enforces_accounts(shell):
            passing = set()
        found = []
        for listed, number, state, hosts, used, left, queues, reason, name in rows:
            if reason == "PartitionConfig" and (_seconds(left) or 0) > (longest.get(queues) or math.inf):
                reason = "PartitionTimeLimit"
            if state == "COMPLETING":
                state = _COMPLETING.get(reason, state)
                left = "0:00"
            job = _job(listed, name, state, hosts, used, "" if reason == "None" else reason)
            job = dataclasses.replace(job, left_s=_seconds(left)) if job.state == "running" else job
            # The reason may be about only one of several partitions.
            if reason in passing or ("," in queues and "Dependency" not in reason):
                job = dataclasses.replace(job, hopeless=None)
            if state == "REVOKED":
                job = Job(listed, name, "running", "on another cluster of the federation", elsewhere=True)
            found += [(number, dataclasses.replace(job, id=each)) for each in _elements(listed)]
        return found

    async def _queue_rows(self, shell: FrontEnd, selection: str) -> list[list[str]]:
        """In a federation, REVOKED marks this cluster's copy of a job that a sibling has started."""
        words = ["--noheader", "--all", "--array", "--states=all", "--format=%i|%A|%T|%N|%M|%L|%P|%r|%j", selection]
        done = await self._run(shell, "squeue", *words)
        _check("squeue", done, harmless="Invalid job id specified")
        rows = _rows(done.stdout, 9)
        if all(row[2] != "REVOKED" for row in rows):
            return rows
        siblings = await self._run(shell, "squeue", "--federation", *words)
        started = {row[0]: row for row in _rows(siblings.stdout, 9) if row[2] != "REVOKED"}
        return [started.get(row[0], row) if row[2] == "REVOKED" else row for row in rows]

    async def _enforces_accounts(self, shell: FrontEnd) -> bool:
        config = (await self._run(shell, "scontrol", "show", "config")).stdout
        return bool(re.search(r"^AccountingStorageEnforce\s*=.*associations", config, re.MULTILINE))

    async def _longest(self, shell: FrontEnd) -> dict[str, float | None]:
        done = await self._run(shell, "sinfo", "--noheader", "--all", "--format=%R|%l")
        return {queue: _seconds(limit) for queue, limit in re.findall(r"^(\S+)\|(\S+)$", done.stdout, re.MULTILINE)}


def _is_asked_for(partition: str, request: JobRequest, environment: Mapping[str, str]) -> bool:
    """`partition` is as sinfo shows it, with a * after the default."""
    in_options = re.findall(r"(?:^| )(?:-p ?|--partition[= ])(\S+)", " ".join(request.options))
    named = in_options[-1] if in_options else request.queue or environment.get("SBATCH_PARTITION")
    return partition.rstrip("*") in named.split(",") if named else partition.endswith("*")


def _cpus_per_rank(request: JobRequest) -> int:
    return math.ceil(request.cpus / max(request.ranks, 1)) if request.nodes else 1


def _walltime(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours // 24}-{hours % 24:02}:{minutes:02}:00"


def _cleaned(environment: Mapping[str, str]) -> dict[str, str | None]:
    """Removes what describes a job that we run in, and what would filter or reshape the answers."""
    prefixes: tuple[str, ...] = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_")
    if "SLURM_JOB_ID" in environment:
        prefixes += ("PMI_", "PMIX_", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    found = (name for name in environment if name.startswith(prefixes) and not name.startswith(SLURM_SETTINGS))
    return dict.fromkeys([*_DROPPED, *found])


def _for_steps(request: JobRequest) -> dict[str, str]:
    each = _cpus_per_rank(request)
    if each < 2 or any(word.startswith(("-c", "--cpus-per")) for word in request.options):
        return {}
    # Some versions of srun do not inherit --cpus-per-task. Open MPI's one daemon per host needs all its ranks' CPUs.
    daemon = f"--cpus-per-task={each * max(request.ranks, 1)}"
    return {"SRUN_CPUS_PER_TASK": str(each), "OMPI_MCA_plm_slurm_args": daemon, "PRTE_MCA_plm_slurm_args": daemon}


def _check(program: str, done: CommandResult, harmless: str | None = None) -> None:
    if done.code != 0 and not (done.code and harmless and harmless in done.stderr):
        error = base.SubmitRejectedError if "known by database" in done.stderr else base.SchedulerUnreachableError
        raise error(f"{program}: {done.words.replace(f'{program}: ', '')}")


def _selection(ids: Collection[str]) -> str:
    """Whole arrays, since one argument has no room for all their elements."""
    return "--jobs=" + ",".join(dict.fromkeys(each.partition("_")[0] for each in ids))


def _asked(ids: Collection[str], found: Sequence[tuple[str, Job]]) -> dict[str, Job]:
    known = dict(found) | {job.id: job for _, job in found}
    return {each: dataclasses.replace(known[each], id=each) for each in ids if each in known}


def _rows(text: str, width: int) -> list[list[str]]:
    """Leaves out a site's banners and the CLUSTER: line. The last column may have any character."""
    rows = (line.split("|", width - 1) for line in text.split("\n") if line[:1].isdigit())
    return [row for row in rows if len(row) == width]


def _elements(listed: str) -> list[str]:
    """Elements that never started share a line, as in 9_[2-5,8%2]."""
    array, bracket, indices = listed.partition("_[")
    spans = re.findall(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?", indices.partition("%")[0])
    ranges = (range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans)
    elements = itertools.islice(itertools.chain.from_iterable(ranges), _MOST_ELEMENTS)
    return [f"{array}_{index}" for index in elements] if bracket else [listed]


def _seconds(text: str) -> float | None:
    match = re.fullmatch(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)", text)
    return sum(map(operator.mul, map(float, match.groups("0")), (86400, 3600, 60, 1))) if match else None


def _job(listed: str, name: str, state: str, nodes: str, used: str, reason: str) -> Job:
    hosts = () if nodes in ("", "None assigned", "(null)") else tuple(hostlist.expand([nodes]))
    word = state.partition(" ")[0]
    if word in _ENDED:
        usage = {"wall_s": wall_s} if hosts and (wall_s := _seconds(used)) is not None else {}
        reason = f"{state}: {reason}" if reason and _ENDED[word] == "failed" else state
        return Job(listed, name, "ended", reason, _ENDED[word], hosts=hosts, usage=usage)
    if word in _LIVE:
        return Job(listed, name, _LIVE[word], "" if word == "RUNNING" else state, hosts=hosts)
    hopeless: Literal["size", "request"] | None = (
        "request" if re.fullmatch(_REQUEST, reason) else "size" if re.fullmatch(_SIZE, reason) else None
    )
    return Job(listed, name, "waiting", reason or ("" if word == "PENDING" else state), hopeless=hopeless)


def _journal_state(text: str) -> Iterator[tuple[str, Job]]:
    rows = _rows(text, 7)
    peaks = dict[str, float]()
    for listed, *_, rss, _ in rows:
        if size := re.fullmatch(r"([0-9.]+)([KMGT]?)", rss):
            owner = listed.partition(".")[0]
            peaks[owner] = max(peaks.get(owner, 0), float(size[1]) * 1024 ** " KMGT".index(size[2] or " "))
    for listed, number, state, hosts, used, _, name in (row for row in rows if "." not in row[0]):
        job = _job(listed, name, state, hosts, used, "")
        usage = {**job.usage, "max_rss_bytes": peaks[listed]} if peaks.get(listed) else job.usage
        # Accounting can say RUNNING or REQUEUED for ever, of a job that has left the queue.
        for each in _elements(listed):
            yield number, dataclasses.replace(job, id=each, state="ended", usage=usage)
