"""Every key of a campaign file, with its shape and meaning."""

import datetime
import posixpath
import re
import shlex
import unicodedata
from typing import Any

from benchyard.agent.protocol.folders import is_log
from benchyard.campaign import conditions
from benchyard.campaign.field_types import (
    ANY_SCALAR,
    Arguments,
    Data,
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
from benchyard.errors import shorten, unknown
from benchyard.model.plan import MEASURED, ROW_FIELDS
from benchyard.text import hostlist, quantities
from benchyard.text.expressions import ROOTS
from benchyard.text.placeholders import late
from benchyard.text.values import Value, spell

RESERVED = frozenset([*ROW_FIELDS, *MEASURED, *ROOTS, "true", "false", "True", "False", "None", "not"])
Fields = dict[str, tuple[FieldType, str]]


def value_name(name: str) -> str:
    """The name of a parameter, a var or a metric."""
    if name in RESERVED:
        raise ValueError(f'the name "{name}" is taken by benchyard. Choose another, such as "my_{name}".')
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        example = re.sub(r"[^A-Za-z0-9]+", "_", shorten(name)).strip("_0123456789") or "size"
        raise ValueError(f'"{shorten(name)}" cannot be a name. Use letters, digits and _, as in "{example}".')
    return name


def _row_key(value: Value) -> str:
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


def _words(value: Value) -> list[str]:
    if not (words := list(map(spell, value)) if isinstance(value, tuple) else shlex.split(spell(value))):
        raise ValueError("it is empty. Give it a word, or remove it.")
    return words


def _image(value: Value) -> str:
    if not re.fullmatch(r"[^\s-].*", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is not the name of an image.')
    return spell(value)


def _mount(value: Value) -> list[Any]:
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


def _scheduler_name(value: Value) -> str:
    if not re.fullmatch(r"\w[\w.,@+-]*", spell(value), re.ASCII):
        raise ValueError(f'"{shorten(spell(value))}" is not a name for a scheduler. Use letters, digits and ._-@+.')
    return spell(value)


def _account(value: Value) -> str:
    if not re.fullmatch(r"[^\s-].*", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is not the name of an account.')
    return spell(value)


def _object_name(value: Value) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", spell(value)):
        advice = "Use lower-case letters, digits, - and dots."
        raise ValueError(f'"{shorten(spell(value))}" is not a name in Kubernetes. {advice}')
    return spell(value)


def _pull_policy(value: Value) -> str:
    run_settings = {run_settings.lower(): run_settings for run_settings in ("Always", "IfNotPresent", "Never")}
    if spell(value).lower() not in run_settings:
        raise ValueError(unknown("policy", spell(value), run_settings.values()))
    return run_settings[spell(value).lower()]


def job_id(value: Value) -> str:
    if not re.fullmatch(r"current|[1-9][0-9]{0,18}(_[0-9]{1,9}|\[[0-9]{1,9}\])?", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is not a job. Give its number, or `current` from inside it.')
    return spell(value)


def _login(value: Value) -> str:
    first, *others = hostlist.expand([spell(value)])
    if others:
        raise ValueError("name one host, such as bob@front.")
    return first


def _start(value: Value) -> str:
    text = spell(value).replace("T", " ")
    if text != "first":
        try:
            if not re.fullmatch(r"[0-9-]{10} [0-9:]{5}(:[0-9]{2})?", text):
                raise ValueError
            text = str(datetime.datetime.fromisoformat(text))
        except ValueError:
            advice = "Write it like 2027-01-05 19:00, in the cluster's time, or `first`."
            raise ValueError(f'"{shorten(spell(value))}" is not a date and time. {advice}') from None
    return text


def _nodes(value: Value) -> int:
    return 0 if value == "all" else quantities.count(1)(value)


def _count(least: int) -> Text:
    return Text(quantities.count(least), {"type": ["integer", "string"], "minimum": least})


def _precision(value: Value) -> float:
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]{1,9})?) ?%", spell(value))
    if not match or not float(match[1]):
        raise ValueError(f'"{shorten(spell(value))}" is not a share of the mean. Write it like 2%.')
    return float(match[1]) / 100


BOOLEAN = Text(quantities.boolean, {"type": ["boolean", "string"]})
WORDS = Either(Text(_words), ListOf(Word()))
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
        "take": (one_of("last", "first", "all", "sum", "mean", "min", "max"), "What to make of several matches."),
        "decimal": (one_of("point", "comma"), "The decimal mark, which decides what 1,234 and 1.234 are."),
        "unit": (Text(), "The unit to show, such as s, B or GFLOPS."),
        "better": (one_of("lower", "higher"), "Which direction is better."),
        "optional": (BOOLEAN, "The run passes even if the metric is missing."),
        "by": (Fixed(_row_key), "For a table: the name of the key of its rows, or host for a row per host."),
        "within": (Pattern(), "Apply `regex` only to the pieces of text that this regular expression matches."),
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
        "ranks": (_count(1), "Processes in total, for launch: per-rank and mpi. Default: one a host."),
        "cpus": (_count(1), "CPUs on each host."),
        "gpus": (_count(0), "GPUs on each host."),
        "memory": (Text(quantities.size), "Memory on each host, such as 4G."),
        "exclusive": (BOOLEAN, "No other run shares its hosts."),
        "licences": (MapOf(_count(0), _scheduler_name), "For a scheduler: licences to hold, as name: count."),
        "queue": (Text(_scheduler_name), "For a scheduler: the queue or partition, in place of the site's."),
        "account": (Text(_account), "For a scheduler: the account or project, in place of the site's."),
        "walltime": (Text(quantities.duration), "For a scheduler: a job's time limit, in place of the site's."),
        "options": (WORDS, "For a scheduler: more options for its submit command, after the site's."),
    }
)
LAUNCH = Either(one_of("once", "per-node", "per-rank", "mpi"), Record({"mpi": (ListOf(Word()), "Options for mpirun.")}))
CONTAINER = Record(
    {
        "image": (Text(_image), "The image to run in."),
        "build": (Text(), "A folder with a Dockerfile, built on each host when its content is new."),
        "engine": (WORDS, "docker, podman or apptainer, or a command for one. Default: the first that the host has."),
        "mounts": (ListOf(Text(_mount)), "Folders of the host, as SOURCE:TARGET[:ro]."),
        "shm": (Text(quantities.size), "The size of /dev/shm, such as 8G."),
        "options": (WORDS, "More options for the engine's run command."),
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
    "metrics": (MapOf(Either(Pattern(), METRIC), value_name), "Numbers to read from each run."),
    "parsers": (ListOf(Fixed()), "Ready-made metrics and checks: of known programs, such as npb, or from .yaml files."),
    "resources": (RESOURCES, "What each run takes of its site."),
    "launch": (LAUNCH, "How the command is started on a run's hosts. Default: once, on the first."),
    "container": (CONTAINER, "The container in which all of the task's commands run."),
    "monitors": (conditions.Monitors(), "What to sample during each run, such as [cpu, memory, gpu, power]."),
    "wrap": (WORDS, "A program, such as a profiler, that starts the measured command."),
    "tune": (conditions.TUNE, "The state to put the hosts in for each run."),
}
OVERRIDE = Record({"when": (Formula(), "The points that this override applies to."), **POINT_FIELDS})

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
        "overrides": (Unread(ListOf(OVERRIDE).schema()), "Settings for some of the points, applied in order."),
        **POINT_FIELDS,
    }
)


