"""`benchyard check`."""

import click

from benchyard.cli import exit_status
from benchyard.cli.arguments import format_option
from benchyard.cli.site_options import hosts_option, site_choices
from benchyard.cli.terminal import emit, say, width


@click.command()
@click.argument("file", required=False, type=click.Path())
@click.option("--site", multiple=True, metavar="SITE", help="A site's name or file. May be given several times.")
@hosts_option
@format_option("table", "json", default="table")
def check(file: str | None, site: tuple[str, ...], hosts: str | None, form: str) -> int:
    """Test whether hosts are fit to run on, and say what to do where they are not.

    With no --site or --hosts, the sites are those of the campaign FILE, or of the one campaign in this folder, or
    else this machine.
    """
    from benchyard.api.defaults import campaigns_here
    from benchyard.api.hosts.checks import check_printout

    choices = site_choices(site, hosts)
    if file is None and not choices:
        found = campaigns_here()
        if len(found) == 1:
            file = found[0]
        elif found:
            say(f"Checking only this machine. For a campaign's sites, name one of: {', '.join(found)}.")
    printout = check_printout(choices, file, form, width())
    emit(printout.data)
    return exit_status.UNUSABLE if printout.has_failed else exit_status.OK
