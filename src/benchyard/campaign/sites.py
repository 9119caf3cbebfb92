"""Finding and reading sites: from the campaign, from the user's own list, or from a file named with --site."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from benchyard.campaign import document, hostfile, keys, site_keys
from benchyard.campaign.document import MapNode, Node, ScalarNode
from benchyard.campaign.field_types import checked, expect
from benchyard.campaign.site_keys import POOL_KEYS, ProviderRegistry
from benchyard.errors import InputError, Place, unknown
from benchyard.model.site import DEFAULT_SITE, POOL, PoolSettings, SettingError, Site, SiteKind, SiteSettings
from benchyard.text import hostlist

# --hosts is short for a --site that begins with one of these.
HOSTS_PREFIX = "ssh:"
HOST_FILE_PREFIX = "ssh:@"
FILE_CHOICE = re.compile(r"(.*\.ya?ml)(?::([^:/@]+))?", re.IGNORECASE | re.DOTALL)
_HOSTS_PROVIDER = "ssh"
_SITE_OPTION = Place("--site")
# The keys that are fields of every site. The others go to the provider's settings.
_SITE_FIELDS = ("slots", "gpus", "python", "root", "sudo", "vars")


class Sites:
    """Looks sites up by name. The user's own are checked only when used, as they serve many campaigns."""

    def __init__(self, providers: ProviderRegistry, own: Node | None = None, folder: Path | None = None) -> None:
        self._providers = providers
        self._known: dict[str, Site] = {}
        self._add(_by_name(own), folder)

    def __getitem__(self, name: str) -> Site:
        """Raises ValueError with advice for an unknown name."""
        if name not in self._known:
            self._add_from_user_list(name, may_be_pool=True)
        return self._known[name]

    def choose(self, choice: str) -> list[Site]:
        """The sites of one --site: a name, `ssh:HOSTS`, `ssh:@FILE`, a file of sites, FILE:NAME, or SITE@JOB."""
        if choice.startswith(HOST_FILE_PREFIX):
            return [self._site_of_hosts(hostfile.read(choice.removeprefix(HOST_FILE_PREFIX)))]
        if choice.startswith(HOSTS_PREFIX):
            hosts = checked(hostlist.expand, [choice.removeprefix(HOSTS_PREFIX)], Place("--hosts"))
            return [self._site_of_hosts(hosts)]
        if in_file := FILE_CHOICE.fullmatch(choice):
            return self._sites_in_file(in_file[1], wanted=in_file[2])
        if "@" in choice:
            choice, _, job = choice.rpartition("@")
            try:
                return [self._providers.in_job(site, job) for site in self.choose(choice)]
            except ValueError as error:
                raise InputError(str(error), _SITE_OPTION) from None
        return [checked(self.__getitem__, choice, _SITE_OPTION)]

    def _site_of_hosts(self, hosts: list[str]) -> Site:
        settings = msgspec.convert({"hosts": hosts}, self._providers.settings_type(_HOSTS_PROVIDER))
        return Site("hosts", _HOSTS_PROVIDER, settings)

    def _sites_in_file(self, file: str, wanted: str | None) -> list[Site]:
        path = Path(file)
        node = _parse(path)
        listed: dict[str, Node]
        if isinstance(node, MapNode) and _is_one_site(node):
            listed = {checked(keys.title, path.stem, node.place): node}
        else:
            listed = _by_name(node)
        if not listed:
            raise InputError("there is no site here. Begin with `provider:`.", Place(file))
        if wanted and wanted not in listed:
            raise InputError(unknown("site", wanted, listed), Place(file))
        self._add(listed, path.absolute().parent)
        if wanted:
            return [self._known[wanted]]
        return [self._known[name] for name in listed]

    def _add_from_user_list(self, name: str, may_be_pool: bool) -> None:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "benchyard", "sites.yaml")
        listed = _by_name(_parse(config)) if os.path.exists(config) else {}
        if name in listed:
            if not may_be_pool and _is_pool(listed[name]):
                raise _pool_in_pool(name)
            self._add({name: listed[name]}, config.parent)
        elif name == DEFAULT_SITE:
            self._known[name] = Site(name, DEFAULT_SITE, self._providers.settings_type(DEFAULT_SITE)())
        else:
            raise ValueError(unknown("site", name, [DEFAULT_SITE, *self._known, *listed]))

    def _add(self, listed: dict[str, Node], folder: Path | None) -> None:
        tables: dict[str, MapNode] = {}
        for name, node in listed.items():
            tables[name] = expect(node, MapNode, name)
            self._known[name] = _read_site(self._providers, name, tables[name], folder)
        # A pool may name sites that come after it.
        for name, table in tables.items():
            if _is_pool(table):
                self._known[name] = dataclasses.replace(self._known[name], members=self._members(name, table))

    def _members(self, pool: str, table: MapNode) -> tuple[Site, ...]:
        place = table.keys.get("sites", table.place)
        names = site_keys.site_record(POOL_KEYS).read(table, pool).get("sites", [])
        if not names or len(set(names)) < len(names):
            raise InputError("a pool needs `sites`, each named once, as in [rack, cluster].", place)
        return tuple(checked(self._member, name, place) for name in names)

    def _member(self, name: str) -> Site:
        if name not in self._known:
            self._add_from_user_list(name, may_be_pool=False)
        if self._known[name].kind is SiteKind.POOL:
            raise _pool_in_pool(name)
        return self._known[name]


