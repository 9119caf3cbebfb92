"""Copies files for a host that does not work in the results folder: inputs and needed folders out, results back."""

import asyncio
import contextlib
import logging
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchyard.agent.files import file_copy, masking
from benchyard.agent.files.file_copy import ChangedError, Entry
from benchyard.agent.files.secrets import Secrets
from benchyard.agent.protocol import folders, layout, requests
from benchyard.agent.protocol.orders import RunOrder
from benchyard.campaign.files import Files
from benchyard.errors import InputError, SiteError
from benchyard.model.plan import digest
from benchyard.model.records import Attempt
from benchyard.runtime.file_assembly import host_folder, incoming
from benchyard.store import unmasked
from benchyard.transport import transfer
from benchyard.transport.relay import Relay, RemoteError
from benchyard.transport.transfer import HERE

log = logging.getLogger("benchyard")

_MOST_FETCHES = 8  # at a time from one host, as each holds a piece in memory and a thread there
_FETCH_TRIES = 3  # of a folder whose files change meanwhile, as when hosts share it
_MTIME_TOLERANCE_S = 1e-3  # copies keep their times, but for rounding
_MIRRORED_LOGS = ("stdout", "stderr")
# Hosts that share a folder fetch it into one place, in turn, so that the copy of the last to end is the one that stays.
_fetch_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


