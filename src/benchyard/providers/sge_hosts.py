"""What the states of Grid Engine's queues mean for a job that names their host."""

from collections.abc import Iterable
from xml.etree import ElementTree

from benchyard.model.host_states import HostState

# The letters of a queue that takes no job until someone steps in. The others pass, as a load alarm does.
PROBLEMS = {
    "u": "not responding",
    "d": "disabled",
    "E": "in an error state",
    "o": "removed from its queue",
    "c": "configured ambiguously",
}


def host_states(queues: Iterable[ElementTree.Element]) -> dict[str, HostState]:
    """From what `qstat -f -xml` says of each queue on each host. A host works if any of its queues does."""
    problems: dict[str, list[str | None]] = {}
    busy = set()
    for queue in queues:
        host = (queue.findtext("name") or "").partition("@")[2]
        letters = queue.findtext("state") or ""
        problem = next((words for letter, words in PROBLEMS.items() if letter in letters), None)
        problems.setdefault(host, []).append(problem)
        if int(queue.findtext("slots_used") or 0):
            busy.add(host)
    return {
        host: HostState(is_busy=host in busy) if None in own else HostState(own[0]) for host, own in problems.items()
    }
