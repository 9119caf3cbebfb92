"""Sites: from the campaign, from the user's own list, or from a file named with --site."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchyard.campaign import document, hostlist, keys
from benchyard.campaign.document import Node, Table
from benchyard.campaign.shapes import checked, expect
from benchyard.errors import InputError, Place, unknown

HOSTS_PREFIX = "ssh:"
# Each provider, with the keys that only it has.
_PROVIDERS = {"local": (), "ssh": ("hosts", "ssh_options", "lost_after")}
_LATER_PROVIDERS = ("slurm", "oar", "lsf", "kubernetes", "pool")


@dataclass(frozen=True)
class Site:
    """`slots` is 0 for one per core. Paths in `ssh_options` are relative to `folder`."""

    name: str
    provider: str = "local"
    slots: int = 1
    gpus: list[str] | None = None
    python: str | None = None
    root: str | None = None
    vars: dict[str, Any] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    ssh_options: list[str] = field(default_factory=list)
    lost_after: float = 60.0
    folder: Path | None = None


class Sites:
    """Looks sites up by name. The user's own are checked only when used, as they serve many campaigns."""

    def __init__(self, own: Node | None = None, folder: Path | None = None) -> None:
        self._known = {name: _read(name, node, folder) for name, node in _listed(own).items()}

    def __getitem__(self, name: str) -> Site:
        if name not in self._known:
            config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "benchyard", "sites.yaml")
            listed = _listed(_parse(config)) if os.path.exists(config) else {}
            if name != "local" and name not in listed:
                raise ValueError(unknown("site", name, ["local", *self._known, *listed]))
            self._known[name] = _read(name, listed[name], config.parent) if name in listed else Site(name)
        return self._known[name]

    def choose(self, choice: str) -> list[Site]:
        """The sites that one --site stands for: a name, `ssh:HOSTS`, or a file with one site or several."""
        if choice.startswith(HOSTS_PREFIX):
            hosts = checked(hostlist.expand, [choice.removeprefix(HOSTS_PREFIX)], Place("--hosts"))
            return [Site("hosts", "ssh", hosts=hosts)]
        if not choice.lower().endswith((".yaml", ".yml")):
            return [checked(self.__getitem__, choice, Place("--site"))]
        path = Path(choice)
        node = _parse(path)
        if isinstance(node, Table) and _is_one_site(node):
            listed: dict[str, Node] = {checked(keys.title, path.stem, node.place): node}
        elif not (listed := _listed(node)):
            raise InputError("there is no site here. Begin with `provider:`.", Place(choice))
        self._known |= {name: _read(name, site, path.absolute().parent) for name, site in listed.items()}
        return [self._known[name] for name in listed]


def _is_one_site(table: Table) -> bool:
    return not all(isinstance(node, Table) for node in table.entries.values())


def _parse(path: Path) -> Node | None:
    text = document.decode(document.read_bytes(path, document.MAX_FILE_BYTES), str(path))
    node = document.parse(text, str(path))
    return node.entries["sites"] if isinstance(node, Table) and list(node.entries) == ["sites"] else node


def _listed(node: Node | None) -> dict[str, Node]:
    if node is None:
        return {}
    table: Table = expect(node, Table, "sites")
    return {checked(keys.title, name, table.keys[name]): site for name, site in table.entries.items()}


def _read(name: str, node: Node, folder: Path | None) -> Site:
    table: Table = expect(node, Table, name)
    provider = "local"
    if "provider" in table.entries:
        place = table.entries["provider"].place
        provider = expect(table.entries["provider"], document.Scalar, "provider").text.lower()
        if provider in _LATER_PROVIDERS:
            raise InputError(f"the provider {provider} is not supported in this version of benchyard.", place)
        if provider not in _PROVIDERS:
            raise InputError(unknown("provider", provider, _PROVIDERS), place)
    settings = keys.SITE.read(table, name)
    if "provider" not in settings and name != "local":
        raise InputError(f'the site "{name}" needs a `provider`: {", ".join(_PROVIDERS)}.', table.place)
    for other, own in _PROVIDERS.items():
        for key in settings.keys() & own if other != provider else ():
            raise InputError(f"`{key}` is for the provider {other}, and this site's is {provider}.", table.keys[key])
    if provider == "ssh":
        settings["hosts"] = checked(hostlist.expand, settings.get("hosts", []), table.keys.get("hosts", table.place))
    return Site(name, **{**settings, "provider": provider}, folder=folder)
