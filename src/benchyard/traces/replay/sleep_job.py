"""The real job that plays one of a trace: it holds its resources while it sleeps, and notes when and where."""

import dataclasses
import re
import shlex
from typing import NamedTuple

from benchyard.providers.base import JobEnvironment, JobRequest
from benchyard.providers.settings import SchedulerSite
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
wait $sleeper && ending=done || ending=killed
echo "$ending $(date +%s.%N)" >>"$notes"
[ $ending = done ]
"""
# A `date` that knows no %N leaves whole seconds, and letters after the point.
_START = re.compile(r"^start (?P<epoch>\d+\.\d*)\S* (?P<id>\S+)\n", re.MULTILINE)
_HOSTS = re.compile(r"^hosts (.*)\n", re.MULTILINE)
_END = re.compile(r"^(?P<ending>done|killed) (?P<epoch>\d+\.\d*)\S*\n", re.MULTILINE)


class JobNotes(NamedTuple):
    """What a job has written about itself. Times are seconds since 1970, by the clock of its first host."""

    id: str
    start: float
    shares: dict[str, int]  # its processors, by host
    end: float | None
    done: bool  # it slept for its whole duration


def script(folder: str, environment: JobEnvironment) -> str:
    return _TEXT.format(folder=shlex.quote(folder), id=environment.id, shares=environment.shares)


def notes_path(folder: str, key: str) -> str:
    return f"{folder}/{key}.notes"


def parse_notes(text: str) -> JobNotes | None:
    """None until the first line is whole."""
    start = _START.search(text)
    if not start:
        return None
    shares = {}
    if hosts := _HOSTS.search(text):
        shares = {host: int(count) for host, count in re.findall(r"(\S+) ([1-9]\d*)", hosts[1])}
    end = _END.search(text)
    if not end:
        return JobNotes(start["id"], float(start["epoch"]), shares, end=None, done=False)
    return JobNotes(start["id"], float(start["epoch"]), shares, float(end["epoch"]), end["ending"] == "done")


def site_request(site: SchedulerSite) -> JobRequest:
    """What every job asks for: processors wherever they are free, in the site's queue."""
    settings = site.settings
    return JobRequest(nodes=0, cpus=1, queue=settings.queue, account=settings.account, options=settings.options)


def request(site: SchedulerSite, job: TraceJob, unit: Unit, speedup: float) -> JobRequest:
    return dataclasses.replace(
        site_request(site),
        cpus=job.size,
        gpus=job.size if unit == "gpu" else 0,
        walltime_s=max(job.walltime_s or 0, job.duration_s) / speedup + _MARGIN_S,
    )
