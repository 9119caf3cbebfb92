"""The digest of a site's keys as it stands in leases that have no protocol version. It must never change."""

import msgspec

from benchyard.model.plan import digest
from benchyard.providers.settings import SchedulerSite

# The keys that went into it, in order, each with the value that it had for a provider without that key.
_KEYS: dict[str, object] = {
    "queue": None,
    "account": None,
    "walltime": None,
    "options": [],
    "pack": False,
    "slots": 1,
    "gpus": None,
    "nodes": None,
    "job": None,
    "keep": False,
    "besteffort": False,
    "properties": None,
    "start": None,
    "off_hours": False,
    "deploy": None,
    "image": None,
    "image_pull_policy": None,
    "pull_secrets": [],
    "secrets_from": [],
    "service_account": None,
    "node_selector": {},
    "tolerations": [],
    "node": [],
    "placement": "separate",
    "gpu_resource": "nvidia.com/gpu",
    "patch": {},
    "root": None,
}


def has_unversioned_terms(site: SchedulerSite, terms: str) -> bool:
    """Whether the site's jobs still ask for what they did when a lease with these `terms` was made."""
    values = {name: getattr(site.settings, name, absent) for name, absent in _KEYS.items()}
    values.update(slots=site.slots, gpus=site.gpus, root=site.root)
    if isinstance(values["deploy"], msgspec.Struct):
        values["deploy"] = msgspec.structs.asdict(values["deploy"])  # with the fields that are at their defaults
    spellings = [values]
    walltime_s = site.settings.walltime
    if walltime_s and walltime_s == int(walltime_s):
        # It was an integer if the file had 01:30:00, and a float if it had 90m.
        spellings = [values | {"walltime": int(walltime_s)}, values | {"walltime": float(walltime_s)}]
    return any(digest(msgspec.json.encode(list(spelling.values()))) == terms for spelling in spellings)
