"""Finds the batch scripts that a point's `run` starts, and has the providers say what they ask for."""

import functools
import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchyard.agent.rules.placeholders import CAMPAIGN_DIR, RUN_DIR_VARIABLE
from benchyard.agent.rules.unread_scripts import BINARY_PROBE_BYTES, VARIABLE
from benchyard.campaign import point_templates
from benchyard.campaign.batch_scripts import BatchScript, ScriptDemands
from benchyard.campaign.field_types import Leaf, placeholders
from benchyard.campaign.point_templates import MarkMattersError
from benchyard.campaign.revisions import RevisionReader
from benchyard.campaign.settings import TaskSettings
from benchyard.campaign.site_keys import ProviderRegistry
from benchyard.campaign.sweep import Row
from benchyard.errors import InputError, Place
from benchyard.model.plan import Revision
from benchyard.model.site import Site
from benchyard.text.placeholders import late
from benchyard.text.shell.commands import SimpleCommand, simple_commands

log = logging.getLogger("benchyard")

MAX_SCRIPT_BYTES = 1 << 20  # of a longer file, only this much is searched for directives
_SEARCHED_KEYS = ("run", "workdir", "env", "templates")
_RUN_DIR = late("run.dir")
_LATE_NAME = re.compile("\0([^\0:]*)[^\0]*\0")  # and how it is to be quoted
_IN_LATE_FOLDER = re.compile("\0([^\0]+)\\.dir\0(?:/([^\0]*))?")
_SHELL = re.compile(r"(ba|da|z|k|t?c)?sh")
_INTERPRETER = re.compile(r"source|\.|python[0-9.]*|perl|ruby|julia|Rscript")
# These start the command that follows their own options.
_WRAPPERS = frozenset(
    ["command", "env", "exec", "ionice", "nice", "nohup", "numactl", "perf", "stdbuf", "taskset", "time", "timeout"]
)
_WRAPPER_ARGUMENT = re.compile(r"[-0-9].*|\w+=.*|stat|record", re.DOTALL)
# What may follow a submission without waiting for its job.
_INSTANT_PROGRAMS = frozenset(["echo", "printf", "true", ":", "exit", "date"])


class _StartedScript(NamedTuple):
    """A script, and how the command came to it."""

    script: BatchScript
    folder: str  # in which it starts: absolute, or relative to the campaign's
    input: str | None = None  # its path, if it is a file that travels with the campaign


class _WorkingFolder(NamedTuple):
    """The folder in which a command starts."""

    path: str  # absolute, or relative to the campaign's. One that cannot be known here has a NUL in it
    route: tuple[str, ...] = ()  # the argument of each `cd` that leads there from `workdir`


class _File(NamedTuple):
    """A file that `run` starts."""

    path: str
    revision: Revision | None = None  # that has it. With none, it is on this machine


@dataclass(frozen=True)
class ScriptSettings:
    """What the batch script of a point changes in its settings."""

    place: Place
    resources: Mapping[str, Any] | None  # in place of the task's own. None if no script has directives
    env: Mapping[str, str]
    inputs: tuple[str, ...]

    def apply(self, order: dict[str, Any]) -> None:
        if self.resources:
            order["resources"] = self.resources
        order["env"] = {**self.env, **order.get("env", {})}

    def identity(self) -> list[Any]:
        """Its part in a run's id. The directives themselves are in a template, an input or `run`."""
        if self.resources is None:
            return []
        counted = {name: value for name, value in self.resources.items() if name not in ("walltime", "account")}
        return [["directives", sorted(counted.items())]]


