"""The promises that hold on every kind of site. A test module subclasses `Promises` and provides `place`."""

import json
import signal
from collections import Counter

import pytest

import benchyard
from support.bench import finish, wait_for


class Place:
    """The site `here`. Its hosts all see the folder `shared`, and `sh` runs a command where that is so too."""

    several_hosts = has_python = True
    too_many_nodes = 99

    def __init__(self, bench, shared):
        self.bench, self.shared = bench, shared

    def sh(self, command):
        raise NotImplementedError

    def queue(self):
        """The jobs that the scheduler still has."""
        return []

    def running(self):
        """The command lines of all that runs on its hosts."""
        raise NotImplementedError

    def master(self, said, first):
        """What the ranks should call the first host."""
        return first

    def write(self, text):
        self.bench.write(text.replace("SHARED", str(self.shared)).replace("TOO_MANY", str(self.too_many_nodes)))

    def lines(self, name="log"):
        return self.sh(f"cat {self.shared}/{name} 2>/dev/null || true").splitlines()

    def run(self, *arguments, status=0):
        done = self.bench.cli("run", "c.yaml", "--site", "here", *arguments, status=status)
        return self.bench.rows(), done.stderr

    def start(self, *arguments):
        return self.bench.start("run", "c.yaml", "--site", "here", *arguments)

    def is_clear(self):
        return not self.queue() and not [line for line in self.running() if "sleep 30" in line]


ENDLESS = """
    params: {n: [1, 2, 3, 4, 5, 6]}
    run: echo began >>SHARED/log; (setsid sleep 301 &); sleep 302
    teardown: echo torn >>SHARED/log
"""


def start_endless(place):
    place.write(ENDLESS)
    controller = place.start()
    wait_for(place.lines, 60)
    return controller


def check_stopped(place, bench, said):
    assert place.is_clear(), said
    steps = Counter(place.lines())
    assert steps["torn"] >= steps["began"] > 0
    statuses = {row["status"] for row in bench.rows()}
    assert "cancelled" in statuses and statuses <= {"cancelled", "pending"}
    assert len(bench.journal("leased")) == len(bench.journal("released"))


def share_out(metafunc, *providers):
    """For a module's `pytest_generate_tests`: gives `place` the name of each site that is to keep this promise.

    Each provider is a mapping from its sites to words from the names of their promises. Between them, a provider's
    sites must keep every promise.
    """
    if not hasattr(Promises, promise := metafunc.function.__name__):
        return
    chosen = [[site for site, words in sites.items() if any(word in promise for word in words)] for sites in providers]
    assert all(chosen), f"some provider has no site for {promise}"
    metafunc.parametrize("place", [site for sites in chosen for site in sites], indirect=True)


ALL = ["test"]


