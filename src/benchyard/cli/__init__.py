"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
import io
import os
import sys

import click

from benchyard.cli import (
    comparing,
    hosts,
    importing,
    reading,
    replaying,
    reporting,
    running,
    simulating,
    starting,
    tending,
)
from benchyard.errors import BenchyardError, InputError, abridge
from benchyard.version import VERSION

INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="benchyard")
def benchyard() -> None:
    """Run a benchmark campaign from one file, survive interruptions, and know how sure the numbers are.

    \b
    Start with:  benchyard init && benchyard run
    """
    from benchyard.cli.terminal import show_log

    show_log()


for _command in (
    *(starting.init, starting.schema, running.plan, running.run),
    *(tending.status, tending.logs, tending.cancel, tending.clean, reading.summary, reading.export),
    *(comparing.compare, reporting.report, reporting.plot, simulating.simulate, replaying.replay, importing.import_),
    *(hosts.check, hosts.execute, hosts.put, hosts.get),
):
    benchyard.add_command(_command)


def main() -> None:
    # Plans and journals are many small objects with no cycles, which the default would scan over and over.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        status = benchyard.main(prog_name="benchyard", standalone_mode=False)
        sys.stdout.flush()
    except BenchyardError as error:
        click.echo(f"Error: {error}", err=True)
        status = error.exit_status
    except click.ClickException as error:
        shown = io.StringIO()
        error.show(shown)
        click.echo(abridge(shown.getvalue()), err=True, nl=False)
        status = error.exit_code
    except (KeyboardInterrupt, click.Abort):
        status = INTERRUPTED
    except UnicodeEncodeError as error:
        if sys.getfilesystemencoding() == "utf-8":
            raise
        problem = f"{error.object!a} cannot be a file's name or an argument in this locale, which is {error.encoding}."
        click.echo(abridge(f"Error: {problem} Set PYTHONUTF8=1."), err=True)
        status = InputError.exit_status
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush it again, and complain
        if not isinstance(error, BrokenPipeError):
            click.echo(abridge(f"Error: {error.filename or 'cannot write the output'}: {error.strerror}."), err=True)
        status = 141 if isinstance(error, BrokenPipeError) else 3
    sys.exit(status)