def _slots(value: Value) -> int:
    return 0 if value == "cores" else quantities.count(1, 100_000)(value)


_FIXED_WORDS = Either(Fixed(_words), ListOf(Fixed()))
_FLAG = Fixed(quantities.boolean, BOOLEAN.json)
_NUMBER = Fixed(quantities.count(1, 1_000_000), _count(1).json)
NODE_RANGE = Record({"min": (_NUMBER, "The fewest nodes. Default: 1."), "max": (_NUMBER, "The most nodes.")})
DEPLOY = Record(
    {
        "image": (Fixed(_image), "The name of a Kadeploy environment, or the path of its description there."),
        "tries": (_NUMBER, "How often a node is tried. Default: 3."),
        "min_nodes": (_NUMBER, "The fewest nodes to go on with. Default: 1."),
        "options": (_FIXED_WORDS, "More options for kadeploy3."),
    }
)
SITE = Record(
    {
        "provider": (Fixed(), "What obtains the hosts: local, ssh, slurm, lsf, oar, kubernetes or pool."),
        "vars": (VARS, "Values for placeholders, which replace a task's vars of the same name."),
        "slots": (Fixed(_slots), "Runs at a time on each host: a number, or cores. Default: 1."),
        "gpus": (ListOf(Fixed()), "The ids of the GPUs that runs may be given. Default: all that are found."),
        "sudo": (_FLAG, "Whether `tune` and `power` may use sudo -n; on Kubernetes, privileged pods."),
        "python": (Fixed(), "The Python, 3.8 or later, that runs the agent; or none, to do with sh alone."),
        "root": (Fixed(), "Where to work on the hosts. Default: ~/.cache, or on this machine the results folder."),
        "hosts": (ListOf(Fixed()), "For ssh: the hosts, such as alice@node[1-4]."),
        "ssh_options": (_FIXED_WORDS, "More options for ssh, such as [-F, ssh_config]."),
        "lost_after": (Fixed(quantities.duration), "How long a host or a job may be silent before its runs move."),
        "login": (Fixed(_login), "The front end to reach by ssh, such as bob@front. Default: this machine."),
        "queue": (Fixed(_scheduler_name), "The queue or partition."),
        "account": (Fixed(_account), "The account or project to charge."),
        "walltime": (Fixed(quantities.duration), "The time limit of each job."),
        "options": (_FIXED_WORDS, "More options for the scheduler's submit command, passed as they are."),
        "pack": (_FLAG, "A few jobs work through many runs. Otherwise each attempt is a job."),
        "max_jobs": (_NUMBER, "The most jobs that run at once. Default: 4 with pack, or else no limit."),
        "array_limit": (_NUMBER, "The most elements in a job array. Default: what the scheduler says."),
        "poll": (Fixed(quantities.duration), "The longest pause between queries to the scheduler. Default: 30s."),
        "nodes": (
            Either(_NUMBER, NODE_RANGE),
            "Reserve this many whole nodes for all runs, or {min, max} as are free.",
        ),
        "job": (Fixed(job_id), "A job that you hold already: its number, or current."),
        "keep": (_FLAG, "Leave the reservation running afterwards."),
        "cluster": (Fixed(_scheduler_name), "For Slurm and OAR: the cluster to use."),
        "besteffort": (_FLAG, "For OAR: use idle nodes, and give way to other jobs."),
        "properties": (Fixed(), "For OAR: an SQL condition on the hosts."),
        "start": (Fixed(_start), "For OAR: reserve in advance, for a date and time, or the first slot that fits."),
        "off_hours": (_FLAG, "For OAR: reserve only nights, weekends and French public holidays."),
        "api": (Fixed(conditions.url), "For OAR: the site's address in the Grid'5000 API, to read the planning from."),
        "deploy": (Either(Fixed(_image), DEPLOY), "For OAR: an operating system to install with Kadeploy."),
        "namespace": (Fixed(_object_name), "For Kubernetes: the namespace. Default: that of kubectl's context."),
        "context": (Fixed(_account), "For Kubernetes: kubectl's context. Default: the current one."),
        "image": (Fixed(_image), "For Kubernetes: the image for tasks that have no `container`."),
        "image_pull_policy": (Fixed(_pull_policy), "For Kubernetes: Always, IfNotPresent or Never."),
        "pull_secrets": (ListOf(Fixed(_object_name)), "For Kubernetes: Secrets with which to pull images."),
        "secrets_from": (ListOf(Fixed(_object_name)), "For Kubernetes: Secrets whose keys become variables."),
        "service_account": (Fixed(_object_name), "For Kubernetes: the pods' service account."),
        "node_selector": (MapOf(Fixed(), str), "For Kubernetes: labels that the nodes must have."),
        "tolerations": (ListOf(Data()), "For Kubernetes: the pods' tolerations."),
        "node": (ListOf(Fixed(_object_name)), "For Kubernetes: use only this node, or these."),
        "placement": (
            Fixed(one_of("separate", "spread", "pack").convert, {"enum": ["separate", "spread", "pack"]}),
            "For Kubernetes: a run's pods must be on separate nodes (default), should be, or should be on one.",
        ),
        "gpu_resource": (Fixed(), "For Kubernetes: the resource that `gpus` asks for. Default: nvidia.com/gpu."),
        "patch": (Data(), "For Kubernetes: `metadata` and `spec` to merge into each pod."),
        "start_within": (
            Fixed(quantities.duration),
            "How long jobs may wait while none runs. Default: no limit, or on Kubernetes 10m.",
        ),
        "gather_within": (Fixed(quantities.duration), "For Kubernetes: how long a run may hold part of its nodes."),
        "sites": (ListOf(Fixed(title)), "For a pool: the sites in it."),
    }
)
_TASK_OR_DEFAULTS = Either(Unread({"type": "null"}), TASK)
CAMPAIGN_FIELDS: Fields = {
    "name": (Fixed(title), "The campaign's name. Default: the file's stem."),
    "seed": (Fixed(quantities.count(0, 2**63 - 1)), "Decides the order of runs, and run.seed. Default: 0."),
    "include": (ListOf(Fixed()), "Files whose settings this one builds on."),
    "sites": (Unread(MapOf(SITE, title).schema()), "Places to run, by name."),
    "tasks": (
        Unread(MapOf(_TASK_OR_DEFAULTS, title).schema()),
        "The tasks, by name. Without it, the file is one task.",
    ),
}
CAMPAIGN = Record({**CAMPAIGN_FIELDS, **TASK.fields})


def schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "benchyard campaign",
        **CAMPAIGN.schema(),
        "$defs": {"sweep": {"anyOf": [_PRODUCT, {"type": "array", "items": _PRODUCT}]}},
    }
