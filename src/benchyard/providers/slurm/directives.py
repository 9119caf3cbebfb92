"""`#SBATCH` lines, as sbatch reads them."""

import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import ClassVar

from benchyard.campaign import keys
from benchyard.errors import InputError, shorten
from benchyard.providers.directives import syntax
from benchyard.providers.directives.request import Directive, Effect, ScriptRequest
from benchyard.providers.directives.syntax import DirectiveWord, ScriptSyntax

# All of sbatch's options, since an abbreviation must fit only one. `=` needs a value, and `?` may have one after a `=`.
_OPTIONS = """
    A:account= acctg-freq= a:array= batch= bb= bbf= b:begin= D:chdir= cluster-constraint= M:clusters= comment=
    C:constraint= container= contiguous S:core-spec= cores-per-socket= cpu-freq= cpus-per-gpu= c:cpus-per-task=
    deadline= delay-boot= d:dependency= m:distribution= e:error= x:exclude= exclusive? export= export-file= extra=
    B:extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= G:gpus= gpus-per-node= gpus-per-socket= gpus-per-task=
    gres= gres-flags= h:help hint= H:hold ignore-pbs i:input= J:job-name= kill-on-invalid-dep= L:licenses= mail-type=
    mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= network= nice? k:no-kill? no-requeue
    F:nodefile= w:nodelist= N:nodes= n:ntasks= ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket=
    open-mode= o:output= O:overcommit s:oversubscribe parsable p:partition= power= prefer= priority= profile=
    propagate? q:qos= Q:quiet reboot requeue reservation= signal= sockets-per-node= spread-job switches=
    tasks-per-node= test-only thread-spec= threads-per-core= t:time= time-min= tmp= uid= usage use-min-nodes v:verbose
    V:version W:wait wait-all-nodes= wckey= workdir= wrap=
"""
_PARTS = re.findall(r"(?:(\w):)?([\w-]+)([=?]?)", _OPTIONS)
_LONG_NAMES = {f"-{letter}": f"--{name}" for letter, name, _ in _PARTS if letter}
_VALUE_MARKS = {f"--{name}": mark for _, name, mark in _PARTS}
_SYNONYMS = {"--tasks-per-node": "--ntasks-per-node", "--workdir": "--chdir"}
_MINUTES_FIRST = {1: (60,), 2: (60, 1), 3: (3600, 60, 1)}
_DAYS_FIRST = {2: (86400, 3600), 3: (86400, 3600, 60), 4: (86400, 3600, 60, 1)}
_MEGABYTE = 1 << 20


