"""Grid Engine 8.1. Sites name their parallel environments and resources freely, so it asks what they are."""

import dataclasses
import fnmatch
import math
import re
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, NamedTuple
from xml.etree import ElementTree

from benchyard.campaign.site_keys import TEXT, WORDS, Key
from benchyard.model.host_states import HostState
from benchyard.model.site import Site
from benchyard.providers import base, sge_hosts
from benchyard.providers.abilities import (
    Arrays,
    Attachable,
    Dependencies,
    Inventory,
    NamedHosts,
    ReadsScripts,
    WalltimeLimits,
)
from benchyard.providers.base import Job, JobRequest, NodeSize, PartVariable, Submission, SubmitRejectedError
from benchyard.providers.commands import CommandScheduler, ErrorPatterns
from benchyard.providers.front_end import Command, CommandResult, FrontEnd
from benchyard.providers.settings import GPU_RESOURCE, SchedulerSettings
from benchyard.providers.sge_directives import SgeSyntax

# Accounting is written every 15 seconds, unless a site sets another `flush_time`.
_ACCOUNTING_LAG_S = 20
_HOST_HAS_RESTARTED = ("19", "21", "22")  # as the code under `failed`
_ID = re.compile(r"([1-9][0-9]*)(?:[._\[]([1-9][0-9]*)\]?)?")
_CANCELLED = re.compile(r"has (deleted|registered)|does not exist|already in deletion")
_REFUSALS: ErrorPatterns = {
    r"jobs are allowed per (user|cluster)": base.QueueFullError,
    r"submit a job with more than \d+ tasks": base.ArrayLimitError,
    r"commlib error|unable to (send|contact)|failed receiving gdi": base.SchedulerUnreachableError,
    r"no suitable queues": base.TooBigError,
    r"Unable to run job|(?m:^qsub: )|ERROR!": SubmitRejectedError,
}
_SHOW_PES = 'for name; do qconf -sp "$name" || exit; done'
# A job or a task that dies of a signal looks as if it had been deleted, and takes the whole job with it. So each
# has a shell above it, which turns that into an exit code.
_SHELL_ABOVE = ("/bin/sh", "-c", '"$@"; exit $?', "sh")
# PE_HOSTFILE is on the first host's own disk. The copy is for runs whose mpirun starts on another.
_LAUNCH = """\
copy=$SGE_CWD_PATH/$JOB_ID.$SGE_TASK_ID.$0.hosts
cp "$PE_HOSTFILE" "$copy" || exit
PE_HOSTFILE=$copy PATH=$PATH:$SGE_BINARY_PATH exec qrsh -inherit -V "$0" "$@" '|| exit 1'
"""
# qrsh enters only a job whose parallel environment has control_slaves, and that has a slot with no task.
_ENTER = """\
if qrsh -inherit "$0" true </dev/null >/dev/null 2>&1; then exec qrsh -inherit "$0" "$@" '|| exit 1'; fi
exec ssh -o BatchMode=yes "$0" "$@"
"""

_PE = Key(WORDS, "For Grid Engine: the parallel environments to choose from, such as [smp, mpi*].")
_MEMORY = Key(TEXT, "For Grid Engine: the resource that `memory` asks for. Default: h_vmem.")


class SgeSettings(SchedulerSettings, frozen=True):
    """The keys of a Grid Engine site."""

    pe: Annotated[tuple[str, ...], _PE] = ("smp", "*")
    memory_resource: Annotated[str, _MEMORY] = "h_vmem"
    gpu_resource: Annotated[str, GPU_RESOURCE] = "gpu"


class _Pe(NamedTuple):
    """A parallel environment."""

    name: str
    rule: str  # the slots on each host: a number, $pe_slots for all on one, $fill_up or $round_robin
    starts_tasks: bool  # whether qrsh may start programs on a job's hosts


