"""Checks and runs one simulation: `Simulation(trace, cluster, SimulationSettings(policy="easy")).run(folder)`."""

import os

from benchyard.errors import InputError, Place, unknown
from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.writer import ClusterLog
from benchyard.traces.model import Trace, TraceJob
from benchyard.traces.simulator.engine import SimulationEngine
from benchyard.traces.simulator.placements import PLACEMENTS, Placement
from benchyard.traces.simulator.policies.names import choose_policy
from benchyard.traces.simulator.result import SimulationResult
from benchyard.traces.simulator.state import SimulationSettings

# Each turn is an event, so more would take hours.
MAX_TURNS = 50_000_000


class Simulation:
    """One trace on one cluster under one policy. What would keep a job from ever ending is refused when it is made."""

    def __init__(self, trace: Trace, cluster: Cluster, settings: SimulationSettings) -> None:
        self._trace = trace
        self._cluster = cluster
        self._settings = settings
        if settings.placement not in PLACEMENTS:
            raise InputError(unknown("placement", settings.placement, PLACEMENTS), Place("--placement"))
        policy_class, policy_settings = choose_policy(settings)
        placement = PLACEMENTS[settings.placement](cluster, settings.seed)
        _check_jobs_fit(trace, cluster, placement)
        self._policy = policy_class(placement, trace, policy_settings)
        estimate = self._policy.estimate_turns(trace)
        if estimate and estimate.turns > MAX_TURNS:
            problem = f"jobs would take about {estimate.turns:,.0f} turns, and the limit is {MAX_TURNS:,}."
            raise InputError(f"{problem} Give a larger value.", Place(estimate.option))

    def run(self, folder: str | os.PathLike[str] | None = None, tick_s: float | None = None) -> SimulationResult:
        """Once only. With a folder, the cluster logs are written there."""
        result = SimulationResult(self._trace, self._cluster, self._settings.policy, self._settings.placement)
        if folder is None:
            SimulationEngine(self._trace, self._policy, result, None).run()
            return result
        placed = self._settings.placement != "count"
        with ClusterLog(folder, self._cluster, placed=placed, tick_s=tick_s, cores_of=_cores) as log:
            SimulationEngine(self._trace, self._policy, result, log).run()
        return result


def _check_jobs_fit(trace: Trace, cluster: Cluster, placement: Placement) -> None:
    if placement.shares_devices:
        knows_memory = all(node.gpu_memory_gb for node in cluster.nodes if node.gpus)
        if cluster.unit != "gpu" or not knows_memory:
            raise InputError("pack needs GPUs, and their memory. Give it with --gpu-memory.", Place("--placement"))
    limited_by = "the cluster has" if placement.largest == cluster.capacity else "yarn keeps to one switch, which has"
    trace.check_sizes(placement.largest, trace.unit, limited_by, "Give a larger cluster, or remove such jobs.")


def _cores(job: TraceJob) -> int:
    """Where the trace does not say, Tiresias's rule: 2 for each worker, and 4 for the parameter server beside each."""
    if job.cpus is not None:
        return job.cpus
    if job.size == 1:
        return 2  # it needs no parameter server
    return 6 * job.size