class SlurmSyntax(ScriptSyntax):
    """Reads `#SBATCH` lines."""

    title = "Slurm"
    submit_program = "sbatch"
    waiting_options = "-W|--wait|--test-only|-V|--version|--help"
    prefix = "#SBATCH"
    passed_over = frozenset(
        [
            *("--job-name", "--output", "--error", "--open-mode", "--mail-type", "--mail-user", "--requeue"),
            *("--no-requeue", "--parsable", "--quiet", "--verbose", "--wait", "--ignore-pbs", "--kill-on-invalid-dep"),
        ]
    )
    refused: ClassVar = {
        "--array": syntax.ARRAY,
        "--dependency": syntax.DEPENDENCY,
        "--hold": syntax.HOLD,
        "--input": syntax.STDIN,
        "--chdir": syntax.FOLDER,
        "--clusters": "chooses a cluster. Remove it, and give the site a `cluster`.",
        "--export-file": "replaces the environment. Remove it, and set variables under `env`.",
        "--signal": "would signal benchyard's own process in the job. Remove it, and see `checkpoint`.",
        **dict.fromkeys(("--wrap", "--test-only", "--help", "--usage", "--version"), syntax.NO_JOB),
    }
    scheduling = frozenset(
        ["--qos", "--nice", "--priority", "--begin", "--deadline", "--time-min", "--comment", "--wckey", "--tmp"]
    )
    folder_variables = ("SLURM_SUBMIT_DIR",)
    job_words = "srun|SLURM_(?:JOB_)?NODELIST"
    can_share_a_job = True

    def parse(self, lines: Sequence[DirectiveWord]) -> Iterator[Directive]:
        waiting = syntax.words(lines)
        while waiting:
            if waiting[0].text.lower() in ("hetjob", "packjob", ":"):
                raise InputError(f"a heterogeneous job {syntax.HETEROGENEOUS}", waiting[0].place)
            option = syntax.next_option(waiting)
            if option.text.startswith("--"):
                yield _long_option(option, waiting)
            else:
                yield from _short_options(option, waiting)

    def read(self, directives: dict[str, Directive], request: ScriptRequest) -> None:
        if nodes := directives.pop("--nodes", None):
            least, _, most = nodes.value.partition("-")
            request.ask("nodes", nodes.count(least if least == most else None), nodes)
        if "--exclusive" in directives and not directives["--exclusive"].value:
            request.ask("exclusive", True, directives.pop("--exclusive"))
        _read_tasks(directives, request)
        _read_gpus(directives, request)
        _read_cpus(directives, request)
        _read_memory(directives, request)
        if time := directives.pop("--time", None):
            request.ask_time(_seconds(time), time)
        if partition := directives.pop("--partition", None):
            request.ask_name("queue", keys.scheduler_name, partition)
        if account := directives.pop("--account", None):
            request.ask_name("account", keys.account_name, account)
        if licences := directives.pop("--licenses", None):
            _read_licences(licences, request)
        if export := directives.pop("--export", None):
            first, _, others = export.value.partition(",")
            if first.upper() != "ALL":
                export.refuse("would take the environment from benchyard too. Remove it, and see `env` and `modules`.")
            request.export(export, others)

    def size_variables(self, request: ScriptRequest) -> dict[str, str]:
        sizes = dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), request.nodes)
        sizes |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), request.ranks)
        sizes["SLURM_NTASKS_PER_NODE"] = request.ranks_per_node
        if cpus := request.value("cpus"):
            sizes["SLURM_CPUS_PER_TASK"] = max(1, cpus // request.ranks_per_node)
        if not request.value("exclusive"):
            sizes["SLURM_CPUS_ON_NODE"] = cpus or request.ranks_per_node
        if "gpus" in request.asked:
            sizes["SLURM_GPUS_ON_NODE"] = request.value("gpus")
        return {name: str(size) for name, size in sizes.items()}

    def job_variables(self, request: ScriptRequest) -> dict[str, str]:
        """mpirun counts its ranks from the first, and the job may be larger than the run."""
        each, remainder = divmod(request.ranks, request.nodes)
        counts = [each + 1] * remainder + [each] * (request.nodes - remainder)
        variables = {"SLURM_TASKS_PER_NODE": ",".join(map(str, counts))}
        if "cpus" in request.asked:
            variables["SRUN_CPUS_PER_TASK"] = self.size_variables(request)["SLURM_CPUS_PER_TASK"]
        return variables


def _directive(name: str, value: str | None, option: DirectiveWord) -> Directive:
    name = _SYNONYMS.get(name, name)
    return Directive(name, value or "", (name if value is None else f"{name}={value}",), option.place)


def _long_option(option: DirectiveWord, waiting: deque[DirectiveWord]) -> Directive:
    name, equals, attached = option.text.partition("=")
    if name not in _VALUE_MARKS:
        fitting = [known for known in _VALUE_MARKS if known.startswith(name)]
        if len(fitting) > 1:
            raise InputError(f"`{shorten(name)}` may be {' or '.join(fitting[:3])}. Write it out.", option.place)
        name = fitting[0] if fitting else name
    if equals:
        return _directive(name, attached, option)
    is_followed_by_value = bool(waiting) and not waiting[0].text.startswith("-")
    if _VALUE_MARKS.get(name) == "=" or (name not in _VALUE_MARKS and is_followed_by_value):
        return _directive(name, syntax.next_value(waiting, option), option)
    return _directive(name, None, option)


def _short_options(option: DirectiveWord, waiting: deque[DirectiveWord]) -> Iterator[Directive]:
    """Several may share a dash, as in -QN2."""
    for position, letter in enumerate(option.text[1:], 2):
        name = _LONG_NAMES.get(f"-{letter}")
        if not name:
            raise InputError(f"sbatch has no option -{letter}. A long option begins with --.", option.place)
        if _VALUE_MARKS[name] == "=":
            yield _directive(name, option.text[position:] or syntax.next_value(waiting, option), option)
            return
        yield _directive(name, None, option)


def _read_tasks(directives: dict[str, Directive], request: ScriptRequest) -> None:
    total = directives.pop("--ntasks", None)
    per_node = directives.pop("--ntasks-per-node", None)
    if total:
        request.ask("ranks", total.count(), total)
    if total and per_node:
        # Together, the second is only the most that a node may get.
        fewest_nodes = math.ceil(total.count() / per_node.count())
        if not request.value("nodes"):
            request.ask("nodes", fewest_nodes, per_node)
        elif request.nodes < fewest_nodes:
            per_node.refuse(f"leaves no room for {total.count()} tasks on {request.nodes} nodes.")
    elif per_node:
        request.ask("ranks", request.nodes * per_node.count(), per_node)


def _read_gpus(directives: dict[str, Directive], request: ScriptRequest) -> None:
    if gres := directives.pop("--gres", None):
        items = gres.value.split(",")
        gpus = [_gpus(gres, item[len("gpu:") :] or "1") for item in items if item.partition(":")[0] == "gpu"]
        if gpus:
            request.ask("gpus", sum(count for _, count in gpus), gres)
        if len(items) > len(gpus) or any(model for model, _ in gpus):
            request.pass_on(gres)
    for name in ("--gpus", "--gpus-per-node", "--gpus-per-task"):
        if directive := directives.pop(name, None):
            _read_gpu_option(directive, request)
    if per_gpu := directives.pop("--ntasks-per-gpu", None):
        if "ranks" in request.asked:
            per_gpu.refuse("cannot be honoured beside a number of tasks. Ask for --gpus-per-node in its place.")
        request.ask("ranks", request.nodes * _for_each_gpu(per_gpu, per_gpu.count(), request), per_gpu)


def _read_gpu_option(directive: Directive, request: ScriptRequest) -> None:
    model, count = _gpus(directive, directive.value)
    if directive.name == "--gpus":
        count = request.per_node(count, directive)
    if directive.name == "--gpus-per-task":
        count *= request.ranks_per_node
        request.pass_on(directive, Effect.UNKNOWN if model else Effect.SIZE)  # it also binds each task to its GPUs
    if model:
        # Slurm refuses a model beside our own --gres without one.
        request.pass_on(directive._replace(words=(f"--gres=gpu:{model}:{count}",)))
    request.ask("gpus", count, directive)


def _gpus(directive: Directive, text: str) -> tuple[str, int]:
    """The model and the count, from `2`, `a100:2` or `a100`."""
    model, _, count = text.rpartition(":")
    if "," in text:
        directive.refuse(syntax.HETEROGENEOUS)
    if not model and re.match("[A-Za-z]", count):
        return count, 1
    return model, directive.count(count, least=0)


def _for_each_gpu(directive: Directive, amount: int, request: ScriptRequest) -> int:
    if not request.value("gpus"):
        directive.refuse("needs a number of GPUs. Add --gpus-per-node.")
    return amount * request.value("gpus")


def _read_cpus(directives: dict[str, Directive], request: ScriptRequest) -> None:
    if per_task := directives.pop("--cpus-per-task", None):
        request.ask("cpus", per_task.count() * request.ranks_per_node, per_task)
    if per_gpu := directives.pop("--cpus-per-gpu", None):
        request.ask("cpus", _for_each_gpu(per_gpu, per_gpu.count(), request), per_gpu)
    whole_nodes = request.asked.get("exclusive")
    if whole_nodes and not request.value("ranks") and re.search(r"\bmpi(run|exec)\b", request.body):
        whole_nodes.directive.refuse("leaves the number of MPI ranks to the size of the nodes. Add --ntasks-per-node.")


def _read_memory(directives: dict[str, Directive], request: ScriptRequest) -> None:
    given = [directives.pop(name) for name in ("--mem", "--mem-per-cpu", "--mem-per-gpu") if name in directives]
    if not given:
        return
    memory, *others = given
    if others:
        others[0].refuse(f"cannot stand beside {memory.name}. Keep one.")
    amount = memory.size(_MEGABYTE)
    # Zero is all of a node's memory, and a whole node has CPUs that were not asked for.
    if not amount or (memory.name == "--mem-per-cpu" and request.value("exclusive")):
        request.leave_to_scheduler("memory", memory)
    elif memory.name == "--mem-per-cpu":
        request.ask("memory", amount * request.value("cpus", request.ranks_per_node), memory)
    elif memory.name == "--mem-per-gpu":
        request.ask("memory", _for_each_gpu(memory, amount, request), memory)
    else:
        request.ask("memory", amount, memory)


def _seconds(time: Directive) -> float:
    if time.value.lower() in ("infinite", "unlimited", "-1"):
        return 0
    if "-" in time.value:
        return time.seconds(_DAYS_FIRST, time.value.replace("-", ":", 1))
    return time.seconds(_MINUTES_FIRST)


def _read_licences(directive: Directive, request: ScriptRequest) -> None:
    items = [re.fullmatch(r"(\w[\w.@+-]*)(?:[:*]([0-9]+))?", item, re.ASCII) for item in directive.value.split(",")]
    if all(items):
        request.ask("licences", {item[1]: directive.count(item[2] or "1") for item in items if item}, directive)
    else:
        request.leave_to_scheduler("licences", directive)
