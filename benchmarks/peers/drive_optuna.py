"""Searches the spaces of search_spaces.py with Optuna's TPE, at its default settings.

Reads a request from each line of stdin, and prints the points that were tried for it, in order, as JSON.
A point that was tried before, or that a table lacks, costs nothing: Optuna is told its result, or that it is the worst.
"""

import json
import math
import sys
from pathlib import Path

import optuna

sys.path.insert(0, str(Path(__file__).parents[1]))

from search_spaces import Problem, generated_problems, measure, real_problems

# TPE may keep asking for what it has tried. After so many such asks in a row, it is given a random point.
MOST_WASTED_ASKS = 3


def search(problem: Problem, seed: int, budget: int, noise: float) -> list[dict[str, str]]:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    allowed = None if problem.points is None else set(problem.points)
    spare_points = problem.random_points(seed, 2 * budget)
    losses: dict[tuple[str, ...], float] = {}
    wasted_asks = 0
    while len(losses) < budget:
        if wasted_asks >= MOST_WASTED_ASKS:
            study.enqueue_trial(fixed_values(problem, spare_points.pop()))
        trial = study.ask()
        point = tuple(suggest(trial, name, levels) for name, levels in problem.levels.items())
        if point in losses or (allowed is not None and point not in allowed):
            wasted_asks += 1
        else:
            wasted_asks = 0
            value = measure(problem, dict(zip(problem.levels, point, strict=True)), noise, seed)
            sign = 1 if problem.better == "lower" else -1
            losses[point] = math.inf if value is None else sign * value
        study.tell(trial, losses.get(point, math.inf))
    return [dict(zip(problem.levels, point, strict=True)) for point in losses]


def is_number(text: str) -> bool:
    return text.replace(".", "").isdigit()


def suggest(trial: optuna.Trial, name: str, levels: list[str]) -> str:
    """Numbers are given by their positions, so that TPE knows their order."""
    if is_number(levels[0]):
        return levels[trial.suggest_int(name, 0, len(levels) - 1)]
    return trial.suggest_categorical(name, levels)


def fixed_values(problem: Problem, params: dict[str, str]) -> dict[str, int | str]:
    return {name: problem.levels[name].index(text) if is_number(text) else text for name, text in params.items()}


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder = Path(sys.argv[1])
    problems = {problem.name: problem for problem in [*real_problems(folder), *generated_problems()]}
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(search(problems[request.pop("problem")], **request)), flush=True)
