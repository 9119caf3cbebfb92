"""How each scheduler says what a job was given."""

import datetime
import json
import time

import pytest
from support.slurm_replies import FORGOTTEN, NO_ACCOUNTING, ask

from benchyard.providers.base import Allocation
from benchyard.providers.lsf import reports
from benchyard.providers.oar import oarstat

QUEUE = """\
1_1|5|RUNNING|1-00:00:02|cpu=8,mem=800M,node=2,billing=8,gres/gpu=4|0
1_[2-3]|1|CANCELLED|0:00|cpu=1,mem=100M,node=1,billing=1|0
4|4|COMPLETING|0:30|cpu=1,mem=100M,node=1,billing=1|1
"""
HISTORY = """\
4|4|REQUEUED|00:00:04|billing=1,cpu=2,mem=100M,node=1
4|4|COMPLETED|00:00:30|billing=1,cpu=1,mem=100M,node=1
6|6|CANCELLED by 1000|01:00:00|cpu=4,gres/gpu:a100=2,node=1
7|7|RUNNING|40-00:00:00|cpu=4,node=1
"""


def allocations(ids, **replies):
    return [(job.id, job.state, job.allocation) for job in ask("allocations", ids, **replies)]


def test_slurm_asks_its_accounting_only_for_what_the_queue_has_forgotten():
    assert allocations(["1_1", "1_3"], squeue=QUEUE) == [
        ("1_1", "running", Allocation(86402, 2, 8, 4)),
        ("1_3", "ended", Allocation(0, 1, 1)),
    ]


def test_slurm_gives_each_start_once_and_no_job_that_only_seems_to_run():
    assert allocations(["4", "6", "7"], squeue=QUEUE, sacct=HISTORY) == [
        ("4", "ended", Allocation(4, 1, 2)),
        ("6", "ended", Allocation(3600, 1, 4, 2)),
        ("4", "ended", Allocation(30, 1, 1)),
    ]


def test_slurm_with_no_accounting_gives_what_its_queue_has():
    assert allocations(["4", "6"], squeue=QUEUE, sacct=NO_ACCOUNTING) == [("4", "ended", Allocation(30, 1, 1))]
    assert allocations(["6"], squeue=FORGOTTEN, sacct=NO_ACCOUNTING) == []


@pytest.mark.parametrize(("text", "slots"), [("16*a:b", 17), ("a:a:b2", 3), ("<2*a> <2*b>", 4), ("", None)])
def test_lsf_s_slots_are_added_up(text, slots):
    assert reports.slots(text) == slots


def test_a_running_oar_job_has_its_cores_and_its_time_so_far(shared_data):
    records = json.loads((shared_data / "schedulers/oar/oarstat_full_running.json").read_text())
    job_id, record = next(iter(records.items()))
    clock = oarstat.ClusterClock(datetime.UTC, oarstat.started(record) + 100 - time.time())
    allocation = oarstat.job(job_id, record, clock).allocation
    assert allocation.cores == 8
    assert allocation.elapsed_s == pytest.approx(100, abs=2)
