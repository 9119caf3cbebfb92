"""From the name given to `--policy` to its policy."""

import dataclasses
import re

from benchyard.errors import InputError, Place, unknown
from benchyard.traces.simulator.policies import dlas, ordering
from benchyard.traces.simulator.policies.backfill import Easy
from benchyard.traces.simulator.policies.base import Policy
from benchyard.traces.simulator.policies.custom import CustomPolicy
from benchyard.traces.simulator.state import SimulationSettings

POLICIES: dict[str, type[Policy]] = {
    "fifo": Policy,
    "fjf": ordering.FirstFit,
    "lpjf": Policy,  # where nothing is preempted, the job that has waited longest is the one that came first
    "easy": Easy,
    "sjf": ordering.Smallest,
    "shortest": ordering.Shortest,
    "shortest-gpu": ordering.LeastService,
    "shortest-expected": ordering.ShortestExpected,
    "gittins": ordering.Gittins,
    "time-slice": ordering.TimeSlices,
    "gandiva": ordering.TimeSlices,
    "dlas": dlas.Dlas,
    "dlas-gpu": dlas.DlasGpu,
    "dlas-gpu-gittins": dlas.DlasGittins,
    "multi-dlas-gpu": dlas.MultiDlas,
}
# A name like dlas-gpu-2 includes the value of --promote.
_WITH_PROMOTION = re.compile(r"(?P<name>.*dlas.*)-(?P<promote>\d{1,6}(?:\.\d+)?)")
# Names from the literature, for which the nearest spelling here is another policy.
_KNOWN_AS = {
    "fcfs": "fifo",
    "srtf": "shortest",
    "srpt": "shortest",
    "srsf": "shortest-gpu",
    "las": "dlas",
    "2d-las": "dlas-gpu",
    "tiresias": "dlas-gpu",
    "backfill": "easy",
    "rr": "time-slice",
}
# Other simulators' policies that share GPUs, and the policy to use here with the placement `pack`.
_SHARING = {"horus": "fjf", "horus+": "dlas-gpu", "dlas-gpu-pack": "dlas-gpu"}


def choose_policy(settings: SimulationSettings) -> tuple[type[Policy], SimulationSettings]:
    """The policy's class, and the settings with whatever its name implies."""
    name = settings.policy
    if name.endswith(".py") or ".py:" in name:
        return CustomPolicy, settings
    if name in POLICIES:
        return POLICIES[name], settings
    match = _WITH_PROMOTION.fullmatch(name)
    if match and match["name"] in POLICIES:
        promote = float(re.sub(r"^0(?=\d+$)", "0.", match["promote"]))  # Tiresias writes a half as 05
        return POLICIES[match["name"]], dataclasses.replace(settings, promote=promote)
    raise InputError(_why_unknown(name), Place("--policy"))


def _why_unknown(name: str) -> str:
    if name in _SHARING:
        return f"sharing GPUs, as {name} does, is a placement here. Use --policy {_SHARING[name]} --placement pack."
    if name in _KNOWN_AS:
        return f"{name} has another name here. Use --policy {_KNOWN_AS[name]}."
    if name == "gpu-demands":
        return "demand by size of job is a chart here. Use --charts png."
    return unknown("policy", name, POLICIES)
