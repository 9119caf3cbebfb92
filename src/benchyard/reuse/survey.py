"""Takes, saves and loads surveys. A survey has the state of every dependency when a `benchyard run` began."""

import functools
from collections.abc import Iterable
from pathlib import Path

import msgspec

from benchyard.agent.files.checksums import checksum
from benchyard.model.plan import digest
from benchyard.reuse import packages, revisions, variables
from benchyard.reuse.surroundings import Surroundings
from benchyard.reuse.usage import Link, Thing
from benchyard.store.folder import Folder

# The largest file whose content is read, and the most that is read in all. Other files go by their size and date.
_MOST_BYTES = {Link.NAMED: 256 << 20, Link.INDIRECT: 32 << 20, Link.NEARBY: 1 << 20}
_MOST_BYTES_IN_ALL = {Link.NAMED: 1 << 30, Link.INDIRECT: 128 << 20, Link.NEARBY: 32 << 20}


class ThingState(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What one file, program, package, revision or variable was like."""

    content: str | None
    """A digest. None for a file that was too large to read."""
    stamp: str = ""
    """Changes whenever the content may have, and is cheap to get. A file's is `SIZE:MTIME:CTIME`."""
    changed: float = 0.0
    """When a file was last written or replaced."""

    @property
    def version(self) -> str:
        """Tells this state from others: the digest, or else the size and date."""
        return self._size_and_date if self.content is None else self.content

    @property
    def _size_and_date(self) -> str:
        return self.stamp.rpartition(":")[0]

    @property
    def modified(self) -> float:
        """A file's date, which a copy may keep."""
        return int(self.stamp.split(":")[1]) / 1e9

    def is_same(self, other: "ThingState") -> bool:
        if self.content is None or other.content is None:
            return self._size_and_date == other._size_and_date
        return self.content == other.content

    def surely_differs(self, other: "ThingState") -> bool:
        """Where a digest is missing, another size is proof, and a new date alone is not."""
        if self.content is None or other.content is None:
            return self.stamp.partition(":")[0] != other.stamp.partition(":")[0]
        return self.content != other.content


ABSENT = ThingState("")
"""Of a file that is not there, or a variable that is not set."""


class Survey(msgspec.Struct, omit_defaults=True):
    """The state of all that a campaign's commands used, when a `run` began."""

    base: str = ""
    """The campaign's folder."""
    campaign_files: list[str] = []
    states: dict[str, ThingState] = {}
    """By the `key` of each dependency."""
    inputs: dict[str, str] = {}
    """A stamp for each of the declared inputs."""
    built: set[str] = set()
    """The programs that were not there until runs had made them."""
    accepted: set[tuple[str, str, str]] = set()
    """The changes that `--reuse` has let pass: what changed, from which version, to which."""

    def state(self, thing: Thing) -> ThingState | None:
        return self.states.get(thing.key)

    def names(self, kind: str) -> list[str]:
        """Those of its dependencies of one kind."""
        return [key.partition(" ")[2] for key in self.states if key.startswith(f"{kind} ")]


def load(folder: Folder, name: str | None) -> Survey | None:
    """None for a `run` that made none, and for one that is gone or damaged."""
    if not name or not name.isalnum():
        return None
    try:
        return msgspec.json.decode((folder.path / "surveys" / f"{name}.json").read_bytes(), type=Survey)
    except (OSError, msgspec.DecodeError):
        return None


def save(folder: Folder, survey: Survey) -> str:
    """Returns the name by which the journal refers to it."""
    content = msgspec.json.encode(survey, order="deterministic")
    name = digest(content)
    folder.save(f"surveys/{name}.json", content)
    return name


class Observer:
    """Finds the state of dependencies. A file whose stamp is as in the `earlier` survey is not read again."""

    def __init__(self, surroundings: Surroundings, earlier: Survey) -> None:
        self._around = surroundings
        self._earlier = earlier
        self._bytes_left = dict(_MOST_BYTES_IN_ALL)
        self._linked_at = functools.cache(_linked_at)

    def states(self, links: Iterable[tuple[Thing, Link]]) -> dict[str, ThingState]:
        found = {thing.key: self.state(thing, link) for thing, link in sorted(links)}
        return {name: state for name, state in found.items() if state}

    def state(self, thing: Thing, link: Link) -> ThingState | None:
        around = self._around
        earlier = self._earlier.state(thing)
        match thing.kind:
            case "file" if thing.name in around.removed:
                return ABSENT
            case "file":
                return self._of_file(around.base / thing.name, link, earlier)
            case "program" if path := around.which(thing.name):
                return self._of_file(Path(path), link, earlier)
            case "package":
                return ThingState(packages.version(Path(around.packages[thing.name])))
            case "variable":
                return ThingState(variables.fingerprint(thing.name))
            case "revision":
                resolved = around.revisions[thing.name]
                if earlier and earlier.stamp == resolved:
                    return earlier
                repository = around.base / thing.name.partition("\n")[0]
                return ThingState(revisions.content(repository, resolved, around.campaign_files), resolved)
        return None

    def _of_file(self, path: Path, link: Link, earlier: ThingState | None) -> ThingState | None:
        try:
            status = path.stat()
            # A symbolic link on the way to the file may have been pointed at an older one.
            changed = max(status.st_ctime, *map(self._linked_at, [path, *path.parents]))
            stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
            if earlier and earlier.stamp == stamp:
                return earlier
            if status.st_size > min(_MOST_BYTES[link], self._bytes_left[link]):
                return ThingState(None, stamp, changed)
            self._bytes_left[link] -= status.st_size
            return ThingState(checksum(path), stamp, changed)
        except OSError:
            return None


def _linked_at(path: Path) -> float:
    """When a symbolic link was made. It is 0 for any other path."""
    return path.lstat().st_ctime if path.is_symlink() else 0.0
