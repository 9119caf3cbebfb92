"""A campaign of pinned runs, and what it must do on any site with the hosts node1, node2 and node3."""

CAMPAIGN = """
    site: here
    launch: per-node
    run: echo ${{ host.name }}
    tasks:
      each: {params: {node: {hosts: each}}, where: "node in ['node1', 'node3']"}
      pairs: {params: {"a, b": {hosts: pairs}}, where: "a == 'node1' and b == 'node3'"}
      reversed: {resources: {hosts: [node2, node1]}}
"""
HOSTS = [["node1"], ["node3"], ["node1", "node3"], ["node2", "node1"]]


def ranks(bench, row):
    """The host that each rank ran on, by its own account."""
    logs = ["stdout", *(f"stdout.{rank}" for rank in range(1, len(row["hosts"])))]
    return [bench.output(row, log).strip() for log in logs]


def check_runs_go_to_their_hosts(bench):
    bench.write(CAMPAIGN)
    bench.cli("run", "c.yaml")
    rows = bench.rows()
    assert [row["hosts"] for row in rows] == HOSTS
    assert [ranks(bench, row) for row in rows] == HOSTS


def check_a_drained_host_is_not_tested(bench, reason, drain, resume):
    """`drain` and `resume` act on node3, and `reason` is how the site then describes it."""
    bench.write(CAMPAIGN)
    drain()
    try:
        stderr = bench.cli("run", "c.yaml", status=1).stderr
    finally:
        resume()
    assert f"  node3: {reason}.\n" in stderr and stderr.count("Not tested: ") == 1, stderr
    assert "  node1: no run of pairs was made there, as node3 could not take part.\n" in stderr, stderr
    rows = bench.rows()
    assert [row["cause"] for row in rows] == [None, "untested", "untested", None], stderr
    assert [ranks(bench, row) for row in (rows[0], rows[3])] == [HOSTS[0], HOSTS[3]]


def check_a_drained_host_is_tested_later(bench, reason, drain, resume):
    check_a_drained_host_is_not_tested(bench, reason, drain, resume)
    check_runs_go_to_their_hosts(bench)
    assert [row["attempts"] for row in bench.rows()] == [1] * 4
