"""Parameters whose values are hosts, and `resources.hosts`, as they are planned."""

import itertools
import socket
from collections import Counter

import pytest
from support.planning import points, refusal, run_ids

from benchyard.api.source import CampaignSource

EACH = "params: {node: {hosts: each}}\n"
PAIRS = 'params: {"a, b": {hosts: pairs}}\n'


def on(hosts, text):
    return f"sites: {{rack: {{provider: ssh, hosts: ['{hosts}']}}}}\nsite: rack\nrun: x\n{text}"


def pairs(bench, count, sample=None, seed=0):
    entry = f"hosts: pairs, sample: {sample}" if sample else "hosts: pairs"
    text = on(f"n[1-{count}]", f'seed: {seed}\nparams: {{"a, b": {{{entry}}}}}')
    return [(point["a"], point["b"]) for point in points(bench, text)]


def plan_of(bench, text, **options):
    return CampaignSource.from_file(bench.write(text)).planner(**options).build()


def test_each_gives_the_names_of_the_sites_hosts(bench):
    assert points(bench, on("al@n[1-2],m:22", EACH)) == [{"node": "n1"}, {"node": "n2"}, {"node": "m:22"}]
    assert points(bench, f"run: x\n{EACH}") == [{"node": socket.gethostname()}]


def test_on_this_machine_pairs_are_left_out_with_a_warning(bench, caplog):
    text = f"run: x\ntasks:\n  one:\n    {EACH}  two:\n    {PAIRS}"
    assert points(bench, text) == [{"node": socket.gethostname()}]
    assert 'pairs need two hosts, so "two" has no point on this machine' in caplog.text


