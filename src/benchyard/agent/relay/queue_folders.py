"""Batch leases' folders, as the relay on the front end reads and writes them. See `protocol.order_queue`."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import TYPE_CHECKING, Iterator, Mapping, NamedTuple, Sequence

from ..files import permissions
from ..protocol import folders, layout, order_queue, program, version, wire
from ..protocol.attempt_links import CONTROLLER, AttemptLinks
from ..system import small_files
from .connection import ControllerConnection, in_background

if TYPE_CHECKING:
    from ..protocol.job_config import Control
    from ..protocol.orders import QueuedOrder
    from ..protocol.replies import QueueEntry, QueueState

_SHORTEST_POLL_S = 0.05
_LONGEST_POLL_S = 2.0
_PAUSE_PER_READING = 9  # so that reading the logs takes a tenth of the time at most
_PAUSE_PER_QUIET = 1 / 20  # of the time since anything last happened
_LAST_EVENT = b'{"is":"left"'


class _JobLogFollower:
    """Sends what one lease's job logs gain, and a `polled` notice after each reading of them all."""

    def __init__(self, connection: ControllerConnection, lease: str, folder: str) -> None:
        self._connection = connection
        self._lease = lease
        self._logs_folder = os.path.join(folder, layout.LOGS)
        self._tails: dict[str, wire.Tail | None] = {}  # None for a log that has had its last event
        self._active_at = time.monotonic()
        self._woken = threading.Event()
        self._is_stopped = False

    def poll_soon(self) -> None:
        self._active_at = time.monotonic()
        self._woken.set()

    def stop(self) -> None:
        self._is_stopped = True

    def run(self) -> None:
        while not self._is_stopped:
            began_at = time.monotonic()
            try:
                self._read_logs()
            except OSError as error:
                self._report(error)
            now = time.monotonic()
            self._connection.notify({"notice": "polled", "lease": self._lease})
            time.sleep(max(_SHORTEST_POLL_S, _PAUSE_PER_READING * min(now - began_at, 1.0)))
            self._woken.clear()
            self._woken.wait(min(_LONGEST_POLL_S, _PAUSE_PER_QUIET * (now - self._active_at)))

    def _report(self, error: OSError) -> None:
        if not self._is_stopped:  # else the folder is being removed
            fault = f"{error.filename}: {error.strerror}"
            kind = type(error).__name__
            self._connection.notify({"notice": "fault", "lease": self._lease, "fault": fault, "kind": kind})

    def _read_logs(self) -> None:
        names = [name for name in os.listdir(self._logs_folder) if not name.startswith(".")]
        self._tails = {name: self._tail_of(name) for name in names}
        for name, tail in self._tails.items():
            if tail:
                self._read_log(name, tail)

    def _tail_of(self, name: str) -> wire.Tail | None:
        if name in self._tails:
            return self._tails[name]
        return wire.Tail(os.path.join(self._logs_folder, name), shared=True)

    def _read_log(self, name: str, tail: wire.Tail) -> None:
        for data in tail.chunks():
            self._connection.notify({"notice": "job log", "lease": self._lease, "log": name}, data)
            if data.strip():  # an empty line is only a heartbeat
                self._active_at = time.monotonic()
            if _LAST_EVENT in data:
                self._tails[name] = None


class _OpenLease(NamedTuple):
    """A batch lease that the controller has opened."""

    root: str
    folder: str
    protocol: int  # the version that its jobs speak
    follower: _JobLogFollower
    links: AttemptLinks
    owners: dict[tuple[str, int], str]  # of the links that jobs have made, as far as they have been read


