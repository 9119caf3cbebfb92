"""The common part of schedulers that are driven by commands such as qsub, qstat and qdel."""

import abc
import re
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from benchyard.errors import SiteError
from benchyard.providers.base import BatchScheduler, Job, S_co, SchedulerUnreachableError, State, Submission
from benchyard.providers.front_end import Command, CommandResult, FrontEnd

# Regular expressions for a scheduler's words, each with the error that those mean. The first that is found decides.
ErrorPatterns = Mapping[str, type[SiteError]]


def error_type(patterns: ErrorPatterns, text: str) -> type[SiteError] | None:
    for pattern, error in patterns.items():
        if re.search(pattern, text):
            return error
    return None


def state_of(states: Mapping[str, State], word: str) -> State:
    """A word that is not in the table is taken for a wait: that is safer than to give up a job that still exists."""
    return states.get(word, "waiting")


class CommandScheduler(BatchScheduler[S_co]):
    """Implements `submit`, `poll` and `cancel`, given the commands and how to read their answers."""

    # The scheduler's words for the state of a job.
    states: ClassVar[Mapping[str, State]] = {}
    # What the words of a failed submit command mean. With any other words, the jobs may have gone through.
    refusals: ClassVar[ErrorPatterns] = {}

    @abc.abstractmethod
    def submit_command(self, front: FrontEnd, submission: Submission) -> Command:
        """It gets the submission's secrets, in its environment, from `submit`."""

    @abc.abstractmethod
    def submitted_ids(self, submission: Submission, result: CommandResult) -> list[str]:
        """The ids in the submit command's answer. Empty if it names no job."""

    @abc.abstractmethod
    async def list_jobs(self, front: FrontEnd, prefix: str) -> list[Job]:
        """The user's jobs that are not over, and ended ones that come for free. Other names than `prefix`'s may be."""

    @abc.abstractmethod
    def cancel_command(self, front: FrontEnd, ids: Collection[str]) -> Command | None:
        """None if none of these ids, of which there is at least one, can be a job's."""

    async def look_up(self, front: FrontEnd, ids: Collection[str]) -> list[Job]:
        """These jobs, of which there is at least one, however long ago they ended. Unknown ones are left out.

        Override it to ask the scheduler's accounting. Otherwise a job that has left the queue is judged by its own log.
        """
        return [job for job in await self.list_jobs(front, "") if job.id in ids]

    def refusal(self, result: CommandResult) -> type[SiteError]:
        """What it means that the submit command gave no id."""
        if not result.has_failed:
            return SchedulerUnreachableError
        return error_type(self.refusals, f"{result.stdout}\n{result.stderr}") or SchedulerUnreachableError

    def has_cancelled(self, result: CommandResult) -> bool:
        """Whether the cancel command has done its work. Override it if that fails for a job that is over."""
        return result.code == 0

    def quote(self, program: str, result: CommandResult) -> str:
        """The message of an error, in the program's own words."""
        return f"{program}: {result.words}"

    def state_of(self, word: str) -> State:
        return state_of(self.states, word)

    async def query(self, front: FrontEnd, argv: Sequence[str]) -> str:
        """What a command prints. Its failure is no answer, and never an empty one."""
        result = await front.run(argv)
        if result.code != 0:
            raise SchedulerUnreachableError(self.quote(argv[0], result))
        return result.stdout

    async def submit(self, front: FrontEnd, submission: Submission) -> list[str]:
        command = self.submit_command(front, submission)
        result = await front.execute(command.with_env(submission.secrets))
        if ids := self.submitted_ids(submission, result):
            return ids
        raise self.refusal(result)(self.quote(command.argv[0], result))

    async def poll(self, front: FrontEnd, prefix: str | None, known: Collection[str] = ()) -> list[Job]:
        jobs = []
        if prefix is not None:
            jobs = [job for job in await self.list_jobs(front, prefix) if job.name.startswith(prefix)]
        listed = {job.id for job in jobs}
        if missing := [job_id for job_id in known if job_id not in listed]:
            jobs += await self.look_up(front, missing)
        return jobs

    async def cancel(self, front: FrontEnd, ids: Collection[str]) -> None:
        command = self.cancel_command(front, ids) if ids else None
        if command is None:
            return
        result = await front.execute(command)
        if not self.has_cancelled(result):
            raise SchedulerUnreachableError(self.quote(command.argv[0], result))
