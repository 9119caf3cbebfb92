"""Expands points into the plan: the settings, needs and digest of each."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from benchyard.agent.files.archives import TARBALL_ENDINGS
from benchyard.campaign import document, limits, modules, point_templates
from benchyard.campaign.definition import Definition
from benchyard.campaign.field_types import checked
from benchyard.campaign.files import Files
from benchyard.campaign.need_matching import NeedMatcher
from benchyard.campaign.point_rows import PointRows
from benchyard.campaign.point_templates import MarkMattersError, PointTemplate
from benchyard.campaign.revisions import RevisionReader
from benchyard.campaign.scaling_key import scaling_of
from benchyard.campaign.settings import IDENTITY_KEYS, PointScope, TaskSettings
from benchyard.campaign.site_keys import ProviderRegistry, TaskOnSite
from benchyard.campaign.started_scripts import ScriptFinder, ScriptSettings
from benchyard.campaign.sweep import Row
from benchyard.campaign.task import TaskDefinition
from benchyard.campaign.task_words import TaskWords
from benchyard.campaign.words import words_of
from benchyard.errors import InputError, Place
from benchyard.model.plan import Need, NewPoint, Plan, Point, Resources, Task, digest
from benchyard.model.site import Site, SiteKind
from benchyard.text import values

_UNPLANNED = Point(0, "", (), "", 0)
# Values of these types are stored as they are.
_JSON_TYPES = {int, float, str, bool, type(None)}


class _KnownSettings(NamedTuple):
    """Run settings that have been made."""

    # In the plan's run settings.
    position: int
    # Of the names and the content of their inputs.
    inputs_digest: bytes


def params_key(task: TaskDefinition, row: Row) -> list[tuple[str, Any]]:
    """What tells a task's points apart, whatever the order of its parameters."""
    return sorted((name, values.key(value)) for name, value in zip(task.names, row, strict=True) if value is not None)


