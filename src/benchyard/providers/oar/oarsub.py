"""The words of an `oarsub`, and what its answer means."""

import math
import re
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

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
from benchyard.providers.commands import ErrorPatterns, error_type
from benchyard.providers.front_end import CommandResult
from benchyard.providers.oar.oarstat import UNREACHABLE
from benchyard.providers.oar.settings import OarSettings

# Relative to the job's folder, as OAR allows few characters in the name of an output file.
_OUTPUT = "%jobid%.out"
# The options that a user may not give, by their two spellings, and why.
_OUR_OPTIONS = {
    ("-l", "--resource"): "OAR takes a second -l as an alternative. Use `nodes`, `walltime` and `resources`.",
    ("-n", "--name"): "jobs are found again by the names that benchyard gives them.",
    ("--array", "--array-param-file"): "benchyard makes the arrays itself.",
    ("-I", "--interactive"): "benchyard's jobs run a script.",
    ("-d", "--directory"): "benchyard chooses the folder of a job. Set the site's `root`.",
}
_NOISE = re.compile(
    r"Simple array job submission is used; |; .ERROR. Oarsub failed, please verify your request syntax."
)
_REFUSALS: ErrorPatterns = {
    r"""(?i)not enough resources|column ["']gpu["']""": TooBigError,
    r"(?i)^(?=.*\barray)(?=.*(too (many|large|big)|more than|limit|maximum|exceed))": ArrayLimitError,
    r"(?i)(more than \d+|too many|maximum number of)( [\w-]+){0,3} (jobs|reservations)": QueueFullError,
}


class SlotTakenError(SubmitRejectedError):
    """An advance reservation was refused."""

    def __init__(self, message: str, offered_date: str | None) -> None:
        super().__init__(message)
        self.offered_date = offered_date  # when OAR says that it could run


class _SplitOptions(NamedTuple):
    """The user's options, with one of them taken out."""

    values: list[str]  # of one option
    others: list[str]  # all other words


def _split(options: Sequence[str], short: str, long: str) -> _SplitOptions:
    split = _SplitOptions([], [])
    words = iter(options)
    for word in words:
        if word in (short, long):
            split.values.append(next(words, ""))
        elif word.startswith((short, f"{long}=")):
            split.values.append(word.removeprefix(f"{long}=" if word.startswith("--") else short))
        else:
            split.others.append(word)
    return split


def types(settings: OarSettings, request: JobRequest) -> list[str]:
    """The job's types: ours, and those in the user's options."""
    ours = []
    if settings.besteffort:
        ours.append("besteffort")
    if settings.deploy:
        ours.append("deploy")
    return list(dict.fromkeys(ours + _split(request.options, "-t", "--type").values))


def queue(settings: OarSettings, request: JobRequest) -> str:
    if in_options := _split(request.options, "-q", "--queue").values:
        return in_options[-1]
    if "besteffort" in types(settings, request):
        return "besteffort"
    return request.queue or "default"


def is_besteffort(settings: OarSettings, request: JobRequest) -> bool:
    return queue(settings, request) == "besteffort" or "besteffort" in types(settings, request)


def selection(settings: OarSettings, request: JobRequest) -> list[str]:
    """The SQL conditions that say which hosts the user means. That on the cluster comes first."""
    cluster = f"cluster='{settings.cluster}'" if settings.cluster else None
    conditions = [cluster, settings.properties, *_split(request.options, "-p", "--property").values]
    if request.hosts:
        conditions.append(f"network_address IN ({', '.join(map(_sql_text, request.hosts))})")
    return [condition for condition in conditions if condition]


def least_properties(settings: OarSettings, request: JobRequest) -> dict[str, int]:
    """The least values of properties that Grid'5000 has, and that another site may lack."""
    least = {}
    if request.memory_bytes:
        least["memnode"] = math.ceil(request.memory_bytes / 2**20)
    if request.gpus and _takes_whole_hosts(settings, request):
        least["gpu_count"] = request.gpus
    return least


def no_host(settings: OarSettings, request: JobRequest) -> str:
    """The message for a choice of hosts that leaves none."""
    where = all_of(selection(settings, request))
    which = f"No host that you may use has {where}" if where else "There is no host that you may use"
    return f"{which}. Check the site's `cluster`, `properties` and `queue`."


def all_of(conditions: Sequence[str]) -> str:
    if len(conditions) == 1:
        return conditions[0]
    return " AND ".join(f"({condition})" for condition in conditions)


def _takes_whole_hosts(settings: OarSettings, request: JobRequest) -> bool:
    return request.exclusive or bool(settings.deploy) or not (request.cpus or request.gpus)


