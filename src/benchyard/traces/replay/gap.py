"""How far a simulation is from a replay, job by job."""

import os
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchyard.errors import InputError, Place, shorten
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.model import Trace, TraceJob
from benchyard.traces.replay.journal import DONE, REFUSED
from benchyard.traces.replay.result import ReplayResult
from benchyard.traces.simulator.simulation import Simulation
from benchyard.traces.simulator.state import SimulationSettings
from benchyard.traces.tables.files import load_text
from benchyard.traces.tables.numbers import read_number
from benchyard.traces.tables.reading import find_table
from benchyard.traces.tables.writing import number_cell, text_cell, text_of_cell, to_bytes

NAME = "gap.csv"
_GAP_COLUMNS = (
    *("against", "job_id", "num_gpu", "submit_time"),
    *("start_time", "simulated_start_time", "start_gap"),
    *("end_time", "simulated_end_time", "end_gap"),
)
# What is read of a simulation's job.csv.
_JOB_COLUMNS = {"job_id": (), "start_time": (), "end_time": (), "original_duration": ("duration",)}
# Durations that differ by more than this are of another trace.
_DURATION_TOLERANCE_S = 1e-3
_OPTION = Place("--compare")


class JobTimes(NamedTuple):
    """A job's first start, and its end."""

    start_s: float
    end_s: float


class JobGap(NamedTuple):
    """One job in the replay and in a simulation."""

    job: TraceJob
    real: JobTimes
    simulated: JobTimes


def names(given: Iterable[str]) -> list[str]:
    """What the values of `--compare` stand for, each once."""
    return list(dict.fromkeys(name for text in given for name in _expand(text)))


def _expand(text: str) -> list[str]:
    """A list like `fifo,easy` stands for its policies, and the folder of a comparison for the folders in it."""
    if not os.path.exists(text):
        return [word.strip() for word in text.split(",")]
    if os.path.exists(f"{text}/summary.csv") and not os.path.exists(f"{text}/job.csv"):
        return sorted(str(file.parent) for file in Path(text).glob("*/job.csv")) or [text]
    return [text]


class Prediction:
    """The logs of a simulation, or a policy to simulate. It is checked when made, as a replay may take days."""

    def __init__(self, name: str, jobs: Sequence[TraceJob]) -> None:
        self.name = name
        self._logged_times: dict[str, JobTimes] | None = None  # None for a policy
        path = Path(name)
        if name and path.is_dir():
            self._logged_times = _read_times(path / "job.csv", jobs)
        elif path.suffix.lower() == ".csv":
            self._logged_times = _read_times(path, jobs)
        else:
            _check_policy(name)

    def pairs(self, replay: ReplayResult) -> list[JobGap]:
        """The jobs that finished in both."""
        done = [observed for observed in replay.jobs if replay.statuses[observed.job.id] == DONE]
        if not done:
            return []
        predicted = self._simulate(replay) if self._logged_times is None else self._logged_times
        gaps = []
        for observed in done:
            if observed.job.id in predicted:
                real = JobTimes(observed.periods[0].start_s, observed.end_s)
                gaps.append(JobGap(observed.job, real, predicted[observed.job.id]))
        return gaps

    def _simulate(self, replay: ReplayResult) -> dict[str, JobTimes]:
        """A job that the scheduler refused took no room, so it takes none here."""
        cluster = replay.cluster
        accepted = (observed.job for observed in replay.jobs if replay.statuses[observed.job.id] != REFUSED)
        jobs = tuple(job for job in accepted if job.size <= cluster.capacity)
        trace = Trace(jobs, cluster.unit, replay.begun.source)
        result = Simulation(trace, cluster, SimulationSettings(self.name)).run()
        return {job.id: JobTimes(result.start_s[index], result.end_s[index]) for index, job in enumerate(jobs)}


def _check_policy(name: str) -> None:
    try:
        Simulation(Trace((), "gpu"), Cluster((Node(gpus=1),), "gpu"), SimulationSettings(name))
    except InputError as error:
        reason = str(error).removeprefix("--policy: ")
        raise InputError(f"{shorten(name)} is no folder of logs, and no policy to use: {reason}", _OPTION) from None


def _read_times(file: Path, jobs: Sequence[TraceJob]) -> dict[str, JobTimes]:
    """The times in a job.csv of those of these jobs that ran, by id."""
    advice = "Name the folder that `benchyard simulate -o` wrote."
    if not file.exists():
        raise InputError(f"there is no {file}. {advice}", _OPTION)
    table = find_table(load_text(file), str(file), _JOB_COLUMNS)
    if not table:
        raise InputError(f"there is no header. {advice}", Place(str(file)))
    table.require(list(_JOB_COLUMNS), advice)
    durations_s = {job.id: job.duration_s for job in jobs}
    times = {}
    for place, cells in table.rows():
        job_id = text_of_cell(cells["job_id"])
        start_s = read_number(cells["start_time"], "start_time", place)
        end_s = read_number(cells["end_time"], "end_time", place)
        duration_s = read_number(cells["original_duration"], "original_duration", place)
        if job_id not in durations_s:
            continue
        if duration_s is not None and abs(duration_s - durations_s[job_id]) > _DURATION_TOLERANCE_S:
            problem = f"job {shorten(job_id)} lasts {duration_s:g} s here, and {durations_s[job_id]:g} s"
            raise InputError(f"{problem} in the replay's trace. Simulate the same trace.", place)
        if start_s is not None and end_s is not None:
            times[job_id] = JobTimes(start_s, end_s)
    if jobs and not times:
        raise InputError("no job here is in the replay's trace. Simulate the same trace.", Place(str(file)))
    return times


def figures(name: str, gaps: Sequence[JobGap]) -> dict[str, Any]:
    """Completion times count from the trace's arrivals on both sides, so a late submission is part of the gap."""
    arrivals_s = [gap.job.submit_s for gap in gaps]
    real_ends_s = [gap.real.end_s for gap in gaps]
    simulated_ends_s = [gap.simulated.end_s for gap in gaps]
    distances_s = [abs(gap.real.end_s - gap.simulated.end_s) for gap in gaps]
    return {
        "against": name,
        "jobs": len(gaps),
        "mean_jct_s": statistics.fmean(real_ends_s) - statistics.fmean(arrivals_s),
        "makespan_s": max(real_ends_s) - min(arrivals_s),
        "simulated_mean_jct_s": statistics.fmean(simulated_ends_s) - statistics.fmean(arrivals_s),
        "simulated_makespan_s": max(simulated_ends_s) - min(arrivals_s),
        "median_gap_s": statistics.median(distances_s),
        "mean_gap_s": statistics.fmean(distances_s),
        "max_gap_s": max(distances_s),
    }


def to_csv(compared: Iterable[tuple[str, Sequence[JobGap]]]) -> bytes:
    """gap.csv, from each prediction's name and its gaps."""
    rows: list[Sequence[str]] = [_GAP_COLUMNS]
    for name, gaps in compared:
        for job, real, simulated in gaps:
            starts = (real.start_s, simulated.start_s, real.start_s - simulated.start_s)
            ends = (real.end_s, simulated.end_s, real.end_s - simulated.end_s)
            numbers = (job.size, job.submit_s, *starts, *ends)
            rows.append([text_cell(name), text_cell(job.id), *map(number_cell, numbers)])
    return to_bytes(rows)
