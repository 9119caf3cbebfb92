"""What a batch job runs. Pure, so that `plan --scripts` shows just what `run` submits."""

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchyard.agent.protocol import folders, order_queue, wire
from benchyard.providers import registry
from benchyard.providers.base import Job, JobEnvironment, JobRequest, Submission
from benchyard.providers.jobs.shapes import JobShape
from benchyard.providers.settings import SchedulerSite
from benchyard.transport.python_start import start_python

# A packed job waits only for the runs that those just finished may release. A reservation would be hard to get again.
_IDLE_S = 5
_RESERVED_IDLE_S = 600
_PYTHON_OPTIONS = "-I -S -X utf8"
# The files of a job runner that is started on the front end, for a job that runs already.
ENTERED_SCRIPT = "entered.sh"
_ENTERED_CONFIG = "entered.json"
_ENTERED_OUTPUT = "entered"


def prefix(lease: str) -> str:
    """How the names of all of a lease's jobs begin."""
    return f"benchyard-{lease}-"


@dataclass(frozen=True)
class JobScripts:
    """The paths and the texts of the files that a lease's jobs start from."""

    site: SchedulerSite
    campaign: str
    root: str
    lease: str
    secrets: Collection[str] = ()  # their names

    @property
    def _environment(self) -> JobEnvironment:
        return registry.batch_scheduler(self.site).job_environment

    @property
    def folder(self) -> str:
        return folders.of_lease(self.root, self.lease)

    @property
    def output(self) -> str:
        """The folder for what jobs print."""
        return f"{self.folder}/{order_queue.OUTPUT}"

    @property
    def entered_output(self) -> str:
        """The file for what a job runner on the front end prints."""
        return f"{self.output}/{_ENTERED_OUTPUT}"

    def path(self, shape: JobShape, name: str = order_queue.SCRIPT) -> str:
        return f"{self.folder}/{order_queue.LANES}/{shape.name}/{name}"

    def submission(self, name: str, shape: JobShape, count: int, throttle: int) -> Submission:
        return Submission(name, shape.request, self.path(shape), self.output, count, throttle, self.campaign)

    def to_submit(self, shape: JobShape, request: JobRequest | None = None) -> dict[str, str]:
        """The files of a new job, by name. `request` is what will be asked for, if that is not the shape's own."""
        if self.site.makes_hosts:
            return {}
        if self.site.deploys:
            # It runs on the front end, and only holds the nodes. They are entered one by one.
            until = "true" if self.site.settings.keep else f"[ -d {shlex.quote(self.folder)} ]"
            return {order_queue.SCRIPT: f"#!/bin/sh\nwhile {until}; do sleep 5; done\n"}
        environment = self._environment
        arguments = " ".join(f'"{word}"' for word in (environment.id, environment.hosts, environment.cpus))
        walltime_s = (request or shape.request).walltime_s
        return {
            order_queue.SCRIPT: self._script(self.path(shape, order_queue.TERMS), arguments),
            order_queue.TERMS: self._config(
                shape, launcher=environment.launcher, keep=self.site.settings.keep, walltime_s=walltime_s
            ),
        }

    def to_enter(self, shape: JobShape, job: Job, launchers: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """The files for a job that runs already. A host with no launcher is the one that we are on."""
        # What plain ssh starts is outside the job, so MPI cannot use the scheduler's launcher from there.
        is_outside = any(launcher and launcher[0] == "ssh" for launcher in launchers.values())
        variables = {} if is_outside else dict(self._environment.variables)
        config = self._config(shape, launchers=launchers, variables=variables, keep=False, walltime_s=job.left_s)
        script = self._script(self.path(shape, _ENTERED_CONFIG), shlex.join([job.id, " ".join(job.hosts), ""]))
        return {ENTERED_SCRIPT: script, _ENTERED_CONFIG: config}

    def _start_agent(self, path: str, role: str) -> str:
        program = shlex.join([f"{self.folder}/{wire.PROGRAM}", path, role])
        return start_python(self.site.python, f'{_PYTHON_OPTIONS} {program} "$@"')

    def _script(self, config_path: str, arguments: str) -> str:
        return (
            "#!/bin/sh\n"
            "# Takes runs from the orders beside this script. The arguments are the job's id, hosts and CPUs.\n"
            f"set -- {arguments}\n{self._start_agent(config_path, 'job-runner')}"
        )

    def _config(self, shape: JobShape, **own: Any) -> str:
        site = self.site
        request = shape.request
        config = {
            "root": self.root,
            "packed": site.packed,
            "reserved": site.reserves,
            "slots": shape.slots,
            "cpus": request.cpus if shape.slots and request.cpus else None,
            "whole": request.exclusive,
            "gpus": site.gpus,
            "gpu_count": request.gpus,
            "memory_bytes": request.memory_bytes or None,
            "idle_s": _RESERVED_IDLE_S if site.reserves else min(_IDLE_S, site.lost_after),
            "lost_after_s": site.lost_after,
            "secrets": sorted(self.secrets),
            "variables": dict(self._environment.variables),
            "first_line": self._start_agent(self.folder, "pipe-agent"),
        }
        return json.dumps(config | own, indent=1) + "\n"
