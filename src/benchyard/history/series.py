"""A series is one metric of one point over its entries. A `History` has all the series that were asked for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from benchyard.analysis.changes.detector import detect
from benchyard.analysis.changes.findings import ChangeFindings, LevelChange
from benchyard.analysis.data import grouping
from benchyard.analysis.data.labels import site_is_redundant
from benchyard.analysis.data.metric_info import MetricInfo, check_metrics, directed, metric_infos_of
from benchyard.analysis.data.samples import SampleGroup, groups_of_point
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.data.where import Where, dimension_names
from benchyard.analysis.stats.summary import Median, median
from benchyard.errors import InputError, Place, unknown
from benchyard.history.entries import HistoryEntry, ParameterEntries, SnapshotEntries, point_key
from benchyard.history.timeline import Timeline
from benchyard.model.plan import MEASURED, Point
from benchyard.store.folder import Folder
from benchyard.text.values import label, spell

# This many runs, all beyond those of the value before, show that a value is no outlier.
_FEWEST_RUNS_TO_TRUST = 3


@dataclass(eq=False)
class MetricSeries:
    """One metric of one point, or of one row of its table, over some entries."""

    task: str
    site: str
    params: dict[str, Any]
    """Without the parameter that the series goes along."""
    metric: str
    info: MetricInfo
    entries: list[HistoryEntry]
    medians: list[Median | None]
    """Of each entry's passed runs. None is a gap."""
    has_bounds: bool = False
    """Whether some values are only bounds."""
    name: str = ""
    """What tells it from the other series, such as `size=10 wall_s`."""

    @cached_property
    def findings(self) -> ChangeFindings:
        values = [middle.value if middle else None for middle in self.medians]
        return detect(values, trust_last=self._is_last_trusted())

    @property
    def measured(self) -> list[int]:
        """The indexes of the entries that have a value."""
        return [index for index, middle in enumerate(self.medians) if middle]

    def value_at(self, index: int) -> float:
        middle = self.medians[index]
        assert middle
        return middle.value

    def verdict(self, change: LevelChange) -> Literal["worse", "better", "changed"]:
        if not self.info.better:
            return "changed"
        return "worse" if change.is_rise == (self.info.better == "lower") else "better"

    def row(self, change: LevelChange) -> Row:
        """A change, as `benchyard history --format json` gives it."""
        ratio = change.ratio
        return {
            "task": self.task,
            "site": self.site,
            "params": self.params,
            "metric": self.metric,
            "at": self.entries[change.index].at,
            "ratio": ratio.value if ratio else None,
            "ratio_low": ratio.low if ratio else None,
            "ratio_high": ratio.high if ratio else None,
            "verdict": self.verdict(change),
        }

    def _is_last_trusted(self) -> bool:
        """Whether the last value's runs were interleaved with those of the one before, and all differ from them.

        A bad night cannot explain that. The runs of a snapshot share their night, so this never holds for them.
        """
        ends = [(entry, middle) for entry, middle in zip(self.entries, self.medians, strict=True) if middle][-2:]
        if len(ends) < 2:
            return False
        (earlier_entry, earlier), (last_entry, last) = ends
        if earlier_entry.opened is not last_entry.opened or last.runs < _FEWEST_RUNS_TO_TRUST:
            return False
        return last.low > earlier.high or last.high < earlier.low


@dataclass(frozen=True)
class History:
    """The series that were asked for."""

    name: str
    """The campaign's."""
    series: list[MetricSeries]
    over: str | None
    """The parameter that they go along. None if they go over snapshots."""
    lost_plans: int = 0
    """How many earlier definitions could not be read."""

    @property
    def entry_noun(self) -> str:
        return "snapshot" if self.over is None else "value"


def read_history(
    folder: Folder,
    timeline: Timeline,
    metrics: Sequence[str],
    where: str | None,
    over: str | None,
    points: Sequence[Point] | None = None,
) -> History:
    """The series of the current definition's points, or of those `points` of it."""
    plan = folder.plan(timeline)
    check_metrics(plan, metrics)
    names = [name for name in dimension_names(plan) if name not in ("task", "site")]
    if over is not None and over not in names:
        raise InputError(unknown("parameter", over, names), Place("--over"))
    condition = None if where is None else Where(plan, where)
    view = grouping.narrowed(ResultsView(folder.path, plan, timeline, points or plan.points), condition)

    builder = _SeriesBuilder(view, metrics, condition)
    if over is None:
        snapshots = SnapshotEntries(folder, view, timeline)
        series = [found for point in view.points for found in builder.over_snapshots(point, snapshots.of(point))]
        lost_plans = snapshots.lost_plans
    else:
        series = list(builder.along(over, ParameterEntries(view, timeline, over)))
        lost_plans = 0
    if not (condition and "task" in condition.names):
        series = _without_builds(view, series)
    if not series:
        raise InputError(f"no run in {folder.path} has passed with a value to follow. See `benchyard status`.")
    _name(series)
    return History(plan.name, series, over, lost_plans)


