"""The loop that performs the controller's actions: it writes the journal, sends orders, and stops in order."""

import asyncio
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from benchyard import providers
from benchyard.agent.wire import Message
from benchyard.campaign.files import Files
from benchyard.campaign.sites import Site
from benchyard.control.controller import Controller
from benchyard.control.events import Cancel, Event, Obtain, Send, Stop, Surveyed, Write
from benchyard.control.keeper import Keeper
from benchyard.control.orders import Orders
from benchyard.control.outcomes import Outcomes
from benchyard.control.runs import Run
from benchyard.errors import InputError
from benchyard.store.folder import Folder, unusable
from benchyard.store.journal import Writer
from benchyard.store.records import Ended, Record

_TICK_S = 0.25


class Watcher:
    """Sees a campaign's progress. This one shows nothing."""

    def tick(self, controller: Controller) -> None:
        """Called a few times a second, first when the campaign has safely begun."""

    def ended(self, controller: Controller, record: Ended) -> None: ...

    def stopping(self) -> None: ...


@dataclass(frozen=True)
class Work:
    """What a session needs in order to start runs. `cancel` has none."""

    orders: Orders
    sites: Mapping[str, Site]
    files: Files
    secrets: dict[str, str]
    jobs: int | None


class Session:
    """`closing` is set once no more orders will go out, and `forced` once nothing is given time to end."""

    def __init__(self, folder: Folder, journal: Writer, controller: Controller, work: Work | None, watcher: Watcher):
        self.folder, self.controller, self.history = folder, controller, controller.history
        self.outcomes = Outcomes(controller.plan, controller.history, folder.path)
        self.secrets, self.jobs = (work.secrets, work.jobs) if work else ({}, None)
        self.closing = self.forced = self.interrupted = False
        self._journal: Writer | None = journal
        self._work, self._watcher = work, watcher
        self._error: BaseException | None = None
        self._keepers: list[Keeper] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._inputs_trusted_until: dict[str, float] = {}

    def run(self) -> None:
        """Return when no agent of ours is left. Raises what stopped the campaign, unless that was the user."""
        loop = asyncio.new_event_loop()

        def interrupt() -> None:
            loop.call_soon_threadsafe(self.interrupt)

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
        self.history.apply(record)
        return self._write([record], sync=True)

    def interrupt(self) -> None:
        self.forced, self.interrupted = self.interrupted, True
        if not self.forced:
            self._watcher.stopping()
        self._close()

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._close()

    def changed_input(self, run: Run) -> str | None:
        """Stop if an input is no longer what the run's id says. Checking takes a twentieth of the time at most."""
        plan = self.controller.plan
        for name in plan.policies[plan.points[run.point].policy].inputs if self._work else ():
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
        except Exception as error:
            self.fail(error)

    def _tick(self) -> None:
        self._watcher.tick(self.controller)
        if not self.interrupted and self.folder.cancel_request.exists():
            self.interrupt()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if error := task.exception():
                self.fail(error)
            self._wake.set()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)

    def _keep(self, keeper: Keeper) -> None:
        async def serve() -> None:
            try:
                await keeper.serve()
            finally:
                keeper.known.set()

        self._keepers.append(keeper)
        self._spawn(serve())

    def _adopt(self) -> None:
        """Take up the leases of earlier controllers. One that no longer matches its site only finishes its work."""
        sites = self._work.sites if self._work else {}
        for lease in list(self.history.leases.values()):
            site = sites.get(lease.site)
            taken = any(keeper.site == site and keeper.target == lease.target for keeper in self._keepers)
            matches = site and not taken and lease.target in providers.targets(site)
            self._keep(Keeper(self, lease.target, site if matches else None, lease.lease))

    async def _obtain(self, site: Site) -> None:
        for keeper in list(self._keepers):
            if not keeper.site:
                await keeper.known.wait()
        served = [keeper.target for keeper in self._keepers if keeper.site == site]
        for target in providers.targets(site):
            if target not in served:
                self._keep(Keeper(self, target, site, None))
        keepers = [keeper for keeper in self._keepers if keeper.site == site]
        for keeper in keepers:
            await keeper.known.wait()
        if not self.closing:
            self.tell(Surveyed(site.name, tuple(keeper.size for keeper in keepers if keeper.size)))

    def _perform(self) -> None:
        actions = self.controller.actions()
        records = [action.record for action in actions if isinstance(action, Write)]
        if not self._write(records):
            return
        outgoing: dict[str, list[Message]] = {}
        for action in actions:
            match action:
                case Send(ticket) if self._work:
                    outgoing.setdefault(ticket.leases[0], []).append(self._work.orders.make(action))
                case Write(Ended() as record):
                    if record.status == "failed" and not record.again:
                        self.folder.link_failure(record)
                    self._watcher.ended(self.controller, record)
                case Cancel(ticket):
                    for lease in ticket.leases:
                        outgoing.setdefault(lease, []).append({"do": "cancel", "id": ticket.id, "n": ticket.n})
                case Obtain(site) if self._work:
                    self._spawn(self._obtain(self._work.sites[site]))
        for keeper in self._keepers if outgoing else ():
            if keeper.lease in outgoing:
                keeper.send(outgoing[keeper.lease])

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


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


@contextlib.contextmanager
def _on_signals(action: Callable[[], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        numbers.append(signal.SIGHUP)
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, lambda *_: action()) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
