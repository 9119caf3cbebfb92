"""Starting a command through `mpirun`, and finding which of its ranks failed."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Iterable, Mapping, NamedTuple

from ..protocol import folders
from ..rules import placeholders, ranks
from ..rules.quoting import quote
from ..system.shells import smallest_shell, which
from .steps import Steps

if TYPE_CHECKING:
    from ..protocol.worker_messages import WorkerOrder

# Runs each rank: it sets the rank's variables, and reports a failure in a line that `_FAILED` matches.
# Ranks are taken to lie in blocks, unless the host's name or the launcher says otherwise, as after `--map-by node`.
# The trap is for the signals that mpirun passes on to a rank's whole group.
_WRAPPER = """\
RANK=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-${SLURM_PROCID:-0}}}}
LOCAL_RANK=$RANK NODE_RANK=0
for LOCAL_WORLD_SIZE in %(counts)s; do
  [ $LOCAL_RANK -lt $LOCAL_WORLD_SIZE ] && break
  LOCAL_RANK=$((LOCAL_RANK - LOCAL_WORLD_SIZE)) NODE_RANK=$((NODE_RANK + 1))
done
%(by_name)s
LOCAL_RANK=${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$LOCAL_RANK}}
LOCAL_WORLD_SIZE=${OMPI_COMM_WORLD_LOCAL_SIZE:-${MPI_LOCALNRANKS:-$LOCAL_WORLD_SIZE}}
WORLD_SIZE=${OMPI_COMM_WORLD_SIZE:-${PMI_SIZE:-%(total)d}}
export RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE NODE_RANK
trap : USR1 USR2
"$@" && exit
set -- $?
echo "benchyard: rank $RANK on host $NODE_RANK ended with $1" >&2
exit $1
"""
# Unless these are `none`, Open MPI binds its ranks to the host's first cores, whatever mpirun itself is pinned to.
# The first is for versions up to 4, and the second for 5.
BINDING_VARIABLES = ("OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy")
_YIELD = "mpi_yield_when_idle"
_FAILED = r"benchyard: rank (?P<rank>[0-9]+) on host (?P<host>[0-9]+) ended with (?P<code>[0-9]+)"
_OUTPUT_TAG = r"\[[0-9,]+\](<stderr>:)? ?$"  # which mpirun may put before each line
_VERSION_TIMEOUT_S = 60

_open_mpi_cache: dict[str, bool] = {}  # by the launcher's path


class FailedRank(NamedTuple):
    """A rank that has reported its failure."""

    rank: int
    host_rank: int
    exit_code: int
    last_line: str  # of the output before the report


def mpirun(order: WorkerOrder, options: list[str], steps: Steps) -> list[str]:
    """Write the host file, and return the words that go before the program. `options` are the user's."""
    launcher = _find_launcher(steps.environment)
    is_open_mpi = _is_open_mpi(launcher, steps.environment)
    per_host = ranks.counts(order)
    hostfile = os.path.join(placeholders.run_dir(order), "hostfile")
    with open(hostfile, "w", encoding="utf-8") as file:
        for host, count in zip(placeholders.run_hosts(order), per_host):
            if count:
                file.write(f"{host} slots={count}\n" if is_open_mpi else f"{host}:{count}\n")
    if not is_open_mpi:
        return [launcher, "-f", hostfile, "-n", str(sum(per_host)), *options]

    words = [launcher, "--hostfile", hostfile, "-n", str(sum(per_host))]
    # Unlike MPICH, it passes on only the variables that it is told to.
    for name in sorted({*steps.settings.extra, *order.get("exported", ())}):
        words += ["-x", name]
    if os.getuid() == 0:
        words.append("--allow-run-as-root")
    # The host file hides from it that ranks share CPUs, and they would spin through each other's turns.
    cpus = len(steps.settings.cores) or os.cpu_count()
    user_has_chosen = any(_YIELD in word for word in (*steps.environment, *options))
    if cpus and per_host[0] > cpus and not user_has_chosen:
        words += ["--mca", _YIELD, "1"]
    return [*words, *options]


def wrapper(order: WorkerOrder, environment: Mapping[str, str]) -> list[str]:
    """The words between mpirun's and the program, which run `_WRAPPER`."""
    hostnames = order.get("hostnames", [])
    per_host = ranks.counts(order)
    by_name = ""
    if len(hostnames) > 1 and len(set(hostnames)) == len(hostnames):
        cases = " ".join(f"{quote(name)}) NODE_RANK={rank};;" for rank, name in enumerate(hostnames))
        by_name = f"case $(uname -n) in {cases} esac"
    script = _WRAPPER % {"counts": " ".join(map(str, per_host)), "total": sum(per_host), "by_name": by_name}
    return [smallest_shell(environment), "-c", script, "benchyard"]


def first_failed(texts: Iterable[str], host_count: int) -> FailedRank | None:
    """The first rank that has reported a failure in mpirun's output."""
    for text in texts:
        match = re.search(_FAILED, text)
        if match and int(match["host"]) < host_count:
            before = re.sub(_OUTPUT_TAG, "", text[max(0, match.start() - 4096) : match.start()])
            return FailedRank(int(match["rank"]), int(match["host"]), int(match["code"]), folders.last_words(before))
    return None


def _find_launcher(environment: Mapping[str, str]) -> str:
    search_path = environment.get("PATH", os.defpath)
    launcher = which("mpirun", search_path) or which("mpiexec", search_path)
    if not launcher:
        raise ValueError("there is no mpirun or mpiexec on PATH. Load MPI in `activate`")
    # Open MPI takes the folder above its own for its prefix, and refuses / when /bin is a link to /usr/bin.
    return os.path.join(os.path.realpath(os.path.dirname(launcher)), os.path.basename(launcher))


def _is_open_mpi(launcher: str, environment: Mapping[str, str]) -> bool:
    if launcher not in _open_mpi_cache:
        import subprocess  # late, since it slows the start of every worker

        query = [launcher, "--version"]
        try:
            reply = subprocess.run(query, env=dict(environment), capture_output=True, timeout=_VERSION_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise ValueError(f"`{launcher} --version` does not answer") from None
        version = reply.stdout + reply.stderr
        _open_mpi_cache[launcher] = any(name in version for name in (b"Open MPI", b"OpenRTE", b"Spectrum"))
    return _open_mpi_cache[launcher]
