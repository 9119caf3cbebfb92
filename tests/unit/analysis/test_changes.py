"""The detector of changes. benchmarks/changes.py measures its rates; these are its promises."""

import json
import math

import numpy as np
import pytest

from benchyard.analysis.changes.detector import detect


def noisy(levels, lengths, noise=0.01, seed=1):
    values = np.repeat(levels, lengths)
    return list(values * (1 + noise * np.random.default_rng(seed).normal(size=len(values))))


def places(values, **options):
    return [change.index for change in detect(values, **options).changes]


def test_thirty_nights_with_a_step_give_that_change_and_an_interval_that_holds():
    found = [detect(noisy([100, 104], [17, 13], seed=seed)).changes for seed in range(100)]
    single = [changes[0] for changes in found if len(changes) == 1]
    assert len(single) >= 97
    assert sum(change.earliest <= 17 <= change.latest for change in single) >= 94
    assert sum(change.ratio.low < 1.04 < change.ratio.high for change in single) >= 88
    assert max(change.ratio.high - change.ratio.low for change in single) < 0.04


def wandering(random):
    noise = random.normal(size=200)
    for index in range(1, 200):
        noise[index] += 0.5 * noise[index - 1]
    return noise


@pytest.mark.parametrize(
    "noise",
    [
        pytest.param(lambda random: random.lognormal(size=200), id="skewed"),
        pytest.param(lambda random: random.normal(size=200) + 30 * random.binomial(1, 0.03, 200), id="outliers"),
        pytest.param(lambda random: random.normal(size=200) + 30 * random.binomial(1, 0.4, 200), id="two modes"),
        pytest.param(lambda random: random.binomial(1, 0.1, 200), id="rounded"),
        pytest.param(wandering, id="correlated"),
    ],
)
def test_noise_alone_seldom_gives_a_change(noise):
    random = np.random.default_rng(2)
    assert sum(bool(places(list(100 + noise(random)))) for _ in range(30)) <= 3


@pytest.mark.parametrize("values", [[], [1], [1, 1, 1, 9, 9], [1, None, None, 1, 1, 9, 9, math.nan]])
def test_too_few_values_have_no_level(values):
    assert detect(values).levels == ()


def test_six_values_are_enough_for_a_plain_step():
    assert places([10, 10.1, 9.9, 20, 20.2, 19.9]) == [3]


def test_without_noise_every_step_counts_at_once():
    first, second = detect([5000] * 6 + [5001] * 3 + [5500]).changes
    assert (first.index, second.index) == (6, 9)
    assert first.ratio.low == first.ratio.value == first.ratio.high == 5001 / 5000
    assert [level.value for level in detect([0] * 8).levels] == [0]


def test_a_size_that_moves_a_little_with_each_commit_shows_its_jump_at_the_right_commit():
    sizes = 50_000 + np.cumsum(np.random.default_rng(3).integers(-20, 60, 30)) + np.repeat([0, 5000], [12, 18])
    (jump,) = [change for change in detect(list(sizes)).changes if abs(change.ratio.value - 1) > 0.01]
    assert jump.earliest == jump.latest == 12


def test_zeros_and_negative_values_have_a_ratio_only_where_it_means_something():
    assert [change.ratio for change in detect([0] * 5 + [3] * 5).changes] == [None]
    assert [change.ratio for change in detect(noisy([-5, 5], [9, 9])).changes] == [None]
    assert [change.ratio.value for change in detect([3] * 5 + [0] * 5).changes] == [0]
    (change,) = detect(noisy([-50, -60], [15, 15])).changes
    assert not change.is_rise and change.ratio.low < 1.2 < change.ratio.high


def test_a_change_may_lie_in_the_gap_before_it():
    values = noisy([100, 110], [12, 12])
    (change,) = detect([None, *values[:12], None, None, *values[12:]]).changes
    assert (change.earliest, change.index, change.latest) == (13, 15, 15)


def test_one_far_value_at_the_end_only_stands_out():
    values = noisy([100, 150], [29, 1])
    assert places(values) == [] and detect(values).last_stands_out
    assert places(values, trust_last=True) == [29]
    assert places(noisy([100, 150], [28, 2])) == [28]


def test_far_values_at_the_end_are_a_change_even_if_they_disagree():
    (change,) = detect([*noisy([100], [27]), 150, 190, 130]).changes
    assert change.index == 27 and change.ratio.high - change.ratio.low > 0.3


def test_several_steps_stay_steps():
    changes = detect(noisy([10, 11, 12, 13, 9], [6] * 5)).changes
    assert [(change.index, change.is_gradual) for change in changes] == [
        (6, False),
        (12, False),
        (18, False),
        (24, False),
    ]


@pytest.mark.parametrize(("length", "noise"), [(8, 0), (30, 0), (30, 0.01), (200, 0.01)])
def test_drift_is_one_gradual_change(length, noise):
    (change,) = detect(noisy(np.linspace(100, 115, length), 1, noise)).changes
    assert change.is_gradual and 1.1 < change.ratio.value < 1.17


def test_a_step_is_told_from_the_drift_around_it():
    changes = detect(noisy(np.linspace(100, 116, 200) + np.repeat([0, 10], [120, 80]), 1)).changes
    assert [change.index for change in changes if not change.is_gradual] == [120]


def test_a_quiet_machine_shows_a_step_that_the_noisy_one_before_it_would_hide():
    assert places([*noisy([100], [200], 0.05), *noisy([100, 103], [90, 10], 0.005)]) == [290]


@pytest.mark.filterwarnings("error")
def test_any_series_gives_levels_in_order():
    random = np.random.default_rng(4)
    series = [[1e308, -1e308] * 5, [5e-324] * 5 + [1e308] * 5, [1e-300, 2e-300] * 4 + [1e300, 2e300] * 4]
    for length in random.integers(6, 100, 20):
        series += [np.cumsum(random.normal(size=length)), np.round(np.cumsum(random.standard_cauchy(length)) / 5)]
    for values in series:
        findings = detect(list(values), trust_last=True)
        ends = [index for level in findings.levels for index in (level.first, level.last + 0.5)]
        assert ends == sorted(ends) and ends[0] == 0 and ends[-1] == len(values) - 0.5
        assert all(change.earliest <= change.index <= change.latest for change in findings.changes)


def test_the_labelled_changes_of_real_series_are_found(shared_data):
    folder = shared_data / "history"
    hits = []
    for name, labelled in json.loads((folder / "labels.json").read_text()).items():
        found = places(list(np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)[:, 1]))
        hits += [any(abs(index - label) <= 5 for index in found) for label in labelled]
        assert labelled or not found
    assert sum(hits) >= 0.8 * len(hits)
