"""From a definition and the command line's choices to a plan."""

import contextlib
import itertools
import operator
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from benchyard.agent.files.archives import TARBALL_ENDINGS
from benchyard.campaign import document, limits, point_templates
from benchyard.campaign.definition import Definition
from benchyard.campaign.document import MapNode, Node, ScalarNode
from benchyard.campaign.field_types import Formula, placeholders
from benchyard.campaign.files import Files
from benchyard.campaign.point_templates import PointTemplate
from benchyard.campaign.settings import IDENTITY_KEYS, PointScope, TaskSettings
from benchyard.campaign.site_keys import ProviderRegistry, TaskOnSite
from benchyard.campaign.sites import Sites
from benchyard.campaign.sweep import Row
from benchyard.campaign.task import Context, Task
from benchyard.campaign.words import words_of
from benchyard.errors import InputError, Place, unknown
from benchyard.model import plan
from benchyard.model.site import Site, SiteKind
from benchyard.text import values
from benchyard.text.values import Value

MAX_RUNS = 10_000_000
_UNPLANNED = plan.Point(0, "", (), "", 0)


@dataclass(frozen=True)
class Choices:
    """The options that change a definition: --site, --set and --repeat."""

    sites: Sequence[str] = ()
    chosen: Mapping[str, Node] = field(default_factory=dict)
    repeat: int | None = None


class Planner:
    """Making one checks all that does not depend on a point. `build` checks the rest."""

    def __init__(self, definition: Definition, choices: Choices, providers: ProviderRegistry | None = None) -> None:
        if providers is None:  # TEMPORARY, until api/source.py passes it
            from benchyard.providers import registry

            providers = registry
        self.providers = providers
        self.definition = definition
        self.files = Files(definition.base, definition.sources)
        self.sources = dict(definition.sources)
        known = Sites(providers, definition.sites, definition.base)
        sites = list({site.name: site for choice in choices.sites for site in known.choose(choice)}.values())
        self._context = Context(self.files, known, self.sources, choices.chosen)
        self.warnings = self._context.warnings
        tables = _with_repeat(definition.tasks, choices.repeat) if choices.repeat else definition.tasks
        self.tasks = [
            Task(name, table, self._context, () if name in definition.pinned else sites)
            for name, table in tables.items()
        ]
        self._check_size()
        self.points = [(number, row, site) for number, task in enumerate(self.tasks) for row, site in task.points()]
        self.sites = {site.name: site for _, _, site in self.points}
        self.words: list[set[str]] = [set() for _ in self.tasks]  # of each task's commands; `build` finds them
        self._check_chosen()
        for task in self.tasks:
            for name, leaf in task.plain.tree.get("env", {}).items():
                if re.search(rf"\$\{{?{name}\b", leaf.node.text):
                    advice = f'`env` values are text. To extend it, write `activate: export {name}="{leaf.node.text}"`.'
                    self.warnings.append(f"{leaf.node.place}: ${name} is not expanded here: {advice}")
        for number in set(range(len(self.tasks))) - {number for number, _, _ in self.points}:
            task = self.tasks[number]
            self.warnings.append(f'{task.plain.tree["where"].place}: no point of "{task.name}" satisfies `where`.')

    def select(self, tasks: Collection[str], where: str | None) -> list[int]:
        """The points that --task and --where ask for. A task that lacks a name in `where` has none."""
        for name in tasks:
            if name not in self.definition.tasks:
                raise InputError(unknown("task", name, self.definition.tasks), Place("--task"))
        wanted = {number for number, task in enumerate(self.tasks) if not tasks or task.name in tasks}
        if where is None:
            return [index for index, point in enumerate(self.points) if point[0] in wanted]
        if not isinstance(where, str):
            raise InputError('expected an expression as text, as in where="n > 1".', Place("where"))
        test = Formula().read(ScalarNode(Place("--where"), where), "--where")
        known = {number: {*self._names(self.tasks[number]), "site.name", "site", "task"} for number in wanted}
        test.check_names(set().union(*known.values()))
        wanted = {number for number in wanted if test.names <= known[number]}
        selected = []
        for index, (number, row, site) in enumerate(self.points):
            if number in wanted:
                scope = self.tasks[number].resolve(row, site)[2]
                scope.update(site=site.name, task=self.tasks[number].name)
                if test.evaluate(scope):
                    selected.append(index)
        if not selected:
            raise InputError(f"no point satisfies `{test.source}`. `benchyard plan` lists the points.", test.place)
        return selected

    def build(self) -> plan.Plan:
        return _Builder(self).build()

    def order(self, index: int, run_id: str, repeat: int, attempt: int) -> dict[str, Any]:
        """The expanded settings of one attempt. `env_fixed` names the variables that are alike for all points."""
        number, row, site = self.points[index]
        task = self.tasks[number]
        settings, _, scope = task.resolve(row, site)
        scope.update({"run.id": run_id, "run.repeat": repeat, "run.attempt": attempt})
        if "run.seed" in settings.order_reads:
            # From the point alone, so that a changed command meets the same seeds again.
            source = [self.definition.seed, task.name, _params_key(task, row), repeat]
            scope["run.seed"] = int(plan.digest(msgspec.json.encode(source)), 16) % (2**31 - 1) + 1
        order = settings.order(scope)
        if "run.port" in settings.order_reads:
            order["reads_port"] = True
        if "env" in order:
            order["env_fixed"] = [name for name, leaf in settings.tree["env"].items() if not any(placeholders(leaf))]
        return order

    def _names(self, task: Task) -> set[str]:
        return {*task.names, *(name for site in self.sites.values() for name in task.var_names(site))}

    def _check_size(self) -> None:
        total = 0
        value_count = 0
        characters = 0
        for task in self.tasks:
            copies = max(1, len(task.sites))
            value_count += task.sweep.size * len(task.names) * copies
            characters += task.sweep.characters * copies
            fixed = not task.plain.reads_of("repeat") and "where" not in task.plain.tree
            repeat = task.plain.get("repeat", {}, 1) if fixed else 1
            least = repeat.get("min", 2) if isinstance(repeat, dict) else repeat
            total += task.sweep.size * copies * least
            _check_runs(total, task.place)
            limits.check_values(value_count, characters, task.place)

    def _check_chosen(self) -> None:
        names = {name for task in self.tasks for name in self._names(task)}
        for name, node in self._context.chosen.items():
            if name in self._context.used:
                continue
            if name in names:
                advice = "Choose among its values with --where."
                raise InputError(f'"{name}" varies with other parameters, so cannot be set alone. {advice}', node.place)
            raise InputError(unknown("parameter", name, names), node.place)


