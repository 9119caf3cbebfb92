"""What can be told of a user's regular expression from its text. It is known to be valid for Python's `re`."""

import functools
import re

MAX_EXPANDED_SIZE = 100_000

_CLASS = r"\[\^?\]?(?:\\.|[^\]\\])*\]"
_COUNT = r"\{(?:[0-9]+|[0-9]*,[0-9]*)\}"
_TOKEN = re.compile(rf"\\N\{{[^}}]*\}}|\\.|{_CLASS}|\(\?P<\w+>|\(\?|(?:{_COUNT}|[*+?])[?+]?|.", re.DOTALL)
_ONE_CHARACTER = rf"(?:\.|\\[dDsSwW]|{_CLASS})"
_LEADING_RUN = re.compile(rf"(\((?:\?P<\w+>)?)?({_ONE_CHARACTER})[*+]\??(?(1)\))(?![*+?{{])")
_READS_A_GROUP = re.compile(r"\\[1-9]|\(\?P=|\(\?\(")
_WILDCARD = re.compile(r"\.|\\[DSWw]|\[\^.*|\[.*\\[DSWw].*", re.DOTALL)
_MAY_BE_NONE = ("*", "*?", "?", "??")


def tokens(pattern: str) -> list[str]:
    """The pattern's escapes, classes, quantifiers, brackets and other characters."""
    return _TOKEN.findall(pattern)


def expanded_size(pattern: str) -> int:
    """About how many parts the pattern has once the `regex` package has written out each repetition that it needs."""
    groups: list[list[int]] = [[]]
    for token in _TOKEN.findall(pattern):
        sizes = groups[-1]
        if token.startswith("("):
            groups.append([])
        elif token == ")" and len(groups) > 1:
            groups.pop()
            groups[-1].append(1 + sum(sizes))
        elif sizes and token.startswith("+"):
            sizes[-1] *= 2
        elif sizes and (least := re.match(r"\{([0-9]+)", token)):
            sizes[-1] *= int(least[1]) + 1
        else:
            sizes.append(1)
    return sum(map(sum, groups))


def for_regex_package(pattern: str) -> str:
    """A pattern that the `regex` package matches as `re` matches this one."""
    # To that package, `{e}` and the like ask for approximate matching.
    escaped = "".join(r"\{" if token == "{" else token for token in _TOKEN.findall(pattern))
    run = _LEADING_RUN.match(pattern)
    if not run or _READS_A_GROUP.search(pattern):
        return escaped
    # `(\S+) GB/s` cannot match from the middle of a word unless it does from the word's start. Trying each position
    # would take quadratic time on a long word, such as a line of progress dots.
    return rf"(?:\G|(?<!{run[2]})){escaped}"


@functools.lru_cache(maxsize=256)
def beside_wildcards(pattern: str, group: int) -> tuple[bool, bool]:
    """Whether a group follows, and whether it precedes, something like `.*?` that can match part of a number."""
    parts = tokens(pattern)
    openings = [at for at, token in enumerate(parts) if token.startswith("(") and token != "(?"]
    if not 0 < group <= len(openings):
        return False, False
    start = openings[group - 1]
    end = _closing(parts, start)
    return _begins_with_wildcard(_pieces(parts[:start])[::-1]), _begins_with_wildcard(_pieces(parts[end + 1 :]))


def _closing(tokens: list[str], start: int) -> int:
    depth = 0
    for at in range(start, len(tokens)):
        if tokens[at].startswith("("):
            depth += 1
        elif tokens[at] == ")":
            depth -= 1
        if depth == 0:
            return at
    return len(tokens)


def _pieces(tokens: list[str]) -> list[tuple[str, str]]:
    """Each thing to match, with its quantifier. Parentheses and `\\b` are left out."""
    pieces: list[tuple[str, str]] = []
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token.startswith(("(", ")", r"\b")) or (previous, token) == ("(?", ":"):
            continue
        if not token.startswith(("*", "+", "?", "{")) or token == "{":
            pieces.append((token, ""))
        elif pieces and previous != ")":
            pieces[-1] = (pieces[-1][0], token)
    return pieces


def _begins_with_wildcard(pieces: list[tuple[str, str]]) -> bool:
    """One character counts only at the pattern's end: in `\\d+.(\\d+)`, the point stands for itself."""
    for atom, quantifier in pieces:
        is_repeated = quantifier.startswith(("*", "+")) or "," in quantifier
        if _WILDCARD.fullmatch(atom) and (is_repeated or len(pieces) == 1):
            return True
        if atom not in (" ", r"\s") or quantifier not in _MAY_BE_NONE:
            return False
    return False
