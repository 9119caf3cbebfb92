"""`--hosts @FILE`."""

import pytest
from click.testing import CliRunner

from benchyard import InputError
from benchyard.campaign.sites import Sites
from benchyard.cli import benchyard as command
from benchyard.providers import registry


def site_of(bench, content):
    (bench.folder / "h.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    [site] = Sites(registry).choose("ssh:@h.yaml")
    return site


@pytest.mark.parametrize(
    "content",
    [
        "node2\nnode1\nal@node3",
        "# Salle B\xe9ta\r\n\r\n node2 slots=4 # fast\r\nnode1\tSLOTS = 2 max_slots=8\r\nal@node3\r\n".encode("cp1252"),
        "node2\nnode2\nnode1\nNODE2\nal@node3\nnode1\n".encode("utf-16"),
        "node2 4\nnode[1-2] slots=2\nnode9 slots=0\nnode1, al@node3,\n",
    ],
)
def test_each_host_counts_once_and_takes_one_run_at_a_time(bench, content):
    site = site_of(bench, content)
    assert (site.name, site.settings.hosts, site.slots) == ("hosts", ("node2", "node1", "al@node3"), 1)


def test_a_host_may_have_a_port(bench):
    assert site_of(bench, "a:2222\nb port=222\n::1\n").settings.hosts == ("a:2222", "b:222", "::1")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# none\n", "h.yaml: the file names no host"),
        ("a\nMy hosts\n", 'h.yaml:2: "hosts" is not understood'),
        ("a slots=many\n", 'h.yaml:1: "slots=many" is not understood'),
        ("a:4\n", 'h.yaml:1: in "a:4", 4 may be a number of ranks or a port'),
        ("a\n-v\n", 'h.yaml:2: "-v" is not a host'),
        ("a[1-6000]\nb[1-6000]\n", "h.yaml:2: a site is limited to 10,000 hosts"),
    ],
)
def test_a_mistake_is_named_with_its_line(bench, content, message):
    with pytest.raises(InputError, match=message):
        site_of(bench, content)


@pytest.mark.parametrize("words", ["plan c.yaml", "run c.yaml", "check", "exec true", "put c.yaml", "get x"])
def test_every_command_that_takes_hosts_reads_the_file(bench, words):
    bench.write("run: x")
    bench.write("a b\n", "hosts")
    name, *rest = words.split()
    done = CliRunner().invoke(command, [name, "--hosts", "@hosts", *rest])
    assert str(done.exception).startswith('hosts:1: "b" is not understood')
