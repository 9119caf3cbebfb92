"""`check`, `exec`, `put`, `get` and `reserve` on real SSH hosts."""

import json
import os
import signal

import pytest
from support.bench import wait_for
from support.lab.labs import endure

import benchyard

FAMILY = "(setsid sleep 301 &); (trap '' TERM; env -i sleep 301) & sleep 301"


def sleepers(lab):
    return [sum(line.split(None, 1)[1] == "sleep 301" for line in lab.processes(node)) for node in lab.nodes]


def cut_off(bench, lab, monkeypatch, node):
    """Write a campaign whose site `quick` cannot reach this node. Only that one gets less time to answer than usual."""
    ssh = f"""
        #!/bin/sh
        case "$*" in *@{node}*) set -- -o ConnectTimeout=4 "$@";; esac
        exec /usr/bin/ssh "$@"
        """
    bench.write(ssh, "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    bench.write(f"run: 'true'\nsite: quick\nsites: {{quick: {lab.site()}}}")
    lab.do("cut", node)


def test_check_reports_each_hosts_facts(bench, lab):
    found = json.loads(bench.cli("check", "--site", "rack", "--format", "json").stdout)
    assert [(host["site"], host["host"], host["ok"]) for host in found] == [("rack", node, True) for node in lab.nodes]
    python, home, user = lab.on("node1", "/usr/bin/python3 -V | cut -c8-; echo ~alice; id -u alice").split()
    assert {(host["python"], host["root"]) for host in found} == {(python, f"{home}/.cache/benchyard-{user}")}
    assert all(host["free_bytes"] > 0 and host["gpus"] == [] and host["cpus"] >= 1 for host in found)


def test_check_names_each_fault_of_a_campaigns_sites_with_its_remedy(bench, lab):
    locked, bare = lab.site("alice@node1", "root: /usr/x"), lab.site("alice@node2", "python: /none")
    bench.write(
        f"run: 'true'\nparams: {{at: [locked, bare]}}\nsite: ${{{{ at }}}}\nsites: {{locked: {locked}, bare: {bare}}}"
    )
    text = bench.cli("check", status=3).stdout
    assert "Site locked: 0 of 1 host usable" in text and "give the site another `root`" in text
    assert "Error: node2: no Python 3.8 or later at /none. Install one there" in text
    assert [line.split()[1] for line in text.splitlines() if line.startswith("node")] == ["unusable"] * 2


def test_check_counts_people_as_busy_users_but_not_daemons(bench, lab):
    spin = "setpriv --reuid {0} --clear-groups timeout 200 sh -c 'touch /tmp/spin-{0}; while :; do :; done'"
    pids = [lab.on("node1", f"{spin.format(user)} >/dev/null 2>&1 & echo $!").strip() for user in ("bob", "daemon")]
    try:
        wait_for(lambda: len(lab.on("node1", "ls /tmp | grep ^spin- || true").split()) == 2)
        found = json.loads(bench.cli("check", "--site", "rack", "--format", "json").stdout)
    finally:
        lab.on("node1", f"kill {' '.join(pids)}; rm /tmp/spin-*")
    assert set(found[0]["busy_users"]) - {"root"} == {"bob"}


def test_run_shows_the_table_before_its_first_run(bench, lab):
    bench.write("run: 'true'")
    before, _, _ = bench.cli("run", "--site", "rack").stderr.partition("passed")
    assert "Site rack: 4 of 4 hosts usable" in before
    assert [line.split()[0] for line in before.splitlines() if line.startswith("node") and " s " in line] == lab.nodes


def test_exec_folds_identical_replies_and_says_who_failed(bench, lab):
    script = (
        "echo ${{ host.rank // 3 }}; test $(hostname) = ${{ host.name }}; echo e >&2; exit ${{ host.rank % 2 * 5 }}"
    )
    done = bench.cli("exec", "--site", "rack", script, status=1)
    assert done.stdout == "--- node[1-3] ---\n0\n--- node4 ---\n1\n"
    assert done.stderr == "--- node[1-4] (stderr) ---\ne\nnode[2,4]: exit code 5\n"


def test_hosts_given_on_the_command_line_run_at_once_in_the_login_folder(bench, lab, monkeypatch):
    bench.write(f'#!/bin/sh\nexec /usr/bin/ssh -F {lab.ssh_config} "$@"', "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    barrier = "touch met.${{ host.rank }}; until [ $(ls met.* | wc -l) = 4 ]; do sleep 0.05; done; echo $PWD"
    done = bench.cli("exec", "--hosts", "bob@node[1-4]", "--timeout", "60s", barrier)
    assert done.stdout == "--- node[1-4] ---\n" + lab.on("node1", "rm ~bob/met.*; echo ~bob")


def test_a_host_that_is_cut_off_hides_no_other(bench, lab, monkeypatch):
    cut_off(bench, lab, monkeypatch, "node2")
    checking = bench.start("check")
    done = bench.cli("exec", "--site", "quick", "echo", "${{ host.rank > 2 }}", status=3)
    assert done.stdout == "--- node[1,3] ---\nfalse\n--- node4 ---\ntrue\n"
    assert done.stderr.startswith("Error: node2: ") and done.stderr.count("\n") == 1
    assert "3 of 4 hosts usable" in checking.communicate()[0] and checking.returncode == 3


def test_reserve_passes_over_a_host_that_is_cut_off(bench, lab, monkeypatch):
    cut_off(bench, lab, monkeypatch, "node1")
    with benchyard.reserve("quick", nodes=2, walltime="1h") as hosts:
        assert hosts.names == ["node2", "node3"]
        assert [reply.stdout for reply in hosts.run("echo $(hostname) ${{ host.rank }}")] == ["node2 0\n", "node3 1\n"]
    with pytest.raises(benchyard.SiteError, match=r"only 3 of the 4 hosts .*\n  node1: "):
        benchyard.reserve("quick", nodes=4).__enter__()


def test_a_host_that_is_lost_midway_replies_with_no_exit_code(bench, lab):
    with benchyard.reserve("rack", nodes=2) as hosts:
        lab.do("crash", "node1")
        lost, fine = hosts.run("echo 1")
        assert lost.exit_code is None and lost.stderr.startswith("node1: ") and not lost.ok
        assert fine == benchyard.Reply("node2", 0, "1\n", "")


def test_a_timeout_leaves_no_process(bench, lab):
    done = bench.cli("exec", "--site", "rack", "--timeout", "1s", FAMILY, status=1)
    assert done.stderr.endswith("timed out after 1 s\nnode[1-4]: exit code 124\n") and sleepers(lab) == [0] * 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_exec_leaves_no_process(bench, lab, number):
    process = bench.start("exec", "--site", "rack", f"if ${{{{ host.rank > 0 }}}}; then {FAMILY}; fi; sleep 301 &")
    wait_for(lambda: sleepers(lab) == [1, 3, 3, 3])
    os.killpg(process.pid, number)
    assert "Traceback" not in process.communicate()[1]
    if number == signal.SIGINT:
        assert process.returncode == 130 and sleepers(lab) == [0] * 4
    wait_for(lambda: sleepers(lab) == [0] * 4)


def test_put_and_get_copy_only_what_is_missing(bench, lab):
    bench.write(f"work: {lab.site(more='root: /scratch/copies')}", "work.yaml")
    content = os.urandom(3_000_000)
    bench.write("", "app/data").write_bytes(content)
    assert bench.cli("put", "--site", "work.yaml", "app").stderr == "node[1-4]: 3.000 MB sent\n"
    lab.on("node3", "echo spoilt >> /scratch/copies/app/data")
    assert bench.cli("put", "--site", "work.yaml", "app").stderr == "node[1-2,4]: 0 B sent\nnode3: 3.000 MB sent\n"
    lab.on("node2", "rm -r /scratch/copies/app")
    assert "Error: node2: cannot copy app" in bench.cli("get", "--site", "work.yaml", "app", "got", status=1).stderr
    assert sorted(os.listdir("got")) == ["node1", "node3", "node4"]
    assert all(path.joinpath("app/data").read_bytes() == content for path in (bench.folder / "got").iterdir())
    clash = bench.cli("get", "--site", "work.yaml", "app", "${{ site.name }}", status=2)
    assert "4 copies would land on work" in clash.stderr


def test_a_program_is_sent_run_and_its_output_fetched(bench, lab):
    bench.write('#!/bin/sh\nmkdir -p out; echo "$(hostname) $*" > out/said', "app").chmod(0o755)
    with benchyard.reserve("rack", nodes=2, walltime="1h") as hosts:
        hosts.put("app")
        assert all(reply.ok for reply in hosts.run("./app --rank ${{ host.rank }}"))
        hosts.get("out")
    assert [bench.lines(f"node{n}/out/said") for n in (1, 2, 3)] == [["node1 --rank 0"], ["node2 --rank 1"], []]


def test_the_invariants_hold_under_faults(lab):
    endure("ssh", "crash-host", "cut-host", "fill-host-disk", "kill-worker", way="a slot each")
