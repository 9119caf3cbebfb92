"""`benchyard bisect` on real repositories."""

import os
import signal

import pytest
from support.bench import finish, wait_for
from support.command_line import in_process
from support.repositories import Repo, check_the_example_names_the_slow_commit

import benchyard

# A commit builds if its file `n` holds a number. That is the metric at size=big.
CAMPAIGN = """
    params: {rev: {git: [main]}}
    tasks:
      build:
        run: echo build ${{ rev.commit }} >> log; grep '[0-9]' ${{ rev.dir }}/n > ${{ run.dir }}/n
      bench:
        needs: build
        params: {size: [small, big]}
        run: |
          echo ${{ run.id }} >> log
          while [ "$HOLD" ] && [ ! -e go ] && [ $(wc -l < log) -gt 30 ]; do touch held; sleep 0.05; done
          if [ ${{ size }} = big ]; then cat ${{ needs.build.dir }}/n; else echo 1; fi
        metrics: {count: {regex: '\\d+', better: lower}}
    """


def history(bench, *levels):
    repo = Repo(bench.folder)
    bench.write(CAMPAIGN)
    return repo, [repo.commit(f"Commit {number}", n=level) for number, level in enumerate(levels)]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_bisect_and_history_name_the_commit_that_slowed_a_real_program(bench):
    check_the_example_names_the_slow_commit(bench, "local", "v1.0..main")


@pytest.mark.slow
def test_a_killed_bisection_resumes_with_no_run_made_twice_and_leaves_other_results_alone(bench, monkeypatch):
    monkeypatch.setenv("HOLD", "1")
    _, ids = history(bench, 100, 100, 110)
    bench.run()
    journal = (bench.results / "journal.jsonl").read_bytes()
    (bench.folder / "log").unlink()
    arguments = ("bisect", "c.yaml", "main~2..main", "--metric", "count")
    controller = bench.start(*arguments)
    wait_for((bench.folder / "held").exists, 60)
    os.kill(controller.pid, signal.SIGKILL)
    finish(controller, -signal.SIGKILL)
    bench.write("", "go")

    done = in_process(*arguments)
    assert done.stdout == f"{ids[2]}\n"
    assert "This commit made count of bench size=big 10.0% higher (from 100 to 110)" in done.stderr
    made = bench.lines()
    assert len(made) == len(set(made)) == 3 + 20 + 15 + 10
    assert in_process(*arguments).stdout == done.stdout and bench.lines() == made
    assert (bench.results / "journal.jsonl").read_bytes() == journal


@pytest.mark.slow
def test_all_candidates_are_named_if_the_change_hides_among_commits_that_do_not_build(bench):
    _, ids = history(bench, 100, "broken", 110)
    done = in_process("bisect", "main~2..main", "--metric", "count", status=1)
    assert done.stdout.split() == ids[1:] and "One of these 2 commits" in done.stderr
    found = benchyard.load("c.yaml").bisect("main~1..main")
    assert (found["outcome"], found["commit"], found["skipped"]) == ("no result", None, [ids[1]])


@pytest.mark.slow
def test_ends_that_do_not_differ_are_reported_and_fresh_measures_them_again(bench):
    history(bench, 100, 100, 110)
    arguments = ("bisect", "main~2..main", "--metric", "count", "--where", "size == 'small'")
    for options, lines in (((), 12), (("--fresh",), 24)):
        done = in_process(*arguments, *options, status=1)
        assert not done.stdout and len(bench.lines()) == lines
        assert "The ends do not differ. Every run gave the same count" in done.stderr


@pytest.mark.slow
def test_a_branch_is_searched_from_where_it_left_the_good_end_and_by_the_rows_of_a_table(bench):
    repo, _ = history(bench, "a 1\nb 1\n")
    repo.git("checkout", "-q", "-b", "side")
    slow = repo.commit(n="a 9\nb 2\n")
    repo.git("checkout", "-q", "main")
    repo.commit(n="a 5\nb 2\n")
    table = {"regex": r"(?P<case>\w) (?P<value>\d)", "by": "case"}
    campaign = benchyard.Campaign(params={"rev": {"git": "main"}}, run="cat ${{ rev.dir }}/n", metrics={"count": table})
    found = campaign.bisect("main..side", metric="count", where="case == 'b'")
    assert (found["commit"], found["params"], found["ratio"]) == (slow, {"case": "b"}, pytest.approx(2))


def test_bad_arguments_are_refused_before_anything_is_written(bench):
    history(bench, 1, 2)
    campaign = benchyard.load("c.yaml")
    for commits, options, message in [
        ("main", {}, "is no range"),
        ("main..main~1", {}, "older end first"),
        ("main..worktree", {}, "both ends must be commits"),
        ("main~1..main", {"metric": "cuont"}, 'Did you mean "count"'),
        ("main~1..main", {"where": "size == 'huge'"}, "no point satisfies"),
        ("main~1..main", {"where": "rev == 'main'"}, "the search chooses rev"),
        ("main~1..main", {"set": {"rev": "main"}}, "the range gives rev its values"),
        ("main~1..main", {"task": "bnech"}, 'Did you mean "bench"'),
        ("main~1..main", {"param": "size"}, "unknown git parameter"),
        ("main~1..main", {"max_repeat": 2}, "--max-repeat"),
    ]:
        with pytest.raises(benchyard.InputError, match=message):
            campaign.bisect(commits, **options)
    with pytest.raises(benchyard.InputError, match="no git parameter"):
        benchyard.Campaign(run="true").bisect("main~1..main")
    for arguments in (["main~1", "main"], ["c.yaml", "main~1", "main"]):
        with pytest.raises(benchyard.InputError, match=r"give the range to search as GOOD\.\.BAD"):
            in_process("bisect", *arguments)
    assert not bench.results.parent.exists()
