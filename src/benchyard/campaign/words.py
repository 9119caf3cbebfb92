"""The words of a task's commands, from which `reuse` learns what files and programs its runs use.

This is no shell parser. It needs only to find every word that may be a name, and may find too many.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from benchyard.agent.protocol import services

# What is known of a word is a mark before it: `gzip a > b` gives COMMAND + "gzip", "gzip", "a" and WRITTEN + "b".
# A word is a string, and not an object with fields, since the planner splits a task's commands only once and then
# formats each point's values into the words. The marks are control characters, with which no real name begins.
COMMAND = "\1"  # the first word of a command
WRITTEN = "\2"  # a file that the command writes
ASSIGNED = "\3"  # a variable that the task sets
ELSEWHERE = "\4"  # it stands only in commands that work in a folder which the host names, such as `rev.dir`

_SCRIPT_KEYS = ("run", "setup", "teardown", "host_setup", "activate", "wrap")
_MOST_TEMPLATE_CHARACTERS = 1 << 16
_TOKEN = re.compile(
    r"""
    (?P<comment>(?<![^\s;])\#[^\n]*)
    | (?P<other_stream>\d*[<>]&[\d-]*)
    | (?P<redirect>[\d&]?>>?\|?)
    | (?P<separator>[;&|(`\n])
    | (?P<word>(?:'[^']*'|"[^"]*"|\\\n|[^\s'"`;&|<>()])+)
    """,
    re.VERBOSE,
)
_PIECE = re.compile(r"""[^\s'"`;&|<>()=,]+""")
_FILE_NAME = re.compile(r"[\w./~+-]{2,}")
_QUOTES = re.compile(r"""['"]|\\\n""")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
_BEFORE_A_COMMAND = frozenset(["if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec"])
_SHELL = re.compile(r"(.*/)?(ba|da|z|k)?sh")
_SCRIPT_OPTION = re.compile(r"-[a-z]*c")
_CHANGE_TO_HOST_FOLDER = re.compile(r"""\b(cd|pushd)\s+["']?\0""")
_OUTPUT_OPTION = re.compile(r"-o|of|--?(out|output|log)(-?(file|dir|path))?")


def words_of(order: Mapping[str, Any], is_on_revisions: bool) -> set[str]:
    """The words of one point's expanded settings."""
    found: set[str] = set()
    for key in _SCRIPT_KEYS:
        found |= _words(order.get(key, ""))
    if is_on_revisions:
        # A revision's files have the same names as those beside the campaign, and must not be taken for them.
        elsewhere = found - _words_in_campaign_folder(order)
        found.update(ELSEWHERE + word for word in elsewhere if not word.startswith((COMMAND, WRITTEN, ASSIGNED)))
    for name, value in order.get("env", {}).items():
        found.add(ASSIGNED + name)
        found.update(_PIECE.findall(value), value.split(":"))
    for text in order.get("templates", {}).values():
        found.update(_FILE_NAME.findall(text[:_MOST_TEMPLATE_CHARACTERS]))
    found.update(order.get(key, "") for key in ("venv", "workdir"))
    found.add(order.get("container", {}).get("image", ""))
    if service := order.get("service"):
        found |= words_of(service, is_on_revisions)
        found |= _words(service.get("ready", {}).get("command", ""))
        found.update(ASSIGNED + name for name in services.VARIABLES)
    return found - {""}


def _words(command: str | Iterable[str]) -> set[str]:
    return script_words(command) if isinstance(command, str) else _command_words(command)


def _words_in_campaign_folder(order: Mapping[str, Any]) -> set[str]:
    """Those that come before a `cd` to a folder which the host names, unless `workdir` is such a folder."""
    keys = ("host_setup", "activate") if order.get("workdir", "").startswith("\0") else _SCRIPT_KEYS
    found: set[str] = set()
    for key in keys:
        command = order.get(key, "")
        if isinstance(command, str) and (change := _CHANGE_TO_HOST_FOLDER.search(command)):
            command = command[: change.start()]
        found |= _words(command)
    return found


def script_words(script: str) -> set[str]:
    """The words of all the commands in a shell script, with their marks."""
    found: set[str] = set()
    command: list[str] = []
    redirected = False
    for token in _TOKEN.finditer(script):
        if token["separator"]:
            found |= _command_words(command)
            command = []
        elif token["word"] and redirected:
            found.add(WRITTEN + _QUOTES.sub("", token["word"]))
        elif token["word"]:
            command.append(_QUOTES.sub("", token["word"]))
        redirected = bool(token["redirect"])
    return found | _command_words(command)


def _command_words(command: Iterable[str]) -> set[str]:
    found: set[str] = set()
    program = ""
    previous = ""
    for word in command:
        option, equals, value = word.partition("=")
        if not program and _ASSIGNMENT.match(word):
            found.add(ASSIGNED + option)
            found.update(_PIECE.findall(value), value.split(":"))
        elif not program:
            if word not in _BEFORE_A_COMMAND:
                program = word
                found.update([COMMAND + word, word])
        elif program in ("tee", "touch") or _OUTPUT_OPTION.fullmatch(previous):
            found.add(WRITTEN + word)
        elif _SHELL.fullmatch(program) and _SCRIPT_OPTION.fullmatch(previous):
            found |= script_words(word)
        elif equals and _OUTPUT_OPTION.fullmatch(option):
            found.add(WRITTEN + value)
        else:
            found.add(word)
            found.update(_PIECE.findall(word))  # as in `--input=data` and `ssh host './app 1'`
            if program == "export":
                found.update(value.split(":"))
        previous = word
    return found - {""}


def marked(words: Iterable[str], mark: str) -> set[str]:
    """The words that bear this mark, without it."""
    return {word[1:] for word in words if word.startswith(mark)}
