"""Arguments that several commands share."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from benchyard.cli.terminal import emit
from benchyard.errors import InputError, Place

Command = TypeVar("Command", bound=Callable[..., Any])
_COMMANDS_RESULTS = "results/commands"
_BY_SUFFIX = {".xml": "junit", ".md": "markdown", ".tex": "latex"} | {
    f".{name}": name for name in ("json", "jsonl", "csv", "parquet", "tsv", "xlsx", "ods", "html", "pdf", "png", "svg")
}

results_argument = click.argument("results", required=False, type=click.Path())
where_option = click.option("--where", metavar="EXPRESSION", help="Only the points that satisfy this.")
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
            self.fail(f'"{value}" is not a number{" of seconds, or a time like 1h30m" * self._seconds}.', param, ctx)
        if not self._least <= number <= 1e12:
            self.fail(f"{value} is not between {self._least:g} and 1e12.", param, ctx)
        return number


SECONDS = Number(0.001, seconds=True)
COUNT = click.IntRange(min=1)
tick_option = click.option(
    "--tick", type=SECONDS, metavar="SECONDS", help="In cluster logs, a row this often, and not at each event."
)


def format_option(*formats: str, default: str | None, shown: str | None = None) -> Callable[[Command], Command]:
    choices = click.Choice(formats, case_sensitive=False)
    return click.option("--format", "form", type=choices, default=default, help=f"Default: {shown or default}.")


def format_by_name(output: str | None, formats: Sequence[str]) -> str:
    """The one that the file's name asks for, or else the first. A name that promises another format is refused."""
    suffix = os.path.splitext(output or "")[1].lower()
    if (form := _BY_SUFFIX.get(suffix, formats[0])) not in formats:
        endings = ", ".join(ending for ending, each in _BY_SUFFIX.items() if each in formats)
        raise InputError(f"this command writes no {suffix} file. End the name in one of: {endings}.", Place("-o"))
    return form


def or_only_campaign(given: str | None) -> str:
    """With no argument, a command means the one campaign file in the current folder."""
    from benchyard.campaign import nearby

    if given is not None:
        return given
    found = nearby.yaml_files()
    if len(found) > 1:
        found = list(nearby.campaigns()) or found
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"there are several campaign files here. Name one of them: {', '.join(found)}.")
    raise InputError("there is no campaign file here. Name one, or write an example with `benchyard init`.")


def or_only_results(given: str | None) -> str:
    """With no argument or only `@TAG`: this results folder, those of the one campaign here, or those of `run -c`."""
    from benchyard.model.plan import RESULTS_MARKER

    tag = given or ""
    if given is not None and (not given.startswith("@") or os.path.exists(given)):
        return given
    if os.path.exists(RESULTS_MARKER):
        return "." + tag
    from benchyard.campaign import nearby

    if not nearby.yaml_files() and os.path.isdir(_COMMANDS_RESULTS):
        return _COMMANDS_RESULTS + tag
    return or_only_campaign(None) + tag


def deliver(data: bytes, output: str | None) -> None:
    from benchyard.model.plan import RESULTS_MARKER

    if output is None or output == "-":
        emit(data)
        return
    beside_results = os.path.exists(os.path.join(os.path.dirname(output), RESULTS_MARKER))
    ours = beside_results and os.path.basename(output) in (RESULTS_MARKER, "journal.jsonl", "lock")
    if os.path.exists(output) and (ours or output.lower().endswith((".yaml", ".yml"))):
        what = "part of the results" if ours else "a campaign file"
        raise InputError(f"-o names the file to write, and {output} is {what}. Choose another.")
    try:
        with open(output, "wb") as file:
            file.write(data)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}. Choose another file with -o.") from None
