"""x"""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from benchyard.analysis.data.samples import SampleGroup
from benchyard.model.plan import Plan, Point
from benchyard.text.values import label, spell


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def title(plan: Plan, point: Point, repeat: int | None = None, params: Mapping[str, Any] | None = None) -> str:
    """A run in a few words, such as `build opt=O2 #1`; or, with no `repeat`, a point. `params` replace its own."""
    values = label(plan.params(point) if params is None else params)
    task = plan.tasks[point.task].name if len(plan.tasks) > 1 or not values else ""
    number = "" if repeat is None else f"#{repeat}" if repeat > 0 else "warm-up"
    return " ".join(
        filter(None, [task, values, number, f"on {point.site}" * (point.site not in ("local", *point.values))])
    )


def site_is_redundant(columns: Mapping[str, Sequence[str | None]]) -> bool:
    """Whether a column of sites would add nothing: there is one, or a parameter names it, as in `site: ${{ name }}`."""
    sites = columns.get("site", ())
    return len(set(sites)) < 2 or any(texts == sites for name, texts in columns.items() if name != "site")


def coordinates(group: SampleGroup) -> dict[str, Any]:
    return {"task": group.task, "site": group.site, **group.params}


def group_name(group: SampleGroup, names: Collection[str]) -> str:
    return label({name: value for name, value in coordinates(group).items() if name in names})


def varying_names(groups: Sequence[SampleGroup]) -> list[str]:
    places = [coordinates(group) for group in groups]
    names = dict.fromkeys(name for values in places for name in values)
    columns = {name: [spell(values.get(name)) for values in places] for name in names}
    return [
        name for name in names if (not site_is_redundant(columns) if name == "site" else len(set(columns[name])) > 1)
    ]
