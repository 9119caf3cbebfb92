"""What the jobs of a replay ask each scheduler for."""

import asyncio
import os
import subprocess

import pytest
from support.sites import site_of

from benchyard.providers import recording, registry
from benchyard.providers.base import Submission
from benchyard.traces.model import TraceJob
from benchyard.traces.replay import sleep_job


@pytest.mark.parametrize(
    ("provider", "unit", "expected"),
    [
        ("slurm", "gpu", "--export=ALL --time=0-00:03:00 --ntasks=6 --gpus-per-task=1 /f/job 0-0 60"),
        ("slurm", "cpu", "--ntasks=6 /f/job"),
        ("oar", "gpu", "-l /gpu=6,walltime=0:03:00 exec /f/job 0-0 60"),
        ("oar", "cpu", "-l /core=6,"),
        ("lsf", "gpu", "-n 6 -gpu num=1/task:j_exclusive=yes -W 3 cd /f && /f/job 0-0 60"),
    ],
)
def test_each_scheduler_is_asked_for_devices_wherever_they_are_free(provider, unit, expected):
    site = site_of(provider)
    request = sleep_job.request(site, TraceJob("a", 0, 600, 6, walltime_s=1200), unit, 10)
    submission = Submission("n", request, "/f/job", "/f", arguments=("0-0", "60"))
    command = asyncio.run(recording.submit_command(registry.scheduler(site), submission))
    assert expected in " ".join(command.argv)


def test_slurms_short_list_of_counts_is_spelled_out():
    shares = registry.batch_scheduler(site_of("slurm")).job_environment.shares
    script = f'scontrol() {{ printf "%s\\n" a b c d; }}; echo "{shares}"'
    printed = subprocess.check_output(["sh", "-c", script], env=os.environ | {"SLURM_TASKS_PER_NODE": "3,12(x2),1"})
    assert printed.split() == b"a 3 b 12 c 12 d 1".split()
