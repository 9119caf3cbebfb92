"""OAR 2 and OAR 3."""

import dataclasses
import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from benchyard.campaign.sites import Site
from benchyard.providers.base import (
    Job,
    JobEnvironment,
    JobRequest,
    NodeSize,
    QueueFullError,
    Scheduler,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.grid5000 import kadeploy
from benchyard.providers.oar import booking, oarstat, oarsub, occupancy
from benchyard.providers.oar.oarstat import Clock

log = logging.getLogger("benchyard")

_MOST_TRIES = 6
_GONE = re.compile("not the right user|already killed|Job does not exist")
# OAR 3 prints these among its complaints.
_PROGRESS = re.compile("Deleting the job|will be deleted in the near future")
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


class Oar(Scheduler):
    inside = JobEnvironment(
        id="$OAR_JOB_ID",
        hosts=f"""$({_OWN_LINES.format("{print; exit}")}; cat "$OAR_NODEFILE")""",
        cpus=f"""$({_OWN_LINES.format("{n++} END {if (n) print n}")})""",
        # Without the job's id, an mpirun on that host could not use oarsh in turn.
        launcher=("sh", "-c", 'exec oarsh "$0" env OAR_JOB_ID="$OAR_JOB_ID" "$@"', "{host}"),
        variables=_MPI,
        shares="""$(awk '{n[$1]++} END {for (host in n) printf "%s %d ", host, n[host]}' "$OAR_NODEFILE")""",
    )
    throttles = False

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._clock: Clock | None = None
        self._lacking: set[str] = set()

    def command(self, submission: Submission) -> list[str]:
        """Without the planning: the fewest nodes, and no date but the site's own."""
        fixed = self.site.start != "first" and not oarsub.is_besteffort(self.site, submission.request)
        return oarsub.command(self.site, self._bounded(submission), self.site.start if fixed else None, self._lacking)

    def _bounded(self, submission: Submission) -> Submission:
        """The site's default wall time, which we cannot read, might reach into the day."""
        request = submission.request
        return _asking(submission, walltime_s=booking.length_s(request)) if self.site.off_hours else submission

    async def submit(self, shell: FrontEnd, submission: Submission, secrets: Mapping[str, str]) -> list[str]:
        site = self.site
        request = submission.request
        oarsub.check(submission)
        if not (site.start or site.off_hours or request.most_nodes > request.nodes):
            return await self._oarsub(shell, submission, None)
        clock = await self._time(shell)
        date = booking.date(site, clock, clock.now())
        if date and oarsub.is_besteffort(site, request):
            raise QueueFullError(
                f"waiting until {site.start}, as OAR reserves nothing in advance for a best-effort job"
            )
        if booking.searches(site) or request.most_nodes > request.nodes:
            return await self._book(shell, self._bounded(submission), clock, date)
        log.info(f"{site.label}: reserving for {site.start}." if date else f"{site.name}: {site.start} has passed.")
        return await self._oarsub(shell, submission, site.start if date else None)

    async def _book(self, shell: FrontEnd, submission: Submission, clock: Clock, date: int | None) -> list[str]:
        """The planning is only a guess: OAR has rules that it does not show, and others may be quicker."""
        site = self.site
        request = submission.request
        until = (date or clock.now()) + booking.HORIZON_S + booking.length_s(request)
        planning = await occupancy.read(shell, site, request, clock, until)
        now = clock.now()
        earliest = max(now, date or now)
        for tries_left in reversed(range(_MOST_TRIES)):
            chosen = booking.choose(site, request, planning, clock, now, earliest)
            when = clock.spell(chosen.start) if chosen.start else None
            try:
                ids = await self._oarsub(shell, _asking(submission, nodes=chosen.nodes), when)
            except (oarsub.TakenError, TooBigError) as error:
                refusal = error
                instead = error.instead if isinstance(error, oarsub.TakenError) else None
                if chosen.nodes > request.nodes:
                    # The last tries are kept for the fewest nodes.
                    fewer = (chosen.nodes + request.nodes) // 2 if tries_left > _MOST_TRIES // 2 else request.nodes
                    request = dataclasses.replace(request, most_nodes=fewer)
                elif instead and chosen.start and booking.searches(site):
                    earliest = max(clock.parse(instead), chosen.start + 1)
                else:
                    raise
            else:
                log.info(f"{site.label}: taking {chosen.nodes} of {len(planning)} nodes, from {when or 'now'}.")
                return ids
        raise QueueFullError(f"OAR refused {_MOST_TRIES} slots that looked free. {refusal}")

    async def _oarsub(self, shell: FrontEnd, submission: Submission, date: str | None) -> list[str]:
        argv = oarsub.command(self.site, submission, date, self._lacking)
        done = await shell.run(argv, env=oarstat.SYSTEM_TIME, folder=submission.folder, timeout_s=180)
        ids = oarsub.ids(done)
        error = oarsub.refusal(done, submission.count)
        if error is None:
            return ids
        if isinstance(error, SchedulerUnreachableError):
            raise error
        await self.cancel(shell, ids)
        if self._forgo(oarsub.missing(done), submission.request):
            return await self._oarsub(shell, submission, date)
        if isinstance(error, TooBigError):
            raise await self._blame(shell, submission.request, error)
        raise error

    def _forgo(self, name: str | None, request: JobRequest) -> bool:
        """Whether this property is one that we can do without, and have not yet."""
        wishes = oarsub.wishes(self.site, request)
        if name not in wishes or name in self._lacking:
            return False
        self._lacking.add(name)
        log.warning(f"{self.site.label}: OAR has no property {name} here, so hosts are chosen without regard to it.")
        return True

    async def _blame(
        self, shell: FrontEnd, request: JobRequest, error: TooBigError
    ) -> TooBigError | SubmitRejectedError:
        """OAR has the same words for a job that is too big and for a choice of hosts that leaves none."""
        where = oarsub.all_of(oarsub.selection(self.site, request))
        wanted = oarsub.resources(self.site, request)
        sized = oarsub.wishes(self.site, request).keys() - self._lacking
        none = wanted in ("host=1", "host=1/core=1") and not sized
        if where and not none:
            none = not await oarstat.query(shell, ["oarnodes", "-J", "--sql", where])
        return SubmitRejectedError(f"{error}. {oarsub.no_host(self.site, request)}") if none else error

    async def poll(self, shell: FrontEnd, prefix: str) -> list[Job]:
        return await self._jobs(shell, await oarstat.records(shell, "-u", shell.user, prefix=prefix))

    async def look_up(self, shell: FrontEnd, ids: Collection[str]) -> list[Job]:
        numbers = _numbers(ids)
        return await self._jobs(shell, await oarstat.records(shell, *oarstat.by_id(numbers))) if numbers else []

    async def _jobs(self, shell: FrontEnd, records: Mapping[str, oarstat.Record]) -> list[Job]:
        if not records:
            return []
        clock = await self._time(shell)
        return [oarstat.job(id, records[id], clock) for id in _numbers(records)]

    async def _time(self, shell: FrontEnd) -> Clock:
        self._clock = self._clock or await Clock.read(shell)
        return self._clock

    async def cancel(self, shell: FrontEnd, ids: Collection[str]) -> None:
        if not (numbers := _numbers(ids)):
            return
        done = await shell.run(["oardel", *numbers], timeout_s=120)
        # It fails for a job that is unknown or was deleted before, and goes on to the others.
        complaints = [line for line in done.stderr.splitlines() if line.strip() and not _PROGRESS.search(line)]
        harmless = complaints and all(map(_GONE.search, complaints))
        if done.code is None or (done.code and not harmless):
            raise SchedulerUnreachableError(f"oardel: {done.words}")

    async def walltime_limits_s(self, shell: FrontEnd, refusal: str) -> list[float]:
        """OAR's limits are in each site's admission rules, so only their words can tell."""
        limits = []
        for hours, minutes, seconds in re.findall(r"\b([0-9]{1,5}):([0-9]{2}):([0-9]{2})\b", refusal):
            limits.append(int(hours) * 3600.0 + int(minutes) * 60 + int(seconds))
        for number, unit in re.findall(r"\b([0-9]{1,9}) ?(s|min|h|d)(?:ec|econd|ute|our|ay)?s?\b", refusal):
            limits.append(int(number) * {"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}[unit])
        return limits

    async def sizes(self, shell: FrontEnd, request: JobRequest) -> dict[str, NodeSize]:
        where = oarsub.all_of(["type='default'", "state<>'Dead'", *oarsub.selection(self.site, request)])
        listed = await oarstat.query(shell, ["oarnodes", "-J", "--sql", where])
        cores: dict[str, list[Any]] = {}
        for each in listed.values() if isinstance(listed, dict) else listed:
            if each["state"] != "Suspected" and occupancy.is_allowed(each, self.site, request):
                cores.setdefault(each["network_address"], []).append(each.get("gpu"))
        return {host: NodeSize(len(gpus), len(set(gpus) - {None, 0, "0"})) for host, gpus in cores.items()}

    def output(self, folder: str, job: str) -> str:
        return os.path.join(folder, oarsub.OUTPUT.replace("%jobid%", job))

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        if self.site.deploy:
            return kadeploy.ssh(self.site, host)
        within = ["env", f"OAR_JOB_ID={job.id}"]
        return [*within, "oarsh", host, *within]

    def current(self, environment: Mapping[str, str]) -> str | None:
        return environment.get("OAR_JOB_ID") or None

    async def deploy(self, shell: FrontEnd, job: Job) -> list[str]:
        settings = self.site.deploy
        return await kadeploy.deploy(shell, self.site, settings, job.hosts) if settings else list(job.hosts)


def _asking(submission: Submission, **changes: Any) -> Submission:
    return dataclasses.replace(submission, request=dataclasses.replace(submission.request, **changes))


def _numbers(ids: Collection[str]) -> list[str]:
    """OAR's ids are 32-bit numbers. Anything else would make it fail, or list every job."""
    return sorted({id for id in ids if re.fullmatch("[1-9][0-9]*", id) and int(id) < 2**31}, key=int)
