"""A batch script, for any scheduler: a campaign that runs it as it is, on a site of its own kind."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import Any

from benchyard.campaign import modules
from benchyard.campaign.batch_scripts import BatchScript
from benchyard.campaign.started_scripts import read_script
from benchyard.errors import InputError, Place
from benchyard.importers.draft import Draft, comment, inert, listing, quoted, read_source, setting
from benchyard.providers import registry

_MODULE_COMMAND = re.compile(r"^(?P<indent>[ \t]*)(?:module|ml)[ \t]+(?P<words>[^#\n]*)", re.MULTILINE)
_ONLY_SHOWING = ("list", "avail", "av", "show", "purge")
_SIZE_UNITS = (("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("B", 1))


def convert(draft: Draft) -> None:
    read_source(draft.source)  # refuses what cannot be read, or is too large
    start = Place(str(draft.source), 1)
    text = read_script(draft.source)
    if text is None:
        raise InputError("a shell cannot run this file. Save it with the encoding UTF-8.", start)
    demands = registry.read_script(BatchScript(text, start), None, {})
    draft.notes += demands.warnings
    if not demands.provider:
        titles = ", ".join(syntax.title for syntax in registry.script_syntaxes().values())
        problem = f"there is no directive here that would be read by one of: {titles}"
        raise InputError(f"{problem}. Most must stand before the first command.", Place(str(draft.source)))
    folder, name = posixpath.split(draft.path(draft.source))
    draft.add(f"# Runs {comment(name)}. Its directives are read again at each `run`, and today they ask for:")
    draft.add(f"#   resources: {{{comment(', '.join(_described(demands.resources)))}}}")
    if folder:
        draft.add(f"workdir: {setting(folder)}  # where it would be submitted from")
    draft.add(f"run: {quoted(inert(shlex.join([*_interpreter(text), f'./{name}'])))}")
    draft.add(*listing("inputs", [setting(posixpath.join(folder, name))]))
    _add_modules(draft, text)
    draft.add("", "site: cluster", "sites:", "  cluster:", f"    provider: {demands.provider}")
    draft.add("    # login: USER@HOST  # to submit from another machine")
    draft.note("add the files that the script reads to `inputs`, and what it prints to `metrics`.")
    draft.note("what the script prints goes to each run's log. Have it write other output to $BENCHYARD_RUN_DIR.")


def _interpreter(text: str) -> list[str]:
    """A scheduler needs no permission to execute a script, so many lack it."""
    first_line = text.partition("\n")[0]
    words = first_line.removeprefix("#!").split() if first_line.startswith("#!") else []
    if words and posixpath.basename(words[0]) == "env":
        words = [word for word in words[1:] if word != "-S"]
    return words or ["bash"]


def _described(resources: Mapping[str, Any]) -> list[str]:
    items = []
    for key, value in resources.items():
        if key == "memory":
            text = next(f"{value // size}{unit}" for unit, size in _SIZE_UNITS if not value % size)
        elif key == "walltime":
            text = f"{int(value) // 3600:02}:{int(value) // 60 % 60:02}:{int(value) % 60:02}"
        elif key == "options":
            text = f"[{', '.join(map(setting, value))}]"
        elif key == "licences":
            text = f"{{{', '.join(f'{name}: {count}' for name, count in value.items())}}}"
        else:
            text = "true" if value is True else str(value)
        items.append(f"{key}: {text}")
    return items


def _add_modules(draft: Draft, text: str) -> None:
    """With the key, the script finds `module` with no login shell. Plain loads are listed, so that they are watched."""
    commands = list(_MODULE_COMMAND.finditer(text))
    if not commands:
        return
    try:
        names = [name for command in commands for name in _loaded_by(command)]
    except ValueError:
        names = []
        draft.note("the script does more with `module` than load, so changes of its modules' versions go unnoticed.")
    draft.add(*listing("modules", [setting(name) for name in dict.fromkeys(names)]))


def _loaded_by(command: re.Match[str]) -> list[str]:
    """Raises ValueError for what a list of modules cannot say."""
    action, *names = command["words"].split() or ["list"]
    if action in _ONLY_SHOWING:
        return []
    if action not in ("load", "add") or command["indent"]:
        raise ValueError(action)
    return [modules.module_name(name) for name in names]
