"""Write a value into a shell script so that it arrives as its exact text.

A context is one letter for the place where the value stands:

    b  bare                   s  inside '...'        e  inside "${name:-...}"   n  in arithmetic
    w  inside ${name:-...}    d  inside "..."        h  in a here-document      c  in a comment
    x  already shell code     a  inside $'...'       f  inside "${name:-"..."}"  p  where shells disagree

A capital letter keeps even a harmless value from joining the text before it. A "g" may follow, to keep the value's
lines from ending an enclosing here-document, and then a "t" for each enclosing pair of backticks.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

KEYWORDS = frozenset(
    re.split(" ", "! [[ ]] { } case coproc do done elif else esac fi for function if in select then time until while")
)
_BUILTINS = frozenset(
    re.split(
        " ",
        ". : [ alias bg bind break builtin caller cd chdir command compgen complete compopt continue declare dirs "
        "disown echo enable eval exec exit export false fc fg getopts hash help history jobs kill let local logout "
        "mapfile popd printf pushd pwd read readarray readonly return set shift shopt source suspend test times trap "
        "true type typeset ulimit umask unalias unset wait",
    )
)
# Text that stands for nothing in each context. $0 is always set, so ${0+} is empty even under `set -u`.
_NOTHING = {"s": "''", "d": '""', "a": "'$'", "h": "${0+}", "p": "${0+}", "n": " "}
_SPELLED = {"{": r"$(printf \\173)", "'": r"$(printf \\47)", '\\"': r"$(printf \\42)"}
_BRACE_IN_BACKTICKS = {"s": f"'\"{_SPELLED['{']}\"'", "a": r"\173", "d": _SPELLED["{"], "h": _SPELLED["{"]}
# In these places a value gets quotes of its own, or is escaped as it would be in another place.
_QUOTES_TO_ADD = {"b": "'", "w": "'", "e": '"'}
_ESCAPED_AS = {"b": "s", "w": "s", "e": "d", "f": "d"}

is_harmless = re.compile(r"[A-Za-z0-9_./:+@%-]+").fullmatch
is_whole_number = re.compile(r"[-+]?[0-9]+").fullmatch


def quote(value: str, context: str = "b") -> str:
    """Quote for a context; by default, as one argument. Raise ValueError where the text cannot be kept exact."""
    if context == "b" and is_harmless(value):  # as several words of every run are
        return value
    place = context[0].lower()
    is_kept_apart = place != context[0]
    if place == "n" and not is_whole_number(value):
        raise ValueError(f"shell arithmetic takes a whole number, not {value!r}. Use raw(...) to insert code.")
    if not is_kept_apart and is_harmless(value):
        return value
    if "\0" in value:
        raise ValueError(f"a shell cannot pass on the NUL character in {value!r}. Remove it.")
    if place == "p" and value and not is_harmless(value):
        raise ValueError(f"shells disagree on how to quote {value!r} in this ${{...}}. Put it in a variable first.")

    inside = _ESCAPED_AS.get(place, place)
    in_here_document = "g" in context
    text = _escape(value, inside, in_here_document)
    # When it looks for brace expansions, bash loses track of quotes inside "${...}" and "`...`". Spell out what it
    # would misread.
    if place in "ef":
        text = re.sub(r"""[{']|\\["\\]""", lambda match: _SPELLED.get(match[0], match[0]), text)
    elif "t" in context and inside in _BRACE_IN_BACKTICKS:
        text = text.replace("{", _BRACE_IN_BACKTICKS[inside])
    nothing = _NOTHING.get(inside, "")
    if in_here_document:
        text = text.replace("\n", "\n" + nothing)
    if place in _QUOTES_TO_ADD:
        text = _QUOTES_TO_ADD[place] + text + _QUOTES_TO_ADD[place]
    elif is_kept_apart:
        text = nothing + text
    for _ in range(context.count("t")):
        text = text.replace("\\", "\\\\").replace("`", "\\`")
    return text


def _escape(value: str, inside: str, in_here_document: bool) -> str:
    if inside == "s":
        if in_here_document:
            # A here-document joins lines at a backslash before it looks at quotes, so each is followed by ''.
            return "\\''".join(piece.replace("'", "'\\''") for piece in value.split("\\"))
        return value.replace("'", "'\\''")
    if inside == "a":
        # Not \', which would end the quotes in dash.
        return value.replace("\\", "\\\\").replace("'", "\\047").replace("\n", "\\n")
    if inside == "c":
        return re.sub(r"""[\n\\'"`(){]""", " ", value)
    if inside == "x":
        return value
    special = r'[\\$`"]' if inside == "d" else r"[\\$`]"
    return re.sub(special, r"\\\g<0>", value)


def fill(text: str, names: Mapping[str, str | list[str]]) -> str:
    """Replace each NUL name NUL by the plain value, and each NUL name:context NUL by the quoted one."""
    if "\0" not in text:
        return text
    parts = text.split("\0")
    for index in range(1, len(parts), 2):
        name, _, context = parts[index].partition(":")
        if name not in names:
            raise ValueError(f"{name} has no value here.")
        words = split_for(names[name], context)
        if context:
            words = [quote(word, context) for word in words]
        parts[index] = " ".join(words)
    return "".join(parts)


def split_for(value: str | Sequence[str], context: str) -> Sequence[str]:
    """The words that a value makes: a list is several where it stands bare, and one anywhere else."""
    if isinstance(value, str):
        return (value,)
    return value if context.startswith(("b", "B")) else (" ".join(value),)


_is_unquoted = re.compile(r"[A-Za-z0-9_./:+@%,= -]+").fullmatch
# Left to re's cache: most agents never need it, and compiling it would delay every start.
_PIECE = (
    r"(?s)(?P<bare>(?:[A-Za-z0-9_./:+@%,=-]|[^\0-\x7f])+)"
    r"|'(?P<single_quoted>[^'\0]*)'"
    r'|"(?P<double_quoted>(?:[^"\\$`\0]|\\[^\0])*)"'
    r"|\\(?P<escaped>[^\n\0])"
    r"|(?P<continuation>\\\n)"
    r"|(?P<space>[ \t]+|\n[ \t\n]*\Z)"
    r"|."
)


def plain_words(script: str) -> list[str] | None:
    """The argv of a script that only starts one program with fixed arguments, or None if it needs a shell."""
    script = script.lstrip(" \t\n")
    line = script.rstrip(" \t\n")
    words = line.split() if _is_unquoted(line) else _unquote(script)
    if not words:
        return None
    program = words[0]
    if not program or program in _BUILTINS or program.startswith("%"):  # bash reads %name as a job
        return None
    if program in KEYWORDS or "=" in program:
        # Quotes make an ordinary program name of a keyword or an assignment, though not of a builtin.
        written = script.replace("\\\n", "").split(None, 1)[0]
        if written in KEYWORDS or re.match(r"\w+\+?=", written):
            return None
    return words


def _unquote(script: str) -> list[str] | None:
    """The words of a script, or None if it has anything but words and quotes."""
    words: list[str] = []
    in_word = False
    for piece in re.finditer(_PIECE, script):
        kind = piece.lastgroup
        if kind is None:
            return None
        if kind == "space":
            in_word = False
        elif kind != "continuation":  # which neither starts a word nor ends one
            text = piece[kind]
            if kind == "double_quoted":
                text = re.sub(r'\\(?:\n|([\\$`"]))', r"\1", text)
            if in_word:
                words[-1] += text
            else:
                words.append(text)
            in_word = True
    return words
