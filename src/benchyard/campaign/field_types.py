"""The types of the values that keys take. One description checks a file and gives its JSON Schema.

Reading a node gives a tree of dicts, lists and leaves; `expand` turns that into plain data for one point.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode, items_of
from benchyard.errors import InputError, Place, shorten, unknown
from benchyard.text import regexes
from benchyard.text.expressions import Expression
from benchyard.text.placeholders import MAX_TEXT, Scope, Template
from benchyard.text.values import Lookup, Value, spell, to_json

Schema = dict[str, Any]
ANY_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
MAX_SCRIPT_BYTES = 100_000  # Linux refuses a single argument of 128 KiB
MAX_PATTERN_LENGTH = 10_000
MAX_WORDS = 100_000


class FieldType(Protocol):
    """Checks the value of a key, and describes it for editors."""

    def read(self, node: Node, key: str) -> Any: ...

    def schema(self) -> Schema: ...


def expect(node: Node, kind: type[Any], key: str) -> Any:
    if isinstance(node, ScalarNode) and node.is_null:
        raise InputError(f"`{key}` has no value. Give it one, or remove it.", node.place)
    if not isinstance(node, kind):
        wanted = {
            ScalarNode: "a single value",
            ListNode: "a list, as in [a, b]",
            MapNode: "a mapping, as in {name: value}",
        }
        advice = " Put text that begins with [ or { in quotes." if kind is ScalarNode else ""
        raise InputError(f"`{key}` must be {wanted[kind]}.{advice}", node.place)
    return node


def check_keys(table: MapNode, known: Mapping[str, object]) -> None:
    for name in table.entries:
        if name not in known:
            advice = " Put a space after the colon." if ":" in name else ""
            raise InputError(unknown("key", name, known) + advice, table.keys[name])


@dataclass(frozen=True, slots=True)
class Leaf:
    """One value of a setting, which may hold placeholders."""

    field_type: "Text"
    node: ScalarNode
    template: Template
    key: str

    def expand(self, scope: Scope) -> Any:
        try:
            return self.field_type.render(self, scope)
        except ValueError as error:
            raise InputError(f"`{self.key}`: {error}", self.node.place) from None

    def value(self, scope: Scope) -> Value:
        return self.template.value(scope) if self.template.placeholders else self.node.value


@dataclass(frozen=True)
class Text:
    """A single value, passed through `convert`, which raises ValueError if it is wrong."""

    convert: Callable[[Value], Any] = spell
    json: Schema = field(default_factory=lambda: ANY_SCALAR)

    def read(self, node: Node, key: str) -> Any:
        scalar = expect(node, ScalarNode, key)
        leaf = Leaf(self, scalar, Template(scalar.text, scalar.place), key)
        if not leaf.template.placeholders:
            leaf.expand({})
        return leaf

    def render(self, leaf: Leaf, scope: Scope) -> Any:
        return self.convert(leaf.value(scope))

    def schema(self) -> Schema:
        return self.json


class Fixed(Text):
    """A single value that is the same for every point."""

    def read(self, node: Node, key: str) -> Any:
        leaf = super().read(node, key)
        if leaf.template.placeholders:
            raise InputError(f"`{key}` cannot hold a placeholder.", node.place)
        return leaf.expand({})


class Script(Text):
    """Shell code, in which values are quoted."""

    def render(self, leaf: Leaf, scope: Scope) -> Any:
        script = leaf.template.script(scope) if leaf.template.placeholders else leaf.node.text
        if len(script) * 4 > MAX_SCRIPT_BYTES and len(script.encode()) > MAX_SCRIPT_BYTES:
            raise ValueError(f"a command is limited to {MAX_SCRIPT_BYTES:,} bytes. Move it to a file.")
        if not script.strip():
            raise ValueError("the command is empty.")
        return script


class Word(Text):
    """An item of a list, where a list value gives several items and a missing parameter gives none."""

    def render(self, leaf: Leaf, scope: Scope) -> Any:
        value = leaf.value(scope)
        if value is None:
            return ()
        if isinstance(value, tuple):
            return tuple(map(self.convert, value))
        return (self.convert(value),)


class Pattern(Text):
    """A regular expression, in which values match themselves."""

    def render(self, leaf: Leaf, scope: Scope) -> Any:
        pattern = leaf.template.escaped(scope, lambda value: re.escape(spell(value)))
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ValueError(f"a regular expression is limited to {MAX_PATTERN_LENGTH:,} characters.")
        if posix := re.search(r"\[:(alnum|alpha|blank|digit|lower|punct|space|upper|xdigit):\]", pattern):
            raise ValueError(rf"Python's regular expressions have no {posix[0]}. Write \d, \s, \w or a range like a-z.")
        try:
            with warnings.catch_warnings(action="ignore"):
                re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            advice = "Put a backslash before any of .*+?()[]{}| that is meant as text."
            raise ValueError(f"'{shorten(pattern)}' is not a regular expression: {error}. {advice}") from None
        if regexes.expanded_size(pattern) > regexes.MAX_EXPANDED_SIZE:
            problem = f"with its repetitions written out, it has over {regexes.MAX_EXPANDED_SIZE:,} parts"
            advice = "Write * in place of a large count, and nest fewer repetitions."
            raise ValueError(f"'{shorten(pattern)}' is too large: {problem}. {advice}")
        return pattern


class Formula:
    """An expression. It needs no ${{ }} around it, but may have one."""

    def read(self, node: Node, key: str) -> Any:
        text = expect(node, ScalarNode, key).text.strip()
        wrapped = re.fullmatch(r"\$\{\{((?:(?!\$\{\{).)*)\}\}", text, re.DOTALL)
        if not wrapped and "${{" in text:
            raise InputError(f"`{key}` is an expression already: write names without ${{{{ }}}}.", node.place)
        return Expression(wrapped[1] if wrapped else text, node.place)

    def schema(self) -> Schema:
        return ANY_SCALAR


@dataclass(frozen=True)
class ListOf:
    """A list. One item may stand without the brackets."""

    item: FieldType

    def read(self, node: Node, key: str) -> Any:
        return [self.item.read(item, key) for item in items_of(node)]

    def schema(self) -> Schema:
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema()]}


class Arguments(ListOf):
    """A program and its arguments, which CI files have taught people to take for a list of commands."""

    def read(self, node: Node, key: str) -> Any:
        first = node.items[0] if isinstance(node, ListNode) and node.items else None
        if isinstance(first, ScalarNode) and re.match(r"[\w.+-]+\s", first.text):
            advice = f'For several commands, write "{key}: |" with a line for each.'
            raise InputError(
                f"a list under `{key}` is one program and its arguments, an item each. {advice}", first.place
            )
        return super().read(node, key)


@dataclass(frozen=True)
class MapOf:
    """A mapping whose keys the user chooses. `check_name` raises ValueError for a bad one."""

    item: FieldType
    check_name: Callable[[str], object]

    def read(self, node: Node, key: str) -> Any:
        table = expect(node, MapNode, key)
        for name in table.entries:
            checked(self.check_name, name, table.keys[name])
        return {name: self.item.read(item, name) for name, item in table.entries.items()}

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": self.item.schema()}


@dataclass(frozen=True)
class Record:
    """A mapping with known keys, each with its type and its description."""

    fields: Mapping[str, tuple[FieldType, str]]

    def read(self, node: Node, key: str) -> Any:
        table = expect(node, MapNode, key)
        check_keys(table, self.fields)
        return {name: self.fields[name][0].read(item, name) for name, item in table.entries.items()}

    def schema(self) -> Schema:
        properties = {
            name: {**field_type.schema(), "description": text} for name, (field_type, text) in self.fields.items()
        }
        return {"type": "object", "properties": properties, "additionalProperties": False}


@dataclass(frozen=True)
class Either:
    """One type for a single value, another for a list or a mapping."""

    single: FieldType
    several: FieldType

    def read(self, node: Node, key: str) -> Any:
        if isinstance(node, ScalarNode):
            return self.single.read(node, key)
        return self.several.read(node, key)

    def schema(self) -> Schema:
        return {"anyOf": [self.single.schema(), self.several.schema()]}


@dataclass(frozen=True)
class Var:
    """A value or a list; or a mapping of those, which holds no placeholder."""

    plain: FieldType

    def read(self, node: Node, key: str) -> Any:
        if not isinstance(node, MapNode):
            return self.plain.read(node, key)
        trees = {name: self.plain.read(item, name) for name, item in node.entries.items()}
        if placeholder := next(placeholders(trees), None):
            raise InputError(
                f"`{key}` is a mapping, which cannot hold a placeholder. Use `overrides`.", placeholder.place
            )
        entries = expand(trees, {}).items()
        return Lookup({name: tuple(value) if isinstance(value, list) else value for name, value in entries})

    def schema(self) -> Schema:
        return {"anyOf": [self.plain.schema(), {"type": "object", "additionalProperties": self.plain.schema()}]}


@dataclass(frozen=True)
class Data:
    """Any mapping, as the plain data that another program will get."""

    def read(self, node: Node, key: str) -> Any:
        return self._plain(expect(node, MapNode, key), key)

    def _plain(self, node: Node, key: str) -> Any:
        if isinstance(node, MapNode):
            return {name: self._plain(item, name) for name, item in node.entries.items()}
        if isinstance(node, ListNode):
            return [self._plain(item, key) for item in node.items]
        return None if node.is_null else Fixed(to_json).read(node, key)

    def schema(self) -> Schema:
        return {"type": "object"}


@dataclass(frozen=True)
class Unread:
    """A node that another module reads."""

    json: Schema

    def read(self, node: Node, key: str) -> Any:
        return node

    def schema(self) -> Schema:
        return self.json


def one_of(*words: str) -> Text:
    def convert(value: Value) -> str:
        if spell(value).lower() not in words:
            raise ValueError(unknown("value", spell(value), words))
        return spell(value).lower()

    return Text(convert, {"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": r"\$\{\{"}]})


def checked(function: Callable[[Any], Any], argument: Any, place: Place) -> Any:
    """Call a function that raises ValueError for a wrong argument, and give that error its place."""
    try:
        return function(argument)
    except ValueError as error:
        raise InputError(str(error), place) from None


def expand(tree: Any, scope: Scope, *, identity: bool = False) -> Any:
    """A setting's value for one point; or, with `identity`, the form of it that goes into run ids."""
    if isinstance(tree, Leaf):
        if identity and isinstance(tree.field_type, Script):
            return tree.template.script_identity(scope).strip()
        return tree.expand(scope)
    if isinstance(tree, dict) and not isinstance(tree, Lookup):
        return {name: expand(item, scope, identity=identity) for name, item in tree.items()}
    if isinstance(tree, list):
        words: list[Any] = []
        size = 0
        for item in tree:
            value = expand(item, scope, identity=identity)
            if not isinstance(value, tuple):
                words.append(value)
                continue
            words += value
            size += sum(len(spell(word)) for word in value)
            if len(words) > MAX_WORDS or size > MAX_TEXT:
                limit = f"{MAX_WORDS:,} items or {MAX_TEXT >> 20} MiB"
                raise InputError(f"`{item.key}` grows past the limit of {limit}.", item.node.place)
        return words
    return tree.source if isinstance(tree, Expression) else tree


def placeholders(tree: Any) -> Iterator[Expression]:
    """Every placeholder in a setting."""
    if isinstance(tree, Leaf):
        yield from tree.template.placeholders
    for branch in _branches(tree):
        yield from placeholders(branch)


def expressions(tree: Any) -> Iterator[Expression]:
    """Every expression in a setting, whether in a placeholder or not."""
    if isinstance(tree, Expression):
        yield tree
    elif isinstance(tree, Leaf):
        yield from tree.template.placeholders
    for branch in _branches(tree):
        yield from expressions(branch)


def _branches(tree: Any) -> Iterable[Any]:
    if isinstance(tree, dict):
        return tree.values()
    return tree if isinstance(tree, list) else ()
