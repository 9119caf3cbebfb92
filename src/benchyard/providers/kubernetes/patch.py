"""Merging a site's `patch` into a pod, much as Kubernetes's own strategic merge does."""

from typing import Any


def merged(base: Any, patch: Any, main_container: str, key: str = "") -> Any:
    """Mappings are merged, where None removes a key. Items of lists are merged by `name`, or else appended.

    The one container of the patch that has no name stands for `main_container`.
    """
    if isinstance(patch, dict):
        result = dict(base) if isinstance(base, dict) else {}
        for name, value in patch.items():
            result[name] = merged(result.get(name), value, main_container, name)
        return {name: value for name, value in result.items() if value is not None}
    if not isinstance(patch, list):
        return patch
    items = list(base) if isinstance(base, list) else []
    positions = {_name(item): position for position, item in enumerate(items) if _name(item)}
    names = [_name(item) for item in patch]
    if key == "containers" and names.count("") == 1:
        names[names.index("")] = main_container
    for name, item in zip(names, patch, strict=True):
        if name in positions:
            items[positions[name]] = merged(items[positions[name]], {**item, "name": name}, main_container)
        else:
            items.append(merged(None, item, main_container))
    return items


def _name(item: Any) -> str | None:
    """Empty for a mapping that has none, and None for anything but a mapping."""
    if not isinstance(item, dict):
        return None
    return str(item.get("name") or "")
