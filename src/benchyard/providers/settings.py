"""The keys that several providers share: those about hosts, about ssh, and those of every scheduler."""

import math
import re
from typing import Annotated, Any, ClassVar, NamedTuple, Self, cast

import msgspec

from benchyard.campaign import keys
from benchyard.campaign.field_types import Either, Fixed, ListOf, Record
from benchyard.campaign.site_keys import DURATION, FLAG, NUMBER, TEXT, WORDS, Key, TaskOnSite, keys_of
from benchyard.errors import shorten
from benchyard.model.site import SettingError, Site, SiteKind, SiteSettings
from benchyard.providers import host_choices
from benchyard.text import hostlist, quantities
from benchyard.text.values import Value, spell

# As a site's `job`: the one that benchyard itself runs in.
CURRENT_JOB = "current"


class NodeRange(NamedTuple):
    """The fewest and the most nodes of a reservation."""

    least: int
    most: int


def job_id(value: Value) -> str:
    if not re.fullmatch(r"current|[1-9][0-9]{0,18}(_[0-9]{1,9}|\[[0-9]{1,9}\])?", spell(value)):
        raise ValueError(f'"{shorten(spell(value))}" is not a job. Give its number, or `current` from inside it.')
    return spell(value)


def _slots(value: Value) -> int:
    return 0 if value == "cores" else quantities.count(1, 100_000)(value)


def _node_hours(value: Value) -> float:
    text = spell(value)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", text):
        raise ValueError(f'"{shorten(text)}" is not a number of node-hours. Write it with no unit, as in 500 or 0.5.')
    return float(text)


def _login(value: Value) -> str:
    first, *others = hostlist.expand([spell(value)])
    if others:
        raise ValueError("name one host, such as bob@front.")
    return first


def _node_range(given: int | dict[str, int]) -> NodeRange:
    if isinstance(given, int):
        return NodeRange(given, given)
    nodes = NodeRange(given.get("min", 1), given.get("max", 0))
    if nodes.most < nodes.least:
        raise ValueError("`nodes` needs a `max`, no less than its `min`.")
    return nodes


# These are fields of `Site` itself.
HOST_KEYS = {
    "slots": Key(Fixed(_slots), "Runs at a time on each host: a number, or cores. Default: 1."),
    "gpus": Key(ListOf(TEXT), "The ids of the GPUs that runs may be given. Default: all that are found."),
    "sudo": Key(FLAG, "Whether `tune` and `power` may use sudo -n; on Kubernetes, privileged pods."),
    "python": Key(TEXT, "The Python, 3.8 or later, that runs the agent; or none, to do with sh alone."),
    "root": Key(TEXT, "Where to work on the hosts. Default: ~/.cache, or on this machine the results folder."),
}

# These are named, so that a provider can use them with a default of its own.
SSH_OPTIONS = Key(WORDS, "More options for ssh, such as [-F, ssh_config].", affects_jobs=False)
LOST_AFTER = Key(DURATION, "How long a host or a job may be silent before its runs move.", affects_jobs=False)
OPTIONS = Key(WORDS, "More options for the scheduler's submit command, passed as they are.", chooses_hosts=True)
POLL = Key(DURATION, "The longest pause between queries to the scheduler. Default: 30s.", affects_jobs=False)
START_WITHIN = Key(
    DURATION, "How long jobs may wait while none runs. Default: no limit, or on Kubernetes 10m.", affects_jobs=False
)
CLUSTER = Key(
    Fixed(keys.scheduler_name), "For Slurm and OAR: the cluster to use.", stored_as="Target.cluster", chooses_hosts=True
)
GPU_RESOURCE = Key(TEXT, "The resource that `gpus` asks for. Default: gpu on Grid Engine, and ngpus on PBS.")

_LOGIN = Key(
    Fixed(_login),
    "The front end to reach by ssh, such as bob@front. Default: this machine.",
    affects_jobs=False,
    chooses_hosts=True,
)
_MAX_JOBS = Key(NUMBER, "The most jobs that run at once. Default: 4 with pack, or else no limit.", affects_jobs=False)
_MAX_NODE_HOURS = Key(
    Fixed(_node_hours, {"type": ["number", "string"], "minimum": 0}),
    "Start nothing more once the campaign's jobs here have cost this much. Default: no limit.",
    affects_jobs=False,
)
_ARRAY_LIMIT = Key(NUMBER, "The most elements in a job array. Default: what the scheduler says.", affects_jobs=False)
_SPARE_ROUNDS = Key(
    Fixed(quantities.count(0, 1000)),
    "Rounds of spare jobs to queue ahead, for retries and checkpoints with no controller. Default: by the runs.",
    affects_jobs=False,
)
_NODES = Key(
    Either(NUMBER, Record({"min": (NUMBER, "The fewest nodes. Default: 1."), "max": (NUMBER, "The most nodes.")})),
    "Reserve this many whole nodes for all runs, or {min, max} as are free.",
    convert=_node_range,
)


