"""`benchyard history` and `Results.history`, on journals that were written and not run."""

import json
import random
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner
from msgspec import structs
from support.nights import Nights

import benchyard
from benchyard.cli import benchyard as main
from benchyard.model.plan import Metric, Revision
from benchyard.store.journal import Journal

FIELDS = ["task", "site", "params", "metric", "at", "ratio", "ratio_low", "ratio_high", "verdict"]


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Nights()


def history(*arguments, status=0, results="results/c"):
    with mock.patch("benchyard.cli.terminal.show_log"):
        done = CliRunner().invoke(main, ["history", results, *arguments], standalone_mode=False, catch_exceptions=False)
    assert done.return_value == status, done.output
    return done


def changes(*arguments, **options):
    return json.loads(history(*arguments, "--format", "json", **options).stdout)


def places(*arguments, **options):
    return [change["at"] for change in changes(*arguments, **options)]


def gate(status, *arguments, limit="5%"):
    return history("--fail-if-worse", limit, *arguments, status=status).stderr


def around(level, seed):
    return level * random.Random(seed).gauss(1, 0.005)


def measure(nights, level, count, **options):
    for _ in range(count):
        nights.run({1: around(level, nights.count)}, **options)


def test_a_change_has_the_same_fields_in_json_and_in_python(nights):
    measure(nights, 1.0, 10)
    measure(nights, 1.2, 5)
    (change,) = changes()
    assert list(change) == FIELDS
    assert [change[name] for name in FIELDS[:5]] == ["c", "local", {"size": 1}, "time", "night-11"]
    assert change["ratio_low"] < 1.2 < change["ratio_high"] and change["verdict"] == "worse"
    assert benchyard.open_results("results/c").history(metric="time") == [change]
    assert benchyard.open_results("results/c@night-10").history() == changes(results="results/c@night-10") == []


def test_a_snapshot_without_a_tag_is_named_by_its_time_or_by_the_tag_that_it_gets_later(nights):
    measure(nights, 1.0, 6, tag=None)
    measure(nights, 0.8, 3, tag=None)
    measure(nights, 2.0, 1, tag=None)
    nights.run({1: ...}, tag="release")
    measure(nights, 2.0, 2, tag="later-{}")
    assert [(change["at"], change["verdict"]) for change in changes()] == [
        ("2027-01-21T08:00:00.000Z", "better"),
        ("release", "worse"),
    ]


def test_reused_results_count_once(nights):
    measure(nights, 1.0, 8)
    measure(nights, 1.5, 1)
    for _ in range(8):
        nights.run({1: ...})
    text = history().stdout
    assert "over 9 snapshots: no change found" in text and "The last value stands out" in text


def test_a_night_that_was_resumed_is_one_value(nights):
    measure(nights, 1.0, 2)
    nights.run({1: 2.0}, repeats=[1], tag=None)
    nights.run({1: 3.0}, repeats=[2], fresh=False)
    text = history().stdout
    assert "over 3 snapshots" in text and "night-4   2.500 s" in text


def test_a_new_verdict_replaces_a_value_and_adds_none(nights):
    measure(nights, 1.0, 2)
    ended = [record for record in Journal(nights.folder.journal).read() if hasattr(record, "metrics")]
    nights.append([structs.replace(record, metrics={"time": 7.5}) for record in ended[-2:]])
    nights.run({1: ...})
    text = history().stdout
    assert "over 2 snapshots" in text and "night-2   7.500 s" in text


def test_a_series_goes_on_when_its_inputs_change_and_says_what_else_did(nights):
    for night in range(14):
        after = {"host": "new", "kernel": "6.8", "image": "sha256:b"} if night >= 8 else {"image": "sha256:a"}
        level = 1.3 if night >= 8 else 1.0
        measure(nights, level, 1, fresh=False, code=str(night), commit=f"c{night}", **after)
    said = "commit c7 -> c8; host box -> new; image sha256:a -> sha256:b; kernel 6.1 -> 6.8; inputs (app.c)"
    assert f"Also changed then: {said}." in history().stdout


def test_hosts_that_take_turns_are_not_blamed(nights):
    for night in range(14):
        measure(nights, 1.3 if night >= 8 else 1.0, 1, host=f"node{night % 3}")
    text = history().stdout
    assert "Worse at night-9" in text and "node" not in text


