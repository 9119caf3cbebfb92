"""The placeholders that only the host can fill in, such as `run.dir`."""

from __future__ import annotations

from typing import Any, Mapping

from ..protocol.wire import Message
from .quoting import fill


def late_names(order: Message, root: str, host: str) -> dict[str, Any]:
    """The values of those placeholders for one order."""
    hosts = order.get("hosts", [host])
    names: dict[str, Any] = {
        "run.dir": f"{root}/{order['dir']}",
        "run.hosts": hosts,
        "run.master": hosts[0],
        "host.name": host,
        "host.rank": str(order.get("rank", 0)),
        "run.port": str(order.get("port")),
    }
    for task, needed in order.get("needs", {}).items():
        paths = [f"{root}/{path}" for path in needed]
        names[f"needs.{task}.dirs"] = paths
        names[f"needs.{task}.dir"] = paths[0]
    return names


def fill_command(command: str | list[str], names: Mapping[str, Any]) -> str | list[str]:
    """Fill in a script, or an argv. A word that is only the placeholder of a list becomes a word for each item."""
    if isinstance(command, str):
        return fill(command, names)
    words: list[str] = []
    for word in command:
        is_placeholder = word.startswith("\0") and word.endswith("\0")
        if is_placeholder and isinstance(names.get(word[1:-1]), list):
            words += names[word[1:-1]]
        else:
            words.append(fill(word, names))
    return words
