"""The command line, as a shell or a terminal sees it."""

import contextlib
import csv
import json
import os
import pty
import re
import subprocess

import pytest
from click.testing import CliRunner
from support.bench import BENCHYARD, wait_for
from support.busy_host import stderr_without_busy_warning

from benchyard import InputError
from benchyard.cli import benchyard as main

SWEEP = "params: {n: [1, 2]}\nrun: echo out${{ n }}; echo err${{ n }} >&2\nrepeat: 2\n"


@pytest.fixture
def quick(bench, monkeypatch):
    """A command's stdout, without the cost of a process."""
    monkeypatch.setattr("benchyard.cli.terminal.show_log", lambda: None)
    return lambda *words: CliRunner().invoke(main, words, catch_exceptions=False).stdout


def test_init_writes_a_campaign_and_overwrites_nothing(bench, quick):
    assert "compress" in quick("init", "--list")
    quick("init")
    assert quick("plan", "--count") == "9\n" and os.path.getsize("corpus.txt") >= 1_000_000
    mine = bench.write("run: mine", "compress.yaml")
    with pytest.raises(InputError, match="exists already"):
        quick("init")
    assert mine.read_text() == "run: mine"
    with pytest.raises(InputError, match='Did you mean "pipeline"'):
        quick("init", "pipe-line")


def test_plan_shows_what_would_run_and_writes_nothing(bench, quick, monkeypatch):
    monkeypatch.setenv("TOKEN", "hidden")
    bench.write("params: {n: [1, a b]}\nsecrets: [TOKEN]\nrun: touch ${{ run.dir }}/${{ n }}\nrepeat: 3")
    assert json.loads(quick("plan", "--format", "json")) == [{"task": "c", "params": {"n": n}} for n in (1, "a b")]
    assert quick("plan", "--count", "--set", "n=1,2,3", "--where", "n > 1") == "2\n"
    scripts = quick("plan", "--scripts")
    assert "touch ${{ run.dir }}/'a b'" in scripts and "export TOKEN " in scripts and "hidden" not in scripts
    assert os.listdir() == ["c.yaml"]
    bench.run(where="n == 1", repeat=2)
    assert [line.split() for line in quick("plan").splitlines()[2:]] == [["1", "1", "2"], ["a", "b", "3", "0"]]


def test_run_prints_its_table_on_stdout_and_plain_messages_on_stderr_in_any_locale(bench):
    bench.write(SWEEP.replace("1, 2", "1, é"))
    done = bench.cli("run", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    heading, rule, first_row = done.stdout.splitlines()[:3]
    was_disturbed = any(row["warnings"] for row in bench.rows())
    assert heading.split() == ["n", "passed", "wall_s"] + (["warnings"] if was_disturbed else [])
    assert re.fullmatch("[- ]+", rule)
    assert re.fullmatch(r"1 +2 of 2 +[\d.,]+ [mu]?s \(range [\d.,]+ to [\d.,]+\)(,? +\d [a-z]+)*", first_row)
    messages = stderr_without_busy_warning(done.stderr)
    assert messages.startswith("c: 4 runs to make.\npassed: n=") and "\x1b" not in done.stderr
    assert done.stderr.endswith("4 passed. Results are in results/c\n")
    assert bench.output(bench.rows()[-1]) == "outé\n"


def test_commands_given_with_c_are_always_measured_afresh(bench, quick):
    for _ in range(2):
        quick("run", "-c", "echo a${{ n }} >> log", "-c", "echo b >> log", "-p", "n=1,2", "--repeat", "1")
    assert sorted(bench.lines()) == ["a1", "a1", "a2", "a2", "b", "b", "b", "b"]
    assert [row["params"]["n"] for row in json.loads(quick("export"))] == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["run", "--repaet", "2"], 2, "--repeat"),
        (["summary"], 2, "results/c holds no results"),
        (["run", "--detach", "--where", "m > 1"], 2, '"m"'),
        (["run", "--detach", "-o", "c.yaml/below"], 3, "cannot use"),
    ],
)
def test_an_error_has_its_exit_status_and_goes_to_stderr(bench, words, status, message):
    bench.write(SWEEP)
    done = bench.cli(*words, status=status)
    assert message in done.stderr and not done.stdout


def test_summary_and_export_choose_a_format_by_the_name_of_the_file(bench, quick):
    rows = bench.run(SWEEP, tag="v1")
    assert json.loads(quick("export")) == json.loads(quick("export", "@v1")) == rows
    assert quick("export", "results/c", "-o", "runs.csv") == quick("summary", "c.yaml", "-o", "points.jsonl") == ""
    assert [row["id"] for row in csv.DictReader(bench.lines("runs.csv"))] == [row["id"] for row in rows]
    assert [*map(json.loads, bench.lines("points.jsonl"))] == json.loads(quick("summary", "--format", "json"))
    assert quick("summary", "--metric", "sys_s").partition("\n\n")[2].split()[:3] == ["n", "passed", "sys_s"]
    with pytest.raises(InputError, match="cannot write absent/x"):
        quick("export", "-o", "absent/x")


