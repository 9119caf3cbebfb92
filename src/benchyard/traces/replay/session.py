"""One call of `replay`: the folder's lock, the way to the front end, and Ctrl-C."""

import asyncio
import contextlib
import fcntl
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchyard.campaign.sites import Site
from benchyard.errors import InputError, Place, ResultsError, SiteError
from benchyard.model.records import Target
from benchyard.providers import batch, registry
from benchyard.providers.base import NodeSize
from benchyard.providers.front_end import FrontEnd
from benchyard.store import lock
from benchyard.text.hostlist import natural
from benchyard.text.units import counted, roughly
from benchyard.traces.cluster import check_size
from benchyard.traces.model import NOUNS, Trace, Unit
from benchyard.traces.replay import sleep_job
from benchyard.traces.replay.journal import NAME, Begun, Journal
from benchyard.traces.replay.replayer import Replayer, UnfitError
from benchyard.transport import health
from benchyard.transport.relay import ConnectionLostError, RemoteError

log = logging.getLogger("benchyard")

Hosts = tuple[tuple[str | None, int, int], ...]
_LOCK = ".replay.lock"
_LAY = 'mkdir -p "$1" && cd "$1" && cat >"$2.new" && chmod u+x "$2.new" && mv "$2.new" "$2"'


@dataclass(frozen=True)
class ReplaySettings:
    """What is given of the cluster's shape replaces what the scheduler says."""

    trace: Trace
    site: Site
    speedup: float = 1.0
    nodes: int | None = None
    cpus_per_node: int | None = None
    gpus_per_node: int | None = None


@contextlib.contextmanager
def opened(folder: Path, *, create: bool, take_over: bool = False) -> Iterator[Journal]:
    """With `take_over`, a replay that is running there is asked to stop first."""
    if not create and not (folder / NAME).exists():
        raise InputError(f"there is no replay in {folder}. To begin one, give a TRACE and --site.", Place("-o"))
    other = lock.holder(folder / _LOCK)
    if take_over and other and other.host == socket.gethostname():
        with contextlib.suppress(OSError):
            os.kill(other.pid, signal.SIGTERM)
            while lock.holder(folder / _LOCK) == other:
                time.sleep(0.05)
            with open(folder / _LOCK, "r+b") as file:  # it gives up its name a moment before the kernel's lock
                fcntl.flock(file, fcntl.LOCK_EX)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = lock.Lock(folder / _LOCK)
    except lock.BusyError:
        who = lock.holder(folder / _LOCK) or "another benchyard"
        raise ResultsError(f"{folder} is being replayed by {who}. Stop it there with Ctrl-C or --cancel.") from None
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}. Choose another folder.", Place("-o")) from None
    try:
        yield Journal(folder)
    finally:
        held.release()


def check_site(site: Site) -> None:
    if site.provider not in ("slurm", "oar", "lsf"):
        problem = f'a replay needs Slurm, OAR or LSF, and the provider of "{site.name}" is {site.provider}.'
        raise InputError(f"{problem} Name another site, or use `benchyard simulate`.", Place("--site"))
    if site.reserves:
        advice = "Give a site without `nodes` or `job`."
        raise InputError(f'"{site.name}" is one job, and a replay submits many. {advice}', Place("--site"))


def play(journal: Journal, settings: ReplaySettings) -> None:
    """Begin or resume. If the user interrupts it, the journal is unfinished, and nothing is left in the queue."""
    target = batch.targets(settings.site)[0]
    if journal.begun:
        _check_same(journal.begun, settings, target, journal.path.parent)
    if not journal.is_finished:
        asyncio.run(_Session(journal, settings.site, target, settings).run())


def cancel(journal: Journal) -> None:
    if (begun := journal.begun) and journal.clock:
        asyncio.run(_Session(journal, batch.site_of(begun.site, begun.target), begun.target, None).run())


def _check_same(begun: Begun, settings: ReplaySettings, target: Target, folder: Path) -> None:
    was = begun.target
    differences = {
        "of another trace": [job[:-1] for job in begun.jobs] != [job[:-1] for job in settings.trace.jobs],
        f"at --speedup {begun.speedup:g}": begun.speedup != settings.speedup,
        f'on the site "{begun.site}" as it was then': (begun.site, was.provider, was.login, was.cluster)
        != (settings.site.name, target.provider, target.login, target.cluster),
    }
    for difference in filter(differences.get, differences):
        raise InputError(f"{folder} holds a replay {difference}. Choose another folder.", Place("-o"))


