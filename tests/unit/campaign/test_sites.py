"""Describing sites. Nothing here connects to a host."""

import re

import pytest

import benchyard
from benchyard.display.host_checks import errors_and_warnings
from benchyard.providers.health import HostCheck
from benchyard.text.hostlist import expand


@pytest.mark.parametrize(
    ("given", "hosts"),
    [
        (["alice@node[08-10]"], ["alice@node08", "alice@node09", "alice@node10"]),
        (["z,n[1-2,04] a"], ["z", "n1", "n2", "n04", "a"]),
        (["b", "a@corp@login:2222", "::1"], ["b", "a@corp@login:2222", "::1"]),
    ],
)
def test_hosts_keep_their_order_and_their_zeros(given, hosts):
    assert expand(given) == hosts


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ("{provider: ssh}", "name at least one host"),
        ("{provider: shh, hosts: a}", 'Did you mean "ssh"'),
        ("{provider: ssh, host: a}", 'Did you mean "hosts"'),
        ("{hosts: a}", "needs a `provider`"),
        ("{provider: local, hosts: a}", "`hosts` is for the provider ssh"),
        ("{provider: ssh, hosts: [a, a]}", "listed twice"),
        ("{provider: ssh, hosts: '-oProxyCommand=x'}", "is not a host"),
        ("{provider: ssh, hosts: 'a;b'}", "is not a host"),
        ("{provider: ssh, hosts: 'n[4-1]'}", "is not a range of hosts"),
        ("{provider: ssh, hosts: 'n[1-999999999]'}", "limited to 10,000 hosts"),
        ("{provider: ssh, hosts: a, lost_after: 30}", "is ambiguous"),
    ],
)
def test_a_wrong_site_is_refused_with_its_line(bench, site, words):
    bench.write(f"run: 'true'\nsites:\n  s: {site}")
    with pytest.raises(benchyard.InputError, match=rf"^c\.yaml:3:\d+: .*{words}"):
        benchyard.load("c.yaml").plan()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("resources: {nodes: 4, ranks: 2}", "2 ranks cannot fill 4 nodes"),
        ("launch: per_rank", 'Did you mean "per-rank"'),
        ("container: {shm: 1G}", "either `image` or `build`"),
        ("container: {build: .}", "no Dockerfile"),
        ("container: {image: a, mounts: [data]}", "SOURCE:TARGET"),
        ("container: {image: a}\nlaunch: mpi\nresources: {nodes: 2}", "cannot reach into containers"),
        (
            "launch: mpi\nresources: {nodes: 2}\nvars: {r: '${{ host.rank }}'}\nenv: {R: '${{ r }}'}",
            "host.rank would be",
        ),
    ],
)
def test_a_launch_that_cannot_work_is_refused(bench, settings, words):
    bench.write(f"run: 'true'\n{settings}")
    with pytest.raises(benchyard.InputError, match=rf"^c\.yaml:\d+:\d+: .*{words}"):
        benchyard.load("c.yaml").plan()


@pytest.mark.parametrize(
    ("file", "text", "choice"),
    [
        ("../config/benchyard/sites.yaml", "box: {provider: local, vars: {x: 2}}", "box"),
        ("../box.yaml", "provider: local\nvars: {x: 2}", "../box.yaml"),
        ("../some.yaml", "sites: {box: {provider: local, vars: {x: 2}}}", "../some.yaml"),
    ],
)
def test_a_site_comes_from_the_users_list_or_from_a_file(bench, file, text, choice):
    bench.write(text, file)
    (row,) = bench.run("vars: {x: 1}\nrun: echo ${{ x }}", site=choice)
    assert (row["site"], bench.output(row)) == ("box", "2\n")


def test_check_says_once_what_is_wrong_with_several_hosts():
    troubles = {"n1": "no room", "n2": "no room", "n3": "no Python"}
    found = [HostCheck(host, problem=f"{host}: {text}.") for host, text in troubles.items()]
    assert errors_and_warnings(found) == "Error: n[1-2]: no room.\nError: n3: no Python.\n"


