"""Rows as JSON, JSON Lines, CSV, Parquet and JUnit XML."""

import contextlib
import csv
import importlib
import io
import json
import shlex
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree import ElementTree

from benchyard.analysis.data.view import Row
from benchyard.analysis.export.markup import FORMULA
from benchyard.analysis.parsers.measurements import MAX_ROWS
from benchyard.errors import InputError
from benchyard.text.printable import printable
from benchyard.text.values import label, spell

# Fields that may be null in every row. Files can only be joined if these have a type even then.
_PARQUET_TYPES = {
    "cause": "string",
    "message": "string",
    "exit_code": "int64",
    "dir": "string",
    "started": "string",
    "bound": "string",
    "median_low": "double",
    "median_high": "double",
}


def needs_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"{purpose} needs the package {package}. Install it with `pip install {package}`.") from None


def columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """A column per field, with `params` and `metrics` spread into a column per name.

    A metric that is a table has a column per row, such as `latency[8]`. One that is a bound in any row also has a
    column such as `bounds.wall_s`.
    """
    table: dict[str, list[Any]] = {}
    fields = list(rows[0]) if rows else []
    for field in fields:
        if field == "bounds":
            for name in dict.fromkeys(name for row in rows for name in row[field]):
                table[f"bounds.{name}"] = [row[field].get(name) for row in rows]
            continue
        if field not in ("params", "metrics"):
            table[field] = [row[field] for row in rows]
            continue
        for name in dict.fromkeys(name for row in rows for name in row[field]):
            # A parameter may be called `n` or `mean`, as the fields of a summary are, or like another task's metric.
            is_taken = name in table or (name in fields and name != "bounds")
            title = f"{field}.{name}" if is_taken else name
            table |= _spread(title, [row[field].get(name) for row in rows])
    return table


def _spread(name: str, values: list[Any]) -> dict[str, list[Any]]:
    tables = [value for value in values if type(value) is dict]
    if not tables:
        return {name: values}
    keys = dict.fromkeys(key for each in tables for key in each)
    if len(keys) > MAX_ROWS:
        raise InputError(
            f"{name} would take {len(keys):,} columns, and the limit is {MAX_ROWS:,}. Export JSON instead."
        )
    single = [None if type(value) is dict else value for value in values]  # of another task's metric of this name
    spread = {f"{name}[{key}]": [value.get(key) if type(value) is dict else None for value in values] for key in keys}
    return {name: single, **spread} if any(value is not None for value in single) else spread


def _text(value: Any) -> str:
    return shlex.join(map(spell, value)) if isinstance(value, list | tuple) else spell(value)


def _line(row: Row) -> str:
    return json.dumps(row, ensure_ascii=False, allow_nan=False)


def to_json(rows: Sequence[Row]) -> bytes:
    return ("[\n" + ",\n".join(map(_line, rows)) + "\n]\n").encode()


def to_jsonl(rows: Sequence[Row]) -> bytes:
    return "".join(_line(row) + "\n" for row in rows).encode()


def to_csv(rows: Sequence[Row]) -> bytes:
    table = columns(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table)
    for cells in zip(*table.values(), strict=True):
        writer.writerow("'" + cell if FORMULA.match(cell) else cell for cell in map(_text, cells))
    return text.getvalue().encode()


def to_parquet(rows: Sequence[Row]) -> bytes:
    pyarrow, parquet = (needs_extra(module, "Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    arrays = {}
    for name, values in columns(rows).items():
        kinds = {type(value) for value in values if value is not None}
        if name in _PARQUET_TYPES and name in rows[0]:
            arrays[name] = pyarrow.array(values, _PARQUET_TYPES[name])
        elif name in ("hosts", "warnings"):
            arrays[name] = pyarrow.array(values, pyarrow.list_(pyarrow.string()))
        elif len(kinds) < 2 or kinds == {int, float}:
            with contextlib.suppress(pyarrow.ArrowException, OverflowError):
                arrays[name] = pyarrow.array(values)
        if name not in arrays:
            arrays[name] = pyarrow.array([None if value is None else _text(value) for value in values])
    sink = io.BytesIO()
    parquet.write_table(pyarrow.table(arrays), sink)
    return sink.getvalue()


def to_junit(rows: Sequence[Row]) -> bytes:
    """A suite per task and a case per run, with the row's other fields as properties."""

    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {key: printable(_text(value)) for key, value in attributes.items()})

    def totals(some: Sequence[Row]) -> dict[str, str]:
        failed, passed = (sum(row["status"] == status for row in some) for status in ("failed", "passed"))
        return {"tests": str(len(some)), "failures": str(failed), "skipped": str(len(some) - failed - passed)}

    root = ElementTree.Element("testsuites", totals(rows))
    several_sites = len({row["site"] for row in rows}) > 1
    for task in dict.fromkeys(row["task"] for row in rows):
        own = [row for row in rows if row["task"] == task]
        suite = add(root, "testsuite", name=task, **totals(own))
        for row in own:
            name = label({**row["params"], **({"site": row["site"]} if several_sites else {}), "repeat": row["repeat"]})
            wall_s = row["metrics"].get("wall_s")
            seconds = {"time": f"{wall_s:.6f}"} if isinstance(wall_s, int | float) else {}
            case = add(suite, "testcase", classname=task, name=name, **seconds)
            properties = add(case, "properties")
            for key, (value,) in columns([row]).items():
                if value is not None:
                    add(properties, "property", name=key, value=value)
            if row["status"] == "failed":
                add(case, "failure", type=row["cause"], message=row["message"])
            elif row["status"] != "passed":
                add(case, "skipped", message=row["message"] or row["status"])
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


FORMATS: dict[str, Callable[[Sequence[Row]], bytes]] = {
    "json": to_json,
    "jsonl": to_jsonl,
    "csv": to_csv,
    "parquet": to_parquet,
    "junit": to_junit,
}