class FileSync:
    """The copies over one connection. `root` is the campaign's folder on the host. Without `files`, inputs stay put.

    `secrets` are for a host that cannot mask them itself. That is then done here, as soon as a folder has arrived.
    """

    def __init__(
        self, relay: Relay, host: str, root: str, results: Path, files: Files | None, secrets: Secrets | None = None
    ) -> None:
        self._relay = relay
        self._there = transfer.there(relay)
        self._host = host
        self._root = root
        self._results = results
        self._files = files
        self._secrets = secrets
        self._index = os.path.join(os.path.dirname(root), "known")  # of the contents that the host has already
        self._has_inputs_folder = False
        self._delivered_inputs: set[str] = set()
        self._delivered_trees: list[str] = []
        self._needed_on_host: set[str] = set()  # folders that are there for other runs to read
        self._needed_verified: set[str] = set()  # those of them that are known to be as their readers need them
        self._delivered_needs: set[int] = set()  # the positions in the plan of needs whose folders are all verified
        self._unreadable: set[str] = set()  # folders that could not be fetched whole, and so must stay there
        self._mirrored_bytes: dict[str, int] = {}
        self._fetch_slots = asyncio.Semaphore(_MOST_FETCHES)
        if files:
            # One copy of the campaign's folder for each content of its inputs, deep enough for those that begin "..".
            self._inputs_version = digest(repr(sorted(files.digests.items())).encode())
            depth = max((name.split("/").count("..") for name in files.digests), default=0)
            self._inputs_base = os.path.join(root, "work", "inputs", self._inputs_version, *["campaign"] * depth)

    def _on_host(self, folder: str) -> str:
        return f"{self._root}/{folder}"

    async def _newest_change(self, path: str) -> float | None:
        """None if the host has no such folder."""
        return await self._relay.ask(requests.inspect, path=path, secrets={})

    async def _send(self, top: Path, entries: Sequence[Entry], place: str) -> None:
        await transfer.copy(HERE, str(top), entries, self._there, place, self._index)

    # To the host.

    async def deliver(self, order: RunOrder, inputs: tuple[str, ...], needed_folders: Mapping[int, list[str]]) -> None:
        """Bring the host what an order needs, and point the order at it."""
        if self._files:
            order["base"] = self._inputs_base
            order["staged"] = True
            await self._deliver_inputs(self._files, inputs)
        for need, needed in needed_folders.items():
            if need not in self._delivered_needs:
                await self._deliver_need(need, needed)
        for tree in order.get("trees", {}).values():
            if tree not in self._delivered_trees:
                await self._deliver_folder(f"{layout.TREES}/{tree}", self._index)
                self._delivered_trees.append(tree)
        # That of several hosts has been put in place by `restore`.
        is_on_one_host = len(order.get("hosts", ())) <= 1
        if order.get("checkpoint") and is_on_one_host and (self._results / order["dir"]).is_dir():
            await self._deliver_checkpoint(order["dir"], order["earlier_logs"])

    async def _deliver_inputs(self, files: Files, inputs: tuple[str, ...]) -> None:
        if not self._has_inputs_folder:
            only_top = [Entry("", "folder")]
            await self._there.ask(requests.lacking_files, top=self._inputs_base, entries=only_top, index=None)
            self._has_inputs_folder = True
        for name in set(inputs) - self._delivered_inputs:
            try:
                await self._deliver_input(files, name)
            except (ChangedError, FileNotFoundError):
                advice = "Run again to measure it anew."
                raise InputError(f"the input {name} changed during the campaign. {advice}") from None
            self._delivered_inputs.add(name)

    async def _deliver_input(self, files: Files, name: str) -> None:
        top = files.base / name
        entries = []
        for path, content in files.members(name).items():
            relative = "" if path == top else str(path.relative_to(top))
            entries.append(file_copy.file_entry(str(path), relative, content))
        if os.path.isabs(name):
            await self._check_absolute_input(name, entries)
            return
        if top.is_dir():
            entries.insert(0, Entry("", "folder"))
        await self._send(top, entries, os.path.normpath(os.path.join(self._inputs_base, name)))

    async def _check_absolute_input(self, name: str, entries: list[Entry]) -> None:
        wanted = [entry for entry in entries if entry.kind == "file"]
        if wrong := await self._there.ask(requests.differing_files, top=name, entries=wanted):
            advice = "An input with an absolute path is not copied: put it there, or give it a relative path."
            raise SiteError(f"{self._host}: {wrong[0]} is missing, or differs from the one here. {advice}")

    async def _deliver_need(self, need: int, needed: list[str]) -> None:
        for folder in needed:
            await self.deliver_needed(folder)
        if self._needed_verified.issuperset(needed):  # else one was discarded meanwhile
            self._delivered_needs.add(need)

    async def deliver_needed(self, folder: str) -> None:
        if folder in self._needed_verified:
            return
        if unmasked.is_listed(self._results, folder):
            # A masked copy there has the same sizes and dates. With no index, contents are compared.
            await self._deliver_folder(folder, None)
        elif folder not in self._needed_on_host:
            await self._deliver_folder(folder, self._index)
        self._needed_on_host.add(folder)
        self._needed_verified.add(folder)

    async def _deliver_folder(self, folder: str, index: str | None) -> None:
        top = str(self._results / folder)
        entries = await transfer.listing(HERE, top)
        await transfer.copy(HERE, top, entries, self._there, self._on_host(folder), index)

    async def _deliver_checkpoint(self, folder: str, earlier_logs: str) -> None:
        ours = self._results / folder
        # A checkpoint that is still there, as on a shared disk after a host was lost, is newer than our copy.
        if await self._newest_change(self._on_host(folder)) is None:
            with self._unmasked_checkpoint(ours):
                await self._deliver_folder(folder, self._index)
        # The host will do the same. Otherwise the new attempt's mirrored output would land on the old one's.
        folders.put_away(str(ours), list(filter(folders.is_log, os.listdir(ours))), earlier_logs)
        self._forget_mirrored(folder)

    @contextlib.contextmanager
    def _unmasked_checkpoint(self, folder: Path) -> Iterator[None]:
        """A host that cannot mask cannot unmask either, so it is sent a checkpoint's files as they were written."""
        if not self._secrets:
            yield
            return
        try:
            masking.unmask_checkpoint(str(folder), self._secrets)
        except masking.UnmaskingError as error:
            raise InputError(f"{folder}: {error}.") from None
        try:
            yield
        finally:
            masking.mask_folder(str(folder), self._secrets)

    # The checkpoint of an attempt on several hosts.

    async def markers(self, folder: str) -> tuple[int, list[int]]:
        """The latest attempt that has marked the folder, and the ranks of its hosts that have.

        By the time of the answer, the host has removed whatever we discarded.
        """
        n, ranks = await self._relay.ask(requests.markers, path=self._on_host(folder))
        return n, ranks

    async def restore(self, attempt: Attempt, rank: int, earlier_logs: str) -> None:
        """Give a host its own part of a multi-node checkpoint. Hosts take turns in rank order, before any starts."""
        with self._unmasked_checkpoint(self._results / attempt.dir):
            await self._restore(attempt, rank, earlier_logs)

    async def _restore(self, attempt: Attempt, rank: int, earlier_logs: str) -> None:
        path = self._on_host(attempt.dir)
        top, files, logs = await self._part_of_checkpoint(attempt, rank)
        marked_n, marked_ranks = await self.markers(attempt.dir)
        if marked_n == attempt.n and marked_ranks[0] < rank:
            # The folder is a lower rank's too, and is in place but for what that rank took to be ours.
            own = f"{path}/{host_folder(rank)}"
            if files and await self._newest_change(own) is None:
                await self._send(top, files, own)
        elif marked_ranks[:1] != [rank] or await self._is_older(path, files):
            await self._relay.ask(requests.remove, paths=[path])
            await self._send(top, files, path)
            await self._send(top, logs, f"{path}/{earlier_logs}")
        await self._relay.ask(requests.mark, path=path, rank=rank, n=attempt.n)

    async def _part_of_checkpoint(self, attempt: Attempt, rank: int) -> tuple[Path, list[Entry], list[Entry]]:
        """Where our copy of one host's part is, its files, and its logs. The first host gets all the logs."""
        whole = self._results / attempt.dir
        top = whole / host_folder(rank) if rank else whole
        if not top.is_dir() or top.is_symlink():
            return top, [], []
        entries = await transfer.listing(HERE, str(top))
        if rank:
            return top, entries, []
        others = {host_folder(other) for other in range(1, len(attempt.leases))}
        entries = [entry for entry in entries if entry.path.partition("/")[0] not in others]
        files = [entry for entry in entries if not folders.is_log(entry.path)]
        logs = [entry for entry in entries if folders.is_log(entry.path)]
        return top, files, logs

    async def _is_older(self, path: str, ours: list[Entry]) -> bool:
        """Whether the host's copy of a checkpoint is older than ours.

        What a host kept while it was away is usually newer. It is older if the run went on elsewhere meanwhile.
        """
        written = (await self._newest_change(path) or 0.0) + _MTIME_TOLERANCE_S
        return any(entry.mtime > written and not folders.is_log(os.path.basename(entry.path)) for entry in ours)

    # From the host.

    async def collect_part(self, attempt: Attempt, rank: int, logs: list[str] | None, checkpoint: bool) -> bool:
        """Bring what one host has of an attempt to where `assemble` looks for it. False if it has nothing."""
        if len(attempt.leases) > 1:
            marked_n, marked_ranks = await self.markers(attempt.dir)
            if marked_n == attempt.n and rank in marked_ranks:
                rank = marked_ranks[0]  # hosts that share the folder fetch it into one part
            elif checkpoint:
                return False  # another rank's from an earlier attempt, or half delivered
        collected = await self.collect(attempt.dir, incoming(attempt.dir, rank), logs)
        if not collected and not checkpoint and not self._relay.masks_output:
            self.discard(attempt.dir, needed=False)  # it may be there, but with secrets that we do not know
        return collected

    async def collect(self, folder: str, place: str, logs: list[str] | None = None) -> bool:
        """Bring an attempt's folder to `place` in the results, with only these `logs`. False if there is none."""
        target = str(self._results / place)
        tries_left = _FETCH_TRIES
        async with _fetch_locks.setdefault(target, asyncio.Lock()), self._fetch_slots:
            while True:
                try:
                    await self._fetch(folder, target, logs)
                except RemoteError as error:
                    if error.kind == FileNotFoundError.__name__:
                        return False
                    raise
                except ValueError as error:
                    tries_left -= 1
                    if not tries_left or not isinstance(error, ChangedError):
                        raise RemoteError(f"cannot collect {self._on_host(folder)}: {error}") from None
                else:
                    return True

    async def _fetch(self, folder: str, target: str, logs: list[str] | None) -> None:
        top = self._on_host(folder)
        entries = [entry for entry in await transfer.listing(self._there, top) if not folders.is_marker(entry.path)]
        if logs is not None:
            entries = [entry for entry in entries if entry.path in logs or not folders.is_log(entry.path)]
        try:
            await transfer.copy(self._there, top, entries, HERE, target, None)
        finally:
            if self._secrets:
                masking.mask_folder(target, self._secrets)
        if any(entry.kind == "unreadable" for entry in entries):
            self._unreadable.add(folder)
            log.warning(f"{self._host}: {top} stays there, as not all of it can be read. Remove it by hand.")

    async def mirror(self, folder: str) -> None:
        """Copy what a running attempt has printed so far, for `logs` to show."""
        for name in _MIRRORED_LOGS:
            path = f"{folder}/{name}"
            offset = self._mirrored_bytes.get(path, 0)
            async with self._fetch_slots:
                data = await self._relay.ask(requests.peek, path=self._on_host(path), offset=offset)
            if not data:
                continue
            (self._results / folder).mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._results / path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            with open(descriptor, "wb") as file:
                file.seek(offset)
                file.write(data)
            self._mirrored_bytes[path] = offset + len(data)

    def _forget_mirrored(self, folder: str) -> None:
        for name in _MIRRORED_LOGS:
            self._mirrored_bytes.pop(f"{folder}/{name}", None)

    # Clearing the host.

    def discard(self, folder: str, needed: bool) -> None:
        """The result is safely ours. A folder that other runs need stays on the host while they may."""
        self._forget_mirrored(folder)
        if folder in self._needed_verified:
            self._needed_verified.remove(folder)
            self._delivered_needs.clear()
        if needed:
            self._needed_on_host.add(folder)
        elif folder not in self._unreadable:
            self._relay.tell(requests.remove, paths=[self._on_host(folder)])

    async def finish(self, earlier_needed: set[str]) -> None:
        """Leave only the newest inputs and the last tree on the host, so that less is sent the next time.

        `earlier_needed` are folders to remove as well, which an earlier connection may have put there.
        """
        if self._delivered_trees:
            copies = self._on_host(layout.TREE_COPIES)
            trees = self._on_host(layout.TREES)
            await self._relay.ask(requests.remove, paths=[copies], prune=trees, keep=self._delivered_trees[-1])
        paths = [self._on_host(folder) for folder in (self._needed_on_host | earlier_needed) - self._unreadable]
        if self._has_inputs_folder:
            inputs = self._on_host("work/inputs")
            await self._relay.ask(requests.remove, paths=paths, prune=inputs, keep=self._inputs_version)
        else:
            await self._relay.ask(requests.remove, paths=paths)
