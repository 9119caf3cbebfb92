"""The agent's worker processes: forked on the host, or started inside a container."""

from __future__ import annotations

import os
import selectors
import signal
import socket
import traceback
from typing import Any, Callable, Tuple

from ..protocol import folders
from ..protocol.wire import Channel, Message
from ..system import processes
from . import worker

# Where a worker lives: the command that starts one in a container, or nothing for the host itself.
Home = Tuple[str, ...]


class Worker:
    """`job` is whatever the agent has given it to do. One in a container is `settled` once it has spoken."""

    def __init__(self, pid: int, channel: Channel, home: Home, log: str) -> None:
        self.pid = pid
        self.channel = channel
        self.home = home
        self.log = log
        self.environments: set[int | None] = {None}
        self.job: Any = None
        self.settled = not home
        self.is_steward = False


class WorkerPool:
    """`hear` gets each worker's events, and None when it has died."""

    def __init__(
        self, lease: str, selector: selectors.BaseSelector, hear: Callable[[Worker, Message | None], None]
    ) -> None:
        self._lease = lease
        self._selector = selector
        self._hear = hear
        self._workers: list[Worker] = []
        self._idle: dict[Home, list[Worker]] = {}
        self._stewards: list[Worker] = []
        self._preparers: dict[Home, Worker] = {}
        self.environments: list[dict[str, str]] = []
        self.base = -1

    def steward(self) -> Worker:
        return self._stewards.pop() if self._stewards else self._start((), steward=True)

    def take(self, home: Home) -> Worker:
        return self._idle[home].pop() if self._idle.get(home) else self._start(home)

    def rest(self, free: Worker) -> None:
        free.job = None
        self._pool(free).append(free)

    def _pool(self, of: Worker) -> list[Worker]:
        return self._stewards if of.is_steward else self._idle.setdefault(of.home, [])

    def preparer(self, home: Home) -> Worker:
        if home not in self._preparers:
            self._preparers[home] = self._start(home)
        return self._preparers[home]

    def send(self, to: Worker, order: Message) -> None:
        for number in [order[name] for name in ("environment", "base_environment") if name in order]:
            if number not in to.environments:
                to.environments.add(number)
                to.channel.send({"do": "environment", "number": number, "variables": self.environments[number]})
        to.channel.send(order)

    def dismiss(self) -> None:
        """Those in containers first, since the host's preparer takes the containers with it."""
        for inside in (True, False):
            some = [each for each in self._workers if bool(each.home) == inside]
            for each in some:
                each.channel.close()
            for each in some:
                os.waitpid(each.pid, 0)
        self._workers = []
        self._end_orphans()

    def _start(self, home: Home, steward: bool = False) -> Worker:
        ours, theirs = (end.detach() for end in socket.socketpair())
        log = os.path.join(self._lease, f"worker-{os.urandom(4).hex()}.log")
        pid = os.fork()
        if not pid:
            highest: int = max(ours, theirs, *self._selector.get_map())  # type: ignore[assignment, type-var]
            self._become_worker(theirs, highest, home, log, steward)
        os.close(theirs)
        new = Worker(pid, Channel(ours), home, log)
        new.is_steward = steward
        self._workers.append(new)
        self._selector.register(ours, selectors.EVENT_READ, lambda: self._listen(new))
        return new

    def _become_worker(self, connection: int, highest: int, home: Home, log: str, steward: bool) -> None:
        try:
            signal.set_wakeup_fd(-1)
            os.dup2(connection, 3, inheritable=False)  # low, since select() cannot watch a high descriptor
            os.closerange(4, highest + 16)
            if steward:
                from .monitor_process import serve

                serve(Channel(3), self._lease)
                return
            if not home:
                worker.serve(Channel(3), self._lease)
                return
            for source, target in ((3, 0), (3, 1), (os.open(log, os.O_WRONLY | os.O_CREAT, 0o600), 2)):
                os.dup2(source, target)
            processes.adopt_orphans()  # Podman's client leaves a daemon, which we must not take for a stray
            os.execvpe(home[0], list(home), self.environments[self.base])
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _listen(self, source: Worker) -> None:
        events = source.channel.receive()
        for event in events or ():
            source.settled = True
            self._hear(source, event)
        if events is not None:
            return
        self._selector.unregister(source.channel.reader)
        source.channel.close()
        os.waitpid(source.pid, 0)
        self._workers.remove(source)
        if source in self._pool(source):
            self._pool(source).remove(source)
        self._end_orphans()
        if source.home and () in self._preparers:
            self._preparers[()].channel.send({"do": "discard", "worker": source.home})
        self._hear(source, None)
        if self._preparers.get(source.home) is source:
            del self._preparers[source.home]

    def is_preparer(self, which: Worker) -> bool:
        return self._preparers.get(which.home) is which

    def _end_orphans(self) -> None:
        """What a killed worker had started is now ours, and is ended before its slot is used again."""
        me = os.getpid()
        keep = {each.pid for each in self._workers}
        if processes.children(me) == keep:
            return
        processes.own_descendants(spare=keep).end(0.2)
        for pid in (processes.children(me) or keep) - keep:
            os.waitpid(pid, os.WNOHANG)


def last_words(dead: Worker) -> str:
    from ..system.engines import complaint

    said = folders.tail(dead.log, 4096)
    return folders.last_line(dead.log) if "Traceback" in said else complaint(said)
