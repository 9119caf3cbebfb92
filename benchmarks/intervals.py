"""Seeded campaigns with a known truth, through the real comparison and diagnosis. Exits 1 if a target is missed."""

import argparse
import itertools
import math
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from timing import count, verdict

from benchyard.analysis.comparison import Comparison, compare
from benchyard.analysis.diagnosis import diagnose
from benchyard.analysis.gate import judge
from benchyard.analysis.rows import View
from benchyard.analysis.summary import describe
from benchyard.plan import Plan, Point, Policy, Task
from benchyard.store.history import History
from benchyard.store.records import Ended, Opened

# The factor by which a run is disturbed, given how far through the campaign it is.
Noise = Callable[[random.Random, float], float]
NOISES: dict[str, Noise] = {
    "normal": lambda dice, _: dice.gauss(1, 0.02),
    "skewed": lambda dice, _: 1 + dice.expovariate(1 / 0.02),
    "outliers": lambda dice, _: dice.gauss(1, 0.02) * (dice.uniform(1.5, 3) if dice.random() < 0.05 else 1),
    "drifting": lambda dice, through: dice.gauss(1, 0.02) * (1 + 0.3 * through),
}
MEANS = dict(zip(NOISES.values(), (1, 1.02, 0.95 + 0.05 * 2.25, 1.15), strict=True))
SOUND: dict[str, Noise] = {
    "normal 2%": NOISES["normal"],
    "normal 10%": lambda dice, _: dice.gauss(1, 0.1),
    "skewed 2%": NOISES["skewed"],
    "lognormal 30%": lambda dice, _: dice.lognormvariate(0, 0.3),
}
REPEATS = (3, 5, 10, 20)


def campaign(
    dice: random.Random,
    noise: Noise,
    truths: Sequence[float],
    repeats: int | Sequence[int],
    hosts: Sequence[float] = (1,),
) -> View:
    """Variants v=0, v=1... run in rounds, each in a random order, on hosts with these slownesses."""
    counts = [repeats] * len(truths) if isinstance(repeats, int) else repeats
    points = [Point(0, "local", (v,), str(v), v) for v in range(len(truths))]
    plan = Plan("c", tasks=[Task("c", ("v",))], policies=[Policy(repeat=n) for n in counts], points=points)
    order = [(v, r) for r in range(max(counts)) for v in dice.sample(range(len(truths)), len(truths)) if r < counts[v]]
    history, began = History(), dice.random()
    history.apply(Opened(0, "", "", ""))
    for at, (v, r) in enumerate(order):
        host = dice.randrange(len(hosts))
        metrics = {"wall_s": truths[v] * hosts[host] * noise(dice, at / (len(order) - 1))}
        history.apply(
            Ended(points[v].run_id(r + 1), 1, "passed", hosts=(f"h{host}",), started=began + at, metrics=metrics)
        )
    return View(Path(), plan, history, points)


Trial = Callable[[random.Random, Noise, int], dict[str, bool]]
COVERED = "A ratio's interval covers the truth"
COVERED_APART = "A ratio's interval covers the truth, between campaigns"
ALARMS = ("2 equal variants are told apart", "Any of 8 is told from the baseline", "Any of 8 is told from the best")
FOUND = "A 5% slowdown is found"


def tables(trials: int, trial: Trial, noises: Mapping[str, Noise] = NOISES) -> dict[str, dict[tuple[str, int], float]]:
    """Print how often each of the trial's outcomes came true, in percent."""
    rates = defaultdict(dict)
    for name, repeats in itertools.product(noises, REPEATS):
        dice, counts = random.Random(f"{trial.__name__} {name} {repeats}"), Counter()
        for _ in range(trials):
            counts.update({title: int(came) for title, came in trial(dice, noises[name], repeats).items()})
        for title, number in counts.items():
            rates[title][name, repeats] = 100 * number / trials
    for title, cells in rates.items():
        print(f"\n{title}, in % of {trials:,} campaigns\n{'repeats':<14}" + "".join(f"{n:>8}" for n in REPEATS))
        for name in noises:
            print(f"{name:<14}" + "".join(f"{cells[name, n]:>8.1f}" for n in REPEATS), flush=True)
    return rates


def told_apart(comparisons: Sequence[Comparison]) -> bool:
    return any(each.verdict != "inconclusive" for each in comparisons)


