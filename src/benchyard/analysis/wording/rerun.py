"""How to make runs again, for the terminal and for the report."""

import os
import shlex

from benchyard.analysis.data.view import ResultsView


def rerun_command(view: ResultsView, option: str = "--rerun") -> str | None:
    """The last command line, ending in `option`. `--rerun` still lacks its id. None if Python gave the options.

    Its paths are as the user typed them. So it first changes to the folder where that was, if we are in another.
    """
    last = view.journal_state.snapshots[-1]
    if not last.command:
        return None
    command = shlex.join(["benchyard", "run", *last.command, option])
    if last.folder and os.path.isdir(last.folder) and not os.path.samefile(last.folder, "."):
        return f"cd {shlex.quote(last.folder)} && {command}"
    return command


def rerun_hint(view: ResultsView, rerun_id: str) -> str:
    """A whole command, or else what to add to the Python call."""
    command = rerun_command(view)
    return f"{command} {rerun_id}" if command else f'add rerun="{rerun_id}" to the call of Campaign.run'
