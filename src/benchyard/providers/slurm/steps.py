"""The `srun` that starts a program on one host of a Slurm job, with all that the job has there."""

import shlex
from collections.abc import Sequence

# One task with all that the job has on a host, and which keeps nothing from other steps.
_STEP = (
    *("--overlap", "--whole", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mem=0"),
    *("--cpu-bind=none", "--mpi=none", "--export=ALL", "--unbuffered", "--quiet"),
)
# srun takes these for options. The first three make it ignore --whole, and the others ask for GPUs by the job's totals.
_REQUESTS = (
    *("SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK"),
    *("SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_CPUS_PER_GPU", "SLURM_MEM_PER_GPU"),
)
# srun sets these to describe the step: one host and one task.
_SHAPE = (
    *("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_JOB_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_CPUS_PER_NODE"),
    *("SLURM_TASKS_PER_NODE", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"),
)
# What describes that step would pass for a run's own: MPI would take a program for a rank that srun has started.
_OF_STEP = (
    *("STEP_ID", "STEPID", "STEP_NODELIST", "STEP_NUM_NODES", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE", "PROCID"),
    *("NTASKS", "NPROCS", "NTASKS_PER_NODE", "CPU_BIND", "CPU_BIND_LIST", "CPU_BIND_TYPE", "MPI_TYPE", "DISTRIBUTION"),
)
_FORGET_STEP = shlex.join(["env", "-uSRUN_DEBUG", *(f"-uSLURM_{name}" for name in _OF_STEP)])

# A step inherits its job's request for GPUs. Unless that is for each node, the step must name those of its own host:
# one host cannot supply the total of --gpus, and the step would get none of the GPUs that came with --exclusive.
# It reads $details, which has lines such as `Nodes=n[1-2] CPU_IDs=0-3 Mem=400 GRES=gpu:a100:2(IDX:0-1)`.
_FIND_GPUS = r"""
gres=
if printf '%s\n' "$details" | grep -q 'JOB_GRES=.*gpu' && ! printf '%s\n' "$details" | grep -q 'TresPerNode=.*gpu'; then
    here=$(printf '%s\n' "$details" | sed -n 's/([^)]*)//g; s/^ *Nodes=\([^ ]*\) .* GRES=/\1 /p' |
        while read -r nodes given; do
            if scontrol show hostnames "$nodes" | grep -Fqx "$host"; then echo "$given"; fi
        done | tr , '\n' | awk -F: '$1 == "gpu" {count += $NF} END {print count + 0}')
    gres=--gpus=$here
fi
"""
# A step that is started from outside is told that its host is the whole job, and srun and mpirun would believe it.
_WIDEN = """\
each=${SLURM_JOB_CPUS_PER_NODE:-${SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0:-$SLURM_CPUS_ON_NODE(x$2)}}
export SLURM_JOB_NODELIST="$1" SLURM_NODELIST="$1" SLURM_JOB_NUM_NODES="$2" SLURM_NNODES="$2"
export SLURM_JOB_CPUS_PER_NODE="$each" SLURM_TASKS_PER_NODE="$each"
shift 2; exec "$@"
"""


def from_inside() -> tuple[str, ...]:
    """For a job's own script. The program sees the job as that script does. "{host}" stands for the host."""
    forget = " ".join(f"-u{name}" for name in _REQUESTS)
    restore = " ".join(f'${{{name}+"{name}=${name}"}}' for name in (*_SHAPE, *_REQUESTS))
    script = f"""\
host=$1; shift
details=
if [ -n "$SLURM_JOB_GPUS$SLURM_GPUS" ]; then details=$(scontrol --details show job "$SLURM_JOB_ID"); fi
{_FIND_GPUS}
exec env {forget} srun {shlex.join(_STEP)} $gres --nodelist="$host" {_FORGET_STEP} {restore} "$@"
"""
    return "sh", "-c", script, "sh", "{host}"


def from_outside(job: str, hosts: Sequence[str], host: str, cluster: str | None) -> list[str]:
    """For the front end. `hosts` are all of the job's."""
    where = shlex.quote(f"--clusters={cluster}") if cluster else ""
    number = shlex.quote(job)
    if "_" in job:  # srun knows an array's element only by its own number, which squeue has
        number = f"$(squeue {where} --noheader --all --format=%A --jobs={number} | tail -n 1)"
    widen = shlex.join(["sh", "-c", _WIDEN, "sh", ",".join(hosts), str(len(hosts))])
    script = f"""\
host={shlex.quote(host)} job={number}
details=$(scontrol {where} --details show job "$job" </dev/null)
total=$(printf '%s\\n' "$details" | sed -n 's/^ *TresPerJob=.*gpu.*[:=]\\([0-9][0-9]*\\)$/SLURM_GPUS=\\1/p')
{_FIND_GPUS}
exec srun {where} {shlex.join(_STEP)} $gres --nodelist="$host" --jobid="$job" {_FORGET_STEP} $total {widen} "$@"
"""
    return ["sh", "-c", script, "sh"]
