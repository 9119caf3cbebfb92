"""Seeded campaigns with a known truth, through the real statistics. Exits 1 if a target is missed."""

import argparse
import itertools
import math
import random
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from adaptive import worst_coverage
from timing import count, verdict

from benchyard.analysis.comparisons.compare_results import Comparison, compare
from benchyard.analysis.comparisons.gate import check
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.diagnosis import diagnose
from benchyard.analysis.stats.summary import describe
from benchyard.model.plan import Plan, Point, RunSettings, Task
from benchyard.model.records import Ended, Opened, Reset
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState

# The factor by which a run is disturbed, given how far through the campaign it is.
Noise = Callable[[random.Random, float], float]
NOISES: dict[str, Noise] = {
    "normal": lambda dice, _: dice.gauss(1, 0.02),
    "skewed": lambda dice, _: 1 + dice.expovariate(1 / 0.02),
    "outliers": lambda dice, _: dice.gauss(1, 0.02) * (dice.uniform(1.5, 3) if dice.random() < 0.05 else 1),
    "drifting": lambda dice, through: dice.gauss(1, 0.02) * (1 + 0.3 * through),
}
MEDIANS = {
    NOISES["normal"]: 1,
    NOISES["skewed"]: 1 + 0.02 * math.log(2),
    NOISES["outliers"]: statistics.NormalDist(1, 0.02).inv_cdf(0.5 / 0.95),
    NOISES["drifting"]: 1.15,
}
NORMAL = {"normal": NOISES["normal"]}
GATE_NOISES: dict[str, Noise] = {
    "none": lambda dice, _: 1,
    "normal 2%": NOISES["normal"],
    "normal 5%": lambda dice, _: dice.gauss(1, 0.05),
    "normal 10%": lambda dice, _: dice.gauss(1, 0.1),
    "skewed 10%": lambda dice, _: 1 + dice.expovariate(1 / 0.1),
}
SOUND: dict[str, Noise] = {
    "normal 2%": NOISES["normal"],
    "normal 10%": lambda dice, _: dice.gauss(1, 0.1),
    "skewed 2%": NOISES["skewed"],
    "lognormal 30%": lambda dice, _: dice.lognormvariate(0, 0.3),
}
REPEATS = (3, 5, 10, 20)
LIMIT = 0.05


def campaign(
    dice: random.Random,
    noise: Noise,
    truths: Sequence[float],
    repeats: int | Sequence[int],
    hosts: Sequence[float] = (1,),
    apart: bool = False,
) -> ResultsView:
    """Variants v=0, v=1... run in rounds, each in a random order, on hosts with these slownesses.

    With `apart`, each variant is measured by a call of its own.
    """
    counts = [repeats] * len(truths) if isinstance(repeats, int) else repeats
    points = [Point(0, "local", (v,), str(v), v) for v in range(len(truths))]
    plan = Plan("c", tasks=[Task("c", ("v",))], policies=[RunSettings(repeat=n) for n in counts], points=points)
    order = [(v, r) for r in range(max(counts)) for v in dice.sample(range(len(truths)), len(truths)) if r < counts[v]]
    if apart:
        order.sort()
    history = JournalState()
    began = dice.random()
    history.apply(Opened(0, "", "", ""))
    for at, (v, r) in enumerate(order):
        if apart and v and not r:
            history.apply(Opened(0, "", "", ""))
        host = dice.randrange(len(hosts))
        metrics = {"wall_s": truths[v] * hosts[host] * noise(dice, at / max(1, len(order) - 1))}
        history.apply(
            Ended(points[v].run_id(r + 1), 1, "passed", hosts=(f"h{host}",), started=began + at, metrics=metrics)
        )
    return ResultsView(Path(), plan, history, points)


Trial = Callable[[random.Random, Noise, int], dict[str, bool]]
COVERED = "A ratio's interval covers the truth"
COVERED_APART = "A ratio's interval covers the truth, between campaigns"
ALARMS = ("2 equal variants are told apart", "Any of 8 is told from the baseline", "Any of 8 is told from the best")
FOUND = "A 5% slowdown is found"
MOVED_ALARM = "Equals are told apart on a machine that moves by 2%"
MOVED_FOUND = "A 20% slowdown is found on a machine that moves by 2%"


