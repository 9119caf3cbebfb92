"""`#PBS` lines, as the qsub of PBS Pro and OpenPBS reads them. The older form `nodes=2:ppn=4` is read too."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from benchyard.campaign import keys
from benchyard.providers.directives import syntax
from benchyard.providers.directives.request import Asked, Directive, ScriptRequest
from benchyard.providers.directives.syntax import DirectiveWord, ScriptSyntax

_VALUE_COUNTS = {f"-{letter}": 0 for letter in "fhIVXz"} | {f"-{letter}": 1 for letter in "aAcCdejJklmMNopPqrRStuvwW"}
_SECONDS_LAST = {1: (1,), 2: (60, 1), 3: (3600, 60, 1)}


class PbsSyntax(ScriptSyntax):
    """Reads `#PBS` lines."""

    title = "PBS"
    submit_program = "qsub"
    waiting_options = r"-W ?block=[tT]rue|-I|--version"
    prefix = r"\s*#PBS(?=\s)"
    passed_over = frozenset(["-N", "-o", "-e", "-j", "-k", "-R", "-m", "-M", "-V", "-r", "-z", "-f", "-W block"])
    refused: ClassVar = {
        "-h": syntax.HOLD,
        "-C": syntax.NO_JOB,
        "-W depend": syntax.DEPENDENCY,
        **dict.fromkeys(("-J", "-t"), syntax.ARRAY),
        **dict.fromkeys(("-I", "-X"), syntax.INTERACTIVE),
        **dict.fromkeys(("-d", "-w", "-W sandbox"), syntax.FOLDER),
    }
    scheduling = frozenset(
        ["-a", "-p", "-P", "-c", "-W group_list", "-W umask", "-l cput", "-l pmem", "-l vmem", "-l pvmem"]
    )
    folder_variables = ("PBS_O_WORKDIR",)
    job_words = "pbsdsh|pbs_tmrsh|aprun|PBS_NODEFILE"

    def numbered_lines(self, text: str) -> Iterator[tuple[int, str]]:
        """A first line that begins with a colon is no command, and a backslash continues a directive."""
        lines = enumerate(text.split("\n"))
        for index, first in lines:
            line = first
            while line.lstrip().startswith("#PBS") and line.endswith("\\"):
                line = line[:-1] + next(lines, (0, ""))[1]
            if index or not line.startswith(":"):
                yield index, line

    def parse(self, lines: Sequence[DirectiveWord]) -> Iterator[Directive]:
        for option in syntax.one_dash_options(lines, _VALUE_COUNTS, may_attach=True):
            if option.name in ("-l", "-W"):
                yield from syntax.list_items(option)
            elif option.name == "-v":
                yield option._replace(name=f"-v {option.value}")
            else:
                yield option

    def read(self, directives: dict[str, Directive], request: ScriptRequest) -> None:
        syntax.check_shell(directives.pop("-S", None))
        is_packed = _read_placement(directives, request)
        if select := directives.pop("-l select", None):
            _read_chunks(select, is_packed, request)
        elif nodes := directives.pop("-l nodes", None):
            _read_nodes(nodes, request)
        for name, key in (("-l ncpus", "cpus"), ("-l ngpus", "gpus")):
            if total := directives.pop(name, None):
                request.ask(key, request.per_node(total.count(), total), total)
        if memory := directives.pop("-l mem", None):
            request.ask("memory", memory.size(1) // request.nodes, memory)
        if limit := directives.pop("-l walltime", None):
            request.ask_time(limit.seconds(_SECONDS_LAST), limit)
        if queue := directives.pop("-q", None):
            request.ask_name("queue", keys.scheduler_name, queue)
        if account := directives.pop("-A", None):
            request.ask_name("account", keys.account_name, account)
        for name in [name for name in directives if name.startswith("-v ")]:
            variables = directives.pop(name)
            request.export(variables, variables.value)

    def size_variables(self, request: ScriptRequest) -> dict[str, str]:
        sizes = {"PBS_NP": request.ranks, "PBS_NUM_NODES": request.nodes, "PBS_NUM_PPN": request.ranks_per_node}
        sizes["NCPUS"] = max(1, request.value("cpus") // request.ranks_per_node)
        return {name: str(size) for name, size in sizes.items()}


def _read_placement(directives: dict[str, Directive], request: ScriptRequest) -> bool:
    """Returns whether all chunks go on one host. Otherwise each gets its own, which `free` allows too."""
    if "-l place" not in directives:
        return False
    place = directives.pop("-l place")
    words = set(place.value.split(":"))
    if words & {"excl", "exclhost"}:
        request.ask("exclusive", True, place)
    if words - {"free", "pack", "scatter", "shared", "excl", "exclhost"}:
        request.pass_on(place)
    return "pack" in words


def _count_and_fields(directive: Directive) -> tuple[int, dict[str, str]]:
    """From `2:a=1:b`."""
    if "+" in directive.value:
        directive.refuse(syntax.HETEROGENEOUS)
    parts = directive.value.split(":")
    count = 1 if "=" in parts[0] else directive.count(parts.pop(0))
    return count, {name: value for name, _, value in (part.partition("=") for part in parts)}


def _read_chunks(select: Directive, is_packed: bool, request: ScriptRequest) -> None:
    chunks, fields = _count_and_fields(select)
    per_node = chunks if is_packed else 1
    request.ask("nodes", chunks // per_node, select)
    if "mpiprocs" in fields or per_node > 1:
        request.ask("ranks", chunks * select.count(fields.pop("mpiprocs", "1")), select)
    if "ncpus" in fields:
        request.ask("cpus", per_node * select.count(fields.pop("ncpus")), select)
    if "ngpus" in fields:
        request.ask("gpus", per_node * select.count(fields.pop("ngpus"), least=0), select)
    if "mem" in fields:
        request.ask("memory", per_node * select.size(1, fields.pop("mem")), select)
    if "ompthreads" in fields:
        request.env["OMP_NUM_THREADS"] = Asked(str(select.count(fields.pop("ompthreads"))), select)
    if fields:
        request.pass_on(select)
    if fields and per_node > 1:
        sharing = ":excl" if request.value("exclusive") else ""
        request.pass_on(select._replace(words=("-l", f"place=pack{sharing}")))


def _read_nodes(nodes: Directive, request: ScriptRequest) -> None:
    count, fields = _count_and_fields(nodes)
    request.ask("nodes", count, nodes)
    if "ppn" in fields:
        per_node = nodes.count(fields.pop("ppn"))
        request.ask("ranks", count * per_node, nodes)
        request.ask("cpus", per_node, nodes)
    if "gpus" in fields:
        request.ask("gpus", nodes.count(fields.pop("gpus"), least=0), nodes)
    if fields:
        nodes.refuse("names properties of nodes in the old form. Write it with `select`.")
