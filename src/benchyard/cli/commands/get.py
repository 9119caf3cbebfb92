"""`benchyard get`."""

import click

from benchyard.cli.site_options import site_choices, site_options
from benchyard.cli.terminal import say_all


@click.command()
@site_options
@click.argument("source")
@click.argument("dest", default=".")
def get(site: tuple[str, ...], hosts: str | None, campaign: str | None, source: str, dest: str) -> int:
    """Copy a file or folder from every host of a site at once, to DEST/HOST/NAME.

    A DEST with a placeholder, such as 'logs/${{ host.rank }}.txt', gets no folder per host.
    """
    from benchyard.api.hosts import commands

    with commands.open_group(site_choices(site, hosts), campaign) as group:
        outcomes = group.get(source, dest)
        say_all(commands.copy_messages(group, outcomes, "received"))
        return commands.copy_status(group, outcomes)
