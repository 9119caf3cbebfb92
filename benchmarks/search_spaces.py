"""The spaces of search.py: tables of real measurements, and functions with a known best point."""

import csv
import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

Params = Mapping[str, object]


@dataclass
class Problem:
    """A space to search, and the true value of each of its points."""

    name: str
    # Each parameter's values as text, with numbers in ascending order.
    levels: dict[str, list[str]]
    # The lines of a campaign file that give the space.
    keys: str
    # None for a point that fails.
    value: Callable[[Params], float | None]
    optimum: float
    better: str = "lower"
    # The points of a table, or None if every combination of levels is one.
    points: Sequence[tuple[str, ...]] | None = None
    files: dict[str, str] = field(default_factory=dict)

    def ratio(self, params: Params) -> float:
        """How many times worse than the optimum the point is."""
        value = self.value(params)
        if not value:
            return math.inf
        return value / self.optimum if self.better == "lower" else self.optimum / value

    def random_points(self, seed: int, count: int) -> list[dict[str, str]]:
        dice = random.Random(seed)
        points: dict[tuple[str, ...], None] = {}
        while len(points) < count:
            point = dice.choice(self.points) if self.points else tuple(map(dice.choice, self.levels.values()))
            points[point] = None
        return [dict(zip(self.levels, point, strict=True)) for point in points]


def measure(problem: Problem, params: Params, noise: float, seed: int, repeat: int = 1) -> float | None:
    """The value with log-normal noise, which is the same for every method that tries the point with this seed."""
    value = problem.value(params)
    dice = random.Random(f"{seed} {repeat} {[str(params[name]) for name in problem.levels]}")
    return None if value is None else value * math.exp(dice.gauss(0, noise))


def real_problems(folder: Path) -> list[Problem]:
    if not folder.is_dir():
        return []
    with (folder / "index.csv").open() as file:
        return [_table(folder / f"{row['space']}.csv", row["better"]) for row in csv.DictReader(file)]


def generated_problems() -> list[Problem]:
    """Functions that played no part in the choice of the method, or of its constants."""
    return [
        _function("linpack", {"nb": 64, "p": 32, "depth": 3, "bcast": 6, "align": 4}, _linpack),
        _function("spin_glass", {f"s{number}": 2 for number in range(14)}, _spin_glass),
        _function("styblinski_tang", {f"x{number}": 21 for number in range(5)}, _styblinski_tang, best=(2,) * 5),
        _function("rosenbrock", {f"x{number}": 1000 for number in range(4)}, _rosenbrock, best=(750,) * 4),
    ]


def _table(path: Path, better: str) -> Problem:
    """The last two columns are the value and the status."""
    with path.open() as file:
        header, *rows = csv.reader(file)
    names = header[:-2]
    values = {tuple(row[:-2]): float(row[-2]) if row[-1] == "ok" else None for row in rows}
    measured = [value for value in values.values() if value is not None]
    return Problem(
        path.stem,
        {name: _in_order(column) for name, column in zip(names, zip(*values, strict=True), strict=True)},
        keys="params_file: points.csv\n",
        value=lambda params: values.get(tuple(str(params[name]) for name in names)),
        optimum=min(measured) if better == "lower" else max(measured),
        better=better,
        points=list(values),
        files={"points.csv": "".join(",".join(row) + "\n" for row in [names, *values])},
    )


def _in_order(texts: Sequence[str]) -> list[str]:
    try:
        return sorted(set(texts), key=float)
    except ValueError:
        return sorted(set(texts))


def _function(
    name: str, sizes: dict[str, int], function: Callable[..., float | None], best: tuple[int, ...] | None = None
) -> Problem:
    """Each parameter counts from 0. Without `best`, every point is tried to find the optimum."""
    points = [best] if best else itertools.product(*map(range, sizes.values()))
    return Problem(
        name,
        {parameter: [str(level) for level in range(size)] for parameter, size in sizes.items()},
        keys="params:\n"
        + "".join(f"  {parameter}: {{from: 0, to: {size - 1}}}\n" for parameter, size in sizes.items()),
        value=lambda params: function(*(int(str(params[parameter])) for parameter in sizes)),
        optimum=min(filter(None, itertools.starmap(function, points))),
    )


def _linpack(block_level: int, row_level: int, depth: int, broadcast: int, align_level: int) -> float | None:
    """A model of the time of a dense solver on 96 ranks, with ranks that idle and a region that runs out of memory."""
    block = 8 * (block_level + 1)
    rows = row_level + 1
    columns = 96 // rows
    if block * (depth + 1) > 900:
        return None
    efficiency = block / (block + 40) * (1.0 if block % 48 == 0 else 0.93) * (1 - 0.01 * abs(align_level - 2))
    compute = 96 / (rows * columns) / efficiency
    panels = block * columns / 6000 / (1 + depth)
    messages = (rows / 40 + columns / 90) * (1.0, 0.8, 1.3, 0.9, 1.6, 1.1)[broadcast]
    return compute + panels + messages


_COUPLINGS = {pair: random.Random(str(pair)).gauss(0, 1) for pair in itertools.combinations(range(14), 2)}


def _spin_glass(*switches: int) -> float:
    """Fourteen switches, each of which acts only together with the others."""
    energy = sum(weight if switches[one] == switches[other] else -weight for (one, other), weight in _COUPLINGS.items())
    return math.exp(energy / 40)


def _styblinski_tang(*levels: int) -> float:
    """It has 32 local minima."""
    places = [-3.7 + 0.4 * level for level in levels]
    return 400 + sum(x**4 - 16 * x**2 + 5 * x for x in places) / 2


def _rosenbrock(*levels: int) -> float:
    """A narrow, curved valley in 10^12 points."""
    places = [level / 250 - 2 for level in levels]
    return 20 + sum(100 * (y - x**2) ** 2 + (1 - x) ** 2 for x, y in itertools.pairwise(places))
