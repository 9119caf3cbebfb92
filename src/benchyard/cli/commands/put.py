"""`benchyard put`."""

import click

from benchyard.cli.site_options import site_choices, site_options
from benchyard.cli.terminal import say_all


@click.command()
@site_options
@click.argument("paths", nargs=-1, required=True, metavar="SOURCE... [DEST]")
def put(site: tuple[str, ...], hosts: str | None, campaign: str | None, paths: tuple[str, ...]) -> int:
    """Copy files and folders to every host of a site at once.

    Of several paths the last is DEST, by default the site's root or the login folder. The sources go into it, but a
    single file takes DEST as its name unless that is a folder or ends with a slash.
    """
    from benchyard.api.hosts import commands

    sources = paths if len(paths) == 1 else paths[:-1]
    dest = "." if len(paths) == 1 else paths[-1]
    with commands.open_group(site_choices(site, hosts), campaign) as group:
        outcomes = group.put(sources, dest)
        say_all(commands.copy_messages(group, outcomes, "sent"))
        return commands.copy_status(group, outcomes)
