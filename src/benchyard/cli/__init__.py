"""The command line: it reads arguments, calls `benchyard.api`, and prints."""

import gc
import io
import os
import sys

import click

from benchyard.cli import exit_status
from benchyard.cli.commands.bisect import bisect
from benchyard.cli.commands.cancel import cancel
from benchyard.cli.commands.check import check
from benchyard.cli.commands.clean import clean
from benchyard.cli.commands.compare import compare
from benchyard.cli.commands.exec_ import exec_
from benchyard.cli.commands.export import export
from benchyard.cli.commands.get import get
from benchyard.cli.commands.history import history
from benchyard.cli.commands.hosts import hosts
from benchyard.cli.commands.import_ import import_
from benchyard.cli.commands.init import init
from benchyard.cli.commands.logs import logs
from benchyard.cli.commands.plan import plan
from benchyard.cli.commands.plot import plot
from benchyard.cli.commands.put import put
from benchyard.cli.commands.replay import replay
from benchyard.cli.commands.report import report
from benchyard.cli.commands.run import run
from benchyard.cli.commands.scaling import scaling
from benchyard.cli.commands.schema import schema
from benchyard.cli.commands.simulate import simulate
from benchyard.cli.commands.status import status
from benchyard.cli.commands.summary import summary
from benchyard.cli.help_text import CommandsByPurpose
from benchyard.errors import BenchyardError, InputError, abridge
from benchyard.version import VERSION


@click.group(
    cls=CommandsByPurpose,
    epilog="`benchyard COMMAND --help` shows a command's options, with examples.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION, prog_name="benchyard")
def benchyard() -> None:
    """Run a benchmark campaign from one file, survive interruptions, and know how sure the numbers are.

    \b
    Start with:  benchyard init && benchyard run
    """
    from benchyard.cli.terminal import show_log

    show_log()


benchyard.add_commands(
    {
        "Write and run a campaign": [init, plan, run, import_, schema],
        "Watch and manage it": [status, logs, cancel, clean],
        "Read the results": [summary, compare, report, plot, scaling, export],
        "Find out when a result changed": [history, bisect],
        "Work with hosts": [check, hosts, exec_, put, get],
        "Study schedulers": [simulate, replay],
    }
)


def main() -> None:
    # Plans and journals are many small objects with no cycles, which the default would scan over and over.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        code = benchyard.main(prog_name="benchyard", standalone_mode=False)
        sys.stdout.flush()
    except BenchyardError as error:
        click.echo(f"Error: {error}", err=True)
        code = error.exit_status
    except click.ClickException as error:
        shown = io.StringIO()
        error.show(shown)
        click.echo(abridge(shown.getvalue()), err=True, nl=False)
        code = error.exit_code
    except (KeyboardInterrupt, click.Abort):
        code = exit_status.INTERRUPTED
    except UnicodeEncodeError as error:
        if sys.getfilesystemencoding() == "utf-8":
            raise
        problem = f"{error.object!a} cannot be a file's name or an argument in this locale, which is {error.encoding}."
        click.echo(abridge(f"Error: {problem} Set PYTHONUTF8=1."), err=True)
        code = InputError.exit_status
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush it again, and complain
        if isinstance(error, BrokenPipeError):
            code = exit_status.CLOSED_PIPE
        else:
            click.echo(abridge(f"Error: {error.filename or 'cannot write the output'}: {error.strerror}."), err=True)
            code = BenchyardError.exit_status
    gc.freeze()  # or Python searches all objects for cycles as it ends, which takes longer than a short command
    sys.exit(code)
