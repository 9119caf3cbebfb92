"""A shell script with placeholders, scanned once and filled in for each point."""

import re
from collections.abc import Sequence
from dataclasses import replace

from benchyard.text.shell.placeholder import Edits, HereDocument, Placeholder
from benchyard.text.shell.scanner import Scanner

_MOST_PLACEHOLDERS = 1000


class ShellScript:
    """Shell code with a placeholder between each two literals. ValueError means that a value cannot be kept exact."""

    def __init__(self, literals: Sequence[str]) -> None:
        if len(literals) - 1 > _MOST_PLACEHOLDERS:
            advice = "Put the script under `templates`."
            raise ValueError(f"a command is limited to {_MOST_PLACEHOLDERS:,} placeholders. {advice}")
        self._source = "\0".join(literals)
        # From here on NUL means a placeholder, so the literals' own markers are scanned as ordinary text.
        text = "\0".join(re.sub("\0[^\0]*\0", lambda marker: "/" * len(marker[0]), part) for part in literals)
        self._edits: Edits = {}
        by_position: dict[int, Placeholder] = {}
        try:
            if len(literals) > 1:
                Scanner(text, range(len(text) + 1), by_position, self._edits).commands()
        except RecursionError:
            raise ValueError("this command nests its quotes or substitutions too deeply. Split it up.") from None
        self._placeholders = dict(sorted(by_position.items()))
        self._format = "%s".join(literal.replace("%", "%%") for literal in self._literals_after(self._edits))
        for position, placeholder in by_position.items():
            if placeholder.documents:
                placeholder.line = _line_around(text, position, placeholder.documents)
        self._quick_tests = [placeholder.needs_no_quoting() for placeholder in self._placeholders.values()]

    def render(self, values: Sequence[str | tuple[str, ...]]) -> str:
        """Fill in the placeholders. A marker in a value gains the context that quoting.fill needs on the host."""
        for value, needs_no_quoting in zip(values, self._quick_tests, strict=True):
            if not (isinstance(value, str) and needs_no_quoting(value)):
                return self._render_quoted(values)
        return self._format % tuple(values)

    def _render_quoted(self, values: Sequence[str | tuple[str, ...]]) -> str:
        texts: list[str] = []
        edits: Edits = {}
        placeholders = list(self._placeholders.values())
        for placeholder, value in zip(placeholders, values, strict=True):
            text, expands = placeholder.render(value)
            texts.append(text)
            if expands:
                edits |= _unquoting(placeholder.documents[-1])
        if not edits:
            return self._format % tuple(texts)

        # Some here-documents have lost their quotes, so the values in those are quoted afresh.
        for index, placeholder in enumerate(placeholders):
            unquoting = placeholder.documents[-1].unquoting if placeholder.documents else None
            if unquoting and unquoting.keys() <= edits.keys():
                *outer, innermost = placeholder.documents
                unquoted = replace(placeholder, documents=(*outer, replace(innermost, unquoting=None)))
                texts[index], _ = unquoted.render(values[index])
        literals = self._literals_after(self._edits | edits)
        return "".join(literal + text for literal, text in zip(literals, [*texts, ""], strict=False))

    def _literals_after(self, edits: Edits) -> list[str]:
        """The literals, after edits. Of two that overlap, the wider was made deeper in backticks and covers both."""
        literals = [""]
        done = 0
        cuts = {(position, position + 1): "\0" for position in self._placeholders}
        changes = edits | cuts
        for start, end in sorted(changes, key=_insertions_then_widest):
            if start < done:
                continue
            text = changes[start, end]
            literals[-1] += self._source[done:start] + text.strip("\0")
            if text == "\0":
                literals.append("")
            done = end
        literals[-1] += self._source[done:]
        return literals


def _insertions_then_widest(span: tuple[int, int]) -> tuple[int, bool, int]:
    start, end = span
    return start, start < end, -end


def _unquoting(document: HereDocument) -> Edits:
    """The edits that make expansions happen in a here-document."""
    if document.unquoting is None:
        return {}
    if not re.fullmatch(r"[\w.!%+@:/][\w.!%+@:/-]*", document.delimiter):
        raise ValueError(f"{document.delimiter!r} cannot delimit this value. Use a word such as 'EOF'.")
    return document.unquoting


def _line_around(text: str, position: int, documents: Sequence[HereDocument]) -> tuple[str, str]:
    before = text[:position]
    after = text[position + 1 :]
    if documents[-1].unquoting is None:
        before = _joined_lines(before)
        after = _joined_lines(after)
    before = before.rpartition("\n")[2]
    if any(document.strips_tabs for document in documents):
        before = before.lstrip("\t")
    if "\0" in before:
        before = "\\"  # an earlier placeholder on the line has already made sure that the line is read as text
    return before, after.partition("\n")[0]


def _joined_lines(text: str) -> str:
    """An unquoted here-document joins lines at a backslash."""
    return re.sub(r"(\\\\)|\\\n", r"\1", text)
