"""How near the optimum a search comes in 50 and in 100 points, beside Optuna's TPE and random points.

    python benchmarks/search.py [--seeds 20] [--spaces real,generated] [--cases plain,noise,slots] [--no-peers]

The figure is the true value of the best point tried over the optimum: the median of the seeds, and then the geometric
mean of the spaces. The real spaces are read from ../shared/data/search.

Each search is a campaign file, run by `Campaign.run` with the real planner, controller, search and journal. Only the
session is replaced: it looks each run's result up, in virtual time. One search is also made by a real `benchyard run`,
and must try the same points. Optuna is installed from PyPI into a temporary folder, unless --peers names one.
"""

import argparse
import contextlib
import gc
import heapq
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for Optuna, and before NumPy loads

from search_spaces import Params, Problem, generated_problems, measure, real_problems
from timing import BENCHYARD, count, verdict

import benchyard
from benchyard.analysis.optimiser.chooser import Chooser
from benchyard.analysis.optimiser.problem import Dimension, Observation, Space
from benchyard.control.controller import Controller
from benchyard.control.events import Compute, Finished, HostSize, HostsListed, Joined, Send, Started, Write
from benchyard.model.records import Ended, Leased, Record, Target
from benchyard.store.journal import Journal

HERE = Path(__file__).absolute().parent
DATA = HERE.parents[1] / "shared/data/search"
BUDGET = 100


class Case(NamedTuple):
    """The conditions of a search. `noise` is the standard deviation of the logarithm of a result."""

    name: str
    noise: float
    slots: int


CASES = {case.name: case for case in (Case("plain", 0, 1), Case("noise", 0.05, 1), Case("slots", 0, 8))}
# The most that our figure on the real spaces may be, by the case and the column.
TARGETS = {("plain", "50"): 1.07, ("plain", "100"): 1.03, ("slots", "100"): 1.06}
# The most seconds that choosing a point may take, by the number of results.
TARGETS_S = {100: 0.2, 2000: 2.0}


@dataclass
class Trial:
    """One search of one space."""

    problem: Problem
    seed: int
    case: Case

    def measure(self, params: Params, repeat: int = 1) -> float | None:
        return measure(self.problem, params, self.case.noise, self.seed, repeat)

    def best_seen(self, tried: Sequence[Params]) -> Params:
        """The point that one would take without measuring again."""
        passed = [params for params in tried if self.measure(params) is not None]
        choose = min if self.problem.better == "lower" else max
        return choose(passed, key=self.measure)


class Searched(NamedTuple):
    """The points that a method has tried, in order, and the one that it names."""

    tried: Sequence[Params]
    winner: Params


class Running(NamedTuple):
    """An attempt in virtual time. The one that ends first sorts first."""

    ends_s: float
    began_s: float
    run_id: str


class VirtualSession:
    """Stands in for the session, with one host. A run takes from one to two virtual minutes."""

    interrupted = False
    hand_overs = ()

    def __init__(self, trial: Trial, journal: Journal, controller: Controller) -> None:
        self._trial = trial
        self._journal = journal
        self._controller = controller
        self._dice = random.Random(trial.seed)
        self._now_s = 0.0
        self._running: list[Running] = []
        self._records: list[Record] = []

    def run(self) -> None:
        controller = self._controller
        size = HostSize(slots=self._trial.case.slots, cpus=self._trial.case.slots)
        lease = Leased("host", "local", Target("local", "host"), {})
        controller.journal_state.apply(lease)
        self._perform_actions()
        controller.handle(HostsListed("local", (size,)))
        controller.handle(Joined("host", "local", "host", size))
        while True:
            self._perform_actions()
            while controller.poll_sources():
                self._perform_actions()
            if controller.done:
                break
            assert len(self._running) <= size.slots
            self._finish(heapq.heappop(self._running))
        self._journal.append(self._records)

    def record(self, record: Record) -> None:
        self._controller.journal_state.apply(record)
        self._journal.append([record])

    def _perform_actions(self) -> None:
        for action in self._controller.actions():
            if isinstance(action, Write):
                self._records.append(action.record)
            elif isinstance(action, Compute):
                action.work()
            elif isinstance(action, Send):
                ends_s = self._now_s + self._dice.uniform(60, 120)
                heapq.heappush(self._running, Running(ends_s, self._now_s, action.attempt.id))
                self._controller.handle(Started(action.attempt.id, self._now_s))

    def _finish(self, running: Running) -> None:
        self._now_s = running.ends_s
        plan = self._controller.plan
        run = self._controller.run(running.run_id)
        value = self._trial.measure(plan.params(plan.points[run.point]), run.repeat)
        if value is None:
            outcome = Ended(run.id, 1, "failed", cause="exit", exit_code=1, hosts=("host",))
        else:
            outcome = Ended(run.id, 1, "passed", hosts=("host",), metrics={"value": value})
        self._controller.handle(Finished(outcome, running.ends_s - running.began_s))


