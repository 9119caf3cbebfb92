"""What has changed on this machine since runs that worked in the campaign's own folder were measured."""

import os
from collections.abc import Iterator, Mapping
from functools import cache

from benchyard.campaign.planner import Planner
from benchyard.campaign.words import words_of
from benchyard.plan import Plan
from benchyard.reuse import kinds, variables
from benchyard.reuse.kinds import Kind
from benchyard.reuse.stored import Change, Past, Stored
from benchyard.reuse.survey import Observer, State, Survey, key
from benchyard.reuse.usage import Link, Surroundings, Thing, Usage

_LABELS = {"program": "the program {}", "package": "the package {}", "variable": "the variable {}", "file": "{}"}


class Uses:
    """What each task and each point of a campaign uses."""

    def __init__(self, planner: Planner, plan: Plan, earlier: Survey) -> None:
        self._planner, self._plan = planner, plan
        self.around = Surroundings(planner.definition.base, planner.sources)
        self.of_task = [self.around.usage(words) for words in planner.words]
        self._of_words = cache(self.around.usage)
        self.members = cache(self._members)
        earlier_names = [name.removeprefix("variable ") for name in earlier.states]
        self._tuning = [Thing("variable", name) for name in variables.tuning([*os.environ, *earlier_names])]
        self._secrets = {Thing("variable", name) for policy in plan.policies for name in policy.secrets}

    def links(self, tasks: set[int]) -> dict[Thing, Link]:
        """All that any point of these tasks uses."""
        merged = Usage()
        for task in tasks:
            for thing, link in self._completed(self.of_task[task]).items():
                merged.add(thing, link)
        return merged.links

    def _completed(self, usage: Usage) -> dict[Thing, Link]:
        links = dict.fromkeys(self._tuning, Link.INDIRECT) | usage.links
        return {thing: link for thing, link in links.items() if thing not in self._secrets}

    def of_point(self, index: int) -> Usage:
        task = self.of_task[self._plan.points[index].task]
        order = self._planner.order(index, "", 1, 1)
        return self._of_words(frozenset(words_of(order) & task.words))

    def link(self, index: int, usage: Usage, thing: Thing) -> Link | None:
        """How a point uses a thing, unless its id covers that already."""
        point = self._plan.points[index]
        policy = self._plan.policies[point.policy]
        if policy.engine is not None and thing.kind in ("program", "package", "variable"):
            return None  # a container has its own
        if thing in self._tuning:
            return Link.INDIRECT
        link = usage.links.get(thing)
        if thing.kind != "file" or link is None:
            return link
        if thing.name in self.members(policy.inputs):
            return None
        if link is Link.NEARBY and self._belongs_to_others(thing, point.task):
            return None
        return link

    def _belongs_to_others(self, thing: Thing, task: int) -> bool:
        """A file that the campaign itself gives to other points."""
        if thing.name in self.members(tuple(self._plan.inputs)):
            return True
        if (self.around.base / thing.name).resolve() in self.around.campaign_files:
            return True
        namers = self.of_task if self.around.kind(thing.name).is_code else [self.of_task[task]]
        return any(usage.links.get(thing) is Link.NAMED for usage in namers)

    def _members(self, inputs: tuple[str, ...]) -> frozenset[str]:
        paths = [path for name in inputs for path in self._planner.files.members(name)]
        return frozenset([*(os.path.relpath(path, self.around.base) for path in paths), *map(str, paths)])


class LocalChanges:
    """Compares the surveys that results were measured under, by snapshot, with the state of things today."""

    def __init__(self, uses: Uses, past: Past, links: Mapping[Thing, Link], surveys: Mapping[int, Survey]) -> None:
        self._uses, self._past, self._links, self._surveys = uses, past, links, surveys
        self.today = Observer(uses.around, surveys[max(surveys)] if surveys else Survey()).states(links.items())
        self._differing = {snapshot: list(self._differences(survey)) for snapshot, survey in surveys.items()}
        self._usage_of = cache(uses.of_point)
        self._is_output = cache(self._is_written_by_runs)

    def __bool__(self) -> bool:
        return any(self._differing.values())

    def _differences(self, survey: Survey) -> Iterator[tuple[Thing, State, State]]:
        """A file that has been added or removed is no difference."""
        for thing in self._links:
            then, now = survey.state(thing), self.today.get(key(thing))
            if thing.kind == "variable" and not then and survey.base:
                then = State("")
            if then and now and not then.is_same(now):
                yield thing, then, now

    def of(self, run: Stored) -> Iterator[Change]:
        for thing, then, now in self._differing.get(run.snapshot, ()):
            usage = self._usage_of(run.point)
            link = self._uses.link(run.point, usage, thing)
            if link is None:
                continue
            is_certain = link is Link.NAMED and then.surely_differs(now)
            if thing.kind == "file":
                if not run.started_before(now.changed) or thing.name in usage.written:
                    continue
                if self._is_output(thing, link, run.snapshot):
                    continue
                # A run may have written it, and to redo the runs for that would never end.
                is_certain = is_certain and not self._may_be_output(thing, now)
            yield Change(_label(thing), is_certain, (key(thing), then.version, now.version))

    def _may_be_output(self, thing: Thing, now: State) -> bool:
        if self._uses.around.kind(thing.name).is_code:
            return self._past.was_surely_busy(now.changed)
        return self._past.was_busy(now.changed)

    def _is_written_by_runs(self, thing: Thing, link: Link, snapshot: int) -> bool:
        """Whether a changed file is the campaign's own output, as far as the times at which it was written show."""
        past, now = self._past, self.today[key(thing)]
        kind = self._uses.around.kind(thing.name)
        earlier = [state for _, survey in sorted(self._surveys.items()) if (state := survey.state(thing))]
        was_output = any(past.was_surely_busy(state.changed) for state in earlier)
        if not past.was_busy(now.changed):
            return was_output and not kind.is_code and link is not Link.NAMED
        if any(thing.name in usage.written for usage in self._uses.of_task):
            return True
        if kind.is_code:
            is_built = any(not kinds.CODE_WRITERS.isdisjoint(usage.names) for usage in self._uses.of_task)
            is_generated = was_output and not self._surveys[min(self._surveys)].state(thing)
            return is_generated or (is_built and past.was_surely_busy(now.changed))
        if was_output:
            return True
        if not past.was_surely_busy(now.changed):
            return link is Link.NEARBY and kind is Kind.DATA
        return link is Link.NEARBY or self._later_users(thing, snapshot, now.changed) <= 1

    def _later_users(self, thing: Thing, snapshot: int, moment: float) -> int:
        """The runs that used a file after it was last written. Of an output there is one at most, after its `setup`."""
        later = [run for run in self._past.runs if run.snapshot == snapshot and not run.started_before(moment)]
        return sum(thing in self._usage_of(run.point).links for run in later)


def _label(thing: Thing) -> str:
    if thing.kind == "revision":
        return f"the git revision {thing.name.partition(chr(10))[2]}"
    return _LABELS[thing.kind].format(thing.name)
