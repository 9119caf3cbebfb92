"""Arguments that several commands share."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import click

from benchyard.errors import InputError, Place, shorten

Command = TypeVar("Command", bound=Callable[..., Any])
_PICTURES = ("png", "svg", "pdf")
_BY_SUFFIX = {".xml": "junit", ".md": "markdown", ".tex": "latex"} | {
    f".{name}": name for name in ("json", "jsonl", "csv", "parquet", "tsv", "xlsx", "ods", "html", "pdf", "png", "svg")
}

results_argument = click.argument("results", required=False, type=click.Path())
where_option = click.option("--where", metavar="EXPRESSION", help="Only the points that satisfy this.")
compared_metrics_option = click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Default: all with a direction, and wall_s. May be given several times.",
)
output_option = click.option("-o", "--output", type=click.Path(), metavar="FILE", help="Write to this file.")


class Number(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A finite number, which for seconds may also be written like 1h30m."""

    name = "number"

    def __init__(self, least: float, *, seconds: bool = False) -> None:
        self._least = least
        self._seconds = seconds

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from benchyard.text.quantities import duration

        try:
            number = duration(value) if self._seconds and re.search("[smhd:]", str(value)) else float(value)
        except ValueError:
            expected = "a number of seconds, or a time like 1h30m" if self._seconds else "a number"
            self.fail(f'"{value}" is not {expected}.', param, ctx)
        if not self._least <= number <= 1e12:
            self.fail(f"{value} is not between {self._least:g} and 1e12.", param, ctx)
        return number


DATA_FORMATS = ("json", "jsonl", "csv", "parquet")
SECONDS = Number(0.001, seconds=True)
COUNT = click.IntRange(min=1)
tick_option = click.option(
    "--tick", type=SECONDS, metavar="SECONDS", help="In cluster logs, a row this often, and not at each event."
)

cpus_option = click.option("--cpus-per-node", type=COUNT, metavar="N", help="The processors of each node.")
gpus_option = click.option("--gpus-per-node", type=click.IntRange(min=0), metavar="N", help="The GPUs of each node.")


def share_of(text: str, option: str = "--fail-if-worse") -> float:
    """The percentage after an option."""
    if not (found := re.fullmatch(r"\s*(?:(\d{1,9}(?:\.\d*)?|\.\d+)\s*%|0)\s*", text)):
        raise InputError(f'"{shorten(text)}" is no percentage. Write it as in 5% or 0.5%.', Place(option))
    return float(found[1] or 0) / 100


def format_option(*formats: str, default: str | None, shown: str | None = None) -> Callable[[Command], Command]:
    choices = click.Choice(formats, case_sensitive=False)
    return click.option("--format", "form", type=choices, default=default, help=f"Default: {shown or default}.")


def format_by_name(output: str | None, formats: Sequence[str]) -> str:
    """The one that the file's name asks for, or else the first. A name that promises another format is refused."""
    suffix = os.path.splitext(output or "")[1].lower()
    form = _BY_SUFFIX.get(suffix, formats[0])
    if form not in formats:
        endings = ", ".join(ending for ending, name in _BY_SUFFIX.items() if name in formats)
        raise InputError(f"this command writes no {suffix} file. End the name in one of: {endings}.", Place("-o"))
    return form


class TableOutputs(NamedTuple):
    """Where a command's table and its picture go, and the table's format."""

    form: str
    table_file: str | None  # None for stdout
    picture_file: str | None


def table_outputs(form: str | None, output: str | None, formats: Sequence[str]) -> TableOutputs:
    """From --format and -o. If -o names a picture, the table is printed."""
    if output and output.lower().endswith(tuple(f".{ending}" for ending in _PICTURES)):
        return TableOutputs(form or formats[0], None, output)
    return TableOutputs(form or format_by_name(output, (*formats, *_PICTURES)), output, None)


def chosen_format(form: str | None, output: str | None, formats: Sequence[str]) -> str:
    """That of --format, or else the one that the file's name asks for."""
    if form == "parquet" and output in (None, "-") and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file for it with -o.")
    return form or format_by_name(output, formats)
