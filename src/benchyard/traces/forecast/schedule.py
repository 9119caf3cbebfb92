"""How long the runs that are left would take, from the durations of those that were made."""

import bisect
import copy
import heapq
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchyard.agent.rules.capacity import Capacity, Share
from benchyard.campaign.sites import Site
from benchyard.control.needs import Needs
from benchyard.control.runs import Queue, Run
from benchyard.model.plan import Plan, Point, Resources
from benchyard.model.records import Ended
from benchyard.store.state import JournalState
from benchyard.text.units import counted
from benchyard.text.values import from_json, label

MAX_HOSTS = 100_000
_PLENTY = 1 << 60
_FITTING_PASSES = 10


class TimeEstimate(NamedTuple):
    """`busy` is the share of all slots' time that runs fill. `left_out` runs do not fit, or need one that does not."""

    hosts: int
    time_s: float
    busy: float
    left_out: int


def _length_s(outcome: Ended) -> float | None:
    """With a checkpoint, `wall_s` covers all attempts. Otherwise the other is longer, by the teardown."""
    wall_s = outcome.metrics.get("wall_s")
    held_s = outcome.ended - outcome.started if outcome.started and outcome.ended else 0
    return max(wall_s, held_s) if isinstance(wall_s, int | float) else None


def _mean_s(plan: Plan, journal_state: JournalState, point: Point) -> float | None:
    """Of the point's passed runs, or else of its failed ones."""
    results = [result for run_id in journal_state.run_ids(plan, point) if (result := journal_state.of(run_id).result)]
    for status in ("passed", "failed"):
        if lengths := [length for each in results if each.status == status and (length := _length_s(each))]:
            return statistics.fmean(lengths)
    return None


def _levels(plan: Plan, point: Point) -> dict[str, Any]:
    values = zip(plan.tasks[point.task].names, map(from_json, point.values), strict=True)
    return {"site": point.site, **dict(values)}


class _Model:
    """A task's durations as a product with a factor for each value of each parameter."""

    def __init__(self, measured: Sequence[tuple[Mapping[str, Any], float]]) -> None:
        self._centre = statistics.fmean(math.log(mean_s) for _, mean_s in measured)
        rests = [math.log(mean_s) - self._centre for _, mean_s in measured]
        groups: dict[tuple[str, Any], list[int]] = defaultdict(list)
        for at, (levels, _) in enumerate(measured):
            for level in levels.items():
                groups[level].append(at)
        self._effects = dict.fromkeys(groups, 0.0)
        self._numbers: dict[str, list[float]] = defaultdict(list)
        for name, value in sorted(level for level in groups if isinstance(level[1], int | float)):
            self._numbers[name].append(value)
        in_turn = sorted(groups, key=lambda level: level[0])
        for _, level in itertools.product(range(_FITTING_PASSES), in_turn):
            step = statistics.fmean(rests[at] for at in groups[level])
            self._effects[level] += step
            for at in groups[level]:
                rests[at] -= step

    def guess_s(self, levels: Mapping[str, Any]) -> float:
        return math.exp(self._centre + sum(itertools.starmap(self._effect, levels.items())))

    def is_beyond(self, levels: Mapping[str, Any]) -> bool:
        numbers = ((self._numbers.get(name), value) for name, value in levels.items() if isinstance(value, int | float))
        return any(known and not known[0] <= value <= known[-1] for known, value in numbers)

    def _effect(self, name: str, value: Any) -> float:
        """A new number is placed between its neighbours, and never beyond them."""
        known = self._numbers.get(name)
        if (name, value) in self._effects or not known or not isinstance(value, int | float):
            return self._effects.get((name, value), 0.0)
        at = bisect.bisect(known, value)
        low = known[max(0, at - 1)]
        high = known[min(at, len(known) - 1)]
        part = (value - low) / (high - low) if high > low else 0
        return math.log((1 - part) * math.exp(self._effects[name, low]) + part * math.exp(self._effects[name, high]))


@dataclass(eq=False)
class _Host:
    capacity: Capacity
    slots_taken: int = 0