class SchedulerSettings(SiteSettings, frozen=True):
    """The keys of every scheduler. One that has more extends this. Durations are in seconds."""

    site_kind = SiteKind.BATCH

    ssh_options: Annotated[tuple[str, ...], SSH_OPTIONS] = ()
    lost_after: Annotated[float, LOST_AFTER] = 300.0
    login: Annotated[str | None, _LOGIN] = None
    queue: Annotated[str | None, Key(Fixed(keys.scheduler_name), "The queue or partition.", chooses_hosts=True)] = None
    account: Annotated[str | None, Key(Fixed(keys.account_name), "The account or project to charge.")] = None
    walltime: Annotated[float | None, Key(DURATION, "The time limit of each job.")] = None
    options: Annotated[tuple[str, ...], OPTIONS] = ()
    pack: Annotated[bool, Key(FLAG, "A few jobs work through many runs. Otherwise each attempt is a job.")] = False
    max_jobs: Annotated[int | None, _MAX_JOBS] = None
    max_node_hours: Annotated[float | None, _MAX_NODE_HOURS] = None
    array_limit: Annotated[int | None, _ARRAY_LIMIT] = None
    spare_rounds: Annotated[int | None, _SPARE_ROUNDS] = None
    poll: Annotated[float, POLL] = 30.0
    start_within: Annotated[float, START_WITHIN] = math.inf
    nodes: Annotated[NodeRange | None, _NODES] = None
    job: Annotated[str | None, Key(Fixed(job_id), "A job that you hold already: its number, or current.")] = None
    keep: Annotated[bool, Key(FLAG, "Leave the reservation running afterwards.")] = False

    @property
    def packed(self) -> bool:
        return self.pack or self.reserves

    @property
    def reserves(self) -> bool:
        return bool(self.nodes or self.job)

    @property
    def host_count(self) -> int:
        return self.nodes.most if self.nodes else 1

    @property
    def names_a_cluster(self) -> bool:
        """Whether a key says where the jobs go. A wrong one should show before anything is submitted there."""
        return any(self.stored_values().values())

    def check(self, site: Site) -> None:
        if self.nodes and self.job:
            raise SettingError("job", "`job` names hosts that you hold, and `nodes` asks for new ones. Keep one.")
        self.require_nodes("keep")
        for key in ("array_limit", "max_jobs"):
            if self.reserves and getattr(self, key):
                raise SettingError(key, f"a reservation is one job, so `{key}` has no effect. Remove it.")
        if site.slots != 1 and not self.packed:
            raise SettingError("slots", "each job has one run, so `slots` has no effect. Add `pack: true`.")
        self.check_ssh_options()
        if self.job == CURRENT_JOB and self.login:
            raise SettingError("job", "the `current` job is the one that benchyard runs in. Remove `login`.")

    def require_nodes(self, key: str) -> None:
        """Refuse this key on a site that makes no reservation."""
        if getattr(self, key) and not self.nodes:
            raise SettingError(key, f"`{key}` is about a reservation. Say how many `nodes` it has.")

    def check_ssh_options(self) -> None:
        if self.ssh_options and not self.login and not self.deployed_image:
            raise SettingError("ssh_options", "`ssh_options` are for a `login`. Name one, or remove them.")

    def check_task(self, site: Site, task: TaskOnSite) -> None:
        """Raise InputError for a task that the site cannot run as it is written."""
        if self.reserves:
            # The options of a job that the user holds already are not known.
            host_choices.refuse_ignored(site, task, self.queue, self.options if self.nodes else ())

    def in_job(self, job: str) -> Self:
        """The settings for working in a job that the user holds, in place of a new reservation."""
        return msgspec.structs.replace(self, job=job, nodes=None, keep=False)

    def stored_values(self) -> dict[str, Any]:
        """What the journal stores of the provider's own keys, by their `stored_as`."""
        return {key.stored_as: getattr(self, name) for name, key in keys_of(type(self)).items() if key.stored_as}

    @classmethod
    def restored_values(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """The reverse of `stored_values`: the same values, by the names of their fields."""
        return {name: stored[key.stored_as] for name, key in keys_of(cls).items() if key.stored_as in stored}


_IMAGE = Key(
    Fixed(keys.image_name), "For Kubernetes: the image for tasks that have no `container`.", chooses_hosts=True
)
_GATHER_WITHIN = Key(DURATION, "For Kubernetes: how long a run may hold part of its nodes.", affects_jobs=False)


class OnDemandSettings(SchedulerSettings, frozen=True):
    """The keys of a scheduler that makes hosts from an image. The site's `root` and `python` are those in the hosts."""

    site_kind = SiteKind.ON_DEMAND
    refused_keys = frozenset({"gpus", "queue", "account", "array_limit", "nodes", "job", "keep"})
    # Where to work in a host, if the site has no `root`.
    default_root: ClassVar[str]

    image: Annotated[str | None, _IMAGE] = None
    gather_within: Annotated[float, _GATHER_WITHIN] = 60.0

    @property
    def names_a_cluster(self) -> bool:
        """Even with no key, the user's own configuration chooses among several."""
        return True

    def check(self, site: Site) -> None:
        self.check_ssh_options()

    def check_task(self, site: Site, task: TaskOnSite) -> None:
        host_choices.refuse_ignored(site, task)


SchedulerSite = Site[SchedulerSettings]
OnDemandSite = Site[OnDemandSettings]


def scheduler_site(site: Site) -> SchedulerSite:
    """The same site, for a caller that knows it to have a scheduler."""
    assert isinstance(site.settings, SchedulerSettings)
    return cast(SchedulerSite, site)


def on_demand_site(site: Site) -> OnDemandSite:
    """The same site, for a caller that knows it to make hosts."""
    assert isinstance(site.settings, OnDemandSettings)
    return cast(OnDemandSite, site)
