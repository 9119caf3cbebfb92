"""A reservation whose nodes get a fresh operating system."""

import asyncio

from benchyard.control.events import Surveyed
from benchyard.errors import SiteError
from benchyard.model.plan import RunSettings
from benchyard.model.records import Target
from benchyard.providers.base import Job
from benchyard.providers.jobs.old_tracker import JobEnd
from benchyard.runtime.allocators.job_hosts import HostedTenancy
from benchyard.runtime.connection import HostConnection


class DeployTenancy(HostedTenancy):
    def is_busy(self) -> bool:
        return not self._serving or not all(keeper.known.is_set() for keeper in self._keepers())

    def _want(self) -> None:
        kind = self._job_kinds.of(RunSettings())
        self._jobs.lane(kind.name).want(kind, 1)

    async def _tend(self) -> None:
        await self._forsake_the_lost()
        for each in list(self._jobs.tracked.values()):
            job = each.job
            if job.state == "running" and job.hosts and job.id not in self._serving and not each.dismissed:
                each.spoke = True
                deployed = await self._deploy(job) if self._hiring else None
                await self._serve(job, deployed or [keeper.target.host for keeper in self._keepers(job.id)])
                await self._survey()

    def _new_keeper(self, job: Job, host: str, place: int, lease: str | None) -> HostConnection:
        root = self._site.root or "~/.cache"
        target = Target("deployed", host, self._site.python, root, job=job.id, within=self._lease)
        return HostConnection(self._session, target, self._keeper.site, lease, place)

    async def _deploy(self, job: Job) -> list[str] | None:
        """That takes minutes, which Ctrl-C must not wait for."""
        work = asyncio.create_task(self._clerk.scheduler.deploy(self._shell, job))
        stopping = asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
            return work.result() if work.done() else None
        finally:
            work.cancel()
            stopping.cancel()

    async def _survey(self) -> None:
        keepers = self._keepers()
        for keeper in keepers:
            await keeper.known.wait()
        sizes = [keeper.size for keeper in keepers if keeper.size]
        if self._hiring and not self._stopping.is_set():
            if not sizes:
                raise SiteError("\n".join(keeper.checkup.problem or "" for keeper in keepers))
            self._session.tell(Surveyed(self._site.name, tuple(k.size or sizes[0] for k in keepers), self._site.member))

    async def _end_job(self, ending: JobEnd) -> None:
        await self._forsake(ending.job)
        await super()._end_job(ending)
