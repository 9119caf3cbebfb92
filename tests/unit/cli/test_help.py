"""`--help` groups the commands, and shows examples that are right."""

import re
import shlex

import click
import pytest
from support.command_line import in_process

from benchyard.cli import benchyard


def test_the_commands_are_listed_once_each_under_their_purpose():
    text = in_process("--help").stdout
    listed = re.findall(r"^  ([a-z]+)  +[A-Z]", text, re.MULTILINE)
    assert sorted(listed) == sorted(benchyard.commands) and "..." not in text.partition("Options:")[2]
    assert text.index("Write and run a campaign:") < text.index("  run ") < text.index("Read the results:")


@pytest.mark.parametrize("name", benchyard.commands)
def test_each_command_has_examples_that_parse(name):
    command = benchyard.commands[name]
    examples = re.findall(rf"^ +benchyard {name} (.*)", in_process(name, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(example)
        if ">" in words:
            words = words[: words.index(">")]
        assert command.make_context(name, list(words)).args == []
    with pytest.raises(click.NoSuchOption):
        command.make_context(name, ["--no-such-option"])
