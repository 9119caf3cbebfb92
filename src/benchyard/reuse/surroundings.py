"""Looks up the files around a campaign and the programs of this machine."""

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
_MOST_WILDCARDS = 4  # a pattern with more could take long to match
_LDD_TIMEOUT_S = 20
_COMMENT = re.compile(r"(?:^|(?<=\s))(?:#(?!!|[ \t]*include)|//\s).*")


class Surroundings:
    """A cached view of the campaign's folder and of this machine's programs. Each look-up is made once.

    `earlier` names the files that earlier surveys had. Those that have been removed since are listed as if they were
    still there, so that the search finds the runs that used them.
    """

    def __init__(self, base: Path, campaign_files: Iterable[Path], earlier: Iterable[str] = ()) -> None:
        self.base = base
        self.campaign_files = {path.resolve() for path in campaign_files}
        self.removed = {name for name in earlier if not os.path.exists(base / name)}
        # The search fills these two in, for the survey.
        self.packages: dict[str, str] = {}  # the first file of each installed package
        self.revisions: dict[str, str] = {}  # the type and the id of each revision's git object
        # The cached look-ups. Most are the method below that has the same name.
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
        """The files of the campaign's folder, and of the git repository that holds it."""
        return self.files_under(".") + listing.tracked_elsewhere(self.base)

    @functools.cached_property
    def programs(self) -> set[str]:
        """The names of all that is on PATH."""
        return set().union(*map(self.entries, os.get_exec_path()))

    def is_file(self, name: str) -> bool:
        return name in self.removed or listing.is_file(os.path.join(self.base, name))

    def is_own_folder(self, name: str) -> bool:
        """Whether it is a folder whose files may all belong to the campaign, as those of `/tmp` do not."""
        return os.path.isdir(self.base / name) and not listing.is_shared_folder(self.base / name)

    def glob(self, pattern: str) -> list[str]:
        folder = os.path.dirname(re.split(r"[*?[]", pattern)[0])
        if pattern.count("*") > _MOST_WILDCARDS or (folder and listing.is_system_folder(self.base / folder)):
            return []
        found = itertools.islice(glob.iglob(pattern, root_dir=self.base), listing.MOST_FILES)
        return [*found, *fnmatch.filter(self.removed, pattern)]

    def likely_inputs(self, names: list[str]) -> list[str]:
        """Those of a folder's files that a run may read.

        Pictures and documents are left out, unless they are most of the folder, which is then taken for a data set.
        """
        others = [name for name in names if not self.is_for_people(name)]
        return others if 2 * len(others) >= len(names) else names

    def _files_under(self, folder: str) -> list[str]:
        gone = [name for name in self.removed if not os.path.relpath(name, folder).startswith("..")]
        return listing.files_under(self.base, folder) + sorted(gone)

    def _kind(self, name: str) -> FileKind:
        return kinds.kind_of(self.base / name)

    def _text(self, name: str) -> str:
        """A script's text, without its comments."""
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
        """Whether runs are unlikely to read it: notes, plots, exported results and campaign files."""
        return kinds.is_notes(name) or kinds.is_of_benchyard(self.base / name)


class FileIndex:
    """Finds files by the parts of their paths that code may mention: name, stem, suffix and folder."""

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
