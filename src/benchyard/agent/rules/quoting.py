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

is_harmless = re.compile(r"[A-Za-z0-9_./:+@%-]+").fullmatch
is_whole_number = re.compile(r"[-+]?[0-9]+").fullmatch


def quote(value: str, context: str = "b") -> str:
    """Quote for a context; by default, as one argument. Raise ValueError where the text cannot be kept exact."""
    place = context[0].lower()
    fenced = place != context[0]
    if place == "n" and not is_whole_number(value):
        raise ValueError(f"shell arithmetic takes a whole number, not {value!r}. Use raw(...) to insert code.")
    if not fenced and is_harmless(value):
        return value
    if "\0" in value:
        raise ValueError(f"a shell cannot pass on the NUL character in {value!r}. Remove it.")
    if place == "p" and value and not is_harmless(value):
        raise ValueError(f"shells disagree on how to quote {value!r} in this ${{...}}. Put it in a variable first.")

    wrapper = {"b": "'", "w": "'", "e": '"'}.get(place, "")
    in_parameter = place in "ef"
    place = "d" if in_parameter else "s" if wrapper else place
    if place == "s":
        # A here-document joins lines at a backslash before it looks at quotes.
        text = (value.replace("\\", "\\\0") if "g" in context else value).replace("'", "'\\''").replace("\0", "''")
    elif place == "a":
        # Not \', which would end the quotes in dash.
        text = value.replace("\\", "\\\\").replace("'", "\\047").replace("\n", "\\n")
    elif place == "c":
        text = re.sub(r"""[\n\\'"`(){]""", " ", value)
    elif place == "x":
        text = value
    else:
        text = re.sub(r'[\\$`"]' if place == "d" else r"[\\$`]", r"\\\g<0>", value)
    # When it looks for brace expansions, bash loses track of quotes inside "${...}" and "`...`". Spell out what it
    # would misread.
    if in_parameter:
        text = re.sub(r"""[{']|\\["\\]""", lambda match: _SPELLED.get(match[0], match[0]), text)
    elif "t" in context and place in "sdha":
        brace = _SPELLED["{"]
        text = text.replace("{", {"s": f"'\"{brace}\"'", "a": r"\173"}.get(place, brace))
    nothing = _NOTHING.get(place, "")
    if "g" in context:
        text = text.replace("\n", "\n" + nothing)
    text = (wrapper or (nothing if fenced else "")) + text + wrapper
    for _ in range(context.count("t")):
        text = text.replace("\\", "\\\\").replace("`", "\\`")
    return text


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
        parts[index] = " ".join([quote(word, context) for word in words] if context else words)
    return "".join(parts)


def split_for(value: str | Sequence[str], context: str) -> Sequence[str]:
    """The words that a value makes: a list is several where it stands bare, and one anywhere else."""
    if isinstance(value, str):
        return (value,)
    return value if context.startswith(("b", "B")) else (" ".join(value),)


_is_unquoted = re.compile(r"[A-Za-z0-9_./:+@%,= -]+").fullmatch
# Left to re's cache: most agents never need it, and compiling it would delay every start.
_PIECE = (
    r"""(?s)((?:[A-Za-z0-9_./:+@%,=-]|[^\0-\x7f])+)|'([^'\0]*)'|"((?:[^"\\$`\0]|\\[^\0])*)"|\\([^\n\0])"""
    r"|(\\\n)|([ \t]+|\n[ \t\n]*\Z)|."
)


def plain_words(script: str) -> list[str] | None:
    """The argv of a script that only starts one program with fixed arguments, or None if it needs a shell."""
    script = script.lstrip(" \t\n")
    line = script.rstrip(" \t\n")
    words = line.split() if _is_unquoted(line) else _unquote(script)
    if not words or not words[0] or words[0] in _BUILTINS or words[0][0] == "%":  # bash reads %name as a job
        return None
    if words[0] in KEYWORDS or "=" in words[0]:
        # Quotes make an ordinary program name of a keyword or an assignment, though not of a builtin.
        written = script.replace("\\\n", "").split(None, 1)[0]
        if written in KEYWORDS or re.match(r"\w+\+?=", written):
            return None
    return words


def _unquote(script: str) -> list[str] | None:
    words: list[str] = []
    in_word = False
    for piece in re.finditer(_PIECE, script):
        kind = piece.lastindex
        if kind is None:
            return None
        if kind <= 4:
            text = re.sub(r'\\(?:\n|([\\$`"]))', r"\1", piece[3]) if kind == 3 else piece[kind]
            words.append(words.pop() + text if in_word else text)
        if kind != 5:  # a line continuation neither starts a word nor ends one
            in_word = kind <= 4
    return words
