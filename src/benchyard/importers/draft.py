"""A campaign file in the making, and YAML that keeps users' text as text."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchyard.campaign import document
from benchyard.errors import InputError, Place
from benchyard.text import values
from benchyard.text.encoding import read_text

MAX_SOURCE_BYTES = 1 << 20
_WIDTH = 116
_PLAIN = re.compile(r"(?:[A-Za-z0-9_/]|\.+/|--?[A-Za-z])(?:[A-Za-z0-9_./+=@-]|:(?=[A-Za-z0-9_/]))*")


@dataclass
class Draft:
    """`folder` is where the campaign will be kept. `notes` tell what was not carried over, or has to be checked."""

    source: Path
    folder: Path
    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, *lines: str) -> None:
        self.lines += lines

    def note(self, text: str, place: Place | None = None) -> None:
        self.notes.append(f"{place._replace(column=0)}: {text}" if place else text)

    def path(self, path: Path) -> str:
        """As the campaign must name it."""
        relative = os.path.relpath(path.parent.resolve() / path.name, self.folder.resolve())
        if not document.is_unicode(relative):
            raise InputError(f"the name {relative!a} is not UTF-8. Rename it.")
        return relative

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def read_source(path: Path) -> str:
    return read_text(document.read_bytes(path, MAX_SOURCE_BYTES), str(path))


def quoted(text: str) -> str:
    if text.isprintable():
        return json.dumps(text, ensure_ascii=False) if "'" in text else f"'{text}'"
    escaped = (char if char.isprintable() and char not in '"\\' else f"\\U{ord(char):08x}" for char in text)
    return f'"{"".join(escaped)}"'


def word(value: str | int) -> str:
    """A parameter's value, which is never expanded. Text that looks like a number or a boolean stays text."""
    if not isinstance(value, str):
        return values.spell(value)
    plain = _PLAIN.fullmatch(value) and type(values.read(value)) is str and value.lower() != "null"
    return value if plain else quoted(value)


def inert(text: str) -> str:
    """For a setting that expands placeholders."""
    return text.replace("${{", "${{ '${{' }}")


def setting(text: str) -> str:
    return word(inert(text))


def comment(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)


def row(words: Iterable[str]) -> str:
    return f"[{', '.join(words)}]"


def listing(key: str, words: Sequence[str], indent: int = 0, brackets: str = "[]") -> list[str]:
    """`key: [words]`, folded between words."""
    lines = [f"{' ' * indent}{key}: {brackets[0]}"]
    for number, each in enumerate(words):
        if number and len(lines[-1]) + len(each) > _WIDTH:
            lines[-1] = lines[-1].rstrip()
            lines.append(" " * (indent + 4))
        lines[-1] += each + ", "
    lines[-1] = lines[-1].removesuffix(", ") + brackets[1]
    return lines


def entry(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of `params` for names that vary together. A name with one value throughout stands alone."""
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    varying = [name for name, column in columns.items() if len(set(column)) > 1]
    lines = []
    for name, column in columns.items():
        if name not in varying:
            lines.append(f"{name}: {column[0]}")
        elif len(varying) == 1:
            lines += listing(name, column)
        elif name == varying[0]:
            lines += listing(", ".join(varying), list(map(row, zip(*map(columns.__getitem__, varying), strict=True))))
    return lines


def union(products: Sequence[Sequence[str]], indent: int) -> list[str]:
    """The body of `params` or of a case: one product, or a list of them."""
    if len(products) == 1:
        return [" " * indent + line for line in products[0]]
    return [" " * indent + ("  " if at else "- ") + line for lines in products for at, line in enumerate(lines)]
