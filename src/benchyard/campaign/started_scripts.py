"""Finds the batch scripts that a point's `run` starts, and has the providers say what they ask for."""

import functools
import logging
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchyard.agent.rules.placeholders import CAMPAIGN_DIR, RUN_DIR_VARIABLE
from benchyard.campaign import point_templates
from benchyard.campaign.batch_scripts import BatchScript, ScriptDemands
from benchyard.campaign.field_types import Leaf, placeholders
from benchyard.campaign.point_templates import MarkMattersError
from benchyard.campaign.settings import TaskSettings
from benchyard.campaign.site_keys import ProviderRegistry
from benchyard.campaign.sweep import Row
from benchyard.errors import InputError, Place
from benchyard.model.site import Site
from benchyard.text.placeholders import late
from benchyard.text.shell.commands import SimpleCommand, simple_commands

log = logging.getLogger("benchyard")

MAX_SCRIPT_BYTES = 1 << 20  # of a longer file, only this much is searched for directives
_BINARY_PROBE_BYTES = 1024
_SEARCHED_KEYS = ("run", "workdir", "env", "templates")
_RUN_DIR = late("run.dir")
_QUOTED_RUN_DIR = re.compile("\0run\\.dir(:[^\0]*)?\0")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_SHELL = re.compile(r"(ba|da|z|k|t?c)?sh")
_INTERPRETER = re.compile(r"source|\.|python[0-9.]*|perl|ruby|julia|Rscript")
# These start the command that follows their own options.
_WRAPPERS = frozenset(
    ["command", "env", "exec", "ionice", "nice", "nohup", "numactl", "perf", "stdbuf", "taskset", "time", "timeout"]
)
_WRAPPER_ARGUMENT = re.compile(r"[-0-9].*|\w+=.*|stat|record", re.DOTALL)
# What may follow a submission without waiting for its job.
_INSTANT_PROGRAMS = frozenset(["echo", "printf", "true", ":", "exit", "date"])


class _Started(NamedTuple):
    """A script, and how the command came to it."""

    script: BatchScript
    folder: str  # in which it starts: absolute, or relative to the campaign's
    input: str | None = None  # its path, if it is a file that travels with the campaign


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

    def __init__(self, base: Path, providers: ProviderRegistry) -> None:
        self._base = base
        self._providers = providers
        self._texts: dict[str, str | None] = {}
        self._warnings: set[str] = set()
        self._may_start_script = functools.cache(self._outline_has_script)

    def settings_of(
        self, order: Mapping[str, Any], settings: TaskSettings, site: Site, rows: Sequence[Row] | None = None
    ) -> ScriptSettings | None:
        """None for a point that starts no batch script.

        An order with marks stands for the points in `rows`. It raises MarkMattersError if they differ in this.
        """
        if not self._may_start_script(settings):
            return None
        started = list(_Search(self, self._providers, order, settings, rows).scripts())
        if not started:
            return None
        env: dict[str, str] = {}
        inputs = []
        leading: tuple[BatchScript, ScriptDemands] | None = None
        for script, folder, path in started:
            point_templates.require_unmarked(folder, *self._providers.batch_lines(script.text))
            demands = self._providers.read_script(script, site, order)
            self._warn_once(demands.warnings)
            env |= {**dict.fromkeys(demands.folder_variables, _on_host(folder)), **demands.env}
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

    def text_of(self, path: str) -> str | None:
        """The text of a file that may be a batch script, and otherwise None."""
        if path not in self._texts:
            text = read_script(os.path.join(self._base, path))
            self._texts[path] = text if text and self._providers.batch_lines(text) else None
        return self._texts[path]

    def _outline_has_script(self, settings: TaskSettings) -> bool:
        """Most tasks are seen to start none whatever their placeholders hold, which saves a search for each point."""
        if any(placeholder.raw for placeholder in placeholders(settings.tree["run"])):
            return True
        outline = {key: _outline(tree) for key, tree in settings.tree.items() if key in _SEARCHED_KEYS}
        try:
            return any(_Search(self, self._providers, outline, settings, None).scripts())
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
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            head = file.read(_BINARY_PROBE_BYTES)
            if b"\0" in head:
                return None
            return (head + file.read(MAX_SCRIPT_BYTES)).decode("utf-8-sig", errors="replace")
    except OSError:
        return None


def _on_host(folder: str) -> str:
    """A folder that only the host can name, such as run.dir, holds no inputs."""
    if "\0" in folder or folder == ".":
        return late(CAMPAIGN_DIR)
    return posixpath.join(late(CAMPAIGN_DIR), folder)


def _is_wrapping(word: str, position: int) -> bool:
    return word.rpartition("/")[2] in _WRAPPERS or bool(position and _WRAPPER_ARGUMENT.fullmatch(word))