def test_the_site_can_be_swept(bench):
    rows = bench.run("sites: {b: {provider: local}}\nparams: {at: [local, b]}\nsite: ${{ at }}\nrun: 'true'")
    assert [(row["site"], row["status"]) for row in rows] == [("local", "passed"), ("b", "passed")]


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ("provider: slurm, walltime: '4:00'", "is ambiguous"),
        ("provider: slurm, besteffort: true", "Name a queue whose jobs may be preempted"),
        ("provider: slurm, slots: 4", "Add `pack: true`"),
        ("provider: slurm, queue: 'a b'", "not a name for a scheduler"),
        ('provider: slurm, account: "a\\n#SBATCH -x"', "`account`: "),
        ("provider: lsf, keep: true", "Say how many `nodes`"),
        ("provider: lsf, nodes: 2, job: 5", "Keep one"),
        ("provider: lsf, nodes: 2, max_jobs: 5", "has no effect"),
        ("provider: lsf, job: 0", "is not a job"),
        ("provider: lsf, job: current, login: x", "Remove `login`"),
        ("provider: lsf, login: -oProxyCommand=x", "is not a host"),
        ("provider: oar, nodes: {min: 4, max: 2}", "no less than its `min`"),
        ("provider: oar, nodes: 1, start: tomorrow", "Write it like 2027-01-05 19:00"),
        ("provider: oar, nodes: 1, deploy: {tries: 2}", "needs an `image`"),
        ("provider: ssh, hosts: [a], queue: x", "is for the provider slurm, lsf, oar"),
        ("provider: pool", "a pool needs `sites`"),
        ("provider: pool, sites: [s]", "is a pool, and cannot be in one"),
        ("provider: pool, sites: [locl]", 'Did you mean "local"'),
        ("provider: slurm", "`nodes: all` means nothing"),
    ],
)
def test_a_bad_batch_site_or_pool_is_refused_with_its_place(bench, site, words):
    bench.write(f"sites: {{s: {{{site}}}}}\nsite: s\nrun: 'true'\nresources: {{nodes: all}}")
    with pytest.raises(benchyard.InputError, match=rf"^c.yaml:\d+:\d+: .*{re.escape(words)}"):
        bench.run()


@pytest.mark.parametrize(
    ("site", "task", "words"),
    [
        ("", "", "needs an image"),
        ("namespace: My_Space", "", "not a name in Kubernetes"),
        ("image_pull_policy: nevr", "", 'Did you mean "Never"'),
        ("patch: {labels: {a: b}}", "", "belongs under `metadata` or `spec`"),
        ("root: work", "", "must begin with /"),
        ("queue: a", "", "is for the provider slurm, lsf, oar"),
        ("", "container: {image: a, mounts: ['data:/data']}", "Write pvc/NAME for a claim"),
        ("image: a", "resources: {nodes: 2}\nlaunch: mpi", "mpirun cannot reach other pods"),
        ("image: a", "resources: {nodes: all}", "`nodes: all` means nothing"),
    ],
)
def test_what_kubernetes_cannot_do_is_refused_with_its_place(bench, site, task, words):
    bench.write(f"sites: {{s: {{provider: kubernetes, {site}}}}}\nsite: s\nrun: 'true'\n{task}")
    with pytest.raises(benchyard.InputError, match=rf"^c.yaml:\d+:\d+: .*{re.escape(words)}"):
        bench.run()


@pytest.mark.parametrize("hosts", ["n[1-1-99999999999]", "n[1-9_999_999]", "n[1-\u0669999999]"])
def test_a_range_that_cannot_be_counted_is_not_expanded(hosts):
    with pytest.raises(benchyard.InputError, match="not a range of hosts"):
        benchyard.Campaign(run="true").plan(site=f"ssh:{hosts}")
