"""Ending a tree of processes, on real ones."""

import os
import signal
import subprocess
import uuid

import pytest

from benchyard.agent.system import processes
from benchyard.agent.system.processes import ProcessTree

# Each prints the id of a child, once all is set up.
PARENT = "sleep 300 & echo $!; wait"
CHILD_IGNORES_TERM = """env -i sh -c 'trap "" TERM; echo $$; exec sleep 300' & wait"""


@pytest.fixture
def start():
    """Starts a script, and gives its process and the id of its child."""
    started = []

    def start_script(script, **variables):
        shell = subprocess.Popen(
            ["sh", "-c", script], stdout=subprocess.PIPE, env=os.environ | variables, start_new_session=True
        )
        started.append(shell)
        return shell, int(shell.stdout.readline())

    yield start_script
    for shell in started:
        ProcessTree(lambda table, group=shell.pid: [pid for pid in table if table[pid].group == group]).end(0)
        shell.communicate()


def test_a_marked_process_is_ended_with_its_descendants_and_no_other_is(start):
    mark = uuid.uuid4().hex
    marked, its_child = start(PARENT, TREE=mark)
    other, other_child = start(PARENT, TREE=f"{mark}-other")
    ProcessTree(mark=f"TREE={mark}").end(grace_s=30)
    assert marked.poll() is not None
    assert not processes.birth(its_child)
    assert other.poll() is None
    assert processes.birth(other_child)


def test_a_child_that_outlives_its_parent_and_ignores_term_is_killed(start):
    mark = uuid.uuid4().hex
    _, child = start(CHILD_IGNORES_TERM, TREE=mark)
    ProcessTree(mark=f"TREE={mark}").end(grace_s=0.1)
    assert not processes.birth(child)


def test_a_helper_is_left_to_end_by_itself_after_the_others_are_killed(start):
    mark = uuid.uuid4().hex
    helper, _ = start(f"{CHILD_IGNORES_TERM}; exit 7 # helper-{mark}", TREE=mark)
    ProcessTree(mark=f"TREE={mark}").end(grace_s=0.1, helpers=[f"helper-{mark}"])
    assert helper.wait() == 7


def test_a_stopped_process_gets_to_act_on_term(start):
    mark = uuid.uuid4().hex
    shell, _ = start(f"trap 'exit 7' TERM; {PARENT}", TREE=mark)
    shell.send_signal(signal.SIGSTOP)
    ProcessTree(mark=f"TREE={mark}").end(grace_s=30)
    assert shell.wait() in (0, 7)  # 0 if it saw its child end first


def test_what_is_spared_is_left_out_with_its_descendants(start):
    spared, spared_child = start(PARENT)
    other, other_child = start(PARENT)
    members = processes.own_descendants(spare=[spared.pid]).members()
    assert {other.pid, other_child} <= members
    assert not members & {os.getpid(), spared.pid, spared_child}
