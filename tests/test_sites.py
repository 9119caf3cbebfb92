"""Describing sites. Nothing here connects to a host."""

import pytest

import benchyard
from benchyard.campaign.hostlist import expand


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
        ("{provider: kubernetes}", "not supported in this version"),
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


def test_the_site_can_be_swept(bench):
    rows = bench.run("sites: {b: {provider: local}}\nparams: {at: [local, b]}\nsite: ${{ at }}\nrun: 'true'")
    assert [(row["site"], row["status"]) for row in rows] == [("local", "passed"), ("b", "passed")]
