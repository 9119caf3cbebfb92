"""The loop that performs the controller's actions: it writes the journal, sends orders, and stops in order."""

import asyncio
import contextlib
import logging
import os
import random
import shlex
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchyard import providers
from benchyard.agent.protocol.wire import Message
from benchyard.analysis.reading import attempt_output
from benchyard.campaign.files import Files
from benchyard.campaign.sites import Site
from benchyard.control.controller import Controller
from benchyard.control.events import Cancel, Event, Finished, ObtainHosts, Quarantine, Send, Stop, Surveyed, Write
from benchyard.control.runs import Run
from benchyard.errors import InputError, ResultsError, SiteError
from benchyard.model.records import Attempt, Ended, Met, Record
from benchyard.runtime import secrets
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.executors.direct import DirectExecutor
from benchyard.runtime.executors.lease import Tenancy
from benchyard.runtime.executors.waiting import admission_order
from benchyard.runtime.file_sync import FileSync, assemble
from benchyard.runtime.multi_node import MultiNodeAttempt
from benchyard.runtime.orders import Orders
from benchyard.runtime.outcomes import AgentEvent, Outcomes
from benchyard.store.folder import MAKE_ROOM, Folder, explained, unusable
from benchyard.store.journal import Journal
from benchyard.text.units import roughly
from benchyard.transport.health import HostCheck

log = logging.getLogger("benchyard")

_TICK_S = 0.25
_SAY_STALL_AFTER_S = 5.0


class Watcher:
    """Sees a campaign's progress. This one shows nothing."""

    def tick(self, controller: Controller) -> None:
        """Called a few times a second, first when the campaign has safely begun."""

    def ended(self, controller: Controller, record: Ended) -> None: ...

    def checked(self, site: Site, checkups: list[HostCheck]) -> None: ...

    def stopping(self) -> None: ...


@dataclass(frozen=True)
class Work:
    """What a session needs in order to start runs; `cancel` has none. Hosts name their folders after `home`."""

    orders: Orders
    sites: Mapping[str, Site]
    files: Files
    jobs: int | None
    home: Path
    every_host: bool = False


