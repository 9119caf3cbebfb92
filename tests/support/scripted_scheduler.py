"""A scheduler in memory, whose jobs do only what a test tells them to."""

import asyncio
import dataclasses

from benchyard.providers.abilities import Arrays, Attachable
from benchyard.providers.base import BatchScheduler, Job, JobEnvironment, SchedulerUnreachableError


class ScriptedScheduler(BatchScheduler, Arrays, Attachable):
    """Jobs are numbered from 1, and wait until `set` changes them."""

    job_environment = JobEnvironment("$ID", "$HOSTS", "", ("launch", "{host}"))

    def __init__(self, site):
        super().__init__(site)
        self.jobs = {}  # those that it knows
        self.submissions = []  # all that were tried
        self.cancelled = []
        self.polled_at = []
        self.is_down = False
        self.refusals = []  # errors for the next submissions, which then queue nothing
        self.lost_answers = 0  # how many of the next submissions go through without an answer
        self.submit_s = 0.0  # how long a submission takes to be answered
        self.poll_s = 0.0  # how old the answer to a poll is when it comes
        self.obeys_cancel = True
        self._last_id = 0

    def add(self, name, state="waiting", **fields):
        self._last_id += 1
        job_id = str(self._last_id)
        self.jobs[job_id] = Job(job_id, name, state, **fields)
        return job_id

    def set(self, job_id, state, **fields):
        self.jobs[job_id] = dataclasses.replace(self.jobs[job_id], state=state, **fields)

    def live(self):
        return [job.id for job in self.jobs.values() if job.state != "ended"]

    def _answer(self):
        if self.is_down:
            raise SchedulerUnreachableError("it is down")

    async def submit(self, front, submission):
        if front and front.is_recording:  # for the journal
            await front.run(["submit", submission.name])
            return []
        self._answer()
        self.submissions.append(submission)
        if self.refusals:
            raise self.refusals.pop(0)
        ids = [self.add(submission.name) for _ in range(submission.count)]
        await asyncio.sleep(self.submit_s)
        if self.lost_answers:
            self.lost_answers -= 1
            raise SchedulerUnreachableError("it timed out")
        return ids

    async def poll(self, front, prefix, known=()):
        self.polled_at.append(asyncio.get_running_loop().time())
        self._answer()
        listed = {job_id for job_id in self.live() if prefix is not None and self.jobs[job_id].name.startswith(prefix)}
        found = [job for job in self.jobs.values() if job.id in listed or job.id in known]
        await asyncio.sleep(self.poll_s)
        return found

    async def cancel(self, front, ids):
        self._answer()
        self.cancelled += ids
        for job_id in set(ids).intersection(self.live()):
            if self.obeys_cancel:
                self.set(job_id, "ended", verdict="cancelled")

    def can_throttle(self):
        return True

    def enter(self, job, host, environment):
        return ["enter", job.id, host]

    def current_job(self, environment):
        return None
