"""Checks on the rules of metrics, beyond their types."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from benchyard.campaign import parsers
from benchyard.errors import InputError, Place, unknown
from benchyard.model.plan import Metric


def check_rule(name: str, rules: Mapping[str, Any], taken: Collection[str], place: Place) -> None:
    """What holds for every point. `taken` has the names of parameters, vars and metrics."""
    rule = rules[name]
    if not isinstance(rule, dict):
        return
    if len(rule.keys() & {"regex", "json", "column", "expr", "parser"}) != 1:
        raise InputError(f'the metric "{name}" needs exactly one of regex, json, column and expr.', place)
    if "parser" in rule:
        _check_parser_metric(name, rule, place)
    if "expr" in rule and "decimal" in rule:
        raise InputError(f'the metric "{name}" is an expression, which has no `decimal` mark.', place)
    if "expr" in rule and "file" in rule:
        raise InputError(f'the metric "{name}" is an expression, which reads no `file`.', place)
    if "column" in rule and "file" not in rule:
        raise InputError(f'the metric "{name}" reads a column. Name the CSV file in run.dir, with `file`.', place)
    if "within" in rule and "regex" not in rule:
        raise InputError(f'the metric "{name}" has `within`, which goes only with `regex`.', place)
    if not (by := rule.get("by")):
        return
    if by in taken or by == "value":
        kind = "its rows' numbers" if by == "value" else "a parameter, var or metric"
        raise InputError(f'the metric "{name}" is a table by "{by}", which is the name of {kind}. Rename one.', place)
    if "expr" in rule and not any(_is_table_by(rules.get(used), by) for used in rule["expr"].names):
        raise InputError(f'the metric "{name}" reads no table by "{by}", so it has no rows. Remove `by`.', place)
    if "json" in rule and by != "host" and not _mentions(rule["json"].node.text, by, "value"):
        advice = f"Make it give an object for each, as in 'rows[].{{{by}: name, value: speed}}'."
        raise InputError(f'the JSON path of the metric "{name}" gives no rows by "{by}". {advice}', place)


def _is_table_by(rule: Any, key: str) -> bool:
    return isinstance(rule, dict) and rule.get("by") == key


def _mentions(path: str, *words: str) -> bool:
    return all(re.search(rf"\b{word}\b", path) for word in words)


def _check_parser_metric(name: str, rule: Mapping[str, Any], place: Place) -> None:
    parser = rule["parser"]
    known = parsers.metrics_of(parser)
    if not known:
        raise InputError(unknown("parser", parser, parsers.known()), place)
    if name not in known:
        raise InputError(f"{unknown('metric', name, known)} With `parser`, the name says which value is meant.", place)
    by = known[name].by
    if rule.get("by") != by:
        advice = f"Give it `by: {by}`." if by else "Remove `by`."
        raise InputError(f'the metric "{name}" must have the rows that its parser gives. {advice}', place)
    if unused := sorted(rule.keys() & {"take", "decimal"}):
        raise InputError(f'the metric "{name}" comes from a parser, so it has no `{unused[0]}`.', place)


def check_groups(metric: Metric, through_mpi: bool, place: Place) -> None:
    """Only now are a pattern's placeholders filled in."""
    if metric.by == "host":
        if metric.expr is None and (metric.file or through_mpi):
            source = "a file may be shared by all hosts" if metric.file else "mpirun prints for all hosts"
            advice = r"Print the host's name, and read it with `by: node` and a pattern like '^(?P<node>\S+) (\S+)'."
            raise InputError(f'the metric "{metric.name}" cannot tell hosts apart, since {source}. {advice}', place)
    elif metric.by and metric.regex is not None:
        pattern = re.compile(metric.regex)
        if metric.by not in pattern.groupindex or pattern.groups < 2:
            advice = rf"Write it like '^(?P<{metric.by}>\d+) +(\S+)'."
            problem = f'the metric "{metric.name}" needs a group named {metric.by}, and another for the number.'
            raise InputError(f"{problem} {advice}", place)
