"""Text with `${{ expression }}` in it."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping

from benchyard.errors import InputError, Place
from benchyard.text.expressions import MAX_LENGTH, Expression
from benchyard.text.shell.script import ShellScript
from benchyard.text.values import Value, spell

Scope = Mapping[str, Value]

MAX_TEXT = 16 << 20

_PIECE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[{}]""", re.DOTALL)
_HARMLESS = re.compile(r"[A-Za-z0-9_./:+@%-]+").fullmatch
_script = functools.lru_cache(maxsize=1024)(ShellScript)


class Symbol(str):
    """Stands for a value that differs from run to run, while a point's identity is worked out."""


def late(name: str) -> str:
    """Stands for a name that the agent fills in. No command can hold a NUL, so the mark is unambiguous."""
    return f"\0{name}\0"


class Template:
    """Literal pieces with a placeholder between each two."""

    def __init__(self, text: str, place: Place) -> None:
        self.place = place
        self.placeholders: list[Expression] = []
        literals = []
        position = 0
        counted_up_to = 0
        lines = 0
        while (start := text.find("${{", position)) >= 0:
            lines += text.count("\n", counted_up_to, start)
            counted_up_to = start
            here = Place(place.source, place.line + lines) if lines and place.line else place
            end = _closing(text, start + 3)
            if end < 0:
                problem = f"this ${{{{ is not closed with }}}} within {MAX_LENGTH:,} characters."
                advice = "Check its quotes and braces. For the text itself, write ${{ '${{' }}."
                raise InputError(f"{problem} {advice}", here)
            literals.append(text[position:start])
            self.placeholders.append(Expression(text[start + 3 : end], here, may_be_raw=True))
            position = end + 2
        self._literals = (*literals, text[position:])
        self._has_raw = any(placeholder.raw for placeholder in self.placeholders)
        self.is_one_placeholder = self._literals == ("", "")

    def value(self, scope: Scope) -> Value:
        """The placeholder's own value when it stands alone, and otherwise text."""
        if self.is_one_placeholder:
            return _evaluate(self.placeholders[0], scope)
        values = self._values(scope)
        text = self._join(list(map(spell, values)))
        return Symbol(text) if _symbolic(values) else text

    def escaped(self, scope: Scope, escape: Callable[[Value], str]) -> str:
        """Text in which every value, raw ones apart, has passed through `escape`."""
        pairs = zip(self.placeholders, self._values(scope), strict=True)
        return self._join([spell(value) if placeholder.raw else escape(value) for placeholder, value in pairs])

    def outline(self, stand_in: str) -> str:
        """The text with this in place of every placeholder."""
        return stand_in.join(self._literals)

    def script(self, scope: Scope) -> str:
        """Shell code in which every value arrives as its exact text."""
        literals = self._literals
        values = self._values(scope)
        if self._has_raw:
            literals, values = self._merge_raw(values)
        try:
            return _script(literals).render([_words(value) for value in values])
        except ValueError as error:
            raise InputError(str(error), self.place) from None

    def script_identity(self, scope: Scope) -> str:
        """Like `script`, but never changing with the way that we quote, since run ids rest on it."""
        return self.escaped(scope, _delimit)

    def _values(self, scope: Scope) -> list[Value]:
        values = []
        size = 0
        for placeholder in self.placeholders:
            value = _evaluate(placeholder, scope)
            values.append(value)
            if isinstance(value, str | tuple):
                size += len(spell(value))
                if size > MAX_TEXT:
                    raise InputError(f"this text grows past the limit of {MAX_TEXT >> 20} MiB.", self.place)
        return values

    def _merge_raw(self, values: list[Value]) -> tuple[tuple[str, ...], list[Value]]:
        literals = [self._literals[0]]
        kept = []
        for placeholder, value, following in zip(self.placeholders, values, self._literals[1:], strict=True):
            if placeholder.raw:
                literals[-1] += spell(value) + following
            else:
                kept.append(value)
                literals.append(following)
        return tuple(literals), kept

    def _join(self, texts: list[str]) -> str:
        pieces = [""] * (2 * len(texts) + 1)
        pieces[::2] = self._literals
        pieces[1::2] = texts
        return "".join(pieces)


def _closing(text: str, start: int) -> int:
    """Where the }} that closes a placeholder stands, or -1."""
    depth = 0
    for piece in _PIECE.finditer(text, start, start + MAX_LENGTH + 2):
        if piece[0] == "}" and depth == 0 and text.startswith("}}", piece.start()):
            return piece.start()
        if piece[0] == "{":
            depth += 1
        elif piece[0] == "}":
            depth -= 1
    return -1


def _symbolic(values: Iterable[Value]) -> bool:
    return any(_symbolic(value) if isinstance(value, tuple) else type(value) is Symbol for value in values)


def _evaluate(placeholder: Expression, scope: Scope) -> Value:
    if not placeholder.bare and type(scope.get("run.id")) is Symbol:
        arguments = [_if_any(scope, name) for name in sorted(placeholder.names)]
        if _symbolic(arguments):
            return Symbol("\3".join([placeholder.source, *map(spell, arguments)]))
    return placeholder.evaluate(scope)


def _if_any(scope: Scope, name: str) -> Value:
    try:
        return scope[name]
    except InputError:
        return None  # a var that has no value at this point, on a branch that the expression does not take


def _words(value: Value) -> str | tuple[str, ...]:
    if value is None:
        return ()
    return tuple(map(spell, value)) if isinstance(value, tuple) else spell(value)


def _delimit(value: Value) -> str:
    """A value for a run's id, between two control characters if it would need quoting."""
    if isinstance(value, tuple):
        return " ".join(map(_delimit, value))
    text = spell(value)
    return text if value is None or _HARMLESS(text) else f"\1{text}\2"