class Promises:
    def test_every_kind_of_run_ends_as_it_should_and_is_then_reused(self, place, bench, monkeypatch):
        monkeypatch.setenv("TOKEN", "hush-hush-$1'")
        bench.write("seven", "data/in put")
        bench.write("${{ word }}", "t.in")
        place.write(
            r"""
            inputs: [data]
            teardown: echo ${{ run.id }} >>SHARED/log
            tasks:
              build: {run: 'cp "data/in put" "$BENCHYARD_RUN_DIR/made"'}
              use:
                needs: build
                params: {word: ["a b", "%j $(x) '\""]}
                secrets: [TOKEN]
                templates: {t: t.in}
                run: echo ${{ word }}; cat ${{ needs.build.dir }}/made ${{ run.dir }}/t; echo " $TOKEN ${#TOKEN}"
                metrics: {length: ' (\d+)$'}
              bad: {run: 'echo oops >&2; exit 3'}
              after: {needs: bad, run: 'true'}
              slow: {run: sleep 303, timeout: 0.3s}
              huge: {run: 'true', resources: {nodes: TOO_MANY}}
            """
        )
        rows, said = place.run(status=1)
        by_task = {row["task"]: row for row in rows}
        assert {task: (row["status"], row["cause"], row["attempts"]) for task, row in by_task.items()} == {
            "build": ("passed", None, 1),
            "use": ("passed", None, 1),
            "bad": ("failed", "exit", 1),
            "after": ("skipped", "dependency", 0),
            "slow": ("failed", "timeout", 1),
            "huge": ("skipped", "infeasible", 0),
        }, said
        for row in (row for row in rows if row["task"] == "use"):
            word = row["params"]["word"]
            assert bench.output(row) == f"{word}\nseven{word} {'*' * 13} 13\n"
            assert row["metrics"]["length"] == 13 and len(row["hosts"]) == 1
        assert by_task["bad"]["exit_code"] == 3 and bench.output(by_task["bad"], "stderr") == "oops\n"
        assert "hush-hush" not in (bench.results / "journal.jsonl").read_text()
        assert set(by_task["use"]["hosts"]) <= set(bench.status()["hosts"])
        assert len(place.lines()) == 5 and place.is_clear()
        assert place.run("--where", "task != 'huge'", status=1)[0] == rows and len(place.lines()) == 5

    def test_a_killed_controller_costs_nothing_and_nothing_runs_twice(self, place, bench):
        place.write(
            """
            params: {n: {from: 1, to: 6}}
            run: echo ${{ n }} >>SHARED/log; while [ ! -e SHARED/go ]; do sleep 0.1; done; echo ${{ n }}
            """
        )
        controller = place.start()
        wait_for(lambda: bench.results.joinpath("journal.jsonl").exists() and bench.journal("began"), 60)
        running = [row for row in bench.rows() if row["status"] == "running"]
        assert running and all(row["hosts"] for row in running)
        controller.kill()
        controller.communicate()
        place.sh(f"touch {place.shared}/go")
        rows, _ = place.run()
        assert [bench.output(row) for row in rows] == [f"{n}\n" for n in range(1, 7)]
        assert Counter(place.lines()) == Counter("123456") and {row["attempts"] for row in rows} == {1}
        assert place.is_clear()

    def test_ctrl_c_tears_down_and_leaves_nothing(self, place, bench):
        controller = start_endless(place)
        controller.send_signal(signal.SIGINT)
        check_stopped(place, bench, finish(controller, 130))

    def test_cancel_with_no_controller_tears_down_and_leaves_nothing(self, place, bench):
        controller = start_endless(place)
        controller.kill()
        controller.communicate()
        check_stopped(place, bench, bench.cli("cancel", "results/c").stderr)

    def test_a_checkpoint_is_carried_over_and_warm_ups_come_first(self, place, bench):
        place.write(
            """
            tasks:
              steps:
                run: cd ${{ run.dir }}; echo ${{ run.attempt }} >>progress; [ $(wc -l <progress) = 2 ]
                checkpoint: true
                retries: 1
              warm: {run: 'echo ${{ run.repeat }} >>SHARED/log', warmup: 2}
            """
        )
        (steps, warm), _ = place.run()
        assert steps["attempts"] == 2 and bench.output(steps, "progress") == "1\n2\n"
        assert place.lines()[-3:] == ["0", "0", "1"] and warm["attempts"] == 1

    def test_ranks_start_together_and_a_failing_one_stops_the_rest(self, place, bench):
        if not place.several_hosts:
            pytest.skip("the site has one host")
        place.write(
            """
            params: {bad: [9, 3]}
            resources: {nodes: 2, ranks: 4}
            launch: per-rank
            monitors: [network]
            setup: sleep 0.$((NODE_RANK * 3)); echo set up >>SHARED/log${{ bad }}
            run: |
              echo $RANK/$WORLD_SIZE on ${{ host.name }} to $MASTER_ADDR after $(wc -l <SHARED/log${{ bad }})
              [ ${{ bad }} = 9 ] || { [ $RANK != 3 ] || exit 5; sleep 304; }
            """
        )
        (good, bad), messages = place.run(status=1)
        first, second = good["hosts"]
        if place.has_python:
            series = json.loads(benchyard.open_results(bench.results).export(rows="series", where="bad == 9"))
            assert {each["host"] for each in series} == {first, second} and good["metrics"]["network_sent_bytes"] >= 0
        assert ("monitors need Python" in messages) != place.has_python
        said = [bench.output(good, f"stdout.{rank}" if rank else "stdout") for rank in range(4)]
        hosts, master = [first, first, second, second], place.master(said[0], first)
        assert said == [f"{rank}/4 on {host} to {master} after 2\n" for rank, host in enumerate(hosts)]
        assert bad["message"].startswith(f"rank 3 on {bad['hosts'][1]}: exit code 5") and place.is_clear()
