"""A task's settings for one site and one choice of overrides, checked once and expanded for each point."""

import graphlib
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from benchyard.campaign import conditions, document, expectations, keys, parsers, services
from benchyard.campaign.document import MapNode, ScalarNode
from benchyard.campaign.field_types import Leaf, Text, checked, expand, placeholders
from benchyard.campaign.metrics import check_groups, check_rule
from benchyard.errors import InputError, Place, unknown
from benchyard.model import monitors
from benchyard.model.plan import (
    MEASURED,
    SERVICE_METRICS,
    Adaptive,
    Container,
    Metric,
    Monitor,
    Resources,
    Rules,
    RunSettings,
)
from benchyard.text.expressions import Expression
from benchyard.text.placeholders import Symbol, Template, late
from benchyard.text.values import Value, to_json

RUN_NAMES = ("run.id", "run.repeat", "run.attempt", "run.seed")
HOST_NAMES = ("run.dir", "run.hosts", "run.master", "run.port", "host.name", "host.rank")
COMMAND_KEYS = ("run", "setup", "teardown", "host_setup", "activate")
MAX_TEMPLATE_BYTES = 8 << 20

# What a result depends on. Only keys that are given count, so a new key leaves old ids as they are.
IDENTITY_KEYS = (
    *("activate", "checkpoint", "container", "env", "host_setup", "launch", "resources", "run", "secrets"),
    *("setup", "shell", "teardown", "templates", "tune", "venv", "workdir", "wrap", "modules", "service"),
)
_ORDER_KEYS = (*IDENTITY_KEYS, "timeout")
_RUN_SETTINGS_KEYS = (
    *("repeat", "warmup", "retries", "checkpoint", "resources", "timeout"),
    *(
        "pass_patterns",
        "fail_patterns",
        "metrics",
        "expect",
        "inputs",
        "venv",
        "container",
        "launch",
        "monitors",
        "tune",
        "service",
    ),
)
_PER_RUN_KEYS = ("run", "setup", "teardown", "env", "templates", "workdir", "vars", "wrap", "service")
_PER_HOST_KEYS = ("host_setup", "activate", "venv")
# What a job's wall time allows for an untimed step, and for pulling or building an image.
_STEP_S = 600
_CONTAINER_S = 1800
_MOST_VAR_DEPTH = 30  # each level takes several of Python's stack frames
_SYMBOLS = {name: Symbol(late(name)) for name in RUN_NAMES}


class PointScope(dict[str, Value]):
    """The names of one point. A var is worked out when it is first read, so `where` can guard it."""

    __slots__ = ("vars",)
    vars: Mapping[str, Any]

    def __missing__(self, name: str) -> Value:
        if name not in self.vars:
            return None  # only an override that does not apply here defines it
        value = expand(self.vars[name], self)
        result: Value = tuple(value) if isinstance(value, list) else value
        self[name] = result
        return result


