"""Reaches into jobs that run: starts a job runner for one that has none, and brings secrets to one that lacks them."""

import json
import logging
import os
import shlex
from collections.abc import Iterable, Mapping

from benchyard.agent.protocol import requests
from benchyard.providers import abilities
from benchyard.providers.base import Job, SubmitRejectedError
from benchyard.providers.jobs.client import JobClient
from benchyard.providers.jobs.scripts import ENTERED_SCRIPT, JobScripts
from benchyard.providers.jobs.shapes import JobShape
from benchyard.providers.jobs.tracker import TrackedJob
from benchyard.providers.settings import CURRENT_JOB
from benchyard.runtime.executors.queue.order_queues import OrderQueues
from benchyard.runtime.executors.queue.runner_logs import RunnerLog
from benchyard.text.units import counted, roughly

log = logging.getLogger("benchyard")

_START_WITHIN_S = 30.0  # for a runner on the front end to write its first line
_OUTPUT_BYTES = 500  # of what it printed, to show if it does not


class JobEntry:
    """Enters a lease's jobs from the front end."""

    def __init__(self, client: JobClient, scripts: JobScripts, queues: OrderQueues, secrets: Mapping[str, str]) -> None:
        self._client = client
        self._tracker = client.tracker
        self._front = client.front
        self._scripts = scripts
        self._site = scripts.site
        self._queues = queues
        self._secrets = secrets
        self._runner_launched_at: float | None = None  # while its first line is awaited

    async def start_runner(self, shape: JobShape) -> None:
        """Start a job runner here on the front end, if the user's job or a kept one has none."""
        vacant = next((tracked for tracked in self._tracker.jobs.values() if self._is_vacant(tracked)), None)
        if not vacant:
            self._runner_launched_at = None
        elif self._runner_launched_at is None:
            self._runner_launched_at = self._tracker.now
            await self._launch(shape, vacant.job)
        elif self._tracker.now - self._runner_launched_at > min(self._site.lost_after, _START_WITHIN_S):
            output = self._scripts.entered_output
            printed = (await self._front.read([output], _OUTPUT_BYTES)).get(output, "").strip()
            raise SubmitRejectedError(f"cannot work in job {vacant.job.id}: {printed or 'nothing has answered'}")

    def runner_started(self) -> None:
        self._runner_launched_at = None

    def _is_vacant(self, tracked: TrackedJob) -> bool:
        """Whether a running job needs a job runner from us. One that we submitted starts its first by itself."""
        if tracked.job.state != "running" or tracked.cancelled or tracked.unsettled or not tracked.takes_work:
            return False
        return tracked.has_started or bool(self._client.attached)

    async def _launch(self, shape: JobShape, job: Job) -> None:
        scripts = self._scripts
        launchers = {host: [] if self._is_this_host(host) else self._words_to_enter(job, host) for host in job.hosts}
        await self._queues.write_files(shape, scripts.to_enter(shape, job, launchers))
        await self._front.relay.ask(
            requests.start_job_runner,
            script=scripts.path(shape, ENTERED_SCRIPT),
            output=scripts.entered_output,
            secrets=self._secrets,
        )
        left = f", with {roughly(job.left_s)} left" if job.left_s else ""
        log.info(f"{self._site.label}: working in job {job.id} on {counted(len(job.hosts), 'host')}{left}.")

    def _is_this_host(self, host: str) -> bool:
        """Whether benchyard itself runs inside the job, on this host of it."""
        in_job = self._site.settings.job == CURRENT_JOB
        return in_job and host.partition(".")[0] == os.uname().nodename.partition(".")[0]

    def _words_to_enter(self, job: Job, host: str) -> list[str]:
        scheduler = abilities.require(self._client.scheduler, abilities.Enterable)
        return list(scheduler.enter(job, host, self._front.environment))

    async def bring_secrets(self, runner_logs: Iterable[RunnerLog]) -> None:
        """For jobs that did not inherit them. They go through pipes alone."""
        if not self._secrets:
            return
        for runner_log in list(runner_logs):
            wanted = runner_log.wants_secrets
            runner_log.wants_secrets = None
            tracked = self._tracker.jobs.get(runner_log.job_id)
            if wanted and tracked:
                pipe = shlex.quote(wanted.pipe)
                text = shlex.quote(json.dumps(self._secrets))
                argv = [*self._words_to_enter(tracked.job, wanted.hosts[0]), "sh"]
                # Opened for reading too, or `sh` would wait for ever at the pipe of a job that has been killed.
                await self._front.run(argv, stdin=f"[ -p {pipe} ] && printf '%s\\n' {text} 1<>{pipe}\n")
