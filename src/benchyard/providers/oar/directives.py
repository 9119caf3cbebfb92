"""`#OAR` lines, as `oarsub -S` reads them: anywhere in the script, one option on each, with the rest as its value."""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from benchyard.campaign import keys
from benchyard.errors import InputError, shorten
from benchyard.providers.directives import syntax
from benchyard.providers.directives.request import Directive, Effect, ScriptRequest
from benchyard.providers.directives.syntax import DirectiveWord, ScriptSyntax

_OPTION = re.compile(r"(--[a-z][a-z0-9-]*|-[A-Za-z])[\s=]*(.*)")
_SHORT_NAMES = {
    "--resource": "-l",
    "--queue": "-q",
    "--property": "-p",
    "--type": "-t",
    "--directory": "-d",
    "--name": "-n",
    "--anterior": "-a",
    "--stdout": "-O",
    "--stderr": "-E",
    "--reservation": "-r",
}
_REQUEST = re.compile(r"(?:\{(?P<where>[^}]*)\})?(?P<levels>[^,]*?),?(?:walltime=(?P<walltime>.*))?")
_HOST_LEVELS = ("nodes", "host", "network_address")
_HOURS_FIRST = {1: (3600,), 2: (3600, 60), 3: (3600, 60, 1)}


class OarSyntax(ScriptSyntax):
    """Reads `#OAR` lines."""

    title = "OAR"
    submit_program = "oarsub"
    waiting_options = "-I|--interactive|-C|-V|--version|-h|--help"
    prefix = r"#OAR\s"
    stops_at_first_command = False
    passed_over = frozenset(["-n", "-O", "-E", "--notify", "-t idempotent"])
    refused: ClassVar = {
        "-a": syntax.DEPENDENCY,
        "-d": syntax.FOLDER,
        "--hold": syntax.HOLD,
        "-r": "books a date. Remove it, and give the site a `start`.",
        "-t deploy": "runs the script on the front end. Remove it, and give the site a `deploy`.",
        **dict.fromkeys(("--array", "--array-param-file"), syntax.ARRAY),
        **dict.fromkeys(("-t cosystem", "-t noop"), syntax.NO_JOB),
        **dict.fromkeys(
            ("--checkpoint", "--signal"), "would signal benchyard's own process. Remove it, and see `checkpoint`."
        ),
    }
    scheduling = frozenset(["-t besteffort", "-t day", "-t night", "-t exotic", "-t allow_classic_ssh"])
    folder_variables = ("OAR_WORKDIR", "OAR_O_WORKDIR", "OAR_WORKING_DIRECTORY")
    job_words = "oarsh|OAR_(?:NODE_?FILE|FILE_NODES|RESOURCE_FILE)"

    def parse(self, lines: Sequence[DirectiveWord]) -> Iterator[Directive]:
        has_resources = False
        for line in lines:
            option = _OPTION.fullmatch(line.text)
            if not option:
                raise InputError(f'"{shorten(line.text)}" is not an option of oarsub.', line.place)
            name = _SHORT_NAMES.get(option[1], option[1])
            value = option[2]
            if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
                value = value[1:-1]
            words = (name, value) if value else (name,)
            directive = Directive(f"-t {value}" if name == "-t" else name, value, words, line.place)
            if name == "-l" and has_resources:
                directive.refuse("is an alternative to the first -l, so runs could not be compared. Keep one.")
            has_resources = has_resources or name == "-l"
            yield directive

    def read(self, directives: dict[str, Directive], request: ScriptRequest) -> None:
        if resources := directives.pop("-l", None):
            _read_resources(resources, request)
        if queue := directives.pop("-q", None):
            request.ask_name("queue", keys.scheduler_name, queue)
        if project := directives.pop("--project", None):
            request.ask_name("account", keys.account_name, project)


def _read_resources(directive: Directive, request: ScriptRequest) -> None:
    parts = _REQUEST.fullmatch(directive.value)
    if parts and "+" in parts["levels"]:
        directive.refuse(syntax.HETEROGENEOUS)
    if not parts:
        directive.refuse("cannot be read. Write it like nodes=2/core=4,walltime=1:30.")
    if parts["walltime"] is not None:
        request.ask_time(directive.seconds(_HOURS_FIRST, parts["walltime"]), directive)
    if parts["where"]:
        request.pass_on(directive._replace(words=("-p", parts["where"])), Effect.UNKNOWN)
    counts = {}
    for level in filter(None, parts["levels"].strip().split("/")):
        name, _, count = level.partition("=")
        if name not in (*_HOST_LEVELS, "core", "gpu"):
            directive.refuse(f'cannot be honoured: a run asks for nodes, and cores or GPUs, not "{shorten(name)}".')
        counts["nodes" if name in _HOST_LEVELS else name] = directive.count(count)
    nodes = counts.pop("nodes", None)
    if len(counts) > 1:
        directive.refuse("cannot be honoured: a GPU comes with its cores. Ask for only one of them.")
    if nodes:
        request.ask("nodes", nodes, directive)
    if nodes and not counts:
        request.ask("exclusive", True, directive)
    for name, count in counts.items():
        request.ask(
            "cpus" if name == "core" else "gpus", count if nodes else request.per_node(count, directive), directive
        )
