"""The scheduling simulator: `Simulation(trace, cluster, Settings(policy="easy")).run(folder)`."""

import contextlib
import dataclasses
import os
import re

from benchyard.errors import InputError, Place, unknown
from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.writer import ClusterLog
from benchyard.traces.model import Trace, TraceJob
from benchyard.traces.simulator import dlas, policies
from benchyard.traces.simulator.custom import Custom
from benchyard.traces.simulator.engine import Engine
from benchyard.traces.simulator.placements import PLACEMENTS
from benchyard.traces.simulator.ranking import Policy
from benchyard.traces.simulator.result import SimulationResult
from benchyard.traces.simulator.state import SimulationSettings

POLICIES: dict[str, type[Policy]] = {
    "fifo": Policy,
    "fjf": policies.FitFirst,
    "lpjf": Policy,  # where nothing is preempted, the job that has waited longest is the one that came first
    "easy": policies.Easy,
    "sjf": policies.Smallest,
    "shortest": policies.Shortest,
    "shortest-gpu": policies.LeastService,
    "shortest-expected": policies.ShortestExpected,
    "gittins": policies.Gittins,
    "time-slice": policies.TimeSlices,
    "gandiva": policies.TimeSlices,
    "dlas": dlas.Dlas,
    "dlas-gpu": dlas.DlasGpu,
    "dlas-gpu-gittins": dlas.DlasGittins,
    "multi-dlas-gpu": dlas.MultiDlas,
}
MAX_TURNS = 50_000_000
_PROMOTING = re.compile(r"(.*dlas.*)-(\d{1,6}(?:\.\d+)?)")
# Names from the literature, for which the nearest spelling here is another policy.
_KNOWN_AS = {"fcfs": "fifo", "srtf": "shortest", "srpt": "shortest", "srsf": "shortest-gpu", "las": "dlas"}
_KNOWN_AS |= {"2d-las": "dlas-gpu", "tiresias": "dlas-gpu", "backfill": "easy", "rr": "time-slice"}
_SHARING = {"horus": "fjf", "horus+": "dlas-gpu", "dlas-gpu-pack": "dlas-gpu"}


def _policy_class(settings: SimulationSettings) -> tuple[type[Policy], SimulationSettings]:
    if (name := settings.policy).endswith(".py") or ".py:" in name:
        return Custom, settings
    if (match := _PROMOTING.fullmatch(name)) and match[1] in POLICIES:
        times = float(re.sub(r"^0(?=\d+$)", "0.", match[2]))  # Tiresias writes a half as 05
        return POLICIES[match[1]], dataclasses.replace(settings, promote=times)
    if name in _SHARING:
        advice = f"Use --policy {_SHARING[name]} --placement pack."
        raise InputError(f"sharing GPUs, as {name} does, is a placement here. {advice}", Place("--policy"))
    if name in _KNOWN_AS:
        raise InputError(f"{name} has another name here. Use --policy {_KNOWN_AS[name]}.", Place("--policy"))
    if name == "gpu-demands":
        raise InputError("demand by size of job is a chart here. Use --charts png.", Place("--policy"))
    if name not in POLICIES:
        raise InputError(unknown("policy", name, POLICIES), Place("--policy"))
    return POLICIES[name], settings


def _cores(job: TraceJob) -> int:
    """Where the trace is silent, Tiresias's rule: 2 for each worker, and 4 for the parameter server beside each."""
    return job.cpus if job.cpus is not None else 2 if job.size == 1 else 6 * job.size


class Simulation:
    """Whatever would keep a job from ever ending is refused here, before anything is written."""

    def __init__(self, trace: Trace, cluster: Cluster, settings: SimulationSettings) -> None:
        self._trace = trace
        self._cluster = cluster
        self._settings = settings
        if settings.placement not in PLACEMENTS:
            raise InputError(unknown("placement", settings.placement, PLACEMENTS), Place("--placement"))
        kind, settings = _policy_class(settings)
        pool = PLACEMENTS[settings.placement](cluster, settings.seed)
        if pool.shares and not (cluster.unit == "gpu" and all(n.gpu_memory_gb for n in cluster.nodes if n.gpus)):
            raise InputError("pack needs GPUs, and their memory. Give it with --gpu-memory.", Place("--placement"))
        room = "the cluster has" if pool.largest == cluster.capacity else "yarn keeps to one switch, which has"
        trace.check_sizes(pool.largest, trace.unit, room, "Give a larger cluster, or remove such jobs.")
        self._policy = kind(pool, trace, settings)
        turns, option = self._policy.turns(trace)
        if turns > MAX_TURNS:
            problem = f"jobs would take about {turns:,.0f} turns, and the limit is {MAX_TURNS:,}."
            raise InputError(f"{problem} Give a larger value.", Place(option))

    def run(self, folder: str | os.PathLike[str] | None = None, tick_s: float | None = None) -> SimulationResult:
        """Once only. With a folder, the cluster logs are written there."""
        outcome = SimulationResult(self._trace, self._cluster, self._settings.policy, self._settings.placement)
        placed = self._settings.placement != "count"
        with contextlib.ExitStack() as stack:
            log = None
            if folder is not None:
                log = ClusterLog(folder, self._cluster, placed=placed, tick_s=tick_s, cores_of=_cores)
                stack.enter_context(log)
            Engine(self._trace, self._policy, outcome, log).run()
        return outcome
