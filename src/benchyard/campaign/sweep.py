"""`params`: from entries to points. The size is known, and can be checked, before any point is made."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchyard.campaign import limits
from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode, items_of
from benchyard.campaign.field_types import Fixed, check_keys, checked, expect
from benchyard.campaign.keys import value_name
from benchyard.campaign.ranges import read_range
from benchyard.campaign.revisions import RevisionReader, is_git_entry, with_revisions
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import Revisions
from benchyard.text import values
from benchyard.text.values import Value

if TYPE_CHECKING:
    from benchyard.campaign.host_params import SiteHosts

MAX_POINTS = 2_000_000
MAX_PARAMETERS = 1000
Row = tuple[Value, ...]


@dataclass(frozen=True)
class Sweep:
    """Rows over `names`, with None for a parameter that a row lacks. `size` is at least their number."""

    names: tuple[str, ...]
    size: int
    rows: Callable[[], Sequence[Row]]
    place: Place
    characters: int = 0  # of the listed values in all rows; a range's numbers are short, and are not counted
    # What it is made of, for a search, which never lists it: other sweeps, or else the numbers of a range.
    factors: Sequence["Sweep"] = ()
    alternatives: Sequence["Sweep"] = ()
    number_at: Callable[[int], Value] | None = None

    def check_size(self) -> None:
        """Raise InputError if it is too large to list. The smallest part that is gets the blame."""
        for part in (*self.factors, *self.alternatives):
            part.check_size()
        if self.size > MAX_POINTS:
            size = f"{self.size:,}" if self.size < 10**15 else "far too many"
            advice = "Use fewer values, `cases` for the combinations that make sense, or `search`."
            raise InputError(f"this gives {size} points, past the limit of {MAX_POINTS:,}. {advice}", self.place)
        limits.check_values(self.size * len(self.names), self.characters, self.place)


def describe(names: Sequence[str], row: Row) -> str:
    """A point for a message, with long values cut short."""
    words = [values.label({name: value}) for name, value in zip(names, row, strict=True) if value is not None]
    return shorten(" ".join(shorten(word, 100) for word in words), 500)


def check_width(count: int, place: Place) -> None:
    if count > MAX_PARAMETERS:
        raise InputError(f"a task is limited to {MAX_PARAMETERS:,} parameters.", place)


def product(factors: Sequence[Sweep], place: Place) -> Sweep:
    check_width(sum(len(factor.names) for factor in factors), place)
    names: list[str] = []
    for factor in factors:
        for name in factor.names:
            if name in names:
                raise InputError(f'the parameter "{name}" is given twice for one point. Keep one.', factor.place)
            names.append(name)

    def rows() -> Sequence[Row]:
        return _crossed([factor.rows() for factor in factors])

    size = math.prod(factor.size for factor in factors)
    characters = sum(factor.characters * (size // factor.size) for factor in factors if factor.size)
    return Sweep(tuple(names), size, rows, place, characters, factors=factors)


def _crossed(factors: Sequence[Sequence[Row]]) -> Sequence[Row]:
    """Half by half, since adding one factor at a time would copy every row once for each."""
    if len(factors) < 2:
        return factors[0] if factors else [()]
    middle = len(factors) // 2
    tails = _crossed(factors[middle:])
    return [head + tail for head in _crossed(factors[:middle]) for tail in tails]


class SweepReader:
    """Reads `params`. `chosen` replaces entries, as --set does; the names that it was used for are added to `used`."""

    def __init__(
        self,
        glob: Callable[[str], list[str]],
        git: RevisionReader,
        chosen: Mapping[str, Node],
        warnings: list[str],
        site_hosts: Callable[[Place], "SiteHosts"],
    ) -> None:
        self._glob = glob
        self._git = git
        self._chosen = chosen
        self._warnings = warnings
        self.used: set[str] = set()
        self.revisions: Revisions = {}
        self._site_hosts = site_hosts
        self.host_params: list[str] = []

    def read(self, node: Node) -> Sweep:
        if isinstance(node, ListNode):
            if not node.items:
                raise InputError("`params` is an empty list. Give it entries, or remove it.", node.place)
            return self._union([self.read(expect(item, MapNode, "params")) for item in node.items], node.place)
        table = expect(node, MapNode, "params")
        check_width(len(table.entries), node.place)
        return product([self._entry(key, table.keys[key], item) for key, item in table.entries.items()], node.place)

    def listed(self, names: tuple[str, ...], rows: Sequence[Row], place: Place) -> Sweep:
        distinct = self._distinct(names, rows, place)
        characters = sum(map(len, map(values.spell, itertools.chain.from_iterable(distinct))))
        return Sweep(names, len(distinct), lambda: distinct, place, characters)

    def _distinct(self, names: tuple[str, ...], rows: Iterable[Row], place: Place) -> list[Row]:
        seen: dict[object, Row] = {}
        repeated = None
        for row in rows:
            key = tuple(map(values.key, row))
            if key in seen:
                repeated = row
            else:
                seen[key] = row
        if repeated is not None:
            point = describe(names, repeated)
            self._warnings.append(f"{place}: {point} is given more than once, and counts once. See `repeat`.")
        return list(seen.values())

    def _union(self, parts: Sequence[Sweep], place: Place, *, disjoint: bool = False) -> Sweep:
        names = tuple(dict.fromkeys(name for part in parts for name in part.names))
        check_width(len(names), place)

        def rows() -> list[Row]:
            result: list[Row] = []
            for part in parts:
                columns = [part.names.index(name) if name in part.names else None for name in names]
                result += (tuple(None if at is None else row[at] for at in columns) for row in part.rows())
            return result if disjoint else self._distinct(names, result, place)

        size = sum(part.size for part in parts)
        return Sweep(names, size, rows, place, sum(part.characters for part in parts), alternatives=parts)

    def _entry(self, key: str, place: Place, node: Node) -> Sweep:
        if ":" in key:
            raise InputError(f'"{shorten(key)}" is read as one word. Put a space after the colon.', place)
        names = tuple(checked(value_name, name.strip(), place) for name in key.split(","))
        if len(set(names)) < len(names):
            raise InputError(f"`{key}` names a parameter twice.", place)
        for given in (node, self._chosen.get(",".join(names))):
            if isinstance(given, MapNode) and "hosts" in given.entries:
                return self._hosts(names, given, place)
        cases = self._cases(node)
        if (joined := ",".join(names)) in self._chosen:
            self.used.add(joined)
            node = with_revisions(node, self._chosen[joined])
        elif cases is not None:
            node = ListNode(node.place, [ScalarNode(place, level) for level in cases])
        if len(names) > 1:
            return self.listed(names, _tied_rows(names, node), place)
        if not isinstance(node, MapNode):
            sweep = self.listed(names, [(value,) for value in _list(key, node)], place)
        elif is_git_entry(node):
            sweep = self.listed(names, [(value,) for value in self._revisions(names[0], node)], place)
        elif "glob" in node.entries:
            sweep = self.listed(names, [(path,) for path in self._paths(node)], place)
        else:
            numbers = read_range(node)
            sweep = Sweep(names, numbers.size, lambda: list(zip(numbers.listed())), place, number_at=numbers.number_at)
        if cases is None:
            return sweep
        sweep.check_size()
        branches = []
        for row in sweep.rows():
            below = cases.get(values.spell(row[0]))
            level = self.listed(names, [row], place)
            if below is None or (isinstance(below, ScalarNode) and below.is_null):
                branches.append(level)
            else:
                branches.append(product([level, self.read(below)], place))
        return self._union(branches, place, disjoint=True)

    def _hosts(self, names: tuple[str, ...], entry: MapNode, place: Place) -> Sweep:
        from benchyard.campaign import host_params

        joined = ",".join(names)
        if joined in self._chosen:
            self.used.add(joined)
        size, rows = host_params.read(names, entry, self._chosen.get(joined), self._site_hosts, MAX_POINTS)
        self.host_params += [name for name in names if name not in self.host_params]
        return Sweep(names, size, rows, place)

    def _cases(self, node: Node) -> dict[str, Node] | None:
        if not isinstance(node, MapNode) or "cases" not in node.entries:
            return None
        check_keys(node, {"cases": None})
        levels: MapNode = expect(node.entries["cases"], MapNode, "cases")
        return levels.entries

    def _revisions(self, name: str, node: MapNode) -> list[str]:
        found = self._git.read(name, node)
        known = self.revisions.setdefault(name, {})
        for value, revision in found:
            if known.setdefault(value, revision).tree != revision.tree:
                advice = "Give each repository a parameter of its own."
                raise InputError(f"{name}={value} stands for two different revisions. {advice}", node.place)
        return [value for value, _ in found]

    def _paths(self, node: MapNode) -> list[str]:
        check_keys(node, {"glob": None})
        pattern = Fixed().read(node.entries["glob"], "glob")
        if not (paths := self._glob(pattern)):
            raise InputError(f'no file matches "{pattern}". Paths are relative to the campaign file.', node.place)
        return paths


def _value(node: Node, name: str) -> Value:
    if isinstance(node, MapNode):
        advice = "Quote text that looks like a mapping; for a sub-sweep per value, use `cases`."
        raise InputError(f'a value of "{name}" is a mapping. {advice}', node.place)
    if isinstance(node, ListNode):
        return tuple(_value(expect(item, ScalarNode, name), name) for item in node.items)
    if node.plain and not node.text:
        raise InputError(f'a value of "{name}" is missing. For empty text, write "".', node.place)
    return node.value


def _list(name: str, node: ScalarNode | ListNode) -> list[Value]:
    is_empty = node.is_null if isinstance(node, ScalarNode) else not node.items
    if is_empty:
        raise InputError(f'the parameter "{name}" has no value. Give it one, or remove it.', node.place)
    return [_value(item, name) for item in items_of(node)]


def _tied_rows(names: tuple[str, ...], node: Node) -> list[Row]:
    """The values of parameters that vary together, as in `"a, b": [[1, 2], [3, 4]]`."""
    joined = ", ".join(names)
    problem = f"`{joined}` takes a list of rows with {len(names)} values each, as in [[{joined}], ...]."
    if not isinstance(node, ListNode) or not node.items:
        raise InputError(problem, node.place)
    rows = []
    for item in node.items:
        if not isinstance(item, ListNode) or len(item.items) != len(names):
            raise InputError(problem, item.place)
        rows.append(tuple(map(_value, item.items, names)))
    return rows
