"""How far a simulation is from a replay, job by job."""

import os
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchyard.errors import InputError, Place, shorten
from benchyard.traces import tables
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.model import Trace, TraceJob
from benchyard.traces.replay.journal import DONE, REFUSED
from benchyard.traces.replay.result import ReplayResult
from benchyard.traces.simulator.simulation import Simulation
from benchyard.traces.simulator.state import SimulationSettings

NAME = "gap.csv"
_HEADER = (
    "against,job_id,num_gpu,submit_time,start_time,simulated_start_time,start_gap,end_time,simulated_end_time,end_gap"
)
_COLUMNS = dict.fromkeys(("job_id", "start_time", "end_time", "original_duration"), ())
_PLACE = Place("--compare")


class Pair(NamedTuple):
    job: TraceJob
    start_s: float
    end_s: float
    simulated_start_s: float
    simulated_end_s: float


def names(given: Iterable[str]) -> list[str]:
    """A list like `fifo,easy` stands for its policies, and the folder of a comparison for the folders in it."""
    found = []
    for text in given:
        if os.path.exists(f"{text}/summary.csv") and not os.path.exists(f"{text}/job.csv"):
            found += sorted(str(file.parent) for file in Path(text).glob("*/job.csv")) or [text]
        else:
            found += [text] if os.path.exists(text) else [word.strip() for word in text.split(",")]
    return list(dict.fromkeys(found))


class Prediction:
    """The logs of a simulation, or a policy to simulate. It is checked when made, as a replay may take days."""

    def __init__(self, name: str, jobs: Sequence[TraceJob]) -> None:
        self.name = name
        path = Path(name)
        self._times: dict[str, tuple[float, float]] | None = None
        if (name and path.is_dir()) or path.suffix.lower() == ".csv":
            self._times = _read(path / "job.csv" if path.is_dir() else path, jobs)
            return
        try:
            Simulation(Trace((), "gpu"), Cluster((Node(1),), "gpu"), SimulationSettings(name))
        except InputError as error:
            why = str(error).removeprefix("--policy: ")
            raise InputError(f"{shorten(name)} is no folder of logs, and no policy to use: {why}", _PLACE) from None

    def pairs(self, outcome: ReplayResult) -> list[Pair]:
        """The jobs that finished in both."""
        done = [each for each in outcome.jobs if outcome.statuses[each.job.id] == DONE]
        times = self._simulated(outcome) if self._times is None and done else self._times or {}
        return [
            Pair(each.job, each.stretches[0].start_s, each.end_s, *times[each.job.id])
            for each in done
            if each.job.id in times
        ]

    def _simulated(self, outcome: ReplayResult) -> dict[str, tuple[float, float]]:
        """A job that the scheduler refused took no room, so it takes none here."""
        cluster = outcome.cluster
        taken = (each.job for each in outcome.jobs if outcome.statuses[each.job.id] != REFUSED)
        jobs = tuple(job for job in taken if job.size <= cluster.capacity)
        ran = Simulation(Trace(jobs, cluster.unit, outcome.begun.source), cluster, SimulationSettings(self.name)).run()
        return {job.id: (start, end) for job, start, end in zip(jobs, ran.start_s, ran.end_s, strict=True)}


def _read(file: Path, jobs: Sequence[TraceJob]) -> dict[str, tuple[float, float]]:
    advice = "Name the folder that `benchyard simulate -o` wrote."
    if not file.exists():
        raise InputError(f"there is no {file}. {advice}", _PLACE)
    table = tables.find_table(tables.load(file), str(file), {**_COLUMNS, "original_duration": ("duration",)})
    if not table:
        raise InputError(f"there is no header. {advice}", Place(str(file)))
    tables.need(table, list(_COLUMNS), advice)
    durations = {job.id: job.duration_s for job in jobs}
    times = {}
    for place, cells in table.rows():
        id = tables.plain_text(cells["job_id"])
        start, end, duration = (tables.number(cells[name], name, place) for name in list(_COLUMNS)[1:])
        if id in durations and duration is not None and abs(duration - durations[id]) > 1e-3:
            problem = f"job {shorten(id)} lasts {duration:g} s here, and {durations[id]:g} s in the replay's trace."
            raise InputError(f"{problem} Simulate the same trace.", place)
        if id in durations and start is not None and end is not None:
            times[id] = start, end
    if jobs and not times:
        raise InputError("no job here is in the replay's trace. Simulate the same trace.", Place(str(file)))
    return times


def figures(name: str, pairs: Sequence[Pair]) -> dict[str, Any]:
    """Completion times count from the trace's arrivals on both sides, so a late submission is part of the gap."""
    arrivals = [pair.job.submit_s for pair in pairs]
    gaps = [abs(pair.end_s - pair.simulated_end_s) for pair in pairs]
    row: dict[str, Any] = {"against": name, "jobs": len(pairs)}
    for side, ends in (("", [pair.end_s for pair in pairs]), ("simulated_", [pair.simulated_end_s for pair in pairs])):
        row[f"{side}mean_jct_s"] = statistics.fmean(ends) - statistics.fmean(arrivals)
        row[f"{side}makespan_s"] = max(ends) - min(arrivals)
    return row | {"median_gap_s": statistics.median(gaps), "mean_gap_s": statistics.fmean(gaps), "max_gap_s": max(gaps)}


def to_csv(compared: Iterable[tuple[str, Sequence[Pair]]]) -> bytes:
    lines = [_HEADER]
    for name, pairs in compared:
        for job, start, end, other_start, other_end in pairs:
            numbers = (job.size, job.submit_s, start, other_start, start - other_start, end, other_end, end - other_end)
            lines.append(",".join([tables.text_cell(name), tables.text_cell(job.id), *map(tables.decimal, numbers)]))
    return "\n".join([*lines, ""]).encode()
