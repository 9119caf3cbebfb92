"""What makes `srun` and `mpirun` keep to one run's part of a Slurm job."""

from benchyard.providers.base import PartVariable

_JOB = "SLURM_JOB_ID"
_OPEN_MPI_GPUS = "{part.old_value} --gpus={part.gpus_after_first_host}"

PART_VARIABLES = (
    # After `sbatch --gpus=N`, every step asks for N GPUs, which only the whole job has.
    PartVariable("SLURM_GPUS", "{part.gpus}", when="always"),
    # Open MPI starts its daemons with one srun, on all hosts but the first.
    PartVariable("OMPI_MCA_plm_slurm_args", _OPEN_MPI_GPUS, "SLURM_GPUS", when="always"),
    PartVariable("PRTE_MCA_plm_slurm_args", _OPEN_MPI_GPUS, "SLURM_GPUS", when="always"),
    # A plain `srun` starts as many tasks as it would in a job of the run's own.
    PartVariable("SLURM_NTASKS", "{part.ranks}", _JOB, when="other_shape"),
    PartVariable("SLURM_NPROCS", "{part.ranks}", _JOB, when="other_shape"),
    PartVariable("SLURM_NTASKS_PER_NODE", "{part.ranks_per_host}", when="other_shape"),
    # Without this it would wait for the other runs' steps, and that wait would be timed.
    PartVariable("SLURM_OVERLAP", "1", _JOB, when="shared_hosts"),
    PartVariable("SLURM_JOB_NODELIST", "{part.hosts}", _JOB),
    PartVariable("SLURM_NODELIST", "{part.hosts}", _JOB),
    PartVariable("SLURM_JOB_NUM_NODES", "{part.host_count}", _JOB),
    PartVariable("SLURM_NNODES", "{part.host_count}", _JOB),
    PartVariable("SLURM_TASKS_PER_NODE", "{part.counts}"),
    PartVariable("SLURM_JOB_CPUS_PER_NODE", "{part.counts}"),
    # srun picks from all the job's hosts whatever these variables say, and has no variable for --exclude.
    PartVariable("PATH", "{part.wrapped_path}", _JOB, wraps=("srun", "--exclude=")),
)
