"""A script's directives, and what they ask for."""

import enum
import math
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from benchyard.errors import InputError, Place, shorten
from benchyard.text import quantities

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)(?:([KMGT])B?|(B))?", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:=(.*))?", re.DOTALL)


class Directive(NamedTuple):
    """One option of a script, or one item of an option's list."""

    name: str  # the same however it was spelt, such as --nodes or `-l walltime`
    value: str
    words: tuple[str, ...]  # as its scheduler's command line takes it
    place: Place

    def __str__(self) -> str:
        return f"`{shorten(shlex.join(self.words).replace(chr(0), ''))}`"

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self} {problem}", self.place)

    def count(self, text: str | None = None, least: int = 1) -> int:
        """Its value, or this part of it, as a whole number."""
        text = self.value if text is None else text
        if re.fullmatch(r"[0-9]*[-,][0-9,-]*", text):
            self.refuse("leaves the size open, so runs could not be compared. Give one number.")
        if not re.fullmatch("[0-9]{1,7}", text) or int(text) < least:
            self.refuse(f'needs a whole number from {least} on, not "{shorten(text)}". Variables are not expanded.')
        return int(text)

    def size(self, bare_unit_bytes: int, text: str | None = None) -> int:
        """Its value, or this part of it, in bytes."""
        text = self.value if text is None else text
        size = _SIZE.fullmatch(text)
        if not size:
            self.refuse(f'needs a size such as 4G, not "{shorten(text)}".')
        if size[2] or size[3]:
            return quantities.size(text) if len(size[1]) <= 12 else self.refuse("is too large.")
        return math.ceil(float(size[1]) * bare_unit_bytes)

    def seconds(self, units_s: Mapping[int, tuple[int, ...]], text: str | None = None) -> float:
        """A time of numbers between colons. `units_s` has the unit of each, by how many there are."""
        parts = (self.value if text is None else text).split(":")
        if len(parts) not in units_s or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
            self.refuse("is not a time that its scheduler would take. Write it like 01:30:00.")
        return float(sum(int(part) * unit_s for part, unit_s in zip(parts, units_s[len(parts)], strict=True)))


class Effect(enum.Enum):
    """What an option that is passed on does, and so what becomes of it where its scheduler does not get it."""

    SCHEDULING = enum.auto()  # it decides when a job starts, or what it may use up. Elsewhere it is dropped
    SIZE = enum.auto()  # it says in the scheduler's own way what `resources` say too. Elsewhere it is dropped
    UNKNOWN = enum.auto()  # it may change the result. Elsewhere it is refused


class Asked(NamedTuple):
    """A value, and the directive that gave it."""

    value: Any  # None if only the scheduler can work it out
    directive: Directive


class ScriptRequest:
    """Collects what a script asks for. `given` is the task's own `resources`, and `body` the script's commands."""

    def __init__(self, given: Mapping[str, Any], body: str) -> None:
        self.given = given
        self.body = body
        self.asked: dict[str, Asked] = {}  # by the keys of `resources`
        self.env: dict[str, Asked] = {}
        self.options: list[tuple[Directive, Effect]] = []

    def ask(self, key: str, value: Any, directive: Directive) -> None:
        self.asked[key] = Asked(value, directive)

    def ask_name(self, key: str, check: Callable[[str], str], directive: Directive) -> None:
        """A queue or an account. One that the key could not hold, such as a wildcard, is left to the scheduler."""
        try:
            self.ask(key, check(directive.value), directive)
        except ValueError:
            self.leave_to_scheduler(key, directive)

    def ask_time(self, seconds: float, directive: Directive) -> None:
        """Zero is no limit."""
        if seconds:
            self.ask("walltime", seconds, directive)
        else:
            self.leave_to_scheduler("walltime", directive)

    def leave_to_scheduler(self, key: str, directive: Directive) -> None:
        """For a resource whose amount depends on how the cluster is set up."""
        self.ask(key, None, directive)
        self.pass_on(directive, Effect.SCHEDULING)

    def pass_on(self, directive: Directive, effect: Effect = Effect.UNKNOWN) -> None:
        if "\0" in "".join(directive.words):
            directive.refuse("has a placeholder that is known only once the job runs. Remove it.")
        self.options.append((directive, effect))

    def export(self, directive: Directive, items: str) -> None:
        """From a list like A=1,B. A name alone needs nothing, since runs inherit the environment."""
        for item in filter(None, items.split(",")):
            assignment = _ASSIGNMENT.fullmatch(item.strip())
            if not assignment:
                directive.refuse("cannot be honoured. Remove it, and set variables under `env`.")
            if assignment[2] is not None:
                self.env[assignment[1]] = Asked(assignment[2], directive)

    def value(self, key: str, default: int = 0) -> int:
        """A count that the script has asked for so far, or else the task."""
        asked = self.asked.get(key)
        return int((asked and asked.value) or self.given.get(key) or default)

    @property
    def nodes(self) -> int:
        return self.value("nodes", 1)

    @property
    def ranks(self) -> int:
        return self.value("ranks", self.nodes)

    @property
    def ranks_per_node(self) -> int:
        return math.ceil(self.ranks / self.nodes)

    def per_node(self, total: int, directive: Directive) -> int:
        if total % self.nodes:
            directive.refuse(f"does not divide evenly among {self.nodes} nodes, and all of a run's nodes are alike.")
        return total // self.nodes
