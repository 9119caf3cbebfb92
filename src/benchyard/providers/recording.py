"""Learning what a scheduler would run, by giving it a front end that records commands and runs none.

This serves `plan --scripts`, the journal's record of a submission, and the commands that cancel a job if we die.
"""

import dataclasses
from collections.abc import Collection, Mapping

from benchyard.errors import SiteError
from benchyard.providers.base import Scheduler, Submission
from benchyard.providers.front_end import Command, CommandResult, FrontEnd


class RecordingFrontEnd(FrontEnd):
    """A front end on which every command succeeds and prints nothing, and which has no files and no network."""

    is_recording = True

    def __init__(self, user: str = "", environment: Mapping[str, str] | None = None) -> None:
        self.host = ""
        self.user = user
        self.environment = dict(environment or {})
        self.commands: list[Command] = []

    async def execute(self, command: Command) -> CommandResult:
        self.commands.append(command)
        return CommandResult(0, "", "")

    async def read(self, paths: Collection[str], most_bytes: int = 0) -> dict[str, str]:
        return {}

    async def fetch(self, url: str, timeout_s: float = 0) -> tuple[int, str]:
        return 0, "nothing is fetched while commands are recorded"


async def submit_command(scheduler: Scheduler, submission: Submission) -> Command:
    """The last command that `submit` would run. Raises SubmitRejectedError if it would refuse before running any."""
    front = RecordingFrontEnd()
    try:
        await scheduler.submit(front, dataclasses.replace(submission, secrets={}))
    except Exception:
        # Whatever it makes of the empty answer to a command is of no interest.
        if not front.commands:
            raise
    if not front.commands:
        raise SiteError(f"the provider {scheduler.site.provider} runs no command to submit a job. Tell its authors.")
    return front.commands[-1]


async def cancel_commands(scheduler: Scheduler, front: FrontEnd, ids: Collection[str]) -> list[Command]:
    """What `cancel` would run on this front end."""
    recorder = RecordingFrontEnd(front.user, front.environment)
    await scheduler.cancel(recorder, ids)
    return recorder.commands
