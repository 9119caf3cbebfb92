"""The plan: what the planner hands to the controller, and what a results folder keeps of a definition."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, Literal

import msgspec

RESULTS_MARKER = "benchyard.json"
ROW_FIELDS = (
    *("id", "task", "site", "params", "repeat", "status", "cause", "message"),
    *("exit_code", "attempts", "hosts", "dir", "started", "metrics", "warnings"),
)
TIMES = ("wall_s", "user_s", "sys_s")
MEASURED = {"wall_s": "s", "user_s": "s", "sys_s": "s", "max_rss_bytes": "B"}


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()


class Metric(msgspec.Struct, frozen=True, omit_defaults=True):
    """With `by` it is a table: a run's value maps the text of each row's key to a number."""

    name: str
    regex: str | None = None
    json: str | None = None
    expr: str | None = None
    file: str | None = None
    take: Literal["last", "first", "all", "sum", "mean", "min", "max"] = "last"
    unit: str | None = None
    better: Literal["lower", "higher"] | None = None
    optional: bool = False
    by: str | None = None
    within: str | None = None
    column: str | None = None
    parser: str | None = None
    decimal: Literal["point", "comma"] | None = None


class Rules(msgspec.Struct, frozen=True, omit_defaults=True):
    """How output becomes a verdict and metrics. `values` holds the vars that metric expressions read."""

    pass_patterns: tuple[str, ...] = ()
    fail_patterns: tuple[str, ...] = ()
    metrics: tuple[Metric, ...] = ()
    values: dict[str, Any] = {}

    def version(self) -> str:
        return digest(msgspec.json.encode(self, order="deterministic"))


class Container(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a pod needs to know of a task's `container`. Each mount is a source, a target, and whether read-only."""

    image: str | None = None
    mounts: tuple[tuple[str, str, bool], ...] = ()
    shm_bytes: int = 0


class Resources(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run takes of each of its hosts. Zero is "not asked for", and for `nodes` it is "all".

    `ranks` is the total. It and what follows it matter only to a scheduler.
    """

    nodes: int = 1
    cpus: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    exclusive: bool = False
    ranks: int = 0
    licences: tuple[tuple[str, int], ...] = ()
    queue: str | None = None
    account: str | None = None
    walltime_s: float | None = None
    options: tuple[str, ...] = ()
    container: Container | None = None


class Monitor(msgspec.Struct, frozen=True, omit_defaults=True):
    """One with `run` is the user's own. `sources`, `api` and `metric` are for power."""

    name: str
    every_s: float | None = None
    run: str | tuple[str, ...] | None = None
    regex: str | None = None
    unit: str | None = None
    sources: tuple[str, ...] = ()
    api: str | None = None
    metric: str | None = None


class Adaptive(msgspec.Struct, frozen=True, omit_defaults=True):
    """Repeats go on, up to `max`, until half the interval of `metric` is at most this share of its median."""

    max: int
    precision: float
    metric: str = "wall_s"


class RunSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """What many points have in common. `engine` is None with no container, and empty for the host's default.

    With `adaptive`, `repeat` is the fewest runs. With `per_rank` each rank has logs of its own, else each host.
    """

    repeat: int = 1
    warmup: int = 0
    retries: int = 0
    checkpoint: bool = False
    resources: Resources = msgspec.field(default=Resources(), name="demand")
    rules: Rules = msgspec.field(default_factory=Rules)
    inputs: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    engine: tuple[str, ...] | None = None
    monitors: tuple[Monitor, ...] = ()
    tune: dict[str, Any] = {}
    adaptive: Adaptive | None = None
    per_rank: bool = False
    longest_s: float = 0.0  # how long a run may hold its hosts, with all its steps; 0 where it has no `timeout`

    @property
    def most_runs(self) -> int:
        return self.adaptive.max if self.adaptive else self.repeat


class Task(msgspec.Struct, frozen=True, omit_defaults=True):
    """`settings` has a digest per key, to tell the user what changed."""

    name: str
    names: tuple[str, ...] = ()
    weight: int | None = None
    settings: dict[str, str] = {}
    # The parameters from which a var, a command or an override computes something, such as the size of the work.
    computes_from: tuple[str, ...] = ()


class Need(msgspec.Struct, frozen=True, omit_defaults=True):
    """The points of one task that a point waits for. With `any`, one passed run is enough."""

    task: int
    points: tuple[int, ...]
    any: bool = False


class Point(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The integers are positions in the plan's lists. `values` follows the task's `names`."""

    task: int
    site: str
    values: tuple[Any, ...]
    digest: str
    run_settings: int
    needs: tuple[int, ...] = ()

    def run_id(self, repeat: int) -> str:
        return digest(f"{self.digest}:{repeat}".encode())


class Plan(msgspec.Struct, frozen=True):
    """A point comes after every point that it needs. `inputs` maps paths to digests of their content."""

    name: str
    seed: int = 0
    tasks: list[Task] = []
    run_settings: list[RunSettings] = msgspec.field(default_factory=list, name="policies")
    needs: list[Need] = []
    points: list[Point] = []
    inputs: dict[str, str] = {}

    def settings_of(self, point: Point) -> RunSettings:
        return self.run_settings[point.run_settings]

    def params(self, point: Point) -> dict[str, Any]:
        names = self.tasks[point.task].names
        return {name: value for name, value in zip(names, point.values, strict=True) if value is not None}

    def run_ids(self, point: Point) -> list[str]:
        """The runs that a point always has. With adaptive repeats, only the journal tells how many follow."""
        repeat = self.run_settings[point.run_settings].repeat
        return [point.run_id(1)] if repeat == 1 else list(map(point.run_id, range(1, repeat + 1)))

    def possible_ids(self, point: Point) -> list[str]:
        return [point.run_id(repeat + 1) for repeat in range(self.run_settings[point.run_settings].most_runs)]

    def engines(self) -> dict[str, list[tuple[str, ...]]]:
        """The container engines that each site needs."""
        found: dict[str, list[tuple[str, ...]]] = {}
        points = self.points if any(run_settings.engine is not None for run_settings in self.run_settings) else ()
        for site, run_settings in dict.fromkeys((point.site, point.run_settings) for point in points):
            engine = self.run_settings[run_settings].engine
            if engine is not None and engine not in found.setdefault(site, []):
                found[site].append(engine)
        return found

    def needed_ids(self, need: Need) -> Iterator[str]:
        for index in need.points:
            yield from self.run_ids(self.points[index])
