"""YAML and Python data as a tree of nodes that keep their place and their spelling."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from benchyard.errors import InputError, Place, shorten
from benchyard.text import values
from benchyard.text.encoding import read_text

MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 50
MAX_NODES = 200_000


@dataclass(frozen=True, slots=True)
class ScalarNode:
    """A single value, as it was written."""

    place: Place
    text: str
    plain: bool = True  # written without quotes, so it may be a number or a boolean

    @property
    def value(self) -> values.Value:
        return values.read(self.text) if self.plain else self.text

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True, slots=True)
class ListNode:
    """A list."""

    place: Place
    items: list["Node"]


@dataclass(frozen=True, slots=True)
class MapNode:
    """A mapping."""

    place: Place
    entries: dict[str, "Node"]
    keys: dict[str, Place]  # where each key stands

    def without(self, *names: str) -> "MapNode":
        return MapNode(self.place, {name: node for name, node in self.entries.items() if name not in names}, self.keys)


Node: TypeAlias = ScalarNode | ListNode | MapNode


def items_of(node: Node) -> list[Node]:
    """The items of a list, which may be written without brackets if it has only one."""
    return node.items if isinstance(node, ListNode) else [node]


def merge(base: MapNode, top: MapNode) -> MapNode:
    """Mappings merge key by key, one level down; all else is replaced. But a metric's `expect` alone is added to it."""
    entries = dict(base.entries)
    for name, node in top.entries.items():
        below = entries.get(name)
        if isinstance(below, MapNode) and isinstance(node, MapNode):
            own = _with_metrics_below(node, below) if name == "metrics" else node.entries
            node = MapNode(node.place, below.entries | own, below.keys | node.keys)
        entries[name] = node
    return MapNode(top.place, entries, base.keys | top.keys)


def _with_metrics_below(metrics: MapNode, below: MapNode) -> dict[str, Node]:
    """The entries of `metrics`. One that has only `expect` gets the rest of its rule from `below`."""
    entries = dict(metrics.entries)
    for name, rule in metrics.entries.items():
        if not isinstance(rule, MapNode) or rule.entries.keys() != {"expect"}:
            continue
        earlier = below.entries.get(name)
        if isinstance(earlier, ScalarNode):
            earlier = MapNode(earlier.place, {"regex": earlier}, {"regex": earlier.place})
        if isinstance(earlier, MapNode):
            entries[name] = MapNode(rule.place, earlier.entries | rule.entries, earlier.keys | rule.keys)
    return entries


def read_bytes(path: Path, limit: int, place: Place | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.", place) from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB for such a file.", place)
    return data


def parse(source: bytes | str, name: str) -> Node | None:
    """The one document in `source`. YAML itself says how bytes are read: as UTF-8, or as UTF-16 with its mark."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _NodeBuilder(name).build(yaml.parse(source, loader))
    except (yaml.MarkedYAMLError, yaml.reader.ReaderError) as error:
        text = source if isinstance(source, str) else read_text(source, name)
        if isinstance(error, yaml.MarkedYAMLError):
            raise _syntax_error(error, text, name) from None
        for number, line in enumerate(text.split("\n"), 1):
            if _has_control_character(line):
                raise InputError("this line holds a control character. Remove it.", Place(name, number)) from None
        number = len(source[: error.position + 1].splitlines())
        raise InputError(
            "this is not UTF-8 text. Save the file with the encoding UTF-8.", Place(name, number)
        ) from None


def _has_control_character(text: str) -> bool:
    return bool(yaml.reader.Reader.NON_PRINTABLE.search(text))


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> InputError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    row = min(mark.line, len(lines) - 1) if mark else 0
    column = mark.column if mark else 0
    line = lines[row]
    context = error.context or ""
    if "nesting" in (error.problem or ""):
        advice = f"The limit is {MAX_DEPTH} levels."
    elif ("alias" in context or "anchor" in context) and re.search(r"[-:,\[] *[*&]$", line[:column]):
        advice = "Quote text that begins with * or &."
    elif "\t" in line[: column + 1]:
        advice = "YAML does not allow tabs here. Indent with spaces."
    elif any("\xa0" in near for near in lines[max(row - 1, 0) : row + 1]):
        advice = "There is a no-break space on this line or the one above. Type a plain space in its place."
    elif line.startswith("```"):
        advice = "Remove this Markdown fence."
    elif "flow" in context and "${{" in line:
        advice = 'Inside {...} and [...] a placeholder needs quotes, as in ["${{ n }}"].'
    elif "escape" in (error.problem or ""):
        advice = "Put text with backslashes in single quotes."
    elif error.context_mark and "quoted" in context:
        row = error.context_mark.line
        column = error.context_mark.column
        advice = "Close the quote that opens here."
    else:
        advice = 'Check the indentation. Text that holds ": " or begins with a quote or bracket goes under "key: |".'
    return InputError(f"this is not valid YAML: {error.problem}. {advice}", Place(name, row + 1, column + 1))


class _NodeBuilder:
    """Builds nodes from the parser's events, so that the limits hold before anything is expanded."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # each with its number of values, and its depth
        self._count = 0
        self._deepest = 0

    def build(self, events: Iterable[yaml.Event]) -> Node | None:
        self._events = iter(events)
        document = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if isinstance(node, ScalarNode) and node.is_null:
                    continue
                if document is not None:
                    raise InputError("a second YAML document starts here. Remove the `---` above it.", node.place)
                document = node
        return document

    def _node(self, event: Any, depth: int) -> Node:
        place = Place(self._name, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"no anchor &{event.anchor} ends before this. Quote text that begins with *.", place)
            node, size, height = self._anchors[event.anchor]
            self._grow(size, depth + height, place)
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise InputError(f"YAML tags such as {event.tag} are not used. Quote text that begins with !.", place)
        before = self._count
        outer_deepest = self._deepest
        self._deepest = depth
        self._grow(1, depth, place)
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(place, event.value, not event.style and not event.tag)
            if event.style in ("|", ">"):
                node = ScalarNode(Place(self._name, place.line + 1), event.value, plain=False)
        else:
            children = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(inner, depth + 1))
            node = ListNode(place, children) if isinstance(event, yaml.SequenceStartEvent) else _table(place, children)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._count - before, self._deepest - depth)
        self._deepest = max(self._deepest, outer_deepest)
        return node

    def _grow(self, size: int, depth: int, place: Place) -> None:
        self._count += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise InputError(f"the file nests deeper than the limit of {MAX_DEPTH} levels.", place)
        if self._count > MAX_NODES:
            advice = "Use ranges or `params_file` for long lists."
            raise InputError(f"the file has more than {MAX_NODES:,} values, counting aliases. {advice}", place)


