"""Campaigns over git revisions."""

import os
import signal
import sys

import pytest
from support.bench import finish, wait_for
from support.command_line import in_process
from support.repositories import SPOILS_ITS_TREE, Repo, check_each_run_had_its_own_tree, with_two_revisions

import benchyard

BUILT = """
    params: {rev: {git: [old, main]}}
    tasks:
      build:
        run: echo build ${{ rev }} >> log; cd ${{ rev.dir }}; cp n ${{ run.dir }}; env true
      bench:
        needs: build
        run: echo bench ${{ rev }} >> log; env cat ${{ needs.build.dir }}/n
        metrics: {count: '\\d+'}
        repeat: 2
    """


def made(bench, **options):
    """What one more `run` makes."""
    (bench.folder / "log").unlink(missing_ok=True)
    bench.run(**options)
    return sorted(bench.lines())


@pytest.mark.parametrize(
    "settings",
    [
        "slots: 2",
        pytest.param("slots: 2, root: ../area", marks=pytest.mark.slow),
        pytest.param("python: none, root: ../area", marks=pytest.mark.slow),
    ],
)
def test_a_run_that_writes_into_its_tree_spoils_no_other_and_leaves_nothing(bench, settings):
    repo = with_two_revisions(bench.folder)
    bench.describe_sites(f"here: {{provider: local, {settings.replace('..', str(bench.folder.parent))}}}")
    check_each_run_had_its_own_tree(bench, bench.run(SPOILS_ITS_TREE, site="here"))
    assert repo.git("status", "--porcelain", "--untracked-files=no") == ""
    assert not list(bench.results.glob("work/[tc]*")) and not list(bench.folder.parent.glob("area/**/work/copies/*"))


@pytest.mark.slow
def test_batch_jobs_get_their_trees(farm):
    with_two_revisions(farm.bench.folder)
    farm.describe("pack: true")
    check_each_run_had_its_own_tree(farm.bench, farm.bench.run(SPOILS_ITS_TREE, site="here"))


def test_git_in_a_tree_does_not_find_the_users_repository(bench):
    with_two_revisions(bench.folder)
    (row,) = bench.run("params: {rev: {git: main}}\nrun: cd ${{ rev.dir }}; git reset --hard old")
    assert "not a git repository" in row["message"] and bench.lines("n") == ["2"]


@pytest.mark.slow
def test_when_one_revision_moves_the_others_are_measured_again_but_not_built(bench):
    repo = with_two_revisions(bench.folder)
    bench.run(BUILT)
    bench.write("edited, but not committed", "n")
    assert made(bench) == []
    repo.commit(n="3\n")
    assert made(bench) == ["bench main"] * 2 + ["bench old"] * 2 + ["build main"]
    assert [row["metrics"]["count"] for row in bench.rows() if row["task"] == "bench"] == [1, 1, 3, 3]
    assert made(bench) == []
    assert made(bench, set={"rev": ["old", "main", "main~1"]}) == ["bench main~1"] * 2 + ["build main~1"]
    repo.commit(n="4\n")
    assert made(bench, reuse=True) == ["bench main"] * 2 + ["build main"]


@pytest.mark.slow
def test_a_range_that_moves_on_runs_only_its_new_commit(bench):
    repo = with_two_revisions(bench.folder)
    repo.commit(n="3\n")
    bench.run(BUILT, set={"rev": "main~2..main"})
    new = repo.commit(n="4\n")[:7]
    assert made(bench, set={"rev": "main~2..main"}) == [f"bench {new}"] * 2 + [f"build {new}"]


@pytest.mark.slow
def test_a_script_beside_the_campaign_still_counts_but_the_work_trees_code_does_not(bench):
    repo = Repo(bench.folder)
    harness = (
        "import sys; sys.path.append(sys.argv[1] + '/src')\nimport helper, library\nprint(1, file=open('log', 'a'))"
    )
    repo.commit(**{"src/library.py": "", "harness.py": harness, "helper.py": ""})
    bench.run(f"params: {{rev: {{git: main}}}}\nrun: {sys.executable} -B harness.py ${{{{ rev.dir }}}}")
    bench.write("x = 1", "src/library.py")
    assert made(bench) == []
    bench.write(harness + "\n", "harness.py")
    assert made(bench) == ["1"]
    bench.write("x = 1", "helper.py")
    with pytest.raises(benchyard.InputError, match=r"may be out of date.*\n  helper.py"):
        bench.run()


@pytest.mark.slow
def test_no_revision_is_measured_while_another_is_being_built(bench):
    with_two_revisions(bench.folder)
    bench.run(BUILT.replace("env true", "[ ${{ rev }} = old ] || sleep 0.5; echo built >> $OLDPWD/log"), jobs=2)
    assert [line.split()[0] for line in bench.lines()][4:] == ["bench"] * 4


@pytest.mark.slow
def test_clean_frees_the_trees_that_a_killed_run_has_left(bench):
    with_two_revisions(bench.folder)
    bench.write("params: {rev: {git: main}}\nrun: ls ${{ rev.dir }} > log; sleep 100")
    controller = bench.start("run")
    wait_for(bench.lines)
    os.kill(controller.pid, signal.SIGKILL)
    finish(controller, -signal.SIGKILL)
    in_process("cancel")
    assert list(bench.results.glob("work/trees/*"))
    in_process("clean")
    assert not list(bench.results.glob("work/[tc]*/*"))


@pytest.mark.slow
def test_tables_and_charts_show_each_commits_date_and_subject_as_text(bench):
    repo = with_two_revisions(bench.folder)
    repo.commit("<b>Cache</b> | [red]it\x1b[31m", n="3\n")
    bench.run(BUILT)
    shown = "<b>Cache</b> | [red]it\ufffd[31m"
    for command in (["plan"], ["summary"], ["compare", "--baseline", "rev == 'old'"]):
        assert f"main  2026-03-01  {shown}" in in_process(*command).stdout
    assert "<b>Cache</b> |" not in in_process("summary", "--format", "markdown").stdout
    in_process("plot", "--y", "count", "-o", "chart.svg")
    assert "main 2026-03-01 &lt;b&gt;Cache&lt;/b&gt;" in (bench.folder / "chart.svg").read_text()
