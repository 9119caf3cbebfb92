"""`#BSUB` lines, as `bsub < script` reads them."""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from benchyard.campaign import keys
from benchyard.campaign.batch_scripts import BatchScript
from benchyard.errors import InputError
from benchyard.providers.directives import syntax
from benchyard.providers.directives.request import Directive, Effect, ScriptRequest
from benchyard.providers.directives.syntax import DirectiveLines, DirectiveWord, ScriptSyntax

_FLAGS = "-B -H -K -N -Ne -r -rn -ar -x -ul -Zs -I -Ip -Is -IS -ISp -ISs -IX -XF -tty"
_WITH_VALUE = """
    -a -app -b -c -C -clusters -core_isolation -csm -cn_cu -cn_mem -cwd -D -data -datagrp -e -E -env -eo -Ep -eptl -ext
    -extsched -f -F -freq -g -G -gpu -hostfile -i -is -J -Jd -jobaff -jsdl -json -k -L -ln_mem -Lp -m -M -mig -n
    -network -nnodes -notify -o -oo -outdir -p -P -pack -ptl -q -Q -R -rnc -s -S -sla -sp -stage -step_cgroup -t -T
    -u -U -v -w -W -wa -We -wt -yaml -alloc_flags
"""
_VALUE_COUNTS = dict.fromkeys(_FLAGS.split(), 0) | dict.fromkeys(_WITH_VALUE.split(), 1) | {"-ti": 0, "-hl": 0}
_SECTION = re.compile(r"\b(span|rusage)\[([^]]*)\]")
_MEMORY = re.compile(r"mem=([0-9.]+[KMGT]B?)(/host|/task|/job)?", re.IGNORECASE)
_HOURS_AND_MINUTES = {1: (60,), 2: (3600, 60)}


class LsfSyntax(ScriptSyntax):
    """Reads `#BSUB` lines. What IBM's manual leaves open is refused: a late directive, and one that is repeated."""

    title = "LSF"
    submit_program = "bsub"
    waiting_options = "-K|-I[a-zA-Z]*|-V|-h"
    prefix = r"#BSUB\b"
    passed_over = frozenset(
        ["-J", "-Jd", "-o", "-oo", "-e", "-eo", "-outdir", "-B", "-N", "-Ne", "-u", "-r", "-rn", "-K"]
    )
    refused: ClassVar = {
        "-w": syntax.DEPENDENCY,
        "-H": syntax.HOLD,
        "-cwd": syntax.FOLDER,
        "-nnodes": "is for clusters that are managed by CSM. Ask with -n and span[ptile=...] in its place.",
        **dict.fromkeys(("-i", "-is"), syntax.STDIN),
        **dict.fromkeys(("-I", "-Ip", "-Is", "-IS", "-ISp", "-ISs", "-IX", "-XF"), syntax.INTERACTIVE),
        **dict.fromkeys(("-pack", "-json", "-yaml", "-jsdl"), syntax.NO_JOB),
        **dict.fromkeys(("-wa", "-wt"), "would signal benchyard's own process. Remove it, and see `checkpoint`."),
    }
    scheduling = frozenset(["-b", "-t", "-c", "-We", "-sp", "-g", "-G", "-sla", "-Lp", "-M", "-v"])
    folder_variables = ("LS_SUBCWD", "LS_EXECCWD")
    job_words = "blaunch|jsrun|LSB_(?:MCPU_)?HOSTS|LSB_DJOB_(?:HOST|RANK)FILE"

    def lines(self, script: BatchScript) -> DirectiveLines:
        lines = super().lines(script)
        if lines.late:
            problem = "LSF may or may not read a directive after the first command"
            raise InputError(f"{problem}. Move this one up, or remove it.", lines.late[0].place)
        return lines

    def parse(self, lines: Sequence[DirectiveWord]) -> Iterator[Directive]:
        seen: dict[str, Directive] = {}
        for option in syntax.one_dash_options(lines, _VALUE_COUNTS, may_attach=True):
            parts = _sections(option) if option.name == "-R" else [option]
            for directive in parts:
                earlier = seen.setdefault(directive.name, directive)
                if earlier.value != directive.value and directive.name not in self.passed_over:
                    directive.refuse(f"does not agree with {earlier}, and LSF may take either. Keep one.")
                yield directive

    def read(self, directives: dict[str, Directive], request: ScriptRequest) -> None:
        if "-J" in directives and "[" in directives["-J"].value:
            directives["-J"].refuse(syntax.ARRAY)
        _read_slots(directives, request)
        _read_memory(directives, request)
        if gpu := directives.pop("-gpu", None):
            _read_gpus(gpu, request)
        if exclusive := directives.pop("-x", None):
            request.ask("exclusive", True, exclusive)
        if limit := directives.pop("-W", None):
            if "/" in limit.value:  # it is scaled by the speed of that host
                request.leave_to_scheduler("walltime", limit)
            else:
                request.ask_time(limit.seconds(_HOURS_AND_MINUTES), limit)
        if queue := directives.pop("-q", None):
            request.ask_name("queue", keys.scheduler_name, queue)
        if project := directives.pop("-P", None):
            request.ask_name("account", keys.account_name, project)
        if env := directives.pop("-env", None):
            first, _, others = env.value.partition(",")
            if first.strip().lower() != "all":
                env.refuse("would take the environment from benchyard too. Remove it, and see `env` and `modules`.")
            request.export(env, others)

    def size_variables(self, request: ScriptRequest) -> dict[str, str]:
        return dict.fromkeys(("LSB_DJOB_NUMPROC", "LSB_MAX_NUM_PROCESSORS"), str(request.ranks))


