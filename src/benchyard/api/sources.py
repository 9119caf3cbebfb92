"""Opening several results as one, each under the name of its source."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence

from benchyard.analysis.data.view import ResultsView
from benchyard.api.defaults import or_only_results
from benchyard.api.opening import open_folder
from benchyard.errors import InputError, shorten
from benchyard.store.folder import Folder

log = logging.getLogger("benchyard")

PathLike = str | os.PathLike[str]


def open_arguments(
    arguments: Sequence[PathLike], open_one: Callable[[str], tuple[Folder, ResultsView]] = open_folder
) -> tuple[Folder, ResultsView]:
    """The results that a command is given, each as PATH or NAME=PATH. One PATH alone, or none, has no source."""
    if not arguments:
        return open_one(or_only_results(None))
    name, path = _split(os.fspath(arguments[0]))
    if len(arguments) == 1 and not name:
        return open_one(or_only_results(path))
    return open_named({name: or_only_results(path) for name, path in paths_by_name(arguments).items()})


def has_name(argument: str) -> bool:
    """Whether it is written as NAME=PATH."""
    name, _ = _split(argument)
    return bool(name)


def paths_by_name(arguments: Sequence[PathLike]) -> dict[str, str]:
    """A path with no name is its own."""
    paths: dict[str, str] = {}
    for argument in arguments:
        name, path = _split(os.fspath(argument))
        name = name or path
        if name in paths:
            advice = "Give each a name of its own, as in mine=results/c theirs=other/c."
            raise InputError(f'two results are called "{shorten(name)}". {advice}')
        paths[name] = path
    return paths


def open_named(paths: Mapping[str, PathLike]) -> tuple[Folder, ResultsView]:
    """The folder of the first, and a view of all."""
    from benchyard.analysis.data.sources import combine

    if not paths:
        raise InputError("no results are named. Give at least one path.")
    for name in paths:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise InputError(f"{name!a} cannot be the name of a source. Use printable text, as in mine=results/c.")
    folders, views = zip(*map(open_folder, paths.values()), strict=True)
    view = combine(dict(zip(paths, views, strict=True)))
    for note in view.renamings():
        log.warning(note)
    return folders[0], view


def _split(argument: str) -> tuple[str, str]:
    """The name, which may be empty, and the path. What exists as it is written is a path, though it may hold a `=`."""
    name, equals, path = argument.partition("=")
    exists = os.path.exists(argument) or os.path.exists(argument.rpartition("@")[0])
    if exists or not equals or not name or os.sep in name:
        return "", argument
    if not path:
        raise InputError(f"{argument} names no results. Write NAME=PATH, as in {name}=results/c.")
    return name, os.path.expanduser(path)  # not every shell expands a ~ after =