@pytest.mark.parametrize(("command", "status"), [("export", 141), ("status", 141), ("logs", 141), ("run", 0)])
def test_a_closed_pipe_is_no_error_to_report(bench, command, status):
    bench.run(SWEEP, repeat=1)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*BENCHYARD, command], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == status and not re.search("Error|Exception", done.stderr)


def test_logs_prints_the_chosen_runs_and_attempts(bench, quick):
    rows = bench.run("""
        params: {n: [1, 2]}
        setup: echo setup
        run: echo ${{ n }}.${{ run.attempt }}; echo err >&2; test ${{ n }} = 1
        teardown: echo teardown
        retries: 1
    """)
    assert quick("logs", rows[0]["id"][:7]).split() == ["setup", "1.1", "err", "teardown"]
    assert quick("logs", "--failed") == quick("logs", "--where", "n > 1") == quick("logs", "--attempt", "2")
    assert re.findall(r"\d\.\d", quick("logs") + quick("logs", "--attempt", "1")) == ["1.1", "2.2", "1.1", "2.1"]
    assert quick("logs", "--attempt", "3") == ""
    for name in ("teardown.log.1", "stderr.1", "stdout.1", "setup.log.1"):
        (bench.results / rows[0]["dir"] / name).write_text(name + "\n")
    expected = "setup setup.log.1 1.1 err stdout.1 stderr.1 teardown teardown.log.1"
    assert quick("logs", "c.yaml", rows[0]["id"]).split() == expected.split()
    with pytest.raises(InputError, match="no current run has an id"):
        quick("logs", "c.yaml", "xyz")


def test_logs_finds_the_earlier_attempts_of_a_checkpoint(bench, quick):
    bench.run("run: echo ${{ run.attempt }}; test ${{ run.attempt }} = 3\nretries: 2\ncheckpoint: true")
    assert [quick("logs", "--attempt", n) for n in "123"] == ["1\n", "2\n", "3\n"]


def test_a_detached_campaign_can_be_watched_and_followed_to_its_end(bench, quick):
    bench.write("""
        run: |
          echo begin${{ run.attempt }}
          until test -e go; do sleep 0.02; done
          echo end${{ run.attempt }}
          test ${{ run.attempt }} = 3
        retries: 2
    """)
    said = bench.cli("run", "--detach", timeout=30).stderr
    wait_for(lambda: quick("logs") == "begin1\n")
    status = json.loads(quick("status", "--format", "json"))
    assert status["tasks"]["c"]["running"] == 1 and f"as process {status['controller']['pid']}," in said
    assert re.search(r"c: running as process \d+ .* c #1: \d+ seconds? so far", quick("status"), re.DOTALL)
    follower = bench.start("logs", "--follow")
    assert follower.stdout.readline() == "begin1\n"
    bench.write("", "go")
    assert follower.communicate()[0].split() == ["end1", "begin2", "end2", "begin3", "end3"]
    assert quick("status").startswith("c: finished. 1 passed.")
    wait_for(lambda: "1 passed" in (bench.results / "controller.log").read_text())


def test_a_terminal_shows_live_counts_and_one_line_for_a_kind_of_failure(bench):
    bench.write("""
        tasks:
          slow: {run: sleep 0.3, repeat: 2}
          bad: {run: 'echo "[bold]oops ${{ run.repeat }}" >&2; false', repeat: 3}
    """)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    process = subprocess.Popen([*BENCHYARD, "run"], stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while data := terminal.read(4096):
            shown += data
    text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", shown.decode())
    assert process.wait() == 1 and shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
    assert re.search(r"task +pending +running +passed +failed +skipped +cancelled\s+slow +\d +\d", text)
    assert re.search(r"━ +\d of 5 done, about \d+ seconds? left", text)
    assert re.findall(r"failed: bad #\d: (.*)\r", text) == ["exit code 1: [bold]oops 1"]
    assert "3 runs failed: exit code 1: [bold]oops *" in text


def test_a_quiet_run_says_only_what_went_wrong(bench):
    bench.write("params: {n: [1, 2]}\nrun: test ${{ n }} -lt 3\nrepeat: 2")
    done = bench.cli("run", "-q")
    assert done.stdout.count("2 of 2") == 2 and stderr_without_busy_warning(done.stderr) == ""
    said = stderr_without_busy_warning(bench.cli("run", "--quiet", "--set", "n=3,4,4,0", status=1).stderr)
    assert "Warning: " in said and "4 runs failed: exit code 1" in said and "2 passed, 4 failed" in said
    assert "passed: " not in said and "to run" not in said
