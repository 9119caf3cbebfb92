"""A batch lease's folder as the relay on the front end tends it. See `lanes` for what is in it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
import time
from typing import Any, Callable, Mapping, Sequence

from ..files import permissions
from ..protocol import folders, order_queue, wire
from ..protocol.wire import Message
from ..system.small_files import read
from . import front_end

_SHORTEST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0
_LAST_EVENT = b'{"is":"left"'


class QueueFolder:
    """`send` gets what the jobs' logs gain, and a mark after each look at all of them."""

    def __init__(self, root: str, name: str, send: Callable[[Message, bytes], None]) -> None:
        self._root = root
        self._name = name
        self._send = send
        self._folder = folders.of_lease(root, name)
        self._tails: dict[str, wire.Tail | None] = {}
        self._stirred_at = time.monotonic()
        self._stirred = threading.Event()
        self._over = False

    def _lane(self, lane: str) -> str:
        return os.path.join(self._folder, order_queue.LANES, lane)

    def open(self, program: bytes) -> dict[str, Any]:
        """Says whether the jobs have been told to stop, and what the lanes' orders are claimed by."""
        permissions.make_private(self._folder)
        for name in (order_queue.LANES, order_queue.LOGS, order_queue.OUTPUT):
            os.makedirs(os.path.join(self._folder, name), exist_ok=True)
        if not os.path.exists(os.path.join(self._folder, wire.PROGRAM)):
            folders.write(os.path.join(self._folder, wire.PROGRAM), program)
        orders = []
        for lane in os.listdir(self._lane("")):
            log = wire.Tail(os.path.join(self._lane(lane), wire.ORDERS))
            claims = [order["claim"] for data in iter(log.read, b"") for order in wire.decode(data)]
            taken = self.owners(lane, claims)
            orders += [[lane, claim, taken.get(claim)] for claim in claims if taken.get(claim) != order_queue.REVOKED]
        words = wire.decode(read(os.path.join(self._folder, order_queue.WORDS)))
        for lane in ("", *os.listdir(self._lane(""))):
            self.append(lane, b"\n")  # ends any line that was torn
        threading.Thread(target=self._follow, daemon=True).start()
        return {"stopped": any(word["do"] == "stop" for word in words), "orders": orders}

    def write(self, lane: str, files: Mapping[str, str]) -> None:
        os.makedirs(os.path.join(self._lane(lane), order_queue.CLAIMS), exist_ok=True)
        for name, text in files.items():
            path = os.path.join(self._lane(lane), name)
            if read(path) != os.fsencode(text):
                folders.write(path, os.fsencode(text))
            os.chmod(path, 0o700 if name == order_queue.SCRIPT else 0o600)

    def append(self, lane: str, data: bytes) -> None:
        """To a lane's orders, or with no lane to the words."""
        self._stirred_at = time.monotonic()
        self._stirred.set()
        order_queue.append(
            os.path.join(self._lane(lane), wire.ORDERS) if lane else f"{self._folder}/{order_queue.WORDS}", data
        )

    def revoke(self, lane: str, claims: Sequence[str]) -> list[str]:
        """Those of the orders that no job has taken, and now none will."""
        return [claim for claim in claims if order_queue.claim(self._lane(lane), claim, order_queue.REVOKED)]

    def owners(self, lane: str, claims: Sequence[str]) -> dict[str, str]:
        folder = os.path.join(self._lane(lane), order_queue.CLAIMS)
        made = set(os.listdir(folder)).intersection(claims) if os.path.isdir(folder) else ()
        return {claim: os.readlink(os.path.join(folder, claim)) for claim in made}

    def lagging(self, expected: Mapping[str, Mapping[str, int]]) -> list[str]:
        """The attempts' folders in which some file is still missing or short, as seen from here."""

        def has(path: str, size: int) -> bool:
            with contextlib.suppress(OSError):
                os.listdir(os.path.dirname(path))  # these two make NFS look again
                if os.access(path, os.R_OK):
                    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
                return os.lstat(path).st_size >= size
            return False

        return [
            folder
            for folder, sizes in expected.items()
            if not all(has(os.path.join(self._root, folder, name), size) for name, size in sizes.items())
        ]

    def start(self, script: str, output: str, secrets: Mapping[str, str]) -> None:
        """A foreman on the front end, for a job that runs already. It outlives the relay."""
        with open(output, "wb") as file:
            environment = front_end.environment_for("sh", secrets)
            nothing = subprocess.DEVNULL
            process = subprocess.Popen(
                ["sh", script], stdin=nothing, stdout=file, stderr=file, env=environment, start_new_session=True
            )
        threading.Thread(target=process.wait, daemon=True).start()

    def forget(self, logs: Sequence[str], files: Sequence[str]) -> None:
        for path in (*(os.path.join(self._folder, order_queue.LOGS, log) for log in logs), *files):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def release(self) -> None:
        self._over = True
        folders.remove(self._folder)

    def _follow(self) -> None:
        """Looking takes a tenth of the time at most, and grows rarer while nothing happens."""
        while not self._over:
            began = time.monotonic()
            try:
                self._look()
            except OSError as error:
                if not self._over:
                    self._send({"lease": self._name, "fault": f"{error.filename}: {error.strerror}"}, b"")
            now = time.monotonic()
            self._send({"lease": self._name, "looked": time.time()}, b"")
            time.sleep(max(_SHORTEST_PAUSE_S, 9 * min(now - began, 1.0)))
            self._stirred.clear()
            self._stirred.wait(min(_LONGEST_PAUSE_S, (now - self._stirred_at) / 20))

    def _look(self) -> None:
        folder = os.path.join(self._folder, order_queue.LOGS)
        known = self._tails
        self._tails = {
            name: known[name] if name in known else wire.Tail(os.path.join(folder, name), shared=True)
            for name in os.listdir(folder)
            if not name.startswith(".")
        }
        for name, tail in self._tails.items():
            for data in iter(tail.read, b"") if tail else ():
                self._send({"lease": self._name, "log": name}, data)
                self._stirred_at = time.monotonic() if data.strip() else self._stirred_at
                if _LAST_EVENT in data:
                    self._tails[name] = None
