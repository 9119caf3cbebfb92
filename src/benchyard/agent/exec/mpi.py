"""The processes that an attempt starts on this host, for each way of launching."""

from __future__ import annotations

import os
import re
import shutil
from typing import Iterable, Mapping

from ..protocol import folders
from ..protocol.wire import Message
from ..rules.quoting import quote
from ..rules.ranks import counts
from ..system.shells import smallest_shell

_styles: dict[str, bool] = {}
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
_FAILED = re.compile(r"benchyard: rank ([0-9]+) on host ([0-9]+) ended with ([0-9]+)")


def mpirun(order: Message, environment: Mapping[str, str], exported: Iterable[str]) -> list[str]:
    """Write the host file, and return the words that go before the program."""
    path = environment.get("PATH", os.defpath)
    launcher = shutil.which("mpirun", path=path) or shutil.which("mpiexec", path=path)
    if not launcher:
        raise ValueError("there is no mpirun or mpiexec on PATH. Load MPI in `activate`")
    # Open MPI takes the folder above its own for its prefix, and refuses / when /bin is a link to /usr/bin.
    launcher = os.path.join(os.path.realpath(os.path.dirname(launcher)), os.path.basename(launcher))
    open_mpi = _is_open_mpi(launcher, environment)
    per_host = counts(order)
    hostfile = os.path.join(order["names"]["run.dir"], "hostfile")
    with open(hostfile, "w", encoding="utf-8") as file:
        for host, count in zip(order["names"]["run.hosts"], per_host):
            if count:
                file.write(f"{host} slots={count}\n" if open_mpi else f"{host}:{count}\n")
    words = [launcher, "--hostfile" if open_mpi else "-f", hostfile, "-n", str(sum(per_host))]
    if open_mpi:
        # Unlike MPICH, it passes on only the variables that it is told to.
        words += [word for name in sorted(set(exported)) for word in ("-x", name)]
        words += ["--allow-run-as-root"] if os.getuid() == 0 else []
        # The host file hides from it that ranks share CPUs, and they would spin through each other's turns.
        told = any(_YIELD in word for word in (*environment, *order["launch"]["mpi"]))
        cpus = len(order.get("cores", ())) or os.cpu_count()
        if cpus and per_host[0] > cpus and not told:
            words += ["--mca", _YIELD, "1"]
    return [*words, *order["launch"]["mpi"]]


def wrapper(order: Message, environment: Mapping[str, str]) -> list[str]:
    """The words between mpirun's and the program: they give each rank its variables, and have it own up to failure."""
    names = order.get("hostnames", [])
    per_host = counts(order)
    by_name = ""
    if len(set(names)) == len(names) > 1:
        cases = " ".join(f"{quote(name)}) NODE_RANK={rank};;" for rank, name in enumerate(names))
        by_name = f"case $(uname -n) in {cases} esac"
    script = _WRAPPER % {"counts": " ".join(map(str, per_host)), "total": sum(per_host), "by_name": by_name}
    return [smallest_shell(environment), "-c", script, "benchyard"]


def first_failed(texts: Iterable[str], hosts: int) -> tuple[int, int, int, str] | None:
    """From mpirun's output: the first rank that owned up, its host's rank, its exit code, and the line before."""
    for text in texts:
        match = _FAILED.search(text)
        if match and int(match[2]) < hosts:
            before = re.sub(r"\[[0-9,]+\](<stderr>:)? ?$", "", text[max(0, match.start() - 4096) : match.start()])
            return int(match[1]), int(match[2]), int(match[3]), folders.last_words(before)
    return None


def _is_open_mpi(launcher: str, environment: Mapping[str, str]) -> bool:
    if launcher not in _styles:
        import subprocess

        try:
            reply = subprocess.run([launcher, "--version"], env=dict(environment), capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            raise ValueError(f"`{launcher} --version` does not answer") from None
        _styles[launcher] = any(name in reply.stdout + reply.stderr for name in (b"Open MPI", b"OpenRTE", b"Spectrum"))
    return _styles[launcher]
