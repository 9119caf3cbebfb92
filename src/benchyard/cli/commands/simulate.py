"""`benchyard simulate`."""

from pathlib import Path
from typing import Any

import click

from benchyard.cli.arguments import COUNT, SECONDS, Number, cpus_option, format_option, gpus_option, tick_option
from benchyard.cli.terminal import emit, say, say_all, width
from benchyard.errors import InputError, Place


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
    nodes: int | None,
    gpus_per_node: int | None,
    cpus_per_node: int | None,
    gpu_memory: float | None,
    spec: Path | None,
    policies: list[str],
    placements: list[str],
    history: Path | None,
    preemption_cost: float,
    output: Path | None,
    tick: float | None,
    charts: str | None,
    form: str,
    **settings: Any,
) -> None:
    """Schedule a workload trace on a simulated cluster, and compare policies.

    TRACE is Tiresias's CSV, SWF, Batsim's JSON, an OAR trace or the output of sacct, compressed or not.

    \b
    Policies:    fifo (default), fjf, lpjf, easy, sjf, shortest, shortest-gpu, shortest-expected,
                 gittins, time-slice, dlas, dlas-gpu, dlas-gpu-gittins, multi-dlas-gpu, FILE.py:CLASS
    Placements:  count (default), yarn, random, crandom, greedy, balance, pack
    """
    from benchyard.api.simulating import ClusterOptions, Simulations

    if output is None and (tick or charts not in (None, "none")):
        raise InputError("name a folder for the logs and charts with -o.", Place("--tick" if tick else "--charts"))
    simulations = Simulations(
        trace_file,
        ClusterOptions(nodes, gpus_per_node, cpus_per_node, gpu_memory, spec),
        policies=policies,
        placements=placements,
        past_jobs=history,
        settings={**settings, "preemption_cost_s": preemption_cost},
        output=output,
        tick_s=tick,
        notify=say,
    )
    emit(simulations.figures(form, width()))
    if output:
        say_all(simulations.write_summary(output, charts))
