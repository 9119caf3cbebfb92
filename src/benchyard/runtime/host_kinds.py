"""What kind of host a target is, as far as the runtime must tell them apart."""

from benchyard.campaign.sites import BATCH_SCHEDULERS, SCHEDULERS
from benchyard.model.records import Target


def is_this_machine(target: Target) -> bool:
    return target.provider == "local"


def is_front_end(target: Target) -> bool:
    return target.provider in SCHEDULERS


def has_batch_jobs(target: Target) -> bool:
    """Whether it is a front end whose jobs go on with no controller."""
    return target.provider in BATCH_SCHEDULERS


def makes_hosts_on_demand(target: Target) -> bool:
    return target.provider == "kubernetes"
