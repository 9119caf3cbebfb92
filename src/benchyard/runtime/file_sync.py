"""Carries files for a host that does not work in the results folder: inputs and needed folders out, results back."""

import asyncio
import contextlib
import logging
import os
import re
import weakref
from collections.abc import Iterator
from pathlib import Path

from benchyard.agent.files import file_copy, masking
from benchyard.agent.files.file_copy import ChangedError, Entry
from benchyard.agent.files.secrets import Secrets
from benchyard.agent.protocol import folders
from benchyard.agent.protocol.wire import Message
from benchyard.campaign.files import Files
from benchyard.errors import InputError, SiteError
from benchyard.model.plan import digest
from benchyard.model.records import Attempt
from benchyard.store import unmasked
from benchyard.transport import transfer
from benchyard.transport.relay import Relay, RemoteError
from benchyard.transport.transfer import here

log = logging.getLogger("benchyard")

_AT_ONCE = 8
# Hosts that share a folder fetch it into one place, in turn, so that the last to end has the last word.
_fetching: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


class FileSync:
    """One connection's deliveries. `root` is the campaign's folder on the host. Without `files`, inputs stay put.

    `secrets` are for a host that cannot mask them itself. That is then done here, as soon as a folder has arrived.
    """

    def __init__(
        self, relay: Relay, host: str, root: str, results: Path, files: Files | None, secrets: Secrets | None = None
    ) -> None:
        self._secrets = secrets
        self._relay = relay
        self._there = transfer.there(relay)
        self._host = host
        self._root = root
        self._results = results
        self._files = files
        self._index = os.path.join(os.path.dirname(root), "known")
        self._inputs: set[str] = set()
        self._folders: set[str] = set()
        self._looked_at: set[str] = set()  # those of `_folders` that are known to be as their readers need them
        self._incomplete: set[str] = set()
        self._mirrored: dict[str, int] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        if files:
            # One copy of the campaign's folder for each content of its inputs, deep enough for those that begin "..".
            self._stage = digest(repr(sorted(files.digests.items())).encode())
            depth = max((name.split("/").count("..") for name in files.digests), default=0)
            self._base = os.path.join(root, "work", "inputs", self._stage, *["campaign"] * depth)

    async def deliver(self, order: Message, inputs: tuple[str, ...]) -> None:
        """Bring the host what an order needs, and point the order at it."""
        if self._files:
            order.update(base=self._base, staged=True)
            if not self._inputs:
                await self._there("lacking", top=self._base, entries=[Entry("", "folder")], index=None)
            for name in set(inputs) - self._inputs:
                await self._deliver_input(self._files, name)
            self._inputs.update(("", *inputs))
        for needed in order.get("needs", {}).values():
            for folder in needed:
                await self._deliver_needed(folder)
        # A checkpoint that is still there, as on a shared disk after a host was lost, is newer than our copy.
        carried = "earlier_logs" in order and "hosts" not in order and (self._results / order["dir"]).is_dir()
        if carried and await self._relay.ask("inspect", path=f"{self._root}/{order['dir']}", secrets={}) is None:
            with self._unmasked_checkpoint(self._results / order["dir"]):
                await self._deliver_folder(order["dir"], self._index)
        if carried:
            # As the host will, so that what is mirrored of the new attempt does not land on the old one's output.
            folder = str(self._results / order["dir"])
            folders.put_away(folder, list(filter(folders.is_log, os.listdir(folder))), order["earlier_logs"])
            for name in ("stdout", "stderr"):
                self._mirrored.pop(f"{order['dir']}/{name}", None)

    async def _deliver_input(self, files: Files, name: str) -> None:
        top = files.base / name
        try:
            entries = [Entry("", "folder")] * top.is_dir() + [
                file_copy.file_entry(str(path), "" if path == top else str(path.relative_to(top)), content)
                for path, content in files.members(name).items()
            ]
            if not os.path.isabs(name):
                place = os.path.normpath(os.path.join(self._base, name))
                await transfer.copy(here, str(top), entries, self._there, place, self._index)
            elif wrong := await self._there("differing", top=name, entries=[e for e in entries if e.kind == "file"]):
                advice = "An input with an absolute path is not copied: put it there, or give it a relative path."
                raise SiteError(f"{self._host}: {wrong[0]} is missing, or differs from the one here. {advice}")
        except (ChangedError, FileNotFoundError):
            raise InputError(f"the input {name} changed during the campaign. Run again to measure it anew.") from None

    async def _deliver_needed(self, folder: str) -> None:
        if folder in self._looked_at:
            return
        if unmasked.is_listed(self._results, folder):
            # A masked copy there has the same sizes and dates. With no index, contents are compared.
            await self._deliver_folder(folder, None)
        elif folder not in self._folders:
            await self._deliver_folder(folder, self._index)
        self._folders.add(folder)
        self._looked_at.add(folder)

    async def _deliver_folder(self, folder: str, index: str | None) -> None:
        top = str(self._results / folder)
        entries = await transfer.listing(here, top)
        await transfer.copy(here, top, entries, self._there, f"{self._root}/{folder}", index)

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

    async def markers(self, folder: str) -> tuple[int, list[int]]:
        """See `folders.markers`. By the time of the answer, the host has removed whatever we discarded."""
        n, ranks = await self._relay.ask("markers", path=f"{self._root}/{folder}")
        return n, ranks

    async def restore(self, attempt: Attempt, rank: int, earlier_logs: str) -> None:
        """Give a host its own part of a multi-node checkpoint. Hosts take turns in rank order, before any starts."""
        with self._unmasked_checkpoint(self._results / attempt.dir):
            await self._restore(attempt, rank, earlier_logs)

    async def _restore(self, attempt: Attempt, rank: int, earlier_logs: str) -> None:
        path = f"{self._root}/{attempt.dir}"
        whole = self._results / attempt.dir
        top = whole / _own(rank) if rank else whole
        others = () if rank else {_own(other) for other in range(1, len(attempt.leases))}
        entries = await transfer.listing(here, str(top)) if top.is_dir() and not top.is_symlink() else []
        entries = [entry for entry in entries if entry.path.partition("/")[0] not in others]
        logs = [] if rank else [entry for entry in entries if folders.is_log(entry.path)]
        files = [entry for entry in entries if entry not in logs]
        n, ranks = await self.markers(attempt.dir)
        if n == attempt.n and ranks[0] < rank:
            # The folder is a lower rank's too, and is in place but for what that rank took to be ours.
            own = f"{path}/{_own(rank)}"
            if files and await self._relay.ask("inspect", path=own, secrets={}) is None:
                await transfer.copy(here, str(top), files, self._there, own, self._index)
        elif ranks[:1] != [rank] or await self._is_older(path, files):
            await self._relay.ask("remove", paths=[path])
            await transfer.copy(here, str(top), files, self._there, path, self._index)
            await transfer.copy(here, str(top), logs, self._there, f"{path}/{earlier_logs}", self._index)
        await self._relay.ask("mark", path=path, rank=rank, n=attempt.n)

    async def _is_older(self, path: str, ours: list[Entry]) -> bool:
        """What a host kept while it was away is newer than our copy, unless the run went on elsewhere meanwhile."""
        written = await self._relay.ask("inspect", path=path, secrets={}) or 0.0
        return any(e.mtime > written + 1e-3 and not folders.is_log(os.path.basename(e.path)) for e in ours)

    async def collect_part(self, attempt: Attempt, rank: int, logs: list[str] | None, checkpoint: bool) -> bool:
        """Bring what one host has of an attempt to where `assemble` looks for it. False if it has nothing."""
        if len(attempt.leases) > 1:
            n, ranks = await self.markers(attempt.dir)
            if n == attempt.n and rank in ranks:
                rank = ranks[0]
            elif checkpoint:
                return False  # another rank's from an earlier attempt, or half delivered
        collected = await self.collect(attempt.dir, incoming(attempt.dir, rank), logs)
        if not collected and not checkpoint and not self._relay.masks_output:
            self.discard(attempt.dir, needed=False)  # it may be there, but with secrets that we do not know
        return collected

    async def collect(self, folder: str, place: str, logs: list[str] | None = None) -> bool:
        """Bring an attempt's folder to `place` in the results, with only these `logs`. False if there is none."""
        top = f"{self._root}/{folder}"
        target = str(self._results / place)
        async with _fetching.setdefault(target, asyncio.Lock()), self._turns:
            for tries_left in (2, 1, 0):
                try:
                    found = [e for e in await transfer.listing(self._there, top) if not folders.is_marker(e.path)]
                    entries = [e for e in found if logs is None or e.path in logs or not folders.is_log(e.path)]
                    try:
                        await transfer.copy(self._there, top, entries, here, target, None)
                    finally:
                        if self._secrets:
                            masking.mask_folder(target, self._secrets)
                    if any(entry.kind == "unreadable" for entry in entries):
                        self._incomplete.add(folder)
                        log.warning(
                            f"{self._host}: {top} stays there, as not all of it can be read. Remove it by hand."
                        )
                    return True
                except RemoteError as error:
                    if error.kind != FileNotFoundError.__name__:
                        raise
                    break
                except ValueError as error:
                    if not tries_left or not isinstance(error, ChangedError):
                        raise RemoteError({"fault": f"cannot collect {top}: {error}"}) from None
        return False

    async def mirror(self, folder: str) -> None:
        """Copy what a running attempt has printed so far, for `logs` to show."""
        for path in (f"{folder}/stdout", f"{folder}/stderr"):
            offset = self._mirrored.get(path, 0)
            async with self._turns:
                data = await self._relay.ask("peek", path=f"{self._root}/{path}", offset=offset)
            if data:
                (self._results / folder).mkdir(parents=True, exist_ok=True)
                with open(os.open(self._results / path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb") as file:
                    file.seek(offset)
                    file.write(data)
                self._mirrored[path] = offset + len(data)

    def discard(self, folder: str, needed: bool) -> None:
        """The result is safely ours. A folder that other runs need stays on the host while they may."""
        for name in ("stdout", "stderr"):
            self._mirrored.pop(f"{folder}/{name}", None)
        self._looked_at.discard(folder)
        if needed:
            self._folders.add(folder)
        elif folder not in self._incomplete:
            self._relay.tell("remove", paths=[f"{self._root}/{folder}"])

    async def finish(self) -> None:
        """Leave only the newest inputs on the host, for the next time."""
        older: Message = {"prune": f"{self._root}/work/inputs", "keep": self._stage} if self._inputs else {}
        await self._relay.ask(
            "remove", paths=[f"{self._root}/{folder}" for folder in self._folders - self._incomplete], **older
        )


def incoming(folder: str, rank: int) -> str:
    """Where one host's part of an attempt lands."""
    return f"{folder}.part-{rank}"


def _own(rank: int) -> str:
    return f"host-{rank}"


def assemble(results: Path, folder: str, hosts: int, checkpoint: bool = False) -> None:
    """Make the attempt's folder from its parts, replacing any earlier copy of it.

    A later host's file goes under `host-RANK/` if its name is taken. Of a `checkpoint`, all but the logs do, and a
    host from which nothing came keeps its earlier copy.
    """
    parts = {rank: path for rank in range(hosts) if (path := results / incoming(folder, rank)).is_dir()}
    if not parts:
        return
    earlier = results / folder
    whole = earlier if checkpoint and 0 not in parts else parts.pop(min(parts))
    whole.mkdir(exist_ok=True)
    for rank in range(1, hosts):
        own = _own(rank)
        if rank in parts:
            if whole == earlier:
                folders.remove(str(whole / own))
            _merge(parts[rank], whole, own, apart=checkpoint)
        elif checkpoint and (earlier / own).is_dir() and not os.path.lexists(whole / own):
            (earlier / own).rename(whole / own)
    if whole != earlier:
        folders.remove(str(earlier))
        whole.rename(earlier)


def _merge(part: Path, whole: Path, own: str, apart: bool) -> None:
    if (whole / own).is_symlink() or (whole / own).is_file():
        os.replace(whole / own, whole / f"{own}.0")  # the first host's, under a name that this part needs
    for entry in file_copy.listing(str(part))[1:]:
        is_log = entry.kind == "file" and folders.is_log(re.sub(r"^attempt-[0-9]+/", "", entry.path))
        for name in (entry.path, f"{own}/{entry.path}")[apart and not is_log :]:
            try:
                target = file_copy.inside(str(whole), name)
                if entry.kind == "folder":
                    os.makedirs(target, exist_ok=True)
                elif name != entry.path or (apart and is_log) or not os.path.lexists(target):
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    os.replace(part / entry.path, target)
                else:
                    continue
                break
            except (ValueError, FileExistsError, NotADirectoryError, IsADirectoryError):
                continue  # the name leads through a link or a file of another host
    folders.remove(str(part))
