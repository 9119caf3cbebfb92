"""Choosing points by an expression, as --where and --baseline do."""

from collections.abc import Mapping
from typing import Any

from benchyard.analysis.data.samples import SampleGroup
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import Plan
from benchyard.text.values import from_json, spell


class Where:
    """Tests points by an expression over `task`, `site` and parameters. One that lacks a name does not satisfy it."""

    def __init__(self, plan: Plan, source: str, option: str = "--where") -> None:
        from benchyard.text.expressions import Expression

        if not isinstance(source, str):
            raise InputError('expected an expression as text, as in "n > 1".', Place(option))
        self._plan = plan
        self._expression = Expression(source, Place(option))
        self._expression.check_names({*dimension_names(plan), "site.name"})
        self._names_by_task = {task.name: task.names for task in plan.tasks}
        # The names that the expression reads.
        self.names = frozenset("site" if name == "site.name" else name for name in self._expression.names)

    def holds_at(self, task: str, site: str, params: Mapping[str, Any]) -> bool:
        scope = dict.fromkeys(self._names_by_task.get(task, ()))
        scope |= {name: from_json(value) for name, value in params.items()}
        scope |= {"task": task, "site": site, "site.name": site}
        return self.names <= scope.keys() and bool(self._expression.evaluate(scope))

    def holds_for(self, group: SampleGroup) -> bool:
        return self.holds_at(group.task, group.site, group.params)

    def no_match_error(self) -> InputError:
        """The error for when no point satisfies the expression. It lists the values that its names do have."""
        plan = self._plan
        seen = {name: dict[str, None]() for name in sorted(self.names)}
        for point in plan.points:
            values = {"task": plan.tasks[point.task].name, "site": point.site, **plan.params(point)}
            for name in seen.keys() & values.keys():
                seen[name][spell(values[name])] = None
        hints = [f"{name} is one of: {shorten(', '.join(texts), 200)}" for name, texts in seen.items() if texts]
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
