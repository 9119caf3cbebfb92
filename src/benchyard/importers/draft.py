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
    """The campaign file that an importer writes, line by line."""

    source: Path  # the other tool's file
    folder: Path  # where the campaign will be kept
    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was not carried over, or has to be checked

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
    """Text that stays as it is in a setting that expands placeholders."""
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
    for number, item in enumerate(words):
        if number and len(lines[-1]) + len(item) > _WIDTH:
            lines[-1] = lines[-1].rstrip()
            lines.append(" " * (indent + 4))
        lines[-1] += item + ", "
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
            together = zip(*(columns[other] for other in varying), strict=True)
            lines += listing(", ".join(varying), [row(words) for words in together])
    return lines


def union(products: Sequence[Sequence[str]], indent: int) -> list[str]:
    """The body of `params` or of a case: one product, or a list of them."""
    if len(products) == 1:
        return [" " * indent + line for line in products[0]]
    body = []
    for lines in products:
        for position, line in enumerate(lines):
            marker = "- " if position == 0 else "  "
            body.append(" " * indent + marker + line)
    return body