def resources(settings: OarSettings, request: JobRequest) -> str:
    """The value of -l, without the wall time."""
    # A GPU comes with the cores that the site has tied to it. Asking for fewer would share it with other jobs.
    part_of_host = f"/gpu={request.gpus}" if request.gpus else f"/core={request.cpus}"
    if not request.nodes:
        text = part_of_host
    elif _takes_whole_hosts(settings, request):
        text = f"host={request.nodes}"
    else:
        text = f"host={request.nodes}{part_of_host}"
    for name, count in request.licences:
        text += f"+{{type={_sql_text(name)}}}/resource_id={count}"
    return text


def _sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def argv(settings: OarSettings, submission: Submission, date: str | None, lacking: Collection[str]) -> list[str]:
    """`date` makes it an advance reservation. `lacking` are the properties that the site is known not to have."""
    check(submission)
    request = submission.request
    words = ["oarsub", "--name", submission.name]  # OAR 3 has no -n
    if submission.count > 1:
        words += ["--array", str(submission.count)]
    for earlier in submission.after:
        words += ["-a", earlier]
    if submission.count > 1 and len(submission.after) == 1:
        # OAR 2's quick way of making an array drops a lone -a. With a job key, it makes the jobs one by one.
        words.append("-k")
    words += ["-d", submission.folder, "-O", _OUTPUT, "-E", _OUTPUT, *_resource_options(settings, request, lacking)]
    for option, value in {"-q": request.queue, "--project": request.account, "-r": date}.items():
        if value:
            words += [option, value]
    given_types = _split(request.options, "-t", "--type").values
    for job_type in types(settings, request):
        if job_type not in given_types:
            words += ["-t", job_type]
    program = shlex.join(["exec", submission.script, *submission.arguments])
    return [*words, *_split(request.options, "-p", "--property").others, program]


def _resource_options(settings: OarSettings, request: JobRequest, lacking: Collection[str]) -> list[str]:
    sizes = [f"{name}>={least}" for name, least in least_properties(settings, request).items() if name not in lacking]
    where = all_of(selection(settings, request) + sizes)
    wanted = resources(settings, request)
    if request.walltime_s:
        minutes, seconds = divmod(math.ceil(request.walltime_s), 60)
        wanted += f",walltime={minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if not where:
        return ["-l", wanted]
    if request.licences:  # -p would apply to the licences too
        return ["-l", f"{{{where}}}/{wanted}"]
    return ["-l", wanted, "-p", where]


def check(submission: Submission) -> None:
    """Refuse what OAR would accept, and then get wrong."""
    for (short, long), why in _OUR_OPTIONS.items():
        if _split(submission.request.options, short, long).values:
            raise SubmitRejectedError(f"`options` cannot have {short}: {why}")
    # OAR pastes these into Perl and shell programs on the node, which it then marks as Suspected.
    _refuse_characters("root", submission.folder, "'\\\n\"$`")
    _refuse_characters("account", submission.request.account or "", "'\\\n")


def _refuse_characters(key: str, text: str, characters: str) -> None:
    for character in characters:
        if character in text:
            raise SubmitRejectedError(f"OAR cannot start a job with {character!r} in {text}. Choose another `{key}`.")


def ids(result: CommandResult) -> list[str]:
    """The jobs that were made, even if they were then refused. A negative id is an error's number."""
    return re.findall(r"^OAR_JOB_ID= ?([1-9]\d*)\s*$", result.stdout, re.M)


def unknown_property(result: CommandResult) -> str | None:
    """The property that the database does not know, in the words of PostgreSQL or MySQL."""
    found = re.search(r"""column "(\w+)" does not exist|Unknown column '(\w+)'""", result.stderr + result.stdout)
    if not found:
        return None
    return found[1] or found[2]


def error(result: CommandResult, count: int) -> SiteError | None:
    """None if all `count` jobs were accepted."""
    output = f"{result.stdout}\n{result.stderr}"
    if found := re.search(r"^.*(not valid --> KO|reservation is REJECTED).*", output, re.M):
        offer = re.search(r"could run at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", output)
        return SlotTakenError(f"oarsub: {found[0].strip('# ')}", offer[1] if offer else None)
    if result.code == 0 and len(ids(result)) == count:
        return None
    message = "oarsub: " + _NOISE.sub("", result.words)
    # Where it cannot reach the server it says "Job is killed", but the job is in the database, and will run.
    if result.code is None or result.code < 0 or UNREACHABLE.search(output):
        return SchedulerUnreachableError(message)
    if known := error_type(_REFUSALS, message):
        return known(message)
    if result.code == 0 and "OAR_JOB_ID=-" not in output:
        return SchedulerUnreachableError(message)
    return SubmitRejectedError(message)
