"""Reads as much of the shell's grammar as decides how each placeholder is quoted.

A NUL stands for a placeholder. The letters that name places, such as "b" for bare, are those of `agent.rules.quoting`.
"""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from benchyard.agent.rules.quoting import KEYWORDS, quote
from benchyard.text.shell.placeholder import Edits, HereDocument, Placeholder

_BEFORE_COMMAND = {"!", "{", "coproc", "do", "elif", "else", "if", "then", "time", "until", "while"}
_LONGEST_KEYWORD = max(map(len, KEYWORDS))
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_BLANKS = r"(?:[ \t]|\\\n)+"


class _Construct(enum.Enum):
    """Something that has begun in a list of commands, and not yet ended."""

    SUBSHELL = enum.auto()
    ARRAY = enum.auto()
    CONDITION = enum.auto()  # [[ ... ]]
    CASE_WORD = enum.auto()
    CASE_IN = enum.auto()
    CASE_PATTERN = enum.auto()
    CASE_BRANCH = enum.auto()


@dataclass
class _CommandList:
    """How far the scanner has come in a list of commands."""

    constructs: list[_Construct] = field(default_factory=list)
    pending_documents: list[HereDocument] = field(default_factory=list)  # their text begins on the next line
    is_first: bool = True  # the next word begins a command
    may_be_first: bool = True  # it does if the placeholders before it are empty lists
    previous_word: str = ""
    previous_placeholders: list[Placeholder] = field(default_factory=list)

    @property
    def innermost(self) -> _Construct | None:
        return self.constructs[-1] if self.constructs else None

    def expect_command(self) -> None:
        self.is_first = True
        self.may_be_first = True


