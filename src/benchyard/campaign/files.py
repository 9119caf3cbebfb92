"""The user's files: globs, and the content of inputs."""

import glob
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchyard.agent.files.checksums import checksum
from benchyard.campaign.document import is_unicode
from benchyard.errors import InputError, Place, unknown
from benchyard.model.plan import RESULTS_MARKER, digest

_NOT_CONTENT = frozenset([".git", "__pycache__"])


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def _is_results(folder: Path) -> bool:
    return os.path.exists(folder / RESULTS_MARKER)


def _holds_only_results(folder: Path) -> bool:
    """True of `results`, which appears beside the campaign file with its first run."""
    try:
        children = list(folder.iterdir())
    except OSError:
        return False
    return all(map(_is_results, children)) if children else folder.name == "results"


class Files:
    """The folder of a campaign file. Results folders and the campaign's own `sources` are never content."""

    def __init__(self, base: Path, sources: Iterable[Path] = ()) -> None:
        self.base = base
        self._real_base = base.resolve()
        self.digests: dict[str, str] = {}
        self._sources = {path.resolve() for path in sources}
        self._members: dict[str, dict[Path, tuple[tuple[int, ...], str]]] = {}  # each file's stamp and digest
        self._matches: dict[str, list[str]] = {}

    def glob(self, pattern: str) -> list[str]:
        found = glob.glob(os.path.expanduser(pattern), root_dir=self.base, recursive=True)
        for path in found:
            if not is_unicode(path):
                raise InputError(f"the name of the file {path!a} is not UTF-8. Rename it.")
        return sorted(path for path in found if not self._in_results(self.base / path))

    def add_input(self, pattern: str, place: Place) -> list[str]:
        """The paths that an entry of `inputs` stands for. Their digests are then in `digests`."""
        if pattern not in self._matches:
            path = self.base / os.path.expanduser(pattern)
            if os.path.exists(path) and self._in_results(path):
                raise InputError(f"{pattern} is in a results folder, which is never an input. See `needs`.", place)
            names = [os.path.expanduser(pattern)]
            if not os.path.exists(path):
                names = [name for name in self.glob(pattern) if self._is_content(name)]
            if not names:
                beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []
                known = [os.path.join(os.path.dirname(pattern), name) for name in beside]
                raise InputError(unknown("input file", pattern, known), place)
            self._matches[pattern] = [os.path.normpath(name) for name in names]
            for name in self._matches[pattern]:
                if name not in self.digests:
                    self.digests[name] = self._content(name, place)
        return self._matches[pattern]

    def members(self, name: str) -> dict[Path, str]:
        """The files of an input, with their digests."""
        return {path: content for path, (_, content) in self._members[name].items()}

    def changed(self, name: str) -> Path | None:
        """A file of an input that no longer has the content it was planned with."""
        members = self._members[name]
        for path, (stamp, content) in members.items():
            try:
                if (now := _stamp(path)) != stamp:
                    if checksum(path) != content:
                        return path
                    members[path] = (now, content)
            except OSError:
                return path
        return None

    def stamp(self, name: str) -> str:
        """Changes whenever a file of an input is written, replaced, added or removed, whatever it then holds."""
        stamps = sorted(
            (os.fsencode(path), status.st_size, status.st_ctime_ns) for path, status in self._statuses(name)
        )
        return digest(repr(stamps).encode())

    def last_written(self, name: str) -> float:
        return max((status.st_mtime for _, status in self._statuses(name)), default=0.0)

    def _statuses(self, name: str) -> list[tuple[Path, os.stat_result]]:
        try:
            return [(path, path.stat()) for path in self._walk(self.base / name, frozenset())]
        except OSError:
            return []

    def _content(self, name: str, place: Place) -> str:
        top = self.base / name
        try:
            members = {path: (_stamp(path), checksum(path)) for path in self._walk(top, frozenset())}
        except OSError as error:
            raise InputError(f"cannot read the input {error.filename}: {error.strerror}.", place) from None
        self._members[name] = members
        listing = sorted((os.fsencode(path.relative_to(top)), content) for path, (_, content) in members.items())
        return digest(b"\0".join(path + b"\0" + content.encode() for path, content in listing))

    def _walk(self, path: Path, above: frozenset[int]) -> Iterator[Path]:
        """The files under a path. `above` has the inodes of the folders on the way, since links may form a loop."""
        if above and not os.path.exists(path):
            return  # a dangling link has no content
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            if not above or path.resolve() not in self._sources:
                yield path
        elif stat.S_ISDIR(status.st_mode) and status.st_ino not in above and not _is_results(path):
            for child in path.iterdir():
                if child.name not in _NOT_CONTENT:
                    yield from self._walk(child, above | {status.st_ino})

    def _is_content(self, match: str) -> bool:
        """Whether a wildcard takes in this path: it leaves out what a folder does."""
        path = self.base / match
        own = Path(os.path.realpath(path)) in self._sources
        return os.path.exists(path) and not own and _NOT_CONTENT.isdisjoint(Path(match).parts)

    def _in_results(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if self._real_base.is_relative_to(real):
            return False
        above = itertools.takewhile(lambda folder: not self._real_base.is_relative_to(folder), [real, *real.parents])
        return any(map(_is_results, above)) or _holds_only_results(real)
