"""What the end of a job means for an attempt that was in it. Pure."""

from typing import NamedTuple

from benchyard.providers.base import Verdict


class Blame(NamedTuple):
    """Why an attempt ended with its job."""

    cause: str  # "lost" blames no run
    advice: str  # to add to the message


def blame(verdict: Verdict, *, alone: bool, had_its_time: bool, checkpoint: bool) -> Blame:
    """An attempt is `alone` if its job had no other, and `had_its_time` if it would get no more in another job."""
    if verdict == "oom" and alone:
        return Blame("oom", ". Ask for more `memory`")
    if verdict == "disk" and alone:
        return Blame("disk", ". Raise that limit, or write large files to a claim")
    if verdict == "timeout" and had_its_time and not checkpoint:
        return Blame("timeout", ". Raise `walltime`")
    return Blame("lost", "")
