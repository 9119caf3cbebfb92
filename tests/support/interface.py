"""The public interface as it is now. Run this file to add what is new to its record, stored/interface.txt."""

import contextlib
import dataclasses
import inspect
import json
import os
import shutil
import sys
import tempfile
import typing
from collections import defaultdict
from pathlib import Path
from unittest import mock

import click
import msgspec
import yaml
from click.testing import CliRunner

import benchyard
from benchyard import plugin, testing
from benchyard.api.table import Table
from benchyard.campaign import keys, parsers, settings, site_keys
from benchyard.cli import benchyard as main
from benchyard.model import monitors, records
from benchyard.model.plan import Monitor
from benchyard.providers import registry
from benchyard.store.cleaning import Freed
from benchyard.text import expressions
from benchyard.traces.simulator.placements import PLACEMENTS
from benchyard.traces.simulator.policies.names import POLICIES

STORED = Path(__file__).resolve().parents[1] / "stored"
RECORD = STORED / "interface.txt"
HEADING = """\
# What users may rely on. No line and no word may go, except `required`, and nothing new may be required.
# `python tests/support/interface.py` adds what is new.
"""
# Users get these from us, and never construct them.
GIVEN = (benchyard.Results, benchyard.Hosts, benchyard.Reply, Table, Freed)
OUTPUTS = {
    "plan": "plan stored.yaml",
    "forecast": "plan stored.yaml -o folder --fresh --task watch --forecast 2",
    "status": "status folder",
    "runs": "export folder",
    "samples": "export folder --rows samples",
    "series": "export folder --rows series",
    "summary": "summary folder",
    "compare": "compare folder --baseline size==1",
    "check": "check --site local",
    "simulate": "simulate jobs.csv --nodes 1 --gpus-per-node 1",
}
# Users choose the names inside these, or else the machine does.
OPEN = ("params", "metrics", "bounds", "engines", "hosts")


def python():
    for name in benchyard.__all__:
        yield from _member(name, getattr(benchyard, name))
    for module in (plugin, testing):
        yield from ((f"{module.__name__.removeprefix('benchyard.')}.{name}", []) for name in module.__all__)
    yield from _member("Table", Table)
    yield from _member("Freed", Freed)


def _member(name, member):
    if not inspect.isclass(member):
        yield name, ["function"] * inspect.isfunction(member) + [f"value={member}"] * isinstance(member, int)
        yield from _arguments(name, member) if inspect.isfunction(member) else ()
        return
    yield name, ["class", *(f"is={base.__name__}" for base in member.__mro__[1:-1])]
    if member not in GIVEN and not issubclass(member, Exception):
        yield from _arguments(name, member)
    fields = [field.name for field in dataclasses.fields(member)] if dataclasses.is_dataclass(member) else []
    yield from ((f"{name}.{field}", []) for field in (vars(Table()) if member is Table else fields) if field[0] != "_")
    ours = [base for base in reversed(member.__mro__) if base.__module__ != "builtins"]
    for inner, value in {key: value for base in ours for key, value in vars(base).items()}.items():
        if not inner.startswith("_") or inner in ("__enter__", "__iter__", "_repr_html_"):
            yield from _member(f"{name}.{inner}", value)


def _arguments(name, function):
    arguments = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(arguments, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} {'*' if each.kind == each.VAR_POSITIONAL else '**'}", []
            continue
        words = [f"position={position}"] * (each.kind != each.KEYWORD_ONLY)
        words += ["keyword"] * (each.kind != each.POSITIONAL_ONLY)
        yield f"{name} {each.name}", [*words, "required" if each.default is each.empty else f"default={each.default!r}"]


def command():
    for name, each in {"benchyard": main, **main.commands}.items():
        yield name, []
        arguments = [param for param in each.params if isinstance(param, click.Argument)]
        for param in each.params:
            words = ["required"] * param.required + ["several"] * (param.multiple or param.nargs == -1)
            words += getattr(param.type, "choices", ())
            words += [f"default={param.default}"] * (type(param.default) in (str, int, float))
            if param in arguments:
                yield f"{name} argument-{arguments.index(param) + 1}", words
            else:
                *others, longest = sorted(param.opts, key=len)
                yield f"{name} {longest}", [*others, "flag" if param.is_flag else "value", *words]


def campaign():
    """A key at the top says where else it may stand, with the same forms."""
    schema = keys.schema({})
    found = merged(_forms("", {"properties": {**schema["properties"], "sites": {"type": "object"}}}, schema["$defs"]))
    for path, forms in found.items():
        in_task = path.removeprefix("tasks.*.")
        key = in_task.removeprefix("overrides.")
        if key != path and key in found and forms >= found[key]:
            yield key, ["in-task" if key == in_task else "in-override"] * ("." not in key)
        elif path:
            yield in_task if forms >= found.get(in_task, {None}) else path, forms


