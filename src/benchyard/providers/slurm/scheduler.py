"""Slurm 22.05 and later, with or without accounting. Before that, the steps of a job could not overlap fully."""

import dataclasses
import itertools
import logging
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated

from benchyard.errors import SiteError
from benchyard.model.host_states import HostState
from benchyard.model.site import Site
from benchyard.providers.abilities import (
    Accounting,
    Arrays,
    Attachable,
    Dependencies,
    Inventory,
    NamedHosts,
    ReadsScripts,
    SubmitLimits,
    WalltimeLimits,
)
from benchyard.providers.base import (
    DEFAULT_ARRAY_LIMIT,
    Job,
    JobEnvironment,
    JobRequest,
    NodeSize,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
)
from benchyard.providers.commands import CommandScheduler, error_type
from benchyard.providers.front_end import Command, CommandResult, FrontEnd
from benchyard.providers.settings import CLUSTER, SchedulerSettings
from benchyard.providers.slurm import accounting, nodes, sbatch, states, steps
from benchyard.providers.slurm.directives import SlurmSyntax
from benchyard.providers.slurm.part_variables import PART_VARIABLES
from benchyard.providers.slurm.states import NumberedJob, QueueRow
from benchyard.text import hostlist

log = logging.getLogger("benchyard")

# For how long a failure of sacct is taken to be one that will pass.
_ACCOUNTING_OUTAGE_S = 10.0
_GPUS = r"(?:^|,)gpu(?::[^:,(]+)*:([0-9]+)(?=[(,]|$)"
# A job on one node need not start scontrol.
_HOSTS = (
    '$SLURMD_NODENAME $([ "$SLURM_JOB_NODELIST" = "$SLURMD_NODENAME" ] || '
    'scontrol show hostnames "$SLURM_JOB_NODELIST")'
)
# The counts are in the order of the hosts, and written like 4(x2),1.
_SHARES = (
    """$(scontrol show hostnames "$SLURM_JOB_NODELIST" | awk -v all="$SLURM_TASKS_PER_NODE" """
    """'BEGIN {split(all, runs, ",")} !left {left = split(runs[++at], run, "x") > 1 ? run[2] + 0 : 1} """
    """{printf "%s %d ", $1, run[1]; left--}')"""
)


class SlurmSettings(SchedulerSettings, frozen=True):
    """The keys of a Slurm site."""

    cluster: Annotated[str | None, CLUSTER] = None


