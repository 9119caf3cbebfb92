"""What the states that sinfo gives a node mean for a job that names it."""

import re
from collections.abc import Mapping

from benchyard.model.host_states import HostState
from benchyard.providers.base import JobRequest

# The count of CPUs comes first, since `states.rows` knows a row by its first digit. The reason may have any character.
FORMAT = "--format=%c|%N|%P|%T|%E"
UNUSABLE_STATES = ("down", "drain", "fail", "future", "inval")
_BUSY_STATES = ("alloc", "mix")


def named_reservation(request: JobRequest, environment: Mapping[str, str]) -> str | None:
    """The reservation of Slurm's own, made by an administrator, in which the job is to run."""
    in_options = re.findall(r"(?:^| )--reservation[= ](\S+)", " ".join(request.options))
    return in_options[-1] if in_options else environment.get("SBATCH_RESERVATION")


def host_state(state: str, reason: str, is_in_reservation: bool) -> HostState:
    """A * after the state says that the node does not answer, and a $ that it is reserved for maintenance."""
    word = re.sub(r"[^a-z_].*", "", state)
    why = "" if reason.strip().lower() in ("", "none") else f" ({reason.strip()})"
    if word.startswith(UNUSABLE_STATES):
        return HostState(word + why)
    if "*" in state:
        return HostState("not responding")
    if (word == "maint" or "$" in state) and not is_in_reservation:
        return HostState("reserved for maintenance")
    return HostState(is_busy=word.startswith(_BUSY_STATES) or (word == "reserved" and not is_in_reservation))
