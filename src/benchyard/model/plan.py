"""The plan: what the planner gives to the controller, and what a results folder keeps of a definition."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any, Literal, TypeVar

import msgspec

from benchyard.agent.protocol.services import START_METRIC
from benchyard.model.search import PointOrigin, SearchSettings

RESULTS_MARKER = "benchyard.json"
ROW_FIELDS = (
    *("id", "task", "site", "params", "repeat", "status", "cause", "message"),
    *("exit_code", "attempts", "hosts", "dir", "started", "metrics", "warnings"),
)
TIMES = ("wall_s", "user_s", "sys_s")
MEASURED = {"wall_s": "s", "user_s": "s", "sys_s": "s", "max_rss_bytes": "B"}
# For a task with a service. Of the runs that share an instance, only one has them.
SERVICE_METRICS = {START_METRIC: "s"}
_Item = TypeVar("_Item")
# To copy it is quicker than to make a new one, which counts for a million points.
_EMPTY_HASH = blake2b(digest_size=8)


def digest(*parts: bytes) -> str:
    hashed = _EMPTY_HASH.copy()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()


def digests_of(texts: Iterable[bytes], count: int) -> Iterator[str]:
    """The `digest` of each of `count` texts. Each step is taken for all of them, which is quicker."""
    hashes = list(map(blake2b.copy, [_EMPTY_HASH] * count))
    for hashed, text in zip(hashes, texts, strict=True):
        hashed.update(text)
    return map(blake2b.hexdigest, hashes)


def _run_id(point_digest: str, repeat: int) -> str:
    hashed = _EMPTY_HASH.copy()
    hashed.update(f"{point_digest}:{repeat}".encode())
    return hashed.hexdigest()


class Metric(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one figure is read from a run's output. The fields are the keys of `metrics` in a campaign file."""

    name: str
    regex: str | None = None
    json: str | None = None
    expr: str | None = None
    file: str | None = None
    take: str = "last"  # see takes.py
    unit: str | None = None
    better: Literal["lower", "higher"] | None = None
    optional: bool = False
    # Makes it a table: a run's value then maps the text of each row's key to a number.
    by: str | None = None
    within: str | None = None
    column: str | None = None
    parser: str | None = None
    decimal: Literal["point", "comma"] | None = None


class Rules(msgspec.Struct, frozen=True, omit_defaults=True):
    """How output becomes a verdict and metrics."""

    pass_patterns: tuple[str, ...] = ()
    fail_patterns: tuple[str, ...] = ()
    metrics: tuple[Metric, ...] = ()
    # The vars that metrics' expressions read.
    values: dict[str, Any] = {}

    def version(self) -> str:
        return digest(msgspec.json.encode(self, order="deterministic"))


