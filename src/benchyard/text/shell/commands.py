"""Splits a script into its simple commands, well enough to tell which programs it starts. Nothing is expanded."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    (?P<ignored>\#[^\n]*|\\\n|\d*[<>]&[\d-]*)
    | <<-?[ \t]*['"\\]?(?P<delimiter>\w+)['"]?
    | (?P<redirect><<<|[\d&]?>>?\|?|<)
    | (?P<separator>[;&|()`\n])
    | (?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\[^\n]|[^\s'"`;&|<>()\\])+)
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.DOTALL)
_BEFORE_THE_PROGRAM = re.compile(r"if|then|elif|else|fi|while|until|do|done|esac|[!{}]|[A-Za-z_]\w*=.*", re.DOTALL)


class SimpleCommand(NamedTuple):
    """A program with its arguments, without their quotes."""

    words: Sequence[str]
    stdin: str | None = None  # the file after `<`
    depth: int = 0  # how many parentheses are open around it


def simple_commands(script: str) -> list[SimpleCommand]:
    """In the order in which they stand. The bodies of here-documents are left out."""
    commands = []
    words: list[str] = []
    stdin = None
    redirect = None
    delimiter = None
    depth = 0
    position = 0
    script += "\n"
    while token := _TOKEN.search(script, position):
        position = token.end()
        if token["word"]:
            word = _QUOTED.sub(_without_quotes, token["word"])
            if redirect == "<":
                stdin = word
            elif not redirect and (words or not _BEFORE_THE_PROGRAM.fullmatch(word)):
                words.append(word)
        elif separator := token["separator"]:
            if words:
                commands.append(SimpleCommand(words, stdin, depth))
            words = []
            stdin = None
            depth = max(0, depth + {"(": 1, ")": -1}.get(separator, 0))
            if separator == "\n" and delimiter:
                position = _after_here_document(script, position, delimiter)
                delimiter = None
        redirect = token["redirect"]
        delimiter = token["delimiter"] or delimiter
    return commands


def _without_quotes(quoted: re.Match[str]) -> str:
    return quoted[1] or quoted[2] or quoted[3] or ""


def _after_here_document(script: str, start: int, delimiter: str) -> int:
    """With no such line, the `<<` was a shift in arithmetic."""
    end = re.compile(rf"^\t*{delimiter}$", re.MULTILINE).search(script, start)
    return end.end() if end else start
