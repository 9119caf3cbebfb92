"""Choosing points by an expression, as --where and --baseline do."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchyard.analysis.data.metric_info import metric_infos
from benchyard.analysis.data.samples import SampleGroup, values_by_row
from benchyard.analysis.stats.summary import median
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import Plan
from benchyard.model.records import Ended
from benchyard.text.values import from_json, read, spell, to_json


class Where:
    """Tests points by an expression over `task`, `site` and parameters. One that lacks a name does not satisfy it.

    With `sees_metrics`, a metric's name stands for the median of the point's passed runs.
    """

    def __init__(self, plan: Plan, source: str, option: str = "--where", *, sees_metrics: bool = False) -> None:
        from benchyard.text.expressions import Expression

        if not isinstance(source, str):
            raise InputError('expected an expression as text, as in "n > 1".', Place(option))
        self._plan = plan
        self._expression = Expression(source, Place(option))
        self._names_by_task = {task.name: task.names for task in plan.tasks}
        # The names that the expression reads.
        self.names = frozenset("site" if name == "site.name" else name for name in self._expression.names)
        dimensions = dimension_names(plan)
        infos = metric_infos(plan)
        # Those of them that are metrics.
        self.metrics = {name: infos[name] for name in sorted(self.names) if name in infos and name not in dimensions}
        if self.metrics and not sees_metrics:
            advice = "Here points are chosen only by their parameters, task and site."
            raise InputError(f"{next(iter(self.metrics))} is a metric. {advice}", Place(option))
        self._expression.check_names({*dimensions, "site.name", *(infos if sees_metrics else ())})
        # The medians of the runs that were last asked about, as a point's groups come one after another.
        self._last_runs: Sequence[Ended] | None = None
        self._medians: dict[tuple[str, str | None], float] = {}

    @property
    def picks_rows(self) -> bool:
        """Whether it can hold for some rows of a point's table, and not for others."""
        row_keys = {info.by for info in metric_infos(self._plan).values()}
        return not row_keys.isdisjoint(self.names) or any(info.by for info in self.metrics.values())

    def holds_at(self, task: str, site: str, params: Mapping[str, Any]) -> bool:
        scope = dict.fromkeys(self._names_by_task.get(task, ()))
        scope |= {name: from_json(value) for name, value in params.items()}
        scope |= {"task": task, "site": site, "site.name": site}
        return self.names <= scope.keys() and bool(self._expression.evaluate(scope))

    def holds_for(self, group: SampleGroup) -> bool:
        params = group.params | self._medians_at(group) if self.metrics else group.params
        return self.holds_at(group.task, group.site, params)

    def _medians_at(self, group: SampleGroup) -> dict[str, float]:
        """Of the metrics that have a value at the group's point. That of a table is from the group's own row."""
        if group.passed is not self._last_runs:
            self._last_runs = group.passed
            self._medians = {}
            for name in self.metrics:
                for row_key, values in values_by_row(name, group.passed).items():
                    row = None if row_key is None else repr(to_json(read(row_key)))
                    self._medians[name, row] = median(values).value
        found = {}
        for name, info in self.metrics.items():
            row = repr(group.params.get(info.by)) if info.by else None
            if (name, row) in self._medians:
                found[name] = self._medians[name, row]
        return found

    def no_match_error(self) -> InputError:
        """The error for when no point satisfies the expression. It lists the values that its names do have."""
        plan = self._plan
        seen = {name: dict[str, None]() for name in sorted(self.names)}
        for point in plan.points:
            values = {"task": plan.tasks[point.task].name, "site": point.site, **plan.params(point)}
            for name in seen.keys() & values.keys():
                seen[name][spell(values[name])] = None
        hints = [f"{name} is one of: {shorten(', '.join(texts), 200)}" for name, texts in seen.items() if texts]
        hints += [
            f"{name} is the median of a point's passed runs, in {info.unit or 'its own unit'}"
            for name, info in self.metrics.items()
        ]
        advice = "; ".join(hints) or "Check its values against `benchyard summary`"
        return InputError(f"no point satisfies it. {advice}.", self._expression.place)


def point_names(plan: Plan) -> list[str]:
    """The names by which points can differ."""
    return ["task", "site", *(name for task in plan.tasks for name in task.names)]


def dimension_names(plan: Plan) -> list[str]:
    """The names by which groups of samples can differ: those of points, and the keys of tables."""
    names = point_names(plan)
    for run_settings in plan.run_settings:
        names += [metric.by for metric in run_settings.rules.metrics if metric.by]
    return list(dict.fromkeys(names))
