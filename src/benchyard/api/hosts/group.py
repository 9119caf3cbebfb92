"""A site's hosts, acted on all at once. `reserve`, `exec`, `put` and `get` share it."""

import asyncio
import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import logging
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchyard.agent.files import file_copy
from benchyard.agent.files.file_copy import Entry
from benchyard.api.hosts.connection import Connection, name_of
from benchyard.api.hosts.streams import BoundedStream, LineSplitter
from benchyard.campaign import document, keys
from benchyard.campaign.document import MapNode
from benchyard.campaign.field_types import FieldType, Text, expand, placeholders
from benchyard.campaign.settings import TaskSettings
from benchyard.errors import InputError, Place, SiteError
from benchyard.model.records import Target
from benchyard.model.site import Site
from benchyard.providers import registry
from benchyard.providers.jobs.reservation import Reservation
from benchyard.providers.settings import scheduler_site
from benchyard.text.values import Value
from benchyard.transport.loop_thread import LoopThread

log = logging.getLogger("benchyard")
T = TypeVar("T")
OnLine = Callable[[str, str], object]
Show = Callable[[bytes, bytes], None]

_NAMES = ("host.name", "host.rank", "site.name")
_KEPT_BYTES = 16 << 20  # of each stream, shared among the hosts
_LEAST_KEPT_BYTES = 64 << 10
MOST_NAMED = 20


