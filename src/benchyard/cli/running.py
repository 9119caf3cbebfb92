"""`plan` and `run`."""

import os
from typing import TYPE_CHECKING, Any

import click

from benchyard.cli.arguments import Command, deliver, format_option, or_only_campaign
from benchyard.errors import InputError, Place, shorten

if TYPE_CHECKING:
    from benchyard.api.campaign import Campaign
    from benchyard.campaign.document import Node


def _campaign_options(command: Command) -> Command:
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


@click.command()
@_campaign_options
@click.option("--count", is_flag=True, help="Print only the number of points.")
@click.option("--scripts", is_flag=True, help="Show each point's commands, and the jobs that would be submitted.")
@click.option("--forecast", metavar="HOSTS,...", help="Estimate how long what is left would take on this many hosts.")
@format_option("table", "json", default="table")
def plan(count: bool, scripts: bool, forecast: str | None, form: str, **options: Any) -> None:
    """List a campaign's points, and what would run or be reused. Runs nothing."""
    campaign, arguments, _ = _read(**options)
    if forecast is not None:
        from benchyard.api.launch import Launch
        from benchyard.cli import forecasts

        if count or scripts:
            raise InputError(
                "it replaces the list of points, as --count and --scripts do. Give one.", Place("--forecast")
            )
        forecasts.show(forecasts.host_counts(forecast), Launch(campaign, **arguments), form)
    elif count and not arguments["task"] and arguments["where"] is None:
        deliver(b"%d\n" % len(campaign._planner(arguments["site"], arguments["set"], None).points), None)
    elif count or form == "json":
        from benchyard.analysis.export.formats import to_json

        points = campaign.plan(**{key: arguments[key] for key in ("site", "task", "where", "set")})
        deliver(b"%d\n" % len(points) if count else to_json(points), None)
    else:
        from benchyard.api.launch import Launch
        from benchyard.cli import tables

        (tables.show_scripts if scripts else tables.show_plan)(Launch(campaign, **arguments))


@click.command()
@_campaign_options
@click.option("--warmup", type=int, metavar="N", help="Unrecorded runs of each -c command, first.")
@click.option("-j", "--jobs", type=int, metavar="N", help="At most N runs at a time; on this machine, N slots.")
@click.option("--tag", metavar="TAG", help="Name the results as they stand at the end; read them as RESULTS@TAG.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the table, warnings and what did not pass.")
@click.option("--detach", is_flag=True, help="Go on in the background.")
@click.option("--rehearse", is_flag=True, help="Obtain hosts, copy inputs, start containers and set up; run nothing.")
def run(jobs: int | None, tag: str | None, quiet: bool, detach: bool, rehearse: bool, **options: Any) -> int:
    """Run what is missing of a campaign, and print a table of the results.

    FILE defaults to the one campaign file in this folder. Run the same command again to resume. With -c in place of
    a file, the commands are measured afresh each time:

    \b
      benchyard run -c 'gzip -${{ n }} -c big.txt' -c 'xz -${{ n }} -c big.txt' -p n=1,6
    """
    from benchyard.api.launch import Launch
    from benchyard.cli import progress, tables, terminal

    if quiet:
        terminal.show_only_warnings()
    campaign, arguments, command = _read(**options)
    launch = Launch(campaign, jobs=jobs, tag=tag, rehearse=rehearse, **arguments)
    launch.command = command
    watcher = progress.detached(launch.path, quiet) if detach else progress.for_terminal(quiet)
    with watcher:
        _, interrupted = launch.run(watcher)
    assert launch.selection
    (tables.show_rehearsal if rehearse else tables.show_closing)(launch.selection, interrupted, quiet)
    return 130 if interrupted else int(launch.selection.has_failed)


