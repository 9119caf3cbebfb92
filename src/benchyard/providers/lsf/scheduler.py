"""IBM Spectrum LSF 10.1, from fix pack 9."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from benchyard.errors import SiteError
from benchyard.model.host_states import HostState
from benchyard.providers.abilities import (
    Arrays,
    Attachable,
    Dependencies,
    EndReports,
    NamedHosts,
    ReadsScripts,
    WalltimeLimits,
)
from benchyard.providers.base import (
    DEFAULT_ARRAY_LIMIT,
    ArrayLimitError,
    Job,
    JobEnvironment,
    JobRequest,
    PartVariable,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.commands import CommandScheduler, ErrorPatterns
from benchyard.providers.front_end import Command, CommandResult, FrontEnd
from benchyard.providers.lsf import bjobs, bsub, job_ids, queues, reports
from benchyard.providers.lsf.directives import LsfSyntax
from benchyard.providers.lsf.queues import ONE_TRY

# Of the end of a job's output file, where its report is.
_REPORT_BYTES = 1 << 16
# All of a busy site's event logs take many minutes to read.
_EVENT_LOGS = 5
_KILLED = re.compile(r"is being \w+|already finished|No matching job found|is not found|in progress")
_REFUSALS: ErrorPatterns = {
    r"Pending job threshold reached": QueueFullError,
    r"Job array index too large": ArrayLimitError,
    r"Too many (processors|tasks) requested|(MEM|PROC|TASK)LIMIT: Cannot exceed": TooBigError,
    r"(?im)Job not submitted|^Usage:|(illegal|invalid) option": SubmitRejectedError,
}


class Lsf(CommandScheduler, Arrays, Attachable, Dependencies, EndReports, NamedHosts, ReadsScripts, WalltimeLimits):
    """Drives bsub, bjobs and bkill, and reads the reports that jobs leave."""

    script_syntax = LsfSyntax()
    job_environment = JobEnvironment(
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
        part_variables=(
            PartVariable("LSB_MCPU_HOSTS", "{part.hosts_and_slots}"),
            PartVariable("LSB_HOSTS", "{part.host_for_each_slot}", "LSB_MCPU_HOSTS"),
            PartVariable("LSB_DJOB_NUMPROC", "{part.slots}", "LSB_MCPU_HOSTS"),
            PartVariable("LSB_DJOB_HOSTFILE", "{part.host_file}"),
            PartVariable("LSB_DJOB_RANKFILE", "{part.host_file}"),
        ),
    )
    refusals = _REFUSALS
    # Less than the minute for which bsub sleeps at the cap on pending jobs.
    submit_timeout_s: float = 50

    def submit_command(self, front: FrontEnd, submission: Submission) -> Command:
        env = {**bsub.removed_variables(front.environment), **ONE_TRY}
        return Command(bsub.argv(submission), env=env, folder=submission.folder, timeout_s=self.submit_timeout_s)

    def submitted_ids(self, submission: Submission, result: CommandResult) -> list[str]:
        numbers = re.findall(r"Job <(\d+)> is submitted to", f"{result.stderr}\n{result.stdout}")
        if not numbers or submission.count == 1:
            return numbers[-1:]
        return [f"{numbers[-1]}[{index}]" for index in range(1, submission.count + 1)]

    def refusal(self, result: CommandResult) -> type[SiteError]:
        if result.code is None:
            last_line = f"{result.stdout}\n{result.stderr}".strip().rpartition("\n")[2]
            asleep = re.search(r"Pending job threshold reached\. Retrying in (\d+) seconds", last_line)
            # If it slept for longer than we waited, it cannot have tried again.
            if asleep and int(asleep[1]) > self.submit_timeout_s:
                return QueueFullError
        # bsub also says "Job not submitted" when it is only LSF's answer that was lost.
        if bjobs.is_unreachable(result):
            return SchedulerUnreachableError
        return super().refusal(result)

    async def list_jobs(self, front: FrontEnd, prefix: str) -> list[Job]:
        jobs = await bjobs.query(front, ["-J", f"{prefix}*"] if prefix else [])
        return await _excuse_unusable_queues(front, [job for job in jobs if job.name.startswith(prefix)])

    async def look_up(self, front: FrontEnd, ids: Collection[str]) -> list[Job]:
        given_as = {}  # LSF's spelling of each id, to the caller's
        for given in ids:
            if job_id := job_ids.parse(given):
                given_as[str(job_id)] = given
        if not given_as:
            return []
        found = {job.id: job for job in await bjobs.query(front, job_ids.as_ranges(given_as))}
        if forgotten := given_as.keys() - found.keys():
            found = {job.id: job for job in await _history(front, forgotten)} | found
        return [dataclasses.replace(found[own], id=given) for own, given in given_as.items() if own in found]

    def cancel_command(self, front: FrontEnd, ids: Collection[str]) -> Command | None:
        ranges = job_ids.as_ranges(ids)
        return Command(["bkill", *ranges], env=ONE_TRY) if ranges else None

    def has_cancelled(self, result: CommandResult) -> bool:
        if result.code == 0:
            return True
        # One job that is over makes the exit status that of a failure, so only the words can tell.
        about_jobs = [line for line in result.stderr.strip().splitlines() if line.startswith("Job <")]
        return bool(about_jobs) and not bjobs.is_unreachable(result) and all(map(_KILLED.search, about_jobs))

    def output_file(self, folder: str, job_id: str) -> str:
        number, element = job_ids.parse(job_id) or (0, 0)
        return f"{folder}/{number}.{element}.out"

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        """blaunch works only from inside the job."""
        current = self.current_job(environment)
        if current and job_ids.parse(current) == job_ids.parse(job.id):
            return ["blaunch", host]
        return ["ssh", "-o", "BatchMode=yes", host]

    def current_job(self, environment: Mapping[str, str]) -> str | None:
        job_id = job_ids.parse(f"{environment.get('LSB_JOBID')}[{environment.get('LSB_JOBINDEX') or 0}]")
        return str(job_id) if job_id else None

    def can_throttle(self) -> bool:
        return True

    async def array_limit(self, front: FrontEnd) -> int:
        result = await front.run(["bparams", "-a"], env=ONE_TRY)
        if found := re.search(r"^\s*MAX_JOB_ARRAY_SIZE *= *([1-9]\d*)", result.stdout, re.MULTILINE):
            return int(found[1])
        if result.code != 0 and bjobs.is_unreachable(result):
            raise SchedulerUnreachableError(self.quote("bparams", result))
        return DEFAULT_ARRAY_LIMIT

    async def host_states(self, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
        return await queues.host_states(front, request.queue)

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        return "-W" in options

    async def walltime_limits_s(self, front: FrontEnd, refusal: str) -> list[float]:
        return await queues.run_limits_s(front)

    async def read_ends(self, front: FrontEnd, folder: str, jobs: Collection[Job]) -> list[Job]:
        by_path = {self.output_file(folder, job.id): job for job in jobs}
        ended = []
        for path, text in (await front.read(by_path, _REPORT_BYTES)).items():
            job = by_path[path]
            found = reports.reports(text, job.id)
            if found and found[-1].final:
                ended.append(found[-1].ended(job))
        return ended


async def _history(front: FrontEnd, ids: Collection[str]) -> list[Job]:
    """Those of these jobs that the event log shows to have ended."""
    result = await front.run(["bhist", "-l", "-n", str(_EVENT_LOGS), *job_ids.as_ranges(ids)], env=ONE_TRY)
    ended = reports.history(result.stdout)
    # Other failures are lasting: some sites keep the event log from their users.
    if result.code is None or (not ended and bjobs.is_unreachable(result)):
        raise SchedulerUnreachableError(f"bhist: {result.words}")
    return ended


async def _excuse_unusable_queues(front: FrontEnd, jobs: list[Job]) -> list[Job]:
    """A job that finds no suitable host is not hopeless while none of its queue's hosts is in use."""
    unsuited = {job.name: job.id for job in jobs if job.reason == bjobs.NO_SUITABLE_HOSTS}  # one of each submission
    excused = set()
    for name, job_id in unsuited.items():
        queue = (await front.output(["bjobs", "-noheader", "-o", "queue", job_id], env=ONE_TRY)).split()
        if len(queue) == 1 and await queues.is_out_of_use(front, queue[0]):
            excused.add(name)
    return [dataclasses.replace(job, hopeless=None) if job.name in excused else job for job in jobs]
