"""Expectations name the hosts and links that are at fault, and no others."""

import json
import random

import pytest
from msgspec.structs import replace
from support.host_results import AT_LEAST_90, PEERS, all_pairs, by_host, on_sites, pinned

from benchyard.analysis.acceptance.verdicts import Acceptance
from benchyard.analysis.charts import pictures
from benchyard.analysis.charts.host_charts import host_figures
from benchyard.analysis.data import grouping
from benchyard.analysis.diagnosis import diagnose, diagnose_all
from benchyard.analysis.report.page import report
from benchyard.analysis.wording.hosts_answer import hosts_answer
from benchyard.api.host_verdicts import HostTable, printout
from benchyard.display.closing import closing_lines
from benchyard.errors import InputError
from benchyard.model.plan import Expectation, ServiceSettings
from benchyard.text import hostlist


def faults(view):
    """Each verdict but `good`, by its host or link."""
    return {verdict.subject: verdict.name for verdict in Acceptance(view).verdicts if verdict.name != "good"}


def answer(view):
    return "\n".join(hosts_answer(view).lines)


def thousand_hosts(expectation):
    dice = random.Random(0)
    hosts = [f"n{number:04}" for number in range(1000)]
    slow = set(dice.sample(hosts, 10))
    return pinned({host: dice.gauss(1, 0.01) * (90 if host in slow else 100) for host in hosts}, expectation), slow


def test_ten_slow_hosts_in_a_thousand_are_found_and_no_other():
    view, slow = thousand_hosts(PEERS)
    assert set(hostlist.expand([HostTable(view).range()])) == slow
    assert view.counts()["test"]["failed"] == 10
    assert sum(len(group.samples) for group in grouping.groups(view, ["speed"])) == 1000


def test_they_are_diagnosed_with_no_expectation_too():
    view, slow = thousand_hosts(None)
    assert {host for finding in diagnose_all(view) for host in finding.hosts} == slow


def test_a_bad_host_is_named_with_its_value_and_the_median_of_the_others():
    view = pinned({"n1": 100, "n2": 80, "n3": 102, "n4": 104})
    assert answer(view).splitlines() == [
        "Bad host: n2 (1 of 4).",
        "  n2: speed is 80, 21.6% below the peers' median of 102 (tolerance 5%).",
        "The other 3 hosts passed.",
    ]
    row = json.loads(printout(HostTable(view), "json", None).data)[0]
    assert (row["hosts"], row["verdict"], row["value"], row["reference"]) == (["n2"], "bad", 80, 102)
    assert printout(HostTable(view, "good"), "range", None).data == "n[1,3-4]\n"
    assert diagnose_all(view) == []


def test_the_time_of_the_command_blames_no_host_that_meets_its_expectations():
    times_s = {"n1": 1, "n2": 1.01, "n3": 1.02, "n4": 2}
    runs = {host: {"status": "passed", "metrics": {"speed": 100, "wall_s": times_s[host]}} for host in times_s}
    assert diagnose_all(pinned(runs)) == []
    assert [finding.hosts for finding in diagnose_all(pinned(runs, None))] == [("n4",)]


def test_hosts_of_the_same_name_on_two_sites_each_have_their_own_verdict():
    healthy = {"n1": 100, "n2": 100.5, "n3": 101, "n4": 99.5}
    speeds = {"east": healthy | {"n2": 80}, "west": healthy}
    view = on_sites(speeds)
    assert answer(view).startswith("Bad host: east/n2 (1 of 8).")
    assert [(row["site"], row["verdict"]) for row in HostTable(view) if row["hosts"] == ["n2"]] == [
        ("east", "bad"),
        ("west", "good"),
    ]
    assert HostTable(view, where="site == 'east'").range() == "n2"
    with pytest.raises(InputError, match="several sites have a host named n2"):
        HostTable(view).range()
    (finding,) = diagnose_all(on_sites(speeds, None))
    assert "Host n2 is 1.25 times lower" in str(finding)


def test_an_expectation_of_the_start_up_time_is_checked_only_with_the_run_that_has_it():
    runs = [{"status": "passed", "metrics": metrics} for metrics in ({"service_start_s": 40}, {})]
    view = pinned({"n1": runs}, Expectation("service_start_s", max=30))
    view.plan.run_settings[0] = replace(view.plan.run_settings[0], service=ServiceSettings("server", "never"))
    assert [row["status"] for row in view.rows()] == ["failed", "passed"]


def test_a_host_that_stands_out_within_its_tolerance_gets_no_advice_to_add_one():
    view = pinned({"n1": 100, "n2": 80, "n3": 101, "n4": 100}, replace(PEERS, tolerance=0.25))
    (finding,) = diagnose_all(view)
    assert finding.hosts == ("n2",) and finding.advice == "To fail such runs, make the metric's `expect` stricter."


def test_choosing_one_host_does_not_take_its_peers_away():
    view = pinned({"n1": 100, "n2": 80, "n3": 100})
    assert HostTable(view, where="node == 'n2'").range() == "n2"


