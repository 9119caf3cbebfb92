"""`plan --forecast`, on results whose durations the tests set."""

import json

import pytest
from click.testing import CliRunner

from benchyard.cli import benchyard
from benchyard.errors import InputError


def plan(*arguments):
    return CliRunner().invoke(benchyard, ["plan", "c.yaml", *arguments], catch_exceptions=False)


def forecast(hosts, *arguments):
    done = plan("--forecast", hosts, "--format", "json", *arguments)
    return json.loads(done.stdout), done.stderr


def times(hosts, *arguments):
    return pytest.approx([row["time_s"] for row in forecast(hosts, *arguments)[0]])


def measure(bench, text, length, **options):
    """Run the campaign, then rewrite the journal as if each run had taken `length(row)` seconds."""
    lengths = {row["id"]: length(row) for row in bench.run(text, **options) if row["status"] == "passed"}
    journal = bench.results / "journal.jsonl"
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    for record in records:
        if record["is"] == "ended" and record["id"] in lengths:
            record["metrics"]["wall_s"] = lengths[record["id"]]
            record["ended"] = record["started"]
        if record["is"] == "leased":
            record["facts"] |= {"cpus": 8, "gpus": ["0", "1"]}
    journal.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_with_nothing_measured_it_says_so_and_writes_nothing(bench):
    bench.write("run: 'true'\nrepeat: 3")
    rows, said = forecast("2")
    assert [(row["hosts"], row["runs"], row["time_s"]) for row in rows] == [(2, 3, None)]
    assert "nothing like the 3 runs to make has been measured" in said
    assert plan("--forecast", "2").stdout == "" and not bench.results.exists()


def test_runs_are_spread_over_the_hosts_and_warm_up_on_each(bench):
    measure(bench, "run: 'true'", lambda row: 100)
    assert "Nothing is left" in forecast("1")[1]
    assert times("1,2,3,6,50", "--repeat", "7") == [600, 300, 200, 100, 100]
    assert times("1", "--fresh") == [100]
    done = plan("--forecast", "4", "--repeat", "7")
    assert done.stdout.splitlines()[-1].split() == ["4", "6", "3.33", "min", "75%"]
    assert "Measured for 6 runs" in done.stderr and "Guessed" not in done.stderr
    bench.write("run: 'true'\nwarmup: 2\nrepeat: 7")
    assert times("1,3") == [800, 400]


def test_slots_nodes_and_gpus_decide_what_runs_together(bench):
    measure(bench, "run: 'true'", lambda row: 10)
    for more, expected in {
        "sites: {local: {slots: 4}}": [20, 10],
        "sites: {local: {slots: cores}}": [10, 10],
        "sites: {local: {slots: cores}}\nresources: {cpus: 4}": [40, 10],
        "sites: {local: {slots: cores}}\nresources: {gpus: 2}": [80, 20],
        "sites: {local: {slots: 4}}\nresources: {exclusive: true}": [80, 20],
        "resources: {nodes: all}": [80, 80],
        "resources: {nodes: 2}": [0, 40],
    }.items():
        bench.write(f"run: 'true'\nrepeat: 8\n{more}")
        assert times("1,4", "--fresh") == expected, more
    rows, said = forecast("1,4")
    assert [row["left_out"] for row in rows] == [8, 0] and "before the task changed" in said


def test_a_run_waits_for_what_it_needs_and_an_unmeasured_task_is_named(bench):
    text = "tasks:\n  build: {run: 'true'}\n  test: {run: 'true', needs: build, repeat: 4}\n"
    measure(bench, text, lambda row: 60 if row["task"] == "build" else 10)
    assert times("1,2,100", "--fresh") == [100, 80, 70]
    assert times("1,2", "--repeat", "1", "--fresh") == [70, 70]
    bench.write(text + "  merge: {run: 'true', needs: test}")
    rows, said = forecast("2", "--fresh")
    assert (rows[0]["time_s"], rows[0]["lower_bound"]) == (80, True)
    assert '1 run of "merge", which has never been measured' in said
    assert "at least 80 s" in plan("--forecast", "2", "--fresh").stdout


def test_unmeasured_points_are_guessed_from_their_neighbours(bench):
    text = "params: {tool: [a, b], n: [1, 3]}\nrun: 'true'"
    length = lambda row: row["params"]["n"] * {"a": 10, "b": 100}[row["params"]["tool"]]  # noqa: E731
    measure(bench, text, length, where="tool == 'a' or n == 1")
    rows, said = forecast("1")
    assert rows[0]["time_s"] == pytest.approx(300, rel=0.01) and "Guessed for 1 run, from other points" in said
    assert forecast("1", "--set", "n=2", "--set", "tool=a")[0][0]["time_s"] == pytest.approx(20, rel=0.01)
    rows, said = forecast("1", "--set", "n=9", "--set", "tool=a")
    assert rows[0]["time_s"] == pytest.approx(30, rel=0.01) and "outside the measured range" in said


@pytest.mark.parametrize("hosts", ["0", "", "two", "1,,2", "1.5", "100001", "node[1-4]"])
def test_a_bad_number_of_hosts_is_refused(bench, hosts):
    bench.write("run: 'true'")
    with pytest.raises(InputError, match=r"--forecast: .* as in 4 or 2,4,8"):
        plan("--forecast", hosts)
