"""One task: its points, the site of each, and the settings that apply to it."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchyard.campaign import document, keys, limits
from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode
from benchyard.campaign.field_types import checked, expect, expressions, placeholders
from benchyard.campaign.files import Files
from benchyard.campaign.point_rows import PointRows
from benchyard.campaign.revisions import RevisionReader
from benchyard.campaign.settings import COMMAND_KEYS, HOST_NAMES, RUN_NAMES, PointScope, TaskSettings
from benchyard.campaign.sites import Sites
from benchyard.campaign.sweep import Row, Sweep, SweepReader, describe, product
from benchyard.errors import InputError, Place, nearest, unknown
from benchyard.model.plan import MEASURED, Revision
from benchyard.model.search import PointOrigin
from benchyard.model.site import DEFAULT_SITE, Site
from benchyard.text.expressions import Expression, UnknownNameError
from benchyard.text.placeholders import late
from benchyard.text.values import Value, spell

if TYPE_CHECKING:
    from benchyard.campaign.host_lists import HostLists
    from benchyard.campaign.host_params import SiteHosts

_TEXT_KEYS = (*COMMAND_KEYS, "env", "templates", "workdir", "wrap")


@dataclass
class Context:
    """What the tasks of one planning share."""

    files: Files
    git: RevisionReader
    sites: Sites
    sources: dict[Path, bytes]
    chosen: Mapping[str, Node]  # by --set
    seed: int
    host_lists: Callable[[], "HostLists"]
    used: set[str] = field(default_factory=set)  # the names of --set that some task has
    warnings: list[str] = field(default_factory=list)
    # The names of each task that has been read. That includes all the tasks that the next one needs.
    parameters: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Those of these tasks that have a git parameter, or need a task that has one.
    on_revisions: set[str] = field(default_factory=set)
    # Whether the campaign has a search. It is then known only later which tasks' points must be listed.
    has_search: bool = False


class TaskDefinition:
    """A task while it is planned. `sites` are those of --site; with none, the task's own `site` key decides."""

    def __init__(self, name: str, table: MapNode, context: Context, sites: Sequence[Site]) -> None:
        self.name = name
        self.place = table.place
        self.sites = sites
        self._context = context
        self._table = table
        self._overrides = _read_overrides(table.entries.get("overrides"))
        self._settings: dict[tuple[Any, ...], TaskSettings] = {}
        self.plain = self._variant(None, ())
        tree = self.plain.tree
        self.needs: dict[str, bool] = {
            task: key == "needs_any" for key in ("needs", "needs_any") for task in tree.get(key, ())
        }
        names = [*HOST_NAMES, *(f"needs.{task}.{form}" for task in self.needs for form in ("dir", "dirs"))]
        self._constants: dict[str, Value] = {
            **{name: late(name) for name in names},
            "run.id": "0" * 16,
            "run.repeat": 1,
            "run.attempt": 1,
            "run.seed": 1,
        }
        self._checked: dict[str, Site] = {}
        self._unusable: dict[str, InputError] = {}
        self._header: Place | None = None
        self._spare_columns: list[str] = []
        self.origin: PointOrigin = "listed"
        # If it needs a search: the names by which it can read the winner, and what gives their values for a point.
        self.winner_names: list[str] = []
        self.winner_values: Callable[[Row, Site], Mapping[str, Value]] | None = None
        # With host parameters: the hosts that they choose from, and the rows, by site.
        self.site_hosts: dict[str, tuple[str, ...]] = {}
        self._site_sweeps: dict[str, Sweep] = {}
        self._read_sweep()

    def fixed_sites(self) -> Sequence[Site]:
        """Those on which each of its rows runs, once the task has been checked for them. None if rows name theirs."""
        sites = self.sites
        if not sites and not self.plain.reads_of("site"):
            sites = [self._site(self.plain.get("site", {}, DEFAULT_SITE))]
        for site in sites:
            self._check(site)
        if not sites:
            self._check_site_key()
        return sites

    def list_points(self, points: PointRows, number: int) -> None:
        """Add the points that satisfy `where`, in order. `number` is the task's position."""
        where: Expression | None = self.plain.tree.get("where")
        sites = self.fixed_sites()
        if where is not None:
            conditions = [where, *(when for when, _ in self._overrides)]
            characters = sum(len(condition.source) for condition in conditions)
            limits.check_expressions(self.sweep.size * max(1, len(sites)), characters, self.place)
        if self._site_sweeps:
            for site in sites:
                points.add(number, self.points_among(self._site_sweeps[site.name].rows(), [site]))
        elif not sites or where is not None:
            points.add(number, self.points_among(self.sweep.rows(), sites))
        elif len(sites) == 1:
            points.add_on_site(number, self.sweep.rows(), sites[0])
        else:
            points.add(number, itertools.product(self.sweep.rows(), sites))

    def points_among(self, rows: Iterable[Row], sites: Sequence[Site]) -> Iterator[tuple[Row, Site]]:
        """Those that satisfy `where`, on these of `fixed_sites`, or on the site that each row names."""
        where: Expression | None = self.plain.tree.get("where")
        for row in rows:
            try:
                for site in sites or self._placed(row, where):
                    if where is None or where.evaluate(self.resolve(row, site)[2]):
                        yield row, site
            except InputError as error:
                raise self.blame(error, row) from None

    def resolve(self, row: Row, site: Site) -> tuple[TaskSettings, dict[str, Value], PointScope]:
        """A point's settings, the names given to it, and its scope. Names of a run have sample values."""
        known = self._constants.copy()
        known.update(zip(self.names, row, strict=True))
        known["site.name"] = site.name
        if self.revisions:
            known.update(self._revision_names(row))
        if self.winner_values:
            known.update(self.winner_values(row, site))
        applied: tuple[int, ...] = ()
        settings = self._variant(site, applied)
        scope = settings.scope(known)
        for index, (when, _) in enumerate(self._overrides):
            if when.evaluate(scope):
                applied = (*applied, index)
                settings = self._variant(site, applied)
                scope = settings.scope(known)
        return settings, known, scope

    @property
    def has_service(self) -> bool:
        return any("service" in settings.tree for settings in self._samples(None))

    def revisions_of(self, row: Row) -> dict[str, Revision]:
        """A point's revisions, by the names of their parameters."""
        found = {}
        for name, by_value in self.revisions.items():
            if revision := by_value.get(spell(row[self.names.index(name)])):
                found[name] = revision
        return found

    def _revision_names(self, row: Row) -> dict[str, Value]:
        names: dict[str, Value] = {}
        for name, revision in self.revisions_of(row).items():
            names[f"{name}.commit"] = revision.commit
            names[f"{name}.dir"] = late(f"{name}.dir")
        return names

    def revisions_with_files(self, row: Row, settings: TaskSettings) -> dict[str, Revision]:
        """Those of a point's revisions whose folders its runs read."""
        revisions = self.revisions_of(row)
        return {name: revisions[name] for name in revisions if f"{name}.dir" in settings.order_reads}

    @property
    def is_on_revisions(self) -> bool:
        """Whether its runs get their code from revisions, directly or through the tasks that it needs."""
        return self.name in self._context.on_revisions

    def only_inserted(self) -> set[str]:
        """The parameters on which nothing depends but the texts into which they are put as they are."""
        deciding = {name for task in self.needs for name in self._context.parameters[task]}
        deciding.update(name for when, _ in self._overrides for name in when.names)
        for settings in self._samples_of_all_sites():
            for key, tree in {**settings.tree, "vars": settings.vars}.items():
                for placeholder in placeholders(tree):
                    is_inserted = key in _TEXT_KEYS and placeholder.bare and not placeholder.raw
                    if not is_inserted:
                        deciding.update(placeholder.names)
        return set(self.names) - deciding - self.revisions.keys()

    def expression_length(self) -> int:
        """The characters of the expressions that a point may need worked out. A name alone costs next to nothing."""
        found = [placeholder for placeholder in placeholders(self.plain.tree) if not placeholder.bare]
        found += [when for when, _ in self._overrides]
        return sum(len(expression.source) for expression in found)

    def computes_from(self) -> tuple[str, ...]:
        """The parameters that a var, a needed task, an override or a computed part of a command depends on."""
        found = {name for task in self.needs for name in self._context.parameters[task]}
        found.update(name for when, _ in self._overrides for name in when.names)
        for settings in self._samples_of_all_sites():
            for placeholder in placeholders(settings.vars):
                found.update(placeholder.names)
            for key in _TEXT_KEYS:
                for placeholder in placeholders(settings.tree.get(key)):
                    if not placeholder.bare:
                        found.update(placeholder.names)
        return tuple(name for name in self.names if name in found)

    def describe(self, row: Row) -> str:
        return describe(self.names, row)

    def blame(self, error: InputError, row: Row) -> InputError:
        return InputError(f"{error}\nThe point is {self.describe(row)}.") if self.names else error

    def var_names(self, site: Site | None = None) -> set[str]:
        return {name for settings in self._samples(site) for name in settings.vars}

    def names_on(self, sites: Iterable[Site]) -> set[str]:
        """Its parameters, and its vars on any of these sites."""
        return set(self.names).union(*map(self.var_names, sites))

    def variants(self) -> list[TaskSettings]:
        """Settings that between them hold everything written in the task, on no site."""
        return self._samples(None)

    def _samples(self, site: Site | None) -> list[TaskSettings]:
        """Settings that between them hold everything written in the task."""
        return [self._variant(site, ()), *(self._variant(site, (index,)) for index in range(len(self._overrides)))]

    def _samples_of_all_sites(self) -> Iterator[TaskSettings]:
        for site in self._checked.values():
            yield from self._samples(site)

    def _variant(self, site: Site | None, applied: tuple[int, ...]) -> TaskSettings:
        key = (site and site.name, applied)
        if key not in self._settings:
            table = self._table
            context = self._context
            for index in applied:
                table = document.merge(table, self._overrides[index][1])
            given = dict(site.vars) if site else {}
            node = table.entries.get("vars")
            own = node.entries if isinstance(node, MapNode) else {}
            for name in context.chosen.keys() & {*given, *own}:
                context.used.add(name)
                listed = isinstance(own.get(name), ListNode)
                given |= keys.VARS.read(_one_var(name, context.chosen[name], listed), "vars")
            self._settings[key] = TaskSettings(table, given, context.files.base, context.sources)
        return self._settings[key]

    def _site(self, name: str) -> Site:
        site: Site = checked(self._context.sites.__getitem__, name, self._table.keys.get("site", self.place))
        return site

    def _check_site_key(self) -> None:
        names = {*self.names, *self.plain.vars}
        with self._suggesting_columns():
            for placeholder in placeholders(self.plain.tree["site"]):
                self.plain.check_expression(placeholder, "site", names, names)

    def _placed(self, row: Row, where: Expression | None) -> list[Site]:
        """The site that the point names. A point that `where` drops need not name a usable one."""
        given = dict(zip(self.names, row, strict=True))
        name = None
        try:
            name = self.plain.get("site", self.plain.scope(given))
            return [self._usable_site(name)]
        except InputError:
            # Without the site, `where` can be told only if it reads none of the site's vars.
            scope = self.plain.scope({**given, "site.name": name})
            known = {*scope, *self.plain.vars}
            if where is not None and self.plain.reads(where) <= known and not where.evaluate(scope):
                return []
            raise

    def _usable_site(self, name: str) -> Site:
        if name in self._unusable:
            raise self._unusable[name].with_traceback(None)
        try:
            site = self._site(name)
            self._check(site)
        except InputError as error:
            self._unusable[name] = error
            raise
        return site

    def _check(self, site: Site) -> None:
        if site.name in self._checked:
            return
        all_vars = {*self.var_names(site), *self.winner_names}
        point = {*self.names, *all_vars, "site.name", *(f"{name}.commit" for name in self.revisions)}
        samples = self._samples(site)
        if not any("run" in settings.tree for settings in samples):
            raise InputError(f'the task "{self.name}" has no `run`. Add the command to measure.', self.place)
        with self._suggesting_columns():
            for settings in samples:
                settings.check(self.names, all_vars, self.needs, self.revisions)
            for when, _ in self._overrides:
                samples[0].check_expression(when, "when", point, {*point, *RUN_NAMES, *HOST_NAMES})
        self._checked[site.name] = site

    @contextlib.contextmanager
    def _suggesting_columns(self) -> Iterator[None]:
        """An unknown name may be right, and the header of `params_file` wrong."""
        try:
            yield
        except UnknownNameError as error:
            if self._header is None or "." in error.name:
                raise
            if column := nearest(error.name, self._spare_columns):
                problem = f"{unknown('column', column, [error.name])} That name is read at {error.place}."
                raise InputError(problem, self._header) from None
            raise InputError(f"{error}\n{self._header}: no column has that name either.") from None

    def _read_sweep(self) -> None:
        context = self._context
        reader = self._sweep_reader(self.sites[0] if self.sites else None)
        self.sweep = self._read_params(reader)
        self.names = self.sweep.names
        self.host_params = tuple(reader.host_params)
        if self.host_params and len(self.sites) > 1:
            if context.has_search:
                problem = "in a campaign with a search, the hosts must be those of one site"
                raise InputError(f"{problem}. Give --site once.", self.sweep.place)
            self._site_sweeps = {site.name: self._read_params(self._sweep_reader(site)) for site in self.sites}
        context.parameters[self.name] = self.names
        context.used |= reader.used
        self.revisions = reader.revisions
        if self.revisions or not context.on_revisions.isdisjoint(self.needs):
            context.on_revisions.add(self.name)
        for name in sorted(keys.POINT_FIELDS.keys() & self.names):
            if name not in self.names_read():
                advice = f"To make it the setting, write `{name}: ${{{{ {name} }}}}` among the task's keys."
                context.warnings.append(f'{self.sweep.place}: nothing reads the parameter "{name}". {advice}')

    def _sweep_reader(self, site: Site | None) -> SweepReader:
        context = self._context
        site_hosts = functools.partial(self._list_hosts, site)
        return SweepReader(context.files.glob, context.git, context.chosen, context.warnings, site_hosts)

    def _read_params(self, reader: SweepReader) -> Sweep:
        tree = self.plain.tree
        factors = [reader.read(tree["params"])] if "params" in tree else []
        if "params_file" in tree:
            given = factors[0].names if factors else ()
            factors.insert(0, self._read_params_file(reader, given))
        sweep = product(factors, factors[-1].place if factors else self.place)
        if not self._context.has_search:
            sweep.check_size()
        return sweep

    def _list_hosts(self, site: Site | None, place: Place) -> "SiteHosts":
        """For a host parameter. With no `site` from --site, it is the task's own."""
        from benchyard.campaign.host_params import SiteHosts

        if not site and self.plain.reads_of("site"):
            advice = "Name one site, or remove `site` and give --site for each."
            raise InputError(f"the hosts are those of the site, so `site` cannot hold a placeholder. {advice}", place)
        site = site or self._site(self.plain.get("site", {}, DEFAULT_SITE))
        hosts = self._context.host_lists().of(self.name, site, self._variant(site, ()), place)
        self.site_hosts[site.name] = hosts
        return SiteHosts(site, hosts, self._context.seed)

    def param_hosts(self, row: Row) -> dict[str, str]:
        """A point's hosts, by the names of their parameters."""
        given = {name: row[self.names.index(name)] for name in self.host_params}
        return {name: spell(host) for name, host in given.items() if host is not None}

    def _read_params_file(self, reader: SweepReader, given: Sequence[str]) -> Sweep:
        from benchyard.campaign.table import MAX_TABLE_BYTES, read_table

        context = self._context
        name = self.plain.tree["params_file"]
        path = context.files.base / os.path.expanduser(name)
        place = self._table.entries["params_file"].place
        if path not in context.sources:
            context.sources[path] = document.read_bytes(path, MAX_TABLE_BYTES, place)
        shared = {parameter for task in self.needs for parameter in context.parameters[task]}
        defined = {*given, *self.var_names(), *MEASURED}
        defined.update(metric for settings in self._samples(None) for metric in settings.tree.get("metrics", ()))
        rules = (rule for settings in self._samples(None) for rule in settings.tree.get("metrics", {}).values())
        defined.update(rule["by"] for rule in rules if isinstance(rule, dict) and "by" in rule)
        wanted = {name for name in (self.names_read() | shared) - defined if "." not in name}
        self._header, names, rows = read_table(context.sources[path], name, wanted, context.warnings)
        self._spare_columns = [column for column in names if column not in wanted]
        self._check_columns(shared - {*defined, *names})
        return reader.listed(names, rows, place)

    def _check_columns(self, missing: Collection[str]) -> None:
        """A column that nothing reads is a label, unless it looks like a name that is looked for in vain."""
        for column in self._spare_columns:
            if nearest(column, missing, likeness=0.66):
                raise InputError(unknown("column", column, missing), self._header)

    def names_read(self) -> set[str]:
        found = [when for when, _ in self._overrides]
        for settings in self._samples(None):
            found += expressions(settings.tree)
        return {name for expression in found for name in expression.names}


def _read_overrides(node: Node | None) -> list[tuple[Expression, MapNode]]:
    if node is None:
        return []
    overrides = []
    for item in document.items_of(node):
        table: MapNode = expect(item, MapNode, "overrides")
        if misplaced := (table.entries.keys() & keys.TASK.fields.keys()) - keys.OVERRIDE.fields.keys():
            key = min(misplaced)
            raise InputError(f"`{key}` belongs to the whole task, so an override cannot change it.", table.keys[key])
        settings = keys.OVERRIDE.read(table, "overrides")
        if "when" not in settings:
            raise InputError("an override needs `when: EXPRESSION`, to say which points it is for.", table.place)
        overrides.append((settings["when"], table.without("when")))
    return overrides


def _one_var(name: str, node: Node, listed: bool) -> MapNode:
    """A var has one value, so several become a list value. One that the file has `listed` stays a list."""
    single = node.items[0] if isinstance(node, ListNode) and len(node.items) == 1 else node
    if listed and isinstance(single, ScalarNode):
        single = ListNode(node.place, [single])
    return MapNode(node.place, {name: single}, {name: node.place})
