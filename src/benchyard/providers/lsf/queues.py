"""What LSF's queues allow, and whether their hosts work. Where a site does not say, nothing is concluded."""

import math
import re

from benchyard.model.host_states import HostState
from benchyard.providers.base import SchedulerUnreachableError
from benchyard.providers.front_end import FrontEnd

# Without it, commands wait for ever while LSF is down, and so does bsub at the cap.
ONE_TRY = {"LSB_NTRIES": "1"}
# The other states, such as closed_Full and closed_Excl, are those of a host that works and is busy.
_OUT_OF_USE = ("unavail", "unreach", "unlicensed", "closed_Adm", "closed_LIM", "closed_Lock", "closed_Wind")


async def run_limits_s(front: FrontEnd) -> list[float]:
    """The longest run time of each queue that has one. It reads like `2880.0 min of host1`."""
    text = await front.output(["bqueues", "-noheader", "-o", "max_runlimit"], env=ONE_TRY)
    return [math.floor(float(minutes)) * 60.0 for minutes in re.findall(r"(?m)^ *([0-9]{1,9}(?:\.[0-9]+)?)", text)]


async def is_out_of_use(front: FrontEnd, queue: str) -> bool:
    """Whether all the hosts of a queue are down or closed. LSF then finds no host suitable for any job."""
    listed = (await front.output(["bqueues", "-noheader", "-o", "hosts", queue], env=ONE_TRY)).split()
    if not listed:
        return False
    table = await front.output(["bhosts", "-w", *_included(listed)], env=ONE_TRY)
    states = re.findall(r"(?m)^\S+ +(ok|un[a-z]+|closed\w*) ", table)
    return bool(states) and all(state in _OUT_OF_USE for state in states)


async def host_states(front: FrontEnd, queue: str | None) -> dict[str, HostState]:
    """Of the hosts of a queue, or else of the default queues."""
    names = [queue] if queue else await _default_queues(front)
    listed = (await _query(front, ["bqueues", "-noheader", "-o", "hosts", *names])).split()
    states = await _bhosts(front, _included(listed))
    excluded = [word.strip("~/") for word in listed if word.startswith("~")]
    if excluded:
        for host in await _bhosts(front, excluded):
            states.pop(host, None)
    return states


async def _default_queues(front: FrontEnd) -> list[str]:
    if own := front.environment.get("LSB_DEFAULTQUEUE"):
        return own.split()
    parameters = await front.output(["bparams", "-a"], env=ONE_TRY)
    found = re.search(r"(?m)^\s*DEFAULT_QUEUE *= *(.*)", parameters)
    return found[1].split() if found else []


async def _bhosts(front: FrontEnd, names: list[str]) -> dict[str, HostState]:
    """Without -X, a condensed group would be one row. A host with no slots, such as a login node, takes no job."""
    table = await _query(front, ["bhosts", "-w", "-X", *names])
    states = {}
    for host, state, slots, jobs in re.findall(r"(?m)^(\S+) +(ok|un[a-z]+|closed\w*) +\S+ +(\S+) +([0-9]+)", table):
        # A dispatch window opens again by itself.
        has_problem = state in _OUT_OF_USE and state != "closed_Wind"
        if slots != "0":
            states[host] = HostState(state) if has_problem else HostState(is_busy=state != "ok" or jobs != "0")
    return states


async def _query(front: FrontEnd, argv: list[str]) -> str:
    result = await front.run(argv, env=ONE_TRY)
    if result.code != 0:
        raise SchedulerUnreachableError(f"{argv[0]}: {result.words}")
    return result.stdout


def _included(listed: list[str]) -> list[str]:
    """What to give bhosts for a queue's HOSTS, which is nothing for all hosts.

    A group's name ends in /, a first host's in !, and a preference follows a +.
    """
    names = [re.sub(r"/?(!|\+[0-9]+)?$", "", word) for word in listed if not word.startswith("~")]
    return [] if {"all", "-", "others"} & set(names) else names
