"""What --repeat does to a campaign's tasks."""

from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode
from benchyard.errors import Place


def with_repeat(tables: dict[str, MapNode], repeat: int) -> dict[str, MapNode]:
    """--repeat is for the measured tasks. A build that others need, or a merge of repeated runs, keeps its one run."""
    needs = {name: _needed_tasks(table) for name, table in tables.items()}
    needed = {other for others in needs.values() for other in others}
    repeated = {name for name, table in tables.items() if _is_repeated(table.entries.get("repeat"))}
    place = Place("--repeat")
    changed = dict(tables)
    for name, table in tables.items():
        is_build = name in needed
        is_merge = not repeated.isdisjoint(needs[name])
        if name in repeated or not (is_build or is_merge):
            entries = table.entries | {"repeat": ScalarNode(place, str(repeat))}
            changed[name] = MapNode(table.place, entries, table.keys | {"repeat": place})
    return changed


def _is_repeated(repeat: Node | None) -> bool:
    if isinstance(repeat, ScalarNode):
        return repeat.text != "1"
    return repeat is not None


def _needed_tasks(table: MapNode) -> list[str]:
    names = []
    for key in ("needs", "needs_any"):
        node = table.entries.get(key)
        items = node.items if isinstance(node, ListNode) else [node]
        names += [item.text for item in items if isinstance(item, ScalarNode)]
    return names
