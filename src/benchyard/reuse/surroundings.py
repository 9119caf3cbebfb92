"""The campaign's folder and this machine's programs. Each question is asked of the system once."""

import fnmatch
import functools
import glob
import itertools
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchyard.reuse import code, kinds, listing, packages, revisions
from benchyard.reuse.kinds import FileKind

_MOST_SCRIPT_BYTES = 1 << 20
_MOST_WILDCARDS = 4
_LDD_TIMEOUT_S = 20
_COMMENT = re.compile(r"(?:^|(?<=\s))(?:#(?!!|[ \t]*include)|//\s).*")


class Surroundings:
    """The `earlier` files that are gone are still listed, so that it is seen which runs would miss them."""

    def __init__(self, base: Path, campaign_files: Iterable[Path], earlier: Iterable[str] = ()) -> None:
        self.base = base
        self.campaign_files = {path.resolve() for path in campaign_files}
        self.removed = {name for name in earlier if not os.path.exists(base / name)}
        self.packages: dict[str, str] = {}
        self.revisions: dict[str, str] = {}
        self.files_under = functools.cache(self._files_under)
        self.which = functools.cache(shutil.which)
        self.kind = functools.cache(self._kind)
        self.text = functools.cache(self._text)
        self.names = functools.cache(self._names)
        self.entries = functools.cache(self._entries)
        self.libraries = functools.cache(self._libraries)
        self.is_for_people = functools.cache(self._is_for_people)
        self.locate = functools.cache(functools.partial(packages.locate, folder=base))
        self.resolve = functools.cache(revisions.resolve)

    @functools.cached_property
    def nearby(self) -> list[str]:
        return self.files_under(".") + listing.tracked_elsewhere(self.base)

    @functools.cached_property
    def programs(self) -> set[str]:
        """The names of all that is on PATH."""
        return set().union(*map(self.entries, os.get_exec_path()))

    def is_file(self, name: str) -> bool:
        return name in self.removed or listing.is_file(os.path.join(self.base, name))

    def is_own_folder(self, name: str) -> bool:
        return os.path.isdir(self.base / name) and not listing.is_shared_folder(self.base / name)

    def glob(self, pattern: str) -> list[str]:
        fixed = os.path.dirname(re.split(r"[*?[]", pattern)[0])
        if pattern.count("*") > _MOST_WILDCARDS or (fixed and listing.is_system_folder(self.base / fixed)):
            return []
        found = itertools.islice(glob.iglob(pattern, root_dir=self.base), listing.MOST_FILES)
        return [*found, *fnmatch.filter(self.removed, pattern)]

    def content(self, names: list[str]) -> list[str]:
        """Of a folder's files, those that a run may read. Pictures and documents are, where there is little else."""
        others = [name for name in names if not self.is_for_people(name)]
        return others if 2 * len(others) >= len(names) else names

    def _files_under(self, folder: str) -> list[str]:
        gone = [name for name in self.removed if not os.path.relpath(name, folder).startswith("..")]
        return listing.files_under(self.base, folder) + sorted(gone)

    def _kind(self, name: str) -> FileKind:
        return kinds.kind_of(self.base / name)

    def _text(self, name: str) -> str:
        return _COMMENT.sub("", kinds.head(self.base / name, _MOST_SCRIPT_BYTES).decode(errors="replace"))

    def _names(self, name: str, language: code.Language) -> code.Names:
        return code.names_in(self.text(name), language)

    def _entries(self, folder: str) -> set[str]:
        try:
            return set(os.listdir(self.base / folder))
        except OSError:
            return set()

    def _libraries(self, program: str) -> list[str]:
        """The shared libraries that a compiled program loads when it starts."""
        try:
            reply = subprocess.run(
                ["ldd", self.base / program], stdin=subprocess.DEVNULL, capture_output=True, timeout=_LDD_TIMEOUT_S
            )
        except (OSError, subprocess.SubprocessError):
            return []
        paths = [os.path.normpath(path) for path in re.findall(r"=> (/.*) \(0x", reply.stdout.decode(errors="replace"))]
        # One that goes with the user's own program keeps its name when the campaign's folder is moved.
        return [
            path if listing.is_shared_folder(Path(path).parent) else os.path.relpath(path, self.base) for path in paths
        ]

    def _is_for_people(self, name: str) -> bool:
        return kinds.is_notes(name) or kinds.is_of_benchyard(self.base / name)


class FileIndex:
    """Files, by each way in which code may name them."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.by_name: defaultdict[str, list[str]] = defaultdict(list)
        self.by_stem: defaultdict[str, list[str]] = defaultdict(list)
        self.by_suffix: defaultdict[str, list[str]] = defaultdict(list)
        self.by_folder: defaultdict[str, list[str]] = defaultdict(list)

    @property
    def is_full(self) -> bool:
        return len(self.names) >= listing.MOST_FILES

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.names or self.is_full:
                continue
            self.names.add(name)
            folder, file = os.path.split(name)
            stem, suffix = os.path.splitext(file)
            self.by_name[file].append(name)
            self.by_stem[stem].append(name)
            self.by_suffix[suffix].append(name)
            if folder:
                self.by_folder[os.path.basename(folder)].append(name)
