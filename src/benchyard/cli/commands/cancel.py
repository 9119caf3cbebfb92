"""`benchyard cancel`."""

import click

from benchyard.cli.arguments import results_argument


@click.command()
@results_argument
def cancel(results: str | None) -> None:
    """Stop a campaign, from any terminal. `run` resumes it.

    RESULTS is a campaign file or a results folder.
    """
    from benchyard.api.cancelling import cancel_path
    from benchyard.api.defaults import or_only_results

    stopped = cancel_path(or_only_results(results))
    click.echo("Stopped. Finished runs are kept, and `run` resumes." if stopped else "Nothing is running.", err=True)