def _scalar(place: Place, text: str, plain: bool) -> ScalarNode:
    if "\0" in text or not is_unicode(text):
        raise InputError("a value must be UTF-8 text with no NUL character.", place)
    return ScalarNode(place, text, plain)


def is_unicode(text: str) -> bool:
    """False for the stand-ins that Python makes of undecodable bytes in file names and arguments."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def _table(place: Place, children: list[Node]) -> MapNode:
    table = MapNode(place, {}, {})
    inherited = MapNode(place, {}, {})
    for name, node in zip(children[::2], children[1::2], strict=True):
        if not isinstance(name, ScalarNode):
            raise InputError("a key must be a word. A placeholder is written ${{ name }}.", name.place)
        if name.text in table.keys:
            first = table.keys[name.text].line
            raise InputError(f'"{shorten(name.text)}" already stands on line {first}. Keep one of them.', name.place)
        table.keys[name.text] = name.place
        if name.text != "<<" or not name.plain:
            table.entries[name.text] = node
            continue
        for source in items_of(node):
            if not isinstance(source, MapNode):
                raise InputError("`<<` takes a mapping, or a list of mappings.", name.place)
            for key, value in source.entries.items():
                inherited.entries.setdefault(key, value)
                inherited.keys.setdefault(key, source.keys[key])
    return MapNode(place, inherited.entries | table.entries, inherited.keys | table.keys)


def from_python(data: object, path: str, depth: int = 0) -> Node:
    """Nodes for keyword arguments. With no lines to point at, a place is a path of keys."""
    place = Place(path)
    if depth > MAX_DEPTH:
        raise InputError(f"the settings nest deeper than the limit of {MAX_DEPTH} levels.", Place(shorten(path)))
    if hasattr(data, "tolist"):
        data = data.tolist()  # NumPy's arrays and scalars
    if isinstance(data, Mapping):
        named = {_key(key): item for key, item in data.items()}
        if len(named) < len(data):
            raise InputError("two keys are spelt alike. Keep one of them.", place)
        entries = {
            _scalar(place, key, plain=True).text: from_python(item, f"{path}.{key}", depth + 1)
            for key, item in named.items()
        }
        return MapNode(place, entries, {key: node.place for key, node in entries.items()})
    if isinstance(data, list | tuple | range):
        if len(data[: MAX_NODES + 1]) > MAX_NODES:
            raise InputError(f"a list is limited to {MAX_NODES:,} values. Use {{from: ..., to: ...}}.", place)
        return ListNode(place, [from_python(item, path, depth + 1) for item in data])
    if isinstance(data, str | os.PathLike):
        return _scalar(place, os.fspath(data), plain=False)
    if data is None or isinstance(data, int | float):
        return ScalarNode(place, values.spell(data))
    raise InputError(f"a {type(data).__name__} cannot be a setting. Use text, numbers, lists and dicts.", place)


def _key(key: Any) -> str:
    return ", ".join(map(values.spell, key)) if isinstance(key, tuple) else values.spell(key)


def dump(node: Node) -> str:
    """YAML that reads back as the same nodes."""
    return str(yaml.serialize(_to_yaml(node), Dumper=yaml.BaseDumper, allow_unicode=True, width=math.inf))


def _to_yaml(node: Node) -> yaml.Node:
    if isinstance(node, ListNode):
        return yaml.SequenceNode("tag:yaml.org,2002:seq", [_to_yaml(item) for item in node.items])
    if isinstance(node, MapNode):
        pairs = [
            (_to_yaml(ScalarNode(node.place, key, plain=key != "<<")), _to_yaml(item))
            for key, item in node.entries.items()
        ]
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs)
    style: str | None
    if re.search("[\x85\u2028\u2029]", node.text):
        style = '"'  # anywhere else, YAML takes these for line ends
    elif node.plain:
        style = None
    else:
        style = "|" if "\n" in node.text else "'"
    return yaml.ScalarNode("tag:yaml.org,2002:str", node.text, style=style)