def _sections(requirement: Directive) -> Iterator[Directive]:
    """A requirement's `span`, each `rusage`, and the rest, as directives of their own."""
    if "{" in requirement.value:
        requirement.refuse(syntax.HETEROGENEOUS)
    for section in _SECTION.finditer(requirement.value):
        name = "-R span" if section[1] == "span" else f"-R rusage {section[2].partition('=')[0].strip()}"
        yield Directive(name, section[2].strip(), ("-R", section[0]), requirement.place)
    if rest := _SECTION.sub("", requirement.value).strip():
        yield Directive(f"-R {rest}", rest, ("-R", rest), requirement.place)


def _read_slots(directives: dict[str, Directive], request: ScriptRequest) -> None:
    slots = directives.pop("-n", None)
    if slots:
        least, _, most = slots.value.partition(",")
        request.ask("ranks", slots.count(least if least == most else None), slots)
    if span := directives.pop("-R span", None):
        kind, _, number = span.value.replace(" ", "").partition("=")
        if kind == "hosts" and number == "1":
            request.ask("nodes", 1, span)
        elif kind == "ptile":
            nodes, left_over = divmod(request.ranks, min(span.count(number), request.ranks))
            if left_over:
                span.refuse(f"does not divide {request.ranks} slots evenly, and all of a run's nodes are alike.")
            request.ask("nodes", nodes, span)
        else:
            span.refuse("leaves the number of hosts open. Use span[hosts=1] or span[ptile=N].")
    if slots:
        request.per_node(request.ranks, slots)


def _read_memory(directives: dict[str, Directive], request: ScriptRequest) -> None:
    """Sites differ on the unit of a bare number, and on whether an amount is for each slot."""
    reservations = [directives.pop(name) for name in list(directives) if name.startswith("-R rusage")]
    for reservation in reservations:
        memory = _MEMORY.fullmatch(reservation.value)
        is_clear = memory and (memory[2] or request.ranks_per_node == 1)
        if memory and is_clear and len(reservations) == 1 and "-M" not in directives:
            amount = reservation.size(1, memory[1])
            per_host = {"/task": amount * request.ranks_per_node, "/job": amount // request.nodes}
            request.ask("memory", per_host.get((memory[2] or "").lower(), amount), reservation)
        else:
            # Either key would add a second `rusage`.
            request.ask("licences", None, reservation)
            request.leave_to_scheduler("memory", reservation)


def _read_gpus(directive: Directive, request: ScriptRequest) -> None:
    fields = {name: value for name, _, value in (field.partition("=") for field in directive.value.split(":"))}
    number, _, per = fields.pop("num", "1").partition("/")
    count = directive.count(number)
    request.ask("gpus", count * request.ranks_per_node if per == "task" else count, directive)
    if fields.keys() - {"-", "j_exclusive"}:
        request.pass_on(directive, Effect.SIZE if fields.keys() <= {"mode", "j_exclusive"} else Effect.UNKNOWN)
