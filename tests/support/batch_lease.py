"""A queue executor with stand-ins all around it. A test plays the controller, the scheduler and the job runners."""

import asyncio
import json
from collections import defaultdict

from benchyard.agent.protocol.version import VERSION
from benchyard.api.source import CampaignSource
from benchyard.control.events import HostSize, Joined, OrdersRefused
from benchyard.control.runs import Run
from benchyard.model.records import Attempt, Leased, Released
from benchyard.providers import registry
from benchyard.runtime.context import CampaignView, SessionContext
from benchyard.runtime.executors.queue.executor import QueueExecutor
from benchyard.runtime.interfaces import HostSpec
from benchyard.runtime.lease import ConnectedHost, Lease, LeaseState
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState
from benchyard.transport.relay import ConnectionLostError, Relay
from support.scripted_scheduler import ScriptedScheduler
from support.sites import site_of
from support.virtual_time import VirtualClock

LEASE = "0123456789ab"
# A run whose id begins with "big" is of the second task.
_CAMPAIGN = "tasks: {small: {run: 'true'}, big: {run: 'true', resources: {cpus: 64}}}"
_READ_EVERY_S = 0.25
_LEASED_AT = 1_800_000_000  # when virtual time begins


class SharedDisk:
    """The lease's folder. Its methods are the relay's requests."""

    def __init__(self):
        self.orders = defaultdict(list)  # by queue
        self.owners = {}  # by claim
        self.logs = defaultdict(bytes)
        self.control = []
        self.lagging = set()  # attempts' folders
        self.printed = ""  # by any job
        self.runners_started = 0  # on the front end
        self.is_removed = False
        self.hangs = False  # so that no log is read

    def unclaimed(self, queue):
        return [order for order in self.orders[queue] if order["claim"] not in self.owners]

    def login(self):
        return {"user": "bob", "environment": {}}

    def open_queues(self, **_):
        orders = [
            {"queue": queue, "claim": order["claim"], "owner": self.owners.get(order["claim"])}
            for queue in self.orders
            for order in self.orders[queue]
            if self.owners.get(order["claim"]) != "revoked"
        ]
        return {"stopped": {"do": "stop"} in self.control, "orders": orders}

    def write_queue_files(self, **_):
        pass

    def append_orders(self, queue, data, **_):
        self.orders[queue] += map(json.loads, data.splitlines())

    def append_control(self, data, **_):
        self.control.append(json.loads(data))

    def revoke(self, claims, **_):
        return [claim for claim in claims if self.owners.setdefault(claim, "revoked") == "revoked"]

    def claim_owners(self, claims, **_):
        return {claim: self.owners[claim] for claim in claims if claim in self.owners}

    def attempts_begun_by(self, **_):
        return []

    def write_standing_orders(self, **_):
        pass

    def lagging_folders(self, expected, **_):
        return sorted(self.lagging.intersection(expected))

    def inspect(self, **_):
        return 1.0

    def read_tails(self, paths, **_):
        return dict.fromkeys(paths, self.printed)

    def start_job_runner(self, **_):
        self.runners_started += 1

    def remove_job_files(self, logs, **_):
        for name in logs:
            del self.logs[name]

    def release_queues(self, **_):
        self.is_removed = True


class _DiskRelay(Relay):
    def __init__(self, disk):
        super().__init__()
        self._disk = disk
        self._offsets = defaultdict(int)

    async def _call(self, op, arguments):
        await asyncio.sleep(0)
        if op == "open_queues":
            self._read_logs()
        return getattr(self._disk, op)(**arguments)

    def _send(self, op, arguments):
        getattr(self._disk, op)(**arguments)

    def _read_logs(self):
        if self.has_ended:
            return
        asyncio.get_running_loop().call_later(_READ_EVERY_S, self._read_logs)
        if self._disk.hangs:
            return
        for name, content in self._disk.logs.items():
            if data := content[self._offsets[name] :]:
                self._offsets[name] = len(content)
                self.post({"notice": "job log", "lease": LEASE, "log": name}, data)
        self.post({"notice": "polled", "lease": LEASE})

    def dropped(self):
        return ConnectionLostError("the link is cut")

    async def close(self):
        self.end()


class Runner:
    """Writes one job runner's log."""

    def __init__(self, disk, queue, job_id):
        self._disk = disk
        self._queue = queue
        self._name = f"{queue}.{job_id}-{len(disk.owners)}-{VirtualClock.monotonic():.0f}"
        self.order = None
        self.write("hello", job=job_id, hosts=[f"node{job_id}"])

    def write(self, kind, **fields):
        self._disk.logs[self._name] += json.dumps({"is": kind, **fields}).encode() + b"\n"
        return self

    def claim(self):
        self.order = self._disk.unclaimed(self._queue)[0]
        self._disk.owners[self.order["claim"]] = self._name
        return self

    def begin(self):
        self.claim()
        return self.write("began", id=self.order["id"], n=1, time=1.0, hosts=["node"], fresh=True)

    def end(self, **fields):
        return self.write("ended", id=self.order["id"], n=1, started=1.0, ended=1.5, sizes={"stdout": 1}, **fields)

    def leave(self, cause="done", **fields):
        return self.write("left", cause=cause, **fields)


