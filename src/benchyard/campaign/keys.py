"""Every key of a campaign file, with its type and meaning.

Each key has a type from `field_types`, which checks its value and gives its JSON Schema, and a description for that
schema. The functions come first. Each converts one kind of value, or raises ValueError with a message for the user.
"""

import posixpath
import re
import shlex
import unicodedata
from typing import Any

from benchyard.agent.protocol.folders import is_log
from benchyard.campaign import conditions, modules
from benchyard.campaign.document import MapNode, Node
from benchyard.campaign.expectations import EXPECT
from benchyard.campaign.field_types import (
    ANY_SCALAR,
    Arguments,
    Either,
    FieldType,
    Fixed,
    Formula,
    ListOf,
    MapOf,
    Pattern,
    Record,
    Schema,
    Script,
    Text,
    Unread,
    Var,
    Word,
    one_of,
)
from benchyard.campaign.take import TAKE
from benchyard.errors import InputError, shorten, unknown
from benchyard.model.plan import MEASURED, ROW_FIELDS
from benchyard.model.search import MAX_BUDGET
from benchyard.text import hostlist, quantities
from benchyard.text.expressions import ROOTS
from benchyard.text.placeholders import late
from benchyard.text.values import Value, read, spell

# The names that expressions and rows of results use themselves.
RESERVED = frozenset([*ROW_FIELDS, *MEASURED, *ROOTS, "true", "false", "True", "False", "None", "not"])
# By key: its type and its description.
Fields = dict[str, tuple[FieldType, str]]


def value_name(name: str) -> str:
    """The name of a parameter, a var or a metric."""
    if name in RESERVED:
        raise ValueError(f'the name "{name}" is taken by benchyard. Choose another, such as "my_{name}".')
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        example = re.sub(r"[^A-Za-z0-9]+", "_", shorten(name)).strip("_0123456789") or "size"
        raise ValueError(f'"{shorten(name)}" cannot be a name. Use letters, digits and _, as in "{example}".')
    return name


def _metric_name(name: str) -> str:
    """What is always measured may be listed, to be given an `expect`."""
    return name if name in MEASURED else value_name(name)


def _row_key(value: Value) -> str:
    """A metric's `by`. It may be `host`, although that name is reserved."""
    return "host" if value == "host" else value_name(spell(value))


def title(value: Value) -> str:
    """The name of a campaign, a task, a site or a tag. It may become a folder's name."""
    name = spell(value)
    if not re.fullmatch(r"\w[\w.+ -]*", unicodedata.normalize("NFC", name)) or len(name.encode()) > 100:
        raise ValueError(f'"{shorten(name)}" cannot be a name. Use up to 100 letters, digits, dots, - and _.')
    return name


def _variable(value: Value) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", spell(value)):
        # Not echoed: under `secrets`, this may be the secret itself.
        raise ValueError("expected the name of an environment variable: letters, digits and _.")
    return spell(value)


def _inside_run_dir(value: Value) -> str:
    path = posixpath.normpath(spell(value).removeprefix(late("run.dir") + "/"))
    if path.split("/")[0] in ("", ".", "..") or "\0" in path:
        raise ValueError(f'"{shorten(spell(value))}" must be a path inside run.dir, such as result.json.')
    return path


def _template_name(name: str) -> None:
    if is_log(_inside_run_dir(name)):
        raise ValueError(f'"{name}" is the name of a log in run.dir. Choose another.')


def split_words(value: Value) -> list[str]:
    words = list(map(spell, value)) if isinstance(value, tuple) else shlex.split(spell(value))
    if not words:
        raise ValueError("it is empty. Give it a word, or remove it.")
    return words