@contextlib.contextmanager
def campaign_file(trial: Trial) -> Iterator[Path]:
    """For a real space, its command works too."""
    problem = trial.problem
    row_start = "".join(f"${{{{ {name} }}}}," for name in problem.levels)
    goal = "minimize" if problem.better == "lower" else "maximize"
    text = (
        f"{problem.keys}"
        f'run: grep -x "{row_start}.*,ok" {DATA / problem.name}.csv\n'
        "metrics: {value: '([^,]+),ok'}\n"
        f"search: {{{goal}: value, budget: {BUDGET}, seed: {trial.seed}}}\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {"c.yaml": text, **problem.files}.items():
            Path(folder, name).write_text(content)
        yield Path(folder, "c.yaml")


def searched_in(results: benchyard.Results) -> Searched:
    tried = [row["params"] for row in results.rows() if row["repeat"] == 1]
    assert len({json.dumps(params) for params in tried}) == len(tried) == BUDGET
    return Searched(tried, results.winners()[0]["params"])


def by_benchyard(trial: Trial) -> Searched:
    def session(folder: object, journal: Journal, controller: Controller, *others: object) -> VirtualSession:
        return VirtualSession(trial, journal, controller)

    with campaign_file(trial) as path, mock.patch("benchyard.api.launch.Session", session):
        return searched_in(benchyard.load(path).run(output=path.parent / "results", jobs=trial.case.slots))


def by_real_run(trial: Trial) -> Searched:
    with campaign_file(trial) as path:
        subprocess.run([*BENCHYARD, "run", path.name, "-j", "1"], cwd=path.parent, capture_output=True, check=True)
        return searched_in(benchyard.open_results(path.parent / "results/c"))


def by_chance(trial: Trial) -> Searched:
    tried = trial.problem.random_points(trial.seed, BUDGET)
    return Searched(tried, trial.best_seen(tried))


@contextlib.contextmanager
def optuna_method(installed: Path | None) -> Iterator[Callable[[Trial], Searched]]:
    with tempfile.TemporaryDirectory() as temporary:
        if not installed:
            wanted = ["--target", temporary, "-r", str(HERE / "peers/optimisers.txt")]
            subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wanted], check=True)
        command = [sys.executable, str(HERE / "peers/drive_optuna.py"), str(DATA)]
        environment = os.environ | {"PYTHONPATH": str(installed or temporary)}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
        ) as peer:

            def by_optuna(trial: Trial) -> Searched:
                request = {
                    "problem": trial.problem.name,
                    "seed": trial.seed,
                    "budget": BUDGET,
                    "noise": trial.case.noise,
                }
                print(json.dumps(request), file=peer.stdin, flush=True)
                tried = json.loads(peer.stdout.readline())
                return Searched(tried, trial.best_seen(tried))

            yield by_optuna


def medians(method: Callable[[Trial], Searched], problem: Problem, case: Case, seeds: int) -> dict[str, float]:
    """The figure after 50 and 100 points, that of the point which looked best, and that of the named winner."""
    columns = defaultdict(list)
    for seed in range(seeds):
        trial = Trial(problem, seed, case)
        searched = method(trial)
        ratios = list(map(problem.ratio, searched.tried))
        columns["50"].append(min(ratios[:50]))
        columns["100"].append(min(ratios))
        if case.noise:
            columns["best seen"].append(problem.ratio(trial.best_seen(searched.tried)))
            columns["winner"].append(problem.ratio(searched.winner))
    return {name: statistics.median(values) for name, values in columns.items()}


def compare(methods: dict[str, Any], problems: Sequence[Problem], case: Case, seeds: int) -> dict[str, float]:
    """Prints a table, and returns our geometric means."""
    means = {}
    for name, method in methods.items():
        if case.slots > 1 and name != "benchyard":
            continue
        rows = []
        for problem in problems:
            rows.append(medians(method, problem, case, seeds))
            if len(rows) == 1:
                print(f"\n{f'{name}, {case.name}, {seeds} seeds':<32}" + "".join(f"{column:>11}" for column in rows[0]))
            print_row(problem.name, rows[-1])
        means[name] = {column: statistics.geometric_mean(row[column] for row in rows) for column in rows[0]}
        print_row("geometric mean", means[name])
    return means["benchyard"]


def print_row(title: str, figures: dict[str, float]) -> None:
    print(f"{title:<32}" + "".join(f"{figure:>11.3f}" for figure in figures.values()), flush=True)


def slowest_choice_s(result_count: int) -> float:
    """Among 10^12 points. Each choice is a new chooser's first, as after a resume, so it has nothing cached."""
    space = Space([Dimension(100, is_ordered=True)] * 6, allows=lambda levels: True)
    dice = random.Random(0)
    times_s = []
    for seed in range(5):
        points = [tuple(dice.randrange(100) for _ in range(6)) for _ in range(result_count)]
        observations = [Observation(point, (sum((level - 30) ** 2 for level in point),)) for point in points]
        began_s = time.process_time()
        Chooser(space, seed).next_point(observations)
        times_s.append(time.process_time() - began_s)
    return max(times_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=count, default=20)
    parser.add_argument("--spaces", default="real,generated")
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--peers", type=Path, help="a folder in which Optuna is installed already")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    spaces = options.spaces.split(",")
    real = real_problems(DATA) if "real" in spaces else []
    if "real" in spaces and not real:
        sys.exit(f"{DATA} is missing. For the other spaces, give --spaces generated.")

    gc.set_threshold(100_000)  # as the command line does
    gc.freeze()
    met = []
    for result_count, most_s in TARGETS_S.items():
        took_s = slowest_choice_s(result_count)
        met.append(
            verdict(f"a choice after {result_count:,} points: {took_s:.3f} s of CPU, under {most_s}", took_s < most_s)
        )
    if real:
        trial = Trial(real[0], 0, CASES["plain"])
        met.append(verdict("a real run tries the same points", by_real_run(trial) == by_benchyard(trial)))
    with contextlib.ExitStack() as stack:
        methods: dict[str, Any] = {"benchyard": by_benchyard, "random": by_chance}
        if not options.no_peers:
            methods["Optuna's TPE"] = stack.enter_context(optuna_method(options.peers))
        for name in options.cases.split(","):
            if real:
                for column, figure in compare(methods, real, CASES[name], options.seeds).items():
                    if most := TARGETS.get((name, column)):
                        met.append(verdict(f"{name}, {column} points: {figure:.3f}, at most {most}", figure <= most))
            if "generated" in spaces:
                compare(methods, generated_problems(), CASES[name], options.seeds)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
