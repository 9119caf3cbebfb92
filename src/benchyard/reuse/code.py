"""The names in a piece of code that may stand for files, folders, modules, programs and variables."""

import os
import re
from dataclasses import dataclass
from typing import Literal

from benchyard.reuse import packages, variables
from benchyard.reuse.kinds import FileKind

# `command` is code that stands in the campaign file, and `text` is source code or settings.
Language = Literal["command", "shell", "python", "other script", "text"]

# With one of these among its words, a script can read files that it does not name.
_FILE_FINDERS = frozenset(
    [
        *("glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "walk", "readdir", "readdirSync", "opendir"),
        *("importlib", "import_module", "__import__", "runpy", "hydra", "pytest", "unittest"),
    ]
)
_PROCESS_STARTERS = frozenset(
    ["subprocess", "system", "popen", "Popen", "spawn", "execv", "execvp", "execlp", "child_process"]
)
_PATH = re.compile(r"[\w./~+-]+")
_IDENTIFIER = re.compile(r"\w+")
_SHELL = re.compile(r"#!.*\b(ba|da|z|k)?sh\b")
_PYTHON = re.compile(r"#!.*\bpython")
_PYTHON_IMPORT = re.compile(r"\b(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]{0,5000}\)|[\w., \t]+)")
_PYTHON_MODULE = re.compile(r"""-m["', ]+([\w.]+)""")
_QUOTED = re.compile(r"""'[^'\n]*'|"[^"\n]*\"""")
_QUOTED_FOLDER = re.compile(r"""["'](?:[\w.]+/)*([\w-]+)(?:/\*[^"'\n]*|/)?["']""")
# The end of a file's name whose start is computed, as in f"data{n}.csv", name + ".csv" and *.csv.
_COMPUTED_NAME = re.compile(r"""(?:(?:[}*?]|%\w|\$\w|["'][_-])[\w-]*|["'])(\.[A-Za-z]\w*)(?=["'\s;)]|$)""")
# Code that reads a file, with the file's name.
_READING = re.compile(
    r"""\b(?:open|exists|isfile|load\w*|read\w*)\(\s*["']([^"'\n]+)["']"""
    r"""\s*(?:\)|,\s*(?:["']r[bt]?["']|encoding|newline))"""
    r"""|["']([^"'\n]+)["']\)\.(?:read_\w+|exists)\("""
)


@dataclass(frozen=True)
class Names:
    """What a piece of code may be naming."""

    paths: set[str]
    """Every word that could be a path."""
    parts: set[str]
    """All that stands between the slashes of those paths."""
    folders: set[str]
    """The parts that may be folders whose files are all read: the last two of each path that has no suffix."""
    quoted_folders: set[str]
    """The folders that make up a whole string, as in `listdir("data")` and `glob("data/*.csv")`."""
    suffixes: set[str]
    """Those of file names that are computed, as `.csv` is in `f"{name}.csv"`."""
    modules: set[str]
    """The words that may name another script, without its suffix."""
    are_modules_sure: bool
    """Whether `modules` come from import statements. Otherwise they may be any words of the code."""
    imports: set[str]
    """The top-level Python packages, apart from the standard library's."""
    programs: set[str]
    """The words that may name a program that it starts."""
    variables: set[str]
    read: set[str]
    """The names of the files that it is seen to read."""
    not_read: set[str]
    """The names of files that it mentions in any other way, and so may write."""
    finds_files: bool
    """Whether it can read files that it does not name, for example by listing a folder."""
    starts_programs: bool
    goes_up: bool
    """Whether it looks above its own folder."""


def language_of(name: str, kind: FileKind, text: str) -> Language:
    if name.endswith((".sh", ".bash")) or _SHELL.match(text):
        return "shell"
    if name.endswith(".py") or _PYTHON.match(text):
        return "python"
    return "other script" if kind is FileKind.SCRIPT else "text"


def paths_in(text: str) -> set[str]:
    return set(_PATH.findall(text))


def names_in(text: str, language: Language) -> Names:
    identifiers = set(_IDENTIFIER.findall(text))
    modules = set(_IDENTIFIER.findall(" ".join(_PYTHON_MODULE.findall(text))))
    if language == "python":
        # Python names a file only in a string, and a module only in an import.
        paths = paths_in(" ".join(_QUOTED.findall(text)))
        modules.update(_IDENTIFIER.findall(" ".join(map(" ".join, _PYTHON_IMPORT.findall(text)))))
    else:
        paths = paths_in(text)
    if language in ("command", "other script"):
        modules |= identifiers
    parts = {part for path in paths for part in path.split("/")}
    folders = {part for path in paths if "." not in os.path.basename(path) for part in path.split("/")[-2:]}
    starts_programs = not _PROCESS_STARTERS.isdisjoint(identifiers)
    programs = paths_in(text.partition("\n")[0]) if text.startswith("#!") else set()
    if starts_programs:
        programs |= paths
    return Names(
        paths=paths,
        parts=parts,
        folders=folders,
        quoted_folders=set(_QUOTED_FOLDER.findall(text)),
        suffixes=set(_COMPUTED_NAME.findall(text)),
        modules=modules,
        are_modules_sure=language == "python",
        imports=packages.imported(text),
        programs=programs,
        variables=variables.read_by(text),
        read={os.path.basename("".join(groups)) for groups in _READING.findall(text)},
        not_read={os.path.basename(path) for path in paths_in(_READING.sub("", text))},
        finds_files=not _FILE_FINDERS.isdisjoint(identifiers),
        starts_programs=starts_programs,
        goes_up=".." in parts or not identifiers.isdisjoint(["parent", "parents", "dirname"]),
    )
