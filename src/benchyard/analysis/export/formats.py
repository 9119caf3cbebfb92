"""Rows as JSON, JSON Lines, CSV, Parquet and JUnit XML."""

import contextlib
import csv
import importlib
import io
import json
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree import ElementTree

from benchyard.analysis.data.view import SOURCE, Row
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
    """Imports a module that is not installed with benchyard, or says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"{purpose} needs the package {package}. Install it with `pip install {package}`.") from None


def columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """A column per field, with `params` and `metrics` spread into a column per name.

    A metric that is a table has a column per row, such as `latency[8]`. One that is a bound in any row also has a
    column such as `bounds.wall_s`. The commit behind a git parameter is in a column such as `rev.commit`.
    """
    table: dict[str, list[Any]] = {}
    fields = [field for field in rows[0] if field != "commits"] if rows else []
    for field in fields:
        if field not in ("params", "metrics", "bounds"):
            table[field] = [row[field] for row in rows]
            continue
        for name in dict.fromkeys(name for row in rows for name in row[field]):
            values = [row[field].get(name) for row in rows]
            # A parameter may be called `n` or `mean`, as the fields of a summary are, or like another task's metric.
            is_taken = name in table or (name in fields and name != "bounds")
            title = f"{field}.{name}" if is_taken or field == "bounds" else name
            table |= _split_tables(title, values)
        if field == "params":
            table |= _commit_columns(rows)
    return table


def _commit_columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row.get("commits", ()))
    return {f"{name}.commit": [row.get("commits", {}).get(name) for row in rows] for name in names}


def _split_tables(name: str, values: list[Any]) -> dict[str, list[Any]]:
    """The column as it is; or, if it holds tables, a column for each of their rows."""
    tables = [value for value in values if type(value) is dict]
    if not tables:
        return {name: values}
    keys = dict.fromkeys(key for table in tables for key in table)
    if len(keys) > MAX_ROWS:
        raise InputError(
            f"{name} would take {len(keys):,} columns, and the limit is {MAX_ROWS:,}. Export JSON instead."
        )
    single = [None if type(value) is dict else value for value in values]  # of another task's metric of this name
    spread = {f"{name}[{key}]": [value.get(key) if type(value) is dict else None for value in values] for key in keys}
    return {name: single, **spread} if any(value is not None for value in single) else spread


def _text(value: Any) -> str:
    return shlex.join(map(spell, value)) if isinstance(value, list | tuple) else spell(value)


def _json_line(row: Row) -> str:
    return json.dumps(row, ensure_ascii=False, allow_nan=False)


def to_json(rows: Sequence[Row]) -> bytes:
    return ("[\n" + ",\n".join(map(_json_line, rows)) + "\n]\n").encode()


def to_jsonl(rows: Sequence[Row]) -> bytes:
    return "".join(_json_line(row) + "\n" for row in rows).encode()


def to_csv(rows: Sequence[Row]) -> bytes:
    table = columns(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table)
    for cells in zip(*table.values(), strict=True):
        writer.writerow("'" + cell if FORMULA.match(cell) else cell for cell in map(_text, cells))
    return text.getvalue().encode()


def to_parquet(rows: Sequence[Row]) -> bytes:
    pyarrow = needs_extra("pyarrow", "Parquet")
    parquet = needs_extra("pyarrow.parquet", "Parquet")
    arrays = {}
    for name, values in columns(rows).items():
        types = {type(value) for value in values if value is not None}
        if name in _PARQUET_TYPES and name in rows[0]:
            arrays[name] = pyarrow.array(values, _PARQUET_TYPES[name])
        elif name in ("hosts", "warnings"):
            arrays[name] = pyarrow.array(values, pyarrow.list_(pyarrow.string()))
        elif len(types) < 2 or types == {int, float}:
            with contextlib.suppress(pyarrow.ArrowException, OverflowError):
                arrays[name] = pyarrow.array(values)
        if name not in arrays:  # a column of mixed types is stored as text
            arrays[name] = pyarrow.array([None if value is None else _text(value) for value in values])
    sink = io.BytesIO()
    parquet.write_table(pyarrow.table(arrays), sink)
    return sink.getvalue()


def to_junit(rows: Sequence[Row]) -> bytes:
    """A suite per task and a case per run, with the row's other fields as properties."""
    root = ElementTree.Element("testsuites", _junit_totals(rows))
    has_several_sites = len({row["site"] for row in rows}) > 1
    for task in dict.fromkeys(row["task"] for row in rows):
        rows_of_task = [row for row in rows if row["task"] == task]
        suite = _add_element(root, "testsuite", name=task, **_junit_totals(rows_of_task))
        for row in rows_of_task:
            _add_test_case(suite, row, has_several_sites)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _junit_totals(rows: Sequence[Row]) -> dict[str, str]:
    statuses = Counter(row["status"] for row in rows)
    skipped = len(rows) - statuses["failed"] - statuses["passed"]
    return {"tests": str(len(rows)), "failures": str(statuses["failed"]), "skipped": str(skipped)}


def _add_test_case(suite: ElementTree.Element, row: Row, names_site: bool) -> None:
    naming = dict(row["params"])
    if SOURCE in row:
        own = {f"params.{name}" if name == SOURCE else name: value for name, value in naming.items()}
        naming = {SOURCE: row[SOURCE], **own}
    if names_site:
        naming["site"] = row["site"]
    naming["repeat"] = row["repeat"]
    case = _add_element(suite, "testcase", classname=row["task"], name=label(naming))
    wall_s = row["metrics"].get("wall_s")
    if isinstance(wall_s, int | float):
        case.set("time", f"{wall_s:.6f}")
    properties = _add_element(case, "properties")
    for name, (value,) in columns([row]).items():
        if value is not None:
            _add_element(properties, "property", name=name, value=value)
    if row["status"] == "failed":
        _add_element(case, "failure", type=row["cause"], message=row["message"])
    elif row["status"] != "passed":
        _add_element(case, "skipped", message=row["message"] or row["status"])


def _add_element(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key: printable(_text(value)) for key, value in attributes.items()})


FORMATS: dict[str, Callable[[Sequence[Row]], bytes]] = {
    "json": to_json,
    "jsonl": to_jsonl,
    "csv": to_csv,
    "parquet": to_parquet,
    "junit": to_junit,
}
