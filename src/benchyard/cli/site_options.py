"""The options with which `check`, `exec`, `put` and `get` name their hosts."""

from collections.abc import Sequence

import click

from benchyard.cli.arguments import Command

hosts_option = click.option("--hosts", metavar="HOSTS", help="These ssh hosts, such as 'alice@node[1-4]', or @FILE.")


def site_options(command: Command) -> Command:
    site = click.option("--site", multiple=True, metavar="SITE", help="A site's name or file. Default: local.")
    campaign = click.option("--campaign", metavar="FILE", help="Take the site from this campaign file.")
    return site(hosts_option(campaign(command)))


def site_choices(site: Sequence[str], hosts: str | None) -> list[str]:
    """--hosts is short for a --site."""
    if hosts is None:
        return list(site)
    return [*site, f"ssh:{hosts}"]