def image_name(value: Value) -> str:
    if not re.fullmatch(r"[^\s-].*", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is not the name of an image.')
    return spell(value)


def _mount(value: Value) -> list[Any]:
    """As an order has it: the source, the target, and whether it is read-only."""
    match = re.fullmatch(r"([^:]+):(/[^:]*)(?::(ro|rw))?", spell(value))
    if not match:
        raise ValueError(
            f'"{shorten(spell(value))}" is not SOURCE:TARGET or SOURCE:TARGET:ro, with an absolute TARGET.'
        )
    return [match[1], match[2], match[3] == "ro"]


def _json_path(value: Value) -> str:
    import jmespath

    try:
        jmespath.compile(spell(value))
    except (jmespath.exceptions.JMESPathError, RecursionError):
        advice = 'Write it like jobs[0].read.iops, with double quotes around keys such as "p-99".'
        raise ValueError(f"`{shorten(spell(value))}` is not a JMESPath expression. {advice}") from None
    return spell(value)


def _http_path(value: Value) -> str:
    if not re.fullmatch(r"/[!-~]*", spell(value)):
        advice = "It is asked of the service's own port. For any other address, use `command` with curl."
        raise ValueError(f'"{shorten(spell(value))}" is not a path such as /health. {advice}')
    return spell(value)


def scheduler_name(value: Value) -> str:
    if not re.fullmatch(r"\w[\w.,@+-]*", spell(value), re.ASCII):
        raise ValueError(f'"{shorten(spell(value))}" is not a name for a scheduler. Use letters, digits and ._-@+.')
    return spell(value)


def account_name(value: Value) -> str:
    if not re.fullmatch(r"[^\s-].*", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is not the name of an account.')
    return spell(value)


def _nodes(value: Value) -> int:
    """0 stands for all the site's hosts."""
    return 0 if value == "all" else quantities.count(1)(value)


def _host_range(value: Value) -> str:
    hostlist.expand([spell(value)])
    return spell(value)


def _count(least: int) -> Text:
    return Text(quantities.count(least), {"type": ["integer", "string"], "minimum": least})


def _precision(value: Value) -> float:
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]{1,9})?) ?%", spell(value))
    if not match or not float(match[1]):
        raise ValueError(f'"{shorten(spell(value))}" is not a share of the mean. Write it like 2%.')
    return float(match[1]) / 100


