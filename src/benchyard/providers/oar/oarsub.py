"""The words of an `oarsub`, and what its answer means."""

import math
import re
import shlex
from collections.abc import Collection, Sequence

from benchyard.campaign.sites import Site
from benchyard.errors import SiteError
from benchyard.providers.base import (
    ArrayLimitError,
    JobRequest,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import CommandResult
from benchyard.providers.oar.oarstat import UNREACHABLE

# Relative to the job's folder, as OAR allows few characters in the name of an output file.
OUTPUT = "%jobid%.out"
_OURS = {
    ("-l", "--resource"): "OAR takes a second -l as an alternative. Use `nodes`, `walltime` and `resources`.",
    ("-n", "--name"): "jobs are found again by the names that benchyard gives them.",
    ("--array", "--array-param-file"): "benchyard makes the arrays itself.",
    ("-I", "--interactive"): "benchyard's jobs run a script.",
    ("-d", "--directory"): "benchyard chooses the folder of a job. Set the site's `root`.",
}
_NOISE = re.compile(
    r"Simple array job submission is used; |; .ERROR. Oarsub failed, please verify your request syntax."
)
_REFUSALS: tuple[tuple[str, type[SiteError]], ...] = (
    (r"""not enough resources|column ["']gpu["']""", TooBigError),
    (r"^(?=.*\barray)(?=.*(too (many|large|big)|more than|limit|maximum|exceed))", ArrayLimitError),
    (r"(more than \d+|too many|maximum number of)( [\w-]+){0,3} (jobs|reservations)", QueueFullError),
)


class TakenError(SubmitRejectedError):
    """An advance reservation was refused. `instead` is the date at which OAR says that it could run."""

    def __init__(self, message: str, instead: str | None) -> None:
        super().__init__(message)
        self.instead = instead


def split(options: Sequence[str], short: str, long: str) -> tuple[list[str], list[str]]:
    """The values of one option, and all other words."""
    values = []
    others = []
    words = iter(options)
    for word in words:
        if word in (short, long):
            values.append(next(words, ""))
        elif word.startswith((short, f"{long}=")):
            values.append(word.removeprefix(f"{long}=" if word.startswith("--") else short))
        else:
            others.append(word)
    return values, others


def types(site: Site, request: JobRequest) -> list[str]:
    ours = ["besteffort"] * site.besteffort + ["deploy"] * bool(site.deploy)
    return list(dict.fromkeys(ours + split(request.options, "-t", "--type")[0]))


def queue(site: Site, request: JobRequest) -> str:
    ours = "besteffort" if "besteffort" in types(site, request) else request.queue or "default"
    return [ours, *split(request.options, "-q", "--queue")[0]][-1]


def is_besteffort(site: Site, request: JobRequest) -> bool:
    return queue(site, request) == "besteffort" or "besteffort" in types(site, request)


def selection(site: Site, request: JobRequest) -> list[str]:
    """The SQL conditions that say which hosts the user means."""
    cluster = f"cluster='{site.cluster}'" if site.cluster else None
    return list(filter(None, [cluster, site.properties, *split(request.options, "-p", "--property")[0]]))


def wishes(site: Site, request: JobRequest) -> dict[str, int]:
    """The least values of properties that Grid'5000 has, and that another site may lack."""
    gpus = request.gpus if _whole(site, request) else 0
    found = {"memnode": math.ceil(request.memory_bytes / 2**20), "gpu_count": gpus}
    return {name: least for name, least in found.items() if least}


def no_host(site: Site, request: JobRequest) -> str:
    where = all_of(selection(site, request))
    which = f"No host that you may use has {where}" if where else "There is no host that you may use"
    return f"{which}. Check the site's `cluster`, `properties` and `queue`."


def all_of(conditions: Sequence[str]) -> str:
    return conditions[0] if len(conditions) == 1 else " AND ".join(f"({each})" for each in conditions)


def _whole(site: Site, request: JobRequest) -> bool:
    return request.exclusive or bool(site.deploy) or not (request.cpus or request.gpus)


def resources(site: Site, request: JobRequest) -> str:
    # A GPU comes with the cores that the site has tied to it. Asking for fewer would share it with other jobs.
    part = f"/gpu={request.gpus}" if request.gpus else f"/core={request.cpus}"
    text = f"host={request.nodes}" + part * (not _whole(site, request)) if request.nodes else part
    return text + "".join(f"+{{type={_quoted(name)}}}/resource_id={count}" for name, count in request.licences)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def command(site: Site, submission: Submission, date: str | None, lacking: Collection[str]) -> list[str]:
    """`lacking` are the properties that the site is known not to have."""
    request = submission.request
    check(submission)
    sizes = [f"{name}>={least}" for name, least in wishes(site, request).items() if name not in lacking]
    wanted = resources(site, request)
    where = all_of(selection(site, request) + sizes)
    if where and request.licences:
        # -p would apply to the licences too.
        wanted = f"{{{where}}}/{wanted}"
        where = ""
    if request.walltime_s:
        minutes, seconds = divmod(math.ceil(request.walltime_s), 60)
        wanted += f",walltime={minutes // 60}:{minutes % 60:02}:{seconds:02}"
    theirs = split(request.options, "-t", "--type")[0]
    pairs = [
        ("--name", submission.name),  # OAR 3 has no -n
        ("--array", str(submission.count) if submission.count > 1 else None),
        ("-d", submission.folder),
        ("-O", OUTPUT),
        ("-E", OUTPUT),
        ("-l", wanted),
        ("-p", where),
        ("-q", request.queue),
        ("--project", request.account),
        ("-r", date),
        *(("-t", kind) for kind in types(site, request) if kind not in theirs),
    ]
    words = [word for option, value in pairs if value for word in (option, value)]
    program = shlex.join(["exec", submission.script, *submission.arguments])
    return ["oarsub", *words, *split(request.options, "-p", "--property")[1], program]


def check(submission: Submission) -> None:
    for (short, long), why in _OURS.items():
        if split(submission.request.options, short, long)[0]:
            raise SubmitRejectedError(f"`options` cannot have {short}: {why}")
    # OAR accepts these, and pastes them into Perl and shell programs on the node, which it then marks as Suspected.
    for key, text, bad in (("root", submission.folder, "'\\\n\"$`"), ("account", submission.request.account, "'\\\n")):
        for character in (each for each in bad if each in (text or "")):
            raise SubmitRejectedError(f"OAR cannot start a job with {character!r} in {text}. Choose another `{key}`.")


def ids(done: CommandResult) -> list[str]:
    """The jobs that were made, even if they were then refused. A negative id is an error's number."""
    return re.findall(r"^OAR_JOB_ID= ?([1-9]\d*)\s*$", done.stdout, re.M)


def missing(done: CommandResult) -> str | None:
    """The property that the database does not know."""
    found = re.search(r"""column "(\w+)" does not exist|Unknown column '(\w+)'""", done.stderr + done.stdout)
    return found and (found[1] or found[2])


def refusal(done: CommandResult, count: int) -> SiteError | None:
    said = f"{done.stdout}\n{done.stderr}"
    if found := re.search(r"^.*(not valid --> KO|reservation is REJECTED).*", said, re.M):
        instead = re.search(r"could run at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", said)
        return TakenError(f"oarsub: {found[0].strip('# ')}", instead and instead[1])
    if done.code == 0 and len(ids(done)) == count:
        return None
    message = "oarsub: " + _NOISE.sub("", done.words)
    # Where it cannot reach the server it says "Job is killed", but the job is in the database, and will run.
    if done.code is None or done.code < 0 or UNREACHABLE.search(said):
        return SchedulerUnreachableError(message)
    for pattern, kind in _REFUSALS:
        if re.search(pattern, message, re.I):
            return kind(message)
    return (
        SchedulerUnreachableError(message)
        if done.code == 0 and "OAR_JOB_ID=-" not in said
        else SubmitRejectedError(message)
    )
