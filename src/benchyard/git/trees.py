"""Writes the files of revisions into folders, each when a run first needs it.

No run works in such a tree: each attempt gets a copy. So trees can share the files that they have in common.
"""

import contextlib
import logging
import os
import re
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from benchyard.agent.files.checksums import checksum
from benchyard.agent.files.file_copy import Entry
from benchyard.agent.protocol import folders
from benchyard.errors import InputError
from benchyard.git.commit_files import EXECUTABLE_MODE, LINK_MODE, SUBMODULE_MODE, TreeEntry, TreePart
from benchyard.git.repository import Repository

log = logging.getLogger("benchyard")

_BLOCK_BYTES = 1 << 20
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\n")


@dataclass(frozen=True)
class CommitSource:
    """A tree that comes from git's objects."""

    parts: Sequence[TreePart]


@dataclass(frozen=True)
class WorkTreeSource:
    """A tree that comes from the user's files, which must still be as they were listed."""

    top: Path
    entries: Sequence[Entry]


class Trees:
    """Knows where the files of a campaign's revisions come from, and writes them. Several threads may call `make`."""

    def __init__(self) -> None:
        # By the name of the tree, which stands for its content.
        self.sources: dict[str, CommitSource | WorkTreeSource] = {}
        self._lock = threading.Lock()
        # Where each blob has been written, by its mode and its id.
        self._written: dict[tuple[str, str], Path] = {}
        self._has_warned_of_lfs = False

    def make(self, folder: Path) -> None:
        """Write the tree that the folder is named for, unless it is there. It appears whole, or not at all."""
        with self._lock:
            if folder.is_dir():
                return
            partial = folder.with_name(f"{folder.name}.partial")
            folders.remove(str(partial))
            partial.mkdir(parents=True)
            source = self.sources[folder.name]
            try:
                if isinstance(source, WorkTreeSource):
                    _copy_work_tree(source, partial)
                else:
                    self._write_commit(source, partial, folder)
                partial.rename(folder)
            finally:
                folders.remove(str(partial))

    def read(self, tree: str, path: str, most_bytes: int) -> bytes | None:
        """The start of one file of a tree, which need not have been written. None if it has no such file."""
        source = self.sources[tree]
        if isinstance(source, WorkTreeSource):
            if all(entry.path != path for entry in source.entries) or not os.path.isfile(source.top / path):
                return None
            with contextlib.suppress(OSError), open(source.top / path, "rb") as file:
                return file.read(most_bytes)
            return None
        part = max((part for part in source.parts if path.startswith(part.folder)), key=lambda part: len(part.folder))
        with _Blobs(part.repository) as blobs:
            start = blobs.start_of(f"{part.commit}:{path.removeprefix(part.folder)}", most_bytes)
        return None if start and _LFS_POINTER.match(start) else start

    def _write_commit(self, source: CommitSource, partial: Path, final: Path) -> None:
        written = {}
        links = {}
        for part in source.parts:
            with _Blobs(part.repository) as blobs:
                for entry in part.entries():
                    name = _checked_name(part, entry)
                    path = partial / name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if entry.mode == SUBMODULE_MODE:
                        path.mkdir(exist_ok=True)
                    elif entry.mode == LINK_MODE:
                        links[path] = blobs.read(entry.object_id)
                    else:
                        self._write_file(part, entry, blobs, path)
                        written[entry.mode, entry.object_id] = final / name
        # Links come last, so that no file is written through one.
        for path, target in links.items():
            path.symlink_to(os.fsdecode(target))
        self._written |= written

    def _write_file(self, part: TreePart, entry: TreeEntry, blobs: "_Blobs", path: Path) -> None:
        if earlier := self._written.get((entry.mode, entry.object_id)):
            with contextlib.suppress(OSError):  # not every file system has hard links
                os.link(earlier, path)
                return
        with path.open("xb") as file:
            start = blobs.copy(entry.object_id, file)
        if pointer := _LFS_POINTER.match(start):
            self._fill_from_lfs(part, pointer[1].decode(), path, entry.path)
        if entry.mode == EXECUTABLE_MODE:
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it

    def _fill_from_lfs(self, part: TreePart, content_id: str, path: Path, name: str) -> None:
        """Git LFS commits a pointer, and keeps the content beside git's objects."""
        store = part.repository.path("--git-common-dir") / "lfs" / "objects"
        content = store / content_id[:2] / content_id[2:4] / content_id
        if content.is_file():
            shutil.copyfile(content, path)
        elif not self._has_warned_of_lfs:
            self._has_warned_of_lfs = True
            advice = "If runs read such files, get them with `git lfs fetch --all`, and run with --fresh."
            log.warning(f"{part.folder}{name} is only a Git LFS pointer in {part.commit[:12]}. {advice}")


def _checked_name(part: TreePart, entry: TreeEntry) -> str:
    """Git's own checkout refuses these names too."""
    name = part.folder + entry.path
    if not {"", ".", "..", ".git"}.isdisjoint(name.lower().split("/")):
        problem = f"the commit {part.commit[:12]} has a file {name!r}, which no checkout can hold."
        raise InputError(f"{problem} Leave that commit out.", part.repository.place)
    return name


def _copy_work_tree(source: WorkTreeSource, folder: Path) -> None:
    for entry in sorted(source.entries, key=lambda entry: entry.kind == "link"):
        path = folder / entry.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "link":
            # Git may still track files in a folder that has become a link. They are there already.
            with contextlib.suppress(FileExistsError):
                path.symlink_to(entry.content)
            continue
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(source.top / entry.path, path)
        if not path.exists() or checksum(path) != entry.content:
            advice = "Run again to measure it as it is now. If runs write that file, have git ignore it."
            raise InputError(f"{entry.path} changed after the work tree was read. {advice}")


class _Blobs:
    """Reads the contents of files through one `git cat-file`."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._process = repository.start("cat-file", "--batch", "--follow-symlinks")

    def __enter__(self) -> "_Blobs":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def read(self, object_id: str) -> bytes:
        """For small contents only."""
        with open(os.devnull, "wb") as nowhere:
            return self.copy(object_id, nowhere)

    def start_of(self, name: str, most_bytes: int) -> bytes | None:
        """None if `name`, such as COMMIT:PATH, is no file. Nothing more can be read after this."""
        size = None if "\n" in name else self._request(name)
        assert self._process.stdout
        return None if size is None else self._process.stdout.read(min(size, most_bytes))

    def _request(self, name: str) -> int | None:
        """The size of the content that follows in git's output. None if there is no such file."""
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), os.fsencode(f"{name}\n"))
        heading = re.fullmatch(rb"\w+ blob (\d+)\n", self._process.stdout.readline())
        return int(heading[1]) if heading else None

    def copy(self, object_id: str, file: IO[bytes]) -> bytes:
        """Write the content to a file, and return its first block."""
        replies = self._process.stdout
        assert replies
        left = self._request(object_id)
        if left is None:
            raise self._unreadable(object_id)
        first_block = b""
        while left:
            block = replies.read(min(left, _BLOCK_BYTES))
            if not block:
                raise self._unreadable(object_id)
            first_block = first_block or block
            file.write(block)
            left -= len(block)
        replies.readline()
        return first_block

    def _unreadable(self, object_id: str) -> InputError:
        return self._repository.failure(f"the object {object_id} is missing or damaged. Try `git fsck`.".encode())
