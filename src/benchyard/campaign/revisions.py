"""Git revisions as the values of a parameter, such as `{git: [main, HEAD]}` and `{git: main~20..main}`."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode, items_of
from benchyard.campaign.field_types import Fixed, check_keys
from benchyard.errors import InputError, Place
from benchyard.git.commit_files import Submodules, TreePart
from benchyard.git.repository import Commit, Repository, is_range
from benchyard.git.trees import CommitSource, Trees, WorkTreeSource
from benchyard.model.plan import Revision
from benchyard.text import quantities

WORK_TREE = "worktree"
MAX_REVISIONS = 1000


def is_git_entry(node: Node) -> bool:
    return isinstance(node, MapNode) and "git" in node.entries


def with_revisions(entry: Node, chosen: Node) -> Node:
    """What --set makes of a parameter. Other values of a git parameter are revisions of the same repository."""
    if not isinstance(entry, MapNode) or not is_git_entry(entry):
        return chosen
    given = chosen if isinstance(chosen, MapNode) else MapNode(chosen.place, {"git": chosen}, {"git": chosen.place})
    return MapNode(given.place, entry.entries | given.entries, entry.keys | given.keys)


def git_entries(params: Node | None) -> Iterator[tuple[str, MapNode]]:
    """The name and the entry of each git parameter in a task's `params`, with no revision resolved."""
    if isinstance(params, ListNode):
        for item in params.items:
            yield from git_entries(item)
    elif isinstance(params, MapNode):
        for name, node in params.entries.items():
            if isinstance(node, MapNode) and is_git_entry(node):
                yield name, node
            elif isinstance(node, MapNode) and isinstance(cases := node.entries.get("cases"), MapNode):
                for below in cases.entries.values():
                    yield from git_entries(below)


def repository_of(entry: MapNode, base: Path) -> Repository:
    check_keys(entry, dict.fromkeys(("git", "repo", "submodules")))
    folder = base
    if "repo" in entry.entries:
        folder = base / os.path.expanduser(Fixed().read(entry.entries["repo"], "repo"))
    return Repository.around(folder, entry.place)


@dataclass(frozen=True)
class _RevisionSource:
    """Where revisions are looked up."""

    top: Path  # of the repository
    with_submodules: bool


class RevisionReader:
    """Resolves the git parameters of one planning. Each name is resolved once, so all tasks get the same commit."""

    def __init__(self, base: Path, campaign_files: Collection[Path]) -> None:
        self.trees = Trees()
        # By their top folders.
        self.repositories: dict[Path, Repository] = {}
        self._base = base
        self._campaign_files = campaign_files
        self._submodules: dict[Path, Submodules] = {}
        self._resolved: dict[tuple[_RevisionSource, str], dict[str, Revision]] = {}
        # By the name of the tree.
        self._origins: dict[str, _RevisionSource] = {}

    def read(self, name: str, entry: MapNode) -> list[tuple[str, Revision]]:
        """Each value of the parameter, with its revision."""
        repository = repository_of(entry, self._base)
        self.repositories.setdefault(repository.folder, repository)
        with_submodules = True
        if "submodules" in entry.entries:
            with_submodules = Fixed(quantities.boolean).read(entry.entries["submodules"], "submodules")
        origin = _RevisionSource(repository.folder, with_submodules)
        items = items_of(entry.entries["git"])
        advice = "Give it revisions or a range, as in {git: [main, HEAD]} or {git: main~20..main}."
        if not items:
            raise InputError(f'the parameter "{name}" has no revision. {advice}', entry.place)
        found: list[tuple[str, Revision]] = []
        for item in items:
            if not isinstance(item, ScalarNode) or item.is_null:
                raise InputError(f'a value of "{name}" is no revision. {advice}', item.place)
            if (origin, item.text) not in self._resolved:
                self._resolved[origin, item.text] = self._resolve(origin, item.text, item.place)
            found += self._resolved[origin, item.text].items()
            if max(len(found), len(items)) > MAX_REVISIONS:
                raise InputError(f"a parameter is limited to {MAX_REVISIONS:,} revisions. Give it fewer.", entry.place)
        return found

    def locate_files(self, revision: Revision) -> None:
        """Find all that the revision's tree is made of, so that a missing submodule is told before the first run."""
        if revision.tree in self.trees.sources:
            return
        origin = self._origins[revision.tree]
        repository = self.repositories[origin.top]
        parts = [TreePart(repository, revision.commit)]
        if origin.with_submodules:
            parts = self._submodules.setdefault(origin.top, Submodules(repository)).parts(revision.commit)
        self.trees.sources[revision.tree] = CommitSource(parts)

    def read_file(self, revision: Revision, path: str, most_bytes: int) -> bytes | None:
        """The start of one of the revision's files. None if it has no such file."""
        self.locate_files(revision)
        return self.trees.read(revision.tree, path, most_bytes)

    def _resolve(self, origin: _RevisionSource, text: str, place: Place) -> dict[str, Revision]:
        repository = self.repositories[origin.top]
        if text == WORK_TREE:
            return {text: self._work_tree(origin, place)}
        if not is_range(text):
            return {text: self._revision(origin, repository.commit(text, place), in_range=False)}
        commits = repository.first_parents(text, place, MAX_REVISIONS)
        return {commit.short_id: self._revision(origin, commit, in_range=True) for commit in commits}

    def _revision(self, origin: _RevisionSource, commit: Commit, in_range: bool) -> Revision:
        tree = commit.id if origin.with_submodules else f"{commit.id}-without-submodules"
        self._origins[tree] = origin
        return Revision(commit.id, commit.subject, commit.time, tree, in_range)

    def _work_tree(self, origin: _RevisionSource, place: Place) -> Revision:
        from benchyard.git import work_tree

        repository = self.repositories[origin.top]
        head = repository.commit("HEAD", place)
        entries = work_tree.list_files(repository, origin.with_submodules)
        tree = f"{WORK_TREE}-{work_tree.content_digest(origin.top, entries, self._campaign_files)}"
        self.trees.sources[tree] = WorkTreeSource(origin.top, entries)
        # Commands may name a cache after `rev.commit`, so it must not be that of HEAD.
        return Revision(f"{head.id}-{tree}", f"the work tree, on {head.short_id}", head.time, tree)
