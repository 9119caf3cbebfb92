"""Takes over what the searches of earlier snapshots have tried.

A tried point belongs to its task's name and its values, and not to one definition, so a larger budget or a wider space
goes on from there. It counts for as long as its result holds. One that is out of date is forgotten, and not measured
again: it was chosen for what other results showed, and those are probably out of date too.
"""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from benchyard.analysis.data import searches as stored
from benchyard.campaign.search.grid import Params, key_of
from benchyard.campaign.search.space import MAX_LISTED
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.runs import Run
from benchyard.errors import InputError, ResultsError
from benchyard.model.plan import Plan, RunSettings
from benchyard.model.records import Record, Replanned, Reset, Searched
from benchyard.search.searches import Search, Searches
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState
from benchyard.text.values import from_json


class _EarlierPoint(NamedTuple):
    """A point that an earlier snapshot has added to its plan."""

    task: int  # in today's plan
    site: str
    params: Params
    digest: str
    settings: RunSettings  # as they were then


class SearchHistory:
    """Adds the earlier points to the plan with `restore`. Once stale results have been reset, call `drop_outdated`."""

    def __init__(self, searches: Searches, defined: Plan, definition: str) -> None:
        """`defined` is a copy of the plan that has only the listed points, and `definition` is its name."""
        self._searches = searches
        self._unlisted = searches.unlisted
        self._plan = searches.plan
        self._defined = defined
        self._definition = definition
        self._journal_state = JournalState()
        # The points that are in the plan, by their digests, and the runs of theirs that had been ordered.
        self._restored: dict[str, _EarlierPoint] = {}
        self._touched: set[str] = set()
        # Whether nothing has changed since the searches chose their finalists.
        self._is_unchanged = False
        # The runs that are made again although they have results, and those that need them.
        self._redone: set[str] = set()
        self._over: set[Search] = set()
        # The digests of the points whose stored results have been checked, and can be reused when they are needed.
        self.checked: set[str] = set()
        # By task, the time that its searches have had.
        self.spent_s: dict[int, float] = {}
        self.dropped_count = 0

    def restore(self, folder: Folder | None, journal_state: JournalState, with_spare_builds: bool) -> None:
        self._journal_state = journal_state
        tasks = self._plan.tasks
        self.spent_s = {task: journal_state.searched(tasks[task].name).spent_s for task in self._searches.by_task}
        earlier = list(self._earlier_points(folder)) if folder else []
        self._is_unchanged = bool(earlier) and journal_state.snapshots[-1].definition == self._definition
        self._rebuild(earlier, with_spare_builds)
        self.checked = {point.digest for point in self._plan.points[len(self._defined.points) :]}
        self._touched = {run_id for run_id in self._tried_ids() if journal_state.of(run_id).is_touched}
        self._scale_spent_time([point for point in earlier if tasks[point.task].search])

    def drop_outdated(self, runs: Sequence[Run], restarted: Collection[int]) -> tuple[list[Run], list[Record]]:
        """Forget the tried points that have been reset, that rest on redone runs, or that are in `restarted`.

        Points change their positions. Returns those of `runs` that remain, and the records of what was reset.
        """
        plan = self._plan
        journal_state = self._journal_state
        graph = NeedsGraph(plan)
        stale = set(graph.outdated(journal_state))
        stale.update(run_id for run_id in self._touched if not journal_state.of(run_id).is_touched)
        redone_points = {run.point for run in runs if run.redo}
        self._redone = {run.id for run in runs if run.redo}
        for position in graph.dependents(redone_points):
            self._redone.update(plan.run_ids(plan.points[position]))
        tried = [plan.points[position] for search in self._searches for position in search.tried]
        fresh = {plan.points[position].digest for position in restarted}
        kept = {point.digest for point in tried if stale.isdisjoint(stored.search_ids(plan, point))} - fresh
        self.dropped_count = len(tried) - len(kept)
        self._is_unchanged = self._is_unchanged and not self.dropped_count
        ids_before = self._tried_ids()
        digests_before = [point.digest for point in plan.points]
        # A finalist that has lost that place does not get it back, since its final runs have not been checked.
        earlier = [self._restored[point.digest]._replace(settings=plan.settings_of(point)) for point in tried]
        self._rebuild([point for point in earlier if point.digest in kept], with_spare_builds=False)
        self._scale_spent_time(earlier)
        void_ids = ids_before - self._tried_ids()
        for point in self._unlisted.added:
            if point.digest not in self.checked:
                void_ids.update(point.possible_ids())
        gone = [run_id for run_id in sorted(void_ids) if journal_state.of(run_id).is_touched]
        records: list[Record] = [Reset(gone)] if gone else []
        for record in records:
            journal_state.apply(record)
        return self._moved(runs, digests_before), records

    def reopen_for_rerun(self, runs: Sequence[Run]) -> list[Run]:
        """A search whose runs are made again may get another winner, so it is no longer over.

        Returns `runs` without those that would read its earlier winner. The next `benchyard run` makes them.
        """
        reusable = set(NeedsGraph(self._plan).reusable(self._journal_state, runs))
        remade = {run.point for run in runs if run not in reusable}
        reopened = [search for search in self._searches if not remade.isdisjoint(search.tried)]
        self._over.difference_update(reopened)
        tasks = {search.task for search in reopened}
        searches_before = self._unlisted.searches_before
        return [run for run in runs if searches_before[self._plan.points[run.point].task].isdisjoint(tasks)]

    def records(self) -> list[Record]:
        """What to write after `opened`, so that readers find the plan as it is now."""
        plan = self._plan
        points = []
        for position, point in enumerate(self._unlisted.added, self._unlisted.listed_count):
            is_finalist = plan.settings_of(plan.points[position]).final_runs
            points.append(self._searches.as_finalist(position) if is_finalist else point)
        records: list[Record] = []
        if points != self._journal_state.proposed_points(self._definition):
            records.append(Replanned(points))
        for task, searches in self._searches.by_task.items():
            record = Searched(plan.tasks[task].name, self.spent_s[task], all(map(self.is_over, searches)))
            if record != self._journal_state.searched(record.task):
                records.append(record)
        return records

    def is_over(self, search: Search) -> bool:
        """Whether it needs no more points and no more runs."""
        return search in self._over

    # Finding the earlier points

    def _earlier_points(self, folder: Folder) -> Iterator[_EarlierPoint]:
        """All of the last plan, and those of earlier plans that have results."""
        journal_state = self._journal_state
        numbers = {task.name: number for number, task in enumerate(self._plan.tasks)}
        definitions = dict.fromkeys(snapshot.definition for snapshot in reversed(journal_state.snapshots))
        seen = set()
        for definition in filter(journal_state.proposed_points, definitions):
            is_latest = definition == journal_state.snapshots[-1].definition
            then = self._plan_of(folder, definition)
            if then is None:
                continue
            for point in journal_state.proposed_points(definition):
                if point.digest in seen or not 0 <= point.task < len(then.tasks):
                    continue
                task = then.tasks[point.task]
                is_usable = task.name in numbers and len(task.names) == len(point.values)
                if is_usable and (is_latest or journal_state.of(point.possible_ids()[0]).is_touched):
                    seen.add(point.digest)
                    pairs = zip(task.names, point.values, strict=True)
                    params = {name: from_json(value) for name, value in pairs if value is not None}
                    yield _EarlierPoint(numbers[task.name], point.site, params, point.digest, point.settings)

    def _plan_of(self, folder: Folder, definition: str) -> Plan | None:
        if definition == self._definition:
            return self._defined
        with contextlib.suppress(ResultsError):
            return folder.plan(self._journal_state, definition)
        return None

    # Making the plan

    def _rebuild(self, earlier: Sequence[_EarlierPoint], with_spare_builds: bool) -> None:
        """Plan these points in place of all that are not listed, with their finalists and what follows the winners."""
        searches = self._searches
        self._unlisted.forget_from(self._unlisted.listed_count)
        self._plan.reset_to(self._defined)
        self._restored = {}
        self._over = set()
        for search in searches:
            search.tried.clear()
            search.is_exhausted = False
        for task, planned in enumerate(self._plan.tasks):
            own = [point for point in earlier if point.task == task]
            if planned.origin == "searched":
                self._restore_task(task, own)
            elif planned.origin == "follower":
                self._unlisted.add_followers(task)
                self._extend_plan()
        if with_spare_builds:
            self._restore_spare_builds(earlier)

    def _restore_task(self, task: int, earlier: Sequence[_EarlierPoint]) -> None:
        searches = self._searches.by_task[task]
        for_each = searches[0].settings.for_each
        by_values: dict[tuple[object, ...], list[Search]] = {}
        for search in searches:
            if not self._unlisted.lacks_winner(task, search.space.fixed, search.space.site):
                by_values.setdefault(key_of(for_each, search.space.fixed), []).append(search)
        for point in earlier:
            for search in by_values.get(key_of(for_each, point.params), ()):
                self._restore_point(search, point)
        for search in searches:
            self._restore_finalists(search)
        self._searches.set_winners(task, list(filter(self.is_over, searches)), self._journal_state)

    def _restore_point(self, search: Search, point: _EarlierPoint) -> None:
        """Unless it is outside today's space, or its settings or inputs have changed."""
        params = search.space.grid.find(point.params)
        if params is None or len(params) != len(point.params):
            return
        site = search.space.site_of(params)
        if site is None or site.name != point.site:
            return
        count_before = len(self._plan.points)
        position = self._unlisted.add_tried(search.space, params)
        if position < count_before:
            return
        if self._unlisted.added[-1].digest != point.digest:
            self._unlisted.forget_from(count_before)
            return
        self._extend_plan()
        search.tried.append(position)
        self._restored[point.digest] = point

    def _restore_finalists(self, search: Search) -> None:
        """They stay only if the search would choose them today, and tries no more points. Notes whether it is over."""
        searches = self._searches
        plan = self._plan
        earlier = {at for at in search.tried if self._was_same_finalist(at)}
        spent_s = self.spent_s[search.task]
        if earlier and search.may_try_more(spent_s):
            tried = [self._unlisted.params_at(position) for position in search.tried]
            if search.space.grid.size > MAX_LISTED:  # too many to go through
                search.is_exhausted = self._is_unchanged
            else:
                search.is_exhausted = not search.space.has_point_besides(tried)
        if search.may_try_more(spent_s):
            return
        if not all(self._stand(stored.search_ids(plan, plan.points[position])) for position in search.tried):
            return
        for position in earlier:
            plan.change_settings(position, searches.as_finalist(position).settings)
        rounds = searches.rounds_of_finalists(search, self._journal_state)
        due = [set().union(*rounds[:count]) for count in range(len(rounds) + 1)]
        if earlier not in due:
            for position in earlier:
                plan.change_settings(position, self._unlisted.added[position - self._unlisted.listed_count].settings)
        elif earlier == due[-1] and all(self._stand(stored.final_ids(plan, plan.points[at])) for at in earlier):
            self._over.add(search)

    def _was_same_finalist(self, position: int) -> bool:
        """Whether the point was a finalist, with as many runs of each kind as it would have today."""
        then = self._restored[self._plan.points[position].digest].settings
        if not then.final_runs:
            return False
        today = self._searches.as_finalist(position).settings
        return (then.repeat, then.final_runs) == (today.repeat, today.final_runs)

    def _stand(self, run_ids: Sequence[str]) -> bool:
        return stored.have_ended(self._journal_state, run_ids) and self._redone.isdisjoint(run_ids)

    def _restore_spare_builds(self, earlier: Sequence[_EarlierPoint]) -> None:
        """Those that no tried point needs today. They are checked with the rest, as the next points may need them."""
        for point in earlier:
            if self._plan.tasks[point.task].origin == "needed" and not self._unlisted.searches_before[point.task]:
                with contextlib.suppress(InputError):  # it is told if a point comes to need the build
                    self._unlisted.add_needed(point.task, point.params, point.site)
                self._extend_plan()

    def _extend_plan(self) -> None:
        for point in self._searches.new_points():
            self._plan.add_point(point)

    def _tried_ids(self) -> set[str]:
        plan = self._plan
        points = [plan.points[position] for search in self._searches for position in search.tried]
        return {run_id for point in points for run_id in plan.run_ids(point)}

    def _scale_spent_time(self, before: Sequence[_EarlierPoint]) -> None:
        """The time of points that no longer count is given back."""
        for task, searches in self._searches.by_task.items():
            count_before = sum(point.task == task for point in before)
            count = sum(len(search.tried) for search in searches)
            if count < count_before or not count:
                self.spent_s[task] *= count / max(1, count_before)

    def _moved(self, runs: Sequence[Run], digests_before: Sequence[str]) -> list[Run]:
        """The runs that are still in the plan, with their points' new positions."""
        plan = self._plan
        listed_count = self._unlisted.listed_count
        positions = {point.digest: at for at, point in enumerate(plan.points[listed_count:], listed_count)}
        moved = []
        for run in runs:
            if run.point >= listed_count:
                position = positions.get(digests_before[run.point])
                if position is None:
                    continue
                point = plan.points[position]
                if plan.tasks[point.task].search and run.repeat > plan.settings_of(point).repeat:
                    continue  # it is a final run, and the point is no longer a finalist
                run.point = position
            moved.append(run)
        return sorted(moved, key=lambda run: (run.point, run.repeat))
