"""Which metrics a campaign has, with their units and directions."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from benchyard.errors import InputError, Place, unknown
from benchyard.model import monitors
from benchyard.model.plan import MEASURED, SERVICE_METRICS, Plan, RunSettings
from benchyard.model.search import Objective

_UNITS_WHERE_LOWER_IS_BETTER = ("J", "W")


@dataclass(frozen=True)
class MetricInfo:
    """Describes a metric, whether it is always measured, the campaign's own or a monitor's."""

    unit: str | None = None
    better: Literal["lower", "higher"] | None = None
    by: str | None = None  # for a table, the name of its rows' key, which then acts as a parameter

    @property
    def worse_sign(self) -> int:
        """1 if higher values are worse, and -1 if lower ones are. With no direction, higher counts as worse."""
        return -1 if self.better == "higher" else 1


def metric_infos_of(run_settings: RunSettings) -> dict[str, MetricInfo]:
    """The metrics that runs with these settings may have: what is always measured, their own, and their monitors'."""
    infos = {name: MetricInfo(unit, "lower") for name, unit in MEASURED.items()}
    if run_settings.service:
        infos |= {name: MetricInfo(unit, "lower") for name, unit in SERVICE_METRICS.items()}
    for metric in run_settings.rules.metrics:
        infos[metric.name] = MetricInfo(metric.unit, metric.better, metric.by)
    for name, unit in monitors.units(run_settings.monitors).items():
        infos[name] = MetricInfo(unit, "lower" if unit in _UNITS_WHERE_LOWER_IS_BETTER else None)
    return infos


def metric_infos(plan: Plan) -> dict[str, MetricInfo]:
    """The metrics that any run of the plan may have."""
    infos: dict[str, MetricInfo] = {}
    for run_settings in plan.run_settings:
        infos |= metric_infos_of(run_settings)
    return infos


def headline(run_settings: RunSettings) -> list[str]:
    """The metrics that are shown by default."""
    own = [metric.name for metric in run_settings.rules.metrics]
    return ["wall_s", *own, *monitors.headline(run_settings.monitors)]


def objectives(plan: Plan) -> list[Objective]:
    """What the plan's searches minimize or maximize."""
    return [objective for task in plan.tasks if task.search for objective in task.search.objectives]


def directed(plan: Plan) -> list[str]:
    """Those compared by default: a search's objectives, the campaign's own with a direction, energy and `wall_s`."""
    names = [objective.metric for objective in objectives(plan)]
    for run_settings in plan.run_settings:
        names += [metric.name for metric in run_settings.rules.metrics if metric.better]
    if "energy_j" in metric_infos(plan):
        names.append("energy_j")
    return list(dict.fromkeys([*names, "wall_s"]))


def check_metrics(plan: Plan, names: Collection[str]) -> None:
    """Raises InputError for a name after --metric that the plan does not have."""
    if not names:
        return
    known = metric_infos(plan)
    for name in names:
        if name not in known:
            raise InputError(unknown("metric", name, known), Place("--metric"))


def direction_word(metric: str, higher: bool) -> str:
    """The word for a higher or a lower value of this metric."""
    if metric == "wall_s":
        return "slower" if higher else "faster"
    return "higher" if higher else "lower"


@dataclass(frozen=True)
class Goal:
    """A metric with a direction: its own, the one that the user wrote after it, or else lower."""

    metric: str
    info: MetricInfo
    assumption: str = ""  # tells the user, if nothing gave the direction


def goal_of(plan: Plan, text: str, option: str) -> Goal:
    """Reads `NAME`, `NAME:lower` or `NAME:higher`."""
    name, colon, direction = (part.strip() for part in str(text).partition(":"))
    known = metric_infos(plan)
    if name not in known:
        raise InputError(unknown("metric", name, known), Place(option))
    if colon:
        if direction not in ("lower", "higher"):
            raise InputError(unknown("direction", direction, ("lower", "higher")), Place(option))
        return Goal(name, replace(known[name], better="lower" if direction == "lower" else "higher"))
    stated = {metric_infos_of(settings).get(name, MetricInfo()).better for settings in plan.run_settings} - {None}
    if not stated:
        stated = {objective.better for objective in objectives(plan) if objective.metric == name}
    if len(stated) > 1:
        advice = f"Write {name}:lower or {name}:higher."
        raise InputError(f"the tasks differ on which way {name} is better. {advice}", Place(option))
    assumption = f"{name} has no `better`, so lower is taken as better. If higher is, write {name}:higher."
    return Goal(name, replace(known[name], better=next(iter(stated), "lower")), "" if stated else assumption)
