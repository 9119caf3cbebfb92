"""Python's expression syntax, with no access to the interpreter and a bound on every result."""

import ast
import copy
import keyword
import math
import operator
import posixpath
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import Any

import simpleeval

from benchyard.errors import InputError, Place, shorten, unknown
from benchyard.text.values import Flag, Lookup, Spelled, Value, equal, read, spell

ROOTS = ("site", "run", "host", "needs", "vars")
MAX_LENGTH = 10_000
MAX_DEPTH = 100
MAX_RESULT = 100_000
MAX_BITS = 4096
MAX_FORMATS = 100

_ESCAPE = "keyword__"
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(
    rf"(?P<text>\w*(?:{_QUOTED}))|"
    r"(?P<needs>\bneeds\.(?P<task>[\w.+-]+?)(?=\.dirs?\b|\.(?:params|metrics)\.))"
    r"|(?P<word>\w+)|\S"
)
_FIELD = re.compile(r"\{\{|\{([^{}:]+)")
_SPACING = re.compile(rf"({_QUOTED})|(?:\s|#.*)+")
_UNUSABLE = re.compile("[\0\ud800-\udfff]")
_FOREIGN = {"&&": "and", "||": "or", "AND": "and", "OR": "or", "NOT": "not", "!": "not"}
_built = ContextVar("built", default=0)  # the weight of all the texts and lists that one evaluation has made
# The names of the evaluation that is under way. No evaluator holds them, since two threads may use one expression.
_scope: ContextVar[Mapping[str, Value]] = ContextVar("scope")


class UnknownNameError(InputError):
    """An expression reads a name that nothing defines."""

    def __init__(self, name: str, message: str, place: Place) -> None:
        super().__init__(message, place)
        self.name = name
        self.place = place

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def _too_big() -> ValueError:
    return ValueError(f"the result is too large (the limits are {MAX_RESULT:,} characters and {MAX_BITS} bits)")


def _weight(value: Any) -> int:
    """Roughly, the length of a value's spelling. Counting stops once that is too large."""
    if isinstance(value, str):
        return len(value) + 1
    if isinstance(value, int):
        return value.bit_length() // 32 * 10 + 1
    total = 1
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        for item in items:
            total += _weight(item)
            if total > MAX_RESULT:
                break
    return total


def _bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        if isinstance(result, int | float):
            if isinstance(result, int) and result.bit_length() > MAX_BITS:
                raise _too_big()
            return result
        weight = _weight(result)
        _built.set(_built.get() + weight)
        if weight > MAX_RESULT or _built.get() > 10 * MAX_RESULT:
            raise _too_big()
        return result

    return call


def _multiply(left: Any, right: Any) -> Any:
    for items, times in ((left, right), (right, left)):
        if isinstance(items, str | list | tuple) and isinstance(times, int) and _weight(items) * times > 2 * MAX_RESULT:
            raise _too_big()
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and (base.bit_length() - 1) * exponent > MAX_BITS:
        raise _too_big()
    return base**exponent


def _check_widths(specification: str) -> None:
    if re.search(r"\d{5}|\*", specification):
        raise _too_big()


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        fields = re.findall(r"%[^a-zA-Z%]*", left)
        if len(fields) > MAX_FORMATS or isinstance(right, dict):
            raise ValueError(f"% formats up to {MAX_FORMATS} values, given in order")
        _check_widths("".join(fields))
    return left % right


def _format(value: Any, specification: str = "") -> str:
    _check_widths(specification)
    return format(value, specification) if specification else spell(_plain(value))


def _contains(item: Any, items: Any) -> bool:
    return spell(item) in items if isinstance(items, str) else any(equal(item, other) for other in items)


def _range(*bounds: int) -> list[int]:
    numbers = range(*bounds)
    most_numbers = MAX_RESULT // _weight(max(map(abs, bounds)))
    if numbers[most_numbers:]:  # len() overflows on a huge range
        raise _too_big()
    return list(numbers)


