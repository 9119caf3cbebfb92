"""Slurm's replies, as 22.05 gives them, and a way to put a question to the scheduler."""

import asyncio

from benchyard.providers.front_end import CommandResult
from benchyard.providers.slurm.scheduler import Slurm
from support.front_ends import ScriptedFrontEnd
from support.sites import site_of

SLURM = Slurm(site_of("slurm"))
POLICY = (
    "sbatch: error: Batch job submission failed: "
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)\n"
)
NO_ACCOUNTING = CommandResult(1, "", "Slurm accounting storage is disabled\n")
FORGOTTEN = CommandResult(1, "", "slurm_load_jobs error: Invalid job id specified\n")


def ask(method, *arguments, **replies):
    """What a method of the scheduler returns, given these replies by program."""
    return asyncio.run(getattr(SLURM, method)(ScriptedFrontEnd(**replies), *arguments))