def tables(
    trials: int, trial: Trial, noises: Mapping[str, Noise] = NOISES, columns: Sequence[int] = REPEATS
) -> dict[str, dict[tuple[str, int], float]]:
    """Print how often each of the trial's outcomes came true, in percent."""
    rates = defaultdict(dict)
    for name, repeats in itertools.product(noises, columns):
        dice = random.Random(f"{trial.__name__} {name} {repeats}")
        counts = Counter()
        for _ in range(trials):
            counts.update({title: int(came) for title, came in trial(dice, noises[name], repeats).items()})
        for title, number in counts.items():
            rates[title][name, repeats] = 100 * number / trials
    for title, cells in rates.items():
        print(f"\n{title}, in % of {trials:,} campaigns\n{'repeats':<14}" + "".join(f"{n:>8}" for n in columns))
        for name in noises:
            print(f"{name:<14}" + "".join(f"{cells[name, n]:>8.1f}" for n in columns), flush=True)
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


def passes(comparisons: Sequence[Comparison]) -> bool:
    return check(comparisons, LIMIT).passes


def doubled(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    within = compare(campaign(dice, noise, [1, 2], repeats), baseline="v == 0")
    between = compare(campaign(dice, noise, [2], repeats), old=campaign(dice, noise, [1], repeats))
    title = "A 2x slowdown passes the gate"
    return {title: passes(within), f"{title}, between calls": passes(between)}


def slowed(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    found = compare(campaign(dice, noise, [1, 1.1], repeats), baseline="v == 0")
    return {"A 10% slowdown passes the gate": passes(found)}


def twenty(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    within = compare(campaign(dice, noise, [1] * 21, repeats), baseline="v == 0")
    between = compare(campaign(dice, noise, [1] * 20, repeats), old=campaign(dice, noise, [1] * 20, repeats))
    title = "Twenty equal points pass the gate"
    return {title: passes(within), f"{title}, between calls": passes(between)}


def twenty_moved(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    old, new = (campaign(dice, noise, [dice.gauss(1, 0.02)] * 20, repeats) for _ in range(2))
    return {"Twenty equal points pass the gate, on a machine that moves by 2%": passes(compare(new, old=old))}


def moved(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    """In each call, the machine's own speed is off by chance, with a standard deviation of 2%."""
    outcomes = {}
    for truth, title in ((1, MOVED_ALARM), (1.2, MOVED_FOUND)):
        levels = [dice.gauss(1, 0.02), truth * dice.gauss(1, 0.02)]
        old, new = (campaign(dice, noise, [level], repeats) for level in levels)
        reused = campaign(dice, noise, levels, repeats, apart=True)
        cases = {"old and new": compare(new, old=old), "a reused baseline": compare(reused, baseline="v == 0")}
        for case, (found,) in cases.items():
            outcomes[f"{title}: {case}"] = told_apart([found]) if truth == 1 else found.verdict == "worse"
    return outcomes


def nightly(folder: Folder, definition: str, plan: Plan, calls: Sequence[Sequence[float]]) -> Comparison:
    """Stores calls of `run --fresh` that gave these values, and compares the last with the one before it."""
    ids = plan.run_ids(plan.points[0])
    records = []
    for number, values in enumerate(calls, 1):
        records += [Opened(number, definition, "", ""), Reset(ids)]
        records += [Ended(run, number, "passed", metrics={"wall_s": x}) for run, x in zip(ids, values, strict=True)]
    folder.journal.write_bytes(msgspec.json.Encoder().encode_lines(records))
    old, new = (folder.journal_state(until)[0] for until in (len(records) - len(ids) - 2, None))
    (found,) = compare(
        ResultsView(folder.path, plan, new, plan.points), old=ResultsView(folder.path, plan, old, plan.points)
    )
    return found


def remembered(trials: int) -> dict[tuple[float, int], list[float]]:
    """For each movement and number of earlier calls, how often no, a 3% and a 20% slowdown are told apart."""
    print(f"\nTold apart with earlier calls to go by, with 10 repeats and 2% noise, in % of {trials:,} campaigns")
    print(f"{'movement':<10}{'calls':>6}{'equals':>10}{'3% slower':>12}{'20% slower':>12}")
    plan = Plan("c", tasks=[Task("c")], policies=[RunSettings(repeat=10)], points=[Point(0, "local", (), "p", 0)])
    rates = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder.create(Path(scratch))
        definition = folder.save_definition(plan, {})
        for movement, calls in itertools.product((0.002, 0.02, 0.05), (6, 12)):
            dice = random.Random(f"{movement} {calls}")
            told = Counter()
            for _ in range(trials):
                levels = [dice.gauss(1, movement) for _ in range(calls + 1)]
                *earlier, last = ([level * dice.gauss(1, 0.02) for _ in range(10)] for level in levels)
                for truth in (1, 1.03, 1.2):
                    found = nightly(folder, definition, plan, [*earlier, [truth * value for value in last]])
                    told[truth] += told_apart([found]) if truth == 1 else found.verdict == "worse"
            rates[movement, calls] = [100 * number / trials for number in told.values()]
            equal, small, large = rates[movement, calls]
            print(f"{movement:<10.1%}{calls:>6}{equal:>10.1f}{small:>12.1f}{large:>12.1f}", flush=True)
    return rates


def medians(dice: random.Random, noise: Noise, repeats: int) -> dict[str, bool]:
    figures = describe([noise(dice, at / (repeats - 1)) for at in range(repeats)])
    return {
        "The interval of `summary` covers the median": figures["median_low"] <= MEDIANS[noise] <= figures["median_high"]
    }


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


def cells(rates: Mapping[str, Mapping[tuple[str, int], float]], title: str = "") -> list[float]:
    """All figures of the tables whose title begins so."""
    return [rate for name, table in rates.items() if name.startswith(title) for rate in table.values()]


def at_least(what: str, rates: Sequence[float], target: float) -> bool:
    return verdict(f"{what} in at least {min(rates):.1f}%, against {target}%", min(rates) >= target)


def at_most(what: str, rates: Sequence[float], target: float) -> bool:
    return verdict(f"{what} in at most {max(rates):.1f}%, against {target}%", max(rates) <= target)


def ratio_targets(trials: int) -> list[bool]:
    rates = tables(trials, two) | tables(trials, eight) | tables(math.ceil(trials / 2), apart)
    tables(math.ceil(trials / 4), unequal)
    return [
        at_least("Ratios are covered", cells(rates, COVERED), 93),
        at_most("Equal variants are told apart", [rate for title in ALARMS for rate in cells(rates, title)], 5),
        at_least("A 5% slowdown under drift is found", [rates[FOUND]["drifting", 20]], 95),
    ]


def median_targets(trials: int) -> list[bool]:
    # Five runs cover 93.75% at best, and it takes many trials to tell that from 93%.
    fixed = cells(tables(10 * trials, medians, columns=(5, 10, 20)))
    adaptive = [100 * worst_coverage(2 * trials)]
    return [
        at_least("Medians are covered", fixed, 93),
        at_least("After adaptive repeats, medians are covered", adaptive, 93),
    ]


def gate_targets(trials: int) -> list[bool]:
    half = math.ceil(trials / 2)
    missed = cells(tables(half, doubled, GATE_NOISES, (1, 2, 3, 5, 10)))
    tables(half, slowed, GATE_NOISES, (2, 3, 5, 10))
    equal = cells(tables(half, twenty, NORMAL, (10,)))
    tables(half, twenty_moved, NORMAL, (10,))
    return [at_most("A 2x slowdown passes the gate", missed, 0), at_least("Twenty equal points pass it", equal, 95)]


def movement_targets(trials: int) -> list[bool]:
    rates = tables(trials, moved, NORMAL)
    history = remembered(math.ceil(trials / 2))
    alarms = [*cells(rates, MOVED_ALARM), *(row[0] for (movement, _), row in history.items() if movement == 0.02)]
    found = [*cells(rates, MOVED_FOUND), *(row[2] for (movement, _), row in history.items() if movement == 0.02)]
    return [at_most("Between calls, equals are told apart", alarms, 6), at_least("A 20% slowdown is found", found, 95)]


def diagnosis_targets(trials: int) -> list[bool]:
    few = math.ceil(trials / 8)
    alarms = cells(tables(few, sound, SOUND))
    faults(few)
    return [at_most("Sound campaigns get a finding", alarms, 5)]


PARTS = {
    "ratios": ratio_targets,
    "medians": median_targets,
    "gate": gate_targets,
    "movement": movement_targets,
    "diagnosis": diagnosis_targets,
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=2000, help="campaigns for each main figure (default: %(default)s)")
    parser.add_argument("--only", choices=PARTS, action="append", help="only this part; may be given several times")
    options = parser.parse_args()
    met = [each for part in options.only or PARTS for each in PARTS[part](options.n)]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