class _Controller:
    """Waits for the attempts that a test has ordered."""

    def __init__(self, plan):
        self.plan = plan
        self.journal_state = JournalState()
        self.awaited = {}
        self.unsettled = 0
        self.expected_runs = 0
        self.run_count = 0

    def attempt(self, run_id, n):
        return self.awaited.get(run_id)

    def attempts(self, lease):
        return list(self.awaited.values())

    def run(self, run_id):
        return Run(run_id, 1 if run_id.startswith("big") else 0, 1)


class BatchLease:
    """One lease on a scripted scheduler. It is also all the executor's sinks, and keeps what they are told."""

    detached = False

    def __init__(self, bench, monkeypatch, **keys):
        self.site = site_of("slurm", **{"lost_after": 60, "poll": 4, **keys})
        self.scheduler = ScriptedScheduler(self.site)
        monkeypatch.setattr(registry, "batch_scheduler", lambda site: self.scheduler)
        self.disk = SharedDisk()
        self.ended = {}  # by run
        self.events = []
        self.given_back = []  # runs
        self.errors = []
        self.retired = False
        self.peers_have_room = False
        self.is_released = False
        self.can_sync = True
        plan = CampaignSource.from_file(bench.write(_CAMPAIGN)).planner(None, None, None).build()
        self._controller = _Controller(plan)
        folder = Folder.create(bench.folder / "results")
        self.context = SessionContext(CampaignView(self._controller), folder, folder.path, clock=VirtualClock)
        self._target = registry.targets(self.site)[0]
        self.record(Leased(LEASE, self.site.name, self._target, {}, _LEASED_AT, protocol=VERSION))
        self.executor = None
        self.task = None

    # What a test does

    async def connect(self, has_site=True, outdated=False):
        self._relay = _DiskRelay(self.disk)
        spec = HostSpec(self._target, self.site if has_site else None, outdated=outdated)
        host = ConnectedHost(spec, self._relay, {"clock_offset_s": 0}, HostSize(10_000, queue="unpacked"))
        lease = Lease(LeaseState(LEASE), host, self.context, self, self, is_new=self.executor is None)
        self.executor = QueueExecutor(lease, self.context, self, self, self)
        self.task = asyncio.create_task(self.executor.run())
        await asyncio.sleep(1)

    async def disconnect(self):
        self._relay.end()
        (error,) = await asyncio.gather(self.task, return_exceptions=True)
        assert isinstance(error, ConnectionLostError)

    async def order(self, *run_ids):
        for run_id in run_ids:
            self._controller.awaited[run_id] = Attempt(run_id, 1, f"runs/{run_id}", (LEASE,))
            self.executor.send({"do": "run", "id": run_id, "n": 1, "dir": f"runs/{run_id}", "base": "/", "run": ""})
        await asyncio.sleep(1)

    def leave_unsettled(self, count):
        """Have the campaign say that so many runs lack a result."""
        self._controller.unsettled = count

    def start(self, job_id):
        """The scheduler starts a job, and its runner starts its log."""
        self.scheduler.set(job_id, "running", hosts=(f"node{job_id}",))
        name = self.scheduler.jobs[job_id].name
        script = next(submission.script for submission in self.scheduler.submissions if submission.name == name)
        return Runner(self.disk, script.split("/")[-2], job_id)

    def stop(self):
        self.context.shutdown.begun.set()
        self.executor.stop()

    def causes(self):
        return {run_id: ended.cause for run_id, ended in self.ended.items()}

    def arrays(self):
        return [submission.count for submission in self.scheduler.submissions]

    # The sinks

    def tell(self, event):
        self.events.append(event)
        awaited = self._controller.awaited
        if isinstance(event, Joined):
            self._give_back([run_id for run_id in awaited if (run_id, 1) not in event.held])
        elif isinstance(event, OrdersRefused):
            self._give_back([run_id for run_id, _ in event.attempts])

    def _give_back(self, run_ids):
        self.given_back += run_ids
        for run_id in run_ids:
            del self._controller.awaited[run_id]

    def record(self, record):
        self.is_released = isinstance(record, Released)
        self._controller.journal_state.apply(record)
        return True

    def sync(self):
        return self.can_sync

    def fail(self, error):
        self.errors.append(error)
        self.stop()

    async def part_ended(self, lease, attempt, ended):
        self.ended[attempt.id] = ended
        del self._controller.awaited[attempt.id]

    def retire(self, problem):
        self.retired = True
        self.errors.append(problem)

    def peer_has_room(self, waited_s):
        return self.peers_have_room

    def joined(self):
        pass

    def released(self, reason):
        pass
