"""The keys of an OAR site, with those for Grid'5000."""

import datetime
import re
from typing import Annotated, Any, Self

import msgspec

from benchyard.campaign import conditions
from benchyard.campaign.field_types import Fixed
from benchyard.campaign.site_keys import FLAG, TEXT, Key
from benchyard.errors import shorten
from benchyard.model.site import SettingError, Site
from benchyard.providers.grid5000.kadeploy import DEPLOY, Deploy
from benchyard.providers.settings import CLUSTER, SchedulerSettings
from benchyard.text.values import Value, spell

# As a site's `start`: the first slot that fits.
FIRST_SLOT = "first"


def _start(value: Value) -> str:
    """FIRST_SLOT, or as in 2027-01-05 19:00:00."""
    text = spell(value).replace("T", " ")
    if text == FIRST_SLOT:
        return text
    advice = "Write it like 2027-01-05 19:00, in the cluster's time, or `first`."
    refusal = ValueError(f'"{shorten(spell(value))}" is not a date and time. {advice}')
    if not re.fullmatch(r"[0-9-]{10} [0-9:]{5}(:[0-9]{2})?", text):
        raise refusal
    try:
        return str(datetime.datetime.fromisoformat(text))
    except ValueError:
        raise refusal from None


_BESTEFFORT = Key(
    FLAG,
    "For OAR: use idle nodes, and give way to other jobs.",
    advice_elsewhere="Name a queue whose jobs may be preempted.",
)
_START = Key(Fixed(_start), "For OAR: reserve in advance, for a date and time, or the first slot that fits.")
_API = Key(
    Fixed(conditions.url),
    "For OAR: the site's address in the Grid'5000 API, to read the planning from.",
    affects_jobs=False,
)


class OarSettings(SchedulerSettings, frozen=True):
    """The keys of an OAR site."""

    cluster: Annotated[str | None, CLUSTER] = None
    besteffort: Annotated[bool, _BESTEFFORT] = False
    properties: Annotated[str | None, Key(TEXT, "For OAR: an SQL condition on the hosts.", chooses_hosts=True)] = None
    start: Annotated[str | None, _START] = None
    off_hours: Annotated[bool, Key(FLAG, "For OAR: reserve only nights, weekends and French public holidays.")] = False
    api: Annotated[str | None, _API] = None
    deploy: Annotated[Deploy | None, DEPLOY] = None

    @property
    def deployed_image(self) -> str | None:
        return self.deploy.image if self.deploy else None

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.cluster)

    @property
    def searches_for_start(self) -> bool:
        """Whether we choose the start of the reservation, from the planning."""
        return self.start == FIRST_SLOT or self.off_hours

    def check(self, site: Site) -> None:
        if self.deploy and self.nodes and self.deploy.min_nodes > self.nodes.most:
            raise SettingError("deploy", "`min_nodes` is more than the site's `nodes`. Lower it.")
        if not self.job:
            self.require_nodes("deploy")
        self.require_nodes("off_hours")
        self.require_nodes("start")
        super().check(site)

    def in_job(self, job: str) -> Self:
        return msgspec.structs.replace(super().in_job(job), start=None, off_hours=False)

    def stored_values(self) -> dict[str, Any]:
        """Of `deploy`, the image is enough: it says that the hosts are entered as root."""
        return super().stored_values() | {"Target.image": self.deployed_image}

    @classmethod
    def restored_values(cls, stored: dict[str, Any]) -> dict[str, Any]:
        values = super().restored_values(stored)
        if "Target.image" in stored:
            values["deploy"] = Deploy(stored["Target.image"])
        return values


OarSite = Site[OarSettings]
