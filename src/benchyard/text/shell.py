"""Find out where each placeholder stands in a shell script, so that its value is quoted for that place."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from benchyard.agent.rules.quoting import KEYWORDS, is_harmless, is_whole_number, quote, split_for

_Edits = dict[tuple[int, int], str]  # a span of the script, and the text to put there
_BEFORE_COMMAND = {"!", "{", "coproc", "do", "elif", "else", "if", "then", "time", "until", "while"}
_MOST_HOLES = 1000
_LONGEST_KEYWORD = max(map(len, KEYWORDS))
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}


@dataclass(frozen=True)
class _Document:
    delimiter: str
    strips_tabs: bool
    unquoting: _Edits | None  # if the delimiter is quoted, how to write the same here-document unquoted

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
class _Hole:
    context: str
    documents: tuple[_Document, ...]
    risks: list[Callable[[str], object]] = field(default_factory=list)  # would a value join its neighbours?
    line: tuple[str, str] = ("", "")  # the text before and after, in a here-document
    holds_word: bool = False  # without it, the rest of its word would mean something else

    def render(self, value: str | tuple[str, ...]) -> tuple[str, bool]:
        """The quoted value, and whether it relies on expansions, which a quoted here-document lacks."""
        texts = []
        expands = False
        for word in split_for(value, self.context) or [""] * self.holds_word:
            context = self.context
            late = "\0" in word
            fenced = any(late or risk(word) for risk in self.risks)
            if self.documents:
                before, after = self.line
                lines = (before + word + after).split("\n")
                misread = [any(document.misreads(line) for document in self.documents) for line in lines]
                nested = context[0] != "h" or len(self.documents) > 1
                fenced = fenced or misread[0]
                if late or any(misread) or (nested and "\\" in word) or ("t" in context and "{" in word):
                    context = context[0] + "g" + context[1:]
                    expands = True
                elif self.documents[-1].unquoting is not None:
                    return quote(word, "x" + context[1:]), False
            texts.append(_quote_around_markers(word, context, fenced))
        return " ".join(texts), expands


def _quote_around_markers(word: str, context: str, fenced: bool) -> str:
    text = ""
    for index, part in enumerate(word.split("\0")):
        here = context.capitalize() if fenced and not text else context
        if index % 2:
            text += f"\0{part}:{here}\0"
        elif part or not word:
            text += quote(part, here)
    return text


class ShellScript:
    """Shell code with a hole between each two literals. ValueError means that a value could not be kept exact."""

    def __init__(self, literals: Sequence[str]) -> None:
        self._source = "\0".join(literals)
        # From here on NUL means a hole, so the literals' own markers are scanned as ordinary text.
        text = "\0".join(re.sub("\0[^\0]*\0", lambda marker: "/" * len(marker[0]), part) for part in literals)
        self._edits: _Edits = {}
        holes: dict[int, _Hole] = {}
        if len(literals) - 1 > _MOST_HOLES:
            raise ValueError(f"a command is limited to {_MOST_HOLES:,} placeholders. Put the script under `templates`.")
        try:
            if len(literals) > 1:
                _Scanner(text, range(len(text) + 1), holes, self._edits).commands()
        except RecursionError:
            raise ValueError("this command nests its quotes or substitutions too deeply. Split it up.") from None
        self._holes = dict(sorted(holes.items()))
        self._literals = self._edited(self._edits)
        self._format = "%s".join(literal.replace("%", "%%") for literal in self._literals)
        for position, hole in holes.items():
            if hole.documents:
                hole.line = _line_around(text, position, hole.documents)
        self._goes_as_is = [_as_is_test(hole) for hole in self._holes.values()]

    def render(self, values: Sequence[str | tuple[str, ...]]) -> str:
        """Fill the holes. A marker in a value gains the context that quoting.fill needs on the host."""
        for value, goes_as_is in zip(values, self._goes_as_is, strict=True):
            if not (isinstance(value, str) and goes_as_is(value)):
                return self._render_quoted(values)
        return self._format % tuple(values)

    def _render_quoted(self, values: Sequence[str | tuple[str, ...]]) -> str:
        texts: list[str] = []
        edits: _Edits = {}
        holes = list(self._holes.values())
        for hole, value in zip(holes, values, strict=True):
            text, expands = hole.render(value)
            texts.append(text)
            if expands and (unquoting := (document := hole.documents[-1]).unquoting) is not None:
                if not re.fullmatch(r"[\w.!%+@:/][\w.!%+@:/-]*", document.delimiter):
                    raise ValueError(f"{document.delimiter!r} cannot delimit this value. Use a word such as 'EOF'.")
                edits |= unquoting
        if not edits:
            return self._format % tuple(texts)
        for index, hole in enumerate(holes):
            unquoting = hole.documents[-1].unquoting if hole.documents else None
            if unquoting and unquoting.keys() <= edits.keys():
                documents = (*hole.documents[:-1], replace(hole.documents[-1], unquoting=None))
                texts[index] = replace(hole, documents=documents).render(values[index])[0]
        return "".join(map(str.__add__, self._edited(self._edits | edits), [*texts, ""]))

    def _edited(self, edits: _Edits) -> list[str]:
        """The literals, after edits. Of two that overlap, the wider was made deeper in backticks and covers both."""
        literals = [""]
        done = 0
        holes = {(position, position + 1): "\0" for position in self._holes}
        for (start, end), text in sorted((edits | holes).items(), key=lambda e: (e[0][0], e[0][0] < e[0][1], -e[0][1])):
            if start >= done:
                literals[-1] += self._source[done:start] + text.strip("\0")
                literals += [""] * (text == "\0")
                done = end
        literals[-1] += self._source[done:]
        return literals


def _as_is_test(hole: _Hole) -> Callable[[str], object]:
    fits = is_whole_number if hole.context[0] == "n" else is_harmless
    if hole.documents:
        return lambda value: False
    if len(hole.risks) == 1:
        return lambda value: fits(value) and not hole.risks[0](value)
    return (lambda value: fits(value) and not any(risk(value) for risk in hole.risks)) if hole.risks else fits


def _in_tilde(before: str) -> bool:
    """Whether the beginning of a word ends in a ~NAME, which the shell would look up."""
    _, slash, last = before.rpartition("/")
    return "=~" in last or ":~" in last or (not slash and last.startswith("~"))


def _line_around(text: str, position: int, documents: Sequence[_Document]) -> tuple[str, str]:
    before = text[:position]
    after = text[position + 1 :]
    if documents[-1].unquoting is None:
        before, after = (re.sub(r"(\\\\)|\\\n", r"\1", side) for side in (before, after))
    before = before.rpartition("\n")[2]
    if any(document.strips_tabs for document in documents):
        before = before.lstrip("\t")
    # An earlier hole on the line has already made sure that the line is read as text.
    return "\\" if "\0" in before else before, after.partition("\n")[0]


@dataclass
class _Scanner:
    """Reads as much of the shell's grammar as decides quoting. Backticks and here-documents get their own scanner."""

    text: str
    origins: Sequence[int]  # where each character, and the end, lies in the whole script
    holes: dict[int, _Hole]
    edits: _Edits
    backticks: str = ""
    documents: tuple[_Document, ...] = ()
    at: int = 0

    def take(self, pattern: str) -> str:
        match = re.compile(pattern).match(self.text, self.at)
        self.at = match.end() if match else self.at
        return match[0] if match else ""

    def edit(self, start: int, end: int, code: str, edits: _Edits | None = None) -> None:
        span = self.origins[start], self.origins[end]
        (self.edits if edits is None else edits)[span] = quote(code, "x" + self.backticks)

    def hole(self, position: int, place: str) -> _Hole:
        hole = self.holes[self.origins[position]] = _Hole(place + self.backticks, self.documents)
        if place == "n" and self.text[position - 1] in "+-:\0":
            hole.risks.append(lambda value: value.startswith(("-", "+")))
        return hole

    def holes_since(self, start: int, place: str) -> list[_Hole]:
        return [self.hole(position, place) for position in range(start, self.at) if self.text[position] == "\0"]

    def commands(self, nested: bool = False) -> None:
        """Read to the end of the text or, if nested, past the closing parenthesis."""
        pending: list[_Document] = []
        opened: list[str] = []  # "(", "array", "[[", or how far a case has come: "case", "in", "pattern", "branch"
        first = maybe_first = True  # a word after a hole is first only if that hole's list is empty
        previous = ""
        previous_holes = list[_Hole]()
        while self.take(r"(?:[ \t]|\\\n)+") or self.at < len(self.text):
            start = self.at
            inside = opened[-1] if opened else ""
            if self.take(r"#[^\n]*"):
                self.holes_since(start, "c")
            elif self.take(r"\(\("):
                self.arithmetic("(", ")", 2)
            elif operator := self.take(r"<<<|<<-?|[<>](?!\()[&>|]?"):
                self.take(r"(?:[ \t]|\\\n)+")
                if operator in ("<<", "<<-"):
                    pending.append(self.delimiter(operator == "<<-"))
                else:
                    self.word(False)
            elif operator := self.take(r";;&?|;&|[\n;&|()]"):
                first = True
                maybe_first = True
                if operator == "\n":
                    while pending:
                        self.document(pending.pop(0))
                elif inside == "pattern":
                    opened[-1] = "branch" if operator == ")" else inside
                elif inside == "branch" and len(operator) > 1:
                    opened[-1] = "pattern"
                elif operator == "(":
                    opened.append("[[" if inside == "[[" else "array" if self.text[start - 1] == "=" else "(")
                elif operator == ")" and opened:
                    opened.pop()
                elif operator == ")" and nested:
                    if pending:
                        raise ValueError("a here-document starts inside $(...) and ends outside. Move the `)` down.")
                    return
            elif self.at < len(self.text):
                word, holes = self.word(maybe_first and inside != "array", first or inside == "array")
                if inside == "[[":
                    # Bash evaluates both sides of these as arithmetic, whatever their quotes.
                    for hole in previous_holes if word in _COMPARISONS else holes if previous in _COMPARISONS else ():
                        hole.context = "n" + self.backticks
                    for hole in holes if word.startswith("\0") else ():
                        hole.risks.append(re.compile(r"-[A-Za-z]*\Z").match)
                    opened[-1:] = [] if word == "]]" else ["[["]
                elif inside in ("case", "in"):
                    opened[-1] = "in" if inside == "case" else "pattern"
                elif word == "esac" and first and inside in ("pattern", "branch"):
                    opened.pop()
                elif first and inside not in ("pattern", "array"):
                    opened += [word] * (word in ("case", "[["))
                    if re.match(r"\w*\0[\w\0]*\+?=", word):
                        raise ValueError("a placeholder cannot name a variable. Put `export` or `env` before it.")
                if inside == "in" or previous == "function":
                    first = True
                    maybe_first = True
                elif word not in _BEFORE_COMMAND and not re.match(r"\w+(\[.*\])?\+?=|\d+[<>]", self.text[start:]):
                    first = False
                    maybe_first = maybe_first and not word.strip("\0")
                previous = word
                previous_holes = holes
        if nested:
            raise ValueError("a `$(` is never closed. Add the `)`.")

    def word(self, first: bool, assigns: bool = False) -> tuple[str, list[_Hole]]:
        """Read a word. Return its text and its own holes, which are not those of the commands inside it."""
        start = self.at
        known = len(self.holes)
        if assigns and self.take(r"\w*\[(?=[^\s\]]*\0[^\s\]]*\]\+?=)"):
            self.arithmetic("[", "]", 1)
        while self.at < len(self.text):
            if self.take(r"[<>]\("):
                self.commands(nested=True)
            elif self.text[self.at] in " \t\n;&|()<>":
                break
            else:
                self.step("b")
        word = self.text[start : self.at]
        found = list(self.holes.items())[known:] if len(self.holes) > known else []
        if re.search(r"[$<>]\(|`", word):
            return word, []
        fixed = re.split("\0+", word.replace("\\\n", ""))
        shape = ".*".join(map(re.escape, fixed)) if first and found and len("".join(fixed)) <= _LONGEST_KEYWORD else ""
        keywords = " ".join(keyword for keyword in KEYWORDS if shape and re.fullmatch(shape, keyword))
        for position, hole in found:
            if hole.context[0] != "b":
                continue
            index = self.origins.index(position) - start
            before = word[:index]
            after = word[index + 1 :]
            if keywords:
                hole.risks.append(KEYWORDS.__contains__ if word == "\0" else keywords.__contains__)
            if re.fullmatch(r"[\d\0]+", word) and self.text.startswith(("<", ">"), self.at):
                hole.risks.append(re.compile(r"\d*\Z").match)
            if re.search(r"(?<!\$)\{", before.rpartition("}")[2]):
                hole.risks.append(re.compile(r"\A\.|\.\.|\.\Z").search)
            if "[" in before.rpartition("]")[2]:
                hole.risks.append(re.compile("[-:]").search)
            names_variable = first and re.fullmatch(r"[\w\0]*", before) and re.match(r"[\w\0]*\+?=", after)
            if names_variable or _in_tilde(before) or after.startswith(("#", "~")):
                hole.risks.append(lambda value: True)
            hole.holds_word = bool(hole.risks and word.strip("\0"))
        return word, [hole for _, hole in found]

    def step(self, place: str) -> None:
        """Read one character, or one whole quotation or expansion, in a place where expansions happen."""
        start = self.at
        unquoted = place in "bw"
        if self.take("\0"):
            self.hole(start, place)
        elif self.take(r"\\(?=\0)|\$(?=(?:\\\n)*\0)"):
            self.edit(start, self.at, "\\" + self.text[start])
        elif name := self.take(r"\$[A-Za-z_][A-Za-z0-9_]*(?=(?:\\\n)*\0)"):
            self.edit(start, self.at, "${" + name[1:] + "}")
        elif opening := self.take(r"\$\(\(|\$\["):
            self.arithmetic(*(("[", "]", 1) if opening == "$[" else ("(", ")", 2)))
        elif self.take(r"\$\("):
            self.commands(nested=True)
        elif self.take(r"\$\{"):
            self.parameter(unquoted)
        elif self.take("`"):
            self.backticked(place in "def")
        elif unquoted and self.take(r"\$'"):
            while not self.closes("'"):
                start = self.at
                if self.take(r"\\(?=\0)"):
                    self.edit(start, self.at, "\\\\")
                elif self.take(r"\\(?:[0-7]{1,2}|[xuU][0-9A-Fa-f]*|c)\0"):
                    self.hole(self.at - 1, "a").risks.append(lambda value: True)
                else:
                    self.take(r"(?s)\\?.")
                    self.holes_since(start, "a")
        elif unquoted and self.take("'"):
            self.take("[^']*")
            self.closes("'")
            self.holes_since(start, "s")
        elif place not in "dfh" and self.take('"'):
            while not self.closes('"'):
                self.step({"n": "n", "p": "p", "e": "f"}.get(place, "d"))
        else:
            self.take(r"(?s)\$\$|\\?.")

    def closes(self, closer: str) -> bool:
        if self.at == len(self.text):
            raise ValueError(f"the script ends before a closing {closer}. Add it.")
        return bool(self.take(re.escape(closer)))

    def arithmetic(self, opener: str, closer: str, depth: int) -> None:
        while depth:
            if self.closes(closer):
                depth -= 1
            else:
                depth += self.text[self.at] == opener
                self.step("n")

    def parameter(self, unquoted: bool) -> None:
        self.take(r"[#!]?(?:\w+|[-@*#?$!])")
        if self.take(r"\["):
            self.arithmetic("[", "]", 1)
        operator = self.take(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:")
        pattern, known, apostrophes = operator[:1] in tuple("#%/^,"), len(self.holes), 0
        if not operator and self.take(r"[^}]*\0"):
            raise ValueError("a placeholder cannot be part of a variable's name. Use raw(...) to insert code.")
        while not self.closes("}"):
            if operator == ":":
                self.step("n")
            elif unquoted:
                self.step("w")
            else:
                # Whether an apostrophe quotes here depends on the operator and the shell.
                apostrophes += self.text[self.at] == "'"
                self.step("p" if apostrophes % 2 else "e")
        for hole in list(self.holes.values())[known:]:
            if pattern and hole.context[0] in "we":
                hole.risks.append(re.compile("[/%]").search)

    def backticked(self, double_quoted: bool) -> None:
        text = ""
        origins = []
        while not self.closes("`"):
            start = self.at
            if self.take(r"\\\n"):
                continue
            if self.take(r"\\(?=\0)"):
                self.edit(start, self.at, "\\\\")
            else:
                self.take(r'(?s)\\[\\$`"]|.' if double_quoted else r"(?s)\\[\\$`]|.")
            text += self.text[self.at - 1]
            origins.append(self.origins[start])
        origins.append(self.origins[self.at - 1])
        replace(self, text=text, origins=origins, backticks=self.backticks + "t", at=0).commands()

    def delimiter(self, strips_tabs: bool) -> _Document:
        start = self.at
        word = self.take(r"""(?s)(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^ \t\n;&|()<>'"\\])+""")
        if "\0" in word:
            raise ValueError("a placeholder cannot be a here-document's delimiter. Use a fixed word such as EOF.")
        delimiter = re.sub(r"""\$?'([^']*)'|\$?"([^"]*)"|\\(.)""", r"\1\2\3", word)
        unquoting: _Edits = {}
        self.edit(start, self.at, delimiter, unquoting)
        return _Document(delimiter, strips_tabs, None if delimiter == word else unquoting)

    def document(self, document: _Document) -> None:
        start = end = self.at
        quoted = document.unquoting is not None
        tabs = "\t" * document.strips_tabs
        while line := self.take(r"[^\n]*\n?" if quoted else r"(?s)(?:\\.?|[^\\\n])*\n?"):
            if line.lstrip(tabs).replace("\\\n", "\\" * quoted).removesuffix("\n") == document.delimiter:
                break
            end = self.at
        text = self.text[start:end]
        origins = self.origins[start : end + 1]
        body = replace(self, text=text, origins=origins, documents=(*self.documents, document), at=0)
        # Inside $(...), bash would stop at a line that starts with the delimiter if a value brought a parenthesis.
        for match in re.finditer(rf"(?m)^{tabs and tabs + '*'}(?={re.escape(document.delimiter)}.*\0)", text):
            body.edit(match.end(), match.end(), "${0+}", document.unquoting)
        if quoted:
            for match in re.finditer(r"[\\$`]", text):
                body.edit(match.start(), match.end(), "\\" + match[0], document.unquoting)
            body.at = len(text)
            body.holes_since(0, "h")
        while body.at < len(text):
            body.step("h")
