"""The options that `plan` and `run` share."""

import os
from typing import TYPE_CHECKING, Any

import click

from benchyard.cli.arguments import Command
from benchyard.cli.site_options import site_choices
from benchyard.errors import InputError, Place

if TYPE_CHECKING:
    from benchyard.api.run_options import RunOptions
    from benchyard.api.source import CampaignSource


def campaign_options(command: Command) -> Command:
    for option in reversed(
        [
            click.argument("file", required=False, type=click.Path()),
            click.option(
                "-c", "--command", "commands", multiple=True, metavar="CMD", help="A command to measure, with no file."
            ),
            click.option(
                "-p", "--param", "params", multiple=True, metavar="NAME=A,B", help="A parameter for -c commands."
            ),
            click.option(
                "-o", "--output", metavar="DIR", help="The results folder. Default: results/NAME beside the file."
            ),
            click.option(
                "--site",
                multiple=True,
                metavar="SITE",
                help="A site's name or file. Given twice, every point runs on each.",
            ),
            click.option(
                "--hosts", metavar="HOSTS", help="Run on these ssh hosts, such as 'alice@node[1-4]', or @FILE."
            ),
            click.option("--task", multiple=True, metavar="NAME", help="Only this task, and what it needs."),
            click.option(
                "--where", metavar="EXPRESSION", help="Only the points that satisfy this, and what they need."
            ),
            click.option(
                "--set", "chosen", multiple=True, metavar="NAME=A,B", help="Other values for a parameter or a var."
            ),
            click.option("--repeat", type=int, metavar="N", help="Runs per point. Default with -c: 10."),
            click.option("--retry-failed", is_flag=True, help="Try failed runs again."),
            click.option("--rerun", multiple=True, metavar="ID", help="Only this run or group of failures, again."),
            click.option("--fresh", is_flag=True, help="Measure again, whatever results there are."),
            click.option("--reuse", is_flag=True, help="Keep the results, although what they used has changed."),
        ]
    ):
        command = option(command)
    return command


def read_campaign(
    file: str | None,
    commands: tuple[str, ...],
    params: tuple[str, ...],
    chosen: tuple[str, ...],
    hosts: str | None,
    warmup: int | None = None,
    **options: Any,
) -> tuple["CampaignSource", "RunOptions"]:
    """The campaign that the arguments name or make. `options` are the other fields of `RunOptions`."""
    from benchyard.api import command_line
    from benchyard.api.defaults import or_only_campaign
    from benchyard.api.run_options import RunOptions
    from benchyard.api.source import CampaignSource

    if commands and file:
        raise InputError(f"give either a campaign file or -c, not both. To make {file} part of a command, quote it.")
    if not commands and (params or warmup is not None):
        raise InputError("-p and --warmup go with -c. With a campaign file, use --set and its `warmup` key.")
    options["site"] = site_choices(options["site"], hosts)

    # The words that would give the same definition again, for the hint on how to rerun a failure.
    words = []
    for option, values in {"-c": commands, "-p": params, "--set": chosen, "--site": options["site"]}.items():
        for value in values:
            words += [option, value]
    for option, value in {"-o": options["output"], "--repeat": options["repeat"], "--warmup": warmup}.items():
        if value is not None:
            words += [option, str(value)]
    command_line.check_is_text([*words, file or ""])

    if commands:
        source = command_line.from_commands(commands, command_line.assignments("-p", params), warmup)
        if options["reuse"]:
            raise InputError("commands given with -c are measured afresh each time. Leave it out.", Place("--reuse"))
        options["fresh"] = not options["rerun"]
    else:
        file = or_only_campaign(file)
        if os.path.isdir(file):
            raise InputError(f"{file} is a folder. Name the campaign file; -o names the results folder.")
        source = CampaignSource.from_file(file)
        words = [file, *words]
    return source, RunOptions(**options, set=command_line.assignments("--set", chosen), command=tuple(words))
