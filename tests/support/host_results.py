"""Results of tests on hosts and pairs, made without running anything."""

import itertools
from pathlib import Path

from benchyard.analysis.data.view import ResultsView
from benchyard.model.plan import Expectation, Metric, Plan, Point, Rules, RunSettings, Task
from benchyard.model.records import Ended, Opened
from benchyard.store.state import JournalState

PEERS = Expectation("speed", value="peers", tolerance=0.05, tolerance_is_share=True)
AT_LEAST_90 = Expectation("speed", min=90)


def pinned(values, expectation=PEERS, better="higher", **fields):
    """`values` maps a host, or two with a space between, to the speeds of their runs. None is a run that crashed.

    A dict in place of a speed has the fields of the run's outcome. `fields` are those of every passed run.
    """
    runs = {tuple(hosts.split()): own if isinstance(own, list) else [own] for hosts, own in values.items()}
    names = ("node",) if len(next(iter(runs))) == 1 else ("a", "b")
    settings = _settings(Metric("speed", better=better), expectation, max(map(len, runs.values())))
    points = [Point(0, "rack", hosts, " ".join(hosts), 0) for hosts in runs]
    view = _view(Task("test", names, host_params=names), settings, points)
    for point in points:
        for repeat, value in enumerate(runs[point.values], 1):
            if value is None:
                outcome = {"status": "failed", "cause": "exit", "message": "exit code 1"}
            elif isinstance(value, dict):
                outcome = value
            else:
                outcome = {"status": "passed", "metrics": {"speed": value}, **fields}
            view.journal_state.apply(Ended(point.run_id(repeat), 1, hosts=point.values, **outcome))
    return view


def by_host(tables, expectation=None, better="higher", by="host"):
    """One point whose runs each take all hosts. `tables` has each run's speeds, by host."""
    point = Point(0, "rack", (), "point", 0)
    view = _view(Task("test"), _settings(Metric("speed", better=better, by=by), expectation, len(tables)), [point])
    for repeat, table in enumerate(tables, 1):
        view.journal_state.apply(Ended(point.run_id(repeat), 1, "passed", hosts=tuple(table), metrics={"speed": table}))
    return view


def on_sites(speeds_by_site, expectation=PEERS):
    """One run on each host of several sites. `speeds_by_site` maps a site to the speeds of its hosts."""
    points = [Point(0, site, (host,), site + host, 0) for site, speeds in speeds_by_site.items() for host in speeds]
    settings = _settings(Metric("speed", better="higher"), expectation, 1)
    view = _view(Task("test", ("node",), host_params=("node",)), settings, points)
    for point in points:
        metrics = {"speed": speeds_by_site[point.site][point.values[0]]}
        view.journal_state.apply(Ended(point.run_id(1), 1, "passed", hosts=point.values, metrics=metrics))
    return view


def all_pairs(hosts, speed):
    """`speed` gets the set of a pair's hosts."""
    return {" ".join(pair): speed(set(pair)) for pair in itertools.combinations(hosts, 2)}


def _settings(metric, expectation, repeat):
    return RunSettings(
        repeat=repeat, rules=Rules(metrics=(metric,)), expectations=(expectation,) if expectation else ()
    )


def _view(task, settings, points):
    journal_state = JournalState()
    journal_state.apply(Opened(0, "", "1", "here"))
    return ResultsView(Path("results"), Plan("c", 0, [task], [settings], [], points), journal_state, points)
