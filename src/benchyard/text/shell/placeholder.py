"""Where a placeholder stands in a shell script, and how a value is quoted for that place."""

from collections.abc import Callable
from dataclasses import dataclass, field

from benchyard.agent.rules.quoting import is_harmless, is_whole_number, quote, split_for

# For a span of the script, the text to put there.
Edits = dict[tuple[int, int], str]
ValueTest = Callable[[str], object]


@dataclass(frozen=True)
class HereDocument:
    """A here-document that encloses a placeholder."""

    delimiter: str
    strips_tabs: bool
    unquoting: Edits | None  # if the delimiter is quoted, how to write the same here-document unquoted

    def misreads(self, line: str) -> bool:
        """Could this line end the here-document or lose characters? A NUL stands for unknown text."""
        known, unknown, _ = line.partition("\0")
        return (
            known.startswith(self.delimiter)  # inside $(...), bash also stops at "EOF)"
            or bool(unknown and self.delimiter.startswith(known))
            or (self.strips_tabs and known.startswith("\t"))
            or (known[:1] == self.delimiter[:1] and not known.isascii())  # dash drops a byte after a partial match
        )


@dataclass
class Placeholder:
    """One placeholder of a script, with all that decides how its value is quoted."""

    context: str  # in the letters of `agent.rules.quoting`
    documents: tuple[HereDocument, ...]  # the outermost first
    risks: list[ValueTest] = field(default_factory=list)  # would a value join its neighbours?
    line: tuple[str, str] = ("", "")  # the text before and after, in a here-document
    holds_word: bool = False  # without it, the rest of its word would mean something else

    def render(self, value: str | tuple[str, ...]) -> tuple[str, bool]:
        """The quoted value, and whether it relies on expansions, which a quoted here-document lacks."""
        words = split_for(value, self.context)
        if not words and self.holds_word:
            words = [""]
        texts = []
        expands = False
        for word in words:
            context = self.context
            is_late = "\0" in word  # the host fills in a part of it
            is_fenced = any(is_late or risk(word) for risk in self.risks)
            if self.documents:
                misread = self._misread_lines(word)
                is_fenced = is_fenced or misread[0]
                is_nested = context[0] != "h" or len(self.documents) > 1
                if is_late or any(misread) or (is_nested and "\\" in word) or ("t" in context and "{" in word):
                    context = context[0] + "g" + context[1:]
                    expands = True
                elif self.documents[-1].unquoting is not None:
                    return quote(word, "x" + context[1:]), False
            texts.append(_quote_around_markers(word, context, is_fenced))
        return " ".join(texts), expands

    def _misread_lines(self, word: str) -> list[bool]:
        """For each line that the word would take part in, whether an enclosing here-document would misread it."""
        before, after = self.line
        lines = (before + word + after).split("\n")
        return [any(document.misreads(line) for document in self.documents) for line in lines]

    def needs_no_quoting(self) -> ValueTest:
        """A quick test for values that can be inserted as they are. It runs for each point of a plan."""
        if self.documents:
            return lambda value: False
        fits = is_whole_number if self.context[0] == "n" else is_harmless
        risks = self.risks
        if not risks:
            return fits
        if len(risks) == 1:
            return lambda value: fits(value) and not risks[0](value)
        return lambda value: fits(value) and not any(risk(value) for risk in risks)


def _quote_around_markers(word: str, context: str, is_fenced: bool) -> str:
    """Names that the host fills in stand between two NULs. Each gains the context in which it must be quoted."""
    text = ""
    for index, part in enumerate(word.split("\0")):
        own_context = context.capitalize() if is_fenced and not text else context
        if index % 2:
            text += f"\0{part}:{own_context}\0"
        elif part or not word:
            text += quote(part, own_context)
    return text