def test_changes_of_many_points_are_grouped_and_the_worse_come_first(nights):
    for night in range(20):
        levels = dict.fromkeys(range(12), 1.2 if night >= 7 else 1.0) | {"small": 0.5 if night >= 14 else 1.0}
        nights.run({size: around(level, f"{size} {night}") for size, level in levels.items()})
    text = history().stdout
    assert text.startswith("13 series over 20 snapshots: 12 changes for the worse, 1 change for the better.")
    assert text.index("Worse at night-8: 12 series together") < text.index("Better at night-15")
    assert [change["params"] for change in changes("--where", "size == 3")] == [{"size": 3}]


def test_each_row_of_a_table_is_a_series_and_its_key_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nights = Nights(metric=Metric("rate", better="higher", by="block"))
    for night in range(8):
        nights.run({1: {str(block): 50 if block >= 6 and night >= 4 else 100 for block in range(8)}})
    assert [(change["params"], change["verdict"]) for change in changes("--where", "block > 6")] == [
        ({"size": 1, "block": 7}, "worse")
    ]
    assert [(change["params"], change["at"]) for change in changes("--over", "block")] == [({"size": 1}, 6)]


def commits(nights, levels, first=0):
    """Their ids sort the other way round."""
    names = [f"c{99 - number}" for number in range(first, first + len(levels))]
    revisions = {name: Revision(name * 8, f"Edit <{name}>", 1_800_000_000, name, True) for name in names}
    values = {name: level and around(level, name) for name, level in zip(names, levels, strict=True)}
    nights.run(values, revisions=revisions)


def test_along_commits_a_change_names_its_commit_and_the_gap_before_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commits(Nights(name="rev"), [1.0] * 10 + [None] + [1.1] * 9)
    (change,) = changes("--over", "rev")
    assert (change["at"], change["params"]) == ("c88", {})
    text = history("--over", "rev").stdout
    assert "Worse at rev=c88 (2027-01-15 Edit <c88>)" in text
    assert "The change may lie at rev=c89 (2027-01-15 Edit <c89>), which has no result." in text
    assert "--over rev" in history().stdout


@pytest.mark.parametrize(("repeat", "found"), [(1, []), (3, ["c89"])])
def test_the_last_commit_is_a_change_by_itself_if_its_repeats_agree(tmp_path, monkeypatch, repeat, found):
    monkeypatch.chdir(tmp_path)
    commits(Nights(name="rev", repeat=repeat), [1.0] * 10 + [1.2])
    assert places("--over", "rev") == found


def test_the_gate_fails_until_the_loss_is_accepted_and_again_for_the_next(nights):
    measure(nights, 1.0, 10)
    assert "The gate passes" in gate(0)
    measure(nights, 1.1, 2)
    assert "since night-11" in gate(1)
    gate(0, limit="15%")
    measure(nights, 1.1, 20)
    gate(1)
    assert "Accepted" in history("--accept").stderr
    assert "nothing to accept" in gate(0, "--accept")
    measure(nights, 1.1, 3)
    gate(0)
    measure(nights, 1.2, 3)
    assert "since night-36" in gate(1)


def test_the_gate_adds_up_small_steps_and_passes_once_they_are_undone(nights):
    for level in (1.0, 1.03):
        measure(nights, level, 10)
    gate(0)
    measure(nights, 1.065, 10)
    gate(1)
    measure(nights, 1.0, 4)
    gate(0)


def test_an_accepted_change_stays_accepted_when_later_values_move_it(nights):
    measure(nights, 1.0, 15)
    measure(nights, 1.06, 2)
    assert places() == ["night-16"]
    gate(0, "--accept")
    measure(nights, 1.0, 2)
    measure(nights, 1.07, 8)
    assert places() == ["night-20"]
    gate(0)


def test_a_loss_that_had_only_begun_is_not_accepted_with_an_earlier_one(nights):
    measure(nights, 1.0, 10)
    measure(nights, 1.1, 5)
    measure(nights, 1.3, 1)
    gate(0, "--accept")
    measure(nights, 1.3, 2)
    assert "since night-16" in gate(1)


def test_accepting_some_points_leaves_the_others(nights):
    for night in range(10):
        nights.run(dict.fromkeys([1, 2], 105 if night >= 6 else 100))
    history("--accept", "--where", "size == 1")
    said = gate(1)
    assert "size=2 time is 5.0% worse" in said and "size=1" not in said


