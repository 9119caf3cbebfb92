"""Sites: from the campaign, from the user's own list, or from a file named with --site."""

import dataclasses
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchyard.campaign import document, hostfile, keys
from benchyard.campaign.document import MapNode, Node
from benchyard.campaign.field_types import checked, expect
from benchyard.errors import InputError, Place, unknown
from benchyard.text import hostlist

HOSTS_PREFIX = "ssh:"
HOST_FILE_PREFIX = "ssh:@"
FILE_CHOICE = re.compile(r"(.*\.ya?ml)(?::([^:/@]+))?", re.IGNORECASE | re.DOTALL)
BATCH_SCHEDULERS = ("slurm", "lsf", "oar")
SCHEDULERS = (*BATCH_SCHEDULERS, "kubernetes")
_ON_HOSTS = ("slots", "gpus", "python", "root", "sudo")
_BATCH = (
    *(*_ON_HOSTS, "ssh_options", "lost_after", "login", "queue", "account", "walltime", "options"),
    *("pack", "max_jobs", "array_limit", "poll", "start_within", "nodes", "job", "keep"),
)
# The keys of each provider, besides `provider` and `vars`.
_PROVIDERS = {
    "local": _ON_HOSTS,
    "ssh": (*_ON_HOSTS, "hosts", "ssh_options", "lost_after"),
    "slurm": (*_BATCH, "cluster"),
    "lsf": _BATCH,
    "oar": (*_BATCH, "cluster", "besteffort", "properties", "start", "off_hours", "api", "deploy"),
    "kubernetes": (
        *("slots", "python", "root", "ssh_options", "lost_after", "login", "walltime", "options", "pack", "max_jobs"),
        *("poll", "namespace", "context", "image", "image_pull_policy", "pull_secrets", "secrets_from"),
        *("service_account", "node_selector", "tolerations", "node", "placement", "gpu_resource", "patch"),
        *("start_within", "gather_within", "sudo"),
    ),
    "pool": ("sites",),
}
_BATCH_LOST_AFTER_S = 300.0
_KUBERNETES_POLL_S = 10.0
_KUBERNETES_START_S = 600.0


@dataclass(frozen=True)
class Deploy:
    image: str
    tries: int = 3
    min_nodes: int = 1
    options: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Site:
    """`slots` is 0 for one per core. Paths in `ssh_options` are relative to `folder`. Durations are in seconds.

    `nodes` has the fewest and the most nodes of a reservation. `start` is "first", or as in 2027-01-05 19:00:00.
    `members` are the sites of a pool.
    """

    name: str
    provider: str = "local"
    slots: int = 1
    gpus: list[str] | None = None
    python: str | None = None
    root: str | None = None
    sudo: bool = False
    vars: dict[str, Any] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    ssh_options: list[str] = field(default_factory=list)
    lost_after: float = 60.0
    folder: Path | None = None
    login: str | None = None
    queue: str | None = None
    account: str | None = None
    walltime: float | None = None
    options: list[str] = field(default_factory=list)
    pack: bool = False
    max_jobs: int | None = None
    array_limit: int | None = None
    poll: float = 30.0
    nodes: tuple[int, int] | None = None
    job: str | None = None
    keep: bool = False
    cluster: str | None = None
    besteffort: bool = False
    properties: str | None = None
    start: str | None = None
    off_hours: bool = False
    api: str | None = None
    deploy: Deploy | None = None
    namespace: str | None = None
    context: str | None = None
    image: str | None = None
    image_pull_policy: str | None = None
    pull_secrets: list[str] = field(default_factory=list)
    secrets_from: list[str] = field(default_factory=list)
    service_account: str | None = None
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: list[dict[str, Any]] = field(default_factory=list)
    node: list[str] = field(default_factory=list)
    placement: str = "separate"
    gpu_resource: str = "nvidia.com/gpu"
    patch: dict[str, Any] = field(default_factory=dict)
    start_within: float = math.inf
    gather_within: float = 60.0
    members: tuple["Site", ...] = ()
    member: str = ""

    @property
    def label(self) -> str:
        """The name under which the user described it."""
        return self.member or self.name

    def parts(self) -> list["Site"]:
        """A pool's sites, each under the pool's name with its own as `member`; or else just this one."""
        return [dataclasses.replace(each, name=self.name, member=each.name) for each in self.members] or [self]

    @property
    def allows_sudo(self) -> bool:
        """A pool does if all its sites do, since any of them may get a run."""
        return all(part.sudo for part in self.parts())

    @property
    def makes_pods(self) -> bool:
        """Whether its hosts are made for the runs that wait, and stay until we delete them."""
        return self.provider == "kubernetes"

    @property
    def packed(self) -> bool:
        """Whether a job takes one run after another."""
        return self.pack or self.reserves

    @property
    def reserves(self) -> bool:
        """Whether one job holds the hosts for all runs."""
        return bool(self.nodes or self.job)


