"""What a point's commands use on this machine, found by reading them and the scripts that they lead to.

Nothing watches a run, so this costs a timed command nothing.
"""

import functools
import glob
import itertools
import os
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple

from benchyard.campaign.words import ASSIGNED, COMMAND, WRITTEN, marked, script_words
from benchyard.reuse import kinds, listing, packages, revisions, variables
from benchyard.reuse.kinds import Kind

_MOST_FOLDERS = 20
_MOST_SCRIPTS = 2000
_MOST_SCRIPT_BYTES = 1 << 20
_COMMENT = re.compile(r"(?:^|\s)(?:#(?!!|\s*include)|//\s).*")
_OPTION_OR_NUMBER = re.compile(r"--?[\w-]+(=[^$]*)?|[\d.e+-]+(?<=\d)")
_PATH = re.compile(r"[\w./~+-]+")
_IDENTIFIER = re.compile(r"\w+")
# The end of a file's name whose start is computed, as in f"data{n}.csv", name + ".csv" and *.csv.
_COMPUTED_NAME = re.compile(r"""(?:(?:[}*?]|%\w|\$\w+|["'][_-])[\w-]*|["'])(\.[A-Za-z]\w*)(?=["'\s;)]|$)""")


class Link(IntEnum):
    """How sure it is that the runs use something."""

    NEARBY = 1  # it lies where a program that we cannot read might find it
    INDIRECT = 2  # a script names it, or it is in a folder that is named
    NAMED = 3  # a command names it


class Thing(NamedTuple):
    """Something whose state is recorded. A revision's name is its repository, a line break, and the revision."""

    kind: Literal["file", "program", "package", "revision", "variable", "site"]
    name: str


@dataclass
class Usage:
    links: dict[Thing, Link] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    """The files that the commands or their scripts are seen to write."""
    names: set[str] = field(default_factory=set)
    """The words that may name a program or a file on another host."""
    words: set[str] = field(default_factory=set)
    """The commands' words that made any difference. Points that agree on them use the same things."""

    def add(self, thing: Thing, link: Link) -> None:
        self.links[thing] = max(link, self.links.get(thing, link))


class Surroundings:
    """The campaign's folder and this machine's programs. Each question is asked of the system once."""

    def __init__(self, base: Path, campaign_files: Iterable[Path]) -> None:
        self.base = base
        self.campaign_files = {path.resolve() for path in campaign_files}
        self.packages: dict[str, str] = {}
        self.revisions: dict[str, str] = {}
        self.files_under = functools.cache(functools.partial(listing.files_under, base))
        self.which = functools.cache(shutil.which)
        self.kind = functools.cache(self._kind)
        self.text = functools.cache(self._text)
        self.is_for_people = functools.cache(self._is_for_people)
        self.locate = functools.cache(functools.partial(packages.locate, folder=base))
        self.resolve = functools.cache(revisions.resolve)

    @functools.cached_property
    def nearby(self) -> list[str]:
        return self.files_under(".") + listing.tracked_elsewhere(self.base)

    @functools.cached_property
    def programs(self) -> set[str]:
        """The names of all that is on PATH."""
        names: set[str] = set()
        for folder in filter(os.path.isdir, os.get_exec_path()):
            if os.access(folder, os.R_OK):
                names.update(os.listdir(folder))
        return names

    def _kind(self, name: str) -> Kind:
        return kinds.kind_of(self.base / name)

    def _text(self, name: str) -> str:
        return _COMMENT.sub("", kinds.head(self.base / name, _MOST_SCRIPT_BYTES).decode(errors="replace"))

    def _is_for_people(self, name: str) -> bool:
        return kinds.is_notes(name) or kinds.is_of_benchyard(self.base / name)

    def usage(self, words: Collection[str]) -> Usage:
        return _Search(self, words).run()