@pytest.mark.parametrize(("better", "bad"), [("higher", {"low"}), ("lower", {"high"}), (None, {"low", "high"})])
def test_the_tolerance_goes_by_the_direction_and_includes_its_end(better, bad):
    expectation = Expectation("speed", value=0.3, tolerance=0.1, tolerance_is_share=True)
    view = pinned({"low": 0.26, "least": 0.27, "most": 0.33, "high": 0.34}, expectation, better)
    assert faults(view).keys() == bad


@pytest.mark.parametrize(
    ("values", "expectation", "verdicts", "words"),
    [
        ({"n1": 100}, PEERS, {"n1": "untested"}, "needs the same point from other hosts"),
        ({"n1": 100, "n2": 80}, PEERS, {"n2": "bad"}, "each has one peer"),
        ({"n1": 80, "n2": 80, "n3": 80, "n4": 100}, PEERS, {}, "it may be most that are slow"),
        ({"n1": 80, "n2": 81}, AT_LEAST_90, {"n1": "bad", "n2": "bad"}, "check that it is right"),
        ({"n1": 100, "n2": None}, AT_LEAST_90, {"n2": "bad"}, "the run failed: exit code 1"),
        ({"n1": None, "n2": None}, AT_LEAST_90, {"n1": "unsure", "n2": "unsure"}, "the command may be at fault"),
        ({"n1": [100, 80, 100], "n2": [80, 80, 100]}, AT_LEAST_90, {"n1": "unsure", "n2": "bad"}, "in 1 of 3 runs"),
        ({"n1": 100, "n2": {"status": "passed"}}, AT_LEAST_90, {"n2": "untested"}, "speed has no value to check"),
        ({"n1": 100, "n2": []}, AT_LEAST_90, {"n2": "untested"}, "may still change"),
    ],
)
def test_what_is_not_certain_is_said(values, expectation, verdicts, words):
    view = pinned(values, expectation)
    assert faults(view) == verdicts and words in answer(view)


def test_a_drained_host_is_untested_and_its_partners_are_not():
    skipped = {"status": "skipped", "cause": "untested", "untested": {"d": "drained"}}
    view = pinned(all_pairs("abcd", lambda pair: skipped if "d" in pair else 100))
    assert faults(view) == {"d": "untested"} and "d: drained." in answer(view)
    assert "Not tested" not in "\n".join(closing_lines(view, was_interrupted=False, quiet=False))
    assert "Not tested: d (3 runs): drained" in closing_lines(view, was_interrupted=False, quiet=True)
    empty = printout(HostTable(view), "range", None)
    assert empty.data == "" and "1 host in doubt or not tested" in empty.messages[-1]


def test_a_value_that_is_only_a_bound_passes_only_if_that_is_enough():
    def message(expectation):
        run = {"status": "passed", "metrics": {"wall_s": 5}, "bounds": ("wall_s",)}
        return next(pinned({"n1": run}, expectation).rows())["message"]

    assert message(Expectation("wall_s", min=4)) is None
    assert "above the maximum" in message(Expectation("wall_s", max=4))
    assert "only a bound" in message(Expectation("wall_s", max=6))


def test_each_row_of_a_table_has_its_own_peers_and_rows_chooses_among_them():
    def run(large):
        return {"status": "passed", "metrics": {"speed": {"8": 10, "64": large}}}

    values = {"n1": run(100), "n2": run(80), "n3": run(100)}
    assert faults(pinned(values)) == {"n2": "bad"}
    assert faults(pinned(values, Expectation("speed", min=90, rows=("64",)))) == {"n2": "bad"}
    assert set(faults(pinned(values, Expectation("speed", min=1, rows=("9",)))).values()) == {"untested"}


@pytest.mark.parametrize("by", ["host", "node"])
def test_a_table_by_host_blames_the_row_and_not_the_whole_run(by):
    view = by_host([{"n1": 100, "n2": 80, "n3": 101}], PEERS, by=by)
    assert faults(view) == {"n2": "bad"}
    assert next(view.rows())["message"].startswith("on n2: speed is 80")


@pytest.mark.parametrize("better", ["higher", None])
@pytest.mark.parametrize("repeats", [1, 3])
def test_run_and_report_both_name_a_host_that_is_a_fifth_low_in_a_table_by_host(repeats, better):
    tables = [{"n1": 100 + at, "n2": 80 + at / 2, "n3": 101 - at, "n4": 99.5} for at in range(repeats)]
    view = by_host(tables, better=better)
    assert [finding.hosts for finding in diagnose(view, "speed")] == [("n2",)]
    assert "Host n2 is 1.2" in "\n".join(closing_lines(view, was_interrupted=False, quiet=False))


def test_hosts_that_differ_by_noise_are_seldom_diagnosed():
    dice = random.Random(0)

    def campaign():
        return by_host([{f"n{host}": dice.lognormvariate(0, 0.1) for host in range(8)} for _ in range(2)])

    assert sum(bool(diagnose(campaign(), "speed")) for _ in range(100)) <= 2