def _replace(text: str, old: str, new: str) -> str:
    if text.count(old) * len(new) > MAX_RESULT:
        raise _too_big()
    return text.replace(old, new)


def _join(separator: str, items: Any) -> str:
    if len(separator) * len(items) + _weight(items) > 2 * MAX_RESULT:
        raise _too_big()
    return separator.join(map(spell, items))


def _whole(value: Any, *base: int) -> int:
    return int(bool(value)) if isinstance(value, Flag) else int(value, *base)


def _round(number: float, digits: int | None = None) -> float:
    return round(number, None if digits is None else max(digits, -MAX_BITS))


_OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    ast.Add: _bounded(operator.add),
    ast.Mult: _bounded(_multiply),
    ast.Pow: _bounded(_power),
    ast.Mod: _bounded(_remainder),
    ast.LShift: _bounded(lambda number, bits: number * _power(2, bits)),
    ast.Eq: equal,
    ast.NotEq: lambda left, right: not equal(left, right),
    ast.Is: equal,
    ast.IsNot: lambda left, right: not equal(left, right),
    ast.In: _contains,
    ast.NotIn: lambda item, items: not _contains(item, items),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, min, max, len, any, all, float, bool, sorted)},
    **{name: getattr(math, name) for name in ("ceil", "floor", "sqrt", "exp", "log", "log2", "log10")},
    "sum": lambda items: sum(items),
    "int": _whole,
    "round": _round,
    "str": lambda value: _format(value),
    "format": _format,
    "range": _range,
    "basename": lambda path: posixpath.basename(spell(path)),
    "dirname": lambda path: posixpath.dirname(spell(path)),
    "stem": lambda path: posixpath.splitext(posixpath.basename(spell(path)))[0],
}
_METHODS: dict[str, Callable[..., Any]] = {
    **{name: getattr(str, name) for name in ("lower", "upper", "strip", "split", "startswith", "endswith")},
    "replace": _replace,
    "join": _join,
}


