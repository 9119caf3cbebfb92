"""The kinds of campaign, and which of them each site gets."""

import enum
from dataclasses import dataclass, field, replace


class Feature(enum.Enum):
    """Something that a campaign uses. The value is its label in the table of counts."""

    QUICK_RUNS = "hundreds of quick runs"
    NEXT_ORDERS = "workers that hold their next order"
    TWO_HOSTS = "runs on two hosts"
    NEEDS = "`needs`"
    CHECKPOINTS = "checkpoints"
    CONTAINERS = "containers"
    NO_PYTHON = "hosts with no Python"
    SEARCH = "a search"
    SERVICE = "a service"
    SUBMIT = "`--submit`"
    TWO_CAMPAIGNS = "two campaigns on one host"


@dataclass(frozen=True)
class Way:
    """One way to use a site, and the size of a campaign that suits it."""

    name: str
    features: tuple = ()
    keys: dict = field(default_factory=dict)  # of the site
    runs: int = 40  # that are long enough to aim a fault at
    pause_s: tuple = (2, 6)  # the shortest and the longest of them
    quick_runs: int = 300  # these are ordered ahead, and are struck because they share hosts with the others

    def has(self, feature):
        return feature in self.features

    @property
    def service_has_own_host(self):
        return self.has(Feature.SERVICE) and self.has(Feature.TWO_HOSTS)

    def shortened(self):
        return replace(self, runs=16, pause_s=(1, 2), quick_runs=4)


def local_ways(root):
    with_root = {"root": str(root)}
    return (
        Way("in place", runs=90),
        Way("needs", (Feature.NEEDS,), with_root, 90),
        Way("service", (Feature.SERVICE,), with_root, 48),
        Way("no Python", (Feature.NO_PYTHON,), with_root, 90),
        Way("search", (Feature.SEARCH,), runs=80),
        Way("quick runs", (Feature.QUICK_RUNS,), runs=60),
        Way("checkpoints", (Feature.CHECKPOINTS,), runs=90),
        Way("next orders", (Feature.NEXT_ORDERS,), runs=2, quick_runs=700),
        Way("two campaigns", (Feature.TWO_CAMPAIGNS,), {"slots": 1}, 30, (1, 3)),
        Way("checkpoints with a root", (Feature.CHECKPOINTS,), with_root, 90),
    )


def container_ways(root):
    with_root = {"root": str(root)}
    return (
        Way("needs", (Feature.CONTAINERS, Feature.NEEDS), {}, 60, (3, 8)),
        Way("service", (Feature.CONTAINERS, Feature.SERVICE), with_root, 32, (3, 8)),
        Way("checkpoints", (Feature.CONTAINERS, Feature.CHECKPOINTS), with_root, 60, (3, 8)),
    )


_TWO_NODES = {"hosts": ["alice@node[1-2]"]}
SSH_WAYS = (
    Way("a slot each", (Feature.TWO_HOSTS,), {}, 80, (4, 10)),
    Way("service", (Feature.SERVICE,), {}, 80, (4, 10)),
    Way("no Python", (Feature.NO_PYTHON,), _TWO_NODES, 50, (4, 10)),
    Way("search", (Feature.SEARCH,), {}, 70, (4, 10)),
    Way("next orders", (Feature.NEXT_ORDERS,), {**_TWO_NODES, "slots": 2}, 2, quick_runs=700),
    Way("two campaigns", (Feature.TWO_CAMPAIGNS,), _TWO_NODES, 30, (3, 6)),
    Way("checkpoints", (Feature.CHECKPOINTS,), {"slots": 2}, 100, (6, 14)),
    Way("service on its own host", (Feature.SERVICE, Feature.TWO_HOSTS), {}, 48, (4, 10)),
    Way("needs", (Feature.NEEDS,), {"slots": 2}, 100, (6, 14)),
    Way("quick runs", (Feature.QUICK_RUNS,), {"slots": 2}, 60, (6, 14)),
)

# A job costs a scheduler seconds, so campaigns with a job for each run have few runs, and long ones.
_PACKED = {"pack": True, "max_jobs": 2, "slots": 2}
_UNPACKED = {"max_jobs": 3}
SLURM_WAYS = (
    Way("packed", (), _PACKED, 60, (5, 12)),
    Way("submitted", (Feature.SUBMIT, Feature.NEEDS), _UNPACKED, 14, (12, 24)),
    Way("service", (Feature.SERVICE,), {"pack": True, "max_jobs": 2}, 32, (5, 12)),
    Way("a job each", (Feature.TWO_HOSTS,), _UNPACKED, 14, (12, 24)),
    Way("search", (Feature.SEARCH,), _PACKED, 50, (5, 12)),
    Way("submitted and packed", (Feature.SUBMIT, Feature.NEEDS), _PACKED, 50, (5, 12)),
    Way("checkpoints", (Feature.CHECKPOINTS,), _PACKED, 60, (5, 12)),
    Way("reserved", (Feature.TWO_HOSTS,), {"nodes": 3}, 40, (5, 12)),
    Way("needs", (Feature.NEEDS,), _UNPACKED, 14, (12, 24)),
)
OAR_WAYS = (
    Way("checkpoints", (Feature.CHECKPOINTS,), _PACKED, 70, (6, 14)),
    Way("service", (Feature.SERVICE,), {"nodes": 2}, 40, (6, 14)),
    Way("submitted", (Feature.SUBMIT, Feature.NEEDS), {}, 6, (25, 40)),
    Way("reserved", (), {"nodes": 2, "slots": 2}, 70, (6, 14)),
    Way("a job each", (), _UNPACKED, 8, (25, 40)),
)
KUBERNETES_WAYS = (
    Way("service", (Feature.CONTAINERS, Feature.SERVICE), {"max_jobs": 2}, 32, (6, 14)),
    Way("needs", (Feature.CONTAINERS, Feature.NEEDS), _PACKED, 70, (6, 14)),
    Way("search", (Feature.CONTAINERS, Feature.SEARCH), _PACKED, 50, (6, 14)),
    Way("a Job each", (Feature.CONTAINERS,), _UNPACKED, 8, (25, 40)),
)
