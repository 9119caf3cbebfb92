"""Importing another tool's file, in this process."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import benchyard
from benchyard.cli import benchyard as command

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "spaced": lambda text: ("\n\n" + text.replace("\n", "  \n\n").rstrip()).encode(),
}


def imported(kind, source, *options):
    """The campaign's text, which is also saved as c.yaml, and the notes."""
    done = CliRunner().invoke(command, ["import", kind, str(source), *options], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    if not options:
        Path("c.yaml").write_text(done.stdout)
    return done.stdout, done.stderr


def planned(kind, source):
    imported(kind, source)
    return [point["params"] for point in benchyard.load("c.yaml").plan()]


def refused(kind, source, *options):
    with pytest.raises(benchyard.InputError) as caught:
        imported(kind, source, *options)
    return str(caught.value)


def run_here(bench, text, *changes, **options):
    """Run a campaign on this machine, with each of `changes`, a pattern and its replacement, made once."""
    for pattern, replacement in [(r"(?s)^site: .*", "sites: {local: {gpus: [0, 1]}}\n"), *changes]:
        text, count = re.subn(pattern, lambda match, new=replacement: new, text, count=1, flags=re.MULTILINE)
        assert count, pattern
    return bench.run(text, **options)