def _on_spelling(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method as a function of the value's spelling, so that no attribute of any object is ever read."""
    return lambda value, *arguments: method(spell(value), *arguments)


_CALLABLES = {
    **{name: _bounded(function) for name, function in _FUNCTIONS.items()},
    **{f".{name}": _bounded(_on_spelling(method)) for name, method in _METHODS.items()},
}


def _escape_keywords(source: str) -> str:
    """Rename keywords that stand where a value must, so that `class` or `in` can be a parameter."""
    after_value = False

    def rename(token: re.Match[str]) -> str:
        nonlocal after_value
        text = token[0]
        is_operator = after_value and keyword.iskeyword(text)
        if text == "not":
            return text  # keeps the state: after a value it is the first half of `not in`
        after_value = not is_operator and (token.lastgroup is not None or text in ")]}")
        if re.match(r"""(?i)r?fr?['"]""", text):
            return _FIELD.sub(lambda field: "{" + _escape_keywords(field[1]) if field[1] else field[0], text)
        if token["needs"]:
            return f"needs[{token['task']!r}]"
        if keyword.iskeyword(text) and not is_operator and text not in ("True", "False", "None"):
            return _ESCAPE + text
        return text

    return _TOKEN.sub(rename, source)


def _syntax_advice(source: str) -> str:
    code = re.sub(_QUOTED, "''", source)
    if foreign := re.search(r"&&|\|\||!(?!=)|\b(?:AND|OR|NOT)\b", code):
        return f"Write `{_FOREIGN[foreign[0]]}` for `{foreign[0]}`."
    if re.search(r"[^=!<>]=[^=]", code):
        return "Compare with ==."
    return "Expressions use Python's syntax; text needs quotes."


class _Simplifier(ast.NodeTransformer):
    """Turns `run.dir` into one name, and methods and f-strings into calls; collects the names."""

    ALLOWED = (
        *(ast.Expression, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Slice),
        *(ast.List, ast.Tuple, ast.Dict, ast.Subscript, ast.JoinedStr, ast.Load),
        *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop),
    )

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.depth = 0

    def visit(self, node: ast.AST) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise RecursionError
        result = super().visit(node)
        self.depth -= 1
        return result

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, self.ALLOWED):
            raise ValueError(f"`{shorten(ast.unparse(node))}` is not allowed in an expression.")
        return super().generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, int) and node.value.bit_length() > MAX_BITS:
            raise ValueError(f"a number is limited to {MAX_BITS} bits.")
        if node.value is None or isinstance(node.value, int | float | str):
            return node
        raise ValueError(f"`{shorten(ast.unparse(node))}` is not allowed in an expression.")

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in ("true", "false"):
            return ast.Constant(node.id == "true")
        name = node.id.removeprefix("vars.").removeprefix(_ESCAPE)
        self.names.add(name)
        return ast.Name(name)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        match node.value:
            case ast.Name(id=root) if root in ROOTS:
                return self.visit_Name(ast.Name(f"{root}.{node.attr}"))
            case ast.Subscript(value=ast.Name(id="needs"), slice=ast.Constant(value=str(task))):
                return self.visit_Name(ast.Name(f"needs.{task}.{node.attr}"))
            case ast.Attribute(value=ast.Subscript(value=ast.Name(id="needs"), slice=ast.Constant(value=str(task)))):
                name = node.attr.removeprefix(_ESCAPE)
                return self.visit_Name(ast.Name(f"needs.{task}.{node.value.attr}.{name}"))
        return self.visit_Name(ast.Name(ast.unparse(node)))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id="raw")):
                raise ValueError("raw(...) must be the whole placeholder, as in ${{ raw(flags) }}.")
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                if name not in _FUNCTIONS:
                    raise ValueError(unknown("function", name, _FUNCTIONS))
                return self._call(name, node.args)
            case ast.Call(func=ast.Attribute(value=value, attr=name), keywords=[]):
                if name not in _METHODS:
                    raise ValueError(unknown("method", name, _METHODS))
                return self._call(f".{name}", [value, *node.args])
        raise ValueError("only the listed functions can be called, with their arguments in order.")

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        if node.conversion not in (-1, ord("s")):
            raise ValueError("!r and !a are not allowed in an f-string. A command gets its values quoted already.")
        return self._call("format", [node.value, node.format_spec or ast.Constant("")])

    def _call(self, name: str, arguments: list[ast.expr]) -> ast.expr:
        return ast.Call(ast.Name(name), [self.visit(argument) for argument in arguments], [])


def _plain(result: Any) -> Value:
    if isinstance(result, list | tuple):
        return tuple(map(_plain, result))
    if isinstance(result, float) and not isinstance(result, Spelled):
        return read(repr(result)) if math.isfinite(result) else result
    if isinstance(result, str) and _UNUSABLE.search(result):
        raise ValueError("the result must be UTF-8 text with no NUL character")
    if result is None or isinstance(result, int | float | str):
        return result
    kind = "mapping" if isinstance(result, dict) else type(result).__name__
    raise TypeError(f"the result is a {kind}, not a number, a text or a list")


