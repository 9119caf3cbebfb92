"""One call of `replay`: connects to the front end, again if need be, and stops in order on Ctrl-C."""

import asyncio
import logging
import os
import signal
import time

from benchyard.agent.protocol import requests
from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.model.site import Site
from benchyard.providers import health, registry
from benchyard.providers.abilities import Inventory
from benchyard.providers.base import NodeSize
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.queries import checked
from benchyard.runtime.signals import run_with_signals
from benchyard.text.units import counted, roughly
from benchyard.traces.replay import sleep_job
from benchyard.traces.replay.journal import FORMAT, ReplayBegun, ReplayJournal
from benchyard.traces.replay.replayer import Replayer
from benchyard.traces.replay.settings import ReplaySettings, check_same_replay, cluster_shape
from benchyard.traces.replay.submitter import UnusableSiteError
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError
from benchyard.transport.stopping import run_unless_stopped

log = logging.getLogger("benchyard")

# Writes stdin to the file $2 in the folder $1. It is replaced whole, since jobs may be running it.
_WRITE_SCRIPT = 'mkdir -p "$1" && cd "$1" && cat >"$2.new" && chmod u+x "$2.new" && mv "$2.new" "$2"'
_CLOCK_SAMPLES = 5
_LONGEST_RECONNECT_PAUSE_S = 5


def play(journal: ReplayJournal, settings: ReplaySettings) -> None:
    """Begin or resume. If the user interrupts it, the journal is unfinished, and nothing is left in the queue."""
    target = registry.targets(settings.site)[0]
    if journal.begun:
        check_same_replay(journal.begun, settings, target, journal.path.parent)
    if not journal.is_finished:
        _ReplaySession(journal, settings.site, target, settings).run()


def cancel(journal: ReplayJournal) -> None:
    """Take a replay's jobs out of the queue. This needs neither its trace nor its site's file."""
    begun = journal.begun
    if begun and journal.clock:
        _ReplaySession(journal, registry.site_of(begun.site, begun.target), begun.target, settings=None).run()


