"""A real session and controller in virtual time, on scripted hosts and a scripted scheduler."""

import asyncio
import contextlib

from benchyard.agent.protocol.version import VERSION
from benchyard.api.source import CampaignSource
from benchyard.control.controller import Controller
from benchyard.control.runs import Run
from benchyard.model.records import Attempt, Began, Ended, Leased, Ordered
from benchyard.providers import registry
from benchyard.providers.abilities import MakesHosts
from benchyard.providers.base import MadeHost
from benchyard.runtime.orders import Orders
from benchyard.runtime.session import Session, Work
from benchyard.runtime.watcher import Watcher
from benchyard.store.folder import Folder
from benchyard.store.journal import Journal
from benchyard.store.state import JournalState
from benchyard.transport import tunnel
from support.scripted_hosts import ScriptedHost
from support.scripted_scheduler import ScriptedScheduler
from support.virtual_time import VirtualClock


class HostMakingScheduler(ScriptedScheduler, MakesHosts):
    """A scheduler whose jobs each get a host named after them. With `starts_after_s`, they start by themselves."""

    def __init__(self, site):
        super().__init__(site)
        self.starts_after_s = 2.0
        self.walltime_s = 3600.0
        self.prepared = []
        self.labels = {}
        self.avoided = []

    def add(self, name, state="waiting", **fields):
        job_id = super().add(name, state, **fields)
        if self.starts_after_s is not None:
            asyncio.get_running_loop().call_later(self.starts_after_s, self.start, job_id)
        return job_id

    def start(self, job_id):
        host = f"node{job_id}"
        if self.jobs[job_id].state == "waiting":
            self.set(
                job_id, "running", hosts=(host,), made_hosts=(MadeHost(host, f"{host}.local"),), left_s=self.walltime_s
            )

    async def prepare(self, front, job):
        self.prepared.append(job.id)
        return list(job.hosts)

    async def label(self, front, job, attempt):
        self.labels[job.id] = attempt

    def avoid(self, job, node, reason):
        self.avoided.append(node)


class _Hosts(dict):
    def __missing__(self, name):
        self[name] = ScriptedHost(name)
        return self[name]


class ScriptedCampaign:
    """One task on the site `lab`, which is among `sites`. A host exists as soon as it is named in `hosts`."""

    def __init__(self, bench, monkeypatch, sites, runs=1, keys=""):
        text = f"sites: {sites}\ntasks: {{t: {{run: 'true', site: lab, repeat: {runs}, {keys}}}}}"
        self._planner = CampaignSource.from_file(bench.write(text)).planner(None, None, None)
        self._plan = self._planner.build()
        self._folder = Folder.create(bench.results)
        self.site = self._planner.sites["lab"]
        self.run_ids = [run_id for point in self._plan.points for run_id in self._plan.run_ids(point)]
        self.state = JournalState()
        self.hosts = _Hosts()
        self.session = None
        self.scheduler = HostMakingScheduler(self.site) if self.site.has_scheduler else None
        monkeypatch.setattr(registry, "connect", lambda target: self.hosts[target.host].connect())
        monkeypatch.setattr(registry, "scheduler", lambda site: self.scheduler)
        monkeypatch.setattr(tunnel, "connect", lambda front, words, host, *_: self.hosts[host].connect())

    def leave_lease(self, lease, target, protocol=VERSION, running=None):
        """As a controller that was killed would have, perhaps with a run under way."""
        self.state.apply(Leased(lease, "lab", target, {}, VirtualClock.time(), "/area/c", protocol=protocol))
        agent = self.hosts[target.host].add_agent(lease)
        if running:
            self.state.apply(Ordered([Attempt(running, 1, f"runs/{running}", (lease,))]))
            self.state.apply(Began(running, VirtualClock.time()))
            agent.take({"do": "run", "id": running, "n": 1})
        return agent

    @contextlib.asynccontextmanager
    async def running(self, watcher=None, jobs=None):
        """The session starts with the block, and is awaited after it."""
        runs = []
        for index, point in enumerate(self._plan.points):
            runs += [Run(run_id, index, repeat) for repeat, run_id in enumerate(self._plan.run_ids(point), 1)]
        planner = self._planner
        work = Work(Orders(planner, self._plan, self.state), planner.sites, planner.files, jobs, self._folder.path)
        with self._folder.locked() as journal:
            controller = Controller(self._plan, self.state, runs, jobs)
            self.session = Session(self._folder, journal, controller, work, watcher or Watcher(), VirtualClock)
            task = asyncio.create_task(self.session.main())
            yield
            await task

    async def run(self, watcher=None, jobs=None):
        async with self.running(watcher, jobs):
            pass

    def records(self, kind):
        return [record for record in Journal(self._folder.journal).read() if isinstance(record, kind)]

    def endings(self):
        """The host of each attempt that has ended, and its cause or status."""
        return [(*ended.hosts, ended.cause or ended.status) for ended in self.records(Ended)]

    def statuses(self):
        return [self.state.status(run_id) for run_id in self.run_ids]
