"""The job that stands in for one of a trace: it holds its resources, and notes when and where."""

import re
import shlex
from typing import NamedTuple

from benchyard.campaign.sites import Site
from benchyard.providers.base import JobEnvironment, JobRequest
from benchyard.traces.model import TraceJob, Unit

SCRIPT = "job.sh"
# A time limit also covers the scheduler's own work in starting the job.
_MARGIN_S = 60
# Only one job can make the file, so a twin from a submission that was in doubt leaves at once.
_TEXT = """\
#!/bin/sh
# Stands in for a job of a trace. The arguments are its name and how many seconds it lasts.
start=$(date +%s.%N) notes={folder}/$1.notes
sleep "$2" &
sleeper=$!
trap 'echo "killed $(date +%s.%N)" >>"$notes"; kill $sleeper; exit 143' HUP INT TERM USR2 XCPU
set -C
echo "start $start {id}" >"$notes" || {{ kill $sleeper; exit 1; }}
echo "hosts {shares}" >>"$notes"
wait $sleeper && word=done || word=killed
echo "$word $(date +%s.%N)" >>"$notes"
[ $word = done ]
"""


class Notes(NamedTuple):
    """Times are since 1970, by the clock of the job's first host."""

    id: str
    start: float
    shares: dict[str, int]
    end: float | None
    done: bool


def script(folder: str, inside: JobEnvironment) -> str:
    return _TEXT.format(folder=shlex.quote(folder), id=inside.id, shares=inside.shares)


def notes(text: str) -> Notes | None:
    # A `date` that knows no %N leaves whole seconds.
    start = re.search(r"^start (\d+\.\d*)\S* (\S+)\n", text, re.M)
    if not start:
        return None
    hosts = re.search(r"^hosts (.*)\n", text, re.M)
    shares = {host: int(count) for host, count in re.findall(r"(\S+) ([1-9]\d*)", hosts[1] if hosts else "")}
    end = re.search(r"^(done|killed) (\d+\.\d*)\S*\n", text, re.M)
    return Notes(start[2], float(start[1]), shares, float(end[2]) if end else None, bool(end and end[1] == "done"))


def request(site: Site, job: TraceJob | None = None, unit: Unit = "cpu", speedup: float = 1) -> JobRequest:
    """With no job, only the site's part."""
    return JobRequest(
        nodes=0,
        cpus=job.size if job else 1,
        gpus=job.size if job and unit == "gpu" else 0,
        queue=site.queue,
        account=site.account,
        walltime_s=max(job.walltime_s or 0, job.duration_s) / speedup + _MARGIN_S if job else None,
        options=tuple(site.options),
    )