class _ReplaySession:
    """Gives a replay a `Replayer` on each connection, until it is over or halted. With no settings, it only halts."""

    def __init__(self, journal: ReplayJournal, site: Site, target: Target, settings: ReplaySettings | None) -> None:
        self._journal = journal
        self._site = site
        self._target = target
        self._settings = settings
        self._scheduler = registry.batch_scheduler(site)
        self._task: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._site_fault: UnusableSiteError | None = None  # raised once the queue has been emptied
        self._disconnected_at: float | None = None  # when a connection last ended while the clock ran

    def run(self) -> None:
        try:
            run_with_signals(self._stay_connected(), self._on_signal)
        except asyncio.CancelledError:
            if self._journal.in_queue:
                log.warning("jobs may still be in the queue. Add --cancel to remove them.")
            raise KeyboardInterrupt from None
        except SiteError as error:
            if not self._journal.in_queue:
                raise
            advice = "Jobs may still be in the queue: run the same command to resume, or add --cancel."
            raise SiteError(f"{str(error).rstrip('.')}. {advice}") from None
        if self._site_fault:
            self._journal.delete()  # nothing has run, so the folder is free for another try
            raise self._site_fault

    def _on_signal(self, number: int) -> None:
        is_second_ctrl_c = self._stop.is_set() and number == signal.SIGINT
        # After a closed terminal, as after a closed laptop, the jobs stay for the replay to resume.
        if number == signal.SIGHUP or is_second_ctrl_c or not self._journal.clock:
            if self._task:
                self._task.cancel()
        elif not self._stop.is_set():
            log.info("Taking the jobs out of the queue. Press Ctrl-C again to leave them there.")
        self._stop.set()

    async def _stay_connected(self) -> None:
        self._task = asyncio.current_task()
        while True:
            try:
                return await self._connect_and_serve()
            except ConnectionLostError as error:
                if self._disconnected_at is None or time.monotonic() - self._disconnected_at > self._site.lost_after:
                    raise
                log.info(f"{str(error).rstrip('.')}. Connecting again.")
                await asyncio.sleep(min(self._scheduler.settings.poll, _LONGEST_RECONNECT_PAUSE_S))

    async def _connect_and_serve(self) -> None:
        relay = await health.connect(self._target)
        try:
            front = await FrontEnd.open(relay, self._target.host)
            ahead_s = await _clock_lead_s(relay) if self._target.login else 0.0
            if self._settings and not self._journal.begun:
                await self._begin(front, self._settings)
            assert self._journal.begun
            await self._serve(front, self._journal.begun.folder, ahead_s)
        finally:
            self._disconnected_at = time.monotonic() if self._journal.clock else None
            await relay.close()

    async def _serve(self, front: FrontEnd, folder: str, ahead_s: float) -> None:
        replayer = Replayer(self._journal, self._scheduler, front, lambda: time.time() + ahead_s)
        try:
            if self._journal.halting:
                await replayer.halt()  # an earlier halt was cut short
            if self._settings and not self._stop.is_set():
                await self._write_script(front, folder)
                await self._play_until_stopped(replayer)
            await replayer.halt()
        finally:
            await replayer.close()
        await front.relay.ask(requests.remove, paths=[folder])

    async def _write_script(self, front: FrontEnd, folder: str) -> None:
        script = sleep_job.script(folder, self._scheduler.job_environment)
        written = await front.run(["sh", "-c", _WRITE_SCRIPT, "sh", folder, sleep_job.SCRIPT], stdin=script)
        if written.code != 0:
            raise SiteError(f"{front.host}: {written.words}. Fix that, or give the site another `root`.")

    async def _play_until_stopped(self, replayer: Replayer) -> None:
        try:
            await run_unless_stopped(self._stop, replayer.play())
        except UnusableSiteError as error:
            self._site_fault = error
            self._stop.set()

    async def _begin(self, front: FrontEnd, settings: ReplaySettings) -> None:
        trace = settings.trace
        replay_id = os.urandom(5).hex()
        unit, hosts = cluster_shape(settings, await self._node_sizes(front))
        begun = ReplayBegun(
            format=FORMAT,
            id=replay_id,
            source=trace.source.encode(errors="replace").decode(),  # a file's name may not be valid UTF-8
            jobs=trace.jobs,
            speedup=settings.speedup,
            site=self._site.name,
            target=self._target,
            folder=await self._jobs_folder(front, replay_id),
            unit=unit,
            hosts=hosts,
        )
        self._journal.begin(begun)
        if trace.jobs:
            last_end_s = max(job.submit_s + job.duration_s for job in trace.jobs)
            least = roughly((last_end_s - trace.jobs[0].submit_s) / settings.speedup)
            log.info(f"Replaying {counted(len(trace.jobs), 'job')} on {self._site.name}, for {least} at least.")

    async def _node_sizes(self, front: FrontEnd) -> dict[str, NodeSize]:
        if not isinstance(self._scheduler, Inventory):
            return {}
        request = sleep_job.site_request(self._scheduler.site)
        return await checked(self._scheduler.sizes(front, request), dict[str, NodeSize])

    async def _jobs_folder(self, front: FrontEnd, replay_id: str) -> str:
        """A folder that the nodes share with the front end."""
        if self._target.in_place:
            return f"{self._journal.path.parent.resolve()}/.jobs-{replay_id}"
        try:
            area = await front.relay.ask(requests.area, root=self._target.root, need_room=True)
        except RemoteError as error:
            raise health.unusable(self._target, error) from None
        return f"{area['area']}/replays/{replay_id}"


async def _clock_lead_s(relay: Relay) -> float:
    """How far the front end's clock is ahead of ours, by the quickest of some round trips."""
    lead_by_round_trip_s = {}
    for _ in range(_CLOCK_SAMPLES):
        asked = time.time()
        there = await relay.ask(requests.time)
        answered = time.time()
        lead_by_round_trip_s[answered - asked] = there - (asked + answered) / 2
    return lead_by_round_trip_s[min(lead_by_round_trip_s)]
