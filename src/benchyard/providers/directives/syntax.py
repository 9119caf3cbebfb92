"""How a scheduler finds the directives in a script, and what each means. A provider extends `ScriptSyntax`."""

import abc
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from benchyard.campaign.batch_scripts import BatchScript
from benchyard.errors import InputError, Place, shorten
from benchyard.providers.directives.request import Directive, Effect, ScriptRequest

# Why a directive is refused, where schedulers agree.
ARRAY = "makes an array, and a run is one job. Remove it, and give the task `params` or `repeat`."
DEPENDENCY = "waits for other jobs. Remove it, and give the task `needs`."
HETEROGENEOUS = "asks for nodes of several kinds, and all of a run's nodes are alike. Ask for one kind."
HOLD = "keeps the job from starting. Remove it."
INTERACTIVE = "asks for a terminal, which a run does not have. Remove it."
STDIN = "gives the job a file to read. Remove it, and add `< FILE` to `run`."
FOLDER = "chooses the folder to start in. Remove it, and give the task a `workdir`."
NO_JOB = "would not run this script as one job. Remove it."

_WORD = re.compile(r"""\s*(?:(#.*)|((?:'[^']*'|"(?:\\.|[^"\\])*"|\\.?|[^\s'"\\#])+)|(['"]))""")
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.?)""")


class DirectiveWord(NamedTuple):
    """A word of a directive, without its quotes."""

    text: str
    place: Place


class DirectiveLines(NamedTuple):
    """The lines of a script that begin with a scheduler's prefix, each without it."""

    read: list[DirectiveWord]
    late: list[DirectiveWord]  # those after the first command, which the scheduler would not read


class ScriptSyntax(abc.ABC):
    """One scheduler's rules for batch scripts. `parse` makes directives of lines, and `read` takes the resources."""

    title: ClassVar[str]  # the scheduler's name, for messages
    submit_program: ClassVar[str]
    # Matches the options with which that program returns only once the job has ended, or submits none.
    waiting_options: ClassVar[str]
    # Matches the start of a directive's line.
    prefix: ClassVar[str]
    stops_at_first_command: ClassVar[bool] = True
    # By their names: those that change nothing that is measured, those that cannot be honoured with the reason why,
    # and those that are passed on with Effect.SCHEDULING. All others that `read` leaves are passed on as UNKNOWN.
    passed_over: ClassVar[frozenset[str]] = frozenset()
    refused: ClassVar[Mapping[str, str]] = {}
    scheduling: ClassVar[frozenset[str]] = frozenset()
    # Where a job finds the folder that it was submitted from.
    folder_variables: ClassVar[tuple[str, ...]] = ()
    # Matches the programs and variables by which a script spreads over its job.
    job_words: ClassVar[str]
    # Whether those see only the run's own share, in a job that serves several runs.
    can_share_a_job: ClassVar[bool] = False

    def lines(self, script: BatchScript) -> DirectiveLines:
        found = DirectiveLines([], [])
        prefix = re.compile(self.prefix)
        has_had_command = False
        for index, line in self.numbered_lines(script.text):
            if start := prefix.match(line):
                is_late = has_had_command and self.stops_at_first_command
                (found.late if is_late else found.read).append(
                    DirectiveWord(line[start.end() :].strip(), script.place(index))
                )
            elif line.strip() and not line.lstrip().startswith("#"):
                has_had_command = True
                if "<<" in line and (self.stops_at_first_command or not found.read):
                    break  # the directives in a here-document are those of another script
        return found

    def numbered_lines(self, text: str) -> Iterable[tuple[int, str]]:
        return enumerate(text.split("\n"))

    @abc.abstractmethod
    def parse(self, lines: Sequence[DirectiveWord]) -> Iterable[Directive]:
        """In the script's order. Of those with the same name, the last counts."""

    @abc.abstractmethod
    def read(self, directives: dict[str, Directive], request: ScriptRequest) -> None:
        """Put what the directives ask for into the request, and remove those that are dealt with."""

    def size_variables(self, request: ScriptRequest) -> dict[str, str]:
        """The variables that would tell a job its size. A run gets those that its script names, on any site."""
        return {}

    def job_variables(self, request: ScriptRequest) -> dict[str, str]:
        """The variables that a run needs in a job of this scheduler, whether or not its script names them."""
        return {}

    def fill(self, request: ScriptRequest, lines: Sequence[DirectiveWord]) -> None:
        directives = {directive.name: directive for directive in self.parse(lines)}
        for name, directive in directives.items():
            if name in self.refused:
                directive.refuse(self.refused[name])
        self.read(directives, request)
        for name, directive in directives.items():
            if name not in self.passed_over:
                request.pass_on(directive, Effect.SCHEDULING if name in self.scheduling else Effect.UNKNOWN)


def words(lines: Iterable[DirectiveWord]) -> deque[DirectiveWord]:
    """Quotes and backslashes join words, and any other `#` begins a comment."""
    found: deque[DirectiveWord] = deque()
    for line in lines:
        for comment, word, open_quote in _WORD.findall(line.text):
            if open_quote:
                raise InputError("a quote in this directive is never closed. Close it.", line.place)
            if not comment:
                text = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or quoted[3] or "", word)
                found.append(DirectiveWord(text, line.place))
    return found


def next_option(waiting: deque[DirectiveWord]) -> DirectiveWord:
    word = waiting.popleft()
    if not re.match(r"--?[\w@]", word.text):
        advice = "Put a value with spaces in quotes, and a `#` before a comment."
        raise InputError(f'"{shorten(word.text)}" is not an option. {advice}', word.place)
    return word


def next_value(waiting: deque[DirectiveWord], option: DirectiveWord) -> str:
    if not waiting or waiting[0].place != option.place:
        raise InputError(f"`{shorten(option.text)}` needs a value.", option.place)
    return waiting.popleft().text


def one_dash_options(
    lines: Iterable[DirectiveWord], counts: Mapping[str, int], may_attach: bool
) -> Iterator[Directive]:
    """For options like `-pe smp 4`. `counts` has how many values each takes, and one that it lacks may take one.

    With `may_attach`, the value of an option of one letter needs no space before it.
    """
    waiting = words(lines)
    while waiting:
        option = next_option(waiting)
        name = option.text
        if name in counts:
            values = [next_value(waiting, option) for _ in range(counts[name])]
        elif may_attach and counts.get(name[:2]) == 1:
            values = [name[2:]]
            name = name[:2]
        elif waiting and not waiting[0].text.startswith("-"):
            values = [next_value(waiting, option)]
        else:
            values = []
        yield Directive(name, " ".join(values), (name, *values), option.place)


def list_items(directive: Directive) -> Iterator[Directive]:
    """`-l a=1,b=2` as a directive named `-l a` and one named `-l b`."""
    for item in re.split(r",(?=\s*[A-Za-z_][\w.-]*\s*(?:=|,|$))", directive.value):
        name, _, value = item.partition("=")
        if name.strip():
            words_of_item = (directive.name, item.strip())
            yield Directive(f"{directive.name} {name.strip()}", value.strip(), words_of_item, directive.place)


def check_shell(directive: Directive | None) -> None:
    """For an option that names the script's interpreter, which is for `run` to choose."""
    if directive and not re.fullmatch(r"(.*/)?(ba)?sh", directive.value):
        directive.refuse("chooses the script's interpreter. Remove it, and name that in `run`.")
