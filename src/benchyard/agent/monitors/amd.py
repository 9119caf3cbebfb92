"""Which of the readings of AMD's tools belong to a run.

The tools number devices in their own order, which on some hosts is not the runtime's. Some devices share a reading.
"""

from __future__ import annotations

import subprocess
from typing import Callable, Mapping, Sequence

from ..system.kfd import KfdNode, Topology
from .gpu_output import LAYOUTS, Card
from .sampler import AttributionError
from .tools import CALL_TIMEOUT_S

_NO_READINGS = Card("")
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
                timeout=CALL_TIMEOUT_S,
            )
            _listings[program, topology] = LAYOUTS["amd"](reply.stdout.decode(errors="replace"))
        except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError, AttributeError):
            return []
    return _listings[program, topology]


def cards_of_run(
    cards: Sequence[Card],
    listed: Sequence[Card],
    topology: Topology,
    given: Sequence[str] | None,
    fault: Callable[[str], None],
) -> list[Card]:
    """The `given` devices, or all, under the runtime's numbers. `fault` is told why a value is left out."""
    if not cards:
        return []
    by_node = _with_power_per_die(_by_node(cards, listed, topology), topology, fault)
    nodes = list(topology.nodes) if given is None else [_named_node(name, topology) for name in given]
    found = []
    for node in nodes:
        card = by_node.get(node, _NO_READINGS)
        partitions = topology.partitions(node)
        if partitions:
            if topology.has_hidden or not set(partitions) <= set(nodes):
                raise AttributionError(
                    "the run has only some partitions of an AMD card, and the readings are those of the whole card"
                )
            partition_cards = [by_node.get(partition, _NO_READINGS) for partition in partitions]
            card = card._replace(power_w=_power_per_partition(partition_cards))
        found.append(card._replace(id=str(topology.nodes.index(node))))
    return found


def _named_node(name: str, topology: Topology) -> KfdNode:
    node = topology.find(name)
    if node is None:
        raise AttributionError(f"the run has the AMD device {name}, which the kernel's KFD does not list")
    return node


def _by_node(cards: Sequence[Card], listed: Sequence[Card], topology: Topology) -> dict[KfdNode, Card]:
    """Each card under its node, in the tool's order. A card that we may not use is dropped."""
    identities = {card.id: card for card in listed}
    found = {}
    for card in cards:
        node = _node_of(identities.get(card.id, card), topology.nodes)
        if node:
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


def _node_of(card: Card, nodes: Sequence[KfdNode]) -> KfdNode | None:
    """Partitions may share an address, so the kernel's own ids come first."""
    for matches in (
        [node for node in nodes if node.gpu_id == card.gpu_id],
        [node for node in nodes if node.number == card.node],
        [node for node in nodes if card.address and node.address == card.address],
    ):
        if len(matches) == 1:
            return matches[0]
    return None


def _with_power_per_die(
    cards: dict[KfdNode, Card], topology: Topology, fault: Callable[[str], None]
) -> dict[KfdNode, Card]:
    """On an MI250, one die shows the whole board's power, and the other none or 0. Each is charged half."""
    dies = [node for node in cards if node.two_dies]
    if not dies and any(card.second_die for card in cards.values()):
        dies = list(cards)
    sees_all = not topology.has_hidden and len(cards) == len(topology.nodes)
    # A board's dies are neighbours in both orders, but only the kernel's has a place for the dies that we cannot see.
    boards: dict[int, list[KfdNode]] = {}
    for place_in_tool, node in enumerate(dies):
        place = place_in_tool if sees_all else node.position
        boards.setdefault(place // 2, []).append(node)
    found = dict(cards)
    for board in boards.values():
        shown = {cards[node].power_w for node in board} - {None, 0}
        board_w = shown.pop() if len(shown) == 1 else None
        if board_w is None and len(board) == 1:
            fault("the power of an MI250 shows on its first die, which the job does not have. Ask for both dies")
        for node in board:
            found[node] = cards[node]._replace(power_w=board_w / 2 if board_w else None)
    return found


def _power_per_partition(partitions: Sequence[Card]) -> float | None:
    """The first partition shows the whole card's power. The others repeat it, or show none."""
    card_w = next((card.power_w for card in partitions if card.power_w), None)
    return card_w / len(partitions) if card_w else None