class TaskSettings:
    """A task's keys with the vars of one site and some overrides applied. Many points share one."""

    def __init__(self, table: MapNode, site_vars: Mapping[str, Any], base: Path, sources: dict[Path, bytes]) -> None:
        table = parsers.applied(table, base, sources)
        self.table = table
        self.tree: dict[str, Any] = keys.TASK.read(table, "task")
        expectations.separate(self.tree)
        self.vars: dict[str, Any] = {**self.tree.get("vars", {}), **site_vars}
        if "templates" in self.tree:
            place = table.entries["templates"].place
            self.tree["templates"] = {
                name: _template(base / os.path.expanduser(source), place, sources)
                for name, source in self.tree["templates"].items()
            }
        self._reads = self._resolve_vars()
        if "service" in self.tree:
            services.complete(self.tree, self.reads, table.keys["service"])
        self._fixed = {key: expand(tree, {}) for key, tree in self.tree.items() if not any(placeholders(tree))}
        self._identity_keys = [key for key in IDENTITY_KEYS if key in self.tree]
        self._fixed_identity = {key: self._identity(key, {}) for key in self._identity_keys if key in self._fixed}

    def scope(self, known: Mapping[str, Value]) -> PointScope:
        scope = PointScope(known)
        scope.vars = self.vars
        return scope

    def get(self, key: str, scope: Mapping[str, Value], default: Any = None) -> Any:
        if key in self._fixed:
            return self._fixed[key]
        return expand(self.tree[key], scope) if key in self.tree else default

    def reads(self, expression: Expression) -> set[str]:
        """The names that an expression depends on, directly or through vars."""
        return {found for name in expression.names for found in (name, *self._reads.get(name, ()))}

    def reads_of(self, *settings: str) -> set[str]:
        return {
            name
            for key in settings
            for placeholder in placeholders(self.tree.get(key))
            for name in self.reads(placeholder)
        }

    @property
    def resources_place(self) -> Place:
        return self.table.keys.get("resources", self.table.place)

    @cached_property
    def order_reads(self) -> set[str]:
        return self.reads_of(*_ORDER_KEYS)

    @cached_property
    def policy_reads(self) -> list[str]:
        """The names on which `run_settings` depends."""
        formulas: set[str] = set()
        for formula in self._formulas.values():
            for var in formula.names:
                formulas.update(self._reads.get(var, ()))
        return sorted(({"site.name"} | self.reads_of(*_RUN_SETTINGS_KEYS) | formulas) - self.vars.keys())

    @cached_property
    def _reads_run(self) -> bool:
        return not self.order_reads.isdisjoint(RUN_NAMES)

    def order(self, scope: Mapping[str, Value]) -> dict[str, Any]:
        """The settings that an agent acts on."""
        return {key: self.get(key, scope) for key in self._order_keys}

    @cached_property
    def _order_keys(self) -> list[str]:
        return [key for key in _ORDER_KEYS if key in self.tree]

    def identity(self, known: Mapping[str, Value], scope: PointScope) -> bytes:
        """The expanded settings, with the names that differ from run to run left as names."""
        if self._reads_run:
            scope = self.scope({**known, **_SYMBOLS})
        fixed = self._fixed_identity
        return b"".join([fixed[key] if key in fixed else self._identity(key, scope) for key in self._identity_keys])

    def _identity(self, key: str, scope: Mapping[str, Value]) -> bytes:
        value = expand(self.tree[key], scope, identity=True)
        if key == "resources":
            value = {name: value[name] for name in value if name not in ("walltime", "account")}
        if key == "tune":
            value = conditions.tune(value)
        if key == "service":
            value = services.identity(value)
        if key == "secrets":
            value = sorted(value)
        counts = value or key == "modules"  # an empty list still unloads the user's own
        return msgspec.json.encode([key, value], order="sorted") if counts else b""

    def run_settings(
        self, scope: PointScope, inputs: tuple[str, ...], asked: Mapping[str, Any] | None, param_host_count: int = 0
    ) -> RunSettings:
        """`asked` stands in for the task's `resources`, where a batch script has added to them."""
        resources = dict(asked or self.get("resources", scope, {}))
        if param_host_count or "hosts" in resources:
            from benchyard.campaign.pinning import pinned_resources

            resources = pinned_resources(resources, param_host_count, self.resources_place)
        resources["memory_bytes"] = resources.pop("memory", 0)
        resources["walltime_s"] = resources.pop("walltime", None)
        resources["licences"] = tuple(sorted(pair for pair in resources.get("licences", {}).items() if pair[1]))
        resources["options"] = tuple(resources.get("options", ()))
        tune = conditions.tune(self.get("tune", scope, {}))
        if tune.keys() - {"settle"}:
            resources["exclusive"] = True
        container = self.get("container", scope)
        if container is not None:
            mounts = tuple(map(tuple, container.get("mounts", ())))
            resources["container"] = Container(container.get("image"), mounts, container.get("shm", 0))
        launch = self.get("launch", scope)
        nodes = resources.get("nodes", 1)
        self._check_launch(resources.get("ranks"), nodes, launch, container)
        service = None
        if expanded := self.get("service", scope):
            service = services.service_settings(expanded, self.reads_of("service"), self.table.keys["service"])
            is_pinned = bool(param_host_count or resources.get("hosts"))
            services.add_resources(resources, expanded, is_pinned, self.table.keys["service"])
        metrics = {
            name: Metric(name, **({"regex": rule} if isinstance(rule, str) else rule))
            for name, rule in self.get("metrics", scope, {}).items()
        }
        for key, better in (("minimize", "lower"), ("maximize", "higher")):
            for name in self.tree.get("search", {}).get(key, ()):
                if name in metrics and not metrics[name].better:
                    metrics[name] = msgspec.structs.replace(metrics[name], better=better)
        for metric in metrics.values():
            check_groups(metric, nodes != 1 and _is_mpi(launch), self._metric_places[metric.name])
        names = sorted({name for formula in self._formulas.values() for name in formula.names})
        rules = Rules(
            tuple(self.get("pass_patterns", scope, ())),
            tuple(self.get("fail_patterns", scope, ())),
            tuple(metrics.values()),
            {name: to_json(scope[name]) for name in names if name in self.vars or "." in name},
        )
        counts: dict[str, Any] = {
            key: self.get(key, scope) for key in ("repeat", "warmup", "retries", "checkpoint") if key in self.tree
        }
        monitored = conditions.monitors(self.get("monitors", scope, {}), has_service=bool(service))
        if isinstance(counts.get("repeat"), dict):
            known = [*MEASURED, *metrics, *monitors.units(monitored)]
            counts["repeat"], counts["adaptive"] = self._adaptive(counts["repeat"], known)
        expected = expectations.expectations(self.get("expect", scope, {}), metrics, monitored, self._metric_places)
        return RunSettings(
            **counts,
            expectations=expected,
            service=service,
            monitors=monitored,
            tune=tune,
            per_rank=launch == "per-rank",
            longest_s=self._longest_s(scope),
            resources=Resources(**resources),
            rules=rules,
            inputs=inputs,
            secrets=tuple(self.get("secrets", scope, ())),
            engine=None if container is None else tuple(container.get("engine", ())),
        )

    def _longest_s(self, scope: PointScope) -> float:
        """How long a run may hold its hosts, with its warm-ups and its untimed steps. 0 if it has no `timeout`."""
        timeout_s = self.get("timeout", scope)
        if not timeout_s:
            return 0.0
        attempts = 1 + self.get("warmup", scope, 0)
        steps = sum(key in self.tree for key in ("host_setup", "activate", "venv", "modules"))
        steps += attempts * sum(key in self.tree for key in ("setup", "teardown"))
        untimed_s: float = steps * _STEP_S
        if "container" in self.tree:
            untimed_s += _CONTAINER_S
        if "setup" in self.tree or "host_setup" in self.tree:
            untimed_s = max(untimed_s, timeout_s)
        if service := self.get("service", scope):
            untimed_s += services.ready_timeout_s(service)
            if service.get("container") != self.get("container", scope):
                untimed_s += _CONTAINER_S
        return float(attempts * timeout_s + untimed_s)

    def _adaptive(self, given: Mapping[str, Any], metrics: Collection[str]) -> tuple[int, Adaptive]:
        place = self.table.keys["repeat"]
        metric = given.get("metric", "wall_s")
        least = given.get("min", min(5, given.get("max", 5)))
        most = given.get("max", max(100, least))
        if most < least:
            raise InputError(f"`max` is {most}, which is less than `min`. Raise it.", place)
        if metric not in metrics:
            raise InputError(unknown("metric", metric, metrics), place)
        return least, Adaptive(most, given.get("precision", 0.02), metric)

    def _check_launch(self, ranks: int | None, nodes: int, launch: Any, container: dict[str, Any] | None) -> None:
        places = self.table.keys
        if ranks and ranks < nodes:
            raise InputError(f"{ranks} ranks cannot fill {nodes} nodes. `ranks` is the total.", places["resources"])
        if launch == {}:
            raise InputError("write `launch: mpi`, or `launch: {mpi: [OPTIONS]}`.", places["launch"])
        if container is not None and ("image" in container) == ("build" in container):
            raise InputError("a container needs either `image` or `build`.", places["container"])
        if nodes == 1 or not _is_mpi(launch):
            return
        if container:
            advice = "Use `launch: per-rank` or `per-node`, which give each process its rank and the master's address."
            raise InputError(f"mpirun cannot reach into containers on other hosts. {advice}", places["launch"])
        for key in ("run", "env", "workdir"):
            if per_host := self.reads_of(key) & {"host.name", "host.rank"}:
                name = min(per_host)
                advice = f"Use {'$NODE_RANK' if name == 'host.rank' else '$(hostname)'} in the command."
                raise InputError(
                    f"mpirun gives every rank the first host's `{key}`, so {name} would be wrong. {advice}", places[key]
                )

    def check(
        self, params: Collection[str], all_vars: Collection[str], needs: Collection[str], git_params: Collection[str]
    ) -> None:
        """Refuse unknown names, and names used where they have no value yet."""
        point = {*params, *all_vars, "site.name", *(f"{name}.commit" for name in git_params)}
        per_host = {*point, "host.name", *(f"needs.{task}.{form}" for task in needs for form in ("dir", "dirs"))}
        per_run = {*per_host, *RUN_NAMES, *HOST_NAMES, *(f"{name}.dir" for name in git_params)}
        for key, tree in {**self.tree, "vars": self.vars}.items():
            if key in _PER_RUN_KEYS:
                allowed = per_run
            elif key in _PER_HOST_KEYS:
                allowed = per_host
            elif key == "metrics":
                allowed = {*point, "run.dir"}
            else:
                allowed = point
            used = [tree] if isinstance(tree, Expression) else placeholders(tree)
            for expression in used:
                self.check_expression(expression, key, allowed, per_run)
        self._check_names_are_free("vars", params, "parameter")
        self._check_names_are_free("metrics", point, "parameter or var")
        self._check_metrics({*params, *all_vars, "site.name"})

    def _check_names_are_free(self, key: str, taken: Collection[str], kind: str) -> None:
        node = self.table.entries.get(key)
        if not isinstance(node, MapNode):
            return
        for name in node.entries:
            if name in taken:
                raise InputError(f'"{name}" is the name of a {kind} already. Rename one.', node.keys[name])

    def check_expression(self, expression: Expression, key: str, allowed: set[str], known: set[str]) -> None:
        expression.check_names(known)
        if early := sorted(self.reads(expression) & known - allowed):
            raise InputError(f"`{key}` is worked out before {early[0]} is known, so cannot use it.", expression.place)

    @cached_property
    def _formulas(self) -> dict[str, Expression]:
        rules = self.tree.get("metrics", {})
        return {name: rule["expr"] for name, rule in rules.items() if isinstance(rule, dict) and "expr" in rule}

    @cached_property
    def _metric_places(self) -> dict[str, Place]:
        node = self.table.entries.get("metrics")
        return node.keys if isinstance(node, MapNode) else {}

    def _check_metrics(self, point: set[str]) -> None:
        rules = self.tree.get("metrics", {})
        monitored = monitors.units(self.monitor_names())
        if "service" in self.tree:
            if taken := SERVICE_METRICS.keys() & {*rules, *point}:
                raise InputError(
                    f'a service gives the metric "{min(taken)}". Rename your own.', self.table.keys["service"]
                )
            monitored |= SERVICE_METRICS
        allowed = {*point, *rules, *MEASURED, *monitored}
        for name in rules:
            checked(keys.value_name, name, self._metric_places[name])
            check_rule(name, rules, allowed, self._metric_places[name])
        expectations.check_names(self.tree.get("expect", ()), [*rules, *MEASURED, *monitored], self._metric_places)
        if clashing := monitored.keys() & {*rules, *point}:
            name = min(clashing)
            raise InputError(f'a monitor gives the metric "{name}". Rename your own.', self.table.keys["monitors"])
        for formula in self._formulas.values():
            for monitor in map(Monitor, monitors.BUILT_IN):
                if missing := (formula.names & monitors.units([monitor]).keys()) - allowed:
                    name = min(missing)
                    raise InputError(f"{name} comes from a monitor. Add `monitors: [{monitor.name}]`.", formula.place)
        for name, formula in self._formulas.items():
            known = allowed | {rules[name]["by"]} if "by" in rules[name] else allowed
            self.check_expression(formula, "expr", known, {*known, *RUN_NAMES, *HOST_NAMES})
        _in_order_of_use({name: [formula] for name, formula in self._formulas.items()}, "metrics")

    def monitor_names(self) -> list[Monitor]:
        """Enough of each monitor to tell its metrics."""
        return [
            Monitor(
                name,
                run="-" if "run" in given else None,
                unit=given["unit"].node.text if "unit" in given else None,
                with_service=name == "process" and "service" in self.tree,
            )
            for name, given in self.tree.get("monitors", {}).items()
        ]

    def _resolve_vars(self) -> dict[str, set[str]]:
        """The names that each var reads, directly or through other vars."""
        uses = {name: list(placeholders(tree)) for name, tree in self.vars.items()}
        reads: dict[str, set[str]] = {}
        depth: dict[str, int] = {}
        for name in _in_order_of_use(uses, "vars"):
            direct = {used for placeholder in uses[name] for used in placeholder.names}
            reads[name] = direct.union(*(reads.get(used, ()) for used in direct))
            depth[name] = 1 + max((depth.get(used, 0) for used in direct), default=0)
            if depth[name] > _MOST_VAR_DEPTH:
                raise InputError(f"vars may build on each other {_MOST_VAR_DEPTH} deep at most.", uses[name][0].place)
        return reads


def _is_mpi(launch: Any) -> bool:
    return launch == "mpi" or isinstance(launch, dict)


def _in_order_of_use(uses: Mapping[str, list[Expression]], kind: str) -> list[str]:
    graph = {
        name: {used for placeholder in found for used in placeholder.names if used in uses}
        for name, found in uses.items()
    }
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise InputError(
            f"{kind} are defined in a circle: {' uses '.join(circle)}.", uses[circle[0]][0].place
        ) from None


def _template(path: Path, place: Place, sources: dict[Path, bytes]) -> Leaf:
    if path not in sources:
        sources[path] = document.read_bytes(path, MAX_TEMPLATE_BYTES, place)
    name = os.path.relpath(path)
    # Decoded as it is, line ends included, since the program that reads it may care.
    problem = f"the template {name} is not UTF-8 text. Save it with the encoding UTF-8."
    try:
        text = sources[path].decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(problem, place) from None
    if "\0" in text:
        raise InputError(problem, place)
    return Leaf(Text(), ScalarNode(Place(name, 1), text, plain=False), Template(text, Place(name, 1)), "templates")
