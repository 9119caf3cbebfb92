"""OAR 2 and OAR 3."""

import dataclasses
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from benchyard.errors import SiteError
from benchyard.model.host_states import HostState
from benchyard.providers.abilities import (
    Arrays,
    Attachable,
    Dependencies,
    Inventory,
    NamedHosts,
    PreparesHosts,
    ReadsScripts,
    WalltimeLimits,
)
from benchyard.providers.base import (
    Job,
    JobEnvironment,
    JobRequest,
    NodeSize,
    PartVariable,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.commands import CommandScheduler
from benchyard.providers.front_end import Command, CommandResult, FrontEnd
from benchyard.providers.grid5000.kadeploy import Kadeploy
from benchyard.providers.oar import booking, oarstat, oarsub, occupancy
from benchyard.providers.oar.directives import OarSyntax
from benchyard.providers.oar.oarstat import ClusterClock
from benchyard.providers.oar.settings import FIRST_SLOT, OarSettings, OarSite
from benchyard.text import quantities

log = logging.getLogger("benchyard")

# Of slots that look free in the planning. After that, the planning is read again.
_MOST_TRIES = 6
# While its database is busy, OAR waits rather than fail, and a site's admission rules may be slow too.
_SUBMIT_TIMEOUT_S = 180
_CANCEL_TIMEOUT_S = 120
_GONE = re.compile("not the right user|already killed|Job does not exist")
# OAR 3 prints these among its complaints.
_PROGRESS = re.compile("Deleting the job|will be deleted in the near future")
_NODE_FILES = ("OAR_NODEFILE", "OAR_NODE_FILE", "OAR_FILE_NODES", "OAR_RESOURCE_FILE")
_UNIT_S = {"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
# The node file has a line per core and is sorted as text, so the host that runs the script need not come first.
_OWN_LINES = """awk -F. -v host="$(uname -n | cut -d. -f1)" '$1 == host {}' "$OAR_NODEFILE" """
_MPI = {
    "OMPI_MCA_plm_rsh_agent": "oarsh",
    "PRTE_MCA_plm_ssh_agent": "oarsh",
    # Without cpusets, what oarsh starts does not know its job, and so cannot use oarsh in turn.
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
    "HYDRA_LAUNCHER": "ssh",
    "HYDRA_LAUNCHER_EXEC": "oarsh",
    "I_MPI_HYDRA_BOOTSTRAP": "ssh",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC": "oarsh",
}


class Oar(
    CommandScheduler[OarSettings],
    Arrays,
    Attachable,
    Dependencies,
    Inventory,
    NamedHosts,
    PreparesHosts,
    ReadsScripts,
    WalltimeLimits,
):
    """Drives oarsub, oarstat and oardel. It can also search the planning for a slot, and deploy an image."""

    settings_type = OarSettings
    script_syntax = OarSyntax()
    job_environment = JobEnvironment(
        id="$OAR_JOB_ID",
        hosts=f"""$({_OWN_LINES.format("{print; exit}")}; cat "$OAR_NODEFILE")""",
        cpus=f"""$({_OWN_LINES.format("{n++} END {if (n) print n}")})""",
        # Without the job's id, an mpirun on that host could not use oarsh in turn.
        launcher=("sh", "-c", 'exec oarsh "$0" env OAR_JOB_ID="$OAR_JOB_ID" "$@"', "{host}"),
        variables=_MPI,
        part_variables=[PartVariable(name, "{part.host_file}") for name in _NODE_FILES],
        is_inherited=False,
        shares="""$(awk '{n[$1]++} END {for (host in n) printf "%s %d ", host, n[host]}' "$OAR_NODEFILE")""",
    )

    def __init__(self, site: OarSite) -> None:
        super().__init__(site)
        self._clock: ClusterClock | None = None
        # Properties that we would choose hosts by, and that this site has turned out not to have.
        self._lacking_properties: set[str] = set()
        self._kadeploy: Kadeploy | None = None
        if self.settings.deploy:
            # With a login, the site's options are for the way there, and name files that the front end does not have.
            ssh_options = () if self.settings.login else self.settings.ssh_options
            self._kadeploy = Kadeploy(self.settings.deploy, site.label, ssh_options, site.folder)

    def submit_command(self, front: FrontEnd, submission: Submission) -> Command:
        """Without the planning: the fewest nodes, and no date but the site's own."""
        date = self.settings.start
        if date == FIRST_SLOT or oarsub.is_besteffort(self.settings, submission.request):
            date = None
        return self._oarsub_command(self._with_known_end(submission), date)

    def submitted_ids(self, submission: Submission, result: CommandResult) -> list[str]:
        return oarsub.ids(result)

    async def submit(self, front: FrontEnd, submission: Submission) -> list[str]:
        """OAR passes no environment on, so the secrets are left out."""
        if front.is_recording:
            return await super().submit(front, submission)
        settings = self.settings
        request = submission.request
        oarsub.check(submission)
        is_range = request.most_nodes > request.nodes
        # What waits for other jobs cannot be booked for a date, so it takes the fewest nodes.
        if submission.after or not (settings.start or settings.off_hours or is_range):
            return await self._oarsub(front, submission, None)
        clock = await self._read_clock(front)
        start = booking.future_start(settings, clock, clock.now())
        if start and oarsub.is_besteffort(settings, request):
            why = "as OAR reserves nothing in advance for a best-effort job"
            raise QueueFullError(f"waiting until {settings.start}, {why}")
        if settings.searches_for_start or is_range:
            return await self._book(front, self._with_known_end(submission), clock, start)
        if not start:
            log.info(f"{self.site.name}: {settings.start} has passed.")
            return await self._oarsub(front, submission, None)
        log.info(f"{self.site.label}: reserving for {settings.start}.")
        return await self._oarsub(front, submission, settings.start)

    def _with_known_end(self, submission: Submission) -> Submission:
        """In off hours: the site's default wall time, which we cannot read, might reach into the day."""
        if not self.settings.off_hours:
            return submission
        return _with_request(submission, walltime_s=booking.length_s(submission.request))

    async def _book(self, front: FrontEnd, submission: Submission, clock: ClusterClock, start: int | None) -> list[str]:
        """The planning is only a guess: OAR has rules that it does not show, and others may be quicker."""
        settings = self.settings
        request = submission.request
        until = (start or clock.now()) + booking.HORIZON_S + booking.length_s(request)
        planning = await occupancy.read(front, settings, request, clock, until)
        now = clock.now()
        earliest = max(now, start or now)
        for tries_left in reversed(range(_MOST_TRIES)):
            chosen = booking.choose(settings, request, planning, clock, now, earliest)
            date = clock.spell(chosen.start) if chosen.start else None
            try:
                ids = await self._oarsub(front, _with_request(submission, nodes=chosen.nodes), date)
            except (oarsub.SlotTakenError, TooBigError) as error:
                refusal = error
                offered = error.offered_date if isinstance(error, oarsub.SlotTakenError) else None
                if chosen.nodes > request.nodes:
                    # The last tries are kept for the fewest nodes.
                    fewer = (chosen.nodes + request.nodes) // 2 if tries_left > _MOST_TRIES // 2 else request.nodes
                    request = dataclasses.replace(request, most_nodes=fewer)
                elif offered and chosen.start and settings.searches_for_start:
                    earliest = max(clock.parse(offered), chosen.start + 1)
                else:
                    raise
            else:
                log.info(f"{self.site.label}: taking {chosen.nodes} of {len(planning)} nodes, from {date or 'now'}.")
                return ids
        raise QueueFullError(f"OAR refused {_MOST_TRIES} slots that looked free. {refusal}")

    def _oarsub_command(self, submission: Submission, date: str | None) -> Command:
        argv = oarsub.argv(self.settings, submission, date, self._lacking_properties)
        return Command(argv, env=oarstat.SYSTEM_TIME, folder=submission.folder, timeout_s=_SUBMIT_TIMEOUT_S)

    async def _oarsub(self, front: FrontEnd, submission: Submission, date: str | None) -> list[str]:
        result = await front.execute(self._oarsub_command(submission, date))
        ids = self.submitted_ids(submission, result)
        error = oarsub.error(result, submission.count)
        if error is None:
            return ids
        if isinstance(error, SchedulerUnreachableError):
            raise error
        await self.cancel(front, ids)  # OAR makes a job first, and may refuse it afterwards
        if self._drop_property(oarsub.unknown_property(result), submission.request):
            return await self._oarsub(front, submission, date)
        if isinstance(error, TooBigError) and not submission.request.hosts:
            raise await self._explain_too_big(front, submission.request, error)
        raise error

    def _drop_property(self, name: str | None, request: JobRequest) -> bool:
        """Do without a property from now on. False if it is not one that we chose, or is left out already."""
        if name not in oarsub.least_properties(self.settings, request) or name in self._lacking_properties:
            return False
        self._lacking_properties.add(name)
        log.warning(f"{self.site.label}: OAR has no property {name} here, so hosts are chosen without regard to it.")
        return True

    async def _explain_too_big(self, front: FrontEnd, request: JobRequest, error: TooBigError) -> SiteError:
        """OAR has the same words for a job that is too big and for a choice of hosts that leaves none."""
        settings = self.settings
        is_sized = bool(oarsub.least_properties(settings, request).keys() - self._lacking_properties)
        has_no_host = oarsub.resources(settings, request) in ("host=1", "host=1/core=1") and not is_sized
        conditions = oarsub.selection(settings, request)
        if conditions and not has_no_host:
            has_no_host = not await oarstat.resources(front, oarsub.all_of(conditions))
        if has_no_host:
            return SubmitRejectedError(f"{error}. {oarsub.no_host(settings, request)}")
        return error

    async def list_jobs(self, front: FrontEnd, prefix: str) -> list[Job]:
        return await self._jobs(front, await oarstat.records(front, "-u", front.user, prefix=prefix))

    async def look_up(self, front: FrontEnd, ids: Collection[str]) -> list[Job]:
        numbers = _valid_ids(ids)
        if not numbers:
            return []
        return await self._jobs(front, await oarstat.records(front, *oarstat.by_id(numbers)))

    async def _jobs(self, front: FrontEnd, records: Mapping[str, oarstat.Record]) -> list[Job]:
        if not records:
            return []
        clock = await self._read_clock(front)
        return [oarstat.job(job_id, records[job_id], clock) for job_id in _valid_ids(records)]

    async def _read_clock(self, front: FrontEnd) -> ClusterClock:
        if not self._clock:
            self._clock = await ClusterClock.read(front)
        return self._clock

    def cancel_command(self, front: FrontEnd, ids: Collection[str]) -> Command | None:
        numbers = _valid_ids(ids)
        return Command(["oardel", *numbers], timeout_s=_CANCEL_TIMEOUT_S) if numbers else None

    def has_cancelled(self, result: CommandResult) -> bool:
        if not result.code:
            return result.code == 0
        # It fails for a job that is unknown or was deleted before, and goes on to the others.
        complaints = [line for line in result.stderr.splitlines() if line.strip() and not _PROGRESS.search(line)]
        return bool(complaints) and all(map(_GONE.search, complaints))

    def can_throttle(self) -> bool:
        return False

    def can_wait_for_jobs(self) -> bool:
        """An advance reservation starts at its date, whatever else still runs."""
        return not (self.settings.start or self.settings.off_hours)

    async def walltime_limits_s(self, front: FrontEnd, refusal: str) -> list[float]:
        """OAR's limits are in each site's admission rules, so only their words can tell."""
        limits_s = []
        for clock in re.findall(r"\b[0-9]{1,5}:[0-9]{2}:[0-9]{2}\b", refusal):
            limits_s.append(float(quantities.clock_s(clock) or 0))
        for number, unit in re.findall(r"\b([0-9]{1,9}) ?(s|min|h|d)(?:ec|econd|ute|our|ay)?s?\b", refusal):
            limits_s.append(int(number) * _UNIT_S[unit])
        return limits_s

    async def sizes(self, front: FrontEnd, request: JobRequest) -> dict[str, NodeSize]:
        where = oarsub.all_of(["type='default'", "state<>'Dead'", *oarsub.selection(self.settings, request)])
        gpu_of_cores: dict[str, list[Any]] = {}  # a resource is a core, which may be tied to a GPU
        for resource in await oarstat.resources(front, where):
            if resource["state"] != "Suspected" and occupancy.is_allowed(resource, self.settings, request):
                gpu_of_cores.setdefault(resource["network_address"], []).append(resource.get("gpu"))
        return {host: NodeSize(len(gpus), len(set(gpus) - {None, 0, "0"})) for host, gpus in gpu_of_cores.items()}

    async def host_states(self, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
        return await occupancy.host_states(front, self.settings, request, await self._read_clock(front))

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        if self._kadeploy:
            return self._kadeploy.enter(host)
        in_job = ["env", f"OAR_JOB_ID={job.id}"]
        return [*in_job, "oarsh", host, *in_job]

    def current_job(self, environment: Mapping[str, str]) -> str | None:
        return environment.get("OAR_JOB_ID") or None

    async def prepare(self, front: FrontEnd, job: Job) -> list[str]:
        if self._kadeploy:
            return await self._kadeploy.deploy(front, job.hosts)
        return list(job.hosts)


def _with_request(submission: Submission, **changes: Any) -> Submission:
    return dataclasses.replace(submission, request=dataclasses.replace(submission.request, **changes))


def _valid_ids(ids: Collection[str]) -> list[str]:
    """OAR's ids are 32-bit numbers. Anything else would make it fail, or list every job."""
    valid = {job_id for job_id in ids if re.fullmatch("[1-9][0-9]*", job_id) and int(job_id) < 2**31}
    return sorted(valid, key=int)