def _check_runs(total: int, place: Place) -> None:
    if total > MAX_RUNS:
        raise InputError(f"the campaign has more than {MAX_RUNS:,} runs, the limit. Split it.", place)


def _all_hosts(site: Site, key_places: Mapping[str, Place]) -> int:
    """What `nodes: all` stands for."""
    if site.members or (site.has_scheduler and not site.reserves):
        advice = "Give a number"
        if site.kind is SiteKind.BATCH:
            advice += ", or give the site `nodes` to reserve"
        raise InputError(f'`nodes: all` means nothing on the site "{site.name}". {advice}.', key_places["resources"])
    return site.host_count


def _params_key(task: Task, row: Row) -> list[tuple[str, Any]]:
    return sorted((name, values.key(value)) for name, value in zip(task.names, row, strict=True) if value is not None)


def _with_repeat(tables: dict[str, MapNode], repeat: int) -> dict[str, MapNode]:
    """--repeat is for the measured tasks. A build that others need, or a merge of repeated runs, keeps its one run."""
    needs = {name: _needed(table) for name, table in tables.items()}
    needed = {other for others in needs.values() for other in others}
    repeated = {name for name, table in tables.items() if _is_repeated(table.entries.get("repeat"))}
    place = Place("--repeat")
    change = MapNode(place, {"repeat": ScalarNode(place, str(repeat))}, {"repeat": place})
    return {
        name: MapNode(table.place, table.entries | change.entries, table.keys | change.keys)
        if name in repeated or (name not in needed and repeated.isdisjoint(needs[name]))
        else table
        for name, table in tables.items()
    }


def _is_repeated(repeat: Node | None) -> bool:
    return repeat.text != "1" if isinstance(repeat, ScalarNode) else repeat is not None


def _needed(table: MapNode) -> list[str]:
    nodes = [table.entries[key] for key in ("needs", "needs_any") if key in table.entries]
    items = [item for node in nodes for item in (node.items if isinstance(node, document.ListNode) else [node])]
    return [item.text for item in items if isinstance(item, ScalarNode)]


