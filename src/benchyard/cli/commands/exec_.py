"""`benchyard exec`."""

import contextlib
import sys

import click

from benchyard.cli import exit_status
from benchyard.cli.site_options import site_choices, site_options
from benchyard.cli.terminal import emit, say_all


@click.command("exec", context_settings={"allow_interspersed_args": False})
@site_options
@click.option("--timeout", metavar="DURATION", help="End the command after this long, such as 30s.")
@click.argument("command", nargs=-1, required=True)
def exec_(
    site: tuple[str, ...], hosts: str | None, campaign: str | None, timeout: str | None, command: tuple[str, ...]
) -> int:
    """Run a command on every host of a site at once, and fold identical replies together.

    One argument is a shell script, and several are a program and its arguments. Options go before the command.
    """
    from benchyard.api.hosts import commands

    timeout_s = commands.timeout_s(timeout)
    with commands.open_group(site_choices(site, hosts), campaign) as group:
        replies = group.run(command[0] if len(command) == 1 else command, timeout_s, _pass_on)
        group.disown()
    emit(commands.folded_stdout(replies))
    say_all(commands.reply_messages(group, replies))
    if any(reply.exit_code is None for reply in replies):
        return exit_status.UNUSABLE
    return exit_status.OK if all(reply.ok for reply in replies) else exit_status.FAILED


def _pass_on(stdout: bytes, stderr: bytes) -> None:
    emit(stdout)
    with contextlib.suppress(OSError):
        sys.stderr.buffer.write(stderr)
        sys.stderr.flush()
