"""From a definition and the command line's choices to a plan, and from a point of it to an attempt's settings."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from benchyard.campaign import limits
from benchyard.campaign.definition import Definition
from benchyard.campaign.document import Node, ScalarNode
from benchyard.campaign.field_types import Formula, placeholders
from benchyard.campaign.files import Files
from benchyard.campaign.plan_builder import PlanBuilder, params_key
from benchyard.campaign.repeat_option import with_repeat
from benchyard.campaign.revisions import RevisionReader
from benchyard.campaign.scaling_key import check_scaling
from benchyard.campaign.site_keys import ProviderRegistry
from benchyard.campaign.sites import Sites
from benchyard.campaign.task import Context, TaskDefinition
from benchyard.errors import InputError, Place, unknown
from benchyard.model.plan import NewPoint, Plan, digest
from benchyard.model.site import Site
from benchyard.text.values import Value, from_json, to_json

# A run's seed is from 1 to this, so that it fits a signed 32-bit integer and is never zero.
_LARGEST_SEED = 2**31 - 1


@dataclass(frozen=True)
class Choices:
    """The options that change a definition: --site, --set and --repeat."""

    sites: Sequence[str] = ()
    chosen: Mapping[str, Node] = field(default_factory=dict)
    repeat: int | None = None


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
        self._context = Context(self.files, self.git, known_sites, self.sources, choices.chosen)
        self.warnings = self._context.warnings
        tables = with_repeat(definition.tasks, choices.repeat) if choices.repeat else definition.tasks
        self.tasks: list[TaskDefinition] = []
        for name, table in tables.items():
            sites = [] if name in definition.pinned else list(chosen_sites.values())
            self.tasks.append(TaskDefinition(name, table, self._context, sites))
        check_scaling(self.tasks)
        self._check_size()
        # Each is its task's position, its row and its site. Plain tuples, as there may be millions.
        self._points = [(number, row, site) for number, task in enumerate(self.tasks) for row, site in task.points()]
        self.sites = {site.name: site for _, _, site in self._points}
        # The words of each task's commands, which `build` finds.
        self.words: list[set[str]] = [set() for _ in self.tasks]
        self._builder: PlanBuilder | None = None
        self._plan: Plan | None = None
        self._sites_by_task: dict[int, dict[str, Site]] = {}
        self._check_chosen()
        self._warn_of_unexpanded_env()
        self._warn_of_empty_tasks()
        self._warn_of_unread_revisions()

    @property
    def point_count(self) -> int:
        """Known before `build`."""
        return len(self._points)

    def select(self, tasks: Collection[str], where: str | None) -> list[int]:
        """The points that --task and --where ask for. A task that lacks a name in `where` has none."""
        self._catch_up_with_plan()
        for name in tasks:
            if name not in self.definition.tasks:
                raise InputError(unknown("task", name, self.definition.tasks), Place("--task"))
        wanted = {number for number, task in enumerate(self.tasks) if not tasks or task.name in tasks}
        if where is None:
            return [index for index, (number, _, _) in enumerate(self._points) if number in wanted]
        if not isinstance(where, str):
            raise InputError('expected an expression as text, as in where="n > 1".', Place("where"))
        test = Formula().read(ScalarNode(Place("--where"), where), "--where")
        names = {number: {*self._names(self.tasks[number]), "site.name", "site", "task"} for number in wanted}
        test.check_names(set().union(*names.values()))
        wanted = {number for number in wanted if test.names <= names[number]}
        selected = []
        for index, (number, row, site) in enumerate(self._points):
            if number in wanted:
                _, _, scope = self.tasks[number].resolve(row, site)
                scope.update(site=site.name, task=self.tasks[number].name)
                if test.evaluate(scope):
                    selected.append(index)
        if not selected:
            raise InputError(f"no point satisfies `{test.source}`. `benchyard plan` lists the points.", test.place)
        return selected

    def build(self) -> Plan:
        self._builder = PlanBuilder(self.definition, self.tasks, self.files, self.git, self._providers, self.words)
        self._plan = self._builder.build(self._points)
        return self._plan

    def point(self, task_name: str, params: Mapping[str, Value], site_name: str | None = None) -> NewPoint:
        """One more point of a task, after `build`. It is checked as any other, but `where` is not applied to it.

        Its values need not be among those of `params`, and its site must be one that the task has points on.
        The plan is left as it is: `Plan.add_point` adds the point, which can then be ordered.
        """
        assert self._builder, "the plan must be built first"
        numbers = {task.name: number for number, task in enumerate(self.tasks)}
        if task_name not in numbers:
            raise InputError(unknown("task", task_name, numbers))
        number = numbers[task_name]
        task = self.tasks[number]
        for name in params:
            if name not in task.names:
                raise InputError(unknown("parameter", name, task.names), task.place)
        # As they will be read back from the journal, so that a resume expands the point in the same way.
        row = tuple(from_json(to_json(params.get(name))) for name in task.names)
        return self._builder.new_point(number, row, self._site_of_task(number, site_name))

    def order(self, index: int, run_id: str, repeat: int, attempt: int) -> dict[str, Any]:
        """The expanded settings of one attempt. `env_fixed` names the variables that are alike for all points.

        `trees` has the name of the tree for each git parameter whose folder the attempt reads.
        `unread_scripts` is there if `run` starts files that the host must search for directives.
        """
        if index >= len(self._points):
            self._catch_up_with_plan()
        number, row, site = self._points[index]
        task = self.tasks[number]
        settings, _, scope = task.resolve(row, site)
        scope.update({"run.id": run_id, "run.repeat": repeat, "run.attempt": attempt})
        if "run.seed" in settings.order_reads:
            # From the point alone, so that a changed command meets the same seeds again.
            source = [self.definition.seed, task.name, params_key(task, row), repeat]
            scope["run.seed"] = int(digest(msgspec.json.encode(source)), 16) % _LARGEST_SEED + 1
        order = settings.order(scope)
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
        if index >= len(self._points):
            self._catch_up_with_plan()
        number, row, site = self._points[index]
        settings, _, _ = self.tasks[number].resolve(row, site)
        return "run.attempt" in settings.order_reads

    def _catch_up_with_plan(self) -> None:
        """Take in the points that have been added to the plan."""
        if self._plan:
            for point in self._plan.points[len(self._points) :]:
                self._points.append((point.task, tuple(map(from_json, point.values)), self.sites[point.site]))

    def _site_of_task(self, number: int, name: str | None) -> Site:
        """The name may be left out if the task has one site."""
        if number not in self._sites_by_task:
            self._sites_by_task[number] = {site.name: site for other, _, site in self._points if other == number}
        sites = self._sites_by_task[number]
        task = self.tasks[number]
        if name is None:
            if len(sites) != 1:
                raise InputError(f'the task "{task.name}" has {len(sites)} sites. Name that of the point.', task.place)
            (name,) = sites
        if name not in sites:
            raise InputError(unknown("site", name, sites), task.place)
        return sites[name]

    def _names(self, task: TaskDefinition) -> set[str]:
        """Its parameters, and its vars on any site."""
        names = set(task.names)
        for site in self.sites.values():
            names.update(task.var_names(site))
        return names

    def _check_size(self) -> None:
        """Before any point is listed, by the least that the campaign can come to."""
        runs = 0
        value_count = 0
        characters = 0
        for task in self.tasks:
            copies = max(1, len(task.sites))
            value_count += task.sweep.size * len(task.names) * copies
            characters += task.sweep.characters * copies
            runs += task.sweep.size * copies * _least_repeat(task)
            limits.check_runs(runs, task.place)
            limits.check_values(value_count, characters, task.place)

    def _check_chosen(self) -> None:
        """Each name of --set must have been used."""
        names = {name for task in self.tasks for name in self._names(task)}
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
        with_points = {number for number, _, _ in self._points}
        for number, task in enumerate(self.tasks):
            if number not in with_points:
                self.warnings.append(f'{task.plain.tree["where"].place}: no point of "{task.name}" satisfies `where`.')


def _least_repeat(task: TaskDefinition) -> int:
    """The runs that each row of the task is sure to have, as far as is known without expanding it."""
    if task.plain.reads_of("repeat") or "where" in task.plain.tree:
        return 1
    repeat = task.plain.get("repeat", {}, 1)
    least: int = repeat.get("min", 2) if isinstance(repeat, dict) else repeat
    return least
