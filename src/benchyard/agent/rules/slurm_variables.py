"""Which of Slurm's variables must not be passed on to its commands."""

# Those that say how to reach Slurm. Slurm takes every other SLURM_ variable for an option.
SLURM_SETTINGS = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS", "SLURM_MPI_TYPE", "SLURM_SACK_SOCKET")


def describes_a_job(name: str) -> bool:
    """Whether a variable that we have inherited may describe another job, such as the one that we run in."""
    return name.startswith("SLURM_") and not name.startswith(SLURM_SETTINGS)
