"""`parsers`: ready-made metrics and patterns, from the YAML files beside this one or from the user's own."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

import yaml

from benchyard.campaign import document, keys
from benchyard.campaign.document import ListNode, MapNode, items_of
from benchyard.campaign.field_types import check_keys
from benchyard.errors import InputError, Place, unknown
from benchyard.model.plan import Metric

_HERE = Path(__file__).parent
_PATTERNS = ("pass_patterns", "fail_patterns")
_KEYS = {key: keys.POINT_FIELDS[key] for key in ("metrics", *_PATTERNS)}


def applied(task: MapNode, base: Path, sources: dict[Path, bytes]) -> MapNode:
    """The task with its parsers' rules before its own. Of metrics with one name the last wins; patterns add up."""
    if "parsers" not in task.entries:
        return task
    place = task.entries["parsers"].place
    merged = MapNode(task.place, {}, {})
    for name in dict.fromkeys(keys.POINT_FIELDS["parsers"][0].read(task.entries["parsers"], "parsers")):
        if name.lower().endswith((".yaml", ".yml")):
            path = base / os.path.expanduser(name)
            if path not in sources:
                sources[path] = document.read_bytes(path, document.MAX_FILE_BYTES, place)
            merged = _added(merged, _read(sources[path], name))
        else:
            merged = _added(merged, _placed_at(place, _built_in(name.lower(), place)))
    return _added(merged, task)


def _added(base: MapNode, top: MapNode) -> MapNode:
    merged = document.merge(base, top)
    for key in _PATTERNS:
        if key in base.entries and key in top.entries:
            patterns = items_of(base.entries[key]) + items_of(top.entries[key])
            merged.entries[key] = ListNode(top.entries[key].place, patterns)
    return merged


@functools.cache
def metrics_of(name: str) -> Mapping[str, Metric]:
    """A known parser's metrics, by their names. Empty for any other name."""
    if name not in known():
        return {}
    rules = yaml.safe_load(known()[name].read_bytes())["metrics"]
    return {metric: Metric(metric, **rule) for metric, rule in rules.items()}


@functools.cache
def known() -> Mapping[str, Path]:
    return {path.stem: path for path in _HERE.glob("*.yaml")}


def _built_in(name: str, place: Place) -> MapNode:
    paths = known()
    if name not in paths:
        raise InputError(f"{unknown('parser', name, paths)} For one of your own, name its .yaml file.", place)
    return _read(paths[name].read_bytes(), str(paths[name]))


def _placed_at(place: Place, parser: MapNode) -> MapNode:
    """A clash of names is to be mended in the campaign, so errors point there."""
    metrics = parser.entries["metrics"]
    assert isinstance(metrics, MapNode)
    moved = MapNode(place, metrics.entries, dict.fromkeys(metrics.keys, place))
    return MapNode(place, {**parser.entries, "metrics": moved}, parser.keys)


@functools.lru_cache(maxsize=64)
def _read(data: bytes, name: str) -> MapNode:
    node = document.parse(data, name)
    if not isinstance(node, MapNode):
        advice = "Write a mapping with `metrics`, `pass_patterns` or `fail_patterns`."
        raise InputError(f"this is not a parser. {advice}", node.place if node else Place(name))
    check_keys(node, _KEYS)
    keys.TASK.read(node, "parser")
    return node
