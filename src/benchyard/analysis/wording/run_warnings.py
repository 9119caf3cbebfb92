"""What to say beside the figures of runs that were disturbed, and of where a power figure comes from."""

from collections import Counter
from collections.abc import Collection, Iterable

from benchyard.analysis.data.view import ResultsView
from benchyard.model.monitors import POWER_SOURCES
from benchyard.model.records import Ended
from benchyard.text.units import counted

_ADVICE = {
    "swapping": "Use less memory, or fewer `slots`.",
    "steal": "Use a machine with CPUs of its own, or more repeats.",
    "throttling": "Let the host cool with `tune: {settle: 30s}`, or raise its CPU limit.",
    "load": "Measure on an idle host; from a scheduler, `resources: {exclusive: true}` gets one.",
    "background": "wall_s leaves that work out. End the command with `wait`, or start a server in `setup`.",
    "tuned": "Measure again once it has ended.",
    "shared": "Ask for `resources: {exclusive: true}`.",
}
PEAK_MEMORY_NOTE = "max_rss_bytes is the largest process's peak. The monitor `process` gives that of the whole run."
_SOURCES = {
    "rapl": "RAPL, which covers the CPU packages only",
    "ipmi": "IPMI, which covers the whole host",
    "kwollect": "Kwollect, which covers the whole host",
}


def _kinds(run: Ended) -> dict[str, str]:
    return {kind: text for kind, _, text in (warning.partition(": ") for warning in run.warnings)}


def in_brief(runs: Iterable[Ended]) -> str:
    """Such as `2 swapping, 1 load`."""
    counts = Counter(kind for run in runs if run.warnings for kind in _kinds(run))
    return ", ".join(f"{count} {kind}" for kind, count in counts.items())


def power_source(run: Ended) -> str | None:
    """The source that `power_w` and `energy_j` repeat."""
    mean = run.metrics.get("power_w_mean")
    return next((s for s in POWER_SOURCES if mean is not None and run.metrics.get(f"{s}_power_w_mean") == mean), None)


def notes(view: ResultsView, metrics: Collection[str]) -> list[str]:
    """A line for each kind of warning among the passed runs; and for those `metrics` that need a word."""
    power = any(name.startswith(("power_w", "energy_j")) for name in metrics)
    counts = Counter[str]()
    examples = dict[str, str]()
    sources = dict[str | None, None]()
    points = (
        view.points if power or any(run.last and run.last.warnings for run in view.journal_state.runs.values()) else ()
    )
    for run in (run for point in points for run in view.outcomes(point) if run and run.status == "passed"):
        if run.warnings:
            counts.update(_kinds(run).keys())
            examples = _kinds(run) | examples
        if power and "power_w_mean" in run.metrics:
            sources[power_source(run)] = None
    lines = []
    for kind, count in counts.items():
        lead = ", each with a warning such as" if count > 1 else ""
        lines.append(f"{counted(count, 'run')} marked {kind}{lead}: {examples[kind]}. {_ADVICE.get(kind, '')}")
    if "max_rss_bytes" in metrics:
        lines.append(PEAK_MEMORY_NOTE)
    if len(sources) > 1 or None in sources:
        lines.append("power_w and energy_j mix sources, so do not compare them. Give the monitor a `source`.")
    elif sources:
        lines.append(f"power_w and energy_j are from {_SOURCES[next(iter(sources)) or '']}.")
    return [line.rstrip() for line in lines]