@dataclass
class Scanner:
    """Finds the placeholders in one stretch of a script. Backticks and here-documents get a scanner of their own."""

    text: str
    origins: Sequence[int]  # where each character, and the end, lies in the whole script
    placeholders: dict[int, Placeholder]  # by their position in the whole script
    edits: Edits
    backticks: str = ""  # a "t" for each enclosing pair
    documents: tuple[HereDocument, ...] = ()
    at: int = 0

    def commands(self, nested: bool = False) -> None:
        """Read to the end of the text or, if nested, past the closing parenthesis."""
        state = _CommandList()
        while self._take(_BLANKS) or self.at < len(self.text):
            start = self.at
            if self._take(r"#[^\n]*"):
                self._add_since(start, "c")
            elif self._take(r"\(\("):
                self._arithmetic("(", ")", depth=2)
            elif operator := self._take(r"<<<|<<-?|[<>](?!\()[&>|]?"):
                self._redirection(operator, state)
            elif operator := self._take(r";;&?|;&|[\n;&|()]"):
                if operator == ")" and nested and not state.constructs:
                    if state.pending_documents:
                        raise ValueError("a here-document starts inside $(...) and ends outside. Move the `)` down.")
                    return
                self._control_operator(operator, start, state)
            elif self.at < len(self.text):
                self._command_word(state)
        if nested:
            raise ValueError("a `$(` is never closed. Add the `)`.")

    def _redirection(self, operator: str, state: _CommandList) -> None:
        self._take(_BLANKS)
        if operator in ("<<", "<<-"):
            state.pending_documents.append(self._delimiter(strips_tabs=operator == "<<-"))
        else:
            self._word(may_be_first=False)

    def _control_operator(self, operator: str, start: int, state: _CommandList) -> None:
        state.expect_command()
        inside = state.innermost
        if operator == "\n":
            while state.pending_documents:
                self._here_document(state.pending_documents.pop(0))
        elif inside is _Construct.CASE_PATTERN:
            if operator == ")":
                state.constructs[-1] = _Construct.CASE_BRANCH
        elif inside is _Construct.CASE_BRANCH and len(operator) > 1:
            state.constructs[-1] = _Construct.CASE_PATTERN
        elif operator == "(" and inside is _Construct.CONDITION:
            state.constructs.append(_Construct.CONDITION)
        elif operator == "(" and self.text[start - 1] == "=":
            state.constructs.append(_Construct.ARRAY)
        elif operator == "(":
            state.constructs.append(_Construct.SUBSHELL)
        elif operator == ")" and state.constructs:
            state.constructs.pop()

    def _command_word(self, state: _CommandList) -> None:
        start = self.at
        inside = state.innermost
        in_array = inside is _Construct.ARRAY
        word, placeholders = self._word(state.may_be_first and not in_array, may_assign=state.is_first or in_array)
        if inside is _Construct.CONDITION:
            self._in_condition(word, placeholders, state)
        elif inside is _Construct.CASE_WORD:
            state.constructs[-1] = _Construct.CASE_IN
        elif inside is _Construct.CASE_IN:
            state.constructs[-1] = _Construct.CASE_PATTERN
        elif word == "esac" and state.is_first and inside in (_Construct.CASE_PATTERN, _Construct.CASE_BRANCH):
            state.constructs.pop()
        elif state.is_first and inside not in (_Construct.CASE_PATTERN, _Construct.ARRAY):
            if word == "case":
                state.constructs.append(_Construct.CASE_WORD)
            elif word == "[[":
                state.constructs.append(_Construct.CONDITION)
            elif re.match(r"\w*\0[\w\0]*\+?=", word):
                raise ValueError("a placeholder cannot name a variable. Put `export` or `env` before it.")

        if inside is _Construct.CASE_IN or state.previous_word == "function":
            state.expect_command()
        elif word not in _BEFORE_COMMAND and not re.match(r"\w+(\[.*\])?\+?=|\d+[<>]", self.text[start:]):
            state.is_first = False
            if word.strip("\0"):
                state.may_be_first = False
        state.previous_word = word
        state.previous_placeholders = placeholders

    def _in_condition(self, word: str, placeholders: list[Placeholder], state: _CommandList) -> None:
        # Bash evaluates both sides of a comparison such as -eq as arithmetic, whatever their quotes.
        compared = []
        if word in _COMPARISONS:
            compared = state.previous_placeholders
        elif state.previous_word in _COMPARISONS:
            compared = placeholders
        for placeholder in compared:
            placeholder.context = "n" + self.backticks
        if word.startswith("\0"):
            for placeholder in placeholders:
                placeholder.risks.append(re.compile(r"-[A-Za-z]*\Z").match)  # it would be an operator
        if word == "]]":
            state.constructs.pop()

    def _word(self, may_be_first: bool, may_assign: bool = False) -> tuple[str, list[Placeholder]]:
        """Read a word. Return its text and its own placeholders, which are not those of the commands inside it."""
        start = self.at
        earlier = len(self.placeholders)
        if may_assign and self._take(r"\w*\[(?=[^\s\]]*\0[^\s\]]*\]\+?=)"):
            self._arithmetic("[", "]", depth=1)
        while self.at < len(self.text):
            if self._take(r"[<>]\("):
                self.commands(nested=True)
            elif self.text[self.at] in " \t\n;&|()<>":
                break
            else:
                self._step("b")
        word = self.text[start : self.at]
        if len(self.placeholders) == earlier or re.search(r"[$<>]\(|`", word):
            return word, []
        found = list(self.placeholders.items())[earlier:]
        for position, placeholder in found:
            if placeholder.context[0] == "b":
                self._note_risks(placeholder, word, self.origins.index(position) - start, may_be_first)
        return word, [placeholder for _, placeholder in found]

    def _note_risks(self, placeholder: Placeholder, word: str, index: int, may_be_first: bool) -> None:
        """Note the harmless-looking values that would change the meaning of the word in which they stand."""
        before = word[:index]
        after = word[index + 1 :]
        risks = placeholder.risks
        if may_be_first and (keywords := _keywords_like(word)):
            risks.append(KEYWORDS.__contains__ if word == "\0" else keywords.__contains__)
        if re.fullmatch(r"[\d\0]+", word) and self.text.startswith(("<", ">"), self.at):
            risks.append(re.compile(r"\d*\Z").match)  # the number of a file descriptor
        if re.search(r"(?<!\$)\{", before.rpartition("}")[2]):
            risks.append(re.compile(r"\A\.|\.\.|\.\Z").search)  # a range, as in {1..9}
        if "[" in before.rpartition("]")[2]:
            risks.append(re.compile("[-:]").search)  # a range or a class in a glob
        names_variable = may_be_first and re.fullmatch(r"[\w\0]*", before) and re.match(r"[\w\0]*\+?=", after)
        if names_variable or _ends_in_tilde_name(before) or after.startswith(("#", "~")):
            risks.append(_any_value)
        placeholder.holds_word = bool(risks and word.strip("\0"))

    def _step(self, place: str) -> None:
        """Read one character, or one whole quotation or expansion, in a place where expansions happen."""
        start = self.at
        is_unquoted = place in "bw"
        if self._take("\0"):
            self._add(start, place)
        elif self._take(r"\\(?=\0)|\$(?=(?:\\\n)*\0)"):
            self._edit(start, self.at, "\\" + self.text[start])
        elif name := self._take(r"\$[A-Za-z_][A-Za-z0-9_]*(?=(?:\\\n)*\0)"):
            self._edit(start, self.at, "${" + name[1:] + "}")
        elif self._take(r"\$\(\("):
            self._arithmetic("(", ")", depth=2)
        elif self._take(r"\$\["):
            self._arithmetic("[", "]", depth=1)
        elif self._take(r"\$\("):
            self.commands(nested=True)
        elif self._take(r"\$\{"):
            self._parameter(is_unquoted)
        elif self._take("`"):
            self._backticked(is_double_quoted=place in "def")
        elif is_unquoted and self._take(r"\$'"):
            self._dollar_quoted()
        elif is_unquoted and self._take("'"):
            self._take("[^']*")
            self._closes("'")
            self._add_since(start, "s")
        elif place not in "dfh" and self._take('"'):
            inner_place = {"n": "n", "p": "p", "e": "f"}.get(place, "d")
            while not self._closes('"'):
                self._step(inner_place)
        else:
            self._take(r"(?s)\$\$|\\?.")

    def _dollar_quoted(self) -> None:
        while not self._closes("'"):
            start = self.at
            if self._take(r"\\(?=\0)"):
                self._edit(start, self.at, "\\\\")
            elif self._take(r"\\(?:[0-7]{1,2}|[xuU][0-9A-Fa-f]*|c)\0"):
                self._add(self.at - 1, "a").risks.append(_any_value)  # it would go on with the escape
            else:
                self._take(r"(?s)\\?.")
                self._add_since(start, "a")

    def _arithmetic(self, opener: str, closer: str, depth: int) -> None:
        while depth:
            if self._closes(closer):
                depth -= 1
                continue
            if self.text[self.at] == opener:
                depth += 1
            self._step("n")

    def _parameter(self, is_unquoted: bool) -> None:
        """Read the rest of a ${...}."""
        self._take(r"[#!]?(?:\w+|[-@*#?$!])")
        if self._take(r"\["):
            self._arithmetic("[", "]", depth=1)
        operator = self._take(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:")
        if not operator and self._take(r"[^}]*\0"):
            raise ValueError("a placeholder cannot be part of a variable's name. Use raw(...) to insert code.")
        earlier = len(self.placeholders)
        in_apostrophes = False
        while not self._closes("}"):
            if operator == ":":
                self._step("n")
            elif is_unquoted:
                self._step("w")
            else:
                # Whether an apostrophe quotes here depends on the operator and the shell.
                if self.text[self.at] == "'":
                    in_apostrophes = not in_apostrophes
                self._step("p" if in_apostrophes else "e")
        takes_pattern = operator.startswith(("#", "%", "/", "^", ","))
        for placeholder in list(self.placeholders.values())[earlier:]:
            if takes_pattern and placeholder.context[0] in "we":
                placeholder.risks.append(re.compile("[/%]").search)

    def _backticked(self, is_double_quoted: bool) -> None:
        text = ""
        origins = []
        while not self._closes("`"):
            start = self.at
            if self._take(r"\\\n"):
                continue
            if self._take(r"\\(?=\0)"):
                self._edit(start, self.at, "\\\\")
            else:
                self._take(r'(?s)\\[\\$`"]|.' if is_double_quoted else r"(?s)\\[\\$`]|.")
            text += self.text[self.at - 1]
            origins.append(self.origins[start])
        origins.append(self.origins[self.at - 1])
        replace(self, text=text, origins=origins, backticks=self.backticks + "t", at=0).commands()

    def _delimiter(self, strips_tabs: bool) -> HereDocument:
        start = self.at
        word = self._take(r"""(?s)(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^ \t\n;&|()<>'"\\])+""")
        if "\0" in word:
            raise ValueError("a placeholder cannot be a here-document's delimiter. Use a fixed word such as EOF.")
        delimiter = re.sub(r"""\$?'([^']*)'|\$?"([^"]*)"|\\(.)""", r"\1\2\3", word)
        unquoting: Edits = {}
        self._edit(start, self.at, delimiter, unquoting)
        return HereDocument(delimiter, strips_tabs, None if delimiter == word else unquoting)

    def _here_document(self, document: HereDocument) -> None:
        start = self.at
        end = self._skip_here_document(document)
        text = self.text[start:end]
        origins = self.origins[start : end + 1]
        body = replace(self, text=text, origins=origins, documents=(*self.documents, document), at=0)
        # Inside $(...), bash would stop at a line that starts with the delimiter if a value brought a parenthesis.
        indent = "\t*" if document.strips_tabs else ""
        for match in re.finditer(rf"(?m)^{indent}(?={re.escape(document.delimiter)}.*\0)", text):
            body._edit(match.end(), match.end(), "${0+}", document.unquoting)
        if document.unquoting is not None:
            for match in re.finditer(r"[\\$`]", text):
                body._edit(match.start(), match.end(), "\\" + match[0], document.unquoting)
            body.at = len(text)
            body._add_since(0, "h")
        while body.at < len(text):
            body._step("h")

    def _skip_here_document(self, document: HereDocument) -> int:
        """Go past the line with the delimiter, and return where that line begins."""
        is_quoted = document.unquoting is not None
        end = self.at
        while line := self._take(r"[^\n]*\n?" if is_quoted else r"(?s)(?:\\.?|[^\\\n])*\n?"):
            if document.strips_tabs:
                line = line.lstrip("\t")
            if not is_quoted:
                line = line.replace("\\\n", "")
            if line.removesuffix("\n") == document.delimiter:
                break
            end = self.at
        return end

    def _take(self, pattern: str) -> str:
        """Go past what matches here, and return it."""
        match = re.compile(pattern).match(self.text, self.at)
        if not match:
            return ""
        self.at = match.end()
        return match[0]

    def _closes(self, closer: str) -> bool:
        if self.at == len(self.text):
            raise ValueError(f"the script ends before a closing {closer}. Add it.")
        return bool(self._take(re.escape(closer)))

    def _edit(self, start: int, end: int, code: str, edits: Edits | None = None) -> None:
        if edits is None:
            edits = self.edits
        edits[self.origins[start], self.origins[end]] = quote(code, "x" + self.backticks)

    def _add(self, position: int, place: str) -> Placeholder:
        placeholder = Placeholder(place + self.backticks, self.documents)
        self.placeholders[self.origins[position]] = placeholder
        if place == "n" and self.text[position - 1] in "+-:\0":
            placeholder.risks.append(lambda value: value.startswith(("-", "+")))  # it would make ++ or :-
        return placeholder

    def _add_since(self, start: int, place: str) -> None:
        for position in range(start, self.at):
            if self.text[position] == "\0":
                self._add(position, place)


def _any_value(value: str) -> bool:
    return True


def _keywords_like(word: str) -> str:
    """The shell's keywords that the word could become, with spaces between."""
    literals = re.split("\0+", word.replace("\\\n", ""))
    if len("".join(literals)) > _LONGEST_KEYWORD:
        return ""
    pattern = ".*".join(map(re.escape, literals))
    return " ".join(keyword for keyword in KEYWORDS if re.fullmatch(pattern, keyword))


def _ends_in_tilde_name(before: str) -> bool:
    """Whether the beginning of a word ends in a ~NAME, which the shell would look up."""
    _, slash, last = before.rpartition("/")
    return "=~" in last or ":~" in last or (not slash and last.startswith("~"))
