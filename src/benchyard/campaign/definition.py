"""A campaign file and what it includes, merged into one table per task."""

import graphlib
import heapq
import os
import re
from dataclasses import dataclass
from pathlib import Path

from benchyard.campaign import document, keys
from benchyard.campaign.document import MapNode, Node, ScalarNode
from benchyard.campaign.field_types import check_keys, checked, expect
from benchyard.errors import InputError, Place, unknown

MAX_FILES = 100
MAX_TASKS = 10_000


@dataclass(frozen=True)
class Definition:
    """A campaign as it was written, before any point is expanded."""

    name: str
    seed: int
    base: Path  # the folder to which its paths are relative
    tasks: dict[str, MapNode]  # each after the tasks that it needs
    pinned: frozenset[str]  # the tasks with a `site` of their own
    sites: Node | None
    sources: dict[Path, bytes]  # the content of each file that was read, the campaign file first

    @property
    def has_search(self) -> bool:
        return any("search" in table.entries for table in self.tasks.values())


def from_file(path: Path) -> Definition:
    sources: dict[Path, bytes] = {}
    name = re.sub(r"[^\w.+ -]+", "_", path.stem[:50]).strip(". -+") or "campaign"
    return _define(_load(path, sources, (), None), name, path.absolute().parent, sources)


def from_table(table: MapNode, base: Path) -> Definition:
    """A campaign with no file of its own: the results folder gets one that is made from the table."""
    path = base / "campaign.yaml"
    while os.path.lexists(path):  # the table may include that file, or have it as an input
        path = path.with_stem(path.stem + "_")
    sources = {path: document.dump(table).encode()}
    return _define(_with_includes(table, base, sources, ()), "campaign", base, sources)


def _load(path: Path, sources: dict[Path, bytes], including: tuple[str, ...], place: Place | None) -> MapNode:
    if os.path.realpath(path) in including:
        raise InputError(f"{path} includes itself. Remove one of the includes.", place)
    data = document.read_bytes(path, document.MAX_FILE_BYTES, place)
    sources[path.absolute()] = data
    node = document.parse(data, str(path))
    if not isinstance(node, MapNode):
        advice = "A campaign is a mapping with at least `run: COMMAND`; `benchyard init` writes an example."
        raise InputError(f"this is not a campaign. {advice}", node.place if node else Place(str(path)))
    return _with_includes(node, path.parent, sources, (*including, os.path.realpath(path)))


def _with_includes(table: MapNode, folder: Path, sources: dict[Path, bytes], including: tuple[str, ...]) -> MapNode:
    check_keys(table, keys.CAMPAIGN.fields)
    merged = MapNode(table.place, {}, {})
    if node := table.entries.get("include"):
        for name in keys.CAMPAIGN_FIELDS["include"][0].read(node, "include"):
            path = folder / os.path.expanduser(name)
            if len(sources) >= MAX_FILES:
                raise InputError(f"a campaign may include {MAX_FILES} files at most.", node.place)
            if path.absolute() not in sources or os.path.realpath(path) in including:
                merged = _overlay(merged, _load(path, sources, including, node.place))
    return _overlay(merged, table.without("include"))


def _overlay(base: MapNode, top: MapNode) -> MapNode:
    """Like a merge, but a task or site that both have is merged too."""
    merged = document.merge(base, top)
    for key in ("tasks", "sites"):
        lower = base.entries.get(key)
        upper = top.entries.get(key)
        result = merged.entries.get(key)
        if isinstance(lower, MapNode) and isinstance(upper, MapNode) and isinstance(result, MapNode):
            for name, node in upper.entries.items():
                if isinstance(node, MapNode) and isinstance(below := lower.entries.get(name), MapNode):
                    result.entries[name] = document.merge(below, node)
    return merged


def _define(table: MapNode, name: str, base: Path, sources: dict[Path, bytes]) -> Definition:
    top = keys.CAMPAIGN.read(table, "campaign")
    name = top.get("name", name)
    defaults = table.without(*keys.CAMPAIGN_FIELDS)
    tasks = {name: defaults}
    pinned = set()
    if "tasks" in top:
        listed: MapNode = expect(top["tasks"], MapNode, "tasks")
        if not listed.entries:
            raise InputError("`tasks` is empty. Add a task, or remove the key.", listed.place)
        if len(listed.entries) > MAX_TASKS:
            raise InputError(f"a campaign is limited to {MAX_TASKS:,} tasks. Use `params` for the like.", listed.place)
        tasks = {}
        for task, node in listed.entries.items():
            place = listed.keys[task]
            own = (
                MapNode(place, {}, {}) if isinstance(node, ScalarNode) and node.is_null else expect(node, MapNode, task)
            )
            tasks[checked(keys.title, task, place)] = document.merge(defaults, MapNode(place, own.entries, own.keys))
            if "site" in own.entries:
                pinned.add(task)
    return Definition(name, top.get("seed", 0), base, _in_order(tasks), frozenset(pinned), top.get("sites"), sources)


def _in_order(tasks: dict[str, MapNode]) -> dict[str, MapNode]:
    graph: dict[str, list[str]] = {}
    for name, table in tasks.items():
        settings = keys.TASK.read(table, name)
        graph[name] = []
        for key in ("needs", "needs_any"):
            for needed in settings.get(key, ()):
                if needed not in tasks:
                    raise InputError(unknown("task", needed, tasks), table.entries[key].place)
                if needed in graph[name]:
                    raise InputError(f'"{needed}" is needed twice. Keep one.', table.entries[key].place)
                graph[name].append(needed)
    sorter = graphlib.TopologicalSorter(graph)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise InputError(f"tasks wait for each other: {' needs '.join(circle)}.", tasks[circle[0]].place) from None
    position = {name: index for index, name in enumerate(tasks)}
    ordered: dict[str, MapNode] = {}
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        _, name = heapq.heappop(ready)
        ordered[name] = tasks[name]
        sorter.done(name)
    return ordered