class PlanBuilder:
    """Expands every point, so that a mistake in any of them is found before the first run."""

    def __init__(
        self,
        definition: Definition,
        tasks: Sequence[TaskDefinition],
        files: Files,
        git: RevisionReader,
        providers: ProviderRegistry,
        words: Sequence[TaskWords],
    ) -> None:
        """The words of each task's commands are added to its item of `words`."""
        self._tasks = tasks
        self._files = files
        self._git = git
        self._providers = providers
        self._words = words
        self._plan = Plan(definition.name, definition.seed)
        self._needs = NeedMatcher(self._plan, tasks)
        self._unlisted_needs: Mapping[str, Need] = {}
        self._run_count = 0
        self._expanded_characters = 0
        self._known_settings: dict[tuple[Any, ...], _KnownSettings] = {}
        # A task's settings are those for one site, so the pair says that the site has accepted them.
        self._checked_on_site: set[tuple[TaskSettings, int]] = set()
        self.scripts = ScriptFinder(files.base, git, providers)
        self.tasks_with_scripts: set[TaskDefinition] = set()
        # The hosts that runs are pinned to, by site.
        self._pinned: dict[str, set[str]] = {}

    def build(self, points: PointRows) -> Plan:
        """`points` are in the order of the tasks."""
        plan = self._plan
        for number, own in points.slices_by_task():
            rows = points.rows[own]
            self._needs.task_planned(number, len(plan.points), rows)
            plan.points.extend(self._expand(number, rows, points.sites[own]))
        plan.tasks.extend(map(_planned_task, self._tasks))
        plan.inputs.update(self._files.digests)
        return plan.copy()  # `add_point` goes on adding to our own

    def add_point(self, number: int, row: Row, site: Site, unlisted_needs: Mapping[str, Need]) -> NewPoint:
        """Plan one more point, at the next position. `unlisted_needs` is what it needs of tasks that are not listed."""
        self._unlisted_needs = unlisted_needs
        (point,) = self._expand(number, [row], [site])
        self._plan.points.append(point)
        settings = self._plan.settings_of(point)
        needs = tuple(self._plan.needs[position] for position in point.needs)
        inputs = {name: self._files.digests[name] for name in settings.inputs}
        return NewPoint(number, point.site, point.values, point.digest, settings, needs, inputs)

    def forget_from(self, position: int) -> None:
        """Take back the points that `add_point` has planned from this position on."""
        del self._plan.points[position:]

    def _expand(self, number: int, rows: list[Row], sites: list[Site]) -> list[Point]:
        """The work for each point is left to `map`, which is what makes a million of them quick."""
        task = self._tasks[number]
        limits.check_expressions(len(rows), task.expression_length(), task.place)
        points = [_UNPLANNED] * len(rows)
        kinds = point_templates.column_kinds(rows)
        are_all_json = all(map(_JSON_TYPES.issuperset, kinds))
        largest = 0
        for positions, template in self._templates(task, rows, sites, kinds):
            largest = max(largest, template.size)
            limits.check_expanded(len(rows), largest, self._expanded_characters, task.place)
            self._check_counts(task, template, len(positions), len(rows))
            group = _rows_at(rows, positions)
            _add_words(self._words[number], template.mentions, group, kinds)
            digests = point_templates.digests(template.identity, group, kinds)
            stored_rows = group if are_all_json else [tuple(map(values.to_json, row)) for row in group]
            site = sites[positions[0]].name
            run_settings = template.run_settings
            if task.host_params or self._plan.run_settings[run_settings].resources.hosts:
                self._check_pinned(task, group, sites[positions[0]], self._plan.run_settings[run_settings].resources)
            needs = template.needs
            made = map(Point, repeat(number), repeat(site), stored_rows, digests, repeat(run_settings), repeat(needs))
            if len(positions) == len(rows):
                points = list(made)
            else:
                for position, point in zip(positions, made, strict=True):
                    points[position] = point
        self._expanded_characters += len(rows) * largest
        return points

    def _check_pinned(self, task: TaskDefinition, rows: list[Row], site: Site, resources: Resources) -> None:
        """For points that share these resources. The site is asked whenever they name hosts that are new."""
        from benchyard.campaign import pinning

        place = task.plain.resources_place if resources.hosts else task.sweep.place
        hosts = set(resources.hosts)
        for row in rows:
            param_hosts = task.param_hosts(row)
            hosts.update(param_hosts.values())
            try:
                pinning.check_distinct(list(param_hosts.values()), place)
                if resources.hosts:
                    pinning.check_includes(resources.hosts, param_hosts, place)
            except InputError as error:
                raise task.blame(error, row) from None
        pinned = self._pinned.setdefault(site.name, set())
        if not hosts <= pinned:
            pinned |= hosts
            checked(lambda names: self._providers.check_pinned(site, names, len(pinned)), hosts, place)

    def _check_counts(self, task: TaskDefinition, template: PointTemplate, group_size: int, task_size: int) -> None:
        """Check the limits on words and runs. In a group, only the words that vary cost anything for each point."""
        words = template.mentions
        if group_size > 1:
            words = [word for word in words if "{" in word]
        limits.check_words(task_size, len(words), task.place)
        self._run_count += group_size * self._plan.run_settings[template.run_settings].most_runs
        limits.check_runs(self._run_count, task.place)

    def _templates(
        self, task: TaskDefinition, rows: list[Row], sites: list[Site], kinds: list[set[type]]
    ) -> Iterator[tuple[Sequence[int], PointTemplate]]:
        """Groups of points, as their positions in `rows`, each with what they have in common."""
        inserted = task.only_inserted()
        plain_columns = set()
        for column, name in enumerate(task.names):
            if name in inserted and point_templates.is_plain(rows, column, kinds[column]):
                plain_columns.add(column)
        for positions in point_templates.alike(rows, [site.name for site in sites], plain_columns):
            yield from self._group_templates(task, rows, sites[positions[0]], positions, plain_columns)

    def _group_templates(
        self, task: TaskDefinition, rows: list[Row], site: Site, positions: Sequence[int], plain_columns: set[int]
    ) -> Iterator[tuple[Sequence[int], PointTemplate]]:
        """For points that differ only in the plain columns."""
        if len(positions) > 1:
            try:
                row = point_templates.marked(rows[positions[0]], plain_columns)
                shared = self._template(task, row, site, marked_rows=_rows_at(rows, positions))
            except MarkMattersError as error:
                others = plain_columns.difference(error.columns)
                if others != plain_columns:
                    for part in point_templates.alike(_rows_at(rows, positions), [""] * len(positions), others):
                        yield from self._group_templates(task, rows, site, [positions[at] for at in part], others)
                    return
            except InputError:
                pass  # a mark may not do, as in shell arithmetic. And a mistake must be told with a point's own values
            else:
                yield positions, shared
                return
        for position in positions:
            try:
                template = self._template(task, rows[position], site)
            except InputError as error:
                raise task.blame(error, rows[position]) from None
            yield [position], template

    def _template(
        self, task: TaskDefinition, row: Row, site: Site, marked_rows: list[Row] | None = None
    ) -> PointTemplate:
        """`marked_rows` are the points that `row` stands for, if it has marks."""
        has_marks = marked_rows is not None
        settings, given, scope = task.resolve(row, site)
        order = settings.order(scope)
        if not order.get("run"):
            raise InputError("there is no command for this point. Give it a `run`.", task.place)
        key_places = settings.table.keys
        if "modules" in order:
            modules.check(order, site, key_places["modules"])
        revisions = task.revisions_with_files(row, settings) if task.revisions else {}
        script = self.scripts.settings_of(order, settings, site, revisions, marked_rows)
        if script:
            self.tasks_with_scripts.add(task)
            script.apply(order)
            key_places = {"resources": script.place, **key_places}
        settings_before = len(self._plan.run_settings)
        param_hosts = task.param_hosts(row) if task.host_params else {}
        position, inputs_digest = self._run_settings(settings, scope, script, len(param_hosts))
        run_settings = self._plan.run_settings[position]
        needs = tuple([self._need(task, name, row, site, settings) for name in task.needs])
        if (settings, position) not in self._checked_on_site:
            on_site = TaskOnSite(order, run_settings.resources, row, task.place, key_places)
            self._providers.check_task(site, on_site)
            self._checked_on_site.add((settings, position))
        # Stored results are found by the digest of this text, so its form must never change.
        head = [
            task.name,
            site.name,
            params_key(task, row),
            sorted([self._needs.digests[need] for need in needs]),
            self._plan.seed if "run.seed" in settings.order_reads else None,
        ]
        if not run_settings.resources.nodes:
            head.append(_all_hosts(site, settings.table.keys))
        if task.revisions:
            head.append(sorted((name, revision.tree) for name, revision in task.revisions_of(row).items()))
            for revision in revisions.values():
                self._git.locate_files(revision)
        if script:
            head += script.identity()
        if param_hosts:
            head.append(["hosts", *param_hosts])  # results of the same values that were not pinned do not count
        identity_text = (msgspec.json.encode(head) + inputs_digest + settings.identity(given, scope)).decode()
        identity = point_templates.form(identity_text, has_marks)
        mentions = [point_templates.form(word, has_marks) for word in words_of(order, task.is_on_revisions)]
        size = len(identity)
        if not has_marks:
            # Such a point works out its own vars, and perhaps its own metrics and patterns.
            size += sum(len(values.spell(scope[name])) for name in settings.vars.keys() & scope.keys())
            has_own_settings = position > 0 and position == settings_before
            if has_own_settings:
                size += len(msgspec.json.encode(run_settings.rules))
        return PointTemplate(identity, mentions, position, needs, size)

    def _need(self, task: TaskDefinition, name: str, row: Row, site: Site, settings: TaskSettings) -> int:
        if name in self._unlisted_needs:
            return self._needs.given(task, name, self._unlisted_needs[name], settings)
        return self._needs.need(task, name, row, site, settings)

    def _run_settings(
        self, settings: TaskSettings, scope: PointScope, script: ScriptSettings | None, param_host_count: int
    ) -> _KnownSettings:
        key = (settings, param_host_count, *[values.key(scope[name]) for name in settings.policy_reads])
        if script:
            key += (repr(script.resources), script.inputs)
        if key not in self._known_settings:
            inputs = tuple(sorted(self._add_inputs(settings, scope, script)))
            inputs_digest = digest(msgspec.json.encode([(name, self._files.digests[name]) for name in inputs]))
            asked = script.resources if script else None
            self._plan.run_settings.append(settings.run_settings(scope, inputs, asked, param_host_count))
            self._known_settings[key] = _KnownSettings(len(self._plan.run_settings) - 1, inputs_digest.encode())
        return self._known_settings[key]

    def _add_inputs(self, settings: TaskSettings, scope: PointScope, script: ScriptSettings | None) -> set[str]:
        """The names of a point's inputs: those that it lists, a batch script, a packed `venv`, an image's folder."""
        files = self._files
        entries = settings.table.entries
        names: set[str] = set()
        for path in settings.get("inputs", scope, ()):
            names.update(files.add_input(path, entries["inputs"].place))
        if script:
            for path in script.inputs:
                names.update(files.add_input(path, script.place))
        venv = settings.get("venv", scope, "")
        if _is_local_tarball(venv):
            names.update(files.add_input(venv, entries["venv"].place))
        containers = {
            "container": settings.get("container", scope, {}),
            "service": settings.get("service", scope, {}).get("container", {}),
        }
        for key, container in containers.items():
            if "build" in container:
                folder = container["build"]
                names.update(files.add_input(folder, entries[key].place))
                if not any((files.base / folder / name).is_file() for name in ("Dockerfile", "Containerfile")):
                    raise InputError(f"there is no Dockerfile in {folder}.", entries[key].place)
        return names


