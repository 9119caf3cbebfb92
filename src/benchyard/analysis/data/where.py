"""x"""

from collections.abc import Mapping
from typing import Any

from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import Plan
from benchyard.text.values import from_json, spell


class Where:
    """An expression over `task`, `site` and parameters. What lacks one of its names does not satisfy it."""

    def __init__(self, plan: Plan, source: str, option: str = "--where") -> None:
        from benchyard.text.expressions import Expression

        if not isinstance(source, str):
            raise InputError('expected an expression as text, as in "n > 1".', Place(option))
        self._plan = plan
        self._expression = Expression(source, Place(option))
        self.names = frozenset("site" if name == "site.name" else name for name in self._expression.names)
        self._expression.check_names({*dimension_names(plan), "site.name"})
        self._names_of = {task.name: task.names for task in plan.tasks}

    def __call__(self, task: str, site: str, params: Mapping[str, Any]) -> bool:
        scope = dict.fromkeys(self._names_of.get(task, ())) | {name: from_json(v) for name, v in params.items()}
        scope |= {"task": task, "site": site, "site.name": site}
        return self.names <= scope.keys() and bool(self._expression.evaluate(scope))

    def unmet(self) -> InputError:
        """For when no point satisfies it. It lists the values that its names do have."""
        plan = self._plan
        found = {name: dict[str, None]() for name in sorted(self.names)}
        for point in plan.points:
            values = {"task": plan.tasks[point.task].name, "site": point.site, **plan.params(point)}
            for name in found.keys() & values.keys():
                found[name][spell(values[name])] = None
        hints = [f"{name} is one of: {shorten(', '.join(values), 200)}" for name, values in found.items() if values]
        advice = "; ".join(hints) or "Check its values against `benchyard summary`"
        return InputError(f"no point satisfies it. {advice}.", self._expression.place)


def dimension_names(plan: Plan) -> list[str]:
    """The names by which groups can differ."""
    keys = [metric.by for run_settings in plan.run_settings for metric in run_settings.rules.metrics if metric.by]
    return list(dict.fromkeys(["task", "site", *(name for task in plan.tasks for name in task.names), *keys]))
