"""Finds what commands use, by reading them and the scripts that they lead to.

Nothing watches a run, so this costs a timed command nothing. Where the search meets a program that it cannot read,
such as a compiled one, it assumes that this may read any file nearby.
"""

import glob
import os
import re
from collections import deque
from collections.abc import Collection, Container
from pathlib import Path

from benchyard.campaign.words import ASSIGNED, COMMAND, ELSEWHERE, WRITTEN, marked, script_words
from benchyard.reuse import kinds, listing, packages, variables
from benchyard.reuse.code import Names, language_of, names_in, paths_in
from benchyard.reuse.kinds import FileKind
from benchyard.reuse.surroundings import FileIndex, Surroundings
from benchyard.reuse.usage import Dependency, Evidence, Usage

_MOST_FOLDERS = 20
_MOST_SCRIPTS = 500  # beyond these, the commands are taken to read anything
_MOST_SCRIPT_CHARACTERS = 4 << 20
_MOST_PATH_CHARACTERS = 1000
_OPTION_OR_NUMBER = re.compile(r"--?[\w-]+(=[^$]*)?|[\d.e+-]+(?<=\d)")
_BEFORE_A_PATH = re.compile(r"^(@|-[IL]|file://|\$\{?PWD\}?/)")


def find_usage(
    surroundings: Surroundings,
    words: Collection[str],
    repositories: Collection[Path] = (),
    numbers: Container[str] = (),
) -> Usage:
    """What commands use, given their `words` from `campaign.words`.

    `repositories` are the top folders of the git repositories whose revisions the commands work on.
    `numbers` has any further words that are whole numbers.
    """
    return _Search(surroundings, words, repositories, numbers).run()


def _possible_names(surroundings: Surroundings, words: Collection[str], numbers: Container[str]) -> set[str]:
    """A sweep may have a million numbers. They and options are not looked up, unless a file here has that name."""
    found = {word for word in words if word == "-m" or not _OPTION_OR_NUMBER.fullmatch(word)}
    files_here = surroundings.entries(".") | surroundings.removed
    found.update(name for name in files_here if name in words or name in numbers)
    return found