class _Setup(NamedTuple):
    """What the site's administrators have set up. The defaults are a guess, for showing a submit command."""

    pes: Sequence[_Pe] = (_Pe("smp", "$pe_slots", True), _Pe("mpi", "$fill_up", True))
    consumed: Mapping[str, str] = {}  # by resource: YES for each slot, JOB, HOST or NO
    exclusive: str | None = "exclusive"  # the resource that keeps other jobs off a host
    host_slots: int = 0  # of the largest host


class Sge(
    CommandScheduler[SgeSettings], Arrays, Attachable, Dependencies, Inventory, NamedHosts, ReadsScripts, WalltimeLimits
):
    """Drives qsub, qstat and qdel, and asks qacct about jobs that have left the queue."""

    settings_type = SgeSettings
    script_syntax = SgeSyntax()
    job_environment = base.JobEnvironment(
        id='$JOB_ID$([ "${SGE_TASK_ID:-undefined}" = undefined ] || echo ".$SGE_TASK_ID")',
        hosts="""$(awk '{print $1}' "${PE_HOSTFILE:-/dev/null}" | grep . || echo "$HOSTNAME")""",
        cpus="""$(awk '{print $2; exit}' "${PE_HOSTFILE:-/dev/null}" | grep . || echo "$NSLOTS")""",
        launcher=("sh", "-c", _LAUNCH, "{host}"),
        shares="""$(awk '{printf "%s %s ", $1, $2}' "${PE_HOSTFILE:-/dev/null}" | grep . || echo "$HOSTNAME 1")""",
        is_inherited=False,  # `qstat -j` shows a job's environment to every user
        mpi_helpers=("qrsh -inherit -nostdin", "qrsh_starter", "orted -mca"),
        part_variables=(
            PartVariable("NHOSTS", "{part.host_count}"),
            PartVariable("NSLOTS", "{part.slots}", "PE_HOSTFILE"),
            PartVariable("PE_HOSTFILE", "{part.host_file}"),
            # A job on several hosts may have been given more slots than its runs asked for.
            PartVariable("NSLOTS", "{part.ranks}", when="several_hosts"),
            PartVariable("PE_HOSTFILE", "{part.host_file_with_ranks}", when="several_hosts"),
        ),
    )
    refusals = _REFUSALS

    def __init__(self, site: Site[SgeSettings]) -> None:
        super().__init__(site)
        self._setups: dict[str | None, _Setup] = {}  # by queue
        self._seen_running: dict[str, tuple[Job, float]] = {}  # with the time, until they are accounted for

    async def submit(self, front: FrontEnd, submission: Submission) -> list[str]:
        request = submission.request
        if request.queue not in self._setups and not front.is_recording:
            self._setups[request.queue] = await self._read_setup(front, request.queue)
        result = await self._qsub(front, submission)
        if self.refusal(result) is base.TooBigError and await self._lacks_only_busy_hosts(front, submission):
            result = await self._qsub(front, submission, "-w", "n")
        if ids := self.submitted_ids(submission, result):
            return ids
        error = self.refusal(result)
        problem = self.quote("qsub", result).removesuffix("; Exiting.")
        if error is base.TooBigError:
            if (request.walltime_s or 0) > (await self.longest_walltime_s(front, request) or math.inf):
                raise SubmitRejectedError(f"{problem}: the wall time is longer than any queue allows")
            hosts = {_host(queue) for queue in await self._queues(front, request.queue)}
            if len(await self.sizes(front, request)) < (request.nodes or 1) <= len(hosts):
                raise base.QueueFullError(f"{problem}, while some hosts are down")
            problem += f" for {' '.join([*self._resources(request), *request.options])}"
        elif "unknown resource" in problem:
            problem += ". `qconf -sc` lists them. Check `gpu_resource`, `memory_resource` and the names of `licences`"
        raise error(problem)

    async def _qsub(self, front: FrontEnd, submission: Submission, *last_options: str) -> CommandResult:
        request = dataclasses.replace(submission.request, options=(*submission.request.options, *last_options))
        command = self.submit_command(front, dataclasses.replace(submission, request=request))
        # Secrets stay out of qsub's environment, even if the user's options pass that on.
        return await front.execute(command.with_env(dict.fromkeys(submission.secrets)))

    async def _lacks_only_busy_hosts(self, front: FrontEnd, submission: Submission) -> bool:
        """`-w e` should judge by an empty cluster, but leaves out the hosts that some job now has to itself."""
        request = submission.request
        verdict = await self._qsub(front, submission, "-w", "v")  # gives the reasons, and submits nothing
        if not re.search("already in use|found (suitable|possible)", verdict.stdout + verdict.stderr):
            return False
        queues = await self._queues(front, request.queue)
        longest_s = max(_limits_s(queues).values(), default=0)
        return request.nodes <= len(set(map(_host, queues))) and (request.walltime_s or 0) <= longest_s

    def submit_command(self, front: FrontEnd, submission: Submission) -> Command:
        request = submission.request
        base.refuse_options(request, r"-(N|t|tc|o|b|sync|now|clear)")
        base.refuse_own_hosts(request, r"(.*,)?(h|hostname)=.*")
        # With `-w e`, a job that no queue could ever run is refused. Otherwise it would wait for ever.
        argv = ["qsub", "-terse", "-N", submission.name, "-w", "e", "-r", "n", "-b", "y", "-shell", "n", "-cwd"]
        argv += ["-j", "y", "-o", "$JOB_ID.$TASK_ID.out", *self._resources(request)]
        if submission.count > 1:
            argv += ["-t", f"1-{submission.count}"]
            if submission.throttle:
                argv += ["-tc", str(submission.throttle)]
        if submission.after:
            argv += ["-hold_jid", ",".join(dict.fromkeys(job.partition(".")[0] for job in submission.after))]
        if request.account:
            argv += ["-P", request.account]
        argv += [*request.options, *_SHELL_ABOVE, submission.script, *submission.arguments]
        return Command(argv, folder=submission.folder)

    def _resources(self, request: JobRequest) -> list[str]:
        setup = self._setups.get(request.queue, _Setup())
        pes = [pe for pattern in self.settings.pe for pe in setup.pes if fnmatch.fnmatchcase(pe.name, pattern)]
        pe, per_host = _choose_pe(request, setup, pes)
        hosts = request.nodes or 1
        words = []
        if pe and "-pe" not in request.options:
            most = f"-{request.most_nodes * per_host}" if request.most_nodes else ""
            words += ["-pe", pe.name, f"{hosts * per_host}{most}"]
        if request.gpus and hosts > 1 and setup.consumed.get(self.settings.gpu_resource) == "JOB":
            raise SubmitRejectedError("this site holds GPUs only on a job's first host. Use one node")
        limits = []
        if request.walltime_s:
            limits.append(f"h_rt={math.ceil(request.walltime_s)}")
        if request.memory_bytes:
            megabytes = _amount(setup, self.settings.memory_resource, request.memory_bytes / (1 << 20), per_host)
            limits.append(f"{self.settings.memory_resource}={math.ceil(megabytes)}M")
        if request.gpus:
            gpus = _amount(setup, self.settings.gpu_resource, request.gpus, per_host)
            limits.append(f"{self.settings.gpu_resource}={gpus:g}")
        limits += [f"{name}={_amount(setup, name, count, hosts * per_host):g}" for name, count in request.licences]
        fills_hosts = pe and pe.rule == "$fill_up" and request.nodes
        if setup.exclusive and (request.exclusive or fills_hosts):
            limits.append(f"{setup.exclusive}=true")
        if request.hosts:
            limits.append(f"hostname={'|'.join(request.hosts)}")
        if limits:
            words += ["-l", ",".join(limits)]
        return [*words, "-q", request.queue] if request.queue else words

    async def _read_setup(self, front: FrontEnd, queue: str | None) -> _Setup:
        rows = [line.split() for line in (await self.query(front, ["qconf", "-sc"])).splitlines()]
        resources = [row for row in rows if len(row) > 5 and not row[0].startswith("#")]
        listing = await front.run(["qconf", "-spl"])
        names = [] if "no parallel environment" in listing.words else listing.stdout.split()
        pes = []
        for text in (await self.query(front, ["sh", "-c", _SHOW_PES, "sh", *names])).split("pe_name")[1:]:
            fields = _fields(f"pe_name{text}")
            pes.append(_Pe(fields["pe_name"], fields["allocation_rule"], fields["control_slaves"] == "TRUE"))
        return _Setup(
            pes,
            consumed={name: row[5] for row in resources for name in row[:2]},  # each has a short name too
            exclusive=next((row[0] for row in resources if row[3] == "EXCL"), None),
            host_slots=max((int(_text(own, "slots_total")) for own in await self._queues(front, queue)), default=0),
        )

    async def _queues(self, front: FrontEnd, queue: str | None) -> list[ElementTree.Element]:
        """One for each queue on each host. If there is no such queue, qstat fails in silence, and qsub will say why."""
        argv = ["qstat", "-f", "-xml", "-u", front.user, "-F", f"h_rt,{self.settings.gpu_resource}"]
        result = await front.run([*argv, "-q", queue] if queue else argv)
        if result.has_failed and not result.stderr.strip():
            return []
        if result.code != 0:
            raise base.SchedulerUnreachableError(self.quote("qstat", result))
        return list(ElementTree.fromstring(result.stdout).iter("Queue-List"))

    def submitted_ids(self, submission: Submission, result: CommandResult) -> list[str]:
        numbers = re.findall(r"^([0-9]+)(?:\.[0-9:-]+)?$", result.stdout, re.MULTILINE)
        if not numbers or submission.count == 1:
            return numbers[-1:]
        return [f"{numbers[-1]}.{task}" for task in range(1, submission.count + 1)]

    async def poll(self, front: FrontEnd, prefix: str | None, known: Collection[str] = ()) -> list[Job]:
        listed = {job.id: job for job in await self.list_jobs(front, "")}
        jobs = {job.id: job for job in listed.values() if prefix is not None and job.name.startswith(prefix)}
        wanted = {given: own for given in known if given not in jobs and (own := _own_id(given))}
        if missing := set(wanted.values()) - listed.keys():
            listed |= await self._accounted(front, prefix or "", missing)
        jobs |= {given: dataclasses.replace(listed[own], id=given) for given, own in wanted.items() if own in listed}
        return list(jobs.values())

    async def list_jobs(self, front: FrontEnd, prefix: str) -> list[Job]:
        argv = ["qstat", "-f", "-ne", "-r", "-g", "t", "-xml", "-u", front.user]
        result = await front.run(argv, env={"TZ": "UTC"})  # its times name no zone
        if result.code != 0:
            raise base.SchedulerUnreachableError(self.quote("qstat", result))
        jobs = _listed_jobs(ElementTree.fromstring(result.stdout))
        self._seen_running |= {job.id: (job, time.monotonic()) for job in jobs if job.state == "running"}
        if not (failed := sorted({job.id.partition(".")[0] for job in jobs if job.hopeless})):
            return jobs
        reasons = {}
        for text in (await front.output(["qstat", "-j", ",".join(failed)])).split("job_number:")[1:]:
            if found := re.search(r"^error reason.*?\]: (?:error: )?(.*)", text, re.MULTILINE):
                reasons[text.split()[0]] = f"Eqw: {found[1]}"
        for position, job in enumerate(jobs):
            if job.hopeless:
                jobs[position] = dataclasses.replace(job, reason=reasons.get(job.id.partition(".")[0], job.reason))
        return jobs

    async def _accounted(self, front: FrontEnd, prefix: str, ids: Collection[str]) -> dict[str, Job]:
        """Those of these jobs that have left the queue and ran. Many sites keep the accounting from their users."""
        numbers = {job_id.partition(".")[0] for job_id in ids}
        printed = await front.output(
            ["qacct", "-o", front.user, "-j", min(numbers) if len(numbers) == 1 else f"{prefix}*"]
        )
        records = [_fields(text) for text in re.split(r"(?m)^=+$", printed) if "jobnumber" in text]
        # Each program that qrsh has started may have a record too. The job's own is the longest.
        by_id: dict[str, list[dict[str, str]]] = {}
        for record in sorted(records, key=_wall_s):
            by_id.setdefault(_record_id(record), []).append(record)
        jobs = {}
        queue_limits_s = None
        for job_id in ids:
            last_seen, seen_at = self._seen_running.get(job_id, (None, 0.0))
            if job_id in by_id:
                record = by_id[job_id][-1]
                if queue_limits_s is None and record["failed"] != "0":
                    queue_limits_s = _limits_s(await self._queues(front, None))
                job = _ended_job(record, (queue_limits_s or {}).get(f"{record['qname']}@{record['hostname']}"))
                jobs[job_id] = _with_tasks(job, by_id[job_id], last_seen.hosts if last_seen else ())
            elif last_seen and time.monotonic() - seen_at < _ACCOUNTING_LAG_S:
                jobs[job_id] = last_seen
                continue
            self._seen_running.pop(job_id, None)
        return jobs

    def cancel_command(self, front: FrontEnd, ids: Collection[str]) -> Command | None:
        own_ids = [own for own in map(_own_id, ids) if own]  # to qdel, any other word is a pattern for names
        return Command(["qdel", *own_ids]) if own_ids else None

    def has_cancelled(self, result: CommandResult) -> bool:
        lines = [line for line in f"{result.stdout}\n{result.stderr}".splitlines() if line.strip()]
        return result.code == 0 or (result.has_failed and bool(lines) and all(map(_CANCELLED.search, lines)))

    def output_file(self, folder: str, job_id: str) -> str:
        return f"{folder}/{job_id}.out" if "." in job_id else f"{folder}/{job_id}.0.out"

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        number, _, task = (_own_id(job.id) or "").partition(".")
        return ["env", f"JOB_ID={number}", f"SGE_TASK_ID={task or 'undefined'}", "sh", "-c", _ENTER, host]

    def current_job(self, environment: Mapping[str, str]) -> str | None:
        if "SGE_JOB_SPOOL_DIR" not in environment:  # other programs set JOB_ID too
            return None
        number = environment.get("JOB_ID", "")
        return _own_id(f"{number}.{environment.get('SGE_TASK_ID')}") or _own_id(number)

    def can_throttle(self) -> bool:
        return True

    async def sizes(self, front: FrontEnd, request: JobRequest) -> dict[str, NodeSize]:
        """Grid Engine lists only the GPUs that are free."""
        sizes: dict[str, NodeSize] = {}
        for queue in await self._queues(front, request.queue):
            if not set(_text(queue, "state")) & sge_hosts.PROBLEMS.keys():
                host = _host(queue)
                gpus = float(_text(queue, f"resource[@name='{self.settings.gpu_resource}']") or 0)
                size = NodeSize(int(_text(queue, "slots_total")), int(gpus))
                sizes[host] = max(size, sizes.get(host, size))
        return sizes

    async def host_states(self, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
        return sge_hosts.host_states(await self._queues(front, request.queue))

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        return any("h_rt=" in option for option in options)

    async def longest_walltime_s(self, front: FrontEnd, request: JobRequest) -> float | None:
        longest_s = max(_limits_s(await self._queues(front, request.queue)).values(), default=math.inf)
        return None if math.isinf(longest_s) else longest_s

    async def walltime_limits_s(self, front: FrontEnd, refusal: str) -> list[float]:
        return list(_limits_s(await self._queues(front, None)).values())


def _choose_pe(request: JobRequest, setup: _Setup, pes: Sequence[_Pe]) -> tuple[_Pe | None, int]:
    """The parallel environment, if the job needs one, and the slots on each host. For `nodes` of 0, all its slots."""
    per_host = max(request.cpus, request.ranks, 1)
    if request.exclusive and (not request.ranks or not setup.exclusive):
        per_host = max(per_host, setup.host_slots)
    is_spread = max(request.nodes, request.most_nodes) > 1
    if "-pe" in request.options or (per_host == 1 and not is_spread):
        return None, per_host
    if per_host > setup.host_slots > 0 and request.nodes:
        raise base.TooBigError(f"it needs {per_host} slots on a host, and the largest has {setup.host_slots}")
    if not is_spread:
        rules = ["$pe_slots", str(per_host)] if request.nodes else ["$fill_up", "$round_robin", "$pe_slots"]
        if suitable := [pe for rule in rules for pe in pes if pe.rule == rule]:
            return suitable[0], per_host
        need = "the allocation rule $pe_slots"
    else:
        # qrsh starts one task for each slot. Our agent is one, and MPI's daemon another.
        per_host = max(per_host, 2)
        pes = [pe for pe in pes if pe.starts_tasks]
        if fixed := [pe for pe in pes if pe.rule.isdigit() and int(pe.rule) >= per_host]:
            smallest = min(fixed, key=lambda pe: int(pe.rule))
            return smallest, int(smallest.rule)
        # Only on hosts that it has to itself does $fill_up give a known number of them.
        if setup.exclusive and (filling := [pe for pe in pes if pe.rule == "$fill_up"]):
            return filling[0], max(per_host, setup.host_slots)
        need = f"control_slaves, and an allocation rule of {per_host} or more, or $fill_up with exclusive hosts"
    advice = "`qconf -spl` lists them. Check the site's `pe`, or give `-pe NAME SLOTS` in `options`"
    raise SubmitRejectedError(f"this job needs a parallel environment with {need}, and none has that. {advice}")


def _amount(setup: _Setup, resource: str, total: float, slots: int) -> float:
    """What to ask for, where Grid Engine multiplies it by the slots. It is rounded down, so that the total fits."""
    consumed = setup.consumed.get(resource, "YES")
    is_limit = resource.startswith(("h_", "s_"))
    if consumed == "YES" or (consumed == "NO" and is_limit):
        return math.floor(total / slots * 1000) / 1000
    return total


def _listed_jobs(document: ElementTree.Element) -> list[Job]:
    """A running job has a row for each of its slots, under the queue of that slot's host."""
    rows = [(queue, row) for queue in document.iter("Queue-List") for row in queue.iter("job_list")]
    rows.sort(key=lambda pair: _text(pair[1], "master") != "MASTER")
    rows += [(document, row) for row in document.iterfind("job_info/job_list")]
    jobs: dict[str, Job] = {}
    for queue, row in rows:
        host = _host(queue)
        for job_id in _row_ids(row):
            job = jobs.get(job_id) or _listed_job(job_id, row, is_unreachable="u" in _text(queue, "state"))
            if host and host not in job.hosts:
                job = dataclasses.replace(job, hosts=(*job.hosts, host))
            jobs[job_id] = job
    return list(jobs.values())


def _row_ids(row: ElementTree.Element) -> list[str]:
    """An array's waiting tasks are written like 3,6-9:1."""
    number = _text(row, "JB_job_number")
    ids = []
    for first, last, step in re.findall(r"(\d+)(?:-(\d+):(\d+))?", _text(row, "tasks")):
        ids += [f"{number}.{task}" for task in range(int(first), int(last or first) + 1, int(step or 1))]
    return ids or [number]


def _listed_job(job_id: str, row: ElementTree.Element, is_unreachable: bool) -> Job:
    name = _text(row, "JB_name")
    letters = _text(row, "state")
    if "E" in letters:
        return Job(job_id, name, "waiting", letters, hopeless="request")
    if "q" in letters or not _text(row, "JAT_start_time"):
        return Job(job_id, name, "waiting", "it is held" if "h" in letters else "")
    if is_unreachable and "d" in letters:  # it stays listed until its host is back
        return Job(job_id, name, "ended", "its first host does not answer", "node")
    if "t" in letters:  # it cannot be entered yet
        return Job(job_id, name, "waiting", "it is being started", is_starting=True)
    limit_s = _seconds(_text(row, "hard_request[@name='h_rt']"))
    started = datetime.fromisoformat(_text(row, "JAT_start_time")).replace(tzinfo=UTC)
    elapsed_s = max(0.0, time.time() - started.timestamp())
    left_s = None if math.isinf(limit_s) else max(0.0, limit_s - elapsed_s)
    allocation = base.Allocation(elapsed_s, cores=int(_text(row, "granted_pe") or 1))
    state: base.State = "suspended" if set(letters) & set("sST") else "running"
    return Job(job_id, name, state, left_s=left_s, allocation=allocation)


def _ended_job(record: Mapping[str, str], queue_limit_s: float | None) -> Job:
    code, _, words = (part.strip() for part in record["failed"].partition(":"))
    status = int(record["exit_status"].split()[0])
    asked = re.search(r"\bh_rt=([0-9:]+)", record.get("category", ""))
    limit_s = _seconds(asked[1]) if asked else queue_limit_s or math.inf
    verdict: base.Verdict = "failed"
    if code == "0":
        verdict = "failed" if status else "done"
        words = f"exit code {status}" if status else ""
    elif _wall_s(record) >= limit_s - 1:  # one code stands for all limits, and times are whole seconds
        verdict = "timeout"
    elif re.search("h_vmem|memory", words):
        verdict = "oom"
    elif code == "100":  # the script has died of a signal
        verdict = "cancelled" if status == 137 else "failed"
        words = f"signal {status - 128}"
    elif code in _HOST_HAS_RESTARTED:
        verdict = "node"
    elif code in ("24", "25"):
        verdict = "preempted"
    job = Job(_record_id(record), record["jobname"], "ended", words, verdict)
    if not _wall_s(record):  # no time is recorded for a job that was lost
        return job
    allocation = base.Allocation(_wall_s(record), cores=int(record["slots"]))
    return dataclasses.replace(job, usage={"wall_s": _wall_s(record)}, allocation=allocation)


def _with_tasks(job: Job, records: Sequence[Mapping[str, str]], known_hosts: Sequence[str]) -> Job:
    """Add what the records of a job's tasks show. The last record is its own."""
    lost = [record["hostname"] for record in records if record["failed"].split()[0] in _HOST_HAS_RESTARTED]
    if lost and job.verdict == "cancelled":  # Grid Engine has killed it for the loss of that task
        job = dataclasses.replace(job, verdict="node", reason=f"{lost[0]} has restarted")
    hosts = [*(record["hostname"] for record in reversed(records)), *known_hosts]
    if len(hosts) == 1 and records[0]["slots"] != "1":  # with accounting_summary, it names only its first host
        return job
    return dataclasses.replace(job, hosts=tuple(dict.fromkeys(hosts)))


def _own_id(text: str) -> str | None:
    """12, or 12.3 in an array. A user may also write 12_3 or 12[3]."""
    found = _ID.fullmatch(text)
    return ".".join(filter(None, found.groups())) if found else None


def _record_id(record: Mapping[str, str]) -> str:
    return _own_id(f"{record['jobnumber']}.{record['taskid']}") or record["jobnumber"]


def _wall_s(record: Mapping[str, str]) -> float:
    return float(record["ru_wallclock"].rstrip("s"))


def _host(queue: ElementTree.Element) -> str:
    return _text(queue, "name").partition("@")[2]


def _limits_s(queues: Sequence[ElementTree.Element]) -> dict[str, float]:
    return {_text(queue, "name"): _seconds(_text(queue, "resource[@name='h_rt']")) for queue in queues}


def _seconds(text: str) -> float:
    """Of 90, 1:30:00 or, with days, 2:01:30:00. Anything else is no limit."""
    if not re.fullmatch(r"[0-9]*(:[0-9]*){0,3}", text) or not text:
        return math.inf
    parts = reversed(text.split(":"))
    return sum(int(part or 0) * unit_s for part, unit_s in zip(parts, (1, 60, 3600, 86400), strict=False))


def _fields(text: str) -> dict[str, str]:
    """qconf and qacct print a name and its value on each line."""
    return dict(re.findall(r"^(\S+) +(.*?) *$", text, re.MULTILINE))


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext(path) or ""
