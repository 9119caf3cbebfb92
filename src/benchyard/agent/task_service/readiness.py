"""The checks of a service's `ready`."""

from __future__ import annotations

import os
import re
import signal
import socket
import time
from typing import TYPE_CHECKING, Callable, Collection

from ..exec.steps import Steps, with_last_line
from ..exec.supervisor import Supervisor
from ..protocol.services import SERVICE_CAUSE
from ..rules import placeholders
from ..rules.failures import Failure, describe_exit
from ..system import processes
from . import listeners
from .listeners import Owner

if TYPE_CHECKING:
    from ..protocol.worker_messages import ServiceSetup

_CONNECT_LIMIT_S = 1.0
# A server that is still loading may never answer one request, and yet answer the next.
_TRY_LIMIT_S = 30.0
_SHORTEST_TRY_S = 1.0
# A server that forks can hide its socket from us for a moment, so another owner must be seen for this long.
_OTHER_OWNER_FOR_S = 1.0
_LOG_BLOCK_BYTES = 1 << 20
_LONGEST_LINE_BYTES = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_STATUS_LINE = re.compile(rb"HTTP/[0-9.]+ ([0-9]{3})")


class Readiness:
    """Asks whether a service that is starting is ready. Every condition that it was given must hold."""

    def __init__(
        self, supervisor: Supervisor, steps: Steps, order: ServiceSetup, service_pids: Callable[[], Collection[int]]
    ) -> None:
        self._supervisor = supervisor
        self._steps = steps
        self._order = order
        self._ready = order["ready"]
        self._service_pids = service_pids
        self._address = f"{order['address']}:{order['port']}"
        self.deadline = time.monotonic() + self._ready["timeout"]
        self._other_owner_since: float | None = None
        self._has_matched = "pattern" not in self._ready
        self._log_offset = 0
        self._unfinished_line = b""

    def obstacle(self) -> str | None:
        """Why the service is not ready yet, or None if it is. Raises Failure if it never can be."""
        ready = self._ready
        if not self._has_matched and not self._log_matches():
            return self._unmatched()
        uses_port = "http" in ready or ready.keys().isdisjoint(("pattern", "command"))

        # Asked first, so that nothing is sent to another's server, and again, since one may have come meanwhile.
        problem = self._other_owner()
        if not problem and uses_port:
            problem = self._ask_port()
        if not problem and "command" in ready:
            problem = self._run_command()
        return problem or self._other_owner()

    def hint(self) -> str:
        """What else is known of a service that never became ready."""
        ports = listeners.ports_of(self._service_pids())
        if ports and self._order["port"] not in ports:
            return f". It listens on port {ports[0]}. Make it listen on $SERVICE_PORT"
        return ""

    def _other_owner(self) -> str | None:
        port = self._order["port"]
        if listeners.owner_of(port, self._service_pids) is not Owner.OTHER:
            self._other_owner_since = None
            return None
        problem = f"port {port} is held by a process that the service did not start"
        now = time.monotonic()
        if self._other_owner_since is None:
            self._other_owner_since = now
        if now - self._other_owner_since > _OTHER_OWNER_FOR_S:
            advice = "If the service starts a container, name the image in its `container` instead"
            raise Failure(SERVICE_CAUSE, f"{problem}. {advice}")
        return problem

    def _try_deadline(self) -> float:
        """The last try gets a moment too, since it gives the reason that the user is told."""
        now = time.monotonic()
        return min(max(self.deadline, now + _SHORTEST_TRY_S), now + _TRY_LIMIT_S)

    # The port

    def _ask_port(self) -> str | None:
        """It speaks HTTP itself, so that no proxy is asked and no redirection is followed."""
        try:
            with socket.create_connection((self._order["address"], self._order["port"]), _CONNECT_LIMIT_S) as server:
                return self._get(server, self._ready["http"]) if "http" in self._ready else None
        except OSError as error:
            return f"{self._address} accepts no connection ({error.strerror or error})"

    def _get(self, server: socket.socket, path: str) -> str | None:
        server.sendall(f"GET {path} HTTP/1.1\r\nHost: {self._address}\r\nConnection: close\r\n\r\n".encode())
        deadline = self._try_deadline()
        answer = b""
        while b"\n" not in answer and len(answer) < _LONGEST_LINE_BYTES and not self._supervisor.cancelled:
            left_s = deadline - time.monotonic()
            if self._supervisor.pause(max(0.0, left_s), also=[server.fileno()]):
                received = server.recv(4096)
                if not received:
                    break
                answer += received
            elif left_s <= 0:
                break

        status = _STATUS_LINE.match(answer)
        if not status:
            return f"GET {path} gets no HTTP answer"
        code = int(status[1])
        return None if 200 <= code < 400 else f"GET {path} gets the status {code}"

    # The command

    def _run_command(self) -> str | None:
        supervisor = self._supervisor
        log = self._order["log"] + ".ready"
        with open(log, "wb"):
            pass
        command = placeholders.fill_command(self._ready["command"], self._order["names"])
        pid = self._steps.start(self._steps.argv(command), log, log)
        if supervisor.wait([pid], self._try_deadline() - time.monotonic()):
            processes.ProcessTree(lambda _: [pid]).kill()
            return "the `ready` command does not end"
        code = supervisor.exits.pop(pid).code
        if not code:
            return None
        return with_last_line(f"the `ready` command fails ({describe_exit(code)})", [log], self._steps.settings.secrets)

    # The pattern

    def _log_matches(self) -> bool:
        try:
            pattern = re.compile(self._ready["pattern"])
        except re.error as error:
            raise Failure(SERVICE_CAUSE, f"the host's Python cannot read the `ready` pattern: {error}") from None

        signal.signal(signal.SIGALRM, _give_up_on_pattern)
        signal.setitimer(signal.ITIMER_REAL, _TRY_LIMIT_S)
        try:
            self._has_matched = any(pattern.search(line) for line in self._new_lines())
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return self._has_matched

    def _new_lines(self) -> list[str]:
        """With the last one, even if it has no line break yet."""
        with open(self._order["log"], "rb") as log:
            log.seek(self._log_offset)
            data = log.read(_LOG_BLOCK_BYTES)
        if not data:
            return []
        self._log_offset += len(data)
        data = self._unfinished_line + data
        self._unfinished_line = data.rpartition(b"\n")[2][-_LONGEST_LINE_BYTES:]
        return _COLOUR.sub("", data.decode(errors="replace")).splitlines()

    def _unmatched(self) -> str:
        if os.path.getsize(self._order["log"]):
            return f"no line of its log matches '{self._ready['pattern']}'"
        return "its log is empty. If it holds its output back, as Python does without -u, make it flush"


def _give_up_on_pattern(*_: object) -> None:
    raise Failure(SERVICE_CAUSE, "the `ready` pattern takes too long to match. Make it simpler")
