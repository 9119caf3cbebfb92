"""Commands run in this process, which saves starting Python and importing SciPy or Altair for each."""

from unittest import mock

from click.testing import CliRunner

from benchyard.cli import benchyard


def in_process(*arguments, status=0):
    """The result has `stdout` and `stderr`. Errors are raised, and the log is not shown."""
    with mock.patch("benchyard.cli.terminal.show_log"):
        done = CliRunner().invoke(benchyard, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False)
    assert (done.return_value or 0) == status, done.output
    return done
