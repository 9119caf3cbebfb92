"""What each task and each point of a campaign uses."""

import os
from collections.abc import Collection
from functools import cache
from typing import Any

from benchyard.campaign.planner import Planner
from benchyard.campaign.task_words import TaskWords
from benchyard.campaign.words import words_of
from benchyard.model.plan import Plan
from benchyard.reuse import listing, variables
from benchyard.reuse.search import find_usage
from benchyard.reuse.surroundings import Surroundings
from benchyard.reuse.survey import Survey
from benchyard.reuse.usage import Dependency, Evidence, Usage


class Uses:
    """Has the `Usage` of each task and each point.

    A task's is that of all its points together, and is found at once. A point's own is found only when something has
    changed, as there may be very many points.
    """

    def __init__(self, planner: Planner, plan: Plan, earlier: Collection[Survey]) -> None:
        self._planner = planner
        self._plan = plan
        files = {name for survey in earlier for name in survey.names("file")}
        self.surroundings = Surroundings(planner.definition.base, planner.sources, files)
        self.of_task = [self._find(words, task) for task, words in enumerate(planner.words)]
        self.of_point = cache(self._of_point)
        self._of_words = cache(self._find_of_words)
        self._foreseen = cache(self._find_foreseen)
        self._input_files = cache(self._list_input_files)
        earlier_variables = [name for survey in earlier for name in survey.names("variable")]
        self._tuning = [Dependency("variable", name) for name in variables.tuning([*os.environ, *earlier_variables])]
        self._secrets = {
            Dependency("variable", name) for run_settings in plan.run_settings for name in run_settings.secrets
        }

    def dependencies(self, tasks: set[int]) -> dict[Dependency, Evidence]:
        """All that any point of these tasks uses."""
        merged = Usage(dict.fromkeys(self._tuning, Evidence.INDIRECT))
        for task in tasks:
            for dependency, evidence in self.of_task[task].dependencies.items():
                merged.add(dependency, evidence)
        return {
            dependency: evidence
            for dependency, evidence in merged.dependencies.items()
            if dependency not in self._secrets
        }

    def _find(self, words: TaskWords, task: int) -> Usage:
        planner = self._planner
        repositories = planner.git.repositories if planner.tasks[task].is_on_revisions else ()
        return find_usage(self.surroundings, words.texts, repositories, words.numbers)

    def _find_of_words(self, words: frozenset[str], task: int) -> Usage:
        return self._find(TaskWords(set(words)), task)

    def _find_foreseen(self, task: int) -> Usage:
        return self._find(self._planner.foreseen_words[task], task)

    def _of_point(self, index: int) -> Usage:
        task = self._plan.points[index].task
        words = words_of(self.expanded_settings(index), self._planner.tasks[task].is_on_revisions)
        # Without the words that make no difference, many points share one search.
        return self._of_words(frozenset(words & self.of_task[task].words), task)

    def expanded_settings(self, index: int) -> dict[str, Any]:
        """Those of a point, as the first attempt at its first repeat would get them."""
        return self._planner.order(index, "", 1, 1)

    def has_setup(self, index: int) -> bool:
        return bool(self.expanded_settings(index).get("setup"))

    def is_written(self, dependency: Dependency) -> bool:
        """Whether any task is seen to write a file."""
        return any(dependency.name in usage.written for usage in self.of_task)

    def is_matched(self, dependency: Dependency) -> bool:
        """Whether a wildcard of any task takes a file in. Notes and the like do not count."""
        is_matched = dependency.kind == "file" and any(dependency.name in usage.matched for usage in self.of_task)
        return is_matched and not self.surroundings.is_for_people(dependency.name)

    def is_unforeseen(self, dependency: Dependency) -> bool:
        """Whether it is a file or a program that only some points of a search name, so that a survey may lack it."""
        if dependency.kind not in ("file", "program"):
            return False
        for task in range(len(self._planner.foreseen_words)):
            is_named = self.of_task[task].dependencies.get(dependency) is Evidence.NAMED
            if is_named and dependency not in self._foreseen(task).dependencies:
                return True
        return False

    def evidence(self, index: int, usage: Usage, dependency: Dependency) -> Evidence | None:
        """The evidence that a point uses a dependency. None if it does not, or if the ids of its runs cover it."""
        point = self._plan.points[index]
        run_settings = self._plan.settings_of(point)
        if run_settings.engine is not None and _is_of_the_system(dependency):
            return None  # a container has its own
        if dependency in self._tuning:
            return Evidence.INDIRECT
        evidence = usage.dependencies.get(dependency)
        if dependency.kind != "file" or evidence is None:
            return evidence
        if dependency.name in self._input_files(run_settings.inputs):
            return None  # a declared input is part of the id
        if evidence is Evidence.NEARBY and self._belongs_to_others(dependency, point.task):
            return None
        return evidence

    def _belongs_to_others(self, dependency: Dependency, task: int) -> bool:
        """Whether the campaign gives a nearby file another use: as an input, a campaign file, or in other commands."""
        if dependency.name in self._input_files(tuple(self._plan.inputs)):
            return True
        if (self.surroundings.base / dependency.name).resolve() in self.surroundings.campaign_files:
            return True
        # Data that another task names may be for this one too, so only this task's other points count for it.
        usages = self.of_task if self.surroundings.kind(dependency.name).is_code else [self.of_task[task]]
        return any(usage.dependencies.get(dependency) is Evidence.NAMED for usage in usages)

    def _list_input_files(self, inputs: tuple[str, ...]) -> frozenset[str]:
        """The files of these declared inputs, each by its relative and by its absolute path."""
        paths = [path for name in inputs for path in self._planner.files.members(name)]
        return frozenset([*(os.path.relpath(path, self.surroundings.base) for path in paths), *map(str, paths)])


def _is_of_the_system(dependency: Dependency) -> bool:
    return dependency.kind in ("program", "package", "variable") or dependency.name.startswith(listing.SYSTEM_FOLDERS)
