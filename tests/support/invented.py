"""Results that were never run, for tests of what is shown of them."""

import itertools
from pathlib import Path

from benchyard.analysis.data.view import ResultsView
from benchyard.model.plan import Metric, Plan, Point, Rules, RunSettings, Task, digest
from benchyard.model.records import Ended, Opened
from benchyard.store.state import JournalState


def grid(**params):
    return [dict(zip(params, values, strict=True)) for values in itertools.product(*params.values())]


def results(points, value, repeat=3, metric=None, path=Path("nowhere"), monitors=(), **fields):
    """`value(**params)` is the point's mean of `metric`, or None where its runs fail. Repeats lie 1% apart.

    Each of `fields` gives that field of a run from its number.
    """
    metric = metric or Metric("time", unit="s", better="lower")
    names = tuple(dict.fromkeys(name for point in points for name in point))
    planned = [Point(0, "local", tuple(map(each.get, names)), digest(repr(each).encode()), 0) for each in points]
    run_settings = RunSettings(repeat, rules=Rules(metrics=(metric,)), monitors=monitors)
    plan, journal_state = (
        Plan("c", tasks=[Task("c", names)], run_settings=[run_settings], points=planned),
        JournalState(),
    )
    journal_state.apply(Opened(0, "d", "1", "box"))
    for number, (turn, point) in enumerate(itertools.product(range(1, repeat + 1), planned)):
        mean, factor = value(**plan.params(point)), 1 + (turn - (repeat + 1) / 2) / 100
        own = {"hosts": ("box",), "started": 1e9 + number, "ended": 1e9 + number + 0.9}
        own |= {name: make(number) for name, make in fields.items()}
        if mean is None:
            journal_state.apply(Ended(point.run_id(turn), 1, "failed", "exit", "exit code 1", 1, **own))
        else:
            found = {key: each * factor for key, each in mean.items()} if metric.by else mean * factor
            journal_state.apply(
                Ended(point.run_id(turn), 1, "passed", metrics={metric.name: found, "wall_s": 0.9}, **own)
            )
    return ResultsView(path, plan, journal_state, planned)
