"""Each disturbance is named as what it is, and plain noise is left alone."""

import random

import pytest
from support.measured import around, measured

from benchyard.analysis.diagnosis import diagnose


def only(view, metric="wall_s"):
    (finding,) = diagnose(view, metric)
    return finding


def test_a_slow_first_run_suggests_a_warm_up():
    view = measured({"v=a": [3, *around(1, 9)], "v=b": around(1)})
    found = only(view)
    assert found.sentence == "The first run of v=a was 3.00 times slower than the rest."
    assert "`warmup: 1`" in found.advice and found.runs == (view.points[0].run_id(1),)


def test_outliers_are_named_by_their_runs():
    values = around(1, 20)
    values[4] = 2
    values[11] = 5
    view = measured({"": values})
    found = only(view)
    assert found.kind == "outliers" and found.runs == (view.points[0].run_id(5), view.points[0].run_id(12))
    assert (
        found.sentence == f"Run {found.runs[1]} was 5.00 times slower than is usual there, the furthest of 2 outliers."
    )


@pytest.mark.parametrize(("step", "word", "option"), [(0.03, "slower", "turbo"), (-0.03, "faster", "warmup")])
def test_drift_is_told_with_its_direction(step, word, option):
    found = only(measured({f"n={n}": [x * (1 + step * at) for at, x in enumerate(around(n, start=n))] for n in (1, 2)}))
    assert found.kind == "drift" and f"times {word} than the first" in found.sentence and option in found.advice


def test_one_point_that_drifts_among_steady_ones_is_named():
    points = {f"n={n}": around(1, 20, n) for n in range(9)} | {"n=9": [1 + at / 50 for at in range(20)]}
    assert only(measured(points)).sentence.startswith("The last runs of n=9 were 1.2")


def spread_over_hosts(slowness, **kind):
    def host(label, repeat):
        return {"hosts": (f"h{(repeat + int(label[2:])) % 4}",)}

    points = {
        f"n={n}": [x * (slowness if (at + n) % 4 == 2 else 1) for at, x in enumerate(around(n), 1)] for n in range(1, 7)
    }
    return measured(points, each=host, **kind)


def test_a_slow_host_is_named_and_its_runs_are_not_called_outliers_too():
    found = only(spread_over_hosts(2))
    assert found.sentence == "Host h2 is 1.99 times slower than its peers at the same points, over 15 runs."


def test_slow_means_lower_where_higher_is_better():
    found = only(spread_over_hosts(0.5, metric="rate", better="higher"), "rate")
    assert found.sentence.startswith("Host h2 is 2.01 times lower in rate")


def test_a_host_that_only_got_the_large_points_is_not_slow():
    view = measured({"n=1": around(1), "n=9": around(9)}, each=lambda label, _: {"hosts": (label,)})
    assert diagnose(view) == []


@pytest.mark.parametrize(
    "values", [[1] * 9, [0] * 9, [-1, *around(1)], [None] * 5, [9, 1], [1 + at / 1e4 for at in range(30)]]
)
def test_what_is_too_little_or_too_small_to_matter_is_not_told(values):
    assert diagnose(measured({"": values})) == []


def test_plain_noise_seldom_gives_a_finding():
    dice = random.Random(0)

    def campaign():
        points = {f"n={n}": [dice.lognormvariate(0, 0.2) for _ in range(12)] for n in range(5)}
        return measured(points, each=lambda *_: {"hosts": (dice.choice("abc"),)})

    assert sum(bool(diagnose(campaign())) for _ in range(60)) <= 3