def speed_with(bad_hosts="", bad_links=(), slow=50):
    def speed(pair):
        return slow if pair & set(bad_hosts) or pair in map(set, bad_links) else 100

    return speed


@pytest.mark.parametrize("slow", [50, None], ids=["slow", "crashing"])
@pytest.mark.parametrize(
    ("hosts", "bad_hosts", "bad_links", "verdicts"),
    [
        ("abc", "b", [], {"b": "bad"}),
        ("abc", "", ["ab"], {"a to b": "bad"}),
        ("abcd", "ab", [], {"a": "bad", "b": "bad"}),
        ("abcd", "a", ["cd"], {"a": "bad", "c to d": "bad"}),
        ("abcdef", "", ["ab", "ac"], {"a to b": "bad", "a to c": "bad"}),
        ("abcd", "", ["ab", "ac"], {"a": "unsure"}),
        ("abcdef", "", ["ab", "ac", "ad", "ae"], {"a": "bad"}),
        ("ab", "a", [], {"a": "unsure", "b": "unsure"}),
        ("abc", "ab", [], dict.fromkeys("abc", "unsure")),
        ("abcde", "", ["ac", "ad", "ae", "bc", "bd", "be"], {"a": "unsure", "b": "unsure"}),
    ],
)
def test_pairs_tell_a_host_from_a_link(hosts, bad_hosts, bad_links, verdicts, slow):
    assert faults(pinned(all_pairs(hosts, speed_with(bad_hosts, bad_links, slow)), AT_LEAST_90)) == verdicts


def test_peers_of_a_pair_find_one_bad_host_in_four():
    view = pinned(all_pairs("abcd", speed_with("c")))
    assert faults(view) == {"c": "bad"} and "fails with all its 3 partners" in answer(view)


def test_a_link_that_is_slow_one_way_is_bad():
    values = all_pairs("abcd", speed_with()) | all_pairs("dcba", speed_with(bad_links=["ab"]))
    assert faults(pinned(values)) == {"a to b": "bad"}


def test_a_sample_of_pairs_says_when_it_cannot_tell():
    ring = ["a b", "b c", "c d", "d e", "e f", "a f"]
    assert faults(pinned({pair: 50 if "c" in pair else 100 for pair in ring}, AT_LEAST_90)) == {"c": "bad"}
    chain = pinned({pair: 50 if "a" in pair else 100 for pair in ring[:-1]}, AT_LEAST_90)
    assert faults(chain) == {"a": "unsure"} and "too few to tell the host from its link to b" in answer(chain)


def test_no_sample_of_pairs_makes_a_good_host_bad_or_a_bad_host_good():
    dice = random.Random(0)
    hosts = "abcdefghij"
    for _ in range(150):
        bad = dice.sample(hosts, dice.randint(1, 5))
        values = dict(dice.sample(sorted(all_pairs(hosts, speed_with(bad)).items()), dice.randint(3, 30)))
        found = faults(pinned(values, AT_LEAST_90))
        assert {subject for subject, name in found.items() if name == "bad"} <= set(bad)
        assert {host for pair in values for host in pair.split() if host in bad} <= found.keys()


@pytest.mark.parametrize(
    ("hosts", "folded"),
    [
        ("n1 n2 n3 n7 gpu1 login", "gpu1,login,n[1-3,7]"),
        ("n08 n09 n10 n9", "n[9,08-10]"),
        ("n9 n10 n011", "n[9-10,011]"),
        ("r1n1 r1n2 r2n1 n1-ib n2-ib h:22 h:23", "h:22,h:23,n1-ib,n2-ib,r1n[1-2],r2n1"),
    ],
)
def test_a_range_folds_only_what_slurm_reads(hosts, folded):
    assert hostlist.fold(hosts.split()) == folded
    assert sorted(hostlist.expand([folded])) == sorted(hosts.split())


@pytest.mark.slow
def test_charts_stay_small_with_many_hosts():
    hosts = [f"n{number}" for number in range(100)]
    pairs = pinned(all_pairs(hosts, speed_with(["n7"])))
    for view, titles in ((thousand_hosts(PEERS)[0], "hosts by speed"), (pairs, "by speed")):
        whole, worst = host_figures(Acceptance(view))
        assert titles in whole.title and titles in worst.title
        assert len(json.dumps(pictures.specification(whole.chart))) < 500_000
    assert '"host": "n7"' in json.dumps(pictures.specification(worst.chart))


@pytest.mark.slow
def test_the_report_has_hosts_and_pairs_only_if_the_campaign_has_them():
    hosts = pinned({"n1": 100, "n2": 80, "<b>": 100})
    page = report(hosts)
    assert "Bad host: n2" in page and "Hosts by speed" in page and "Pairs by" not in page
    assert "Pairs by speed" in report(pinned(all_pairs("abcd", speed_with("c"))))
    plain = by_host([{"n1": 100, "n2": 80, "n3": 101, "n4": 100}])
    page = report(plain)
    assert "Hosts by speed" not in page and "Host n2 is 1.25 times lower" in page
