"""From a definition and the command line's choices to a plan, and from a point of it to an attempt's settings."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from benchyard.campaign import limits
from benchyard.campaign.definition import Definition
from benchyard.campaign.document import Node
from benchyard.campaign.field_types import placeholders
from benchyard.campaign.files import Files
from benchyard.campaign.plan_builder import PlanBuilder, params_key
from benchyard.campaign.point_request import PointRequest
from benchyard.campaign.point_rows import PointRows
from benchyard.campaign.repeat_option import with_repeat
from benchyard.campaign.revisions import RevisionReader
from benchyard.campaign.scaling_key import check_scaling
from benchyard.campaign.site_keys import ProviderRegistry
from benchyard.campaign.sites import Sites
from benchyard.campaign.task import Context, TaskDefinition
from benchyard.campaign.task_words import TaskWords
from benchyard.errors import InputError, unknown
from benchyard.model.plan import Plan, digest

if TYPE_CHECKING:
    from benchyard.campaign.host_lists import HostLists
    from benchyard.campaign.search.unlisted import UnlistedPoints

# A run's seed is from 1 to this, so that it fits a signed 32-bit integer and is never zero.
_LARGEST_SEED = 2**31 - 1


@dataclass(frozen=True)
class Choices:
    """The options that change a definition: --site, --set and --repeat."""

    sites: Sequence[str] = ()
    chosen: Mapping[str, Node] = field(default_factory=dict)
    repeat: int | None = None
    # Reads the plan of the last `run`, for the hosts that it had.
    earlier_plan: Callable[[], Plan | None] = lambda: None


class Planner:
    """Expands a definition. Making one checks all that does not depend on a point, and `build` checks the rest.

    A point is given by its position in the plan that `build` last returned, also once that plan has grown.
    """

    def __init__(self, definition: Definition, choices: Choices, providers: ProviderRegistry) -> None:
        self.definition = definition
        self.files = Files(definition.base, definition.sources)
        self.sources = dict(definition.sources)
        self.git = RevisionReader(definition.base, self.sources.keys())
        self._providers = providers
        known_sites = Sites(providers, definition.sites, definition.base)
        chosen_sites = {site.name: site for choice in choices.sites for site in known_sites.choose(choice)}
        host_lists = functools.cache(functools.partial(self._make_host_lists, choices))
        self._context = Context(
            self.files, self.git, known_sites, self.sources, choices.chosen, definition.seed, host_lists
        )
        self.warnings = self._context.warnings
        tables = with_repeat(definition.tasks, choices.repeat) if choices.repeat else definition.tasks
        self._context.has_search = definition.has_search
        self.tasks: list[TaskDefinition] = []
        for name, table in tables.items():
            sites = [] if name in definition.pinned else list(chosen_sites.values())
            self.tasks.append(TaskDefinition(name, table, self._context, sites))
        check_scaling(self.tasks)
        if definition.has_search:
            from benchyard.campaign.search.origins import assign_origins

            assign_origins(self.tasks)
        listed = {number: task for number, task in enumerate(self.tasks) if task.origin == "listed"}
        _check_size(listed.values())
        self._points = PointRows()
        for number, task in listed.items():
            task.list_points(self._points, number)
        self.sites = dict(self._points.sites_by_name)
        # The words of each task's commands, which `build` finds.
        self.words = [TaskWords() for _ in self.tasks]
        # With a search: those that were known before any point was tried.
        self.foreseen_words: list[TaskWords] = []
        self._builder: PlanBuilder | None = None
        # Plans the points of searches, of what they need and of what needs them.
        self.unlisted: UnlistedPoints | None = None
        if definition.has_search:
            from benchyard.campaign.search import unlisted

            self.unlisted = unlisted.UnlistedPoints(
                self.tasks, definition.seed, choices.chosen, self._points, self.sites
            )
        self._check_chosen()
        self._warn_of_unexpanded_env()
        self._warn_of_empty_tasks()
        self._warn_of_unread_revisions()

    @property
    def point_count(self) -> int:
        """Of the listed points. It is known before `build`."""
        return len(self._points)

    def request(self, tasks: Collection[str], where: str | None) -> PointRequest:
        """What --task and --where ask for."""
        return PointRequest(self.tasks, self.sites, tasks, where)

    def select(self, tasks: Collection[str], where: str | None) -> Sequence[int]:
        """The points so far that --task and --where ask for."""
        request = self.request(tasks, where)
        if where is None and len(request.tasks) == len(self.tasks):
            return range(len(self._points))
        if where is None:
            return [index for index, number in enumerate(self._points.tasks) if number in request.tasks]
        selected = [index for index, point in enumerate(self._points) if request.has(*point)]
        if not selected and all(self.tasks[number].origin == "listed" for number in request.tasks):
            raise request.no_match_error()
        return selected

    def build(self) -> Plan:
        self._builder = PlanBuilder(self.definition, self.tasks, self.files, self.git, self._providers, self.words)
        plan = self._builder.build(self._points)
        if self.unlisted:
            self.unlisted.foresee(self._builder, plan)
            self.foreseen_words = [TaskWords(set(words.texts), words.numbers) for words in self.words]
        return plan

    def order(self, index: int, run_id: str, repeat: int, attempt: int) -> dict[str, Any]:
        """The expanded settings of one attempt. `env_fixed` names the variables that are alike for all points.

        `trees` has the name of the tree for each git parameter whose folder the attempt reads.
        `unread_scripts` is there if `run` starts files that the host must search for directives.
        """
        number, row, site = self._points[index]
        task = self.tasks[number]
        settings, _, scope = task.resolve(row, site)
        scope.update({"run.id": run_id, "run.repeat": repeat, "run.attempt": attempt})
        if "run.seed" in settings.order_reads:
            # From the point alone, so that a changed command meets the same seeds again.
            source = [self.definition.seed, task.name, params_key(task, row), repeat]
            scope["run.seed"] = int(digest(msgspec.json.encode(source)), 16) % _LARGEST_SEED + 1
        order = settings.order(scope)
        if task.host_params:
            order["resources"] = {"exclusive": True, **order.get("resources", {})}
        if "run.port" in settings.order_reads:
            order["reads_port"] = True
        revisions = task.revisions_with_files(row, settings) if task.revisions else {}
        if revisions:
            order["trees"] = {name: revision.tree for name, revision in revisions.items()}
        if "env" in order:
            order["env_fixed"] = [name for name, leaf in settings.tree["env"].items() if not any(placeholders(leaf))]
        builder = self._builder
        if builder and settings in builder.scripts.with_unread_files:
            builder.scripts.add_unread(order, settings, revisions)
        if builder and task in builder.tasks_with_scripts:
            script = builder.scripts.settings_of(order, settings, site, revisions)
            if script:
                script.apply(order)
        return order

    def reads_attempt_number(self, index: int) -> bool:
        """Whether the settings of a point's attempts may differ in more than their folders."""
        number, row, site = self._points[index]
        settings, _, _ = self.tasks[number].resolve(row, site)
        return "run.attempt" in settings.order_reads

    def named_needs(self, index: int) -> list[str]:
        """The needed tasks whose folders a point's settings name, with `needs.TASK.dir` or `needs.TASK.dirs`."""
        number, row, site = self._points[index]
        task = self.tasks[number]
        settings, _, _ = task.resolve(row, site)
        reads = settings.order_reads
        return [name for name in task.needs if f"needs.{name}.dir" in reads or f"needs.{name}.dirs" in reads]

    def _make_host_lists(self, choices: Choices) -> "HostLists":
        from benchyard.campaign.host_lists import HostLists

        return HostLists(self._providers, choices.earlier_plan, self.warnings)

    def _check_chosen(self) -> None:
        """Each name of --set must have been used."""
        names = {name for task in self.tasks for name in task.names_on(self.sites.values())}
        for name, node in self._context.chosen.items():
            if name in self._context.used:
                continue
            if name in names:
                advice = "Choose among its values with --where."
                raise InputError(f'"{name}" varies with other parameters, so cannot be set alone. {advice}', node.place)
            raise InputError(unknown("parameter", name, names), node.place)

    def _warn_of_unexpanded_env(self) -> None:
        for task in self.tasks:
            for name, leaf in task.plain.tree.get("env", {}).items():
                if re.search(rf"\$\{{?{name}\b", leaf.node.text):
                    advice = f'`env` values are text. To extend it, write `activate: export {name}="{leaf.node.text}"`.'
                    self.warnings.append(f"{leaf.node.place}: ${name} is not expanded here: {advice}")

    def _warn_of_unread_revisions(self) -> None:
        """All revisions would then measure the same program, and seem equal."""
        places = {name: task.sweep.place for task in self.tasks for name in task.revisions}
        if not places:
            return
        read = {name.partition(".")[0] for task in self.tasks for name in task.names_read()}
        for name in sorted(places.keys() - read):
            advice = f"Take the code from ${{{{ {name}.dir }}}}, or every revision measures the same files."
            self.warnings.append(f'{places[name]}: nothing reads the git parameter "{name}". {advice}')

    def _warn_of_empty_tasks(self) -> None:
        with_points = {number for number, _ in self._points.slices_by_task()}
        for number, task in enumerate(self.tasks):
            if number in with_points or task.origin != "listed":
                continue
            if task.host_params and not task.sweep.size:
                problem = f'pairs need two hosts, so "{task.name}" has no point on this machine'
                message = f"{problem}. Name others with --hosts or --site."
                if not with_points:
                    raise InputError(message, task.sweep.place)
                self.warnings.append(f"{task.sweep.place}: {message}")
            else:
                self.warnings.append(f'{task.plain.tree["where"].place}: no point of "{task.name}" satisfies `where`.')


def _check_size(tasks: Iterable[TaskDefinition]) -> None:
    """Before any point is listed, by the least that the campaign can come to."""
    runs = 0
    value_count = 0
    characters = 0
    for task in tasks:
        copies = max(1, len(task.sites))
        value_count += task.sweep.size * len(task.names) * copies
        characters += task.sweep.characters * copies
        runs += task.sweep.size * copies * _least_repeat(task)
        limits.check_runs(runs, task.place)
        limits.check_values(value_count, characters, task.place)


def _least_repeat(task: TaskDefinition) -> int:
    """The runs that each row of the task is sure to have, as far as is known without expanding it."""
    if task.plain.reads_of("repeat") or "where" in task.plain.tree:
        return 1
    repeat = task.plain.get("repeat", {}, 1)
    least: int = repeat.get("min", 2) if isinstance(repeat, dict) else repeat
    return least