class _Search:
    """One search: it follows the words of commands to files and programs, and then reads each script that it found."""

    def __init__(
        self,
        surroundings: Surroundings,
        words: Collection[str],
        repositories: Collection[Path],
        numbers: Container[str],
    ) -> None:
        self._surroundings = surroundings
        self._repositories = repositories
        # Relative paths that are meant for a folder on the host, and so name no file here.
        self._elsewhere = {word for word in marked(words, ELSEWHERE) if not word.startswith(("/", "~", "$"))}
        self._base = surroundings.base
        self._words = _possible_names(surroundings, words, numbers)
        self._usage = Usage()
        self._folders = ["."]  # in which a relative path may start: the campaign's, then those that commands name
        self._index = FileIndex()  # the files that scripts may be naming
        self._has_listed_nearby = False
        self._queued: set[str] = set()  # every file that has ever been in `_unread`
        self._unread: deque[str] = deque()
        self._scripts_read = 0
        self._characters_read = 0
        self._listed_folders: set[str] = set()
        self._imports: set[str] = set()
        self._reads_anything = False  # whether something may read files that nothing names
        self._writes_anything = False  # whether something may write any file that it names
        self._read_by_code: set[str] = set()  # the names of files that code is seen to read
        self._otherwise_in_code: set[str] = set()  # those that it mentions in any other way

    def run(self) -> Usage:
        self._follow_commands()
        self._read_scripts()
        self._follow_imports()
        self._read_scripts()
        self._follow_revisions()
        for name in marked(self._words, ASSIGNED):  # a variable that the task sets is not inherited
            self._usage.dependencies.pop(Dependency("variable", name), None)
        if self._reads_anything:
            self._add_nearby_files()
        else:
            self._find_files_only_read()
        if self._repositories:
            self._drop_files_of_revisions()
        return self._usage

    def _add_nearby_files(self) -> None:
        self._list_nearby()
        names = self._index.names - self._surroundings.removed
        if not self._surroundings.is_own_folder("."):  # the other folders in a home folder are other projects
            names = {name for name in names if os.path.normpath(os.path.dirname(name)) in self._folders}
        for name in names:
            if not self._surroundings.is_for_people(name):
                self._usage.add(Dependency("file", name), Evidence.NEARBY)

    def _drop_files_of_revisions(self) -> None:
        """Forget the files of the work tree that runs are likely to get from their revisions instead.

        A file stays if a command names it or its folder, or if a named script leads to it and it lies beside that.
        """
        dependencies = self._usage.dependencies
        files = {dependency: evidence for dependency, evidence in dependencies.items() if dependency.kind == "file"}
        named = [dependency.name for dependency, evidence in files.items() if evidence is Evidence.NAMED]
        script_folders = {os.path.dirname(name) for name in named if self._surroundings.kind(name) is FileKind.SCRIPT}
        named_folders = tuple(f"{folder}/" for folder in self._folders[1:])
        base = self._base.resolve()
        for dependency, evidence in files.items():
            if evidence is Evidence.NAMED or (
                evidence is Evidence.INDIRECT and dependency.name.startswith(named_folders)
            ):
                continue
            is_beside_script = evidence is Evidence.INDIRECT and os.path.dirname(dependency.name) in script_folders
            if is_beside_script and not self._is_input_of_build(dependency.name):
                continue
            path = Path(os.path.normpath(base / dependency.name))
            if any(map(path.is_relative_to, self._repositories)):
                del dependencies[dependency]

    def _is_input_of_build(self, name: str) -> bool:
        return self._surroundings.kind(name) is FileKind.SOURCE or os.path.basename(name).lower() == "makefile"

    def _find_files_only_read(self) -> None:
        files = {dependency.name for dependency in self._usage.dependencies if dependency.kind == "file"}
        if self._writes_anything:
            read = self._read_by_code - self._otherwise_in_code
            files = {name for name in files if os.path.basename(name) in read}
        self._usage.only_read = files - self._usage.written

    def _follow_commands(self) -> None:
        usage = self._usage
        plain = sorted(word for word in self._words if not word.startswith((COMMAND, WRITTEN, ASSIGNED, ELSEWHERE)))
        usage.words = self._words.difference(plain)  # those with a mark always count
        for word in plain:
            path = None if word in self._elsewhere else _path(word.removesuffix("/bin/activate"))
            if path and os.path.isdir(os.path.join(self._base, path)) and self._add_folder(path):
                usage.words.add(word)
        for word in plain:
            if self._follow_word(word, Evidence.NAMED):
                usage.words.add(word)
        self._follow_shell(self._words, Evidence.NAMED)
        usage.names.update(plain)
        # Code may stand in the command itself, as after `python3 -c`, and `python3 -m` names a module.
        interpreters = [word for word in plain if kinds.INTERPRETER.fullmatch(os.path.basename(word))]
        if any(not word.endswith("sh") for word in interpreters):
            usage.words.update(word for word in plain if not word[0].isdigit())
            self._writes_anything = True
            self._follow_code(names_in("\n".join(plain), "command"), ".")
            if "-m" in self._words:
                self._imports.update(word.partition(".")[0] for word in plain if word[0].isalpha())
        if "git" in self._words:
            usage.words.update(plain)

    def _add_folder(self, folder: str) -> bool:
        """Note a folder that a command names. Returns False if it is known already, or is left out.

        Commands may work in it, find programs there, or read all of it.
        """
        if folder == "/" or folder in self._folders or len(self._folders) >= _MOST_FOLDERS:
            return False
        self._folders.append(folder)
        if self._surroundings.is_own_folder(folder):
            members = self._surroundings.files_under(folder)
            self._index.add(members)
            holds_the_campaign = self._base.resolve().is_relative_to((self._base / folder).resolve())
            if not holds_the_campaign:
                for name in self._surroundings.likely_inputs(members):
                    self._usage.add(Dependency("file", name), Evidence.INDIRECT)
        return True

    def _follow_word(self, word: str, evidence: Evidence) -> bool:
        """Add the variables, the program and the files that a word names. Returns whether there are any."""
        found = False
        if "$" in word:
            for name in variables.read_by(word):
                self._usage.add(Dependency("variable", name), Evidence.INDIRECT)
                found = True
        if word in self._surroundings.programs and self._surroundings.which(word):
            self._usage.add(Dependency("program", word), Evidence.INDIRECT)
            found = True
        for name in self._files_named(word):
            self._add_file(name, evidence)
            if glob.has_magic(word):
                self._usage.matched.add(name)
            found = True
        return found

    def _files_named(self, word: str) -> list[str]:
        path = _path(word)
        if not path or word in self._elsewhere:
            return []
        names = [os.path.normpath(os.path.join(folder, path)) for folder in self._folders]
        if "/" not in path:  # a program of a virtualenv, or of another such prefix
            names += [os.path.join(folder, "bin", path) for folder in self._folders[1:]]
        if glob.has_magic(path):
            names = [name for pattern in names for name in self._surroundings.glob(pattern)]
        return [name for name in names if self._surroundings.is_file(name)]

    def _add_file(self, name: str, evidence: Evidence) -> None:
        """Add a file, and queue it to be read in case it is a script."""
        if name in self._queued and evidence < Evidence.NAMED:
            return
        if evidence < Evidence.NAMED and (self._base / name).resolve() in self._surroundings.campaign_files:
            return
        self._usage.add(Dependency("file", name), evidence)
        if name not in self._queued:
            self._queued.add(name)
            self._unread.append(name)

    def _follow_shell(self, words: Collection[str], evidence: Evidence) -> None:
        """Note what these commands start and write."""
        for word in marked(words, WRITTEN):
            if path := _path(word):
                self._usage.written.update(os.path.normpath(os.path.join(folder, path)) for folder in self._folders)
        for word in marked(words, COMMAND):
            if word in kinds.WRITING_TOOLS:
                self._writes_anything = True
            if word not in kinds.PLAIN_TOOLS:
                self._follow_command(word, evidence)

    def _follow_command(self, word: str, evidence: Evidence) -> None:
        """Note what follows from starting the program that this word names."""
        is_on_path = Dependency("program", word) in self._usage.dependencies
        if is_on_path:
            self._usage.add(Dependency("program", word), evidence)
        if kinds.INTERPRETER.fullmatch(os.path.basename(word)):
            return  # its script is another word
        if "/" in word and self._files_named(word):
            return  # `_read_scripts` gets to it
        self._reads_anything = True
        if is_on_path:
            self._add_libraries(str(self._surroundings.which(word)))
        elif "/" in word and (path := _path(word)):
            self._usage.missing.update(os.path.normpath(os.path.join(folder, path)) for folder in self._folders)
        if word == "make":
            self._follow_word("[Mm]akefile", Evidence.INDIRECT)

    def _add_libraries(self, program: str) -> None:
        if self._surroundings.kind(program) is FileKind.PROGRAM:
            for library in self._surroundings.libraries(program):
                self._usage.add(Dependency("file", library), Evidence.INDIRECT)

    def _read_scripts(self) -> None:
        """Read the queued files, and those that they lead to."""
        while self._unread:
            name = self._unread.popleft()
            kind = self._surroundings.kind(name)
            program = os.path.basename(name)
            if kind is FileKind.DATA or program in kinds.PLAIN_TOOLS or kinds.INTERPRETER.fullmatch(program):
                continue
            is_at_limit = self._scripts_read >= _MOST_SCRIPTS or self._characters_read >= _MOST_SCRIPT_CHARACTERS
            if is_at_limit or (kind is FileKind.SCRIPT and name.startswith(listing.SYSTEM_FOLDERS)):
                self._reads_anything = True
                continue
            self._scripts_read += 1
            if kind is FileKind.PROGRAM:
                self._read_program(name)
            else:
                self._read_script(name, kind)

    def _read_program(self, name: str) -> None:
        """A compiled program may read anything. Of the files that look like notes, it reads those that it names."""
        self._reads_anything = True
        if self._usage.dependencies[Dependency("file", name)] is not Evidence.NAMED:
            return
        self._add_libraries(name)
        self._list_nearby()
        for path in paths_in(self._surroundings.text(name)):
            for named in self._index.by_name.get(os.path.basename(path), ()):
                if "." in path and self._surroundings.kind(named) is FileKind.DATA:
                    self._usage.add(Dependency("file", named), Evidence.NEARBY)

    def _read_script(self, name: str, kind: FileKind) -> None:
        text = self._surroundings.text(name)
        folder = os.path.dirname(name)
        self._characters_read += len(text)
        if folder.startswith(("/", "..")):
            self._list(folder)
        language = language_of(name, kind, text)
        names = self._surroundings.names(name, language)
        if language == "shell":
            words = script_words(text)
            for word in words:
                self._follow_word(word, Evidence.INDIRECT)
            self._follow_shell(words, Evidence.INDIRECT)
            self._usage.names.update(words)
        elif kind is FileKind.SCRIPT:
            self._writes_anything = True
            self._reads_anything |= names.starts_programs
            for word in names.programs - self._usage.names:
                self._follow_word(word, Evidence.INDIRECT)
            self._usage.names.update(names.programs)
        self._follow_code(names, folder)

    def _follow_code(self, names: Names, folder: str) -> None:
        """Add what some code in that folder names."""
        self._list_nearby()
        self._imports |= names.imports
        self._read_by_code |= names.read
        self._otherwise_in_code |= names.not_read
        for name in names.variables:
            self._usage.add(Dependency("variable", name), Evidence.INDIRECT)
        if names.goes_up:
            self._list_beside(folder, names.parts)
        if names.finds_files:
            self._reads_anything = True
            for listed in names.quoted_folders:
                for name in self._surroundings.likely_inputs(self._index.by_folder.get(listed, [])):
                    self._usage.add(Dependency("file", name), Evidence.INDIRECT)
                    self._usage.matched.add(name)
        self._follow_paths(names.paths)
        self._follow_parts_of_names(names)

    def _follow_paths(self, paths: Collection[str]) -> None:
        """Add the files at these paths. Code may work in any folder, so files of the same name count too."""
        for path in paths:
            whole = _path(path) if "/" in path else None
            if whole and self._surroundings.is_file(whole) and not kinds.is_notes(whole):
                self._add_file(whole, Evidence.INDIRECT)
            elif whole and whole.startswith(("/", "..")):
                self._list(whole)
        for path in paths:
            same_name = self._index.by_name.get(os.path.basename(path), [])
            same_ending = [name for name in same_name if f"/{name}".endswith("/" + path.lstrip("./"))]
            for name in same_ending or same_name:
                if not name.lower().endswith(".md"):  # code names those only in its messages
                    self._add_file(name, Evidence.INDIRECT)

    def _follow_parts_of_names(self, names: Names) -> None:
        """Add the files that are named by their folder, by the end of their name, or as a module."""
        index = self._index
        surroundings = self._surroundings
        in_folders = [name for folder in names.folders for name in index.by_folder.get(folder, ())]
        partly = [name for name in in_folders if not surroundings.kind(name).is_code]
        partly += [name for suffix in names.suffixes for name in index.by_suffix.get(suffix, ())]
        for name in partly:
            if not surroundings.is_for_people(name):
                self._usage.add(Dependency("file", name), Evidence.INDIRECT)
        for module in names.modules:
            for name in index.by_stem.get(module, ()):
                is_wanted = names.are_modules_sure or module in self._words or not surroundings.is_for_people(name)
                if is_wanted and surroundings.kind(name) is FileKind.SCRIPT:
                    self._add_file(name, Evidence.INDIRECT)
            for name in index.by_folder.get(module, ()):
                if os.path.basename(name) in ("__init__.py", "__main__.py"):
                    self._add_file(name, Evidence.INDIRECT)

    def _list(self, folder: str) -> None:
        """Add a folder's files to the index."""
        if folder not in self._listed_folders and not self._index.is_full:
            self._listed_folders.add(folder)
            if self._surroundings.is_own_folder(folder):
                self._index.add(self._surroundings.files_under(folder))

    def _list_beside(self, folder: str, names: Collection[str]) -> None:
        """List the folders beside `folder` that have one of these names, for code that looks above its own."""
        above = os.path.relpath(self._base / folder / "..", self._base)
        for name in self._surroundings.entries(above).intersection(names):
            self._list(os.path.relpath(self._base / above / name, self._base))

    def _list_nearby(self) -> None:
        if not self._has_listed_nearby:
            self._has_listed_nearby = True
            self._index.add(self._surroundings.nearby)

    def _follow_imports(self) -> None:
        """Add imported packages. An installed one is one dependency. One in its source folder counts file by file."""
        names = frozenset(name for name in self._imports if name.isidentifier() and name not in self._index.by_stem)
        if not names:
            return
        for python in self._pythons():
            for name, path in self._surroundings.locate(python, names).items():
                if packages.is_installed_copy(path):
                    self._surroundings.packages[name] = path
                    self._usage.add(Dependency("package", name), Evidence.INDIRECT)
                else:
                    self._add_package_source(path)

    def _add_package_source(self, first_file: str) -> None:
        paths = [first_file]
        if os.path.basename(first_file) == "__init__.py":
            paths = self._surroundings.files_under(os.path.dirname(first_file))
        for path in paths:
            name = os.path.relpath(path, self._base)
            if name.endswith(".py") or not self._surroundings.is_for_people(name):
                self._usage.add(Dependency("file", name), Evidence.INDIRECT)

    def _pythons(self) -> list[str]:
        """The interpreters that the commands use: those with a path or in a virtualenv, or else those on PATH."""
        found = sorted(
            dependency
            for dependency in self._usage.dependencies
            if packages.PYTHON.fullmatch(os.path.basename(dependency.name))
        )
        by_path = [str(self._base / dependency.name) for dependency in found if dependency.kind == "file"]
        return by_path or [dependency.name for dependency in found if dependency.kind == "program"]

    def _follow_revisions(self) -> None:
        """Add the revisions that commands give to git. Where they name none, git works on HEAD."""
        if "git" not in self._usage.names:
            return
        for folder in self._folders:
            found = self._surroundings.resolve(self._base / folder, frozenset(["HEAD", *self._usage.names]))
            if self._repositories:
                found = {word: found[word] for word in found if word in self._words}
            elif found.keys() - {"HEAD"} and "HEAD" not in self._usage.names:
                found = {word: found[word] for word in found if word != "HEAD"}
            for word, resolved in found.items():
                dependency = Dependency("revision", f"{folder}\n{word}")
                self._surroundings.revisions[dependency.name] = resolved
                self._usage.add(dependency, Evidence.NAMED if word in self._words else Evidence.INDIRECT)


def _path(word: str) -> str | None:
    """The path that a word spells, if it can be known here."""
    path = os.path.expanduser(os.path.expandvars(_BEFORE_A_PATH.sub("", word)))
    if not path or "$" in path or not path.isprintable() or len(path) > _MOST_PATH_CHARACTERS:
        return None
    return os.path.normpath(path)