def _read(
    file: str | None,
    commands: tuple[str, ...],
    params: tuple[str, ...],
    chosen: tuple[str, ...],
    hosts: str | None,
    warmup: int | None = None,
    **arguments: Any,
) -> tuple["Campaign", dict[str, Any], list[str]]:
    """The campaign, the arguments for running it, and the words that would give the same definition again."""
    from benchyard.api.campaign import load
    from benchyard.campaign.document import is_unicode

    if commands and file:
        raise InputError(f"give either a campaign file or -c, not both. To make {file} part of a command, quote it.")
    if not commands and (params or warmup is not None):
        raise InputError("-p and --warmup go with -c. With a campaign file, use --set and its `warmup` key.")
    arguments["site"] += () if hosts is None else (f"ssh:{hosts}",)
    repeated = {"-c": commands, "-p": params, "--set": chosen, "--site": arguments["site"]}
    single = {"-o": arguments["output"], "--repeat": arguments["repeat"], "--warmup": warmup}
    words = [word for option, given in repeated.items() for value in given for word in (option, value)]
    words += [word for option, value in single.items() if value is not None for word in (option, str(value))]
    for word in (*words, file or ""):
        if not is_unicode(word):
            raise InputError(f"the argument {word!a} is not UTF-8 text.")
    if commands:
        campaign = _from_commands(commands, _assignments("-p", params), warmup)
        if arguments["reuse"]:
            raise InputError("commands given with -c are measured afresh each time. Leave it out.", Place("--reuse"))
        arguments["fresh"] = not arguments["rerun"]
    else:
        file = or_only_campaign(file)
        if os.path.isdir(file):
            raise InputError(f"{file} is a folder. Name the campaign file; -o names the results folder.")
        campaign = load(file)
        words = [file, *words]
    return campaign, {**arguments, "set": _assignments("--set", chosen)}, words


def _assignments(option: str, texts: tuple[str, ...]) -> dict[str, "Node"]:
    """`n=1,2` lists values as they are written. After `n=[` or `n={` comes YAML, for ranges and for commas."""
    from benchyard.campaign import document

    nodes: dict[str, Node] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        place = Place(f"{option} {shorten(text)}")
        if not name or not equals or not value:
            raise InputError(f"write it as {option} NAME=VALUE, with commas between several values.", place)
        if name in nodes:
            raise InputError(f'"{name}" is given twice. List its values once, with commas between them.', place)
        listed = document.ListNode(place, [document.ScalarNode(place, item.strip()) for item in value.split(",")])
        nodes[name] = (value.startswith(("[", "{")) and document.parse(value, place.source)) or listed
    return nodes


def _from_commands(commands: tuple[str, ...], params: dict[str, "Node"], warmup: int | None) -> "Campaign":
    """One task. Several commands are the values of a parameter, so that they are interleaved and compared as points."""
    from pathlib import Path

    from benchyard.api.campaign import Campaign
    from benchyard.campaign import definition
    from benchyard.campaign.document import ListNode, MapNode, ScalarNode

    place = Place("-c")

    def table(**entries: "Node") -> MapNode:
        return MapNode(place, entries, dict.fromkeys(entries, place))

    texts = [ScalarNode(place, command, plain=False) for command in commands]
    settings: dict[str, Node] = {
        "name": ScalarNode(place, "commands"),
        "repeat": ScalarNode(place, "10"),
        "run": texts[0],
    }
    if warmup is not None:
        settings["warmup"] = ScalarNode(Place("--warmup"), str(warmup))
    if len(commands) > 1:
        if "command" in params:
            raise InputError('with several -c, the name "command" is taken. Choose another.', Place("-p"))
        # The same command may be given twice, to see how large a difference chance alone makes.
        names = [
            text + f" #{commands[:at].count(text) + 1}" * (text in commands[:at]) for at, text in enumerate(commands)
        ]
        params = {"command": ListNode(place, [ScalarNode(place, name, plain=False) for name in names]), **params}
        tests = [f"command == {name!r}".replace("${{", "\\x24{{") for name in names]  # no placeholder in a `when`
        choices = [
            table(when=ScalarNode(place, test, plain=False), run=text) for test, text in zip(tests, texts, strict=True)
        ]
        settings["overrides"] = ListNode(place, [*choices])
    settings["params"] = MapNode(Place("-p"), params, {name: node.place for name, node in params.items()})
    return Campaign._of(definition.from_table(table(**settings), Path.cwd()), [])
