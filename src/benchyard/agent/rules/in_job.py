"""The variables that show a process to be inside a scheduler's job, and tell one job from another."""

# Set for the runs of every job that we submit, whatever its provider.
JOB_VARIABLE = "BENCHYARD_JOB"
# The others serve where no provider can be asked: benchyard may run inside the user's own job, on the site `local`.
JOB_VARIABLES = (JOB_VARIABLE, "SLURM_JOB_ID", "LSB_JOBID", "OAR_JOB_ID", "PBS_JOBID", "SGE_JOB_SPOOL_DIR")
