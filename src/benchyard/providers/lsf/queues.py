"""What LSF's queues allow, and whether their hosts work. Where a site does not say, nothing is concluded."""

import math
import re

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
    # A group's name ends in /, and a preference follows a +. For all hosts, bhosts is given no name.
    names = [re.sub(r"/?(\+[0-9]+)?$", "", word) for word in listed if not word.startswith("~")]
    if {"all", "-", "others"} & set(names):
        names = []
    table = await front.output(["bhosts", "-w", *names], env=ONE_TRY)
    states = re.findall(r"(?m)^\S+ +(ok|un[a-z]+|closed\w*) ", table)
    return bool(states) and all(state in _OUT_OF_USE for state in states)
