"""A worker with quick runs holds its next order. That must change nothing but the rate."""

import os
import signal
from collections import Counter

import pytest
from support.bench import finish, most_at_once, wait_for

RUNS = 150
# By then, orders are sent to the host ahead of its slots.
WELL_UNDER_WAY = f"[ $(wc -l <log) -ge {RUNS} ]"


def campaign(more=""):
    """Each run logs its start and its end. `more` is shell code between them."""
    return f"""
        sites: {{local: {{slots: 2}}}}
        params: {{n: {{from: 1, to: {RUNS}}}}}
        shell: [sh, -e]
        run: |
          echo +${{{{ n }}}} >>log; n=${{{{ n }}}}
          {more}
          echo -$n >>log; echo $n
        """


def starts(bench):
    return Counter(int(line) for line in bench.lines() if line.startswith("+"))


def test_each_is_made_once_in_its_own_folder_and_within_the_slots(bench):
    rows = bench.run(campaign("[ $((n % 7)) != 0 ] || { echo -$n >>log; exit 1; }"))
    assert starts(bench) == Counter(range(1, RUNS + 1))
    assert most_at_once(bench.lines()) <= 2
    for row in rows:
        n = row["params"]["n"]
        assert (row["status"], row["attempts"]) == ("passed" if n % 7 else "failed", 1)
        assert not n % 7 or bench.output(row) == f"{n}\n"


def test_none_waits_behind_a_run_that_turns_out_to_be_long(bench):
    all_others_ended = f"[ $(grep -c ^- log) = {RUNS - 1} ]"
    wait_once = f"if {WELL_UNDER_WAY} && mkdir once; then until {all_others_ended}; do sleep 0.05; done; fi"
    rows = bench.run(campaign(wait_once) + "timeout: 60s")
    assert {row["status"] for row in rows} == {"passed"}


def test_a_killed_worker_costs_only_the_run_that_it_was_making(bench):
    rows = bench.run(campaign(f"if {WELL_UNDER_WAY} && mkdir once; then echo $n >hit; kill -9 $PPID; sleep 60; fi"))
    (hit,) = map(int, bench.lines("hit"))
    assert starts(bench) == Counter([*range(1, RUNS + 1), hit])
    assert [row["params"]["n"] for row in rows if (row["status"], row["attempts"]) != ("passed", 1)] == [hit]


@pytest.mark.slow
def test_after_ctrl_c_exactly_those_that_started_have_an_attempt(bench):
    bench.write(campaign(f"if {WELL_UNDER_WAY} && [ ! -e go ]; then echo >>long; sleep 60; fi"))
    controller = bench.start("run")
    wait_for(lambda: len(bench.lines("long")) == 2)
    os.killpg(controller.pid, signal.SIGINT)
    finish(controller, 130)
    assert {row["params"]["n"] for row in bench.rows() if row["status"] != "pending"} == set(starts(bench))
    bench.write("", "go")
    assert {row["status"] for row in bench.run()} == {"passed"}
    assert starts(bench).total() == RUNS + 2
