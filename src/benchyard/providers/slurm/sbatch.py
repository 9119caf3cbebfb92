"""The options and the environment of an `sbatch`, and what its refusals mean."""

import math
from collections.abc import Mapping

from benchyard.agent.rules.slurm_variables import SLURM_SETTINGS
from benchyard.providers.base import (
    ArrayLimitError,
    JobRequest,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
    refuse_options,
    refuse_own_dependency,
    refuse_own_hosts,
)
from benchyard.providers.commands import ErrorPatterns
from benchyard.providers.slurm.states import BAD_REQUEST, TOO_BIG

_NO_ANSWER = (
    r"timed out|Unable to contact|Zero Bytes|Connection (refused|reset)|Communication \w+ failure|standby mode"
    r"|Message (send|receive) failure|Unexpected m|persistent connection|Protocol authentication error|Munge"
)
REFUSALS: ErrorPatterns = {
    _NO_ANSWER: SchedulerUnreachableError,
    r"(Max|Grp)SubmitJob|temporarily (unable|unavailable|disabled)|MaxJobCount|queue full": QueueFullError,
    r"Required partition not available": QueueFullError,
    r"Invalid job array specification": ArrayLimitError,
    BAD_REQUEST: SubmitRejectedError,
    rf"{TOO_BIG}|node configuration is not available|More processors requested": TooBigError,
    # A QOS with DenyOnLimit refuses a job that would exceed one of these all by itself.
    r"Max(Cpu|Node|Memory|GRES)Per(User|Account)": TooBigError,
    r"(Node count|CPU count|Memory) specification (invalid|can not be satisfied)": TooBigError,
    r"\S": SubmitRejectedError,
}
# These are removed by name too, as those from a login profile are not in the environment that we see.
_REMOVED_VARIABLES = (
    *(f"SQUEUE_{name}" for name in ("ACCOUNT", "LICENSES", "NAMES", "PARTITION", "PRIORITY", "QOS", "USERS")),
    *(f"SCANCEL_{name}" for name in ("ACCOUNT", "BATCH", "FULL", "INTERACTIVE", "NAME", "PARTITION", "QOS", "STATE")),
    *("SCANCEL_USER", "SCANCEL_WCKEY", "SQUEUE_FORMAT2", "SLURM_TIME_FORMAT"),
    *("SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_ERROR", "SBATCH_WAIT"),
)


def arguments(submission: Submission) -> list[str]:
    request = submission.request
    refuse_options(request, r"-[JaMW].*|--(job-name|array|clusters?|wrap|wait|test-only)(=.*)?")
    refuse_own_hosts(request, r"-[wF].*|--node(list|file)(=.*)?")
    if submission.after:
        refuse_own_dependency(request, r"-d.*|--dependency(=.*)?")
    if "\\" in submission.folder:
        raise SubmitRejectedError(f"Slurm cannot name files in {submission.folder}. Choose a `root` with no \\.")
    words = ["--parsable", "--no-requeue", f"--job-name={submission.name}"]
    job_id = "%j"
    if submission.count > 1:
        throttle = f"%{submission.throttle}" if submission.throttle else ""
        words.append(f"--array=1-{submission.count}{throttle}")
        job_id = "%A_%a"
    if submission.after:
        # Whole arrays, since one argument has no room for all their elements.
        numbers = dict.fromkeys(earlier.partition("_")[0] for earlier in submission.after)
        words.append(f"--dependency=afterany:{':'.join(numbers)}")
    output = f"{submission.folder.replace('%', '%%')}/{job_id}.out"
    words += [f"--chdir={submission.folder}", f"--output={output}", "--export=ALL", *_resources(request)]
    return [*words, *request.options, submission.script, *submission.arguments]


def _resources(request: JobRequest) -> list[str]:
    words = _nodes(request) if request.nodes else []
    if request.memory_bytes:
        words.append(f"--mem={math.ceil(request.memory_bytes / 2**20)}M")
    if licences := [f"{name}:{count}" for name, count in request.licences if count]:
        words.append(f"--licenses={','.join(licences)}")
    if request.queue:
        words.append(f"--partition={request.queue}")
    if request.account:
        words.append(f"--account={request.account}")
    if request.walltime_s:
        words.append(f"--time={_walltime(request.walltime_s)}")
    if not request.nodes and request.cpus:
        words.append(f"--ntasks={request.cpus}")
    if not request.nodes and request.gpus:
        words.append("--gpus-per-task=1")
    if request.exclusive:
        words.append("--exclusive")
    return words


def _nodes(request: JobRequest) -> list[str]:
    is_range = request.most_nodes > request.nodes
    words = [f"--nodes={request.nodes}-{request.most_nodes}" if is_range else f"--nodes={request.nodes}"]
    if request.hosts:
        words.append(f"--nodelist={','.join(request.hosts)}")
    # One task per node is the default. Asked for, it holds a range of nodes down to its lower end.
    if request.ranks > 1 or (request.ranks and not is_range):
        words.append(f"--ntasks-per-node={request.ranks}")
    if request.cpus:
        words.append(f"--cpus-per-task={_cpus_per_rank(request)}")
    if request.gpus:
        words.append(f"--gres=gpu:{request.gpus}")
    return words


def _cpus_per_rank(request: JobRequest) -> int:
    return math.ceil(request.cpus / max(request.ranks, 1)) if request.nodes else 1


def _walltime(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours // 24}-{hours % 24:02}:{minutes:02}:00"


def removed_variables(environment: Mapping[str, str]) -> dict[str, str | None]:
    """For every command: those that describe a job that we run in, and those that would filter or reshape answers."""
    prefixes: tuple[str, ...] = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_")
    if "SLURM_JOB_ID" in environment:
        prefixes += ("PMI_", "PMIX_", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    found = [name for name in environment if name.startswith(prefixes) and not name.startswith(SLURM_SETTINGS)]
    return dict.fromkeys([*_REMOVED_VARIABLES, *found])


def step_variables(request: JobRequest) -> dict[str, str]:
    """Some versions of srun do not inherit --cpus-per-task from their job."""
    cpus = _cpus_per_rank(request)
    if cpus < 2 or any(word.startswith(("-c", "--cpus-per")) for word in request.options):
        return {}
    # Open MPI's one daemon per host needs all its ranks' CPUs.
    daemon = f"--cpus-per-task={cpus * max(request.ranks, 1)}"
    return {"SRUN_CPUS_PER_TASK": str(cpus), "OMPI_MCA_plm_slurm_args": daemon, "PRTE_MCA_plm_slurm_args": daemon}
