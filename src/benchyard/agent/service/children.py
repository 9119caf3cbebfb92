"""The processes that an agent forks, each with a channel to it."""

from __future__ import annotations

import fcntl
import os
import selectors
import signal
import socket
import sys
from typing import TYPE_CHECKING, Any, Callable, Generic

from ..protocol.wire import Channel, Received, Sent
from ..system import processes
from .environments import Environments
from .order_pipe import OrderPipe

if TYPE_CHECKING:
    from ..protocol.worker_messages import EnvironmentOrder

CHANNEL_DESCRIPTOR = 3  # in a child. It is low, since select() cannot watch a high descriptor
ORDER_PIPE_DESCRIPTOR = 4  # in a child that has such a pipe
_UNWATCHED_DESCRIPTORS = 16  # more than the agent has open beside its order pipes and those that it watches
_ORPHANS_GRACE_S = 0.2


class Child(Generic[Sent, Received]):
    """One forked process."""

    def __init__(self, pid: int, channel: Channel[Sent, Received], in_container: bool) -> None:
        self.pid = pid
        self.channel = channel
        self.in_container = in_container
        self._known_environments: set[int | None] = {None}

    def missing_environment(self, number: int | None, environments: Environments) -> EnvironmentOrder | None:
        """The order that gives it an environment, unless it has had that one."""
        if number is None or number in self._known_environments:
            return None
        self._known_environments.add(number)
        return {"do": "environment", "number": number, "variables": environments[number]}


class Children:
    """Forks an agent's children, and cleans up after them."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        self._alive: list[Child[Any, Any]] = []
        self._highest_pipe_end = 0

    def fork(
        self,
        work: Callable[[], None],
        on_readable: Callable[[], None],
        in_container: bool = False,
        order_pipe: OrderPipe | None = None,
    ) -> Child[Any, Any]:
        """The child calls `work`, and finds its end of the channel at CHANNEL_DESCRIPTOR."""
        our_socket, their_socket = socket.socketpair()
        ours = our_socket.detach()
        theirs = their_socket.detach()
        inherited = [theirs]
        if order_pipe:
            inherited.append(order_pipe.reader)
            self._highest_pipe_end = max(self._highest_pipe_end, order_pipe.reader, order_pipe.writer)
        pid = os.fork()
        if not pid:
            watched = [key.fd for key in self._selector.get_map().values()]
            _be_child(work, inherited, highest_descriptor=max(ours, theirs, self._highest_pipe_end, *watched))
        os.close(theirs)
        child: Child[Any, Any] = Child(pid, Channel(ours), in_container)
        self._alive.append(child)
        self._selector.register(ours, selectors.EVENT_READ, on_readable)
        return child

    def reap(self, dead: Child[Any, Any]) -> None:
        """Forget a child whose channel has ended."""
        self._selector.unregister(dead.channel.reader)
        dead.channel.close()
        os.waitpid(dead.pid, 0)
        self._alive.remove(dead)
        self._end_orphans()

    def end_all(self) -> None:
        """Those in containers first, since the worker that started the containers takes them with it."""
        _close_and_wait([child for child in self._alive if child.in_container])
        _close_and_wait([child for child in self._alive if not child.in_container])
        self._alive = []
        self._end_orphans()

    def _end_orphans(self) -> None:
        """What a killed worker had started is now ours, and is ended before its slot is used again."""
        known = {child.pid for child in self._alive}
        if processes.children(os.getpid()) == known:
            return
        processes.own_descendants(spare=known).end(_ORPHANS_GRACE_S)
        for pid in (processes.children(os.getpid()) or set()) - known:
            os.waitpid(pid, os.WNOHANG)


def _be_child(work: Callable[[], None], inherited: list[int], highest_descriptor: int) -> None:
    """The `inherited` descriptors get the numbers from CHANNEL_DESCRIPTOR on, and the agent's others are closed."""
    try:
        # A scheduler may kill the agent's whole group. The child must outlive that, to end what it has started.
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        first_unused = CHANNEL_DESCRIPTOR + len(inherited)
        # Copied first, since one may have the number that another is to get.
        copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, first_unused) for descriptor in inherited]
        for number, copy in enumerate(copies, start=CHANNEL_DESCRIPTOR):
            os.dup2(copy, number, inheritable=False)
        os.closerange(first_unused, highest_descriptor + _UNWATCHED_DESCRIPTORS)
        work()
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _close_and_wait(children: list[Child[Any, Any]]) -> None:
    for child in children:
        child.channel.close()
    for child in children:
        os.waitpid(child.pid, 0)