class _Search:
    """Follows names from some commands to all that they lead to."""

    def __init__(self, surroundings: Surroundings, words: Collection[str]) -> None:
        self._around, self._base = surroundings, surroundings.base
        self._words = {word for word in words if word == "-m" or not _OPTION_OR_NUMBER.fullmatch(word)}
        self._usage = Usage()
        self._folders = ["."]
        self._unread: deque[str] = deque()
        self._read = 0
        self._imports: set[str] = set()
        self._queued: set[str] = set()
        self._reads_anything = False
        self._listed: set[str] = set()
        self._has_listed_nearby = False
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)

    def run(self) -> Usage:
        self._follow_commands()
        self._read_scripts()
        self._follow_imports()
        self._read_scripts()
        self._follow_revisions()
        for name in marked(self._words, ASSIGNED):
            self._usage.links.pop(Thing("variable", name), None)
        if self._reads_anything:
            self._list_nearby()
            for name in self._listed:
                if not self._around.is_for_people(name):
                    self._usage.add(Thing("file", name), Link.NEARBY)
        return self._usage

    def _follow_commands(self) -> None:
        usage = self._usage
        plain = sorted(word for word in self._words if not word.startswith((COMMAND, WRITTEN, ASSIGNED)))
        usage.words = self._words.difference(plain)
        for word in plain:
            path = self._path(word.removesuffix("/bin/activate"))
            if path and os.path.isdir(self._base / path) and self._add_folder(path):
                usage.words.add(word)
        for word in plain:
            if self._follow_word(word, Link.NAMED):
                usage.words.add(word)
        self._follow_shell(self._words, Link.NAMED)
        usage.names.update(plain)
        # Code may stand in the command itself, as after `python3 -c`, and `python3 -m` names a module.
        interpreters = [word for word in plain if kinds.INTERPRETER.fullmatch(os.path.basename(word))]
        if any(not word.endswith("sh") for word in interpreters):
            usage.words.update(word for word in plain if not word[0].isdigit())
            self._follow_code("\n".join(plain))
            if "-m" in self._words:
                self._imports.update(word.partition(".")[0] for word in plain if word[0].isalpha())
        if "git" in self._words:
            usage.words.update(plain)

    def _path(self, word: str) -> str | None:
        """The path that a word spells, if it can be known here."""
        path = re.sub(r"^\$\{?PWD\}?/", "", word)
        path = os.path.expanduser(os.path.expandvars(path))
        if "$" in path or not path.isprintable() or len(path) > 1000:
            return None
        return os.path.normpath(path)

    def _add_folder(self, folder: str) -> bool:
        """Commands may work in a folder that they name, find programs there, or read all of it."""
        if folder in self._folders or len(self._folders) >= _MOST_FOLDERS:
            return False
        self._folders.append(folder)
        if not listing.is_shared_folder(self._base / folder):
            members = self._around.files_under(folder)
            self._list(members)
            content = [name for name in members if not self._around.is_for_people(name)]
            if self._base.resolve().is_relative_to((self._base / folder).resolve()):
                return True
            if 2 * len(content) < len(members):  # pictures are data where a folder has little else
                content = members
            for name in content:
                self._usage.add(Thing("file", name), Link.INDIRECT)
        return True

    def _follow_word(self, word: str, link: Link) -> bool:
        """Returns whether it names anything."""
        found = False
        if "$" in word:
            for name in variables.read_by(word):
                self._usage.add(Thing("variable", name), Link.INDIRECT)
                found = True
        if word in self._around.programs and self._around.which(word):
            self._usage.add(Thing("program", word), Link.INDIRECT)
            found = True
        path = self._path(word.removeprefix("@"))
        if not path:
            return found
        for candidate in self._candidates(path):
            if listing.is_file(self._base / candidate):
                self._add_file(candidate, link)
                found = True
        return found

    def _candidates(self, path: str) -> list[str]:
        paths = [os.path.normpath(os.path.join(folder, path)) for folder in self._folders]
        if "/" not in path:  # a program of a virtualenv, or of another such prefix
            paths += [os.path.join(folder, "bin", path) for folder in self._folders[1:]]
        if not glob.has_magic(path):
            return paths
        matches = itertools.chain.from_iterable(glob.iglob(pattern, root_dir=self._base) for pattern in paths)
        return list(itertools.islice(matches, listing.MOST_FILES))

    def _add_file(self, name: str, link: Link) -> None:
        if link < Link.NAMED and (self._base / name).resolve() in self._around.campaign_files:
            return
        self._usage.add(Thing("file", name), link)
        if name not in self._queued:
            self._queued.add(name)
            self._unread.append(name)

    def _follow_shell(self, words: Collection[str], link: Link) -> None:
        """Note what these commands start and write."""
        for word in marked(words, WRITTEN):
            if path := self._path(word):
                self._usage.written.update(os.path.normpath(os.path.join(each, path)) for each in self._folders)
        for word in marked(words, COMMAND):
            if word in kinds.PLAIN_TOOLS:
                continue
            if Thing("program", word) in self._usage.links:
                self._usage.add(Thing("program", word), link)
            path = self._path(word) if "/" in word else None
            is_ours = path and any(Thing("file", each) in self._usage.links for each in self._candidates(path))
            if not is_ours and not kinds.INTERPRETER.fullmatch(os.path.basename(word)):
                self._reads_anything = True

    def _read_scripts(self) -> None:
        while self._unread:
            name = self._unread.popleft()
            kind = self._around.kind(name)
            program = os.path.basename(name)
            if program in kinds.PLAIN_TOOLS or kinds.INTERPRETER.fullmatch(program):
                continue
            if kind is Kind.PROGRAM or self._read >= _MOST_SCRIPTS:
                self._reads_anything = True
            elif kind is not Kind.DATA:
                self._read += 1
                self._read_script(name, kind)

    def _read_script(self, name: str, kind: Kind) -> None:
        text, folder = self._around.text(name), os.path.dirname(name)
        if folder.startswith(("/", "..")) and not listing.is_shared_folder(self._base / folder):
            self._list(self._around.files_under(folder))
        if name.endswith((".sh", ".bash")) or kinds.SHELL.match(text):
            words = script_words(text)
            for word in words:
                self._follow_word(word, Link.INDIRECT)
            self._follow_shell(words, Link.INDIRECT)
            self._usage.names.update(words)
        elif kind is Kind.SCRIPT:
            self._follow_programs(text)
        self._follow_code(text)

    def _follow_programs(self, text: str) -> None:
        """A script's interpreter, and what it may start."""
        paths = set(_PATH.findall(text))
        if kinds.PROCESS_STARTERS.isdisjoint(_IDENTIFIER.findall(text)):
            paths = set(_PATH.findall(text.partition("\n")[0])) if text.startswith("#!") else set()
        else:
            self._reads_anything = True
        for word in paths:
            self._follow_word(word, Link.INDIRECT)
        self._usage.names.update(paths)

    def _follow_code(self, text: str) -> None:
        """Add the files that code names: whole, as a module, by their folder, or by the end of their name."""
        self._list_nearby()
        paths, identifiers = set(_PATH.findall(text)), set(_IDENTIFIER.findall(text))
        if not kinds.FILE_FINDERS.isdisjoint(identifiers):
            self._reads_anything = True
        self._imports |= packages.imported(text)
        for name in variables.read_by(text):
            self._usage.add(Thing("variable", name), Link.INDIRECT)
        for path in paths:
            if path.startswith(("/", "../", "~/")) and (whole := self._path(path)):
                self._follow_outside(whole)
            for name in self._by_name.get(os.path.basename(path), ()):
                if not name.lower().endswith(".md"):  # code points its readers to those
                    self._add_file(name, Link.INDIRECT)
        parts = identifiers.union(*(path.split("/") for path in paths))
        for key in [f"{part}/" for part in parts] + [f"*{suffix}" for suffix in _COMPUTED_NAME.findall(text)]:
            for name in self._by_name.get(key, ()):
                if not self._around.is_for_people(name):
                    self._add_file(name, Link.INDIRECT)
        for module in identifiers:
            for name in self._by_name.get(f"{module}.*", ()):
                is_ours = module in self._imports or not self._around.is_for_people(name)
                if is_ours and self._around.kind(name).is_code:
                    self._add_file(name, Link.INDIRECT)

    def _follow_outside(self, path: str) -> None:
        if listing.is_file(self._base / path):
            self._add_file(path, Link.INDIRECT)
        elif os.path.isdir(self._base / path) and not listing.is_shared_folder(self._base / path):
            self._list(self._around.files_under(path))

    def _list_nearby(self) -> None:
        if not self._has_listed_nearby:
            self._has_listed_nearby = True
            self._list(self._around.nearby)

    def _list(self, names: Iterable[str]) -> None:
        """Index files by each way in which code may name them."""
        for name in names:
            folder, file = os.path.split(name)
            if name in self._listed or len(self._listed) >= listing.MOST_FILES:
                continue
            self._listed.add(name)
            stem, suffix = os.path.splitext(file)
            for key in (file, f"{stem}.*", f"*{suffix}"):
                self._by_name[key].append(name)
            if folder:
                self._by_name[f"{os.path.basename(folder)}/"].append(name)

    def _follow_imports(self) -> None:
        """Installed packages count as wholes. One that is used from its source folder counts file by file."""
        local = {key.removesuffix(".*") for key in self._by_name if key.endswith(".*")}
        names = frozenset(name for name in self._imports - local if name.isidentifier())
        if not names:
            return
        for python in self._pythons():
            for name, path in self._around.locate(python, names).items():
                if packages.is_installed_copy(path):
                    self._around.packages[name] = path
                    self._usage.add(Thing("package", name), Link.INDIRECT)
                    continue
                files = [path]
                if os.path.basename(path) == "__init__.py":
                    files = self._around.files_under(os.path.dirname(path))
                for file in (os.path.relpath(file, self._base) for file in files):
                    if file.endswith(".py") or not self._around.is_for_people(file):
                        self._usage.add(Thing("file", file), Link.INDIRECT)

    def _pythons(self) -> list[str]:
        """Those that are named by a path or are in a virtualenv; or else those on PATH."""
        found = sorted(thing for thing in self._usage.links if packages.PYTHON.fullmatch(os.path.basename(thing.name)))
        by_path = [str(self._base / thing.name) for thing in found if thing.kind == "file"]
        return by_path or [thing.name for thing in found if thing.kind == "program"]

    def _follow_revisions(self) -> None:
        if "git" not in self._usage.names:
            return
        for folder in self._folders:
            found = self._around.resolve(self._base / folder, frozenset(["HEAD", *self._usage.names]))
            if found.keys() - {"HEAD"} and "HEAD" not in self._usage.names:
                found = {word: found[word] for word in found if word != "HEAD"}
            for word, resolved in found.items():
                thing = Thing("revision", f"{folder}\n{word}")
                self._around.revisions[thing.name] = resolved
                self._usage.add(thing, Link.NAMED if word in self._words else Link.INDIRECT)