class QueueFolders:
    """Handlers for the requests about batch leases."""

    def __init__(self, connection: ControllerConnection) -> None:
        self._connection = connection
        self._leases: dict[str, _OpenLease] = {}

    def open(self, lease: str, root: str, data: bytes) -> QueueState:
        folder = layout.lease_folder(root, lease)
        _create(folder, shipped=data)
        control_log = os.path.join(folder, layout.CONTROL_LOG)
        controls: list[Control] = wire.decode(small_files.read(control_log))
        wire.append(control_log, b"\n")  # ends any line that was torn
        entries = []
        for queue in os.listdir(os.path.join(folder, layout.QUEUES)):
            entries += _read_queue(folder, queue)
            wire.append(os.path.join(layout.queue_folder(folder, queue), layout.ORDERS), b"\n")
        follower = _JobLogFollower(self._connection, lease, folder)
        links = AttemptLinks(folder)
        self._leases[lease] = _OpenLease(root, folder, version.read(folder), follower, links, {})
        self.free_attempts(lease, list(links.unfinished()))  # an earlier connection may have ended while it held some
        in_background(follower.run)
        return {"stopped": any(control["do"] == "stop" for control in controls), "orders": entries}

    def _queue_folder(self, lease: str, queue: str) -> str:
        return layout.queue_folder(self._leases[lease].folder, queue)

    def _check_version(self, lease: str) -> None:
        opened = self._leases[lease]
        if opened.protocol != version.VERSION:
            raise version.mismatch(opened.folder)

    def write_files(self, lease: str, queue: str, files: Mapping[str, str]) -> None:
        self._check_version(lease)
        folder = self._queue_folder(lease, queue)
        os.makedirs(os.path.join(folder, layout.CLAIMS), exist_ok=True)
        for name, text in files.items():
            path = os.path.join(folder, name)
            content = os.fsencode(text)
            if small_files.read(path) != content:
                folders.write(path, content)
            os.chmod(path, 0o700 if name == layout.JOB_SCRIPT else 0o600)

    def append_orders(self, lease: str, queue: str, data: bytes) -> None:
        self._check_version(lease)
        self._leases[lease].follower.poll_soon()
        wire.append(os.path.join(self._queue_folder(lease, queue), layout.ORDERS), data)

    def append_control(self, lease: str, data: bytes) -> None:
        opened = self._leases[lease]
        opened.follower.poll_soon()
        wire.append(os.path.join(opened.folder, layout.CONTROL_LOG), data)

    def revoke(self, lease: str, queue: str, claims: Sequence[str]) -> list[str]:
        folder = self._queue_folder(lease, queue)
        return [claim for claim in claims if order_queue.claim(folder, claim, order_queue.REVOKED)]

    def claim_owners(self, lease: str, queue: str, claims: Sequence[str]) -> dict[str, str]:
        return order_queue.owners(self._queue_folder(lease, queue), claims)

    def write_standing_orders(self, lease: str, data: bytes) -> None:
        self._check_version(lease)
        folders.write(os.path.join(self._leases[lease].folder, layout.STANDING_ORDERS), data)

    def hold_attempts(self, lease: str, attempts: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
        links = self._leases[lease].links
        return [(run_id, n) for run_id, n in attempts if not links.take(run_id, n, CONTROLLER)]

    def free_attempts(self, lease: str, attempts: Sequence[tuple[str, int]]) -> None:
        links = self._leases[lease].links
        for run_id, n in attempts:
            if links.owner(run_id, n) == CONTROLLER:
                links.give_back(run_id, n)

    def attempts_begun_by(self, lease: str, log: str) -> list[tuple[str, int]]:
        opened = self._leases[lease]
        found = []
        for key, verdict in opened.links.read().items():
            owner = opened.owners.get(key) or opened.links.owner(*key)
            if verdict:  # else the link may yet be given back
                opened.owners[key] = owner
            if owner.partition(" ")[0] == log:
                found.append(key)
        return found

    def lagging_folders(self, lease: str, expected: Mapping[str, Mapping[str, int]]) -> list[str]:
        root = self._leases[lease].root
        lagging = []
        for folder, sizes in expected.items():
            if not all(_shows_whole(os.path.join(root, folder, name), size) for name, size in sizes.items()):
                lagging.append(folder)
        return lagging

    def remove_job_files(self, lease: str, logs: Sequence[str], files: Sequence[str]) -> None:
        log_paths = [os.path.join(self._leases[lease].folder, layout.LOGS, log) for log in logs]
        for path in (*log_paths, *files):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def release(self, lease: str) -> None:
        opened = self._leases[lease]
        opened.follower.stop()
        folders.remove(opened.folder)


def _create(folder: str, shipped: bytes) -> None:
    """Make what is missing of a lease's folder. Its program is never replaced, since jobs may be using it."""
    permissions.make_private(folder)
    for name in (layout.QUEUES, layout.LOGS, layout.OUTPUT, layout.ATTEMPTS):
        os.makedirs(os.path.join(folder, name), exist_ok=True)
    if not program.is_installed(folder):
        program.install(folder, shipped)


def _read_queue(lease_folder: str, queue: str) -> list[QueueEntry]:
    """The orders of a queue that have not been revoked."""
    folder = layout.queue_folder(lease_folder, queue)
    orders: Iterator[QueuedOrder] = wire.Tail(os.path.join(folder, layout.ORDERS)).messages()
    claims = [order["claim"] for order in orders]
    owners = order_queue.owners(folder, claims)
    return [
        {"queue": queue, "claim": claim, "owner": owners.get(claim)}
        for claim in claims
        if owners.get(claim) != order_queue.REVOKED
    ]


def _shows_whole(path: str, size: int) -> bool:
    try:
        # Listing its folder and opening it both make NFS look again.
        os.listdir(os.path.dirname(path))
        if os.access(path, os.R_OK):
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        return os.lstat(path).st_size >= size
    except OSError:
        return False
