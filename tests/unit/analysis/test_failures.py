"""Failures in groups, each with a log's tail and a way to rerun it."""

import json
import re
import shlex

import pytest

import benchyard
from benchyard.analysis.data.failures import groups, log_tail, masked_message, matched_line

CAMPAIGN = """
    params: {n: [1, 2, 3, 4]}
    run: |
      echo ${{ n }} >> log
      test -e fixed && exit
      echo "context for ${{ n }}" >&2
      case ${{ n }} in
        1|2|7) echo "Segmentation fault at 0x${{ n }}f in rank ${{ n }}" >&2; exit 3;;
        3) printf 'no \\377 \\033]0;licence\\n' >&2; exit 1;;
      esac
"""


def rerun_commands(text):
    return [shlex.split(command) for command in re.findall(r"Rerun just these: benchyard (.*)", text)]


def test_messages_are_masked_as_dvsim_masks_them(shared_data):
    cases = json.loads((shared_data / "dvsim" / "failure_buckets.json").read_text())
    assert [masked_message(case["message"]) for case in cases] == [case["bucket"] for case in cases]


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("rank 1 on alpha: exit code 3", "rank 12 on beta.lab: exit code 3", True),
        ("no /r/runs/t/a-x_r1_0123456789abcdef.1/f", "no /r/runs/t/a-y_r2_aaaaaaaaaaaaaaaa.3/f", True),
        ("on alpha: setup: exit code 3", "on beta: setup: exit code 3", True),
        ("needs build cc=gcc, which failed", "needs build cc=icx opt=O2, which failed", True),
        ("needs build cc=gcc, which failed", "needs fetch cc=gcc, which failed", False),
        ("residual 1.5e-3", "residual 27", True),
        ("main.c:12: assertion failed", "main.c:99: assertion failed", False),
        ("md5 mismatch", "md4 mismatch", False),
    ],
)
def test_messages_are_alike_when_only_numbers_hosts_or_folders_differ(one, other, alike):
    assert (masked_message(one) == masked_message(other)) == alike


@pytest.mark.parametrize(
    ("cause", "message", "name"),
    [
        ("exit", "exit code 1", "stderr"),
        ("exit", "rank 0 on a: exit code 1", "stderr"),
        ("exit", "rank 1 on b: exit code 1", "stderr.1"),
        ("signal", "rank 2 on b: killed by SIGSEGV", "stdout.2"),
        ("setup", "on b: setup: exit code 1", "setup.log.1"),
        ("teardown", "teardown: exit code 1", "teardown.log"),
        ("metric", "no value for the metric m", "stdout"),
        ("pattern", "words of stderr.1", "stderr.1"),
    ],
)
def test_the_tail_is_of_the_step_and_process_that_failed(tmp_path, cause, message, name):
    for log in ("stdout", "stderr", "stdout.1", "stderr.1", "stdout.2", "setup.log", "setup.log.1", "teardown.log"):
        (tmp_path / log).write_text("earlier\n" * 50 + f"words of {log}\n")
    (tmp_path / "stderr.2").touch()
    found = log_tail(tmp_path, {"dir": ".", "cause": cause, "message": message, "hosts": ["a", "b"]}, 2)
    assert found == (tmp_path / name, ["earlier", f"words of {name}"])


@pytest.mark.slow
def test_each_group_shows_its_tail_and_a_command_that_reruns_just_it(bench):
    bench.write(CAMPAIGN)
    said = bench.cli("run", "--set", "n=1,3,4,7", "-o", "my results", status=1).stderr
    assert "2 runs failed: exit code 3: Segmentation fault at * in rank *\n" in said
    assert "    | context for 1\n    | Segmentation fault at 0x1f in rank 1\n" in said
    assert "1 run failed: exit code 1: no \ufffd" in said and "\x1b" not in said
    assert "Rerun all failed runs: benchyard run " in said and " --retry-failed\n" in said
    links = bench.folder / "my results" / "failed"
    assert sorted((link / "stderr").read_bytes()[12:13] for link in links.iterdir()) == [b"1", b"3", b"7"]
    bench.write("", "fixed")
    bench.cli(*rerun_commands(said)[0])
    assert sorted(bench.lines()[4:]) == ["1", "7"]
    assert [row["status"] for row in bench.rows("my results")] == ["passed", "failed", "passed", "passed"]
    assert [link.name[:5] for link in links.iterdir()] == ["c_n-3"]
    assert rerun_commands(bench.cli("status", "my results").stdout) == rerun_commands(said)[1:]


@pytest.mark.slow
def test_a_group_of_commands_given_with_c_can_be_rerun(bench):
    command = "echo ${{ n }} >> log; test -e fixed -o ${{ n }}${{ run.repeat }} != 21"
    said = bench.cli("run", "-c", command, "-p", "n=1,2", "--repeat", 2, status=1).stderr
    bench.write("", "fixed")
    bench.cli(*rerun_commands(said)[0])
    assert bench.lines()[4:] == ["2"]
    assert benchyard.open_results("results/commands").ok


def test_a_group_that_reaches_beyond_the_selection_says_so(bench):
    bench.run(CAMPAIGN)
    assert "Rerun these and 1 more like them: " in bench.cli("run", "--where", "n == 1", status=1).stderr


def test_a_campaign_from_python_is_told_the_argument_that_reruns_a_group(bench):
    campaign = benchyard.Campaign(name="c", run="test -e fixed")
    (group,) = groups(campaign.run()._view)
    assert group.id in bench.cli("status", "results/c").stdout
    bench.write("", "fixed")
    assert campaign.run(rerun=group.id).ok
    assert not (bench.results / "failed").exists()


@pytest.mark.parametrize("before", [0, 131_070, 131_072, 300_000], ids=["first", "ends a block", "at the edge", "far"])
def test_a_matched_fail_pattern_is_found_with_its_line_number_and_what_follows(tmp_path, before):
    (tmp_path / "stdout").write_text("no ERROR: late here\n")
    after = b"".join(b"then %d\r\n" % n for n in range(50))
    (tmp_path / "stderr").write_bytes(b"1%\r99%\r\n" * before + b"0%\r \x1b[31mERROR: late\x1b[0m\n" + after)
    found = matched_line(tmp_path, {"dir": ".", "cause": "pattern", "message": "ERROR: late"}, 3)
    assert found == (tmp_path / "stderr", before + 1, [" ERROR: late", "then 0", "then 1"])


def test_a_failure_shows_the_matched_line_and_not_the_end_of_a_long_log(bench):
    bench.run("run: seq 100\nfail_patterns: ^42")
    assert "/stdout:42:\n    | 42\n    | 43\n    | 44\n    | 45\n    | 46\n  Rerun" in bench.cli("status").stdout
