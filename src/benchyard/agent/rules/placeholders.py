"""The placeholders that only the host can fill in, such as `run.dir`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..protocol import layout
from .quoting import fill
from .services import command_host_count

if TYPE_CHECKING:
    from ..protocol.orders import RunOrder, ScriptOrArgv
    from ..protocol.worker_messages import HostNames, WorkerOrder

RUN_DIR_VARIABLE = "BENCHYARD_RUN_DIR"  # has `run.dir` in every step, and so marks the attempt's processes
CAMPAIGN_DIR = "campaign.dir"  # only we use it, to lead batch scripts to their inputs


class TreeCopy(NamedTuple):
    """The files of a git revision on a host."""

    tree: str  # the folder that no run writes to
    path: str  # the attempt's own copy of it


def late_names(order: RunOrder, root: str, host: str) -> HostNames:
    """The values of those placeholders for one order."""
    hosts = order.get("hosts", [host])
    if "service" in order:
        hosts = hosts[: command_host_count(order)]
    names: HostNames = {
        "run.dir": f"{root}/{order['dir']}",
        "run.hosts": hosts,
        "run.master": hosts[0],
        CAMPAIGN_DIR: order["base"],
        "host.name": host,
        "host.rank": str(order.get("rank", 0)),
        "run.port": str(order.get("port")),
    }
    for task, needed in order.get("needs", {}).items():
        paths = [f"{root}/{path}" for path in needed]
        names[f"needs.{task}.dirs"] = paths
        names[f"needs.{task}.dir"] = paths[0]
    if "trees" in order:
        # A batch job's warm-up has the id and the number of its run.
        copies = f"{root}/{layout.TREE_COPIES}/{order['id']}.{order['n']}{'.warm-up' if order.get('discard') else ''}"
        for name, tree in order["trees"].items():
            names[f"{name}.tree"] = f"{root}/{layout.TREES}/{tree}"
            names[f"{name}.dir"] = f"{copies}/{name}"
    return names


def tree_copies(order: WorkerOrder) -> list[TreeCopy]:
    """One for each git parameter whose folder the attempt reads. They all lie in one folder."""
    names = order["names"]
    return [TreeCopy(str(names[f"{name}.tree"]), str(names[f"{name}.dir"])) for name in order["trees"]]


def run_dir(order: WorkerOrder) -> str:
    """The attempt's folder."""
    return str(order["names"]["run.dir"])


def run_hosts(order: WorkerOrder) -> list[str]:
    """The addresses of the hosts that run the attempt's command, in rank order."""
    return list(order["names"]["run.hosts"])


def is_multi_node(order: RunOrder) -> bool:
    """Whether the attempt has several hosts, with those of its service."""
    return len(order.get("hosts", ())) > 1


def fill_command(command: ScriptOrArgv, names: HostNames) -> ScriptOrArgv:
    """Fill in a script, or an argv."""
    if isinstance(command, str):
        return fill(command, names)
    return fill_argv(command, names)


def fill_argv(argv: list[str], names: HostNames) -> list[str]:
    """A word that is only the placeholder of a list becomes a word for each item."""
    words: list[str] = []
    for word in argv:
        is_placeholder = word.startswith("\0") and word.endswith("\0")
        if is_placeholder and isinstance(names.get(word[1:-1]), list):
            words += names[word[1:-1]]
        else:
            words.append(fill(word, names))
    return words