def test_deleting_a_line_in_an_editor_takes_back_that_acceptance_only(nights):
    for night in range(10):
        nights.run(dict.fromkeys([1, 2], 110 if night >= 6 else 100))
    history("--accept")
    path = Path("results/c/accepted.jsonl")
    path.write_text("\r\n" + path.read_text().splitlines()[1], encoding="utf-8-sig")
    said = gate(1)
    assert "size=1" in said and "size=2" not in said


def test_an_accepted_commit_stays_accepted_as_the_range_moves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nights = Nights(name="rev")
    commits(nights, [1.0] * 10 + [1.1] * 4)
    gate(1, "--over", "rev")
    history("--over", "rev", "--accept")
    commits(nights, [1.0] * 5 + [1.1] * 9, first=5)
    gate(0, "--over", "rev")


def test_the_gate_passes_after_a_revert_whose_results_are_reused(nights):
    for night in range(10):
        measure(nights, 1.3 if night >= 7 else 1.0, 1, fresh=False, code=str(night))
    gate(1)
    nights.run({1: ...}, code="6")
    gate(0)


def test_the_gate_says_when_it_cannot_tell(nights):
    measure(nights, 1.0, 3)
    measure(nights, 9.0, 2)
    said = gate(0)
    assert "cannot tell" in said and "5 where 6 are needed" in said and "passes" not in said

    noisy = Nights("results/noisy")
    for value in (1.0, 1.3, 0.8, 1.1, 0.9, 1.2, 1.0):
        noisy.run({1: value})
    said = history("--fail-if-worse", "5%", results="results/noisy").stderr
    assert "cannot tell" in said and "Too noisy" in said


def test_a_metric_without_a_direction_changes_but_cannot_be_gated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nights = Nights(metric=Metric("count"))
    for value in [0] * 5 + [4] * 3:
        nights.run({1: value})
    (change,) = changes("--metric", "count")
    assert (change["verdict"], change["ratio"], change["ratio_low"]) == ("changed", None, None)
    assert "(+4)" in history("--metric", "count").stdout
    with pytest.raises(benchyard.InputError, match="which way is worse"):
        gate(0, "--metric", "count")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--over", "siz"], "size"),
        (["--metric", "tim"], "time"),
        (["--where", "size == 9"], "no point"),
        (["--fail-if-worse", "5"], "no percentage"),
        (["-o", "trend.html"], r"\.png"),
    ],
)
def test_a_wrong_option_is_explained(nights, arguments, message):
    measure(nights, 1.0, 1)
    with pytest.raises(benchyard.InputError, match=message):
        history(*arguments)


def test_the_journal_is_read_once(nights):
    measure(nights, 1.0, 8)
    with mock.patch.object(Journal, "read", autospec=True, side_effect=Journal.read) as read:
        gate(0)
    assert read.call_count == 1


def test_clean_leaves_the_history_whole_and_a_lost_plan_is_reported(nights):
    for night in range(10):
        measure(nights, 1.3 if night >= 6 else 1.0, 1, fresh=False, code=str(night), tag=None)
    before = changes()
    benchyard.open_results("results/c").clean(keep_snapshots=1)
    assert changes() == before != []

    first = next(record for record in Journal(nights.folder.journal).read() if hasattr(record, "definition"))
    shutil.rmtree(f"results/c/definitions/{first.definition}")
    text = history().stdout
    assert "over 9 snapshots" in text and "1 earlier plan under definitions/ cannot be read" in text


@pytest.mark.slow
def test_the_picture_shows_the_change_and_each_commit_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commits(Nights(name="rev"), [1.0] * 10 + [None] + [1.5] * 9)
    assert "Worse at" in history("--over", "rev", "-o", "trend.svg").stdout
    picture = Path("trend.svg").read_text()
    assert all(f"c{number} 2027-01-15 Edit &lt;c{number}&gt;" in picture for number in range(80, 100))
    assert re.search(r">\+(49|50)\.\d%<", picture)


@pytest.mark.slow
def test_the_axis_of_a_positive_metric_has_no_negative_label(nights):
    for value in (26.5, 6.5, 8, 2.5, 1.2, 4, 13):
        nights.run({1: value})
    history("--metric", "time", "-o", "trend.svg")
    assert ">25<" in Path("trend.svg").read_text() and ">\u2212" not in Path("trend.svg").read_text()
