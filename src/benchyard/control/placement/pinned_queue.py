"""The pinned runs that wait on one site, filed so that a host finds a run whose other hosts are free too."""

import heapq
import itertools
from collections.abc import Collection, Iterator

from msgspec import Struct

from benchyard.control.placement.service_order import turn_of
from benchyard.control.runs import Run
from benchyard.model.plan import Plan

# With at least this many free hosts, a host soon meets one of them among its partners. With fewer, it is quicker to
# look each of those up. Either way a search takes about this many steps on a thousand hosts.
_MANY_FREE = 32

# A run behind its sort key: its round, its task, and its place in the random order. The least is first.
_Entry = tuple[int, int, int, Run]


class HostGroup(Struct, eq=False, gc=False):
    """The runs that wait for the same hosts."""

    hosts: tuple[str, ...]
    # Groups go in the order of this number.
    turn: int
    heap: list[_Entry]

    @property
    def next_run(self) -> Run:
        return self.heap[0][-1]

    @property
    def next_round(self) -> int:
        return self.heap[0][0]

    def partners(self) -> Iterator[tuple[str, str]]:
        """Each host with the next one. A lone host is its own partner."""
        return zip(self.hosts, (*self.hosts[1:], self.hosts[0]), strict=True)


class PinnedQueue:
    """Groups take their turns in the order of the plan, and go to the back after each round of their repeats."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._groups: dict[tuple[str, ...], HostGroup] = {}
        # By host, and then by its partner in the group.
        self._by_host: dict[str, dict[str, list[HostGroup]]] = {}
        self._turns = itertools.count()

    def hosts(self) -> list[str]:
        """Those for which a run waits."""
        return list(self._by_host)

    def push(self, run: Run, hosts: tuple[str, ...]) -> None:
        group = self._groups.get(hosts)
        if group is None:
            group = HostGroup(hosts, 0, [])
            self._file(group)
        turn = turn_of(self._plan, run)
        heapq.heappush(group.heap, (turn.round, self._plan.points[run.point].task, turn.place, run))

    def pop(self, group: HostGroup) -> Run:
        round_number, _, _, run = heapq.heappop(group.heap)
        if not group.heap:
            self._unfile(group)
        elif group.next_round > round_number:
            self._unfile(group)
            self._file(group)
        return run

    def pop_all(self, host: str) -> list[Run]:
        """All the runs that wait for this host."""
        runs = []
        for group in list(self.groups_of(host)):
            self._unfile(group)
            runs += [entry[-1] for entry in sorted(group.heap)]
        return runs

    def groups_of(self, host: str) -> Iterator[HostGroup]:
        return itertools.chain.from_iterable(self._by_host.get(host, {}).values())

    def candidates(self, host: str, free: Collection[str]) -> Iterator[HostGroup]:
        """The host's groups, in turn, in which its partner is one of the `free` hosts."""
        by_partner = self._by_host.get(host, {})
        if len(free) >= _MANY_FREE:
            for partner in filter(free.__contains__, by_partner):
                yield from by_partner[partner]
            return
        groups = [group for partner in free for group in by_partner.get(partner, ())]
        yield from sorted(groups, key=lambda group: group.turn)

    def _file(self, group: HostGroup) -> None:
        group.turn = next(self._turns)
        self._groups[group.hosts] = group
        for host, partner in group.partners():
            self._by_host.setdefault(host, {}).setdefault(partner, []).append(group)

    def _unfile(self, group: HostGroup) -> None:
        del self._groups[group.hosts]
        for host, partner in group.partners():
            by_partner = self._by_host[host]
            by_partner[partner].remove(group)
            if not by_partner[partner]:
                del by_partner[partner]
            if not by_partner:
                del self._by_host[host]
