"""x"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from benchyard.errors import InputError, Place, unknown
from benchyard.model import monitors
from benchyard.model.plan import MEASURED, Plan, RunSettings

_LOWER_IS_BETTER = ("J", "W")


@dataclass(frozen=True)
class MetricInfo:
    """What a metric is. One that is a table has a value for each value of `by`, which then acts as a parameter."""

    unit: str | None = None
    better: Literal["lower", "higher"] | None = None
    by: str | None = None


def metric_infos_of(run_settings: RunSettings) -> dict[str, MetricInfo]:
    """The metrics that the runs of one policy may have: what is always measured, their own, and their monitors'."""
    return {
        **{name: MetricInfo(unit, "lower") for name, unit in MEASURED.items()},
        **{metric.name: MetricInfo(metric.unit, metric.better, metric.by) for metric in run_settings.rules.metrics},
        **{
            name: MetricInfo(unit, "lower" if unit in _LOWER_IS_BETTER else None)
            for name, unit in monitors.units(run_settings.monitors).items()
        },
    }


def metric_infos(plan: Plan) -> dict[str, MetricInfo]:
    return {name: kind for run_settings in plan.run_settings for name, kind in metric_infos_of(run_settings).items()}


def headline(run_settings: RunSettings) -> list[str]:
    """The metrics worth showing unasked."""
    return [
        "wall_s",
        *(metric.name for metric in run_settings.rules.metrics),
        *monitors.headline(run_settings.monitors),
    ]


def directed(plan: Plan) -> list[str]:
    """The metrics to compare unasked: the campaign's own that have a direction, its energy, and `wall_s`."""
    names = [
        metric.name for run_settings in plan.run_settings for metric in run_settings.rules.metrics if metric.better
    ]
    if "energy_j" in metric_infos(plan):
        names.append("energy_j")
    return list(dict.fromkeys([*names, "wall_s"]))


def check_metrics(plan: Plan, names: Collection[str], option: str = "--metric") -> None:
    known = metric_infos(plan) if names else {}
    for name in names:
        if name not in known:
            raise InputError(unknown("metric", name, known), Place(option))


def direction_word(metric: str, higher: bool) -> str:
    return (("faster", "slower") if metric == "wall_s" else ("lower", "higher"))[higher]