class _Builder:
    """Expands every point, so that a mistake in any of them is found before the first run."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._plan = plan.Plan(planner.definition.name, planner.definition.seed)
        self._numbers = {task.name: number for number, task in enumerate(planner.tasks)}
        self._points_of = [range(0)] * len(planner.tasks)
        self._runs = 0
        self._expanded_text = 0
        self._known_run_settings: dict[Any, tuple[int, bytes]] = {}
        self._fit_for_site: set[tuple[TaskSettings, int]] = set()
        self._needs: dict[Any, int] = {}
        self._need_digests: list[str] = []
        self._indexes: dict[Any, dict[Any, dict[Any, list[int]]]] = {}

    def build(self) -> plan.Plan:
        planner = self._planner
        result = self._plan
        for number, group in itertools.groupby(planner.points, operator.itemgetter(0)):
            first = len(result.points)
            points = list(group)
            rows = [point[1] for point in points]
            sites = [point[2] for point in points]
            result.points.extend(self._points(number, rows, sites, planner.words[number]))
            self._points_of[number] = range(first, len(result.points))
        for task in planner.tasks:
            entries = task.plain.table.entries
            written = {
                key: plan.digest(document.dump(entries[key]).encode())
                for key in (*IDENTITY_KEYS, "vars", "overrides", "inputs", "needs", "needs_any")
                if key in entries
            }
            weight = task.plain.tree.get("weight")
            result.tasks.append(plan.Task(task.name, task.names, weight, written, task.computes_from()))
        result.inputs.update(planner.files.digests)
        return result

    def _points(self, number: int, rows: list[Row], sites: list[Site], mentions: set[str]) -> list[plan.Point]:
        task = self._planner.tasks[number]
        points = [_UNPLANNED] * len(rows)
        as_json = {int, float, str, bool, type(None)}.issuperset(map(type, itertools.chain.from_iterable(rows)))
        limits.check_expressions(len(rows), task.expression_length(), task.place)
        largest = 0
        for positions, (identity, words, run_settings, needs, size) in self._stencils(number, rows, sites):
            largest = max(largest, size)
            limits.check_expanded(len(rows), largest, self._expanded_text, task.place)
            varying = words if len(positions) == 1 else [word for word in words if "{" in word]
            limits.check_words(len(rows), len(varying), task.place)
            self._runs += len(positions) * self._plan.run_settings[run_settings].most_runs
            _check_runs(self._runs, task.place)
            some = [rows[at] for at in positions]
            site = sites[positions[0]].name
            for word in words:
                mentions.update(itertools.starmap(word.format, some if "{" in word else some[:1]))
            digests = map(plan.digest, map(str.encode, itertools.starmap(identity.format, some)))
            stored = some if as_json else (tuple(map(values.to_json, row)) for row in some)
            for at, row, digest in zip(positions, stored, digests, strict=True):
                points[at] = plan.Point(number, site, row, digest, run_settings, needs)
        self._expanded_text += len(rows) * largest
        return points

    def _stencils(self, number: int, rows: list[Row], sites: list[Site]) -> Iterator[tuple[list[int], PointTemplate]]:
        task = self._planner.tasks[number]
        inserted = task.only_inserted()
        plain = {at for at, name in enumerate(task.names) if name in inserted and point_templates.is_plain(rows, at)}
        for positions in point_templates.alike(rows, [site.name for site in sites], plain):
            # A mark may not do, as in shell arithmetic. And a mistake must be told with a point's own values.
            with contextlib.suppress(InputError):
                if len(positions) > 1:
                    row = point_templates.marked(rows[positions[0]], plain)
                    yield positions, self._stencil(number, row, sites[positions[0]], marked=True)
                    continue
            for at in positions:
                try:
                    yield [at], self._stencil(number, rows[at], sites[at], marked=False)
                except InputError as error:
                    raise task.blame(error, rows[at]) from None

    def _stencil(self, number: int, row: Row, site: Site, marked: bool) -> PointTemplate:
        task = self._planner.tasks[number]
        settings, known, scope = task.resolve(row, site)
        order = settings.order(scope)
        if not order.get("run"):
            raise InputError("there is no command for this point. Give it a `run`.", task.place)
        run_settings = len(self._plan.run_settings)
        run_settings, inputs = self._run_settings(settings, scope)
        needs = tuple([self._need(task, needed, row, site, settings) for needed in task.needs])
        head = [
            task.name,
            site.name,
            _params_key(task, row),
            sorted([self._need_digests[need] for need in needs]),
            self._plan.seed if "run.seed" in settings.order_reads else None,
        ]
        resources = self._plan.run_settings[run_settings].resources
        if (settings, run_settings) not in self._fit_for_site:
            task_on_site = TaskOnSite(order, resources, row, task.place, settings.table.keys)
            self._planner.providers.check_task(site, task_on_site)
            self._fit_for_site.add((settings, run_settings))
        if not resources.nodes:
            head.append(_all_hosts(site, settings.table.keys))
        identity = (msgspec.json.encode(head) + inputs + settings.identity(known, scope)).decode()
        mentions = [point_templates.form(word, marked) for word in words_of(order)]
        text = point_templates.form(identity, marked)
        size = len(text)
        if not marked:
            # Unlike a stencil, such a point works out its own vars, and perhaps its own metrics and patterns.
            size += sum(len(values.spell(scope[name])) for name in settings.vars.keys() & scope.keys())
            if run_settings and run_settings == run_settings:
                size += len(msgspec.json.encode(self._plan.run_settings[run_settings].rules))
        return PointTemplate(text, mentions, run_settings, needs, size)

    def _run_settings(self, settings: TaskSettings, scope: PointScope) -> tuple[int, bytes]:
        """The policy's position, and the content of its inputs."""
        key = (settings, *[values.key(scope[name]) for name in settings.policy_reads])
        if key not in self._known_run_settings:
            files = self._planner.files
            places = settings.table.entries
            names = {
                name
                for path in settings.get("inputs", scope, ())
                for name in files.add_input(path, places["inputs"].place)
            }
            venv = settings.get("venv", scope, "")
            if (
                venv.endswith(TARBALL_ENDINGS)
                and "\0" not in venv
                and (not os.path.isabs(venv) or os.path.exists(venv))
            ):
                names.update(files.add_input(venv, places["venv"].place))
            container = settings.get("container", scope, {})
            if "build" in container:
                names.update(files.add_input(container["build"], places["container"].place))
                if not any(
                    (files.base / container["build"] / name).is_file() for name in ("Dockerfile", "Containerfile")
                ):
                    raise InputError(f"there is no Dockerfile in {container['build']}.", places["container"].place)
            inputs = tuple(sorted(names))
            content = plan.digest(msgspec.json.encode([(name, files.digests[name]) for name in inputs]))
            self._plan.run_settings.append(settings.run_settings(scope, inputs))
            self._known_run_settings[key] = len(self._plan.run_settings) - 1, content.encode()
        return self._known_run_settings[key]

    def _need(self, task: Task, name: str, row: Row, site: Site, settings: TaskSettings) -> int:
        number = self._numbers[name]
        other = self._planner.tasks[number]
        shared: dict[str, Value] = {
            param: value
            for param, value in zip(task.names, row, strict=True)
            if param in other.names and value is not None
        }
        same_site = site.name if task.sites and other.sites else None
        key = (number, task.needs[name], same_site, tuple(shared), tuple(map(values.key, shared.values())))
        if key not in self._needs:
            points = self._matching(number, shared, same_site)
            if not points:
                advice = "Give it such a point, or leave this one out with `where`."
                raise InputError(
                    f'the needed task "{name}" has no point with {values.label(shared)}. {advice}', task.place
                )
            if any(self._plan.run_settings[self._plan.points[index].run_settings].adaptive for index in points):
                advice = f'Give "{name}" a count as `repeat`: the ids of needed runs must be known beforehand.'
                raise InputError(f'the needed task "{name}" has adaptive repeats. {advice}', task.place)
            need = plan.Need(number, points, task.needs[name])
            self._needs[key] = len(self._plan.needs)
            self._plan.needs.append(need)
            self._need_digests.append(plan.digest(" ".join(sorted(self._plan.needed_ids(need))).encode()))
        first, *rest = self._plan.needs[self._needs[key]].points[:2]
        several = rest or self._plan.run_settings[self._plan.points[first].run_settings].repeat > 1
        if several and f"needs.{name}.dir" in settings.order_reads:
            advice = f"Use needs.{name}.dirs for them all, or give that task `repeat: 1` and only shared parameters."
            raise InputError(f'several runs of "{name}" match, so needs.{name}.dir is ambiguous. {advice}', task.place)
        return self._needs[key]

    def _matching(self, number: int, shared: Mapping[str, Value], site: str | None) -> tuple[int, ...]:
        """Points that agree on every shared parameter that they have."""
        names = self._planner.tasks[number].names
        columns = [names.index(name) for name in shared]
        key = (number, site, *columns)
        if key not in self._indexes:
            # By which of the columns a point lacks, then by its values in them.
            index = self._indexes[key] = {}
            for position in self._points_of[number]:
                _, row, where = self._planner.points[position]
                if site in (None, where.name):
                    found = tuple(values.key(row[column]) for column in columns)
                    index.setdefault(tuple(value is None for value in found), {}).setdefault(found, []).append(position)
        wanted = list(map(values.key, shared.values()))
        matches: list[int] = []
        for lacks, rows in self._indexes[key].items():
            matches += rows.get(tuple(None if lack else value for lack, value in zip(lacks, wanted, strict=True)), ())
        return tuple(sorted(matches))