class Expression:
    """A parsed expression."""

    source: str  # on one line
    names: frozenset[str]  # those that it reads, with dots as in `run.seed`
    bare: str | None  # the name, if the expression is nothing else
    raw: bool  # it is wrapped in raw(...), so its value is inserted as code

    def __init__(self, source: str, place: Place, *, may_be_raw: bool = False) -> None:
        if len(source) > MAX_LENGTH:
            raise InputError(f"an expression is limited to {MAX_LENGTH:,} characters. Split it into `vars`.", place)
        self.source = _SPACING.sub(lambda match: match[1] or " ", source).strip()
        self.place = place
        if not self.source:
            raise InputError("the expression is empty. Name a parameter, or write ${{ '${{' }} for the text.", place)
        simplifier = _Simplifier()
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(f"({_escape_keywords(self.source)})", mode="eval").body
            match tree:
                case ast.Call(func=ast.Name(id="raw"), args=[inner], keywords=[]) if may_be_raw:
                    self.raw = True
                    tree = inner
                case _:
                    self.raw = False
            self._tree = simplifier.visit(tree)
        except SyntaxError as error:
            raise InputError(f"cannot read `{shorten(self.source)}`. {_syntax_advice(self.source)}", place) from error
        except (RecursionError, MemoryError):
            raise InputError(f"an expression may nest {MAX_DEPTH} deep. Split it into `vars`.", place) from None
        except ValueError as error:
            raise InputError(str(error), place) from None
        self.names = frozenset(simplifier.names)
        self.bare = self._tree.id if isinstance(self._tree, ast.Name) else None
        self._evaluator = simpleeval.EvalWithCompoundTypes(_OPERATORS, dict(_CALLABLES))
        self._evaluator.names = _Computable()

    def conjuncts(self) -> list["Expression"]:
        """The conditions that `and` joins at the top, or else this one alone."""
        if isinstance(self._tree, ast.BoolOp) and isinstance(self._tree.op, ast.And):
            return [found for value in self._tree.values for found in self._part(value).conjuncts()]
        return [self]

    def inequalities(self) -> list[tuple["Expression", "Expression"]]:
        """For a comparison such as `a < b` or `a >= b > c`: each side that is to be less, with the greater one."""
        if not isinstance(self._tree, ast.Compare):
            return []
        sides = [self._part(side) for side in (self._tree.left, *self._tree.comparators)]
        pairs = []
        for comparison, left, right in zip(self._tree.ops, sides, sides[1:], strict=False):
            if isinstance(comparison, ast.Lt | ast.LtE):
                pairs.append((left, right))
            elif isinstance(comparison, ast.Gt | ast.GtE):
                pairs.append((right, left))
        return pairs

    def _part(self, tree: ast.expr) -> "Expression":
        """A part of this expression. Its errors quote the whole."""
        part = copy.copy(self)
        part._tree = tree
        part.names = self.names & {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        part.bare = tree.id if isinstance(tree, ast.Name) else None
        return part

    def check_names(self, known: Collection[str]) -> None:
        for name in sorted(self.names):
            if name not in known:
                if (last := name.rpartition(".")[2]) in known:
                    raise InputError(unknown("name", name, [last], likeness=0), self.place)
                advice = " If you mean the text, put it in quotes." if not self.bare and "." not in name else ""
                raise UnknownNameError(name, unknown("name", name, known) + advice, self.place)

    def evaluate(self, scope: Mapping[str, Value]) -> Value:
        try:
            if self.bare:
                if isinstance(value := scope[self.bare], Lookup):
                    raise TypeError(f"it is a mapping. Choose an entry, as in {self.bare}[KEY]")
                return value
            _built.set(0)
            outer = _scope.set(scope)
            try:
                result = self._evaluator.eval(self.source, self._tree)
            finally:
                _scope.reset(outer)
            if _weight(result) > MAX_RESULT:
                raise _too_big()
            return _plain(result)
        except KeyError as error:
            problem = f"there is no {error}"
        except (ArithmeticError, IndexError, TypeError, ValueError, simpleeval.InvalidExpression) as error:
            problem = str(error)
            if "NoneType" in problem:
                problem += ". A parameter that this point lacks is None: test it with `is None` first"
            elif "concatenate" in problem or "for +: " in problem:
                problem += ". To join text and numbers, use an f-string, or a placeholder for each"
        raise InputError(f"cannot evaluate `{shorten(self.source)}`: {problem}.", self.place)


class _Computable:
    """Looks names up in the current scope, and refuses those which only the host can fill in."""

    def __getitem__(self, name: str) -> Value:
        value = _scope.get()[name]
        if isinstance(value, str | tuple) and "\0" in spell(value):
            raise ValueError(f"{name} is known only on the host, so it can be inserted but not computed with")
        return value