class Forecast:
    """`runs` are those wanted, and `kept` those of them that are made. `earlier` is the definition that was last run.

    `is_possible` is false where nothing has been measured that bears on the runs that are left.
    """

    def __init__(
        self,
        plan: Plan,
        journal_state: JournalState,
        earlier: Plan | None,
        sites: Mapping[str, Site],
        runs: Sequence[Run],
        kept: Sequence[Run],
    ) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._sites = sites
        self._runs = runs
        self._kept = {run.id for run in kept}
        self._left = Counter(run.point for run in runs if run.id not in self._kept)
        self._lengths: dict[int, float] = {}
        self._bases = Counter[str]()
        self._unknown = Counter[str]()
        self._estimate_lengths(earlier)
        self.left = self._left.total()
        self.is_possible = bool(self._lengths)

    def _estimate_lengths(self, earlier: Plan | None) -> None:
        own = {
            point.digest: mean_s
            for point in self._plan.points
            if (mean_s := _mean_s(self._plan, self._journal_state, point))
        }
        measured: dict[str, dict[str, tuple[Mapping[str, Any], float]]] = defaultdict(dict)
        for plan in filter(None, (earlier, self._plan)):
            for point in plan.points:
                if mean_s := own.get(point.digest) or _mean_s(plan, self._journal_state, point):
                    measured[plan.tasks[point.task].name][self._key(plan, point)] = _levels(plan, point), mean_s
        models: dict[str, _Model] = {}
        for index, count in self._left.items():
            point = self._plan.points[index]
            task = self._plan.tasks[point.task].name
            levels = _levels(self._plan, point)
            if point.digest in own:
                self._lengths[index], basis = own[point.digest], "own"
            elif same := measured[task].get(self._key(self._plan, point)):
                self._lengths[index], basis = same[1], "earlier"
            elif measured[task]:
                model = models[task] = models.get(task) or _Model(list(measured[task].values()))
                self._lengths[index], basis = model.guess_s(levels), "beyond" if model.is_beyond(levels) else "others"
            else:
                self._unknown[task] += count
                continue
            self._bases[basis] += count

    @staticmethod
    def _key(plan: Plan, point: Point) -> str:
        return f"{point.site} {label(dict(sorted(plan.params(point).items())))}"

    @property
    def is_partial(self) -> bool:
        """Whether some runs count for nothing, so that an estimate is only a lower bound."""
        return bool(self._unknown)

    def notes(self) -> Iterator[str]:
        """What the estimates rest on."""
        sources = {
            "own": "Measured for {}: the mean of the same point's runs.",
            "earlier": "Guessed for {}: the same parameters' mean, from before the task changed.",
            "others": "Guessed for {}, from other points of the same task.",
            "beyond": "Guessed for {} with a value outside the measured range: taken to be like the nearest inside it.",
        }
        yield from (text.format(counted(self._bases[key], "run")) for key, text in sources.items() if self._bases[key])
        for task, count in self._unknown.items():
            yield f'Counted as no time: {counted(count, "run")} of "{task}", which has never been measured.'
        points = [self._plan.points[index] for index in self._left]
        sites = [self._sites[name] for name in dict.fromkeys(point.site for point in points)]
        for site in (site for site in sites if site.slots != 1):
            slots, cpus, *_ = self._size(site)
            known = "the CPUs, GPUs and memory of the largest that was used" if cpus < _PLENTY else "room for all"
            yield f"A host of {site.name} is taken to have {counted(slots, 'slot')}, and {known}."
        if len(sites) > 1:
            yield f"Each of the {len(sites)} sites is taken to have that many hosts."
        queued = any(site.provider not in ("local", "ssh") for site in sites)
        yield f"Not counted: {'waiting in the queue, ' * queued}copying, setup, retries and benchyard's own work."

    def _size(self, site: Site) -> tuple[int, int, int, int]:
        """Slots, CPUs, GPUs and memory. A host with one slot is taken to suit whatever asks for it."""
        used = {
            host
            for point in self._plan.points
            if point.site == site.name and site.slots != 1
            for run_id in self._plan.run_ids(point)
            if (last := self._journal_state.of(run_id).last)
            for host in last.hosts
        }
        facts = [
            found for host, found in self._journal_state.hosts.items() if site.slots != 1 and (host in used or not used)
        ]
        if not (sizes := [(each["cpus"], each) for each in facts if each.get("cpus")]):
            return site.slots or 1, _PLENTY, _PLENTY, _PLENTY
        cpus, largest = max(sizes, key=lambda size: size[0])
        gpus = len(largest.get("gpus", ()) if site.gpus is None else site.gpus)
        return site.slots or cpus, cpus, gpus, largest.get("memory_bytes") or _PLENTY

    def on(self, hosts: int) -> TimeEstimate:
        """Runs are taken in the controller's own order, and the next waits until it has room."""
        plan = self._plan
        queue = Queue(self._plan)
        needs = Needs(self._plan)
        sizes = {name: self._size(self._sites[name]) for name in {plan.points[index].site for index in self._left}}
        roomy = {name: {_Host(Capacity(*size)): None for _ in range(hosts)} for name, size in sizes.items()}
        runs = [copy.copy(run) for run in self._runs]
        for run in runs:
            needs.enrol(run)
        ready = [run for run in runs if not run.waits]
        under_way: list[tuple[float, str, Run, list[_Host]]] = []
        warm: set[tuple[int, frozenset[_Host]]] = set()
        now_s = 0.0
        filled_s = 0.0
        left_out = 0
        while True:
            while ready:
                run = ready.pop()
                point = plan.points[run.point]
                result = self._journal_state.of(run.id).result
                if run.id in self._kept and result:
                    run.state = result.status
                elif needs.blocker(run) or not _can_fit(self._resources(run), hosts, sizes[point.site]):
                    run.state = "skipped"
                    left_out = left_out + 1
                else:
                    queue.push(run)
                    continue
                ready += needs.settle(run, 0)
            while started := next(self._with_room(queue, roomy, hosts), None):
                run, taken = started
                point = plan.points[run.point]
                spot = (run.point, frozenset(taken))
                length_s = self._lengths.get(run.point, 0) * (1 + plan.settings_of(point).warmup * (spot not in warm))
                warm.add(spot)
                queue.pop(run)
                self._move(run, taken, queue, roomy[point.site], 1)
                filled_s += length_s * sum(_share(host, self._resources(run))[0] for host in taken)
                heapq.heappush(under_way, (now_s + length_s, run.id, run, taken))
            if not under_way:
                all_s = now_s * hosts * sum(size[0] for size in sizes.values())
                return TimeEstimate(hosts, now_s, filled_s / all_s if all_s else 0.0, left_out)
            now_s, _, run, taken = heapq.heappop(under_way)
            self._move(run, taken, queue, roomy[plan.points[run.point].site], -1)
            run.state = "passed"
            ready += needs.settle(run, 0)

    def _resources(self, run: Run) -> Resources:
        return self._plan.settings_of(self._plan.points[run.point]).resources

    def _with_room(
        self, queue: Queue, roomy: Mapping[str, dict[_Host, None]], hosts: int
    ) -> Iterator[tuple[Run, list[_Host]]]:
        for run in queue.heads():
            resources = self._resources(run)
            free = roomy[self._plan.points[run.point].site]
            fitting = (host for host in free if host.capacity.fits(_share(host, resources)))
            wanted = resources.nodes or hosts
            if len(free) >= wanted and len(taken := list(itertools.islice(fitting, wanted))) == wanted:
                yield run, taken

    def _move(self, run: Run, hosts: Sequence[_Host], queue: Queue, roomy: dict[_Host, None], sign: int) -> None:
        """A run comes to these hosts, or leaves them. They go to the back, which spreads runs over all hosts."""
        queue.under_way[self._plan.points[run.point].task] += sign
        for host in hosts:
            share = _share(host, self._resources(run))
            if sign > 0:
                host.capacity.take(share)
            else:
                host.capacity.give_back(share)
            host.slots_taken += sign * share[0]
            roomy.pop(host, None)
            if host.slots_taken < host.capacity.slots:
                roomy[host] = None


def _share(host: _Host, resources: Resources) -> Share:
    return host.capacity.share(resources.cpus, resources.gpus, resources.memory_bytes, resources.exclusive)


def _can_fit(resources: Resources, hosts: int, size: tuple[int, int, int, int]) -> bool:
    return resources.nodes <= hosts and not Capacity(*size).shortage(
        resources.cpus, resources.gpus, resources.memory_bytes
    )
