"""Which of the readings of AMD's tools belong to a run.

The tools number devices in their own order, which on some hosts is not the runtime's. Some devices share a reading.
"""

from __future__ import annotations

import subprocess
from typing import Callable, Mapping, Sequence

from ..system.kfd import Node, Topology
from .gpu_output import LAYOUTS, Card
from .polling import CALL_S, AttributionError

_listings: dict[tuple[str, Topology], list[Card]] = {}


def listing(program: str, topology: Topology, environment: Mapping[str, str]) -> list[Card]:
    """The devices by `amd-smi list`, since `amd-smi metric` has only their numbers. One answer serves many runs."""
    if not _listings.get((program, topology)):
        try:
            reply = subprocess.run(
                [program, "list", "--json"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment,
                timeout=CALL_S,
            )
            _listings[program, topology] = LAYOUTS["amd"](reply.stdout.decode(errors="replace"))
        except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError, AttributeError):
            return []
    return _listings[program, topology]


def charged(
    cards: Sequence[Card],
    listed: Sequence[Card],
    topology: Topology,
    given: Sequence[str] | None,
    fault: Callable[[str], None],
) -> list[Card]:
    """The `given` devices, or all, under the runtime's numbers. `fault` is told why a value is left out."""
    if not cards:
        return []
    by_node = _dies_shared_out(_matched(cards, listed, topology), topology, fault)
    nodes = []
    if given is None:
        given = [str(number) for number in range(len(topology.nodes))]
    for name in given:
        node = topology.find(name)
        if node is None:
            raise AttributionError(f"the run has the AMD device {name}, which the kernel's KFD does not list")
        nodes.append(node)
    found = []
    for node in nodes:
        card = by_node.get(node, Card(""))
        if partitions := topology.partitions(node):
            if topology.has_hidden or not set(partitions) <= set(nodes):
                raise AttributionError(
                    "the run has only some partitions of an AMD card, and the readings are those of the whole card"
                )
            card = card._replace(power_w=_share([by_node.get(each, Card("")) for each in partitions]))
        found.append(card._replace(id=str(topology.nodes.index(node))))
    return found


def _matched(cards: Sequence[Card], listed: Sequence[Card], topology: Topology) -> dict[Node, Card]:
    """In the tool's order. A card that we may not use is dropped."""
    identities = {card.id: card for card in listed}
    found = {}
    for card in cards:
        if node := _node_of(identities.get(card.id, card), topology.nodes):
            found[node] = card
    if found:
        return found
    # The orders differ between boards, so the host's only board needs no matching.
    one_board = len(cards) == 1 or (len(cards) == 2 and any(card.second_die for card in cards))
    if one_board and len(cards) == len(topology.nodes) and not topology.has_hidden:
        return dict(zip(topology.nodes, cards))
    raise AttributionError(
        "AMD's tools give no PCI address that the kernel knows, so their numbers cannot be matched to the run's devices"
    )


def _node_of(card: Card, nodes: Sequence[Node]) -> Node | None:
    """Partitions may share an address, so the kernel's own ids come first."""
    for matches in (
        [node for node in nodes if node.gpu_id == card.gpu_id],
        [node for node in nodes if node.number == card.node],
        [node for node in nodes if card.address and node.address == card.address],
    ):
        if len(matches) == 1:
            return matches[0]
    return None


def _dies_shared_out(cards: dict[Node, Card], topology: Topology, fault: Callable[[str], None]) -> dict[Node, Card]:
    """On an MI250, one die shows the whole board's power, and the other none or 0. Each is charged half."""
    marked = any(card.second_die for card in cards.values())
    dies = [node for node in cards if node.two_dies]
    if marked and not dies:
        dies = list(cards)
    complete = not topology.has_hidden and len(cards) == len(topology.nodes)
    # A board's dies are neighbours in both orders, but only the kernel's has a place for the dies that we cannot see.
    boards: dict[int, list[Node]] = {}
    for place, node in enumerate(dies):
        boards.setdefault((place if complete else node.position) // 2, []).append(node)
    found = dict(cards)
    for board in boards.values():
        shown = {cards[node].power_w for node in board} - {None, 0}
        board_w = shown.pop() if len(shown) == 1 else None
        if board_w is None and len(board) == 1:
            fault("the power of an MI250 shows on its first die, which the job does not have. Ask for both dies")
        for node in board:
            found[node] = cards[node]._replace(power_w=board_w / 2 if board_w else None)
    return found


def _share(partitions: Sequence[Card]) -> float | None:
    """The first partition shows the whole card's power. The others repeat it, or show none."""
    card_w = next((card.power_w for card in partitions if card.power_w), None)
    return card_w / len(partitions) if card_w else None
