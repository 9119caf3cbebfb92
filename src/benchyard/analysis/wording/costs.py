"""What jobs have cost, in words."""

from decimal import Decimal

from benchyard.store.charges import Hours, SiteCost
from benchyard.text.units import counted

_QUALIFIERS = {"scheduler": "", "estimate": "about ", "lower_bound": "at least "}
_LEAST_HOURS = 1e-6  # a few milliseconds, as for a job that was seen in the moment of its start


def figure(hours: float) -> str:
    """With three digits, or as a whole number if that has more. It never has an exponent."""
    if hours >= 100:
        return f"{hours:,.0f}"
    if hours < _LEAST_HOURS:
        return "0"
    return format(Decimal(f"{hours:.3g}"), "f")


def qualified(hours: Hours) -> str:
    """Such as `about 1.25`."""
    return "unknown" if hours.value is None else _QUALIFIERS[hours.basis] + figure(hours.value)


def amounts(cost: SiteCost) -> str:
    """Such as `1.25 node-hours, 5 core-hours`. GPU-hours are left out unless there are some."""
    parts = [f"{qualified(cost.node_hours)} node-hours", f"{qualified(cost.core_hours)} core-hours"]
    if cost.gpu_hours.value:
        parts.append(f"{qualified(cost.gpu_hours)} GPU-hours")
    return ", ".join(parts)


def doubts(cost: SiteCost) -> list[str]:
    """Why the figures are not the scheduler's own, as sentences."""
    sentences = []
    if cost.is_stale:
        sentences.append("Jobs may have run on since benchyard last looked.")
    if cost.unknown:
        sentences.append(f"How long {counted(cost.unknown, 'job')} ran is not known.")
    if cost.has_unrecorded_jobs:
        sentences.append("Jobs from before benchyard kept their cost are not counted.")
    shown = [cost.node_hours, cost.core_hours, *([cost.gpu_hours] if cost.gpu_hours.value else [])]
    if not sentences and not cost.running and any(hours.basis != "scheduler" for hours in shown):
        sentences.append("The scheduler did not give every figure.")
    return sentences


def cost_line(cost: SiteCost) -> str:
    if not cost.jobs:
        # A job's start can be on record before its cost is.
        news = "not known yet" if cost.is_stale else "no job is known to have started"
        return " ".join([f"Cost on {cost.site}: {news}.", *doubts(cost)])
    jobs = counted(cost.jobs, "job")
    if cost.running and not cost.is_stale:
        jobs += f", with {cost.running:,} still running"
    return " ".join([f"Cost on {cost.site}: {amounts(cost)}, in {jobs}.", *doubts(cost)])


def limit_reached(cost: SiteCost, max_node_hours: float) -> str:
    spent = f"its jobs have cost {qualified(cost.node_hours)} node-hours, and `max_node_hours` is {max_node_hours:.12g}"
    return f"{cost.site}: {spent}. Finished runs are kept. To go on, raise the limit and run again."
