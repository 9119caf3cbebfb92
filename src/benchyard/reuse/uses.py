"""What each task and each point of a campaign uses."""

import os
from collections.abc import Collection
from functools import cache

from benchyard.campaign.planner import Planner
from benchyard.campaign.words import words_of
from benchyard.model.plan import Plan
from benchyard.reuse import listing, variables
from benchyard.reuse.search import find_usage
from benchyard.reuse.surroundings import Surroundings
from benchyard.reuse.survey import Survey
from benchyard.reuse.usage import Link, Thing, Usage


class Uses:
    """A task's usage is that of all its points together. A point's own is found only when something has changed."""

    def __init__(self, planner: Planner, plan: Plan, earlier: Collection[Survey]) -> None:
        self._planner = planner
        self._plan = plan
        files = {name for survey in earlier for name in survey.names("file")}
        self.around = Surroundings(planner.definition.base, planner.sources, files)
        self.of_task = [self._find(words, task) for task, words in enumerate(planner.words)]
        self.of_point = cache(self._of_point)
        self._of_words = cache(self._find)
        self._members = cache(self._members_of)
        earlier_variables = [name for survey in earlier for name in survey.names("variable")]
        self._tuning = [Thing("variable", name) for name in variables.tuning([*os.environ, *earlier_variables])]
        self._secrets = {Thing("variable", name) for run_settings in plan.run_settings for name in run_settings.secrets}

    def links(self, tasks: set[int]) -> dict[Thing, Link]:
        """All that any point of these tasks uses."""
        merged = Usage(dict.fromkeys(self._tuning, Link.INDIRECT))
        for task in tasks:
            for thing, link in self.of_task[task].links.items():
                merged.add(thing, link)
        return {thing: link for thing, link in merged.links.items() if thing not in self._secrets}

    def _find(self, words: Collection[str], task: int) -> Usage:
        planner = self._planner
        return find_usage(self.around, words, planner.git.repositories if planner.tasks[task].is_on_revisions else ())

    def _of_point(self, index: int) -> Usage:
        task = self._plan.points[index].task
        words = words_of(self._planner.order(index, "", 1, 1), self._planner.tasks[task].is_on_revisions)
        return self._of_words(frozenset(words & self.of_task[task].words), task)

    def has_setup(self, index: int) -> bool:
        return bool(self._planner.order(index, "", 1, 1).get("setup"))

    def is_written(self, thing: Thing) -> bool:
        return any(thing.name in usage.written for usage in self.of_task)

    def is_matched(self, thing: Thing) -> bool:
        is_matched = thing.kind == "file" and any(thing.name in usage.matched for usage in self.of_task)
        return is_matched and not self.around.is_for_people(thing.name)

    def link(self, index: int, usage: Usage, thing: Thing) -> Link | None:
        """How a point uses a thing, unless its id covers that already."""
        point = self._plan.points[index]
        run_settings = self._plan.settings_of(point)
        is_of_the_system = thing.kind in ("program", "package", "variable") or thing.name.startswith(
            listing.SYSTEM_FOLDERS
        )
        if run_settings.engine is not None and is_of_the_system:
            return None  # a container has its own
        if thing in self._tuning:
            return Link.INDIRECT
        link = usage.links.get(thing)
        if thing.kind != "file" or link is None:
            return link
        if thing.name in self._members(run_settings.inputs):
            return None
        if link is Link.NEARBY and self._belongs_to_others(thing, point.task):
            return None
        return link

    def _belongs_to_others(self, thing: Thing, task: int) -> bool:
        """A file that the campaign itself gives to other points."""
        if thing.name in self._members(tuple(self._plan.inputs)):
            return True
        if (self.around.base / thing.name).resolve() in self.around.campaign_files:
            return True
        namers = self.of_task if self.around.kind(thing.name).is_code else [self.of_task[task]]
        return any(usage.links.get(thing) is Link.NAMED for usage in namers)

    def _members_of(self, inputs: tuple[str, ...]) -> frozenset[str]:
        paths = [path for name in inputs for path in self._planner.files.members(name)]
        return frozenset([*(os.path.relpath(path, self.around.base) for path in paths), *map(str, paths)])