@dataclass
class _SampleGrid:
    """Collects the samples of one point's series, or of those points that differ only in the parameter `over`."""

    over: str | None
    entries: list[HistoryEntry] = field(default_factory=list)
    # By what tells series apart, and then by the index of the entry.
    groups: dict[str, dict[int, SampleGroup]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, index: int, groups: Iterable[SampleGroup]) -> None:
        for group in groups:
            self.groups[repr([group.metric, self._params(group)])][index] = group

    def series(self) -> Iterator[MetricSeries]:
        for by_index in self.groups.values():
            medians: list[Median | None] = [None] * len(self.entries)
            for index, group in by_index.items():
                medians[index] = median(group.values)
            has_bounds = any(group.bound for group in by_index.values())
            last = by_index[max(by_index)]
            yield MetricSeries(
                last.task, last.site, self._params(last), last.metric, last.info, self.entries, medians, has_bounds
            )

    def _params(self, group: SampleGroup) -> dict[str, Any]:
        return {name: value for name, value in group.params.items() if name != self.over}


class _SeriesBuilder:
    """Makes series of the metrics and the rows that --metric and --where ask for."""

    def __init__(self, view: ResultsView, metrics: Sequence[str], condition: Where | None) -> None:
        self._view = view
        self._condition = condition
        wanted = metrics or directed(view.plan)
        self._infos = []
        for run_settings in view.plan.run_settings:
            known = metric_infos_of(run_settings)
            self._infos.append({name: known[name] for name in wanted if name in known})

    def over_snapshots(self, point: Point, entries: list[HistoryEntry]) -> Iterator[MetricSeries]:
        table = _SampleGrid(None, entries)
        for index, entry in enumerate(entries):
            table.add(index, self._groups(point, entry))
        return table.series()

    def along(self, name: str, entries: ParameterEntries) -> Iterator[MetricSeries]:
        plan = self._view.plan
        tables = defaultdict[str, _SampleGrid](lambda: _SampleGrid(name))
        for point in self._view.points:
            table = tables[point_key(plan, point, without=name)]
            own_value = plan.params(point).get(name)
            entry = entries.entry(point, own_value)
            if own_value is not None:
                table.add(len(table.entries), self._groups(point, entry))
                table.entries.append(entry)
                continue
            # Here the name can only be the key of a table, each of whose rows is then an entry.
            indexes: dict[str, int] = {}
            for group in self._groups(point, entry):
                if group.info.by == name:
                    key = group.params[name]
                    if spell(key) not in indexes:
                        indexes[spell(key)] = len(table.entries)
                        table.entries.append(entries.entry(point, key))
                    table.add(indexes[spell(key)], [group])
        for table in tables.values():
            yield from table.series()

    def _groups(self, point: Point, entry: HistoryEntry) -> Iterator[SampleGroup]:
        plan = self._view.plan
        outcomes = entry.outcomes()
        settings = plan.settings_of(point)
        if plan.tasks[point.task].search and not settings.final_runs:
            outcomes = outcomes[: settings.repeat]  # any others are from when it was a finalist
        for group in groups_of_point(plan, point, outcomes, self._infos[point.run_settings]):
            if group.samples and (not self._condition or self._condition.holds_for(group)):
                yield group


def _without_builds(view: ResultsView, series: list[MetricSeries]) -> list[MetricSeries]:
    """Leaves out the time and memory of a task that runs once for others, unless there is nothing else."""
    plan = view.plan
    needed = {need.task for need in plan.needs}
    builds = set()
    for point in view.points:
        if point.task in needed and plan.settings_of(point).most_runs == 1:
            builds.add(plan.tasks[point.task].name)
    return [one for one in series if one.task not in builds or one.metric not in MEASURED] or series


def _name(series: Sequence[MetricSeries]) -> None:
    rows = [{"task": one.task, "site": one.site, **one.params} for one in series]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [spell(row.get(name)) for row in rows] for name in names}
    varying = {name for name, texts in columns.items() if len(set(texts)) > 1}
    if site_is_redundant(columns):
        varying.discard("site")
    for one, row in zip(series, rows, strict=True):
        one.name = f"{label({name: value for name, value in row.items() if name in varying})} {one.metric}".lstrip()
