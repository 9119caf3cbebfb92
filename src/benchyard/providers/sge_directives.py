"""`#$` lines, as Grid Engine's qsub reads them: anywhere in the script, from top to bottom."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from benchyard.campaign import keys
from benchyard.providers.directives import syntax
from benchyard.providers.directives.request import Directive, Effect, ScriptRequest
from benchyard.providers.directives.syntax import DirectiveWord, ScriptSyntax

_FLAGS = "-clear -cwd -h -hard -soft -help -notify -terse -verbose -verify -V"
_WITH_VALUE = (
    "-@ -a -ac -ar -A -b -c -ckpt -C -dl -e -hold_jid -hold_jid_ad -i -j -js -l -m -M -N -now -o -p -P -q -R -r"
)
_WITH_VALUE += " -S -shell -sync -t -tc -v -w -wd"
_VALUE_COUNTS = dict.fromkeys(_FLAGS.split(), 0) | dict.fromkeys(_WITH_VALUE.split(), 1) | {"-pe": 2}
# A site chooses which of these it counts, and whether for each slot.
_MEMORY_NAMES = ("h_vmem", "s_vmem", "h_rss", "h_data", "mem_free", "m_mem_free", "virtual_free", "vf", "mem")
_SECONDS_OR_CLOCK = {1: (1,), 3: (3600, 60, 1)}


class SgeSyntax(ScriptSyntax):
    """Reads `#$` lines."""

    title = "Grid Engine"
    submit_program = "qsub"
    waiting_options = r"-sync y(es)?|-verify|-help"
    prefix = r"#\$(?=\s*-[A-Za-z@])"  # other lines that begin so are commands which have been commented out
    stops_at_first_command = False
    passed_over = frozenset(
        ["-N", "-o", "-e", "-j", "-m", "-M", "-cwd", "-V", "-r", "-terse", "-verbose", "-sync", "-w", "-notify"]
    )
    refused: ClassVar = {
        "-h": syntax.HOLD,
        "-i": syntax.STDIN,
        "-wd": syntax.FOLDER,
        "-masterq": syntax.HETEROGENEOUS,
        "-@": "reads more options from a file. Write them in the script.",
        **dict.fromkeys(("-t", "-tc"), syntax.ARRAY),
        **dict.fromkeys(("-hold_jid", "-hold_jid_ad"), syntax.DEPENDENCY),
        **dict.fromkeys(("-verify", "-help", "-b", "-C"), syntax.NO_JOB),
    }
    scheduling = frozenset(["-a", "-A", "-ac", "-dl", "-js", "-now", "-p", "-R", "-l s_rt", "-l h_cpu", "-l h_fsize"])
    folder_variables = ("SGE_O_WORKDIR",)
    job_words = "qrsh|PE_HOSTFILE"

    def parse(self, lines: Sequence[DirectiveWord]) -> Iterator[Directive]:
        directives: list[Directive] = []
        is_soft = False
        for option in syntax.one_dash_options(lines, _VALUE_COUNTS, may_attach=False):
            if option.name == "-clear":
                directives.clear()
            elif option.name in ("-soft", "-hard"):
                is_soft = option.name == "-soft"
            elif is_soft and option.name in ("-l", "-q"):
                directives.append(
                    option._replace(name=f"-soft {option.value}", words=("-soft", *option.words, "-hard"))
                )
            elif option.name == "-l":
                directives += syntax.list_items(option)
            elif option.name == "-v":
                directives.append(option._replace(name=f"-v {option.value}"))
            else:
                directives.append(option)
        return iter(directives)

    def read(self, directives: dict[str, Directive], request: ScriptRequest) -> None:
        syntax.check_shell(directives.pop("-S", None))
        if environment := directives.pop("-pe", None):
            # Its name is not passed on: it may scatter the slots over more hosts than the run would be told of.
            request.ask("ranks", environment.count(environment.words[-1]), environment)
            request.per_node(request.ranks, environment)
        if limit := directives.pop("-l h_rt", None):
            request.ask_time(_seconds(limit), limit)
        for name in _MEMORY_NAMES:
            if memory := directives.pop(f"-l {name}", None):
                request.leave_to_scheduler("memory", memory)
        if gpus := directives.pop("-l gpu", None):
            request.ask("gpus", gpus.count(least=0), gpus)
            request.pass_on(gpus, Effect.SIZE)  # the site may count them for each slot
        for name in ("-l exclusive", "-l excl"):
            if name in directives and directives[name].value.lower() in ("", "true", "1"):
                request.ask("exclusive", True, directives.pop(name))
        if queue := directives.pop("-q", None):
            request.ask_name("queue", keys.scheduler_name, queue)
        if project := directives.pop("-P", None):
            request.ask_name("account", keys.account_name, project)
        for name in [name for name in directives if name.startswith("-v ")]:
            variables = directives.pop(name)
            request.export(variables, variables.value)

    def size_variables(self, request: ScriptRequest) -> dict[str, str]:
        return {"NSLOTS": str(max(request.ranks, request.nodes * request.value("cpus")))}


def _seconds(limit: Directive) -> float:
    """A part of the clock may be left empty, as in 1::30."""
    if limit.value.lower() == "infinity":
        return 0
    if ":" not in limit.value:
        return limit.seconds(_SECONDS_OR_CLOCK)
    return limit.seconds(_SECONDS_OR_CLOCK, ":".join(part or "0" for part in limit.value.split(":")))
