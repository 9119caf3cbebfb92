"""A site: somewhere to run. It has what all sites share, and its provider's own settings."""

import dataclasses
import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import msgspec

# The site of a task that names none. It is this machine, unless the user describes it otherwise.
DEFAULT_SITE = "local"
POOL = "pool"
# What `Target.provider` holds for a host that is reached through a job of another lease.
ON_DEMAND_HOST = "pod"
DEPLOYED_HOST = "deployed"


class SiteKind(enum.Enum):
    """How a site's hosts are obtained."""

    THIS_MACHINE = enum.auto()
    HOSTS = enum.auto()  # a list of hosts that are always there
    BATCH = enum.auto()  # a scheduler runs our scripts in its jobs
    ON_DEMAND = enum.auto()  # a scheduler makes hosts for the runs that wait, and they stay until we delete them
    POOL = enum.auto()  # those of other sites


class SettingError(ValueError):
    """A key of a site does not agree with the others. The user is shown the message at that key's line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class SiteSettings(msgspec.Struct, frozen=True):
    """The keys that a provider adds to a site. Each provider extends this, and gives every field a default."""

    site_kind: ClassVar[SiteKind] = SiteKind.THIS_MACHINE
    # Keys that the provider inherits, or that other sites have, and that mean nothing to it.
    refused_keys: ClassVar[frozenset[str]] = frozenset()

    # How many seconds a host or a job may be silent before its runs move.
    lost_after: float = 60.0

    def check(self, site: "Site") -> None:
        """Raise SettingError if the keys do not agree with each other, or with the rest of the site."""

    @property
    def packed(self) -> bool:
        return False

    @property
    def reserves(self) -> bool:
        return False

    @property
    def deployed_image(self) -> str | None:
        """The operating system that is installed on a job's hosts before they are used."""
        return None

    @property
    def host_count(self) -> int:
        return 1


class PoolSettings(SiteSettings, frozen=True):
    """A pool has no settings but its members."""

    site_kind = SiteKind.POOL


if TYPE_CHECKING:
    import typing_extensions

    # With the default, which Python itself has only from 3.13, a bare `Site` is a site of any provider.
    S_co = typing_extensions.TypeVar("S_co", bound=SiteSettings, covariant=True, default=SiteSettings)
else:
    S_co = TypeVar("S_co")


@dataclass(frozen=True)
class Site(Generic[S_co]):
    """Somewhere to run. The rest of the program asks it what it can do, and never for its provider's name."""

    name: str
    provider: str
    settings: S_co
    slots: int = 1  # runs at a time on each host, or 0 for one per core
    gpus: list[str] | None = None
    python: str | None = None
    root: str | None = None
    sudo: bool = False
    vars: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None  # of the file that describes it; relative paths start there
    members: tuple["Site", ...] = ()  # the sites of a pool
    member: str = ""  # its own name, while it stands for a part of a pool

    @property
    def label(self) -> str:
        """The name under which the user described it."""
        return self.member or self.name

    def parts(self) -> list["Site"]:
        """A pool's sites, each under the pool's name with its own as `member`; or else just this one."""
        if not self.members:
            return [self]
        return [dataclasses.replace(site, name=self.name, member=site.name) for site in self.members]

    def with_settings(self, **changes: Any) -> "Site[S_co]":
        return dataclasses.replace(self, settings=msgspec.structs.replace(self.settings, **changes))

    @property
    def kind(self) -> SiteKind:
        return self.settings.site_kind

    @property
    def has_scheduler(self) -> bool:
        """Whether its hosts come with jobs."""
        return self.kind in (SiteKind.BATCH, SiteKind.ON_DEMAND)

    @property
    def makes_hosts(self) -> bool:
        """Whether its hosts are made for the runs that wait, and stay until we delete them."""
        return self.kind is SiteKind.ON_DEMAND

    @property
    def deploys(self) -> bool:
        """Whether an operating system is installed on a job's hosts before they are used."""
        return self.settings.deployed_image is not None

    @property
    def packed(self) -> bool:
        """Whether a job takes one run after another."""
        return self.settings.packed

    @property
    def reserves(self) -> bool:
        """Whether one job holds the hosts for all runs."""
        return self.settings.reserves

    @property
    def lost_after(self) -> float:
        """How many seconds a host or a job may be silent before its runs move."""
        return self.settings.lost_after

    @property
    def host_count(self) -> int:
        """What `nodes: all` stands for, as far as the site's description says."""
        return self.settings.host_count

    @property
    def allows_sudo(self) -> bool:
        """A pool does if all its sites do, since any of them may get a run."""
        return all(part.sudo for part in self.parts())
