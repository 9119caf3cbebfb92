"""Takes, saves and loads surveys. A survey has the state of every dependency when a `benchyard run` began."""

import functools
from collections.abc import Iterable
from pathlib import Path

import msgspec

from benchyard.agent.files.checksums import checksum
from benchyard.model.plan import digest
from benchyard.reuse import packages, revisions, variables
from benchyard.reuse.surroundings import Surroundings
from benchyard.reuse.usage import Dependency, Evidence
from benchyard.store.folder import Folder

# The largest file whose content is read, and the most that is read in all. Other files go by their size and date.
_MOST_BYTES = {Evidence.NAMED: 256 << 20, Evidence.INDIRECT: 32 << 20, Evidence.NEARBY: 1 << 20}
_MOST_BYTES_IN_ALL = {Evidence.NAMED: 1 << 30, Evidence.INDIRECT: 128 << 20, Evidence.NEARBY: 32 << 20}


class DependencyState(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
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

    def is_same(self, other: "DependencyState") -> bool:
        if self.content is None or other.content is None:
            return self._size_and_date == other._size_and_date
        return self.content == other.content

    def surely_differs(self, other: "DependencyState") -> bool:
        """Where a digest is missing, another size is proof, and a new date alone is not."""
        if self.content is None or other.content is None:
            return self.stamp.partition(":")[0] != other.stamp.partition(":")[0]
        return self.content != other.content


ABSENT = DependencyState("")
"""Of a file that is not there, or a variable that is not set."""


class Survey(msgspec.Struct, omit_defaults=True):
    """The state of all that a campaign's commands used, when a `run` began."""

    base: str = ""
    """The campaign's folder."""
    campaign_files: list[str] = []
    states: dict[str, DependencyState] = {}
    """By the `key` of each dependency."""
    inputs: dict[str, str] = {}
    """A stamp for each of the declared inputs."""
    built: set[str] = set()
    """The programs that were not there until runs had made them."""
    accepted: set[tuple[str, str, str]] = set()
    """The changes that `--reuse` has let pass: what changed, from which version, to which."""

    def state(self, dependency: Dependency) -> DependencyState | None:
        return self.states.get(dependency.key)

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
        self._surroundings = surroundings
        self._earlier = earlier
        self._bytes_left = dict(_MOST_BYTES_IN_ALL)
        self._linked_at = functools.cache(_linked_at)

    def states(self, dependencies: Iterable[tuple[Dependency, Evidence]]) -> dict[str, DependencyState]:
        found = {dependency.key: self.state(dependency, evidence) for dependency, evidence in sorted(dependencies)}
        return {name: state for name, state in found.items() if state}

    def state(self, dependency: Dependency, evidence: Evidence) -> DependencyState | None:
        surroundings = self._surroundings
        earlier = self._earlier.state(dependency)
        match dependency.kind:
            case "file" if dependency.name in surroundings.removed:
                return ABSENT
            case "file":
                return self._of_file(surroundings.base / dependency.name, evidence, earlier)
            case "program" if path := surroundings.which(dependency.name):
                return self._of_file(Path(path), evidence, earlier)
            case "package":
                return DependencyState(packages.version(Path(surroundings.packages[dependency.name])))
            case "variable":
                return DependencyState(variables.fingerprint(dependency.name))
            case "revision":
                resolved = surroundings.revisions[dependency.name]
                if earlier and earlier.stamp == resolved:
                    return earlier
                repository = surroundings.base / dependency.name.partition("\n")[0]
                return DependencyState(revisions.content(repository, resolved, surroundings.campaign_files), resolved)
        return None

    def _of_file(self, path: Path, evidence: Evidence, earlier: DependencyState | None) -> DependencyState | None:
        try:
            status = path.stat()
            # A symbolic link on the way to the file may have been pointed at an older one.
            changed = max(status.st_ctime, *map(self._linked_at, [path, *path.parents]))
            stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
            if earlier and earlier.stamp == stamp:
                return earlier
            if status.st_size > min(_MOST_BYTES[evidence], self._bytes_left[evidence]):
                return DependencyState(None, stamp, changed)
            self._bytes_left[evidence] -= status.st_size
            return DependencyState(checksum(path), stamp, changed)
        except OSError:
            return None


def _linked_at(path: Path) -> float:
    """When a symbolic link was made. It is 0 for any other path."""
    return path.lstat().st_ctime if path.is_symlink() else 0.0