def site():
    for path, forms in _forms("", site_keys.site_schema(registry), {}):
        yield from [(path, forms)] * bool(path)
    own_keys = {name: registry.site_keys(name) for name in registry.names()} | {"pool": site_keys.POOL_KEYS}
    for provider, own in own_keys.items():
        yield "provider", [provider]
        yield from ((key, [f"for={provider}"]) for key in own)


def _forms(path, schema, definitions):
    if "$ref" in schema:  # a sweep may hold sweeps
        yield from _forms(path, definitions.get(schema["$ref"].rpartition("/")[2], {}), {})
    for other in schema.get("anyOf", ()):
        yield from _forms(path, other, definitions)
    kinds = schema.get("type", [])
    names = {"array": "list", "object": "mapping", "null": "empty"}
    yield path, [*(names.get(kind, "value") for kind in ([kinds] if isinstance(kinds, str) else kinds))]
    yield path, schema.get("enum", [])
    inner = {**schema.get("properties", {}), "*": schema.get("additionalProperties")}
    for name, shape in inner.items():
        yield from _forms(f"{path}.{name}".lstrip("."), shape, definitions) if isinstance(shape, dict) else ()
    if isinstance(items := schema.get("items"), dict):
        # A list of one item needs no brackets, so its items' keys are those of the key itself.
        yield from _forms(path, items, definitions)


def name():
    yield "placeholders", [*settings.RUN_NAMES, *settings.HOST_NAMES]
    yield "functions", expressions._FUNCTIONS
    yield "methods", expressions._METHODS
    yield "policies", POLICIES
    yield "placements", PLACEMENTS
    yield "statistics", monitors.STATISTICS
    for monitor in monitors.BUILT_IN:
        series = monitors.BUILT_IN[monitor].series
        totals = [each for each in monitors.units([Monitor(monitor)]) if not each.endswith(monitors.STATISTICS)]
        yield f"monitor {monitor}", [*series, *totals]
    for path in Path(parsers.__file__).parent.glob("*.yaml"):
        yield f"parser {path.stem}", yaml.safe_load(path.read_text())["metrics"]


def journal():
    for kind in typing.get_args(records.Record):
        yield kind.__name__.lower(), []
        for field in msgspec.structs.fields(kind):
            yield f"{kind.__name__.lower()} {field.encode_name}", ["required"] * field.required


def output():
    with tempfile.TemporaryDirectory() as scratch, mock.patch("benchyard.cli.terminal.show_log"):
        folder = shutil.copytree(STORED / "format-1", f"{scratch}/stored", symlinks=True)
        Path(folder, "jobs.csv").write_text("job_id,num_gpu,submit_time,duration\na,1,0,5\n")
        with contextlib.chdir(folder), mock.patch.dict(os.environ, XDG_CONFIG_HOME=scratch):
            for title, line in OUTPUTS.items():
                said = CliRunner().invoke(main, [*line.split(), "--format", "json"], catch_exceptions=False).stdout
                # Which of the facts of this machine are null is no part of the interface.
                yield from _fields(title, json.loads(said), typed=title != "check")


def _fields(path, value, typed, separator=" "):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            kinds = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}
            yield path + separator + key, [kinds[type(inner)]] if typed and inner is not None else []
            if key == "tasks":
                yield from _fields(f"{path}{separator}{key}.*", list(inner.values()), typed, ".")
            elif key not in OPEN:
                yield from _fields(path + separator + key, inner, typed, ".")


def merged(entries):
    found = defaultdict(set)
    for title, words in entries:
        found[title].update(words)
    return dict(found)


def present():
    parts = (python, command, campaign, site, name, output, journal)
    return merged((f"{part.__name__} {title}", words) for part in parts for title, words in part())


def recorded():
    lines = (line.partition(":") for line in RECORD.read_text().splitlines() if line and not line.startswith("#"))
    return {title: set(words.split()) for title, _, words in lines}


def broken(old, new):
    """What worked with `old`, and would not with `new`."""
    found = [f"{title} has gone" for title in old if title not in new]
    for title, words in new.items():
        before = old.get(title, set())
        found += [f"{title} has lost {word}" for word in sorted(before - words - {"required"})]
        if "required" in words - before and title.rpartition(" ")[0] in old:
            found.append(f"{title} is now required")
    return found


if __name__ == "__main__":
    now = present()
    if faults := broken(recorded(), now):
        sys.exit("\n".join(["Nothing was recorded, since this would break what users rely on:", *faults]))
    sections = defaultdict(str)
    for title in sorted(now):
        sections[title.split()[0]] += " ".join([f"{title}:", *sorted(now[title])]) + "\n"
    RECORD.write_text("\n".join([HEADING, *sections.values()]))
