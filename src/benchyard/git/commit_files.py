"""The files of a commit and of its submodules, straight from git's objects.

`git archive` would leave out what is marked `export-ignore`, and a checkout would run hooks and filters.
"""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchyard.errors import InputError
from benchyard.git.repository import Repository

LINK_MODE = "120000"
EXECUTABLE_MODE = "100755"
SUBMODULE_MODE = "160000"
WITHOUT_SUBMODULES = "If the runs do not need it, add `submodules: false` beside `git`."


@dataclass(frozen=True)
class TreeEntry:
    """A file, a link or a submodule, as `git ls-tree` lists it."""

    mode: str
    object_id: str
    path: str


@dataclass(frozen=True)
class TreePart:
    """The commit of a repository whose files go into one folder of a tree."""

    repository: Repository
    commit: str
    folder: str = ""  # empty for the top, and else with a slash at its end

    def entries(self, *options: str) -> Iterator[TreeEntry]:
        listing = self.repository.output("ls-tree", "-r", "-z", "--full-tree", *options, self.commit)
        for line in os.fsdecode(listing).split("\0")[:-1]:
            fields, _, path = line.partition("\t")
            mode, _, object_id = fields.split()
            yield TreeEntry(mode, object_id, path)


class Submodules:
    """Finds the repositories that hold the commits of submodules. It fetches nothing."""

    def __init__(self, top: Repository) -> None:
        self._top = top
        # Most commits of a range have the same commits of their submodules.
        self._parts_within = functools.cache(self._find_parts)

    def parts(self, commit: str) -> list[TreePart]:
        """The commit itself, and its submodules to any depth. Raises InputError for one that is not here."""
        return self._with_submodules(TreePart(self._top, commit))

    def _with_submodules(self, part: TreePart) -> list[TreePart]:
        parts = [part]
        names = _submodule_names(part)
        if not names:
            return parts
        for entry in part.entries("-d"):
            # One that `.gitmodules` does not list stays an empty folder, as in any clone.
            if entry.mode == SUBMODULE_MODE and entry.path in names:
                folder = f"{part.folder}{entry.path}/"
                parts += self._parts_within(part.repository, names[entry.path], folder, entry.object_id)
        return parts

    def _find_parts(self, parent: Repository, name: str, folder: str, commit: str) -> list[TreePart]:
        for candidate in self._candidates(parent, name, folder):
            if candidate.has(f"{commit}^{{tree}}"):
                return self._with_submodules(TreePart(candidate, commit, folder))
        path = folder.removesuffix("/")
        advice = "Get it with `git submodule update --init --recursive`, and then `git fetch` in it."
        raise InputError(
            f"the commit {commit[:12]} of the submodule {path} is not in this clone. {advice} {WITHOUT_SUBMODULES}",
            self._top.place,
        )

    def _candidates(self, parent: Repository, name: str, folder: str) -> Iterator[Repository]:
        """Git keeps a submodule's objects under its name, also after it was moved or removed."""
        place = self._top.place
        if ".." not in Path(name).parts:
            for option in ("--git-dir", "--git-common-dir"):
                git_dir = parent.path(option) / "modules" / name.lstrip("/")
                if git_dir.is_dir():
                    yield Repository(git_dir, place, is_git_dir=True)
        checked_out = self._top.folder / folder
        if (checked_out / ".git").exists():
            yield Repository(checked_out, place)


def _submodule_names(part: TreePart) -> dict[str, str]:
    """The name of each submodule in the commit's `.gitmodules`, by its path; but none with `update = none`."""
    reply = part.repository.attempt("config", "-z", "--blob", f"{part.commit}:.gitmodules", "--list")
    settings = {}
    for line in os.fsdecode(reply.stdout).split("\0"):
        key, _, value = line.partition("\n")
        settings[key] = value
    names = {}
    for key, path in settings.items():
        if key.startswith("submodule.") and key.endswith(".path"):
            name = key.removeprefix("submodule.").removesuffix(".path")
            if settings.get(f"submodule.{name}.update") != "none":
                names[path] = name
    return names