class Sites:
    """Looks sites up by name. The user's own are checked only when used, as they serve many campaigns."""

    def __init__(self, own: Node | None = None, folder: Path | None = None) -> None:
        self._known: dict[str, Site] = {}
        self._learn(_listed(own), folder)

    def __getitem__(self, name: str) -> Site:
        return self._find(name, pooled=False)

    def _find(self, name: str, pooled: bool) -> Site:
        if name not in self._known:
            config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "benchyard", "sites.yaml")
            listed = _listed(_parse(config)) if os.path.exists(config) else {}
            if name != "local" and name not in listed:
                raise ValueError(unknown("site", name, ["local", *self._known, *listed]))
            if name not in listed:
                self._known[name] = Site(name)
            elif not (pooled and _is_pool(listed[name])):
                self._learn({name: listed[name]}, config.parent)
        if pooled and (name not in self._known or self._known[name].provider == "pool"):
            raise ValueError(f'"{name}" is a pool, and cannot be in one. List its sites here.')
        return self._known[name]

    def _learn(self, listed: dict[str, Node], folder: Path | None) -> None:
        pools = {name: node for name, node in listed.items() if _is_pool(node)}
        self._known |= {name: _read(name, node, folder) for name, node in listed.items()}
        for name, node in pools.items():
            assert isinstance(node, MapNode)
            place = node.keys.get("sites", node.place)
            names = keys.SITE.read(node, name).get("sites", [])
            if not names or len(set(names)) < len(names):
                raise InputError("a pool needs `sites`, each named once, as in [rack, cluster].", place)
            members = tuple(checked(lambda each: self._find(each, pooled=True), each, place) for each in names)
            self._known[name] = dataclasses.replace(self._known[name], members=members)

    def choose(self, choice: str) -> list[Site]:
        """The sites of one --site: a name, `ssh:HOSTS`, `ssh:@FILE`, a file of sites, FILE:NAME, or SITE@JOB."""
        if choice.startswith(HOST_FILE_PREFIX):
            return [Site("hosts", "ssh", hosts=hostfile.read(choice.removeprefix(HOST_FILE_PREFIX)))]
        if choice.startswith(HOSTS_PREFIX):
            hosts = checked(hostlist.expand, [choice.removeprefix(HOSTS_PREFIX)], Place("--hosts"))
            return [Site("hosts", "ssh", hosts=hosts)]
        if "@" in choice and not FILE_CHOICE.fullmatch(choice):
            choice, _, job = choice.rpartition("@")
            return [_in_job(site, checked(keys.job_id, job, Place("--site"))) for site in self.choose(choice)]
        if not (parts := FILE_CHOICE.fullmatch(choice)):
            return [checked(self.__getitem__, choice, Place("--site"))]
        path = Path(parts[1])
        wanted = parts[2]
        node = _parse(path)
        if isinstance(node, MapNode) and _is_one_site(node):
            listed: dict[str, Node] = {checked(keys.title, path.stem, node.place): node}
        elif not (listed := _listed(node)):
            raise InputError("there is no site here. Begin with `provider:`.", Place(parts[1]))
        if wanted and wanted not in listed:
            raise InputError(unknown("site", wanted, listed), Place(parts[1]))
        self._learn(listed, path.absolute().parent)
        return [self._known[name] for name in ([wanted] if wanted else listed)]


def _in_job(site: Site, job: str) -> Site:
    if "job" not in _PROVIDERS[site.provider]:
        raise InputError(f'the site "{site.name}" has no jobs to work in. Leave out @{job}.', Place("--site"))
    return dataclasses.replace(site, job=job, nodes=None, keep=False, start=None, off_hours=False)


def _is_pool(node: Node) -> bool:
    provider = node.entries.get("provider") if isinstance(node, MapNode) else None
    return isinstance(provider, document.ScalarNode) and provider.text.lower() == "pool"


def _is_one_site(table: MapNode) -> bool:
    return not all(isinstance(node, MapNode) for node in table.entries.values())


def _parse(path: Path) -> Node | None:
    node = document.parse(document.read_bytes(path, document.MAX_FILE_BYTES), str(path))
    return node.entries["sites"] if isinstance(node, MapNode) and list(node.entries) == ["sites"] else node


