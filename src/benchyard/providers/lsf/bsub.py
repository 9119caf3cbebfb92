"""The options and the environment of a `bsub`."""

import math
import re
import shlex
from collections.abc import Mapping

from benchyard.providers.base import JobRequest, Submission, refuse_options, refuse_own_dependency, refuse_own_hosts

# These hide bsub's reply, make it wait for the job, or drop the job's report.
_PREFERENCES = ("BSUB_QUIET", "BSUB_QUIET2", "BSUB_STDERR", "BSUB_BLOCK", "LSB_JOB_REPORT_MAIL")
# Not all of LSB_*, which also has the user's default queue and project.
_OF_A_JOB = re.compile(
    r"LSB_(JOB[A-Z]\w*|BATCH_JID|(MCPU_)?HOSTS|DJOB_\w+|QUEUE|(OUTPUT|ERROR)FILE|(AFFINITY|RANK)_HOSTFILE|BIND_\w+"
    r"|MAX_NUM_PROCESSORS|INTERACTIVE)|LS_(JOBPID|SUBCWD)"
)


def argv(submission: Submission) -> list[str]:
    request = submission.request
    refuse_options(request, r"-J|-K|-I[a-zA-Z]*")
    refuse_own_hosts(request, "-m|-hostfile")
    name = submission.name
    if submission.count > 1:
        name += f"[1-{submission.count}]"
        if 0 < submission.throttle < submission.count:
            name += f"%{submission.throttle}"
    # LSF has no escape for %, and passes the path to sites' shell scripts. A bare name is in bsub's own folder.
    output = "%J.%I.out"
    if re.fullmatch(r"[\w/.+-]+", submission.folder):
        output = f"{submission.folder}/{output}"
    # A site can give jobs another folder to start in, and a host that lacks this one falls back on /tmp.
    script = f"cd {shlex.quote(submission.folder)} && {shlex.join([submission.script, *submission.arguments])}"
    words = ["bsub", "-J", name, "-o", output, "-rn", *_dependency(submission), *_resources(request)]
    return [*words, *request.options, script]


def _dependency(submission: Submission) -> list[str]:
    """An array's number stands for all its elements."""
    if not submission.after:
        return []
    refuse_own_dependency(submission.request, "-w")
    numbers = dict.fromkeys(earlier.partition("[")[0] for earlier in submission.after)
    return ["-w", " && ".join(f"ended({number})" for number in numbers)]


def removed_variables(environment: Mapping[str, str]) -> dict[str, str | None]:
    """The user's preferences that would get in our way, and what describes a job that we run in."""
    return dict.fromkeys([*_PREFERENCES, *filter(_OF_A_JOB.fullmatch, environment)])


def _resources(request: JobRequest) -> list[str]:
    slots_per_host = max(request.cpus, request.ranks, 1)
    most_hosts = max(request.nodes, request.most_nodes)
    megabytes = math.ceil(request.memory_bytes / (1 << 20))
    least_hosts = request.nodes or 1
    slots = str(least_hosts * slots_per_host)
    if most_hosts > request.nodes:
        slots += f",{most_hosts * slots_per_host}"
    words = ["-n", slots]
    if request.hosts:
        words += ["-m", " ".join(request.hosts)]  # `span` makes it take each of them
    if megabytes:
        # Some sites hold the sum over all hosts against the limit.
        words += ["-M", f"{megabytes * most_hosts}MB"]
    if requirement := _requirement(request, slots_per_host, most_hosts, megabytes):
        words += ["-R", requirement]
    if request.gpus and "-gpu" not in request.options:
        words += ["-gpu", f"num={request.gpus if request.nodes else '1/task'}:j_exclusive=yes"]
    if request.queue:
        words += ["-q", request.queue]
    if request.account:
        words += ["-P", request.account]
    if request.walltime_s:
        words += ["-W", str(math.ceil(request.walltime_s / 60))]
    if request.exclusive:
        words.append("-x")
    return words


def _requirement(request: JobRequest, slots_per_host: int, most_hosts: int, megabytes: int) -> str:
    sections = []
    # LSF refuses a second span.
    if most_hosts * slots_per_host > 1 and not any("span[" in option for option in request.options):
        sections.append("span[hosts=1]" if most_hosts == 1 else f"span[ptile={slots_per_host}]")
    reserved = []
    if megabytes:
        # Sites differ on the unit of a bare number, and on whether memory is reserved for each slot.
        reserved.append(f"mem={megabytes}MB/host" if slots_per_host > 1 else f"mem={megabytes}MB")
    reserved += [f"{name}={count}" for name, count in request.licences]
    if reserved:
        sections.append(f"rusage[{':'.join(reserved)}]")
    return " ".join(sections)
