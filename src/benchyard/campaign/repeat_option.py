"""What --repeat does to a campaign's tasks."""

from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode
from benchyard.errors import Place


def with_repeat(tables: dict[str, MapNode], repeat: int) -> dict[str, MapNode]:
    """--repeat is for the measured tasks."""
    place = Place("--repeat")
    changed = dict(tables)
    for name in measured_tasks(tables):
        table = tables[name]
        entries = table.entries | {"repeat": ScalarNode(place, str(repeat))}
        changed[name] = MapNode(table.place, entries, table.keys | {"repeat": place})
    return changed


def measured_tasks(tables: dict[str, MapNode]) -> list[str]:
    """All but those that keep their one run: a build that others need, and a merge of repeated runs."""
    needs = {name: needed_tasks(table) for name, table in tables.items()}
    needed = {other for others in needs.values() for other in others}
    repeated = {name for name, table in tables.items() if _is_repeated(table.entries.get("repeat"))}
    measured = []
    for name in tables:
        is_build = name in needed
        is_merge = not repeated.isdisjoint(needs[name])
        if name in repeated or not (is_build or is_merge):
            measured.append(name)
    return measured


def _is_repeated(repeat: Node | None) -> bool:
    if isinstance(repeat, ScalarNode):
        return repeat.text != "1"
    return repeat is not None


def needed_tasks(table: MapNode) -> list[str]:
    names = []
    for key in ("needs", "needs_any"):
        node = table.entries.get(key)
        items = node.items if isinstance(node, ListNode) else [node]
        names += [item.text for item in items if isinstance(item, ScalarNode)]
    return names