class _Session:
    """With no settings, it only cancels."""

    def __init__(self, journal: Journal, site: Site, target: Target, settings: ReplaySettings | None) -> None:
        self._journal = journal
        self._site = site
        self._target = target
        self._settings = settings
        self._scheduler = registry.of(site)
        self._stop = asyncio.Event()
        self._unfit: UnfitError | None = None
        self._connected_at: float | None = None

    async def run(self) -> None:
        self._task = asyncio.current_task()
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)
        try:
            await self._persist()
        except asyncio.CancelledError:
            if self._journal.out:
                log.warning("jobs may still be in the queue. Add --cancel to remove them.")
            raise KeyboardInterrupt from None
        except SiteError as error:
            if not self._journal.out:
                raise
            advice = "Jobs may still be in the queue: run the same command to resume, or add --cancel."
            raise SiteError(f"{str(error).rstrip('.')}. {advice}") from None
        if self._unfit:
            self._journal.forget()  # nothing has run, so the folder is free for another try
            raise self._unfit

    def _interrupt(self, number: int) -> None:
        if self._task and (not self._journal.clock or (self._stop.is_set() and number == signal.SIGINT)):
            self._task.cancel()
        elif not self._stop.is_set():
            log.info("Taking the jobs out of the queue. Press Ctrl-C again to leave them there.")
        self._stop.set()

    async def _persist(self) -> None:
        while True:
            try:
                async with self._connection() as (shell, ahead_s):
                    return await self._serve(shell, ahead_s)
            except ConnectionLostError as error:
                if self._connected_at is None or time.monotonic() - self._connected_at > self._site.lost_after:
                    raise
                log.info(f"{str(error).rstrip('.')}. Connecting again.")
                await asyncio.sleep(min(self._site.poll, 5))

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[tuple[FrontEnd, float]]:
        relay = await health.connect(self._target)
        try:
            shell = await FrontEnd.open(relay, self._target.host)
            trips = []
            for _ in range(5):
                asked = time.time()
                there = await relay.ask("time")
                trips.append((time.time() - asked, there - (asked + time.time()) / 2))
            yield shell, min(trips)[1] if self._target.login else 0.0
        finally:
            self._connected_at = time.monotonic() if self._journal.clock else None
            await relay.close()

    async def _serve(self, shell: FrontEnd, ahead_s: float) -> None:
        journal = self._journal
        if self._settings and not journal.begun:
            await self._begin(shell, self._settings)
        assert journal.begun
        folder = journal.begun.folder
        player = Replayer(journal, self._scheduler, shell, ahead_s)
        try:
            if journal.halting:
                await player.halt()
            if self._settings and not self._stop.is_set():
                script = sleep_job.script(folder, self._scheduler.inside)
                laid = await shell.run(["sh", "-c", _LAY, "sh", folder, sleep_job.SCRIPT], stdin=script)
                if laid.code != 0:
                    raise SiteError(f"{shell.host}: {laid.words}. Fix that, or give the site another `root`.")
                await self._until_stopped(player)
            await player.halt()
        finally:
            player.leave()
        await shell.relay.ask("remove", paths=[folder])

    async def _until_stopped(self, player: Replayer) -> None:
        playing = asyncio.create_task(player.play())
        stopped = asyncio.create_task(self._stop.wait())
        try:
            await asyncio.wait([playing, stopped], return_when=asyncio.FIRST_COMPLETED)
            if playing.done():
                playing.result()
        except UnfitError as error:
            self._unfit = error
            self._stop.set()
        finally:
            playing.cancel()
            stopped.cancel()

    async def _begin(self, shell: FrontEnd, settings: ReplaySettings) -> None:
        trace = settings.trace
        site = settings.site
        id = os.urandom(5).hex()
        unit, hosts = _shape(settings, await self._scheduler.sizes(shell, sleep_job.request(site)))
        if self._target.in_place:
            folder = f"{self._journal.path.parent.resolve()}/.jobs-{id}"
        else:
            try:
                area = await shell.relay.ask("area", root=self._target.root, need_room=True)
            except RemoteError as error:
                raise health.unusable(self._target, error) from None
            folder = f"{area['area']}/replays/{id}"
        where = {"site": site.name, "target": self._target, "folder": folder, "unit": unit, "hosts": hosts}
        source = trace.source.encode(errors="replace").decode()
        self._journal.begin(id=id, source=source, jobs=trace.jobs, speedup=settings.speedup, **where)
        if trace.jobs:
            least_s = (
                max(job.submit_s + job.duration_s for job in trace.jobs) - trace.jobs[0].submit_s
            ) / settings.speedup
            log.info(f"Replaying {counted(len(trace.jobs), 'job')} on {site.name}, for {roughly(least_s)} at least.")


def _shape(settings: ReplaySettings, sizes: dict[str, NodeSize]) -> tuple[Unit, Hosts]:
    """What jobs are to ask for, and the nodes. As in a simulation, GPUs and processors can stand for each other."""
    trace = settings.trace
    cpus = settings.cpus_per_node
    gpus = settings.gpus_per_node
    hosts: Hosts = tuple((name, *sizes[name]) for name in sorted(sizes, key=natural))
    if settings.nodes and settings.nodes != len(hosts):
        check_size(settings.nodes, settings.nodes * max(cpus or 0, gpus or 0), Place("--nodes"))
        hosts = ((None, *max(sizes.values(), default=(0, 0))),) * settings.nodes
    if cpus or gpus:
        if not hosts:
            raise InputError(f"{settings.site.name} does not say how many nodes it has. Give --nodes too.")
        hosts = tuple((name, cpus or 0, gpus or 0) for name, *_ in hosts)
        check_size(len(hosts), len(hosts) * max(cpus or 0, gpus or 0), Place("--nodes"))
    has = {"cpu": sum(host[1] for host in hosts), "gpu": sum(host[2] for host in hosts)}
    other: Unit = "cpu" if trace.unit == "gpu" else "gpu"
    unit = other if has[other] and not has[trace.unit] else trace.unit
    if unit != trace.unit and trace.jobs:
        log.warning(f"the nodes have no {NOUNS[trace.unit]}s, so a job asks for a {NOUNS[unit]} in place of each.")
    if not has[unit]:
        advice = f"The logs show what its jobs were seen to use, unless you give --nodes and --{unit}s-per-node."
        log.info(f"{settings.site.name} does not say how large it is. {advice}")
    else:
        trace.check_sizes(has[unit], unit, f"{settings.site.name} has", "Remove such jobs. Nothing was submitted.")
    return unit, tuple(host for host in hosts if host[1 if unit == "cpu" else 2] or not has[unit])