def _leads_on(word: str, position: int) -> bool:
    """Whether the search goes on to the words after this one."""
    name = word.rpartition("/")[2]
    return _is_wrapping(word, position) or bool(_SHELL.fullmatch(name) or _INTERPRETER.fullmatch(name))


class _Search:
    """Follows the commands of one `run`. With no `rows`, a mark in the order may stand for anything."""

    def __init__(
        self,
        finder: ScriptFinder,
        providers: ProviderRegistry,
        order: Mapping[str, Any],
        settings: TaskSettings,
        rows: Sequence[Row] | None,
    ) -> None:
        self._rows = rows
        self._finder = finder
        self._providers = providers
        self._order = order
        self._settings = settings
        self._place = settings.table.entries["run"].place

    def scripts(self) -> Iterator[_Started]:
        command = self._order["run"]
        folder = self._joined(".", self._order.get("workdir", "."))
        if isinstance(command, str):
            if self._providers.batch_lines(command):
                yield _Started(BatchScript(command, self._place), folder)
            yield from self._in_commands(simple_commands(command), folder)
        else:
            yield from self._in_commands([SimpleCommand(command)], folder)

    def _in_commands(self, commands: Sequence[SimpleCommand], first_folder: str) -> Iterator[_Started]:
        folders = [first_folder]  # one for each subshell that has been entered
        last = None
        for command in commands:
            del folders[command.depth + 1 :]
            folders += folders[-1:] * (command.depth + 1 - len(folders))
            program, *arguments = command.words
            if program in ("cd", "pushd"):
                folders[-1] = self._joined(folders[-1], arguments[-1] if arguments else "~")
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

    def _in_command(self, command: SimpleCommand, folder: str) -> Iterator[_Started]:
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
            is_path = is_marked or "/" in word or "$" in word
            if is_path and (started := self._script_at(folder, word)):
                yield started
                return
            if not previous.startswith("-"):  # or this word may have been the value of a wrapper's option
                return
            previous = word

    def _interpreted(self, name: str, arguments: Sequence[str], stdin: str | None, folder: str) -> Iterator[_Started]:
        path = stdin
        previous = ""
        for word in arguments:
            if point_templates.is_marked(word) and any(value.startswith("-") for value in self._values_of(word)):
                point_templates.require_unmarked(word)
            if re.fullmatch("-[a-z]*c", previous):
                if _SHELL.fullmatch(name):
                    yield from self._in_commands(simple_commands(word), folder)
                return
            is_option = word.startswith(("-", "+")) or re.fullmatch("[-+][a-z]*[oO]", previous)
            if not is_option:
                path = word
                break
            previous = word
        if path and (started := self._script_at(folder, path)):
            yield started

    def _script_at(self, folder: str, word: str) -> _Started | None:
        if point_templates.is_marked(folder + word):
            for joined in self._values_of(f"{folder}\n{word}"):
                own_folder, _, own_word = joined.partition("\n")
                if self._script_at(own_folder, own_word):
                    point_templates.require_unmarked(folder + word)
            return None
        started = self._script_in(self._joined(folder, word), folder)
        if not started and "$" in word:  # it may have stood in single quotes
            return self._script_in(posixpath.normpath(posixpath.join(folder, word)), folder)
        return started

    def _script_in(self, path: str, folder: str) -> _Started | None:
        point_templates.require_unmarked(path)
        if path.startswith(f"{_RUN_DIR}/"):
            return self._template(path.removeprefix(f"{_RUN_DIR}/"), folder)
        text = None if "\0" in path else self._finder.text_of(path)
        if text is None:
            return None
        return _Started(BatchScript(text, Place(path, 1)), folder, None if posixpath.isabs(path) else path)

    def _template(self, wanted: str, folder: str) -> _Started | None:
        for name, text in self._order.get("templates", {}).items():
            if posixpath.normpath(name) == wanted and self._providers.batch_lines(text):
                return _Started(BatchScript(text, self._settings.tree["templates"][name].node.place), folder)
        return None

    def _joined(self, folder: str, word: str) -> str:
        """A path that cannot be known here has a NUL in it."""
        path = _VARIABLE.sub(self._value, word) if "$" in word else word
        path = _QUOTED_RUN_DIR.sub(_RUN_DIR, path) if "\0" in path else os.path.expanduser(path)
        return posixpath.normpath(path if path.startswith("\0") else posixpath.join(folder, path))

    def _value(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        known: dict[str, str] = {"PWD": ".", "HOME": "~", RUN_DIR_VARIABLE: _RUN_DIR, **self._order.get("env", {})}
        is_submit_folder = bool(self._providers.batch_lines(name))
        return known.get(name, "." if is_submit_folder else "\0")
