"""Jobs whose hosts share no disk with the front end. Each host is entered through it, and served like an SSH host."""

import abc
import asyncio
import contextlib
import functools

from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.providers.base import Job, SchedulerUnreachableError
from benchyard.providers.jobs.old_tracker import Key
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.executors.queued import QueueExecutor
from benchyard.transport import tunnel
from benchyard.transport.relay import ConnectionLostError, Relay


class HostedTenancy(QueueExecutor):
    """It takes no orders itself. `_serving` has the jobs whose hosts have keepers."""

    def __init__(self, keeper: HostConnection, relay: Relay) -> None:
        super().__init__(keeper, relay)
        self._serving: set[str] = set()

    @abc.abstractmethod
    def _want(self) -> None:
        """Tell each lane how many runs it should have jobs for."""

    @abc.abstractmethod
    async def _tend(self) -> None:
        """Serve the hosts of jobs that run, and give up those of the others."""

    @abc.abstractmethod
    def _new_keeper(self, job: Job, host: str, place: int, lease: str | None) -> HostConnection: ...

    def _join(self, held: list[Key]) -> None:
        self._keeper.joined()

    def has_room(self, waited_s: float) -> bool:
        return False

    async def _give_way(self) -> None:
        pass

    def _keepers(self, job: str | None = None) -> list[HostConnection]:
        return [keeper for keeper in self._session.within(self._lease) if job in (None, keeper.target.job)]

    def _leases(self, job: str | None = None) -> list[str]:
        return [keeper.lease for keeper in self._keepers(job) if keeper.lease]

    def _has_work(self, job: str | None = None) -> bool:
        return any(map(self._session.controller.attempts, self._leases(job)))

    async def _turn(self) -> bool:
        if self._hiring:
            self._want()
        await super()._turn()
        with contextlib.suppress(SchedulerUnreachableError):
            await self._tend()
        return self._hiring or self._has_work()

    async def _serve(self, job: Job, hosts: list[str]) -> None:
        """Give each host a keeper, which takes up any lease that an earlier controller had there."""
        session = self._session
        known = {_entry(keeper.target): keeper for keeper in self._keepers(job.id)}
        self._serving.add(job.id)
        for place, host in enumerate(hosts):
            old = known.pop(host, None)
            if not (old and old.via):
                if old:
                    session.forget(old)
                keeper = self._new_keeper(job, host, place, old.lease if old else None)
                keeper.via = functools.partial(_connect, self._keeper, job, host)
                session.keep(keeper)
        for keeper in known.values():
            await keeper.forsake(f"{keeper.target.host} did not come up again")

    async def _forsake(self, job: Job) -> None:
        self._serving.discard(job.id)
        for keeper in self._keepers(job.id):
            await keeper.forsake(str(job))

    async def _forsake_the_lost(self) -> None:
        for job in [] if self._clerk.silent else {keeper.target.job or "" for keeper in self._keepers()}:
            each = self._jobs.tracked.get(job)
            if not each or each.job.state in ("ended", "waiting"):
                await self._forsake(each.job if each else Job(job, "", "ended"))

    async def _enter(self, job: Job, host: str) -> Relay:
        words = tunnel.in_folder(self._site, self._clerk.scheduler.enter(job, host, self._shell.environment))
        return await tunnel.connect(self.relay, words, host, self._site.python)

    async def _wind_up(self) -> None:
        """The hosts are cleared first, while we can still enter them."""
        if any(not keeper.via for keeper in self._keepers()):
            try:
                await self._clerk.poll()
                await self._tend()
            except SchedulerUnreachableError as error:  # the leases must stay, as their hosts may hold results
                raise SiteError(f"{self._site.label}: its jobs cannot be reached ({error}).") from None
        for keeper in self._keepers():
            keeper.retired = True
            keeper.stop()
        while not self._session.forced and any(each.serving for each in self._keepers()):
            await asyncio.sleep(0.02)
        for keeper in self._keepers():
            await keeper.forsake("its job was given back", "cancelled" if self._session.closing else "lost")
        await super()._wind_up()


def _entry(target: Target) -> str:
    return target.login or target.host


async def _connect(front: HostConnection, job: Job, host: str) -> Relay:
    """Through whichever connection the front end has now."""
    if not isinstance(front.tenancy, HostedTenancy) or not front.tenancy._opened:
        raise ConnectionLostError(f"{host}: the front end is out of reach")
    return await front.tenancy._enter(job, host)
