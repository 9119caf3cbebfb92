"""What to say beside the figures of runs that were disturbed, and of where a power figure comes from."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from benchyard.analysis.data.view import ResultsView
from benchyard.model.monitors import POWER_SOURCES
from benchyard.model.records import Ended
from benchyard.text.units import counted

_ADVICE = {
    "swapping": "Use less memory, or fewer `slots`.",
    "steal": "Use a machine with CPUs of its own, or more repeats.",
    "throttling": "Let the host cool with `tune: {settle: 30s}`, or raise its CPU limit.",
    "load": "Measure on an idle host. To get one from a scheduler, use `resources: {exclusive: true}`.",
    "background": "wall_s leaves that work out. End the command with `wait`, or start a server in `setup`.",
    "tuned": "Measure again once it has ended.",
    "shared": "Ask for `resources: {exclusive: true}`.",
    "partial": "To fail such a run, add the harness's error to `fail_patterns`.",
}
PEAK_MEMORY_NOTE = (
    "max_rss_bytes is the largest process's peak. For all of a run's processes together, add the monitor `process`."
)
_SOURCES = {
    "rapl": "RAPL, which covers the CPU packages only",
    "ipmi": "IPMI, which covers the whole host",
    "kwollect": "Kwollect, which covers the whole host",
}


def _warnings_by_kind(run: Ended) -> dict[str, str]:
    """A warning is stored as `kind: text`."""
    by_kind = {}
    for warning in run.warnings:
        kind, _, text = warning.partition(": ")
        by_kind[kind] = text
    return by_kind


def in_brief(runs: Iterable[Ended]) -> str:
    """Such as `2 swapping, 1 load`."""
    counts = Counter(kind for run in runs if run.warnings for kind in _warnings_by_kind(run))
    return ", ".join(f"{count} {kind}" for kind, count in counts.items())


class RunNotes(NamedTuple):
    """What there is to say of the passed runs, whichever metrics are shown."""

    warnings: list[str]
    power_sources: list[str]

    def lines(self, metrics: Collection[str]) -> list[str]:
        """A line for each kind of warning, and for those `metrics` that need explaining."""
        lines = list(self.warnings)
        if "max_rss_bytes" in metrics:
            lines.append(PEAK_MEMORY_NOTE)
        if any(name.startswith(("power_w", "energy_j")) for name in metrics):
            lines += self.power_sources
        return lines


def run_notes(view: ResultsView) -> RunNotes:
    # Most results have no warnings and no power, and this is quicker to see than to go through the points.
    last_ends = (run.last for _, run in view.journal_state.known_runs())
    if not any(run and (run.warnings or "power_w_mean" in run.metrics) for run in last_ends):
        return RunNotes([], [])
    passed = [run for run in view.ended_runs() if run.status == "passed"]
    return RunNotes(_on_warnings(passed), _on_power_sources(passed))


def notes(view: ResultsView, metrics: Collection[str]) -> list[str]:
    return run_notes(view).lines(metrics)


def _on_warnings(runs: Iterable[Ended]) -> list[str]:
    counts = Counter[str]()
    examples = dict[str, str]()
    for run in runs:
        for kind, text in _warnings_by_kind(run).items():
            counts[kind] += 1
            examples.setdefault(kind, text)
    lines = []
    for kind, count in counts.items():
        lead = ", for example" if count > 1 else ""
        line = f'{counted(count, "run")} got the warning "{kind}"{lead}: {examples[kind]}. {_ADVICE.get(kind, "")}'
        lines.append(line.rstrip())
    return lines


def _on_power_sources(runs: Iterable[Ended]) -> list[str]:
    sources = {_power_source(run) for run in runs if "power_w_mean" in run.metrics}
    if not sources:
        return []
    source = sources.pop()
    if sources or source is None:
        return ["power_w and energy_j mix sources, so do not compare them. Give the monitor a `source`."]
    return [f"power_w and energy_j are from {_SOURCES[source]}."]


def _power_source(run: Ended) -> str | None:
    """The source whose figures `power_w` and `energy_j` repeat."""
    mean = run.metrics.get("power_w_mean")
    if mean is None:
        return None
    return next((source for source in POWER_SOURCES if run.metrics.get(f"{source}_power_w_mean") == mean), None)