@dataclass(frozen=True)
class Reply:
    """What a command gave on one host. `exit_code` is None if the host was lost, and `stderr` then says how."""

    host: str
    exit_code: int | None
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class HostGroup:
    """A connection to each host, made on first use. A host that cannot be used keeps its rank, and gives an error.

    A scheduler's hosts are known only from first use on. For the last three arguments, see `Reservation`.
    """

    def __init__(self, site: Site, choice: str, nodes: int | None = None, walltime_s: float | None = None) -> None:
        self.site = site
        self.reservation = Reservation(site, choice, nodes, walltime_s) if site.has_scheduler else None
        members = _members(site)
        self.hosts = [] if self.reservation else _connections(members)
        self._settings = {
            member.name: TaskSettings(MapNode(Place(member.name), {}, {}), member.vars, Path(), {})
            for member in members
        }
        self._names = {member.name: {*_NAMES, *member.vars} for member in members}
        self._opened: list[Connection] = []
        self._deadline: float | None = None
        self._watch: concurrent.futures.Future[None] | None = None
        self._loop_thread = LoopThread()

    def take_usable(self, count: int | None) -> None:
        """Keep only the first `count` hosts that can be used, or all that can. No other host is contacted."""
        self._obtain()
        if count and self.site.deploys and not scheduler_site(self.site).settings.job:
            count = min(count, len(self.hosts))
        name = self.site.name
        wanted = count or len(self.hosts)
        if wanted > len(self.hosts) and self.reservation:
            problem = f"{wanted} hosts are asked for, but job {self.reservation.job} has {len(self.hosts)}."
            raise InputError(f"{problem} Ask for fewer, or name another job.", Place("nodes"))
        if wanted > len(self.hosts):
            problem = f'{wanted} hosts are asked for, but the site "{name}" has {len(self.hosts)}.'
            raise InputError(f"{problem} Ask for fewer, or add hosts to the site.", Place("nodes"))
        usable: list[Connection] = []
        while more := self.hosts[len(self._opened) :][: wanted - len(usable)]:
            self._loop_thread.call(self._open(more))
            usable += [host for host in more if not host.problem]
        problems = [host.problem for host in self._opened if host.problem]
        if len(usable) < (count or 1):
            summary = f'only {len(usable)} of the {wanted} hosts asked of the site "{name}" can be used:'
            raise SiteError("\n  ".join([summary, *problems[:MOST_NAMED]]))
        for problem in problems:
            log.warning(f"{problem} Going on without it.")
        self.hosts = usable

    def _obtain(self) -> None:
        if not (reservation := self.reservation) or self.hosts:
            return
        root = reservation.front.root or "~"
        targets = [Target(self.site.provider, name, root=root) for name in self._loop_thread.call(reservation.obtain())]
        self.hosts = [Connection(self.site, target, target.host, reservation) for target in targets]

        async def watch() -> None:
            await reservation.watch()
            await _together(host.give_up(str(reservation.ended)) for host in self._opened)

        self._watch = self._loop_thread.start(watch())

    def limit(self, walltime_s: float) -> None:
        async def expire() -> None:
            await asyncio.sleep(walltime_s + 1)  # by then each host has timed its own commands out
            await _together(host.end_all() for host in self.hosts)

        self._deadline = time.monotonic() + walltime_s
        self._loop_thread.start(expire())

    def disown(self) -> None:
        """Let what commands have left in the background outlive the connections."""
        self._loop_thread.call(_together(host.disown() for host in self._opened))

    def close(self) -> None:
        async def close() -> None:
            try:
                await _together(host.close() for host in self._opened)
            finally:
                if self.reservation:
                    await self.reservation.close()

        with contextlib.closing(self._loop_thread):
            if self._watch:
                self._watch.cancel()
            self._loop_thread.call(close())

    def run(
        self,
        command: str | Sequence[str],
        timeout_s: float | None,
        show: Show | None = None,
        on_line: OnLine | None = None,
    ) -> list[Reply]:
        """With `show`, a lone host's stdout and stderr go there as they come, and not into the reply."""
        return self._loop_thread.call(self._running(command, timeout_s, show, on_line))

    def start(
        self, command: str | Sequence[str], timeout_s: float | None, on_line: OnLine | None
    ) -> concurrent.futures.Future[list[Reply]]:
        return self._loop_thread.start(self._running(command, timeout_s, None, on_line))

    def _running(
        self, command: str | Sequence[str], timeout_s: float | None, show: Show | None, on_line: OnLine | None
    ) -> Coroutine[Any, Any, list[Reply]]:
        commands = self._expanded(keys.COMMAND, command, "command")
        if not all(commands):
            raise InputError("the command is empty. Name a program.", Place("command"))
        room = max(_LEAST_KEPT_BYTES, _KEPT_BYTES // len(self.hosts))
        self._begin()
        note = f"timed out after {timeout_s or 0:g} s"
        if self._deadline and (left_s := self._deadline - time.monotonic()) < (timeout_s or float("inf")):
            timeout_s = max(0, left_s)
            note = "the walltime is over"

        async def run_on(host: Connection, command: str | list[str]) -> Reply:
            stdout = BoundedStream(room)
            stderr = BoundedStream(room)
            lines = (LineSplitter(), LineSplitter())

            async def tell(found: list[str]) -> None:
                if on_line and found:
                    await self._loop_thread.call_back(lambda: [on_line(host.name, line) for line in found])

            async def keep(out: bytes, err: bytes) -> None:
                if show and len(self.hosts) == 1:
                    await self._loop_thread.call_back(lambda: show(out, err))
                else:
                    stdout.add(out)
                    stderr.add(err)
                if on_line:
                    await tell(lines[0].add(out) + lines[1].add(err))

            try:
                code = await host.run(command, timeout_s, note, keep)
                loss = ""
            except SiteError as error:
                code = None
                loss = f"{error}\n"
            await tell(lines[0].rest() + lines[1].rest())
            return Reply(host.name, code, stdout.text(), stderr.text() + loss)

        return _all_or_none(map(run_on, self.hosts, commands))

    def put(self, sources: Sequence[str], dest: str) -> list[int | SiteError]:
        """For each host, the bytes sent or what went wrong."""
        if not sources:
            raise InputError("name a file or a folder to copy.", Place("source"))
        # A mistyped path must be found before `_paths` waits in a queue.
        plain = [os.path.expanduser(path) for path in sources if self.reservation and path and "${{" not in path]
        listings = {path: _listing(path) for path in plain}
        per_source = [[os.path.expanduser(path) for path in self._paths(source, "source")] for source in sources]
        dests = self._paths(dest, "dest")
        for paths in zip(*per_source, strict=True):
            _refuse_duplicates(
                [name_of(path) for path in dict.fromkeys(paths) if name_of(path)], "source", "Rename one."
            )
        listings |= {
            path: _listing(path) for path in dict.fromkeys(itertools.chain(*per_source)) if path not in listings
        }

        async def put_on(rank: int) -> int:
            sent = 0
            for path in (paths[rank] for paths in per_source):
                may_rename = len(sources) == 1 and listings[path][0].kind == "file"
                sent += await self.hosts[rank].put(path, listings[path], dests[rank], may_rename)
            return sent

        self._begin()
        return self._copy(put_on)

    def get(self, source: str, dest: str) -> list[int | SiteError]:
        sources = self._paths(source, "source")
        dests = list(map(os.path.expanduser, self._paths(dest, "dest")))
        if "${{" not in dest:
            dests = [os.path.join(path, host.name, "") for path, host in zip(dests, self.hosts, strict=True)]
        _refuse_duplicates(list(map(os.path.normpath, dests)), "dest", "Put ${{ host.name }} in the path.")
        self._begin()
        return self._copy(lambda rank: self.hosts[rank].get(sources[rank], dests[rank]))

    def _copy(self, copy: Callable[[int], Awaitable[int]]) -> list[int | SiteError]:
        async def outcome(rank: int) -> int | SiteError:
            try:
                return await copy(rank)
            except SiteError as error:
                return error

        return self._loop_thread.call(_together(map(outcome, range(len(self.hosts)))))

    def _paths(self, text: str, name: str) -> list[str]:
        paths: list[str] = self._expanded(Text(), text, name)
        if not all(paths):
            raise InputError("the path is empty. Write . for the folder itself.", Place(name))
        return paths

    def _expanded(self, field_type: FieldType, given: str | Sequence[str], name: str) -> list[Any]:
        """A command or a path, for each host."""
        tree = field_type.read(document.from_python(given, name), name)
        for placeholder, (site, known) in itertools.product(placeholders(tree), self._names.items()):
            placeholder.check_names(known)
            if missing := sorted(self._settings[site].reads(placeholder) - known):
                raise InputError(
                    f"`{placeholder.source}` needs {missing[0]}, which only a run of a campaign has.", placeholder.place
                )
        self._obtain()
        expanded = []
        for rank, host in enumerate(self.hosts):
            names: dict[str, Value] = {"host.name": host.target.host, "host.rank": rank, "site.name": host.site.name}
            expanded.append(expand(tree, self._settings[host.site.name].scope(names)))
        return expanded

    def _begin(self) -> None:
        if self._loop_thread.closed:
            raise SiteError("these hosts have been given back. Use them inside the `with` block.")
        if self._deadline and time.monotonic() >= self._deadline:
            raise SiteError(f'the walltime on the site "{self.site.name}" is over. Reserve again, or for longer.')
        if self.reservation and self.reservation.ended:
            raise SiteError(f"{self.site.name}: {self.reservation.ended}")
        if not self._opened:
            self._loop_thread.call(self._open(self.hosts))

    async def _open(self, hosts: list[Connection]) -> None:
        self._opened += hosts
        await _together(host.open() for host in hosts)


def _members(site: Site) -> list[Site]:
    """The site itself, or those of a pool, which also see the pool's `vars`."""
    for member in site.members:
        if member.has_scheduler:
            problem = f'the pool "{site.name}" has the site "{member.name}", whose hosts come only with a job.'
            raise InputError(f"{problem} Name its sites one at a time, and write {member.name}@JOB or give it `nodes`.")
    return [dataclasses.replace(member, vars=site.vars | member.vars) for member in site.members] or [site]


def _connections(members: Sequence[Site]) -> list[Connection]:
    """A host goes by the shortest name that tells it from the others."""
    found = [(site, target) for site in members for target in registry.targets(site)]
    choices = []
    for site, target in found:
        login = target.login or target.host
        choices.append((target.host, login, f"{login}.{site.name}"))
    uses = [collections.Counter(column) for column in zip(*choices, strict=True)]
    connections = []
    for (site, target), names in zip(found, choices, strict=True):
        unique = [name for name, counts in zip(names, uses, strict=True) if counts[name] == 1]
        connections.append(Connection(site, target, unique[0] if unique else names[-1]))
    return connections


async def _together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Unlike a bare `gather`, it waits for all when one fails or when it is cancelled."""
    tasks = list(map(asyncio.create_task, work))
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


async def _all_or_none(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The first to raise has the others cancelled, and is raised once they have cleaned up."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, work))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


def _refuse_duplicates(paths: list[str], name: str, advice: str) -> None:
    for path, count in collections.Counter(paths).most_common(1):
        if count > 1:
            raise InputError(f"{count} copies would land on {path}. {advice}", Place(name))


def _listing(path: str) -> list[Entry]:
    try:
        if entries := file_copy.listing(path):
            return entries
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the name, which is for this machine.") from None
    raise InputError(f"{path} is neither a file nor a folder, so it cannot be copied.")