def _add_words(words: TaskWords, word_forms: list[str], rows: list[Row], kinds: list[set[type]]) -> None:
    """Add what the words of a template come to for these points. `kinds` has the types in each of their columns."""
    for word in word_forms:
        column = point_templates.lone_column(word)
        if "{" not in word:
            words.texts.add(word.format())
        elif column is not None and kinds[column] == {int}:
            words.numbers.add(rows, column)
        else:
            words.texts.update(point_templates.fill(word, rows))


def _rows_at(rows: list[Row], positions: Sequence[int]) -> list[Row]:
    """`positions` are in order."""
    return rows if len(positions) == len(rows) else [rows[position] for position in positions]


def _is_local_tarball(path: str) -> bool:
    """A path that only a host can fill in, or an absolute one that is not here, names a file on the hosts."""
    if not path.endswith(TARBALL_ENDINGS) or "\0" in path:
        return False
    return not os.path.isabs(path) or os.path.exists(path)


def _all_hosts(site: Site, key_places: Mapping[str, Place]) -> int:
    """What `nodes: all` stands for."""
    if site.members or (site.has_scheduler and not site.reserves):
        advice = "Give a number"
        if site.kind is SiteKind.BATCH:
            advice += ", or give the site `nodes` to reserve"
        raise InputError(f'`nodes: all` means nothing on the site "{site.name}". {advice}.', key_places["resources"])
    return site.host_count


def _planned_task(task: TaskDefinition) -> Task:
    entries = task.plain.table.entries
    key_digests = {}
    for key in (*IDENTITY_KEYS, "vars", "overrides", "inputs", "needs", "needs_any"):
        if key in entries:
            key_digests[key] = digest(document.dump(entries[key]).encode())
    return Task(
        task.name,
        task.names,
        task.plain.tree.get("weight"),
        key_digests,
        task.computes_from(),
        task.revisions,
        scaling_of(task),
        has_service=task.has_service,
        host_params=task.host_params,
        site_hosts=task.site_hosts,
    )
