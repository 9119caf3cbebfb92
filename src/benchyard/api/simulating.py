"""The work of `benchyard simulate`."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchyard.analysis.export.formats import FORMATS
from benchyard.api.output_files import write_output
from benchyard.api.workloads import Notify, protect_inputs, read_trace
from benchyard.display.simulations import simulations_table
from benchyard.errors import InputError, Place
from benchyard.traces.cluster import Cluster, Node, fit, like_nodes
from benchyard.traces.formats.cluster_file import read_nodes
from benchyard.traces.model import Trace
from benchyard.traces.simulator.history import read_history
from benchyard.traces.simulator.simulation import Simulation
from benchyard.traces.simulator.state import SimulationSettings

_SUMMARY = "summary.csv"
_LARGE_LOGS_CELLS = 100_000_000
_LOG_CELLS_PER_GB = 5e8


@dataclass(frozen=True)
class ClusterOptions:
    """What the user says of the cluster. The trace says the rest."""

    nodes: int | None
    gpus_per_node: int | None
    cpus_per_node: int | None
    gpu_memory_gb: float | None
    file: Path | None


class Simulations:
    """One trace, simulated under each pair of a policy and a placement. Making it runs them.

    `settings` are further fields of `SimulationSettings`. With an `output` folder, each writes its logs.
    """

    def __init__(
        self,
        trace_file: Path,
        cluster: ClusterOptions,
        *,
        policies: Sequence[str],
        placements: Sequence[str],
        past_jobs: Path | None,
        settings: Mapping[str, Any],
        output: Path | None,
        tick_s: float | None,
        notify: Notify,
    ) -> None:
        self._trace, self._cluster = _load(trace_file, cluster, notify)
        history = read_history(past_jobs) if past_jobs else None
        simulations: dict[str, Simulation] = {}
        for policy, placement in itertools.product(policies, placements):
            label = _label(policy, policies)
            if len(placements) > 1:
                label += f"_{placement}"
            own_settings = SimulationSettings(policy, placement, history=history, **settings)
            simulations[label] = Simulation(self._trace, self._cluster, own_settings)
        folders = dict.fromkeys(simulations, output)
        if output and len(simulations) > 1:
            folders = {label: output / label for label in simulations}
        protect_inputs([trace_file, cluster.file, past_jobs], [output, *folders.values()], _SUMMARY)
        for warning in self._warnings(policies, placements, settings, logs_events=bool(output and not tick_s)):
            notify(f"Warning: {warning}")

        self._earlier_files = _written(output) if output else set()
        self._results = {label: simulation.run(folders[label], tick_s) for label, simulation in simulations.items()}
        self._rows = [result.figures() for result in self._results.values()]

    def figures(self, form: str, fit: int | None) -> str | bytes:
        if form == "table":
            return simulations_table(self._rows, self._trace, self._cluster, fit)
        return FORMATS[form](self._rows)

    def write_summary(self, output: Path, charts: str | None) -> list[str]:
        """Write the figures, and the charts in this format, beside the logs. Returns what to tell the user."""
        write_output(FORMATS["csv"](self._rows), str(output / _SUMMARY))
        if charts is None:
            charts = "png" if len(self._rows) > 1 else "none"
        has_charts = charts != "none" and bool(self._trace.jobs)
        if has_charts:
            self._draw(output, charts)
        messages = []
        if left := sorted(str(file) for file, *_ in _written(output) & self._earlier_files):
            problem = f"earlier logs or charts, such as {left[0]}, are still there"
            messages.append(f"Warning: {problem}, and are no part of this simulation.")
        messages.append(f"The logs and charts are in {output}." if has_charts else f"The logs are in {output}.")
        return messages

    def _draw(self, folder: Path, form: str) -> None:
        from benchyard.analysis.charts.pictures import render
        from benchyard.traces.simulator.charts import draw

        for name, chart in draw(self._results).items():
            file = folder / f"{name}.{form}"
            write_output(render(chart, file), str(file))

    def _warnings(
        self, policies: Sequence[str], placements: Sequence[str], settings: Mapping[str, Any], logs_events: bool
    ) -> list[str]:
        jobs = self._trace.jobs
        warnings = []
        if settings["span_slowdown"] != 1 and "count" in placements:
            warnings.append("under --placement count jobs are on no node, so --span-slowdown does nothing.")
        if settings["promote"] and not any("dlas" in policy for policy in policies):
            warnings.append("only the dlas policies have queues, so --promote does nothing.")
        if "pack" in placements and not any(None not in (job.gpu_memory_gb, job.gpu_utilization) for job in jobs):
            warnings.append("no job gives both gpu_memory_gb and gpu_utilization, so none will share a GPU.")
        cells = 2 * len(jobs) * sum(3 + node.gpus for node in self._cluster.nodes)
        if set(placements) != {"count"} and logs_events and cells > _LARGE_LOGS_CELLS:
            size = f"about {cells / _LOG_CELLS_PER_GB:.1f} GB"
            warnings.append(f"with a row per event, each set of logs takes {size}. --tick gives fewer.")
        return warnings


def _load(file: Path, options: ClusterOptions, notify: Notify) -> tuple[Trace, Cluster]:
    if options.file and (options.nodes or options.gpus_per_node or options.cpus_per_node):
        raise InputError("the file gives the nodes. Leave out --nodes and what each has.", Place("--cluster"))
    nodes = (
        read_nodes(options.file) if options.file else (Node(options.gpus_per_node or 0, options.cpus_per_node or 0),)
    )
    only_cpus = any(node.cpus for node in nodes) and not any(node.gpus for node in nodes)
    trace = read_trace(file, only_cpus, notify)
    if not options.file:
        nodes = like_nodes(trace, options.nodes, nodes[0])
    if options.gpu_memory_gb:
        nodes = tuple(node._replace(gpu_memory_gb=options.gpu_memory_gb) for node in nodes)
    return trace, fit(trace, nodes)


def _label(policy: str, policies: Sequence[str]) -> str:
    """A short name for a policy, which is also the name of its folder."""
    names = [re.sub(r"[^\w.-]", "-", Path(name).name.rpartition(":")[2].removesuffix(".py")) for name in policies]
    position = policies.index(policy)
    own = names[position].strip(".")
    is_distinct = [name.lower() for name in names].count(own.lower()) == 1
    return own if own and is_distinct else f"{own}@{position + 1}"


def _written(folder: Path) -> set[tuple[Path, int, int]]:
    """A file of each set of logs and charts in a folder, with what changes when it is replaced."""
    patterns = ("job.csv", "*/job.csv", "gantt.png", "gantt.svg", "gantt.pdf")
    files = [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]
    return {(file, file.stat().st_ino, file.stat().st_mtime_ns) for file in files}