@pytest.mark.parametrize("count", [2, 3, 6, 9])
def test_pairs_come_once_each_in_rounds_that_share_no_host(bench, count):
    found = pairs(bench, count)
    assert sorted(found) == list(itertools.combinations([f"n{k}" for k in range(1, count + 1)], 2))
    for start in range(0, len(found), count // 2):
        hosts = list(itertools.chain(*found[start : start + count // 2]))
        assert len(set(hosts)) == len(hosts)


@pytest.mark.parametrize(("count", "sample"), [(8, 3), (8, 8), (9, 9), (9, 20), (8, 27), (12, 40)])
def test_a_sample_of_pairs_gives_every_host_about_as_many_partners(bench, count, sample):
    found = pairs(bench, count, sample)
    assert len(set(found)) == sample
    partners = Counter(itertools.chain(*found))
    counts = [partners[f"n{k}"] for k in range(1, count + 1)]
    assert max(counts) - min(counts) <= 1


def test_a_sample_goes_by_the_seed_and_changes_little_with_one_more_host(bench):
    found = set(pairs(bench, 100, 100))
    assert len(found - set(pairs(bench, 101, 101))) == 1
    assert len(found & set(pairs(bench, 100, 100, seed=1))) < 10
    few = "params: {node: {hosts: each, sample: 5}}\n"
    assert points(bench, on("n[1-99]", few)) == points(bench, on("n[1-99]", few))
    assert points(bench, on("n[1-99]", few)) != points(bench, on("n[1-99]", f"seed: 1\n{few}"))
    assert len(points(bench, on("n[1-3]", few))) == 3


def test_the_pairs_of_ten_thousand_hosts_can_be_sampled_but_not_all_taken(bench):
    assert len(pairs(bench, 10_000, 50)) == 50
    assert "49,995,000 pairs of 10,000 hosts are past the limit" in refusal(bench, on("n[1-10000]", PAIRS))


def test_runs_keep_their_ids_when_the_sites_hosts_change(bench):
    before = run_ids(bench, on("n3,n2,n10", PAIRS))
    assert before.items() <= run_ids(bench, on("n1,n10,n2,n3", PAIRS)).items()


def test_results_of_the_same_values_that_were_not_pinned_do_not_count(bench):
    (pinned,) = run_ids(bench, on("n1", EACH)).values()
    (listed,) = run_ids(bench, on("n1", "params: {node: [n1]}")).values()
    assert pinned != listed


def test_all_pairs_share_one_set_of_settings_and_have_their_hosts_to_themselves(bench):
    plan = plan_of(bench, on("n[1-4]", PAIRS))
    (settings,) = plan.run_settings
    assert (settings.resources.nodes, settings.resources.exclusive) == (2, True)
    assert [plan.pinned_hosts(point) for point in plan.points] == [point.values for point in plan.points]
    (shared,) = plan_of(bench, on("n[1-4]", PAIRS + "resources: {exclusive: false}")).run_settings
    assert not shared.resources.exclusive


def test_resources_pin_any_run_with_ranges_and_placeholders(bench):
    plan = plan_of(bench, on("n[1-4]", "params: {k: [1, 2]}\nresources: {hosts: ['n[3-4]', 'n${{ k }}']}"))
    assert [plan.pinned_hosts(point) for point in plan.points] == [("n3", "n4", "n1"), ("n3", "n4", "n2")]
    assert [settings.resources.nodes for settings in plan.run_settings] == [3, 3]


def test_each_site_gives_its_own_hosts(bench):
    sites = "sites: {x: {provider: ssh, hosts: [x1, x2]}, y: {provider: ssh, hosts: [y1]}}\nrun: x\n"
    plan = plan_of(bench, sites + EACH, site=["x", "y"])
    assert [(point.site, *point.values) for point in plan.points] == [("x", "x1"), ("x", "x2"), ("y", "y1")]


def test_set_keeps_to_some_hosts_and_they_stay_pinned(bench):
    plan = plan_of(bench, on("n[1-9]", EACH), chosen={"node": ["n[2-3]", "n7"]})
    assert [plan.pinned_hosts(point) for point in plan.points] == [("n2",), ("n3",), ("n7",)]
    assert points(bench, on("n[1-9]", PAIRS), set={"a,b": ["n4", "n2"]}) == [{"a": "n2", "b": "n4"}]
    assert len(points(bench, on("n[1-9]", PAIRS), set={"a,b": {"sample": 4}})) == 4
    assert 'unknown host "m1"' in refusal(bench, on("n[1-9]", EACH), set={"node": "m1"})


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("params: {node: {hosts: pairs}}", "pairs need two parameters"),
        ('params: {"a, b": {hosts: each}}', "is for one parameter"),
        ("params: {node: {hosts: all}}", 'unknown value "all"'),
        ("params: {node: {hosts: [n1]}}", "must be each or pairs"),
        ("params: {node: {hosts: each, sample: 0}}", "`sample`"),
        ("params: {node: {hosts: each, samples: 2}}", 'Did you mean "sample"'),
        ("params: {a: {hosts: each}, b: {hosts: each}}", "pinned to n1 twice"),
        (EACH + "resources: {nodes: 2}", "pinned to 1 host, but `nodes` is 2"),
        (EACH + "resources: {hosts: [n1]}", 'lacks n2, the host of the parameter "node"'),
        ("resources: {hosts: [n1, n2], nodes: all}", "but `nodes` is all"),
        ("resources: {hosts: [n9]}", 'on the site "rack", unknown host "n9"'),
        ("resources: {hosts: [n1, 'n[1-2]']}", "pinned to n1 twice"),
        ("resources: {hosts: ['n[1-']}", "not a range of hosts"),
        ("resources: {hosts: ['$(id)']}", "is not a host"),
    ],
)
def test_mistakes_are_refused_with_their_place(bench, text, problem):
    message = refusal(bench, on("n[1-2]", text))
    assert problem in message and message.startswith("c.yaml:")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (PAIRS, "pairs need two hosts"),
        (f"sites: {{p: {{provider: pool, sites: [local]}}}}\nsite: p\n{EACH}", 'on the pool "p"'),
        ("params: {s: [local], node: {hosts: each}}\nsite: ${{ s }}", "`site` cannot hold a placeholder"),
        ("sites: {s: {provider: pbs}}\nsite: s\nresources: {hosts: ['a:1']}", "no name of a node"),
        ("sites: {s: {provider: slurm, nodes: 1}}\nsite: s\nresources: {hosts: [a, b]}", "Raise its `nodes`"),
    ],
)
def test_a_site_that_cannot_pin_such_runs_refuses_them(bench, text, problem):
    assert problem in refusal(bench, f"run: x\n{text}")
