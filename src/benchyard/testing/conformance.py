"""The promises that hold on every kind of site, as tests."""

import json
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

from benchyard.api.results import open_results
from benchyard.testing.site_under_test import SiteUnderTest
from benchyard.testing.workspace import Workspace, finish, wait_for

# For the first run to begin, which on a scheduler takes a job.
_START_S = 60
# For some 30 short jobs, in several steps.
_UNATTENDED_S = 240


class Conformance:
    """A test class inherits these tests, and gives a fixture `site` that returns a SiteUnderTest."""

    @pytest.fixture
    def workspace(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Workspace]:
        """An empty current folder. Whatever a test leaves running on this machine is a failure, and is ended."""
        workspace = Workspace(tmp_path / "workspace")
        workspace.enter(monkeypatch)
        # The test's campaigns do not wait for the user's own.
        monkeypatch.setenv("BENCHYARD_SHARING_DIR", str(tmp_path / "sharing"))
        # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
        earlier_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        yield workspace
        signal.signal(signal.SIGINT, earlier_handler)
        assert not workspace.end_leftovers()

    def test_runs_get_their_inputs_templates_and_needs_whatever_their_words(self, site: SiteUnderTest) -> None:
        workspace = site.workspace
        workspace.write("seven", "data/in put")
        workspace.write("${{ word }}", "t.in")
        site.write(
            r"""
            inputs: [data]
            tasks:
              build: {run: 'cp "data/in put" "$BENCHYARD_RUN_DIR/made"'}
              use:
                needs: build
                params: {word: ["a b", "%j $(x) '\""]}
                templates: {t: t.in}
                run: echo ${{ word }}; cat ${{ needs.build.dir }}/made ${{ run.dir }}/t
            """
        )
        rows, _ = site.run()
        assert [(row["task"], row["attempts"]) for row in rows] == [("build", 1), ("use", 1), ("use", 1)]
        for row in rows[1:]:
            word = row["params"]["word"]
            assert workspace.output(row) == f"{word}\nseven{word}"
            (host,) = row["hosts"]
            assert host in workspace.status()["hosts"]
        costs = workspace.status()["cost"]
        assert len(costs) == (1 if workspace.journal("submitted") else 0)
        assert all(cost["jobs"] and cost["node_hours"] is not None and not cost["running"] for cost in costs)
        assert site.is_clear()

    def test_a_secret_reaches_its_run_and_is_not_stored(
        self, site: SiteUnderTest, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("TOKEN", "hush-hush-$1'")
        site.write(
            r"""
            secrets: [TOKEN]
            run: echo "$TOKEN ${#TOKEN}"
            metrics: {length: ' (\d+)$'}
            """
        )
        (row,), _ = site.run()
        assert site.workspace.output(row) == f"{'*' * 13} 13\n"
        assert row["metrics"]["length"] == 13
        assert "hush-hush" not in (site.workspace.results / "journal.jsonl").read_text()

    def test_failures_get_their_causes_and_are_torn_down(self, site: SiteUnderTest) -> None:
        site.write(
            """
            teardown: echo ${{ run.id }} >>SHARED/log
            tasks:
              bad: {run: 'echo oops >&2; exit 3'}
              after: {needs: bad, run: 'true'}
              slow: {run: sleep 303, timeout: 0.3s}
              huge: {run: 'true', resources: {nodes: TOO_MANY}}
            """
        )
        rows, messages = site.run(status=1)
        by_task = {row["task"]: row for row in rows}
        assert {task: (row["status"], row["cause"], row["attempts"]) for task, row in by_task.items()} == {
            "bad": ("failed", "exit", 1),
            "after": ("skipped", "dependency", 0),
            "slow": ("failed", "timeout", 1),
            "huge": ("skipped", "infeasible", 0),
        }, messages
        assert by_task["bad"]["exit_code"] == 3
        assert site.workspace.output(by_task["bad"], "stderr") == "oops\n"
        assert len(site.lines()) == 2
        assert site.is_clear()

    def test_finished_runs_are_reused(self, site: SiteUnderTest) -> None:
        site.write(
            """
            params: {code: [0, 3]}
            run: echo ${{ code }} >>SHARED/log; exit ${{ code }}
            """
        )
        rows, _ = site.run(status=1)
        assert site.run(status=1)[0] == rows
        assert sorted(site.lines()) == ["0", "3"]

    def test_a_killed_controller_costs_nothing_and_nothing_runs_twice(self, site: SiteUnderTest) -> None:
        workspace = site.workspace
        site.write(
            """
            params: {n: {from: 1, to: 6}}
            run: echo ${{ n }} >>SHARED/log; while [ ! -e SHARED/go ]; do sleep 0.1; done; echo ${{ n }}
            """
        )
        controller = site.start()
        wait_for(lambda: (workspace.results / "journal.jsonl").exists() and workspace.journal("began"), _START_S)
        running = [row for row in workspace.rows() if row["status"] == "running"]
        assert running
        assert all(row["hosts"] for row in running)
        controller.kill()
        controller.communicate()
        site.sh(f"touch {site.shared}/go")
        rows, _ = site.run()
        assert [workspace.output(row) for row in rows] == [f"{n}\n" for n in range(1, 7)]
        assert Counter(site.lines()) == Counter("123456")
        assert {row["attempts"] for row in rows} == {1}
        assert site.is_clear()

    def test_a_submitted_campaign_finishes_with_no_controller(self, site: SiteUnderTest) -> None:
        if not site.takes_whole_campaigns():
            pytest.skip("the site's runs need a controller")
        workspace = site.workspace
        count = site.submitted_runs
        site.write(
            """
            tasks:
              build:
                run: until [ -e SHARED/go ]; do sleep 0.1; done; echo model >${{ run.dir }}/made
              test:
                needs: build
                params: {n: {from: 1, to: COUNT}}
                retries: 1
                run: echo ${{ n }} >>SHARED/log; cat ${{ needs.build.dir }}/made; [ ${{ n }}.${{ run.attempt }} != 2.1 ]
              merge:
                needs: test
                run: for dir in ${{ needs.test.dirs }}; do cat "$dir/stdout"; done; echo merged >>SHARED/log
            """.replace("COUNT", str(count))
        )
        site.run("--submit")
        # A fake scheduler's jobs are on this machine too, and have the agent's program in their command lines.
        assert not [line for line in workspace.processes().values() if "-m benchyard" in line or "SHIPPED" in line]
        assert workspace.status()["submitted"]
        submissions = len(workspace.journal("submitted"))
        site.sh(f"touch {site.shared}/go")
        wait_for(lambda: not site.queue(), _UNATTENDED_S)
        made = Counter([*map(str, range(1, count + 1)), "2", "merged"])
        assert Counter(site.lines()) == made

        rows, _ = site.run()
        assert [row["status"] for row in rows] == ["passed"] * (count + 2)
        assert [row["attempts"] for row in rows] == [1, 1, 2] + [1] * (count - 1)
        assert workspace.output(rows[-1]) == "model\n" * count
        assert len(workspace.journal("submitted")) == submissions
        assert Counter(site.lines()) == made
        assert site.is_clear()

    def test_ctrl_c_tears_down_and_leaves_nothing(self, site: SiteUnderTest) -> None:
        controller = _start_endless_runs(site)
        controller.send_signal(signal.SIGINT)
        _check_stopped(site, finish(controller, 130))

    def test_cancel_with_no_controller_tears_down_and_leaves_nothing(self, site: SiteUnderTest) -> None:
        controller = _start_endless_runs(site)
        controller.kill()
        controller.communicate()
        _check_stopped(site, site.workspace.cli("cancel", "results/c").stderr)

    def test_a_checkpoint_is_carried_into_the_next_attempt(self, site: SiteUnderTest) -> None:
        site.write(
            """
            run: cd ${{ run.dir }}; echo ${{ run.attempt }} >>progress; [ $(wc -l <progress) = 2 ]
            checkpoint: true
            retries: 1
            """
        )
        (row,), _ = site.run()
        assert row["attempts"] == 2
        assert site.workspace.output(row, "progress") == "1\n2\n"

    def test_warm_ups_come_first_and_are_no_attempts(self, site: SiteUnderTest) -> None:
        site.write("run: echo ${{ run.repeat }} >>SHARED/log\nwarmup: 2")
        (row,), _ = site.run()
        assert site.lines()[-3:] == ["0", "0", "1"]
        assert row["attempts"] == 1

    def test_ranks_start_together_and_every_host_is_monitored(self, site: SiteUnderTest) -> None:
        _needs_several_hosts(site)
        site.write(
            """
            resources: {nodes: 2, ranks: 4}
            launch: per-rank
            monitors: [network]
            setup: sleep 0.$((NODE_RANK * 3)); echo set up >>SHARED/log
            run: echo $RANK/$WORLD_SIZE on ${{ host.name }} to $MASTER_ADDR after $(wc -l <SHARED/log)
            """
        )
        (row,), messages = site.run()
        first, second = row["hosts"]
        printed = [site.workspace.output(row, name) for name in ("stdout", "stdout.1", "stdout.2", "stdout.3")]
        master = site.master(printed[0], first)
        hosts = [first, first, second, second]
        assert printed == [f"{rank}/4 on {host} to {master} after 2\n" for rank, host in enumerate(hosts)]
        assert ("monitors need Python" in messages) != site.has_python
        if site.has_python:
            series = json.loads(open_results(site.workspace.results).export(rows="series"))
            assert {sample["host"] for sample in series} == {first, second}
            assert row["metrics"]["network_sent_bytes"] >= 0

    def test_a_failing_rank_stops_the_other_ranks(self, site: SiteUnderTest) -> None:
        _needs_several_hosts(site)
        site.write(
            """
            resources: {nodes: 2, ranks: 4}
            launch: per-rank
            run: if [ $RANK = 3 ]; then exit 5; fi; sleep 304
            """
        )
        (row,), _ = site.run(status=1)
        assert row["message"].startswith(f"rank 3 on {row['hosts'][1]}: exit code 5")
        assert site.is_clear()


def _needs_several_hosts(site: SiteUnderTest) -> None:
    if not site.several_hosts:
        pytest.skip("the site has one host")


def _start_endless_runs(site: SiteUnderTest) -> "subprocess.Popen[str]":
    """Returns the controller, once a run has begun."""
    site.write(
        """
        params: {n: [1, 2, 3, 4, 5, 6]}
        run: echo began >>SHARED/log; (setsid sleep 301 &); sleep 302
        teardown: echo torn >>SHARED/log
        """
    )
    controller = site.start()
    wait_for(site.lines, _START_S)
    return controller


def _check_stopped(site: SiteUnderTest, messages: str) -> None:
    assert site.is_clear(), messages
    steps = Counter(site.lines())
    assert steps["torn"] >= steps["began"] > 0
    statuses = {row["status"] for row in site.workspace.rows()}
    assert statuses in ({"cancelled"}, {"cancelled", "pending"})
    assert len(site.workspace.journal("leased")) == len(site.workspace.journal("released"))