class ScriptFinder:
    """Serves one planning. It reads each file once, so that every attempt gets what was planned."""

    def __init__(self, base: Path, git: RevisionReader, providers: ProviderRegistry) -> None:
        # The settings of the points whose `run` starts a file that could not be read.
        self.with_unread_files: set[TaskSettings] = set()
        self._base = base
        self._git = git
        self._providers = providers
        self._texts: dict[_File, str | None] = {}
        self._warnings: set[str] = set()
        self._may_start_script = functools.cache(self._outline_has_script)

    def settings_of(
        self,
        order: Mapping[str, Any],
        settings: TaskSettings,
        site: Site,
        revisions: Mapping[str, Revision],
        rows: Sequence[Row] | None = None,
    ) -> ScriptSettings | None:
        """None for a point that starts no batch script.

        An order with marks stands for the points in `rows`. It raises MarkMattersError if they differ in this.
        """
        if not self._may_start_script(settings):
            return None
        search = _ScriptSearch(self._text_of, self._providers, order, settings, revisions, rows)
        started = list(search.scripts())
        if search.unread:
            self.with_unread_files.add(settings)
        if not started:
            return None
        env: dict[str, str] = {}
        inputs = []
        leading: tuple[BatchScript, ScriptDemands] | None = None
        for script, folder, path in started:
            point_templates.require_unmarked(folder, *self._providers.batch_lines(script.text))
            demands = self._providers.read_script(script, site, order)
            self._warn_once(demands.warnings)
            env |= {**dict.fromkeys(demands.folder_variables, _on_host(folder, revisions)), **demands.env}
            if demands.provider and leading and leading[1].resources != demands.resources:
                problem = f"this script asks for other resources than {leading[0].start.source}, in the same `run`"
                raise InputError(f"{problem}. Give each a task of its own.", script.start)
            if demands.provider:
                leading = (script, demands)
            if demands.provider and path:
                inputs.append(path)
        if leading:
            return ScriptSettings(leading[0].start, leading[1].resources, env, tuple(inputs))
        return ScriptSettings(started[0].script.start, None, env, ()) if env else None

    def add_unread(self, order: dict[str, Any], settings: TaskSettings, revisions: Mapping[str, Revision]) -> None:
        """Tell the host of the files that planning could not read, unless the task has `resources` of its own."""
        if order.get("resources"):
            return
        search = _ScriptSearch(self._texts.get, self._providers, order, settings, revisions, None)
        list(search.scripts())
        if search.unread:
            order["unread_scripts"] = {"routes": list(search.unread), "prefixes": self._providers.directive_prefixes()}

    def _text_of(self, file: _File) -> str | None:
        """None if it cannot be read, and empty if it is no batch script."""
        if file not in self._texts:
            if file.revision:
                content = self._git.read_file(file.revision, file.path, MAX_SCRIPT_BYTES)
            else:
                content = _read_start(os.path.join(self._base, file.path))
            if content is None:
                self._texts[file] = None
            else:
                text = _script_text(content) or ""
                self._texts[file] = text if self._providers.batch_lines(text) else ""
        return self._texts[file]

    def _outline_has_script(self, settings: TaskSettings) -> bool:
        """Most tasks are seen to start none whatever their placeholders hold, which saves a search for each point."""
        if any(placeholder.raw for placeholder in placeholders(settings.tree["run"])):
            return True
        outline = {key: _outline(tree) for key, tree in settings.tree.items() if key in _SEARCHED_KEYS}
        search = _ScriptSearch(self._text_of, self._providers, outline, settings, {}, None)
        try:
            return any(search.scripts()) or bool(search.unread)
        except (MarkMattersError, InputError):
            return True

    def _warn_once(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._warnings:
                self._warnings.add(warning)
                log.warning(warning)


def _outline(tree: Any) -> Any:
    if isinstance(tree, Leaf):
        return tree.template.outline(point_templates.ANY_MARK)
    if isinstance(tree, dict):
        return {name: _outline(item) for name, item in tree.items()}
    return [_outline(item) for item in tree]


def read_script(path: str | Path) -> str | None:
    """None for a compiled program, and for what is no readable file."""
    content = _read_start(path)
    return None if content is None else _script_text(content)


def _read_start(path: str | Path) -> bytes | None:
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            head = file.read(BINARY_PROBE_BYTES)
            return head if b"\0" in head else head + file.read(MAX_SCRIPT_BYTES)
    except OSError:
        return None


def _script_text(content: bytes) -> str | None:
    return None if b"\0" in content[:BINARY_PROBE_BYTES] else content.decode("utf-8-sig", errors="replace")


def _in_revision(path: str, revisions: Mapping[str, Revision]) -> _File | None:
    match = _IN_LATE_FOLDER.fullmatch(path)
    return _File(match[2] or "", revisions[match[1]]) if match and match[1] in revisions else None


def _unquoted(word: str) -> str:
    """The word with its late names as plain text, rather than as shell code."""
    return _LATE_NAME.sub(lambda name: late(name[1]), word) if "\0" in word else word


def _on_host(folder: str, revisions: Mapping[str, Revision]) -> str:
    """Except for a revision's, a folder that only the host can name, such as run.dir, holds no inputs."""
    if _in_revision(folder, revisions):
        return folder
    if "\0" in folder or folder == ".":
        return late(CAMPAIGN_DIR)
    return posixpath.join(late(CAMPAIGN_DIR), folder)


def _is_wrapping(word: str, position: int) -> bool:
    return word.rpartition("/")[2] in _WRAPPERS or bool(position and _WRAPPER_ARGUMENT.fullmatch(word))


def _leads_on(word: str, position: int) -> bool:
    """Whether the search goes on to the words after this one."""
    name = word.rpartition("/")[2]
    return _is_wrapping(word, position) or bool(_SHELL.fullmatch(name) or _INTERPRETER.fullmatch(name))


class _ScriptSearch:
    """Follows the commands of one `run`. With no `rows`, a mark in the order may stand for anything."""

    def __init__(
        self,
        text_of: Callable[[_File], str | None],
        providers: ProviderRegistry,
        order: Mapping[str, Any],
        settings: TaskSettings,
        revisions: Mapping[str, Revision],
        rows: Sequence[Row] | None,
    ) -> None:
        # Once `scripts` has ended: the route to each file that could not be read, with the file as its last word.
        self.unread: dict[tuple[str, ...], None] = {}
        self._rows = rows
        self._text_of = text_of
        self._revisions = revisions
        self._providers = providers
        self._order = order
        self._settings = settings
        self._place = settings.table.entries["run"].place

    def scripts(self) -> Iterator[_StartedScript]:
        command = self._order["run"]
        folder = _WorkingFolder(self._joined(".", self._order.get("workdir", ".")))
        if isinstance(command, str):
            if self._providers.batch_lines(command):
                yield _StartedScript(BatchScript(command, self._place), folder.path)
            yield from self._in_commands(simple_commands(command), folder)
        else:
            yield from self._in_commands([SimpleCommand(command)], folder)

    def _in_commands(self, commands: Sequence[SimpleCommand], first_folder: _WorkingFolder) -> Iterator[_StartedScript]:
        folders = [first_folder]  # one for each subshell that has been entered
        last = None
        for command in commands:
            del folders[command.depth + 1 :]
            folders += folders[-1:] * (command.depth + 1 - len(folders))
            program, *arguments = command.words
            if program in ("cd", "pushd"):
                target = _unquoted(arguments[-1]) if arguments else "~"
                folders[-1] = _WorkingFolder(self._joined(folders[-1].path, target), (*folders[-1].route, target))
            else:
                yield from self._in_command(command, folders[-1])
            if program not in _INSTANT_PROGRAMS:
                last = command
        if last:
            for program in self._values_of(last.words[0]):
                self._providers.check_waits([program, *last.words[1:]], self._place)

    def _values_of(self, text: str) -> Iterable[str]:
        if self._rows and point_templates.is_marked(text):
            return point_templates.filled(text, self._rows)
        point_templates.require_unmarked(text)
        return [text]

    def _in_command(self, command: SimpleCommand, folder: _WorkingFolder) -> Iterator[_StartedScript]:
        previous = ""
        for position, word in enumerate(command.words):
            is_marked = point_templates.is_marked(word)
            if is_marked and any(_leads_on(value, position) for value in self._values_of(word)):
                point_templates.require_unmarked(word)
            name = posixpath.basename(word)
            if _is_wrapping(word, position):
                previous = word
                continue
            if _SHELL.fullmatch(name) or _INTERPRETER.fullmatch(name):
                yield from self._interpreted(name, command.words[position + 1 :], command.stdin, folder)
                return
            is_path = any("/" in value or "$" in value for value in self._values_of(word))
            if is_path and (started := self._script_at(folder, word)):
                yield started
                return
            if not previous.startswith("-"):  # or this word may have been the value of a wrapper's option
                return
            previous = word

    def _interpreted(
        self, name: str, arguments: Sequence[str], stdin: str | None, folder: _WorkingFolder
    ) -> Iterator[_StartedScript]:
        path = stdin
        previous = ""
        for word in arguments:
            if point_templates.is_marked(word) and any(value.startswith("-") for value in self._values_of(word)):
                point_templates.require_unmarked(word)
            if re.fullmatch("-[a-z]*c", previous):
                if _SHELL.fullmatch(name):
                    yield from self._in_commands(simple_commands(word), folder)
                return
            if previous in ("-m", "-e", "-E") and not _SHELL.fullmatch(name):
                return  # a module, or a program's own text
            is_option = word.startswith(("-", "+")) or re.fullmatch("[-+][a-z]*[oO]", previous)
            if not is_option:
                path = word
                break
            previous = word
        if path and (started := self._script_at(folder, path)):
            yield started

    def _script_at(self, folder: _WorkingFolder, word: str) -> _StartedScript | None:
        if point_templates.is_marked(folder.path + word):
            for joined in self._values_of(f"{folder.path}\n{word}"):
                own_folder, _, own_word = joined.partition("\n")
                if self._script_at(folder._replace(path=own_folder), own_word):
                    point_templates.require_unmarked(folder.path + word)
            return None
        word = _unquoted(word)
        started = self._file_at(self._joined(folder.path, word), folder.path)
        if not started and "$" in word:  # it may have stood in single quotes
            started = self._file_at(posixpath.normpath(posixpath.join(folder.path, word)), folder.path)
        if not started:
            self.unread[*folder.route, word] = None
        return started if started and started.script.text else None

    def _file_at(self, path: str, folder: str) -> _StartedScript | None:
        """None if it cannot be read. Its text is empty if it is no batch script."""
        point_templates.require_unmarked(path)
        if path.startswith(f"{_RUN_DIR}/"):
            return self._template(path.removeprefix(f"{_RUN_DIR}/"), folder)
        file = _in_revision(path, self._revisions) if "\0" in path else _File(path)
        text = self._text_of(file) if file else None
        if not file or text is None:
            return None
        if file.revision:
            label = file.revision.tree.partition("-")[0][:12]  # the commit, or `worktree`
            return _StartedScript(BatchScript(text, Place(f"{label}:{file.path}", 1)), folder)
        return _StartedScript(BatchScript(text, Place(path, 1)), folder, None if posixpath.isabs(path) else path)

    def _template(self, wanted: str, folder: str) -> _StartedScript | None:
        for name, text in self._order.get("templates", {}).items():
            if posixpath.normpath(name) == wanted:
                place = self._settings.tree["templates"][name].node.place
                return _StartedScript(BatchScript(text if self._providers.batch_lines(text) else "", place), folder)
        return None

    def _joined(self, folder: str, word: str) -> str:
        """A path that cannot be known here has a NUL in it."""
        path = re.sub(VARIABLE, self._value, word) if "$" in word else word
        if not path.startswith("\0"):
            path = posixpath.join(folder, path if "\0" in path else os.path.expanduser(path))
        normal = posixpath.normpath(path)
        return normal if normal.count("\0") == path.count("\0") else "\0"  # `..` has left an unknown folder

    def _value(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        known: dict[str, str] = {"PWD": ".", "HOME": "~", RUN_DIR_VARIABLE: _RUN_DIR, **self._order.get("env", {})}
        is_submit_folder = bool(self._providers.batch_lines(name))
        return known.get(name, "." if is_submit_folder else "\0")