def _budget(value: Value) -> int | float:
    """A number of points, or else seconds, which are a float."""
    if isinstance(read(spell(value)), int | float):
        return quantities.count(1, MAX_BUDGET)(value)
    if not re.search("[0-9]", spell(value)) or re.fullmatch(r"[0-9,_ ]+(points?|runs?)?", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is no budget. Write a number of points, such as 100, or 2h.')
    return float(quantities.duration(value))


def _scaling_kind(value: Value) -> str:
    if spell(value).lower() not in ("strong", "weak"):
        raise ValueError(unknown("kind", spell(value), ("strong", "weak")))
    return spell(value).lower()


BOOLEAN = Text(quantities.boolean, {"type": ["boolean", "string"]})
WORDS = Either(Text(split_words), ListOf(Word()))
COMMAND = Either(Script(), Arguments(Word()))
VARS = MapOf(Var(Either(Text(lambda value: value), ListOf(Word(lambda value: value)))), value_name)

METRIC = Record(
    {
        "regex": (Pattern(), "A regular expression; its first group, or else the whole match, is the number."),
        "json": (Text(_json_path), "A JMESPath expression into JSON output."),
        "column": (Text(), "The name of a column in `file`, a CSV file with a header."),
        "expr": (Formula(), "An expression over parameters, vars and other metrics."),
        "parser": (Fixed(), "The known parser that has a metric of this name."),
        "file": (Text(_inside_run_dir), "Read this file in run.dir instead of the output."),
        "take": (TAKE, "What to make of several matches, such as their mean, median or p99."),
        "decimal": (one_of("point", "comma"), "The decimal mark, which decides what 1,234 and 1.234 are."),
        "unit": (Text(), "The unit to show, such as s, B or GFLOPS."),
        "better": (one_of("lower", "higher"), "Which direction is better."),
        "optional": (BOOLEAN, "The run passes even if the metric is missing."),
        "by": (Fixed(_row_key), "For a table: the name of the key of its rows, or host for a row per host."),
        "within": (Pattern(), "Apply `regex` only to the pieces of text that this regular expression matches."),
        "expect": (EXPECT, "What the value must be, or the run fails. Alone, it adds to a metric that the task has."),
    }
)
ADAPTIVE = Record(
    {
        "min": (_count(2), "The fewest runs. Default: 5."),
        "max": (_count(2), "The most runs. Default: 100."),
        "precision": (Text(_precision), "Stop once half the 95% interval is this share of the mean. Default: 2%."),
        "metric": (Text(), "The metric whose interval counts. Default: wall_s."),
    }
)
RESOURCES = Record(
    {
        "nodes": (Text(_nodes), "Hosts for each run: a number, or all."),
        "hosts": (ListOf(Word(_host_range)), "The hosts to run on, in the order of their ranks, such as node[1-2]."),
        "ranks": (_count(1), "Processes in total, for launch: per-rank and mpi. Default: one a host."),
        "cpus": (_count(1), "CPUs on each host."),
        "gpus": (_count(0), "GPUs on each host."),
        "memory": (Text(quantities.size), "Memory on each host, such as 4G."),
        "exclusive": (BOOLEAN, "No other run shares its hosts."),
        "licences": (MapOf(_count(0), scheduler_name), "For a scheduler: licences to hold, as name: count."),
        "queue": (Text(scheduler_name), "For a scheduler: the queue or partition, in place of the site's."),
        "account": (Text(account_name), "For a scheduler: the account or project, in place of the site's."),
        "walltime": (Text(quantities.duration), "For a scheduler: a job's time limit, in place of the site's."),
        "options": (WORDS, "For a scheduler: more options for its submit command, after the site's."),
    }
)
SCALING = Record(
    {
        "over": (Fixed(), "The parameter that counts workers, such as nodes."),
        "kind": (
            Fixed(_scaling_kind, {"enum": ["strong", "weak"]}),
            "The work is fixed (strong, the default), or grows.",
        ),
    }
)
SEARCH = Record(
    {
        "minimize": (ListOf(Fixed()), "The metric to make lowest. Several metrics give a Pareto front."),
        "maximize": (ListOf(Fixed()), "The metric to make highest. Several metrics give a Pareto front."),
        "budget": (Text(_budget), "How many points to try, or for how long, such as 100 or 2h."),
        "subject_to": (ListOf(Formula()), "Conditions on metrics that the winner must satisfy, such as p99_ms < 100."),
        "for_each": (ListOf(Fixed()), "Parameters that get a search for each of their values."),
        "seed": (Text(quantities.count(0, 2**63 - 1)), "Decides which points are tried. Default: the campaign's."),
        "finalists": (_count(1), "How many of the best points are measured again. Default: 5, or 12 of a front."),
        "final_repeat": (_count(1), "How often each finalist is measured again. Default: 6, or `repeat` if more."),
    }
)
LAUNCH = Either(one_of("once", "per-node", "per-rank", "mpi"), Record({"mpi": (ListOf(Word()), "Options for mpirun.")}))
CONTAINER = Record(
    {
        "image": (Text(image_name), "The image to run in."),
        "build": (Text(), "A folder with a Dockerfile, built on each host when its content is new."),
        "engine": (WORDS, "docker, podman or apptainer, or a command for one. Default: the first that the host has."),
        "mounts": (ListOf(Text(_mount)), "Folders of the host, as SOURCE:TARGET[:ro]."),
        "shm": (Text(quantities.size), "The size of /dev/shm, such as 8G."),
        "options": (WORDS, "More options for the engine's run command."),
    }
)

READY = Record(
    {
        "http": (Text(_http_path), "A path, such as /health, whose GET must have a status from 200 to 399."),
        "pattern": (Pattern(), "A regular expression that must match a line of the service's output."),
        "command": (COMMAND, "A command that must succeed. It is tried again and again."),
        "timeout": (Text(quantities.duration), "How long the service may take to be ready. Default: 10m."),
    }
)

SERVICE_RESOURCES = Record(
    {
        "nodes": (_count(0), "Hosts of its own. Default: none, so it runs on the run's first host."),
        **{name: RESOURCES.fields[name] for name in ("cpus", "gpus", "memory")},
    }
)


class _ServiceRecord(Record):
    """Says where `nodes` belongs, since the list of known keys would not."""

    def read(self, node: Node, key: str) -> Any:
        if isinstance(node, MapNode) and "nodes" in node.entries:
            raise InputError("write this under `resources`, as in `resources: {nodes: 1}`.", node.keys["nodes"])
        return super().read(node, key)


SERVICE = _ServiceRecord(
    {
        "run": (COMMAND, "Starts the server, which should listen on $SERVICE_PORT."),
        "ready": (READY, "When runs may begin. Default: once the port accepts a connection."),
        "restart": (one_of("round", "never", "run"), "When it is started afresh. Default: in each round."),
        "env": (MapOf(Text(), _variable), "Environment variables for the service alone."),
        "workdir": (Text(), "Where it runs. Default: where the task's commands do."),
        "container": (CONTAINER, "The container in which it runs. Default: the task's."),
        "resources": (SERVICE_RESOURCES, "What it takes of the site, besides what the run takes."),
    }
)

# These may differ from point to point, through placeholders and `overrides`.
POINT_FIELDS: Fields = {
    "vars": (VARS, "Values derived from the parameters."),
    "run": (COMMAND, "The measured command: a script, or a list of arguments."),
    "shell": (WORDS, "The shell for scripts. Default: bash -eo pipefail."),
    "setup": (COMMAND, "Runs before each attempt, not timed."),
    "teardown": (COMMAND, "Runs after each attempt, whatever happened, not timed."),
    "host_setup": (COMMAND, "Runs once per host and distinct text."),
    "service": (Either(Script(), SERVICE), "A server that is started before the runs, and that they share."),
    "modules": (ListOf(Word(modules.module_name)), "Modules to load in place of the user's own, such as gcc/12."),
    "activate": (Script(), "Shell lines whose resulting environment serves every run."),
    "venv": (Text(), "A virtualenv folder or tarball."),
    "env": (MapOf(Text(), _variable), "Environment variables to set."),
    "secrets": (ListOf(Fixed(_variable)), "Names of variables to pass on without storing their values."),
    "inputs": (ListOf(Word()), "Files and folders whose content is part of a run's identity."),
    "templates": (MapOf(Fixed(), _template_name), "Files rendered into run.dir, as name: source."),
    "workdir": (Text(), "Where commands run. Default: the campaign file's folder."),
    "repeat": (Either(_count(1), ADAPTIVE), "Runs per point: a count, or as many as a precision takes."),
    "warmup": (_count(0), "Unrecorded runs per point, before the others."),
    "timeout": (Text(quantities.duration), "The longest that `run` may take, such as 90s or 1h30m."),
    "retries": (_count(0), "More attempts after a failure."),
    "checkpoint": (BOOLEAN, "Carry run.dir into the next attempt, and add up the times."),
    "pass_patterns": (ListOf(Pattern()), "Each must match some line of output."),
    "fail_patterns": (ListOf(Pattern()), "None may match any line of output."),
    "metrics": (MapOf(Either(Pattern(), METRIC), _metric_name), "Numbers to read from each run."),
    "parsers": (ListOf(Fixed()), "Ready-made metrics and checks: of known programs, such as npb, or from .yaml files."),
    "resources": (RESOURCES, "What each run takes of its site."),
    "launch": (LAUNCH, "How the command is started on a run's hosts. Default: once, on the first."),
    "container": (CONTAINER, "The container in which all of the task's commands run."),
    "monitors": (conditions.Monitors(), "What to sample during each run, such as [cpu, memory, gpu, power]."),
    "wrap": (WORDS, "A program, such as a profiler, that starts the measured command."),
    "tune": (conditions.TUNE, "The state to put the hosts in for each run."),
}
OVERRIDE = Record({"when": (Formula(), "The points that this override applies to."), **POINT_FIELDS})

# The schema of `params`, which `sweep` reads. A product gives each parameter values, or an entry that makes some.
_VALUE = {"anyOf": [ANY_SCALAR, {"type": "array"}]}
_SWEEP = {"$ref": "#/$defs/sweep"}
_ENTRY = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        **{key: {"type": ["number", "string"]} for key in ("from", "to", "step", "times")},
        "count": {"type": "integer", "minimum": 1},
        "scale": {"enum": ["linear", "log"]},
        "integer": {"type": "boolean"},
        "glob": {"type": "string"},
        "hosts": {"enum": ["each", "pairs"]},
        "sample": {"type": "integer", "minimum": 1},
        "git": _VALUE,
        "repo": {"type": "string"},
        "submodules": {"type": "boolean"},
        "cases": {"type": "object", "additionalProperties": {"anyOf": [_SWEEP, {"type": "null"}]}},
    },
}
_PRODUCT = {"type": "object", "additionalProperties": {"anyOf": [_VALUE, _ENTRY]}}

