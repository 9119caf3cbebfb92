"""Searches the spaces of search_spaces.py with Optuna's TPE, at its default settings.

Reads a request from each line of stdin, and prints the points that were tried for it, in order, as JSON.
A point that was tried before, or that a table lacks, is moved to the nearest untried one. That helps TPE a lot.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import optuna

sys.path.insert(0, str(Path(__file__).parents[1]))

from search_spaces import Problem, generated_problems, measure, real_problems


def search(problem: Problem, seed: int, budget: int, noise: float) -> list[dict[str, str]]:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    untried = UntriedPoints(problem, seed)
    sign = 1 if problem.better == "lower" else -1
    tried = []
    for _ in range(budget):
        trial = study.ask()
        asked = [suggest(trial, name, levels) for name, levels in problem.levels.items()]
        params = untried.take_nearest(asked)
        value = measure(problem, params, noise, seed)
        study.tell(trial, math.inf if value is None else sign * value)
        tried.append(params)
    return tried


class UntriedPoints:
    """The points of a problem, by the positions of their levels."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.levels = problem.levels
        self.generator = np.random.default_rng(seed)
        self.last = np.array([len(levels) - 1 for levels in self.levels.values()])
        self.taken: set[tuple[int, ...]] = set()
        self.table = None
        if problem.points:
            columns = zip(self.levels.values(), zip(*problem.points, strict=True), strict=True)
            self.table = np.array([list(map(levels.index, column)) for levels, column in columns]).T
            self.generator.shuffle(self.table)

    def take_nearest(self, asked: list[int]) -> dict[str, str]:
        point = np.array(asked)
        if self.table is None:
            while tuple(point) in self.taken:
                column = self.generator.integers(len(point))
                point[column] = np.clip(point[column] + self.generator.choice([-1, 1]), 0, self.last[column])
            self.taken.add(tuple(point))
        else:
            row = np.argmin(np.abs(self.table - point) @ (1 / np.maximum(self.last, 1)))
            point = self.table[row]
            self.table = np.delete(self.table, row, axis=0)
        return {name: levels[position] for (name, levels), position in zip(self.levels.items(), point, strict=True)}


def is_number(text: str) -> bool:
    return text.replace(".", "").isdigit()


def suggest(trial: optuna.Trial, name: str, levels: list[str]) -> int:
    """The position of a level. TPE is told that numbers have an order, and words none."""
    if is_number(levels[0]):
        return trial.suggest_int(name, 0, len(levels) - 1)
    return levels.index(trial.suggest_categorical(name, levels))


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder = Path(sys.argv[1])
    problems = {problem.name: problem for problem in [*real_problems(folder), *generated_problems()]}
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(search(problems[request.pop("problem")], **request)), flush=True)