def _pool_in_pool(name: str) -> ValueError:
    return ValueError(f'"{name}" is a pool, and cannot be in one. List its sites here.')


def _is_pool(node: Node) -> bool:
    provider = node.entries.get("provider") if isinstance(node, MapNode) else None
    return isinstance(provider, ScalarNode) and provider.text.lower() == POOL


def _is_one_site(table: MapNode) -> bool:
    return not all(isinstance(node, MapNode) for node in table.entries.values())


def _parse(path: Path) -> Node | None:
    """A file of sites, which may have them under `sites:`."""
    node = document.parse(document.read_bytes(path, document.MAX_FILE_BYTES), str(path))
    if isinstance(node, MapNode) and list(node.entries) == ["sites"]:
        return node.entries["sites"]
    return node


def _by_name(node: Node | None) -> dict[str, Node]:
    if node is None:
        return {}
    table: MapNode = expect(node, MapNode, "sites")
    return {checked(keys.title, name, table.keys[name]): site for name, site in table.entries.items()}


def _read_site(providers: ProviderRegistry, name: str, table: MapNode, folder: Path | None) -> Site:
    provider, settings_type = _provider_of(providers, table)
    own_keys = POOL_KEYS if provider == POOL else providers.site_keys(provider)
    record = site_keys.site_record(own_keys)
    lacks_provider = "provider" not in table.entries and name != DEFAULT_SITE
    if lacks_provider or not table.entries.keys() <= record.fields.keys():
        _refuse(providers, name, table, provider, settings_type.site_kind)
    values: dict[str, Any] = record.read(table, name)
    for key, described in own_keys.items():
        if key in values and described.convert:
            values[key] = checked(described.convert, values[key], table.keys[key])
    common = {key: values.pop(key) for key in _SITE_FIELDS if key in values}
    try:
        settings = msgspec.convert(values, settings_type)
    except msgspec.ValidationError as error:
        problem = f'the provider "{provider}" reads a key as another type than its field has: {error}'
        raise InputError(f"{problem}. Tell the provider's authors.", table.place) from None
    site = Site(name, provider, settings, folder=folder, **common)
    try:
        settings.check(site)
    except SettingError as error:
        raise InputError(str(error), table.keys.get(error.key, table.place)) from None
    return site


def _provider_of(providers: ProviderRegistry, table: MapNode) -> tuple[str, type[SiteSettings]]:
    """Its name, and the type of its settings."""
    node = table.entries.get("provider")
    if node is None:
        return DEFAULT_SITE, providers.settings_type(DEFAULT_SITE)
    provider = expect(node, ScalarNode, "provider").text.lower()
    if provider == POOL:
        return POOL, PoolSettings
    try:
        return provider, providers.settings_type(provider)
    except KeyError:
        raise InputError(unknown("provider", provider, [*providers.names(), POOL]), node.place) from None
    except InputError as error:
        raise InputError(str(error), node.place) from None


def _refuse(providers: ProviderRegistry, name: str, table: MapNode, provider: str, kind: SiteKind) -> NoReturn:
    """Say what is wrong with a site that has no `provider`, or a key that is not its provider's."""
    tables = site_keys.keys_by_provider(providers)
    all_keys = site_keys.first_of_each([tables[provider], *tables.values()])
    given = site_keys.site_record(all_keys).read(table, name)  # raises for a key that no provider has
    if "provider" not in given and name != DEFAULT_SITE:
        raise InputError(f'the site "{name}" needs a `provider`: {", ".join(tables)}.', table.place)
    key = min(given.keys() - {"provider", "vars", *tables[provider]})
    owners = ", ".join(other for other, own_keys in tables.items() if key in own_keys)
    message = f"`{key}` is for the provider {owners}, and this site's is {provider}."
    if kind is SiteKind.BATCH and all_keys[key].advice_elsewhere:
        message += f" {all_keys[key].advice_elsewhere}"
    raise InputError(message, table.keys[key])
