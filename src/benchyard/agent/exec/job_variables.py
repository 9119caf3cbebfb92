"""Making a scheduler's variables describe one run's part of a job, for `srun`, `mpirun` and the user's own scripts.

The job runner puts that part in the order, as `job_part`.
"""

from __future__ import annotations

import os
import re
import shutil
from typing import TYPE_CHECKING, Mapping

from ..rules import ranks
from ..rules.quoting import quote

if TYPE_CHECKING:
    from ..protocol.orders import PartOfJob
    from ..protocol.worker_messages import WorkerOrder

_OAR_NODE_FILES = ("OAR_NODEFILE", "OAR_NODE_FILE", "OAR_FILE_NODES", "OAR_RESOURCE_FILE")
_OPEN_MPI_SRUN_OPTIONS = ("OMPI_MCA_plm_slurm_args", "PRTE_MCA_plm_slurm_args")


def gpus_here() -> int:
    """How many GPUs Slurm has given the job on this host."""
    count = os.environ.get("SLURM_GPUS_ON_NODE", "")
    return int(count) if count.isdigit() else 0


def variables(order: WorkerOrder, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change. There are none outside a job, and in a container."""
    part = order.get("job_part")
    if not part:
        return {}
    changes = {}
    if "SLURM_JOB_ID" in environment:
        changes.update(_slurm_gpus(part, environment))
        changes.update(_slurm_shape(order, environment))
    if len(part["hosts"]) < len(part["job_hosts"]):
        if "SLURM_JOB_ID" in environment:
            changes.update(_slurm_hosts(part, environment))
        if "LSB_MCPU_HOSTS" in environment:
            changes.update(_lsf_hosts(part, environment))
        if "OAR_NODEFILE" in environment:
            changes.update(_files_of_hosts(part, environment, _OAR_NODE_FILES))
    return changes


def _slurm_gpus(part: PartOfJob, environment: Mapping[str, str]) -> dict[str, str]:
    """After `sbatch --gpus=N`, every step asks for N GPUs, which only the whole job has."""
    if "SLURM_GPUS" not in environment:
        return {}
    changes = {"SLURM_GPUS": str(sum(part["gpus"]))}
    # Open MPI starts its daemons with one srun, on all hosts but the first.
    for name in _OPEN_MPI_SRUN_OPTIONS:
        changes[name] = f"{environment.get(name, '')} --gpus={sum(part['gpus'][1:])}".strip()
    return changes


def _slurm_shape(order: WorkerOrder, environment: Mapping[str, str]) -> dict[str, str]:
    """A plain `srun` starts as many tasks as it would in a job of the run's own."""
    part = order["job_part"]
    has_whole_job = part["alone"] and len(part["hosts"]) == len(part["job_hosts"])
    if has_whole_job and not order.get("ranks"):
        return {}
    per_host = ranks.counts(order)
    changes = {"SLURM_NTASKS": str(sum(per_host)), "SLURM_NPROCS": str(sum(per_host))}
    if "SLURM_NTASKS_PER_NODE" in environment:
        changes["SLURM_NTASKS_PER_NODE"] = str(max(per_host))
    if not part["alone"]:
        changes["SLURM_OVERLAP"] = "1"  # or it would wait for the other runs' steps, and that wait would be timed
    return changes


def _slurm_hosts(part: PartOfJob, environment: Mapping[str, str]) -> dict[str, str]:
    hosts = part["hosts"]
    changes = {
        "SLURM_JOB_NODELIST": ",".join(hosts),
        "SLURM_NODELIST": ",".join(hosts),
        "SLURM_JOB_NUM_NODES": str(len(hosts)),
        "SLURM_NNODES": str(len(hosts)),
    }
    for name in ("SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"):
        counts = dict(zip(part["job_hosts"], _expand_counts(environment.get(name, ""))))
        if all(host in counts for host in hosts):
            changes[name] = ",".join(counts[host] for host in hosts)
    # srun picks from all the job's hosts whatever these variables say, and has no variable for --exclude.
    path = environment.get("PATH", os.defpath)
    srun = shutil.which("srun", path=path)
    if srun:
        others = ",".join(host for host in part["job_hosts"] if host not in hosts)
        script = f'#!/bin/sh\nexec {quote(srun)} --exclude={quote(others)} "$@"\n'
        changes["PATH"] = os.path.dirname(_save(part, "srun", script)) + os.pathsep + path
    return changes


def _expand_counts(text: str) -> list[str]:
    """Slurm writes 4,4,1 as 4(x2),1."""
    counts = []
    for count, times in re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", text):
        counts += [count] * int(times or 1)
    return counts


def _lsf_hosts(part: PartOfJob, environment: Mapping[str, str]) -> dict[str, str]:
    words = environment["LSB_MCPU_HOSTS"].split()  # each host, and then its number of slots
    slots = [(host, int(count)) for host, count in zip(words[::2], words[1::2]) if host in part["hosts"]]
    return {
        "LSB_MCPU_HOSTS": " ".join(f"{host} {count}" for host, count in slots),
        "LSB_HOSTS": " ".join(host for host, count in slots for _ in range(count)),
        "LSB_DJOB_NUMPROC": str(sum(count for _, count in slots)),
        **_files_of_hosts(part, environment, ("LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE")),
    }


def _files_of_hosts(part: PartOfJob, environment: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    """These variables name files with a host on each line. They are pointed at copies with only the run's."""
    changes = {}
    for name in names:
        if os.path.isfile(environment.get(name, "")):
            with open(environment[name], encoding="utf-8") as file:
                lines = [line for line in file if line.strip() in part["hosts"]]
            changes[name] = _save(part, "hosts", "".join(lines))
    return changes


def _save(part: PartOfJob, name: str, text: str) -> str:
    """Write an executable file once for each content, and return its path. Several workers may do so at once."""
    import hashlib  # it takes time and memory, and most runs do without it

    folder = os.path.join(part["folder"], "share-" + hashlib.sha256(os.fsencode(text)).hexdigest()[:16])
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        partial = f"{path}.{os.getpid()}"
        with open(partial, "wb") as file:
            file.write(os.fsencode(text))
        os.chmod(partial, 0o700)
        os.replace(partial, path)
    return path
