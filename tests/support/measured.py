"""Results with chosen values, made without running anything."""

import itertools
from pathlib import Path

from benchyard.analysis.data.view import ResultsView
from benchyard.model.plan import Metric, Plan, Point, Rules, RunSettings, Task
from benchyard.model.records import Ended, Opened
from benchyard.store.state import JournalState

WOBBLE = [1.0, 1.01, 0.99, 1.02, 0.98, 1.005, 0.995, 1.015, 0.985, 1.0]


def around(level, count=10, start=0):
    return [level * WOBBLE[(start + 3 * at) % 10] for at in range(count)]


def measured(points, metric="wall_s", later=(), each=lambda label, repeat: {}, **kind):
    """`points` maps labels such as `tool=xz n=1 site=a` to the values of their runs, with None for a failure.

    Rounds alternate in order. The points in `later` are made by a second `run`. `each` gives more fields of a run.
    """
    labels = {label: dict(word.split("=") for word in label.split()) for label in points}
    names = tuple(dict.fromkeys(name for own in labels.values() for name in own if name not in ("site", "task")))
    tasks = list(dict.fromkeys(own.get("task", "c") for own in labels.values()))
    rules = Rules(metrics=() if metric in ("wall_s", "max_rss_bytes") else (Metric(metric, **kind),))
    made = {}
    for number, (label, own) in enumerate(labels.items()):
        values = tuple(int(own[name]) if own.get(name, "").isdigit() else own.get(name) for name in names)
        made[label] = Point(tasks.index(own.get("task", "c")), own.get("site", "local"), values, label, number)
    run_settings = [RunSettings(repeat=len(values), rules=rules) for values in points.values()]
    plan = Plan("c", tasks=[Task(task, names) for task in tasks], run_settings=run_settings, points=list(made.values()))
    journal_state, clock = JournalState(), itertools.count(1)
    for sitting in filter(None, ([label for label in points if label not in later], list(later))):
        journal_state.apply(Opened(0, "", "1", "here"))
        for repeat in range(1, max(map(len, points.values())) + 1):
            for label in (label for label in sitting[:: 1 if repeat % 2 else -1] if repeat <= len(points[label])):
                value, fields = points[label][repeat - 1], {"hosts": ("box",), **each(label, repeat)}
                status, metrics = ("failed", {metric: 0}) if value is None else ("passed", {metric: value})
                journal_state.apply(
                    Ended(made[label].run_id(repeat), 1, status, started=next(clock), metrics=metrics, **fields)
                )
    return ResultsView(Path("results"), plan, journal_state, plan.points)
