"""`check`, `exec`, `put` and `get`."""

import contextlib
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from benchyard.cli.arguments import Command, format_option
from benchyard.cli.terminal import emit, say, width
from benchyard.errors import InputError, Place, SiteError

if TYPE_CHECKING:
    from benchyard.api.group import HostGroup, Reply

_FAILED = 1
_UNUSABLE = SiteError.exit_status
_hosts_option = click.option("--hosts", metavar="HOSTS", help="These ssh hosts, such as 'alice@node[1-4]', or @FILE.")


def _site_options(command: Command) -> Command:
    site = click.option("--site", multiple=True, metavar="SITE", help="A site's name or file. Default: local.")
    campaign = click.option("--campaign", metavar="FILE", help="Take the site from this campaign file.")
    return site(_hosts_option(campaign(command)))


def _choices(site: Sequence[str], hosts: str | None) -> list[str]:
    return [*site, *([] if hosts is None else [f"ssh:{hosts}"])]


@click.command()
@click.argument("file", required=False, type=click.Path())
@click.option("--site", multiple=True, metavar="SITE", help="A site's name or file. May be given several times.")
@_hosts_option
@format_option("table", "json", default="table")
def check(file: str | None, site: tuple[str, ...], hosts: str | None, form: str) -> int:
    """Test whether hosts are fit to run on, and say what to do where they are not.

    With no --site or --hosts, the sites are those of the campaign FILE, or of the one campaign in this folder, or
    else this machine.
    """
    from benchyard.analysis.export.formats import to_json
    from benchyard.api import checks
    from benchyard.campaign import nearby
    from benchyard.cli import checkups
    from benchyard.text.printable import printable

    choices = _choices(site, hosts)
    if file is None and not choices:
        found = list(nearby.campaigns())
        file = found[0] if len(found) == 1 else None
        if len(found) > 1:
            say(f"Checking only this machine. For a campaign's sites, name one of: {', '.join(found)}.")
    examined = checks.check(choices, file)
    if form == "json":
        emit(to_json([checkups.record(each, checkup) for each, group in examined for checkup in group]))
    for number, (each, group) in enumerate(examined if form == "table" else ()):
        emit("\n" * bool(number) + checkups.table(each, group, width()) + printable(checkups.remarks(group)))
    return _UNUSABLE if any(checkup.problem for _, group in examined for checkup in group) else 0


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_site_options
@click.option("--timeout", metavar="DURATION", help="End the command after this long, such as 30s.")
@click.argument("command", nargs=-1, required=True)
def execute(
    site: tuple[str, ...], hosts: str | None, campaign: str | None, timeout: str | None, command: tuple[str, ...]
) -> int:
    """Run a command on every host of a site at once, and fold identical replies together.

    One argument is a shell script, and several are a program and its arguments. Options go before the command.

    \b
      benchyard exec --hosts 'node[1-4]' uname -r
      benchyard exec --site rack 'echo ${{ host.rank }} > rank'
    """
    from benchyard.campaign.field_types import checked
    from benchyard.text import quantities

    timeout_s = None if timeout is None else checked(quantities.duration, timeout, Place("--timeout"))
    with _group(site, hosts, campaign) as group:
        replies = group.run(command[0] if len(command) == 1 else command, timeout_s, _pass_on)
        group.disown()
    _show(replies)
    problems = [host.problem for host, reply in zip(group.hosts, replies, strict=True) if reply.exit_code is None]
    for problem in problems:
        say(f"Error: {problem}")
    return _UNUSABLE if problems else _FAILED * (not all(reply.ok for reply in replies))


def _pass_on(stdout: bytes, stderr: bytes) -> None:
    emit(stdout)
    with contextlib.suppress(OSError):
        sys.stderr.buffer.write(stderr)
        sys.stderr.flush()


def _show(replies: Sequence["Reply"]) -> None:
    """Each stream is folded by itself, and so are the exit codes."""
    from benchyard.text.printable import plain, printable

    for names, text in _alike((reply.host, reply.stdout) for reply in replies):
        emit(_block(names, printable(plain(text.encode()))) + "\n")
    reached = [reply for reply in replies if reply.exit_code is not None]
    for names, text in _alike((reply.host, reply.stderr) for reply in reached):
        say(_block(f"{names} (stderr)", plain(text.encode())))
    for names, code in _alike((reply.host, str(reply.exit_code or "")) for reply in reached):
        say(f"{names}: exit code {code}")


def _alike(texts: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each text that is not empty, after the range of hosts that gave it."""
    from benchyard.cli.checkups import folded

    hosts: dict[str, list[str]] = {}
    for host, text in texts:
        hosts.setdefault(text, []).append(host)
    return [(folded(names), text) for text, names in hosts.items() if text]


def _block(title: str, text: str) -> str:
    return f"--- {title} ---\n" + text.removesuffix("\n")


@click.command()
@_site_options
@click.argument("paths", nargs=-1, required=True, metavar="SOURCE... [DEST]")
def put(site: tuple[str, ...], hosts: str | None, campaign: str | None, paths: tuple[str, ...]) -> int:
    """Copy files and folders to every host of a site at once.

    Of several paths the last is DEST, by default the site's root or the login folder. The sources go into it, but a
    single file takes DEST as its name unless that is a folder or ends with a slash.
    """
    sources, dest = (paths, ".") if len(paths) == 1 else (paths[:-1], paths[-1])
    with _group(site, hosts, campaign) as group:
        return _report(group, group.put(sources, dest), "sent")


@click.command()
@_site_options
@click.argument("source")
@click.argument("dest", default=".")
def get(site: tuple[str, ...], hosts: str | None, campaign: str | None, source: str, dest: str) -> int:
    """Copy a file or folder from every host of a site at once, to DEST/HOST/NAME.

    A DEST with a placeholder, such as 'logs/${{ host.rank }}.txt', gets no folder per host.
    """
    with _group(site, hosts, campaign) as group:
        return _report(group, group.get(source, dest), "received")


def _report(group: "HostGroup", outcomes: Sequence[int | SiteError], verb: str) -> int:
    from benchyard.text.units import readable

    copied = [(host.name, size) for host, size in zip(group.hosts, outcomes, strict=True) if isinstance(size, int)]
    for names, text in _alike((name, readable(size, "B")) for name, size in copied):
        say(f"{names}: {text} {verb}")
    for outcome in outcomes:
        if isinstance(outcome, SiteError):
            say(f"Error: {outcome}")
    return _UNUSABLE if any(host.problem for host in group.hosts) else _FAILED * (len(copied) < len(outcomes))


def _group(site: Sequence[str], hosts: str | None, campaign: str | None) -> "contextlib.closing[HostGroup]":
    from benchyard.api import sites
    from benchyard.api.group import HostGroup
    from benchyard.campaign.sites import BATCH_SCHEDULERS

    choices = _choices(site, hosts)
    if len(choices) > 1:
        raise InputError("this command works on one site. Give either one --site or --hosts.")
    if campaign is not None and not choices:
        chosen = sites.only(sites.used_by(campaign), campaign, f"--campaign {campaign} --site ")
        choice = chosen.name
    else:
        choice = choices[0] if choices else "local"
        chosen = sites.only(sites.choose(choice, campaign), choice, f"--site {choice}:")
    if chosen.provider in BATCH_SCHEDULERS and not chosen.reserves:
        advice = f"Write --site {choice}@JOB for a job that you hold, or give the site `nodes` to reserve some."
        raise InputError(f'the site "{chosen.name}" has hosts only within a job. {advice}')
    return contextlib.closing(HostGroup(chosen, choice))
