"""One job that holds hosts for work outside a campaign: obtaining it, entering its hosts, and giving it back."""

import asyncio
import logging
import os
import time

from benchyard.agent.protocol import requests
from benchyard.errors import InputError, SiteError
from benchyard.model.plan import Resources
from benchyard.model.site import Site
from benchyard.providers import abilities, health, registry
from benchyard.providers.base import (
    Job,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
    not_started,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs import hold
from benchyard.providers.jobs.client import JobClient, JobListener
from benchyard.providers.jobs.refusals import NoRoomError
from benchyard.providers.jobs.shapes import shape_of
from benchyard.providers.jobs.tracker import TrackedJob
from benchyard.providers.queries import named_job
from benchyard.providers.settings import NodeRange, scheduler_site
from benchyard.transport import tunnel
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

log = logging.getLogger("benchyard")

# So as not to flood a login node.
_MOST_HOSTS_ENTERED_AT_ONCE = 32
_LONG_WAIT_S = 60
# A job's processes die some seconds before the scheduler says that it has ended.
_END_SHOWS_WITHIN_S = 8
# Longer than the tracker takes to decide that a submission never arrived.
_DOUBT_ENDS_WITHIN_S = 15
_CLOSE_WITHIN_S = 30


class _WaitMessages(JobListener):
    """Tells the user what a reservation waits for, until it is `muted`."""

    def __init__(self, site_name: str) -> None:
        self.muted = False
        self._site_name = site_name
        self._began_at = time.monotonic()
        self._last_message = (logging.NOTSET, "")

    @property
    def waited_s(self) -> float:
        return time.monotonic() - self._began_at

    def silent(self, error: SchedulerUnreachableError) -> None:
        self.show(f"waiting for the scheduler to answer: {error}")

    def queue_is_full(self, refusal: str) -> None:
        self.show(f"waiting to submit: {refusal}")

    def show(self, text: str) -> None:
        """Show why the job waits. A long wait is a warning, as a script with no logging set up sees only those."""
        level = logging.WARNING if self.waited_s > _LONG_WAIT_S else logging.INFO
        if not self.muted and self._last_message != (level, text):
            self._last_message = level, text
            log.log(level, f"{self._site_name}: {text}")


class Reservation:
    """Holds hosts through one job, which is submitted for this or is the site's own `job`. Always call `close`.

    `choice` is how the user named the site. `nodes` and `walltime_s` replace the site's own.
    """

    # From `obtain` on.
    _client: JobClient
    _tracked: TrackedJob
    _running_job: Job  # as it was when it started, with its hosts

    def __init__(self, site: Site, choice: str, nodes: int | None, walltime_s: float | None) -> None:
        if site.makes_hosts:
            raise InputError(f'the site "{site.name}" makes pods only for the runs of a campaign. Use `kubectl run`.')
        self.site = scheduler_site(site)
        self.front = registry.targets(site)[0]
        self.job: str | None = None  # the job's id, once there is one
        self.ended: str | None = None  # how the job was lost to us
        self._choice = choice
        self._settings = self.site.settings
        node_range = NodeRange(nodes, nodes) if nodes else self._settings.nodes or NodeRange(1, 1)
        asked = self.site.with_settings(nodes=node_range, walltime=walltime_s or self._settings.walltime)
        self._request = shape_of(asked, Resources()).request
        self._scheduler = registry.scheduler(site)
        self._name = f"benchyard-hold-{os.urandom(5).hex()}"
        self._messages = _WaitMessages(site.name)
        self._relay: Relay | None = None
        self._folder: str | None = None  # on the cluster, for a job that we submit
        self._watching: asyncio.Task[None] | None = None
        self._entering = asyncio.Semaphore(_MOST_HOSTS_ENTERED_AT_ONCE)

    # Obtaining

    async def obtain(self) -> list[str]:
        """Wait until the job runs, and return its hosts."""
        abilities.require(self._scheduler, abilities.Enterable)
        self._relay = await health.connect(self.front)
        front = await FrontEnd.open(self._relay, self.front.host)
        self._client = JobClient(self._scheduler, front, self.site, self._name, listener=self._messages)
        try:
            job_id = await self._attach() if self._settings.job else await self._submit()
            self._tracked = self._client.tracker.track(job_id)
            self._client.poll_soon()
            # Once there is a job, we wait out a silent scheduler, so as not to lose its place in the queue.
            await self._client.wait(until=self._check_started, after_poll=self._client.cancel_duplicates)
        finally:
            self._messages.muted = True
        self._running_job = self._tracked.job
        self._watching = asyncio.create_task(self._watch_for_end())
        if self.site.deploys:
            return await abilities.require(self._scheduler, abilities.PreparesHosts).prepare(front, self._running_job)
        return list(self._running_job.hosts)

    async def _attach(self) -> str:
        client = self._client
        job = await client.retry(lambda: named_job(self._scheduler, client.front), give_up=True)
        client.attached = job.id
        self.job = job.id
        return job.id

    async def _submit(self) -> str:
        front = self._client.front
        try:
            area = await front.relay.ask(requests.area, root=self.front.root, need_room=True)
            self._folder = f"{area['area']}/reservations/{self._name}"
            script = await hold.create_hold(front, self.site, self._folder)
        except RemoteError as error:
            raise health.unusable(self.front, error) from None
        try:
            ids = await self._client.submit_when_room(Submission(self._name, self._request, script, self._folder))
        except NoRoomError as error:
            raise SiteError(f"{self.site.name}: {error}") from None
        except (SubmitRejectedError, TooBigError) as error:
            raise SiteError(f"{self.site.name}: the job is refused: {error}") from None
        await self._take_job(ids[0])
        return ids[0]

    async def _take_job(self, job_id: str) -> None:
        self.job = job_id
        if not self._settings.keep:
            await hold.cancel_on_exit(self._client.front, self._scheduler, job_id)

    def _check_started(self) -> bool:
        """Whether the job runs. Raises SiteError if it never will."""
        job = self._tracked.job
        if job.state == "running" and job.hosts:
            return True
        self.ended = self._why_it_will_not_start()
        if self.ended:
            raise SiteError(f"{self.site.name}: {self.ended}")
        if not self._tracked.misses:
            self._messages.show(f"{job}.")
        return False

    def _why_it_will_not_start(self) -> str | None:
        job = self._tracked.job
        if self._tracked.vanished:
            return f"job {job.id} has vanished before it began. Reserve again."
        if job.elsewhere:
            return f"{job}, where it cannot be entered. Name one as the site's `cluster`."
        if self._tracked.has_ended:
            problem = f"{job} before it could be used."
            if self._folder and job.verdict in ("done", "failed", "unknown"):
                problem += f" Its nodes must see {os.path.dirname(self._folder)}: if they do not, set a shared `root`."
            return problem
        if self._tracked.is_hopeless:
            advice = "Check the site's `nodes`, `walltime`, `queue` and `account`"
            return f"job {job.id} can never start: {job.reason.rstrip('.')}. {advice}."
        if self._messages.waited_s > self._settings.start_within:
            return not_started(job, self._settings.start_within)
        return None

    # Using the hosts

    async def connect(self, host: str) -> Relay:
        front = self._client.front
        enterable = abilities.require(self._scheduler, abilities.Enterable)
        launcher = enterable.enter(self._running_job, host, front.environment)
        async with self._entering:
            try:
                return await tunnel.connect(front.relay, launcher, host, self.site.python)
            except ConnectionLostError as error:
                if not error.stderr:
                    raise
            await asyncio.sleep(1)  # a job counts as running while its hosts are still being prepared
            return await tunnel.connect(front.relay, launcher, host, self.site.python)

    async def watch(self) -> None:
        """Return once the job has ended. Some schedulers leave our connections to its hosts open even then."""
        assert self._watching
        await asyncio.wait([self._watching])
        if not self.ended:
            await asyncio.Event().wait()  # the front end is lost, so we will never know

    async def explain_loss(self) -> str | None:
        """After a host was lost: why the job has ended, if it has. Hosts that are lost together share the polls."""
        if self._watching and not self.ended:
            self._client.poll_soon()
            await asyncio.wait([self._watching], timeout=_END_SHOWS_WITHIN_S)
        return self.ended

    async def _watch_for_end(self) -> None:
        """Returns once `ended` is set, or the front end is lost."""
        if self._running_job.left_s:
            asyncio.get_running_loop().call_later(self._running_job.left_s, self._client.poll_soon)
        while not self.ended:
            try:
                await self._client.wait(until=lambda: self._tracked.job.state not in ("running", "suspended"))
                self.ended = self._why_it_stopped()
            except ConnectionLostError:
                return
            except SiteError:  # the scheduler's command could not be run, but the hosts still serve
                await asyncio.sleep(self._settings.poll)

    def _why_it_stopped(self) -> str:
        job = self._tracked.job
        if self._tracked.vanished:
            return f"job {job.id} has ended. Reserve again."
        if job.state == "waiting":
            return f"job {job.id} was put back in the queue. Reserve again."
        if job.verdict == "timeout":
            return f"{job}. Reserve again, for longer."
        return f"{job}. Reserve again."

    # Giving back

    async def close(self) -> None:
        """Raises nothing. If it fails or is cut short, the relay cancels the job as it leaves."""
        if not self._relay:
            return
        if self._watching:
            self._watching.cancel()
        try:
            async with asyncio.timeout(_CLOSE_WITHIN_S):
                if self._folder:
                    await self._give_back(self._folder)
        except (SiteError, TimeoutError) as error:
            reason = str(error).rstrip(".") or "the scheduler does not answer"
            job = self.job or self._name
            log.warning(f"{self.site.name}: job {job} may still be there: {reason}. Check the queue.")
        finally:
            await self._relay.close()

    async def _give_back(self, folder: str) -> None:
        client = self._client
        if not self.job and (ids := await client.finish_submission()):
            await self._take_job(ids[0])
        if self._settings.keep and self.job and not self.ended:
            advice = f"Use it again with `--site {self._choice}@{self.job}`."
            log.warning(f"{self.site.name}: job {self.job} is kept until its wall time is over. {advice}")
            return
        # A job that has vanished is cancelled too, in case the scheduler only failed to list it.
        await client.cancel([tracked for tracked in client.tracker.jobs.values() if not tracked.cancelled])
        await hold.do_nothing_on_exit(client.front)
        # The folder must outlast the job: a scheduler that cannot write its report there may send it by mail instead.
        if client.tracker.submissions:
            await client.cancel_all(_DOUBT_ENDS_WITHIN_S if client.tracker.in_doubt else _END_SHOWS_WITHIN_S)
        await client.front.relay.ask(requests.remove, paths=[folder])
