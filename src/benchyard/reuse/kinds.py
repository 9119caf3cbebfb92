"""Sorts files and programs into kinds, which tell how likely it is that a change to one changes a result."""

import os
import re
from enum import Enum
from pathlib import Path


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These programs read only the files that their arguments name, and start no other program.
PLAIN_TOOLS = _names(
    ": . [ [[ ]] } break case cd continue done echo esac exit export false fi for kill local printf pwd read return "
    "set shift source test trap true ulimit umask unset wait "
    "awk b2sum base64 basename bc bzip2 cat chmod cksum cmp cp cut date dd df diff dirname du expr git grep gunzip "
    "gzip head hostname id ln ls lz4 md5sum mkdir mkfifo mktemp mv nproc od paste pigz printenv rm rmdir sed seq "
    "sha1sum sha256sum sha512sum shuf sleep sort stat sync tail tar tee touch tr uname uniq unzip wc xz yes zip zstd"
)
# Those of them that may write any file among their arguments.
WRITING_TOOLS = _names("awk cp dd git gunzip ln mv sed tar unzip zip")
# These run the script that their arguments name, which can be read in turn.
INTERPRETER = re.compile(r"(python|pypy|perl|ruby|lua|node|julia|Rscript|tclsh|bash|dash|zsh|ksh|sh)[\d.]*")
# With one of these among its words, a campaign may well write code and programs into its own folder.
CODE_WRITERS = _names("make cmake ninja meson cargo bazel mvn gradle checkout switch patch")

_SCRIPTS = _names(".sh .bash .zsh .py .pl .pm .rb .r .jl .js .mjs .ts .tcl .lua .awk .mk .cmake .m")
_SOURCES = _names(".c .cc .cpp .cxx .cu .h .hh .hpp .cuh .f .f90 .rs .go .java .v .sv .svh .vhd .pyx")
_SETTINGS = _names(".yaml .yml .json .toml .ini .cfg .conf")
_DOCUMENTS = _names(
    ".md .markdown .rst .org .adoc .tex .bib .doc .docx .odt .ppt .pptx .odp .xlsx .ods .ipynb .html .htm "
    ".png .jpg .jpeg .gif .svg .pdf .eps .ps .gp .gnuplot .log .out .err .bak .orig .swp .tmp .pid"
)
_NOTES_NAME = re.compile(
    r"(?<![a-z])(read_?me|notes?|todo|ideas?|journal|diary|changelog|licen[cs]e|authors|logs?|summary)(?![a-z])",
    re.IGNORECASE,
)
_PLOT_NAME = re.compile(
    r"(?<![a-z])(plot(s|ting)?|charts?|fig(ure)?s?|analy[sz](e|is)|reports?|docs?|paper)(?![a-z])", re.IGNORECASE
)
_HEAD_BYTES = 400
# How benchyard's own files begin: exports, summaries, a campaign or its sites, and a script that runs a campaign.
_EXPORT = re.compile(rb'\A[\s\[{"]*(id|task)"?[,:].*?\bsite\b|<testsuites', re.DOTALL)
_TABLE = re.compile(rb"\bpassed\b.*\n[- ]+\n")
_CAMPAIGN = re.compile(rb"^(run|tasks|sites|provider):", re.MULTILINE)
_DRIVER = re.compile(rb"\b(import|from) (\w+, *)*benchyard\b")
# By suffix: the pattern to look for, and in how many bytes at the start.
_OF_BENCHYARD = {
    **dict.fromkeys([".csv", ".json", ".jsonl", ".xml"], (_EXPORT, _HEAD_BYTES)),
    **dict.fromkeys([".yaml", ".yml"], (_CAMPAIGN, 1 << 16)),
    ".txt": (_TABLE, 1 << 10),
    ".py": (_DRIVER, 1 << 12),
}


class FileKind(Enum):
    """What a file holds."""

    SCRIPT = "script"
    SOURCE = "source code that is compiled"
    SETTINGS = "a settings file, which may name other files"
    PROGRAM = "a compiled program or library"
    DATA = "data"

    @property
    def is_code(self) -> bool:
        return self in (FileKind.SCRIPT, FileKind.SOURCE, FileKind.PROGRAM)


def head(path: Path, size: int = _HEAD_BYTES) -> bytes:
    """The start of a file, or nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def kind_of(path: Path) -> FileKind:
    suffix = path.suffix.lower()
    if suffix in _SCRIPTS or path.name.lower() == "makefile":
        return FileKind.SCRIPT
    if suffix in _SOURCES:
        return FileKind.SOURCE
    if suffix in _SETTINGS:
        return FileKind.SETTINGS
    start = head(path)
    if start.startswith(b"#!"):
        return FileKind.SCRIPT
    if start.startswith(b"\x7fELF") or suffix in (".jar", ".so", ".dylib"):
        return FileKind.PROGRAM
    if os.access(path, os.X_OK) and not suffix:
        return FileKind.PROGRAM if b"\0" in start else FileKind.SCRIPT
    return FileKind.DATA


def is_notes(name: str) -> bool:
    """Whether the name alone shows a file that is for people: notes, documents, logs, plots and what draws them."""
    stem, suffix = os.path.splitext(os.path.basename(name))
    if suffix.lower() in _DOCUMENTS or name.endswith("~") or _PLOT_NAME.search(name):
        return True
    return suffix.lower() in ("", ".txt") and bool(_NOTES_NAME.search(os.path.join(os.path.dirname(name), stem)))


def is_of_benchyard(path: Path) -> bool:
    """Whether it holds results, or describes or runs a campaign."""
    if path.suffix.lower() not in _OF_BENCHYARD:
        return False
    pattern, size = _OF_BENCHYARD[path.suffix.lower()]
    return bool(pattern.search(head(path, size)))