def two(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    (equal,) = compare(campaign(dice, noise, [1, 1], repeats))
    (slower,) = compare(campaign(dice, noise, [1, 1.05], repeats), baseline="v == 0")
    covered = slower.ratio_low <= 1.05 <= slower.ratio_high
    return {COVERED: covered, ALARMS[0]: told_apart([equal]), FOUND: slower.verdict == "worse"}


def eight(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    view = campaign(dice, noise, [1] * 8, repeats)
    return {ALARMS[1]: told_apart(compare(view, baseline="v == 0")), ALARMS[2]: told_apart(compare(view))}


def apart(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    old, new = (campaign(dice, noise, [truth], repeats) for truth in (1, 1.3))
    (found,) = compare(new, old=old)
    return {COVERED_APART: found.ratio_low <= 1.3 <= found.ratio_high}


def unequal(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    within = compare(campaign(dice, noise, [1, 1], [repeats, 4 * repeats]))
    between = compare(campaign(dice, noise, [1], repeats), old=campaign(dice, noise, [1], 4 * repeats))
    title = "Equals are told apart, one with 4 times the repeats"
    return {title: told_apart(within), f"{title}, between campaigns": told_apart(between)}


def moved(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    """Between two campaigns, the machine's own speed has changed by chance, with a standard deviation of 2%."""
    (found,) = compare(campaign(dice, noise, [dice.gauss(1, 0.02)], repeats), old=campaign(dice, noise, [1], repeats))
    title = "Equals on a machine that has moved by 2%"
    return {f"{title} are told apart": told_apart([found]), f"{title} fail a 5% gate": not judge([found], 0.05).passes}


def means(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    figures = describe([noise(dice, at / (repeats - 1)) for at in range(repeats)])
    return {"The interval of `summary` covers the mean": figures["ci_low"] <= MEANS[noise] <= figures["ci_high"]}


def sound(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    findings = diagnose(campaign(dice, noise, [1, 2, 3, 4], repeats, hosts=(1, 1, 1)))
    return {"A sound campaign of 4 points on 3 hosts gets a finding": bool(findings)}


def faults(trials: int) -> None:
    normal = NOISES["normal"]
    cases: dict[str, tuple[Noise, Sequence[float]]] = {
        "a host 10% slower": (normal, (1, 1, 1.1)),
        "a first run 2 times slower": (lambda dice, at: normal(dice, at) * (2 if at == 0 else 1), (1,)),
        "a last run 2 times slower": (lambda dice, at: normal(dice, at) * (2 if at == 1 else 1), (1,)),
        "30% drift": (NOISES["drifting"], (1,)),
    }
    print(f"\nFindings with 4 points and 10 repeats, in % of {trials:,} campaigns")
    for name, (noise, hosts) in cases.items():
        dice = random.Random(name)
        kinds = Counter(f.kind for _ in range(trials) for f in diagnose(campaign(dice, noise, [1, 2, 3, 4], 10, hosts)))
        print(f"{name:<28}" + ", ".join(f"{kind} {100 * n / trials:.1f}" for kind, n in kinds.most_common()))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=2000, help="campaigns for each main figure (default: %(default)s)")
    trials = parser.parse_args().n
    half, few = math.ceil(trials / 2), math.ceil(trials / 8)
    rates = tables(trials, two) | tables(trials, eight) | tables(half, apart) | tables(trials, means)
    tables(2 * few, unequal)
    tables(2 * few, moved, {"normal": NOISES["normal"]})
    wolf = max(rate for cells in tables(few, sound, SOUND).values() for rate in cells.values())
    faults(few)
    covered = min(*rates[COVERED].values(), *rates[COVERED_APART].values())
    alarms, power = max(max(rates[title].values()) for title in ALARMS), rates[FOUND]["drifting", 20]
    print()
    return all(
        [
            verdict(f"Ratios are covered in at least {covered:.1f}%, against 93%", covered >= 93),
            verdict(f"Equal variants are told apart in at most {alarms:.1f}%, against 5%", alarms <= 5),
            verdict(f"A 5% slowdown under drift is found in {power:.1f}%, against 95%", power >= 95),
            verdict(f"Sound campaigns get a finding in at most {wolf:.1f}%, against 5%", wolf <= 5),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
