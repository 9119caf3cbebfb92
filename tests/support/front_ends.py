"""A stand-in for a scheduler's front end, which answers from a table."""

import asyncio
import json
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from benchyard.providers import recording
from benchyard.providers.front_end import CommandResult, FrontEnd


class ScriptedFrontEnd(FrontEnd):
    """Answers each command with the reply for its program, or else for the first key that its command line has.

    A reply is a CommandResult, the text or the JSON object that a success prints, or a function of the command.
    A list has one reply for each call in turn, and its last is then repeated. `otherwise` is for all other commands.
    """

    def __init__(self, replies=(), /, *, environment=(), otherwise=None, file_text=None, **by_program):
        self.host = "front"
        self.user = "bob"
        self.environment = dict(environment)
        self.replies = {**dict(replies), **by_program}
        self.commands = []
        self._otherwise = otherwise
        self._file_text = file_text  # of every file; with None, real files are read

    @property
    def calls(self):
        return [list(command.argv) for command in self.commands]

    def last_environment(self):
        """What the last command would have seen."""
        merged = {**self.environment, **self.commands[-1].env}
        return {name: value for name, value in merged.items() if value is not None}

    async def execute(self, command):
        self.commands.append(command)
        reply = self._reply_for(command)
        if isinstance(reply, list):
            reply = reply.pop(0) if len(reply) > 1 else reply[0]
        if callable(reply):
            reply = reply(command)
        if isinstance(reply, CommandResult):
            return reply
        return CommandResult(0, reply if isinstance(reply, str) else json.dumps(reply), "")

    def _reply_for(self, command):
        if command.argv[0] in self.replies:
            return self.replies[command.argv[0]]
        for words, reply in self.replies.items():
            if words in " ".join(command.argv):
                return reply
        assert self._otherwise, f"no reply is scripted for {command.argv}"
        return self._otherwise

    async def read(self, paths, most_bytes=0):
        if self._file_text is not None:
            return dict.fromkeys(paths, self._file_text)
        return {path: Path(path).read_text() for path in paths if Path(path).is_file()}

    async def fetch(self, url, timeout_s=60):
        """Tests give only the addresses of their own servers."""
        try:
            with urllib.request.urlopen(url, timeout=timeout_s) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()


def really_run(command):
    """A reply that runs the command on this machine."""
    done = subprocess.run(command.argv, input=command.stdin, capture_output=True, text=True, cwd=command.folder)
    return CommandResult(done.returncode, done.stdout, done.stderr)


def submit_command(scheduler, submission):
    """What the scheduler would run to submit it."""
    return asyncio.run(recording.submit_command(scheduler, submission))
