"""OAR's replies, and a front end that gives them."""

import asyncio
import os

from benchyard.providers.base import JobRequest, Submission
from benchyard.providers.front_end import CommandResult
from benchyard.providers.oar.scheduler import Oar
from support.front_ends import ScriptedFrontEnd, really_run
from support.sites import site_of

# 2026-12-25 05:21:57 UTC, 100 s into the recorded job 13.
NOW = 1798176117
ACCEPTED = CommandResult(0, "OAR_JOB_ID=7\n", "")
NOT_ENOUGH = CommandResult(8, "OAR_JOB_ID=-5\n", "There are not enough resources for your request\n")


def oar_front(now=NOW, zone="+0000\n", **replies):
    """Its clock shows `now`. Programs that are not OAR's, such as the fake Kadeploy, really run."""
    always = {"date '+%s": f"{now} {zone}", "oardel": ""}
    return ScriptedFrontEnd(always, environment=os.environ, otherwise=really_run, **replies)


def submitted(front, option):
    """The value of an option in each oarsub."""
    return [value(argv, option) for argv in front.calls if argv[0] == "oarsub"]


def value(argv, option):
    return argv[argv.index(option) + 1] if option in argv else None


def oar(**settings):
    return Oar(site_of("oar", "g5k", **settings))


def submission(count=1, folder="/w", **request):
    return Submission("by-1", JobRequest(**request), "/w/a job.sh", folder, count)


def submit(front, scheduler=None, **request):
    return asyncio.run((scheduler or oar()).submit(front, submission(**request)))


def hosts(count, **changes):
    """What oarnodes says."""
    plain = {f"n{n}": {"network_address": f"n{n}", "state": "Alive"} for n in range(1, count + 1)}
    return {name: {**resource, **changes.get(name, {})} for name, resource in plain.items()}


def chart(*jobs):
    keys = ("network_address", "start_time", "walltime", "queue_name")
    listed = {str(id): {"state": "Running", **dict(zip(keys, job, strict=True))} for id, job in enumerate(jobs)}
    return {"resources": [], "jobs": listed}
