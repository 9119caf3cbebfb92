"""Git revisions on real SSH hosts and on real Slurm."""

import pytest
from support.repositories import (
    SPOILS_ITS_TREE,
    check_each_run_had_its_own_tree,
    check_the_example_names_the_slow_commit,
    with_two_revisions,
)

ACCOUNTING = False


def test_ssh_hosts_get_their_trees(bench, lab):
    with_two_revisions(bench.folder)
    check_each_run_had_its_own_tree(bench, bench.run(SPOILS_ITS_TREE, site="rack"))


@pytest.mark.parametrize("user", ["alice", "bob"], ids=["own homes", "shared home"])
def test_all_hosts_of_a_run_have_its_tree_until_their_teardown_ends(bench, lab, user):
    with_two_revisions(bench.folder)
    (row,) = bench.run(
        f"""
        sites: {{s: {lab.site(f"{user}@node[1-3]")}}}
        params: {{rev: {{git: old}}}}
        resources: {{nodes: all}}
        launch: per-node
        run: cat ${{{{ rev.dir }}}}/n
        teardown: sleep 0.$((3 * ${{{{ host.rank }}}})); cat ${{{{ rev.dir }}}}/n
        metrics: {{total: {{regex: '\\d+', take: sum}}}}
        """,
        site="s",
    )
    assert (row["status"], row["metrics"]["total"]) == ("passed", 3)


def test_bisect_and_history_name_the_slow_commit_on_slurm(clusters, bench):
    """Each step waits for a job, so `bisect` gets only the ten commits that hold the broken one and the slow one."""
    clusters("slurm", "pack: true, max_jobs: 1")
    check_the_example_names_the_slow_commit(bench, "here", "main~20..main~10")
