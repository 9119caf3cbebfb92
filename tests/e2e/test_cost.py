"""What jobs cost, and a site's limit on it, on the fake LSF."""

import json
import re

import pytest
from support.bench import finish, kill, wait_for

import benchyard

pytestmark = pytest.mark.slow


def cost(bench):
    (found,) = benchyard.open_results(bench.results).status()["cost"]
    return found


def test_the_cost_is_planned_charged_and_shown_everywhere(farm, bench):
    farm.write("{repeat: 2, resources: {nodes: 2, cpus: 2}, run: sleep 4}")
    assert "No estimate of the cost on here: nothing like its 2 runs" in bench.cli("plan", "--site", "here").stderr
    _, said = farm.run()
    charged = cost(bench)
    assert charged["jobs"] == 2
    assert 16 <= charged["node_hours"] * 3600 < 120
    assert charged["core_hours"] == pytest.approx(2 * charged["node_hours"])
    assert charged["basis"]["node_hours"] == charged["basis"]["core_hours"] == "scheduler"
    (line,) = re.findall(r"Cost on here: [0-9.]+ node-hours, [0-9.]+ core-hours, in 2 jobs\.\n", said)
    assert line in bench.cli("status").stdout
    assert json.loads(bench.cli("status", "--format", "json").stdout)["cost"] == [charged]

    planned = bench.cli("plan", "--site", "here", "--repeat", 22).stderr
    node_hours = re.search(r"The 20 runs to make on here should cost about ([0-9.]+) node-hours", planned)[1]
    rounding = 20 * 2 / 3600  # the scheduler counts whole seconds, for each of 20 jobs of 2 nodes
    assert float(node_hours) == pytest.approx(10 * charged["node_hours"], abs=rounding)


def test_jobs_that_end_with_no_controller_count_once_even_if_the_scheduler_forgets_them(farm, bench):
    farm.write("{repeat: 2, run: 'echo >>SHARED/log; until [ -e SHARED/go ]; do sleep 0.1; done; sleep 1'}")
    controller = farm.start()
    wait_for(lambda: len(farm.lines()) == 2 and len(bench.journal("began")) == 2)
    kill([controller.pid])
    controller.communicate()
    assert cost(bench)["basis"]["node_hours"] == "lower_bound"
    (farm.shared / "go").touch()
    wait_for(lambda: not farm.queue())
    farm.lsf.forget(history=True)
    farm.run()
    charged = cost(bench)
    assert charged["jobs"] == 2
    assert 2 <= charged["node_hours"] * 3600 < 60
    farm.run()
    assert cost(bench) == charged


@pytest.mark.parametrize("pack", ["false", "true"])
def test_a_limit_stops_the_campaign_and_a_higher_one_resumes_it(farm, bench, pack):
    farm.describe(f"pack: {pack}, max_node_hours: {2 / 3600:.6f}")
    farm.write("{repeat: 12, run: 'echo >>SHARED/log; [ -e SHARED/go ] || sleep 1'}")
    rows, said = farm.run(status=3)
    passed = sum(row["status"] == "passed" for row in rows)
    assert 1 <= passed == len(farm.lines()) <= 5
    assert {row["status"] for row in rows} == {"passed", "pending"}
    assert re.search(rf"have cost [0-9.]+ node-hours.* raise the limit and run again. {12 - passed} runs remain", said)
    assert farm.is_clear()

    jobs = len(farm.lsf.jobs())
    farm.describe(f"pack: {pack}, max_node_hours: 0.0001")
    farm.run(status=3)
    assert len(farm.lsf.jobs()) == jobs

    (farm.shared / "go").touch()
    farm.describe("pack: true, max_node_hours: 100")
    farm.run()
    assert len(farm.lines()) == 12


def test_a_limit_that_is_added_to_a_submitted_campaign_holds_from_the_next_run(farm, bench):
    farm.write(
        """
        tasks:
          build: {run: 'echo >>SHARED/log; until [ -e SHARED/go ]; do sleep 0.1; done'}
          use: {needs: build, repeat: 10, run: 'echo >>SHARED/log'}
        """
    )
    farm.run("--submit")
    wait_for(farm.lines)
    farm.describe("max_node_hours: 0")
    (standing_orders,) = bench.results.glob("work/leases/*/standing*")
    controller = farm.start()
    wait_for(lambda: b'"runs":[]' in standing_orders.read_bytes())
    (farm.shared / "go").touch()
    assert "raise the limit" in finish(controller, 3)
    assert [row["status"] for row in bench.rows()] == ["passed", *["pending"] * 10]
    assert len(farm.lines()) == 1
