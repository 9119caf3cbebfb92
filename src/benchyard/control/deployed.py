"""A reservation whose nodes get a fresh operating system. They share no disk with us, so each is served as a host."""

import asyncio
import contextlib
import functools

from benchyard.control.events import Size, Surveyed
from benchyard.control.in_queue import BatchTenancy
from benchyard.control.jobs import Ending, Key
from benchyard.control.keeper import Keeper
from benchyard.errors import SiteError
from benchyard.plan import Demand
from benchyard.providers import jobscripts, tunnel
from benchyard.providers.relay import DroppedError, Relay
from benchyard.providers.schedulers.base import Job, SilentError
from benchyard.store.records import Target

_HOSTS_WANTED = ("hosts", 0)  # stands in the lane for as long as a job is needed


class DeployTenancy(BatchTenancy):
    """It takes no orders itself. It counts as `joined` while its hosts are in service."""

    _serving: str | None = None

    def _join(self, held: list[Key]) -> None:
        kind = jobscripts.kind_of(self._site, Demand())
        lane = self._jobs.lane(kind.lane)
        lane.kind, lane.waiting[_HOSTS_WANTED] = kind, ("", 0.0)
        self._keeper.joined()

    def has_room(self, waited_s: float) -> bool:
        return False

    async def _give_way(self) -> None:
        pass

    async def _turn(self) -> bool:
        await super()._turn()
        with contextlib.suppress(SilentError):
            await self._tend()
        tickets = self._session.controller.tickets
        return self._hiring or any(each.lease and tickets(each.lease) for each in self._session.within(self._lease))

    async def _tend(self) -> None:
        """Serve the hosts of the job that runs, and give up those of any other."""
        session, tracked = self._session, self._jobs.tracked
        for keeper in session.within(self._lease) if not self._clerk.trouble else ():
            each = tracked.get(keeper.target.job or "")
            if not each or each.job.state in ("ended", "waiting"):
                await self._forsake(each.job if each else Job(keeper.target.job or "", "", "ended"))
        each = next((each for each in tracked.values() if each.job.state == "running" and each.job.hosts), None)
        if not each or each.job.id == self._serving or each.dismissed:
            return
        each.spoke, job = True, each.job
        known = {keeper.target.host: keeper for keeper in session.within(self._lease)}
        hosts = await self._deploy(job) if self._hiring else list(known)
        self._serving = job.id
        for place, host in enumerate(hosts):
            root = self._site.root or "~/.cache"
            target = Target("deployed", host, self._site.python, root, job=job.id, within=self._lease)
            old = known.pop(host, None)
            if not (old and old.via):
                if old:
                    session.forget(old)
                keeper = Keeper(session, target, self._keeper.site, old.lease if old else None, place)
                keeper.via = functools.partial(_connect, self._keeper, job, host)
                session.keep(keeper)
        for keeper in known.values():
            await keeper.forsake(f"{keeper.target.host} did not come up again")
        await self._survey()

    async def _deploy(self, job: Job) -> list[str]:
        """That takes minutes, which Ctrl-C must not wait for."""
        work = asyncio.create_task(self._clerk.scheduler.deploy(self._shell, job))
        stopping = asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
            return work.result() if work.done() else [each.target.host for each in self._session.within(self._lease)]
        finally:
            work.cancel()
            stopping.cancel()

    async def _survey(self) -> None:
        keepers = self._session.within(self._lease)
        for keeper in keepers:
            await keeper.known.wait()
        sizes: list[Size] = [keeper.size for keeper in keepers if keeper.size]
        if self._hiring and not self._stopping.is_set():
            if not sizes:
                raise SiteError("\n".join(keeper.checkup.problem or "" for keeper in keepers))
            self._session.tell(Surveyed(self._site.name, tuple(k.size or sizes[0] for k in keepers), self._site.member))
            self.joined = True

    async def _forsake(self, job: Job) -> None:
        if job.id == self._serving:
            self.joined, self._serving = False, None
        for keeper in self._session.within(self._lease):
            if keeper.target.job == job.id:
                await keeper.forsake(str(job))

    async def _end_job(self, ending: Ending) -> None:
        await self._forsake(ending.job)
        await super()._end_job(ending)

    async def _wind_up(self) -> None:
        """The hosts are cleared first, while we can still enter them."""
        session = self._session
        if any(not keeper.via for keeper in session.within(self._lease)):
            with contextlib.suppress(SilentError):
                await self._clerk.poll()
                await self._tend()
        for keeper in session.within(self._lease):
            keeper.retired = True
            keeper.stop()
        while not session.forced and any(each.serving for each in session.within(self._lease)):
            await asyncio.sleep(0.05)
        for keeper in session.within(self._lease):
            await keeper.forsake("its job was given back")
        await super()._wind_up()


async def _connect(front: Keeper, job: Job, host: str) -> Relay:
    """Through whichever connection the front end has now."""
    tenancy = front.tenancy
    if not isinstance(tenancy, DeployTenancy) or not tenancy._first_look.is_set():
        raise DroppedError(f"{host}: the front end is out of reach")
    site = tenancy._site
    words = tunnel.in_folder(site, tenancy._clerk.scheduler.enter(job, host, tenancy._shell.environment))
    return await tunnel.connect(tenancy.relay, words, host, site.python)
