"""Vars that are mappings."""

import pytest
from support.planning import outputs, refusal, run_ids

FLAGS = "params: {n: [1, 010]}\nvars: {flags: {1: [-a, b c], 010: 1.50}}\n"


def test_an_entry_is_found_by_spelling_in_commands_and_in_metrics(bench):
    text = FLAGS + "run: printf '<%s>' ${{ flags[n] }}\nmetrics: {m: {expr: \"2 * flags['010']\"}}"
    assert outputs(bench, text) == ["<-a><b c>", "<1.50>"]
    assert [row["metrics"]["m"] for row in bench.rows()] == [3, 3]


def test_a_changed_entry_redoes_only_its_own_runs(bench):
    old, new = (run_ids(bench, FLAGS.replace("-a", word) + "run: echo ${{ flags[n] }}") for word in ("-a", "-z"))
    assert [old[point] == new[point] for point in old] == [False, True]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (FLAGS + "run: echo ${{ flags }}", "as in flags[KEY]"),
        (FLAGS + "run: echo ${{ [flags] }}", "the result is a mapping"),
        (FLAGS + "run: echo ${{ flags[2] }}", "there is no '2'"),
        ("vars: {a: {b: '${{ 1 }}'}}\nrun: x", "cannot hold a placeholder"),
    ],
)
def test_a_mistake_is_named(bench, text, said):
    assert said in refusal(bench, text)