class Session:
    """`closing` is set once no more orders will go out, and `forced` once nothing is given time to end."""

    def __init__(self, folder: Folder, journal: Journal, controller: Controller, work: Work | None, watcher: Watcher):
        self.folder = folder
        self.controller = controller
        self.journal_state = controller.journal_state
        self.files = work.files if work else None
        self.home = work.home if work else folder.path
        self.engines = controller.plan.engines()
        self._outcomes = Outcomes(controller.plan, controller.journal_state, folder.path, lambda: self.interrupted)
        self.jobs = work.jobs if work else None
        self.secrets = secrets.values(controller.plan)
        self._needed = secrets.NeededFolders(controller.plan, folder.path)
        self.closing = False
        self.forced = False
        self.interrupted = False
        self._journal: Journal | None = journal
        self._work = work
        self._watcher = watcher
        self._error: BaseException | None = None
        self._keepers: list[HostConnection] = []
        self._by_lease: dict[str | None, HostConnection] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._inputs_trusted_until: dict[str, float] = {}
        self._gangs: dict[tuple[str, int], MultiNodeAttempt] = {}
        self._discards: list[tuple[Attempt, bool]] = []
        self._cold_tasks: set[int] = set()
        self._met: set[str] = set()
        self._obtaining = 0
        self._stalled_since: float | None = None
        self._said_stall = False

    def run(self) -> None:
        """Return when no agent of ours is left. Raises what stopped the campaign, unless that was the user."""
        loop = asyncio.new_event_loop()

        def interrupt(number: int) -> None:
            loop.call_soon_threadsafe(self.interrupt if number == signal.SIGINT else self._terminate)

        with contextlib.closing(loop), _on_signals(interrupt):
            if _loop_is_running():  # as in a notebook
                thread = threading.Thread(target=loop.run_until_complete, args=(self._main(),))
                thread.start()
                thread.join()
            else:
                loop.run_until_complete(self._main())
        if self._error:
            raise self._error

    def tell(self, event: Event) -> None:
        self.controller.handle(event)
        self._wake.set()

    def record(self, record: Record) -> bool:
        """Write a record, and all before it, to the disk itself. Returns whether that worked."""
        self._perform()
        self.journal_state.apply(record)
        return self._write([record], sync=True)

    def sync(self) -> bool:
        """Act on all events so far, and write their records to the disk itself. Returns whether that worked."""
        self._perform()
        return self._write([], sync=True)

    def meet(self, host: str, facts: dict[str, Any]) -> None:
        if host not in self._met:
            self._met.add(host)
            self.journal_state.apply(record := Met(host, facts))
            self._write([record])

    def interrupt(self) -> None:
        self.forced = self.interrupted
        self.interrupted = True
        if not self.forced and not (self._keepers and all(keeper.detached for keeper in self._keepers)):
            self._watcher.stopping()
        self._close()

    def _terminate(self) -> None:
        """On SIGTERM or SIGHUP, batch jobs keep their places in the queue. All else stops as on Ctrl-C."""
        is_rehearsal = self._work and self._work.every_host
        fronts = [] if self.closing or is_rehearsal else [keeper for keeper in self._keepers if keeper.has_batch_jobs()]
        for front in fronts:
            assert front.lease
            for keeper in (front, *self.within(front.lease)):
                keeper.detach()
        cancel = shlex.join(["benchyard", "cancel", str(self.folder.path)])
        for name in sorted({front.site_name for front in fronts}):
            log.warning(
                f"{name}: its jobs stay with the scheduler. "
                f"The same `benchyard run` collects their results, and `{cancel}` cancels them."
            )
        self.interrupt()

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._close()

    def disk_full(self) -> ResultsError:
        return ResultsError(f"the disk that holds {self.folder.path} is full. {MAKE_ROOM}")

    def checkpoints(self, attempt: Attempt) -> bool:
        run = self.controller.run(attempt.id)
        plan = self.controller.plan
        return bool(run and run.repeat > 0 and plan.settings_of(plan.points[run.point]).checkpoint)

    def can_mask(self, attempt: Attempt) -> bool:
        """Whether we know every secret that an attempt may have printed. `cancel` may be run without them."""
        run = self.controller.run(attempt.id)
        plan = self.controller.plan
        return not run or self.secrets.keys() >= {*plan.settings_of(plan.points[run.point]).secrets}

    def _peers(self, keeper: HostConnection) -> Iterator[Tenancy]:
        """The site's other leases that take orders."""
        for other in self._keepers:
            same_site = other.site and keeper.site and other.site.name == keeper.site.name
            if same_site and other is not keeper and other.tenancy and other.tenancy.joined:
                yield other.tenancy

    def has_choice(self, keeper: HostConnection) -> bool:
        return any(self._peers(keeper))

    def has_room(self, keeper: HostConnection, waited_s: float) -> bool:
        return any(peer.has_room(waited_s) for peer in self._peers(keeper))

    def part_reached(self, lease: str, attempt: Attempt, report: AgentEvent) -> MultiNodeAttempt:
        """One of an attempt's several hosts has come to a meeting point, or to its end."""
        gang = self._gangs.setdefault((attempt.id, attempt.n), MultiNodeAttempt(attempt))
        before = gang.word()
        gang.hear(lease, report)
        for each in attempt.leases if gang.word() != before else ():
            self.remind(each, attempt)
        return gang

    def part_began(self, lease: str, attempt: Attempt) -> None:
        """One of an attempt's several hosts has made room for it, so the next one may."""
        leases = admission_order(attempt, self.journal_state)
        if lease != leases[-1]:
            self._send(leases[leases.index(lease) + 1], {"do": "admit", "id": attempt.id, "n": attempt.n})

    def remind(self, lease: str, attempt: Attempt) -> None:
        gang = self._gangs.get((attempt.id, attempt.n))
        if gang and (word := gang.word()):
            self._send(lease, {"do": word, "id": attempt.id, "n": attempt.n})

    async def part_ended(self, lease: str, attempt: Attempt, report: AgentEvent) -> None:
        """An attempt has ended on one host, and its files have been collected."""
        hosts = {each: self.journal_state.host_of.get(each, "") for each in attempt.leases}
        if len(hosts) > 1:
            known = self._gangs.get((attempt.id, attempt.n))
            if (known and lease in known.ended) or not self.part_reached(lease, attempt, report).over:
                return
            report = self._gangs[attempt.id, attempt.n].outcome(hosts)
        elif report.rank is not None:
            report.detail = f"rank {report.rank} on {(*report.hosts, hosts[lease])[0]}: {report.detail}"
        keeper = self._keeper_of(lease)
        run = self.controller.run(attempt.id)
        if not (keeper and keeper.in_place):
            with explained(self.folder.path):
                assemble(self.folder.path, attempt.dir, len(hosts), self.checkpoints(attempt))
            report.kept = (report.kept or report.cause == "lost") and (self.folder.path / attempt.dir).is_dir()
        if (
            run
            and keeper
            and (keeper.target.provider == "local" or keeper.in_place)
            and (changed := self._changed_input(run))
        ):
            report.cause = "cancelled"
            report.detail = f"the input {changed} changed meanwhile"
        if run and run.repeat < 1 and report.cause not in (None, "cancelled", "lost"):
            self.warn_of_warmup(attempt, report.detail)
        names = report.hosts if keeper and keeper.is_front else tuple(hosts.values())
        outcome = await self._outcomes.conclude(report, attempt, run, names)
        elapsed_s = report.ended - report.started if report.ended and report.started else 0.0
        was_full = outcome.status == "failed" and attempt_output.met_full_disk(self.folder.path, outcome)
        self.tell(Finished(outcome, elapsed_s, report.progressed, report.node, report.dropped, was_full))
        self._gangs.pop((attempt.id, attempt.n), None)
        # The folder of a checkpoint that we could not collect must stay, for the next attempt to find.
        uncollected = self.checkpoints(attempt) and (report.cause == "lost" or (len(hosts) > 1 and not report.started))
        if (report.kept or len(hosts) > 1) and not uncollected:
            task = self.controller.plan.points[run.point].task if run and run.repeat > 0 else None
            needed = bool(self._work and task in self._work.orders.needed and outcome.status == "passed")
            self._discards.append((attempt, needed and len(hosts) == 1))

    def warn_of_warmup(self, attempt: Attempt, detail: str | None) -> None:
        run = self.controller.run(attempt.id)
        if run and (task := self.controller.plan.points[run.point].task) not in self._cold_tasks:
            self._cold_tasks.add(task)
            name = self.controller.plan.tasks[task].name
            log.warning(f"a warm-up of {name} failed, so a measured run may have started cold: {detail}")

    def _changed_input(self, run: Run) -> str | None:
        """Stop if an input is no longer what the run's id says. Checking takes a twentieth of the time at most."""
        plan = self.controller.plan
        for name in plan.settings_of(plan.points[run.point]).inputs if self._work else ():
            start = time.monotonic()
            if self._work and start >= self._inputs_trusted_until.get(name, 0):
                if path := self._work.files.changed(name):
                    advice = "Run again to measure its new content. A file that runs write is no input."
                    self.fail(InputError(f"the input {os.path.relpath(path)} changed during the campaign. {advice}"))
                    return os.path.relpath(path, self._work.files.base)
                self._inputs_trusted_until[name] = start + 20 * (time.monotonic() - start)
        return None

    def _close(self) -> None:
        self.closing = True
        self.controller.handle(Stop())
        for keeper in self._keepers:
            keeper.stop()

    async def _main(self) -> None:
        self._wake = asyncio.Event()
        if not self._work:
            self._close()
        self._adopt()
        ticked_at = 0.0
        try:
            while True:
                self._wake.clear()
                try:
                    self._perform()
                    if time.monotonic() - ticked_at >= _TICK_S:
                        ticked_at = time.monotonic()
                        self._tick()
                except Exception as error:  # the hosts' work must still be stopped
                    self.fail(error)
                if self.controller.done and not self.closing:
                    self._close()
                if self.closing and not self._tasks:
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_S):
                        await self._wake.wait()
            self._write([], sync=True)
            self._needed.mask_again(self.journal_state)
        except Exception as error:
            self.fail(error)

    def _tick(self) -> None:
        self._watcher.tick(self.controller)
        if not self.interrupted and self.folder.cancel_request.exists():
            self.interrupt()
        if self.closing:
            return
        if self._journal and not self._journal.is_in_place():
            advice = "If it was moved, run again with it there: finished runs are kept."
            self.fail(ResultsError(f"{self.folder.path} was moved or removed during the campaign. {advice}"))
        # When every host is away it is more likely that we are, and there would be nowhere to move their runs.
        for keeper in self._keepers:
            if keeper.lease and keeper.overdue() and self.has_choice(keeper) and self.controller.attempts(keeper.lease):
                self._spawn(keeper.write_off())
        self._mind_the_stall()

    def _mind_the_stall(self) -> None:
        """Stop when what is left to do needs hosts that will not come back, or have been given long enough."""
        missing = [keeper for keeper in self._keepers if keeper.site and keeper.checkup.problem]
        if not missing or self._obtaining or any(keeper.is_busy() for keeper in self._keepers):
            self._stalled_since = None
            self._said_stall = False
            return
        if self._stalled_since is None:
            self._stalled_since = time.monotonic()
            return
        stalled_s = time.monotonic() - self._stalled_since
        patience_s = max(keeper.patience_s() for keeper in missing)
        left = self.controller.unsettled
        remain = "1 run remains" if left == 1 else f"{left:,} runs remain"
        if stalled_s > patience_s:
            error = _no_hosts(f"{remain}, but the hosts that are needed cannot be used", missing)
            self.fail(error if missing[1:] else SiteError(f"{str(error).removesuffix('.')}. {remain}."))
        elif stalled_s > _SAY_STALL_AFTER_S and not self._said_stall:
            self._said_stall = True
            hosts = ", ".join(keeper.target.host for keeper in missing[:20])
            log.warning(f"{remain}, and can only go on with {hosts}. Waiting for up to {roughly(patience_s)}.")

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.fail(error)
            self._wake.set()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)

    def keep(self, keeper: HostConnection) -> None:
        self._keepers.append(keeper)
        keeper.serving = True
        self._spawn(keeper.serve())

    def within(self, lease: str) -> list[HostConnection]:
        return [keeper for keeper in self._keepers if keeper.target.within == lease]

    def forget(self, keeper: HostConnection) -> None:
        self._keepers.remove(keeper)
        self._by_lease.clear()

    def _keeper_of(self, lease: str) -> HostConnection | None:
        if lease not in self._by_lease or self._by_lease[lease].lease != lease:
            self._by_lease = {keeper.lease: keeper for keeper in reversed(self._keepers)}
        return self._by_lease.get(lease)

    def _adopt(self) -> None:
        """Take up the leases of earlier controllers. One that no longer matches its site only finishes its work."""
        sites = self._work.sites if self._work else {}
        for lease in list(self.journal_state.leases.values()):
            if lease.target.within:
                self._keepers.append(
                    HostConnection(self, lease.target, None, lease.lease)
                )  # its front end's tenancy starts it
                continue
            parts = sites[lease.site].parts() if lease.site in sites else []
            site = next((part for part in parts if lease.target in providers.of(part).targets(part)), None)
            targets = providers.of(site).targets(site) if site else []
            taken = any(keeper.site == site and keeper.target == lease.target for keeper in self._keepers)
            if lease.target in targets and not taken:
                self.keep(HostConnection(self, lease.target, site, lease.lease, targets.index(lease.target)))
            else:
                self.keep(HostConnection(self, lease.target, None, lease.lease))

    async def _obtain(self, site: Site) -> None:
        """A pool goes on without the sites that cannot be used."""
        for keeper in list(self._keepers):
            if not keeper.site and not keeper.target.within:
                await keeper.known.wait()
        for part in site.parts() if site.members else ():
            self.tell(Surveyed(site.name, None, part.member))
        try:
            faults = [fault for fault in await asyncio.gather(*map(self._survey, site.parts())) if fault]
        finally:
            self._obtaining -= 1
        if len(faults) == len(site.parts()) or (faults and self._work and self._work.every_host):
            raise SiteError("\n".join(map(str, faults)))
        for fault in faults:
            log.warning(f"{fault} The pool goes on without it.")

    async def _survey(self, site: Site) -> SiteError | None:
        served = {keeper.target for keeper in self._keepers if keeper.site == site}
        for place, target in enumerate(providers.of(site).targets(site)):
            if target not in served:
                self.keep(HostConnection(self, target, site, None, place))
        keepers = [keeper for keeper in self._keepers if keeper.site == site and not keeper.target.within]
        keepers.sort(key=lambda keeper: keeper.place)
        for keeper in keepers:
            await keeper.known.wait()
        if self.closing:
            return None
        if not keepers[0].is_front:
            self._watcher.checked(site, [keeper.checkup for keeper in keepers])
        sizes = [keeper.size for keeper in keepers if keeper.size and not keeper.checkup.problem]
        if not sizes:
            return _no_hosts(f'no host of the site "{site.label}" can be used', keepers)
        if len(sizes) < len(keepers) and self._work and self._work.every_host:
            unusable = [keeper for keeper in keepers if keeper.checkup.problem]
            return _no_hosts(f'some hosts of the site "{site.label}" cannot be used', unusable)
        if keepers[0].is_front:
            self.tell(Surveyed(site.name, None, site.member, on_demand=site.makes_pods))
            return None
        outlook = "Going on without it."
        if len(sizes) < len(keepers) and self._needs_more_than(len(sizes), site):
            outlook = "Runs that need it are not made until it is back, or is taken out of the site's hosts."
        for checkup in (keeper.checkup for keeper in keepers):
            if checkup.problem:
                log.warning(f"{checkup.problem} {outlook}")
                continue
            for warning in checkup.warnings():
                log.warning(warning)
        # A host that is down now is taken to be like the others, so that no run is skipped for a passing fault.
        self.tell(Surveyed(site.name, tuple(keeper.size or sizes[0] for keeper in keepers), site.member))
        return None

    def _needs_more_than(self, hosts: int, site: Site) -> bool:
        """Whether any of the site's runs asks for more than this many hosts, or for all."""
        plan = self.controller.plan
        counts = {plan.settings_of(point).resources.nodes for point in plan.points if point.site == site.name}
        return any(count == 0 or count > hosts for count in counts)

    def _perform(self) -> None:
        actions = self.controller.actions()
        if not self._write([action.record for action in actions if isinstance(action, Write)]):
            return
        while self._discards:
            attempt, needed = self._discards.pop()
            for keeper in map(self._keeper_of, attempt.leases):
                if keeper and keeper.tenancy and keeper.tenancy.courier:
                    keeper.tenancy.courier.discard(attempt.dir, needed)
        for action in actions:
            match action:
                case Send(attempt) if self._work and len(attempt.leases) == 1:
                    self._send(attempt.leases[0], self._needed.unmask_for(self._work.orders.make(action)))
                case Send(attempt) if self._work:
                    self._spawn(self._send_to_all(attempt, self._needed.unmask_for(self._work.orders.make(action))))
                case Write(Ended() as record):
                    if record.status == "failed" and not record.again:
                        self.folder.link_failure(record)
                    self._watcher.ended(self.controller, record)
                case Cancel(attempt):
                    for lease in attempt.leases:
                        self._send(lease, {"do": "cancel", "id": attempt.id, "n": attempt.n})
                case ObtainHosts(site) if self._work:
                    self._obtaining += 1
                    self._spawn(self._obtain(self._work.sites[site]))
                case Quarantine(lease) if keeper := self._keeper_of(lease):
                    reason = "it fails every run, and they pass on other hosts. Its failed runs are made again there."
                    keeper.retire(f"{keeper.target.host} is set aside: {reason}")

    def _send(self, lease: str, order: Message) -> None:
        keeper = self._keeper_of(lease)
        if keeper and keeper.tenancy:
            keeper.tenancy.send(order)

    async def _send_to_all(self, attempt: Attempt, order: Message) -> None:
        tenancies = [
            k.tenancy for k in map(self._keeper_of, attempt.leases) if k and isinstance(k.tenancy, DirectExecutor)
        ]
        order["port"] = random.randrange(20000, 30000)
        with contextlib.suppress(SiteError, IndexError):  # the master has just gone, so the attempt is lost anyway
            order["port"] = await tenancies[0].relay.ask("port")
        order["hosts"] = [tenancy.address for tenancy in tenancies]
        order["hostnames"] = [tenancy.hostname for tenancy in tenancies]
        ready = len(tenancies) == len(attempt.leases)
        if ready and self.checkpoints(attempt):
            ready = await self._restore(attempt, tenancies, order["earlier_logs"])
        gang = self._gangs.get((attempt.id, attempt.n))
        first = admission_order(attempt, self.journal_state)[0]
        for rank, lease in enumerate(attempt.leases):
            if not self.controller.attempt(attempt.id, attempt.n):
                return
            if ready and not (gang and gang.ended):
                self._send(lease, {**order, "rank": rank, "await_admission": lease != first})
            else:
                await self.part_ended(lease, attempt, AgentEvent("ended", attempt.id, attempt.n, cause="cancelled"))

    async def _restore(self, attempt: Attempt, tenancies: list[DirectExecutor], earlier_logs: str) -> bool:
        """Put a checkpoint in place on all its hosts, of which any may share a disk. Returns whether that worked."""
        # No host may still be removing the last attempt's folder while another fills it.
        await asyncio.gather(*(each.carry(partial(FileSync.markers, folder=attempt.dir)) for each in tenancies))
        for rank, tenancy in enumerate(tenancies):
            errand = partial(FileSync.restore, attempt=attempt, rank=rank, earlier_logs=earlier_logs)
            if self.closing or not await tenancy.carry(errand):
                return False
        return True

    def _write(self, records: list[Record], sync: bool = False) -> bool:
        """After one failure nothing more is written, so that the journal never has a gap."""
        try:
            if self._journal:
                self._journal.append(records)
                if sync:
                    self._journal.sync()
        except OSError as error:
            self._journal = None
            self.fail(unusable(self.folder.path, error))
        return self._journal is not None


def _no_hosts(summary: str, keepers: list[HostConnection]) -> SiteError:
    problems = [keeper.checkup.problem or "" for keeper in keepers]
    listed = "".join(f"\n  {problem}" for problem in problems[:20])
    return SiteError(problems[0] if len(problems) == 1 else f"{summary}:{listed}")


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


@contextlib.contextmanager
def _on_signals(action: Callable[[int], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        numbers.append(signal.SIGHUP)
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, lambda got, _: action(got)) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