def _listed(node: Node | None) -> dict[str, Node]:
    if node is None:
        return {}
    table: MapNode = expect(node, MapNode, "sites")
    return {checked(keys.title, name, table.keys[name]): site for name, site in table.entries.items()}


def _read(name: str, node: Node, folder: Path | None) -> Site:
    table: MapNode = expect(node, MapNode, name)
    provider = "local"
    if "provider" in table.entries:
        place = table.entries["provider"].place
        provider = expect(table.entries["provider"], document.ScalarNode, "provider").text.lower()
        if provider not in _PROVIDERS:
            raise InputError(unknown("provider", provider, _PROVIDERS), place)
    settings = keys.SITE.read(table, name)
    if "provider" not in settings and name != "local":
        raise InputError(f'the site "{name}" needs a `provider`: {", ".join(_PROVIDERS)}.', table.place)
    for key in sorted(settings.keys() - {"provider", "vars", *_PROVIDERS[provider]}):
        owners = ", ".join(other for other, own in _PROVIDERS.items() if key in own)
        advice = " Name a queue whose jobs may be preempted." * (
            key == "besteffort" and "queue" in _PROVIDERS[provider]
        )
        raise InputError(
            f"`{key}` is for the provider {owners}, and this site's is {provider}.{advice}", table.keys[key]
        )
    if provider == "ssh":
        settings["hosts"] = checked(hostlist.expand, settings.get("hosts", []), table.keys.get("hosts", table.place))
    if provider == "kubernetes":
        _complete_kubernetes(settings, table.keys)
    elif provider in BATCH_SCHEDULERS:
        _complete_batch(settings, table.keys)
    settings.pop("sites", None)
    return Site(name, **{**settings, "provider": provider}, folder=folder)


def _complete_kubernetes(settings: dict[str, Any], places: dict[str, Place]) -> None:
    settings.setdefault("poll", _KUBERNETES_POLL_S)
    settings.setdefault("start_within", _KUBERNETES_START_S)
    for key in sorted(settings.get("patch", {}).keys() - {"metadata", "spec"}):
        raise InputError(f"a `patch` is part of a pod, so `{key}` belongs under `metadata` or `spec`.", places["patch"])
    if "ssh_options" in settings and "login" not in settings:
        raise InputError("`ssh_options` are for a `login`. Name one, or remove them.", places["ssh_options"])
    if not settings.get("root", "/").startswith("/"):
        raise InputError("`root` is a folder in the pods, so it must begin with /.", places["root"])


def _complete_batch(settings: dict[str, Any], places: dict[str, Place]) -> None:
    settings.setdefault("lost_after", _BATCH_LOST_AFTER_S)
    if "nodes" in settings:
        nodes = settings["nodes"]
        least, most = (nodes.get("min", 1), nodes.get("max", 0)) if isinstance(nodes, dict) else (nodes, nodes)
        if most < least:
            raise InputError("`nodes` needs a `max`, no less than its `min`.", places["nodes"])
        settings["nodes"] = least, most
    if "deploy" in settings:
        deploy = settings["deploy"] if isinstance(settings["deploy"], dict) else {"image": settings["deploy"]}
        if "image" not in deploy:
            raise InputError("`deploy` needs an `image`.", places["deploy"])
        settings["deploy"] = Deploy(**deploy)
        if "nodes" in settings and settings["deploy"].min_nodes > settings["nodes"][1]:
            raise InputError("`min_nodes` is more than the site's `nodes`. Lower it.", places["deploy"])
    given = {key for key, value in settings.items() if value}
    reserves = given & {"nodes", "job"}
    if len(reserves) > 1:
        raise InputError("`job` names hosts that you hold, and `nodes` asks for new ones. Keep one.", places["job"])
    for key in sorted(given & {"keep", "start", "off_hours", "deploy"}):
        if "nodes" not in given and not (key == "deploy" and reserves):
            raise InputError(f"`{key}` is about a reservation. Say how many `nodes` it has.", places[key])
    for key in sorted(given & {"max_jobs", "array_limit"}) if reserves else ():
        raise InputError(f"a reservation is one job, so `{key}` has no effect. Remove it.", places[key])
    if settings.get("slots", 1) != 1 and not reserves and "pack" not in given:
        raise InputError("each job has one run, so `slots` has no effect. Add `pack: true`.", places["slots"])
    if "ssh_options" in given and not given & {"login", "deploy"}:
        raise InputError("`ssh_options` are for a `login`. Name one, or remove them.", places["ssh_options"])
    if settings.get("job") == "current" and "login" in given:
        raise InputError("the `current` job is the one that benchyard runs in. Remove `login`.", places["job"])