TASK = Record(
    {
        "params": (Unread(_SWEEP), "What to vary: the product of the entries, or a list of such products."),
        "params_file": (Fixed(), "A CSV file with one point a row, crossed with params."),
        "where": (Formula(), "An expression that a point must satisfy."),
        "site": (Text(), "Where the task runs. Default: local, or --site."),
        "needs": (ListOf(Fixed()), "Tasks whose matching runs must all have passed."),
        "needs_any": (ListOf(Fixed()), "Tasks whose matching runs must all have ended, and one passed."),
        "weight": (Fixed(quantities.count(1), {"type": "integer", "minimum": 1}), "The task's share of free slots."),
        "scaling": (SCALING, "Makes the task a scaling study, for the report and `benchyard scaling`."),
        "search": (SEARCH, "Look for the best point within a budget, in place of running them all."),
        "overrides": (Unread(ListOf(OVERRIDE).schema()), "Settings for some of the points, applied in order."),
        **POINT_FIELDS,
    }
)


_TASK_OR_DEFAULTS = Either(Unread({"type": "null"}), TASK)
CAMPAIGN_FIELDS: Fields = {
    "name": (Fixed(title), "The campaign's name. Default: the file's stem."),
    "seed": (Fixed(quantities.count(0, 2**63 - 1)), "Decides the order of runs, and run.seed. Default: 0."),
    "include": (ListOf(Fixed()), "Files whose settings this one builds on."),
    "sites": (Unread({"type": "object"}), "Places to run, by name."),
    "tasks": (
        Unread(MapOf(_TASK_OR_DEFAULTS, title).schema()),
        "The tasks, by name. Without it, the file is one task.",
    ),
}
CAMPAIGN = Record({**CAMPAIGN_FIELDS, **TASK.fields})


def schema(site: Schema) -> Schema:
    """The JSON Schema of a campaign file. `site` is that of one site, which depends on the installed providers."""
    campaign = CAMPAIGN.schema()
    campaign["properties"]["sites"] = {
        "type": "object",
        "additionalProperties": site,
        "description": CAMPAIGN_FIELDS["sites"][1],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "benchyard campaign",
        **campaign,
        "$defs": {"sweep": {"anyOf": [_PRODUCT, {"type": "array", "items": _PRODUCT}]}},
    }
