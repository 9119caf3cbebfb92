"""`simulate`."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchyard.cli.arguments import COUNT, SECONDS, Number, deliver, format_option, tick_option
from benchyard.cli.terminal import emit, say, table, width
from benchyard.cli.workloads import cpus_option, gpus_option, protect, read_trace
from benchyard.errors import InputError, Place

if TYPE_CHECKING:
    from benchyard.traces.cluster import Cluster
    from benchyard.traces.model import Trace
    from benchyard.traces.simulator.result import SimulationResult

_SUMMARY = "summary.csv"
_LARGE_LOGS_CELLS = 100_000_000
_TIMES = {
    "mean_jct_s": "mean JCT",
    "median_jct_s": "median JCT",
    "p95_jct_s": "95th JCT",
    "mean_wait_s": "mean wait",
    "p95_wait_s": "95th wait",
    "makespan_s": "makespan",
}


def _limits(ctx: click.Context, param: click.Parameter, text: str) -> tuple[float, ...]:
    limits = tuple(SECONDS.convert(word, param, ctx) for word in text.replace(",", " ").split())
    if not limits or list(limits) != sorted(set(limits)):
        raise click.BadParameter("give limits that rise, such as 160,640.")
    return limits


def _names(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str]:
    words = [word.strip() for text in given for word in text.split(",")]
    return list(dict.fromkeys(word if ".py" in word else word.lower() for word in words))


@click.command()
@click.argument("trace_file", metavar="TRACE", type=click.Path(path_type=Path))
@click.option("--nodes", type=COUNT, metavar="N", help="The cluster's size. Default: what the trace says.")
@gpus_option
@cpus_option
@click.option("--gpu-memory", type=Number(0.001), metavar="GB", help="The memory of each GPU.")
@click.option("--cluster", "spec", type=click.Path(path_type=Path), metavar="FILE", help="The cluster, as in Tiresias.")
@click.option(
    "--policy", "policies", multiple=True, default=["fifo"], callback=_names, metavar="NAME,...", help="Who runs next."
)
@click.option(
    "--placement",
    "placements",
    multiple=True,
    default=["count"],
    callback=_names,
    metavar="NAME,...",
    help="On which nodes.",
)
@click.option(
    "--queue-limits",
    default="3250,7200",
    callback=_limits,
    metavar="A,B,...",
    help="The service at which dlas policies demote a job. Default: 3250,7200.",
)
@click.option("--promote", type=Number(0.001), metavar="K", help="Promote after waiting K times the run time.")
@click.option("--slice", "slice_s", type=SECONDS, default=100, metavar="SECONDS", help="For time-slice. Default: 100.")
@click.option("--history", type=click.Path(path_type=Path), metavar="FILE", help="Past jobs, for a Gittins index.")
@click.option("--preemption-cost", type=Number(0, seconds=True), default=0, metavar="SECONDS", help="To restore a job.")
@click.option("--span-slowdown", type=Number(1), default=1, metavar="FACTOR", help="For a job on several nodes.")
@click.option("--seed", type=int, default=0, metavar="N", help="For random placements. Default: 0.")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Write logs and charts here.")
@tick_option
@click.option(
    "--charts",
    type=click.Choice(("png", "svg", "pdf", "none"), case_sensitive=False),
    help="Default: png for a comparison, else none.",
)
@format_option("table", "json", "jsonl", "csv", default="table")
def simulate(
    trace_file: Path,
    policies: list[str],
    placements: list[str],
    history: Path | None,
    preemption_cost: float,
    output: Path | None,
    tick: float | None,
    charts: str | None,
    form: str,
    **options: Any,
) -> None:
    """Schedule a workload trace on a simulated cluster, and compare policies.

    TRACE is Tiresias's CSV, SWF, Batsim's JSON, an OAR trace or the output of sacct, compressed or not.

    \b
    Policies:    fifo (default), fjf, lpjf, easy, sjf, shortest, shortest-gpu, shortest-expected,
                 gittins, time-slice, dlas, dlas-gpu, dlas-gpu-gittins, multi-dlas-gpu, FILE.py:CLASS
    Placements:  count (default), yarn, random, crandom, greedy, balance, pack
    """
    from benchyard.analysis.export.formats import FORMATS
    from benchyard.traces.simulator.history import read_history
    from benchyard.traces.simulator.simulation import Simulation
    from benchyard.traces.simulator.state import SimulationSettings

    if output is None and (tick or charts not in (None, "none")):
        raise InputError("name a folder for the logs and charts with -o.", Place("--tick" if tick else "--charts"))
    shape = {key: options.pop(key) for key in ("nodes", "gpus_per_node", "cpus_per_node", "gpu_memory", "spec")}
    trace, cluster = _load(trace_file, **shape)
    options |= {"history": read_history(history) if history else None, "preemption_cost_s": preemption_cost}
    simulations: dict[str, Simulation] = {}
    for policy, placement in itertools.product(policies, placements):
        label = _label(policy, policies) + f"_{placement}" * (len(placements) > 1)
        simulations[label] = Simulation(trace, cluster, SimulationSettings(policy, placement, **options))
    folders = {label: output and (output / label if len(simulations) > 1 else output) for label in simulations}
    protect([trace_file, shape["spec"], history], [output, *folders.values()], _SUMMARY)
    _advise(trace, cluster, policies, placements, options, logs_events=bool(output and not tick))

    before = _written(output) if output else set()
    outcomes = {label: simulation.run(folders[label], tick) for label, simulation in simulations.items()}
    rows = [outcome.figures() for outcome in outcomes.values()]
    emit(_table(rows, trace, cluster) if form == "table" else FORMATS[form](rows))
    if output:
        deliver(FORMATS["csv"](rows), str(output / _SUMMARY))
        charts = charts or ("png" if len(rows) > 1 else "none")
        drawn = charts != "none" and bool(trace.jobs)
        if drawn:
            _draw(outcomes, output, charts)
        _name_leftovers(output, before)
        say(f"The logs{' and charts' * drawn} are in {output}.")


def _load(
    file: Path,
    nodes: int | None,
    gpus_per_node: int | None,
    cpus_per_node: int | None,
    gpu_memory: float | None,
    spec: Path | None,
) -> tuple["Trace", "Cluster"]:
    from benchyard.traces.cluster import Node, fit, like_nodes
    from benchyard.traces.formats.cluster_file import read_nodes

    if spec and (nodes or gpus_per_node or cpus_per_node):
        raise InputError("the file gives the nodes. Leave out --nodes and what each has.", Place("--cluster"))
    kinds = read_nodes(spec) if spec else (Node(gpus_per_node or 0, cpus_per_node or 0),)
    only_cpus = any(node.cpus for node in kinds) and not any(node.gpus for node in kinds)
    trace = read_trace(file, only_cpus)
    found = kinds if spec else like_nodes(trace, nodes, kinds[0])
    return trace, fit(trace, tuple(node._replace(gpu_memory_gb=gpu_memory) for node in found) if gpu_memory else found)


def _label(policy: str, policies: Sequence[str]) -> str:
    """Also the name of its folder."""
    shorts = [re.sub(r"[^\w.-]", "-", Path(name).name.rpartition(":")[2].removesuffix(".py")) for name in policies]
    short = shorts[at := policies.index(policy)].strip(".")
    return short if short and [name.lower() for name in shorts].count(short.lower()) == 1 else f"{short}@{at + 1}"


def _written(folder: Path) -> set[tuple[Path, int, int]]:
    """A file of each set of logs and charts in a folder, with what changes when it is replaced."""
    patterns = ("job.csv", "*/job.csv", "gantt.png", "gantt.svg", "gantt.pdf")
    files = [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]
    return {(file, file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def _name_leftovers(folder: Path, before: set[tuple[Path, int, int]]) -> None:
    if old := sorted(str(file) for file, *_ in _written(folder) & before):
        say(f"Warning: earlier logs or charts, such as {old[0]}, are still there, and are no part of this simulation.")


def _advise(
    trace: "Trace",
    cluster: "Cluster",
    policies: Sequence[str],
    placements: Sequence[str],
    options: dict[str, Any],
    logs_events: bool,
) -> None:
    placed = set(placements) != {"count"}
    if options["span_slowdown"] != 1 and "count" in placements:
        say("Warning: under --placement count jobs are on no node, so --span-slowdown does nothing.")
    if options["promote"] and not any("dlas" in policy for policy in policies):
        say("Warning: only the dlas policies have queues, so --promote does nothing.")
    if "pack" in placements and not any(None not in (job.gpu_memory_gb, job.gpu_utilization) for job in trace.jobs):
        say("Warning: no job gives both gpu_memory_gb and gpu_utilization, so none will share a GPU.")
    cells = 2 * len(trace.jobs) * sum(3 + node.gpus for node in cluster.nodes)
    if placed and logs_events and cells > _LARGE_LOGS_CELLS:
        say(f"Warning: with a row per event, each set of logs takes about {cells / 5e8:.1f} GB. --tick gives fewer.")


def _table(rows: Sequence[dict[str, Any]], trace: "Trace", cluster: "Cluster") -> str:
    from benchyard.text.units import counted
    from benchyard.traces.model import NOUNS

    places = 2 if max(row["mean_jct_s"] or 0 for row in rows) < 10_000 else 0
    cells = [
        [
            row["policy"],
            row["placement"],
            *("" if row[key] is None else f"{row[key]:,.{places}f}" for key in _TIMES),
            "" if row["utilization"] is None else f"{row['utilization']:.1%}",
            f"{row['preemptions']:,}",
        ]
        for row in rows
    ]
    size = f"{counted(cluster.capacity, NOUNS[cluster.unit])} in {counted(len(cluster.nodes), 'node')}"
    heading = f"{counted(len(trace.jobs), 'job')} on {size}. Times are in seconds; JCT is from arrival to end.\n"
    return heading + table(["policy", "placement", *_TIMES.values(), "utilisation", "preemptions"], cells, 2, width())


def _draw(outcomes: dict[str, "SimulationResult"], folder: Path, form: str) -> None:
    from benchyard.analysis.charts.pictures import render
    from benchyard.traces.simulator.charts import draw

    for name, chart in draw(outcomes).items():
        deliver(render(chart, file := folder / f"{name}.{form}"), str(file))