class Slurm(
    CommandScheduler[SlurmSettings],
    Accounting,
    Arrays,
    Attachable,
    Dependencies,
    Inventory,
    NamedHosts,
    ReadsScripts,
    SubmitLimits,
    WalltimeLimits,
):
    """Drives sbatch, squeue and scancel, and asks sacct about jobs that have left the queue."""

    settings_type = SlurmSettings
    script_syntax = SlurmSyntax()
    job_environment = JobEnvironment(
        id="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}",
        hosts=_HOSTS,
        cpus="$SLURM_CPUS_ON_NODE",
        launcher=steps.from_inside(),
        shares=_SHARES,
        part_variables=PART_VARIABLES,
        gpu_count_variable="SLURM_GPUS_ON_NODE",
    )
    refusals = sbatch.REFUSALS

    def __init__(self, site: Site[SlurmSettings], clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(site)
        self._clock = clock
        self._accounting_failed_at: float | None = None
        self._warned_of_accounting = False

    def submit_command(self, front: FrontEnd, submission: Submission) -> Command:
        env = {**sbatch.removed_variables(front.environment), **sbatch.step_variables(submission.request)}
        return Command(self._argv("sbatch", *sbatch.arguments(submission)), env=env)

    def submitted_ids(self, submission: Submission, result: CommandResult) -> list[str]:
        numbers = re.findall(r"^([0-9]+)(?:;\S+)?[ \r]*$", result.stdout, re.MULTILINE)
        if result.code != 0 or not numbers:
            return []
        if submission.count == 1:
            return [numbers[-1]]
        return [f"{numbers[-1]}_{index}" for index in range(1, submission.count + 1)]

    def refusal(self, result: CommandResult) -> type[SiteError]:
        # At MaxJobCount, sbatch says so once and then tries again for longer than we wait.
        if not result.has_failed and "sleeping and retrying" not in result.stderr:
            return SchedulerUnreachableError
        return error_type(self.refusals, result.stderr or result.words) or SchedulerUnreachableError

    def quote(self, program: str, result: CommandResult) -> str:
        """Slurm's commands put their name before each line."""
        return f"{program}: {result.words.replace(f'{program}: ', '')}"

    async def list_jobs(self, front: FrontEnd, prefix: str) -> list[Job]:
        return [found.job for found in await self._queue(front, f"--user={front.user}")]

    async def look_up(self, front: FrontEnd, ids: Collection[str]) -> list[Job]:
        jobs = _by_given_id(ids, await self._queue(front, _selection(ids)))
        over = [job_id for job_id in ids if job_id not in jobs or _is_over(jobs[job_id])]
        if not over:
            return list(jobs.values())
        # With --jobs, sacct looks back without end. A start time could only narrow that, or exceed a site's limit.
        options = ("--noheader", "--parsable2", "--noconvert", states.ACCOUNTING_FORMAT, _selection(over))
        result = await self._run(front, "sacct", *options)
        if result.code == 0:
            self._accounting_failed_at = None
        elif not jobs.keys() >= set(ids):
            self._handle_accounting_failure(result)
        for job_id, accounted in _by_given_id(over, states.accounted_jobs(result.stdout)).items():
            queued = jobs.get(job_id)
            if queued and queued.state == "ended":
                jobs[job_id] = dataclasses.replace(queued, usage={**accounted.usage, **queued.usage})
            elif not queued or accounted.verdict != "unknown":
                jobs[job_id] = accounted
        return list(jobs.values())

    def _handle_accounting_failure(self, failure: CommandResult) -> None:
        """Some front ends can never reach the database. A job that has left the queue is over all the same."""
        try:
            self._check("sacct", failure, harmless="accounting storage is disabled")
        except SchedulerUnreachableError as error:
            if self._accounting_failed_at is None:
                self._accounting_failed_at = self._clock()
            if self._clock() - self._accounting_failed_at < _ACCOUNTING_OUTAGE_S:
                raise
            if not self._warned_of_accounting:
                self._warned_of_accounting = True
                outcome = "Jobs that have left the queue are judged by their own logs."
                log.warning(f"{self.site.label}: accounting does not answer ({error}). {outcome}")

    async def allocations(self, front: FrontEnd, ids: Collection[str]) -> list[Job]:
        """squeue is asked first, as it never lags, and is there at every site. It has only a job's last start."""
        options = ("--noheader", "--all", "--array", "--states=all", accounting.QUEUE_FORMAT, _selection(ids))
        result = await self._run(front, "squeue", *options)
        self._check("squeue", result, harmless="Invalid job id specified")
        queued = accounting.queued_starts(result.stdout)
        last_starts = _by_given_id(ids, [found.start for found in queued])
        restarted = _by_given_id(ids, [found.start for found in queued if found.restarts])
        older = [job_id for job_id in ids if job_id in restarted or job_id not in last_starts]
        if not older:
            return list(last_starts.values())
        result = await self._run(front, "sacct", *accounting.HISTORY_OPTIONS, _selection(older))
        if result.code == 0:
            self._accounting_failed_at = None
        else:
            self._handle_accounting_failure(result)
        restarts = {found.start.number: found.restarts for found in queued}
        starts: dict[str, list[Job]] = {job_id: [] for job_id in older}
        for number, job in accounting.accounted_starts(result.stdout):
            given = job.id if job.id in starts else number
            # Accounting can say RUNNING for ever, of a job that has left the queue.
            if given in starts and job.state == "ended" and len(starts[given]) < restarts.get(number, math.inf):
                starts[given].append(dataclasses.replace(job, id=given))
        return [*itertools.chain.from_iterable(starts.values()), *last_starts.values()]

    def cancel_command(self, front: FrontEnd, ids: Collection[str]) -> Command:
        return self._command(front, "scancel", "--quiet", *ids)

    def has_cancelled(self, result: CommandResult) -> bool:
        self._check("scancel", result)  # an unknown cluster is an error of its own
        return True

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        unset = [f"-u{name}" for name in sbatch.removed_variables(environment) if name in environment]
        return ["env", *unset, *steps.from_outside(job.id, job.hosts, host, self.settings.cluster)]

    def current_job(self, environment: Mapping[str, str]) -> str | None:
        array = environment.get("SLURM_ARRAY_JOB_ID")
        index = environment.get("SLURM_ARRAY_TASK_ID")
        if array and index:
            return f"{array}_{index}"
        return environment.get("SLURM_JOB_ID") or None

    def can_throttle(self) -> bool:
        return True

    async def array_limit(self, front: FrontEnd) -> int:
        config = await self._read_if_allowed(front, "scontrol", "show", "config")
        # MaxArraySize is one more than the highest index, and ours start at 1.
        limits = [int(size) - 1 for size in re.findall(r"^MaxArraySize\s*= ([0-9]+)", config, re.MULTILINE)]
        limits += map(int, re.findall(r"\bmax_array_tasks=([0-9]+)", config))
        return max(1, min(limits, default=DEFAULT_ARRAY_LIMIT))

    async def sizes(self, front: FrontEnd, request: JobRequest) -> dict[str, NodeSize]:
        table = await self._read_if_allowed(front, "sinfo", "--noheader", "--all", "--Node", "--format=%c|%N|%P|%T|%G")
        sizes = {}
        for cpus, host, partition, state, gres in states.rows(table, 5):
            if _is_asked_for(partition, request, front.environment) and not state.startswith(nodes.UNUSABLE_STATES):
                sizes[host] = NodeSize(int(cpus.rstrip("+")), sum(map(int, re.findall(_GPUS, gres))))
        return sizes

    async def host_states(self, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
        """With --reservation among the options, only the nodes of that."""
        table = await self._read_if_allowed(front, "sinfo", "--noheader", "--all", "--Node", nodes.FORMAT)
        reservation = nodes.named_reservation(request, front.environment)
        found = {}
        for _, host, partition, state, reason in states.rows(table, 5):
            if _is_asked_for(partition, request, front.environment):
                found[host] = nodes.host_state(state, reason, is_in_reservation=bool(reservation))
        if not reservation:
            return found
        listing = await self._run(front, "scontrol", "show", "reservation", reservation)
        ranges = re.findall(r"\sNodes=([^\s(]\S*)", listing.stdout)
        if not ranges:
            return found  # it is kept from its users, or has no nodes of its own
        return {host: found[host] for host in hostlist.expand(ranges) if host in found}

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        return "SBATCH_TIMELIMIT" in environment or any(re.fullmatch(r"-t.*|--time(=.*)?", word) for word in options)

    async def longest_walltime_s(self, front: FrontEnd, request: JobRequest) -> float | None:
        """Of several partitions, the most generous: the job then waits for one that allows it."""
        table = await self._read_if_allowed(front, "sinfo", "--noheader", "--all", "--format=%P|%l")
        longest_s = 0.0
        for partition, limit_s in _time_limits_s(table).items():
            if _is_asked_for(partition, request, front.environment):
                if limit_s is None:
                    return None
                longest_s = max(longest_s, limit_s)
        return longest_s or None

    async def walltime_limits_s(self, front: FrontEnd, refusal: str) -> list[float]:
        """Those of every QOS, and of the user's associations. Which of them holds is for Slurm to say."""
        show = ["sacctmgr", "--noheader", "--parsable2", "show"]
        text = await front.output([*show, "associations", f"users={front.user}", "format=MaxWall"])
        text += await front.output([*show, "qos", "format=MaxWall"])
        return [limit_s for limit_s in map(states.seconds, text.split()) if limit_s]

    async def allows_no_job(self, front: FrontEnd, refusal: str) -> bool:
        """Some sites give the default account a limit of 0 jobs, so that users must name a project."""
        if not re.search(r"AssocMaxSubmitJob|MaxSubmitJobPerUser", refusal):
            return False
        return all(job.state == "ended" for job in await self.list_jobs(front, ""))

    async def _queue(self, front: FrontEnd, selection: str) -> list[NumberedJob]:
        rows = await self._queue_rows(front, selection)
        reasons = {row.reason for row in rows}
        # A wall time that is too long also reads PartitionConfig, until the scheduler's next pass.
        limits_s = await self._partition_limits_s(front) if "PartitionConfig" in reasons else {}
        # With no accounting, Slurm 23.11 gives these reasons for jobs that it then starts.
        passing_reasons = reasons & {"InvalidAccount", "InvalidQOS"}
        if passing_reasons and await self._enforces_accounts(front):
            passing_reasons = set()
        found = []
        for row in rows:
            limit_s = limits_s.get(row.partitions) or math.inf
            if row.reason == "PartitionConfig" and (states.seconds(row.time_left) or 0) > limit_s:
                row = row._replace(reason="PartitionTimeLimit")
            job = states.queued_job(row)
            if row.reason in passing_reasons:
                job = dataclasses.replace(job, hopeless=None)
            found += states.elements(row.number, job)
        return found

    async def _queue_rows(self, front: FrontEnd, selection: str) -> list[QueueRow]:
        """In a federation, REVOKED marks this cluster's copy of a job that a sibling has started."""
        options = ["--noheader", "--all", "--array", "--states=all", states.QUEUE_FORMAT, selection]
        result = await self._run(front, "squeue", *options)
        self._check("squeue", result, harmless="Invalid job id specified")
        rows = states.queue_rows(result.stdout)
        if all(row.state != "REVOKED" for row in rows):
            return rows
        siblings = await self._run(front, "squeue", "--federation", *options)
        started = {row.id: row for row in states.queue_rows(siblings.stdout) if row.state != "REVOKED"}
        return [started.get(row.id, row) if row.state == "REVOKED" else row for row in rows]

    async def _enforces_accounts(self, front: FrontEnd) -> bool:
        config = (await self._run(front, "scontrol", "show", "config")).stdout
        return bool(re.search(r"^AccountingStorageEnforce\s*=.*associations", config, re.MULTILINE))

    async def _partition_limits_s(self, front: FrontEnd) -> dict[str, float | None]:
        result = await self._run(front, "sinfo", "--noheader", "--all", "--format=%R|%l")
        return _time_limits_s(result.stdout)

    async def _read_if_allowed(self, front: FrontEnd, program: str, *arguments: str) -> str:
        """What a command prints. Nothing on a site that keeps it from its users."""
        result = await self._run(front, program, *arguments)
        self._check(program, result, harmless="permission denied")
        return result.stdout

    def _check(self, program: str, result: CommandResult, harmless: str | None = None) -> None:
        """Raise for a failure, unless its words have `harmless`."""
        if result.code == 0 or (result.code and harmless and harmless in result.stderr):
            return
        if "known by database" in result.stderr:  # the site's `cluster` is wrong
            raise SubmitRejectedError(self.quote(program, result))
        raise SchedulerUnreachableError(self.quote(program, result))

    async def _run(self, front: FrontEnd, program: str, *arguments: str) -> CommandResult:
        return await front.execute(self._command(front, program, *arguments))

    def _command(self, front: FrontEnd, program: str, *arguments: str) -> Command:
        # Without SLURM_BITSTR_LEN, a long list of an array's elements is cut short.
        env = {**sbatch.removed_variables(front.environment), "SLURM_BITSTR_LEN": "0"}
        return Command(self._argv(program, *arguments), env=env)

    def _argv(self, program: str, *arguments: str) -> list[str]:
        if self.settings.cluster:
            return [program, f"--clusters={self.settings.cluster}", *arguments]
        return [program, *arguments]


def _is_over(job: Job) -> bool:
    """One that has no time left is COMPLETING, and accounting may have its verdict already."""
    return job.state == "ended" or job.left_s == 0


def _time_limits_s(table: str) -> dict[str, float | None]:
    """By partition, from lines of sinfo. None stands for no limit."""
    return {name: states.seconds(limit) for name, limit in re.findall(r"^(\S+)\|(\S+)$", table, re.MULTILINE)}


def _is_asked_for(partition: str, request: JobRequest, environment: Mapping[str, str]) -> bool:
    """`partition` is as sinfo shows it, with a * after the default."""
    in_options = re.findall(r"(?:^| )(?:-p ?|--partition[= ])(\S+)", " ".join(request.options))
    named = in_options[-1] if in_options else request.queue or environment.get("SBATCH_PARTITION")
    if not named:
        return partition.endswith("*")
    return partition.rstrip("*") in named.split(",")


def _selection(ids: Collection[str]) -> str:
    """Whole arrays, since one argument has no room for all their elements."""
    return "--jobs=" + ",".join(dict.fromkeys(job_id.partition("_")[0] for job_id in ids))


def _by_given_id(ids: Collection[str], found: Iterable[NumberedJob]) -> dict[str, Job]:
    """Those of the jobs that were asked for, by id or by number, each under the name by which it was."""
    by_number = {}
    by_id = {}
    for number, job in found:
        by_number[number] = job
        by_id[job.id] = job
    known = by_number | by_id
    return {given: dataclasses.replace(known[given], id=given) for given in ids if given in known}