class Expectation(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a metric's value must be, or the run fails. The numbers are in the metric's unit."""

    metric: str
    min: float | None = None
    max: float | None = None
    # The reference. `peers` stands for the median of the other hosts at the same point.
    value: float | Literal["peers"] | None = None
    # How much worse than the reference a value may be.
    tolerance: float = 0.0
    tolerance_is_share: bool = False
    # The keys of the rows of a table that it is about. With none, it is about all.
    rows: tuple[str, ...] = ()

    def allowance(self, reference: float) -> float:
        """The tolerance in the metric's unit."""
        return self.tolerance * abs(reference) if self.tolerance_is_share else self.tolerance


class Container(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a site that makes hosts on demand needs to know of a task's `container`."""

    image: str | None = None
    # Each is a source, a target, and whether it is read-only.
    mounts: tuple[tuple[str, str, bool], ...] = ()
    shm_bytes: int = 0


class Resources(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run takes of each of its hosts. Zero is "not asked for"."""

    # Zero is "all of the site's hosts".
    nodes: int = 1
    cpus: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    exclusive: bool = False
    # The hosts that `resources` names, in the order of their ranks. See `Plan.pinned_hosts`.
    hosts: tuple[str, ...] = ()
    # The fields from here on matter only to a scheduler. `ranks` is the total over all hosts.
    ranks: int = 0
    licences: tuple[tuple[str, int], ...] = ()
    queue: str | None = None
    account: str | None = None
    walltime_s: float | None = None
    options: tuple[str, ...] = ()
    container: Container | None = None
    # A run that has a service takes all of a host's slots, also where it is not `exclusive` to a scheduler.
    has_service: bool = False
    # How many of the `nodes` are the service's own. They are the run's last hosts.
    service_nodes: int = 0


class Monitor(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that is sampled while a run is under way."""

    name: str
    every_s: float | None = None
    # The command of a monitor that is the user's own.
    run: str | tuple[str, ...] | None = None
    regex: str | None = None
    unit: str | None = None
    # The next three are for `power`.
    sources: tuple[str, ...] = ()
    api: str | None = None
    metric: str | None = None
    # For `process`: whether it also samples the run's service.
    with_service: bool = False


class Adaptive(msgspec.Struct, frozen=True, omit_defaults=True):
    """Repeats go on, up to `max`, until half the interval of `metric` is at most this share of its median."""

    max: int
    precision: float
    metric: str = "wall_s"


class ServiceSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the plan keeps of a task's `service`. `services.group_of` tells which runs share an instance."""

    # Of its expanded settings, with those that it takes over from the task.
    digest: str
    restart: Literal["round", "never", "run"] = "round"
    # The needed tasks, and the git parameters, whose folders it reads.
    needs: tuple[str, ...] = ()
    revisions: tuple[str, ...] = ()
    # As in `RunSettings`.
    engine: tuple[str, ...] | None = None


class RunSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a point's runs are made and judged. Many points share one."""

    # With `adaptive`, the fewest runs.
    repeat: int = 1
    warmup: int = 0
    retries: int = 0
    checkpoint: bool = False
    resources: Resources = msgspec.field(default=Resources(), name="demand")
    rules: Rules = msgspec.field(default_factory=Rules)
    inputs: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    # The container engine's command: None with no container, and empty for the host's default.
    engine: tuple[str, ...] | None = None
    monitors: tuple[Monitor, ...] = ()
    tune: dict[str, Any] = {}
    adaptive: Adaptive | None = None
    # Whether each rank has logs of its own. Otherwise each host has.
    per_rank: bool = False
    # How long a run may hold its hosts, with all its steps; 0 where it has no `timeout`.
    longest_s: float = 0.0
    # For a search's finalist: how many of its `repeat` runs, the last ones, measure it again.
    final_runs: int = 0
    # They are no part of the rules, since they apply when results are read. See `analysis.data.expectations`.
    expectations: tuple[Expectation, ...] = ()
    service: ServiceSettings | None = None

    @property
    def first_counted_repeat(self) -> int:
        """The first run that a point's figures come from. For a finalist, it is the first of its final runs."""
        return self.repeat - self.final_runs + 1 if self.final_runs else 1

    @property
    def most_runs(self) -> int:
        return self.adaptive.max if self.adaptive else self.repeat


class Revision(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a value of a git parameter stood for when the plan was made."""

    # The full id.
    commit: str
    subject: str
    # The committer's, in seconds since 1970.
    time: int
    # A name for the content of its files. It is part of the identity of the points that have the revision.
    tree: str
    # Whether a range gave it. If not, it was listed by name.
    in_range: bool = False


# By the name of the parameter, and then by the value. A range is in order, oldest first.
Revisions = dict[str, dict[str, Revision]]


class ScalingSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Says which parameter counts a task's workers, and whether the work grows with them (weak) or is fixed."""

    over: str
    kind: Literal["strong", "weak"] = "strong"


class Task(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the plan keeps of a task."""

    name: str
    # Of its parameters.
    names: tuple[str, ...] = ()
    weight: int | None = None
    # A digest of each key as it was written, to tell the user what changed.
    settings: dict[str, str] = {}
    # The parameters from which a var, a command or an override computes something, such as the size of the work.
    computes_from: tuple[str, ...] = ()
    revisions: Revisions = {}
    scaling: ScalingSettings | None = None
    # The parameters whose values are hosts, in the order of their ranks.
    host_params: tuple[str, ...] = ()
    # For each site, the hosts that those parameters took their values from.
    site_hosts: dict[str, tuple[str, ...]] = {}
    search: SearchSettings | None = None
    origin: PointOrigin = "listed"
    # Unless it is listed: sites that its points may have, each with the position of run settings that they may have.
    foreseen: tuple[tuple[str, int], ...] = ()
    # Whether a task that is not listed needs it.
    is_needed_later: bool = False
    # Whether any of its points may have a service.
    has_service: bool = False

    @property
    def is_tried(self) -> bool:
        """Whether its points are those that a search tries, or their builds."""
        return self.origin in ("searched", "needed")


class Need(msgspec.Struct, frozen=True, omit_defaults=True):
    """The points of one task that a point waits for."""

    task: int
    points: tuple[int, ...]
    # Whether one passed run is enough.
    any: bool = False
    # Whether the points are winners of searches. Each is then read through its last run alone.
    winners: bool = False


class Point(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One set of a task's parameter values, on one site. The integers are positions in the plan's lists."""

    task: int
    site: str
    # In the order of the task's `names`.
    values: tuple[Any, ...]
    # Of all that affects its runs' results.
    digest: str
    run_settings: int
    needs: tuple[int, ...] = ()

    def run_id(self, repeat: int) -> str:
        return _run_id(self.digest, repeat)


class NewPoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """A point that is added to a plan while it runs. It carries all that the plan may lack, such as its settings."""

    # A position in the plan's tasks.
    task: int
    site: str
    values: tuple[Any, ...]
    digest: str
    settings: RunSettings
    needs: tuple[Need, ...] = ()
    # The digest of each of its inputs.
    inputs: dict[str, str] = {}

    def possible_ids(self) -> list[str]:
        return [_run_id(self.digest, repeat) for repeat in range(1, self.settings.most_runs + 1)]

    def key(self) -> str:
        """Equal for points of one task and site with the same values, whatever their digests."""
        return msgspec.json.encode([self.task, self.site, self.values]).decode()


class Plan(msgspec.Struct, frozen=True):
    """All that a campaign is to run. It may grow by `add_point`, but what has a position in it keeps that position."""

    name: str
    seed: int = 0
    tasks: list[Task] = []
    run_settings: list[RunSettings] = msgspec.field(default_factory=list, name="policies")
    needs: list[Need] = []
    # A point comes after every point that it needs.
    points: list[Point] = []
    # The digest of each input's content, by its path.
    inputs: dict[str, str] = {}

    def settings_of(self, point: Point) -> RunSettings:
        return self.run_settings[point.run_settings]

    def params(self, point: Point) -> dict[str, Any]:
        names = self.tasks[point.task].names
        return {name: value for name, value in zip(names, point.values, strict=True) if value is not None}

    def param_hosts(self, point: Point) -> tuple[str, ...]:
        """The values of the point's host parameters."""
        task = self.tasks[point.task]
        hosts = [point.values[task.names.index(name)] for name in task.host_params]
        return tuple([str(host) for host in hosts if host is not None])

    def pinned_hosts(self, point: Point) -> tuple[str, ...]:
        """The hosts to which the point's runs must go, in the order of their ranks. Empty if any will do."""
        resources = self.run_settings[point.run_settings].resources
        if resources.hosts or not self.tasks[point.task].host_params:
            return resources.hosts
        return self.param_hosts(point)

    def resources_of(self, point: Point) -> Resources:
        """With the point's pinned hosts. Points that differ only in their host parameters share their settings."""
        resources = self.run_settings[point.run_settings].resources
        if resources.hosts or not self.tasks[point.task].host_params:
            return resources
        return msgspec.structs.replace(resources, hosts=self.pinned_hosts(point))

    def has_pinned_runs(self) -> bool:
        if any(task.host_params for task in self.tasks):
            return True
        return any(settings.resources.hosts for settings in self.run_settings)

    def revisions(self) -> Revisions:
        """Those of all tasks."""
        merged: Revisions = {}
        for task in self.tasks:
            for name, by_value in task.revisions.items():
                merged.setdefault(name, {}).update(by_value)
        return merged

    def revisions_of(self, point: Point) -> dict[str, Revision]:
        """By the names of their parameters."""
        task = self.tasks[point.task]
        found = {}
        for name, by_value in task.revisions.items():
            value = point.values[task.names.index(name)]
            if isinstance(value, str) and value in by_value:
                found[name] = by_value[value]
        return found

    def peer_key(self, point: Point) -> str | None:
        """Equal for points that differ only in their revisions. None for a point of a task that has none."""
        task = self.tasks[point.task]
        if not task.revisions:
            return None
        others = [value for name, value in zip(task.names, point.values, strict=True) if name not in task.revisions]
        return repr([point.task, point.site, others])

    def run_ids(self, point: Point) -> list[str]:
        """The runs that a point always has. With adaptive repeats, only the journal tells how many follow."""
        repeat = self.run_settings[point.run_settings].repeat
        if repeat == 1:
            return [point.run_id(1)]  # the same, but quicker for a million points
        return list(map(point.run_id, range(1, repeat + 1)))

    def possible_ids(self, point: Point) -> list[str]:
        """All the runs that a point can have, with those that adaptive repeats may add."""
        most_runs = self.run_settings[point.run_settings].most_runs
        return [point.run_id(repeat) for repeat in range(1, most_runs + 1)]

    def engines(self) -> dict[str, list[tuple[str, ...]]]:
        """The container engines that each site needs."""
        found: dict[str, list[tuple[str, ...]]] = {}
        if all(settings.engine is None for settings in self.run_settings):
            return found
        pairs = dict.fromkeys((point.site, point.run_settings) for point in self.points)
        pairs.update(dict.fromkeys(pair for task in self.tasks for pair in task.foreseen))
        for site, position in pairs:
            engine = self.run_settings[position].engine
            if engine is not None and engine not in found.setdefault(site, []):
                found[site].append(engine)
        return found

    def needed_ids(self, need: Need) -> Iterator[str]:
        for index in need.points:
            ids = self.run_ids(self.points[index])
            yield from ids[-1:] if need.winners else ids

    def needed_tasks(self) -> set[int]:
        """Those whose folders other runs read, or may come to read."""
        needed_later = {number for number, task in enumerate(self.tasks) if task.is_needed_later}
        return needed_later.union(need.task for need in self.needs)

    def can_add(self, new: NewPoint) -> bool:
        """Whether the point fits this plan. One from a damaged record may not."""
        tasks = range(len(self.tasks))
        if new.task not in tasks or len(new.values) != len(self.tasks[new.task].names):
            return False
        points = range(len(self.points))
        for need in new.needs:
            if need.task not in tasks or not need.points or any(index not in points for index in need.points):
                return False
        return True

    def add_point(self, new: NewPoint) -> int:
        """Returns the point's position."""
        settings = _position_of(new.settings, self.run_settings)
        needs = tuple(_position_of(need, self.needs) for need in new.needs)
        self.inputs.update(new.inputs)
        self.points.append(Point(new.task, new.site, new.values, new.digest, settings, needs))
        return len(self.points) - 1

    def change_settings(self, index: int, settings: RunSettings) -> None:
        """Give a point other run settings, as a search does when it makes the point a finalist."""
        position = _position_of(settings, self.run_settings)
        self.points[index] = msgspec.structs.replace(self.points[index], run_settings=position)

    def reset_to(self, earlier: "Plan") -> None:
        """Take back all that has been added since this copy was made. It is only for a plan that is not running."""
        self.run_settings[:] = earlier.run_settings
        self.needs[:] = earlier.needs
        self.points[:] = earlier.points
        self.inputs.clear()
        self.inputs.update(earlier.inputs)

    def copy(self) -> "Plan":
        """A plan that does not grow with this one."""
        return msgspec.structs.replace(
            self,
            tasks=list(self.tasks),
            run_settings=list(self.run_settings),
            needs=list(self.needs),
            points=list(self.points),
            inputs=dict(self.inputs),
        )


def _position_of(item: _Item, items: list[_Item]) -> int:
    """The item is appended if it is new."""
    if item not in items:
        items.append(item)
    return items.index(item)
