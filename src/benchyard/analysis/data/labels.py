"""Short names for runs, points and groups of samples, which tell them from their neighbours."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from benchyard.model.plan import Plan, Point
from benchyard.text.values import label, spell

if TYPE_CHECKING:
    from benchyard.analysis.data.samples import SampleGroup


def timestamp(seconds: float) -> str:
    """Seconds since 1970 in ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def title(plan: Plan, point: Point, repeat: int | None = None, params: Mapping[str, Any] | None = None) -> str:
    """A run in a few words, such as `build opt=O2 #1`; or, with no `repeat`, a point. `params` replace its own."""
    values = label(plan.params(point) if params is None else params)
    words = []
    if len(plan.tasks) > 1 or not values:
        words.append(plan.tasks[point.task].name)
    words.append(values)
    if repeat is not None:
        words.append(f"#{repeat}" if repeat > 0 else "warm-up")
    if point.site not in ("local", *point.values):
        words.append(f"on {point.site}")
    return " ".join(filter(None, words))


def coordinates(group: "SampleGroup") -> dict[str, Any]:
    """The group's task, site and parameters."""
    return {"task": group.task, "site": group.site, **group.params}


def group_name(group: "SampleGroup", names: Collection[str]) -> str:
    """The group's coordinates with these names, such as `tool=xz level=9`."""
    return label({name: value for name, value in coordinates(group).items() if name in names})


def varying_names(groups: Sequence["SampleGroup"]) -> list[str]:
    """The names of the coordinates that tell these groups apart."""
    rows = [coordinates(group) for group in groups]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [spell(row.get(name)) for row in rows] for name in names}
    varying = [name for name in names if len(set(columns[name])) > 1]
    if "site" in varying and site_is_redundant(columns):
        varying.remove("site")
    return varying


def site_is_redundant(columns: Mapping[str, Sequence[str | None]]) -> bool:
    """Whether a column of sites would add nothing: there is one, or a parameter names it, as in `site: ${{ name }}`."""
    sites = columns.get("site", ())
    return len(set(sites)) < 2 or any(texts == sites for name, texts in columns.items() if name != "site")
