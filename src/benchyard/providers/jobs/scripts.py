"""What a batch job runs. Pure, so that `plan --scripts` shows just what `run` submits."""

import json
import shlex
from collections.abc import Collection
from dataclasses import dataclass

from benchyard.agent.protocol import layout
from benchyard.agent.protocol.job_config import JobConfig
from benchyard.agent.protocol.orders import PartRule
from benchyard.providers import registry
from benchyard.providers.base import Job, JobEnvironment, JobRequest, Submission
from benchyard.providers.jobs.shapes import JobShape
from benchyard.providers.settings import SchedulerSite
from benchyard.transport.python_start import start_python_in_job

# A packed job waits only for the runs that those just finished may release. A reservation would be hard to get again.
_IDLE_S = 5
_RESERVED_IDLE_S = 600
# The next job for the hosts of a pinned one may be waiting already.
_PINNED_IDLE_S = 1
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
    most_runs: int | None = None  # at a time in each job, where no controller will see to that

    @property
    def _environment(self) -> JobEnvironment:
        return registry.batch_scheduler(self.site).job_environment

    @property
    def folder(self) -> str:
        return layout.lease_folder(self.root, self.lease)

    @property
    def output(self) -> str:
        """The folder for what jobs print."""
        return f"{self.folder}/{layout.OUTPUT}"

    @property
    def entered_output(self) -> str:
        """The file for what a job runner on the front end prints."""
        return f"{self.output}/{_ENTERED_OUTPUT}"

    def path(self, shape: JobShape, name: str = layout.JOB_SCRIPT) -> str:
        return f"{layout.queue_folder(self.folder, shape.name)}/{name}"

    def submission(self, name: str, shape: JobShape, count: int, throttle: int) -> Submission:
        return Submission(name, shape.request, self.path(shape), self.output, count, throttle, self.campaign)

    def to_submit(self, shape: JobShape, request: JobRequest | None = None) -> dict[str, str]:
        """The files of a new job, by name. `request` is what will be asked for, if that is not the shape's own."""
        if self.site.makes_hosts:
            return {}
        if self.site.deploys:
            # It runs on the front end, and only holds the nodes. They are entered one by one.
            until = "true" if self.site.settings.keep else f"[ -d {shlex.quote(self.folder)} ]"
            return {layout.JOB_SCRIPT: f"#!/bin/sh\nwhile {until}; do sleep 5; done\n"}
        environment = self._environment
        arguments = " ".join(f'"{word}"' for word in (environment.id, environment.hosts, environment.cpus))
        config = self._config(shape, (request or shape.request).walltime_s)
        config["launcher"] = list(environment.launcher)
        if self.most_runs:
            config["most_runs"] = self.most_runs
        config["keep"] = self.site.settings.keep
        script = self._script(self.path(shape, layout.JOB_CONFIG), arguments)
        return {layout.JOB_SCRIPT: script, layout.JOB_CONFIG: _as_json(config)}

    def to_enter(self, shape: JobShape, job: Job, launchers: dict[str, list[str]]) -> dict[str, str]:
        """The files for a job that runs already. A host with no launcher is the one that we are on."""
        config = self._config(shape, job.left_s)
        config["launchers"] = launchers
        # What plain ssh starts is outside the job, so MPI cannot use the scheduler's launcher from there.
        if any(launcher[:1] == ["ssh"] for launcher in launchers.values()):
            config["variables"] = {}
        script = self._script(self.path(shape, _ENTERED_CONFIG), shlex.join([job.id, " ".join(job.hosts), ""]))
        return {ENTERED_SCRIPT: script, _ENTERED_CONFIG: _as_json(config)}

    def _start_agent(self, path: str, role: str) -> str:
        program = shlex.join([f"{self.folder}/{layout.PROGRAM}", path, role])
        return start_python_in_job(self.site.python, f'{_PYTHON_OPTIONS} {program} "$@"')

    def _script(self, config_path: str, arguments: str) -> str:
        return (
            "#!/bin/sh\n"
            "# Takes runs from the orders beside this script. The arguments are the job's id, hosts and CPUs.\n"
            f'set -- {arguments} "$@"\n{self._start_agent(config_path, "job-runner")}'
        )

    def _config(self, shape: JobShape, walltime_s: float | None) -> JobConfig:
        site = self.site
        request = shape.request
        idle_s = _PINNED_IDLE_S if request.hosts else _IDLE_S
        return {
            "root": self.root,
            "packed": site.packed,
            "reserved": site.reserves,
            "slots": shape.slots,
            "cpus": request.cpus if shape.slots and request.cpus else None,
            "whole": request.exclusive,
            "gpus": site.gpus,
            "gpu_count": request.gpus,
            "memory_bytes": request.memory_bytes or None,
            "idle_s": _RESERVED_IDLE_S if site.reserves else min(idle_s, site.lost_after),
            "lost_after_s": site.lost_after,
            "secrets": sorted(self.secrets),
            "variables": dict(self._environment.variables),
            "part_rules": part_rules(self._environment),
            "gpu_count_variable": self._environment.gpu_count_variable,
            "mpi_helpers": list(self._environment.mpi_helpers),
            "first_line": self._start_agent(self.folder, "pipe-agent"),
            "keep": False,
            "walltime_s": walltime_s,
        }


def part_rules(environment: JobEnvironment) -> list[PartRule]:
    return [
        {
            "name": variable.name,
            "value": variable.value,
            "source": variable.source or variable.name,
            "when": variable.when,
            "wraps": list(variable.wraps or ()),
        }
        for variable in environment.part_variables
    ]


def _as_json(config: JobConfig) -> str:
    return json.dumps(config, indent=1) + "\n"
